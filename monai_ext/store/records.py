"""Reading and writing records: JSON and PyTorch files that carry a format version."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from monai_ext import __version__
from monai_ext.io import atomic
from monai_ext.runtime.errors import InputError
from monai_ext.store.export_metadata import get_record_fields
from monai_ext.store.migrations import migrate_record

FORMAT_VERSION = 3
VERSION_FIELDS = {"format_version": FORMAT_VERSION, "monai_ext_version": __version__}


class DamagedFileError(InputError):
    """A PyTorch file fails its checksums, or cannot be loaded with ``weights_only=True``."""


def save_record(path: Path, content: Mapping[str, Any]) -> None:
    """Write ``content`` and the version fields as JSON or, to a ``.pt`` file, for loading with ``weights_only``."""
    write_file = atomic.write_torch if path.suffix == ".pt" else atomic.write_json
    write_file(path, {**content, **VERSION_FIELDS})


def _verify_checksums(path: Path) -> None:
    """Verify the checksum of each tensor, which PyTorch stores but does not check."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        if archive.testzip():
            raise zipfile.BadZipFile


def _load_torch_file(path: Path) -> Any:
    try:
        _verify_checksums(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise DamagedFileError(f"{path} is damaged, or holds more than weights ({type(error).__name__}).") from error


def load_record(path: Path) -> dict[str, Any]:
    """Return the content of a JSON or PyTorch file, migrated to the current format.

    Raises:
        DamagedFileError: if a PyTorch file cannot be read.
        InputError: if the file is missing, contains no mapping, or has a later format.
    """
    if not path.is_file():
        raise InputError(f"{path} does not exist.")
    content = atomic.read_json(path) if path.suffix == ".json" else _load_torch_file(path)
    if not isinstance(content, Mapping):
        raise InputError(f"{path} holds a {type(content).__name__}, not weights or a record of monai_ext.")
    version = get_record_fields(content).get("format_version", FORMAT_VERSION)
    if not isinstance(version, int) or version > FORMAT_VERSION:
        raise InputError(f"{path} has format {version}, from a later monai_ext than {__version__}. Upgrade to read it.")
    return migrate_record(content, version, path)


def select_csv_columns(rows: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Return copies of score rows without the per-lesion list, which only ``details.json`` stores."""
    csv_rows = [dict(row) for row in rows]
    for row in csv_rows:
        row.pop("each_lesion", None)
    return csv_rows


def save_scores(directory: Path, rows: Sequence[Mapping[str, Any]], summary: Mapping[str, Any]) -> None:
    """Write ``scores.csv``, with a row per case and region, and ``summary.json``."""
    atomic.write_csv(directory / "scores.csv", select_csv_columns(rows))
    save_record(directory / "summary.json", summary)
