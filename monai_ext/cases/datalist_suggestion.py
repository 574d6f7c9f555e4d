"""Suggesting a data list, for the user to correct, when the pairing rules are inconclusive."""

from __future__ import annotations

import csv
import io
import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from difflib import SequenceMatcher
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from monai_ext.cases.columns import STRUCTURE_COLUMN_PREFIX
from monai_ext.cases.datalists import PATH_LIST_SEPARATOR
from monai_ext.cases.mask_detection import detect_mask_paths
from monai_ext.cases.names import extract_numbers, get_file_stem
from monai_ext.io.atomic import write_text
from monai_ext.io.case import Case
from monai_ext.io.case_reader import get_case_paths, get_label_key
from monai_ext.task import Task, canonicalize_name

SuggestedRow = dict[str, str]
_MAX_CANDIDATES_PER_IMAGE = 200
_CONTRAST_T1_PATTERN = "t1.*(c|gd|post|km)"


class _CandidatePair(NamedTuple):
    """An image's row and a mask. Pairs sort from the best match to the worst."""

    negative_shared_number_count: int
    negative_path_similarity: float
    row_index: int
    mask_path: Path


def _extract_path_numbers(path: Path) -> set[int]:
    return set(extract_numbers(get_file_stem(path)) or extract_numbers(path.parent.name))


def _compute_path_similarity(first_path: Path, second_path: Path, root: Path) -> float:
    first_text = str(first_path.relative_to(root)).lower()
    second_text = str(second_path.relative_to(root)).lower()
    return SequenceMatcher(None, first_text, second_text).ratio()


def _list_candidate_pairs(rows: Sequence[SuggestedRow], mask_paths: list[Path], root: Path) -> list[_CandidatePair]:
    """Pair the image of each row with the masks that have its rarest number, or else with all masks."""
    mask_paths_by_number = defaultdict(list)
    for mask_path in mask_paths:
        for number in _extract_path_numbers(mask_path):
            mask_paths_by_number[number].append(mask_path)
    pairs = []
    for row_index, row in enumerate(rows):
        image_path = Path(next(cell for cell in row.values() if os.path.isabs(cell)))
        image_numbers = _extract_path_numbers(image_path)
        candidate_lists = [mask_paths_by_number[number] for number in image_numbers if number in mask_paths_by_number]
        candidate_paths = min(candidate_lists, key=len, default=mask_paths)
        for mask_path in candidate_paths[:_MAX_CANDIDATES_PER_IMAGE]:
            shared_numbers = image_numbers & _extract_path_numbers(mask_path)
            similarity = _compute_path_similarity(image_path, mask_path, root)
            pairs.append(_CandidatePair(-len(shared_numbers), -similarity, row_index, mask_path))
    return pairs


def _assign_masks_greedily(rows: Sequence[SuggestedRow], mask_paths: list[Path], root: Path) -> list[Path]:
    """Set the ``label`` of ``rows`` to the most similar of ``mask_paths``. Return the unassigned paths."""
    assigned_paths = set()
    for pair in sorted(_list_candidate_pairs(rows, mask_paths, root)):
        row = rows[pair.row_index]
        if pair.mask_path not in assigned_paths and "label" not in row:
            row["label"] = str(pair.mask_path)
            assigned_paths.add(pair.mask_path)
    return [path for path in mask_paths if path not in assigned_paths]


def _make_channel_cells(paths: Sequence[Path], task: Task) -> SuggestedRow:
    """Return a path for each channel: the first whose stem contains its name, or else the next remaining one."""
    cells = {}
    remaining_paths = sorted(paths)
    for channel_name in sorted(task.channels, key=len, reverse=True):
        canonical_name = canonicalize_name(channel_name)
        pattern = _CONTRAST_T1_PATTERN if canonical_name == "t1ce" else re.escape(canonical_name)
        for path in remaining_paths:
            if re.search(pattern, canonicalize_name(get_file_stem(path))):
                cells[channel_name] = str(path)
                remaining_paths.remove(path)
                break
    unmatched_names = [name for name in task.channels if name not in cells]
    for channel_name, path in zip(unmatched_names, remaining_paths):
        cells[channel_name] = str(path)
    return cells


def _make_label_cells(case: Case) -> SuggestedRow:
    mask_paths = get_case_paths(case, "label")
    if not mask_paths:
        return {}
    segment_names = case.segment_names or {}
    structure_names = [segment_names.get(get_label_key(path)) for path in mask_paths]
    if all(isinstance(name, str) for name in structure_names):
        return {f"{STRUCTURE_COLUMN_PREFIX}{name}": str(path) for name, path in zip(structure_names, mask_paths)}
    if case.unpaired_files is not None:  # the masks may be alternatives, which must not be merged
        mask_paths = mask_paths[:1]
    return {"label": PATH_LIST_SEPARATOR.join(map(str, mask_paths))}


def _make_case_row(case: Case, task: Task) -> SuggestedRow:
    row = {"case": case.id}
    image_columns = task.channels if len(case.image) > 1 else ["image"]
    row |= {column: str(path) for column, path in zip(image_columns, case.image) if path}
    row |= _make_label_cells(case)
    if case.subset:
        row["part"] = case.subset
    if case.group:
        row["group"] = case.group
    return row


def _is_unidentified_channel(case: Case, task: Task) -> bool:
    """Return whether ``case`` is a single volume with no channel order, although the task has several channels."""
    return not task.is_2d and len(task.channels) > 1 and len(case.image) == 1 and case.channel_order is None


def _make_image_rows(cases: Sequence[Case], mask_paths: Collection[Path], task: Task, root: Path) -> list[SuggestedRow]:
    """Return a row for each case with an image. The unidentified channels in each directory form one row."""
    rows = []
    channel_paths_by_directory = defaultdict(list)
    for case in cases:
        image_paths = get_case_paths(case, "image")
        if not image_paths or image_paths[0] in mask_paths:
            continue
        if _is_unidentified_channel(case, task):
            channel_paths_by_directory[image_paths[0].parent].append(image_paths[0])
        else:
            rows.append(_make_case_row(case, task))
    for directory, channel_paths in channel_paths_by_directory.items():
        case_id = "_".join(directory.relative_to(root).parts) or directory.name
        rows.append({"case": case_id} | _make_channel_cells(channel_paths, task))
    return rows


def _has_label_column(row: SuggestedRow) -> bool:
    return any(column.startswith("label") for column in row)


def suggest_datalist_rows(cases: Sequence[Case], task: Task, root: Path) -> list[SuggestedRow]:
    """Return the rows of a data list for the ``cases`` under ``root``, with the likeliest pair for unpaired files."""
    unlabeled_paths = [get_case_paths(case, "image")[0] for case in cases if any(case.image) and not case.label]
    mask_paths = detect_mask_paths(unlabeled_paths, root)
    unpaired_paths = []
    for case in cases:
        case_paths = [Path(path) for path in case.unpaired_files or ()]
        unpaired_paths += case_paths
        if not case.image:
            mask_paths.update(case_paths)

    rows = _make_image_rows(cases, mask_paths, task, root)
    rows += [{"image": str(path)} for path in unpaired_paths if path not in mask_paths]
    unlabeled_rows = [row for row in rows if not _has_label_column(row)]
    unassigned_paths = _assign_masks_greedily(unlabeled_rows, sorted(mask_paths), root)
    return rows + [{"label": str(path)} for path in unassigned_paths]


def _format_csv(rows: Sequence[SuggestedRow]) -> str:
    columns = dict.fromkeys([*chain.from_iterable(rows), "label"])
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, list(columns))
    writer.writeheader()
    writer.writerows(rows)
    return buffer.getvalue()


def write_suggested_datalist(output_directory: Path, rows: Sequence[SuggestedRow]) -> Path:
    """Write ``rows`` to ``datalist.csv`` in ``output_directory``, and return the path.

    A file with other content may hold the user's corrections, so the name then becomes ``datalist-2.csv`` and so on.
    """
    content = _format_csv(rows)
    path = output_directory / "datalist.csv"
    file_number = 1
    while os.path.lexists(path) and path.read_bytes() != content.encode():
        file_number += 1
        path = output_directory / f"datalist-{file_number}.csv"
    write_text(path, content)
    return path
