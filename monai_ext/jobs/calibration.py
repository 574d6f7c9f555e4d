"""Calibrating the confidence that a trained model's connected components need in order to be kept."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from monai_ext.data.cache_entry import CacheEntry
from monai_ext.engines.predictor import CaseData, Predictor
from monai_ext.io.case import Case
from monai_ext.jobs.compression import compress_array, decompress_array
from monai_ext.jobs.threshold_selection import (
    LARGE_COMPONENT_FRACTION,
    MIN_CALIBRATION_CASE_COUNT,
    NO_FALSE_POSITIVE_FRACTION,
    RegionComponentStatistics,
    compute_prior_threshold,
    compute_region_component_statistics,
    select_confidence_threshold,
)
from monai_ext.options import AUTO
from monai_ext.store.model_config import ModelConfig, find_postprocessing_configs
from monai_ext.task import Task
from monai_ext.transforms import ToConfidentMaskd
from monai_ext.transforms.components import RemovedComponent, VoxelConfidences, remove_low_confidence_components

# The number of training cases to observe if the validation cases are not sufficient.
FALLBACK_2D_CASE_COUNT = 30
FALLBACK_3D_CASE_COUNT = 3


class _CompressedConfidences(NamedTuple):
    """``VoxelConfidences`` in compressed form. Regions that share an array share its compressed data too."""

    data_by_region: dict[str, bytes]
    small_component_size: float

    @classmethod
    def from_confidences(cls, confidences: VoxelConfidences) -> _CompressedConfidences:
        data_by_address: dict[int, bytes] = {}
        data_by_region = {}
        for region, probabilities in confidences.probabilities_by_region.items():
            address = probabilities.ctypes.data
            if address not in data_by_address:
                data_by_address[address] = compress_array(probabilities)
            data_by_region[region] = data_by_address[address]
        return cls(data_by_region, confidences.small_component_size)

    def to_confidences(self, shape: tuple[int, ...]) -> VoxelConfidences:
        arrays_by_data = {data: decompress_array(data, shape) for data in set(self.data_by_region.values())}
        probabilities_by_region = {region: arrays_by_data[data] for region, data in self.data_by_region.items()}
        return VoxelConfidences(probabilities_by_region, self.small_component_size)


class ConfidenceCalibrator:
    """Observes unfiltered predictions, then replaces a ``min_confidence`` of ``"auto"`` in ``model_config``."""

    def __init__(self, predictor: Predictor, task: Task, model_config: ModelConfig) -> None:
        self.predictor = predictor
        self.task = task
        filter_configs = find_postprocessing_configs(model_config, ToConfidentMaskd.__name__)
        uncalibrated_configs = [config for config in filter_configs if config.get("min_confidence", AUTO) == AUTO]
        self._filter_config = uncalibrated_configs[0] if uncalibrated_configs else None
        self._observations_by_case: dict[str, dict[str, RegionComponentStatistics]] = {}
        self._confidences_by_case: dict[str, _CompressedConfidences] = {}
        self._thresholds: list[float] = []

    def _add_observations(self, data: CaseData) -> None:
        self._observations_by_case[data["id"]] = compute_region_component_statistics(
            data["classes"], data["original_label"], data["voxel_confidences"], self.task
        )

    def record_prediction(self, data: CaseData) -> CaseData:
        """Observe a predicted case that has a label, and keep its confidences for ``remove_components``."""
        if self._filter_config is not None and "voxel_confidences" in data:
            self._add_observations(data)
            self._confidences_by_case[data["id"]] = _CompressedConfidences.from_confidences(data["voxel_confidences"])
        return data

    def _observe_training_cases(self, training_entries: Sequence[CacheEntry]) -> None:
        def observe_case(case: Case) -> CaseData:
            data = self.predictor.predict_case(self.predictor.load_case(case))
            self._add_observations(data)
            return data

        foreground_cases = [entry.case for entry in training_entries if entry.has_foreground]
        case_count = FALLBACK_2D_CASE_COUNT if self.task.is_2d else FALLBACK_3D_CASE_COUNT
        self.predictor.process_cases(foreground_cases[:case_count], observe_case, "Measuring confidence")

    def _list_observations(self, region: str, case_ids: Sequence[str]) -> list[RegionComponentStatistics]:
        case_observations = [self._observations_by_case[case_id] for case_id in sorted(case_ids)]
        return [observations[region] for observations in case_observations if region in observations]

    def _has_false_positive(self) -> bool:
        for observations in self._observations_by_case.values():
            if any(observation.has_false_positive for observation in observations.values()):
                return True
        return False

    def _compute_priors(self) -> list[float]:
        """Return each region's prior threshold, from all observed cases."""
        case_ids = list(self._observations_by_case)
        fraction = LARGE_COMPONENT_FRACTION if self._has_false_positive() else NO_FALSE_POSITIVE_FRACTION
        return [
            compute_prior_threshold(self._list_observations(region, case_ids), fraction) for region in self.task.regions
        ]

    def calibrate_thresholds(
        self, training_entries: Sequence[CacheEntry], has_validation: bool
    ) -> dict[str, float] | None:
        """Store each region's threshold in the model config. Only validation cases can move one from its prior.

        Returns:
            The thresholds by region, or ``None`` if there is nothing to calibrate.
        """
        if self._filter_config is None or not self._observations_by_case:
            return None
        validation_ids = list(self._observations_by_case) if has_validation else []
        if len(validation_ids) < MIN_CALIBRATION_CASE_COUNT or not any(self._compute_priors()):
            self._observe_training_cases(training_entries)
        for region, prior in zip(self.task.regions, self._compute_priors()):
            validation_observations = self._list_observations(region, validation_ids)
            self._thresholds.append(select_confidence_threshold(validation_observations, prior))
        self._filter_config["min_confidence"] = self._thresholds
        return dict(zip(self.task.regions, self._thresholds))

    def remove_components(self, case_id: str, classes: np.ndarray) -> list[RemovedComponent]:
        """Apply the thresholds to the ``classes`` of a recorded case, in place, and return the removed components."""
        if not self._thresholds:
            return []
        confidences = self._confidences_by_case[case_id].to_confidences(classes.shape)
        return remove_low_confidence_components(classes, confidences, self._thresholds, self.task)
