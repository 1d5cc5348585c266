"""Harbor tasks, with steps, skills and sidecars."""

from __future__ import annotations

from functools import partial

from cases.bench import Bench, Cases, Json, write_directories
from sidecars import write_task
from workloads import GRADE_COMMAND, PROMPT

TEST = f"#!/bin/sh\n{GRADE_COMMAND}; echo $(($? == 0)) > /logs/verifier/reward.txt"
TASK = {"task.toml": "", "instruction.md": PROMPT, "tests/test.sh": TEST}


def settings_for(bench: Bench, provider: str, count: int, content: dict[str, str]) -> Json:
    sandbox = {"provider": provider, "image": bench.image}
    return write_directories(bench, count, content) | {"name": "harbor", "sandbox": sandbox}


def tasks(provider: str, bench: Bench, count: int) -> list[str]:
    return [*bench.run(settings_for(bench, provider, count, TASK), ()), "--no-network"]


def steps(bench: Bench, count: int) -> list[str]:
    content = {f"steps/s{index}/instruction.md": PROMPT for index in range(count)}
    content["task.toml"] = "".join(f'[[steps]]\nname = "s{index}"\n' for index in range(count))
    content["tests/test.sh"] = TEST
    return [*bench.run(settings_for(bench, "native", 1, content), ()), "--no-network"]


def skills(bench: Bench, count: int) -> list[str]:
    write = r"printf -- '---\nname: s%s\ndescription: A skill.\n---\n' $n > /skills/s$n/SKILL.md"
    setup = f"for n in $(seq {count}); do mkdir -p /skills/s$n; {write}; done"
    content = TASK | {"task.toml": '[environment]\nskills_dir = "/skills"\n'}
    settings = settings_for(bench, "native", 1, content) | {"setup": setup}
    return [*bench.run(settings, ()), "--no-network"]


def sidecar(bench: Bench, count: int) -> list[str]:
    write_task(bench.directory / "task", bench.image)
    settings = {"name": "harbor", "agent": "oracle", "run": {"dataset": "task"}}
    return [*bench.run(settings, ()), f"--samples={count}"]


CASES: Cases = {
    "`harbor` on `docker`, episodes": (partial(tasks, "docker"), 8),
    "`harbor` on `native`, episodes": (partial(tasks, "native"), 80),
    "`harbor` with a sidecar on `native`, episodes": (sidecar, 20),
    "One `harbor` episode, steps": (steps, 20),
    "One `harbor` episode, skills": (skills, 90),
}
