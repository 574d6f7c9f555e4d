"""The colors of a 2D mask, named ``#rrggbb``, and their mapping to classes."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import maximum_filter, minimum_filter

from monai_ext.runtime.errors import InputError, format_truncated_list

BLACK = "#000000"

_MAX_JPEG_ERROR = 40  # the largest change that compression causes in a channel of a uniform area
_MAX_COLORS_WITHOUT_ANTIALIASING = 16
_MAX_DOMINANT_COLORS = 256
_RGB_PACKING_WEIGHTS = np.array([2**16, 2**8, 1], np.int32)


def is_lossy(image: Image.Image) -> bool:
    """Return whether the file of ``image`` may have lossy compression."""
    return image.format in ("JPEG", "MPO", "WEBP") or "jpeg" in str(image.info.get("compression"))


def format_hex_color(rgb: np.ndarray) -> str:
    return "#" + bytes(rgb.astype(np.uint8)).hex()


def _parse_hex_color(color: str) -> np.ndarray:
    return np.array(list(bytes.fromhex(color[1:])))


def _compute_color_distance(first_color: str, second_color: str) -> int:
    """Return the largest difference between the two colors in any channel."""
    return np.abs(_parse_hex_color(first_color) - _parse_hex_color(second_color)).max()


def split_rgb_and_alpha(image: Image.Image) -> tuple[np.ndarray, np.ndarray]:
    """Return the colors ``(H, W, 3)``, in which transparent pixels are black, and the opacity ``(H, W)``."""
    rgba = np.asarray(image.convert("RGBA"))
    rgb = rgba[..., :3]
    alpha = rgba[..., 3]
    if alpha.min() == 0:
        rgb = rgb * (alpha[..., None] > 0)
    return rgb, alpha


def _pack_channels(rgb: np.ndarray) -> np.ndarray:
    return rgb @ _RGB_PACKING_WEIGHTS


def pack_rgb_colors(image: Image.Image) -> np.ndarray:
    """Return each pixel's color as the integer ``0xRRGGBB``."""
    rgb, _ = split_rgb_and_alpha(image)
    return _pack_channels(rgb)


def _find_uniform_pixels(rgb: np.ndarray, is_lossy_file: bool) -> np.ndarray:
    """Return the mask of the pixels whose neighborhood has one color, within the error of compression."""
    window_size = (5, 5, 1) if is_lossy_file else (2, 2, 1)
    tolerance = _MAX_JPEG_ERROR // 3 if is_lossy_file else 0
    local_range = maximum_filter(rgb, window_size) - minimum_filter(rgb, window_size)
    return local_range.max(-1) <= tolerance


def _merge_jpeg_colors(colors: list[str]) -> list[str]:
    """Drop each color that is within the compression error of an earlier one, and round dark colors to black."""
    distinct_colors: list[str] = []
    for color in colors:
        if all(_compute_color_distance(color, earlier_color) > _MAX_JPEG_ERROR for earlier_color in distinct_colors):
            distinct_colors.append(color)
    black_tolerance = _MAX_JPEG_ERROR / 2
    return [BLACK if _compute_color_distance(color, BLACK) < black_tolerance else color for color in distinct_colors]


def list_dominant_colors(rgb: np.ndarray, is_lossy_file: bool) -> list[str]:
    """Return the colors in ``(H, W, 3)`` by decreasing frequency, without those of antialiasing and compression."""
    packed_pixels = _pack_channels(rgb)
    packed_colors, pixel_counts = np.unique(packed_pixels, return_counts=True)
    if is_lossy_file or len(packed_colors) > _MAX_COLORS_WITHOUT_ANTIALIASING:
        is_uniform = _find_uniform_pixels(rgb, is_lossy_file)
        if is_uniform.any():
            packed_colors, pixel_counts = np.unique(packed_pixels[is_uniform], return_counts=True)
    frequency_order = np.argsort(-pixel_counts, kind="stable")[:_MAX_DOMINANT_COLORS]
    colors = [f"#{packed_color:06x}" for packed_color in packed_colors[frequency_order]]
    return _merge_jpeg_colors(colors) if is_lossy_file else colors


def find_dominant_colors(image: Image.Image) -> list[str]:
    """Return the result of ``list_dominant_colors`` for a decoded file."""
    rgb, _ = split_rgb_and_alpha(image)
    return list_dominant_colors(rgb, is_lossy(image))


def make_ambiguous_color_error(path: Path, image: Image.Image, problem: str) -> InputError:
    """Return an error that states ``problem``, lists the colors of the mask, and suggests a value for ``--labels``."""
    colors = find_dominant_colors(image)
    example = ",".join(f"{color}={name}" for color, name in zip(reversed(colors), ("name", "background")))
    color_list = format_truncated_list(colors, 20)
    remedy = f"--labels '{example}'"
    if image.mode == "P":
        color_list += f" (the palette indices {format_truncated_list(np.unique(np.asarray(image)))})"
        remedy += " or --labels '1=name,2=background'"
    return InputError(f"{path} {problem}. Its colors are {color_list}. Map each to a class, as in {remedy}.")


def map_colors_to_classes(
    path: Path, image: Image.Image, class_index_by_color: Mapping[str, int], default_class_index: int | None = None
) -> np.ndarray:
    """Return the class index ``(H, W)`` of the dominant color that is nearest to each pixel.

    Transparent pixels are background, and so is black unless ``class_index_by_color`` lists it. Any other unlisted
    color has ``default_class_index``, or is an error if that is ``None``.
    """
    rgb, alpha = split_rgb_and_alpha(image)
    is_lossy_file = is_lossy(image)
    tolerance = _MAX_JPEG_ERROR if is_lossy_file else 0
    class_index_by_color = {BLACK: 0, **class_index_by_color}
    min_squared_distance = np.full(alpha.shape, np.inf, np.float32)
    label = np.zeros(alpha.shape, np.uint8)
    for color in list_dominant_colors(rgb, is_lossy_file):
        candidates = [(_compute_color_distance(color, listed), listed) for listed in class_index_by_color]
        color_distance, nearest_color = min(candidates)
        class_index = class_index_by_color[nearest_color] if color_distance <= tolerance else default_class_index
        if class_index is None:
            raise make_ambiguous_color_error(path, image, f"has the color {color}, which is not in --labels")
        squared_distance = np.square(rgb - _parse_hex_color(color).astype(np.float32)).sum(-1)
        label[squared_distance < min_squared_distance] = class_index
        np.minimum(min_squared_distance, squared_distance, out=min_squared_distance)
    is_opaque = alpha > alpha.max() / 2
    return label * is_opaque
