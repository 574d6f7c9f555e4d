"""Writing a mask as a DICOM Segmentation or RT Structure Set.

The writers have the signature of ``MaskWriter.write``. DICOM numbers segments from 1, so they ignore the label values.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from monai_ext import __version__
from monai_ext.io.class_colors import make_class_colors
from monai_ext.io.dicom.derived_objects import (
    COMMON_ATTRIBUTES,
    SERIES_DESCRIPTION,
    format_dicom_label,
    get_snomed_codes,
    read_source_headers,
    write_dicom_dataset,
)
from monai_ext.io.grid import LPS_TO_RAS, Grid
from monai_ext.runtime.errors import InputError

_DETACHED_STUDY_MANAGEMENT_UID = "1.2.840.10008.3.1.2.3.1"


def _arrange_frames(class_indices: np.ndarray, grid: Grid, source_headers: Sequence[Any]) -> np.ndarray:
    """Return ``(frames, rows, columns)`` in the order of the source files, or of the frames of a multi-frame source."""
    slices = np.ascontiguousarray(class_indices.T)
    if len(source_headers) >= len(slices):
        return slices
    if len(source_headers) > 1:
        raise InputError(
            f"A DICOM Segmentation can reference only one multi-frame file, but the image has {len(source_headers)}. "
            "Use --output_format rtstruct."
        )
    frames = np.zeros((int(source_headers[0].NumberOfFrames), *slices.shape[1:]), np.uint8)
    frame_indices = [frame_index for _, frame_index in grid.source_frames]
    frames[frame_indices] = slices
    return frames


def _make_pixel_measures(source_header: Any, grid: Grid) -> Any:
    """Return the pixel measures with the actual slice spacing, or ``None`` for highdicom's default."""
    import highdicom

    if "FrameOfReferenceUID" not in source_header or "PixelSpacing" not in source_header:
        return None
    slice_spacing = round(float(grid.spacing[2]), 6)
    slice_thickness = source_header.get("SliceThickness") or slice_spacing
    return highdicom.PixelMeasuresSequence(source_header.PixelSpacing, slice_thickness, slice_spacing)


def _make_segment_descriptions(class_names: Sequence[str]) -> list[Any]:
    import highdicom
    from pydicom.sr.codedict import codes

    algorithm = highdicom.AlgorithmIdentificationSequence("monai_ext", codes.DCM.ArtificialIntelligence, __version__)
    colors = make_class_colors(len(class_names)).tolist()
    descriptions = []
    for class_index, name in enumerate(class_names, 1):
        snomed_codes = get_snomed_codes(name)
        description = highdicom.seg.SegmentDescription(
            segment_number=class_index,
            segment_label=format_dicom_label(name),
            segmented_property_category=snomed_codes.category,
            segmented_property_type=snomed_codes.type,
            algorithm_type="AUTOMATIC",
            algorithm_identification=algorithm,
            display_color=highdicom.color.CIELabColor.from_rgb(*colors[class_index]),
        )
        descriptions.append(description)
    return descriptions


def write_dicom_seg(
    path: Path, class_indices: np.ndarray, grid: Grid, class_names: Sequence[str], label_values: Sequence[int]
) -> None:
    """Write a binary Segmentation that references the DICOM images from which ``grid`` was read."""
    import highdicom

    source_headers = list(read_source_headers(grid).values())
    segmentation = highdicom.seg.Segmentation(
        source_images=source_headers,
        pixel_array=_arrange_frames(class_indices, grid, source_headers),
        segmentation_type="BINARY",
        segment_descriptions=_make_segment_descriptions(class_names),
        series_instance_uid=highdicom.UID(),
        sop_instance_uid=highdicom.UID(),
        pixel_measures=_make_pixel_measures(source_headers[0], grid),
        content_label="RESEARCH",
        content_description=SERIES_DESCRIPTION,
        omit_empty_frames=bool(class_indices.any()),
        **COMMON_ATTRIBUTES,
    )
    segmentation.ContentQualification = "RESEARCH"
    write_dicom_dataset(path, segmentation)


def _make_item(**attributes: Any) -> Any:
    """Return an item of a DICOM sequence."""
    from pydicom import Dataset

    item: Any = Dataset()
    item.update(attributes)
    return item


def _make_image_references(grid: Grid, source_headers: Mapping[Path, Any]) -> list[Any]:
    """Return a reference to the instance and the frame of each slice."""
    references = []
    for source_path, frame_index in grid.source_frames:
        header = source_headers[source_path]
        reference = _make_item(ReferencedSOPClassUID=header.SOPClassUID, ReferencedSOPInstanceUID=header.SOPInstanceUID)
        if "NumberOfFrames" in header:
            reference.ReferencedFrameNumber = frame_index + 1
        references.append(reference)
    return references


def _remove_collinear_points(points: np.ndarray) -> np.ndarray:
    """Return the corners of a closed polygon ``(N, 2)``: the points at which the step vector changes."""
    incoming_steps = points - np.roll(points, 1, 0)
    outgoing_steps = np.roll(points, -1, 0) - points
    return points[(incoming_steps != outgoing_steps).any(1)]


def _iter_contour_items(mask: np.ndarray, grid: Grid, image_references: Sequence[Any]) -> Iterator[Any]:
    """Yield contours midway between foreground and background pixels. A hole is a contour inside another."""
    from contourpy import contour_generator

    voxel_to_lps = LPS_TO_RAS @ grid.affine
    for slice_index in np.flatnonzero(mask.any((0, 1))).tolist():
        padded_slice = np.pad(mask[..., slice_index].T, 1)
        for closed_line in contour_generator(z=padded_slice).lines(0.5):
            plane_points = np.asarray(closed_line)[:-1] - 1  # drop the repeated first point, and undo the padding
            corners = _remove_collinear_points(plane_points)
            voxel_points = np.column_stack([corners, np.full(len(corners), slice_index)])
            lps_points = nib.affines.apply_affine(voxel_to_lps, voxel_points)
            yield _make_item(
                ContourImageSequence=[image_references[slice_index]],
                ContourGeometricType="CLOSED_PLANAR",
                NumberOfContourPoints=len(corners),
                ContourData=lps_points.round(3).ravel().tolist(),
            )


def _make_empty_structure_set(source_header: Any, image_references: Sequence[Any]) -> Any:
    import highdicom
    from pydicom import uid

    structure_set: Any = highdicom.SOPClass(
        study_instance_uid=source_header.StudyInstanceUID,
        series_instance_uid=highdicom.UID(),
        sop_instance_uid=highdicom.UID(),
        sop_class_uid=uid.RTStructureSetStorage,
        modality="RTSTRUCT",
        transfer_syntax_uid=uid.ImplicitVRLittleEndian,  # explicit VR limits a contour to 64 kB
        **COMMON_ATTRIBUTES,
    )
    structure_set.copy_patient_and_study_information(source_header)
    series_item = _make_item(SeriesInstanceUID=source_header.SeriesInstanceUID, ContourImageSequence=image_references)
    study_item = _make_item(
        ReferencedSOPClassUID=_DETACHED_STUDY_MANAGEMENT_UID,
        ReferencedSOPInstanceUID=source_header.StudyInstanceUID,
        RTReferencedSeriesSequence=[series_item],
    )
    frame_of_reference_item = _make_item(
        FrameOfReferenceUID=source_header.FrameOfReferenceUID, RTReferencedStudySequence=[study_item]
    )
    creation_time = datetime.now()
    structure_set.update(
        {
            "FrameOfReferenceUID": source_header.FrameOfReferenceUID,
            "PositionReferenceIndicator": None,
            "OperatorsName": None,
            "StructureSetLabel": "RESEARCH",
            "StructureSetName": SERIES_DESCRIPTION,
            "ApprovalStatus": "UNAPPROVED",
            "StructureSetDate": f"{creation_time:%Y%m%d}",
            "StructureSetTime": f"{creation_time:%H%M%S}",
            "ReferencedFrameOfReferenceSequence": [frame_of_reference_item],
            "StructureSetROISequence": [],
            "ROIContourSequence": [],
            "RTROIObservationsSequence": [],
        }
    )
    return structure_set


def _add_roi(structure_set: Any, roi_number: int, name: str, color: list[int], contour_items: list[Any]) -> None:
    import highdicom

    roi_item = _make_item(
        ROINumber=roi_number,
        ReferencedFrameOfReferenceUID=structure_set.FrameOfReferenceUID,
        ROIName=format_dicom_label(name),
        ROIGenerationAlgorithm="AUTOMATIC",
    )
    structure_set.StructureSetROISequence.append(roi_item)

    roi_contour_item = _make_item(ReferencedROINumber=roi_number, ROIDisplayColor=color)
    if contour_items:
        roi_contour_item.ContourSequence = contour_items
    structure_set.ROIContourSequence.append(roi_contour_item)

    observation_item = _make_item(
        ObservationNumber=roi_number,
        ReferencedROINumber=roi_number,
        RTROIInterpretedType=None,
        ROIInterpreter=None,
        RTROIIdentificationCodeSequence=[highdicom.sr.CodedConcept.from_code(get_snomed_codes(name).type)],
    )
    structure_set.RTROIObservationsSequence.append(observation_item)


def write_rtstruct(
    path: Path, class_indices: np.ndarray, grid: Grid, class_names: Sequence[str], label_values: Sequence[int]
) -> None:
    """Write an RT Structure Set that references the DICOM images from which ``grid`` was read."""
    source_headers = read_source_headers(grid)
    first_path, first_header = next(iter(source_headers.items()))
    if "FrameOfReferenceUID" not in first_header:
        raise InputError(
            f"{first_path} has no FrameOfReferenceUID, which a structure set requires. Use --output_format dicom_seg."
        )
    image_references = _make_image_references(grid, source_headers)
    structure_set = _make_empty_structure_set(first_header, image_references)
    colors = make_class_colors(len(class_names)).tolist()
    for class_index, name in enumerate(class_names, 1):
        contour_items = list(_iter_contour_items(class_indices == class_index, grid, image_references))
        _add_roi(structure_set, class_index, name, colors[class_index], contour_items)
    write_dicom_dataset(path, structure_set)
