"""Reading a DICOM dataset and its tag values, with errors that name the file."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from monai_ext.io.read_errors import make_corrupt_file_error, translate_read_errors

_UNDEFINED_LENGTH = 0xFFFFFFFF


def _is_truncated(element: Any) -> bool:
    """Return whether a value is shorter than its declared length, which pydicom does not check."""
    return element.is_raw and len(element.value or b"") < element.length < _UNDEFINED_LENGTH


def read_dicom_dataset(path: Path, with_pixels: bool = False) -> Any:
    """Return the pydicom dataset in ``path``, and raise ``InputError`` if the file is truncated."""
    import pydicom

    with translate_read_errors(path):
        dataset = pydicom.dcmread(path, stop_before_pixels=not with_pixels, force=True)
    if any(_is_truncated(element) for element in dataset.values()):
        raise make_corrupt_file_error(path, "it is truncated")
    if "TransferSyntaxUID" not in dataset.file_meta:  # old archives write no file meta information
        is_implicit_vr, _ = dataset.original_encoding
        transfer_syntax = pydicom.uid.ImplicitVRLittleEndian if is_implicit_vr else pydicom.uid.ExplicitVRLittleEndian
        dataset.file_meta.TransferSyntaxUID = transfer_syntax
    return dataset


def _get_unvalidated_uid(item: Any, keyword: str) -> str:
    """Return a UID without pydicom's validation, which warns about the invalid UIDs of many anonymizers."""
    value = item.get_item(keyword).value or ""
    return value.decode("latin-1").strip("\0 ") if isinstance(value, bytes) else str(value)


def get_nested_tag_value(path: Path, item: Any, *keywords: str) -> Any:
    """Return the value at the path ``keywords``, through the first item of each sequence; ``None`` if it is empty."""
    *sequence_keywords, keyword = keywords
    with translate_read_errors(path):  # pydicom parses a value on first access
        for sequence_keyword in sequence_keywords:
            item = (item.get(sequence_keyword) or [{}])[0]
        is_uid = keyword.endswith("UID") and keyword in item
        value = _get_unvalidated_uid(item, keyword) if is_uid else item.get(keyword)
    return None if value == "" else value


def get_sequence_items(path: Path, item: Any, keyword: str) -> Any:
    """Return the items of a sequence, or an empty list if it is absent."""
    return get_nested_tag_value(path, item, keyword) or []


def parse_finite_floats(value: Any, count: int) -> np.ndarray | None:
    """Return a tag value as ``count`` finite floats (any number if -1), or ``None`` if it is not that."""
    with suppress(TypeError, ValueError):
        array = np.array(value, float).reshape(count)
        if np.isfinite(array).all():
            return array
    return None


def get_integer_tag_value(path: Path, item: Any, keyword: str) -> int:
    """Return a required integer, and raise ``InputError`` if it is absent or invalid."""
    value = parse_finite_floats(get_nested_tag_value(path, item, keyword), 1)
    if value is None:
        raise make_corrupt_file_error(path, f"it has no valid {keyword}")
    return int(value[0])


def has_position_tags(dataset: Any) -> bool:
    """Return whether ``dataset`` has the tags for a position in the patient coordinate system."""
    return "ImagePositionPatient" in dataset or "PerFrameFunctionalGroupsSequence" in dataset
