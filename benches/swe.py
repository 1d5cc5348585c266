#!/usr/bin/env python3
"""Times samples of a SWE row in unirun, against the same commands run bare. Needs root.

    benches/swe.py ROW.json IMAGE

ROW.json is one SWE-bench row with an `eval_script`. IMAGE must be in Docker and, for `native`, in
the image store. UNIRUN names the binary.

A bare sample runs the agent's commands and then the evaluation script, under `chroot` in its own
overlay of the image. Its history is already cleaned, and mounting it is not timed. unirun's time
is that of the whole `run` command, once an earlier run has left the snapshot.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from reading import ROOT

UNIRUN = os.environ.get("UNIRUN", str(ROOT / "target/release/unirun"))
CORES = len(os.sched_getaffinity(0))
LOOK_AROUND = "git status; git log --oneline -5; git grep -c import | tail -3"


def agent_script(row: dict[str, Any], resolves: bool) -> str:
    fix = f"git apply - <<'END_OF_PATCH'\n{row['patch']}\nEND_OF_PATCH"
    return f"set -e\n{LOOK_AROUND}\n{fix if resolves else 'echo notes > NOTES'}\ngit diff\n"


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True).strip()


class Bare:
    """The image's files in a directory, with the repository prepared as unirun prepares it."""

    def __init__(self, directory: Path, image: str, row: dict[str, Any]) -> None:
        self.directory = directory
        self.row = row
        self.lower = directory / "image"
        self.lower.mkdir()
        variables = json.loads(output_of("docker", "inspect", "-f", "{{json .Config.Env}}", image))
        self.env = {"HOME": "/root"} | dict(text.split("=", 1) for text in variables)
        self.grading_slots = threading.Semaphore(CORES)
        container = output_of("docker", "create", image, "true")
        try:
            export = 'set -o pipefail; docker export "$0" | tar -x -C "$1"'
            output_of("bash", "-c", export, container, self.lower)
        finally:
            output_of("docker", "rm", container)
        devices = [f"/dev/{name}" for name in ("fd", "null", "urandom", "zero")]
        output_of("cp", "-a", "--remove-destination", *devices, self.lower / "dev")
        scrub = (ROOT / "src/task/swe/scrub.sh").read_text()
        with self.mounted("-t", "proc", "proc", self.lower / "proc"):
            script = f"set -euo pipefail -- {row['base_commit']}\n{scrub}"
            self.bash(self.lower, script).check_returncode()

    @contextlib.contextmanager
    def mounted(self, *arguments: str | Path) -> Iterator[None]:
        output_of("mount", *arguments)
        try:
            yield
        finally:
            output_of("umount", arguments[-1])

    def bash(self, root: Path, script: str) -> subprocess.CompletedProcess[bytes]:
        (root / "tmp/script").write_text(f"cd /testbed\n{script}")
        command = [shutil.which("chroot") or "chroot", str(root), "bash", "/tmp/script"]
        return subprocess.run(command, env=self.env, capture_output=True, check=False)

    def run(self, samples: int, resolves: bool) -> float:
        def sample(root: Path) -> None:
            self.bash(root, agent_script(self.row, resolves)).check_returncode()
            with self.grading_slots:
                log = self.bash(root, self.row["eval_script"])
            assert b"End Test Output" in log.stdout + log.stderr, log

        with contextlib.ExitStack() as stack:
            roots = []
            for _ in range(samples):
                own = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=self.directory)))
                for name in ("upper", "work", "root"):
                    (own / name).mkdir()
                options = f"lowerdir={self.lower},upperdir={own}/upper,workdir={own}/work,volatile"
                overlay = ["-t", "overlay", "overlay", "-o", options]
                stack.enter_context(self.mounted(*overlay, own / "root"))
                stack.enter_context(self.mounted("-t", "proc", "proc", own / "root/proc"))
                roots.append(own / "root")
            began = time.monotonic()
            with ThreadPoolExecutor(samples) as pool:
                list(pool.map(sample, roots))
            return time.monotonic() - began


def run_unirun(
    directory: Path, sandbox: dict[str, Any], row: dict[str, Any], samples: int, resolves: bool
) -> float:
    out = Path(tempfile.mkdtemp(dir=directory))
    config = {
        "name": "swe_bench",
        "agent": {"name": "command", "command": ["bash", "-c", agent_script(row, resolves)]},
        "sandbox": sandbox | {"sandbox_kwargs": {"pull_policy": "never"}},
        "grading_network": False,
        "run": {"dataset": "rows.jsonl", "concurrency": samples, "grading_concurrency": CORES},
    }
    (directory / "config.yaml").write_text(json.dumps(config))
    (directory / "rows.jsonl").write_text(json.dumps(row | {"image": sandbox["image"]}))
    command = [UNIRUN, "run", f"--config={directory}/config.yaml", f"--samples={samples}"]
    began = time.monotonic()
    ran = subprocess.run([*command, f"--out={out}"], capture_output=True, text=True, check=False)
    seconds = time.monotonic() - began
    if ran.returncode:
        raise SystemExit(ran.stdout + ran.stderr)
    results = [json.loads(line) for line in (out / "results.jsonl").read_text().splitlines()]
    assert [result["reward"] for result in results] == [resolves] * samples, results
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("row", type=Path)
    parser.add_argument("image")
    parser.add_argument("--providers", nargs="+", default=["native", "docker"])
    parser.add_argument("--samples", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    row = json.loads(options.row.read_text())
    sandboxes = {name: {"provider": name, "image": options.image} for name in options.providers}

    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        bare = Bare(directory, options.image, row)
        for provider, sandbox in sandboxes.items():
            seconds = run_unirun(directory, sandbox, row, 1, resolves=True)
            print(f"One sample on {provider}, preparing the image if needed: {seconds:.2f} s")
        print("\n| Samples | Runner | Time | Ratio |\n|---|---|---|---|")
        for label, resolves in (("Resolved", True), ("Unresolved", False)):
            times: dict[str, list[float]] = {runner: [] for runner in ["bare", *sandboxes]}
            for _ in range(options.rounds):
                times["bare"].append(bare.run(options.samples, resolves))
                for provider, sandbox in sandboxes.items():
                    seconds = run_unirun(directory, sandbox, row, options.samples, resolves)
                    times[provider].append(seconds)
            floor = statistics.median(times["bare"])
            for runner, measured in times.items():
                median = statistics.median(measured)
                print(f"| {label} | {runner} | {median:.2f} s | {median / floor:.2f} |", flush=True)


if __name__ == "__main__":
    main()
