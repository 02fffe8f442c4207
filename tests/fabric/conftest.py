from contextlib import ExitStack

import pytest

from fleettrust.ledger.fabric.client import FabricLedger
from tests.support.fabric import fabric, fabric_double, fabric_network
from tests.support.fabric_log import SyntheticLog

__all__ = ["fabric", "fabric_double", "fabric_network"]


@pytest.fixture
def log():
    return SyntheticLog()


@pytest.fixture
def connect(log):
    with ExitStack() as stack:
        yield lambda settings, origin=log.origin: stack.enter_context(FabricLedger(settings, origin))
