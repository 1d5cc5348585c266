"""A task runner for Uni-Agent's verl framework. It reads UNIRUN_URL, UNIRUN_TOKEN and UNIRUN_TAG."""

from __future__ import annotations

import asyncio
import urllib.request
from typing import Any

from ._async_client import AsyncClient
from ._errors import UnirunError
from ._json import encode
from ._types import Json

__all__ = ["run_task"]

POST_SECONDS = 600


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

    [result] = await AsyncClient().rollouts(
        [{"prompt": raw_prompt, "tools_kwargs": tools_kwargs}],
        session_id=session.session_id,
        endpoint={
            "base_url": session.base_url,
            "api_key": api_key,
            "model": model_name or "policy",
        },
        include=[],
    )
    if result.error:
        raise UnirunError(str(result.error))
    finished = result.stop_reason == "finished"
    # Later Uni-Agent versions have no such URL, and use the return value.
    if report_reward and (url := getattr(session, "reward_info_url", None)):
        info = {"reward": result.reward, "acc": result.accuracy, "finished": finished}
        await asyncio.to_thread(_post, url, {"reward_info": info})
    return TaskResult(result.reward, result.accuracy, finished=finished, extra_info=result.info)


def _post(url: str, fields: Json) -> None:
    request = urllib.request.Request(url, encode(fields), {"Content-Type": "application/json"})
    without_proxies = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    without_proxies.open(request, timeout=POST_SECONDS).close()
