"""The service's API. The blocking client runs these same coroutines."""

from __future__ import annotations

import contextlib
import copy
import os
import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import quote

from ._connection import Reply
from ._errors import Unavailable, UnirunError
from ._json import check, decode, encode, to_text
from ._transport import Transport
from ._types import ExecResult, Json, Observation, Result, Row, Task, from_json, parse_result
from ._waiting import LoopWaiter, Waiter

if TYPE_CHECKING:
    from typing_extensions import Self

DEFAULT_URL = "http://127.0.0.1:8640"


class AsyncClient:
    """A client for asyncio. The defaults are UNIRUN_URL, UNIRUN_TOKEN and UNIRUN_TAG.

    `tag` names the run directory that stores the episodes. A client can be used from any event
    loop, pickled, and used after a fork.
    """

    _waiter: ClassVar[Waiter] = LoopWaiter()

    def __init__(
        self, url: str | None = None, token: str | None = None, *, tag: str | None = None
    ) -> None:
        if token is None:
            token = os.environ.get("UNIRUN_TOKEN", "")
        self.url = url or os.environ.get("UNIRUN_URL") or DEFAULT_URL
        self.token = token.strip()
        self.tag = tag or os.environ.get("UNIRUN_TAG") or None
        self._transport = Transport(self.url, self.token, self._waiter)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Closes the idle connections. This is optional, and the client stays usable."""
        self._transport.close()

    async def health(self) -> Json:
        """Returns the service's status, load and capacity, also while it drains."""
        reply = await self._send("GET", "/health", idempotent=True)
        return decode(reply.body if reply.status == 503 else check(reply))

    async def tasks(self) -> list[Task]:
        """Returns the tasks of the service's dataset."""
        reply = await self._send("GET", "/v1/tasks", idempotent=True)
        return [from_json(Task, task) for task in decode(check(reply))["tasks"]]

    async def session(
        self,
        row: Row,
        *,
        session_id: str | None = None,
        tag: str | None = None,
        idle_timeout: float | None = None,
    ) -> AsyncSession:
        """Opens an episode in which the caller takes the agent's place."""
        fields = {
            "row": row,
            # With an id, the request can safely be sent again.
            "session_id": str(uuid.uuid4()) if session_id is None else session_id,
            "tag": tag or self.tag,
            "idle_timeout": idle_timeout,
        }
        reply = await self._send("POST", "/v1/sessions", encode(fields), idempotent=True)
        opened = decode(check(reply))
        return AsyncSession(self, opened["id"], opened["messages"], opened["tools"])

    async def grade(
        self, items: Iterable[Mapping[str, Any]], *, tag: str | None = None
    ) -> list[Result]:
        """Grades each item's `answer`, `files` or `patch` for its `row`, and keeps their order."""
        items = list(items)
        size = 1
        if len(items) > 1:
            # A request for the whole capacity would wait for as long as any session is open.
            size = max(1, (await self.health()).get("capacity", 0) // 2)
        results = []
        for start in range(0, len(items), size):
            batch = items[start : start + size]
            fields = {"items": batch, "tag": tag or self.tag}
            for line in await self._result_lines("/v1/grade", fields, len(batch)):
                results.append(parse_result({**line, "prompt_index": start + line["prompt_index"]}))
        return results

    async def rollouts(self, rows: Iterable[Row], **fields: Any) -> list[Result]:
        """Runs the service's agent. Returns the samples of the first row, then of the next.

        `fields` are those of `POST /v1/rollouts`, such as `samples` and `endpoint`.
        """
        if isinstance(rows, (str, Mapping)):
            raise TypeError("`rows` must be a list of rows, not one row")
        rows = list(rows)
        if not rows:
            return []
        fields = {**fields, "rows": rows, "tag": fields.get("tag") or self.tag}
        count = len(rows) * (fields.get("samples") or 1)
        lines = await self._result_lines("/v1/rollouts", fields, count)
        return [parse_result(line) for line in lines]

    async def _result_lines(self, path: str, fields: Json, count: int) -> list[Json]:
        body = check(await self._send("POST", path, encode(fields)))
        lines = [decode(line) for line in body.splitlines()]
        if len(lines) != count:
            raise Unavailable(f"the reply has {len(lines)} results instead of {count}")
        return sorted(lines, key=lambda line: (line["prompt_index"], line["sample_index"]))

    async def _send(
        self,
        method: str,
        path: str,
        body: bytes = b"",
        *,
        content_type: str = "application/json",
        idempotent: bool = False,
    ) -> Reply:
        return await self._transport.request(
            method, path, body, content_type=content_type, idempotent=idempotent
        )


class AsyncSession:
    """An open episode. Leaving its `async with` block deletes it, unless it was graded.

    `messages` and `tools` are the prompt for the model, in the Chat Completions format.
    """

    def __init__(
        self, client: AsyncClient, id: str, messages: list[Json], tools: list[Json]
    ) -> None:
        self.id, self.messages, self.tools = id, messages, tools
        self._client = client
        self._path = f"/v1/sessions/{quote(id, safe='')}"
        self._ended = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, raised: type[BaseException] | None, *_: object) -> None:
        # A failure to close must not hide the exception that ended the block.
        with contextlib.suppress(UnirunError) if raised else contextlib.nullcontext():
            await self.close()

    async def call(
        self, name: str, arguments: Mapping[str, Any] | str | None = None, /, **keywords: Any
    ) -> Observation:
        """Calls a tool as the model would. `arguments` may be the JSON text that the model wrote.

        An invalid call raises nothing: its observation tells the model what was wrong.
        """
        if keywords:
            if isinstance(arguments, str):
                raise TypeError("keyword arguments can't be added to arguments that are text")
            arguments = {**(arguments or {}), **keywords}
        # As text, even a value that JSON can't hold, such as NaN, is only an invalid call.
        if not isinstance(arguments, str):
            arguments = to_text({} if arguments is None else arguments)
        observed = await self._post("call", {"name": name, "arguments": arguments})
        return from_json(Observation, observed)

    async def exec(
        self,
        command: str | Sequence[str],
        *,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        stdin: str | None = None,
        timeout: float | None = None,
    ) -> ExecResult:
        """Runs shell text, or a program with its arguments. It does not count as a turn."""
        fields = {"command": command, "cwd": cwd, "env": env, "stdin": stdin, "timeout": timeout}
        return from_json(ExecResult, await self._post("exec", fields))

    async def read_file(self, path: str | os.PathLike[str]) -> bytes:
        """Reads a file. A relative path starts at the workspace."""
        return check(await self._client._send("GET", self._file(path), idempotent=True))

    async def write_file(self, path: str | os.PathLike[str], data: bytes | str) -> None:
        """Writes a file, and creates its parent directories. Text is written as UTF-8."""
        body = data.encode() if isinstance(data, str) else data
        kind = "application/octet-stream"
        send = self._client._send
        check(await send("PUT", self._file(path), body, content_type=kind, idempotent=True))

    async def fork(self, count: int = 1) -> list[AsyncSession]:
        """Returns independent sessions that start from this one's files."""
        forked = await self._post("fork", {"count": count})
        return [
            AsyncSession(self._client, id, copy.deepcopy(self.messages), self.tools)
            for id in forked["ids"]
        ]

    async def grade(self, answer: str | None = None, *, truncated: bool = False) -> Result:
        """Ends the episode. `answer` is the model's final reply, for tasks that grade it.

        `truncated` says that the trainer cut the sample short, so the model did not finish.
        If the session was already graded or has expired, this returns the result that it got.
        """
        body = encode({"answer": answer, "truncated": bool(truncated) or None})
        reply = await self._client._send("POST", f"{self._path}/grade", body, idempotent=True)
        earlier = decode(reply.body).get("result") if reply.status == 410 else None
        result = parse_result(earlier or decode(check(reply)))
        self._ended = True
        return result

    async def close(self) -> None:
        """Deletes the session and stores nothing, unless it has already ended."""
        if self._ended:
            return
        reply = await self._client._send("DELETE", self._path, idempotent=True)
        if reply.status not in (404, 410):
            check(reply)
        self._ended = True

    def _file(self, path: str | os.PathLike[str]) -> str:
        return f"{self._path}/files/{quote(os.fspath(path), safe='')}"

    async def _post(self, operation: str, fields: Json) -> Json:
        reply = await self._client._send("POST", f"{self._path}/{operation}", encode(fields))
        return decode(check(reply))
