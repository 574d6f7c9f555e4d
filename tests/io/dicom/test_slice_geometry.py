"""Validation of the positions of DICOM slices."""

import nibabel as nib
import numpy as np
import pytest

from monai_ext.io.scan_reader import read_image
from tests.formats import RAS_TO_LPS_AFFINE, make_dicom_slices, make_enhanced_ct, save_dicom
from tests.io.samples import CT, assert_reads_as_ct
from tests.support import assert_raises_input_error


def make_series(positions):
    datasets = make_dicom_slices(CT[..., : len(positions)], RAS_TO_LPS_AFFINE)
    for dataset, position in zip(datasets, positions):
        dataset.ImagePositionPatient = position
    return datasets


def make_multiframe_series(positions):
    dataset = make_enhanced_ct(CT, range(len(positions)))
    for group, position in zip(dataset.PerFrameFunctionalGroupsSequence, positions):
        group.PlanePositionSequence[0].ImagePositionPatient = position
    return [dataset]


parametrize_encodings = pytest.mark.parametrize("make_datasets", [make_series, make_multiframe_series])


@parametrize_encodings
@pytest.mark.parametrize(
    ("locations", "expected_interval"),
    [
        ([0, 2, 4, 8, 10], "4 to 8"),
        ([0, 1, 2, 4, 5], "2 to 4"),
        ([0, 0.6, 1.3, 2.5, 3.1], "1.3 to 2.5"),
        ([0, 2, 2, 4, 6], "2 to 2"),
    ],
)
def test_uneven_spacing_is_rejected(make_datasets, locations, expected_interval):
    path = save_dicom("stack", make_datasets([[0, 0, location] for location in locations]))
    with assert_raises_input_error(path, expected_interval):
        read_image(path)


@parametrize_encodings
def test_gantry_tilt_is_rejected(make_datasets):
    path = save_dicom("stack", make_datasets([[0, 0, 0], [0, 0.4, 2], [0, 0.8, 4]]))
    with assert_raises_input_error(path, "tilted by 11.3"):
        read_image(path)


@parametrize_encodings
def test_in_plane_shift_is_rejected(make_datasets):
    path = save_dicom("stack", make_datasets([[0, 0, 0], [0, 3, 2], [0, 0, 4]]))
    with assert_raises_input_error(path, "shifted", "3.0 mm"):
        read_image(path)


@pytest.mark.parametrize("angle_radians", [0, 0.3])
def test_rounded_positions_are_accepted(angle_radians):
    rigid_affine = nib.affines.from_matvec(nib.eulerangles.euler2mat(x=angle_radians), [0.123, 4.56, 7.891])
    affine = rigid_affine @ np.diag([1, 1, 0.625, 1])
    assert_reads_as_ct(save_dicom("a", make_dicom_slices(CT, affine, decimals=1)), affine)
