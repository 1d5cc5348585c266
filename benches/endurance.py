#!/usr/bin/env python3
"""Runs many episodes on `native`, and reports the runner's memory and descriptors over time.

`wide` runs 2,000 concurrent episodes against a slow model. `long` runs 100,000, eight at a time.
`fresh` is `long` with a new sandbox for each episode. With `--image`, which must be in the image
store, each sandbox is a writable copy of it. "Machine MB" is the drop in the machine's available
memory, so it includes the sandboxes' processes and what the kernel uses for them.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

from workloads import GRADE_COMMAND, PROMPT, Workload

HERE = Path(__file__).resolve().parent
LONG = Workload(episodes=100_000, concurrency=8, calls=1, latency_s=0)
RUNS = {
    "wide": Workload(episodes=2000, concurrency=2000, calls=2, latency_s=60),
    "long": LONG,
    "fresh": LONG,
}
STRETCHES = 5


@dataclass
class Sample:
    ended: int
    resident_mb: float
    descriptors: int
    sandboxes: int
    available_mb: float


def available_mb() -> float:
    lines = Path("/proc/meminfo").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("MemAvailable")) / 1024


def sample(pid: int, ended: int) -> Sample:
    process = Path(f"/proc/{pid}")
    pages = int((process / "statm").read_text().split()[1])
    children = (path.read_text().split() for path in process.glob("task/*/children"))
    return Sample(
        ended=ended,
        resident_mb=pages * os.sysconf("SC_PAGE_SIZE") / 2**20,
        descriptors=len(os.listdir(process / "fd")),
        sandboxes=sum(map(len, children)),
        available_mb=available_mb(),
    )


def watch(runner: subprocess.Popen[bytes], results: Path) -> list[Sample]:
    while runner.poll() is None and not results.exists():
        time.sleep(0.05)
    samples, ended = [], 0
    with results.open("rb") as lines:
        while runner.poll() is None:
            ended += lines.read().count(b"\n")
            try:
                samples.append(sample(runner.pid, ended))
            except OSError:  # A thread, or the runner, has just ended.
                continue
            time.sleep(0.2)
    return samples


def run(
    name: str, workload: Workload, args: argparse.Namespace, base_url: str, directory: Path
) -> bool:
    image = {"image": args.image} if args.image else {}
    config = {
        "sandbox": {"provider": "native", "reuse": name != "fresh", **image},
        "grader": {"command": ["sh", "-c", GRADE_COMMAND], "score": "exit_code"},
    }
    (directory / "config.yaml").write_text(json.dumps(config))
    (directory / "rows.jsonl").write_text(f"{json.dumps({'prompt': PROMPT})}\n" * workload.episodes)
    command = [
        *(str(args.unirun.resolve()), "run", "--config", "config.yaml", "--dataset", "rows.jsonl"),
        *("--base-url", base_url, "--model", workload.model, "--out", "run"),
        *("--concurrency", str(workload.concurrency), "--retries", "0"),
    ]
    began, available_at_start = time.monotonic(), available_mb()
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL) as runner:
        samples = watch(runner, directory / "run/results.jsonl")
    seconds = time.monotonic() - began
    with (directory / "run/results.jsonl").open() as lines:
        right = sum(json.loads(line).get("reward") == 1 for line in lines)

    print(f"\n{name}: {right} of {workload.episodes} right, in {seconds:.1f} s\n")
    print("| Episodes ended | Peak MB | Peak descriptors | Peak sandboxes | Machine MB |")
    print("|---" * 5 + "|")
    step = -(-workload.episodes // STRETCHES)
    for start in range(0, workload.episodes, step):
        end = min(start + step, workload.episodes)
        if stretch := [it for it in samples if start <= it.ended < end]:
            print(
                f"| {start} to {end} | {max(it.resident_mb for it in stretch):.0f} "
                f"| {max(it.descriptors for it in stretch)} "
                f"| {max(it.sandboxes for it in stretch)} "
                f"| {available_at_start - min(it.available_mb for it in stretch):.0f} |"
            )
    return right == workload.episodes


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Example: benches/endurance.py --runs long --episodes 5000"
    )
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=["wide", "long"])
    parser.add_argument("--episodes", type=int, help="override each run's episode count")
    parser.add_argument("--image", help="run in this image, and not on the host's programs")
    parser.add_argument("--unirun", type=Path, default=HERE.parent / "target/release/unirun")
    args = parser.parse_args()

    model = subprocess.Popen([sys.executable, HERE / "mock_model.py"], stdout=subprocess.PIPE)
    try:
        assert model.stdout
        base_url = model.stdout.readline().decode().strip()
        for name in args.runs:
            workload = replace(RUNS[name], episodes=args.episodes or RUNS[name].episodes)
            with tempfile.TemporaryDirectory() as directory:
                if not run(name, workload, args, base_url, Path(directory)):
                    sys.exit("some episodes had an incorrect result")
    finally:
        model.terminate()


if __name__ == "__main__":
    main()
