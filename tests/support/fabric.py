"""Fixtures for a real local Fabric network, which skip unless FABRIC_BIN is set, and for the gRPC double.

Import them into a conftest.py, with `fabric_network` beside `fabric`.
"""

import os
import time

import pytest

from fleettrust.errors import Unreachable
from fleettrust.ledger.fabric.local.network import LocalNetwork
from tests.support.fabric_double import FabricDouble


class KillableNetwork(LocalNetwork):
    def kill(self, name):
        """SIGKILL the "peer", "orderer" or "chaincode". `start(name)` brings it back."""
        self.service(name).stop(patience=0)


@pytest.fixture(scope="session")
def fabric_network(tmp_path_factory):
    if not os.environ.get("FABRIC_BIN"):
        pytest.skip("set FABRIC_BIN to Fabric's programs")
    network = KillableNetwork(tmp_path_factory.mktemp("fabric"))
    yield network
    network.down()


@pytest.fixture
def fabric(fabric_network):
    """The session's network, with every part running. Give each test an origin of its own."""
    fabric_network.up()
    return fabric_network


@pytest.fixture
def fabric_double(tmp_path_factory):
    double = FabricDouble(tmp_path_factory.mktemp("double"))
    double.start()
    yield double
    double.stop()


def once_reachable(call, seconds=60):
    deadline = time.monotonic() + seconds
    while True:
        try:
            return call()
        except Unreachable:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)
