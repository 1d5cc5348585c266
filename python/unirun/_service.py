"""Runs `unirun serve` as a child of this process."""

from __future__ import annotations

import atexit
import collections
import contextlib
import json
import os
import secrets
import subprocess
import sys
import threading
from pathlib import Path
from typing import IO, Any

from ._binary import find_binary
from ._client import Client
from ._errors import UnirunError

STOP_SECONDS = 60
KEPT_LOG_LINES = 50

# A service runs until it is closed or Python exits, because copies of its client may outlive it.
_running: set[subprocess.Popen[bytes]] = set()


class Service(Client):
    """A client that owns the service's process. `out` holds the run directories, if any."""

    def __init__(self, process: subprocess.Popen[bytes], ready: Any, token: str, tag: str | None):
        super().__init__(ready["url"], token, tag=tag)
        self.pid = process.pid
        self.out = Path(ready["out"]).absolute() if ready["out"] else None
        self._process = process

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy is an ordinary client, so closing it does not stop the service.
        return Client, (self.url, self.token), {"_calls": self._calls}

    def close(self) -> None:
        """Cancels the open sessions and running episodes, and stops the service."""
        super().close()
        _stop(self._process)


def serve(
    config: str | os.PathLike[str], *args: str | os.PathLike[str], tag: str | None = None
) -> Service:
    """Starts `unirun serve --config CONFIG ARGS...` on a free loopback port, with a new token.

    The service stops when the client is closed or this process ends, even if it is killed.
    """
    flags = [os.fspath(argument) for argument in args]
    if not any(flag.partition("=")[0] == "--listen" for flag in flags):
        flags.append("--listen=127.0.0.1:0")
    token = secrets.token_hex(32)
    process = subprocess.Popen(
        [find_binary(), "serve", f"--config={os.fspath(config)}", "--stop-with-stdin", *flags],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env={**os.environ, "UNIRUN_TOKEN": token},
        # Ctrl-C is for the caller to handle: in a notebook, it interrupts only one cell.
        start_new_session=True,
    )
    _running.add(process)
    try:
        return Service(process, _wait_until_ready(process), token, tag)
    except BaseException:
        _stop(process)
        raise


def _wait_until_ready(process: subprocess.Popen[bytes]) -> Any:
    assert process.stdout and process.stderr
    log: collections.deque[str] = collections.deque(maxlen=KEPT_LOG_LINES)
    copier = threading.Thread(target=_copy_log, args=(process.stderr, log), daemon=True)
    copier.start()
    with process.stdout:
        line = process.stdout.readline()
    with contextlib.suppress(ValueError):
        return json.loads(line)
    _stop(process)
    copier.join(STOP_SECONDS)
    reason = "".join(log).strip() or line.decode(errors="replace").strip()
    raise UnirunError(f"unirun serve did not start (exit status {process.returncode}):\n{reason}")


def _copy_log(source: IO[bytes], log: collections.deque[str]) -> None:
    """Copies to `sys.stderr`, which notebooks and job runners show, and keeps the last lines."""
    with source, open(source.fileno(), encoding="utf-8", errors="replace", closefd=False) as lines:
        for line in lines:
            log.append(line)
            # The pipe must be drained even if there is nowhere to write.
            with contextlib.suppress(OSError, ValueError, AttributeError):
                sys.stderr.write(line)


def _close_stdin(process: subprocess.Popen[bytes]) -> None:
    assert process.stdin
    process.stdin.close()


def _stop(process: subprocess.Popen[bytes]) -> None:
    if process not in _running:
        return
    _close_stdin(process)
    try:
        process.wait(STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
    _running.discard(process)


@atexit.register
def _stop_all() -> None:
    for process in list(_running):
        _stop(process)


def _disown_all() -> None:
    """A forked child, such as a data loader, must neither keep a service alive nor stop it."""
    while _running:
        _close_stdin(_running.pop())


os.register_at_fork(after_in_child=_disown_all)
