"""The task by which ``score`` reads and scores masks: a bundle's, or the one that is detected from the labels."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from monai_ext.cases.dataset_json import DatasetJsonFinder
from monai_ext.cases.file_listing import list_image_files
from monai_ext.commands.score_inputs import find_labeled_cases
from monai_ext.config import load_bundle_config, resolve_config
from monai_ext.config.locations import list_training_config_files
from monai_ext.io.case import Case
from monai_ext.io.case_reader import get_case_paths
from monai_ext.io.file_types import is_image_2d_file
from monai_ext.options import AUTO
from monai_ext.planning.channel_detection import DEFAULT_CHANNEL_NAME, find_channels
from monai_ext.planning.class_detection import find_classes
from monai_ext.runtime.errors import InputError, unwrap_input_errors
from monai_ext.store.config_escaping import escape_config_value
from monai_ext.task import Task, canonicalize_name

_SINGLE_LESION_LAYOUTS = ("BUSI", "Dataset B", "ISIC")
_BRATS_BUNDLE = "brats_mgf"


def _load_training_config(bundle: str, overlays: Sequence[str] = ()) -> ConfigParser:
    """Return a bundle's training config, in which nothing has been planned."""
    bundle_config = load_bundle_config(bundle, list_training_config_files(bundle, overlays))
    return ConfigParser(resolve_config(bundle_config, {}))


def _detect_channels(labels_path: Path, datalist: str | None) -> tuple[bool, list[str]]:
    """Return whether the data is 2D, and its channel names. Masks without images get one placeholder channel."""
    with suppress(InputError):
        is_2d, channel_names, _ = find_channels({"dataset_dir": labels_path, "datalist": datalist})
        return is_2d, channel_names
    mask_paths = list_image_files(labels_path) if labels_path.is_dir() else [labels_path]
    return all(map(is_image_2d_file, mask_paths)), [DEFAULT_CHANNEL_NAME]


def _detect_classes(cases: Sequence[Case], has_label_option: bool) -> dict[str, Any]:
    """Return the ``classes`` and ``regions`` that ``auto_seg`` detects, or those of a benchmark that has them."""
    if not has_label_option and all(case.layout in _SINGLE_LESION_LAYOUTS for case in cases):
        return {"classes": ["lesion"], "regions": None}
    dataset_json = DatasetJsonFinder().find_for_path(get_case_paths(cases[0], "label")[0])
    class_names, regions, _ = find_classes(cases, dataset_json, skip_plausibility_checks=has_label_option)
    # A dataset.json may give BraTS's three classes other names, and need not declare the challenge's regions.
    brats_config = _load_training_config(_BRATS_BUNDLE)
    brats_task = brats_config.get_parsed_content("task")
    brats_indices = sorted(brats_task.get_class_index(name) or 0 for name in class_names)
    if brats_indices == list(range(1, len(brats_task.classes) + 1)):
        return {"classes": brats_config["task::classes"], "regions": brats_config["task::regions"]}
    return {"classes": class_names, "regions": regions}


def _detect_task_arguments(
    labels_path: Path, labels: str | None, datalist: str | None, detect_classes: bool
) -> dict[str, Any]:
    """Return a value for each task argument that a bundle may leave to the planner, without reading every image."""
    is_2d, channel_names = _detect_channels(labels_path, datalist)
    modality = "image" if is_2d else "mri"
    cases = find_labeled_cases(labels_path, Task(modality, channel_names, ["foreground"]), labels, datalist)
    is_named_ct = cases[0].layout == "lits" or canonicalize_name(channel_names[0]) == "ct"
    if is_named_ct and len(channel_names) == 1 and not is_2d:
        modality = "ct"  # this only selects the display window of the overlays
    arguments: dict[str, Any] = {
        "modality": modality,
        "channels": channel_names,
        "regions": None,
        "softmax": True,  # which permits any regions
        "duplicate_similarity": 1,
    }
    if detect_classes:
        arguments |= _detect_classes(cases, has_label_option=bool(labels))
    return arguments


def build_scoring_task(
    labels_path: Path, bundle: str, overlays: Sequence[str], labels: str | None, datalist: str | None
) -> Task:
    """Return the task of ``bundle``. Any arguments that it leaves to the planner are detected from ``labels_path``."""
    parser = _load_training_config(bundle, overlays)
    if "planned" in parser:
        task_config = parser["task"]
        arguments = _detect_task_arguments(labels_path, labels, datalist, detect_classes=task_config["classes"] == AUTO)
        for name, value in arguments.items():
            if task_config[name] == AUTO:
                parser[f"task::{name}"] = escape_config_value(value)
        parser["task::spatial_dims"] = 2
    with unwrap_input_errors():
        return parser.get_parsed_content("task")
