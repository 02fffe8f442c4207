import numpy as np
import pytest

from fleettrust import TrustModel
from fleettrust.scoring import prior
from fleettrust.scoring.markov import STATES


@pytest.fixture(scope="session")
def default_model(tmp_path_factory):
    """The default model for a base, by name."""
    cache = tmp_path_factory.mktemp("models")
    return lambda base="xgboost": TrustModel.default(base=base, cache_dir=cache)


@pytest.fixture(scope="session")
def model(default_model):
    return default_model()


@pytest.fixture
def rng():
    return np.random.default_rng(11)


@pytest.fixture
def devices(rng):
    """Draws rows over each feature's whole range."""
    return lambda count: prior.devices(rng.integers(0, STATES, count), rng)
