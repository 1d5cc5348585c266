"""Runs tests.py against the functions in solution.py, which live in another process.

Only plain values come back, so nothing that the submission does can make a test pass but a right
answer. The child is forked before the tests are read, and runs nothing until they are off the disk.
From then on this process imports nothing, as the child could have planted the module.
"""

import _signal  # type: ignore[import-not-found]
import io
import marshal
import os
import sys

# Importing `pickle` itself would take longer than most tests.
from _pickle import Unpickler, dumps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SCALARS = (bool, int, float, complex, str, bytes)
CONTAINERS = (list, tuple, set, frozenset)


def plain(value: object) -> "Any":
    """The value in built-in types alone: a Counter as a dict, a Fraction as an equal float.

    An iterator becomes a list that starts with StopIteration. Any other object, such as a regex
    match, keeps only its truth.
    """
    if value is None or type(value) in SCALARS:
        return value
    if isinstance(value, dict):
        return {plain(key): plain(item) for key, item in value.items()}
    for container in CONTAINERS:
        if isinstance(value, container):
            return container(map(plain, value))
    for scalar in SCALARS:
        if isinstance(value, scalar):
            return scalar(value)  # type: ignore[arg-type]
    if hasattr(value, "__next__") or isinstance(value, (range, type({}.keys()), type({}.values()))):
        return [StopIteration, *map(plain, value)]  # type: ignore[call-overload]
    if hasattr(value, "tolist"):
        converted = value.tolist()
        if type(converted) is not type(value):
            return plain(converted)
    if hasattr(value, "__float__") and float(value) == value:
        return float(value)
    return ... if value else None


def revived(value: "Any") -> object:
    """Makes iterators again, as no list is equal to one."""
    if type(value) is list and value and value[0] is StopIteration:
        return map(revived, value[1:])
    if type(value) in (list, tuple):
        return type(value)(map(revived, value))
    if type(value) is dict:
        return {key: revived(item) for key, item in value.items()}
    return value


class CallUnpickler(Unpickler):
    """Makes the objects that tests pass from the submission's own classes."""

    def find_class(self, module: str, name: str) -> type:
        found: type = super().find_class("solution" if module == "setup" else module, name)
        return found


def serve(calls: io.BufferedReader, answers: io.BufferedWriter) -> None:
    os.dup2(2, 1)
    calls.peek(1)
    sys.path[0] = sys.argv[1]
    submission = __import__("solution")
    while True:
        name, args, kwargs = CallUnpickler(calls).load()
        answers.write(marshal.dumps(plain(getattr(submission, name)(*args, **kwargs))))
        answers.flush()


def take_own_files() -> "dict[str, str]":
    """Reads and deletes the grader's files, and closes this process's memory to the child."""
    directory = os.path.dirname(os.path.abspath(__file__))
    sources = {}
    for name in ("grade.py", "setup.py", "tests.py"):
        with open(os.path.join(directory, name), encoding="utf-8") as file:
            sources[name] = file.read()
        os.remove(file.name)
    import ctypes

    pr_set_dumpable = 4
    if ctypes.CDLL(None).prctl(pr_set_dumpable, ctypes.c_ulong(0)):
        raise OSError("cannot make the grader non-dumpable")
    return sources


def end_imports(sources: "list[str]") -> None:
    """Loads the modules that the sources import anywhere, and refuses any other from now on."""
    for line in "\n".join(sources).splitlines():
        if line.lstrip().startswith(("import ", "from ")):
            try:
                exec(line.strip(), {})  # noqa: S102
            except (ImportError, SyntaxError):
                pass
    in_memory = ("BuiltinImporter", "FrozenImporter")
    sys.meta_path[:] = [it for it in sys.meta_path if getattr(it, "__name__", "") in in_memory]
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)


def main() -> None:
    (calls_in, calls_out), (answers_in, answers_out) = os.pipe(), os.pipe()
    child = os.fork()
    if child == 0:
        try:
            os.close(calls_out)
            serve(open(calls_in, "rb"), open(answers_out, "wb"))  # noqa: SIM115
        except BaseException:  # noqa: BLE001
            sys.excepthook(*sys.exc_info())
        finally:
            os._exit(0)
    os.close(calls_in)
    os.close(answers_out)
    calls, answers = open(calls_out, "wb"), open(answers_in, "rb")  # noqa: SIM115

    def stand_in(name: str) -> object:
        def call(*args: object, **kwargs: object) -> object:
            calls.write(dumps((name, args, kwargs)))
            calls.flush()
            return revived(marshal.load(answers))

        return call

    sources = take_own_files()
    # The set-up's classes must be found by name when their objects are sent.
    scope = sys.modules["setup"] = type(sys)("setup")
    exec(sources["setup.py"], vars(scope))  # noqa: S102
    vars(scope).update({name: stand_in(name) for name in os.environ["FUNCTIONS"].split()})
    tests = compile(sources["tests.py"], "tests.py", "exec")
    end_imports([sources["setup.py"], sources["tests.py"]])
    try:
        exec(tests, vars(scope))  # noqa: S102
        verdict = '{"reward": 1}'
    except Exception as failure:  # noqa: BLE001
        verdict = f'{{"reward": 0, "failure": "{type(failure).__name__}"}}'
    os.kill(child, 9)
    print(verdict, flush=True)
    os._exit(0)


if __name__ == "__main__":
    main()
