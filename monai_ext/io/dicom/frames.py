"""The frames of DICOM files, and their geometry."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from monai_ext.io.dicom.tags import (
    get_integer_tag_value,
    get_nested_tag_value,
    get_sequence_items,
    parse_finite_floats,
    read_dicom_dataset,
)
from monai_ext.io.grid import LPS_TO_RAS, Grid, check_declared_shape
from monai_ext.io.read_errors import check_file_size, make_corrupt_file_error

_MAX_UNCHECKED_PIXELS = 2**27  # a small, blank file may be compressed more than check_file_size allows
_MAX_FRAMES_WITHOUT_GROUPS = 10_000


class Frame:
    """One plane of a DICOM file.

    Attributes:
        path: the file.
        dataset: its header.
        index: the zero-based index of the frame in the file.
        functional_groups: the items that describe the frame, per-frame before shared.
        size: the numbers of columns and rows.
        has_position: the three attributes below are valid.
        position: the center of the first pixel, in LPS millimeters.
        axes: the vectors ``(2, 3)`` from one pixel to the next, along a row and down a column, in millimeters.
        normal: the unit normal of the plane.
    """

    def __init__(self, path: Path, dataset: Any, index: int, functional_groups: list[Any]) -> None:
        self.path = path
        self.dataset = dataset
        self.index = index
        self.functional_groups = functional_groups
        self.size = (self.get_tag_value("Columns"), self.get_tag_value("Rows"))
        self.has_position = False
        self.position = np.zeros(3)
        self.axes = np.zeros((2, 3))
        self.normal = np.zeros(3)
        self._read_geometry()

    def get_tag_value(self, keyword: str, sequence: str | None = None) -> Any:
        """Return a tag from the frame's functional group ``sequence``, or else from the top level of the file."""
        if sequence:
            for group in self.functional_groups:
                value = get_nested_tag_value(self.path, group, sequence, keyword)
                if value is not None:
                    return value
        return get_nested_tag_value(self.path, self.dataset, keyword)

    def _get_plane_vector(self, keyword: str, sequence: str, length: int) -> np.ndarray | None:
        value = self.get_tag_value(keyword, sequence)
        if not value:  # nuclear medicine stores these tags with the detector
            value = get_nested_tag_value(self.path, self.dataset, "DetectorInformationSequence", keyword)
        return parse_finite_floats(value, length)

    def _read_geometry(self) -> None:
        position = self._get_plane_vector("ImagePositionPatient", "PlanePositionSequence", 3)
        directions = self._get_plane_vector("ImageOrientationPatient", "PlaneOrientationSequence", 6)
        pixel_spacing = parse_finite_floats(self.get_tag_value("PixelSpacing", "PixelMeasuresSequence"), 2)
        if position is None or directions is None or pixel_spacing is None:
            return
        self.axes = directions.reshape(2, 3) * pixel_spacing[::-1, None]
        normal = np.cross(*self.axes)
        if not normal.any():
            return
        self.normal = normal / np.linalg.norm(normal)

        frame_spacing: np.ndarray | None = np.zeros(1)
        if self.index and not self.functional_groups:  # the file stores only the position of its first frame
            frame_spacing = parse_finite_floats(self.get_tag_value("SpacingBetweenSlices"), 1)
        if frame_spacing is not None:
            self.has_position = True
            self.position = position + self.index * self.normal * frame_spacing

    @property
    def slice_spacing(self) -> float:
        """The distance between slices in millimeters, by the tags of this frame alone. The default is 1."""
        for keyword in ("SpacingBetweenSlices", "SliceThickness"):
            value = parse_finite_floats(self.get_tag_value(keyword, "PixelMeasuresSequence"), 1)
            if value:
                return abs(float(value[0]))
        return 1.0


def _get_frame_count(path: Path, dataset: Any) -> int:
    if not get_nested_tag_value(path, dataset, "NumberOfFrames"):
        return 1
    return get_integer_tag_value(path, dataset, "NumberOfFrames") or 1


def read_dicom_frames(path: Path) -> list[Frame]:
    """Return the frames of a file, without reading its pixels."""
    dataset = read_dicom_dataset(path)
    frame_count = _get_frame_count(path, dataset)
    shape = (get_integer_tag_value(path, dataset, "Columns"), get_integer_tag_value(path, dataset, "Rows"), frame_count)
    check_declared_shape(path, shape)
    if math.prod(shape) > _MAX_UNCHECKED_PIXELS:
        check_file_size(path, math.prod(shape), is_compressed=True)

    per_frame_groups = get_sequence_items(path, dataset, "PerFrameFunctionalGroupsSequence")
    shared_groups = get_sequence_items(path, dataset, "SharedFunctionalGroupsSequence")
    if not per_frame_groups and frame_count <= _MAX_FRAMES_WITHOUT_GROUPS:
        return [Frame(path, dataset, index, []) for index in range(frame_count)]
    if len(per_frame_groups) != frame_count:
        cause = f"it declares {frame_count:,} frames, but describes {len(per_frame_groups)}"
        raise make_corrupt_file_error(path, cause)
    return [Frame(path, dataset, index, [group, *shared_groups]) for index, group in enumerate(per_frame_groups)]


def make_grid_from_frames(frames: Sequence[Frame], slice_vector: np.ndarray) -> Grid:
    """Return the grid with one slice per frame, from the first frame in steps of ``slice_vector`` LPS millimeters."""
    first_frame = frames[0]
    lps_affine = np.eye(4)
    lps_affine[:3] = np.column_stack([*first_frame.axes, slice_vector, first_frame.position])
    return Grid(
        shape=(*first_frame.size, len(frames)),
        affine=LPS_TO_RAS @ lps_affine,
        source_frames=tuple((frame.path, frame.index) for frame in frames),
        frame_of_reference=first_frame.get_tag_value("FrameOfReferenceUID"),
    )
