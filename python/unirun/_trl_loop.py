"""The part of `unirun.trl` that imports TRL."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from trl.trainer.async_grpo_trainer import AsyncRolloutLoop, Rollout

from ._errors import UnirunError
from ._types import Json
from .trl import _Environment, _is_cut


class RolloutLoop(AsyncRolloutLoop):  # type: ignore[misc]
    """The `loop_cls` for `AsyncGRPOTrainer`, whose reward functions can't reach the sessions."""

    async def generate_one(
        self, prompt: list[Json], tools: list[Callable[..., Any]], group_id: int = 0
    ) -> Rollout:
        owners = (getattr(tool, "__self__", None) for tool in tools)
        environment = next((it for it in owners if isinstance(it, _Environment)), None)
        if environment is None:
            raise UnirunError(
                "RolloutLoop needs `unirun.trl.environment_factory` and tasks that have tools. "
                "For tasks with none, use only `unirun.trl.reward_funcs`"
            )
        if self.reward_funcs:
            raise UnirunError(
                "beside other rewards, AsyncGRPOTrainer would count an infrastructure error as a "
                "zero. Leave out `reward_funcs`, and let the task's grader give the whole reward"
            )
        rollout = await super().generate_one(prompt, tools, group_id=group_id)
        is_cut = _is_cut(rollout.completion_ids, self.eos_token_ids)
        reward = await environment._grade(rollout.completion, is_cut)
        return dataclasses.replace(rollout, reward=reward)
