import os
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
