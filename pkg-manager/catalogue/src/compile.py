# Writes the cache's tag and then each module of /sources, compiled, as a length followed by the bytes.
import importlib.util, marshal, sys


def send(record):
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
        send(importlib.util.MAGIC_NUMBER + unchecked + importlib.util.source_hash(source) + marshal.dumps(code))
