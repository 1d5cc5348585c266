"""Connects AReno and Uni-Agent's verl framework to `unirun serve`. It needs httpx.

Set UNIRUN_URL and UNIRUN_TOKEN to reach the service, and UNIRUN_TAG to name the run directory.
"""

from __future__ import annotations

import asyncio
import dataclasses
import json
import os
import random
import subprocess
from typing import Any

import httpx

Json = dict[str, Any]

# No read timeout: the service sends nothing until an episode ends.
TIMEOUT = httpx.Timeout(None, connect=30)


async def rollouts(rows: list[Json], **options: Any) -> list[Json]:
    """Returns one result per sample of each row, in order. Waits while the service is full."""
    url = os.environ.get("UNIRUN_URL", "http://127.0.0.1:8640").rstrip("/") + "/v1/rollouts"
    token = os.environ.get("UNIRUN_TOKEN", "").strip()
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    request = {"rows": rows, "tag": os.environ.get("UNIRUN_TAG"), **options}
    # Rows from trainers may contain NumPy arrays and scalars.
    body = json.dumps(request, default=lambda value: value.tolist())
    async with httpx.AsyncClient(timeout=TIMEOUT, trust_env=False) as client:
        while (answer := await client.post(url, content=body, headers=headers)).status_code == 429:
            await asyncio.sleep(float(answer.headers["Retry-After"]) + random.random())
    if answer.status_code != 200:
        raise RuntimeError(f"unirun serve answered {answer.status_code}: {answer.text}")
    results = [json.loads(line) for line in answer.content.splitlines()]
    return sorted(results, key=lambda result: (result["prompt_index"], result["sample_index"]))


def load_training_dataset(dataset_path: str, **_: Any) -> list[Json]:
    """AReno's --dataset-loader-fn. Reads the same formats as `unirun run --dataset`."""
    command = [os.environ.get("UNIRUN", "unirun"), "rows", "--", dataset_path]
    rows = map(json.loads, subprocess.check_output(command).splitlines())
    # AReno needs a text prompt to measure and log. The agent's real prompt comes from the row.
    return [{"prompt": str(row.get("prompt", "-")), "row": row} for row in rows]


async def run_agent(ctx: Any, batch: Any) -> Any:
    """AReno's --agent-fn. A sample that ends in an error is left out of its group."""
    from areno.api.agentic import AgentTrajectory, AgentTrajectoryTurn

    results = await rollouts(
        [record["row"] for record in batch.records],
        samples=batch.n_samples,
        endpoint={"base_url": ctx.get_base_url(), "api_key": ctx.api_key, "model": "policy"},
        include=["calls"],
    )
    if not any(result["valid"] for result in results):
        raise RuntimeError(f"every sample failed, the first with {results[0]['error']}")
    trajectory = AgentTrajectory()
    for item in batch.iter_samples():
        result = results[item.prompt_index * batch.n_samples + item.sample_index]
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


async def run_task(
    *,
    session: Any,
    tools_kwargs: Json | None = None,
    raw_prompt: Any = None,
    api_key: str = "EMPTY",
    model_name: str | None = None,
    report_reward: bool = True,
    **_: Any,
) -> Any:
    """Uni-Agent's `runner_fqn`. Raises on an error, which drops only this rollout."""
    from uni_agent.tasks import TaskResult

    [result] = await rollouts(
        [{"prompt": raw_prompt, "tools_kwargs": tools_kwargs}],
        session_id=session.session_id,
        endpoint={
            "base_url": session.base_url,
            "api_key": api_key,
            "model": model_name or "policy",
        },
        include=[],
    )
    if not result["valid"]:
        raise RuntimeError("{kind} error: {message}".format(**result["error"]))
    reward, accuracy = result["reward"], result["accuracy"]
    finished = result["stop_reason"] == "finished"
    # Later Uni-Agent versions have no such URL, and use the return value.
    if report_reward and (url := getattr(session, "reward_info_url", None)):
        info = {"reward": reward, "acc": accuracy, "finished": finished}
        async with httpx.AsyncClient(timeout=TIMEOUT, trust_env=False) as client:
            (await client.post(url, json={"reward_info": info})).raise_for_status()
    return TaskResult(reward, accuracy, finished=finished, extra_info=result["info"])
