"""What the cases of `commands.py` share: a working directory, and generated rows."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workloads import GRADE_COMMAND, PROMPT

Json = dict[str, Any]
GRADER = {"command": ["sh", "-c", GRADE_COMMAND], "score": "exit_code"}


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

    def model(self, calls: int) -> list[str]:
        return [f"--base-url={self.base_url}", f"--model=calls-{calls}-latency-0"]

    def run(self, settings: Json, rows: Iterable[Json], calls: int = 1) -> list[str]:
        out = f"--out={self.directory / 'out'}"
        return ["run", *self.config(settings, rows), *self.model(calls), out, "--min-reward=1"]


# A case writes an input of the given size, and returns the arguments of unirun, or a whole command.
Case = Callable[[Bench, int], list[str]]
# Each case by its name, with its smaller size.
Cases = dict[str, tuple[Case, int]]


def rows(count: int) -> Iterator[Json]:
    grader = {"entrypoint": "g.sh", "files": {"g.sh": f"#!/bin/sh\n{GRADE_COMMAND}"}}
    for index in range(count):
        yield {
            "id": f"task-{index}",
            "prompt": f"{PROMPT} It is task {index}. " * 8,
            "grader": grader | {"score": "exit_code"},
            "solution": {"files": {"answer": "42"}},
        }


def write_directories(bench: Bench, count: int, content: dict[str, str]) -> Json:
    for index in range(count):
        for name, text in content.items():
            path = bench.directory / f"tasks/task-{index}" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
    return {"run": {"dataset": "tasks"}}


def import_image(unirun: Path, image: str, store: Path) -> None:
    """Copies an image from Docker into a new store, which later commands then use."""
    os.environ["UNIRUN_IMAGE_STORE"] = str(store)
    copy_image = 'set -o pipefail; docker save "$0" | "$1" images import - >&2'
    subprocess.run(["bash", "-c", copy_image, image, unirun], check=True)
