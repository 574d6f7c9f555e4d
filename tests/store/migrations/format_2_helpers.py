"""Helpers for the files in ``tests/format_2``, which its ``write.py`` wrote from phantoms with commit 8432f2d.

The tests assert behavior, not stored key names, so a later format must pass them through its migration.
"""

import locale
import os
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

import monai_ext
from monai_ext.__main__ import main
from monai_ext.config.workflow import open_bundle
from monai_ext.store import ModelLoader
from tests.support import REPOSITORY_ROOT, load_mask, read_csv_rows, read_json

FIXTURE_DIRECTORY = REPOSITORY_ROOT / "tests" / "format_2"
SETTINGS = read_json(FIXTURE_DIRECTORY / "settings.json")
COMMON_OVERRIDES = SETTINGS["common"]
RUNS = SETTINGS["runs"]
INTERRUPTED = SETTINGS["interrupted"]
DATASETS = {name: run["dataset"] for name, run in RUNS.items()} | {"crossval": "color"}
ENCODER_NAME = "test_resnet"
BACKDATED_SECONDS = 1_000_000_000
# With these rates, fine-tuning leaves every parameter at its initial value.
FROZEN_TRAINING = {"epochs": 1, "learning_rate": 1e-12, "encoder_rate": 1e-12}
needs_utf8_locale = pytest.mark.skipif(
    locale.getpreferredencoding(False).lower() != "utf-8",
    reason="MONAI reads configs in the locale's encoding, and format 2 wrote UTF-8: set PYTHONUTF8=1",
)


def copy_fixture(relative_path):
    """Copy a fixture directory to the working directory, and backdate its files for ``is_rewritten``."""
    destination = Path("copy")
    shutil.copytree(FIXTURE_DIRECTORY / relative_path, destination)
    for path in destination.rglob("*"):
        os.utime(path, (BACKDATED_SECONDS, BACKDATED_SECONDS))
    return destination


def is_rewritten(path):
    return path.stat().st_mtime != BACKDATED_SECONDS


def run_command(command, checkpoint, dataset_directory, output_directory, *extra_flags):
    flags = [f"--output_dir={output_directory}", "--device=cpu", "--amp=false", *extra_flags]
    main([command, str(checkpoint), str(dataset_directory), *flags])


def predict_masks(checkpoint, dataset, output_directory="masks"):
    run_command("predict", checkpoint, FIXTURE_DIRECTORY / "inputs" / dataset, output_directory)
    return Path(output_directory)


def evaluate_model(checkpoint, dataset_directory, *extra_flags, output_directory="scores"):
    run_command("evaluate", checkpoint, dataset_directory, output_directory, *extra_flags)
    return read_json(Path(output_directory, "summary.json"))


def open_training(name, output_directory, **overrides):
    """Open the training workflow that wrote ``runs/NAME``."""
    run = RUNS[name]
    settings = COMMON_OVERRIDES | run["settings"] | overrides
    if "datalist" in settings:
        settings["datalist"] = FIXTURE_DIRECTORY / settings["datalist"]
    dataset_directory = FIXTURE_DIRECTORY / "data" / run["dataset"]
    return open_bundle(run["bundle"], dataset_dir=dataset_directory, output_dir=output_directory, **settings)


def open_interrupted_training(run_directory, encoder_directory, **overrides):
    settings = COMMON_OVERRIDES | INTERRUPTED["settings"] | {"encoder": encoder_directory} | overrides
    return open_bundle("auto_seg", dataset_dir=FIXTURE_DIRECTORY / "data/color", output_dir=run_directory, **settings)


def load_model(name, **settings):
    return monai_ext.load(FIXTURE_DIRECTORY / "runs" / name, **COMMON_OVERRIDES, **settings)


def load_parameters(checkpoint):
    network = ModelLoader(checkpoint).build_components()["network_def"]
    return dict(network.named_parameters())


def load_channels(dataset, channel_names):
    return {
        name: nib.load(FIXTURE_DIRECTORY / "inputs" / dataset / f"phantom100_{name}.nii.gz") for name in channel_names
    }


def list_masks(directory):
    paths = sorted(Path(directory).glob("*_pred.*"))
    assert paths, f"{directory} has no masks"
    return paths


def assert_masks_equal(actual_directory, expected_directory):
    actual_paths = list_masks(actual_directory)
    expected_paths = list_masks(expected_directory)
    assert [path.name for path in actual_paths] == [path.name for path in expected_paths]
    for actual_path, expected_path in zip(actual_paths, expected_paths):
        np.testing.assert_array_equal(load_mask(actual_path), load_mask(expected_path), err_msg=actual_path.name)


def load_confidences(prediction_directory):
    rows = read_csv_rows(prediction_directory / "cases.csv")
    return {(row["case"], row["region"]): float(row["region_confidence"]) for row in rows}


def load_dice_scores(score_directory):
    rows = read_csv_rows(Path(score_directory, "scores.csv"))
    return {(row["case"], row["region"]): float(row["dice"]) for row in rows}
