"""Metrics that weight each lesion equally, whatever its size."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from monai_ext.metrics.masks import compute_dice_from_counts
from monai_ext.metrics.surfaces import SurfaceDistances

BRATS_HD95_PENALTY = 374.0
VOXEL_COUNT_EPSILON = 1e-6  # absorbs the rounding error of a size that was divided by the voxel volume


class _Components(NamedTuple):
    """Connected components. ``ids`` is 0 in the background, and runs from 1 to ``component_count``."""

    ids: np.ndarray
    component_count: int

    def count_voxels(self, mask: np.ndarray) -> np.ndarray:
        """Return each component's voxel count within ``mask``, which must lie inside the components."""
        if self.component_count < 2:
            return np.full(self.component_count, np.count_nonzero(mask))
        return np.bincount(self.ids[mask], minlength=self.component_count + 1)[1:]


class _LesionMatches(NamedTuple):
    """True lesions, merged where their dilations touch, and the predicted components that each dilation intersects."""

    lesion_ids: np.ndarray
    voxel_counts: np.ndarray
    overlap_counts: np.ndarray
    is_matched: np.ndarray  # (lesions, predicted components)


def _label_components(mask: np.ndarray) -> _Components:
    """Return the components of ``mask``, connected across faces, edges and corners."""
    return _Components(*ndimage.label(mask, np.ones((3,) * mask.ndim)))


def _dilate_along_axis(mask: np.ndarray, axis: int) -> np.ndarray:
    dilated = mask.copy()
    source = np.moveaxis(mask, axis, 0)
    destination = np.moveaxis(dilated, axis, 0)
    destination[1:] |= source[:-1]
    destination[:-1] |= source[1:]
    return dilated


def _dilate_mask(mask: np.ndarray, iteration_count: int) -> np.ndarray:
    """Dilate across faces and edges. Shifting arrays is many times faster than ``ndimage.binary_dilation``."""
    for _ in range(iteration_count):
        dilated_along_first_axis = _dilate_along_axis(mask, 0)
        dilated = _dilate_along_axis(dilated_along_first_axis, 1)
        if mask.ndim == 3:
            in_plane_face_neighbors = dilated_along_first_axis | _dilate_along_axis(mask, 1)
            dilated |= _dilate_along_axis(in_plane_face_neighbors, 2)
        mask = dilated
    return mask


class LesionComponents:
    """The connected components of a predicted and a true boolean mask.

    The metrics exclude lesions of at most ``min_lesion_voxels`` voxels.
    """

    def __init__(self, predicted: np.ndarray, true: np.ndarray, min_lesion_voxels: float) -> None:
        self.predicted_mask = predicted
        self.true_mask = true
        self.overlap_mask = predicted & true
        self.voxel_count_threshold = min_lesion_voxels + VOXEL_COUNT_EPSILON
        self.predicted_components = _label_components(predicted)
        self.true_components = _label_components(true)
        self.predicted_voxel_counts = self.predicted_components.count_voxels(predicted)
        self.predicted_overlap_counts = self.predicted_components.count_voxels(self.overlap_mask)
        self.true_voxel_counts = self.true_components.count_voxels(true)
        self.true_overlap_counts = self.true_components.count_voxels(self.overlap_mask)

    def compute_detection_metrics(self) -> dict[str, Any]:
        """Return the lesion F1 score and the lesion counts. Only the score applies the minimum size.

        A lesion is detected if it contains a predicted voxel. A predicted component that overlaps no lesion is a
        false positive.
        """
        is_included = self.true_voxel_counts > self.voxel_count_threshold
        is_false_positive = self.predicted_overlap_counts == 0
        included_count = int(is_included.sum())
        detected_count = int(np.count_nonzero(self.true_overlap_counts[is_included]))
        false_positive_count = int(np.sum(self.predicted_voxel_counts[is_false_positive] > self.voxel_count_threshold))

        has_only_excluded_lesions = is_included.size > 0 and included_count == 0
        f1_score = None
        if false_positive_count or not has_only_excluded_lesions:
            f1_score = compute_dice_from_counts(detected_count, detected_count + false_positive_count, included_count)
        return {
            "lesion_f1": f1_score,
            "lesions": len(self.true_voxel_counts),
            "lesions_detected": int(np.count_nonzero(self.true_overlap_counts)),
            "false_alarms": int(is_false_positive.sum()),
        }

    def _match_lesions(self, margin: int) -> _LesionMatches:
        true_count = self.true_components.component_count
        predicted_count = self.predicted_components.component_count
        if true_count == 1 and self.predicted_overlap_counts.all():  # the dilation cannot change the matches
            is_matched = np.ones((1, predicted_count), bool)
            return _LesionMatches(
                self.true_components.ids, self.true_voxel_counts, self.true_overlap_counts, is_matched
            )

        dilated = _dilate_mask(self.true_mask, margin)
        lesions = _label_components(dilated) if true_count > 1 else _Components(dilated.view(np.uint8), true_count)
        intersection = dilated & self.predicted_mask
        is_matched = np.zeros((lesions.component_count, predicted_count), bool)
        is_matched[lesions.ids[intersection] - 1, self.predicted_components.ids[intersection] - 1] = True
        voxel_counts = lesions.count_voxels(self.true_mask)
        overlap_counts = lesions.count_voxels(self.overlap_mask)
        return _LesionMatches(lesions.ids, voxel_counts, overlap_counts, is_matched)

    def _score_matched_lesions(
        self, matches: _LesionMatches, lesion_indices: np.ndarray, surfaces: SurfaceDistances
    ) -> list[tuple[float, float]]:
        """Return the Dice and the HD95 of each of ``lesion_indices`` against its matched components."""
        surface_component_indices = self.predicted_components.ids.ravel()[surfaces.predicted.flat_indices] - 1
        surface_lesion_indices = matches.lesion_ids.ravel()[surfaces.true.flat_indices] - 1
        scores = []
        for lesion_index in lesion_indices:
            is_matched = matches.is_matched[lesion_index]
            dice = compute_dice_from_counts(
                matches.overlap_counts[lesion_index],
                self.predicted_voxel_counts[is_matched].sum(),
                matches.voxel_counts[lesion_index],
            )
            hd95 = surfaces.compute_subset_hausdorff95(
                is_matched[surface_component_indices], surface_lesion_indices == lesion_index
            )
            scores.append((dice, hd95))
        return scores

    def compute_lesionwise_metrics(
        self, margin: int, surfaces: SurfaceDistances | None, miss_distance: float
    ) -> dict[str, float | None]:
        """Return BraTS 2023's Dice and HD95: means over lesions, where each unmatched component counts as a miss.

        ``surfaces`` is ``None`` if either mask is empty.
        """
        matches = self._match_lesions(margin)
        included_indices = np.flatnonzero(matches.voxel_counts > self.voxel_count_threshold)
        false_positive_count = np.count_nonzero(~matches.is_matched.any(0))
        has_only_excluded_lesions = matches.voxel_counts.size > 0 and included_indices.size == 0
        if has_only_excluded_lesions and not false_positive_count:
            # The challenge gives a Dice of 1 here, even if every lesion is missed.
            return {"lesionwise_dice": None, "lesionwise_hd95": None}

        has_match = matches.is_matched[included_indices].any(1)
        miss_count = false_positive_count + np.count_nonzero(~has_match)
        miss_scores = (0.0, max(miss_distance, BRATS_HD95_PENALTY))
        scores = [miss_scores] * miss_count
        if surfaces is not None:
            scores += self._score_matched_lesions(matches, included_indices[has_match], surfaces)
        if not scores:  # both masks are empty
            return {"lesionwise_dice": 1.0, "lesionwise_hd95": 0.0}
        mean_dice, mean_hd95 = np.mean(scores, 0).tolist()
        return {"lesionwise_dice": mean_dice, "lesionwise_hd95": mean_hd95}
