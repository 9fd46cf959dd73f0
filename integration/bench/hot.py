#!/usr/bin/env python3
"""Writes hot.ld for aio-run and aio-runtime: the functions that launches run, in the order of their first use.

Usage: hot.py RELEASE_FOLDER    As root on x86-64, after a build that LLD has linked.

Each function of a copy of the program starts with a breakpoint, and hot.sh uses that copy under ptrace.
"""

import ctypes
import os
import re
import signal
import struct
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent
PACKAGES = {"aio-run": "runtime/cli", "aio-runtime": "runtime/oci"}
TRACEME, PEEKTEXT, PEEKUSER, POKETEXT, POKEUSER, CONT, SETOPTIONS = 0, 1, 3, 4, 6, 7, 0x4200
# Follow fork, vfork, clone and exec, and kill them all if this script dies.
OPTIONS = 0x10001E
RIP, AT_PHDR, BREAKPOINT, WAIT_FOR_THREADS = 128, 3, 0xCC, 0x40000000

ptrace = ctypes.CDLL(None).ptrace
ptrace.argtypes, ptrace.restype = [ctypes.c_long] * 4, ctypes.c_long


def pattern(file: str, section: str) -> str:
    """What selects a section in a linker script, without the hashes that change from build to build."""
    if member := re.search(r"/(lib\w+)(-[\d.]+)?\.a\((.+)\)$", file):
        return f"*{member[1]}{'-*' if member[2] else ''}.a:{member[3]}({section})"
    if section == ".text":
        return f"*{Path(file).name}({section})"
    name = re.sub(r"17h[0-9a-f]{16}E.*|\.(llvm\.)?\d+$", "*", section)
    if "._R" in name:
        name = re.sub(r"Cs\w{8,11}?_(?=\d)|B\w{0,2}?_", "*", name)
    return f"*({name})"


def functions(link_map: Path) -> Iterator[tuple[int, str]]:
    """Each function's address, with the pattern of its section."""
    current = None
    for line in link_map.read_text().splitlines()[1:]:
        address, _, size, _, name = line.split(maxsplit=4)
        if section := re.fullmatch(r"(.+):\((\.\S+)\)", name):
            current = pattern(section[1], section[2]) if section[2].startswith(".text") else None
        elif current and int(size, 16) and not name.startswith("."):
            yield int(address, 16), current


class Program:
    def __init__(self, release: Path, name: str, folder: Path) -> None:
        link_map = max(release.glob(f"build/{name}-????????????????/out/link.map"), key=os.path.getmtime)
        self.patterns = dict(functions(link_map))
        self.used: dict[str, None] = {}
        content = bytearray((release / name).read_bytes())
        headers = struct.iter_unpack("IIQQQQQQ", content[64:64 + 56 * content[56]])
        shift = next(address - offset for kind, flags, offset, address, *_ in headers if kind == 1 and flags & 1)
        self.first_bytes = {address: content[address - shift] for address in self.patterns}
        for address in self.patterns:
            content[address - shift] = BREAKPOINT
        (folder / name).write_bytes(content)
        (folder / name).chmod(0o755)
        self.size = len(content)

    def pass_breakpoint(self, pid: int) -> None:
        base = dict(struct.iter_unpack("QQ", Path(f"/proc/{pid}/auxv").read_bytes()))[AT_PHDR] - 64
        at = ptrace(PEEKUSER, pid, RIP, 0) - 1
        self.used[self.patterns[at - base]] = None
        ptrace(POKETEXT, pid, at, ptrace(PEEKTEXT, pid, at, 0) & ~0xFF | self.first_bytes[at - base])
        ptrace(POKEUSER, pid, RIP, at)


def trace(command: list[str], programs: list[Program]) -> int:
    first = os.fork()
    if first == 0:
        ptrace(TRACEME, 0, 0, 0)
        os.execvp(command[0], command)
    os.waitpid(first, 0)
    ptrace(SETOPTIONS, first, 0, OPTIONS)
    ptrace(CONT, first, 0, 0)
    # A program may run from a mount that has no path.
    by_size = {program.size: program for program in programs}
    while True:
        pid, status = os.waitpid(-1, WAIT_FOR_THREADS)
        if os.WIFSTOPPED(status):
            number = os.WSTOPSIG(status)
            if status >> 8 == signal.SIGTRAP:
                by_size[os.path.getsize(f"/proc/{pid}/exe")].pass_breakpoint(pid)
            ptrace(CONT, pid, 0, 0 if number in (signal.SIGTRAP, signal.SIGSTOP) else number)
        elif pid == first:
            return os.waitstatus_to_exitcode(status)


def main(release: Path) -> None:
    with tempfile.TemporaryDirectory(prefix="aio-hot.", dir="/var/tmp") as folder:
        programs = {name: Program(release, name, Path(folder)) for name in PACKAGES}
        if trace(["bash", str(HERE / "hot.sh"), str(release), folder], list(programs.values())):
            sys.exit("hot.py: hot.sh failed")
    for name, package in PACKAGES.items():
        lines = ["/* Written by make hot. */", *programs[name].used]
        (HERE.parent.parent / package / "hot.ld").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
