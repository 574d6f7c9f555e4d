"""Published DICOM labels, compared with the masks that their publishers derived from them."""

import numpy as np
import pytest

from monai_ext.cases import CaseList
from monai_ext.io.case_reader import read_case
from monai_ext.io.grid import reorient_to_grid, try_merge_mask
from monai_ext.io.masks.segment_reader import read_segments
from monai_ext.io.scan_reader import read_image
from monai_ext.task import Task
from tests.real_data import DATA_DIRECTORY, requires_real_data

pytestmark = requires_real_data

SEG_DIRECTORY = DATA_DIRECTORY / "dicom_seg"
RTSTRUCT_DIRECTORY = DATA_DIRECTORY / "dicom_rtstruct"


def read_published_mask(path, grid):
    mask = np.zeros((1, *grid.shape))
    assert try_merge_mask(read_image(path), grid, mask)
    return mask


@pytest.mark.parametrize(("name", "modality"), [("STS_002_CT", "CT"), ("STS_002_MR_T1", "MR"), ("STS_002_PET", "PT")])
def test_structure_set_equals_the_published_mask(name, modality):
    task = Task("ct", ["scan"], ["tumour"])
    (case,) = CaseList(task, RTSTRUCT_DIRECTORY / name)
    image, label = read_case(case, task)
    assert image.modality == modality
    expected = read_published_mask(RTSTRUCT_DIRECTORY / name / "reference.nii.gz", label.grid)
    np.testing.assert_array_equal(label.array, expected)


@pytest.mark.parametrize(
    ("series_path", "seg_path", "mask_path"),
    [
        ("ct-3slice", "liver.dcm", "liver_seg.nrrd"),
        ("24x38x3/image", "24x38x3/seg/label.seg", "24x38x3/nrrd/label.nrrd"),
        ("23x38x3/multiframe", "23x38x3/seg/label.seg", "23x38x3/nrrd/label.nrrd"),
        ("24x38x3/image", "sparse-labelmap-noppv.dcm", "sparse_labelmap_noppv_seg.nrrd"),
        ("24x38x3/image", "sparse-labelmap-ppv5.dcm", "sparse_labelmap_ppv5_seg.nrrd"),
    ],
)
def test_segmentation_equals_the_published_mask(series_path, seg_path, mask_path):
    task = Task("ct", ["ct"], ["liver"])
    (case,) = CaseList(task, SEG_DIRECTORY, [{"image": series_path, "label": seg_path}])
    _, label = read_case(case, task)
    assert label.array.any()
    np.testing.assert_array_equal(label.array, read_published_mask(SEG_DIRECTORY / mask_path, label.grid) == 1)


def test_overlapping_segments_equal_the_published_layers():
    grid = read_image(SEG_DIRECTORY / "ct-3slice").grid
    expected_masks = set()
    for layer_number in (1, 2, 3):
        layer = read_published_mask(SEG_DIRECTORY / f"partial_overlaps-{layer_number}.nrrd", grid)
        expected_masks |= {(layer == value).tobytes() for value in np.unique(layer)[1:]}
    segments = read_segments(SEG_DIRECTORY / "partial_overlaps.dcm", grid=grid)
    assert len(expected_masks) == 5
    assert {segment.read_mask().array.tobytes() for segment in segments} == expected_masks


def test_converted_multiframe_file_equals_its_source_series():
    series_scan = read_image(SEG_DIRECTORY / "23x38x3/image")
    multiframe_scan = read_image(SEG_DIRECTORY / "23x38x3/multiframe")
    np.testing.assert_array_equal(reorient_to_grid(multiframe_scan, series_scan.grid), series_scan.array)
