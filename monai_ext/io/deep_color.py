"""Color images that Pillow reads only in part: those with more than 8 bits per sample or more than 3 channels."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from monai_ext.io.grid import Grid, Scan
from monai_ext.io.images_2d import scale_to_255
from monai_ext.io.itk_formats import ITK_LOCK
from monai_ext.io.read_errors import translate_read_errors
from monai_ext.runtime.errors import InputError

LUMA_WEIGHTS = (0.299, 0.587, 0.114)
MAX_ALPHA_LEVELS = 16
PNG_BIT_DEPTH_OFFSET = 24  # bytes
PPM_MAX_VALUE_FIELD = 3  # it follows the format, the width and the height
HEADER_BYTES = 256


def has_deep_color(path: Path, image: Image.Image) -> bool:
    """Return whether Pillow has dropped bits or channels of the file at ``path``, which it opened as ``image``."""
    if image.mode not in ("RGB", "RGBA", "RGBX"):
        return False
    if image.format == "TIFF":
        bit_depths = image.tag_v2.get(ExifTags.Base.BitsPerSample, (8,))  # type: ignore[attr-defined]
        return max(bit_depths) > 8 or len(bit_depths) > len(image.mode)
    if image.format not in ("PNG", "PPM"):
        return False
    with translate_read_errors(path), path.open("rb") as file:
        header = file.read(HEADER_BYTES)
    if image.format == "PNG":
        return header[PNG_BIT_DEPTH_OFFSET] > 8
    uncommented_lines = [line.partition(b"#")[0] for line in header.splitlines()]
    fields = b" ".join(uncommented_lines).split()
    return len(fields) > PPM_MAX_VALUE_FIELD and int(fields[PPM_MAX_VALUE_FIELD]) > 255


def _read_with_itk(path: Path, io_class_name: str) -> np.ndarray:
    with ITK_LOCK:
        import itk

        itk.Object.GlobalWarningDisplayOff()
        image_io = getattr(itk, io_class_name).New()
        reader = itk.ImageFileReader[itk.VectorImage[itk.US, 2]].New(FileName=str(path), ImageIO=image_io)
        with translate_read_errors(path):
            reader.Update()
        return itk.array_from_image(reader.GetOutput())


def _read_tiff(path: Path) -> np.ndarray:
    import tifffile

    with translate_read_errors(path), tifffile.TiffFile(path) as file:
        page = file.pages.first
        if page.tags.valueof(ExifTags.Base.Orientation, 1) != 1:
            raise InputError(
                f"{path} has 16-bit color and an orientation tag. Apply the orientation, and save it without the tag."
            )
        if page.compression in tifffile.TIFF.DECOMPRESSORS:
            return np.moveaxis(page.asarray(), page.axes.index("S"), -1)
    if page.is_tiled or page.axes != "YXS":  # ITK reduces those to 8 bits
        raise InputError(f"{path} has a compression that needs imagecodecs: pip install imagecodecs.")
    return _read_with_itk(path, "TIFFImageIO")


def check_extra_channel(path: Path, channel: np.ndarray) -> None:
    """Reject a fourth channel that contains image data. Alpha has few levels, or is mostly at its extremes."""
    is_between_extremes = (channel > channel.min()) & (channel < channel.max())
    if is_between_extremes.mean() > 0.5 and len(np.unique(channel)) > MAX_ALPHA_LEVELS:
        raise InputError(
            f"{path} has image data in a fourth channel, but 2D images are read with one channel or three. "
            "Save it as NIfTI with the channels on the fourth axis, or remove that channel."
        )


def read_deep_color(path: Path, image: Image.Image) -> np.ndarray:
    """Read every bit of a file for which ``has_deep_color`` is true, as ``(height, width, 3)``."""
    if image.format == "PPM":
        raise InputError(f"{path} has color with more than 8 bits per sample. Convert it to PNG or TIFF.")
    array = _read_tiff(path) if image.format == "TIFF" else _read_with_itk(path, "PNGImageIO")
    if array.shape[-1] < 3:  # grayscale with alpha
        return np.repeat(array[..., :1], 3, -1)
    for channel_index in range(3, array.shape[-1]):
        check_extra_channel(path, array[..., channel_index])
    return array[..., :3]


def quantize_color(array: np.ndarray) -> np.ndarray:
    """Return integers ``(height, width, 3)`` as uint8, scaled from the bits that they use."""
    return np.rint(scale_to_255(array, is_integer=True)).astype(np.uint8)


def make_color_scan(array: np.ndarray, grid: Grid, channel_count: int) -> Scan:
    """Return integers ``(height, width, 3)`` as a scan of floats from 0 to 255, with one channel or three."""
    values = scale_to_255(array, is_integer=True)
    if channel_count == 1:
        values = (values @ np.array(LUMA_WEIGHTS, np.float32))[..., None]
    return Scan(values.T[..., None], grid)
