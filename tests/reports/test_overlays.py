"""The geometry and the colors of overlays."""

import numpy as np
import pytest
from scipy.ndimage import center_of_mass

from monai_ext.io.class_colors import make_class_colors
from monai_ext.io.grid import Grid
from monai_ext.reports.images import THUMBNAIL_SIZE
from monai_ext.reports.overlays import OverlayRenderer
from tests.support import AFFINE, BRATS, load_bundle_task

AFFINES = {"standard": AFFINE, "permuted": AFFINE[:, [2, 0, 1, 3]], "flipped": AFFINE * [-1, 1, -1, 1]}


@pytest.fixture(scope="module", params=AFFINES)
def affine(request):
    return AFFINES[request.param]


@pytest.fixture(scope="module", params=["full_resolution", "half_resolution", "half_resolution_with_affine"])
def planes(request, affine):
    """The three RGB planes through a small cube, which is both the label and the only bright part of the image."""
    label = np.zeros((90, 90, 90), np.uint8)
    label[20:24, 60:64, 40:44] = 1
    image = np.stack([np.float32(label)] * 4)
    image_affine = None
    if request.param != "full_resolution":
        image = image[:, ::2, ::2, ::2]
    if request.param == "half_resolution_with_affine":
        image_affine = affine @ np.diag([2, 2, 2, 1.0])
        image_affine[:3, 3] += affine[:3, :3].sum(1) / 2
    masks = (label, np.zeros_like(label))
    renderer = OverlayRenderer(load_bundle_task(BRATS), Grid(label.shape, affine), masks, image, image_affine)
    pixels = np.asarray(renderer.render_region([1]).image).astype(int)
    return np.split(pixels, 3, axis=1)


def find_tinted_pixels(plane):
    return np.ptp(plane, axis=-1) > 20


def test_each_plane_is_zoomed_to_the_label(planes):
    for plane in planes:
        is_tinted = find_tinted_pixels(plane)
        assert is_tinted[THUMBNAIL_SIZE // 2, THUMBNAIL_SIZE // 2]
        assert is_tinted.sum() > 400


def test_label_is_aligned_with_the_image(planes):
    for plane in planes:
        content = plane[:, 1:]  # the first column is the separator
        expected_center = center_of_mass(content.min(-1))
        assert center_of_mass(find_tinted_pixels(content)) == pytest.approx(expected_center, abs=1.5)


def test_all_class_colors_are_distinct():
    assert len(np.unique(make_class_colors(255), axis=0)) == 256
