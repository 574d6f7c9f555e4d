"""Small images and masks for the tests of the readers, and functions that save them in each label format."""

from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from monai_ext.cases import CaseList
from monai_ext.io.case_reader import read_case
from monai_ext.io.grid import Grid, reorient_to_grid
from monai_ext.io.masks.mask_reader import read_mask
from monai_ext.io.scan_reader import read_image
from monai_ext.task import Task
from tests.formats import make_dicom_seg, make_dicom_slices, make_rtstruct, save_dicom, save_nrrd
from tests.support import AFFINE, BUS, LIVER, make_bundle_phantom, save_image_2d, save_nifti

LIVER_TUMOR_TASK = Task("ct", ["ct"], ["liver", "tumour"], {"liver": ["liver", "tumour"], "tumour": ["tumour"]})
LESION_SHADOW_TASK = Task("image", ["grey"], ["lesion", "shadow"])

# Volumes, shaped (40, 36, 6).
(CT,), CT_LABEL = make_bundle_phantom(LIVER)
BOX_LABEL = np.zeros(CT.shape, np.uint8)  # a box of class 2 inside a box of class 1
BOX_LABEL[5:25, 8:20, 1:5] = 1
BOX_LABEL[10:14, 10:15, 2:4] = 2
SPLEEN_MASK = np.zeros(CT.shape, bool)
SPLEEN_MASK[30:35, 25:30, 3] = True
VOLUME_PATH = Path("volume-0.nii.gz")
MASK_PATH = Path("segmentation-0.nii.gz")

# 2D images, shaped (height, width) = (40, 48).
_ultrasound_image, _ultrasound_label = make_bundle_phantom(BUS)
GRAY_IMAGE = _ultrasound_image[0, ..., 0].T
DISC_MASK = _ultrasound_label[..., 0].T
WHITE_DISC = 255 * DISC_MASK
TWO_CLASS_MASK = DISC_MASK.copy()
TWO_CLASS_MASK[-6:][DISC_MASK[-6:] == 0] = 2
BLACK = (0, 0, 0)
WHITE = (255, 255, 255)
RED = (255, 0, 0)
MAROON = (128, 0, 0)
GREEN = (0, 128, 0)


def get_plane(scan):
    """Return the first channel of a 2D scan as ``(height, width)``."""
    return scan.array[0, ..., 0].T


def read_gray_image(path):
    return get_plane(read_image(Path(path), channel_count_2d=1))


def read_binary_mask(path):
    return get_plane(read_mask(path, {0: 0, 1: 1}))


def read_only_label(task, **options):
    """Return the label of the only case in the working directory."""
    (case,) = CaseList(task, ".", **options)
    _, label = read_case(case, task)
    return label


def assert_label_equals(task, expected, **options):
    """Assert that the only case in the working directory has the label ``expected``, a volume or a 2D mask."""
    label = read_only_label(task, **options)
    np.testing.assert_array_equal(get_plane(label) if task.is_2d else label.array[0], expected)


def assert_reads_as_ct(source, affine=AFFINE, **options):
    scan = read_image(Path(source), **options)
    np.testing.assert_array_equal(reorient_to_grid(scan, Grid(CT.shape, affine)), CT[None])


def make_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def make_color_mask(class_indices, *colors):
    return np.uint8(colors)[class_indices]


def make_palette_mask(class_indices, *colors):
    image = Image.fromarray(class_indices)
    image.putpalette(np.uint8(colors).tobytes())
    return image


def save_case_2d(mask, extension=".png", image=GRAY_IMAGE):
    save_image_2d("images/a.png", image)
    save_image_2d(f"masks/a{extension}", mask)


def save_lits_case(mask=CT_LABEL, mask_affine=AFFINE):
    save_nifti(VOLUME_PATH, CT)
    save_nifti(MASK_PATH, mask, mask_affine)


def save_slicer_case(masks):
    save_nrrd("a.nrrd", CT)
    segments = [(name, 1, layer) for layer, name in enumerate(masks)]
    save_nrrd("a.seg.nrrd", np.uint8(list(masks.values())), segments=segments)


def save_dicom_case(label_dataset):
    """Save the CT series with a SEG or RTSTRUCT, and return the path of the label."""
    save_dicom("images/a", make_dicom_slices(CT))
    return save_dicom("labels/a.dcm", label_dataset)


def save_dicom_seg_case(masks):
    save_dicom_case(make_dicom_seg(masks))


def make_box_contour(start, stop, slice_index):
    """Return the contour around the pixels from the indices ``start`` up to, but excluding, ``stop``."""
    left, top = np.subtract(start, 0.5)
    right, bottom = np.subtract(stop, 0.5)
    corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
    return [(*corner, slice_index) for corner in corners]


def _get_bounds(plane):
    indices = np.argwhere(plane)
    return indices.min(0), indices.max(0) + 1


def _trace_box_contours(mask):
    """Return the contours of a mask whose slices are boxes, each with at most one box-shaped hole."""
    contours = []
    for slice_index in np.flatnonzero(mask.any((0, 1))):
        plane = mask[..., slice_index]
        start, stop = _get_bounds(plane)
        hole = ~plane[start[0] : stop[0], start[1] : stop[1]]
        if hole.any():
            hole_start, hole_stop = _get_bounds(hole)
            contours.append(make_box_contour(start + hole_start, start + hole_stop, slice_index))
        contours.append(make_box_contour(start, stop, slice_index))
    return contours


def save_rtstruct_case(masks):
    regions = {"isocenter": [[(1, 1, 1)]]}
    regions |= {name: _trace_box_contours(mask) for name, mask in masks.items()}
    save_dicom("a", make_dicom_slices(CT))
    save_dicom("a/RS.1.2.8.dcm", make_rtstruct(regions))


def save_file_per_segment_case(masks):
    save_nifti("a/ct.nii.gz", CT)
    for name, mask in masks.items():
        save_nifti(f"a/segmentations/{name}.nii.gz", np.uint8(mask))


SINGLE_FILE_SEGMENT_WRITERS = [save_slicer_case, save_dicom_seg_case, save_rtstruct_case]
parametrize_segment_formats = pytest.mark.parametrize(
    "save_case", [*SINGLE_FILE_SEGMENT_WRITERS, save_file_per_segment_case]
)
