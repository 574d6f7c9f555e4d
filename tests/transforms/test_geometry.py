import nibabel as nib
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import center_of_mass

from monai_ext.transforms import ToOriginalGridd, ToWorkingGridd
from monai_ext.transforms.base import make_meta_tensor
from monai_ext.transforms.geometry import get_working_axes
from tests.support import AFFINE, BRATS, assert_raises_input_error, load_bundle_task, make_bundle_phantom

RAS_SPACING = (1, 1, 4)
given_any_grid = given(
    axes=st.permutations(range(3)),
    signs=st.tuples(*[st.sampled_from([1, -1])] * 3),
    spacing_factor=st.sampled_from([1.0, 0.5]),
    slice_axis=st.integers(0, 2),
)


def resample_reoriented_phantom(axes, signs, spacing_factor, slice_axis):
    """Return a phantom that is stored in the given orientation, and the same on the working grid."""
    image, label = make_bundle_phantom(BRATS)
    original = {}
    for key, array in {"image": image[0], "label": label}.items():
        nifti = nib.Nifti1Image(array, AFFINE).as_reoriented(np.c_[axes, signs])
        original[key] = make_meta_tensor(np.asarray(nifti.dataobj)[None], nifti.affine)
    spacing = [spacing_factor * RAS_SPACING[axis] for axis in get_working_axes(slice_axis)]
    return original, ToWorkingGridd(spacing, crop=True, slice_axis=slice_axis)(original)


def compute_world_centroid(label):
    return nib.affines.apply_affine(label.affine, center_of_mass(label.numpy()[0] > 0))


@pytest.mark.parametrize(("slice_axis", "expected_codes"), [(0, "ASR"), (1, "RSA"), (2, "RAS")])
@pytest.mark.parametrize(("axes", "signs"), [((0, 1, 2), (1, 1, 1)), ((2, 0, 1), (-1, 1, -1)), ((1, 0, 2), (1, -1, 1))])
def test_the_working_grid_ends_with_the_slice_axis(axes, signs, slice_axis, expected_codes):
    _, working = resample_reoriented_phantom(axes, signs, 1.0, slice_axis)
    assert "".join(nib.aff2axcodes(working["image"].affine.numpy())) == expected_codes


@given_any_grid
def test_a_label_keeps_its_world_position(axes, signs, spacing_factor, slice_axis):
    original, working = resample_reoriented_phantom(axes, signs, spacing_factor, slice_axis)
    expected = compute_world_centroid(original["label"])
    np.testing.assert_allclose(compute_world_centroid(working["label"]), expected, atol=0.01)


@given_any_grid
def test_a_label_is_restored_to_its_original_grid(axes, signs, spacing_factor, slice_axis):
    task = load_bundle_task(BRATS)
    original, working = resample_reoriented_phantom(axes, signs, spacing_factor, slice_axis)
    logits = 20 * task.encode_label(working["label"].as_tensor()[None])[0] - 10
    restored = ToOriginalGridd(task, probabilities=True)(working | {"pred": logits})
    np.testing.assert_array_equal(restored["pred"], original["label"])
    np.testing.assert_array_equal(restored["probabilities"][1] > 0.5, original["label"][0] > 0)
    np.testing.assert_allclose(restored["pred"].affine, original["image"].affine)


@pytest.fixture
def anisotropic_image():
    array = np.random.default_rng(0).random((2, 6, 8, 5), np.float32)
    return make_meta_tensor(array, torch.diag(torch.tensor([4.0, 2, 3, 1])))


def test_resampling_all_three_axes_matches_torch(anisotropic_image):
    expected = torch.nn.functional.interpolate(anisotropic_image.as_tensor()[None], (24, 16, 15), mode="trilinear")[0]
    working = ToWorkingGridd((1, 1, 1))({"image": anisotropic_image})
    torch.testing.assert_close(working["image"].as_tensor(), expected)


def test_an_oversized_working_grid_is_rejected(anisotropic_image):
    with assert_raises_input_error("24000x16000x15000", "voxel size"):
        ToWorkingGridd((0.001, 0.001, 0.001))({"image": anisotropic_image})


def test_an_implausible_field_of_view_is_rejected():
    image = make_meta_tensor(np.ones((1, 40, 36, 6), np.float32), np.diag([0.001, 0.001, 0.001, 1]))
    with assert_raises_input_error("0.04 by 0.036 mm", "voxel size"):
        ToWorkingGridd(1.0)({"image": image})
