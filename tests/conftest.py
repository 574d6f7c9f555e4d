import os

import pytest
import torch
from hypothesis import settings

from monai_ext.cases.phantoms import write_phantoms
from tests.support import load_bundle_task, train_bundle

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

SLOWEST_TEST_FILES = ("tests/test_emulator.py", "tests/commands/test_export.py")


def pytest_configure(config):
    config.option.loadscopereorder = False  # xdist would start the files that have the fewest tests last


def pytest_collection_modifyitems(items):
    """Start the slowest files first, so that no worker is still running one when the others have finished."""
    items.sort(key=lambda item: not item.nodeid.startswith(SLOWEST_TEST_FILES))


@pytest.fixture(scope="session", autouse=True)
def isolate_session(tmp_path_factory):
    """Give the session its own cache directory, and each parallel worker one thread."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    if "PYTEST_XDIST_WORKER" in os.environ:
        os.environ["OMP_NUM_THREADS"] = "1"
        torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def isolate_test(tmp_path, monkeypatch):
    """Give each test an empty working directory and the same seed."""
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def get_dataset_directory(tmp_path_factory):
    """A function that returns a bundle's generated data set of ten cases, which is not marked as the demo's."""

    def get_or_write_dataset(bundle):
        directory = tmp_path_factory.getbasetemp() / "data" / bundle
        if directory.exists():
            return directory
        task = load_bundle_task(bundle)
        slice_count = 6 if task.spatial_dims == 2 else 10
        shape = (48, 40, 1) if task.is_2d else (40, 36, slice_count)
        return write_phantoms(task, directory, 10, shape, prefix="patient")

    return get_or_write_dataset


@pytest.fixture(scope="session")
def get_trained_run(get_dataset_directory, tmp_path_factory):
    """A function that returns the directory of a bundle's finished run on its generated data set."""

    def get_or_train_run(bundle):
        run_directory = tmp_path_factory.getbasetemp() / "runs" / bundle
        if not run_directory.exists():
            epoch_count = 60 if load_bundle_task(bundle).is_2d else 14
            train_bundle(bundle, get_dataset_directory(bundle), run_directory, epochs=epoch_count, learning_rate=0.02)
        return run_directory

    return get_or_train_run
