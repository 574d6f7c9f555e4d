"""The ``score`` command with color masks, cropped masks and named segments."""

import csv
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from monai_ext.commands.score import score_predictions
from tests.io.samples import BOX_LABEL, DISC_MASK, SPLEEN_MASK, WHITE_DISC, make_color_mask, save_dicom_seg_case
from tests.support import AFFINE, assert_raises_input_error, compute_binary_dice, save_image_2d, save_nifti


def read_dice_scores():
    lines = Path("runs/score/scores.csv").read_text(encoding="utf-8").splitlines()
    return [float(row["dice"]) for row in csv.DictReader(lines)]


def test_label_colors_are_mapped_by_the_labels_option():
    save_image_2d("truth/a.png", make_color_mask(DISC_MASK, 255, 0))
    save_image_2d("predicted/a_pred.png", WHITE_DISC)
    score_predictions("predicted", "truth", labels="#000000=lesion,#ffffff=background")
    assert read_dice_scores() == [1]


def test_cropped_label_without_an_image_is_scored_on_the_prediction_grid():
    Path("lits").mkdir()
    nib.save(nib.Nifti1Image(BOX_LABEL, AFFINE).slicer[4:26, 7:21], "lits/segmentation-1.nii")
    liver_mask = BOX_LABEL > 0
    prediction = liver_mask | SPLEEN_MASK
    save_nifti("predicted/volume-1_pred.nii.gz", np.uint8(prediction))
    score_predictions("predicted", "lits")
    assert read_dice_scores()[0] == pytest.approx(compute_binary_dice(prediction, liver_mask), abs=1e-4)


@pytest.fixture
def kidney_case():
    save_dicom_seg_case({"kidney": BOX_LABEL == 1, "cyst": BOX_LABEL == 2})
    save_nifti(".predicted/a.nii.gz", BOX_LABEL)


def test_named_segments_require_prediction_labels(kidney_case):
    with assert_raises_input_error("--prediction_labels '1=cyst,2=kidney'"):
        score_predictions(".predicted", ".")


def test_prediction_labels_map_values_to_segments(kidney_case):
    score_predictions(".predicted", ".", prediction_labels="1=kidney,2=cyst")
    assert read_dice_scores() == [1, 1]
