import numpy as np
import pytest

from monai_ext.jobs.threshold_selection import (
    RegionComponentStatistics,
    compute_prior_threshold,
    select_confidence_threshold,
)


def make_observation(true_confidence, false_confidence, small_size_weight=0.0):
    """Return a case with one true and one false component, of 100 voxels each."""
    return RegionComponentStatistics(
        component_sizes=np.array([100, 100]),
        small_size_weights=np.full(2, small_size_weight),
        confidences=np.array([true_confidence, false_confidence]),
        overlap_voxel_counts=np.array([100, 0]),
        component_lesion_pairs=np.array([[0], [1]]),
        true_voxel_count=100,
        lesion_count=1,
    )


@pytest.mark.parametrize("confidence", [0.55, 0.7, 0.99])
@pytest.mark.parametrize("small_size_weight", [0.0, 1.0])
def test_the_prior_keeps_a_typical_true_component(confidence, small_size_weight):
    observation = make_observation(confidence, 0.501, small_size_weight)
    assert observation.compute_score(compute_prior_threshold([observation])) == 1


def test_consistent_validation_cases_change_the_threshold():
    observations = [make_observation(0.99, 0.82 + index / 1000) for index in range(4)]
    assert select_confidence_threshold(observations, prior=0.7) == 0.85


def test_one_outlier_does_not_change_the_threshold():
    observations = [make_observation(0.99, 0.82)] + [make_observation(0.99, 0.6)] * 5
    assert select_confidence_threshold(observations, prior=0.7) == 0.7
