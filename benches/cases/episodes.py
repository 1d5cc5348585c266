"""Episodes on each provider, with images, networks, tools and agents."""

from __future__ import annotations

from functools import partial

from cases.bench import GRADER, Bench, Cases, Json, rows
from workloads import PROMPT, SOLVE_COMMAND


def files(sandbox: Json, bench: Bench, count: int) -> list[str]:
    has_image = sandbox["provider"] == "docker" or sandbox.get("read_only") is False
    image = {"image": bench.image} if has_image else {}
    return bench.run({"sandbox": sandbox | image}, rows(count))


def local(bench: Bench, count: int) -> list[str]:
    grader = {"command": ["test", "-s", "answer"], "score": "exit_code"}
    tasks = (row | {"grader": grader} for row in rows(count))
    return bench.run({"sandbox": {"provider": "local"}, "agent": "oracle"}, tasks)


def turns(bench: Bench, count: int) -> list[str]:
    return bench.run({"max_turns": count + 1}, rows(1), calls=count)


def workspace(bench: Bench, count: int) -> list[str]:
    given = {f"src/{index % 100}/{index}.py": f"x = {index}\n" * 100 for index in range(count)}
    return bench.run({}, [{"prompt": PROMPT, "grader": GRADER, "files": given}])


def submission(bench: Bench, megabytes: int) -> list[str]:
    solution = {"command": f"head -c {megabytes}M /dev/urandom > large; {SOLVE_COMMAND}"}
    row = {"prompt": PROMPT, "grader": GRADER, "solution": solution}
    return bench.run({"agent": "oracle"}, [row])


def allow_list(bench: Bench, count: int) -> list[str]:
    sandbox = {"provider": "native", "image": bench.image, "network": {"allow": ["a.invalid"]}}
    return bench.run({"sandbox": sandbox}, rows(count))


def dockerfile(bench: Bench, count: int) -> list[str]:
    steps = "".join(f"RUN echo {index} > /{index}\n" for index in range(count))
    (bench.directory / "image").mkdir()
    (bench.directory / "image/Dockerfile").write_text(f"FROM {bench.image}\n{steps}")
    sandbox = {"provider": "native", "dockerfile": "image/Dockerfile"}
    return bench.run({"sandbox": sandbox}, rows(1))


def terminus(bench: Bench, count: int) -> list[str]:
    return bench.run({"agent": {"name": "terminus_2"}, "max_turns": count + 2}, rows(1), count)


def command_tool(bench: Bench, count: int) -> list[str]:
    parameters = {"type": "object", "properties": {"command": {"type": "string"}}}
    tool = {"name": "execute_bash", "description": "-", "parameters": parameters}
    agent = {"name": "react", "tools": [tool | {"command": SOLVE_COMMAND}, "submit"]}
    return bench.run({"agent": agent, "max_turns": count + 1}, rows(1), count)


def simulated_user(bench: Bench, count: int) -> list[str]:
    user = {"prompt": "Keep asking.", "max_turns": count}
    settings = {"name": "answer", "user": user, "max_turns": count + 1}
    command = bench.run(settings, [{"prompt": "Say it.", "answer": "Done."}], calls=0)
    return [*command, *(flag.replace("--", "--user-") for flag in bench.model(0))]


CASES: Cases = {
    "`run` on `native`, episodes": (partial(files, {"provider": "native"}), 200),
    "`run` on `native` with an image, episodes": (
        partial(files, {"provider": "native", "read_only": False}),
        200,
    ),
    "`run` on `local`, episodes": (local, 200),
    "`run` on `docker`, episodes": (partial(files, {"provider": "docker"}), 100),
    "`run` in fresh containers, episodes": (
        partial(files, {"provider": "docker", "reuse": False}),
        12,
    ),
    "`run` with an allow-list, episodes": (allow_list, 100),
    "A Dockerfile on `native`, steps": (dockerfile, 10),
    "One episode, turns": (turns, 50),
    "One episode, files": (workspace, 1000),
    "One episode, MB submitted": (submission, 20),
    "One episode of `terminus_2`, turns": (terminus, 20),
    "One episode with a command tool, turns": (command_tool, 50),
    "One episode with a simulated user, turns": (simulated_user, 20),
}
