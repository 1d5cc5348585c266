"""The blocking client, which runs the asynchronous client's coroutines in the calling thread."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ._async_client import AsyncClient, AsyncSession
from ._types import ExecResult, Json, Observation, Result, Row, Task
from ._waiting import ThreadWaiter, run_blocking

if TYPE_CHECKING:
    from typing_extensions import Self


class _BlockingCalls(AsyncClient):
    _waiter = ThreadWaiter()


class Client:
    """A blocking client. The defaults are UNIRUN_URL, UNIRUN_TOKEN and UNIRUN_TAG.

    `tag` names the run directory that stores the episodes. A client can be shared by threads,
    pickled, and used after a fork.
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, *, tag: str | None = None
    ) -> None:
        self._calls = _BlockingCalls(url, token, tag=tag)

    @property
    def url(self) -> str:
        return self._calls.url

    @property
    def token(self) -> str:
        return self._calls.token

    @property
    def tag(self) -> str | None:
        return self._calls.tag

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the idle connections. This is optional, and the client stays usable."""
        run_blocking(self._calls.close())

    def to_async(self) -> AsyncClient:
        """Returns an asynchronous client with the same settings."""
        return AsyncClient(self.url, self.token, tag=self.tag)

    def health(self) -> Json:
        """Returns the service's status, load and capacity, also while it drains."""
        return run_blocking(self._calls.health())

    def tasks(self) -> list[Task]:
        """Returns the tasks of the service's dataset."""
        return run_blocking(self._calls.tasks())

    def session(
        self,
        row: Row,
        *,
        session_id: str | None = None,
        tag: str | None = None,
        idle_timeout: float | None = None,
    ) -> Session:
        """Opens an episode in which the caller takes the agent's place."""
        call = self._calls.session(row, session_id=session_id, tag=tag, idle_timeout=idle_timeout)
        return Session(run_blocking(call))

    def grade(self, items: Iterable[Mapping[str, Any]], *, tag: str | None = None) -> list[Result]:
        """Grades each item's `answer`, `files` or `patch` for its `row`, and keeps their order."""
        return run_blocking(self._calls.grade(items, tag=tag))

    def rollouts(self, rows: Iterable[Row], **fields: Any) -> list[Result]:
        """Runs the service's agent. Returns the samples of the first row, then of the next.

        `fields` are those of `POST /v1/rollouts`, such as `samples` and `endpoint`.
        """
        return run_blocking(self._calls.rollouts(rows, **fields))


class Session:
    """An open episode. Leaving its `with` block deletes it, unless it was graded.

    `messages` and `tools` are the prompt for the model, in the Chat Completions format.
    """

    def __init__(self, calls: AsyncSession) -> None:
        self.id, self.messages, self.tools = calls.id, calls.messages, calls.tools
        self._calls = calls

    def __enter__(self) -> Self:
        return self

    def __exit__(self, raised: type[BaseException] | None, *_: object) -> None:
        run_blocking(self._calls.__aexit__(raised))

    def call(
        self, name: str, arguments: Mapping[str, Any] | str | None = None, /, **keywords: Any
    ) -> Observation:
        """Calls a tool as the model would. `arguments` may be the JSON text that the model wrote.

        An invalid call raises nothing: its observation tells the model what was wrong.
        """
        return run_blocking(self._calls.call(name, arguments, **keywords))

    def exec(
        self,
        command: str | Sequence[str],
        *,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        stdin: str | None = None,
        timeout: float | None = None,
    ) -> ExecResult:
        """Runs shell text, or a program with its arguments. It does not count as a turn."""
        call = self._calls.exec(command, cwd=cwd, env=env, stdin=stdin, timeout=timeout)
        return run_blocking(call)

    def read_file(self, path: str | os.PathLike[str]) -> bytes:
        """Reads a file. A relative path starts at the workspace."""
        return run_blocking(self._calls.read_file(path))

    def write_file(self, path: str | os.PathLike[str], data: bytes | str) -> None:
        """Writes a file, and creates its parent directories. Text is written as UTF-8."""
        run_blocking(self._calls.write_file(path, data))

    def fork(self, count: int = 1) -> list[Session]:
        """Returns independent sessions that start from this one's files."""
        return [Session(forked) for forked in run_blocking(self._calls.fork(count))]

    def grade(self, answer: str | None = None, *, truncated: bool = False) -> Result:
        """Ends the episode. `answer` is the model's final reply, for tasks that grade it.

        `truncated` says that the trainer cut the sample short, so the model did not finish.
        If the session was already graded or has expired, this returns the result that it got.
        """
        return run_blocking(self._calls.grade(answer, truncated=truncated))

    def close(self) -> None:
        """Deletes the session and stores nothing, unless it has already ended."""
        run_blocking(self._calls.close())
