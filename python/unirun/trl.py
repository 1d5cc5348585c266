"""Tasks, tools and rewards for TRL's trainers.

    GRPOTrainer(
        model,
        train_dataset=unirun.trl.dataset(client),
        environment_factory=unirun.trl.environment_factory(client),  # Only if tasks have tools.
        reward_funcs=unirun.trl.reward_funcs(client),
    )

The dataset's `row` column holds each sample's task: an id, or a whole row. An episode that ends in
an error gets None, which TRL leaves out of its group.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import logging
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Union

from ._async_client import AsyncClient, AsyncSession
from ._client import Client, Session
from ._episode import Episode
from ._errors import UnirunError
from ._lazy import lazy_attributes
from ._signatures import as_method
from ._types import Json, Result, Row

if TYPE_CHECKING:
    from datasets import Dataset

    from ._trl_loop import RolloutLoop

__all__ = ["RolloutLoop", "dataset", "environment_factory", "reward_funcs"]
__getattr__ = lazy_attributes("._trl_loop", ["RolloutLoop"])

# The model's text, or the messages that followed the prompt.
Completion = Union[str, list[Json]]

NO_ROW = "the dataset needs a `row` column that names each task; `unirun.trl.dataset` makes one"

logger = logging.getLogger("unirun")
# The tools of every environment that this process has made.
_session_tools: set[str] = set()


def dataset(client: Client) -> Dataset:
    """Returns the service's tasks, with the columns `prompt` and `row`."""
    from datasets import Dataset

    rows = [{"prompt": task.prompt, "row": task.id} for task in client.tasks()]
    # Otherwise each message gains the keys of all the others, with None as their value.
    return Dataset.from_list(rows, on_mixed_types="use_json")


def environment_factory(
    client: Client, row: Row | None = None, *, idle_timeout: float | None = None
) -> Callable[[], object]:
    """Returns a factory of environments that run each sample in a session.

    TRL fixes the tools before it reads the dataset, so they are those of `row`, which defaults to
    the service's first task. Pass `reward_funcs` to the trainer too, to grade the sessions.
    """
    if row is None:
        tasks = client.tasks()
        if not tasks:
            raise UnirunError("the service has no dataset, so pass a `row` to take the tools from")
        row = tasks[0].id
    with client.session(row) as session:
        return functools.partial(_new_environment, client, session.tools, idle_timeout)


def reward_funcs(client: Client) -> list[Callable[..., Awaitable[list[float | None]]]]:
    """Returns a list of one reward function, which grades a whole batch at once.

    It grades each sample's session, if `environment_factory` gave it one, and otherwise its reply.
    """
    return [functools.partial(unirun, client.to_async())]


# TRL names a reward's metrics after its function.
async def unirun(
    client: AsyncClient,
    /,
    *,
    completions: list[Completion],
    completion_ids: list[list[int]],
    row: list[Row] | None = None,
    environments: list[object] | None = None,
    log_metric: Callable[[str, float], None] | None = None,
    **_: Any,
) -> list[float | None]:
    if row is None:
        raise UnirunError(NO_ROW)
    # This bound method is the only argument that leads to the trainer.
    trainer = getattr(log_metric, "__self__", None)
    _refuse_summed_rewards(trainer)
    if environments is None:
        _refuse_unreachable_sessions(completions)
    sessions = {i: it for i, it in enumerate(environments or []) if isinstance(it, _Environment)}
    items = {
        i: {"row": row[i], "answer": _final_reply(completion)}
        for i, completion in enumerate(completions)
        if i not in sessions
    }
    rewards = dict(zip(items, map(_reward_or_none, await client.grade(items.values()))))
    stop_ids = getattr(trainer, "eos_token_ids", None)
    grades = [
        environment._grade(completions[i], _is_cut(completion_ids[i], stop_ids))
        for i, environment in sessions.items()
    ]
    rewards.update(zip(sessions, await asyncio.gather(*grades)))

    ordered = [rewards[i] for i in range(len(completions))]
    if log_metric:
        log_metric("unirun/error_rate", ordered.count(None) / len(ordered))
    return ordered


def _refuse_summed_rewards(trainer: Any) -> None:
    """TRL's default sum skips a None, which makes an error a zero beside the other rewards."""
    aggregation = getattr(trainer, "multi_objective_aggregation", None)
    if aggregation == "sum_then_normalize" and len(trainer.reward_funcs) > 1:
        raise UnirunError(
            "with several reward functions, TRL would count an infrastructure error as a zero. "
            'Set multi_objective_aggregation="normalize_then_sum" in its config'
        )


def _refuse_unreachable_sessions(completions: list[Completion]) -> None:
    """Grading only the reply would score the work in these sessions as a failure."""
    messages = [message for it in completions if not isinstance(it, str) for message in it]
    if any(it["role"] == "tool" and it.get("name") in _session_tools for it in messages):
        raise UnirunError(
            "this trainer does not pass its environments to reward functions. With "
            "AsyncGRPOTrainer, set `loop_cls = unirun.trl.RolloutLoop` instead of `reward_funcs`"
        )


def _is_cut(ids: list[int], stop_ids: list[int] | None) -> bool:
    return stop_ids is not None and bool(ids) and ids[-1] not in stop_ids


def _final_reply(completion: Completion) -> str:
    if isinstance(completion, str):
        return completion
    replies = [it.get("content") or "" for it in completion if it.get("role") == "assistant"]
    return replies[-1] if replies else ""


def _reward_or_none(result: Result) -> float | None:
    if result.reward is None:
        logger.warning("a sample of %r is left out of its group: %s", result.task_id, result.error)
    return result.reward


class _Environment:
    """TRL offers every public method but `reset` to the model, so only tools may be public.

    It has no `get_reward`, because TRL calls that without the reply, and for one sample at a time.
    """

    def __init__(self, client: Client, tools: list[Json], idle_timeout: float | None) -> None:
        self._client, self._tools, self._idle_timeout = client, tools, idle_timeout
        self._async_client = client.to_async()
        self._session: Session | None = None
        self._episode: Episode

    def reset(self, /, row: Row | None = None, **_: Any) -> None:
        if row is None:
            raise UnirunError(NO_ROW)
        self._close()
        self._session = session = self._client.session(row, idle_timeout=self._idle_timeout)
        if session.tools != self._tools:
            self._close()
            task = row if isinstance(row, str) else row.get("id")
            raise UnirunError(
                f"task {task!r} does not have the tools of this environment. Give TRL a dict with "
                "an `environment_factory(client, row)` for each set of tools, and name each "
                "sample's factory in the dataset's `environment` column"
            )
        self._episode = Episode(
            AsyncSession(self._async_client, session.id, session.messages, session.tools)
        )

    def _close(self) -> None:
        if self._session:
            # If this fails, the session expires.
            with contextlib.suppress(UnirunError):
                self._session.close()
            self._session = None

    async def _call(self, name: str, arguments: Json) -> str:
        return await self._episode.call(name, arguments)

    async def _grade(self, completion: Completion, is_cut: bool) -> float | None:
        self._session = None
        # TRL stops at a call whose observation does not fit, or that is past its limit on turns.
        ends_in_call = not isinstance(completion, str) and bool(completion[-1].get("tool_calls"))
        try:
            reply = _final_reply(completion)
            result = await self._episode.grade(reply, truncated=is_cut or ends_in_call)
        except UnirunError as error:
            logger.warning("a sample is left out of its group: %s", error)
            return None
        return _reward_or_none(result)


def _new_environment(client: Client, tools: list[Json], idle_timeout: float | None) -> object:
    _session_tools.update(tool["function"]["name"] for tool in tools)
    # TRL sorts the methods by attribute, and takes a tool's name from `__name__`. Numbering them
    # keeps the session's order, and allows a tool to be named `reset`.
    methods = {f"tool_{i:04}": as_method(tool, _Environment._call) for i, tool in enumerate(tools)}
    return type("Environment", (_Environment,), methods)(client, tools, idle_timeout)
