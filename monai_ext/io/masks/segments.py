"""Named segments of a mask, and their mapping to the classes of a task."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.ndimage import binary_fill_holes, generate_binary_structure

from monai_ext.io.grid import Scan, compute_bounding_box
from monai_ext.runtime.errors import InputError, format_truncated_list
from monai_ext.task import BACKGROUND, Task, canonicalize_name

WILDCARD_LABEL = "*"

_DEFAULT_NAME_PATTERN = re.compile(r"(segment(ation)?|label|roi|value|structure|mask)?\d*")
_NUMERIC_SUFFIX_PATTERN = re.compile(r"[\W_]*\d+$")


@dataclass(eq=False)
class Segment:
    """A named part of a label.

    Attributes:
        path: the file that contains the segment.
        name: the structure name.
        read_mask: returns the segment as a scan of 0 and 1.
        label_value: the segment's value or number, if the format has one.
        is_separate_file: the file contains only this segment, and ``name`` comes from its path.
    """

    path: Path
    name: str
    read_mask: Callable[[], Scan]
    label_value: int | None = None
    is_separate_file: bool = False


class _ClassAssignment(NamedTuple):
    class_indices: dict[Segment, int]
    excluded_segments: list[Segment]
    warnings: list[str]


def is_default_segment_name(name: str) -> bool:
    """Return whether ``name`` is one that annotation tools generate, such as ``Segment_2``."""
    return bool(_DEFAULT_NAME_PATTERN.fullmatch(canonicalize_name(name)))


def resolve_label_mapping(label_mapping: Mapping[str, str], task: Task) -> dict[str, int]:
    """Return the class index of each segment name or color in ``label_mapping``."""
    numbered_structures = dict(enumerate(label_mapping.values(), 1))
    class_indices = task.map_values_to_class_indices(numbered_structures)
    return {name: class_indices[position] for position, name in enumerate(label_mapping, 1)}


def _match_class_by_name(name: str, class_index_by_name: Mapping[str, int], task: Task) -> int | None:
    """Return the class index of a segment name. ``class_index_by_name`` has priority over the task's names."""
    canonical_class_indices = {
        canonicalize_name(key): class_index for key, class_index in class_index_by_name.items() if key != WILDCARD_LABEL
    }
    spellings = [name]
    if WILDCARD_LABEL not in class_index_by_name:  # "Tumor 2" is a second tumor, unless the wildcard maps it
        spellings.append(_NUMERIC_SUFFIX_PATTERN.sub("", name))
    for spelling in spellings:
        class_index = canonical_class_indices.get(canonicalize_name(spelling), task.get_class_index(spelling))
        if class_index is not None:
            return class_index
    return class_index_by_name.get(WILDCARD_LABEL)


def _list_unique_names(segments: Iterable[Segment]) -> list[str]:
    return list(dict.fromkeys(segment.name for segment in segments))


def _select_nonempty_segments(segments: Iterable[Segment]) -> list[Segment]:
    return [segment for segment in segments if segment.read_mask().array.any()]


def _make_ambiguous_segment_error(segments: Sequence[Segment], ambiguous_segment: Segment, task: Task) -> InputError:
    source = segments[0].path.parent if segments[0].is_separate_file else segments[0].path
    segment_names = format_truncated_list(_list_unique_names(segments), 40)
    example_name = re.sub(r"[,=']", " ", ambiguous_segment.name)
    return InputError(
        f"{source} has the segments {segment_names}, but the model's classes are {', '.join(task.classes)}. "
        f"Map them to classes, as in --labels '{example_name}={task.classes[-1]},{WILDCARD_LABEL}=background'."
    )


def _infer_unmatched_classes(
    segments: Sequence[Segment],
    matched_class_indices: Mapping[Segment, int],
    unmatched_segments: Sequence[Segment],
    task: Task,
    class_index_by_value: Mapping[int, int],
) -> dict[Segment, int] | None:
    """Return the classes of the segments whose names match none, or ``None`` if they cannot be inferred.

    Label values are used if they are unique and consistent with the matched names. Otherwise, a single segment is the
    class of a single-class task.
    """
    are_values_unique = len({segment.label_value for segment in segments}) == len(segments)
    are_values_consistent = all(
        class_index_by_value.get(segment.label_value or -1) == class_index
        for segment, class_index in matched_class_indices.items()
    )
    are_values_mapped = all(segment.label_value in class_index_by_value for segment in unmatched_segments)
    if are_values_unique and are_values_consistent and are_values_mapped:
        return {segment: class_index_by_value[segment.label_value or 0] for segment in unmatched_segments}
    is_single_segment = len(unmatched_segments) == 1 and not matched_class_indices
    if is_single_segment and len(task.classes) == 1 and not unmatched_segments[0].is_separate_file:
        return {unmatched_segments[0]: 1}
    return None


def _may_belong_to_class(segment: Segment, task: Task) -> bool:
    """Return whether the segment has a default name, or a name that contains that of a foreground structure."""
    if is_default_segment_name(segment.name):
        return True
    name = canonicalize_name(segment.name)
    return any(structure in name for structure, class_index in task.class_index_by_structure.items() if class_index)


def _assign_classes(
    segments: Sequence[Segment], task: Task, label_mapping: Mapping[str, str], class_index_by_value: Mapping[int, int]
) -> _ClassAssignment:
    """Assign each segment to a class or exclude it. Raise ``InputError`` if an exclusion might drop part of a class."""
    class_index_by_name = resolve_label_mapping(label_mapping, task)
    class_indices = {}
    unmatched_segments = []
    for segment in segments:
        class_index = _match_class_by_name(segment.name, class_index_by_name, task)
        if class_index is None:
            unmatched_segments.append(segment)
        else:
            class_indices[segment] = class_index
    has_all_classes = set(class_indices.values()) >= set(range(1, len(task.classes) + 1))
    if not has_all_classes and (class_indices or not segments[0].is_separate_file):
        unmatched_segments = _select_nonempty_segments(unmatched_segments)

    inferred_indices = _infer_unmatched_classes(segments, class_indices, unmatched_segments, task, class_index_by_value)
    if inferred_indices is not None:
        class_names = [BACKGROUND, *task.classes]
        warnings = [
            f"Interpreting the segment '{segment.name}' as {class_names[class_index]}."
            for segment, class_index in inferred_indices.items()
            if not is_default_segment_name(segment.name)
        ]
        return _ClassAssignment(class_indices | inferred_indices, [], warnings)

    ambiguous_segments = unmatched_segments
    if has_all_classes:
        related_segments = [segment for segment in unmatched_segments if _may_belong_to_class(segment, task)]
        ambiguous_segments = _select_nonempty_segments(related_segments)
    if ambiguous_segments:
        raise _make_ambiguous_segment_error(segments, ambiguous_segments[0], task)
    warnings = []
    if unmatched_segments:
        excluded_names = format_truncated_list(_list_unique_names(unmatched_segments))
        warnings.append(f"Excluded segments that are not the model's classes: {excluded_names}.")
    return _ClassAssignment(class_indices, unmatched_segments, warnings)


def _merge_class_masks(
    class_masks: Mapping[int, np.ndarray], shape: tuple[int, ...], task: Task
) -> tuple[np.ndarray, list[str]]:
    """Return the label map of boolean masks by class index, and a warning for each overlap of unnested classes."""
    region_counts = {}
    for class_index in class_masks:
        region_counts[class_index] = sum(class_index in members for members in task.regions.values())

    def get_priority(class_index: int) -> tuple[int, int, int]:
        voxel_count = int(np.count_nonzero(class_masks[class_index]))
        return region_counts[class_index], -voxel_count, class_index

    label = np.zeros(shape, np.uint8, order="F")
    warnings = []
    for class_index in sorted(class_masks.keys() - {0}, key=get_priority):
        class_name = task.classes[class_index - 1]
        for overwritten_index in np.unique(label[class_masks[class_index]]):
            if overwritten_index and region_counts[overwritten_index] == region_counts[class_index]:
                overwritten_name = task.classes[overwritten_index - 1]
                warnings.append(
                    f"Where {overwritten_name} and {class_name} overlap, the smaller is kept: {class_name}."
                )
        label[class_masks[class_index]] = class_index
    return label, warnings


def _find_in_plane_holes(label: np.ndarray) -> np.ndarray:
    holes = np.zeros(label.shape, bool)
    bounding_box = compute_bounding_box(label)
    if bounding_box:
        in_plane_structure = generate_binary_structure(2, 1)[..., None]
        cropped_label = label[bounding_box]
        holes[bounding_box] = binary_fill_holes(cropped_label, in_plane_structure) & (cropped_label == 0)
    return holes


def _find_hole_filling_segment(
    excluded_segments: Sequence[Segment], label: np.ndarray, align_to_grid: Callable[[Scan, Path], Scan]
) -> Segment | None:
    """Return a segment that is mostly in holes of ``label``. It may be part of a class, as a lesion is of an organ."""
    candidates = [segment for segment in excluded_segments if not segment.is_separate_file]
    if not candidates:
        return None
    holes = _find_in_plane_holes(label)
    if not holes.any():
        return None
    for segment in candidates:
        mask = align_to_grid(segment.read_mask(), segment.path)
        is_in_hole = holes[mask.array[0] > 0]
        if is_in_hole.size and is_in_hole.mean() > 0.5:
            return segment
    return None


def rasterize_segments(
    segments: Sequence[Segment],
    task: Task,
    label_mapping: Mapping[str, str],
    class_index_by_value: Mapping[int, int],
    align_to_grid: Callable[[Scan, Path], Scan],
) -> Scan:
    """Merge segments into one label map.

    Where classes overlap, the one in more of the task's regions has priority, and then the smaller one.

    Args:
        segments: the segments of one case.
        task: the classes and regions.
        label_mapping: the user's structure name for each segment name.
        class_index_by_value: the class index of each label value, used where the names do not contradict it.
        align_to_grid: returns a mask that was read from a path on the output grid.

    Returns:
        A scan of uint8 class indices, shaped ``(1, X, Y, Z)``.

    Raises:
        InputError: if a segment cannot be assigned to a class, and cannot safely be excluded.
    """
    class_indices, excluded_segments, warnings = _assign_classes(segments, task, label_mapping, class_index_by_value)
    foreground_segments = [segment for segment, class_index in class_indices.items() if class_index]
    class_masks: dict[int, np.ndarray] = {}
    mask_colors = []
    for segment in foreground_segments or segments[:1]:  # an empty label still needs a grid
        mask = align_to_grid(segment.read_mask(), segment.path)
        class_index = class_indices.get(segment, 0)
        class_masks[class_index] = class_masks.get(class_index, False) | (mask.array[0] > 0)
        warnings += mask.warnings
        mask_colors += mask.mask_colors

    label, overlap_warnings = _merge_class_masks(class_masks, mask.grid.shape, task)
    if hole_filling_segment := _find_hole_filling_segment(excluded_segments, label, align_to_grid):
        raise _make_ambiguous_segment_error(segments, hole_filling_segment, task)
    unique_warnings = list(dict.fromkeys(warnings + overlap_warnings))
    return Scan(label[None], mask.grid, unique_warnings, mask_colors=mask_colors)
