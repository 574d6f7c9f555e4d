"""Each predicted component is filtered by its confidence and size."""

import numpy as np
import pytest
import torch

from monai_ext.task import Task
from monai_ext.transforms import RemoveSmallComponentsd, ToConfidentMaskd, ToOriginalGridd, ToWorkingGridd
from monai_ext.transforms.base import make_meta_tensor
from tests.support import BRATS, assert_raises_input_error, load_bundle_task
from tests.synthetic_data import make_ball

WORKING_SHAPE = (64, 48, 32)
LESION_TASK = Task("mri", ["t1"], ["lesion"])
LARGE_BALL = make_ball(WORKING_SHAPE, (18, 24, 16), 14)
INNER_BALL = make_ball(WORKING_SHAPE, (18, 24, 16), 3)
SMALL_BALL = make_ball(WORKING_SHAPE, (50, 12, 10), 2)


def postprocess_probabilities(probabilities, task=LESION_TASK, transform=None, spacing=None, affine=None, **options):
    """Apply ``transform``, by default ``ToConfidentMaskd``, to probabilities ``(C, X, Y, Z)`` on the working grid."""
    original_shape = np.multiply(WORKING_SHAPE, spacing or 1)
    affine = np.eye(4) if affine is None else affine
    image = make_meta_tensor(np.zeros((1, *original_shape), np.float32), torch.tensor(affine))
    data = ToWorkingGridd(spacing=[spacing] * 3)({"image": image})
    probabilities = torch.tensor(np.array(probabilities), dtype=torch.float32).clamp(1e-4, 1 - 1e-4)
    logits = probabilities.log() if task.softmax else probabilities.logit()
    transform = transform or ToConfidentMaskd(task, **{"min_confidence": 0.68} | options)
    return transform(data | {"pred": logits})


def get_mask(result):
    return result["pred"].as_tensor().numpy()[0]


def get_removed_sizes(result):
    return [removal["voxels"] for removal in result["removed_components"]]


def test_a_confident_component_is_kept_next_to_a_much_larger_one():
    result = postprocess_probabilities([0.99 * LARGE_BALL + 0.95 * SMALL_BALL])
    np.testing.assert_array_equal(get_mask(result), LARGE_BALL | SMALL_BALL)
    assert result["removed_components"] == []


def test_a_low_confidence_component_is_removed_even_if_it_is_the_largest():
    result = postprocess_probabilities([0.6 * LARGE_BALL + 0.95 * SMALL_BALL])
    np.testing.assert_array_equal(get_mask(result), SMALL_BALL)


def test_a_small_component_needs_more_confidence_than_a_large_one():
    result = postprocess_probabilities([0.78 * (LARGE_BALL | SMALL_BALL)])
    np.testing.assert_array_equal(get_mask(result), LARGE_BALL)


def test_a_removed_component_is_recorded_in_the_original_orientation():
    result = postprocess_probabilities([0.9 * LARGE_BALL + 0.6 * SMALL_BALL], affine=np.diag([-1.0, 1, 1, 1]))
    expected = {"region": "lesion", "voxels": SMALL_BALL.sum(), "confidence": 0.6, "i": 13, "j": 12, "k": 10}
    assert result["removed_components"] == [expected]


def test_components_are_filtered_after_resampling():
    result = postprocess_probabilities([0.99 * LARGE_BALL + 0.7 * SMALL_BALL], spacing=2)
    assert len(result["removed_components"]) == 1
    assert get_mask(result).sum() == pytest.approx(8 * LARGE_BALL.sum(), rel=0.05)


def test_a_low_confidence_inner_region_becomes_the_enclosing_region():
    probabilities = [0.95 * INNER_BALL, 0.95 * LARGE_BALL, 0.6 * INNER_BALL]
    result = postprocess_probabilities(probabilities, load_bundle_task(BRATS))
    np.testing.assert_array_equal(get_mask(result), np.where(INNER_BALL, 1, 2 * LARGE_BALL))


def test_a_confident_inner_region_preserves_the_enclosing_region():
    probabilities = [0.95 * INNER_BALL, 0.6 * LARGE_BALL, 0.95 * INNER_BALL]
    result = postprocess_probabilities(probabilities, load_bundle_task(BRATS))
    np.testing.assert_array_equal(get_mask(result), np.where(INNER_BALL, 3, 2 * LARGE_BALL))


def test_a_removed_softmax_class_leaves_no_hole():
    tumor = make_ball(WORKING_SHAPE, (18, 24, 16), 2)
    probabilities = [1.0 * ~LARGE_BALL, LARGE_BALL - 0.6 * tumor, 0.6 * tumor]
    result = postprocess_probabilities(probabilities, Task("ct", ["ct"], ["liver", "tumor"], softmax=True))
    np.testing.assert_array_equal(get_mask(result), LARGE_BALL)


@pytest.mark.parametrize("options", [{"min_confidence": 0}, {"components": 0.0}])
def test_the_filter_can_be_disabled(options):
    result = postprocess_probabilities([0.55 * (LARGE_BALL | SMALL_BALL)], **options)
    np.testing.assert_array_equal(get_mask(result), LARGE_BALL | SMALL_BALL)


def test_a_size_ratio_records_what_it_removes():
    unfiltered = postprocess_probabilities([0.99 * (LARGE_BALL | SMALL_BALL)], components=0.5)
    result = RemoveSmallComponentsd(0.5, LESION_TASK)(unfiltered)
    np.testing.assert_array_equal(get_mask(result), LARGE_BALL)
    assert get_removed_sizes(result) == [SMALL_BALL.sum()]


def test_a_whole_mask_threshold_records_what_it_removes():
    result = postprocess_probabilities([0.55 * SMALL_BALL], transform=ToOriginalGridd(LESION_TASK, min_confidence=0.9))
    assert not get_mask(result).any()
    assert get_removed_sizes(result) == [SMALL_BALL.sum()]


def test_the_number_of_thresholds_must_match_the_regions():
    with assert_raises_input_error("min_confidence", "lesion", [0.7, 0.7]):
        ToConfidentMaskd(LESION_TASK, min_confidence=[0.7, 0.7])
