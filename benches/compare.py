#!/usr/bin/env python3
"""Run unirun and its peers in alternating rounds, and print the table for docs/performance.md."""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from run_peer import DRIVERS
from workloads import WORKLOADS

HERE = Path(__file__).resolve().parent
SANDBOXES: dict[str, dict[str, object]] = {
    "`native`, a fresh writable image each": {"provider": "native", "read_only": False},
    "`native`, the host's programs": {"provider": "native"},
    "`docker`, default settings": {"provider": "docker"},
    "`docker`, a fresh writable container each": {"provider": "docker", "read_only": False},
}
DAEMONLESS = {
    "mini-swe-agent on Apptainer": "apptainer",
    "mini-swe-agent on bubblewrap": "bubblewrap",
}


def prepare_images(args: argparse.Namespace, scratch: Path) -> None:
    """Copy the image from Docker to a new store for `native`, and to a directory for Apptainer."""
    archive = scratch / "image.tar"
    os.environ["UNIRUN_IMAGE_STORE"] = str(scratch / "store")
    root = os.environ["BENCH_ROOT"] = str(scratch / "root")
    commands: list[list[str | Path]] = [
        ["docker", "save", "--output", archive, args.image],
        [args.unirun, "images", "import", archive],
    ]
    if "apptainer" in args.daemonless:
        commands.append(["apptainer", "build", "--sandbox", root, f"docker-archive:{archive}"])
    for command in commands:
        subprocess.run(command, stdout=sys.stderr, check=True)
    os.sync()


def measure(runner: str, workload: str, args: argparse.Namespace) -> dict[str, float]:
    command = [sys.executable, str(HERE / "run_peer.py"), "--image", args.image]
    env = dict(os.environ)
    if runner in SANDBOXES:
        command += [str(HERE / "drivers" / "run_unirun.py"), workload]
        env |= {"UNIRUN": str(args.unirun), "UNIRUN_SANDBOX": json.dumps(SANDBOXES[runner])}
    else:
        peer = "mini-swe-agent" if runner in DAEMONLESS else runner
        command += [peer, workload, "--python", str(args.venvs / peer / "bin/python")]
        env["BENCH_ENVIRONMENT"] = DAEMONLESS.get(runner, "docker")
    line = subprocess.check_output(command, env=env, text=True)
    print(runner, line, end="", file=sys.stderr)
    return dict(json.loads(line))


def is_skipped(runner: str, workload: str) -> bool:
    """Apptainer copies the image for each episode, and 128 copies at once need about 40 GB."""
    return DAEMONLESS.get(runner) == "apptainer" and workload == "wide"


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
    parser.add_argument("--daemonless", nargs="*", choices=DAEMONLESS.values(), default=[])
    parser.add_argument("--unirun", type=Path, default=HERE.parent / "target/release/unirun")
    parser.add_argument("--image", default="bench-base:latest")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--workloads", nargs="+", default=["short", "long", "wide"])
    args = parser.parse_args()
    args.unirun = args.unirun.resolve()

    daemonless = [name for name, kind in DAEMONLESS.items() if kind in args.daemonless]
    runners = [*args.peers, *daemonless, *SANDBOXES]
    runs: dict[tuple[str, str], list[dict[str, float]]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        prepare_images(args, Path(scratch))
        for workload in args.workloads * args.rounds:
            for runner in runners:
                if not is_skipped(runner, workload):
                    runs[runner, workload].append(measure(runner, workload, args))

    def wall_s(runner: str, workload: str) -> float:
        return statistics.median(run["wall_s"] for run in runs[runner, workload])

    print("| Runner |", " | ".join(f"`{name}`" for name in args.workloads), "| Peak MB |")
    print("|---" * (len(args.workloads) + 2) + "|")
    for runner in runners:
        cells = []
        for workload in args.workloads:
            if is_skipped(runner, workload):
                cells.append("")
                continue
            own = wall_s(runner, workload)
            fastest_peer = min(wall_s(peer, workload) for peer in args.peers)
            ratio = overhead(workload, fastest_peer) / overhead(workload, own)
            cells.append(f"{own:.2f} s" + (f" (**{ratio:.1f}x**)" if runner in SANDBOXES else ""))
        peak = max(run["rss_mb"] for workload in args.workloads for run in runs[runner, workload])
        print(f"| {runner} |", " | ".join(cells), f"| {peak} |")


if __name__ == "__main__":
    main()
