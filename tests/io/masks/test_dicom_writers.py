"""Writing DICOM Segmentations and RT Structure Sets."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pydicom
import pytest

from monai_ext.io.masks.writers import MASK_WRITERS
from monai_ext.io.scan_reader import read_image
from monai_ext.task import Task
from tests.formats import make_dicom_slices, make_enhanced_ct, save_dicom
from tests.io.reference_readers import REFERENCE_READERS
from tests.io.samples import CT, assert_label_equals
from tests.real_data import DATA_DIRECTORY, requires_real_data

pytest.importorskip("highdicom")

TASK = Task("ct", ["ct"], ["liver", "tumour", "ünknown"], softmax=True)
OUTPUT_PATH = Path("labels/a.dcm")
ODD_SIZED_CT = CT[:23, :21]  # so that a frame of bits does not fill whole bytes

parametrize_formats = pytest.mark.parametrize("output_format", REFERENCE_READERS)


def make_label(shape):
    """Return a ring around another class, with an island in its hole and an isolated pixel. Class 3 is absent."""
    columns, rows, _ = np.indices(shape)
    radius = np.hypot(columns - 10, rows - 11)
    label = np.select([radius < 2, radius < 5, radius < 9], [1, 2, 1]).astype(np.uint8)
    label[..., 0] = 0
    label[0, 0, -1] = 2
    return label


LABEL = make_label(ODD_SIZED_CT.shape)


def write_label(output_format, label, grid):
    MASK_WRITERS[output_format].write(OUTPUT_PATH, label, grid, TASK.classes, [1, 2, 3])


@pytest.fixture(params=["slices", "multi-frame"])
def grid(request):
    """The grid of a series without patient and study attributes, as an anonymizer leaves it."""
    if request.param == "slices":
        datasets = make_dicom_slices(ODD_SIZED_CT)[::-1]
    else:
        datasets = [make_enhanced_ct(ODD_SIZED_CT, [0, 2, 4, 1, 3, 5])]
    return read_image(save_dicom("images/a", datasets)).grid


@parametrize_formats
@pytest.mark.parametrize("label", [LABEL, np.zeros_like(LABEL)], ids=["nonempty", "empty"])
def test_output_matches_the_reference_reader(output_format, label, grid):
    write_label(output_format, label, grid)
    np.testing.assert_array_equal(REFERENCE_READERS[output_format](OUTPUT_PATH, grid), label)


@parametrize_formats
def test_output_can_be_read_as_a_label(output_format, grid):
    write_label(output_format, LABEL, grid)
    assert_label_equals(TASK, LABEL)


@parametrize_formats
def test_output_references_its_source(output_format, grid):
    write_label(output_format, LABEL, grid)
    output = pydicom.dcmread(OUTPUT_PATH)
    source_path, _ = grid.source_frames[-1]
    source = pydicom.dcmread(source_path)
    assert output.StudyInstanceUID == source.StudyInstanceUID
    assert source.SOPInstanceUID in str(output)


@parametrize_formats
@pytest.mark.parametrize("grid", ["slices"], indirect=True)
def test_output_keeps_a_non_ascii_class_name(output_format, grid):
    write_label(output_format, LABEL, grid)
    assert "ünknown" in str(pydicom.dcmread(OUTPUT_PATH))


@pytest.fixture
def segment_items():
    grid = read_image(save_dicom("images/a", make_dicom_slices(ODD_SIZED_CT))).grid
    write_label("dicom_seg", LABEL, grid)
    return pydicom.dcmread(OUTPUT_PATH).SegmentSequence


def test_segments_have_snomed_codes(segment_items):
    code_meanings = [item.SegmentedPropertyTypeCodeSequence[0].CodeMeaning for item in segment_items]
    assert code_meanings == ["Liver", "Neoplasm", "Tissue"]


def test_segments_are_declared_automatic(segment_items):
    assert {item.SegmentAlgorithmType for item in segment_items} == {"AUTOMATIC"}


parametrize_real_series = pytest.mark.parametrize(
    "series_path", ["dicom_seg/ct-3slice", "dicom_seg/23x38x3/multiframe", "dicom_rtstruct/STS_002_PET/image"]
)


@requires_real_data
@parametrize_formats
@parametrize_real_series
def test_output_for_a_real_series_matches_the_reference_reader(output_format, series_path):
    grid = read_image(DATA_DIRECTORY / series_path).grid
    label = make_label(grid.shape)
    write_label(output_format, label, grid)
    np.testing.assert_array_equal(REFERENCE_READERS[output_format](OUTPUT_PATH, grid), label)


@requires_real_data
@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="dicom3tools is not installed")
@pytest.mark.parametrize(("output_format", "iod_name"), [("dicom_seg", "Segmentation"), ("rtstruct", "RTStructureSet")])
@parametrize_real_series
def test_output_for_a_real_series_passes_dciodvfy(output_format, iod_name, series_path):
    grid = read_image(DATA_DIRECTORY / series_path).grid
    write_label(output_format, make_label(grid.shape), grid)
    report = subprocess.run(["dciodvfy", OUTPUT_PATH], capture_output=True, text=True, errors="replace").stderr
    assert iod_name in report
    assert "Error" not in report
