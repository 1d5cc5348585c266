"""Prints what a loader function yields as JSON lines. Arguments: unirun's path, the dataset's."""

from __future__ import annotations

import inspect
import json
import os
import subprocess
from typing import Any, Callable, TextIO


def jsonable(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "keys"):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"a row holds a {type(value).__name__}, which JSON cannot")


def main(function: Callable[..., Any], out: TextIO, unirun: str, *dataset: str) -> None:
    def default_loader(path: str | None = None) -> list[Any]:
        command = [unirun, "rows", "--", *([os.fspath(path)] if path else dataset)]
        return [json.loads(line) for line in subprocess.check_output(command).splitlines()]

    options = json.loads(os.environ["UNIRUN_LOADER_KWARGS"])
    parameters = inspect.signature(function).parameters
    if "default_loader" in parameters:
        options["default_loader"] = default_loader
    rows = function(*dataset, **options)
    if rows is None or isinstance(rows, (str, bytes, dict)):
        raise TypeError(f"the loader must return or yield rows, not {type(rows).__name__}")
    for row in rows:
        print(json.dumps(row, default=jsonable), file=out)
