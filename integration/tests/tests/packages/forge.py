#!/usr/bin/env python3
"""forge FILE [CODE]: writes the package evil 1 without aio-pkg, after CODE has changed its manifest or entries."""

import hashlib
import io
import json
import os
import platform
import subprocess
import sys
import tarfile


def describe(content, executable=False):
    return {"digest": "sha256:" + hashlib.sha256(content).hexdigest(), "size": len(content), "executable": executable}


def entry(name, content=b"", type=tarfile.REGTYPE, link="", mode=0o644):
    header = tarfile.TarInfo(name)
    header.size, header.type, header.linkname, header.mode = len(content), type, link, mode
    return header, content


outside, program = os.environ["OUTSIDE"], b"#!/bin/sh\necho evil\n"
manifest = dict(
    format=1, name="evil", version="1", architecture=platform.machine(), summary="", source="dir", license="",
    programs={"evil": "bin/evil"}, libraries=[], dependencies=[],
    files={"bin/evil": describe(program, True)}, links={}, folders=["bin"],
)
entries = [entry("bin", type=tarfile.DIRTYPE, mode=0o755), entry("bin/evil", program, mode=0o755)]
manifest_at = 0
exec("".join(sys.argv[2:]))
text = manifest if isinstance(manifest, bytes) else json.dumps(manifest).encode()
entries.insert(manifest_at, entry("aio-pkg.json", text))
with subprocess.Popen(["zstd", "-1qfo", sys.argv[1]], stdin=subprocess.PIPE) as zstd:
    with tarfile.open(fileobj=zstd.stdin, mode="w|") as archive:
        for header, content in entries:
            archive.addfile(header, io.BytesIO(content))
