"""The families that people train on: answers, math, code and SWE."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Iterator
from functools import partial

from cases.bench import Bench, Cases, Json

REPOSITORY = """export GIT_{AUTHOR,COMMITTER}_{NAME=a,EMAIL=a@localhost,DATE=2020-01-01T00:00:00Z}
git init -q && echo 41 > answer && git add . && git commit -qm base"""
PATCH = "diff --git a/answer b/answer\n--- a/answer\n+++ b/answer\n@@ -1 +1 @@\n-41\n+42\n"
TEST_PATCH = "diff --git a/t b/t\nnew file mode 100644\n--- /dev/null\n+++ b/t\n@@ -0,0 +1 @@\n+t\n"
EVALUATION = """set -x
: '>>>>> Start Test Output'
grep -q 42 answer && echo PASSED t
: '>>>>> End Test Output'
"""


def answers(bench: Bench, count: int) -> list[str]:
    tasks = ({"prompt": f"Twice {index}?", "answer": str(2 * index)} for index in range(count))
    return bench.run({"name": "answer", "agent": "oracle"}, tasks)


def math_rows(count: int) -> Iterator[Json]:
    """Every other solution differs from its answer in form, and so needs math-verify."""
    for index in range(1, count + 1):
        solution = rf"\sqrt{{{index * index}}}" if index % 2 else str(index)
        yield {"prompt": "How many?", "answer": str(index), "solution": rf"\boxed{{{solution}}}"}


def math(bench: Bench, count: int) -> list[str]:
    return bench.run({"name": "answer", "scorer": "math", "agent": "oracle"}, math_rows(count))


def code_row(language: str, cases: int) -> Json:
    solutions = {
        "python": "print(2 * int(input()))",
        "cpp": '#include <cstdio>\nint main() { int n; scanf("%d", &n); printf("%d", 2 * n); }',
    }
    pairs = [{"input": f"{index}\n", "output": f"{2 * index}\n"} for index in range(cases)]
    row = {"question": "Double it.", "cases": pairs}
    return row | {"language": language, "solution": solutions[language]}


def programs(language: str, bench: Bench, count: int) -> list[str]:
    return bench.run({"name": "code", "agent": "oracle"}, [code_row(language, 100)] * count)


def program_cases(bench: Bench, count: int) -> list[str]:
    return bench.run({"name": "code", "agent": "oracle"}, [code_row("python", count)])


def swe(bench: Bench, count: int) -> list[str]:
    (bench.directory / "repository").mkdir()
    script = ["bash", "-c", f"{REPOSITORY} && git rev-parse HEAD"]
    base = subprocess.check_output(script, cwd=bench.directory / "repository", text=True).strip()
    instance = {
        "repo": "a/b",
        "base_commit": base,
        "problem_statement": "Fix it.",
        "patch": PATCH,
        "test_patch": TEST_PATCH,
        "FAIL_TO_PASS": ["t"],
        "PASS_TO_PASS": [],
        "eval_script": EVALUATION,
        "log_parser": "parse_log_pytest",
    }
    settings = {"name": "swe_bench", "setup": REPOSITORY, "agent": "oracle"}
    sandbox = {"provider": "native", "image": bench.image}
    tasks = (instance | {"instance_id": f"a__b-{index}"} for index in range(count))
    return bench.run(settings | {"sandbox": sandbox, "grading_network": False}, tasks)


def r2e_row(index: int) -> Json:
    old = "".join(f"x{line} = {line}\n" for line in range(1000))
    change = {"old_file_content": old, "new_file_content": old.replace("x500", f"y{index}")}
    commit = {"file_diffs": [change | {"header": {"file": {"path": "a.py"}}}]}
    return {
        "repo_name": "a",
        "docker_image": f"a/a:{index}",
        "commit_hash": f"{index:040x}",
        "problem_statement": "[ISSUE]Fix it.[/ISSUE]",
        "expected_output_json": json.dumps({f"test_{test}": "PASSED" for test in range(100)}),
        "parsed_commit_content": json.dumps(commit),
    }


def prepare(kind: str, bench: Bench, count: int) -> list[str]:
    makers = {
        "math": lambda index: {"problem": "How many?", "solution": rf"So \boxed{{{index}}}."},
        "code": lambda _: code_row("python", 100),
        "r2e-gym": r2e_row,
    }
    bench.config({}, map(makers[kind], range(count)))
    source, out = bench.directory / "rows.jsonl", bench.directory / "prepared.jsonl"
    return ["prepare", kind, str(source), f"--out={out}"]


def keep_sound(bench: Bench, count: int) -> list[str]:
    tasks = ({"prompt": "How many?", "answer": str(index)} for index in range(count))
    out = bench.directory / "sound.jsonl"
    return ["verify-grader", *bench.config({"name": "answer"}, tasks), "--all", f"--out={out}"]


def select(bench: Bench, count: int) -> list[str]:
    subprocess.run([bench.unirun, *answers(bench, count)], capture_output=True, check=True)
    out = bench.directory / "selected.jsonl"
    return ["select", str(bench.directory / "out"), "--min-pass-rate=0.5", f"--out={out}"]


CASES: Cases = {
    "`answer`, episodes": (answers, 10_000),
    "`answer` with `scorer: math`, episodes": (math, 500),
    "`code` in Python, programs of 100 cases": (partial(programs, "python"), 20),
    "`code` in C++, programs of 100 cases": (partial(programs, "cpp"), 10),
    "One `code` episode, cases": (program_cases, 500),
    "`swe_bench` on `native`, episodes": (swe, 10),
    "`prepare math`, rows": (partial(prepare, "math"), 20_000),
    "`prepare code`, rows of 100 cases": (partial(prepare, "code"), 2000),
    "`prepare r2e-gym`, rows": (partial(prepare, "r2e-gym"), 500),
    "`verify-grader --out` on `answer`, rows": (keep_sound, 5000),
    "`select`, rows": (select, 5000),
}
