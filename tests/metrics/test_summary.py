import numpy as np
import pytest

from monai_ext.io.grid import Grid
from monai_ext.metrics import score_case, summarize_scores
from tests.support import BUS, load_bundle_task


def score_image(case_id, predicted, true):
    return score_case(case_id, predicted, true, Grid(true.shape, np.eye(4)), load_bundle_task(BUS))


def test_small_lesion_recall_covers_the_smallest_third_of_the_included_lesions():
    true = np.zeros((120, 30, 1), np.uint8)
    for index, size in enumerate((1, 2, 3, 12, 13, 14, 15)):  # the single pixel is excluded
        true[16 * index : 16 * index + size, :size] = 1
    predicted = np.zeros_like(true)
    predicted[32:96] = true[32:96]  # the sizes from 3 to 14
    summary = summarize_scores(score_image("", predicted, true), load_bundle_task(BUS))
    assert summary["regions"]["lesion"]["small_lesion_recall"] == 0.5


@pytest.fixture(scope="module")
def rows_by_case():
    """The rows of four images of five pixels."""
    empty = np.zeros((5, 1, 1), np.uint8)
    full = np.ones_like(empty)
    partial = np.uint8([1, 1, 1, 0, 0]).reshape(empty.shape)
    mask_pairs = {
        "true_negative": (empty, empty),
        "false_positive": (full, empty),
        "false_negative": (empty, full),
        "partial_overlap": (partial, full),
    }
    return {case_id: score_image(case_id, *masks)[0] for case_id, masks in mask_pairs.items()}


@pytest.fixture(scope="module")
def summary(rows_by_case):
    return summarize_scores(list(rows_by_case.values()), load_bundle_task(BUS))


@pytest.mark.parametrize(
    ("case_id", "dice", "hd95"), [("true_negative", 1, 0), ("false_positive", 0, 6), ("false_negative", 0, 6)]
)
def test_empty_masks_follow_the_empty_mask_rule(rows_by_case, case_id, dice, hd95):
    row = rows_by_case[case_id]
    assert (row["dice"], row["hd95"]) == (dice, hd95)


def test_means_exclude_cases_with_an_empty_label(summary):
    assert (summary["mean_dice"], summary["mean_jaccard"]) == (0.375, 0.3)


def test_false_alarm_rate_is_over_the_cases_with_an_empty_label(summary):
    assert summary["false_alarm_rate"] == 0.5


@pytest.mark.parametrize(
    ("key", "expected"), [("hd95_undefined", 1), ("thresholded_jaccard", 0), ("global_dice", 6 / 13)]
)
def test_the_region_summary_has_the_expected_value(summary, key, expected):
    assert summary["regions"]["lesion"][key] == expected
