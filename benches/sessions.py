#!/usr/bin/env python3
"""Times sessions and grading through the Python client, beside what trainers do without unirun.

    pip install . docker
    benches/sessions.py [--scale 0.05] [episodes] [exec] [fork] [open] [grade]

Each job runs on `native`, with the host's /usr and with an image. It exits with 1 if it misses a
target.
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import io
import json
import os
import re
import resource
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import docker

import unirun
from cases.bench import import_image
from floors import VARIABLES
from reading import ROOT
from workloads import GRADE_COMMAND, LABEL_KEY, PROMPT, SOLVE_COMMAND

TARGET_SPEEDUP = 20
TARGET_EXEC_RATIO = 2
TARGET_FORK_MS = 10
TARGET_MEMORY_MB = 300
AT_ONCE = 8
NEVER_PULL = {"sandbox_kwargs": {"pull_policy": "never"}}
GRADER = {"command": ["sh", "-c", GRADE_COMMAND], "score": "exit_code"}
WORKSPACES = {
    "1 file": {"main.py": "x = 0\n"},
    "1,000 files": {f"src/{index % 100}/{index}.py": "x = 0\n" * 150 for index in range(1000)},
}


@dataclass
class Bench:
    directory: Path
    image: str
    sandbox: str
    scale: float
    rounds: int
    docker: Any
    missed: bool = False

    def count(self, full: int) -> int:
        return max(2, round(full * self.scale))

    @contextlib.contextmanager
    def serve(self) -> Iterator[unirun.Service]:
        image = {"image": self.image} if self.sandbox == "image" else {}
        rows = (
            {"id": name, "prompt": PROMPT, "grader": GRADER, "files": files}
            for name, files in WORKSPACES.items()
        )
        with tempfile.TemporaryDirectory(dir=self.directory) as name:
            Path(name, "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
            config = {
                "sandbox": {"provider": "native", **image, **NEVER_PULL},
                "run": {"dataset": "rows.jsonl"},
            }
            Path(name, "config.yaml").write_text(json.dumps(config))
            flags = [f"--out={name}/out", f"--concurrency={AT_ONCE}"]
            with unirun.serve(Path(name, "config.yaml"), *flags) as service:
                yield service

    @contextlib.contextmanager
    def container(self, image: str | None = None) -> Iterator[Any]:
        container = self.docker.containers.run(
            image or self.image,
            ["sleep", "infinity"],
            detach=True,
            network_mode="none",
            working_dir="/workspace",
            labels=[LABEL_KEY],
        )
        try:
            yield container
        finally:
            container.remove(force=True)

    def medians(self, *measures: Callable[[], float], times: int = 1) -> list[float]:
        """Takes the measures in turn, so that a busy moment affects them all."""
        rounds = [[measure() for measure in measures] for _ in range(self.rounds * times)]
        return [statistics.median(values) for values in zip(*rounds)]

    def report(self, job: str, ours: str, theirs: str, met: bool | None) -> None:
        self.missed |= met is False
        verdict = {None: "", True: "met", False: "missed"}[met]
        print(f"| {job} | {self.sandbox} | {ours} | {theirs} | {verdict} |", flush=True)


def milliseconds(function: Callable[[], object]) -> float:
    began = time.perf_counter()
    function()
    return 1000 * (time.perf_counter() - began)


def rate(episode: Callable[[], None], count: int) -> float:
    with ThreadPoolExecutor(AT_ONCE) as threads:
        spent = milliseconds(lambda: list(threads.map(lambda _: episode(), range(count))))
    return 1000 * count / spent


def archive(files: dict[str, str]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for path, text in files.items():
            member = tarfile.TarInfo(path)
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


def in_docker(bench: Bench, files: bytes, *commands: str) -> None:
    """Grades in the agent's container, which saves the second one that unirun's grader gets."""
    with bench.container() as container:
        container.put_archive("/workspace", files)
        for command in [*commands, GRADE_COMMAND]:
            assert container.exec_run(["sh", "-c", command]).exit_code == 0


def compare_rates(
    bench: Bench, job: str, ours: Callable[[], float], theirs: Callable[[], None], target: bool
) -> None:
    fast, slow = bench.medians(ours, partial(rate, theirs, bench.count(48)))
    met = fast / slow >= TARGET_SPEEDUP if target else None
    bench.report(job, f"{fast:.1f} a second", f"{slow:.1f} in Docker ({fast / slow:.1f}x)", met)


def episodes(bench: Bench, client: unirun.Service) -> None:
    def episode(row: str) -> None:
        with client.session(row) as session:
            session.call("shell", command=SOLVE_COMMAND)
            assert session.grade().reward == 1

    for (row, files), count in zip(WORKSPACES.items(), [1000, 100]):
        ours = partial(rate, partial(episode, row), bench.count(count))
        theirs = partial(in_docker, bench, archive(files), SOLVE_COMMAND)
        compare_rates(bench, f"Open, call, grade and close, {row}", ours, theirs, len(files) == 1)


def grade(bench: Bench, client: unirun.Service) -> None:
    def batch(row: str, count: int) -> float:
        began = time.perf_counter()
        results = client.grade([{"row": row, "files": {"answer": "42"}}] * count)
        assert [result.reward for result in results] == [1] * count
        return count / (time.perf_counter() - began)

    for (row, files), count in zip(WORKSPACES.items(), [1000, 100]):
        ours = partial(batch, row, bench.count(count))
        theirs = partial(in_docker, bench, archive({**files, "answer": "42"}))
        compare_rates(bench, f"`grade`, {row}", ours, theirs, target=False)


def exec_command(bench: Bench, client: unirun.Service) -> None:
    direct = partial(subprocess.run, capture_output=True, text=True, env=VARIABLES)
    commands = {"one line": ["echo", "42"], "1 MB of output": ["seq", "160000"]}
    with client.session("1 file") as session:
        for name, command in commands.items():
            assert session.exec(command).stdout == direct(command).stdout
            ours, theirs = bench.medians(
                partial(milliseconds, partial(session.exec, command)),
                partial(milliseconds, partial(direct, command)),
                times=bench.count(200),
            )
            comparison = f"{theirs:.2f} ms with `subprocess` ({ours / theirs:.2f}x)"
            met = ours / theirs <= TARGET_EXEC_RATIO
            bench.report(f"`exec`, {name}", f"{ours:.2f} ms", comparison, met)


def fork(bench: Bench, client: unirun.Service) -> None:
    def ours(write: str) -> tuple[float, float]:
        with client.session("1 file") as parent:
            assert parent.exec(write).exit_code == 0
            began = time.perf_counter()
            with parent.fork()[0] as child:
                forked = time.perf_counter()
                assert child.exec(["cat", "answer"]).stdout == "42\n"
                return 1000 * (forked - began), 1000 * (time.perf_counter() - began)

    def theirs(write: str) -> float:
        with bench.container() as parent:
            assert parent.exec_run(["sh", "-c", write]).exit_code == 0
            began = time.perf_counter()
            image = parent.commit()
            try:
                with bench.container(image.id) as child:
                    assert child.exec_run(["cat", "answer"]).output == b"42\n"
                    return 1000 * (time.perf_counter() - began)
            finally:
                image.remove()

    files, megabytes = bench.count(10_000), bench.count(200)
    large = f"seq {files} | xargs touch && head -c {megabytes}M /dev/urandom > large"
    writes = {"1 file": "true", f"{files:,} files and {megabytes} MB": large}
    for name, write in writes.items():
        command = f"{write} && {SOLVE_COMMAND}"
        times = [ours(command) for _ in range(5 * bench.rounds)]
        forked, usable = map(statistics.median, zip(*times))
        [committed] = bench.medians(partial(theirs, command))
        bench.report(
            f"`fork` after writing {name}",
            f"{forked:.1f} ms; {usable:.1f} ms with a first command",
            f"{committed:.0f} ms with `docker commit`",
            forked <= TARGET_FORK_MS,
        )


def open_sessions(bench: Bench, service: unirun.Service) -> None:
    async def start(client: unirun.AsyncClient, answer: int) -> unirun.AsyncSession:
        session = await client.session("1 file")
        await session.call("shell", command=f"echo {answer} > answer")
        return session

    async def play(client: unirun.AsyncClient, answers: list[int]) -> list[unirun.Result]:
        sessions = await asyncio.gather(*(start(client, answer) for answer in answers))
        assert (await client.health())["sessions"] == len(answers)
        return await asyncio.gather(*(session.grade() for session in sessions))

    answers = [41 + index % 2 for index in range(bench.count(2000))]
    began = time.perf_counter()
    results = asyncio.run(play(service.to_async(), answers))
    seconds = time.perf_counter() - began
    right = sum(result.reward == (answer == 42) for result, answer in zip(results, answers))
    [peak] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{service.pid}/status").read_text())
    megabytes = int(peak) / 1024
    bench.report(
        f"{len(answers):,} open sessions",
        f"{right:,} right rewards in {seconds:.1f} s; the service peaks at {megabytes:.0f} MB",
        "",
        right == len(answers) and megabytes < TARGET_MEMORY_MB,
    )


JOBS: dict[str, Callable[[Bench, unirun.Service], None]] = {
    "episodes": episodes,
    "exec": exec_command,
    "fork": fork,
    "open": open_sessions,
    "grade": grade,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    parser.add_argument("--unirun", type=Path, default=ROOT / "target/release/unirun")
    parser.add_argument("--image", default="bench-base:latest")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="multiplies every count")
    args = parser.parse_args()
    if unknown := set(args.jobs) - set(JOBS):
        parser.error(f"unknown jobs: {', '.join(unknown)}")
    # Each request in progress needs a socket.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    print("| Job | Sandbox | unirun | Alternative | Target |")
    print("|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["UNIRUN"] = str(args.unirun.resolve())
        import_image(args.unirun, args.image, Path(scratch, "store"))
        bench = Bench(Path(scratch), args.image, "", args.scale, args.rounds, docker.from_env())
        for job in args.jobs:
            for bench.sandbox in "host's `/usr`", "image":
                with bench.serve() as service:
                    JOBS[job](bench, service)
    sys.exit(bench.missed)


if __name__ == "__main__":
    main()
