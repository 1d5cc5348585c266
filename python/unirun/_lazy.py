"""Lets an adapter be imported without its trainer."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any


def lazy_attributes(module: str, names: list[str]) -> Callable[[str], Any]:
    """Returns a module's `__getattr__`, which imports `names` from `module` on first use."""

    def find(name: str) -> Any:
        if name not in names:
            raise AttributeError(f"the module has no attribute {name!r}; it has {names}")
        return getattr(importlib.import_module(module, __package__), name)

    return find
