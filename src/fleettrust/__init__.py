"""Decides which IoT devices may use an MQTT network, keeps deciding, and proves each decision."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fleettrust.errors import FleettrustError

if TYPE_CHECKING:
    from fleettrust.scoring.regressor import FewShotRegressor
    from fleettrust.scoring.trust import TrustModel

__all__ = ["FewShotRegressor", "FleettrustError", "TrustModel"]

# Loaded on first use, so that the device agent and `--help` never pay for the ML libraries.
_LAZY = {"FewShotRegressor": "fleettrust.scoring.regressor", "TrustModel": "fleettrust.scoring.trust"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)
