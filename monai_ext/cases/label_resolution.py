"""Choosing a case's label scheme from ``--labels``, the choices stored in a model, and the detected scheme."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

from monai_ext.cases.schemes import LabelScheme, ParsedLabels, format_scheme, parse_labels
from monai_ext.io.case import Case
from monai_ext.io.case_reader import get_case_paths, read_case_segments
from monai_ext.io.masks.segments import WILDCARD_LABEL
from monai_ext.runtime.errors import InputError
from monai_ext.task import BACKGROUND, Task, canonicalize_name

_MAX_GRAY_LEVEL = 255


def _has_only_named_segments(case: Case) -> bool:
    """Return whether every mask of ``case`` names its segments, so that its values need no scheme."""
    try:
        named_paths = {segment.path for segment in read_case_segments(case)}
    except InputError:  # reading the case reports the error
        return True
    return bool(named_paths) and named_paths == set(get_case_paths(case, "label"))


def _is_inverted_binary_scheme(scheme: LabelScheme) -> bool:
    """Return whether ``scheme`` describes an 8-bit mask with a black foreground on a lighter background."""
    foreground_values = [value for value, name in scheme.items() if canonicalize_name(name) != BACKGROUND]
    return foreground_values == [0] and 0 <= min(scheme) < max(scheme) <= _MAX_GRAY_LEVEL


def _adapt_labels_to_task(labels: ParsedLabels, task: Task) -> ParsedLabels:
    """Return ``labels`` in the form in which the task's masks are read and saved."""
    scheme, mapping = labels
    if task.is_2d and _is_inverted_binary_scheme(scheme):  # read as colors, since such masks have antialiased edges
        names_by_color = {f"#{level:02x}{level:02x}{level:02x}": name for level, name in scheme.items()}
        return ParsedLabels({}, mapping | names_by_color)
    wildcard_name = mapping.get(WILDCARD_LABEL, BACKGROUND)
    names_with_values = set(map(canonicalize_name, [BACKGROUND, *scheme.values()]))
    if scheme and canonicalize_name(wildcard_name) not in names_with_values:  # a saved mask needs a value for it
        unused_value = next(value for value in itertools.count(1) if value not in scheme)
        return ParsedLabels(scheme | {unused_value: wildcard_name}, mapping)
    return labels


def _rename_structures(scheme: LabelScheme, mapping: Mapping[str, str]) -> LabelScheme:
    new_names = {canonicalize_name(old_name): new_name for old_name, new_name in mapping.items()}
    return {value: new_names.get(canonicalize_name(name), name) for value, name in scheme.items()}


def _describe_missing_scheme(task: Task) -> str:
    class_name = task.classes[0]
    message = (
        "Neither the filenames nor a dataset.json define the label values. Pass --labels with a scheme, such as "
        f"brats2021, brats2023, msd_brain or lits, or with the values, as in '1={class_name},2=...'"
    )
    if task.is_2d:
        message += f", or with the colours, as in '#ff0000={class_name},...'"
    return f"{message}."


@dataclass(frozen=True)
class LabelResolver:
    """Applies the user's labels, or else the model's stored choice, or else the detected scheme, to cases.

    Attributes:
        task: the task whose classes the labels map to.
        user_labels: the parsed value of ``--labels``.
        stored_choices: the ``--labels`` of the model's training, by the layout and scheme that they overrode.
        requires_labels: the masks will be read, so a case with masks needs a scheme.
    """

    task: Task
    user_labels: ParsedLabels
    stored_choices: Mapping[str, str]
    requires_labels: bool

    def resolve_case(self, case: Case) -> None:
        """Set the label fields of ``case``, or add to its ``errors`` if its label values are undefined."""
        scheme, mapping = _adapt_labels_to_task(self._select_overrides(case), self.task)
        if not scheme and not mapping:
            mapping = case.label_mapping or {}
        case.label_mapping = mapping or None
        uses_colors = self.task.is_2d and any(key.startswith("#") for key in mapping)
        if uses_colors:  # colors override the detected scheme and any label map, but not one-structure masks
            segment_names = case.segment_names or {}
            case.segment_names = {key: name for key, name in segment_names.items() if isinstance(name, str)}
            case.label_scheme = None
        elif mapping:  # it also renames the structures that a dataset.json lists
            case.label_scheme = _rename_structures(case.label_scheme or {}, mapping)

        scheme_error = case.scheme_error
        case.scheme_error = None
        needs_scheme = self.requires_labels and not case.label_scheme
        if scheme:
            case.label_scheme = scheme
        elif needs_scheme and (uses_colors or _has_only_named_segments(case)):
            case.label_scheme = dict(enumerate(self.task.classes, 1))
            case.is_scheme_assumed = True
        elif scheme_error:
            case.errors.append(scheme_error)
        elif needs_scheme and case.label:
            case.errors.append(_describe_missing_scheme(self.task))

    def _select_overrides(self, case: Case) -> ParsedLabels:
        """Return the labels that override the detected scheme, if any, and record their origin in ``case``."""
        detected_scheme = f"{case.layout}: {format_scheme(case.label_scheme or {})}"  # models store this format
        scheme, mapping = self.user_labels
        if scheme or mapping:
            case.label_choice = [detected_scheme, format_scheme({**scheme, **mapping})]
        elif detected_scheme in self.stored_choices:
            stored_labels = self.stored_choices[detected_scheme]
            case.warnings.append(f"Using --labels '{stored_labels}' from the model's training.")
            return parse_labels(stored_labels)
        return self.user_labels
