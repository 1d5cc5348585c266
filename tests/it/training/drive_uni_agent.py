"""Calls the task runner as Uni-Agent's framework does, once for each row.

The framework needs verl and Ray, so its result type and its reward endpoint are stand-ins.
"""

import asyncio
import json
import runpy
import sys
import threading
from collections import namedtuple
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np

HOOKS, BASE_URL = sys.argv[1:]
TaskResult = namedtuple("TaskResult", "reward accuracy finished extra_info")
sys.modules["uni_agent.tasks"] = SimpleNamespace(TaskResult=TaskResult)
run_task = runpy.run_path(HOOKS)["run_task"]
posted = {}


class Gateway(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != "/unheard":
            posted[self.path[1:]] = body
        self.send_response(404 if self.path == "/unheard" else 200)
        self.end_headers()


async def play(port, index, row):
    name = row["tools_kwargs"]["task"]["id"]
    session = SimpleNamespace(
        session_id=f"session-{name}",
        base_url=BASE_URL,
        reward_info_url=f"http://127.0.0.1:{port}/{name}",
    )
    running = run_task(
        raw_prompt=np.array(row["prompt"]),
        session=session,
        sample_index=index,
        tools_kwargs=row["tools_kwargs"],
        task_config_path="unused.yaml",
    )
    [outcome] = await asyncio.gather(running, return_exceptions=True)
    return {"outcome": repr(outcome), "posted": posted.get(name)}


async def main():
    gateway = HTTPServer(("127.0.0.1", 0), Gateway)
    threading.Thread(target=gateway.serve_forever, daemon=True).start()
    rows = map(json.loads, Path("rows.jsonl").read_text().splitlines())
    sessions = (play(gateway.server_port, *numbered) for numbered in enumerate(rows))
    print(json.dumps(await asyncio.gather(*sessions)))


if __name__ == "__main__":
    asyncio.run(main())
