"""The scripts in ``examples``."""

import runpy

import pytest

from tests.support import REPOSITORY_ROOT

EXAMPLE_PATHS = sorted((REPOSITORY_ROOT / "examples").glob("*.py"))


@pytest.mark.parametrize("example_path", EXAMPLE_PATHS, ids=lambda path: path.stem)
def test_example_reduces_its_loss(example_path):
    losses = runpy.run_path(str(example_path))["losses"]
    assert losses[-1] < 0.8 * losses[0]
