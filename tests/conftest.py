import functools
import itertools
import os
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public test vectors and data sets, which is not part of the repository."""
    folder = os.environ.get("FLEETTRUST_TEST_DATA")
    if not folder:
        pytest.skip("set FLEETTRUST_TEST_DATA to the folder of public test data")
    return Path(folder)


@pytest.fixture(autouse=True)
def _no_real_home(monkeypatch, tmp_path):
    """A test that forgets --home must not touch the deployment of whoever runs it."""
    monkeypatch.setenv("FLEETTRUST_HOME", str(tmp_path / "default-home"))
    monkeypatch.setenv("FLEETTRUST_DEVICE_HOME", str(tmp_path / "default-device"))


@pytest.fixture(scope="session")
def _new_home(tmp_path_factory):
    """Homes as `init` leaves them, made once a run, since copying one is much quicker."""
    from fleettrust.server.config import Config
    from fleettrust.server.setup import initialise

    @functools.cache
    def numbered(number):
        home = tmp_path_factory.mktemp(f"new-home-{number}")
        initialise(home, Config())
        return home

    return numbered


@pytest.fixture
def make_rig(tmp_path, _new_home):
    """Makes a `Rig` from sections of the configuration: make_rig(monitoring=Monitoring(...))."""
    from tests.support.rig import Rig

    numbers = itertools.count()

    def make(**sections):
        number = next(numbers)
        rig = stack.enter_context(Rig(shutil.copytree(_new_home(number), tmp_path / f"home-{number}")))
        if sections:
            rig.configure(**sections)
        return rig

    with ExitStack() as stack:
        yield make


@pytest.fixture
def rig(make_rig):
    return make_rig()


@pytest.fixture
def live(rig):
    """A `Rig` whose server really runs, with the embedded broker on a free loopback port."""
    with rig.serving():
        yield rig
