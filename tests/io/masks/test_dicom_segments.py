"""Reading DICOM Segmentations."""

import numpy as np

from tests.formats import make_dicom_item, make_dicom_seg
from tests.io.samples import BOX_LABEL, LIVER_TUMOR_TASK, assert_label_equals, read_only_label, save_dicom_case
from tests.support import AFFINE, assert_raises_input_error


def test_fractional_segmentation_is_thresholded_at_half():
    fractions = np.uint8([20, 200, 255])[BOX_LABEL]
    save_dicom_case(make_dicom_seg({"liver": fractions}, segmentation_type="FRACTIONAL"))
    assert_label_equals(LIVER_TUMOR_TASK, BOX_LABEL > 0)


def test_label_map_values_are_segment_numbers():
    dataset = make_dicom_seg({"": BOX_LABEL * 3}, segmentation_type="LABELMAP")
    dataset.SegmentSequence = [
        make_dicom_item(SegmentNumber=0, SegmentLabel="background"),
        make_dicom_item(SegmentNumber=3, SegmentLabel="liver"),
        make_dicom_item(SegmentNumber=6, SegmentLabel="tumour"),
    ]
    save_dicom_case(dataset)
    assert_label_equals(LIVER_TUMOR_TASK, BOX_LABEL)


def test_frames_between_the_image_slices_are_rejected():
    shifted_affine = AFFINE.copy()
    shifted_affine[2, 3] += 2
    save_dicom_case(make_dicom_seg({"liver": BOX_LABEL > 0}, shifted_affine))
    with assert_raises_input_error("a.dcm", "not a slice"):
        read_only_label(LIVER_TUMOR_TASK)
