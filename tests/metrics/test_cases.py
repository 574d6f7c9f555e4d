"""The metrics of one case, against implementations that share no code with them."""

from typing import NamedTuple

import numpy as np
import pytest
import surface_distance
from monai.metrics import compute_surface_dice
from scipy.ndimage import gaussian_filter

from monai_ext.io.grid import Grid
from monai_ext.metrics import score_case, score_region
from monai_ext.task import Task
from tests.metrics.helpers import compute_monai_hd95, convert_to_batch, parametrize_grids, score_boxes
from tests.support import AFFINE

CT_TASK = Task("ct", ["ct"], ["lesion"])


class ScoredMasks(NamedTuple):
    """Two overlapping random masks, without the Z axis in 2D, and their scores."""

    predicted: np.ndarray
    true: np.ndarray
    spacing: tuple[float, ...]
    scores: dict


def score_random_masks(seed, shape, spacing):
    noise = np.random.default_rng(seed).normal(size=(2, *shape))
    fields = gaussian_filter(noise, (0, 4, 4, 4))
    predicted = fields[0] + 0.4 * fields[1] > fields.std()
    true = fields[0] > fields.std()
    is_2d = shape[2] == 1
    scores = score_region(predicted, true, spacing, is_2d, miss_distance=0)
    return ScoredMasks(predicted.squeeze(), true.squeeze(), spacing[:2] if is_2d else spacing, scores)


@pytest.mark.parametrize("seed", range(3))
@parametrize_grids
class TestRandomMasks:
    def test_surface_metrics_match_monai(self, seed, shape, spacing):
        predicted, true, spacing, scores = score_random_masks(seed, shape, spacing)
        surface_dice = compute_surface_dice(
            convert_to_batch(predicted), convert_to_batch(true), [2], include_background=True, spacing=spacing
        )
        assert scores["hd95"] == pytest.approx(compute_monai_hd95(predicted, true, spacing), rel=1e-5)
        assert scores["nsd"] == pytest.approx(surface_dice.item(), rel=1e-5)

    def test_surface_metrics_approximate_the_surface_distance_package(self, seed, shape, spacing):
        predicted, true, spacing, scores = score_random_masks(seed, shape, spacing)
        # That package weights surface elements by area, so it agrees only to about a voxel.
        distances = surface_distance.compute_surface_distances(true, predicted, spacing)
        expected_hd95 = surface_distance.compute_robust_hausdorff(distances, 95)
        expected_surface_dice = surface_distance.compute_surface_dice_at_tolerance(distances, 2)
        assert scores["hd95"] == pytest.approx(expected_hd95, abs=max(spacing), rel=0.15)
        assert scores["nsd"] == pytest.approx(expected_surface_dice, abs=0.06)

    def test_dice_matches_the_surface_distance_package(self, seed, shape, spacing):
        predicted, true, _, scores = score_random_masks(seed, shape, spacing)
        assert scores["dice"] == pytest.approx(surface_distance.compute_dice_coefficient(true, predicted))

    def test_volume_error_is_relative_to_the_larger_mask(self, seed, shape, spacing):
        predicted, true, _, scores = score_random_masks(seed, shape, spacing)
        smaller_count, larger_count = sorted([predicted.sum(), true.sum()])
        assert scores["volume_error"] == pytest.approx(1 - smaller_count / larger_count)


def test_cropping_each_of_many_regions_keeps_its_scores():
    task = Task("ct", ["ct"], [str(class_index) for class_index in range(20)], softmax=True)
    coarse_label = np.random.default_rng(0).integers(0, 18, (4, 3, 2))
    true = np.kron(coarse_label, np.ones((5, 5, 5))).astype(np.uint8)
    predicted = np.roll(true + (true == 17), 2, 0)
    rows = score_case("", predicted, true, Grid(true.shape, AFFINE), task)
    for class_index, row in enumerate(rows, 1):
        expected = score_region(predicted == class_index, true == class_index, (1, 1, 4), False, miss_distance=48)
        assert expected.items() <= row.items()


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("precision", 0.5),
        ("recall", 0.4),
        ("true_size", 1.0),
        ("lesions", 2),
        ("lesions_detected", 1),
        ("false_alarms", 1),
    ],
)
def test_two_pairs_of_slabs_have_the_expected_score(key, expected):
    predicted, true = np.zeros((2, 20, 5, 5), bool)
    true[[0, 1, 2, 3, 8]] = True
    predicted[[2, 3, 4, 15]] = True
    assert score_region(predicted, true, (2, 2, 2), False, miss_distance=0)[key] == pytest.approx(expected)


@pytest.mark.parametrize("spacing", [0.02, 1.5, 4])
def test_auto_options_penalize_a_distant_prediction_at_any_spacing(spacing):
    row = score_boxes(CT_TASK, spacing, np.s_[2:4, 2:4, 2:4], np.s_[12:14, 12:14, 12:14])
    assert (row["nsd"], row["lesionwise_dice"], row["lesion_f1"]) == (0, 0, 0)


@pytest.mark.parametrize("spacing", [0.02, 1.5, 4])
def test_auto_tolerance_accepts_a_shift_of_one_voxel_at_any_spacing(spacing):
    assert score_boxes(CT_TASK, spacing, np.s_[2:8, 2:8, 2:8], np.s_[3:9, 2:8, 2:8])["nsd"] == 1
