"""Replies to each JSON line with math-verify's verdict, or with an error as a JSON string."""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib
import json
import logging
import operator
import re
import resource
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

math_verify = importlib.import_module("math_verify")
sympy = importlib.import_module("sympy")
sympy_parser = importlib.import_module("sympy.parsing.sympy_parser")
# SymPy imports these on first use, and the imports evaluate text, which `main` will forbid.
importlib.import_module("sympy.abc")
importlib.import_module("sympy.physics.units")

# math-verify's own limit for each step, but in CPU time, so that load can't fail a right answer.
STEP_SECONDS = 5
MEMORY_BYTES = 2 << 30
# Below this size, math-verify's rounding to six places can make different numbers equal.
SMALL = 1e-3
SMALL_TOLERANCE = 0.01
NUMBER_WITH_BASE = re.compile(r"[0-9A-F]+_\{?(\d+)\}?")
# It generates code from nothing but the number of a polynomial's variables.
POLYNOMIAL_MODULE = "sympy.polys.monomials"

CONSTRUCTORS = {name: getattr(sympy, name) for name in ("Integer", "Float", "Add", "Mul", "Pow")}
OPERATORS: dict[type, Callable[..., Any]] = {ast.USub: operator.neg, ast.UAdd: operator.pos}


def build(node: ast.AST) -> Any:
    """Builds the value of a syntax tree that has only numbers and arithmetic."""
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.UnaryOp):
        return OPERATORS[type(node.op)](build(node.operand))
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.FloorDiv):
        return build(node.left) // build(node.right)
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        options = {str(it.arg): build(it.value) for it in node.keywords}
        return CONSTRUCTORS[node.func.id](*map(build, node.args), **options)
    raise ValueError("the text is not arithmetic")


def parse_arithmetic(text: str, *_: Any, evaluate: bool = True, **__: Any) -> Any:
    """Replaces SymPy's `parse_expr`, which evaluates its text as Python."""
    if not re.fullmatch(r"[-+*/()\d\s.eE]+", text):
        raise ValueError("the text is not arithmetic")
    source = sympy_parser.stringify_expr(text, {}, {}, (sympy_parser.auto_number,))
    value = build(sympy_parser.evaluateFalse(source).body)
    return value.doit() if evaluate else value


def refuse_generated_code(event: str, _: tuple[Any, ...]) -> None:
    """Lets `exec` and `eval` be called only by modules that put no text of a reply in their code.

    SymPy also generates code from expressions, whose symbols a reply can name. It takes this
    exception as a reason to use another method.
    """
    if event == "exec":
        caller = sys._getframe(1).f_globals.get("__name__", "")
        is_standard = caller.partition(".")[0] in sys.stdlib_module_names
        if not is_standard and caller != POLYNOMIAL_MODULE:
            raise NotImplementedError("generated code is not run")


def time_out(*_: object) -> None:
    raise math_verify.errors.TimeoutException


@contextlib.contextmanager
def time_limit() -> Iterator[None]:
    signal.setitimer(signal.ITIMER_PROF, STEP_SECONDS, STEP_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def parse(text: str) -> Any:
    """Returns the value, if there is one, and then its text."""
    with time_limit():
        return math_verify.parse(text, parsing_timeout=None)


@functools.lru_cache(maxsize=4096)
def parse_answer(answer: str) -> Any:
    parsed = parse(f"\\boxed{{{answer}}}")
    if not parsed:
        raise ValueError(f"math-verify can't read the answer {answer!r}")
    return parsed


def differ_in_base(expected: Any, given: Any) -> bool:
    """math-verify ignores the subscript of a number such as `52_8`."""
    wanted, found = (NUMBER_WITH_BASE.fullmatch(str(it[-1])) for it in (expected, given))
    if wanted is None or not isinstance(given[0], sympy.Integer):
        return False
    return str(given[-1]).isdigit() or (found is not None and found[1] != wanted[1])


def differ_when_small(expected: Any, given: Any) -> bool:
    values = (expected[0], given[0])
    if not all(isinstance(it, sympy.Expr) and it.is_number for it in values):
        return False
    if not any(isinstance(it, sympy.Float) for it in values):
        return False
    wanted, found = (complex(it.doit()) for it in values)
    return abs(wanted) < SMALL and abs(wanted - found) > SMALL_TOLERANCE * abs(wanted)


def is_equal(expected: Any, given: Any) -> bool:
    with time_limit():
        if not math_verify.verify(expected, given, timeout_seconds=None):
            return False
        return not differ_in_base(expected, given) and not differ_when_small(expected, given)


def score(reply: str, answers: list[str]) -> dict[str, Any]:
    expected = [parse_answer(answer) for answer in answers]
    given = parse(reply)
    extracted = given[-1][:500] if given and isinstance(given[-1], str) else None
    return {"reward": float(any(is_equal(it, given) for it in expected)), "extracted": extracted}


def main() -> None:
    logging.disable()
    warnings.simplefilter("ignore")
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    signal.signal(signal.SIGPROF, time_out)
    for module in (sympy_parser, math_verify.parser):
        vars(module)["parse_expr"] = parse_arithmetic
    sys.addaudithook(refuse_generated_code)
    # math-verify hides every exception, so a broken installation would score all replies 0.
    for reply in ("The answer is 2/4.", r"\boxed{\frac{2}{4}}"):
        if not score(reply, ["0.5"])["reward"]:
            sys.exit(f"math-verify is installed, but does not accept {reply!r} for 0.5")
    print("ready", flush=True)
    for line in sys.stdin.buffer:
        try:
            result: object = score(**json.loads(line))
        except Exception as error:  # noqa: BLE001
            result = repr(error)[:1000]
        print(json.dumps(result), flush=True)


main()
