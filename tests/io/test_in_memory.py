"""Conversion of in-memory images to scans."""

import nibabel as nib
import numpy as np
import pytest
import torch
from monai.data import MetaTensor

from monai_ext.io.in_memory import convert_to_scan
from tests.formats import RAS_TO_LPS_AFFINE
from tests.support import AFFINE


@pytest.mark.parametrize(("space", "affine"), [("RAS", AFFINE), ("LPS", RAS_TO_LPS_AFFINE @ AFFINE)])
def test_meta_tensor_affine_is_converted_to_ras(space, affine):
    tensor = MetaTensor(torch.zeros(1, 4, 4, 4), affine=torch.tensor(affine), meta={"space": space})
    scan = convert_to_scan(tensor, is_2d=False, channel_count=1)
    np.testing.assert_allclose(scan.grid.affine, AFFINE)


@pytest.mark.parametrize(("affine", "expected_spacing"), [(np.eye(4), [2, 2, 3]), (AFFINE, [1, 1, 4])])
def test_numpy_spacing_overrides_only_placeholder_geometry(affine, expected_spacing):
    image = nib.Nifti1Image(np.zeros((4, 4, 4), np.float32), affine)
    scan = convert_to_scan(image, is_2d=False, channel_count=1, spacing=np.array([2.0, 2.0, 3.0]))
    np.testing.assert_allclose(scan.grid.spacing, expected_spacing)
