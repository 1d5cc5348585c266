"""A client for `unirun serve`, which runs agents' episodes in sandboxes and grades them.

The adapters for trainers are submodules, such as `unirun.openenv` and `unirun.skyrl`.
"""

from ._async_client import AsyncClient, AsyncSession
from ._client import Client, Session
from ._errors import ApiError, Unavailable, UnirunError
from ._service import Service, serve
from ._types import EpisodeError, ExecResult, Json, Observation, Result, Row, Task

__all__ = [
    "ApiError",
    "AsyncClient",
    "AsyncSession",
    "Client",
    "EpisodeError",
    "ExecResult",
    "Json",
    "Observation",
    "Result",
    "Row",
    "Service",
    "Session",
    "Task",
    "Unavailable",
    "UnirunError",
    "serve",
]
