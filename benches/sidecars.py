#!/usr/bin/env python3
"""Times episodes of a Harbor task with one sidecar, under unirun and under Harbor.

    benches/sidecars.py [--harbor PROGRAM] [--episodes N] [--concurrency N]

The reference solution takes the agent's place, so nearly all of the time is overhead. The task
favours Harbor: it is checked ten times a second, and its containers stop with no grace period.
Harbor needs Docker's Compose plugin.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from reading import ROOT
from run_peer import PEER_ENV, machine_cpu_s

SERVER = """import _socket
server = _socket.socket()
server.bind(("", 80))
server.listen()
stored = b""
while True:
    client = _socket.socket(fileno=server._accept()[0])
    stored += client.recv(100).strip()
    client.send(stored + b"\\n")
    client.close()
"""
ASK = "exec 3<>/dev/tcp/{host}/80 && echo {text} >&3 && read -r reply <&3"


def write_task(task: Path, image: str) -> None:
    check = ["CMD", "bash", "-c", ASK.format(host="127.0.0.1", text="")]
    services = {
        "main": {"depends_on": {"db": {"condition": "service_healthy"}}, "stop_grace_period": "0s"},
        "db": {
            "image": image,
            "command": ["python3", "-IS", "/server.py"],
            "volumes": ["./server.py:/server.py:ro"],
            "healthcheck": {"test": check, "interval": "100ms", "retries": 600},
            "stop_grace_period": "0s",
        },
    }
    files = {
        "task.toml": f'[environment]\ndocker_image = "{image}"\n',
        "instruction.md": "Store 42 in the service `db`.",
        "environment/docker-compose.yaml": json.dumps({"services": services}),
        "environment/server.py": SERVER,
        "solution/solve.sh": f"#!/bin/bash\n{ASK.format(host='db', text=42)}\n",
        "tests/test.sh": f"#!/bin/bash\n{ASK.format(host='db', text='')}\n"
        "echo $((reply == 42)) > /logs/verifier/reward.txt\n",
    }
    for name, text in files.items():
        (task / name).parent.mkdir(parents=True, exist_ok=True)
        (task / name).write_text(text)


def timed(command: list[str], directory: Path) -> tuple[float, float]:
    """Returns the seconds that the command took, and the CPU seconds of the whole machine."""
    env = os.environ | PEER_ENV | {"UNIRUN_IMAGE_STORE": str(directory / "store")}
    cpu, started = machine_cpu_s(), time.monotonic()
    ran = subprocess.run(
        command, cwd=directory, env=env, capture_output=True, text=True, check=False
    )
    if ran.returncode != 0:
        raise SystemExit(f"{command[0]} failed:\n{ran.stdout}{ran.stderr}")
    return time.monotonic() - started, machine_cpu_s() - cpu


def run_unirun(args: argparse.Namespace, directory: Path, provider: str) -> tuple[float, float]:
    sandbox = {"provider": provider, "sandbox_kwargs": {"pull_policy": "never"}}
    (directory / "config.yaml").write_text(json.dumps({"name": "harbor", "sandbox": sandbox}))
    command = [str(args.unirun), "run", "--config=config.yaml", "--dataset=task", "--agent=oracle"]
    counts = [f"--samples={args.episodes}", f"--concurrency={args.concurrency}"]
    seconds = timed([*command, *counts, f"--out={provider}"], directory)
    lines = (directory / provider / "results.jsonl").read_text().splitlines()
    assert [json.loads(line)["reward"] for line in lines] == [1] * args.episodes
    return seconds


def run_harbor(args: argparse.Namespace, directory: Path) -> tuple[float, float]:
    job = {
        "job_name": "job",
        "jobs_dir": str(directory),
        "n_attempts": args.episodes,
        "n_concurrent_trials": args.concurrency,
        "quiet": True,
        "environment": {"type": "docker", "delete": False},  # removes containers, keeps images
        "agents": [{"name": "oracle"}],
        "tasks": [{"path": str(directory / "task")}],
    }
    (directory / "job.json").write_text(json.dumps(job))
    seconds = timed([args.harbor, "run", "--config=job.json"], directory)
    results = [json.loads(path.read_text()) for path in directory.glob("job/*/result.json")]
    expected = [{"rewards": {"reward": 1}}] * args.episodes
    assert [result["verifier_result"] for result in results] == expected, results[:1]
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--unirun", type=Path, default=ROOT / "target/release/unirun")
    parser.add_argument("--harbor", help="Harbor's program; without it only unirun is timed")
    parser.add_argument("--image", default="bench-base:latest")
    parser.add_argument("--episodes", type=int, default=64)
    parser.add_argument("--concurrency", type=int, default=8)
    args = parser.parse_args()
    args.unirun = args.unirun.absolute()

    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        write_task(directory / "task", args.image)
        timed(["docker", "save", "--output=image.tar", args.image], directory)
        timed([str(args.unirun), "images", "import", "image.tar"], directory)
        (directory / "image.tar").unlink()
        os.sync()
        rows = {f"unirun on `{it}`": run_unirun(args, directory, it) for it in ("docker", "native")}
        if args.harbor:
            rows["Harbor"] = run_harbor(args, directory)

    print(
        "| Runner | ms an episode | CPU ms an episode | Harbor's time over this |\n|---|---|---|---|"
    )
    for name, (wall, cpu) in rows.items():
        ratio = f"{rows['Harbor'][0] / wall:.1f}" if args.harbor else ""
        each = 1000 / args.episodes
        print(f"| {name} | {wall * each:.0f} | {cpu * each:.0f} | {ratio} |")


if __name__ == "__main__":
    main()
