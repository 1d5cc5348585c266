"""An episode for trainers whose environments are not asynchronous."""

from __future__ import annotations

import contextlib
import threading
from typing import Any

from ._client import Session
from ._episode import Episode
from ._errors import UnirunError
from ._types import Result
from ._waiting import run_blocking


class BlockingEpisode:
    """Can be shared by threads."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._episode = Episode(session._calls)
        self._one_at_a_time = threading.Lock()

    @property
    def done(self) -> bool:
        return self._episode.done

    def call(self, name: str, arguments: Any) -> str:
        """Returns the text for the model. A failure ends the episode, and `grade` raises it."""
        with self._one_at_a_time:
            return run_blocking(self._episode.call(name, arguments))

    def grade(self, reply: str, *, truncated: bool) -> Result:
        """Ends the session. Raises `UnirunError` if there is no reward."""
        with self._one_at_a_time:
            result = run_blocking(self._episode.grade(reply, truncated=truncated))
        if result.error:
            raise UnirunError(f"task {result.task_id!r} ended in a {result.error}")
        return result

    def close(self) -> None:
        # If this fails, the session expires.
        with contextlib.suppress(UnirunError):
            self.session.close()
