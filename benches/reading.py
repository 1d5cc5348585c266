#!/usr/bin/env python3
"""Time inspect-dataset and HumanEval against the simplest equivalent Python."""

from __future__ import annotations

import argparse
import gzip
import json
import os
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CONFIG = str(ROOT / "configs" / "functions.yaml")
JSON_LOOP = "import json, sys\nfor line in open(sys.argv[1]): json.loads(line)"


def peak_mb(*command: str | Path) -> float:
    """Run a command, and return its peak resident memory."""
    with tempfile.TemporaryFile("w+") as errors:
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors) as child:
            _, status, usage = os.wait4(child.pid, 0)
        if status:
            errors.seek(0)
            raise SystemExit(f"{command} failed:\n{errors.read()[-2000:]}")
    return usage.ru_maxrss / 1024


def race(rounds: int, runners: dict[str, Callable[[], float]]) -> None:
    seconds: dict[str, list[float]] = {name: [] for name in runners}
    memory = dict.fromkeys(runners, 0.0)
    for name in list(runners) * rounds:
        began = time.monotonic()
        memory[name] = max(memory[name], runners[name]())
        seconds[name].append(time.monotonic() - began)
    for name in runners:
        print(f"| {name} | {statistics.median(seconds[name]):.2f} s | {memory[name]:.0f} MB |")


def write_rows(path: Path, count: int) -> None:
    """Write file tasks of about 1 KB: a prompt, two files, a grader and two extra columns."""
    chance = random.Random(1)
    words = ["total", "return", "value", "the", "of", "index", "= 0\n", '"key"', "if x:\n   "]
    texts = [" ".join(chance.choices(words, k=chance.randint(20, 44))) for _ in range(1000)]
    with path.open("w") as file:
        for index in range(count):
            prompt, code, notes, grader = chance.choices(texts, k=4)
            row = {
                "id": f"task-{index}",
                "prompt": prompt,
                "files": {"main.py": code, "notes.txt": notes},
                "grader": {"entrypoint": "grade.py", "files": {"grade.py": grader}},
                "max_turns": chance.randint(4, 32),
                "source": "generated",
                "difficulty": chance.random(),
            }
            print(json.dumps(row), file=file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--humaneval", type=Path, help="the public HumanEval.jsonl.gz")
    parser.add_argument("--unirun", type=Path, default=ROOT / "target/release/unirun")
    parser.add_argument(
        "--python", default="/usr/bin/python3", help="the Python that `native` uses"
    )
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        rows = Path(scratch, "rows.jsonl")
        with_rows = ("--config", CONFIG, "--dataset", str(rows))
        write_rows(rows, args.rows)
        print(f"{args.rows} rows, {rows.stat().st_size / 1e6:.0f} MB")
        race(
            args.rounds,
            {
                "`inspect-dataset`": lambda: peak_mb(args.unirun, "inspect-dataset", *with_rows),
                "`json.loads` loop": lambda: peak_mb(args.python, "-c", JSON_LOOP, rows),
            },
        )
        if args.humaneval:
            peak_mb(args.unirun, "prepare", "humaneval", args.humaneval, "--out", rows)
            with gzip.open(args.humaneval, "rt") as file:
                program = "{prompt}{canonical_solution}\n{test}\ncheck({entry_point})"
                programs = [program.format(**json.loads(line)) for line in file]
            oracle = ("--agent=oracle", "--set=sandbox.provider=native", f"--set=log_dir={scratch}")
            race(
                args.rounds,
                {
                    "HumanEval, `native`": lambda: peak_mb(args.unirun, "run", *with_rows, *oracle),
                    "`python` loop": lambda: max(peak_mb(args.python, "-c", p) for p in programs),
                },
            )


if __name__ == "__main__":
    main()
