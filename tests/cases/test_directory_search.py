"""Each image file either belongs to a case or is named in a warning."""

from pathlib import Path

import pytest

from tests.cases.helpers import get_common_warnings, save_array, save_phantom_images, write_pairs
from tests.support import BUS, create_symlink, make_bundle_phantom, read_case_arrays

UNUSED_IMAGE_PATHS = ["p1/label_viz.png", "p1_pred.png", "p1_prob_lesion.png", "scan.nii.gz"]
UNSUPPORTED_PATHS = ["slide.svs", "scan.npy"]


@pytest.fixture(autouse=True)
def write_cases_with_unused_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_pairs("p{}/img.png", "p{}/label.png")
    save_array("p2/second reader.png", 255 * make_bundle_phantom(BUS)[1])
    save_phantom_images(*UNUSED_IMAGE_PATHS)
    for path in UNSUPPORTED_PATHS:
        Path(path).touch()
    for output_marker_path in ("p1/study.json", "p2/check.json"):
        Path(output_marker_path).write_text("{}")


def test_unused_files_are_not_cases():
    assert list(read_case_arrays(BUS)) == ["p1", "p10", "p2"]


def test_unused_files_are_named_in_warnings():
    warnings = get_common_warnings(BUS)
    for path in (*UNUSED_IMAGE_PATHS, *UNSUPPORTED_PATHS, "p2/second reader.png"):
        assert str(Path(path)) in warnings


def test_circular_symlink_is_named_in_a_warning():
    create_symlink("loop", "loop")
    assert "loop" in get_common_warnings(BUS)


def test_derived_suffix_without_a_source_image_is_a_case():
    save_phantom_images("lesion_prob.png", "left_attribute_1.png")
    assert {"lesion_prob", "left_attribute_1"} <= set(read_case_arrays(BUS, labelled=False))


def test_mask_among_prediction_inputs_is_named_in_a_warning():
    save_phantom_images("right_mask.png")
    assert "right_mask.png" in get_common_warnings(BUS, labelled=False)
