"""Starts a service, does one job of `service.py` on it, and checks the results.

Usage: client.py UNIRUN JOB COUNT CONFIG [FLAG...]
"""

from __future__ import annotations

import asyncio
import http.client
import json
import os
import resource
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import unirun

TASK = "task-0"
SOLVE = "echo 42 > answer"
AT_ONCE = 8


def in_threads(work: Callable[[int], None], count: int) -> None:
    with ThreadPoolExecutor(AT_ONCE) as threads:
        list(threads.map(work, range(count)))


def post(service: unirun.Service, path: str, body: object) -> Any:
    """Uses a new connection for each request, as curl would."""
    connection = http.client.HTTPConnection(service.url.removeprefix("http://"))
    headers = {"Authorization": f"Bearer {service.token}", "Content-Type": "application/json"}
    connection.request("POST", path, json.dumps(body), headers)
    reply = json.load(connection.getresponse())
    connection.close()
    return reply


def http_sessions(service: unirun.Service, count: int) -> None:
    def play(_: int) -> None:
        path = "/v1/sessions/" + post(service, "/v1/sessions", {"row": TASK})["id"]
        post(service, f"{path}/call", {"name": "shell", "arguments": {"command": SOLVE}})
        assert post(service, f"{path}/grade", {})["reward"] == 1

    in_threads(play, count)


def http_grade(service: unirun.Service, count: int) -> None:
    def send(index: int) -> None:
        item = {"row": str(index), "answer": str(index)}
        assert post(service, "/v1/grade", {"items": [item]})["reward"] == 1

    in_threads(send, count)


def sessions(service: unirun.Service, count: int) -> None:
    def play(_: int) -> None:
        with service.session(TASK) as session:
            session.call("shell", command=SOLVE)
            assert session.grade().reward == 1

    in_threads(play, count)


def async_sessions(service: unirun.Service, count: int) -> None:
    async def play(client: unirun.AsyncClient) -> None:
        async with await client.session(TASK) as session:
            await session.call("shell", command=SOLVE)
            assert (await session.grade()).reward == 1

    async def play_all(client: unirun.AsyncClient) -> None:
        await asyncio.gather(*(play(client) for _ in range(count)))

    asyncio.run(play_all(service.to_async()))


def calls(service: unirun.Service, count: int) -> None:
    with service.session(TASK) as session:
        for _ in range(count):
            session.call("shell", command=f"seq 300; {SOLVE}")
        assert session.grade().reward == 1


def mcp_calls(service: unirun.Service, count: int) -> None:
    with service.session(TASK) as session:
        names = (tool["function"]["name"] for tool in session.tools)
        [echo] = (name for name in names if "echo" in name)
        for _ in range(count):
            assert session.call(echo).observation.endswith("42")


def forks(service: unirun.Service, count: int) -> None:
    with service.session(TASK) as session:
        session.call("shell", command=SOLVE)
        for _ in range(count // 10):
            for fork in session.fork(10):
                assert fork.grade().reward == 1


def files(service: unirun.Service, megabytes: int) -> None:
    content = os.urandom(megabytes << 20)
    with service.session(TASK) as session:
        session.write_file("large", content)
        assert session.read_file("large") == content


def rollouts(service: unirun.Service, count: int) -> None:
    assert [result.reward for result in service.rollouts([TASK], samples=count)] == [1] * count


def grade(service: unirun.Service, count: int) -> None:
    results = service.grade({"row": str(index), "answer": str(index)} for index in range(count))
    assert [result.reward for result in results] == [1] * count


def tasks(service: unirun.Service, count: int) -> None:
    assert len(service.tasks()) == count


def main() -> None:
    _, os.environ["UNIRUN"], job, count, config, *flags = sys.argv
    # Each request in progress needs a socket.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with unirun.serve(config, *flags) as service:
        globals()[job](service, int(count))


if __name__ == "__main__":
    main()
