"""An OpenEnv environment, and a session factory for OpenEnv's harnesses.

An episode that ends in an error has the reward None, which OpenEnv treats as unscored.
"""

from typing import TYPE_CHECKING

from ._lazy import lazy_attributes

if TYPE_CHECKING:
    from ._openenv import (
        SessionFactory,
        UnirunAction,
        UnirunEnvironment,
        UnirunObservation,
        create_app,
    )

__all__ = ["SessionFactory", "UnirunAction", "UnirunEnvironment", "UnirunObservation", "create_app"]
__getattr__ = lazy_attributes("._openenv", __all__)
