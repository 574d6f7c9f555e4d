"""Selecting the confidence threshold of one region's components, from predictions and their labels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from monai_ext.metrics import compute_dice_from_counts, compute_region_mask, merge_boxes
from monai_ext.task import Task
from monai_ext.transforms.components import (
    ConnectedComponents,
    VoxelConfidences,
    compute_required_confidence,
    find_padded_region_boxes,
)

# A prior threshold is a fraction of the distance from 0.5 to the confidence of the model's median true component.
LARGE_COMPONENT_FRACTION = 0.47  # for a large component
NO_FALSE_POSITIVE_FRACTION = 0.2  # for a large component, if the model was observed to predict no false component
MAX_MEDIAN_COMPONENT_FRACTION = 0.6  # the maximum for a component with the size of the median true component

CANDIDATE_THRESHOLDS = (0.0, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9)
MIN_CALIBRATION_CASE_COUNT = 3
MIN_SCORE_GAIN = 0.01
STANDARD_ERROR_COUNT = 3


@dataclass
class RegionComponentStatistics:
    """The predicted components of one region in one case, and their overlap with its label.

    Attributes:
        component_sizes: each component's voxel count.
        small_size_weights: the weight by which each component's small size raises its required confidence.
        confidences: each component's confidence.
        overlap_voxel_counts: the number of each component's voxels that are in the label.
        component_lesion_pairs: ``(2, pairs)``: the index of a component and the id of a lesion that overlap.
        true_voxel_count: the label's voxel count.
        lesion_count: the number of the label's connected components.
    """

    component_sizes: np.ndarray
    small_size_weights: np.ndarray
    confidences: np.ndarray
    overlap_voxel_counts: np.ndarray
    component_lesion_pairs: np.ndarray
    true_voxel_count: int
    lesion_count: int

    @property
    def has_false_positive(self) -> bool:
        """Whether a component has no overlap with the label."""
        return bool((self.overlap_voxel_counts == 0).any())

    def compute_score(self, threshold: float) -> float:
        """Return the mean of the Dice and the lesion F1 that ``threshold`` would give."""
        is_kept = self.confidences >= compute_required_confidence(threshold, self.small_size_weights)
        component_indices, lesion_ids = self.component_lesion_pairs
        detected_count = len(set(lesion_ids[is_kept[component_indices]]))
        false_positive_count = int(np.count_nonzero(is_kept & (self.overlap_voxel_counts == 0)))
        voxel_dice = compute_dice_from_counts(
            self.overlap_voxel_counts[is_kept].sum(), self.component_sizes[is_kept].sum(), self.true_voxel_count
        )
        lesion_f1 = compute_dice_from_counts(detected_count, detected_count + false_positive_count, self.lesion_count)
        return (voxel_dice + lesion_f1) / 2


def _observe_region(
    components: ConnectedComponents, true_mask: np.ndarray, confidences: VoxelConfidences
) -> RegionComponentStatistics:
    lesion_ids, lesion_count = ndimage.label(true_mask, np.ones((3, 3, 3)))
    is_overlap = true_mask & (components.ids > 0)
    component_indices = components.ids[is_overlap].astype(int) - 1
    pair_codes = np.unique(component_indices * (lesion_count + 1) + lesion_ids[is_overlap])
    return RegionComponentStatistics(
        component_sizes=components.sizes,
        small_size_weights=confidences.compute_size_weights(components.sizes),
        confidences=np.asarray(components.confidences),
        overlap_voxel_counts=components.sum_values(true_mask),
        component_lesion_pairs=np.array(np.divmod(pair_codes, lesion_count + 1)),
        true_voxel_count=int(np.count_nonzero(true_mask)),
        lesion_count=lesion_count,
    )


def compute_region_component_statistics(
    predicted_classes: np.ndarray, true_classes: np.ndarray, confidences: VoxelConfidences, task: Task
) -> dict[str, RegionComponentStatistics]:
    """Return an observation for each region that may occur in ``predicted_classes``."""
    true_boxes = find_padded_region_boxes(true_classes, task)
    observations = {}
    for region, predicted_box in find_padded_region_boxes(predicted_classes, task).items():
        box = merge_boxes([predicted_box, true_boxes.get(region, predicted_box)])
        predicted_mask = compute_region_mask(predicted_classes[box], task.regions[region])
        true_mask = compute_region_mask(true_classes[box], task.regions[region])
        components = ConnectedComponents(predicted_mask, box, confidences.probabilities_by_region[region])
        observations[region] = _observe_region(components, true_mask, confidences)
    return observations


def compute_prior_threshold(
    observations: Sequence[RegionComponentStatistics], large_fraction: float = LARGE_COMPONENT_FRACTION
) -> float:
    """Return a threshold relative to each case's component with the largest overlap, or 0 if none overlaps.

    A fixed threshold would not work, since a briefly trained model has low confidence even in its true components.
    """
    true_components = []
    for observation in observations:
        if observation.overlap_voxel_counts.any():
            index = observation.overlap_voxel_counts.argmax()
            true_components.append((observation.confidences[index], observation.small_size_weights[index]))
    if not true_components:
        return 0.0
    median_confidence, median_size_weight = np.median(true_components, 0).tolist()
    fraction = min(large_fraction, MAX_MEDIAN_COMPONENT_FRACTION / (1 + median_size_weight))
    return round(0.5 + fraction * (median_confidence - 0.5), 3)


def select_confidence_threshold(observations: Sequence[RegionComponentStatistics], prior: float) -> float:
    """Return ``prior``, unless another threshold is significantly better on the validation cases' ``observations``."""
    if len(observations) < MIN_CALIBRATION_CASE_COUNT:
        return prior
    thresholds = [prior, *CANDIDATE_THRESHOLDS]
    scores = np.empty((len(observations), len(thresholds)))
    for case_index, observation in enumerate(observations):
        scores[case_index] = [observation.compute_score(threshold) for threshold in thresholds]
    gains = scores - scores[:, :1]
    gain_lower_bounds = gains.mean(0) - STANDARD_ERROR_COUNT * gains.std(0, ddof=1) / math.sqrt(len(gains))
    if gain_lower_bounds.max() > MIN_SCORE_GAIN:
        return thresholds[int(gain_lower_bounds.argmax())]
    return prior
