"""An agent loop, a reward function and a dataset for verl.

A sample's `reward_model.ground_truth` holds its task: an id, or a whole row. The workers find the
service through UNIRUN_URL, UNIRUN_TOKEN and UNIRUN_TAG.

An episode that ends in an error raises `UnirunError`, which makes verl leave the sample out. A mask
of zeros would not do, because verl would still count the sample's reward in its group's mean.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from ._async_client import AsyncClient
from ._client import Client
from ._errors import UnirunError
from ._lazy import lazy_attributes
from ._types import Result, Row

if TYPE_CHECKING:
    from datasets import Dataset

    from ._verl_loop import AgentLoop

__all__ = ["AgentLoop", "compute_score", "dataset"]
__getattr__ = lazy_attributes("._verl_loop", ["AgentLoop"])


def dataset(client: Client) -> Dataset:
    """Returns the service's tasks with verl's columns. Save them with `to_parquet`."""
    from datasets import Dataset

    rows = [
        {
            "data_source": f"unirun/{task.family}",
            "prompt": task.prompt,
            "reward_model": {"style": "rule", "ground_truth": task.id},
            "extra_info": {"index": index},
        }
        for index, task in enumerate(client.tasks())
    ]
    return Dataset.from_list(rows)


async def compute_score(solution_str: str, ground_truth: Row, **_: Any) -> dict[str, float]:
    """Grades a reply, as verl's `custom_reward_function`."""
    [result] = await _client().grade([{"row": ground_truth, "answer": solution_str}])
    return _scores(result)


@functools.cache
def _client() -> AsyncClient:
    return AsyncClient()


def _scores(result: Result) -> dict[str, float]:
    if result.reward is None:
        raise UnirunError(f"task {result.task_id!r} has no reward: {result.error}")
    accuracy = result.reward if result.accuracy is None else result.accuracy
    return {"score": result.reward, "acc": accuracy}
