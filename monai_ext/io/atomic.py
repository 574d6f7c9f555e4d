"""Atomic file writes: each either completes or leaves the previous file unchanged."""

from __future__ import annotations

import csv
import filecmp
import io
import json
import os
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from monai_ext.runtime.errors import InputError

REPLACE_RETRY_DELAYS = (0.01, 0.1, 0.5, 2.0)  # seconds

_PARTIAL_FILE_PREFIX = ".partial-"
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def _replace_file(source: Path, target: Path) -> None:
    """Rename ``source`` over ``target``. Windows denies that while any process has ``target`` open or mapped.

    A cache entry that another run has mapped already has the same content. Other readers close the file soon.
    """
    for delay in REPLACE_RETRY_DELAYS:
        with suppress(PermissionError):
            os.replace(source, target)
            return
        with suppress(OSError):
            if filecmp.cmp(source, target, shallow=False):
                return
        time.sleep(delay)
    os.replace(source, target)


def write_bytes(path: Path, *buffers: Any, durable: bool = True) -> None:
    """Write ``buffers`` to ``path``. Without ``durable``, a power failure (but no crash) can lose the content."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(_PARTIAL_FILE_PREFIX + uuid.uuid4().hex)
    try:
        with partial_path.open("wb") as file:
            for buffer in buffers:
                file.write(buffer)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        _replace_file(partial_path, path)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        partial_path.unlink(missing_ok=True)


def remove_partial_files(directory: Path, min_age_seconds: float = 0.0) -> None:
    """Remove the temporary files of killed writers from ``directory``, if they are at least ``min_age_seconds`` old."""
    for partial_path in directory.glob(_PARTIAL_FILE_PREFIX + "*"):
        with suppress(FileNotFoundError, PermissionError):  # its writer has just finished, or still has it open
            age_seconds = time.time() - partial_path.stat().st_mtime
            if age_seconds >= min_age_seconds:
                partial_path.unlink()


def write_text(path: Path, text: str, durable: bool = True) -> None:
    """Write ``text`` as UTF-8."""
    write_bytes(path, text.encode(), durable=durable)


def write_json(path: Path, content: Any) -> None:
    """Write ASCII JSON, which is read correctly in any locale. MONAI opens configs in the locale's encoding."""
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def write_torch(path: Path, content: Any) -> None:
    """Write ``content`` with ``torch.save``."""
    buffer = io.BytesIO()
    torch.save(content, buffer)
    write_bytes(path, buffer.getbuffer())


def _escape_formula(value: Any) -> Any:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    if isinstance(value, str) and value.startswith(_FORMULA_PREFIXES):
        return f"'{value}"
    return value


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]], header: Sequence[str] = ()) -> None:
    """Write ``rows``, with formulas escaped. The columns are the first row's keys, or ``header`` if there is none."""
    columns = list(rows[0] if rows else header)
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(_escape_formula(column) for column in columns)
    for row in rows:
        writer.writerow(_escape_formula(row.get(column)) for column in columns)
    write_text(path, buffer.getvalue())


def read_json(path: Path) -> Any:
    """Return the parsed content of ``path``, and raise ``InputError`` if it is not valid JSON."""
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error
    except RecursionError as error:
        raise InputError(f"{path} nests its lists or objects too deeply to be parsed. Regenerate it.") from error
