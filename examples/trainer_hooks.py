"""Connects AReno and Uni-Agent's verl framework to `unirun serve`. It needs the unirun package.

Set UNIRUN_URL and UNIRUN_TOKEN to reach the service, and UNIRUN_TAG to name the run directory.
"""

from __future__ import annotations

from typing import Any

from unirun import AsyncClient, Json
from unirun.areno import load_training_dataset, reward_fn, run_agent
from unirun.uni_agent import run_task

__all__ = ["Json", "load_training_dataset", "reward_fn", "rollouts", "run_agent", "run_task"]


async def rollouts(rows: list[Json], **options: Any) -> list[Json]:
    """Returns one result line per sample of each row, in order."""
    return [result.raw for result in await AsyncClient().rollouts(rows, **options)]
