"""Arguments: a driver's source, a file, the name of a function in it, and the driver's own."""

import importlib.machinery
import os
import sys
import types


def start(source: str, path: str, name: str, *arguments: str) -> None:
    with os.fdopen(os.dup(1), "w", encoding="utf-8") as out:
        os.dup2(2, 1)
        # The driver's imports come first, so that no file of the operator's can shadow them.
        sys.path.pop(0)
        driver = types.ModuleType("driver")
        exec(compile(source, "<unirun>", "exec"), vars(driver))  # noqa: S102

        sys.path.insert(0, os.path.dirname(os.path.abspath(path)))
        module = sys.modules["unirun_user"] = types.ModuleType("unirun_user")
        module.__file__ = path
        importlib.machinery.SourceFileLoader(module.__name__, path).exec_module(module)
        if not callable(getattr(module, name, None)):
            sys.exit(f"{path} has no function `{name}`; name one as {path}:function")
        driver.main(getattr(module, name), out, *arguments)


start(*sys.argv[1:])
