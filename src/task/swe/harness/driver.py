"""Loads the operator's copy of a set's harness. Arguments: the family, and the copy's directory.

It prints a description of the copy, and then answers each line of JSON on standard input:
{"row"} with the columns that `prepare` adds, and {"parser", "parts"} with the tests' statuses.
"""

from __future__ import annotations

import hashlib
import importlib
import importlib.metadata
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import types
from pathlib import Path
from typing import Any, Callable

Row = dict[str, Any]

# A submission writes the log, and can make a regular expression run for ever.
TIME_LIMIT_SECONDS = 300


class Refusal(Exception):
    """An error whose message is written for the user."""


class Harness:
    version: str | None
    files: list[Path]
    parsers: list[str]

    def columns(self, row: Row) -> Row:
        return {}

    def parse(self, parser: str, parts: list[str]) -> dict[str, str]:
        raise Refusal("this harness is not used to parse logs")

    def describe(self) -> Row:
        digest = hashlib.sha256()
        for file in self.files:
            digest.update(hashlib.sha256(file.read_bytes()).digest())
        return {"version": self.version, "digest": digest.hexdigest(), "parsers": self.parsers}


def require(root: Path, name: str, repository: str) -> Path:
    if not (root / name).exists():
        raise Refusal(f"it has no {name}; expected a checkout of {repository}")
    return root / name


def commit_of(root: Path) -> str | None:
    command = ["git", "--git-dir", str(root / ".git"), "rev-parse", "HEAD"]
    try:
        return subprocess.check_output(command, text=True).strip()
    except (OSError, subprocess.CalledProcessError):
        return None


def import_without_init(root: Path, name: str) -> Any:
    """Imports a module without running its packages, whose own imports may not be installed."""
    parts = name.split(".")
    for length in range(1, len(parts)):
        package = types.ModuleType(".".join(parts[:length]))
        package.__path__ = [str(root.joinpath(*parts[:length]))]
        sys.modules.setdefault(package.__name__, package)
    return importlib.import_module(name)


class RebenchV2(Harness):
    def __init__(self, root: Path) -> None:
        file = require(root, "lib/agent/log_parsers.py", "SWE-rebench/SWE-rebench-V2")
        module = import_without_init(root, "lib.agent.log_parsers")
        self.functions: dict[str, Callable[[str], dict[str, str]]] = {
            name: value
            for name, value in vars(module).items()
            if name.startswith("parse_") and callable(value)
        }
        self.functions.update(module.NAME_TO_PARSER)
        self.version = commit_of(root)
        self.files = sorted(file.parent.glob("*.py"))
        self.parsers = list(self.functions)

    def parse(self, parser: str, parts: list[str]) -> dict[str, str]:
        return self.functions[parser]("".join(parts))


class Gym(Harness):
    def __init__(self, root: Path) -> None:
        self.files = [
            require(root, f"swebench/harness/{name}.py", "SWE-Gym/SWE-Bench-Fork")
            for name in ["constants", "log_parsers"]
        ]
        constants = import_without_init(root, "swebench.harness.constants")
        self.specs = constants.MAP_REPO_VERSION_TO_SPECS
        self.functions = import_without_init(
            root, "swebench.harness.log_parsers"
        ).MAP_REPO_TO_PARSER
        self.version = commit_of(root)
        self.parsers = []

    def columns(self, row: Row) -> Row:
        repo, version = str(row.get("repo")).lower(), str(row.get("version"))
        spec = self.specs.get(repo, {}).get(version)
        if spec is None or repo not in self.functions:
            raise Refusal(f"the harness has no commands for `repo` {repo} at `version` {version}")
        config = {key: spec[key] for key in ["test_cmd", "install", "eval_commands"] if key in spec}
        return {"install_config": {**config, "log_parser": self.functions[repo].__name__}}


class Smith(Harness):
    def __init__(self, root: Path) -> None:
        try:
            profiles: Any = importlib.import_module("swesmith.profiles")
        except ImportError as error:
            advice = f"{root}/bin/pip install swesmith==0.0.9 swebench==4.1.0"
            raise Refusal(f"importing swesmith failed ({error}); run `{advice}`") from error
        profiles.RepoProfile.clone = self.refuse_clone
        self.registry = profiles.registry
        self.pytest_parser = profiles.python.PythonProfile.log_parser
        self.version = importlib.metadata.version("swesmith")
        self.files = sorted(Path(profiles.__file__).parent.glob("*.py"))
        self.parsers = list(self.registry.keys())

    @staticmethod
    def refuse_clone(*_: object) -> None:
        raise Refusal("the profile needs a clone of the repository to choose the tests")

    def columns(self, row: Row) -> Row:
        for key in ["instance_id", "FAIL_TO_PASS", "PASS_TO_PASS"]:
            if key not in row:
                raise Refusal(f"`{key}` is missing")
            if key != "instance_id" and isinstance(row[key], str):
                row[key] = json.loads(row[key])
        name = row.get("repo", row["instance_id"].rsplit(".", 1)[0])
        if name not in self.registry:
            raise Refusal(f"swesmith {self.version} has no profile for `repo` {name}")
        profile = self.registry.get(name)
        # The published images are for this processor, whichever the host has.
        profile.arch = "x86_64"
        language = type(profile).__module__.rsplit(".", 1)[-1]
        # Go's profiles search a clone for the files; the sandbox does that instead.
        failing, passing = ([], []) if language == "golang" else profile.get_test_files(row)
        command = profile.get_test_cmd(row)[0]
        if command.rstrip().endswith(" -k"):
            raise Refusal("the profile's test command ends in `-k` with no tests, so it can't run")
        is_built_in = type(profile).log_parser is self.pytest_parser
        columns = {
            "image": profile.image_name,
            "language": language,
            "test_cmd": command,
            "log_parser": "pytest_verbose" if is_built_in else name,
            "fail_to_pass_files": sorted(failing),
            "pass_to_pass_files": sorted(passing),
        }
        return {"profile": columns}

    def parse(self, parser: str, parts: list[str]) -> dict[str, str]:
        return dict(self.registry.get(parser).log_parser(parts[0]))


class Pro(Harness):
    def __init__(self, root: Path) -> None:
        self.root = root
        scripts = require(root, "run_scripts", "scaleapi/SWE-bench_Pro-os")
        self.version = commit_of(root)
        self.files = sorted(scripts.glob("*/parser.py"))
        self.parsers = [file.parent.name for file in self.files]

    def columns(self, row: Row) -> Row:
        name = row.get("instance_id")
        if name not in self.parsers:
            raise Refusal(f"the harness has no scripts for `instance_id` {name}")
        exports = []
        for kind in ["base_dockerfile", "instance_dockerfile"]:
            dockerfile = self.root / "dockerfiles" / kind / name / "Dockerfile"
            lines = [line.strip() for line in dockerfile.read_text().split("\n")]
            exports += ["export" + line[len("ENV") :] for line in lines if line.startswith("ENV")]
        run_script = self.root / "run_scripts" / name / "run_script.sh"
        return {"run_script": run_script.read_text(), "exports": exports}

    def parse(self, parser: str, parts: list[str]) -> dict[str, str]:
        script = str(self.root / "run_scripts" / parser / "parser.py")
        with tempfile.TemporaryDirectory() as directory:
            stdout, stderr, output = (Path(directory, name) for name in ["out", "err", "json"])
            stdout.write_text(parts[0])
            stderr.write_text("".join(parts[1:]))
            sys.argv = [script, str(stdout), str(stderr), str(output)]
            try:
                runpy.run_path(script, run_name="__main__")
            except SystemExit as end:
                if not output.exists():
                    raise Refusal(f"{script} exited with {end.code}") from end
            tests = json.loads(output.read_text())["tests"]
        # A test that is reported several times has passed if any report says so.
        tests.sort(key=lambda test: test["status"] == "PASSED")
        return {test["name"]: test["status"] for test in tests}


HARNESSES: dict[str, Callable[[Path], Harness]] = {
    "swe_rebench": RebenchV2,
    "swe_gym": Gym,
    "swe_smith": Smith,
    "swe_bench_pro": Pro,
}


def answer(harness: Harness, request: Row) -> object:
    if "row" in request:
        return harness.columns(request["row"])
    statuses = harness.parse(request["parser"], request["parts"])
    # Some parsers give a member of an enum in place of its text.
    return [[str(test), str(getattr(status, "value", status))] for test, status in statuses.items()]


def describe_error(error: Exception) -> Row:
    return {"error": str(error) if isinstance(error, Refusal) else repr(error)}


def main(family: str, directory: str) -> None:
    replies = os.fdopen(os.dup(1), "w", errors="replace")
    # What the maker's code prints must not become a reply.
    os.dup2(2, 1)

    def send(reply: Row) -> None:
        signal.alarm(0)
        print(json.dumps(reply, ensure_ascii=False), file=replies, flush=True)

    signal.alarm(TIME_LIMIT_SECONDS)
    try:
        harness = HARNESSES[family](Path(directory))
        send({"value": harness.describe()})
    except Exception as error:  # noqa: BLE001
        send(describe_error(error))
        return
    for line in sys.stdin:
        signal.alarm(TIME_LIMIT_SECONDS)
        try:
            send({"value": answer(harness, json.loads(line))})
        except Exception as error:  # noqa: BLE001
            send(describe_error(error))


main(*sys.argv[1:])
