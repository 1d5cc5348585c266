"""One HTTP/1.1 connection.

`http.client` can't be awaited, and the asynchronous libraries tie a connection to one event loop
and take longer for a request than the service takes to run a command.
"""

from __future__ import annotations

import contextlib
import os
import socket
import ssl
from typing import NamedTuple

from ._waiting import Waiter

READ_BYTES = 1 << 16
MAX_LINE_BYTES = 1 << 16
WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Reply(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


class Connection:
    def __init__(self, connected: socket.socket, waiter: Waiter) -> None:
        connected.setblocking(False)
        self._socket = connected
        self._waiter = waiter
        self._pid = os.getpid()
        self._buffer = bytearray()
        self.reusable = False

    def __del__(self) -> None:
        self._socket.close()

    def close(self) -> None:
        # A forked process has a copy of the socket. It must neither end the connection nor keep it
        # open, because the end of a connection is what cancels a request.
        if self._pid == os.getpid():
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def is_open(self) -> bool:
        """Checks that the server has neither closed this idle connection nor written to it."""
        try:
            self._socket.recv(1)
        except OSError as error:
            return isinstance(error, WOULD_BLOCK)
        return False

    async def exchange(self, request: bytes) -> Reply:
        """Raises `OSError` if the reply is incomplete, and `ValueError` if it is not HTTP."""
        self.reusable = False
        # A server that rejects a request may reply and close before it has read the body.
        with contextlib.suppress(ConnectionError, ssl.SSLEOFError):
            await self._send(request)
        await self._waiter.ready(self._socket, write=False)
        status_line, *lines = (await self._read_until(b"\r\n\r\n")).decode("latin-1").split("\r\n")
        if not status_line.startswith("HTTP/1."):
            raise ValueError("the reply is not HTTP")
        status = int(status_line[9:12])
        pairs = (line.partition(":") for line in lines)
        headers = {name.lower(): value.strip() for name, _, value in pairs}
        if status == 204:
            body = b""
        elif headers.get("transfer-encoding", "").lower() == "chunked":
            body = await self._read_chunks()
        elif "content-length" in headers:
            body = await self._read_exactly(int(headers["content-length"]))
        else:
            raise ValueError(f"the reply ({status}) has no length, so it may be incomplete")
        closing = status_line[7] == "0" or headers.get("connection", "").lower() == "close"
        self.reusable = status < 400 and not closing and not self._buffer
        return Reply(status, headers, body)

    async def _send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[self._socket.send(rest) :]
            except WOULD_BLOCK as error:
                write = not isinstance(error, ssl.SSLWantReadError)
                await self._waiter.ready(self._socket, write=write)

    async def _receive(self) -> None:
        while True:
            try:
                data = self._socket.recv(READ_BYTES)
            except WOULD_BLOCK as error:
                write = isinstance(error, ssl.SSLWantWriteError)
                await self._waiter.ready(self._socket, write=write)
                continue
            if not data:
                raise ConnectionError("the connection closed before the reply was complete")
            self._buffer += data
            return

    async def _read_exactly(self, length: int) -> bytes:
        if length < 0:
            raise ValueError("the reply has a negative length")
        while len(self._buffer) < length:
            await self._receive()
        data = bytes(self._buffer[:length])
        del self._buffer[:length]
        return data

    async def _read_until(self, separator: bytes) -> bytes:
        while (end := self._buffer.find(separator)) < 0:
            if len(self._buffer) > MAX_LINE_BYTES:
                raise ValueError("the reply is not HTTP")
            await self._receive()
        return (await self._read_exactly(end + len(separator)))[:end]

    async def _read_chunks(self) -> bytes:
        chunks = []
        while length := int((await self._read_until(b"\r\n")).partition(b";")[0], 16):
            chunks.append(await self._read_exactly(length))
            await self._read_exactly(2)
        # Skip the trailers.
        while await self._read_until(b"\r\n"):
            pass
        return b"".join(chunks)
