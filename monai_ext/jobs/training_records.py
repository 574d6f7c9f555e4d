"""The properties of the training data that the model file and ``run.json`` store."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from monai_ext.cases.schemes import parse_scheme
from monai_ext.data.cache_entry import CacheEntry
from monai_ext.task import Task
from monai_ext.validation.input_profile import InputProfile
from monai_ext.validation.outliers import summarize_anatomy


def serialize_case_identity(entry: CacheEntry) -> str:
    """Return the properties of a case that must not change for its run to resume."""
    description = f"{entry.digest} {entry.label_digest} {entry.metadata['class_voxel_counts']}"
    return f"{description} SUV" if entry.is_suv_converted else description


def select_label_scheme(entries: Sequence[CacheEntry], task: Task) -> dict[str, str] | str:
    """Return the most common label scheme of ``entries``.

    Raises:
        InputError: if that scheme lacks a value for one of the task's classes, so that masks could not be saved.
    """
    scheme_counts = Counter(json.dumps(entry.case.label_scheme) for entry in entries)
    serialized_scheme, _ = scheme_counts.most_common(1)[0]
    scheme = json.loads(serialized_scheme)
    task.get_output_label_values(parse_scheme(scheme))
    return scheme


def list_label_choices(entries: Sequence[CacheEntry]) -> list[list[Any]]:
    """Return the distinct ``label_choice`` values of ``entries``, in order of first occurrence."""
    choices = [tuple(entry.case.label_choice) for entry in entries if entry.case.label_choice is not None]
    return [list(choice) for choice in dict.fromkeys(choices)]


def build_input_profile(entries: Sequence[CacheEntry], task: Task, preprocessing: Any) -> InputProfile:
    """Return the profile against which the trained model validates its input."""
    profile = InputProfile.from_cases([entry.metadata["image_statistics"] for entry in entries], task, preprocessing)
    profile.anatomy_ranges = summarize_anatomy([entry.metadata["anatomy"] for entry in entries])
    return profile
