"""What the demo graders share. Submitted code runs only in a child, and gets only inputs.

Running a submission deletes the grader's folder, so try a grader by hand only on a copy.
No module can be imported after that, so import all that a grader needs at its top.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from importlib.machinery import BuiltinImporter, FrozenImporter
from pathlib import Path

WORKSPACE = Path(sys.argv[1]).resolve()
PYTHON = (sys.executable, "-I", "-X", "utf8")
MAX_BYTES = 1 << 20
TIMEOUT_SECONDS = 2
# Caps a child's output (in 512-byte blocks) and its memory (in KiB).
_LIMITED = ("sh", "-c", f'ulimit -f {MAX_BYTES // 512}; ulimit -v 262144; exec "$@"', "sh")
_CALLER = """
import json, sys
inputs, out, sys.stdout = json.load(sys.stdin), sys.stdout, sys.stderr
sys.path.append(".")
function = getattr(__import__("submission"), sys.argv[1])
print(json.dumps([function(*args) for args in inputs]), file=out, flush=True)
"""


def read(name: str) -> str:
    """A workspace file's text; empty unless it is small, regular, UTF-8 and behind no link."""
    path = WORKSPACE / name
    with contextlib.suppress(OSError, UnicodeError):
        if Path(os.path.realpath(path)) == path and path.is_file():
            return path.read_text("utf-8") if path.stat().st_size <= MAX_BYTES else ""
    return ""


def parse(text: str) -> object:
    """The JSON value in `text`, or None."""
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)
    return None


class _NoImports:
    """An import hook that refuses modules on the disk, since a submission may have planted it."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        raise ImportError(f"import {name} before running a submission", name=name)


@functools.cache
def _hide_grader() -> None:
    """Put our memory, stdout, files and imports out of reach of children, who run as our user."""
    sys.meta_path[:] = [BuiltinImporter, FrozenImporter, _NoImports]
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    pr_set_dumpable = 4
    if sys.platform == "linux" and ctypes.CDLL(None).prctl(pr_set_dumpable, ctypes.c_ulong(0)):
        raise OSError("cannot make the grader non-dumpable")
    folder = Path(__file__).resolve().parent
    # In a dataset this file lies apart from the entrypoint; only a run's copy has them together.
    if folder == Path(sys.argv[0]).resolve().parent:
        shutil.rmtree(folder, ignore_errors=True)
        if any(folder.glob("*")):
            raise OSError(f"cannot delete the grader's files in {folder}")


def run(argv: Sequence[str], files: Mapping[str, str], stdin: str = "") -> str:
    """The stdout of `argv`, run in a new folder holding only `files`; empty if it fails."""
    _hide_grader()
    with contextlib.ExitStack() as stack:
        folder = tempfile.mkdtemp()
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        for name, text in files.items():
            Path(folder, name).write_text(text, "utf-8")
        # A file, unlike a pipe, never makes us wait for a process left in the background.
        out = stack.enter_context(tempfile.TemporaryFile())
        with subprocess.Popen(
            [*_LIMITED, *argv],
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=out,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ) as child:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.communicate(stdin.encode(), TIMEOUT_SECONDS)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
        out.seek(0)
        return out.read(MAX_BYTES).decode(errors="replace") if child.returncode == 0 else ""


def returns(source: str, function: str, cases: Sequence[tuple[Sequence[object], object]]) -> bool:
    """Whether `function` in `source` gets every (arguments, expected JSON value) case right."""
    inputs = json.dumps([args for args, _ in cases])
    output = run([*PYTHON, "-c", _CALLER, function], {"submission.py": source}, inputs)
    return parse(output) == [expected for _, expected in cases]


def report(results: Mapping[str, bool]) -> None:
    """Print the share of the named results that passed as the reward."""
    failed = [name for name, passed in results.items() if not passed]
    print(json.dumps({"reward": (len(results) - len(failed)) / len(results), "failed": failed}))
