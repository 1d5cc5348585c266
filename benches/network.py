#!/usr/bin/env python3
"""Times a download through an allow-list and through slirp4netns, and commands during one.

    UNIRUN=target/release/unirun benches/network.py [--megabytes N] [--provider docker --image I]

The same curl downloads from a server on this machine's loopback. slirp4netns runs with its default
MTU and with its largest, which is faster. The script exits with 1 if either beats unirun.
"""

from __future__ import annotations

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Generator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

UNIRUN = Path(os.environ.get("UNIRUN", "target/release/unirun")).resolve()
MEGABYTE = 1 << 20
# slirp4netns's address for the host's loopback.
SLIRP_HOST = "10.0.2.2"
# A sandbox's own `localhost` is in its hosts file, so this asks the name server for the runner's.
PRINT_ADDRESS = r"""
import socket
udp = socket.socket(type=socket.SOCK_DGRAM)
udp.sendto(b"id\1\0\0\1" + bytes(6) + b"\x09localhost\0\0\1\0\1", ("198.18.0.1", 53))
print(socket.inet_ntoa(udp.recv(512)[-4:]))
"""


class Server(ThreadingHTTPServer):
    """The file server, and the scripted model. `steps` yields commands and is sent their output."""

    daemon_threads = True
    steps: Generator[str | None, str, None]
    sent_megabytes = 0


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def start_response(self, length: int) -> None:
        self.send_response(200)
        self.send_header("Content-Length", str(length))
        self.end_headers()

    def do_GET(self) -> None:
        megabytes = int(self.path[1:]) if self.path[1:].isdigit() else 0
        self.start_response(megabytes * MEGABYTE)
        with tempfile.TemporaryFile() as block:
            block.write(os.urandom(MEGABYTE))
            block.flush()
            try:
                for _ in range(megabytes):
                    block.seek(0)
                    self.connection.sendfile(block)
                    self.server.sent_megabytes += 1
            except ConnectionError:
                self.close_connection = True

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        command = self.server.steps.send(request["messages"][-1]["content"])
        function = {"name": "shell", "arguments": json.dumps({"command": command})}
        calls = [{"id": "c", "type": "function", "function": function}] if command else None
        message = {"role": "assistant", "content": "Next.", "tool_calls": calls}
        choice = {"message": message, "finish_reason": "tool_calls" if command else "stop"}
        body = json.dumps({"choices": [choice]}).encode()
        self.start_response(len(body))
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


def curl(host: str, server: Server, megabytes: int) -> str:
    """A command that prints its speed in bytes a second, or fails."""
    url = f"http://{host}:{server.server_port}/{megabytes}"
    return f"speed=$(curl -fsS --noproxy '*' -o /dev/null -w '%{{speed_download}}' {url}) && echo $speed"


def speed(output: str) -> float:
    return float(output.split()[-1]) / MEGABYTE


def direct(server: Server, megabytes: int) -> float:
    return speed(
        subprocess.check_output(curl("127.0.0.1", server, megabytes), shell=True, text=True)
    )


def through_slirp(server: Server, megabytes: int, mtu: int) -> float:
    script = f"echo; read _; {curl(SLIRP_HOST, server, megabytes)}"
    command = ["unshare", "--map-root-user", "--net", "sh", "-c", script]
    client = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    assert client.stdout
    client.stdout.readline()
    ready, signal = os.pipe()
    options = ["--configure", f"--mtu={mtu}", f"--ready-fd={signal}", str(client.pid), "tap0"]
    quiet = subprocess.DEVNULL
    slirp = subprocess.Popen(
        ["slirp4netns", *options], pass_fds=[signal], stdout=quiet, stderr=quiet
    )
    os.close(signal)
    try:
        assert os.read(ready, 1), "slirp4netns did not start; it needs /dev/net/tun"
        return speed(client.communicate("\n")[0])
    finally:
        os.close(ready)
        for process in (client, slirp):
            process.kill()
            process.wait()


def time_commands(count: int) -> Generator[str, str, str]:
    """Times whole turns, which include the scripted model's own work."""
    times = []
    for _ in range(count):
        began = time.perf_counter()
        yield "true"
        times.append((time.perf_counter() - began) * 1000)
    return f"median {statistics.median(times):.1f} ms, slowest {max(times):.1f} ms"


def measure(
    server: Server, args: argparse.Namespace, speeds: dict[str, list[float]]
) -> Generator[str | None, str, None]:
    yield None
    address = (yield f"python3 -c {shlex.quote(PRINT_ADDRESS)}").split()[-1]
    for _ in range(args.rounds):
        speeds["unirun"].append(speed((yield curl(address, server, args.megabytes))))
        speeds["direct"].append(direct(server, args.megabytes))
        for mtu in (1500, 65520):
            speeds[f"slirp4netns, MTU {mtu}"].append(through_slirp(server, args.megabytes, mtu))

    print("A command when idle:", (yield from time_commands(args.commands)))
    for downloads in (1, 16):
        yield f"for _ in $(seq {downloads}); do ({curl(address, server, 10**7)}) & done; sleep 0.5"
        began, sent = time.perf_counter(), server.sent_megabytes
        times = yield from time_commands(args.commands)
        rate = (server.sent_megabytes - sent) / (time.perf_counter() - began)
        print(f"A command during {downloads} download(s) at {rate:.0f} MB/s: {times}")
        yield "pkill -P $(jobs -p | paste -sd,); wait"
    yield None


def run_episode(server: Server, args: argparse.Namespace) -> None:
    sandbox = {
        "provider": args.provider,
        "image": args.image,
        "network": {"allow": ["localhost"]},
        "allow_private": ["127.0.0.1"],
    }
    row = {"prompt": "Download.", "grader": {"command": ["true"], "score": "exit_code"}}
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "config.yaml").write_text(
            json.dumps({"sandbox": sandbox, "max_turns": 10**4})
        )
        Path(directory, "rows.jsonl").write_text(json.dumps(row))
        command = [str(UNIRUN), "run", "--config=config.yaml", "--dataset=rows.jsonl", "--out=out"]
        command += [f"--base-url=http://127.0.0.1:{server.server_port}", "--model=m"]
        env = os.environ | {"NO_PROXY": "localhost,127.0.0.1"}
        ran = subprocess.run(
            [*command, "--min-reward=1"],
            check=False,
            cwd=directory,
            env=env,
            capture_output=True,
            text=True,
        )
        if ran.returncode:
            sys.exit(ran.stdout + ran.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--megabytes", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--commands", type=int, default=100)
    parser.add_argument("--provider", default="native", choices=["native", "docker"])
    parser.add_argument("--image")
    args = parser.parse_args()

    names = ["direct", "unirun", "slirp4netns, MTU 1500", "slirp4netns, MTU 65520"]
    speeds: dict[str, list[float]] = {name: [] for name in names}
    with Server(("127.0.0.1", 0), Handler) as server:
        server.steps = measure(server, args, speeds)
        next(server.steps)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        run_episode(server, args)
    medians = {name: statistics.median(found) for name, found in speeds.items()}
    for name, found in speeds.items():
        print(f"{name:24}{medians[name]:6.0f} MB/s ({min(found):.0f} to {max(found):.0f})")
    sys.exit(any(medians[name] > medians["unirun"] for name in names[2:]))


if __name__ == "__main__":
    main()
