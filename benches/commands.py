#!/usr/bin/env python3
"""Times every command on a small input and on one ten times its size.

    benches/commands.py [--image IMAGE] [PATTERN...]

Each input is generated. A pattern selects the cases whose names contain it. Time and memory should
grow no faster than the input, so growth should be at most 10.
"""

from __future__ import annotations

import argparse
import csv
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from reading import ROOT, peak_mb
from run_peer import mock_model
from workloads import GRADE_COMMAND, PROMPT, SOLVE_COMMAND

Json = dict[str, Any]
GRADER = {"command": ["sh", "-c", GRADE_COMMAND], "score": "exit_code"}
REPOSITORY = """export GIT_{AUTHOR,COMMITTER}_{NAME=a,EMAIL=a@localhost,DATE=2020-01-01T00:00:00Z}
git init -q && echo 41 > answer && git add . && git commit -qm base"""
PATCH = "diff --git a/answer b/answer\n--- a/answer\n+++ b/answer\n@@ -1 +1 @@\n-41\n+42\n"
TEST_PATCH = "diff --git a/t b/t\nnew file mode 100644\n--- /dev/null\n+++ b/t\n@@ -0,0 +1 @@\n+t\n"
EVALUATION = """set -x
: '>>>>> Start Test Output'
grep -q 42 answer && echo PASSED t
: '>>>>> End Test Output'
"""


@dataclass
class Bench:
    """An empty working directory, and the settings that all cases share."""

    directory: Path
    unirun: Path
    image: str
    base_url: str

    def config(self, settings: Json, rows: Iterable[Json] = ()) -> list[str]:
        with (self.directory / "rows.jsonl").open("w") as file:
            file.writelines(f"{json.dumps(row)}\n" for row in rows)
        settings = {"sandbox": {"provider": "native"}, "run": {"dataset": "rows.jsonl"}} | settings
        (self.directory / "config.yaml").write_text(json.dumps(settings))
        return [f"--config={self.directory / 'config.yaml'}"]

    def run(self, settings: Json, rows: Iterable[Json], calls: int = 1) -> list[str]:
        model = [f"--base-url={self.base_url}", f"--model=calls-{calls}-latency-0"]
        out = f"--out={self.directory / 'out'}"
        return ["run", *self.config(settings, rows), *model, out, "--min-reward=1"]


def rows(count: int) -> Iterator[Json]:
    grader = {"entrypoint": "g.sh", "files": {"g.sh": f"#!/bin/sh\n{GRADE_COMMAND}"}}
    for index in range(count):
        yield {
            "id": f"task-{index}",
            "prompt": f"{PROMPT} It is task {index}. " * 8,
            "grader": grader | {"score": "exit_code"},
            "solution": {"files": {"answer": "42"}},
        }


def files(sandbox: Json, bench: Bench, count: int) -> list[str]:
    has_image = sandbox["provider"] == "docker" or sandbox.get("read_only") is False
    image = {"image": bench.image} if has_image else {}
    return bench.run({"sandbox": sandbox | image}, rows(count))


def local(bench: Bench, count: int) -> list[str]:
    grader = {"command": ["test", "-s", "answer"], "score": "exit_code"}
    tasks = (row | {"grader": grader} for row in rows(count))
    return bench.run({"sandbox": {"provider": "local"}, "agent": "oracle"}, tasks)


def answers(bench: Bench, count: int) -> list[str]:
    tasks = ({"prompt": f"Twice {index}?", "answer": str(2 * index)} for index in range(count))
    return bench.run({"name": "answer", "agent": "oracle"}, tasks)


def swe(bench: Bench, count: int) -> list[str]:
    (bench.directory / "repository").mkdir()
    script = ["bash", "-c", f"{REPOSITORY} && git rev-parse HEAD"]
    base = subprocess.check_output(script, cwd=bench.directory / "repository", text=True).strip()
    instance = {
        "repo": "a/b",
        "base_commit": base,
        "problem_statement": "Fix it.",
        "patch": PATCH,
        "test_patch": TEST_PATCH,
        "FAIL_TO_PASS": ["t"],
        "PASS_TO_PASS": [],
        "eval_script": EVALUATION,
        "log_parser": "parse_log_pytest",
    }
    settings = {"name": "swe_bench", "setup": REPOSITORY, "agent": "oracle"}
    sandbox = {"provider": "native", "image": bench.image}
    tasks = (instance | {"instance_id": f"a__b-{index}"} for index in range(count))
    return bench.run(settings | {"sandbox": sandbox, "grading_network": False}, tasks)


def write_directories(bench: Bench, count: int, content: dict[str, str]) -> Json:
    for index in range(count):
        for name, text in content.items():
            path = bench.directory / f"tasks/task-{index}" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
    return {"run": {"dataset": "tasks"}}


def harbor(bench: Bench, count: int) -> list[str]:
    test = f"#!/bin/sh\n{GRADE_COMMAND}; echo $(($? == 0)) > /logs/verifier/reward.txt"
    content = {"task.toml": "", "instruction.md": PROMPT, "tests/test.sh": test}
    settings = write_directories(bench, count, content) | {"sandbox": {"image": bench.image}}
    return [*bench.run(settings | {"name": "harbor"}, ()), "--no-network"]


def turns(bench: Bench, count: int) -> list[str]:
    return bench.run({"max_turns": count + 1}, rows(1), calls=count)


def workspace(bench: Bench, count: int) -> list[str]:
    given = {f"src/{index % 100}/{index}.py": f"x = {index}\n" * 100 for index in range(count)}
    return bench.run({}, [{"prompt": PROMPT, "grader": GRADER, "files": given}])


def submission(bench: Bench, megabytes: int) -> list[str]:
    solution = {"command": f"head -c {megabytes}M /dev/urandom > large; {SOLVE_COMMAND}"}
    row = {"prompt": PROMPT, "grader": GRADER, "solution": solution}
    return bench.run({"agent": "oracle"}, [row])


def verify(bench: Bench, count: int) -> list[str]:
    return ["verify-grader", *bench.config({}, rows(count)), "--all"]


def inspect(suffix: str, bench: Bench, count: int) -> list[str]:
    config, lines = bench.config({}, rows(count)), bench.directory / "rows.jsonl"
    path = lines.with_suffix(suffix)
    if suffix == ".json":
        subprocess.run(f"sed '1s/^/[/; $!s/$/,/; $s/$/]/' {lines} > {path}", shell=True, check=True)
    if suffix == ".csv":
        with path.open("w", newline="") as file:
            cells = ((row["id"], row["prompt"], json.dumps(row["grader"])) for row in rows(count))
            csv.writer(file).writerow(["id", "prompt", "grader"])
            csv.writer(file).writerows(cells)
    if suffix == ".parquet":
        convert = "import sys, pyarrow.json as j, pyarrow.parquet as p; _, a, b = sys.argv\n"
        convert += "p.write_table(j.read_json(a), b, row_group_size=10_000)"
        subprocess.run(["python3", "-c", convert, lines, path], check=True)
    return ["inspect-dataset", *config, f"--dataset={path}"]


def inspect_directories(bench: Bench, count: int) -> list[str]:
    content = {"prompt.md": PROMPT, "grader/grade.py": "print()", "workspace/notes": PROMPT}
    return ["inspect-dataset", *bench.config(write_directories(bench, count, content))]


def stored(words: str, bench: Bench, count: int) -> list[str]:
    """Builds a command on a cached run of `count` episodes. Empty `words` resumes that run."""
    kept = Bench(bench.directory.parent / f"run-{count}", bench.unirun, bench.image, bench.base_url)
    kept.directory.mkdir(exist_ok=True)
    command = [*kept.run({}, rows(count // 4)), "--samples=4"]
    if not (kept.directory / "out").exists():
        peak_mb(bench.unirun, *command)
    return words.format(run=kept.directory / "out", new=bench.directory / "new").split() or command


# Each case, with its smaller input size.
CASES: dict[str, tuple[Callable[[Bench, int], list[str]], int]] = {
    "`run` on `native`, episodes": (partial(files, {"provider": "native"}), 200),
    "`run` on `native` with an image, episodes": (
        partial(files, {"provider": "native", "read_only": False}),
        200,
    ),
    "`run` on `local`, episodes": (local, 200),
    "`run` on `docker`, episodes": (partial(files, {"provider": "docker"}), 100),
    "`run` in fresh containers, episodes": (
        partial(files, {"provider": "docker", "reuse": False}),
        12,
    ),
    "`run` of `answer`, episodes": (answers, 10_000),
    "`run` of `swe_bench` on `native`, episodes": (swe, 10),
    "`run` of `harbor`, episodes": (harbor, 8),
    "One episode, turns": (turns, 50),
    "One episode, files": (workspace, 1000),
    "One episode, MB submitted": (submission, 20),
    "`verify-grader --all`, tasks": (verify, 10),
    "`inspect-dataset`, JSONL rows": (partial(inspect, ".jsonl"), 30_000),
    "`inspect-dataset`, JSON rows": (partial(inspect, ".json"), 30_000),
    "`inspect-dataset`, CSV rows": (partial(inspect, ".csv"), 30_000),
    "`inspect-dataset`, Parquet rows": (partial(inspect, ".parquet"), 30_000),
    "`inspect-dataset`, directories": (inspect_directories, 1000),
    "Resuming, stored episodes": (partial(stored, ""), 400),
    "`regrade`, stored episodes": (partial(stored, "regrade {run} --out={new}"), 400),
    "`report`, stored episodes": (partial(stored, "report {run}"), 400),
    "`compare`, stored episodes": (partial(stored, "compare {run} {run}"), 400),
    "`export`, stored episodes": (partial(stored, "export {run} --format=chat"), 400),
}


def measure(
    bench: Bench, case: Callable[[Bench, int], list[str]], size: int
) -> tuple[float, float]:
    bench.directory.mkdir()
    # Prepare the input in a separate process, because a child inherits its parent's peak memory.
    with ProcessPoolExecutor(1) as pool:
        command = pool.submit(case, bench, size).result()
    began = time.monotonic()
    megabytes = peak_mb(bench.unirun, *command)
    seconds = time.monotonic() - began
    subprocess.run(["rm", "-rf", bench.directory], check=True)
    return seconds, megabytes


def import_image(unirun: Path, image: str, store: Path) -> None:
    """Copies an image from Docker into a new store, which later commands then use."""
    os.environ["UNIRUN_IMAGE_STORE"] = str(store)
    copy_image = 'set -o pipefail; docker save "$0" | "$1" images import - >&2'
    subprocess.run(["bash", "-c", copy_image, image, unirun], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("patterns", nargs="*", default=[""])
    parser.add_argument("--unirun", type=Path, default=ROOT / "target/release/unirun")
    parser.add_argument("--image", default="bench-base:latest")
    args = parser.parse_args()

    print("| Job | Size | Time | Peak MB | Ten times the size | Peak MB | Growth |")
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as scratch, mock_model() as base_url:
        import_image(args.unirun, args.image, Path(scratch, "store"))
        bench = Bench(Path(scratch, "case"), args.unirun.resolve(), args.image, base_url)
        for name, (case, size) in CASES.items():
            if any(pattern in name for pattern in args.patterns):
                small, large = measure(bench, case, size), measure(bench, case, 10 * size)
                cells = " | ".join(f"{it[0]:.2f} s | {it[1]:.0f}" for it in (small, large))
                print(f"| {name} | {size:,} | {cells} | {large[0] / small[0]:.1f} |", flush=True)


if __name__ == "__main__":
    main()
