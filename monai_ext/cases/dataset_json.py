"""Reading the ``dataset.json`` of a Decathlon or nnU-Net dataset."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from monai.utils import ensure_tuple

from monai_ext.cases.schemes import LabelScheme, is_label_value, parse_label_value, parse_scheme
from monai_ext.io.atomic import read_json
from monai_ext.runtime.errors import InputError
from monai_ext.task import BACKGROUND, canonicalize_name

DATASET_JSON_FILENAME = "dataset.json"


@dataclass
class DatasetJson:
    """The content of a ``dataset.json``.

    Attributes:
        layout: ``"Decathlon"`` or ``"nnU-Net"``.
        channel_names: the channel names, in stored order.
        label_scheme: the structure name of each label value.
        image_paths: the training images that the file lists.
        regions: the label values of each region, if any region has several.
    """

    layout: str
    channel_names: list[str]
    label_scheme: LabelScheme
    image_paths: list[str]
    regions: dict[str, list[int]] | None = None


def _derive_scheme_from_regions(regions: Mapping[str, list[int]]) -> LabelScheme:
    """Name each label value after its smallest region, or after all its regions if they are not nested."""
    smallest_first = sorted(regions, key=lambda name: len(regions[name]))
    label_values: set[int] = set().union(*regions.values())
    scheme = {}
    for value in sorted(label_values):
        region_names = [name for name in smallest_first if value in regions[name]]
        smallest_region = set(regions[region_names[0]])
        is_nested = all(smallest_region.issubset(regions[name]) for name in region_names)
        scheme[value] = region_names[0] if is_nested else " and ".join(region_names)
    return scheme


def _list_channel_names(content: Mapping[str, Any]) -> list[str]:
    names_by_index = content.get("channel_names") or content.get("modality")
    if not isinstance(names_by_index, dict):
        return []
    return [names_by_index[index] for index in sorted(names_by_index, key=int)]


def read_dataset_json(path: Path) -> DatasetJson | None:
    """Return the content of the file ``path``, or ``None`` if it has no ``labels`` object.

    Raises:
        InputError: if the file is not JSON, or its channel indices or label values are not integers.
    """
    content = read_json(path)
    if not isinstance(content, dict) or not isinstance(content.get("labels"), dict):
        return None
    labels = content["labels"]
    regions = {}
    try:
        if not all(map(is_label_value, labels)):  # nnU-Net maps each name to a value, or each region to a list
            for region_name, values in labels.items():
                regions[region_name] = list(map(parse_label_value, ensure_tuple(values)))
            labels = _derive_scheme_from_regions(regions)
        channel_names = _list_channel_names(content)
    except (TypeError, ValueError) as error:
        raise InputError(f"{path} must number its channels and labels, as the Decathlon and nnU-Net do.") from error

    scheme = parse_scheme(labels)
    if BACKGROUND not in map(canonicalize_name, scheme.values()):  # both conventions reserve 0, under any name
        scheme.pop(0, None)
    training_entries = content.get("training") or []
    has_multivalue_region = any(len(values) > 1 for values in regions.values())
    return DatasetJson(
        layout="nnU-Net" if "channel_names" in content else "Decathlon",
        channel_names=channel_names,
        label_scheme=scheme,
        image_paths=[entry["image"] for entry in training_entries if isinstance(entry, dict) and "image" in entry],
        regions=regions if has_multivalue_region else None,
    )


class DatasetJsonFinder:
    """Finds the ``dataset.json`` that applies to a file, and reads each one once.

    Attributes:
        dataset_json_by_directory: every result of ``find_for_path``, by the directory that contains it.
    """

    def __init__(self) -> None:
        self.dataset_json_by_directory: dict[Path, DatasetJson] = {}
        self._searched_directories: set[Path] = set()

    def find_for_path(self, path: Path) -> DatasetJson | None:
        """Return the ``dataset.json`` in the parent directory of ``path``, or else in its grandparent."""
        for directory in path.parents[:2]:
            if directory not in self._searched_directories:
                self._search_directory(directory)
            if directory in self.dataset_json_by_directory:
                return self.dataset_json_by_directory[directory]
        return None

    def _search_directory(self, directory: Path) -> None:
        json_path = directory / DATASET_JSON_FILENAME
        dataset_json = read_dataset_json(json_path) if json_path.is_file() else None
        if dataset_json is not None:
            self.dataset_json_by_directory[directory] = dataset_json
        self._searched_directories.add(directory)
