"""What the service returns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, TypeVar, Union

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Json = dict[str, Any]
# A task's id, a whole dataset row, or `{"id": ..., other keys}` to override keys of a known task.
Row = Union[str, Mapping[str, Any]]
Record = TypeVar("Record", bound="DataclassInstance")


def from_json(kind: type[Record], value: Json) -> Record:
    """Ignores unknown fields, so that a later version of the service can add some."""
    return kind(**{known.name: value[known.name] for known in fields(kind) if known.name in value})


@dataclass(frozen=True)
class Task:
    """A task of the service's dataset. `prompt` is a list of chat messages."""

    id: str
    family: str
    prompt: list[Json]
    labels: Json = field(default_factory=dict)


@dataclass(frozen=True)
class Observation:
    """A tool call's outcome. `observation` is the text to show the model, even if `is_error`."""

    observation: str
    done: bool
    is_error: bool = False


@dataclass(frozen=True)
class ExecResult:
    """A command's outcome."""

    exit_code: int
    stdout: str
    stderr: str
    timed_out: bool = False
    truncated: bool = False


@dataclass(frozen=True)
class EpisodeError:
    """Why an episode has no reward."""

    kind: str
    message: str

    def __str__(self) -> str:
        return f"{self.kind} error: {self.message}"


@dataclass(frozen=True)
class Result:
    """An episode's result. Either `reward` or `error` is None. `raw` has every field."""

    task_id: str
    valid: bool
    reward: float | None = None
    accuracy: float | None = None
    error: EpisodeError | None = None
    info: Json = field(default_factory=dict)
    stop_reason: str | None = None
    turns: int = 0
    session_id: str | None = None
    prompt_index: int = 0
    sample_index: int = 0
    folder: str | None = None
    warnings: list[str] = field(default_factory=list)
    raw: Json = field(default_factory=dict, repr=False)


def parse_result(line: Json) -> Result:
    error = from_json(EpisodeError, line["error"]) if line.get("error") else None
    return from_json(Result, {**line, "error": error, "raw": line})
