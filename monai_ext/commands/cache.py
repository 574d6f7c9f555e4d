"""``cache``: listing and pruning the cache of preprocessed cases."""

from __future__ import annotations

import time
from collections.abc import Iterable
from pathlib import Path

from monai_ext.io.cache_directory import get_cache_directory
from monai_ext.options import NON_NEGATIVE_INTEGER, parse_value
from monai_ext.runtime.console import get_logger

logger = get_logger(__name__)

DAY_IN_SECONDS = 86_400
_CASES_SUBDIRECTORY = "slices"
_CASE_FILE_PATTERN = "*.slices"
_MEMO_SUBDIRECTORIES = ("digests", "facts")
_ALL_SUBDIRECTORIES = (_CASES_SUBDIRECTORY, *_MEMO_SUBDIRECTORIES, "phantoms")
_DISPLAYED_HASH_LENGTH = 8


def _format_total_size(paths: Iterable[Path]) -> str:
    byte_count = sum(path.stat().st_size for path in paths)
    return f"{byte_count / 1e6:,.0f} MB"


def _list_files(cache_directory: Path, subdirectory_names: Iterable[str]) -> list[Path]:
    paths = []
    for name in subdirectory_names:
        paths += [path for path in (cache_directory / name).rglob("*") if path.is_file()]
    return paths


def _prune_cache(cache_directory: Path, max_age_days: int) -> None:
    """Remove the cases and the memoized values that are older than ``max_age_days``. Reading a case resets its age."""
    cutoff_time = time.time() - DAY_IN_SECONDS * max_age_days

    def is_expired(path: Path) -> bool:
        return path.stat().st_mtime <= cutoff_time

    case_paths = list(filter(is_expired, cache_directory.glob(f"{_CASES_SUBDIRECTORY}/*/{_CASE_FILE_PATTERN}")))
    metadata_paths = [path.with_suffix(".json") for path in case_paths]
    memo_paths = list(filter(is_expired, _list_files(cache_directory, _MEMO_SUBDIRECTORIES)))
    logger.info(f"Removing {len(case_paths)} cached cases, {_format_total_size(case_paths)}.")
    for path in (*case_paths, *metadata_paths, *memo_paths):
        path.unlink(missing_ok=True)


def _print_cache_usage(cache_directory: Path) -> None:
    total_size = _format_total_size(_list_files(cache_directory, _ALL_SUBDIRECTORIES))
    logger.info(f"{cache_directory} contains {total_size}.")
    for pipeline_directory in sorted(cache_directory.glob(f"{_CASES_SUBDIRECTORY}/*")):
        case_paths = list(pipeline_directory.glob(_CASE_FILE_PATTERN))
        if not case_paths:
            continue
        last_use_time = max(path.stat().st_mtime for path in case_paths)
        age_days = (time.time() - last_use_time) / DAY_IN_SECONDS
        logger.info(
            f"  Preprocessing {pipeline_directory.name[:_DISPLAYED_HASH_LENGTH]}: {len(case_paths)} cases, "
            f"{_format_total_size(case_paths)}, last used {age_days:.0f} days ago"
        )


def manage_cache(cache_dir: str | None = None, prune: int | str | None = None) -> None:
    """Print the size of the cache, and of the cases of each preprocessing pipeline.

    Args:
        cache_dir: the cache's directory; by default, the user's.
        prune: first remove the entries that have been unused for this many days.

    Raises:
        InputError: if ``prune`` is not an integer from 0.
    """
    cache_directory = get_cache_directory(cache_dir)
    if prune is not None:
        _prune_cache(cache_directory, parse_value("prune", NON_NEGATIVE_INTEGER, prune))
    _print_cache_usage(cache_directory)
