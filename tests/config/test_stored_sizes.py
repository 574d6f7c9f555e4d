"""A resumed, extended or fine-tuned run keeps the plan or the preset with which its weights were trained."""

import shutil
from unittest.mock import patch

import pytest

from monai_ext.config import open_bundle
from monai_ext.jobs import TrainingJob
from tests.jobs.planned_runs import FAST_HARDWARE, SLOW_HARDWARE, simulate_hardware, write_large_images
from tests.support import AUTO, BUS, assert_raises_input_error, read_json

FULL_PRESET_OVERRIDES = {"presets#full#size": [48, 32], "presets#full#channels": [8] * 5}


def run_planned_training(hardware, **overrides):
    with simulate_hardware(hardware):
        open_bundle(AUTO, dataset_dir="data", output_dir="run", epochs=1, device="cpu", **overrides).run()


def interrupt_planned_training(**overrides):
    write_large_images("data")
    with pytest.raises(KeyboardInterrupt), patch.object(TrainingJob, "_finish_run", side_effect=KeyboardInterrupt):
        run_planned_training(SLOW_HARDWARE, **overrides)


def train_on_cpu(dataset_directory, output_directory="run", **overrides):
    open_bundle(BUS, dataset_dir=dataset_directory, output_dir=output_directory, device="cpu", **overrides).run()


@pytest.fixture(scope="module")
def full_preset_run(get_dataset_directory, tmp_path_factory):
    """A run of one epoch with the preset ``full``, which a CPU does not select by default."""
    run_directory = tmp_path_factory.mktemp("full_preset")
    train_on_cpu(get_dataset_directory(BUS), run_directory, epochs=1, preset="full", **FULL_PRESET_OVERRIDES)
    return run_directory


def test_overwrite_resumes_the_same_command_on_other_hardware(capsys):
    interrupt_planned_training(overwrite=True)
    run_planned_training(FAST_HARDWARE, overwrite=True)
    assert "Resuming after epoch 1" in capsys.readouterr().out


def test_overwrite_does_not_keep_a_removed_flag():
    interrupt_planned_training(batch_size=3)
    run_planned_training(SLOW_HARDWARE, overwrite=True)
    assert read_json("run/run.json")["settings"]["batch_size"] != 3


def test_planned_run_is_extended_by_a_larger_time_budget(get_dataset_directory):
    for minutes in (0.005, 0.02):
        paths = {"dataset_dir": get_dataset_directory(AUTO), "output_dir": "run"}
        open_bundle(AUTO, **paths, max_minutes=minutes, device="cpu").run()
    assert read_json("run/run.json")["seconds"] >= 1.2


def test_extended_run_keeps_its_preset(full_preset_run, get_dataset_directory):
    shutil.copytree(full_preset_run, "run")
    train_on_cpu(get_dataset_directory(BUS), epochs=2, **FULL_PRESET_OVERRIDES)
    run_record = read_json("run/run.json")
    assert (run_record["settings"]["sizes"]["size"], run_record["epochs"]) == ([48, 32], 2)


def test_extended_run_rejects_a_changed_preset(full_preset_run, get_dataset_directory):
    shutil.copytree(full_preset_run, "run")
    with assert_raises_input_error("sizes::size was [48, 32]"):
        train_on_cpu(get_dataset_directory(BUS), epochs=2, **FULL_PRESET_OVERRIDES | {"presets#full#size": [48, 48]})


@pytest.mark.parametrize(("overrides", "expected_size"), [({}, [48, 32]), ({"presets#small#size": [32, 32]}, [32, 32])])
def test_fine_tuning_keeps_the_grid_unless_it_is_overridden(
    overrides, expected_size, full_preset_run, get_dataset_directory
):
    train_on_cpu(get_dataset_directory(BUS), epochs=1, finetune=full_preset_run, **overrides)
    assert read_json("run/run.json")["model_config"]["preprocessing"]["transforms"][1]["size"] == expected_size
