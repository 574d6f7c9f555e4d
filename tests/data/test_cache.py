import os
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.data.helpers import build_component
from tests.support import LIVER, make_bundle_phantom, save_nifti

IMAGE_PATH = Path("data/volume-0.nii")


def get_or_build_entry(**overrides):
    split_dataset = build_component(LIVER, "corpus", **overrides)
    entries, _ = split_dataset.cache.get_or_build_entries(split_dataset.cases)
    return entries[0]


@pytest.fixture
def original_entry():
    image, label = make_bundle_phantom(LIVER)
    save_nifti(IMAGE_PATH, image[0])
    save_nifti("data/segmentation-0.nii", label)
    return get_or_build_entry()


def test_a_moved_case_reuses_its_entry(original_entry):
    original_inode = original_entry.path.stat().st_ino
    Path("data").rename("moved")
    assert get_or_build_entry().path == original_entry.path
    assert original_entry.path.stat().st_ino == original_inode


def test_another_spacing_builds_another_entry(original_entry):
    assert get_or_build_entry(**{"presets#small#spacing": 2.5}).shape != original_entry.shape


def test_another_label_mapping_builds_another_entry(original_entry):
    assert (
        get_or_build_entry(labels="1=background,2=liver").metadata["class_voxel_counts"]
        != original_entry.metadata["class_voxel_counts"]
    )


def test_a_truncated_entry_is_rebuilt(original_entry):
    expected = original_entry.open_memory_maps().image.copy()
    os.truncate(original_entry.path, 10)
    np.testing.assert_array_equal(get_or_build_entry().open_memory_maps().image, expected)


def test_changed_content_is_detected_despite_an_unchanged_mtime(original_entry):
    original_stat = IMAGE_PATH.stat()
    image, _ = make_bundle_phantom(LIVER)
    save_nifti(IMAGE_PATH, image[0] + 50)
    if sys.platform != "win32":  # its st_ctime is the creation time, so only st_mtime can show a change
        os.utime(IMAGE_PATH, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert get_or_build_entry().open_memory_maps().image.mean() > original_entry.open_memory_maps().image.mean()
