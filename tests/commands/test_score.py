"""``score``: the task that it detects, and its options."""

import json
from pathlib import Path

import numpy as np
import pytest

from monai_ext.__main__ import main
from tests.support import (
    BRATS,
    BUS,
    ISIC,
    LIVER,
    make_bundle_phantom,
    read_csv_rows,
    read_json,
    save_image_2d,
    save_nifti,
    write_brats,
)

BRATS_REGIONS = ["TC", "WT", "ET"]


def score_masks(*arguments):
    """Score the directory ``predictions`` against ``truth``, and return the summary."""
    main(["score", "predictions", "truth", *arguments])
    return read_json("runs/score/summary.json")


def get_dice_by_region(summary):
    return {name: scores["dice"] for name, scores in summary["regions"].items()}


class TestPredictionThatMissesTheLiverTumour:
    @pytest.fixture(autouse=True)
    def write_masks(self):
        label = make_bundle_phantom(BRATS)[1].clip(0, 2)
        save_nifti("truth/segmentation-0.nii", label)
        save_nifti("predictions/volume-0.nii", label.clip(0, 1))

    def test_tumour_is_scored_by_default(self):
        assert get_dice_by_region(score_masks()) == {"liver": 1, "tumour": 0}

    def test_bundle_selects_the_regions(self):
        assert get_dice_by_region(score_masks("--bundle", LIVER)) == {"liver": 1}


class TestBratsDataset:
    @pytest.fixture(autouse=True)
    def write_dataset(self):
        _, label = write_brats("truth", "BraTS2021_00001")
        save_nifti("predictions/BraTS2021_00001.nii.gz", np.uint8([0, 1, 2, 4])[np.roll(label, 1, 0)])

    def test_default_summary_equals_that_of_the_brats_bundle(self):
        summary = score_masks()
        assert list(summary["regions"]) == BRATS_REGIONS
        assert summary == score_masks("--bundle", BRATS)

    def test_challenge_metric_options_apply(self):
        assert score_masks()["criteria"] == {"tolerance": 2, "min_lesion_size": 50, "lesion_margin": 3}

    def test_overlays_show_the_images(self):
        score_masks()
        assert "WT on flair" in Path("runs/score/report.html").read_text(encoding="utf-8")


def test_decathlon_brain_labels_are_scored_by_brats_regions():
    _, label = make_bundle_phantom(BRATS)
    save_nifti("truth/labelsTr/case_1.nii.gz", label)
    save_nifti("predictions/case_1.nii.gz", label)
    labels = {"0": "background", "1": "edema", "2": "non-enhancing tumor", "3": "enhancing tumour"}
    modalities = {"0": "FLAIR", "1": "T1w", "2": "t1gd", "3": "T2w"}
    Path("truth/dataset.json").write_text(json.dumps({"modality": modalities, "labels": labels}), encoding="utf-8")
    assert get_dice_by_region(score_masks()) == dict.fromkeys(BRATS_REGIONS, 1)


def test_busi_masks_of_one_case_form_one_lesion_region():
    image, label = make_bundle_phantom(BUS)
    first_mask = 255 * label[..., 0].T
    second_mask = np.zeros_like(first_mask)
    second_mask[:4, :4] = 255
    save_image_2d("truth/benign/benign (1).png", image[0, ..., 0].T)
    save_image_2d("truth/benign/benign (1)_mask.png", first_mask)
    save_image_2d("truth/benign/benign (1)_mask_1.png", second_mask)
    save_image_2d("predictions/benign (1)_pred.png", first_mask | second_mask)
    assert get_dice_by_region(score_masks()) == {"lesion": 1}


def test_isic_masks_without_images_form_one_lesion_region():
    mask = 255 * make_bundle_phantom(ISIC)[1][..., 0].T
    save_image_2d("truth/ISIC_0000001_segmentation.png", mask)
    save_image_2d("predictions/ISIC_0000001_pred.png", mask)
    assert get_dice_by_region(score_masks()) == {"lesion": 1}


def test_datalist_gives_the_groups(get_dataset_directory):
    rows = [f"patient{index:03},site{index % 3}" for index in range(10)]
    Path("list.csv").write_text("\n".join(["case,group", *rows]), encoding="utf-8")
    dataset_directory = get_dataset_directory(BUS)
    main(["score", str(dataset_directory / "labelsTr"), str(dataset_directory), "--datalist", "list.csv"])
    assert read_json("runs/score/summary.json")["groups"] == 3


def test_geometry_gives_the_voxel_size_of_placeholder_headers():
    label = make_bundle_phantom(BRATS)[1].clip(0, 1)
    for path in ("truth/segmentation-0.nii", "predictions/volume-0.nii"):
        save_nifti(path, label, np.eye(4))
    score_masks("--geometry", "1,2,5,LPS")
    voxel_volume_ml = 1 * 2 * 5 / 1000
    true_size = float(read_csv_rows("runs/score/scores.csv")[0]["true_size"])
    assert true_size == pytest.approx(np.count_nonzero(label) * voxel_volume_ml)
