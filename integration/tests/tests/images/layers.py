"""Writes the layers that standard input lists as 0.tar, 1.tar and so on.

A line is KIND PATH [MODE [OWNER [TARGET]]], and a line "-" starts the next layer.
"""

import io
import sys
import tarfile

KINDS = {
    "dir": tarfile.DIRTYPE,
    "file": tarfile.REGTYPE,
    "link": tarfile.SYMTYPE,
    "hard": tarfile.LNKTYPE,
    "fifo": tarfile.FIFOTYPE,
}

for number, layer in enumerate(sys.stdin.read().split("\n-\n")):
    with tarfile.open(f"{number}.tar", "w", format=tarfile.PAX_FORMAT) as archive:
        for at, line in enumerate(layer.splitlines()):
            words = line.split()
            kind, path, mode, owner, target = words + ["755", "0", ""][len(words) - 2:]
            entry = tarfile.TarInfo(path)
            entry.type, entry.mode, entry.linkname = KINDS[kind], int(mode, 8), target
            entry.uid = entry.gid = int(owner)
            entry.mtime = 1_000_000_000 + 100 * number + at
            content = f"{number} {at}".encode() if kind == "file" and ".wh." not in path else b""
            entry.size = len(content)
            # For a user, umoci drops the attributes of what is read-only.
            if kind in ("dir", "file") and at % 2 and entry.mode & 0o200:
                entry.pax_headers = {"SCHILY.xattr.user.note": f"layer\n{number}"}
            archive.addfile(entry, io.BytesIO(content))
