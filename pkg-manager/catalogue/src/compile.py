# Writes the cache's tag and then each module of /sources, compiled, as a length followed by the bytes.
import importlib.util
import marshal
import sys


def send(record: bytes) -> None:
    sys.stdout.buffer.write(len(record).to_bytes(4, "little") + record)


send(sys.implementation.cache_tag.encode())
for path in open("/sources", encoding="utf-8", newline="").read().split("\0"):
    source = open(path.encode(), "rb").read()
    try:
        code = compile(source, path, "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        send(b"")
    else:
        unchecked = (1).to_bytes(4, "little")
        source_hash = bytes(importlib.util.source_hash(source))
        send(importlib.util.MAGIC_NUMBER + unchecked + source_hash + marshal.dumps(code))
