"""Reading DICOM labels as segments. The frames of a Segmentation (SEG) are matched to the image by position."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from monai_ext.io.dicom.frames import Frame, make_grid_from_frames, read_dicom_frames
from monai_ext.io.dicom.pixels import read_stored_pixels
from monai_ext.io.dicom.tags import get_integer_tag_value, get_nested_tag_value, get_sequence_items, read_dicom_dataset
from monai_ext.io.grid import Grid, Scan, allocate_volume, check_declared_shape, try_merge_mask
from monai_ext.io.images_2d import convert_plane_to_scan
from monai_ext.io.masks.rtstruct_segments import read_rtstruct_segments
from monai_ext.io.masks.segments import Segment, is_default_segment_name
from monai_ext.runtime.errors import InputError

_SLICER_DEFAULT_CODE_MEANING = "Tissue"


def _infer_grid(path: Path, frames: Sequence[Frame]) -> Grid:
    """Return the grid from the first frame of a Segmentation to its last. The file may omit empty slices."""
    first_frame = min(frames, key=lambda frame: frame.position @ frames[0].normal)
    offsets = [(frame.position - first_frame.position) @ first_frame.normal for frame in frames]
    slice_offsets = np.unique(np.round(offsets, 3))
    if first_frame.get_tag_value("SpacingBetweenSlices", "PixelMeasuresSequence"):
        slice_spacing = first_frame.slice_spacing
    else:
        slice_spacing = min(np.diff(slice_offsets), default=first_frame.slice_spacing)
    slice_count = round(slice_offsets[-1] / slice_spacing) + 1
    check_declared_shape(path, (*first_frame.size, slice_count))
    return make_grid_from_frames([first_frame] * slice_count, first_frame.normal * slice_spacing)


class _SegmentationReader:
    """Reads the masks of a Segmentation on ``grid``, or else on the grid of its frames. The file is decoded once."""

    def __init__(self, path: Path, dataset: Any, grid: Grid | None) -> None:
        self._path = path
        self._grid = grid
        self._read_frames = cache(partial(read_dicom_frames, path))
        self._read_pixels = cache(partial(read_stored_pixels, path))
        self._segmentation_type = get_nested_tag_value(path, dataset, "SegmentationType")
        self._max_fractional_value = get_nested_tag_value(path, dataset, "MaximumFractionalValue") or 255

    def _extract_plane(self, frame: Frame, segment_number: int) -> np.ndarray | None:
        """Return the segment's boolean mask in ``frame``, or ``None`` if the frame belongs to another segment."""
        if self._segmentation_type == "LABELMAP":
            return self._read_pixels()[frame.index] == segment_number
        frame_segment_number = frame.get_tag_value("ReferencedSegmentNumber", "SegmentIdentificationSequence") or 1
        if frame_segment_number != segment_number:
            return None
        threshold = self._max_fractional_value / 2 if self._segmentation_type == "FRACTIONAL" else 0
        return self._read_pixels()[frame.index] > threshold

    def read_mask(self, segment_number: int) -> Scan:
        frames = self._read_frames()
        if not all(frame.has_position for frame in frames):
            raise InputError(f"{self._path} has frames without a position. Export it with positions, or as NIfTI.")
        grid = self._grid or _infer_grid(self._path, frames)
        mask = allocate_volume(1, grid, np.uint8)
        for frame in frames:
            plane = self._extract_plane(frame, segment_number)
            if plane is None or not plane.any():
                continue
            frame_grid = make_grid_from_frames([frame], frame.normal)
            if not try_merge_mask(convert_plane_to_scan(plane, frame_grid), grid, mask):
                raise InputError(
                    f"{self._path} has a frame ({frame_grid}) that is not a slice of its image ({grid}). "
                    "Give the series that was segmented."
                )
        return Scan(mask, grid)


def _get_segment_name(path: Path, segment_item: Any, segment_number: int) -> str:
    """Return the ``SegmentLabel``, or the coded structure if the label is only a default name."""
    label = str(get_nested_tag_value(path, segment_item, "SegmentLabel") or "")
    code_meaning = get_nested_tag_value(path, segment_item, "SegmentedPropertyTypeCodeSequence", "CodeMeaning")
    if is_default_segment_name(label) and code_meaning and code_meaning != _SLICER_DEFAULT_CODE_MEANING:
        return str(code_meaning)
    return label or f"Segment {segment_number}"


def _read_segmentation_segments(path: Path, dataset: Any, grid: Grid | None) -> list[Segment]:
    reader = _SegmentationReader(path, dataset, grid)
    segments = []
    for segment_item in get_sequence_items(path, dataset, "SegmentSequence"):
        segment_number = get_integer_tag_value(path, segment_item, "SegmentNumber")
        name = _get_segment_name(path, segment_item, segment_number)
        if segment_number:  # 0 is the background of a label map
            segments.append(Segment(path, name, partial(reader.read_mask, segment_number), segment_number))
    return segments


def read_dicom_segments(path: Path, grid: Grid | None, aligned: bool = False) -> list[Segment]:
    """Return the segments of a SEG or RTSTRUCT file. See ``read_segments`` for the arguments."""
    dataset = read_dicom_dataset(path)
    is_rtstruct = "StructureSetROISequence" in dataset
    if is_rtstruct:
        segments = read_rtstruct_segments(path, dataset, grid, aligned)
    else:
        segments = _read_segmentation_segments(path, dataset, grid)
    if not segments or (is_rtstruct and "ROIContourSequence" not in dataset):
        raise InputError(f"{path} contains no segment or closed contour. Export it again, or remove it.")
    return segments
