import numpy as np

from monai_ext.metrics import find_region_boxes, merge_boxes
from monai_ext.task import Task


def test_merging_no_boxes_gives_an_empty_tuple():
    assert merge_boxes([]) == ()


def test_region_boxes_cover_the_classes_of_each_region_that_occurs():
    task = Task("ct", ["ct"], ["a", "b", "c"], {"ab": ["a", "b"], "b": ["b"], "c": ["c"]}, softmax=True)
    label = np.zeros((6, 7, 8), np.uint8)
    label[1, 5, 2] = 1
    label[3, 2:4, 6] = 2
    assert find_region_boxes(label, task) == {"ab": np.s_[1:4, 2:6, 2:7], "b": np.s_[3:4, 2:4, 6:7]}
