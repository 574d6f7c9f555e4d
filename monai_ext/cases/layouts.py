"""Detecting a case's dataset layout and label scheme from names and ``dataset.json``, never from label values."""

from __future__ import annotations

import re
from pathlib import Path

from monai_ext.cases.dataset_json import DatasetJson
from monai_ext.cases.public_datasets import detect_scheme_name
from monai_ext.cases.schemes import LABEL_SCHEMES
from monai_ext.io.case import Case
from monai_ext.runtime.errors import InputError
from monai_ext.task import Task

# Models store layout names in ``label_choices``, so they must not change.
_LAYOUT_NAMES_BY_ID_PATTERN = {r"isic_\d+.*": "ISIC", r"(benign|malignant|normal) \(\d+\)": "BUSI"}


def _detect_layout_name(case_id: str, path: Path) -> str:
    for pattern, layout_name in _LAYOUT_NAMES_BY_ID_PATTERN.items():
        if re.fullmatch(pattern, case_id, re.IGNORECASE):
            return layout_name
    return "Dataset B" if path.parent.name == "original" else "plain"


def assign_layout_and_scheme(case: Case, path: Path, task: Task, dataset_json: DatasetJson | None) -> None:
    """Set ``case.layout``, and ``case.label_scheme`` if ``dataset_json``, ``path`` or the task determines it."""
    if dataset_json:
        case.layout = dataset_json.layout
        case.label_scheme = dataset_json.label_scheme
        return
    case.layout = _detect_layout_name(case.id, path)
    try:
        scheme_name = None if task.is_2d else detect_scheme_name(case.id, path)
    except InputError as error:
        case.scheme_error = str(error)
        return
    if not scheme_name and any(re.search(r"_t1ce\.nii", str(image_path), re.IGNORECASE) for image_path in case.image):
        scheme_name = "brats2021"  # only the editions up to 2021 use that suffix

    are_classes_values = all(map(str.isdecimal, task.classes))
    are_classes_colors = all(re.fullmatch("#[0-9a-f]{6}", name) for name in task.classes)
    if scheme_name and not are_classes_values:
        case.layout = scheme_name
        case.label_scheme = LABEL_SCHEMES[scheme_name]
    elif are_classes_values and task.classes not in (["1"], ["255"]):
        case.label_scheme = {int(name): name for name in task.classes}
    elif are_classes_colors:
        case.label_mapping = {name: name for name in task.classes}
    elif len(task.classes) == 1:
        case.label_scheme = LABEL_SCHEMES["binary"]
