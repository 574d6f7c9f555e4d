"""Data URIs for embedded images, class legends, and attention maps."""

from __future__ import annotations

import base64
import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps

from monai_ext.io.class_colors import make_class_colors

THUMBNAIL_SIZE = 224
_WEBP_QUALITY = 85
_WEBP_EFFORT = 1  # from 0, the fastest, to 6, the smallest


def make_data_uri(mime_subtype: str, content: bytes) -> str:
    """Return a base64 data URI of the MIME type ``image/<mime_subtype>``."""
    return f"data:image/{mime_subtype};base64,{base64.b64encode(content).decode()}"


def encode_image_data_uri(image: Image.Image, lossless: bool = False) -> str:
    """Encode ``image`` as WebP, and return its data URI."""
    buffer = io.BytesIO()
    image.save(buffer, "WEBP", quality=_WEBP_QUALITY, method=_WEBP_EFFORT, lossless=lossless)
    return make_data_uri("webp", buffer.getvalue())


def build_class_legend(class_names: Sequence[str]) -> list[tuple[str, str]]:
    """Return the name and the CSS color of each foreground class."""
    foreground_colors = make_class_colors(len(class_names))[1:]
    return [(name, f"#{color.tobytes().hex()}") for name, color in zip(class_names, foreground_colors)]


def find_max_foreground_slice(mask: np.ndarray) -> int:
    """Return the index on the last axis with the most foreground, or the central index if ``mask`` is empty."""
    slice_areas = np.count_nonzero(mask, axis=tuple(range(mask.ndim - 1)))
    return int(slice_areas.argmax()) if slice_areas.any() else len(slice_areas) // 2


def render_attention_maps(attention_maps: Sequence[np.ndarray], is_2d: bool) -> list[tuple[str, str]]:
    """Return a caption and a data URI for each gate's map ``(X, Y)``, min-max normalized."""
    images = []
    for gate_number, attention_map in enumerate(attention_maps, 1):
        display_map = attention_map.T if is_2d else attention_map.T[::-1, ::-1]
        minimum = attention_map.min()
        intensities = 255 * (display_map - minimum) / (np.ptp(attention_map) or 1)
        grayscale = Image.fromarray(intensities.astype(np.uint8))
        thumbnail = ImageOps.contain(grayscale, (THUMBNAIL_SIZE, THUMBNAIL_SIZE))
        heat_map = ImageOps.colorize(thumbnail, black="black", white="yellow", mid="firebrick")
        caption = f"Gate {gate_number}: {minimum:.2f} to {attention_map.max():.2f}"
        images.append((caption, encode_image_data_uri(heat_map)))
    return images
