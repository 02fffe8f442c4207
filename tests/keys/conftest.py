from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.hardware import puf, softhsm, tpm, tpm_maker

__all__ = ["puf", "softhsm", "tpm", "tpm_maker"]


@pytest.fixture
def crash_before():
    """Expect the block to die just before a file of the given name would appear."""

    @contextmanager
    def crashing(name):
        replace = Path.replace

        def replace_or_die(source, target):
            if target.name == name:
                raise KeyboardInterrupt
            return replace(source, target)

        with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
            patch.setattr(Path, "replace", replace_or_die)
            yield

    return crashing
