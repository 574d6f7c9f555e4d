"""Readers of DICOM outputs that use only pydicom and matplotlib, as references independent of the package."""

import nibabel as nib
import numpy as np
import pydicom
from matplotlib.path import Path as Polygon

from tests.formats import RAS_TO_LPS_AFFINE


def convert_to_voxel_coordinates(lps_points, grid):
    return nib.affines.apply_affine(np.linalg.inv(RAS_TO_LPS_AFFINE @ grid.affine), lps_points)


def read_reference_seg(path, grid):
    """Return the class indices of a binary Segmentation on ``grid``."""
    dataset = pydicom.dcmread(path)
    frames = dataset.pixel_array.reshape(-1, dataset.Rows, dataset.Columns)
    shared_group = dataset.SharedFunctionalGroupsSequence[0]
    label = np.zeros(grid.shape, np.uint8)
    for frame, group in zip(frames, dataset.PerFrameFunctionalGroupsSequence):
        position = np.array(group.PlanePositionSequence[0].ImagePositionPatient, float)
        slice_index = round(convert_to_voxel_coordinates(position, grid)[2])
        (segment_item,) = group.get("SegmentIdentificationSequence") or shared_group.SegmentIdentificationSequence
        label[..., slice_index][frame.T > 0] = segment_item.ReferencedSegmentNumber
    return label


def read_reference_rtstruct(path, grid):
    """Return the class indices of a structure set on ``grid``."""
    plane_shape = grid.shape[:2]
    pixel_centers = np.indices(plane_shape).reshape(2, -1).T
    label = np.zeros(grid.shape, np.uint8)
    for roi_item in pydicom.dcmread(path).ROIContourSequence:
        mask = np.zeros(grid.shape, bool)
        for contour in roi_item.get("ContourSequence", []):
            lps_points = np.reshape(contour.ContourData, (contour.NumberOfContourPoints, 3))
            voxel_points = convert_to_voxel_coordinates(lps_points, grid)
            is_inside = Polygon(voxel_points[:, :2]).contains_points(pixel_centers)
            mask[..., round(voxel_points[0, 2])] ^= is_inside.reshape(plane_shape)
        label[mask] = roi_item.ReferencedROINumber
    return label


REFERENCE_READERS = {"dicom_seg": read_reference_seg, "rtstruct": read_reference_rtstruct}
