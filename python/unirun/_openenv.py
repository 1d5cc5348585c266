"""The part of `unirun.openenv` that imports OpenEnv."""

from __future__ import annotations

import functools
import json
import logging
import secrets
from typing import Any

from openenv.core import env_server, harness
from pydantic import Field

from ._blocking_episode import BlockingEpisode
from ._client import Client
from ._errors import UnirunError
from ._types import Json, Row

logger = logging.getLogger("unirun")


class ResourceSession(harness.ResourceSession):  # type: ignore[misc]
    """One episode. Only `verify` sees its result."""

    def __init__(self, episode: BlockingEpisode) -> None:
        self._episode = episode

    def initial_messages(self) -> list[Json]:
        return list(self._episode.session.messages)

    def list_tools(self) -> list[Any]:
        functions = (tool["function"] for tool in self._episode.session.tools)
        return [
            env_server.Tool(
                name=function["name"],
                description=function.get("description", ""),
                input_schema=function["parameters"],
            )
            for function in functions
        ]

    def call_tool(self, name: str, arguments: Json | str) -> Any:
        text = self._episode.call(str(name), arguments)
        return harness.ToolResult(data=text, done=self._episode.done)

    def verify(self, transcript: list[Json], final_state: object = None) -> Any:
        """Grades the workspace and the model's last reply."""
        replies = [it.get("content") for it in transcript if it.get("role") == "assistant"]
        reply = _text(replies[-1]) if replies else ""
        return self._grade(reply, truncated=_was_cut(transcript, final_state))

    def _grade(self, reply: str, *, truncated: bool) -> Any:
        try:
            result = self._episode.grade(reply, truncated=truncated)
        except UnirunError as error:
            logger.warning("an episode has no reward: %s", error)
            return harness.VerifyResult(env_reward=None, done=True, artifacts={"error": str(error)})
        metrics = {**result.raw.get("metrics", {}), "accuracy": result.accuracy}
        return harness.VerifyResult(
            env_reward=result.reward, done=True, metrics=metrics, artifacts={"result": result.raw}
        )

    def close(self) -> None:
        self._episode.close()


def _was_cut(transcript: list[Json], final_state: object) -> bool:
    """Whether one of the harness's limits stopped the model in the middle of its calls."""
    # `done` is not enough, because a harness that does not set it leaves it False.
    if not (transcript and isinstance(final_state, dict) and final_state.get("done") is False):
        return False
    return transcript[-1].get("role") == "tool" or bool(transcript[-1].get("tool_calls"))


def _text(content: str | list[Json] | None) -> str:
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content)
    return content or ""


class SessionFactory(harness.ResourceSessionFactory):  # type: ignore[misc]
    """Opens a session for each rollout. The default client reads UNIRUN_URL and UNIRUN_TOKEN."""

    def __init__(self, client: Client | None = None, *, idle_timeout: float | None = None) -> None:
        self._client, self._idle_timeout = client or Client(), idle_timeout

    def create(
        self, task: Row | list[Json] | None, seed: int | None = None, episode_id: str | None = None
    ) -> ResourceSession:
        """`task` is an id, a row, or a task's prompt. If it is None, `seed` picks a task."""
        if task is None:
            task = self._pick(seed)
        elif isinstance(task, list):
            task = self._find(task)
        # `episode_id` is not the session's id, because rollouts with the same one would share it.
        session = self._client.session(task, idle_timeout=self._idle_timeout)
        return ResourceSession(BlockingEpisode(session))

    @functools.cached_property
    def _ids_by_prompt(self) -> dict[str, list[str]]:
        ids: dict[str, list[str]] = {}
        for task in self._client.tasks():
            ids.setdefault(_prompt_key(task.prompt), []).append(task.id)
        return ids

    @functools.cached_property
    def _ids(self) -> list[str]:
        return [task.id for task in self._client.tasks()]

    def _pick(self, seed: int | None) -> str:
        if not self._ids:
            raise UnirunError("the service has no dataset to pick a task from")
        return secrets.choice(self._ids) if seed is None else self._ids[seed % len(self._ids)]

    def _find(self, prompt: list[Json]) -> str:
        ids = self._ids_by_prompt.get(_prompt_key(prompt), [])
        if len(ids) != 1:
            raise UnirunError(
                f"{len(ids)} of the service's tasks have this prompt; pass a task's id instead"
            )
        return ids[0]


def _prompt_key(prompt: list[Json]) -> str:
    return json.dumps([[message["role"], _text(message.get("content"))] for message in prompt])


class UnirunAction(env_server.Action):  # type: ignore[misc]
    """A tool call. An action with no tool ends the episode."""

    tool_name: str | None = None
    arguments: Any = Field(default=None, description="An object, or the text that the model wrote")
    reply: str = Field(default="", description="The model's text; the last one is its answer")
    truncated: bool = Field(default=False, description="Whether the trainer cut the sample short")


class UnirunObservation(env_server.Observation):  # type: ignore[misc]
    """What the model may see. `reward` is set when `done` is, unless there was an error."""

    text: str = Field(default="", description="The tool's output")
    messages: list[Json] = Field(default_factory=list, description="After a reset: the prompt")
    tools: list[Any] = Field(default_factory=list, description="After a reset: the MCP tools")


class UnirunEnvironment(env_server.Environment):  # type: ignore[misc]
    """Runs one episode at a time, from `reset` to the step that is `done`."""

    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self, sessions: SessionFactory | None = None) -> None:
        super().__init__()
        self._sessions = sessions or SessionFactory()
        self._session: ResourceSession | None = None
        self._verdict: Any = None
        self._state = env_server.State()

    @property
    def state(self) -> Any:
        return self._state

    def reset(
        self, seed: int | None = None, episode_id: str | None = None, row: object = None, **_: Any
    ) -> UnirunObservation:
        """Starts the task whose id is `row`, or else the one that `seed` picks."""
        # OpenEnv's server has no authentication, and a whole row can replace a task's grader.
        if not (row is None or isinstance(row, str)):
            raise UnirunError("`row` must be the id of a task in the service's dataset")
        self.close()
        self._session = session = self._sessions.create(row, seed)
        self._verdict, self._state = None, env_server.State(episode_id=episode_id)
        return UnirunObservation(messages=session.initial_messages(), tools=session.list_tools())

    def step(
        self, action: UnirunAction, timeout_s: float | None = None, **_: Any
    ) -> UnirunObservation:
        """After the end of the episode, a step runs nothing and repeats the reward."""
        if self._session is None:
            raise UnirunError("there is no episode; reset first, on the same WebSocket connection")
        text = ""
        if self._verdict is None:
            self._state.step_count += 1
            if action.tool_name is not None:
                called = self._session.call_tool(action.tool_name, action.arguments)
                text = called.data
                if not called.done:
                    return UnirunObservation(text=text)
            self._verdict = self._session._grade(action.reply, truncated=action.truncated)
        return UnirunObservation(text=text, done=True, reward=self._verdict.env_reward)

    def close(self) -> None:
        if self._session:
            self._session.close()
        self._session = None


def create_app(client: Client | None = None, **options: Any) -> Any:
    """Returns OpenEnv's server. `options` go to its `create_app`."""
    if "concurrency_config" not in options:
        options.setdefault("max_concurrent_envs", 1024)
    options.setdefault("env_name", "unirun")
    environment = functools.partial(UnirunEnvironment, SessionFactory(client))
    return env_server.create_app(environment, UnirunAction, UnirunObservation, **options)
