"""Detecting the arguments of a dataset's ``Task``."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from monai_ext.cases import CaseList
from monai_ext.planning.channel_detection import find_channels
from monai_ext.planning.class_detection import find_classes
from monai_ext.task import Task

DEFAULT_DUPLICATE_SIMILARITY = 0.97
GRAYSCALE_DUPLICATE_SIMILARITY = 0.45


class DetectedTask(NamedTuple):
    """The keyword ``arguments`` of a ``Task``, and a description of where its classes were read from."""

    arguments: dict[str, Any]
    class_source: str


def choose_duplicate_similarity(is_2d: bool, channel_count: int) -> float:
    """Return the similarity from which two cases are near-duplicates.

    Grayscale 2D images are often frames of one scan, which differ by calipers and small shifts.
    """
    return GRAYSCALE_DUPLICATE_SIMILARITY if is_2d and channel_count == 1 else DEFAULT_DUPLICATE_SIMILARITY


def detect_task_arguments(
    data_options: Mapping[str, Any], overrides: Mapping[str, Any], workers: int | None = None
) -> DetectedTask:
    """Detect the channels and classes of the dataset that ``data_options``, the arguments of ``CaseList``, describe.

    ``overrides`` replace the detected arguments. Every volume gets the modality ``"mri"``, which the fingerprint
    refines.
    """
    is_2d, channel_names, dataset_json = find_channels(data_options)
    arguments: dict[str, Any] = {"modality": "image" if is_2d else "mri", "channels": channel_names, **overrides}
    if "classes" in overrides:
        return DetectedTask({"regions": None} | arguments, "the config")
    binary_arguments: dict[str, Any] = arguments | {"classes": ["foreground"], "regions": None, "softmax": False}
    cases = CaseList(Task(**binary_arguments), **data_options)
    skip_plausibility_checks = bool(data_options.get("labels"))
    classes, regions, source = find_classes(
        cases, dataset_json, data_options.get("cache_dir"), workers, skip_plausibility_checks
    )
    return DetectedTask({"classes": classes, "regions": regions} | arguments, source)
