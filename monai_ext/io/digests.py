"""Content hashes of files, and a JSON cache that is keyed by them."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from monai_ext import __version__
from monai_ext.io.atomic import write_text

CACHE_VERSION = f"{__version__}/4"
"""Part of every cache key. Increment its last number when the cached content changes between releases."""

_HEX_DIGEST_LENGTH = 32
_READ_CHUNK_BYTES = 2**20
_DETACHED_HEADER_EXTENSIONS = (".mhd", ".nhdr", ".hdr")


def compute_short_hash(content: Any) -> str:
    """Return a truncated SHA-256 hash of the JSON encoding of ``content``."""
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:_HEX_DIGEST_LENGTH]


def _hash_files(paths: Sequence[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as stream:
            while chunk := stream.read(_READ_CHUNK_BYTES):
                digest.update(chunk)
    return digest.hexdigest()[:_HEX_DIGEST_LENGTH]


def _list_content_files(path: Path) -> list[Path]:
    """Return the files in a directory, a detached header with its voxel data files, or else ``path`` alone."""
    if path.is_dir():
        return sorted(child for child in path.iterdir() if child.is_file())
    if path.suffix.lower() in _DETACHED_HEADER_EXTENSIONS:
        return sorted(sibling for sibling in path.parent.iterdir() if sibling.name.startswith(f"{path.stem}."))
    return [path]


def _get_stat_key(path: Path) -> tuple[str, int, int, int, int]:
    status = path.stat()
    return str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def compute_content_digest(paths: Sequence[Path], cache_dir: Path | None = None) -> str:
    """Return a hash of the content of the files and directories in ``paths``.

    With ``cache_dir``, the hash is cached until the size, a timestamp or the inode of a file changes.
    """
    file_paths = []
    for path in paths:
        file_paths += _list_content_files(path)
    if cache_dir is None:
        return _hash_files(file_paths)

    stat_keys = [_get_stat_key(path) for path in file_paths]
    cache_path = cache_dir / "digests" / compute_short_hash(stat_keys)
    with suppress(FileNotFoundError):
        if cached_digest := cache_path.read_text(encoding="utf-8"):
            return cached_digest
    digest = _hash_files(file_paths)
    write_text(cache_path, digest, durable=False)
    return digest


def get_or_compute_cached(key: Any, paths: Sequence[Path], cache_dir: Path, compute: Callable[[], Any]) -> Any:
    """Return the result of ``compute`` after a JSON round trip, cached by ``key`` and the content of ``paths``."""
    content_digest = compute_content_digest(paths, cache_dir)
    cache_path = cache_dir / "facts" / compute_short_hash([CACHE_VERSION, key, content_digest])
    with suppress(FileNotFoundError, ValueError):
        return json.loads(cache_path.read_bytes())
    serialized_result = json.dumps(compute())
    write_text(cache_path, serialized_result, durable=False)
    return json.loads(serialized_result)
