#!/usr/bin/env python3
"""Run unirun and its peers in alternating rounds, and print the table for docs/performance.md."""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from run_peer import DRIVERS
from workloads import WORKLOADS

HERE = Path(__file__).resolve().parent
SANDBOXES: dict[str, dict[str, object]] = {
    "`docker`, default settings": {"provider": "docker"},
    "`docker`, a fresh container each": {"provider": "docker", "reuse": False},
    "`native`": {"provider": "native"},
}


def measure(runner: str, workload: str, args: argparse.Namespace) -> dict[str, float]:
    command = [sys.executable, str(HERE / "run_peer.py"), "--image", args.image]
    env = dict(os.environ)
    if runner in DRIVERS:
        command += [runner, workload, "--python", str(args.venvs / runner / "bin/python")]
    else:
        command += [str(HERE / "drivers" / "run_unirun.py"), workload]
        env |= {"UNIRUN": str(args.unirun), "UNIRUN_SANDBOX": json.dumps(SANDBOXES[runner])}
    line = subprocess.check_output(command, env=env, text=True)
    print(runner, line, end="", file=sys.stderr)
    return dict(json.loads(line))


def overhead(workload: str, wall_s: float) -> float:
    """Return the wall-clock time in excess of the model's latency."""
    script = WORKLOADS[workload]
    return wall_s - (script.calls + 1) * script.latency_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--venvs", type=Path, default=HERE / ".venvs", help="holds each peer's venv"
    )
    parser.add_argument("--peers", nargs="+", choices=DRIVERS, default=list(DRIVERS))
    parser.add_argument("--unirun", type=Path, default=HERE.parent / "target/release/unirun")
    parser.add_argument("--image", default="bench-base:latest")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--workloads", nargs="+", default=["short", "long", "wide"])
    args = parser.parse_args()
    args.unirun = args.unirun.resolve()

    runners = [*args.peers, *SANDBOXES]
    runs: dict[tuple[str, str], list[dict[str, float]]] = defaultdict(list)
    for workload in args.workloads * args.rounds:
        for runner in runners:
            runs[runner, workload].append(measure(runner, workload, args))

    def wall_s(runner: str, workload: str) -> float:
        return statistics.median(run["wall_s"] for run in runs[runner, workload])

    print("| Runner |", " | ".join(f"`{name}`" for name in args.workloads), "| Peak MB |")
    print("|---" * (len(args.workloads) + 2) + "|")
    for runner in runners:
        cells = []
        for workload in args.workloads:
            own = wall_s(runner, workload)
            fastest_peer = min(wall_s(peer, workload) for peer in args.peers)
            ratio = overhead(workload, fastest_peer) / overhead(workload, own)
            cells.append(f"{own:.2f} s" + ("" if runner in DRIVERS else f" (**{ratio:.1f}x**)"))
        peak = max(run["rss_mb"] for workload in args.workloads for run in runs[runner, workload])
        print(f"| {runner} |", " | ".join(cells), f"| {peak} |")


if __name__ == "__main__":
    main()
