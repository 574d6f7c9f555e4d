"""Validated, cached cases and their split, all computed on first use."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch.utils.data import Dataset

from monai_ext.cases.discovery import CaseList, LazyCaseList
from monai_ext.cases.splits import Split
from monai_ext.data.cache import SliceCache
from monai_ext.data.cache_entry import CacheEntry
from monai_ext.io.case import Case
from monai_ext.runtime.console import get_logger
from monai_ext.runtime.errors import InputError, format_truncated_list, raise_input_errors
from monai_ext.task import Task
from monai_ext.validation.input_profile import find_outlier_cases

logger = get_logger(__name__)

FALLBACK_VALIDATION_CASE_COUNT = 3


def collect_entry_warnings(entries: Sequence[CacheEntry]) -> list[str]:
    """Return the distinct warnings from discovering and reading the cases, in order."""
    warnings: list[str] = []
    for entry in entries:
        warnings += entry.case.warnings
        warnings += entry.metadata["warnings"]
    return list(dict.fromkeys(warnings))


def find_outlier_entries(
    entries: Sequence[CacheEntry], task: Task, cache: SliceCache
) -> tuple[dict[str, str], list[str]]:
    """Return the reason for each outlier by case id, and a warning if only some cases have a placeholder header."""
    statistics_by_id = {entry.case.id: entry.metadata["image_statistics"] for entry in entries}
    placeholder_ids = [case_id for case_id, statistics in statistics_by_id.items() if statistics.get("placeholder")]
    warnings = []
    if 0 < len(placeholder_ids) < len(statistics_by_id):
        warnings.append(
            "These cases have a placeholder header, so their voxel size may be wrong (see --geometry): "
            f"{format_truncated_list(placeholder_ids)}."
        )
    return find_outlier_cases(statistics_by_id, task, cache.preprocessing), warnings


def _get_valid_entries(cache: SliceCache, cases: Sequence[Case]) -> list[CacheEntry]:
    """Return the entries of ``cases``, or raise one ``InputError`` that lists every invalid case."""
    entries, errors = cache.get_or_build_entries(cases)
    raise_input_errors(errors, "The data has errors. Nothing was trained.")
    return entries


class SplitDataset:
    """All cases of a run, split so that no patient and no group of near-duplicates spans two subsets.

    Args:
        cases: the cases to split.
        cache: preprocesses them, which yields the hashes that identify near-duplicates.
        split: assigns them to subsets.
    """

    def __init__(self, cases: CaseList, cache: SliceCache, split: Split) -> None:
        self.cases = cases
        self.cache = cache
        self.split = split

    @cached_property
    def entries(self) -> list[CacheEntry]:
        """The cache entry of each case. It raises ``InputError`` if a case or the grouping by patient is invalid."""
        if self.cases.patient_grouping.ambiguity_message:
            raise InputError(self.cases.patient_grouping.ambiguity_message)
        return _get_valid_entries(self.cache, self.cases)

    @cached_property
    def case_ids_by_subset(self) -> dict[str, list[str]]:
        """The case ids under ``train``, ``validation`` and ``test``."""
        for warning in collect_entry_warnings(self.entries):
            logger.warning(warning)
        logger.info(f"Patients: {self.cases.patient_grouping.summary}.")
        return self.split.assign_cases(self.cases, [entry.get_identity_record() for entry in self.entries])

    def get_subset(self, name: str) -> CaseSubset:
        """Return the lazy list of the cases in ``"train"``, ``"validation"`` or ``"test"``."""
        return CaseSubset(self, name)


class CaseSubset(LazyCaseList):
    """The cases in one subset of a split. An empty validation subset takes a few training cases, for the curves."""

    def __init__(self, split_dataset: SplitDataset, subset_name: str) -> None:
        self.split_dataset = split_dataset
        self.subset_name = subset_name

    @cached_property
    def items(self) -> list[Case]:
        case_ids_by_subset = self.split_dataset.case_ids_by_subset
        case_ids = set(case_ids_by_subset[self.subset_name])
        if not case_ids and self.subset_name == "validation":
            case_ids = set(case_ids_by_subset["train"][:FALLBACK_VALIDATION_CASE_COUNT])
        return [case for case in self.split_dataset.cases if case.id in case_ids]


class SliceDataset(Dataset):
    """Preprocessed cases, from the cache.

    Args:
        data: a ``CaseList``, a subset of a ``SplitDataset``, or a list of ``{"image": ..., "label": ...}``.
        task: the channels and classes of the cases.
        cache: preprocesses and stores them.
        labels: for a list of dictionaries, the meaning of the label values, as ``--labels`` gives it.
    """

    def __init__(self, data: Sequence[Any], task: Task, cache: SliceCache, labels: Any = None) -> None:
        self.data = data if isinstance(data, LazyCaseList) else CaseList(task, datalist=data, labels=labels)
        self.task = task
        self.cache = cache

    @cached_property
    def entries(self) -> list[CacheEntry]:
        """The cache entry of each case. It raises ``InputError`` if a case is invalid."""
        return _get_valid_entries(self.cache, self.data)

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        """Return one case's float16 ``image`` and uint8 ``label`` on the working grid, as ``(C, X, Y, Z)``."""
        arrays = self.entries[index].open_memory_maps()
        return {
            "image": torch.tensor(arrays.image).permute(1, 2, 3, 0),
            "label": torch.tensor(arrays.label).permute(1, 2, 3, 0),
        }
