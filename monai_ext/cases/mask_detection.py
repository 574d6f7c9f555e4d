"""Detecting masks by their content, for files whose paths do not identify them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from enum import Enum, auto
from pathlib import Path

import numpy as np

from monai_ext.cases.grouping import group_by_key
from monai_ext.cases.names import get_image_extension
from monai_ext.io.file_types import is_image_2d_file
from monai_ext.io.images_2d import has_high_bit_depth
from monai_ext.io.masks.colors import is_lossy
from monai_ext.io.masks.mask_reader import open_mask_2d
from monai_ext.io.scan_reader import read_volume
from monai_ext.runtime.errors import InputError

MAX_PATH_PATTERN_COUNT = 150

# A lossless mask is piecewise constant. The fractions are of its foreground voxels.
_DOMINANT_VALUE_COUNT = 16
_MIN_DOMINANT_FRACTION = 0.8
_MIN_CONSTANT_FRACTION = 0.6

# A lossy mask is almost binary, with few edges. The fractions are of all its 8-bit pixels.
_MAX_BLACK_LEVEL = 24
_MIN_WHITE_LEVEL = 232
_BINARY_THRESHOLD = 127
_MAX_GRAY_FRACTION = 0.03
_MAX_EDGE_FRACTION = 0.05


class _ContentType(Enum):
    IMAGE = auto()
    MASK = auto()
    BLANK = auto()


def _classify_lossy_array(array: np.ndarray) -> _ContentType:
    gray_fraction = np.mean((array > _MAX_BLACK_LEVEL) & (array < _MIN_WHITE_LEVEL))
    if gray_fraction >= _MAX_GRAY_FRACTION:
        return _ContentType.IMAGE
    edge_fraction = np.mean(np.diff(array > _BINARY_THRESHOLD))
    return _ContentType.MASK if edge_fraction < _MAX_EDGE_FRACTION else _ContentType.IMAGE


def _classify_lossless_array(array: np.ndarray) -> _ContentType:
    is_foreground = array[..., 1:] != array.flat[0]
    values = array[..., 1:][is_foreground]
    if not values.size:
        return _ContentType.BLANK
    value_counts = np.sort(np.unique(values, return_counts=True)[1])
    has_few_values = value_counts[-_DOMINANT_VALUE_COUNT:].sum() >= _MIN_DOMINANT_FRACTION * values.size
    preceding_values = array[..., :-1][is_foreground]
    is_piecewise_constant = np.count_nonzero(values == preceding_values) >= _MIN_CONSTANT_FRACTION * values.size
    return _ContentType.MASK if has_few_values and is_piecewise_constant else _ContentType.IMAGE


def _classify_file(path: Path) -> _ContentType:
    if is_image_2d_file(path):
        image_2d = open_mask_2d(path)[0]
        array = np.asarray(image_2d if has_high_bit_depth(image_2d) else image_2d.convert("L"))
        if is_lossy(image_2d) and np.ptp(array):
            return _classify_lossy_array(array)
        return _classify_lossless_array(array)
    if not get_image_extension(path):  # a DICOM series
        return _ContentType.IMAGE
    array = read_volume(path).array[0].T
    if array.min() < 0:  # Hounsfield units
        return _ContentType.IMAGE
    return _classify_lossless_array(array)


def detect_mask_paths(paths: Sequence[Path], root: Path) -> set[Path]:
    """Return the ``paths`` whose content is that of a mask. Blank files are included only if there are other masks.

    Paths that differ only in their numbers are classified together, by reading the first and the last.
    """
    paths_by_pattern = group_by_key(paths, lambda path: re.sub(r"\d+", "", str(path.relative_to(root))))
    if len(paths_by_pattern) > MAX_PATH_PATTERN_COUNT:
        return set()
    mask_paths: set[Path] = set()
    blank_paths: set[Path] = set()
    for similar_paths in paths_by_pattern.values():
        sample_paths = dict.fromkeys((similar_paths[0], similar_paths[-1]))
        try:
            content_types = set(map(_classify_file, sample_paths))
        except InputError:  # reading the case reports the error
            continue
        if content_types == {_ContentType.BLANK}:
            blank_paths.update(similar_paths)
        elif _ContentType.IMAGE not in content_types:
            mask_paths.update(similar_paths)
    return mask_paths | blank_paths if mask_paths else set()
