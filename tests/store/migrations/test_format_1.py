"""Files in format 1 keep working. ``tests/format_1/write.py`` wrote them from phantoms."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from monai.bundle import create_workflow

from monai_ext.__main__ import main
from monai_ext.config import open_bundle
from monai_ext.store import ModelLoader
from tests.support import (
    BRATS,
    CPU_FLOAT32,
    REPOSITORY_ROOT,
    assert_raises_input_error,
    evaluate_bundle,
    load_mask,
    read_json,
    run_bundle_inference,
)

FIXTURE_DIRECTORY = REPOSITORY_ROOT / "tests" / "format_1"
BRATS_DIRECTORY = FIXTURE_DIRECTORY / "data" / BRATS
RUNS = read_json(FIXTURE_DIRECTORY / "runs.json")
FINISHED_RUN_NAMES = [name for name in RUNS if name != "interrupted"]


def assert_stored_masks_equal(directory, run_name):
    expected_paths = sorted((FIXTURE_DIRECTORY / "masks" / run_name).iterdir())
    assert len(expected_paths) == 5
    for expected_path in expected_paths:
        np.testing.assert_array_equal(load_mask(Path(directory, expected_path.name)), load_mask(expected_path))


def get_dataset_path(run_name):
    return FIXTURE_DIRECTORY / "data" / RUNS[run_name]["bundle"]


def repeat_training(run_name, **overrides):
    """Run the training command that wrote ``runs/RUN_NAME``, in the directory ``run``."""
    run = RUNS[run_name]
    overrides = run["settings"] | overrides
    open_bundle(
        run["bundle"], run["configs"], dataset_dir=get_dataset_path(run_name), output_dir="run", **overrides
    ).run()


def copy_run(run_name):
    shutil.copytree(FIXTURE_DIRECTORY / "runs" / run_name, "run")


@pytest.mark.parametrize("name", FINISHED_RUN_NAMES)
def test_model_predicts_the_stored_masks(name):
    mask_directory = run_bundle_inference(
        RUNS[name]["bundle"], get_dataset_path(name), FIXTURE_DIRECTORY / "runs" / name
    )
    assert_stored_masks_equal(mask_directory, name)


@pytest.mark.parametrize("name", FINISHED_RUN_NAMES)
def test_evaluation_gives_the_stored_summary(name):
    run_directory = FIXTURE_DIRECTORY / "runs" / name
    summary = evaluate_bundle(RUNS[name]["bundle"], get_dataset_path(name), run_directory)
    expected_summary = read_json(run_directory / "test/summary.json")
    for key in ("mean_dice", "left_out", "weights", "scored"):
        assert summary[key] == expected_summary[key]


@pytest.mark.parametrize("name", FINISHED_RUN_NAMES)
def test_repeated_training_recognizes_the_finished_run(name, capsys):
    copy_run(name)
    repeat_training(name)
    assert "already holds this run" in capsys.readouterr().out


@pytest.mark.parametrize("source", ["runs/brats_mgf", "export"])
def test_fine_tuning_starts_from_all_stored_weights(source, capsys):
    repeat_training(BRATS, finetune=FIXTURE_DIRECTORY / source, epochs=2, learning_rate=1e-6)
    assert "not loaded" not in capsys.readouterr().out
    assert read_json("run/summary.json")["mean_dice"] > 0.8


@pytest.mark.parametrize(
    ("overrides", "fragment"), [({"epochs": 7}, "epochs was 50"), ({"settled": 0.5}, "settled was 0.8")]
)
def test_interrupted_run_rejects_a_changed_setting(overrides, fragment):
    copy_run("interrupted")
    with assert_raises_input_error(fragment):
        repeat_training("interrupted", **overrides)


def test_interrupted_run_resumes_after_its_last_epoch(capsys):
    copy_run("interrupted")
    stored_history = torch.load("run/model.pt")["history"]
    repeat_training("interrupted")
    run_record = read_json("run/run.json")
    assert "Resuming after epoch 1" in capsys.readouterr().out
    assert run_record["history"][0] == stored_history[0]
    assert run_record["epochs"] == 50
    assert read_json("run/summary.json")["mean_dice"] > 0.8


def test_export_predicts_the_stored_masks_as_a_checkpoint():
    assert_stored_masks_equal(run_bundle_inference(BRATS, BRATS_DIRECTORY, FIXTURE_DIRECTORY / "export"), BRATS)


def test_export_predicts_the_stored_masks_through_its_inference_config():
    shutil.copytree(FIXTURE_DIRECTORY / "export", "zoo")
    paths = {"dataset_dir": str(BRATS_DIRECTORY), "output_dir": "masks"}
    create_workflow(config_file="zoo/configs/inference.json", **paths, **CPU_FLOAT32).run()
    assert_stored_masks_equal("masks", BRATS)


def test_exported_weights_without_their_config_have_no_model_config():
    Path("zoo/models").mkdir(parents=True)
    shutil.copy(FIXTURE_DIRECTORY / "export/models/model.pt", "zoo/models")
    assert ModelLoader("zoo").members[0].model_config is None


@pytest.fixture(scope="module")
def new_export(tmp_path_factory):
    """The bundle that the current code exports from a run in format 1."""
    bundle_directory = tmp_path_factory.mktemp("export") / "zoo"
    main(["export", str(FIXTURE_DIRECTORY / "runs" / BRATS), "--output_dir", str(bundle_directory)])
    return bundle_directory


def test_new_export_predicts_the_stored_masks(new_export):
    open_bundle(new_export, ["inference.json"], dataset_dir=BRATS_DIRECTORY, output_dir="masks", **CPU_FLOAT32).run()
    assert_stored_masks_equal("masks", BRATS)


def test_new_export_trains_the_same_architecture(new_export):
    open_bundle(new_export, dataset_dir=BRATS_DIRECTORY, output_dir="run", epochs=1, **CPU_FLOAT32).run()
    stored_network = ModelLoader(FIXTURE_DIRECTORY / "runs" / BRATS).build_components()["network_def"]
    assert torch.load("run/model.pt")["model"].keys() == stored_network.state_dict().keys()
