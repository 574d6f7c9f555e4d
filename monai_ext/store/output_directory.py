"""Output directories: creating and locking them, and deciding which files a job may replace."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from monai_ext.io.atomic import remove_partial_files
from monai_ext.runtime.errors import InputError, raise_input_errors
from monai_ext.store.locks import hold_lock
from monai_ext.store.manifest import OutputManifest

SCORE_FILENAMES = ("scores.csv", "summary.json", "report.html", "details.json", "subsets.csv")


def create_output_directory(directory: Path) -> None:
    """Create ``directory`` and its parents.

    Raises:
        InputError: if it is a file, or if this process cannot write to it.
    """
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is a file, but --output_dir must be a directory.")
    ancestor = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    if not os.access(ancestor, os.W_OK):
        raise InputError(f"Cannot write results to {directory}: {ancestor} is read-only. Choose another --output_dir.")
    directory.mkdir(parents=True, exist_ok=True)


@contextmanager
def lock_output_directory(directory: Path) -> Iterator[None]:
    """Create ``directory``, hold an exclusive lock on it, and remove the partial files of any killed process.

    Raises:
        DirectoryLockedError: if another process holds the lock.
    """
    create_output_directory(directory)
    with hold_lock(directory / ".lock"):
        remove_partial_files(directory)
        yield


@contextmanager
def open_report_directory(
    directory: Path,
    provenance: Mapping[str, Any],
    case_digests: Mapping[str, str],
    overwrite: bool,
    filenames: Sequence[str] = SCORE_FILENAMES,
) -> Iterator[dict[str, Any]]:
    """Lock ``directory`` for a report, and remove an earlier report of the same model and cases.

    Args:
        directory: the output directory.
        provenance: the job, model and settings of the report.
        case_digests: the digest of each input case, by case id.
        overwrite: also replace a report of another model or other cases.
        filenames: the files that the block may write.

    Yields:
        The manifest entry, whose ``inputs`` the block sets to the digests of the cases that have results.

    Raises:
        InputError: if ``directory`` contains a run, a study, or files that may not be replaced.
    """
    if (directory / "run.json").exists() or (directory / "study.json").exists():
        raise InputError(f"{directory} holds a run and its report. Try --output_dir {directory / 'test'}.")
    with lock_output_directory(directory):
        manifest = OutputManifest(directory)
        manifest.prepare_outputs(
            provenance, filenames, lambda case_id: case_digests.get(case_id, ""), overwrite, clear_existing=True
        )
        with manifest.track_outputs(filenames) as entry:
            yield entry


def validate_output_paths(output_paths: Sequence[Path], input_paths: Sequence[Path]) -> None:
    """Raise ``InputError`` if an output path resolves to an input path."""
    inputs_by_real_path = {os.path.realpath(path): path for path in input_paths}  # Path.resolve fails on a link cycle
    conflicts = []
    for output_path in output_paths:
        input_path = inputs_by_real_path.get(os.path.realpath(output_path))
        if input_path is not None:
            conflicts.append(f"{output_path} would overwrite {input_path}")
    raise_input_errors(conflicts, "Outputs would replace inputs. Choose another --output_dir:")
