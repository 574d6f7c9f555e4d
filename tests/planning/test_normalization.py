"""The detected modality, and the normalization that is planned for it."""

from typing import NamedTuple

import numpy as np
import pytest

from tests.planning.helpers import VOLUME_SHAPE, convert_to_hounsfield_units, write_dataset_json, write_phantom_volumes
from tests.synthetic_data import make_lesion, plan_dataset, write_cases


def add_background_noise(image):
    return image + np.random.default_rng(0).integers(20, size=image.shape, dtype=np.int16)


def convert_to_fractional_values(image):
    return image / np.float32(301)


class Scenario(NamedTuple):
    dataset_options: dict
    expected_modality: str
    expected_method: str


SCENARIOS = {
    "masked_mri": Scenario({}, "mri", "foreground"),
    "noisy_mri": Scenario({"transform_image": add_background_noise}, "mri", "tissue"),
    "hounsfield": Scenario({"transform_image": convert_to_hounsfield_units}, "ct", "window"),
    "coarse": Scenario({"transform_image": convert_to_fractional_values, "spacing": (4, 4, 3)}, "pet", "tissue"),
}


@pytest.fixture(scope="module", params=SCENARIOS)
def scenario(request):
    return SCENARIOS[request.param]


@pytest.fixture(scope="module")
def plan(scenario, tmp_path_factory):
    # Modality detection searches the directory names, so they must not name one.
    directory = write_phantom_volumes(tmp_path_factory.mktemp("volumes"), **scenario.dataset_options)
    return plan_dataset(directory, max_minutes=1)


def test_the_intensities_determine_the_modality(plan, scenario):
    assert plan["task::modality"] == scenario.expected_modality


def test_the_intensities_determine_the_normalization(plan, scenario):
    assert plan["normalisation"][0]["method"] == scenario.expected_method


def test_only_mri_with_a_constant_background_is_cropped(plan, scenario):
    assert plan["crop"] == (scenario.expected_method == "foreground")


def test_a_declared_modality_takes_precedence_over_the_intensities():
    write_phantom_volumes(transform_image=convert_to_hounsfield_units)
    write_dataset_json(["MRI"], {"background": 0, "outer": 1, "inner": 2})
    values = plan_dataset("data", max_minutes=1)
    assert (values["task::channels"], values["task::modality"]) == (["MRI"], "mri")


@pytest.mark.parametrize(("channel_name", "expected_method"), [("noNorm", "none"), ("rescale_to_0_1", "min_max")])
def test_a_declared_normalization_is_planned(channel_name, expected_method):
    write_cases("data", [make_lesion(0, VOLUME_SHAPE)])
    write_dataset_json([channel_name], {"background": 0, "lesion": 1})
    assert plan_dataset("data")["normalisation"] == [{"method": expected_method}]
