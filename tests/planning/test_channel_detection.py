"""Detecting a dataset's channels."""

import numpy as np
import pytest

from monai_ext.cases.phantoms import make_phantom
from monai_ext.planning import compute_fingerprint
from monai_ext.planning.channel_detection import find_channels
from monai_ext.task import Task
from tests.planning.helpers import plan_fingerprint, write_dataset_json
from tests.support import assert_raises_input_error, save_image_2d, save_nifti, write_brats
from tests.synthetic_data import make_lesion, write_cases


def make_pet_ct_phantom(seed):
    return make_phantom(Task("mri", ["ct", "suv"], ["lesion"]), seed, (20, 20, 8))


@pytest.fixture(scope="module")
def pet_ct_fingerprint(tmp_path_factory):
    directory = tmp_path_factory.mktemp("volumes")
    for seed in range(3):
        image, label = make_pet_ct_phantom(seed)
        for suffix, array in zip(("ct", "suv", "seg"), (*image, label)):
            save_nifti(directory / f"p_{seed}_{suffix}.nii", array)
    return compute_fingerprint({"dataset_dir": directory})


def test_filename_suffixes_name_the_channels(pet_ct_fingerprint):
    assert [channel.name for channel in pet_ct_fingerprint.channels] == ["ct", "suv"]


def test_channel_names_determine_the_modalities(pet_ct_fingerprint):
    assert [channel.modality for channel in pet_ct_fingerprint.channels] == ["ct", "pet"]


def test_each_channel_is_normalized_for_its_modality(pet_ct_fingerprint):
    normalizations = plan_fingerprint(pet_ct_fingerprint)["normalisation"]
    assert [normalization["method"] for normalization in normalizations] == ["window", "uptake"]


def test_the_channels_of_a_4d_file_are_named_by_index():
    for seed in range(3):
        image, label = make_pet_ct_phantom(seed)
        save_nifti(f"data/{seed}.nii", np.stack(image, -1))
        save_nifti(f"data/{seed}_mask.nii", label)
    channels = compute_fingerprint({"dataset_dir": "data"}).channels
    assert [channel.name for channel in channels] == ["channel 0", "channel 1"]


def test_the_brats_layout_gives_the_brats_task():
    for seed in range(3):
        write_brats("data", f"BraTS2021_{seed}", seed=seed)
    fingerprint = compute_fingerprint({"dataset_dir": "data"})
    assert len(fingerprint.channels) == 4
    assert list(fingerprint.regions) == ["TC", "WT", "ET"]


def test_sparse_color_on_a_black_background_counts_as_color():
    rows, columns = np.indices((600, 800))
    for seed in range(3):
        vessels = np.abs((rows + 20 * np.sin(columns / 40 + seed)) % 150 - 75) < 3
        save_image_2d(f"data/images/{seed}.png", vessels[..., None] * np.uint8([200, 20, 0]))
        save_image_2d(f"data/masks/{seed}.png", vessels)
    assert find_channels({"dataset_dir": "data"}).channel_names == ["red", "green", "blue"]


def test_two_declared_channels_of_2d_images_are_rejected():
    write_cases("data", [make_lesion(0)])
    write_dataset_json(["nuclei", "membrane"], {"background": 0, "cell": 1})
    with assert_raises_input_error("2 channels", "nuclei, membrane"):
        find_channels({"dataset_dir": "data"})
