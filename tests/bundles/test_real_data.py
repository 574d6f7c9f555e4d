"""The bundles on public data."""

import itertools
import tarfile
from collections import defaultdict
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from monai_ext.__main__ import main
from tests.real_data import DATA_DIRECTORY, requires_real_data
from tests.support import (
    BRATS,
    BUS,
    ISIC,
    LIVER,
    assert_raises_input_error,
    evaluate_bundle,
    load_mask,
    read_case_arrays,
    read_csv_rows,
    read_json,
    run_bundle_inference,
    train_bundle,
)

pytestmark = requires_real_data


def read_grouped_pairs(path):
    case_ids_by_group = defaultdict(list)
    for row in read_csv_rows(path):
        case_ids_by_group[row["group"]].append(row["case"])
    pairs = set()
    for case_ids in case_ids_by_group.values():
        pairs.update(itertools.combinations(sorted(case_ids), 2))
    return pairs


@pytest.fixture(scope="module")
def busi_check_directory(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("check")
    main(["check", str(DATA_DIRECTORY / "busi"), "--output_dir", str(output_directory)])
    return output_directory


def test_check_groups_the_known_near_duplicates_of_busi(busi_check_directory):
    known_pairs = read_grouped_pairs(DATA_DIRECTORY / "busi_duplicate_groups.csv")
    detected_pairs = read_grouped_pairs(busi_check_directory / "groups.csv")
    assert known_pairs <= detected_pairs
    assert len(detected_pairs) < 1.5 * len(known_pairs)


def test_check_counts_the_normal_cases_of_busi(busi_check_directory):
    assert read_json(busi_check_directory / "check.json")["cases with no lesion"] == 103


@pytest.fixture(scope="module")
def brats_run(tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("brats")
    overrides = {
        "train#dataloader#max_steps": 2,
        "presets#small#channels": [4] * 4,
        "preprocessing#transforms#1#spacing": 3.0,
    }
    train_bundle(BRATS, DATA_DIRECTORY / "brats_full", run_directory, **overrides)
    return run_directory


def test_brats_mask_is_on_the_input_grid(brats_run):
    case_id = read_json(brats_run / "split.json")["test"][0]
    case_directory = DATA_DIRECTORY / "brats_full" / case_id
    mask = nib.load(run_bundle_inference(BRATS, case_directory, brats_run) / f"{case_id}_pred.nii.gz")
    image = nib.load(case_directory / f"{case_id}_t1.nii.gz")
    assert mask.shape == image.shape
    np.testing.assert_array_equal(mask.affine, image.affine)


def test_training_patient_is_recognized_in_another_brats_dataset(brats_run):
    case_id = read_json(brats_run / "split.json")["train"][0]
    with assert_raises_input_error("the same patient"):
        evaluate_bundle(BRATS, DATA_DIRECTORY / "brats_thin" / case_id, brats_run)


def test_only_normal_busi_cases_have_empty_labels():
    arrays = read_case_arrays(BUS, DATA_DIRECTORY / "busi_full")
    assert [case_id for case_id, (_, label) in arrays.items() if not label.any()] == ["normal (111)", "normal (91)"]


def test_isic_masks_have_the_published_size(get_trained_run):
    mask_paths = list(run_bundle_inference(ISIC, DATA_DIRECTORY / "isic_full", get_trained_run(ISIC)).glob("*.png"))
    assert len(mask_paths) == 2
    for mask_path in mask_paths:
        label_path = next(DATA_DIRECTORY.glob(f"isic_full/*/{mask_path.name.replace('pred', 'segmentation')}"))
        assert load_mask(mask_path).shape == load_mask(label_path).shape


def test_dicom_series_has_liver_intensities_under_its_published_mask():
    with tarfile.open(DATA_DIRECTORY / "liver_dicom.tar.xz") as archive:
        archive.extractall(filter="data")
    image, _ = read_case_arrays(LIVER, labelled=False)["DICOM_anon"]
    mask_paths = sorted(Path().glob("*/Ground/*.png"), reverse=True)
    liver_mask = np.stack([load_mask(path).T for path in mask_paths], -1) > 0
    assert image.shape == (1, 512, 512, 78)
    assert 80 < image[0][liver_mask].mean() < 180
    assert image[0][liver_mask].std() < 50
