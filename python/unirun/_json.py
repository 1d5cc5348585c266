"""Encodes requests and decodes replies."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import Any

from ._connection import Reply
from ._errors import ApiError, Unavailable
from ._types import Json


def _plain(value: Any) -> Any:
    # Rows from trainers hold NumPy arrays and scalars, tensors, and lazy mappings.
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"a value of type {type(value).__name__} can't be sent to unirun as JSON")


to_text = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_plain).encode


def encode(fields: Json) -> bytes:
    """Leaves out the fields that are None."""
    text = to_text({name: value for name, value in fields.items() if value is not None})
    # A model can write half of a surrogate pair, which the service would reject.
    return text.encode(errors="replace")


def decode(data: bytes) -> Json:
    try:
        value = json.loads(data)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise Unavailable(f"the reply is not from unirun serve, or was cut: {data[:200]!r}")
    return value


def check(reply: Reply) -> bytes:
    """Returns the body of a successful reply, and raises for any other."""
    if reply.status < 300:
        return reply.body
    try:
        error = json.loads(reply.body)["error"]
        code, message = error["code"], error["message"]
    except (ValueError, LookupError, TypeError):
        # A proxy answered, perhaps after it had passed the request on.
        raise Unavailable(
            f"the reply ({reply.status}) is not from unirun serve: {reply.body[:200]!r}"
        ) from None
    raise ApiError(reply.status, code, message)
