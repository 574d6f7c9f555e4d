"""Builders of DICOM and NRRD files in the forms that scanners and annotation tools write."""

import gzip
from pathlib import Path

import nibabel as nib
import numpy as np
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

from tests.support import AFFINE

RAS_TO_LPS_AFFINE = np.diag([-1.0, -1.0, 1.0, 1.0])
CT_OFFSET = 1024  # makes Hounsfield units nonnegative
FIRST_ROI_NUMBER = 5  # so that ROI numbers differ from class indices


def make_dicom_item(**fields):
    dataset = Dataset()
    dataset.update(fields)
    return dataset


def make_dicom_instance(sop_class, modality, series="1.2.3", **fields):
    dataset = make_dicom_item(
        SOPClassUID=sop_class,
        SOPInstanceUID=uid.generate_uid(),
        Modality=modality,
        StudyInstanceUID="1.2",
        FrameOfReferenceUID="1.9",
        SeriesInstanceUID=series,
    )
    dataset.update(fields)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return dataset


def make_plane_attributes(index, affine=AFFINE, decimals=6):
    """Return the geometry tags of the slice at ``index``, with its position rounded to ``decimals``."""
    lps_affine = RAS_TO_LPS_AFFINE @ affine
    spacing = nib.affines.voxel_sizes(affine)
    position = (lps_affine @ [0, 0, index, 1])[:3]
    direction_cosines = (lps_affine[:3, :2] / spacing[:2]).T
    return {
        "ImagePositionPatient": position.round(decimals).tolist(),
        "ImageOrientationPatient": direction_cosines.ravel().round(6).tolist(),
        "PixelSpacing": spacing[1::-1].round(6).tolist(),
    }


def make_dicom_slices(array, affine=AFFINE, series="1.2.3", modality="CT", decimals=6, **fields):
    """Return one instance per slice, each with a different intercept.

    ``InstanceNumber`` and ``SliceThickness`` are inconsistent with the positions, so a reader must not use them.
    """
    datasets = []
    for index in range(array.shape[2]):
        shuffled_number = index * 5 % 7
        offset = CT_OFFSET + index
        stored_pixels = array[..., index].T.astype(int) + offset
        dataset = make_dicom_instance(
            uid.CTImageStorage, modality, series, InstanceNumber=shuffled_number, SliceThickness=9
        )
        dataset.set_pixel_data(stored_pixels.astype(np.uint16), "MONOCHROME2", 16)
        dataset.update(make_plane_attributes(index, affine, decimals))
        dataset.update({"RescaleSlope": 1, "RescaleIntercept": -offset, **fields})
        datasets.append(dataset)
    return datasets


def make_multiframe_instance(sop_class, modality, frames, indices, affine=AFFINE, **fields):
    """Return an instance whose ``frames`` are at the slice ``indices`` of ``affine``."""
    first_plane = make_plane_attributes(0, affine)
    shared_group = make_dicom_item(
        PlaneOrientationSequence=[make_dicom_item(ImageOrientationPatient=first_plane["ImageOrientationPatient"])],
        PixelMeasuresSequence=[make_dicom_item(PixelSpacing=first_plane["PixelSpacing"])],
    )
    per_frame_groups = []
    for index in indices:
        position = make_plane_attributes(index, affine)["ImagePositionPatient"]
        per_frame_groups.append(make_dicom_item(PlanePositionSequence=[make_dicom_item(ImagePositionPatient=position)]))
    dataset = make_dicom_instance(sop_class, modality, SharedFunctionalGroupsSequence=[shared_group], **fields)
    dataset.PerFrameFunctionalGroupsSequence = per_frame_groups
    dataset.set_pixel_data(np.ascontiguousarray(frames), "MONOCHROME2", 8 * frames.itemsize)
    return dataset


def make_enhanced_ct(array, indices, **fields):
    """Return a multi-frame instance with the slices of ``array`` at ``indices``, in that order."""
    frames = array.T[list(indices)] + CT_OFFSET
    dataset = make_multiframe_instance(uid.EnhancedCTImageStorage, "CT", frames, indices, **fields)
    rescale_item = make_dicom_item(RescaleIntercept=-CT_OFFSET, RescaleSlope=1)
    dataset.SharedFunctionalGroupsSequence[0].PixelValueTransformationSequence = [rescale_item]
    return dataset


def make_dicom_seg(masks, affine=AFFINE, segmentation_type="BINARY"):
    """Return a SEG of ``masks``, a dictionary by name. It has only the nonempty frames, from head to feet."""
    stacked_masks = np.stack(list(masks.values()))
    segment_indices, slice_indices = np.argwhere(stacked_masks.any((1, 2)))[::-1].T
    frames = stacked_masks.transpose(0, 3, 2, 1)[segment_indices, slice_indices].astype(np.uint8)
    dataset = make_multiframe_instance(uid.SegmentationStorage, "SEG", frames, slice_indices, affine, series="1.2.9")
    dataset.SegmentationType = segmentation_type
    dataset.SegmentSequence = [
        make_dicom_item(SegmentNumber=segment_number, SegmentLabel=name) for segment_number, name in enumerate(masks, 1)
    ]
    for group, segment_index in zip(dataset.PerFrameFunctionalGroupsSequence, segment_indices):
        group.SegmentIdentificationSequence = [make_dicom_item(ReferencedSegmentNumber=int(segment_index) + 1)]
    if segmentation_type == "BINARY":
        dataset.update({"BitsAllocated": 1, "BitsStored": 1, "HighBit": 0})
        dataset.PixelData = np.packbits(frames.ravel(), bitorder="little").tobytes()
    return dataset


def _make_contour_item(voxel_points):
    lps_points = nib.affines.apply_affine(RAS_TO_LPS_AFFINE @ AFFINE, voxel_points)
    geometric_type = "CLOSED_PLANAR" if len(voxel_points) > 1 else "POINT"
    return make_dicom_item(ContourGeometricType=geometric_type, ContourData=lps_points.ravel().tolist())


def make_rtstruct(regions, frame_of_reference_uid="1.9"):
    """Return an RTSTRUCT of ``regions``, which maps each name to its contours as lists of voxel indices."""
    dataset = make_dicom_instance(
        uid.RTStructureSetStorage, "RTSTRUCT", "1.2.8", StructureSetROISequence=[], ROIContourSequence=[]
    )
    for roi_number, (name, contours) in enumerate(regions.items(), FIRST_ROI_NUMBER):
        roi_item = make_dicom_item(
            ROINumber=roi_number, ROIName=name, ReferencedFrameOfReferenceUID=frame_of_reference_uid
        )
        dataset.StructureSetROISequence.append(roi_item)
        contour_items = [_make_contour_item(contour) for contour in contours]
        roi_contour_item = make_dicom_item(ReferencedROINumber=roi_number, ContourSequence=contour_items)
        dataset.ROIContourSequence.insert(0, roi_contour_item)  # in reverse, so that a reader must match by number
    return dataset


def save_dicom(path, datasets, prefix="IM"):
    """Save one dataset as the file ``path``, or a list in the directory ``path`` with shuffled filenames."""
    path = Path(path)
    if isinstance(datasets, Dataset):
        path.parent.mkdir(parents=True, exist_ok=True)
        datasets.save_as(path, enforce_file_format=True)
        return path
    for index, dataset in enumerate(datasets):
        shuffled_number = index * 37 % 101
        save_dicom(path / f"{prefix}{shuffled_number}", dataset)
    return path


def _format_nrrd_vector(vector):
    return "(" + ",".join(f"{value:.9g}" for value in vector) + ")"


def save_nrrd(path, array, affine=AFFINE, segments=(), fields=()):
    """Save as Slicer does. A 4D ``array`` has its layers first. Each segment is ``(name, label value, layer)``."""
    *directions, origin = map(_format_nrrd_vector, (RAS_TO_LPS_AFFINE @ affine)[:3].T)
    axis_kinds = ["domain", "domain", "domain"]
    if array.ndim == 4:
        directions.insert(0, "none")
        axis_kinds.insert(0, "list")
    header_lines = [
        "NRRD0004",
        f"type: {array.dtype.name.replace('float32', 'float')}",
        f"dimension: {array.ndim}",
        "space: left-posterior-superior",
        f"sizes: {' '.join(map(str, array.shape))}",
        f"space directions: {' '.join(directions)}",
        f"kinds: {' '.join(axis_kinds)}",
        "endian: little",
        "encoding: gzip",
        f"space origin: {origin}",
        *fields,
    ]
    for segment_index, segment in enumerate(segments):
        for key, value in zip(("Name", "LabelValue", "Layer"), segment):
            header_lines.append(f"Segment{segment_index}_{key}:={value}")
    header = "\n".join(header_lines) + "\n\n"
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(header.encode() + gzip.compress(array.tobytes(order="F")))
    return path
