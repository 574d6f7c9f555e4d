"""The lesion metrics, against literal implementations of their definitions."""

import numpy as np
import pytest
from scipy import ndimage
from skimage.measure import label as label_components
from skimage.measure import regionprops

from monai_ext.metrics import MetricOptions, score_region
from tests.metrics.helpers import compute_monai_hd95, parametrize_grids, score_boxes
from tests.support import BRATS, compute_binary_dice, load_bundle_task

MISS_SCORES = (0, 374)
SMALL_BOX = np.s_[2:4, 2:4, 2:4]  # 27 cubic mm at a spacing of 1.5 mm


def compute_reference_lesionwise_scores(predicted, true, spacing, margin, min_size):
    """Return BraTS 2023's lesion-wise Dice and HD95, computed one lesion at a time."""

    def dilate_mask(mask):
        return ndimage.binary_dilation(mask, ndimage.generate_binary_structure(mask.ndim, 2), margin)

    component_ids = label_components(predicted)
    lesion_ids = label_components(dilate_mask(true)) * true
    unmatched_ids = set(range(1, component_ids.max() + 1))
    scores = []
    for lesion_id in range(1, lesion_ids.max() + 1):
        lesion = lesion_ids == lesion_id
        matched_ids = set(component_ids[dilate_mask(lesion)].tolist()) - {0}
        unmatched_ids -= matched_ids
        if lesion.sum() * np.prod(spacing) <= min_size:
            continue
        if matched_ids:
            matched = np.isin(component_ids, list(matched_ids))
            scores.append((compute_binary_dice(matched, lesion), compute_monai_hd95(matched, lesion, spacing)))
        else:
            scores.append(MISS_SCORES)
    return np.mean(scores + [MISS_SCORES] * len(unmatched_ids), 0)


def list_component_overlaps(mask, other_mask, spacing, min_size):
    """Return whether each component of ``mask`` above ``min_size`` overlaps ``other_mask``."""
    components = regionprops(label_components(mask), other_mask.astype(int), spacing=spacing)
    return [bool(component.intensity_max) for component in components if component.area > min_size]


def score_random_lesions(seed, shape, spacing, options):
    """Return two masks with several lesions and their spacing, all without the Z axis in 2D, and their scores."""
    is_2d = shape[2] == 1
    noise = np.random.default_rng(seed).normal(size=(2, *shape))
    fields = ndimage.gaussian_filter(noise, (0, 2.5, 2.5, 2.5))
    threshold = fields.std() * (1.4 if is_2d else 2.2)
    predicted = 0.8 * fields[0] + 0.6 * fields[1] > threshold
    true = fields[0] > threshold
    scores = score_region(predicted, true, spacing, is_2d, 0, options)
    assert scores["lesions"] > 3
    return predicted.squeeze(), true.squeeze(), spacing[:2] if is_2d else spacing, scores


@pytest.mark.parametrize(("seed", "margin", "min_size"), [(0, 3, 50), (1, 3, 50), (2, 1, 2), (3, 2, 20)])
@parametrize_grids
class TestRandomLesions:
    def test_lesionwise_metrics_match_the_brats_definition(self, seed, margin, min_size, shape, spacing):
        options = MetricOptions(2, min_size, margin)
        predicted, true, spacing, scores = score_random_lesions(seed, shape, spacing, options)
        expected = compute_reference_lesionwise_scores(predicted, true, spacing, margin, min_size)
        assert [scores["lesionwise_dice"], scores["lesionwise_hd95"]] == pytest.approx(expected, rel=1e-5)
        assert 0 < scores["lesionwise_dice"] < scores["dice"]

    def test_lesion_f1_matches_its_definition(self, seed, margin, min_size, shape, spacing):
        options = MetricOptions(2, min_size, margin)
        predicted, true, spacing, scores = score_random_lesions(seed, shape, spacing, options)
        detections = list_component_overlaps(true, predicted, spacing, min_size)
        false_positive_count = list_component_overlaps(predicted, true, spacing, min_size).count(False)
        expected = 2 * sum(detections) / (sum(detections) + len(detections) + false_positive_count)
        assert scores["lesion_f1"] == pytest.approx(expected)


def test_a_brats_task_excludes_lesions_under_the_minimum_size_of_the_challenge():
    assert score_boxes(load_bundle_task(BRATS), 1.5, SMALL_BOX, SMALL_BOX)["lesionwise_dice"] is None


def test_a_false_positive_scores_zero_if_all_lesions_are_excluded():
    row = score_boxes(load_bundle_task(BRATS), 1.5, SMALL_BOX, np.s_[12:20, 12:20, 12:20])
    assert (row["lesionwise_dice"], row["lesion_f1"]) == (0, 0)
