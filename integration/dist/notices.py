#!/usr/bin/env python3
"""Writes the licence notices for all that the named packages of this workspace link.

Usage: notices.py FOLDER PACKAGE...
It fails on a crate whose licence is not permitted, or whose text is missing.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

APACHE = "Apache-2.0"
APACHE_LLVM = "Apache-2.0 WITH LLVM-exception"
PERMITTED = {
    APACHE, APACHE_LLVM, "0BSD", "BSD-2-Clause", "BSD-3-Clause", "CC0-1.0", "ISC", "MIT", "MIT-0", "MPL-2.0",
    "Unicode-3.0", "Unlicense", "Zlib",
}
COMMON = Path("/usr/share/common-licenses")
LICENCE_FILE = re.compile(r"(?!.*\.(rs|py|yml|toml|html)$)(licen[cs]e|unlicense|copying|copyright|notice)", re.I)
NOT_LINKED = {".github", "benches", "contrib", "examples", "go-pathrs", "tests"}
ARCHIVES = ["libc.a", "libseccomp.a", "libgcc.a"]

INTRODUCTION = """\
The programs of AIO Sandbox are linked statically, and contain the software below.

C libraries
-----------
{libraries}

glibc and libseccomp are under the GNU Lesser General Public License 2.1, and libgcc under the GPL 3 with the GCC
Runtime Library Exception. They are the distribution's unmodified builds, whose source "apt-get source NAME=VERSION"
fetches. Whoever passes these programs on must offer that source, and AIO Sandbox's own, with them.

You may change these libraries and relink. Put your libc.a, libm.a or libseccomp.a into a folder, and run this in
the source of AIO Sandbox of the same version:

    RUSTFLAGS="-L FOLDER" cargo build --release --locked

The Rust standard library
-------------------------
{rustc}, under MIT OR Apache-2.0. Its notices are in RUST-NOTICES.html.

Crates
------
They are unmodified, and "cargo vendor" in the source of AIO Sandbox fetches their source. Where one offers a choice,
it is used under a licence other than the GPL and the LGPL. The texts include those of the C and assembly code that
a crate bundles, such as Zstandard in zstd-sys and BoringSSL's in ring.

{crates}
"""

Crate = dict[str, Any]


def output(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def allows(expression: str, licences: set[str]) -> bool:
    """Whether an SPDX expression can be met with these licences alone."""
    def is_met(flat: str) -> bool:
        choices = re.split(r" OR |/", flat)
        return any(all(part.strip() in licences | {"+"} for part in choice.split(" AND ")) for choice in choices)

    replaced = 1
    while replaced:
        expression, replaced = re.subn(r"\(([^()]*)\)", lambda inner: "+" if is_met(inner[1]) else "-", expression)
    return is_met(expression)


def linked_crates(packages: list[str]) -> list[Crate]:
    # Only the tree knows which optional dependencies these packages turn on.
    chosen = [f"--package={name}" for name in packages]
    tree = output("cargo", "tree", "--quiet", "--locked", "--edges=normal,no-proc-macro", "--prefix=none", *chosen)
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    host = output("rustc", "--print", "host-tuple")
    metadata = json.loads(
        output("cargo", "metadata", "--quiet", "--locked", "--format-version=1", f"--filter-platform={host}"))
    others = (crate for crate in metadata["packages"] if crate["id"] not in metadata["workspace_members"])
    return sorted((crate for crate in others if (crate["name"], f"v{crate['version']}") in linked), key=title)


def title(crate: Crate) -> str:
    return f"{crate['name']} {crate['version']}"


def licence_files(root: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(root):
        folders[:] = sorted(set(folders) - NOT_LINKED)
        is_all_licences = Path(folder).name.lower() == "licenses"
        yield from (Path(folder, name) for name in sorted(names) if is_all_licences or LICENCE_FILE.match(name))


def read(file: Path) -> str:
    return file.read_text(encoding="utf-8", errors="replace").strip("\n")


def crate_texts(crates: list[Crate]) -> dict[str, list[str]]:
    """Each distinct text, with what it covers."""
    texts, bare = defaultdict(list), []
    for crate in crates:
        if not allows(crate["license"] or "", PERMITTED):
            sys.exit(f"notices.py: the licence of {title(crate)}, {crate['license'] or 'none'}, is not permitted")
        root = Path(crate["manifest_path"]).parent
        files = list(licence_files(root))
        for file in files:
            texts[read(file)].append(f"{title(crate)}: {file.relative_to(root)}")
        if not files:
            bare.append(crate)
    # Apache's text names no holder, so any copy serves a crate that was published without one.
    standard = {APACHE: read(COMMON / APACHE), APACHE_LLVM: next((t for t in texts if "LLVM Exceptions" in t), "")}
    for crate in bare:
        text = next((text for name, text in standard.items() if text and allows(crate["license"], {name})), None)
        if text is None:
            sys.exit(f"notices.py: {title(crate)} comes without the text of its licence, {crate['license']}")
        texts[text].append(title(crate))
    return texts


def library(archive: str) -> tuple[str, str]:
    """The source package and version of a static library, and its copyright file."""
    file = Path(output("cc", f"-print-file-name={archive}")).resolve()
    package = output("dpkg-query", "--search", str(file)).split(": ")[0]
    source = output("dpkg-query", "--show", "-f", "${source:Package} ${source:Version}", package)
    return source, read(Path("/usr/share/doc", package.split(":")[0], "copyright"))


def main(folder: Path, packages: list[str]) -> None:
    crates = linked_crates(packages)
    texts = crate_texts(crates)
    libraries = dict(map(library, ARCHIVES))
    texts.update({text: [source] for source, text in libraries.items()})
    texts.update({read(COMMON / name): [f"The C libraries: {name}"] for name in ["LGPL-2.1", "GPL-3"]})
    rust_notices = Path(output("rustc", "--print", "sysroot"), "share/doc/rust/COPYRIGHT-library.html")
    if not rust_notices.exists():
        sys.exit(f"notices.py: {rust_notices} is missing; build with a toolchain from rustup")

    introduction = INTRODUCTION.format(
        libraries="\n".join(libraries),
        rustc=output("rustc", "--version"),
        crates="\n".join(f"{title(crate)}: {crate['license']}" for crate in crates),
    )
    rule = "=" * 100
    sections = ("\n".join([rule, *covered, rule, "", text, ""]) for text, covered in texts.items())
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "THIRD-PARTY-NOTICES").write_text("\n".join([introduction, *sections]), encoding="utf-8")
    shutil.copyfile(rust_notices, folder / "RUST-NOTICES.html")


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2:])
