"""The part of `unirun.skyrl` that imports skyrl-gym."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from skyrl_gym.envs.base_text_env import BaseTextEnv

from ._blocking_episode import BlockingEpisode
from ._client import Client
from ._errors import UnirunError
from ._text_calls import format_observations, parse_calls, with_instructions
from ._types import Json, Row


class UnirunEnv(BaseTextEnv):  # type: ignore[misc]
    """The sample's `row` column holds its task: an id, a whole row, or a row as JSON text."""

    def __init__(
        self,
        env_config: object = None,
        extras: Mapping[str, Any] | None = None,
        client: Client | None = None,
    ) -> None:
        super().__init__()
        if not extras or extras.get("row") is None:
            raise UnirunError("the dataset needs a `row` column that names each sample's task")
        row = extras["row"]
        self._row: Row = json.loads(row) if isinstance(row, str) and row.startswith("{") else row
        self._client = client or Client()
        self._episode: BlockingEpisode | None = None
        self._metrics: Json = {}
        self._graded = False
        self.turns = 0
        # SkyRL passes `generator.max_turns` here, and leaves it to the environment to enforce.
        self.max_turns = extras.get("max_turns")

    def init(self, prompt: object = None) -> tuple[list[Json], Json]:
        """Returns the task's own prompt, instead of the dataset's."""
        self.close()
        session = self._client.session(self._row)
        self._episode = BlockingEpisode(session)
        self.turns, self._metrics, self._graded = 0, {}, False
        return with_instructions(session.messages, session.tools), {}

    def step(self, action: str) -> Json:
        """Runs the reply's tool calls. The step that ends the episode has its reward."""
        episode = self._episode
        if episode is None:
            raise UnirunError("call `init` before `step`")
        if self._graded:
            # SkyRL adds up the rewards of all steps.
            return _step_output([], 0.0, done=True)
        self.turns += 1
        calls = parse_calls(action) if episode.session.tools else []
        observations = [episode.call(*call) for call in calls if not episode.done]
        if calls and not episode.done and self.turns != self.max_turns:
            message = {"role": "user", "content": format_observations(observations)}
            return _step_output([message], 0.0, done=False)
        result = episode.grade(action, truncated=bool(calls) and not episode.done)
        self._graded = True
        self._metrics = {**result.raw.get("metrics", {}), "accuracy": result.accuracy}
        return _step_output([], result.reward, done=True)

    def get_metrics(self) -> Json:
        return {**self._metrics, "turns": self.turns, "graded": self._graded}

    def close(self) -> None:
        if self._episode:
            self._episode.close()


def _step_output(observations: list[Json], reward: float | None, *, done: bool) -> Json:
    return {"observations": observations, "reward": reward, "done": done, "metadata": {}}
