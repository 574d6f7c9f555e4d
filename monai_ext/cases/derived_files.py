"""Excluding files that were derived from a dataset's images: predictions, previews and converted copies."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from monai_ext.cases.file_listing import ExcludedPaths, ExclusionReason
from monai_ext.cases.filenames import ParsedFilename
from monai_ext.cases.names import casefold_name, get_case_key, get_file_stem, get_image_extension

_PREDICTION_SUFFIX = re.compile(r"_pred(\.seg)?$")
_DERIVED_STEM = re.compile(
    r"(?P<source_stem>.+?)[_-]"
    r"(superpixels|attribute_.*|prob(_[^_]+)?|vi[sz]|visuali[sz]ation|overlay|preview|thumb(nail)?)",
    re.IGNORECASE,
)
_DERIVED_DIRECTORY_NAME = re.compile(
    r".*(visuali[sz]ations?|overlays?|previews?|thumbnails?)|segmentation_?object(png)?", re.IGNORECASE
)
# A file with one of these extensions is excluded if a file with the same stem has another. DICOM has the empty one.
_LOW_PRIORITY_EXTENSIONS = ("", ".hdr", ".gif", ".webp", ".pgm", ".ppm")


def _is_in_derived_directory(file: ParsedFilename) -> bool:
    return bool(_DERIVED_DIRECTORY_NAME.fullmatch(file.path.parent.name))


def _get_directory_and_stem(path: Path) -> tuple[Path, str]:
    return path.parent, casefold_name(get_file_stem(path))


def _has_low_priority_format(path: Path) -> bool:
    return get_image_extension(path) in _LOW_PRIORITY_EXTENSIONS


class _DerivedFileDetector:
    """Identifies derived files by comparing their names with those of the other ``files``."""

    def __init__(self, files: Sequence[ParsedFilename]) -> None:
        source_files = [file for file in files if not _is_in_derived_directory(file)]
        self._source_keys = {file.key for file in source_files}
        self._source_keys |= {get_case_key(get_file_stem(file.path)) for file in source_files}
        image_keys = {file.key for file in source_files if not file.is_mask}
        mask_keys = {
            file.key for file in source_files if file.is_mask and not get_file_stem(file.path).endswith("_pred")
        }
        self._labeled_keys = image_keys & mask_keys
        self._high_priority_stems = {
            _get_directory_and_stem(file.path) for file in files if not _has_low_priority_format(file.path)
        }

    def get_exclusion_reason(self, file: ParsedFilename) -> ExclusionReason | None:
        if _PREDICTION_SUFFIX.search(get_file_stem(file.path)):
            return ExclusionReason.PREDICTION
        if self._has_derived_name(file) or (_is_in_derived_directory(file) and file.key in self._source_keys):
            return ExclusionReason.DERIVED_FILE
        if self._is_converted_copy(file.path):
            return ExclusionReason.DUPLICATE_FORMAT
        return None

    def _has_derived_name(self, file: ParsedFilename) -> bool:
        match = _DERIVED_STEM.fullmatch(get_file_stem(file.path))
        if not match or file.key in self._labeled_keys:
            return False
        return get_case_key(match["source_stem"]) in self._source_keys

    def _is_converted_copy(self, path: Path) -> bool:
        return (
            _has_low_priority_format(path)
            and _get_directory_and_stem(path) in self._high_priority_stems
            and not path.is_dir()
        )


def exclude_derived_files(files: Sequence[ParsedFilename], excluded_paths: ExcludedPaths) -> list[ParsedFilename]:
    """Return the ``files`` that were not derived from the others, and add the rest to ``excluded_paths``."""
    detector = _DerivedFileDetector(files)
    source_files = []
    for file in files:
        reason = detector.get_exclusion_reason(file)
        if reason is None:
            source_files.append(file)
        else:
            excluded_paths[reason].append(file.path)
    return source_files
