"""The manifest of an output directory: the files that a job wrote, and the model and inputs behind them."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from monai_ext.io.atomic import write_text
from monai_ext.io.digests import compute_content_digest
from monai_ext.runtime.errors import InputError, raise_input_errors
from monai_ext.store import records
from monai_ext.store.config_comparison import describe_config_differences
from monai_ext.store.migrations import migrate_manifest_provenance

MANIFEST_FILENAME = "results.jsonl"
MAX_LISTED_DIFFERENCE_COUNT = 5


def _read_json_lines(path: Path) -> list[Any]:
    if not path.is_file():
        return []
    values = []
    for line in path.read_bytes().splitlines():
        with suppress(ValueError):  # a killed process can leave a truncated line
            values.append(json.loads(line))
    return values


def _normalize_provenance(provenance: Mapping[str, Any]) -> dict[str, Any]:
    """Return ``provenance`` as it would be read back from the manifest."""
    return json.loads(json.dumps(provenance))


class OutputManifest:
    """Maintains ``results.jsonl``: a header with the provenance, then entries with ``inputs`` and their ``files``.

    A file is listed before it is written, and again with its digest afterwards, so a process that is killed at any
    moment leaves no untracked file. Hold ``lock_output_directory`` while using a manifest.

    Attributes:
        provenance: the job, model and settings that produced the outputs, or ``None`` if there is no manifest.
        entries: the lines after the header.

    Raises:
        InputError: if ``directory`` contains a ``results.jsonl`` that is not a manifest.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.path = directory / MANIFEST_FILENAME
        self._append_lock = threading.Lock()

        lines = _read_json_lines(self.path)
        header = lines[0] if lines and isinstance(lines[0], dict) else {}
        if self.path.exists() and "made_by" not in header:
            raise InputError(f"{self.path} was not written by monai_ext. Move it, or choose another --output_dir.")
        version = header.get("format_version", records.FORMAT_VERSION)
        self.provenance: Any = migrate_manifest_provenance(header.get("made_by"), version)
        self.entries = lines[1:]

        # The digest is None for a file whose writing did not finish, and empty for a file that was not written.
        self._file_digests: dict[str, str | None] = {}
        for entry in self.entries:
            for filename, digest in entry["files"].items():
                if Path(filename).name == filename:  # an entry cannot refer to another directory
                    self._file_digests[filename] = digest

    @property
    def input_digests(self) -> dict[str, str]:
        """The digest of each case that has a result, by case id."""
        digests: dict[str, str] = {}
        for entry in self.entries:
            digests.update(entry.get("inputs", {}))
        return digests

    def has_provenance(self, provenance: Mapping[str, Any]) -> bool:
        return self.provenance == _normalize_provenance(provenance)

    def is_untracked_or_modified(self, filename: str) -> bool:
        """Return whether the file exists, but was not written by a job or has been modified since."""
        path = self.directory / filename
        stored_digest = self._file_digests.get(filename, "")
        if stored_digest is None or not path.exists():
            return False
        return not stored_digest or compute_content_digest([path]) != stored_digest

    def is_written(self, filename: str) -> bool:
        """Return whether a job finished writing the file, and it still exists."""
        return bool(self._file_digests.get(filename)) and (self.directory / filename).exists()

    def remove_outputs(self) -> None:
        """Remove the manifest and its files, except those that have been modified."""
        for filename in self._file_digests:
            if not self.is_untracked_or_modified(filename):
                (self.directory / filename).unlink(missing_ok=True)
        self.path.unlink(missing_ok=True)
        self.provenance = None
        self.entries = []
        self._file_digests = {}

    def _validate_same_source(self, provenance: dict[str, Any], get_case_digest: Callable[[str], str | None]) -> None:
        differences = describe_config_differences(self.provenance, provenance)[:MAX_LISTED_DIFFERENCE_COUNT]
        if not differences:
            for case_id, stored_digest in self.input_digests.items():
                if get_case_digest(case_id) not in (None, stored_digest):
                    differences.append(f"case {case_id} had other files")
        raise_input_errors(
            differences,
            f"{self.directory} holds the results of another model or other data. "
            "Choose another --output_dir, or replace them all with --overwrite true:",
        )

    def prepare_outputs(
        self,
        provenance: Mapping[str, Any],
        filenames: Collection[str],
        get_case_digest: Callable[[str], str | None] = lambda _: None,
        overwrite: bool = False,
        clear_existing: bool = False,
    ) -> None:
        """Ensure that ``filenames`` can be written, and will not be mixed with the outputs of another source.

        Args:
            provenance: the job, model and settings of the new outputs.
            filenames: the files that the job may write.
            get_case_digest: returns a case's current digest, or ``None`` if its result may stay in any event.
            overwrite: remove the existing outputs, even if they are from another model or other data.
            clear_existing: remove the existing outputs if they are from the same model and data.

        Raises:
            InputError: if there are outputs of another model or other data, or if a file is untracked or modified.
        """
        provenance = _normalize_provenance(provenance)
        if self.input_digests and not overwrite:
            self._validate_same_source(provenance, get_case_digest)
        raise_input_errors(
            [str(self.directory / filename) for filename in filenames if self.is_untracked_or_modified(filename)],
            "These files were not written by monai_ext, or have been edited. "
            "Move them, or choose another --output_dir:",
        )
        if overwrite or clear_existing or provenance != self.provenance:
            self.remove_outputs()
            write_text(self.path, json.dumps({"made_by": provenance, **records.VERSION_FIELDS}))
            self.provenance = provenance

    def _append_entry(self, entry: Mapping[str, Any]) -> None:
        with self._append_lock, self.path.open("a", encoding="utf-8") as file:
            file.write("\n" + json.dumps(entry))

    @contextmanager
    def track_outputs(self, filenames: Collection[str]) -> Iterator[dict[str, Any]]:
        """Record the files that the block writes. It yields their entry, to which the block adds ``inputs``."""
        self._append_entry({"files": dict.fromkeys(filenames)})
        entry: dict[str, Any] = {}
        yield entry
        paths = [self.directory / filename for filename in filenames]
        entry["files"] = {path.name: compute_content_digest([path]) if path.exists() else "" for path in paths}
        self._append_entry(entry)
        self.entries.append(entry)
