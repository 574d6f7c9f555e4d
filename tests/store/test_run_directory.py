"""A run's directory is resumed or extended by the same run, and never replaced by accident."""

import shutil
from pathlib import Path

import pytest
import torch

from monai_ext.store.locks import DirectoryLockedError
from monai_ext.store.output_directory import lock_output_directory
from monai_ext.store.run_directory import RunConflictError
from tests.jobs.helpers import crash_training
from tests.store.helpers import snapshot_files
from tests.support import BUS, assert_raises_input_error, read_json, train_bundle

RUN_OVERRIDES = {"epochs": 2, "val_interval": 1}


def repeat_training(**overrides):
    train_bundle(BUS, "data", "run", **RUN_OVERRIDES | overrides)


@pytest.fixture(scope="module")
def run_template(get_dataset_directory, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("finished") / "run"
    train_bundle(BUS, get_dataset_directory(BUS), run_directory, **RUN_OVERRIDES)
    return run_directory


@pytest.fixture(autouse=True)
def initial_files(run_template, get_dataset_directory, isolate_test):
    """A snapshot of ``run``, which has finished two epochs on ``data``."""
    shutil.copytree(get_dataset_directory(BUS), "data")
    shutil.copytree(run_template, "run")
    return snapshot_files("run")


def test_finished_run_is_unchanged_by_another_worker_count(initial_files, capsys):
    repeat_training(workers=1)
    assert "already holds this run" in capsys.readouterr().out
    assert snapshot_files("run") == initial_files


@pytest.mark.parametrize(
    ("overrides", "difference"),
    [({"seed": 2}, "seed was 0, and is now 2"), ({"epochs": 1}, "epochs was 2, and is now 1")],
    ids=["another seed", "fewer epochs"],
)
def test_other_settings_are_rejected(overrides, difference, initial_files):
    with pytest.raises(RunConflictError, match=f"(?s)a finished run.*--overwrite true.*{difference}"):
        repeat_training(**overrides)
    assert snapshot_files("run") == initial_files


def test_changed_label_is_rejected(initial_files):
    changed_id, other_id, *_ = read_json("run/split.json")["train"]
    shutil.copy(f"data/labelsTr/{other_id}.png", f"data/labelsTr/{changed_id}.png")
    with pytest.raises(RunConflictError, match=f"case {changed_id} was changed"):
        repeat_training()
    assert snapshot_files("run") == initial_files


def test_demo_never_replaces_a_real_run(initial_files):
    with assert_raises_input_error("demo", "--dataset_dir"):
        train_bundle(BUS, None, "run")
    assert snapshot_files("run") == initial_files


def test_demo_run_is_replaced_without_overwrite(get_dataset_directory):
    for dataset_directory in (None, None, get_dataset_directory(BUS)):
        train_bundle(BUS, dataset_directory, "demo")
        assert read_json("demo/run.json")["demo"] == (dataset_directory is None)


def test_locked_directory_is_rejected(initial_files):
    with lock_output_directory(Path("run")), pytest.raises(DirectoryLockedError):
        repeat_training()
    assert snapshot_files("run") == initial_files


def test_model_without_a_run_record_is_not_replaced():
    Path("run/run.json").unlink()
    with assert_raises_input_error("model.pt", "--output_dir"):
        repeat_training()


def test_overwrite_replaces_a_finished_run():
    repeat_training(epochs=1, overwrite=True)
    assert read_json("run/run.json")["epochs"] == 1


def test_run_without_weights_starts_again():
    Path("run/model.pt").unlink()
    repeat_training(epochs=1)
    assert read_json("run/run.json")["epochs"] == len(torch.load("run/model.pt")["history"]) == 1


def test_interrupted_extension_keeps_the_finished_model(initial_files):
    crash_training("data", "run", crash_epoch=6, epochs=6, val_interval=1)
    assert snapshot_files("run")["model.pt"] == initial_files["model.pt"]


def test_resumed_extension_continues_the_history():
    initial_losses = [row["loss"] for row in read_json("run/run.json")["history"]]
    crash_training("data", "run", crash_epoch=4, epochs=6, val_interval=1)
    repeat_training(epochs=6)
    run_record = read_json("run/run.json")
    assert [row["loss"] for row in run_record["history"][:2]] == initial_losses
    assert run_record["epochs"] == 6
    assert run_record["best_epoch"] >= 5
