"""Sends requests over a pool of connections, and decides which may be sent again."""

from __future__ import annotations

import collections
import errno
import functools
import logging
import os
import random
import socket
import ssl
import time
from urllib.parse import quote, urlsplit

from ._connection import Connection, Reply
from ._errors import Unavailable, UnirunError
from ._waiting import Waiter

CONNECT_SECONDS = 30
# Shorter than the idle timeouts of common proxies, so that none closes a connection as it is reused.
MAX_IDLE_SECONDS = 4
MAX_IDLE_CONNECTIONS = 256
# A request has no time limit, so keepalive probes detect that the service's machine is gone.
KEEPALIVE_IDLE_SECONDS = 60
FULL_WARNING_SECONDS = 60

logger = logging.getLogger("unirun")
# Drawing from the global generator would disturb a seeded trainer.
jitter = random.SystemRandom()


class Transport:
    """Can be shared by threads and event loops, pickled, and used after a fork."""

    def __init__(self, url: str, token: str, waiter: Waiter) -> None:
        self.url, self.token, self._waiter = url, token, waiter
        self._pid = os.getpid()
        self._idle: collections.deque[tuple[Connection, float]]
        self._idle = collections.deque(maxlen=MAX_IDLE_CONNECTIONS)
        try:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc:
                raise ValueError("expected one like http://127.0.0.1:8640")
            self._tls = parts.scheme == "https"
            self._address = (parts.hostname, parts.port or (443 if self._tls else 80))
        except ValueError as error:
            raise UnirunError(f"the service's URL {url!r} is invalid: {error}") from None
        if not (token.isascii() and token.isprintable()):
            raise UnirunError("the token must be printable ASCII")
        self._prefix = quote(parts.path.rstrip("/"), safe="/%")
        self._headers = f"Host: {parts.netloc}\r\n"
        if token:
            self._headers += f"Authorization: Bearer {token}\r\n"

    def __reduce__(self) -> tuple[type[Transport], tuple[str, str, Waiter]]:
        return Transport, (self.url, self.token, self._waiter)

    def close(self) -> None:
        """Closes the idle connections."""
        self._idle.clear()

    async def request(
        self, method: str, path: str, body: bytes, *, content_type: str, idempotent: bool
    ) -> Reply:
        """Waits and tries again while the service answers 429, which means that nothing ran."""
        head = (
            f"{method} {self._prefix}{path} HTTP/1.1\r\n{self._headers}"
            f"Content-Type: {content_type}\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        request = head.encode() + body
        warn_at = time.monotonic() + FULL_WARNING_SECONDS
        while (reply := await self._send(request, idempotent)).status == 429:
            if time.monotonic() > warn_at:
                warn_at = float("inf")
                logger.warning("%s is still full; close sessions, or raise --capacity", self.url)
            delay = reply.headers.get("retry-after", "")
            seconds = int(delay) if delay.isdecimal() else 1
            await self._waiter.sleep(seconds * jitter.uniform(1, 1.5))
        return reply

    async def _send(self, request: bytes, idempotent: bool) -> Reply:
        try:
            if connection := self._take_idle():
                try:
                    return await self._exchange(connection, request)
                except OSError:
                    if not idempotent:
                        raise
            return await self._exchange(await self._waiter.call(self._connect), request)
        except (OSError, ValueError) as error:
            message = f"the request to unirun serve at {self.url} failed: {error}"
            if isinstance(error, OSError) and error.errno == errno.EMFILE:
                message += " (each request in progress needs a socket; raise `ulimit -n`)"
            raise Unavailable(message) from error

    async def _exchange(self, connection: Connection, request: bytes) -> Reply:
        try:
            return await connection.exchange(request)
        finally:
            if connection.reusable:
                self._idle.append((connection, time.monotonic()))
            else:
                connection.close()

    def _take_idle(self) -> Connection | None:
        if self._pid != os.getpid():
            # These connections belong to the parent process.
            self._idle.clear()
            self._pid = os.getpid()
        while True:
            try:
                connection, since = self._idle.pop()
            except IndexError:
                return None
            if time.monotonic() - since < MAX_IDLE_SECONDS and connection.is_open():
                return connection
            connection.close()

    def _connect(self) -> Connection:
        connected = socket.create_connection(self._address, CONNECT_SECONDS)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        if hasattr(socket, "TCP_KEEPIDLE"):
            connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, KEEPALIVE_IDLE_SECONDS)
        if self._tls:
            connected = self._tls_context.wrap_socket(connected, server_hostname=self._address[0])
        return Connection(connected, self._waiter)

    @functools.cached_property
    def _tls_context(self) -> ssl.SSLContext:
        return ssl.create_default_context()
