"""Mapping named segments to classes, in each label format."""

import numpy as np
import pytest

from monai_ext.cases import CaseList
from monai_ext.io.case_reader import read_label
from monai_ext.task import Task
from tests.formats import save_nrrd
from tests.io.samples import (
    BOX_LABEL,
    CT,
    LIVER_TUMOR_TASK,
    SINGLE_FILE_SEGMENT_WRITERS,
    SPLEEN_MASK,
    assert_label_equals,
    parametrize_segment_formats,
    read_only_label,
    save_slicer_case,
)
from tests.support import LIVER, assert_raises_input_error, load_bundle_task

LIVER_TASK = load_bundle_task(LIVER)
CYST_KIDNEY_TASK = Task("ct", ["ct"], ["cyst", "kidney"])
SWAPPED_BOX_LABEL = np.uint8([0, 2, 1])[BOX_LABEL]
UNKNOWN_NAME_MASKS = {"Leber": BOX_LABEL > 0, "HCC": BOX_LABEL == 2}

parametrize_liver_masks = pytest.mark.parametrize(
    "liver_mask", [BOX_LABEL > 0, BOX_LABEL == 1], ids=["overlapping", "with a hole"]
)


def make_abdomen_masks(liver_mask):
    return {"Tumor": BOX_LABEL == 2, "spleen": SPLEEN_MASK, "Liver": liver_mask}


@parametrize_segment_formats
@parametrize_liver_masks
def test_segments_are_matched_by_name(save_case, liver_mask):
    save_case(make_abdomen_masks(liver_mask))
    assert_label_equals(LIVER_TUMOR_TASK, BOX_LABEL)


@parametrize_segment_formats
def test_read_label_rasterizes_segments_on_the_image_grid(save_case):
    save_case(make_abdomen_masks(BOX_LABEL == 1))
    (case,) = CaseList(LIVER_TUMOR_TASK, ".")
    np.testing.assert_array_equal(read_label(case, LIVER_TUMOR_TASK).array[0], BOX_LABEL)


@parametrize_segment_formats
def test_excluded_segment_is_named_in_a_warning(save_case):
    save_case(make_abdomen_masks(BOX_LABEL > 0))
    assert "spleen" in " ".join(read_only_label(LIVER_TUMOR_TASK).warnings)


@parametrize_segment_formats
@parametrize_liver_masks
def test_segments_of_one_class_are_merged(save_case, liver_mask):
    save_case(make_abdomen_masks(liver_mask))
    assert_label_equals(LIVER_TASK, BOX_LABEL > 0)


@parametrize_segment_formats
@parametrize_liver_masks
def test_segments_can_be_mapped_to_background(save_case, liver_mask):
    save_case(make_abdomen_masks(liver_mask))
    assert_label_equals(LIVER_TUMOR_TASK, liver_mask, labels="tumor=background,*=background")


@parametrize_segment_formats
@pytest.mark.parametrize("task", [LIVER_TUMOR_TASK, LIVER_TASK], ids=["two classes", "one class"])
def test_unknown_segment_names_are_rejected(save_case, task):
    save_case(UNKNOWN_NAME_MASKS)
    with assert_raises_input_error("Leber", "HCC", "--labels"):
        read_only_label(task)


@parametrize_segment_formats
def test_labels_option_maps_unknown_segment_names(save_case):
    save_case(UNKNOWN_NAME_MASKS)
    assert_label_equals(LIVER_TUMOR_TASK, BOX_LABEL, labels="leber=liver,HCC=tumour")


@pytest.mark.parametrize("save_case", SINGLE_FILE_SEGMENT_WRITERS)
def test_unknown_segment_in_a_hole_of_a_class_is_rejected(save_case):
    save_case({"liver": BOX_LABEL == 1, "HCC": BOX_LABEL == 2})
    with assert_raises_input_error("HCC=liver"):
        read_only_label(LIVER_TASK)


def save_single_layer_case(label, first_name, second_name):
    save_nrrd("a.nrrd", CT)
    save_nrrd("a.seg.nrrd", label, segments=[(first_name, 1, 0), (second_name, 2, 0)])


def test_segment_names_override_the_label_scheme():
    save_single_layer_case(SWAPPED_BOX_LABEL, "tumour", "liver")
    assert_label_equals(LIVER_TUMOR_TASK, BOX_LABEL, labels="lits")


def test_label_scheme_overrides_default_segment_names():
    save_single_layer_case(BOX_LABEL, "Segment_1", "Segment_2")
    assert_label_equals(LIVER_TUMOR_TASK, BOX_LABEL, labels="lits")


def test_default_segment_names_are_rejected_without_a_label_scheme():
    save_single_layer_case(BOX_LABEL, "Segment_1", "Segment_2")
    with assert_raises_input_error("Segment_1, Segment_2"):
        read_only_label(LIVER_TUMOR_TASK)


def test_smaller_of_two_overlapping_classes_is_kept_with_a_warning():
    save_slicer_case({"cyst": BOX_LABEL == 2, "kidney": BOX_LABEL > 0})
    label = read_only_label(CYST_KIDNEY_TASK)
    np.testing.assert_array_equal(label.array[0], SWAPPED_BOX_LABEL)
    assert "overlap" in label.warnings[0]
