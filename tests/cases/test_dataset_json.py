"""Decathlon and nnU-Net datasets are read according to their ``dataset.json``."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.cases.helpers import assert_case_arrays_equal
from tests.support import BRATS, assert_raises_input_error, make_bundle_phantom, read_case_arrays, save_nifti

MSD_VALUE_BY_CLASS_INDEX = np.uint8([0, 2, 1, 3])
MSD_CHANNEL_INDICES = [3, 0, 1, 2]


@pytest.fixture
def decathlon_arrays():
    """Write a labeled training case and an unlabeled test case, without a ``dataset.json``."""
    image, label = make_bundle_phantom(BRATS)
    for path in ("imagesTr/BRATS_001.nii.gz", "imagesTs/BRATS_500.nii.gz"):
        save_nifti(path, np.stack(image[MSD_CHANNEL_INDICES], -1))
    save_nifti("labelsTr/BRATS_001.nii.gz", MSD_VALUE_BY_CLASS_INDEX[label])
    return image, label


def write_decathlon_json(case_ids=("BRATS_001",), encoding="utf-8"):
    content = {
        "modality": {"0": "FLAIR", "1": "T1w", "2": "t1gd", "3": "T2w"},
        "labels": {"0": "background", "1": "edema", "2": "non-enhancing tumor", "3": "enhancing tumour"},
        "training": [{"image": f"./imagesTr/{case_id}.nii.gz"} for case_id in case_ids],
    }
    Path("dataset.json").write_text(json.dumps(content), encoding=encoding)


def test_4d_file_without_dataset_json_requires_channels_option(decathlon_arrays):
    with assert_raises_input_error("--channels"):
        read_case_arrays(BRATS)


def test_options_replace_a_missing_dataset_json(decathlon_arrays):
    arrays_by_id = read_case_arrays(BRATS, channels="flair,t1,t1ce,t2", labels="msd_brain")
    assert_case_arrays_equal(arrays_by_id["BRATS_001"], *decathlon_arrays)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_decathlon_json_defines_channels_and_labels(decathlon_arrays, encoding):
    write_decathlon_json(encoding=encoding)
    assert_case_arrays_equal(read_case_arrays(BRATS)["BRATS_001"], *decathlon_arrays)


def test_unlabeled_decathlon_test_case_is_excluded(decathlon_arrays):
    write_decathlon_json()
    assert list(read_case_arrays(BRATS)) == ["BRATS_001"]


def test_dataset_json_applies_to_a_subdirectory_source(decathlon_arrays):
    write_decathlon_json()
    image, _ = read_case_arrays(BRATS, "imagesTs", labelled=False)["BRATS_500"]
    np.testing.assert_array_equal(image, decathlon_arrays[0])


def test_missing_listed_image_is_reported(decathlon_arrays):
    write_decathlon_json(["BRATS_001", "BRATS_002"])
    with assert_raises_input_error("BRATS_002", "missing"):
        read_case_arrays(BRATS)


def test_nnunet_json_with_regions_defines_channels_and_labels():
    image, label = make_bundle_phantom(BRATS)
    for channel_index, channel in enumerate(image[::-1]):
        save_nifti(f"imagesTr/BraTS2021_00000_{channel_index:04d}.nii.gz", channel)
    save_nifti("labelsTr/BraTS2021_00000.nii.gz", MSD_VALUE_BY_CLASS_INDEX[label])
    labels = {"background": 0, "whole tumor": [1, 2, 3], "tumor core": [2, 3], "enhancing tumor": [3]}
    channel_names = dict(enumerate(["Flair", "T2", "T1ce", "T1"]))
    Path("dataset.json").write_text(json.dumps({"channel_names": channel_names, "labels": labels}))
    assert_case_arrays_equal(read_case_arrays(BRATS)["BraTS2021_00000"], image, label)
