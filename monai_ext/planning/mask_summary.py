"""Listing and measuring the values or colors in a mask file that has no label scheme."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from monai_ext.io.digests import get_or_compute_cached
from monai_ext.io.file_types import is_image_2d_file
from monai_ext.io.grid import Grid
from monai_ext.io.masks.colors import BLACK, find_dominant_colors, is_lossy, pack_rgb_colors
from monai_ext.io.masks.mask_reader import convert_mask_2d_to_scan, open_mask_2d, read_mask_values
from monai_ext.io.masks.masks_2d import binarize_mask
from monai_ext.runtime.errors import InputError
from monai_ext.validation.value_statistics import ZERO_KEY, ValueStatistics, compute_value_statistics

MAX_MASK_VALUES = 2**15
BINARY_FOREGROUND_VALUE = 255
COLOR_IMAGE_MODES = ("P", "RGB", "RGBA")


class MaskValue(NamedTuple):
    """A foreground value, with its palette color as ``#rrggbb`` if it has one. A direct RGB color has the value 0."""

    value: int
    color: str = ""

    @property
    def is_direct_color(self) -> bool:
        return self.value == 0


class MaskSummary(NamedTuple):
    """A mask's foreground values, and the statistics of those and of its background, by value or direct color."""

    values: list[MaskValue]
    statistics: dict[str, ValueStatistics]


_BINARY_VALUES = [MaskValue(BINARY_FOREGROUND_VALUE)]


def _list_nonzero_values(array: np.ndarray) -> list[MaskValue]:
    values = np.unique(np.rint(array[array != 0])).astype(int).tolist()
    return [MaskValue(value) for value in values if value]


def _summarize_stored_values(path: Path, array: np.ndarray, values: Sequence[MaskValue]) -> MaskSummary:
    """Measure ``values`` in the stored ``array`` ``(C, X, Y, Z)``."""
    if len(values) > MAX_MASK_VALUES:
        raise InputError(
            f"{path} has {len(values):,} distinct values, from {values[0].value} to {values[-1].value}. "
            "Check that it is a mask."
        )
    label = np.rint(array[0]) if array.dtype.kind == "f" else array[0]
    keys = {0: ZERO_KEY} | {entry.value: str(entry.value) for entry in values}
    return MaskSummary(list(values), compute_value_statistics(label, keys))


def _is_gray(color: str) -> bool:
    return color[1:3] == color[3:5] == color[5:7]


class _Mask2D:
    """A decoded 2D mask. The intermediate values of an antialiased edge do not count as values."""

    def __init__(self, path: Path, image: Image.Image, grid: Grid) -> None:
        self.path = path
        self.image = image
        self.grid = grid
        self._stored_array: np.ndarray | None = None
        self.binary_mask: np.ndarray | None
        try:
            self.binary_mask = binarize_mask(path, image).array
        except InputError:
            self.binary_mask = None
        self.is_binary = self.binary_mask is not None and bool(self.binary_mask.any())

    def _get_stored_array(self) -> np.ndarray:
        """Return the stored values. This is lazy because it raises for a mask with several direct colors."""
        if self._stored_array is None:
            self._stored_array = convert_mask_2d_to_scan(self.path, self.image, self.grid).array
        return self._stored_array

    def _list_palette_values(self, values: Sequence[MaskValue]) -> list[MaskValue]:
        palette = bytes(self.image.getpalette() or [])
        return [MaskValue(index, "#" + palette[3 * index : 3 * index + 3].hex()) for index, _ in values]

    def _list_direct_colors(self) -> list[MaskValue]:
        """Return the colors on a black background, or an empty list if all are gray or the background is not black."""
        background_color, *colors = find_dominant_colors(self.image)
        chromatic_colors = [color for color in colors if not _is_gray(color)]
        if background_color != BLACK or not chromatic_colors:
            return []
        if self.is_binary:
            colors = [max(chromatic_colors)]
        return [MaskValue(0, color) for color in colors]

    def _list_values(self) -> list[MaskValue]:
        has_exact_values = not is_lossy(self.image)
        if has_exact_values and self.image.mode not in COLOR_IMAGE_MODES:
            values = _list_nonzero_values(self._get_stored_array())
            return _BINARY_VALUES if self.is_binary and len(values) > 1 else values
        if has_exact_values and self.image.mode == "P":
            values = _list_nonzero_values(np.asarray(self.image))
            if not (self.is_binary and len(values) > 1):
                return self._list_palette_values(values)
        if has_exact_values and (colors := self._list_direct_colors()):
            return colors
        return _BINARY_VALUES if self.is_binary else _list_nonzero_values(self._get_stored_array())

    def summarize(self) -> MaskSummary:
        values = self._list_values()
        if any(entry.is_direct_color for entry in values):
            keys = {0: ZERO_KEY} | {int(entry.color[1:], 16): entry.color for entry in values}
            return MaskSummary(values, compute_value_statistics(pack_rgb_colors(self.image).T[..., None], keys))
        if self.binary_mask is not None and [entry.value for entry in values] == [BINARY_FOREGROUND_VALUE]:
            keys = {0: ZERO_KEY, 1: str(BINARY_FOREGROUND_VALUE)}  # an antialiased edge is thresholded at half
            return MaskSummary(values, compute_value_statistics(self.binary_mask.T[..., None], keys))
        return _summarize_stored_values(self.path, self._get_stored_array(), values)


def _compute_mask_summary(path: Path) -> MaskSummary:
    if is_image_2d_file(path):
        image, grid = open_mask_2d(path)
        return _Mask2D(path, image, grid).summarize()
    array = read_mask_values(path).array
    return _summarize_stored_values(path, array, _list_nonzero_values(array))


def summarize_mask(path: Path, cache_directory: Path) -> MaskSummary:
    """Return the summary of the mask at ``path``. It is cached as JSON, so a change of fields needs a new cache key."""
    value_rows, statistics_rows = get_or_compute_cached(
        "mask_summary", [path], cache_directory, lambda: _compute_mask_summary(path)
    )
    return MaskSummary(
        values=[MaskValue(*row) for row in value_rows],
        statistics={key: ValueStatistics(*row) for key, row in statistics_rows.items()},
    )
