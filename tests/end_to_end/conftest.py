import shutil
from contextlib import ExitStack

import pytest

from fleettrust.server.broker.mosquitto.installation import running_mosquitto
from tests.support.commands import run
from tests.support.rig import Rig


@pytest.fixture(params=["embedded", "mosquitto"])
def either_broker(request, tmp_path):
    """A live rig on each broker in turn."""
    if request.param == "embedded":
        yield request.getfixturevalue("live")
        return
    if not shutil.which("mosquitto", path="/usr/sbin:/usr/local/sbin") and not shutil.which("mosquitto"):
        pytest.skip("Mosquitto is not installed")
    run("init", "--broker", "mosquitto", "--mqtt-port", 0, "--home", tmp_path / "home")
    with ExitStack() as stack:
        rig = stack.enter_context(Rig(tmp_path / "home"))
        stack.enter_context(running_mosquitto(rig.deployment.home.mosquitto))
        stack.enter_context(rig.serving())
        yield rig
