"""A skyrl-gym environment that runs each sample in a session.

SkyRL can't mask a sample, so an episode that ends in an error raises `UnirunError`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._client import Client
from ._lazy import lazy_attributes

if TYPE_CHECKING:
    from ._skyrl import UnirunEnv

__all__ = ["UnirunEnv", "register"]
__getattr__ = lazy_attributes("._skyrl", ["UnirunEnv"])


def register(client: Client | None = None, *, id: str = "unirun") -> None:
    """Registers the environment for samples whose `env_class` is `id`."""
    import skyrl_gym

    skyrl_gym.register(id, entry_point="unirun.skyrl:UnirunEnv", kwargs={"client": client})
