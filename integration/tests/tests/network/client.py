#!/usr/bin/env python3
"""Clients that know only sockets. The first argument names one, and the others go to it."""

import hashlib
import os
import resource
import socket
import ssl
import struct
import sys
import time


def connect(host, port):
    return socket.create_connection((host, int(port)), timeout=30)


def echo(host, port=7):
    try:
        with connect(host, port) as connection:
            connection.sendall(b"echoed")
            print(connection.recv(6).decode())
    except OSError as error:
        print(type(error).__name__)


def upload(host):
    """Waits for the greeting, sends 16 MiB, and closes its half."""
    connection, data = connect(host, 9), os.urandom(16 << 20)
    assert connection.recv(10) == b"greetings\n"
    connection.sendall(data)
    connection.shutdown(socket.SHUT_WR)
    print(connection.makefile().read() == hashlib.sha256(data).hexdigest())


def leave(host, port):
    """Sends up to 32 MiB, as far as it is taken without a wait, prints how much, and is gone."""
    connection, sent = connect(host, port), 0
    connection.recv(10)
    connection.settimeout(0.3)
    try:
        while sent < 32 << 20:
            sent += connection.send(bytes(1 << 16))
    except TimeoutError:
        pass
    print(sent, flush=True)
    os._exit(0)


def stall(host):
    """Sends to the echo server without reading, until nothing more is taken. Then all of it must come back."""
    connection, block, sent = connect(host, 7), os.urandom(1 << 16), bytearray()
    connection.settimeout(0.3)
    try:
        while len(sent) < 256 << 20:
            sent += block[:connection.send(block)]
    except TimeoutError:
        echo(host)
    connection.settimeout(30)
    connection.shutdown(socket.SHUT_WR)
    print(connection.makefile("rb").read() == sent)


def mumble(host):
    """Sends what starts like TLS, and closes its half."""
    connection = connect(host, 7)
    connection.sendall(b"\x16abc")
    connection.shutdown(socket.SHUT_WR)
    print(connection.makefile("rb").read())


def crowd(host, count):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    address, connections = socket.gethostbyname(host), []
    try:
        while len(connections) < int(count):
            connections.append(connect(address, 7))
    except ConnectionRefusedError:
        pass
    for number, connection in enumerate(connections):
        connection.sendall(b"%5d" % number)
    print(sum(int(connection.recv(5)) == number for number, connection in enumerate(connections)))


def same_port(host):
    """Connects again and again from one port, while the server is the first to close."""
    for _ in range(20):
        with socket.socket() as connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            connection.bind(("", 40000))
            connection.connect((host, 80))
            connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
            assert connection.makefile().read().endswith("far\n")
    print("done")


def beside_servers(host):
    """Has a server on all addresses of each web port, from before or after a connection to that port outside."""
    early = connect(host, 443)
    servers = [socket.create_server(("", port)) for port in (80, 443)]
    servers.append(socket.create_server(("::", 80), family=socket.AF_INET6))
    for family, kind, _, _, address in socket.getaddrinfo(host, 80, type=socket.SOCK_STREAM):
        with socket.socket(family, kind) as connection:
            connection.connect(address)
            connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
            print(connection.makefile().read().split()[-1])
    for own in "127.0.0.1", early.getsockname()[0]:
        connect(own, 80).sendall(b"own")
        print(servers[2 if ":" in own else 0].accept()[0].recv(3).decode())


def split_hello(host, name):
    """Sends a hello in records of 50 bytes, each in a packet of its own."""
    outgoing = ssl.MemoryBIO()
    try:
        ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=name).do_handshake()
    except ssl.SSLWantReadError:
        message = outgoing.read()[5:]
    connection = connect(host, 443)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    try:
        for at in range(0, len(message), 50):
            connection.sendall(struct.pack(">BHH", 22, 0x301, len(message[at:at + 50])) + message[at:at + 50])
            time.sleep(0.002)
        print("answered" if connection.recv(1) == b"\x16" else "closed")
    except ConnectionError:
        print("reset")


def query(*labels):
    """Asks for a name whose labels may hold any byte, and prints the answer's code."""
    raw = [label.encode().decode("unicode_escape").encode("latin-1") for label in labels]
    name = b"".join(bytes([len(label)]) + label for label in raw)
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.connect((open("/etc/resolv.conf").read().split()[1], 53))
        server.send(b"not a query")
        server.send(struct.pack(">6H", 1, 0x100, 1, 0, 0, 0) + name + b"\0\0\1\0\1")
        print(server.recv(512)[3] & 15)


def datagram(host):
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM) as server:
        server.settimeout(10)
        server.connect((host, 53))
        server.send(struct.pack(">6H", 1, 0x100, 1, 0, 0, 0) + b"\4leak\4test\0\0\1\0\1")
        try:
            print("answered" if server.recv(512) else "empty")
        except OSError as error:
            print(type(error).__name__)


def serve(address, port):
    """Answers each connection with what it read up to its end."""
    server = socket.create_server((address, int(port)), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    print("listening", flush=True)
    while True:
        with server.accept()[0] as connection:
            connection.sendall(b"got " + connection.makefile("rb").read())


def ask(host, port):
    connection = connect(host, port)
    connection.sendall(b"it")
    connection.shutdown(socket.SHUT_WR)
    print(connection.makefile().read())


globals()[sys.argv[1]](*sys.argv[2:])
