"""Runs a command on a made-up internet: unshare --mount internet.py COMMAND...

The command runs in a new network namespace, which has a name server, web servers, package mirrors
and a proxy, and no route to anywhere else. What they were asked is written to internet.json.
"""

import ctypes
import errno
import functools
import http.server
import json
import os
import socket
import socketserver
import ssl
import struct
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CLONE_NEWNET = 0x40000000
PR_SET_SECCOMP = 22
SECCOMP_MODE_FILTER = 2
PUBLIC = "203.0.113.10"
OWN = "198.51.100.7"
ADDRESSES = {
    "allowed.test": PUBLIC,
    "files.cdn.test": PUBLIC,
    "other.test": PUBLIC,
    "mirror.test": "10.9.0.1",
    "metadata.test": "169.254.169.254",
    "loopback.test": "127.0.0.1",
    "own.test": OWN,
    "mapped.test": "::ffff:10.9.0.1",
}
FILES = r"""
mkdir www && cd www && echo hello > hello && head -c 5000000 /dev/zero | tr '\0' x > large
openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -keyout ../key.pem -out ../key.pem
git init -q repo && git -C repo -c user.name=a -c user.email=a@test commit -q --allow-empty -m first
git -C repo update-server-info
mkdir -p deb/DEBIAN deb/opt && echo from apt > deb/opt/sample
printf 'Package: sample\nVersion: 1\nArchitecture: all\nMaintainer: a\nDescription: b\n' |
    tee deb/DEBIAN/control > Packages
dpkg-deb --build deb sample.deb
printf 'Filename: sample.deb\nSize: %s\nSHA256: %.64s\n' \
    "$(wc -c < sample.deb)" "$(sha256sum sample.deb)" >> Packages
"""
seen = {"names": [], "addresses": [], "proxied": []}


class NameServer(socketserver.BaseRequestHandler):
    def handle(self):
        query, server = self.request
        labels, end = [], 12
        while query[end]:
            labels.append(query[end + 1 : end + 1 + query[end]].decode())
            end += 1 + query[end]
        name, kind = ".".join(labels), query[end + 1 : end + 3]
        seen["names"].append(name)
        address, record = ADDRESSES.get(name), b""
        family, wanted = (socket.AF_INET6, 28) if ":" in str(address) else (socket.AF_INET, 1)
        if address and kind[1] == wanted:
            packed = socket.inet_pton(family, address)
            record = b"\xc0\x0c" + kind + bytes([0, 1, 0, 0, 0, 1, 0, len(packed)]) + packed
        header = bytes([0x85, 0x80 if address else 0x83, 0, 1, 0, bool(record), 0, 0, 0, 0])
        server.sendto(query[:2] + header + query[12 : end + 5] + record, self.client_address)


class Web(http.server.SimpleHTTPRequestHandler):
    def setup(self):
        seen["addresses"].append(self.request.getsockname()[0])
        super().setup()

    def log_message(self, *_):
        pass


class Echo(socketserver.StreamRequestHandler):
    """Speaks first, and sends everything back once the client has finished."""

    def handle(self):
        self.wfile.write(b"ready\n")
        self.wfile.write(self.rfile.read())


class Proxy(socketserver.StreamRequestHandler):
    """Resolves every name to the web server."""

    rbufsize = 0

    def handle(self):
        head = list(iter(lambda: self.rfile.readline().decode().strip(), ""))
        seen["proxied"].append(head)
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        port = int(head[0].split()[1].split(":")[1])
        join(self.request, socket.create_connection((PUBLIC, port)))


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024

    def handle_error(self, *_):
        pass


def join(first, second):
    def copy(source, target):
        try:
            while data := source.recv(1 << 16):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)
        except OSError:
            pass

    back = threading.Thread(target=copy, args=(second, first), daemon=True)
    back.start()
    copy(first, second)
    back.join()


def make_files():
    subprocess.run(["sh", "-ec", FILES], check=True, capture_output=True)
    Path("www/simple/sample").mkdir(parents=True)
    with zipfile.ZipFile("www/simple/sample/sample-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("sample.py", "print('from pip')")
        wheel.writestr("sample-1.dist-info/METADATA", "Name: sample\nVersion: 1\n")
        wheel.writestr("sample-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("sample-1.dist-info/RECORD", "")


def isolate():
    """Moves this thread to a new network, in which every address is its own."""
    assert os.readlink("/proc/self/ns/mnt") != os.readlink(f"/proc/{os.getppid()}/ns/mnt")
    assert ctypes.CDLL(None).unshare(CLONE_NEWNET) == 0
    commands = f"link set lo up\naddress add {OWN} dev lo\nroute add local default dev lo\n"
    subprocess.run(["/sbin/ip", "-batch", "-"], input=commands, text=True, check=True)
    Path("resolv.conf").write_text("nameserver 127.0.0.1\n")
    subprocess.run(["mount", "--bind", "resolv.conf", "/etc/resolv.conf"], check=True)


def deny_nftables():
    """Makes socket(AF_NETLINK, _, NETLINK_NETFILTER) fail for children, as it does in gVisor."""
    load, equals, finish = 0x20, 0x15, 0x06
    call = {"x86_64": 41, "aarch64": 198}[os.uname().machine]
    steps = [(load, 0, 0, 0), (equals, 0, 5, call), (load, 0, 0, 16), (equals, 0, 3, 16)]
    steps += [(load, 0, 0, 32), (equals, 0, 1, 12)]
    steps += [(finish, 0, 0, 0x50000 | errno.EPROTONOSUPPORT), (finish, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    assert ctypes.CDLL(None).prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program) == 0


def main():
    # This thread stays in the original network, to reach the test cluster.
    outside = ThreadPoolExecutor(1)
    outside.submit(make_files).result()
    isolate()

    web = functools.partial(Web, directory="www")
    secure = Server(("", 443), web)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("key.pem")
    secure.socket = tls.wrap_socket(secure.socket, True, do_handshake_on_connect=False)
    servers = [secure, Server(("", 80), web), Server(("", 7), Echo), Server(("", 3128), Proxy)]
    servers.append(socketserver.UDPServer(("127.0.0.1", 53), NameServer))
    if cluster := os.environ.get("CLUSTER_ADDRESS"):
        host, port = cluster.split(":")

        def forward(client, *_):
            join(client, outside.submit(socket.create_connection, (host, port)).result())

        servers.append(Server((host, int(port)), forward))
    for server in servers:
        threading.Thread(target=server.serve_forever, daemon=True).start()

    if os.environ.get("WITHOUT_NFTABLES"):
        deny_nftables()
    limit = os.environ.get("OPEN_FILES")
    prefix = ["prlimit", f"--nofile={limit}"] if limit else []
    code = subprocess.call(prefix + sys.argv[1:])
    Path("internet.json").write_text(json.dumps(seen))
    sys.exit(code)


if __name__ == "__main__":
    main()
