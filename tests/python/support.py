"""The tasks that the tests share."""

import json
import time

GRADER = """#!/bin/sh
case $(cat answer 2>/dev/null) in 42) r=1;; 41) r=0.5;; *) r=0;; esac
echo "{\\"reward\\": $r, \\"hint\\": \\"from-the-grader\\"}"
"""


def task(id, grader=GRADER, **keys):
    grader = {"entrypoint": "grade.sh", "files": {"grade.sh": grader}}
    prompt = f"Write 6 * 7 to `answer` ({id})."
    return {"name": "file_tasks", "id": id, "prompt": prompt, "grader": grader, **keys}


ROWS = [
    task("sum", solution={"files": {"answer": "42"}}),
    task("broken-grader", "#!/bin/sh\nexit 1"),
    task("broken-sandbox", setup="exit 1"),
]
QUESTION = {"name": "answer", "prompt": "What is 6 * 7?", "answer": "42"}


def write_config(directory, rows=ROWS, **keys):
    (directory / "rows.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    families = [{"name": "file_tasks", "sandbox": {"provider": "native"}}, {"name": "answer"}]
    config = {
        "tasks": [{**family, "log_dir": str(directory / "runs"), **keys} for family in families],
        "run": {"dataset": "rows.jsonl", "retries": 0},
    }
    (directory / "unirun.yaml").write_text(json.dumps(config))
    return directory / "unirun.yaml"


def wait_for(condition, what):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)


def is_idle(client):
    health = client.health()
    return health["running"] == health["waiting"] == health["sessions"] == 0
