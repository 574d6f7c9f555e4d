"""Normalizing and tokenizing the names of cases, files and directories."""

from __future__ import annotations

import re
import unicodedata
from pathlib import Path

from monai_ext.io.dicom.files import DICOM_EXTENSIONS
from monai_ext.io.file_types import split_image_extension

SUBSET_ALIASES: dict[str, str | None] = {
    **dict.fromkeys(("training", "train")),
    **dict.fromkeys(("validation", "valid", "val"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
"""The ``Case.subset`` for each spelling. Training cases have none, since a split may assign them to any subset."""

MASK_WORD_PATTERN = r"(?:seg|segm|dseg|segmentation|mask|label|labels|gt|pred)"
IMAGE_WORD_PATTERN = r"(?:volume|image|imaging|img|ct|scan)"
NAME_SEPARATOR = re.compile(r"[\s_.-]+")
_ROLE_WORD = re.compile(
    rf"(?:{MASK_WORD_PATTERN}|{IMAGE_WORD_PATTERN}|input|original|annotation|ground|truth|data|jpeg|tr|ts)s?"
)
_ROLE_AFFIX = re.compile(rf"^(?:{IMAGE_WORD_PATTERN}|segmentation)[_-]|[_-]{IMAGE_WORD_PATTERN}$")
_TOKEN = re.compile(r"\d+|[A-Z]+(?![a-z])|[^\W\d_][^\W\dA-Z_]*")  # a number, an acronym, or a camel-case word


def casefold_name(name: str) -> str:
    """Return ``name`` without differences in letter case, Unicode normalization or surrounding whitespace."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def get_case_key(name: str) -> str:
    """Return the key that pairs the files of a case: the casefolded ``name`` without affixes such as ``volume-``."""
    return _ROLE_AFFIX.sub("", casefold_name(name))


def get_file_stem(path: Path) -> str:
    """Return the name of ``path`` without its image or DICOM extension."""
    if path.suffix.lower() in DICOM_EXTENSIONS and not path.is_dir():
        return path.stem
    return split_image_extension(path)[0]


def get_image_extension(path: Path) -> str:
    """Return the image extension of ``path``. It is empty for DICOM files and series directories."""
    return split_image_extension(path)[1]


def tokenize_name(name: str) -> list[str]:
    """Return the casefolded words and numbers in ``name``."""
    return [casefold_name(token) for token in _TOKEN.findall(name)]


def extract_numbers(name: str) -> tuple[int, ...]:
    """Return the unsigned integers in ``name``, in order."""
    return tuple(map(int, re.findall(r"\d+", name)))


def remove_role_words(name: str) -> str:
    """Return ``name`` without the words that only state a file's role, such as ``images`` or ``GroundTruth``."""
    kept_parts = []
    for part in NAME_SEPARATOR.split(name):
        if not all(map(_ROLE_WORD.fullmatch, tokenize_name(part))):
            kept_parts.append(part)
    return "_".join(kept_parts)


def infer_subset(path: Path, root: Path) -> str | None:
    """Return ``"test"`` or ``"validation"`` if the innermost directory below ``root`` that names a subset does so."""
    if path.parent.name.lower() in ("imagests", "labelsts") or path.name.lower().startswith("test-volume"):
        return "test"
    for directory_name in reversed(path.relative_to(root).parts[:-1]):
        ascii_name = re.sub(r"[^A-Za-z]", " ", directory_name)  # some scripts have no separators between words
        subsets = {SUBSET_ALIASES[word] for word in tokenize_name(ascii_name) if word in SUBSET_ALIASES}
        if subsets:
            return subsets.pop() if len(subsets) == 1 else None
    return None
