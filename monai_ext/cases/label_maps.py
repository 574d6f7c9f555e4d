"""Structure names that are stored outside a mask: in its path, or in an annotation tool's label map."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from monai_ext.cases.filenames import ParsedFilename
from monai_ext.cases.names import get_image_extension, tokenize_name
from monai_ext.io.case import Case
from monai_ext.io.case_reader import get_label_key
from monai_ext.io.read_errors import translate_read_errors
from monai_ext.task import BACKGROUND, canonicalize_name

_CVAT_LINE = re.compile(r"(?P<name>[^#:]+):(?P<red>\d+),(?P<green>\d+),(?P<blue>\d+)")


def _read_label_map_file(path: Path) -> dict[str, str]:
    """Return the structure names by color from a CVAT file, or by palette index from a labelme file."""
    if not path.is_file():
        return {}
    with translate_read_errors(path):
        text = path.read_text(encoding="utf-8-sig")
    lines = [line.strip() for line in text.splitlines() if line.strip()]

    names_by_color = {}
    for line in lines:
        if match := _CVAT_LINE.match(line):
            red, green, blue = map(int, match.group("red", "green", "blue"))
            names_by_color[f"#{red:02x}{green:02x}{blue:02x}"] = match["name"]
    if names_by_color:
        return names_by_color
    if lines and canonicalize_name(lines[0]) == BACKGROUND:
        return {str(palette_index): name for palette_index, name in enumerate(lines[1:], 1)}
    return {}


def read_mask_label_map(mask_path: Path) -> dict[str, str]:
    """Return the label map that labelme or CVAT exported with ``mask_path``. It is empty if there is none."""
    if mask_path.name == "label.png":
        return _read_label_map_file(mask_path.with_name("label_names.txt"))
    if mask_path.parent.name.startswith("SegmentationClass"):
        export_directory = mask_path.parents[1]
        cvat_label_map = _read_label_map_file(export_directory / "labelmap.txt")
        return cvat_label_map or _read_label_map_file(export_directory / "class_names.txt")
    return {}


def _has_one_mask_per_structure(masks: Sequence[ParsedFilename]) -> bool:
    """Return whether each of a case's ``masks`` has a distinct structure name, and none is a single DICOM file."""
    structure_names = {mask.structure_name for mask in masks if get_image_extension(mask.path) or mask.path.is_dir()}
    structure_names.discard("")
    return bool(masks) and len(structure_names) == len(masks)


def are_named_by_structure(
    masks: Mapping[str, Sequence[ParsedFilename]], images: Mapping[str, Sequence[ParsedFilename]]
) -> bool:
    """Return whether each mask of a dataset holds one structure. ``masks`` and ``images`` are by case key.

    That is so if a case has several such masks, or if the masks' names recur without all being the same.
    """
    if any(len(case_masks) > 1 and _has_one_mask_per_structure(case_masks) for case_masks in masks.values()):
        return True
    structure_names = []
    for case_key, case_masks in masks.items():
        image_path = images[case_key][0].path
        image_words = set(tokenize_name(" ".join(image_path.parts)))
        for mask in case_masks:
            words = [word for word in tokenize_name(mask.structure_name) if word.isalpha() and word not in image_words]
            structure_names.append(canonicalize_name(" ".join(words)))
    distinct_name_count = len(set(structure_names))
    return all(structure_names) and 1 < distinct_name_count <= len(structure_names) / 2


def assign_masks(case: Case, masks: Sequence[ParsedFilename], by_structure: bool = False) -> None:
    """Set ``case.label``, and ``case.segment_names`` if each mask is one structure or there is a label map."""
    case.label = [str(mask.path) for mask in masks]
    primary_paths = [mask.path for mask in masks if not mask.is_additional_mask]
    if by_structure and _has_one_mask_per_structure(masks):
        case.segment_names = {get_label_key(mask.path): mask.structure_name for mask in masks}
    elif len(primary_paths) > 1:
        case.errors.append(f"{primary_paths[0]} and {primary_paths[1]} both label case {case.id}. Remove one.")
        case.unpaired_files = []
    elif primary_paths:
        label_map = read_mask_label_map(primary_paths[0])
        if label_map:
            case.segment_names = {get_label_key(primary_paths[0]): label_map}
