"""Finds the unirun binary."""

from __future__ import annotations

import contextlib
import os
import shutil
from pathlib import Path

from ._errors import UnirunError


def find_binary() -> str:
    """Returns `$UNIRUN`, else the binary that was installed with this package, else one on PATH."""
    if named := os.environ.get("UNIRUN"):
        if found := shutil.which(named):
            return found
        raise UnirunError(f"UNIRUN is set to {named!r}, which is not an executable file")
    for candidate in [*_installed_paths(), "unirun"]:
        if found := shutil.which(candidate):
            return os.path.abspath(found)
    raise UnirunError(
        "the unirun binary was not found; install the wheel, or set UNIRUN to the binary's path"
    )


def _installed_paths() -> list[str]:
    # This import takes longer than the rest of the package, and only this function needs it.
    from importlib import metadata

    # `pip install --target` puts scripts here, and records another path.
    paths = [str(Path(__file__).parent.parent / "bin" / "unirun")]
    with contextlib.suppress(metadata.PackageNotFoundError):
        files = metadata.files("unirun") or []
        paths += [str(file.locate()) for file in files if file.name == "unirun"]
    return paths
