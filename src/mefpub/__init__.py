"""Deliver MEFs exactly once, and prove that no transaction is missing or doubled.

The public API is the names in `__all__` here, in `mefpub.backend` and in `mefpub.testing`.
"""

import importlib
import logging
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mefpub.config.load import load_config, make_config
    from mefpub.publish.publishing import publish_spool
    from mefpub.publish.upkeep import purge_target, reconcile_target
    from mefpub.target.opening import open_target

__all__ = ["load_config", "make_config", "open_target", "publish_spool", "purge_target", "reconcile_target"]

_HOMES = {
    "config.load": ("load_config", "make_config"),
    "publish.publishing": ("publish_spool",),
    "publish.upkeep": ("purge_target", "reconcile_target"),
    "target.opening": ("open_target",),
}

logging.getLogger(__name__).addHandler(logging.NullHandler())

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
