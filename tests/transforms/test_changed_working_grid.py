"""A transform that changes the working grid is rejected, because masks could not be restored."""

import numpy as np
import pytest
import torch

from monai_ext.config.workflow import open_bundle
from monai_ext.transforms import ToOriginalGridd, ToWorkingGridd
from monai_ext.transforms.base import make_meta_tensor
from tests.support import BUS, assert_raises_input_error, load_bundle_task, train_bundle


def crop_image(image):
    return image[:, :6]


def flip_affine(image):
    image.affine = torch.diag(torch.tensor([-1.0, 1, 1, 1]))
    return image


def test_training_rejects_a_spatial_transform_in_the_preprocessing(get_dataset_directory):
    transforms = open_bundle(BUS).parser["preprocessing::transforms"]
    padding = {"_target_": "DivisiblePadd", "keys": ["image", "label"], "k": 1}
    with assert_raises_input_error("DivisiblePadd", "ToWorkingGridd"):
        train_bundle(BUS, get_dataset_directory(BUS), "run", **{"preprocessing#transforms": [*transforms, padding]})


@pytest.mark.parametrize("change_grid", [crop_image, flip_affine])
def test_a_mask_is_not_restored_from_a_changed_grid(change_grid):
    data = ToWorkingGridd()({"image": make_meta_tensor(np.zeros((1, 8, 8, 1)), torch.eye(4))})
    image = change_grid(data["image"])
    with assert_raises_input_error("changed the image's grid"):
        ToOriginalGridd(load_bundle_task(BUS))({"image": image, "pred": image.as_tensor()})
