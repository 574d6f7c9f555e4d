"""The record inside an export's weights file, which is a plain state dictionary."""

from __future__ import annotations

from typing import Any

from monai_ext.runtime.private_apis import get_state_dict_metadata

EXPORT_METADATA_KEY = "monai_ext"
"""The key of the record in the state dictionary's metadata."""


def is_exported_state_dict(content: Any) -> bool:
    return EXPORT_METADATA_KEY in get_state_dict_metadata(content)


def get_record_fields(content: Any) -> Any:
    """Return the mapping with a file's record: the metadata of an exported state dictionary, otherwise ``content``."""
    return get_state_dict_metadata(content).get(EXPORT_METADATA_KEY, content)
