#!/usr/bin/env python3
"""Measures pods per second and tool-call latency on the cluster in KUBECONFIG.

The latency is that of a whole turn against a model that answers immediately. The `native` figure
is the baseline without a cluster.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from workloads import GRADE_COMMAND, PROMPT, Workload

Json = dict[str, Any]

HERE = Path(__file__).resolve().parent
ONE_BY_ONE = Workload(episodes=5, concurrency=1, calls=1, latency_s=0)
MANY = Workload(episodes=60, concurrency=20, calls=1, latency_s=0)
CALLS = Workload(episodes=5, concurrency=1, calls=100, latency_s=0)


def run(unirun: Path, base_url: str, sandbox: Json, workload: Workload) -> tuple[float, list[Json]]:
    """Returns the run's duration in seconds, and each episode's seconds by phase."""
    config = {
        "sandbox": sandbox,
        "max_turns": workload.calls + 1,
        "grading": "in_place",
        "grader": {"command": ["sh", "-c", GRADE_COMMAND], "score": "exit_code"},
    }
    command = [
        *(str(unirun), "run", "--config", "config.yaml", "--dataset", "rows.jsonl"),
        *("--base-url", base_url, "--model", workload.model, "--out", "run"),
        *("--concurrency", str(workload.concurrency), "--spare-sandboxes", "0"),
        *("--start-concurrency", str(workload.concurrency), "--retries", "0", "--min-reward", "1"),
    ]
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "config.yaml").write_text(json.dumps(config))
        row = json.dumps({"prompt": PROMPT})
        (directory / "rows.jsonl").write_text(f"{row}\n" * workload.episodes)
        began = time.monotonic()
        subprocess.run(command, cwd=directory, stdout=subprocess.DEVNULL, check=True)
        seconds = time.monotonic() - began
        with (directory / "run/results.jsonl").open() as lines:
            return seconds, [json.loads(line)["seconds"] for line in lines]


def measure(unirun: Path, base_url: str, image: str) -> None:
    options = {"requests": {"cpu": "10m", "memory": "32Mi"}}
    reused = {"provider": "kubernetes", "image": image, "sandbox_kwargs": options}
    fresh = reused | {"read_only": False}

    _, phases = run(unirun, base_url, fresh, ONE_BY_ONE)
    print(f"One pod is ready in {statistics.median(it['sandbox'] for it in phases):.2f} s")
    seconds, _ = run(unirun, base_url, fresh, MANY)
    print(f"Pods made, used and removed: {MANY.episodes / seconds:.1f} a second")
    for sandbox in (reused, {"provider": "native"}):
        _, phases = run(unirun, base_url, sandbox, CALLS)
        turn = statistics.median(it["agent"] for it in phases) / CALLS.calls
        print(f"A turn with a tool call on {sandbox['provider']}: {turn * 1000:.2f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--unirun", type=Path, default=HERE.parent / "target/release/unirun")
    parser.add_argument("--image", default="unirun-test:base")
    args = parser.parse_args()
    serve = [sys.executable, str(HERE / "mock_model.py")]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as model:
        assert model.stdout
        try:
            measure(args.unirun.resolve(), model.stdout.readline().strip(), args.image)
        finally:
            model.terminate()


if __name__ == "__main__":
    main()
