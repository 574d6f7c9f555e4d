"""Reading the named segments of a label file. The names come from DICOM, a Slicer header or the dataset layout."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from monai_ext.io.dicom.files import DicomType, detect_dicom_type
from monai_ext.io.file_types import is_image_2d_file
from monai_ext.io.grid import Grid, Scan
from monai_ext.io.images_2d import convert_plane_to_scan
from monai_ext.io.itk_formats import NRRD_EXTENSIONS, read_header_fields
from monai_ext.io.masks.colors import map_colors_to_classes
from monai_ext.io.masks.dicom_segments import read_dicom_segments
from monai_ext.io.masks.mask_reader import open_mask_2d, read_mask, read_mask_values, round_label_values
from monai_ext.io.masks.segments import Segment
from monai_ext.runtime.errors import InputError, format_truncated_list

SegmentNames = str | Mapping[str, str]
"""The name of the single structure in a file, or the name of each of its label values or ``#rrggbb`` colors."""


class _SegmentKey(NamedTuple):
    """The channel and the value that store a segment."""

    layer: int
    label_value: int


def _read_named_values(path: Path, names: Mapping[_SegmentKey, str]) -> Scan:
    """Read the label values of ``path``, and reject any nonzero value that is not in ``names``."""
    scan = read_mask_values(path)
    scan.array = round_label_values(path, scan.array)
    for layer, array in enumerate(scan.array):
        values = np.unique(array[array != 0])
        unnamed_values = [f"{value:g}" for value in values if _SegmentKey(layer, value) not in names]
        if unnamed_values:
            raise InputError(
                f"{path} has the values {format_truncated_list(unnamed_values)}, which have no segment name. "
                "Save it again with a name for each value."
            )
    return scan


def _make_value_segments(path: Path, names: Mapping[_SegmentKey, str]) -> list[Segment]:
    """Return one segment per name. The file is read once, when the first mask is requested."""
    read_values = cache(partial(_read_named_values, path, names))

    def extract_mask(key: _SegmentKey) -> Scan:
        scan = read_values()
        if key.layer >= len(scan.array):
            raise InputError(f"{path} names a segment in layer {key.layer}, which it does not have. Save it again.")
        is_foreground = scan.array[key.layer : key.layer + 1] == key.label_value
        return Scan(is_foreground.view(np.uint8), scan.grid, scan.warnings)

    return [Segment(path, name, partial(extract_mask, key), key.label_value) for key, name in names.items()]


def _read_slicer_names(path: Path) -> dict[_SegmentKey, str]:
    header_fields = read_header_fields(path)
    has_layers = header_fields.get("dimension") == "4"
    names = {}
    for field_name, segment_name in header_fields.items():
        match = re.fullmatch(r"Segment(\d+)_Name", field_name)
        if not match:
            continue
        segment_index = match[1]
        # The defaults are for files from before Slicer 4.11, in which each segment has a separate layer.
        layer_text = header_fields.get(f"Segment{segment_index}_Layer", segment_index)
        value_text = header_fields.get(f"Segment{segment_index}_LabelValue", "1")
        if layer_text.isdecimal() and value_text.isdecimal():
            layer = int(layer_text) if has_layers else 0
            names[_SegmentKey(layer, int(value_text))] = segment_name
    return names


def _read_single_structure_mask(path: Path) -> Scan:
    if is_image_2d_file(path):
        return read_mask(path, {0: 0, 1: 1})
    scan = read_mask_values(path)
    is_foreground = round_label_values(path, scan.array) != 0
    has_several_values = is_foreground.any() and np.ptp(scan.array[is_foreground]) > 0.5
    if len(scan.array) > 1 or has_several_values:
        raise InputError(f"{path} is named as one structure, but has several values. Save it as 0 and 1.")
    return Scan(is_foreground.view(np.uint8), scan.grid, scan.warnings)


def _read_color_segment_mask(path: Path, segment_color: str, name_by_color: Mapping[str, str]) -> Scan:
    image, grid = open_mask_2d(path)
    class_index_by_color = {color: int(color == segment_color) for color in name_by_color}
    return convert_plane_to_scan(map_colors_to_classes(path, image, class_index_by_color), grid)


def read_segments(
    path: Path, names: SegmentNames | None = None, grid: Grid | None = None, aligned: bool = False
) -> list[Segment]:
    """Return the segments of a label file. Only headers are read until ``Segment.read_mask`` is called.

    Args:
        path: the label file.
        names: the segment names from the dataset layout. They override a Slicer header.
        grid: the grid on which to rasterize DICOM segments.
        aligned: accept a structure set whose frame of reference differs from that of ``grid``.

    Returns:
        The segments, or an empty list if the file has only unnamed values.
    """
    if detect_dicom_type(path) is DicomType.LABEL:
        return read_dicom_segments(path, grid, aligned)
    if isinstance(names, str):
        return [Segment(path, names, partial(_read_single_structure_mask, path), is_separate_file=True)]
    if names and all(key.startswith("#") for key in names):
        return [
            Segment(path, name, partial(_read_color_segment_mask, path, color, names)) for color, name in names.items()
        ]
    if names:
        return _make_value_segments(path, {_SegmentKey(0, int(value)): name for value, name in names.items()})
    if path.suffix.lower() in NRRD_EXTENSIONS and path.is_file():
        return _make_value_segments(path, _read_slicer_names(path))
    return []
