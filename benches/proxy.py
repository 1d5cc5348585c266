"""Measures the latency that the proxy adds to a model call.

    python3 benches/proxy.py target/release/unirun [--provider docker --image IMAGE]

One client times the same calls twice: directly to the scripted model, and from a sandbox.
The script exits with 1 if the proxy adds 2 ms or more at the median.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from run_peer import mock_model

TARGET_MS = 2.0
MODEL = "calls-1-latency-0"
CALLS = 500
# The history's size in KB, and whether the reply is streamed.
CASES = [(1, False), (1, True), (100, False), (100, True)]
CLIENT = f"""
import http.client, json, os, statistics, time
connection = http.client.HTTPConnection(os.environ["OPENAI_BASE_URL"].split("/")[2])
headers = {{"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}}
tools = [{{"function": {{"name": "bash", "parameters": {{"properties": {{"command": {{}}}}}}}}}}]
def call(kilobytes, stream):
    messages = [{{"role": "user", "content": "line\\n" * 166}}] * kilobytes
    body = json.dumps(dict(model={MODEL!r}, messages=messages, tools=tools, stream=stream)).encode()
    began = time.perf_counter()
    connection.request("POST", "/v1/chat/completions", body, headers)
    assert b"tool_calls" in connection.getresponse().read()
    return (time.perf_counter() - began) * 1000
print([statistics.median(call(*case) for _ in range({CALLS})) for case in {CASES}])
"""


def direct(base_url: str) -> list[float]:
    env = {**os.environ, "OPENAI_BASE_URL": base_url, "OPENAI_API_KEY": "none"}
    return list(json.loads(subprocess.check_output(["/usr/bin/python3", "-c", CLIENT], env=env)))


def proxied(args: argparse.Namespace, base_url: str) -> list[float]:
    config = {
        "sandbox": {"provider": args.provider, "image": args.image},
        "agent": {"name": "command", "command": ["python3", "-c", CLIENT]},
        "max_turns": CALLS * len(CASES),
    }
    row = {"prompt": "Call.", "grader": {"command": ["true"], "score": "exit_code"}}
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "config.yaml").write_text(json.dumps(config))
        Path(directory, "rows.jsonl").write_text(json.dumps(row))
        command = [str(args.unirun.resolve()), "run", "--config=config.yaml", "--out=out"]
        command += ["--dataset=rows.jsonl", "--base-url", base_url, "--model", MODEL]
        subprocess.run(command, cwd=directory, capture_output=True, check=True)
        result = json.loads(Path(directory, "out/results.jsonl").read_text())
    return list(json.loads(result["agent_output"]))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("unirun", type=Path)
    parser.add_argument("--provider", default="native", choices=["native", "docker"])
    parser.add_argument("--image")
    args = parser.parse_args()
    with mock_model() as base_url:
        pairs = list(zip(direct(base_url), proxied(args, base_url)))
    for (kilobytes, stream), (before, after) in zip(CASES, pairs):
        case = f"{kilobytes} KB{', streamed' if stream else ''}"
        print(f"{case:18}{before:6.2f} ms direct{after:6.2f} ms proxied{after - before:+6.2f} ms")
    sys.exit(any(after - before >= TARGET_MS for before, after in pairs))


if __name__ == "__main__":
    main()
