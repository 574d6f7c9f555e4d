"""Predicting each case with the members of an ensemble for which it is held out."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

from monai.transforms import Compose

from monai_ext.engines.predictor import CaseData, Predictor
from monai_ext.inferers import EnsembleInferer
from monai_ext.io.case import Case
from monai_ext.networks import Ensemble
from monai_ext.reports.paths import get_distinct_path_suffixes
from monai_ext.store import ModelLoader
from monai_ext.store.ensembles import compute_ensemble_min_confidence, compute_median_component_ratio
from monai_ext.store.leakage import LeakageDetector
from monai_ext.store.model_file import MODEL_FILENAME, ModelRecord
from monai_ext.task import Task
from monai_ext.transforms import RemoveSmallComponentsd, ToOriginalGridd
from monai_ext.transforms.pipelines import list_transforms


class OutOfFoldSelector:
    """Tracks the members for which each case is held out. A single model is an ensemble of one."""

    def __init__(self, predictor: Predictor, model_loader: ModelLoader, task: Task, cases: Sequence[Case]) -> None:
        self.predictor = predictor
        self.model_loader = model_loader
        self.task = task
        self.leakage_detectors = [
            LeakageDetector([member], task.duplicate_similarity, cases) for member in model_loader.members
        ]
        self.has_all_training_cases = all(detector.has_all_training_cases for detector in self.leakage_detectors)
        member_paths = [path.parent if path.name == MODEL_FILENAME else path for path in model_loader.paths]
        self.member_names = get_distinct_path_suffixes(member_paths)
        self._member_indices_by_case: dict[str, list[int]] = {}

    def _exclude_members(self, case_id: str, find_match: Callable[[LeakageDetector], str | None]) -> str | None:
        """Exclude the members for which ``find_match`` gives a reason. Return the first reason if none remains."""
        member_indices = self._member_indices_by_case.get(case_id, range(len(self.leakage_detectors)))
        reasons = {index: find_match(self.leakage_detectors[index]) for index in member_indices}
        remaining_indices = [index for index, reason in reasons.items() if not reason]
        self._member_indices_by_case[case_id] = remaining_indices
        return None if remaining_indices else next(iter(reasons.values()))

    def match_by_identity(self, case: Case) -> str | None:
        """Return why ``case`` is held out for no member, given its digest, patient and group, or ``None``."""
        return self._exclude_members(case.id, lambda detector: detector.match_by_identity(case))

    def match_by_perceptual_hash(self, data: CaseData) -> str | None:
        """Return why a loaded case is held out for no remaining member, given its image, or ``None``."""
        return self._exclude_members(data["id"], lambda detector: detector.match_by_perceptual_hash(data))

    def has_id_collision(self, case: Case) -> bool:
        return any(detector.has_id_collision(case) for detector in self.leakage_detectors)

    def get_member_names(self, case_id: str) -> list[str]:
        """Return the names of the members for which the case is held out."""
        return [self.member_names[index] for index in self._member_indices_by_case[case_id]]

    def get_predictor(self, data: CaseData) -> Predictor:
        """Return a predictor that shares the ensemble's networks, but runs only those for which a case is held out."""
        member_indices = self._member_indices_by_case[data["id"]]
        if len(member_indices) == len(self.leakage_detectors):
            return self.predictor
        predictor: Any = copy.copy(self.predictor)
        networks = [predictor.network.networks[index] for index in member_indices]
        predictor.network = Ensemble(networks, self.task.softmax, self.model_loader.ensemble_method).eval()
        if isinstance(predictor.inferer, EnsembleInferer):
            predictor.inferer = EnsembleInferer([predictor.inferer.inferers[index] for index in member_indices])
        members = [self.model_loader.members[index] for index in member_indices]
        transforms = list_transforms(predictor.postprocessing)
        predictor.postprocessing = Compose([self._adapt_transform(transform, members) for transform in transforms])
        return predictor

    def _adapt_transform(self, transform: Any, members: Sequence[ModelRecord]) -> Any:
        """Return ``transform`` with the thresholds of ``members``, since the others may have tuned theirs on the case.

        A threshold that differs from the whole ensemble's was set by the user, and stays.
        """
        if isinstance(transform, RemoveSmallComponentsd) and transform.share == self.model_loader.min_component_ratio:
            return RemoveSmallComponentsd(compute_median_component_ratio(members), self.task)
        if isinstance(transform, ToOriginalGridd):
            ensemble_transform = self._copy_with_min_confidence(transform, self.model_loader.members)
            if transform.min_confidence == ensemble_transform.min_confidence:
                return self._copy_with_min_confidence(transform, members)
        return transform

    def _copy_with_min_confidence(self, transform: ToOriginalGridd, members: Sequence[ModelRecord]) -> ToOriginalGridd:
        class_name = type(transform).__name__
        min_confidence = compute_ensemble_min_confidence(members, self.model_loader.ensemble_method, class_name)
        transform_copy = copy.copy(transform)
        transform_copy.set_min_confidence(min_confidence)
        return transform_copy
