#!/usr/bin/env python3
"""Compares unirun's time for each job with its floor, the least time that the job could take.

    benches/floors.py [--image IMAGE]

Each figure is the median of rounds in which the floor and unirun alternate.
"""

from __future__ import annotations

import argparse
import http.client
import json
import os
import socket
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from cases.bench import Bench, rows
from cases.episodes import files
from mock_model import FILLER_COMMANDS
from reading import ROOT, peak_mb
from run_peer import mock_model

AT_ONCE = 8
CONTAINERS = 64
EPISODES = 1000
CALLS = 60
# Match a `native` sandbox's environment, because loading a locale slows every program's startup.
VARIABLES = {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}


def milliseconds(job: Callable[[], object], count: int = 1) -> float:
    began = time.perf_counter()
    for _ in range(count):
        job()
    return (time.perf_counter() - began) * 1000 / count


def spawn(*argv: str) -> None:
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    os.waitpid(os.posix_spawn(argv[0], argv, VARIABLES, file_actions=quiet), 0)


def engine(path: str, body: dict[str, Any] | None = None, method: str = "POST") -> bytes:
    connection = http.client.HTTPConnection("docker")
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.connect("/var/run/docker.sock")
    connection.request(
        method, path, json.dumps(body) if body else None, {"Content-Type": "application/json"}
    )
    response = connection.getresponse()
    assert response.status < 300, response.read()
    return response.read()


def bare_containers(image: str) -> float:
    """Times creating, starting and removing containers via the Engine API (no network or log)."""
    host = {"LogConfig": {"Type": "none"}}
    settings = {"Image": image, "Cmd": ["true"], "NetworkDisabled": True, "HostConfig": host}

    def one(_: int) -> None:
        container = f"/containers/{json.loads(engine('/containers/create', settings))['Id']}"
        engine(f"{container}/start")
        engine(f"{container}/wait")
        engine(container, method="DELETE")

    with ThreadPoolExecutor(AT_ONCE) as pool:
        return milliseconds(lambda: list(pool.map(one, range(CONTAINERS)))) / CONTAINERS


def run_episodes(bench: Bench, command: list[str]) -> tuple[float, list[Path]]:
    """Runs the command with a new --out. Returns the milliseconds and the episode directories."""
    out = Path(tempfile.mkdtemp(dir=bench.directory))
    command = [f"--out={out}" if word.startswith("--out=") else word for word in command]
    return milliseconds(lambda: peak_mb(bench.unirun, *command)), list(out.glob("episodes/*/0"))


def first_episode(bench: Bench) -> float:
    """Returns the time from process start until the first sandbox is ready."""
    began = time.time()
    [episode] = run_episodes(bench, bench.run({}, rows(1)))[1]
    result = json.loads((episode / "result.json").read_text())
    return float(result["started_at"] + result["seconds"]["sandbox"] - began) * 1000


def tool_call(bench: Bench) -> float:
    """Returns the agent's time per tool call, excluding the model's time."""
    [episode] = run_episodes(bench, bench.run({"max_turns": CALLS + 1}, rows(1), calls=CALLS))[1]
    trace = (episode / "trace.jsonl").read_text().splitlines()
    seconds = json.loads((episode / "result.json").read_text())["seconds"]["agent"]
    return float(seconds - sum(json.loads(line)["seconds"] for line in trace)) * 1000 / CALLS


def bare_commands() -> float:
    def each() -> None:
        for command in FILLER_COMMANDS:
            program, *arguments = command.split()
            spawn(f"/bin/{program}", *arguments)

    return milliseconds(each, CALLS) / len(FILLER_COMMANDS)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--unirun", type=Path, default=ROOT / "target/release/unirun")
    parser.add_argument("--image", default="bench-base:latest")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch, mock_model() as base_url:
        bench = Bench(Path(scratch), args.unirun.resolve(), args.image, base_url)

        def process() -> float:
            return milliseconds(lambda: spawn("/bin/true"), 100)

        def episodes(sandbox: dict[str, Any], count: int) -> float:
            return run_episodes(bench, files(sandbox, bench, count))[0] / count

        jobs: dict[tuple[str, str], list[Callable[[], float]]] = {
            ("`--help`", "Starting a process"): [
                lambda: milliseconds(lambda: spawn(str(bench.unirun), "--help"), 100),
                process,
            ],
            ("The first sandbox on `native`", "The same"): [lambda: first_episode(bench), process],
            ("A `short` episode on `native`", "The same"): [
                lambda: episodes({"provider": "native"}, EPISODES),
                process,
            ],
            ("A tool call on `native`", "Starting the same command"): [
                lambda: tool_call(bench),
                bare_commands,
            ],
            ("A `short` episode in a fresh container", "A bare container"): [
                lambda: episodes({"provider": "docker", "reuse": False}, CONTAINERS),
                lambda: bare_containers(args.image),
            ],
        }
        print("| Job | unirun | Floor | | Ratio |\n|---|---|---|---|---|")
        for (name, floor), pair in jobs.items():
            rounds = [[job() for job in pair] for _ in range(args.rounds)]
            own, least = map(statistics.median, zip(*rounds))
            cells = f"{own:.2f} ms | {floor} | {least:.2f} ms | {own / least:.2f}"
            print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
