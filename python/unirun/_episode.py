"""A session for trainers that show a tool's exception to the model and go on."""

from __future__ import annotations

import asyncio
import contextlib

from ._async_client import AsyncSession
from ._errors import ApiError, UnirunError
from ._types import Json, Result

FAILED = "The environment has failed. Make no more calls."


class Episode:
    """Remembers a failed request, so that an episode that it disturbed gets no reward."""

    def __init__(self, session: AsyncSession) -> None:
        self.done = False
        self._session = session
        self._failure: UnirunError | None = None
        # Trainers start the calls of one reply together, and they must run in the model's order.
        self._one_at_a_time = asyncio.Lock()

    async def call(self, name: str, arguments: Json) -> str:
        """Returns the text for the model."""
        async with self._one_at_a_time:
            if self._failure:
                return FAILED
            try:
                observed = await self._session.call(name, arguments)
            except UnirunError as error:
                self._failure, self.done = error, True
                return FAILED
            self.done = observed.done
            return observed.observation

    async def grade(self, reply: str, *, truncated: bool = False) -> Result:
        """Ends the session. Raises `UnirunError` if one of its requests failed."""
        async with self._session:
            if self._failure is None:
                return await self._session.grade(reply, truncated=truncated)
            if isinstance(self._failure, ApiError) and self._failure.code == "episode_error":
                # Grading stores the error in the run directory.
                with contextlib.suppress(UnirunError):
                    await self._session.grade()
            raise self._failure
