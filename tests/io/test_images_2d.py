"""Reading and writing 2D images."""

from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from monai_ext.io.images_2d import MAX_PIXELS, write_png
from monai_ext.io.scan_reader import read_image
from tests.io.samples import GRAY_IMAGE, WHITE_DISC, make_exif, read_gray_image
from tests.support import assert_raises_input_error, save_image_2d

MAX_12_BIT_VALUE = 4095


def test_12_bit_image_is_scaled_without_saturation():
    ramp = np.arange(MAX_12_BIT_VALUE + 1, dtype=np.uint16).reshape(64, 64)
    image = read_gray_image(save_image_2d("a.png", ramp))
    np.testing.assert_allclose(image, ramp * (255 / MAX_12_BIT_VALUE), atol=0.001)


def test_dark_8_bit_image_widened_to_16_bits_keeps_its_brightness():
    dark_image = GRAY_IMAGE.astype(np.uint16) // 3
    np.testing.assert_allclose(read_gray_image(save_image_2d("a.png", dark_image * 257)), dark_image, rtol=1e-6)


@pytest.mark.parametrize("outlier_value", [4095, 4096, 65535])
def test_outlier_pixel_does_not_change_the_scale(outlier_value):
    stored_image = GRAY_IMAGE.astype(np.uint16) * 8
    stored_image[0, 0] = outlier_value
    image = read_gray_image(save_image_2d("a.png", stored_image))
    np.testing.assert_allclose(image[1:], stored_image[1:] * (255 / MAX_12_BIT_VALUE), rtol=1e-6)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_tiff_is_read_as_displayed(orientation):
    png_path = save_image_2d("a.png", GRAY_IMAGE, exif=make_exif(orientation))
    tiff_path = save_image_2d("a.tif", GRAY_IMAGE, exif=make_exif(orientation))
    np.testing.assert_array_equal(read_gray_image(tiff_path), ImageOps.exif_transpose(Image.open(png_path)))


@pytest.mark.parametrize("orientation", range(2, 9))
def test_written_png_has_the_source_orientation(orientation):
    source_path = save_image_2d("a.png", GRAY_IMAGE, exif=make_exif(orientation))
    write_png(Path("mask.png"), WHITE_DISC.T, read_image(source_path, channel_count_2d=1).grid)
    assert Image.open("mask.png").getexif()[ExifTags.Base.Orientation] == orientation


def test_multipage_tiff_is_rejected():
    page = Image.fromarray(WHITE_DISC)
    path = save_image_2d("a.tif", page, save_all=True, append_images=[page, page])
    with assert_raises_input_error(path, "3 pages"):
        read_gray_image(path)


def test_tiff_thumbnail_is_ignored():
    page = Image.fromarray(WHITE_DISC)
    path = save_image_2d("a.tif", page, save_all=True, append_images=[page.reduce(4)])
    np.testing.assert_array_equal(read_gray_image(path), WHITE_DISC)


def test_header_over_the_pixel_limit_is_rejected():
    Path("a.pgm").write_bytes(b"P5 20000 20000 255 ")
    with assert_raises_input_error("a.pgm", f"{MAX_PIXELS:,}"):
        read_gray_image("a.pgm")
