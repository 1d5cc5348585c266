"""The service, through plain HTTP and through the Python clients."""

from __future__ import annotations

import json
import sys
from functools import partial
from pathlib import Path

from cases.bench import Bench, Cases, rows
from cases.harbor import TASK, settings_for

MCP_SERVER = """import json, sys
for line in sys.stdin:
    request = json.loads(line)
    if "id" not in request:
        continue
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "echo", "version": "1"}},
        "tools/list": {"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "42"}]},
    }.get(request["method"])
    reply = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""


def client(bench: Bench, job: str, count: int) -> list[str]:
    """The command that starts the service, does the job, and stops the service."""
    script = Path(__file__).with_name("client.py")
    flags = [f"--out={bench.directory / 'out'}", *bench.model(1)]
    config = str(bench.directory / "config.yaml")
    return [sys.executable, str(script), str(bench.unirun), job, str(count), config, *flags]


def on_one_task(job: str, bench: Bench, count: int) -> list[str]:
    sandbox = {"provider": "native", "image": bench.image}
    bench.config({"sandbox": sandbox, "max_turns": count + 1}, rows(1))
    return client(bench, job, count)


def on_answers(job: str, bench: Bench, count: int) -> list[str]:
    tasks = ({"prompt": "How many?", "answer": str(index)} for index in range(count))
    bench.config({"name": "answer"}, tasks)
    return client(bench, job, count)


def mcp(bench: Bench, count: int) -> list[str]:
    arguments = json.dumps(["-c", MCP_SERVER])
    server = f'name = "echo"\ntransport = "stdio"\ncommand = "python3"\nargs = {arguments}\n'
    content = TASK | {"task.toml": f"[[environment.mcp_servers]]\n{server}"}
    bench.config(settings_for(bench, "native", 1, content) | {"max_turns": count + 1})
    return client(bench, "mcp_calls", count)


CASES: Cases = {
    "HTTP, sessions": (partial(on_one_task, "http_sessions"), 100),
    "HTTP, answers to grade one by one": (partial(on_answers, "http_grade"), 1000),
    "Python, sessions": (partial(on_one_task, "sessions"), 100),
    "Python, async sessions at once": (partial(on_one_task, "async_sessions"), 100),
    "Python, calls in one session": (partial(on_one_task, "calls"), 200),
    "Python, MCP calls in one session": (mcp, 200),
    "Python, forks of one session": (partial(on_one_task, "forks"), 50),
    "Python, MB written and read": (partial(on_one_task, "files"), 3),
    "Python, rollouts": (partial(on_one_task, "rollouts"), 100),
    "Python, answers to grade in a batch": (partial(on_answers, "grade"), 3000),
    "Python, tasks to list": (partial(on_answers, "tasks"), 20_000),
}
