"""File locks, also on network file systems that do not support ``flock``."""

from __future__ import annotations

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from monai_ext.runtime.errors import InputError

_UNSUPPORTED_ERRORS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP)
STALE_LOCK_TIMEOUT = 1.0  # seconds: the first attempt may only remove a killed process's file


class DirectoryLockedError(InputError):
    """Another process is writing to the directory."""


def _acquire_lock(path: Path, timeout: float) -> BaseFileLock:
    lock: BaseFileLock = FileLock(path, fallback_to_soft=False)  # filelock's own fallback handles only ENOSYS
    try:
        lock.acquire(timeout)
    except OSError as error:
        if error.errno not in _UNSUPPORTED_ERRORS:
            raise
        lock = SoftFileLock(f"{path}.pid")
        lock.acquire(max(timeout, STALE_LOCK_TIMEOUT))
    return lock


@contextmanager
def hold_lock(path: Path, timeout: float = 0) -> Iterator[None]:
    """Hold an exclusive lock on ``path``, waiting up to ``timeout`` seconds for it.

    The OS releases the lock when the process exits. Where the file system has no locks, a file with the process ID
    replaces it. A later process on the same host removes that file if its owner was killed.

    Raises:
        DirectoryLockedError: if another process holds the lock.
    """
    try:
        lock = _acquire_lock(path, timeout)
    except Timeout as error:
        raise DirectoryLockedError(
            f"Another process is writing to {path.parent}. Wait for it, or choose another --output_dir. "
            f"If that process was killed on another host, delete {error.lock_file}."
        ) from error
    try:
        yield
    finally:
        lock.release()
