"""The servers of the network tests. It starts in the host's namespace, and makes the far one.

Each connection, request and query is a line of the file `events`.
"""

import base64
import ctypes
import hashlib
import http.server
import ipaddress
import os
import select
import socket
import ssl
import struct
import subprocess
import threading
import time

NEWNET = 0x40000000
HOST = """link set lo up
link add eth0 type veth peer name far netns /proc/self/fd/{far}
address add 192.0.2.2/24 dev eth0
address add 2001:db8::2/64 dev eth0 nodad
link set eth0 up
route add default via 192.0.2.1
route add default via 2001:db8::1
"""
FAR = """link set lo up
address add 192.0.2.1/24 dev far
address add 2001:db8::1/64 dev far nodad
address add 2001:db8:1::6/128 dev lo nodad
address add 203.0.113.1/24 dev lo
address add 10.9.0.1/32 dev lo
link set far up
"""
# Any other name under .test is 203.0.113.1, and there are no others.
NAMES = {
    "other.test": ["203.0.113.2"],
    "six.test": ["2001:db8:1::6"],
    "limping.test": ["2001:db8::dead", "203.0.113.1"],
    "inner.test": ["10.9.0.1"],
    "loopback.test": ["127.0.0.1"],
    "mapped.test": ["::ffff:127.0.0.1"],
    "zero.test": ["0.0.0.0"],
    "own.test": ["192.0.2.2"],
    "own6.test": ["2001:db8::2"],
    "mixed.test": ["127.0.0.1", "203.0.113.1"],
    "missing.test": [],
}
LOGIN = b"agent:s3cret/word"
events = os.open("events", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("ca.pem", "key.pem")
tls.sni_callback = lambda _, name, __: record(f"hello {name}")


def record(text):
    os.write(events, f"{text}\n".encode())


def start(job, *arguments):
    threading.Thread(target=job, args=arguments, daemon=True).start()


def serve(label, port, handle):
    listener = socket.create_server(("::", port), family=socket.AF_INET6, dualstack_ipv6=True, backlog=2048)

    def one(connection):
        with connection:
            try:
                handle(connection)
            except OSError:
                record(f"{label} broken")

    def loop():
        while True:
            connection, _ = listener.accept()
            record(f"{label} connection to {connection.getsockname()[0].removeprefix('::ffff:')} port {port}")
            start(one, connection)

    start(loop)


class Web(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.path != "/":
            return super().do_GET()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{self.server}\n".encode())

    def log_message(self, *_):
        record(f"request {self.headers['Host']} {self.path} {self.headers['Authorization']}")


def web(label):
    return lambda connection: Web(connection, ("", 0), label, directory="www")


def echo(connection):
    while data := connection.recv(1 << 16):
        connection.sendall(data)


def digest(connection):
    """Speaks first, and answers only after the client has finished."""
    connection.sendall(b"greetings\n")
    data = connection.makefile("rb").read()
    record(f"received {len(data)} bytes")
    connection.sendall(hashlib.sha256(data).hexdigest().encode())


def dawdle(connection):
    connection.sendall(b"greetings\n")
    time.sleep(3)
    record(f"received {len(connection.makefile('rb').read())} bytes")


def abort(connection):
    connection.recv(1)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def ssh(connection):
    subprocess.run(["dropbear", "-i", "-B", "-r", "host-key"], stdin=connection, stdout=connection)


def join(client, port):
    with socket.create_connection(("203.0.113.1", port)) as server:
        other = {client: server, server: client}
        while other:
            ready = select.select(other, [], [])[0][0]
            if data := ready.recv(1 << 16):
                other[ready].sendall(data)
            else:
                other.pop(ready).shutdown(socket.SHUT_WR)


def http_proxy(connection):
    """Like most, it opens no tunnel to port 80. Its error page quotes the request."""
    head = b""
    while not head.endswith(b"\r\n\r\n") and (byte := connection.recv(1)):
        head += byte
    method, target, _ = head.decode().split(maxsplit=2)
    record(f"proxy {method} {target}")
    if b"Proxy-Authorization: Basic " + base64.b64encode(LOGIN) not in head:
        connection.sendall(b"HTTP/1.1 407 Who\r\n\r\n")
    elif method != "CONNECT":
        connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + head)
    elif target.endswith(":80"):
        connection.sendall(b"HTTP/1.1 403 No\r\n\r\n")
    else:
        connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        join(connection, int(target.rsplit(":", 1)[1]))


def socks_proxy(connection):
    def read(count):
        return connection.recv(count, socket.MSG_WAITALL)

    read(read(2)[1])
    connection.sendall(b"\5\2")
    if read(read(2)[1]) + b":" + read(read(1)[0]) != LOGIN:
        return connection.sendall(b"\1\1")
    connection.sendall(b"\1\0")
    name, port = read(read(5)[4]).decode(), int.from_bytes(read(2), "big")
    record(f"socks {name}:{port}")
    connection.sendall(b"\5\0\0\1" + bytes(6))
    join(connection, port)


def addresses_of(name):
    if name == "fickle.test" and os.path.exists("turned"):
        return ["127.0.0.1"]
    return NAMES.get(name, ["203.0.113.1"] if name.endswith(".test") else [])


def name_server(server):
    while True:
        query, client = server.recvfrom(512)
        labels, at = [], 12
        while query[at]:
            labels.append(query[at + 1:at + 1 + query[at]].decode())
            at += 1 + query[at]
        name, kind = ".".join(labels).lower(), int.from_bytes(query[at + 1:at + 3], "big")
        record(f"query {name}")
        if name == "slow.test":
            continue
        known = [ipaddress.ip_address(text).packed for text in addresses_of(name)]
        found = [data for data in known if len(data) == {1: 4, 28: 16}.get(kind)]
        header = query[:2] + struct.pack(">5H", 0x8180 if known else 0x8183, 1, len(found), 0, 0)
        answers = b"".join(struct.pack(">3HIH", 0xC00C, kind, 1, 0, len(data)) + data for data in found)
        server.sendto(header + query[12:at + 5] + answers, client)


def serve_names(address):
    server = socket.socket(type=socket.SOCK_DGRAM)
    server.bind((address, 53))
    start(name_server, server)


def enter(namespace):
    assert libc.setns(namespace, NEWNET) == 0


def ip(commands):
    # Otherwise IPv6 is silent for its first second.
    with open("/proc/sys/net/ipv6/conf/default/accept_dad", "w") as setting:
        setting.write("0")
    subprocess.run(["ip", "-batch", "-"], input=commands, text=True, check=True, pass_fds=[far])


libc = ctypes.CDLL(None)
host = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
assert libc.unshare(NEWNET) == 0
far = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
ip("")
enter(host)
ip(HOST.format(far=far))
serve("host", 8000, web("host"))
serve("host", 8001, web("host"))
serve("host", 8007, echo)
serve_names("127.0.0.53")

enter(far)
ip(FAR)
for number, handler in {
    7: echo,
    9: digest,
    10: dawdle,
    11: lambda connection: connection.sendall(b"greetings\n") or time.sleep(600),
    13: abort,
    22: ssh,
    80: web("far"),
    443: lambda connection: web("secure")(tls.wrap_socket(connection, server_side=True)),
    1080: socks_proxy,
    3128: http_proxy,
    8000: web("far"),
}.items():
    serve("far", number, handler)
serve_names("192.0.2.1")
print("ready", flush=True)
os.read(0, 1)
