"""Reading the image and mask files of one case onto a common grid."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from monai_ext.io.case import Case
from monai_ext.io.grid import Grid, Scan, allocate_volume, reorient_to_grid
from monai_ext.io.masks.alignment import align_mask
from monai_ext.io.masks.mask_reader import read_mask
from monai_ext.io.masks.segment_reader import read_segments
from monai_ext.io.masks.segments import WILDCARD_LABEL, Segment, rasterize_segments, resolve_label_mapping
from monai_ext.io.scan_reader import read_image
from monai_ext.options import OPTIONS, ReaderOptions
from monai_ext.runtime.errors import InputError, describe_error
from monai_ext.task import Task

_ERROR_SEPARATOR = "\n    "
_ALWAYS_HASHED_OPTIONS = ("aligned", "exif", "series", "geometry")


def get_case_paths(case: Case, key: str) -> list[Path]:
    """Return the paths of the case's ``"image"`` or ``"label"``, without those of missing channels."""
    paths_by_key = {"image": case.image, "label": case.label}
    return [Path(path) for path in paths_by_key[key] if path is not None]


def get_label_key(path: Path) -> str:
    """Return the key of a mask in ``Case.segment_names``. It does not change when the dataset is moved."""
    return f"{path.parent.name}/{path.name}"


def _serialize_reader_options(options: ReaderOptions) -> list[Any]:
    """Return the values to hash. A newly declared option changes a stored hash only where it is set."""
    values = asdict(options)
    serialized = [values.pop(name) for name in _ALWAYS_HASHED_OPTIONS]
    serialized += [{name: value} for name, value in values.items() if value != OPTIONS[name].default]
    return serialized


def get_reader_hash_inputs(case: Case) -> list[Any]:
    """Return all that determines the arrays of ``case``, except file content. ``results.jsonl`` stores its hash."""
    return [
        [path is None for path in case.image],
        case.channel_order,
        case.stored_channel_count,
        case.label_scheme,
        case.is_scheme_assumed or None,  # stored hashes encode False as None
        case.segment_names,
        case.label_mapping,
        *_serialize_reader_options(case.reader_options),
    ]


def _read_files(paths: Sequence[Path], read_file: Callable[[Path], Scan]) -> list[Scan]:
    """Read every path, and raise one ``InputError`` that lists all the failures."""
    scans = []
    error_messages = []
    for path in paths:
        try:
            scans.append(read_file(path))
        except InputError as error:
            error_messages.append(describe_error(error))
    if error_messages:
        raise InputError(_ERROR_SEPARATOR.join(error_messages))
    return scans


def _stack_channels(channels: Sequence[np.ndarray | None], task: Task, scans: Sequence[Scan]) -> np.ndarray:
    """Return ``(C, X, Y, Z)`` in the common dtype of ``scans``, with zeros for each channel that is ``None``."""
    dtype = np.result_type(*(scan.array.dtype for scan in scans))
    stacked = allocate_volume(len(task.channels), scans[0].grid, dtype)
    for channel_index, channel in enumerate(channels):
        if channel is not None:
            stacked[channel_index] = channel
    return stacked


def _select_stored_channels(case: Case, task: Task, scan: Scan) -> np.ndarray:
    """Return the task's channels from a single file."""
    expected_count = len(task.channels) if case.stored_channel_count is None else case.stored_channel_count
    if len(scan.array) != expected_count:
        path = get_case_paths(case, "image")[0]
        raise InputError(f"{path} has {len(scan.array)} channels, not {expected_count} ({', '.join(task.channels)}).")
    channel_order = case.channel_order or range(len(task.channels))
    if list(channel_order) == list(range(expected_count)):
        return scan.array
    channels = [None if stored_index is None else scan.array[stored_index] for stored_index in channel_order]
    return _stack_channels(channels, task, [scan])


def _merge_channel_files(case: Case, task: Task, scans: Sequence[Scan]) -> np.ndarray:
    """Return the task's channels from one file per channel, on the grid of the first."""
    if len(case.image) != len(task.channels):
        raise InputError(f"Got {len(case.image)} image files for the channels {', '.join(task.channels)}.")
    paths = get_case_paths(case, "image")
    grid = scans[0].grid
    present_channels = []
    for path, scan in zip(paths, scans):
        array = reorient_to_grid(scan, grid)
        if array is None and scan.grid.shape == grid.shape and case.reader_options.aligned:
            array = scan.array
        if array is None:
            raise InputError(
                f"{paths[0]} ({grid}) and {path} ({scan.grid}) are on different grids. Register them first."
            )
        if len(array) != 1:
            raise InputError(f"{path} has {len(array)} channels, but must have one, as the case has one file for each.")
        present_channels.append(array[0])
    channels = [None if path is None else present_channels.pop(0) for path in case.image]
    return _stack_channels(channels, task, scans)


def _concatenate_warnings(scans: Sequence[Scan]) -> list[str]:
    return [warning for scan in scans for warning in scan.warnings]


def _read_case_image(case: Case, task: Task, min_decode_size: Sequence[int] | None) -> Scan:
    paths = get_case_paths(case, "image")
    if None in case.image and not task.missing_channels:
        raise InputError(f"The model needs all of {', '.join(task.channels)}; got only {', '.join(map(str, paths))}.")
    channel_count_2d = len(task.channels) if task.is_2d else 0

    def read_file(path: Path) -> Scan:
        return read_image(path, channel_count_2d, min_decode_size, case.reader_options.series, task.suv)

    scans = case.loaded_scans or _read_files(paths, read_file)
    if len(case.image) == 1:
        array = _select_stored_channels(case, task, scans[0])
    else:
        array = _merge_channel_files(case, task, scans)
    is_suv = any(scan.is_suv for scan in scans)
    return Scan(array, scans[0].grid, _concatenate_warnings(scans), scans[0].modality, is_suv=is_suv)


def read_case_segments(case: Case, grid: Grid | None = None) -> list[Segment]:
    """Return the named segments of the case's masks. DICOM segments will be rasterized on ``grid``."""
    segment_names = case.segment_names or {}
    is_aligned = bool(case.reader_options.aligned)
    segments = []
    for path in get_case_paths(case, "label"):
        segments += read_segments(path, segment_names.get(get_label_key(path)), grid, is_aligned)
    return segments


def _read_unnamed_masks(
    paths: Sequence[Path], case: Case, task: Task, class_index_by_value: Mapping[int, int]
) -> list[Scan]:
    """Read masks that have only values or colors, and no named segments."""
    if not paths:
        return []
    if not case.label_scheme:
        raise InputError(f"The values in {paths[0]} have no label scheme. Give one with --labels.")
    class_index_by_name = resolve_label_mapping(case.label_mapping or {}, task)
    class_index_by_color = {name: index for name, index in class_index_by_name.items() if name.startswith("#")}
    default_class_index = class_index_by_name.get(WILDCARD_LABEL)

    def read_file(path: Path) -> Scan:
        return read_mask(path, class_index_by_value, class_index_by_color, default_class_index)

    return _read_files(paths, read_file)


def _merge_masks(masks: Sequence[Scan]) -> Scan:
    """Merge masks on one grid by their maximum class index."""
    array = masks[0].array if len(masks) == 1 else np.maximum.reduce([mask.array for mask in masks])
    mask_colors = [color for mask in masks for color in mask.mask_colors]
    return Scan(array, masks[0].grid, _concatenate_warnings(masks), mask_colors=mask_colors)


def _read_merged_label(case: Case, task: Task, grid: Grid | None, reference_path: Path) -> Scan:
    """Return the case's masks merged on ``grid``, or if that is ``None`` on the grid of the first mask.

    Error messages name ``reference_path`` as the source of the grid.
    """

    def align_to_grid(mask: Scan, path: Path) -> Scan:
        nonlocal grid
        grid = grid or mask.grid
        return align_mask(mask, path, grid, reference_path, case, task.is_2d)

    segments = read_case_segments(case, None if task.is_2d else grid)
    segment_paths = {segment.path for segment in segments}
    unnamed_paths = [path for path in get_case_paths(case, "label") if path not in segment_paths]
    class_index_by_value = task.map_values_to_class_indices(case.label_scheme) if case.label_scheme else {}

    unnamed_masks = _read_unnamed_masks(unnamed_paths, case, task, class_index_by_value)
    masks = [align_to_grid(mask, path) for mask, path in zip(unnamed_masks, unnamed_paths)]
    if segments:
        declared_class_indices = {} if case.is_scheme_assumed else class_index_by_value
        label_mapping = case.label_mapping or {}
        masks.append(rasterize_segments(segments, task, label_mapping, declared_class_indices, align_to_grid))
    return _merge_masks(masks)


def read_case(case: Case, task: Task, min_decode_size: Sequence[int] | None = None) -> tuple[Scan, Scan | None]:
    """Read the image and the label of a case.

    Args:
        case: the paths, and the options for reading them.
        task: the channels and the classes to read.
        min_decode_size: if set, a JPEG image may be decoded smaller than its grid, down to this size in pixels.

    Returns:
        The image ``(C, X, Y, Z)`` with the task's channels, and on the same grid the label ``(1, X, Y, Z)`` as uint8
        class indices. The label is ``None`` if the case has no masks.

    Raises:
        InputError: if a file cannot be read, or does not match the task or the other files.
    """
    if case.errors:
        raise InputError(_ERROR_SEPARATOR.join(case.format_errors()))
    image = _read_case_image(case, task, min_decode_size)
    label = None
    if get_case_paths(case, "label"):
        label = _read_merged_label(case, task, image.grid, get_case_paths(case, "image")[0])
    if case.reader_options.geometry and image.grid.has_placeholder_geometry and not task.is_2d:
        image.grid = image.grid.override_geometry(case.reader_options.geometry)
    if label is None:
        return image, None
    return image, replace(label, grid=image.grid)


def read_label(case: Case, task: Task) -> Scan:
    """Read only the label, on the grid of its file. Segments may cover only part of the image, so they use its grid."""
    image_paths = get_case_paths(case, "image")
    if image_paths and not task.is_2d and read_case_segments(case):
        image_grid = read_image(image_paths[0], series=case.reader_options.series).grid
        return _read_merged_label(case, task, image_grid, image_paths[0])
    return _read_merged_label(case, task, None, get_case_paths(case, "label")[0])
