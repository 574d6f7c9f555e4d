import numpy as np
import pytest

from monai_ext.task import Task
from monai_ext.transforms.labels import remove_small_components

REGIONS = {"liver": ["liver", "tumor"], "tumor": ["tumor"], "spleen": ["spleen"]}
ABDOMEN_TASK = Task("ct", ["ct"], ["liver", "tumor", "spleen"], REGIONS)
ABDOMEN_CLASSES = [1, 1, 2, 1, 2, 2, 1, 0, 3, 3, 0, 1, 0, 3]


def filter_row(classes, min_size_ratios, task=None):
    return remove_small_components(np.uint8(classes).reshape(-1, 1, 1), min_size_ratios, task).ravel().tolist()


@pytest.mark.parametrize(
    ("min_size_ratio", "expected"),
    [(0, [1, 2, 1, 1, 0, 1, 1, 0, 2]), (0.3, [1, 2, 1, 1, 0, 1, 1, 0, 0]), (1, [1, 2, 1, 1, 0, 0, 0, 0, 0])],
)
def test_components_below_the_size_ratio_are_removed(min_size_ratio, expected):
    assert filter_row([1, 2, 1, 1, 0, 1, 1, 0, 2], min_size_ratio) == expected


def test_a_single_ratio_applies_to_each_outermost_region():
    assert filter_row(ABDOMEN_CLASSES, 1.0, ABDOMEN_TASK) == [1, 1, 2, 1, 2, 2, 1, 0, 3, 3, 0, 0, 0, 0]


def test_a_small_component_of_an_inner_region_becomes_the_enclosing_region():
    assert filter_row(ABDOMEN_CLASSES, {"tumor": 1.0}, ABDOMEN_TASK) == [1, 1, 1, 1, 2, 2, 1, 0, 3, 3, 0, 1, 0, 3]
