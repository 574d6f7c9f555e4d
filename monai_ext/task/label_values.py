"""Mapping between the label values that a dataset stores and the class indices of a task."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from monai_ext.runtime.errors import InputError
from monai_ext.task.names import BACKGROUND, canonicalize_name

BINARY_PNG_LABEL_VALUES = (0, 255)
MAX_PNG_LABEL_VALUE = 2**16 - 1


def map_values_to_class_indices(
    scheme: Mapping[int, str], class_names: Sequence[str], get_class_index: Callable[[str], int | None]
) -> dict[int, int]:
    """Return the class index of each label value in ``scheme``. The value 0 defaults to background."""
    class_index_by_value = {0: 0}
    foreground_names = set(map(canonicalize_name, scheme.values())) - {BACKGROUND}
    if len(class_names) == 1 and len(foreground_names) == 1:  # the only structure is the only class, under any name
        for value, name in scheme.items():
            class_index_by_value[value] = int(canonicalize_name(name) != BACKGROUND)
        return class_index_by_value

    unknown_names = [name for name in scheme.values() if get_class_index(name) is None]
    if unknown_names:
        raise InputError(
            f"The data labels {', '.join(unknown_names)}, but the model's classes are {', '.join(class_names)}. "
            "Map each value to a class, as in --labels '1=name,2=background', or set task::classes in an overlay."
        )
    for value, name in scheme.items():
        class_index_by_value[value] = get_class_index(name) or 0
    return class_index_by_value


def select_output_label_values(
    scheme: Mapping[int, str], class_names: Sequence[str], class_index_by_value: Mapping[int, int]
) -> list[int]:
    """Return one label value of ``scheme`` for each class index, starting with the background."""
    background_values = [value for value, class_index in class_index_by_value.items() if class_index == 0]
    unused_value = max(class_index_by_value) + 1
    output_values = [background_values[0] if background_values else unused_value]
    for class_index, class_name in enumerate(class_names, 1):
        class_values = [value for value in scheme if class_index_by_value[value] == class_index]
        if not class_values:
            raise InputError(f"The label scheme has no value for {class_name}. Specify one with --labels.")
        canonical_name = canonicalize_name(class_name)
        same_name_values = [value for value in class_values if canonicalize_name(scheme[value]) == canonical_name]
        output_values.append(min(same_name_values or class_values))
    return output_values


def validate_png_label_values(label_values: Sequence[int]) -> None:
    """Raise ``InputError`` unless a 16-bit PNG can store ``label_values``."""
    if min(label_values) < 0 or max(label_values) > MAX_PNG_LABEL_VALUE:
        raise InputError(
            f"A PNG mask holds values from 0 to {MAX_PNG_LABEL_VALUE:,}, but the label values are {label_values}. "
            "Specify values in that range with --labels."
        )
