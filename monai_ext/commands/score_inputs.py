"""Finding and reading the labels and the predictions that ``score`` pairs."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from monai_ext.cases.dataset_json import DatasetJsonFinder
from monai_ext.cases.discovery import CaseList
from monai_ext.cases.file_listing import list_image_files
from monai_ext.cases.filenames import ParsedFilename, parse_filenames
from monai_ext.cases.label_maps import assign_masks
from monai_ext.cases.layouts import assign_layout_and_scheme
from monai_ext.cases.names import get_case_key
from monai_ext.cases.public_datasets import parse_patient_id
from monai_ext.cases.schemes import LABEL_SCHEMES, format_scheme, parse_labels
from monai_ext.io.case import Case
from monai_ext.io.case_reader import get_case_paths, read_case, read_case_segments, read_label
from monai_ext.io.grid import Scan
from monai_ext.io.masks.alignment import align_mask
from monai_ext.io.masks.mask_reader import open_mask_2d
from monai_ext.options import ReaderOptions
from monai_ext.runtime.errors import InputError
from monai_ext.task import Task

_GRAYSCALE_MODES = ("1", "L")
_UNROTATED_EXIF_ORIENTATION = 1


class MaskPair(NamedTuple):
    """A label and its prediction on one grid. ``image`` is set only if it had to be read for its geometry."""

    image: Scan | None
    label: Scan
    prediction: Scan


def _find_mask_files(path: Path, task: Task) -> dict[str, list[ParsedFilename]]:
    """Return the files in ``path`` that are named as masks or, if there are none, all its files, by pairing key."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.is_dir():
        files = parse_filenames(list_image_files(path, task.is_2d), path)
    else:
        files = parse_filenames([path], path.parent)
    mask_files = [file for file in files if file.is_mask] or files
    if not mask_files:
        raise InputError(f"No masks found in {path}.")
    files_by_key = defaultdict(list)
    for file in mask_files:
        files_by_key[file.key].append(file)
    return files_by_key


def _find_mask_only_cases(labels_path: Path, task: Task, labels: str | None) -> list[Case]:
    dataset_json_finder = DatasetJsonFinder()
    scheme_resolver = CaseList(task, labels=labels)
    cases = []
    for pairing_key, files in _find_mask_files(labels_path, task).items():
        first_file = files[0]
        case = Case(id=first_file.id, pairing_key=pairing_key, patient=parse_patient_id(first_file.id))
        assign_layout_and_scheme(case, first_file.path, task, dataset_json_finder.find_for_path(first_file.path))
        assign_masks(case, files)
        scheme_resolver.resolve_label_scheme(case)
        cases.append(case)
    return cases


def find_labeled_cases(labels_path: Path, task: Task, labels: str | None, datalist: str | None) -> list[Case]:
    """Return the labelled cases of a data set, or of a directory that has only masks, with their ``pairing_key``."""
    try:
        cases = list(CaseList(task, labels_path, datalist, labels))
    except InputError:
        if datalist:
            raise
        cases = []  # there may be masks without images
    if any(case.image and case.label for case in cases):
        return [replace(case, pairing_key=get_case_key(case.id)) for case in cases if case.label]
    return _find_mask_only_cases(labels_path, task, labels)


def _is_black_and_white(path: Path) -> bool:
    mask = open_mask_2d(path)[0]
    return mask.mode == "L" and np.flatnonzero(mask.histogram()).tolist() == [0, 255]


class MaskPairReader:
    """Reads the label and the prediction of a case onto one grid.

    Args:
        predictions_path: a directory of predicted masks, or one mask.
        task: defines the classes.
        prediction_labels: the label scheme of the predictions, if it differs from that of the labels.
        reader_options: the options for reading every case.
    """

    def __init__(
        self, predictions_path: Path, task: Task, prediction_labels: str | None, reader_options: ReaderOptions
    ) -> None:
        self.prediction_files = _find_mask_files(predictions_path, task)
        self.task = task
        self.reader_options = reader_options
        self.label_scheme, self.label_mapping = parse_labels(prediction_labels or {})

    def get_prediction_path(self, case: Case) -> Path:
        """Return the path of the prediction of ``case``, or raise ``InputError`` if it has several."""
        paths = [file.path for file in self.prediction_files[case.pairing_key]]
        if len(paths) > 1:
            raise InputError(f"{paths[0]} and {paths[1]} are both predictions of this case. Remove one.")
        return paths[0]

    def read_pair(self, case: Case) -> MaskPair:
        """Return the masks of ``case``, or raise ``InputError`` if they cannot be read or aligned."""
        case = replace(case, reader_options=self.reader_options)
        prediction_path = self.get_prediction_path(case)
        image, label = self._read_label(case)
        prediction = read_label(self._make_prediction_case(case, prediction_path), self.task)
        label_path = get_case_paths(case, "label")[0]
        if self._lacks_geometry(label) and not self._lacks_geometry(prediction):
            label = align_mask(label, label_path, prediction.grid, prediction_path, case, False)
        # A prediction has the EXIF orientation and the full grid of its image, which a label may lack.
        is_rotated = prediction.grid.exif_orientation != _UNROTATED_EXIF_ORIENTATION
        if is_rotated or prediction.array.size > label.array.size:
            label = align_mask(label, label_path, prediction.grid, prediction_path, case, self.task.is_2d)
        else:
            prediction = align_mask(prediction, prediction_path, label.grid, label_path, case, self.task.is_2d)
        return MaskPair(image, label, prediction)

    def _lacks_geometry(self, mask: Scan) -> bool:
        return mask.grid.has_placeholder_geometry and not self.task.is_2d

    def _read_label(self, case: Case) -> tuple[Scan | None, Scan]:
        """Return the image, if it was read, and the label. A placeholder header gets the image's or ``--geometry``."""
        image = None
        label = read_label(case, self.task)
        if self._lacks_geometry(label) and case.image and not case.errors:
            image, aligned_label = read_case(case, self.task)
            assert aligned_label is not None
            label = aligned_label
        if self._lacks_geometry(label) and self.reader_options.geometry:
            label = replace(label, grid=label.grid.override_geometry(self.reader_options.geometry))
        return image, label

    def _make_prediction_case(self, case: Case, prediction_path: Path) -> Case:
        """Return ``case`` with the prediction as its label. It keeps the label's scheme where the encodings agree."""
        case = replace(case, label=[prediction_path], segment_names=None)
        if self.label_scheme or self.label_mapping:
            return replace(case, label_scheme=self.label_scheme or case.label_scheme, label_mapping=self.label_mapping)
        if self.task.is_2d and len(self.task.classes) == 1 and _is_black_and_white(prediction_path):
            # Inference saves a single 2D class as 0 and 255, whatever the scheme of the labels.
            return replace(case, label_scheme=LABEL_SCHEMES["binary"], label_mapping=None)
        if read_case_segments(case):
            return case
        if self.task.is_2d and open_mask_2d(prediction_path)[0].mode not in _GRAYSCALE_MODES:
            return case
        if case.label_scheme and case.is_scheme_assumed and len(self.task.classes) > 1:
            example = format_scheme({value: re.sub("[,=']", "", name) for value, name in case.label_scheme.items()})
            raise InputError(
                f"The labels have names or colours, so the classes of the values in {prediction_path} are unknown. "
                f"Specify them, as in --prediction_labels '{example}'."
            )
        return replace(case, label_mapping=None)
