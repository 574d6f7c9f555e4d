"""Writing 3D Slicer segmentations."""

from pathlib import Path

import itk
import numpy as np
import pytest

from monai_ext.io.grid import Grid
from monai_ext.io.masks.writers import write_seg_nrrd
from tests.formats import RAS_TO_LPS_AFFINE
from tests.io.samples import BOX_LABEL
from tests.support import AFFINE


def write_and_read_with_itk(label_values):
    write_seg_nrrd(Path("a.seg.nrrd"), BOX_LABEL, Grid(BOX_LABEL.shape, AFFINE), ["liver", "tumour"], label_values)
    return itk.imread("a.seg.nrrd")


@pytest.mark.parametrize("label_values", [[1, 2], [5, 300]])
def test_voxels_have_the_label_values(label_values):
    voxels = itk.array_from_image(write_and_read_with_itk(label_values)).T
    np.testing.assert_array_equal(voxels, np.array([0, *label_values])[BOX_LABEL])


def test_origin_is_in_lps():
    segmentation = write_and_read_with_itk([1, 2])
    np.testing.assert_allclose(segmentation.GetOrigin(), (RAS_TO_LPS_AFFINE @ AFFINE)[:3, 3])
