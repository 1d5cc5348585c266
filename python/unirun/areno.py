"""AReno's three hooks. They read UNIRUN_URL, UNIRUN_TOKEN and UNIRUN_TAG."""

from __future__ import annotations

import dataclasses
import json
import subprocess
from typing import Any

from ._async_client import AsyncClient
from ._binary import find_binary
from ._errors import UnirunError
from ._types import Json

__all__ = ["load_training_dataset", "reward_fn", "run_agent"]


def load_training_dataset(dataset_path: str, **_: Any) -> list[Json]:
    """AReno's --dataset-loader-fn. Reads the same formats as `unirun run --dataset`."""
    command = [find_binary(), "rows", "--", dataset_path]
    rows = map(json.loads, subprocess.check_output(command).splitlines())
    # AReno needs a text prompt to measure and log. The agent's real prompt comes from the row.
    return [{"prompt": str(row.get("prompt", "-")), "row": row} for row in rows]


async def run_agent(ctx: Any, batch: Any) -> Any:
    """AReno's --agent-fn. A sample that ends in an error is left out of its group."""
    from areno.api.agentic import AgentTrajectory, AgentTrajectoryTurn

    results = await AsyncClient().rollouts(
        [record["row"] for record in batch.records],
        samples=batch.n_samples,
        endpoint={"base_url": ctx.get_base_url(), "api_key": ctx.api_key, "model": "policy"},
        include=["calls"],
    )
    if not any(result.valid for result in results):
        raise UnirunError(f"every sample failed, the first with a {results[0].error}")
    trajectory = AgentTrajectory()
    for item in batch.iter_samples():
        result = results[item.prompt_index * batch.n_samples + item.sample_index].raw
        calls = result.pop("calls", None)
        if not (result["valid"] and calls):
            trajectory.invalid_items.append(item)
            continue
        # Copy the record: a prompt's samples share it, but each has its own reward.
        own = dataclasses.replace(item, record={**item.record, "result": result})
        trajectory.turns += [
            AgentTrajectoryTurn(
                item=own,
                messages=call["request"]["messages"],
                tools=call["request"].get("tools", []),
                response=call["response"],
            )
            for call in calls
        ]
    return trajectory


def reward_fn(record: Any) -> float:
    """AReno's --reward-fn-path."""
    return float(record.source_record["result"]["reward"])
