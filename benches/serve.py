"""Compares the episodes per second of `unirun serve` and `unirun run` on the same workloads.

    python3 benches/serve.py target/release/unirun [--provider docker --image IMAGE]

Each figure is timed from process start to exit, and is the median of alternating rounds. The script
exits with 1 if `serve` reaches under 90% of `run`'s throughput.
"""

from __future__ import annotations

import argparse
import http.client
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from run_peer import mock_model
from workloads import GRADE_COMMAND, PROMPT, Workload

TARGET = 0.9
TOKEN = "benchmark"
ROW = {"prompt": PROMPT, "grader": {"command": ["sh", "-c", GRADE_COMMAND], "score": "exit_code"}}
WORKLOADS = {
    "short": Workload(episodes=1024, concurrency=8, calls=1, latency_s=0),
    "long": Workload(episodes=128, concurrency=8, calls=30, latency_s=0),
}
# `batch` sends one request. `single` sends one request and endpoint per episode, as Uni-Agent does.
MODES = ("run", "batch", "single")


def post(address: str, request: dict[str, Any]) -> list[bytes]:
    connection = http.client.HTTPConnection(address)
    headers = {"Authorization": f"Bearer {TOKEN}"}
    connection.request("POST", "/v1/rollouts", json.dumps(request).encode(), headers)
    return connection.getresponse().read().splitlines()


def run_episodes(
    mode: str, unirun: Path, workload: Workload, base_url: str, directory: Path
) -> list[bytes]:
    """Runs the workload in the given mode, and returns the result lines."""
    command = [str(unirun), "run" if mode == "run" else "serve", "--config", "config.yaml"]
    command += ["--out", "out", "--concurrency", str(workload.concurrency)]
    command += ["--base-url", base_url, "--model", workload.model]
    if mode == "run":
        command += ["--dataset", "rows.jsonl"]
        subprocess.run(command, cwd=directory, capture_output=True, check=True)
        return (directory / "out/results.jsonl").read_bytes().splitlines()

    requests: list[dict[str, Any]] = [{"rows": [ROW] * workload.episodes}]
    if mode == "single":
        requests = [{"rows": [ROW], "endpoint": {"base_url": base_url}}] * workload.episodes
    with subprocess.Popen(
        [*command, "--listen", "127.0.0.1:0"],
        cwd=directory,
        env={**os.environ, "UNIRUN_TOKEN": TOKEN},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as service:
        try:
            assert service.stdout is not None
            address = json.loads(service.stdout.readline())["url"].removeprefix("http://")
            with ThreadPoolExecutor(2 * workload.concurrency) as clients:
                answers = clients.map(lambda request: post(address, request), requests)
                return [line for answer in answers for line in answer]
        finally:
            service.terminate()


def rate(mode: str, args: argparse.Namespace, workload: Workload) -> float:
    with tempfile.TemporaryDirectory() as name, mock_model() as base_url:
        directory = Path(name)
        sandbox = {"provider": args.provider, "image": args.image}
        (directory / "config.yaml").write_text(json.dumps({"sandbox": sandbox}))
        (directory / "rows.jsonl").write_text(f"{json.dumps(ROW)}\n" * workload.episodes)
        began = time.monotonic()
        results = run_episodes(mode, args.unirun.resolve(), workload, base_url, directory)
        seconds = time.monotonic() - began
    assert [json.loads(result).get("reward") for result in results] == [1] * workload.episodes
    return workload.episodes / seconds


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("unirun", type=Path)
    parser.add_argument("--provider", default="native", choices=["native", "docker"])
    parser.add_argument("--image")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    shares = []
    for name, workload in WORKLOADS.items():
        rounds = [[rate(mode, args, workload) for mode in MODES] for _ in range(args.rounds)]
        medians = [statistics.median(rates) for rates in zip(*rounds)]
        for mode, median in zip(MODES, medians):
            shares.append(median / medians[0])
            print(f"{name:6}{mode:7}{median:8.1f} episodes/s{shares[-1]:6.0%}", flush=True)
    sys.exit(min(shares) < TARGET)


if __name__ == "__main__":
    main()
