"""Canonical names of channels and anatomical structures."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

BACKGROUND = "background"

_CANONICAL_NAMES_BY_SYNONYM = {
    **dict.fromkeys(("t1w", "t1n"), "t1"),
    **dict.fromkeys(("t1c", "t1gd", "t1wce"), "t1ce"),
    "t2w": "t2",
    **dict.fromkeys(("t2f", "t2flair"), "flair"),
    "edema": "oedema",
    **dict.fromkeys(("cancer", "livertumour"), "tumour"),
}
# These apply only to a task with all three classes. The name of a nested region maps to the class that it adds.
_GLIOMA_SYNONYMS = {
    "oedema": ["peritumoraledema", "ed", "snfh", "wholetumour"],
    "necrosis": ["nonenhancing", "nonenhancingtumour", "necrotic", "necroticcore", "ncr", "netc", "tumourcore"],
    "enhancing": ["enhancingtumour", "et"],
}


def canonicalize_name(name: str) -> str:
    """Return the canonical spelling of a channel or structure name, ignoring letter case, separators and synonyms."""
    normalized_name = re.sub(r"tumor(?![a-z])", "tumour", name.casefold())
    normalized_name = re.sub(r"[\W_]", "", normalized_name)
    return _CANONICAL_NAMES_BY_SYNONYM.get(normalized_name, normalized_name or name)


def has_glioma_classes(class_names: Iterable[str]) -> bool:
    """Return whether ``class_names`` include edema, necrosis and enhancing tumor."""
    return _GLIOMA_SYNONYMS.keys() <= set(map(canonicalize_name, class_names))


def map_structures_to_class_indices(classes: Sequence[str] | Mapping[str, Sequence[str]]) -> dict[str, int]:
    """Return the class index of each canonical structure name, for the ``classes`` argument of a ``Task``."""
    is_glioma = has_glioma_classes(classes)
    class_index_by_structure = {BACKGROUND: 0}
    for class_index, class_name in enumerate(classes, 1):
        structure_names = [class_name]
        if isinstance(classes, Mapping):
            structure_names += classes[class_name]
        if is_glioma:
            structure_names += _GLIOMA_SYNONYMS.get(canonicalize_name(class_name), [])
        for structure_name in structure_names:
            class_index_by_structure[canonicalize_name(structure_name)] = class_index
    return class_index_by_structure
