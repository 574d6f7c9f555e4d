"""Plausibility checks of the default interpretation of segments: each name is a class that every case labels."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from monai_ext.cases.names import tokenize_name
from monai_ext.io.case import Case
from monai_ext.io.case_reader import get_case_paths, read_case_segments
from monai_ext.io.dicom.files import DicomType, detect_dicom_type
from monai_ext.io.file_types import is_image_2d_file
from monai_ext.io.masks.segments import WILDCARD_LABEL, Segment
from monai_ext.io.scan_reader import read_image
from monai_ext.metrics import compute_dice_from_counts, count_overlap_voxels
from monai_ext.runtime.errors import InputError, format_truncated_list
from monai_ext.task import canonicalize_name
from monai_ext.validation.label_ambiguity import LabelAmbiguity

COMPARED_CASE_COUNT = 3
MAX_COMPARED_SEGMENTS = 12
MAX_DISPLAYED_CASE_IDS = 3
MIN_NESTED_FRACTION = 0.98
MIN_RATER_DICE = 0.6
MIN_NESTED_RATER_DICE = 0.9

_RATER_WORD = re.compile(
    r"(rater|reader|observer|expert|annotator|grader|radiologist|doctor|manual|consensus|staple)s?"
)


def escape_segment_name(name: str) -> str:
    """Replace the characters that delimit a quoted ``--labels`` value with spaces."""
    return re.sub(r"[,=']", " ", name)


def _format_labels(class_names: Sequence[str], wildcard_class: str | None = None) -> str:
    """Return the ``--labels`` value that makes each name a class, and maps all other names to ``wildcard_class``."""
    entries = [f"{name}={name}" for name in map(escape_segment_name, class_names)]
    if wildcard_class:
        entries.append(f"{WILDCARD_LABEL}={wildcard_class}")
    return ",".join(entries)


def _rasterize_segments(case: Case) -> dict[str, np.ndarray]:
    """Return the boolean masks of the case's first segments, by canonical name."""
    grid = None
    if any(detect_dicom_type(path) is DicomType.LABEL for path in get_case_paths(case, "label")):
        grid = read_image(get_case_paths(case, "image")[0], series=case.reader_options.series).grid
    segments = read_case_segments(case, grid)[:MAX_COMPARED_SEGMENTS]
    return {canonicalize_name(segment.name): segment.read_mask().array > 0 for segment in segments}


def _do_masks_coincide(first_mask: np.ndarray, second_mask: np.ndarray) -> bool:
    """Return whether two masks appear to delineate one structure, as opposed to one structure inside another."""
    if first_mask.shape != second_mask.shape:
        return False
    overlap_count, first_count, second_count = count_overlap_voxels(first_mask, second_mask)
    if overlap_count == 0:
        return False
    is_nested = overlap_count >= MIN_NESTED_FRACTION * min(first_count, second_count)
    min_dice = MIN_NESTED_RATER_DICE if is_nested else MIN_RATER_DICE
    return compute_dice_from_counts(overlap_count, first_count, second_count) >= min_dice


def _find_coinciding_names(cases: Sequence[Case], names: Sequence[str]) -> list[str]:
    """Return the names whose masks coincide with another's in most of the first cases."""
    names_by_key = {canonicalize_name(name): name for name in names}
    compared_cases = [case for case in cases if case.image][:COMPARED_CASE_COUNT]
    pair_counts: Counter[tuple[str, str]] = Counter()
    for case in compared_cases:
        try:
            masks = _rasterize_segments(case)
        except InputError:  # reported when the case is read
            continue
        for first_key, second_key in itertools.combinations(sorted(masks.keys() & names_by_key.keys()), 2):
            if _do_masks_coincide(masks[first_key], masks[second_key]):
                pair_counts[first_key, second_key] += 1
    coinciding_keys: set[str] = set()
    for pair, count in pair_counts.items():
        if count > len(compared_cases) / 2:
            coinciding_keys.update(pair)
    return [names_by_key[key] for key in sorted(coinciding_keys)]


def _is_rater_name(name: str) -> bool:
    return any(map(_RATER_WORD.fullmatch, tokenize_name(name)))


def _find_multiple_raters(cases: Sequence[Case], names: Sequence[str]) -> LabelAmbiguity | None:
    rater_names = [name for name in names if _is_rater_name(name)]
    evidence = "are named after raters"
    if len(rater_names) < 2:
        rater_names = _find_coinciding_names(cases, names)
        evidence = "nearly coincide, as several raters' masks of one structure do"
    if not rater_names:
        return None
    other_names = [name for name in names if name not in rater_names]
    return LabelAmbiguity(
        f"The masks {format_truncated_list(rater_names)} {evidence}.",
        {
            f"the label is {rater_names[0]}": _format_labels([rater_names[0], *other_names], "background"),
            "it is their union": _format_labels(other_names, "foreground"),
            "each is a class, and the smaller takes precedence where they overlap": _format_labels(names),
        },
    )


def _is_from_image_legend(segment: Segment) -> bool:
    """Return whether a segment comes from a 2D mask's legend, which lists only the structures in that image."""
    return not segment.is_separate_file and is_image_2d_file(segment.path)


def _find_partial_labels(cases: Sequence[Case], names: Sequence[str]) -> LabelAmbiguity | None:
    missing_ids_by_name: dict[str, list[str]] = {name: [] for name in names}
    case_count = 0
    for case in cases:
        try:
            segments = read_case_segments(case)
        except InputError:  # reported when the case is read
            continue
        if not segments or any(map(_is_from_image_legend, segments)):
            continue
        case_count += 1
        present_keys = {canonicalize_name(segment.name) for segment in segments}
        for name in names:
            if canonicalize_name(name) not in present_keys:
                missing_ids_by_name[name].append(case.id)

    descriptions = [
        f"{name} in {len(case_ids)} ({format_truncated_list(case_ids, MAX_DISPLAYED_CASE_IDS)})"
        for name, case_ids in missing_ids_by_name.items()
        if case_ids
    ]
    if not descriptions:
        return None
    interpretations = {"a structure with no mask is absent from its case": _format_labels(names)}
    if complete_names := [name for name in names if not missing_ids_by_name[name]]:
        interpretations["it is unlabeled there and should be excluded"] = _format_labels(complete_names, "background")
    observation = f"Of the {case_count} cases, some have no mask of a structure: {'; '.join(descriptions)}."
    return LabelAmbiguity(observation, interpretations)


def check_segments(cases: Sequence[Case], names: Sequence[str]) -> None:
    """Raise an ``InputError`` with the ``--labels`` of each interpretation, if ``names`` may not be classes."""
    if len(names) < 2:
        return
    ambiguity = _find_multiple_raters(cases, names) or _find_partial_labels(cases, names)
    if ambiguity:
        raise ambiguity.make_error()
