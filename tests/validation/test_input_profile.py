"""Comparing a case's image statistics with those of the training cases."""

import numpy as np
import pytest
from monai.transforms import Compose
from scipy import ndimage

from monai_ext.io.grid import Grid, Scan
from monai_ext.task import Task
from monai_ext.transforms import NormalizeChannelsd
from monai_ext.transforms.image_statistics import compute_image_statistics
from monai_ext.validation.input_profile import InputProfile, find_outlier_cases

BRAIN_TASK = Task("mri", ["t1", "t1ce", "t2", "flair"], ["lesion"])
PET_MRI_TASK = Task("mri", ["t1", "suv"], ["lesion"])
SHAPE = (72, 72, 72)
VOXEL_SIZE_MM = 3.0


def make_brain(seed, has_skull=False):
    """Return four channels of a brain-sized ball. Vessels are bright in the second, and fluid in the third."""
    generator = np.random.default_rng(seed)
    center_distance_mm = VOXEL_SIZE_MM * np.linalg.norm(np.indices(SHAPE) - 35.5, axis=0)
    surface_distance_mm = center_distance_mm - generator.uniform(66, 74)
    fluid = ndimage.gaussian_filter(generator.normal(size=SHAPE), 1) > 0.2
    matter = ndimage.gaussian_filter(generator.normal(size=SHAPE), 1)
    vessels = ndimage.gaussian_filter(generator.normal(size=SHAPE), 1) > 0.3
    contrasts = [
        2 * matter - 0.6 * fluid,
        matter - 0.5 * fluid + 2 * vessels,
        -matter + 1.5 * fluid,
        -matter - 0.4 * fluid,
    ]
    brain = (1.5 + np.array(contrasts) + generator.normal(0, 0.05, (4, *SHAPE))).clip(0.1)
    exterior = np.select([surface_distance_mm < 7, surface_distance_mm < 14], [0.15, 1.5]) if has_skull else 0
    return 300 * np.where(surface_distance_mm < 0, brain, exterior)


def measure_image(image):
    grid = Grid(SHAPE, np.diag([VOXEL_SIZE_MM] * 3 + [1]))
    return compute_image_statistics(Scan(image, grid), is_2d=False)


@pytest.fixture(scope="module")
def brain():
    return make_brain(99)


@pytest.fixture(scope="module")
def head_statistics():
    return measure_image(make_brain(99, has_skull=True))


@pytest.fixture(scope="module")
def fitted_profile():
    return InputProfile.from_cases([measure_image(make_brain(seed)) for seed in range(10)], BRAIN_TASK, None)


@pytest.fixture(params=["from_cases", "from_task"])
def brain_profile(request, fitted_profile):
    return fitted_profile if request.param == "from_cases" else InputProfile.from_task(BRAIN_TASK)


def test_a_typical_brain_matches(brain_profile, brain):
    assert brain_profile.describe_mismatch(measure_image(brain), BRAIN_TASK) is None


def test_a_swap_of_t1_and_t1ce_is_detected(brain_profile, brain):
    assert "t1 and t1ce" in brain_profile.describe_mismatch(measure_image(brain[[1, 0, 2, 3]]), BRAIN_TASK)


def test_a_skull_on_a_constant_background_is_detected(brain_profile, head_statistics):
    assert "has a skull" in brain_profile.describe_mismatch(head_statistics, BRAIN_TASK)


def test_a_fitted_profile_detects_a_swap_of_t2_and_flair(fitted_profile, brain):
    assert "t2 and flair" in fitted_profile.describe_mismatch(measure_image(brain[[0, 1, 3, 2]]), BRAIN_TASK)


def test_a_profile_of_noisy_heads_matches_a_head_on_a_constant_background(head_statistics):
    noise = np.random.default_rng(0).rayleigh(40, (4, *SHAPE))
    cases = [measure_image(make_brain(seed, has_skull=True) + noise) for seed in range(3)]
    profile = InputProfile.from_cases(cases, BRAIN_TASK, None)
    assert profile.describe_mismatch(head_statistics, BRAIN_TASK) is None


@pytest.fixture(scope="module")
def pet_mri_image(brain):
    return brain[:2]


@pytest.fixture(scope="module")
def pet_mri_profile(pet_mri_image):
    normalization = NormalizeChannelsd(PET_MRI_TASK, [{"method": "tissue"}, {"method": "uptake", "scale": 1}])
    cases = [measure_image(pet_mri_image * scale) for scale in (0.7, 1, 1.5)]
    return InputProfile.from_cases(cases, PET_MRI_TASK, Compose([normalization]))


def test_any_mri_scale_matches(pet_mri_profile, pet_mri_image):
    channel_scales = np.reshape([5000, 3], (2, 1, 1, 1))
    assert pet_mri_profile.describe_mismatch(measure_image(pet_mri_image * channel_scales), PET_MRI_TASK) is None


def test_pet_in_other_units_is_detected(pet_mri_profile, pet_mri_image):
    assert "its suv" in pet_mri_profile.describe_mismatch(measure_image(5000 * pet_mri_image), PET_MRI_TASK)


def test_another_dicom_modality_is_detected(pet_mri_profile, pet_mri_image):
    statistics = measure_image(pet_mri_image) | {"dicom": "RTDOSE"}
    assert "RTDOSE" in pet_mri_profile.describe_mismatch(statistics, PET_MRI_TASK)


def test_a_dicom_modality_that_all_cases_share_is_not_an_outlier(pet_mri_image):
    statistics = measure_image(pet_mri_image) | {"dicom": "OPT"}
    assert find_outlier_cases(dict.fromkeys("abc", statistics), PET_MRI_TASK, None) == {}


def test_a_large_minority_of_another_modality_are_outliers():
    cases = {f"c{index}": {"dicom": None, "hounsfield 0": index >= 4} for index in range(10)}
    assert list(find_outlier_cases(cases, Task("ct", ["ct"], ["liver"]), None)) == ["c0", "c1", "c2", "c3"]
