"""Describes a tool with a signature and a docstring, from which transformers makes its schema."""

from __future__ import annotations

import inspect
import json
import keyword
import re
from collections.abc import Awaitable, Callable
from types import GenericAlias
from typing import Any, Literal

from ._types import Json

TYPES = {
    "string": str,
    "integer": int,
    "number": float,
    "boolean": bool,
    "array": list,
    "object": dict,
}
# transformers reads these as markup, wherever they are in a docstring.
MARKUP = re.compile(r"(Args|Returns|Raises|(?i:\(choices)):")


def as_method(
    tool: Json, call: Callable[[Any, str, Json], Awaitable[str]]
) -> Callable[..., Awaitable[str]]:
    """Returns a method that passes its instance, the tool's name and its arguments to `call`.

    `tool` is in the Chat Completions format.
    """
    function = tool["function"]
    properties = function["parameters"].get("properties", {})
    required = function["parameters"].get("required", [])
    originals = _python_names(list(properties))

    # It accepts any arguments, because the session tells the model what is wrong with them.
    async def method(self: Any, /, **arguments: Any) -> str:
        renamed = {originals.get(name, name): value for name, value in arguments.items()}
        return await call(self, function["name"], renamed)

    parameters, lines = [], [_escape(function["description"] or function["name"]), "", "Args:"]
    for name, original in originals.items():
        schema = dict(properties[original]) if isinstance(properties[original], dict) else {}
        description = schema.pop("description", "")
        hint, is_exact = _type_hint(schema)
        if not is_exact:
            description += f" JSON Schema: {json.dumps(schema, ensure_ascii=False)}"
        lines.append(f"    {name}: {_escape(' '.join(description.split()) or name)}")
        default = inspect.Parameter.empty if original in required else None
        parameters.append(
            inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=hint
            )
        )

    receiver = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    method.__signature__ = inspect.Signature([receiver, *parameters])  # type: ignore[attr-defined]
    method.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    method.__name__ = function["name"]
    method.__doc__ = "\n".join(lines)
    return method


def _escape(text: str) -> str:
    return MARKUP.sub(r"\1 :", text)


def _python_names(names: list[str]) -> dict[str, str]:
    """Maps a name that Python allows for a parameter to each of `names`, in their order."""
    originals: dict[str, str] = {}
    for original in names:
        name = re.sub(r"\W|^(?=\d)|^$", "_", original, flags=re.ASCII)
        while (
            keyword.iskeyword(name)
            or name == "self"
            or name in originals
            or (name != original and name in names)
        ):
            name += "_"
        originals[name] = original
    return originals


def _type_hint(schema: Json) -> tuple[Any, bool]:
    """Returns the closest type hint, and whether it says all that the schema does."""
    kind = schema.get("type")
    if not isinstance(kind, str) or kind not in TYPES:
        return Any, not schema
    choices, items = schema.get("enum"), schema.get("items")
    if kind in ("string", "integer") and choices and all(type(c) is TYPES[kind] for c in choices):
        return Literal[tuple(choices)], schema.keys() == {"type", "enum"}
    if kind == "array" and isinstance(items, dict):
        item, is_exact = _type_hint(items)
        return GenericAlias(list, item), is_exact and schema.keys() == {"type", "items"}
    return TYPES[kind], schema.keys() == {"type"}
