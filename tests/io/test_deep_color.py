"""Color images with 16 bits per sample or four channels."""

from pathlib import Path

import itk
import numpy as np
import pytest
import tifffile

from monai_ext.io.masks.mask_reader import read_mask
from monai_ext.io.scan_reader import read_image
from tests.io.samples import get_plane
from tests.support import assert_raises_input_error


def make_random_pixels(channel_count):
    return np.random.default_rng(0).integers(0, 256, (20, 32, channel_count)).astype(np.uint16)


RGB_PIXELS = make_random_pixels(3)


def read_rgb_image(path):
    return read_image(Path(path), channel_count_2d=3).array[..., 0].T


@pytest.mark.parametrize(
    ("stored_pixels", "options"),
    [
        pytest.param(RGB_PIXELS, {}, id="interleaved"),
        pytest.param(np.moveaxis(RGB_PIXELS, -1, 0), {"planarconfig": "separate"}, id="planar"),
        pytest.param(RGB_PIXELS, {"tile": (16, 16), "compression": "zlib"}, id="tiled"),
    ],
)
def test_16_bit_tiff_keeps_its_low_byte(stored_pixels, options):
    tifffile.imwrite("image.tif", stored_pixels, photometric="rgb", **options)
    np.testing.assert_array_equal(read_rgb_image("image.tif"), RGB_PIXELS)


@pytest.mark.parametrize("filename", ["image.png", "lzw.tif"])
def test_16_bit_image_that_requires_itk_keeps_its_low_byte(filename):
    image = itk.image_from_array(RGB_PIXELS, ttype=itk.VectorImage[itk.US, 2])
    writer = itk.ImageFileWriter[type(image)].New(Input=image, FileName=filename, UseCompression=True)
    if filename.endswith(".tif"):
        image_io = itk.TIFFImageIO.New()
        image_io.SetCompressionToLZW()
        writer.SetImageIO(image_io)
    writer.Update()
    np.testing.assert_array_equal(read_rgb_image(filename), RGB_PIXELS)


def test_16_bit_rgb_mask_keeps_its_values():
    label = make_random_pixels(1) % 3
    tifffile.imwrite("mask.tif", label.repeat(3, -1), photometric="rgb")
    mask = read_mask(Path("mask.tif"), {0: 0, 1: 1, 2: 2})
    np.testing.assert_array_equal(get_plane(mask), label[..., 0])


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("extra_sample", ["unassalpha", "unspecified"])
def test_image_data_in_a_fourth_channel_is_rejected(dtype, extra_sample):
    tifffile.imwrite("image.tif", make_random_pixels(4).astype(dtype), photometric="rgb", extrasamples=[extra_sample])
    with assert_raises_input_error("image.tif", "fourth channel"):
        read_rgb_image("image.tif")
