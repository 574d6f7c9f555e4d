"""Translation of the errors that libraries raise for unreadable files into ``InputError``."""

from __future__ import annotations

import errno
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from monai_ext.runtime.errors import InputError

_MAX_DEFLATE_RATIO = 1032


def make_corrupt_file_error(path: Path, cause: str) -> InputError:
    """Return the error for a file that cannot be parsed. A zip archive or an empty file overrides ``cause``."""
    if zipfile.is_zipfile(path):
        return InputError(f"{path} is a zip archive. Extract it first.")
    if path.is_file() and path.stat().st_size == 0:
        cause = "it is empty"
    return InputError(f"{path} is damaged ({cause}). Download or export it again.")


def _describe_parse_error(error: Exception) -> str:
    """Return the last line of the library's message, to be quoted in the ``InputError``."""
    message_lines = str(error).strip().splitlines()
    if not message_lines:
        return type(error).__name__
    if "CRC" in message_lines[-1]:  # gzip has no separate exception type for this
        return "its checksum failed"
    return message_lines[-1]


def _make_read_error(path: Path, error: Exception) -> InputError:
    if isinstance(error, OSError):
        if error.errno == errno.ENOENT:
            return InputError(f"{path} does not exist.")
        if error.errno == errno.ELOOP:
            return InputError(f"{path} is a circular symbolic link. Repair or remove it.")
        # EINVAL is a sign of corruption: it results from seeking to an invalid offset.
        if error.errno in errno.errorcode and error.errno != errno.EINVAL:
            return InputError(f"{path} cannot be read: {str(error.strerror).lower()}.")
    return make_corrupt_file_error(path, _describe_parse_error(error))


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Convert any exception in the block into an ``InputError`` that names ``path``.

    The block must contain only library calls on that file. Otherwise a bug would be reported as a corrupt file.
    """
    try:
        yield
    except (InputError, MemoryError, ImportError):
        raise
    except Exception as error:
        raise _make_read_error(path, error) from error


def check_file_size(path: Path, declared_bytes: int, is_compressed: bool) -> None:
    """Reject a file that is too small for the ``declared_bytes`` of its header, before they are allocated."""
    with translate_read_errors(path):
        file_bytes = path.stat().st_size
    max_bytes = file_bytes * _MAX_DEFLATE_RATIO if is_compressed else file_bytes
    if declared_bytes > max_bytes:
        cause = f"its header declares {declared_bytes:,} bytes of voxels, but the file has {file_bytes:,} bytes"
        raise make_corrupt_file_error(path, cause)
