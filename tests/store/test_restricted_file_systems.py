"""The output directory on file systems that are read-only or have no ``flock``."""

import errno
from pathlib import Path
from unittest.mock import Mock

import pytest

from monai_ext.store.locks import DirectoryLockedError
from monai_ext.store.output_directory import lock_output_directory
from tests.containers import make_read_only_directory
from tests.support import BUS, assert_raises_input_error, get_process_context, kill_process, read_json, train_bundle

SIGKILL_EXIT_CODE = -9


@pytest.fixture(params=["ENOLCK", "ENOSYS", "EOPNOTSUPP"])
def flock_error(request, monkeypatch):
    """Simulate a network file system on which ``flock`` fails."""
    error = OSError(getattr(errno, request.param), "No locks available")
    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", Mock(side_effect=error))
    return error


def test_read_only_output_dir_is_rejected(get_dataset_directory, monkeypatch):
    read_only_directory = make_read_only_directory(monkeypatch)
    with assert_raises_input_error("--output_dir", read_only_directory):
        train_bundle(BUS, get_dataset_directory(BUS), read_only_directory / "runs" / "first")


@pytest.mark.parametrize("flock_error", ["ENOLCK"], indirect=True)
def test_training_finishes_without_flock(flock_error, get_dataset_directory):
    train_bundle(BUS, get_dataset_directory(BUS), "run")
    assert read_json("run/run.json")["finished"]


def test_second_writer_is_rejected_without_flock(flock_error):
    with lock_output_directory(Path("run")), pytest.raises(DirectoryLockedError), lock_output_directory(Path("run")):
        pass


def kill_while_locked(directory, flock_error):
    import fcntl

    fcntl.flock = Mock(side_effect=flock_error)
    with lock_output_directory(directory):
        kill_process()


def test_lock_of_a_killed_writer_is_reclaimed_without_flock(flock_error):
    directory = Path("run").absolute()
    process = get_process_context().Process(target=kill_while_locked, args=(directory, flock_error))
    process.start()
    process.join()
    assert process.exitcode == SIGKILL_EXIT_CODE
    with lock_output_directory(directory):
        pass
