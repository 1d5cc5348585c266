"""Replies to each JSON line with the scorer's result, or with its exception as a JSON string."""

from __future__ import annotations

import inspect
import json
import os
import traceback
from collections.abc import Callable
from typing import Any, TextIO

NAMES = ("response", "answer", "metadata")
# The names that verl's reward functions use for the same values.
OTHER_NAMES = {"solution_str": "response", "ground_truth": "answer", "extra_info": "metadata"}


def call(function: Callable[..., Any], request: dict[str, Any]) -> Any:
    """Passes values by name where the names are known, and otherwise in order."""
    known = request | {other: request[name] for other, name in OTHER_NAMES.items()}
    known["data_source"] = request["metadata"].get("data_source")
    parameters = [
        parameter
        for parameter in inspect.signature(function).parameters.values()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    if all(it.name in known or it.default is not it.empty for it in parameters):
        return function(**{it.name: known[it.name] for it in parameters if it.name in known})
    return function(*(request[name] for name in NAMES[: len(parameters)]))


def as_result(value: Any) -> dict[str, Any]:
    result = dict(value) if isinstance(value, dict) else {"reward": value}
    reward = result.pop("reward" if "reward" in result else "score", None)
    if reward is None or isinstance(reward, str):
        raise TypeError(f"expected a number, or a dict with a `reward`, not {value!r}")
    return result | {"reward": float(reward)}


def main(function: Callable[..., Any], out: TextIO) -> None:
    requests = os.fdopen(os.dup(0), encoding="utf-8")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    print("ready", file=out, flush=True)
    for line in requests:
        try:
            reply = json.dumps(as_result(call(function, json.loads(line))), default=str)
        except Exception:  # noqa: BLE001
            reply = json.dumps(traceback.format_exc()[-1000:])
        print(reply, file=out, flush=True)
