"""Detecting a dataset's classes from its label scheme, its segment names, or its masks' values and colors."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from monai_ext.cases.dataset_json import DatasetJson
from monai_ext.cases.discovery import UnpairedFilesError
from monai_ext.cases.schemes import LABEL_SCHEMES, STANDARD_REGIONS
from monai_ext.io.cache_directory import get_cache_directory
from monai_ext.io.case import Case
from monai_ext.io.case_reader import get_case_paths, read_case_segments
from monai_ext.io.masks.colors import BLACK
from monai_ext.io.masks.segments import WILDCARD_LABEL, Segment, is_default_segment_name
from monai_ext.planning.mask_summary import BINARY_FOREGROUND_VALUE, MaskSummary, MaskValue, summarize_mask
from monai_ext.runtime.errors import InputError, format_truncated_list, raise_input_errors
from monai_ext.runtime.threads import map_in_parallel
from monai_ext.task import BACKGROUND, canonicalize_name
from monai_ext.validation.label_segments import check_segments, escape_segment_name
from monai_ext.validation.label_values import check_label_values
from monai_ext.validation.value_statistics import ZERO_KEY, MaskStatistics

BINARY_CLASS_NAME = str(BINARY_FOREGROUND_VALUE)
MIN_CASES_FOR_UNIQUE_NAME_CHECK = 4
MAX_DISPLAYED_SEGMENT_NAMES = 40
EXAMPLE_SEGMENT_COUNT = 3

_LITS_MASK_PREFIX = re.compile("segmentation-|liver_")


class DetectedClasses(NamedTuple):
    """The ``classes`` and ``regions`` arguments of a ``Task``, and a description of where they were read from."""

    classes: list[str]
    regions: dict[str, list[str]] | None
    source: str


def _summarize_masks(cases: Sequence[Case], cache_dir: str | Path | None, workers: int | None) -> list[MaskSummary]:
    """Summarize the readable masks. Errors are raised only if none has foreground: otherwise training reports them."""
    errors = list(itertools.chain.from_iterable(case.format_errors() for case in cases))

    def summarize_or_record_error(path: Path) -> MaskSummary | None:
        try:
            return summarize_mask(path, get_cache_directory(cache_dir))
        except (InputError, OSError) as error:
            errors.append(str(error))
            return None

    paths = list(itertools.chain.from_iterable(get_case_paths(case, "label") for case in cases))
    masks = [mask for mask in map_in_parallel(summarize_or_record_error, paths, workers) if mask is not None]
    if not any(mask.values for mask in masks):
        error_type = UnpairedFilesError if any(case.pairing_hint for case in cases) else InputError
        raise_input_errors(errors, "The data has errors:", error_type)
        raise InputError("Every mask is empty, so there is nothing to learn. Check the masks.")
    return masks


def _are_classes_colors(mask_values: set[MaskValue]) -> bool:
    """Return whether any mask has direct colors, or the masks' palettes disagree, so that indices are meaningless."""
    if any(entry.is_direct_color for entry in mask_values):
        return True
    palette_entries = {entry for entry in mask_values if entry.color}
    color_count = len({entry.color for entry in palette_entries})
    index_count = len({entry.value for entry in palette_entries})
    return len(palette_entries) > min(color_count, index_count)


def _rekey_statistics(mask: MaskSummary, is_binary: bool, are_classes_colors: bool) -> MaskStatistics:
    """Return a mask's statistics by class name."""
    class_names = {}
    if is_binary:
        class_names = {key: BINARY_CLASS_NAME for key in mask.statistics if key != ZERO_KEY}
    elif are_classes_colors:
        class_names = {str(value): color for value, color in mask.values if value and color}
    return {class_names.get(key, key): statistics for key, statistics in mask.statistics.items()}


def _find_value_classes(masks: Sequence[MaskSummary], skip_plausibility_checks: bool) -> list[str]:
    """Return one class for each value or color in the masks, or a single class if they are all binary."""
    mask_values = set(itertools.chain.from_iterable(mask.values for mask in masks))
    values = sorted({entry.value for entry in mask_values})
    has_one_value_per_mask = all(len(mask.values) <= 1 for mask in masks)
    are_classes_colors = _are_classes_colors(mask_values)
    if are_classes_colors:
        classes = sorted({entry.color for entry in mask_values} - {"", BLACK})
        is_binary = has_one_value_per_mask and len(classes) <= 1
    else:
        classes = [str(value) for value in values]
        has_both_binary_encodings = has_one_value_per_mask and values == [1, BINARY_FOREGROUND_VALUE]
        is_binary = has_both_binary_encodings or values == [BINARY_FOREGROUND_VALUE]
    if not skip_plausibility_checks:
        check_label_values([_rekey_statistics(mask, is_binary, are_classes_colors) for mask in masks])
    if values[0] < 0:
        raise InputError(
            f"The masks have the values {format_truncated_list(values)}, and a negative value needs a name. "
            "Name each value, as in --labels '1=name,-1=background'."
        )
    return [BINARY_CLASS_NAME] if is_binary else classes


def _has_foreground(segment: Segment) -> bool:
    try:
        return bool(segment.read_mask().array.any())
    except InputError:  # contours need their image to be rasterized; other errors are reported when the case is read
        return True


def _read_unmapped_segments(case: Case) -> list[Segment]:
    """Return the case's segments, except the background and those that ``--labels`` maps."""
    excluded_names = {canonicalize_name(name) for name in (BACKGROUND, *(case.label_mapping or ()))}
    try:
        segments = read_case_segments(case)
    except InputError:  # reported when the case is read
        return []
    return [segment for segment in segments if canonicalize_name(segment.name) not in excluded_names]


def _check_segment_spellings(occurrence_counts: Mapping[str, int], segments_per_case: Sequence[int]) -> None:
    """Reject names that never co-occur, or that only one case has: they may be spellings of one structure."""
    if len(occurrence_counts) < 2:
        return
    has_unique_name = min(occurrence_counts.values()) == 1 and len(segments_per_case) >= MIN_CASES_FOR_UNIQUE_NAME_CHECK
    if max(segments_per_case) > 1 and not has_unique_name:
        return
    descriptions = [f"{name} ({count})" for name, count in occurrence_counts.items()]
    example_names = list(occurrence_counts)[:EXAMPLE_SEGMENT_COUNT]
    example = ",".join(f"{escape_segment_name(name)}=CLASS" for name in example_names)
    raise InputError(
        f"The cases name their segments differently: {format_truncated_list(descriptions, MAX_DISPLAYED_SEGMENT_NAMES)}"
        f". Map each name to a class, as in --labels '{example}', where {WILDCARD_LABEL} matches all other names."
    )


def _find_segment_classes(cases: Sequence[Case], skip_plausibility_checks: bool) -> list[str]:
    """Return the names of the segments that have foreground in any case, or their values if all names are defaults."""
    segments_by_name = defaultdict(list)
    segments_per_case = []
    for case in cases:
        if segments := _read_unmapped_segments(case):
            segments_per_case.append(len(segments))
        for segment in segments:
            segments_by_name[canonicalize_name(segment.name)].append(segment)
    segment_groups = [group for group in segments_by_name.values() if any(map(_has_foreground, group))]
    if not segment_groups:
        return []

    occurrence_counts = {
        group[0].name: len(group) for group in segment_groups if not is_default_segment_name(group[0].name)
    }
    if not occurrence_counts:
        if max(segments_per_case) == 1:
            return ["1"]
        values = {segment.label_value or 1 for segment in itertools.chain.from_iterable(segment_groups)}
        return [str(value) for value in sorted(values)]

    _check_segment_spellings(occurrence_counts, segments_per_case)
    names = sorted(occurrence_counts, key=canonicalize_name)
    if not skip_plausibility_checks:
        check_segments(cases, names)
    return names


def _match_standard_regions(classes: list[str], source: str) -> DetectedClasses:
    """Add the standard regions of ``classes``, such as those of BraTS, if they have any."""
    canonical_classes = [canonicalize_name(name) for name in classes]
    for regions in STANDARD_REGIONS:
        region_classes = set(itertools.chain.from_iterable(regions.values()))
        if sorted(canonical_classes) == sorted(region_classes):
            return DetectedClasses(canonical_classes, regions, source)
    return DetectedClasses(classes, None, source)


def _get_declared_scheme(case: Case) -> dict[int, str] | None:
    """Return the case's label scheme if the data or the user declares one that names its classes."""
    if case.is_scheme_assumed or case.label_scheme == LABEL_SCHEMES["binary"]:
        return None
    if case.layout == "lits" and case.label_choice is None:  # other datasets also name their images volume-N
        mask_names = [path.name.lower() for path in get_case_paths(case, "label")]
        if not all(map(_LITS_MASK_PREFIX.match, mask_names)):
            return None
    return case.label_scheme


def _group_values_by_name(schemes: Sequence[Mapping[int, str]]) -> dict[str, set[int]]:
    """Return the label values of each structure name, in order of the smallest value."""
    entries = set(itertools.chain.from_iterable(scheme.items() for scheme in schemes))
    values_by_name = defaultdict(set)
    for value, name in sorted(entries):
        values_by_name[name].add(value)
    return dict(values_by_name)


def _resolve_declared_regions(
    dataset_json: DatasetJson, classes: Sequence[str], values_by_name: Mapping[str, set[int]]
) -> dict[str, list[str]] | None:
    regions = {}
    for region_name, region_values in (dataset_json.regions or {}).items():
        member_names = [name for name in classes if values_by_name.get(name, set()).intersection(region_values)]
        if member_names:
            regions[region_name] = member_names
    return regions or None


def find_classes(
    cases: Sequence[Case],
    dataset_json: DatasetJson | None,
    cache_dir: str | Path | None = None,
    workers: int | None = None,
    skip_plausibility_checks: bool = False,
) -> DetectedClasses:
    """Detect the classes and regions of a dataset.

    Args:
        cases: the labeled cases, discovered for a task with one class.
        dataset_json: the dataset's ``dataset.json``, if any.
        cache_dir: the cache directory, or ``None`` for the default.
        workers: the number of reader threads.
        skip_plausibility_checks: accept the masks' default interpretation, because ``--labels`` is set.

    Raises:
        InputError: if every mask is empty, the interpretation is ambiguous, or a class is named ``ignore``.
    """
    schemes = [scheme for scheme in map(_get_declared_scheme, cases) if scheme]
    values_by_name = _group_values_by_name(schemes)
    names = list(values_by_name)
    if cases and cases[0].label_mapping:
        names += cases[0].label_mapping.values()
    classes = [name for name in dict.fromkeys(names) if canonicalize_name(name) != BACKGROUND]

    if not classes and not schemes:
        if segment_classes := _find_segment_classes(cases, skip_plausibility_checks):
            return _match_standard_regions(segment_classes, "the segments in the masks")
        masks = _summarize_masks(cases, cache_dir, workers)
        return DetectedClasses(_find_value_classes(masks, skip_plausibility_checks), None, "the masks' unnamed values")

    if "ignore" in map(canonicalize_name, classes):
        raise InputError(
            "The 'ignore' label marks unlabeled voxels, which cannot be excluded from the loss. Use fully labeled "
            "cases or, if those voxels can count as background, give --labels 'ignore=background' or map their value "
            "to background."
        )
    if dataset_json and schemes and schemes[0] == dataset_json.label_scheme:
        regions = _resolve_declared_regions(dataset_json, classes, values_by_name)
        return DetectedClasses(classes, regions, "dataset.json")
    source = "--labels" if cases[0].label_choice else "the label scheme that the filenames imply"
    return _match_standard_regions(classes, source)
