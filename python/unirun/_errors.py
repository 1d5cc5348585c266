"""The package's exceptions."""

from __future__ import annotations


class UnirunError(RuntimeError):
    """The base of every exception that this package raises."""


class Unavailable(UnirunError):
    """The service can't be reached, or its reply was cut. The request may have run."""


class ApiError(UnirunError):
    """The service rejected a request."""

    def __init__(self, status: int, code: str, message: str) -> None:
        # Passing every argument on lets the exception be pickled, as process pools do.
        super().__init__(status, code, message)
        self.status = status
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"unirun serve answered {self.status} ({self.code}): {self.message}"
