from monai_ext.task import Task
from tests.support import assert_raises_input_error


def test_a_sigmoid_region_that_adds_two_classes_is_rejected():
    with assert_raises_input_error("both", "softmax"):
        Task("mri", ["t1"], ["a", "b"], {"both": ["a", "b"]})
