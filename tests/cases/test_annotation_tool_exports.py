"""The class names that LabelMe and CVAT export with their masks."""

from pathlib import Path

import numpy as np

from monai_ext.cases import CaseList
from monai_ext.io.case_reader import read_case
from tests.io.samples import (
    BLACK,
    GRAY_IMAGE,
    GREEN,
    LESION_SHADOW_TASK,
    MAROON,
    TWO_CLASS_MASK,
    assert_label_equals,
    get_plane,
    make_color_mask,
    make_palette_mask,
)
from tests.support import save_image_2d


def save_labelme_case(directory, class_names):
    value_by_class_index = np.uint8([0, class_names.index("lesion") + 1, class_names.index("shadow") + 1])
    save_image_2d(f"{directory}/img.png", GRAY_IMAGE)
    mask = make_palette_mask(value_by_class_index[TWO_CLASS_MASK], BLACK, MAROON, GREEN)
    save_image_2d(f"{directory}/label.png", mask)
    Path(directory, "label_names.txt").write_text("\n".join(["_background_", *class_names]), encoding="utf-8")


def test_labelme_values_are_mapped_per_image():
    save_labelme_case("a_json", ["lesion", "shadow"])
    save_labelme_case("b_json", ["shadow", "lesion"])
    labels = [get_plane(read_case(case, LESION_SHADOW_TASK)[1]) for case in CaseList(LESION_SHADOW_TASK, ".")]
    np.testing.assert_array_equal(labels, [TWO_CLASS_MASK, TWO_CLASS_MASK])


def test_cvat_colors_are_mapped_by_labelmap():
    save_image_2d("JPEGImages/a.jpg", GRAY_IMAGE)
    mask = make_color_mask(TWO_CLASS_MASK, BLACK, (9, 8, 250), (250, 50, 83))
    save_image_2d("SegmentationClass/a.png", mask)
    save_image_2d("SegmentationObject/a.png", mask)
    lines = ["# label:color_rgb:parts", "background:0,0,0::", "shadow:250,50,83::", "lesion:9,8,250::"]
    Path("labelmap.txt").write_text("\n".join(lines), encoding="utf-8")
    assert_label_equals(LESION_SHADOW_TASK, TWO_CLASS_MASK)
