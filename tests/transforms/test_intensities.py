import numpy as np
import pytest
import torch

from monai_ext.cases.phantoms import make_phantom
from monai_ext.config import open_bundle
from monai_ext.task import Task
from monai_ext.transforms import NormalizeChannelsd
from monai_ext.transforms.base import make_meta_tensor
from tests.support import BRATS, assert_raises_input_error, load_bundle_task, make_bundle_phantom, save_nifti

TASK = Task("mri", ["t1"], ["lesion"])


@pytest.fixture(scope="module")
def preprocess_brats():
    preprocessing = open_bundle(BRATS).parser.get_parsed_content("preprocessing")

    def preprocess_image(image):
        return preprocessing({"image": save_nifti("a.nii", np.stack(image, -1))})["image"].as_tensor()

    return preprocess_image


@pytest.mark.parametrize(
    "convert_image",
    [lambda image: image.astype(np.uint16), lambda image: image * 0.001, lambda image: image * np.float32(900) - 77],
    ids=["dtype", "scale", "offset"],
)
def test_brats_preprocessing_is_invariant_to_the_intensity_encoding(convert_image, preprocess_brats):
    image, _ = make_bundle_phantom(BRATS)
    expected = preprocess_brats(image)
    torch.testing.assert_close(preprocess_brats(convert_image(image)), expected, atol=0.001, rtol=0)


def test_a_blank_channel_is_rejected(preprocess_brats):
    image, _ = make_bundle_phantom(BRATS)
    image[2] = 0
    with assert_raises_input_error("t2 channel", "blank"):
        preprocess_brats(image)


def normalize_tissue(channel):
    data = {"image": make_meta_tensor(np.float32(channel[None]), torch.eye(4))}
    return NormalizeChannelsd(TASK, [{"method": "tissue"}])(data)["image"][0]


def test_tissue_normalization_is_insensitive_to_a_noisy_background():
    image, label = make_phantom(load_bundle_task(BRATS), 0, (40, 36, 12))
    noise = np.abs(np.random.default_rng(0).normal(0, 8, (100, 96, 72)))
    noisy_result = normalize_tissue(np.pad(image[0], 30) + noise)[30:-30, 30:-30, 30:-30]
    expected_mean = float(normalize_tissue(image[0])[label > 0].mean())
    assert float(noisy_result[label > 0].mean()) == pytest.approx(expected_mean, abs=0.2)


@pytest.mark.parametrize(
    "method_config",
    [
        *({"method": method} for method in ("none", "min_max", "foreground", "tissue", "picture")),
        {"method": "window", "low": 2.0, "high": 6.0},
        {"method": "uptake", "scale": 2.0},
    ],
    ids=lambda method_config: method_config["method"],
)
def test_no_method_modifies_its_input(method_config):
    image = np.arange(1, 9, dtype=np.float32).reshape(1, 2, 2, 2)
    NormalizeChannelsd(TASK, [method_config])({"image": make_meta_tensor(image, torch.eye(4))})
    assert image.ravel().tolist() == list(range(1, 9))
