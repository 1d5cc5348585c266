"""The commands that read a dataset or a stored run."""

from __future__ import annotations

import csv
import json
import os
import subprocess
from functools import partial

from cases.bench import Bench, Cases, rows, write_directories
from cases.sets import REPOSITORY
from reading import peak_mb
from workloads import PROMPT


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


def inspect_columns(bench: Bench, count: int) -> list[str]:
    header = ["prompt", "answer", *(f"column {index}" for index in range(count))]
    with (bench.directory / "wide.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header, *[["1"] * len(header)] * 10])
    return ["inspect-dataset", *bench.config({"name": "answer", "run": {"dataset": "wide.csv"}})]


def inspect_repository(bench: Bench, count: int) -> list[str]:
    command = inspect_directories(bench, count)
    subprocess.run(["bash", "-c", REPOSITORY], cwd=bench.directory, check=True)
    url = f"file://{bench.directory}#tasks"
    cache = f"XDG_CACHE_HOME={bench.directory / 'cache'}"
    return ["/usr/bin/env", cache, os.fspath(bench.unirun), *command, f"--dataset={url}"]


def stored(words: str, bench: Bench, count: int) -> list[str]:
    """Builds a command on a cached run of `count` episodes. Empty `words` resumes that run."""
    kept = Bench(bench.directory.parent / f"run-{count}", bench.unirun, bench.image, bench.base_url)
    kept.directory.mkdir(exist_ok=True)
    command = [*kept.run({}, rows(count // 4)), "--samples=4"]
    if not (kept.directory / "out").exists():
        peak_mb(bench.unirun, *command)
    return words.format(run=kept.directory / "out", new=bench.directory / "new").split() or command


CASES: Cases = {
    "`verify-grader --all`, tasks": (verify, 10),
    "`inspect-dataset`, JSONL rows": (partial(inspect, ".jsonl"), 30_000),
    "`inspect-dataset`, JSON rows": (partial(inspect, ".json"), 30_000),
    "`inspect-dataset`, CSV rows": (partial(inspect, ".csv"), 30_000),
    "`inspect-dataset`, Parquet rows": (partial(inspect, ".parquet"), 30_000),
    "`inspect-dataset`, directories": (inspect_directories, 1000),
    "`inspect-dataset`, CSV columns": (inspect_columns, 10_000),
    "`inspect-dataset`, directories in git": (inspect_repository, 500),
    "Resuming, stored episodes": (partial(stored, ""), 400),
    "`regrade`, stored episodes": (partial(stored, "regrade {run} --out={new}"), 400),
    "`report`, stored episodes": (partial(stored, "report {run}"), 400),
    "`compare`, stored episodes": (partial(stored, "compare {run} {run} --out {run}/c.html"), 400),
    "`export`, stored episodes": (partial(stored, "export {run} --format=chat"), 400),
}
