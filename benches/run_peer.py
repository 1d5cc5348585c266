#!/usr/bin/env python3
"""Run one peer on one workload and print the measurements as one JSON line (Linux only)."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from workloads import LABEL_KEY, WORKLOADS, Workload

KIT = Path(__file__).resolve().parent
DRIVERS = {
    peer: KIT / "drivers" / f"run_{peer.replace('-', '_')}.py"
    for peer in ("mini-swe-agent", "harbor", "inspect-ai")
}
# No telemetry and no price-list downloads: a peer connects only to the mock.
PEER_ENV = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
    "HARBOR_TELEMETRY": "off",
    "HF_HUB_OFFLINE": "1",
    "OPENAI_API_KEY": "unused",
    "NO_PROXY": "127.0.0.1",
    "no_proxy": "127.0.0.1",
}
TEARDOWN_LIMIT_S = 60


def machine_cpu_s() -> float:
    """Busy seconds of all cores since boot, including the Docker daemon's work."""
    fields = Path("/proc/stat").read_text().split()[1:8]
    user, nice, system, _idle, _iowait, irq, softirq = map(int, fields)
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


@contextlib.contextmanager
def mock_model() -> Iterator[str]:
    command = [sys.executable, str(KIT / "mock_model.py")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as mock:
        try:
            assert mock.stdout is not None
            yield mock.stdout.readline().strip()
        finally:
            mock.terminate()


def mock_stats(base_url: str) -> dict[str, int]:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(base_url.removesuffix("/v1") + "/stats") as response:
        return dict(json.load(response))


def containers(label: str) -> list[str]:
    command = ["docker", "ps", "--all", "--quiet", "--filter", f"label={label}"]
    return subprocess.check_output(command, text=True).split()


def await_teardown(label: str) -> int:
    """Wait for containers that a peer removes in the background; return how many remain."""
    deadline = time.monotonic() + TEARDOWN_LIMIT_S
    while (left := containers(label)) and time.monotonic() < deadline:
        time.sleep(0.2)
    return len(left)


def measure(driver: list[str], workload: Workload, image: str, out: Path) -> dict[str, Any]:
    label = f"{LABEL_KEY}={uuid.uuid4().hex[:12]}"
    with mock_model() as base_url, (out / "driver.log").open("w") as log:
        command = [
            *driver,
            *("--base-url", base_url, "--model", workload.model, "--image", image),
            *("--episodes", str(workload.episodes), "--concurrency", str(workload.concurrency)),
            *("--label", label, "--out", str(out)),
        ]
        env = os.environ | PEER_ENV | {"PYTHONPATH": str(KIT), "OPENAI_BASE_URL": base_url}
        load, cpu_before, started = os.getloadavg()[0], machine_cpu_s(), time.monotonic()
        runner = subprocess.Popen(
            command, cwd=out, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
        try:
            _, status, usage = os.wait4(runner.pid, 0)
            runner.returncode = os.waitstatus_to_exitcode(status)
            leaked = await_teardown(label)
            wall_s, cpu_s = time.monotonic() - started, machine_cpu_s() - cpu_before
        finally:
            runner.kill()
            if left := containers(label):
                subprocess.run(["docker", "rm", "--force", *left], stdout=log, check=False)
        stats = mock_stats(base_url)

    result = out / "result.json"
    return {
        "episodes": workload.episodes,
        "concurrency": workload.concurrency,
        "passed": json.loads(result.read_text())["passed"] if result.exists() else 0,
        "wall_s": round(wall_s, 2),
        "cpu_s": round(cpu_s, 2),
        "runner_cpu_s": round(usage.ru_utime + usage.ru_stime, 2),
        "rss_mb": round(usage.ru_maxrss / 1024),
        "requests": stats["requests"],
        "shell_calls": stats["shell_calls"],
        "leaked": leaked,
        "load_before": round(load, 2),
        "exit_code": runner.returncode,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", help=f"{', '.join(DRIVERS)}, or the path of a driver script")
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--python", help="the peer's interpreter (default: .venvs/PEER/bin/python)")
    parser.add_argument("--image", default="bench-base:latest")
    parser.add_argument("--episodes", type=int, help="run this many episodes instead")
    parser.add_argument("--keep", type=Path, help="a new directory in which to keep the logs")
    args = parser.parse_args()

    known = args.peer in DRIVERS
    script = DRIVERS[args.peer] if known else Path(args.peer).absolute()
    default_python = KIT / ".venvs" / args.peer / "bin" / "python" if known else sys.executable
    python = Path(args.python or default_python).absolute()
    for path in (script, python):
        if not path.is_file():
            parser.error(f"{path} does not exist; see docs/performance.md")

    workload = WORKLOADS[args.workload]
    if args.episodes:
        concurrency = min(workload.concurrency, args.episodes)
        workload = dataclasses.replace(workload, episodes=args.episodes, concurrency=concurrency)

    with tempfile.TemporaryDirectory() as scratch:
        out = (args.keep or Path(scratch) / "run").absolute()
        out.mkdir(parents=True)
        row = measure([str(python), str(script)], workload, args.image, out)
        valid = (
            row["exit_code"] == 0
            and row["passed"] == workload.episodes
            and row["shell_calls"] == workload.episodes * workload.calls
        )
        if not valid:
            print((out / "driver.log").read_text(errors="replace")[-4000:], file=sys.stderr)
    name = args.peer if known else script.stem
    print(json.dumps({"peer": name, "workload": args.workload, **row, "valid": valid}))
    return 0 if valid else 1


if __name__ == "__main__":
    sys.exit(main())
