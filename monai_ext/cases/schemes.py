"""Label schemes, which name the structure of each label value, and the syntax of ``--labels``."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from monai_ext.runtime.errors import InputError, make_unknown_name_error
from monai_ext.task import BACKGROUND, canonicalize_name

LabelScheme = dict[int, str]
STORED_VALUES_SCHEME_NAME = "values"
"""The value of ``--labels`` that confirms the default: 0 is background, and each other value is a class."""

LABEL_SCHEMES: dict[str, LabelScheme] = {
    **{f"brats{year}": {1: "necrosis", 2: "oedema", 4: "enhancing"} for year in range(2018, 2023)},
    "brats2023": {1: "necrosis", 2: "oedema", 3: "enhancing"},
    "brats2024": {1: "necrosis", 2: "oedema", 3: "enhancing", 4: BACKGROUND},  # 4 is the resection cavity
    "brats2024_ped": {1: "enhancing", 2: "necrosis", 3: "necrosis", 4: "oedema"},  # 3, cyst, is in the core
    "msd_brain": {1: "oedema", 2: "necrosis", 3: "enhancing"},
    "lits": {1: "liver", 2: "tumour"},
    "binary": {1: "foreground", 255: "foreground"},
}

# The regions that are conventionally scored, for the schemes above that have these structures.
STANDARD_REGIONS: list[dict[str, list[str]]] = [
    {"TC": ["necrosis", "enhancing"], "WT": ["necrosis", "oedema", "enhancing"], "ET": ["enhancing"]},
    {"liver": ["liver", "tumour"], "tumour": ["tumour"]},
]

_BACKGROUND_NAME = re.compile(r"back(ground)?\d*|bg|bkg|none|nothing|other|air|clearlabel|unlabell?ed|outside|0")
_LABEL_VALUE = re.compile(r"[+-]?\d{1,9}(\.0*)?")
_COLOR_OR_SEGMENT_NAME = re.compile(r"#[0-9a-f]{6}|[^#].*")


class ParsedLabels(NamedTuple):
    """The content of ``--labels``: the structure name of each label value, and of each segment name or color."""

    scheme: LabelScheme
    mapping: dict[str, str]


def is_label_value(value: Any) -> bool:
    """Return whether ``value`` is an integer, or one in text form such as ``"2"`` or ``"2.0"``."""
    return bool(_LABEL_VALUE.fullmatch(str(value)))


def parse_label_value(value: Any) -> int:
    """Return ``value`` as an integer. Raise ``ValueError`` unless ``is_label_value(value)``."""
    if not is_label_value(value):
        raise ValueError(f"The label value {value!r} is not an integer.")
    return int(float(value))


def _get_named_scheme(scheme_name: str) -> LabelScheme:
    if scheme_name.lower() == STORED_VALUES_SCHEME_NAME:
        return {}
    if scheme_name.lower() not in LABEL_SCHEMES:
        raise make_unknown_name_error("label scheme", scheme_name, [*LABEL_SCHEMES, STORED_VALUES_SCHEME_NAME])
    return LABEL_SCHEMES[scheme_name.lower()]


def _make_syntax_error(labels: Any) -> InputError:
    return InputError(f"Cannot parse --labels {labels!r}. Use the form '1=liver,2=tumour'.")


def _split_assignments(labels: str | Mapping[Any, str]) -> dict[str, str]:
    try:
        assignments = [item.split("=") for item in labels.split(",")] if isinstance(labels, str) else labels.items()
        return {str(key).strip(): name.strip() for key, name in assignments}
    except (ValueError, AttributeError) as error:
        raise _make_syntax_error(labels) from error


def _is_valid_mapping_entry(key: str, structure_name: str) -> bool:
    if not structure_name or not _COLOR_OR_SEGMENT_NAME.fullmatch(key):
        return False
    is_reversed = structure_name.isdecimal() and not key.startswith("#")  # as in liver=1
    return not is_reversed


def _is_zero_background(scheme: LabelScheme) -> bool:
    """Return whether 0 is the background. A synonym such as ``air`` is a class if another value is the background."""
    zero_name = canonicalize_name(scheme.get(0, BACKGROUND))
    if zero_name == BACKGROUND:
        return True
    has_other_background = BACKGROUND in map(canonicalize_name, scheme.values())
    return bool(_BACKGROUND_NAME.fullmatch(zero_name)) and not has_other_background


def parse_labels(labels: str | Mapping[Any, str]) -> ParsedLabels:
    """Parse the value of ``--labels``.

    Args:
        labels: the name of a scheme, text such as ``"1=liver,GTV=tumour,#ff0000=cyst"``, or the equivalent mapping.

    Raises:
        InputError: if the scheme is unknown or the syntax is invalid.
    """
    if isinstance(labels, str) and "=" not in labels:
        return ParsedLabels(_get_named_scheme(labels), {})
    scheme = {}
    mapping = {}
    for key, structure_name in _split_assignments(labels).items():
        if is_label_value(key):
            scheme[parse_label_value(key)] = structure_name
        elif key.startswith("#"):
            mapping[key.lower()] = structure_name
        else:
            mapping[key] = structure_name
    if not all(_is_valid_mapping_entry(key, structure_name) for key, structure_name in mapping.items()):
        raise _make_syntax_error(labels)
    if _is_zero_background(scheme):
        scheme.pop(0, None)
    return ParsedLabels(scheme, mapping)


def parse_scheme(labels: str | Mapping[Any, str]) -> LabelScheme:
    """Return the label scheme in ``labels``, without the segment names and colors. See ``parse_labels``."""
    return parse_labels(labels).scheme


def format_scheme(scheme: Mapping[Any, str]) -> str:
    """Return ``scheme`` in the syntax of ``--labels``."""
    return ",".join(f"{value}={name}" for value, name in scheme.items())
