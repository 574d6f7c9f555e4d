import numpy as np
import pytest
import torch

from monai_ext.task import Task
from monai_ext.transforms import LoadImageCased, ToOriginalGridd, ToWorkingGridd
from monai_ext.transforms.base import make_meta_tensor
from tests.support import ISIC, compute_binary_dice, load_bundle_task, make_bundle_phantom, save_image_2d


@pytest.mark.parametrize("crop", [False, True])
def test_a_jpeg_decoded_at_a_reduced_scale_gives_a_full_size_mask(crop):
    task = load_bundle_task(ISIC)
    disc = np.hypot(*np.ogrid[-300:501, -700:503]) < 200
    path = save_image_2d("a.jpg", np.dstack([np.uint8(255) * disc] * 3))
    loaded = LoadImageCased(task, draft=(64, 64))({"image": path})
    assert loaded["image"].shape[1] < 200
    working = ToWorkingGridd(size=(64, 48), crop=crop)(loaded)
    mask = ToOriginalGridd(task)(working | {"pred": (working["image"][:1] - 127.5) / 64})["pred"]
    assert mask.shape == (1, 1203, 801, 1)
    assert compute_binary_dice(mask.numpy()[0, ..., 0].T > 0, disc) > 0.985


def restore_small_lesion(background_probability):
    task = load_bundle_task(ISIC)
    probabilities = torch.full((1, 32, 32, 1), background_probability)
    probabilities[0, 5:7, 5:7] = 0.9
    path = save_image_2d("a.png", make_bundle_phantom(ISIC)[0][..., 0].T)
    working = ToWorkingGridd(size=(32, 32))(LoadImageCased(task)({"image": path}))
    return ToOriginalGridd(task, probabilities=True, min_confidence=0.5)(working | {"pred": probabilities.logit()})


@pytest.mark.parametrize(("background_probability", "is_kept"), [(0.001, True), (0.2, False)])
def test_a_small_mask_is_cleared_only_if_its_confidence_is_low(background_probability, is_kept):
    assert bool(restore_small_lesion(background_probability)["pred"].any()) == is_kept


def test_clearing_a_mask_keeps_its_probabilities():
    assert restore_small_lesion(0.2)["probabilities"].max() > 0.5


def test_many_classes_are_restored_to_the_original_grid():
    task = Task("ct", ["ct"], list(map(str, range(1, 60))), softmax=True, spatial_dims=3)
    coarse_label = np.random.default_rng(0).integers(60, size=(1, 4, 4, 4), dtype=np.uint8)
    label = coarse_label.repeat(6, 1).repeat(6, 2).repeat(6, 3)
    working = ToWorkingGridd((2, 2, 2))({key: make_meta_tensor(label, torch.eye(4)) for key in ("image", "label")})
    logits = 20 * task.encode_label(working["label"].as_tensor()[None])[0]
    np.testing.assert_array_equal(ToOriginalGridd(task)(working | {"pred": logits})["pred"], label)
