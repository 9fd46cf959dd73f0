"""The parts of seed.sh that are easier in Python: words TOP SOURCE... | hellos FOLDER | bundles FOLDER CONFIG..."""

import contextlib
import json
import re
import ssl
import sys
from pathlib import Path

SECCOMP = {
    "defaultAction": "SCMP_ACT_ERRNO",
    "architectures": ["SCMP_ARCH_X86_64", "SCMP_ARCH_X86"],
    "syscalls": [
        {"names": ["read", "ioctl"], "action": "SCMP_ACT_ALLOW"},
        {"names": ["socket"], "action": "SCMP_ACT_LOG", "args": [{"index": 0, "value": 2, "op": "SCMP_CMP_GE"}]},
    ],
}
DOCKER_RULE = {"name": "mount", "action": "SCMP_ACT_ALLOW", "includes": {"caps": ["CAP_SYS_ADMIN"], "minKernel": "4.8"}}
IDS = [{"containerID": 0, "hostID": 1000, "size": 1}]
# What engines write only when asked to.
PROCESS = {
    "args": ["sh"],
    "cwd": "/a",
    "scheduler": {"policy": "SCHED_BATCH", "nice": 1, "flags": ["SCHED_FLAG_RESET_ON_FORK"]},
    "ioPriority": {"class": "IOPRIO_CLASS_BE", "priority": 1},
    "execCPUAffinity": {"initial": "0-1,3", "final": "0"},
    "user": {"uid": 1, "gid": 1, "umask": 18, "additionalGids": [2]},
}
LINUX = {
    "seccomp": SECCOMP,
    "namespaces": [{"type": kind} for kind in ["mount", "user", "time", "network", "ipc", "uts"]],
    "uidMappings": IDS,
    "gidMappings": IDS,
    "timeOffsets": {"monotonic": {"secs": 1, "nanosecs": 1}},
    "sysctl": {"net.ipv4.ip_forward": "1", "kernel/msgmax": "1"},
    "devices": [{"path": "/dev/fuse", "type": "c", "major": 10, "minor": 229, "fileMode": 438}],
    "memoryPolicy": {"mode": "MPOL_BIND", "nodes": "0-1", "flags": ["MPOL_F_STATIC_NODES"]},
    "personality": {"domain": "LINUX32"},
    "rootfsPropagation": "rslave",
}
MOUNTS = [
    {"destination": "/a", "source": ".", "options": ["rbind", "rro", "idmap"], "uidMappings": IDS, "gidMappings": IDS},
    {"destination": "/b", "type": "tmpfs", "source": "tmpfs", "options": ["tmpcopyup", "mode=1777", "private"]},
]


def words(top: str, *sources: str) -> None:
    """Prints a dictionary of the short strings in Rust sources, and of their fields as documents spell them."""
    found = {"\\x0a@@\\x0a", "18446744073709551615", "4294967295", "\\x0d\\x0a"}
    for source in (Path(top, name) for name in sources):
        for file in source.rglob("*.rs") if source.is_dir() else [source]:
            text = file.read_text()
            found.update(re.findall(r'"([!#-\[\]-~]{2,32})"', text))
            for field in re.findall(r"^ +(?:pub )?([a-z_]+): .*,$", text, re.MULTILINE):
                found.update([field, field.replace("_", "-"), re.sub("_(.)", lambda at: at[1].upper(), field)])
    print("\n".join(f'"{word}"' for word in sorted(found)))


def hellos(folder: str) -> None:
    """Keeps what OpenSSL would send first."""
    for version in [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3]:
        context, sent = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.MemoryBIO()
        context.maximum_version = version
        with contextlib.suppress(ssl.SSLWantReadError):
            context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname="a.test").do_handshake()
        Path(folder, version.name).write_bytes(sent.read())


def bundles(folder: str, *configs: str) -> None:
    """Gives each config a root that exists, and adds smaller ones with the rarer settings."""
    plain: dict[str, object] = {"linux": {"namespaces": [{"type": "mount"}]}}
    documents = [json.loads(Path(name).read_text()) for name in configs] + [
        plain | {"process": PROCESS},
        plain | {"linux": LINUX, "hostname": "a"},
        plain | {"mounts": MOUNTS, "annotations": {"Wants": "['a', 'b']", "StopSec": "1.5", "Tasks": "uint64 5"}},
    ]
    docker = [SECCOMP, SECCOMP | {"syscalls": [DOCKER_RULE]}]
    for at, document in enumerate([config | {"root": {"path": "."}} for config in documents] + docker):
        Path(folder, str(at)).write_text(json.dumps(document, separators=(",", ":")))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
