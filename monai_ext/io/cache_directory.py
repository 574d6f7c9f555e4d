"""The location of the cache. It contains patient images, so it is readable only by its owner."""

from __future__ import annotations

import atexit
import os
import shutil
import tempfile
import threading
from functools import cache
from pathlib import Path

from monai_ext.runtime.console import get_logger
from monai_ext.runtime.errors import InputError

logger = get_logger(__name__)

_RESOLUTION_LOCK = threading.Lock()  # worker threads must use the same temporary directory


def _create_writable_directory(path: str | Path) -> Path | None:
    """Return the directory ``path``, created if necessary, or ``None`` if this process cannot write to it."""
    try:
        directory = Path(path).expanduser()
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError):  # expanduser raises RuntimeError for a user without a home directory
        return None
    return directory if os.access(directory, os.W_OK) else None


@cache
def _create_temporary_cache(default_path: Path) -> Path:
    directory = Path(tempfile.mkdtemp(prefix="monai_ext-"))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    logger.warning(
        f"The default cache directory {default_path} is not writable, so this process uses {directory} and deletes "
        "it on exit. To keep the cache between runs, give --cache_dir or set XDG_CACHE_HOME."
    )
    return directory


def get_cache_directory(cache_dir: str | Path | None = None) -> Path:
    """Return ``cache_dir``, or by default ``monai_ext`` in the user's cache directory, and create it.

    If the default is not writable, as in a container with a read-only home, a temporary directory replaces it.

    Raises:
        InputError: if ``cache_dir`` is given and is not writable.
    """
    default_path = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "monai_ext")
    if directory := _create_writable_directory(cache_dir or default_path):
        return directory
    if cache_dir:
        raise InputError(f"--cache_dir {cache_dir} is not a writable directory. Choose another --cache_dir.")
    with _RESOLUTION_LOCK:
        return _create_temporary_cache(default_path)
