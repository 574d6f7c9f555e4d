"""Planned runs train, from the data to the saved masks."""

import shutil
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from monai_ext.__main__ import main
from monai_ext.cases.phantoms import make_phantom, write_phantoms
from monai_ext.config.workflow import open_bundle
from monai_ext.store.model_file import read_model_record
from monai_ext.task import Task
from tests.planning.helpers import TWO_CLASS_TASK, write_phantom_volumes
from tests.support import (
    AUTO,
    BRATS,
    BUS,
    LIVER,
    evaluate_bundle,
    export_without_onnx,
    load_bundle_task,
    load_mask,
    read_json,
    run_bundle_inference,
    save_image_2d,
    save_nifti,
)


def read_model_config(run_directory):
    return read_model_record(Path(run_directory, "model.pt")).model_config


@pytest.fixture(scope="module")
def unnamed_class_directory(tmp_path_factory):
    """``data`` with the label values 7 and 500, a ``run`` on it, and its predicted ``masks``."""
    directory = tmp_path_factory.mktemp("unnamed")
    dataset_directory = write_phantom_volumes(directory / "data", case_count=8, label_values=(0, 7, 500))
    open_bundle(AUTO, dataset_dir=dataset_directory, output_dir=directory / "run", epochs=40, device="cpu").run()
    run_bundle_inference(AUTO, dataset_directory / "images", directory / "run", directory / "masks")
    return directory


@pytest.fixture(scope="module")
def unnamed_class_summary(unnamed_class_directory):
    directory = unnamed_class_directory
    return evaluate_bundle(AUTO, directory / "data", directory / "run", directory / "scores")


def test_unnamed_classes_are_named_by_their_values(unnamed_class_summary):
    assert list(unnamed_class_summary["regions"]) == ["7", "500"]


def test_unnamed_classes_are_learned(unnamed_class_summary):
    assert unnamed_class_summary["mean_dice"] > 0.6


def test_unnamed_classes_keep_their_values_in_predictions(unnamed_class_directory):
    assert set(np.unique(load_mask(unnamed_class_directory / "masks/0_pred.nii.gz"))) == {0, 7, 500}


def test_score_names_unnamed_classes_by_their_values(unnamed_class_directory):
    main(["score", str(unnamed_class_directory / "masks"), str(unnamed_class_directory / "data")])
    assert list(read_json("runs/score/summary.json")["regions"]) == ["7", "500"]


@pytest.fixture(scope="module")
def color_image_directory(tmp_path_factory):
    """``data`` of color images with two classes, and a ``run`` on it."""
    directory = tmp_path_factory.mktemp("color")
    task = Task("image", ["red", "green", "blue"], ["outer", "inner"])
    for seed in range(8):
        image, label = make_phantom(task, seed, (48, 40, 1))
        save_image_2d(directory / f"data/images/{seed}.png", np.uint8(image[..., 0].T * [1, 0.7, 0.5]))
        save_image_2d(directory / f"data/masks/{seed}.png", label[..., 0].T)
    open_bundle(AUTO, dataset_dir=directory / "data", output_dir=directory / "run", epochs=80, device="cpu").run()
    return directory


def test_the_model_stores_the_detected_task_of_color_images(color_image_directory):
    task_config = read_model_config(color_image_directory / "run")["task"]
    assert task_config["channels"] == ["red", "green", "blue"]
    assert task_config["classes"] == ["1", "2"]
    assert task_config["spatial_dims"] == 2


def test_several_classes_in_color_images_are_learned(color_image_directory):
    assert evaluate_bundle(AUTO, color_image_directory / "data", color_image_directory / "run")["mean_dice"] > 0.6


class NetworkRun(NamedTuple):
    bundle: str
    architecture: str | None
    expected_class_name: str


NETWORK_RUNS = [
    NetworkRun(AUTO, "mgf_net", "MGFNet"),
    NetworkRun(AUTO, "attention_unet", "MultiScaleAttentionUnet"),
    NetworkRun(AUTO, "mimo_fan", "MimoFan"),
    NetworkRun(BRATS, None, "MGFNet"),
    NetworkRun(BUS, None, "MultiScaleAttentionUnet"),
    NetworkRun(LIVER, None, "MimoFan"),
]
BUS_NETWORK_RUN = NETWORK_RUNS[4]


@pytest.fixture(scope="module")
def train_network_in_3d(tmp_path_factory):
    """A function that returns a directory with thick-slice ``data`` and a ``run``, and trains each run once."""

    @cache
    def train_network(network_run):
        bundle = network_run.bundle
        directory = tmp_path_factory.mktemp("network")
        task = load_bundle_task(AUTO if bundle == BUS else bundle)
        write_phantoms(task, directory / "data", 6, (24, 24, 8), prefix="p")
        config_files = ["train.json"] if bundle == AUTO else ["train.json", "3d.json"]
        options = {"epochs": 25, "learning_rate": 0.02, "batch_size": 2, "device": "cpu", "block": "2,2,1"}
        if network_run.architecture:
            options["architecture"] = network_run.architecture
        open_bundle(bundle, config_files, dataset_dir=directory / "data", output_dir=directory / "run", **options).run()
        return directory

    return train_network


@pytest.mark.parametrize("network_run", NETWORK_RUNS)
def test_a_paper_network_is_built_in_3d_as_requested(network_run, train_network_in_3d):
    network_config = read_model_config(train_network_in_3d(network_run) / "run")["network_def"]
    assert network_config["_target_"].endswith(network_run.expected_class_name)
    assert network_config["spatial_dims"] == 3
    if network_run.bundle != LIVER:
        assert network_config["block"] == [2, 2, 1]


@pytest.mark.parametrize("network_run", NETWORK_RUNS)
def test_a_paper_network_learns_in_3d_on_thick_slices(network_run, train_network_in_3d):
    directory = train_network_in_3d(network_run)
    assert evaluate_bundle(network_run.bundle, directory / "data", directory / "run")["mean_dice"] > 0.5


def test_an_export_that_uses_another_bundles_configs_keeps_its_loss(train_network_in_3d):
    directory = train_network_in_3d(BUS_NETWORK_RUN)
    export_without_onnx(directory / "run", "--output_dir", "export")
    open_bundle("export", dataset_dir=directory / "data", output_dir="retrained", epochs=1).run()
    assert read_json("retrained/run.json")["settings"]["coarse_loss"] == "@loss"


@pytest.mark.parametrize(
    "network_config", [{"_target_": "SegResNet"}, {"_target_": "UNet", "channels": [4, 4, 4], "strides": [2, 2]}]
)
def test_a_monai_network_gets_windows_in_multiples_of_32(network_config, get_dataset_directory):
    task_arguments = {
        "spatial_dims": "@spatial_dims",
        "in_channels": "$@task.in_channels",
        "out_channels": "$@task.out_channels",
    }
    options = {"epochs": 1, "network_def": network_config | task_arguments}
    open_bundle(AUTO, dataset_dir=get_dataset_directory(AUTO), output_dir="run", **options).run()
    assert read_model_config("run")["inferer"]["window"] == [32, 32, 32]


def write_lits_like_dataset():
    """Write images that are named as in LiTS, with masks that are not."""
    for seed in range(4):
        image, label = make_phantom(TWO_CLASS_TASK, seed, (24, 24, 8))
        save_nifti(f"data/volume-{seed}.nii", image[0])
        save_nifti(f"data/labels-{seed}.nii", label)


def test_predictions_use_the_label_values_of_training_on_lits_like_names():
    write_lits_like_dataset()
    open_bundle(AUTO, dataset_dir="data", output_dir="run", epochs=30, labels="1=background,2=spleen").run()
    shutil.copy("data/volume-0.nii", "plain.nii")
    output_directory = run_bundle_inference(AUTO, "plain.nii", "run")
    assert set(np.unique(load_mask(output_directory / "plain_pred.nii.gz"))) == {0, 2}


def test_a_lits_like_input_name_does_not_prevent_inference():
    write_lits_like_dataset()
    open_bundle(AUTO, dataset_dir="data", output_dir="run", epochs=1, labels="1=a,2=b").run()
    shutil.copy("data/volume-0.nii", "volume-9.nii")
    assert (run_bundle_inference(AUTO, "volume-9.nii", "run") / "volume-9_pred.nii.gz").exists()
