"""Starts a service and runs Schemathesis on it. `test_openapi.py` provides the isolation."""

import socket
import sys
import zlib
from pathlib import Path

import schemathesis
from schemathesis.cli import schemathesis as command
from support import QUESTION, ROWS, write_config

import unirun

CLOSED_PORT = "http://127.0.0.1:1/v1"
TASKS = [*ROWS, {**QUESTION, "id": "question"}]


def known(row):
    """Most ids become real ones, because a random id would never get as far as an episode."""
    if not isinstance(row, str) or not row:
        return row
    ids = [*(task["id"] for task in TASKS), row]
    return ids[zlib.crc32(ascii(row).encode()) % len(ids)]


class Sessions:
    """Most requests to a random session go to a new, real one instead."""

    def __init__(self):
        self.service, self.last, self.opened_by_schemathesis = None, None, set()

    def known(self, id):
        row = known(id)
        if row == id or id in self.opened_by_schemathesis:
            return id
        if self.last:
            self.last.close()
        self.last = self.service.session(row)
        return self.last.id


sessions = Sessions()


@schemathesis.hook
def after_call(context, case, response):
    if case.path == "/v1/sessions" and response.status_code == 200:
        sessions.opened_by_schemathesis.add(response.json()["id"])


@schemathesis.hook
def before_call(context, case, kwargs):
    if "id" in (case.path_parameters or {}):
        case.path_parameters["id"] = sessions.known(case.path_parameters["id"])
    body = case.body
    if not isinstance(body, dict):
        return
    if isinstance(body.get("rows"), list):
        body["rows"] = list(map(known, body["rows"]))
    for item in [body, *(body["items"] if isinstance(body.get("items"), list) else [])]:
        if isinstance(item, dict) and "row" in item:
            item["row"] = known(item["row"])
    endpoint = body.get("endpoint")
    if isinstance(endpoint, dict) and isinstance(endpoint.get("base_url"), str):
        endpoint["base_url"] = CLOSED_PORT


def main():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "the network is not isolated"
    config = write_config(
        Path.cwd(),
        TASKS,
        sandbox={"provider": "native", "sandbox_kwargs": {"pull_policy": "never"}},
        agent={"name": "react", "model": {"max_retries": 0}},
        timeout=5,
    )
    flags = ["--capacity=512", "--max-pause=0", f"--base-url={CLOSED_PORT}", "--model=none"]
    with unirun.serve(config, *flags) as service:
        sessions.service = service
        arguments = ["run", f"{service.url}/openapi.json", "--seed=1", "--max-examples=100"]
        arguments += [f"--header=Authorization: Bearer {service.token}", "--request-timeout=60"]
        # A schema can't say which tasks exist, or what a row of each family needs.
        arguments += ["--checks=all", "--exclude-checks=positive_data_acceptance"]
        command([*arguments, "--generation-database=none", *sys.argv[1:]])


if __name__ == "__main__":
    main()
