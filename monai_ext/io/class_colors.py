"""The display color of each class, shared by reports and saved segmentations."""

from __future__ import annotations

import colorsys

import numpy as np

_PALETTE = ("1ec8ff", "ff9d00", "ff4fa7", "3ddc5b", "fff03a", "9a7bff", "ff4534", "00b39b")
_HUE_STEP = 0.382  # the golden angle as a fraction of the hue circle, which keeps successive hues far apart
_MIN_SATURATION = 0.45


def _generate_color(index: int) -> np.ndarray:
    hue = index * _HUE_STEP % 1
    saturation = _MIN_SATURATION + index % 3 / 4
    return np.multiply(colorsys.hsv_to_rgb(hue, saturation, 1), 255)


def make_class_colors(class_count: int) -> np.ndarray:
    """Return the uint8 RGB color of each class index, shaped ``(class_count + 1, 3)``. The background is black."""
    palette_colors = [list(bytes.fromhex(hex_color)) for hex_color in _PALETTE]
    generated_colors = [_generate_color(index) for index in range(class_count)]
    colors = [(0, 0, 0), *palette_colors, *generated_colors]
    return np.array(colors[: class_count + 1], np.uint8)
