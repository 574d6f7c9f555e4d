"""The errors for corrupt files."""

import gzip
import zipfile

import numpy as np
import pytest

from monai_ext.io.scan_reader import read_image
from tests.io.samples import CT, CT_LABEL, VOLUME_PATH, save_lits_case
from tests.support import LIVER, assert_raises_input_error, read_case_arrays, save_nifti

NIFTI_SHAPE_BYTES = slice(42, 48)


def write_empty_file(nifti_bytes):
    VOLUME_PATH.write_bytes(b"")


def write_truncated_file(nifti_bytes):
    VOLUME_PATH.write_bytes(gzip.compress(nifti_bytes, compresslevel=0)[:3000])


def write_file_with_flipped_bit(nifti_bytes):
    content = bytearray(gzip.compress(nifti_bytes, compresslevel=0))
    content[2000] ^= 1
    VOLUME_PATH.write_bytes(content)


def write_zip_archive(nifti_bytes):
    with zipfile.ZipFile(VOLUME_PATH, "w") as archive:
        archive.writestr("volume-0.nii", nifti_bytes)


def create_directory(nifti_bytes):
    VOLUME_PATH.mkdir()


def write_oversized_header(nifti_bytes):
    content = bytearray(nifti_bytes)
    content[NIFTI_SHAPE_BYTES] = np.int16([30000, 30000, 30000]).tobytes()
    VOLUME_PATH.write_bytes(gzip.compress(content))


@pytest.mark.parametrize(
    ("write_corrupt_volume", "expected_cause"),
    [
        (write_empty_file, "is empty"),
        (write_truncated_file, "is damaged"),
        (write_file_with_flipped_bit, "checksum"),
        (write_zip_archive, "zip archive"),
        (create_directory, "is a directory"),
        (write_oversized_header, "30000x30000x30000"),
    ],
)
def test_corrupt_file_is_rejected_with_its_cause(write_corrupt_volume, expected_cause):
    save_lits_case()
    nifti_bytes = gzip.decompress(VOLUME_PATH.read_bytes())
    VOLUME_PATH.unlink()
    write_corrupt_volume(nifti_bytes)
    with assert_raises_input_error(VOLUME_PATH, expected_cause):
        read_case_arrays(LIVER)


def test_image_with_nan_is_rejected():
    save_nifti(VOLUME_PATH, np.where(CT_LABEL, np.nan, CT))
    with assert_raises_input_error(VOLUME_PATH, f"{CT_LABEL.sum()} NaN"):
        read_image(VOLUME_PATH)


def test_programming_error_is_not_reported_as_a_corrupt_file(monkeypatch):
    save_nifti(VOLUME_PATH, CT)
    monkeypatch.setattr("monai_ext.io.nifti.Grid", None)
    with pytest.raises(TypeError):
        read_image(VOLUME_PATH)
