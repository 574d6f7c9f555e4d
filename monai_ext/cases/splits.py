"""Splitting cases into training, validation and test subsets, with each group of cases in one subset."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from monai_ext.cases.discovery import CaseList
from monai_ext.cases.duplicates import group_cases
from monai_ext.cases.grouping import list_group_members
from monai_ext.cases.patient_evidence import MIN_PATIENT_COUNT
from monai_ext.runtime.errors import InputError

SUBSET_NAMES = ("train", "validation", "test")
_ALL_FOLDS = "all"
_MAX_DISPLAYED_MEMBER_COUNT = 5

_Group = list[str]  # the sorted ids of cases that must be in the same subset


class MissingFoldError(InputError):
    """The requested fold does not exist."""


def _remove_groups(groups: Sequence[_Group], removed_groups: Sequence[_Group]) -> list[_Group]:
    removed_ids = {group[0] for group in removed_groups}
    return [group for group in groups if group[0] not in removed_ids]


def _select_predefined_groups(groups: Sequence[_Group], subsets: Mapping[str, str], subset_name: str) -> list[_Group]:
    """Return the ``groups`` with any case that ``subsets`` assigns to ``subset_name``."""
    return [group for group in groups if subset_name in map(subsets.get, group)]


@dataclass(frozen=True)
class Split:
    """Assigns groups of cases to folds of similar size. One fold is the test set; the validation set is from the rest.

    Args:
        fold: the index of the held-out fold, from 0, or ``"all"`` to hold out no test cases.
        folds: the number of folds.
        validation: the fraction of all cases to validate on. With 0, only predefined validation cases are used.
        seed: the seed of the assignment. It is independent of the training seed.
    """

    fold: int | str = 0
    folds: int = 5
    validation: float = 0.1
    seed: int = 0

    def __call__(
        self,
        groups: Mapping[str, str],
        folds: Mapping[str, int] | None = None,
        subsets: Mapping[str, str] | None = None,
    ) -> dict[str, list[str]]:
        """Split the case ids in ``groups``.

        If there are predefined test cases, the held-out fold is the validation set.

        Args:
            groups: the group of each case id.
            folds: the predefined fold of each case id, which replaces the generated folds.
            subsets: ``"test"`` or ``"validation"`` for each case id with a predefined subset. Its group follows it.

        Returns:
            The sorted case ids of ``"train"``, ``"validation"`` and ``"test"``.

        Raises:
            MissingFoldError: if ``fold`` is not among the generated folds.
            InputError: if there are too few groups, or the options conflict with ``folds`` or ``subsets``.
        """
        train_groups = self._shuffle_groups(groups)
        self._validate_group_count(train_groups)
        test_groups = _select_predefined_groups(train_groups, subsets or {}, "test")
        train_groups = _remove_groups(train_groups, test_groups)
        validation_groups = _select_predefined_groups(train_groups, subsets or {}, "validation")
        train_groups = _remove_groups(train_groups, validation_groups)
        self._validate_predefined_subsets(bool(test_groups), bool(validation_groups))

        if not (test_groups and validation_groups):
            held_out_groups = self._select_held_out_fold(train_groups, folds)
            train_groups = _remove_groups(train_groups, held_out_groups)
            if test_groups:
                validation_groups = held_out_groups
            else:
                test_groups = held_out_groups
        if self.validation and not validation_groups and len(train_groups) > 1:
            validation_groups = self._select_validation_groups(train_groups, case_count=len(groups))
            train_groups = _remove_groups(train_groups, validation_groups)
        if not train_groups or (self.validation and not validation_groups):
            raise InputError(f"Fold {self.fold} leaves too few cases to train and validate on. Choose another --fold.")

        groups_by_subset = zip(SUBSET_NAMES, (train_groups, validation_groups, test_groups))
        return {name: sorted(chain.from_iterable(subset_groups)) for name, subset_groups in groups_by_subset}

    def assign_cases(self, cases: CaseList, records: Sequence[Mapping[str, Any]]) -> dict[str, list[str]]:
        """Return the case ids of each subset, with patients and near-duplicates kept together.

        Args:
            cases: the cases, with any predefined folds and subsets.
            records: the identity record of each case, with its ``digest`` and ``signature``.
        """
        groups = group_cases(records, cases.task.duplicate_similarity)
        folds = {case.id: case.fold for case in cases if case.fold is not None}
        subsets = {case.id: case.subset for case in cases if case.subset is not None}
        return self(groups, folds, subsets)

    def _shuffle_groups(self, groups: Mapping[str, str]) -> list[_Group]:
        """Return the groups in a pseudorandom order that depends only on ``seed`` and their first case ids."""
        sorted_groups = dict(sorted(groups.items()))
        members = list_group_members(sorted_groups).values()
        return sorted(members, key=lambda group: hashlib.sha256(f"{self.seed}/{group[0]}".encode()).digest())

    def _validate_group_count(self, groups: Sequence[_Group]) -> None:
        min_group_count = MIN_PATIENT_COUNT - 1 if self.fold == _ALL_FOLDS else MIN_PATIENT_COUNT
        if len(groups) >= min_group_count:
            return
        example_ids = max(groups, key=len)[:_MAX_DISPLAYED_MEMBER_COUNT]
        raise InputError(
            f"Found {len(groups)} separate patients or images, but training, validation and testing need one each. "
            f"Visits, listed groups and near-duplicates count as one, such as: {', '.join(example_ids)}. "
            "Add cases, or correct --group_pattern or --task#duplicate_similarity. "
            "With two, --fold all holds out no test case."
        )

    def _validate_predefined_subsets(self, has_test_cases: bool, has_validation_cases: bool) -> None:
        if not has_test_cases or self.fold == _ALL_FOLDS:
            return
        if not has_validation_cases and not self.validation:
            raise InputError(
                "The dataset has predefined test cases, so the held-out fold would be the validation set. "
                "To train on all the other cases, pass --fold all with --validation 0."
            )
        if has_validation_cases and self.fold != 0:
            raise InputError(
                f"The dataset has predefined validation and test cases, so it has no folds. Remove --fold {self.fold}."
            )

    def _select_held_out_fold(self, groups: Sequence[_Group], folds: Mapping[str, int] | None) -> list[_Group]:
        if self.fold == _ALL_FOLDS:
            return []
        if folds:
            return self._select_predefined_fold(groups, folds)
        return self._select_generated_fold(groups)

    def _select_generated_fold(self, groups: Sequence[_Group]) -> list[_Group]:
        """Add each group, largest first, to the smallest fold. Return the groups of ``fold``."""
        fold_count = min(self.folds, len(groups))
        if self.fold not in range(fold_count):
            raise MissingFoldError(
                f"There is no fold {self.fold}. Set --fold to an integer from 0 to {fold_count - 1}, or to 'all'."
            )
        groups_per_fold: list[list[_Group]] = [[] for _ in range(fold_count)]
        case_counts = [0] * fold_count
        for group in sorted(groups, key=len, reverse=True):
            smallest_index = case_counts.index(min(case_counts))
            groups_per_fold[smallest_index].append(group)
            case_counts[smallest_index] += len(group)
        # Folds are numbered from the smallest, so that the default fold never removes one large group from training.
        smallest_first = sorted(range(fold_count), key=lambda index: case_counts[index])
        return groups_per_fold[smallest_first[int(self.fold)]]

    def _select_predefined_fold(self, groups: Sequence[_Group], folds: Mapping[str, int]) -> list[_Group]:
        if self.fold not in folds.values():
            fold_indices = sorted(set(folds.values()))
            raise InputError(f"The data list has folds {fold_indices}, but --fold is {self.fold}. Choose one of them.")
        divided_groups = [group for group in groups if len(set(map(folds.get, group))) > 1]
        if divided_groups:
            group_list = "; ".join(", ".join(group) for group in divided_groups)
            raise InputError(
                f"The data list puts one patient, or near-duplicates of one image, in different folds: {group_list}. "
                "Assign each of these groups to one fold."
            )
        return [group for group in groups if folds.get(group[0]) == self.fold]

    def _select_validation_groups(self, groups: Sequence[_Group], case_count: int) -> list[_Group]:
        """Return the first groups that fit in the ``validation`` fraction of ``case_count``, or else the smallest."""
        remaining_count = max(1, round(self.validation * case_count))
        max_group_count = len(groups) - 1  # one must remain for training
        validation_groups: list[_Group] = []
        for group in groups:
            if len(group) <= remaining_count and len(validation_groups) < max_group_count:
                validation_groups.append(group)
                remaining_count -= len(group)
        return validation_groups or [min(groups, key=len)]
