"""Models and output directories in format 2 give the same predictions and scores."""

import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from PIL import Image

from monai_ext.store import ModelLoader
from tests.store.migrations.format_2_helpers import (
    DATASETS,
    FIXTURE_DIRECTORY,
    assert_masks_equal,
    copy_fixture,
    evaluate_model,
    is_rewritten,
    list_masks,
    load_channels,
    load_confidences,
    load_dice_scores,
    load_model,
    predict_masks,
)
from tests.support import assert_raises_input_error, read_csv_rows, read_json

# Prediction


@pytest.mark.parametrize("name", DATASETS)
def test_model_predicts_the_stored_masks_and_confidences(name):
    expected_directory = FIXTURE_DIRECTORY / "masks" / name
    actual_directory = predict_masks(FIXTURE_DIRECTORY / "runs" / name, DATASETS[name])
    assert_masks_equal(actual_directory, expected_directory)
    assert load_confidences(actual_directory) == pytest.approx(load_confidences(expected_directory), abs=1e-3)


def test_model_keeps_non_ascii_class_names_and_their_label_values():
    prediction = load_model("auto_3d").predict(load_channels("multimodal", ["CT", "PET", "T2"]))
    assert prediction.labels == {2: "œdème", 5: "nécrose"}
    assert np.unique(prediction.mask).tolist() == [0, 2, 5]


def test_stored_components_removes_the_satellite_lesion():
    image_path = FIXTURE_DIRECTORY / "inputs/color/satellite.png"
    satellite_region = np.s_[2:8, 2:8]
    filtered_mask = load_model("auto_2d").predict(image_path).mask
    unfiltered_mask = load_model("auto_2d", components=0.0).predict(image_path).mask
    assert unfiltered_mask[satellite_region].any()
    assert not filtered_mask[satellite_region].any()


def test_ultrasound_model_keeps_its_min_confidence():
    postprocessing = ModelLoader(FIXTURE_DIRECTORY / "runs/ultrasound").build_components()["postprocessing"]
    assert postprocessing.transforms[0].min_confidence == 0.626


def test_stored_min_confidence_empties_a_low_confidence_mask():
    prediction = load_model("ultrasound").predict(
        FIXTURE_DIRECTORY / "inputs/ultrasound/low_contrast.png", probabilities=True
    )
    assert (prediction.probabilities["lesion"] > 0.5).any()
    assert not prediction.mask.any()


def test_model_trained_with_dropped_channels_accepts_an_incomplete_case():
    prediction = load_model("auto_3d", missing_modalities=True).predict(load_channels("multimodal", ["CT", "PET"]))
    assert prediction.mask.any()


def test_demo_model_rejects_real_data():
    with assert_raises_input_error("demo model"):
        predict_masks(FIXTURE_DIRECTORY / "runs/demo.pt", "brain")


# The stored input profile


@pytest.mark.parametrize(("channel_name", "scale", "offset"), [("CT", 1, 1024), ("PET", 1000, 0)])
def test_input_profile_flags_a_channel_in_other_units(channel_name, scale, offset):
    images = load_channels("multimodal", ["CT", "PET", "T2"])
    original = images[channel_name]
    images[channel_name] = nib.Nifti1Image(original.get_fdata() * scale + offset, original.affine)
    prediction = load_model("auto_3d").predict(images, accept_unfamiliar=True)
    assert channel_name in prediction.unfamiliar


def test_input_profile_flags_swapped_channels():
    images = load_channels("brain", ["t1", "t1ce", "t2", "flair"])
    images["t1"], images["t1ce"] = images["t1ce"], images["t1"]
    assert load_model("brain").predict(images, accept_unfamiliar=True).unfamiliar


def test_input_profile_flags_a_grayscale_image():
    with Image.open(FIXTURE_DIRECTORY / "inputs/color/phantom100.png") as image:
        grayscale_image = image.convert("L").convert("RGB")
    assert load_model("auto_2d").predict(grayscale_image, accept_unfamiliar=True).unfamiliar


# Prediction directories


@pytest.mark.parametrize("name", DATASETS)
def test_repeated_prediction_rewrites_no_mask(name):
    directory = copy_fixture(f"masks/{name}")
    predict_masks(FIXTURE_DIRECTORY / "runs" / name, DATASETS[name], directory)
    assert [path.name for path in list_masks(directory) if is_rewritten(path)] == []


def test_partial_prediction_writes_only_the_missing_mask():
    directory = copy_fixture("masks/partial")
    predict_masks(FIXTURE_DIRECTORY / "runs/auto_3d", "multimodal", directory)
    assert [path.name for path in list_masks(directory) if is_rewritten(path)] == ["phantom101_pred.nii.gz"]
    assert_masks_equal(directory, FIXTURE_DIRECTORY / "masks/auto_3d")


def test_partial_prediction_reports_the_cases_of_both_invocations():
    directory = copy_fixture("masks/partial")
    predict_masks(FIXTURE_DIRECTORY / "runs/auto_3d", "multimodal", directory)
    expected_directory = FIXTURE_DIRECTORY / "masks/auto_3d"
    assert read_csv_rows(directory / "lesions.csv") == read_csv_rows(expected_directory / "lesions.csv")
    assert load_confidences(directory) == pytest.approx(load_confidences(expected_directory), abs=1e-3)


def test_prediction_directory_rejects_another_model():
    directory = copy_fixture("masks/auto_2d")
    with assert_raises_input_error("--overwrite"):
        predict_masks(FIXTURE_DIRECTORY / "runs/encoder", "color", directory)
    assert not any(is_rewritten(path) for path in list_masks(directory))


# Evaluation


@pytest.mark.parametrize("name", DATASETS)
def test_evaluation_gives_the_stored_scores_on_the_same_held_out_cases(name):
    expected_directory = FIXTURE_DIRECTORY / "runs" / name / "test"
    summary = evaluate_model(FIXTURE_DIRECTORY / "runs" / name, FIXTURE_DIRECTORY / "data" / DATASETS[name])
    expected_summary = read_json(expected_directory / "summary.json")
    assert load_dice_scores("scores") == pytest.approx(load_dice_scores(expected_directory))
    assert summary["left_out"].keys() == expected_summary["left_out"].keys()
    assert summary["scored"] == expected_summary["scored"]
    assert not summary["unfinished"]


@pytest.mark.parametrize("name", ["auto_3d", "ultrasound"])
def test_repeated_evaluation_replaces_its_stored_scores(name):
    directory = copy_fixture(f"runs/{name}/test")
    evaluate_model(
        FIXTURE_DIRECTORY / "runs" / name, FIXTURE_DIRECTORY / "data" / DATASETS[name], output_directory=directory
    )
    assert is_rewritten(directory / "scores.csv")


def test_evaluation_directory_rejects_another_model():
    directory = copy_fixture("runs/auto_2d/test")
    with assert_raises_input_error("--overwrite"):
        evaluate_model(FIXTURE_DIRECTORY / "runs/encoder", FIXTURE_DIRECTORY / "data/color", output_directory=directory)
    assert not is_rewritten(directory / "scores.csv")


def test_evaluation_excludes_a_near_duplicate_of_a_training_image():
    dataset_directory = copy_fixture("data/color")
    with Image.open(dataset_directory / "imagesTr/phantom000_0000.png") as image:
        darker_image = image.point(lambda value: value - 1)
    darker_image.save(dataset_directory / "imagesTr/duplicate_0000.png")
    shutil.copy(dataset_directory / "labelsTr/phantom000.png", dataset_directory / "labelsTr/duplicate.png")
    summary = evaluate_model(FIXTURE_DIRECTORY / "runs/auto_2d", dataset_directory)
    assert "duplicate" in summary["left_out"]


def test_evaluation_excludes_another_scan_of_a_training_patient():
    dataset_directory = copy_fixture("data/brain")
    for held_out_path in list(dataset_directory.rglob("BraTS_001*")):
        training_name = held_out_path.name.replace("BraTS_001", "BraTS_000")
        held_out_path.replace(held_out_path.with_name(training_name))
    summary = evaluate_model(FIXTURE_DIRECTORY / "runs/brain", dataset_directory)
    assert "BraTS_000" in summary["left_out"]


def test_evaluation_excludes_a_case_in_a_training_group():
    # phantom003 is the only held-out case, and donor0 is the group of a training case.
    Path("groups.csv").write_text("case,group\nphantom001,donor1\nphantom003,donor0\n", encoding="utf-8")
    with assert_raises_input_error("held out"):
        evaluate_model(FIXTURE_DIRECTORY / "runs/liver", FIXTURE_DIRECTORY / "data/liver", "--datalist=groups.csv")


def test_evaluation_marks_an_interrupted_model_as_unfinished():
    summary = evaluate_model(FIXTURE_DIRECTORY / "runs/interrupted", FIXTURE_DIRECTORY / "data/color")
    assert summary["unfinished"]
