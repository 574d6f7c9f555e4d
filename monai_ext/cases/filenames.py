"""Parsing a file's path into its case id, its channel, and whether it is a mask."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from monai_ext.cases.names import (
    IMAGE_WORD_PATTERN,
    MASK_WORD_PATTERN,
    get_case_key,
    get_file_stem,
    get_image_extension,
    remove_role_words,
)
from monai_ext.io.dicom.files import DicomType, detect_dicom_type
from monai_ext.io.file_types import split_image_extension
from monai_ext.task import canonicalize_name

_SLICER_SEGMENTATION_SUFFIX = ".seg"
_MASK_SUFFIX = re.compile(
    rf"(?:(?P<case_id>.+)[_.-])?{MASK_WORD_PATTERN}|(?P<numbered_mask_case_id>.+)_mask_\d+", re.IGNORECASE
)
_MASK_PREFIX = re.compile(rf"{MASK_WORD_PATTERN}[_-](?P<case_id>.+)", re.IGNORECASE)
_MASK_DIRECTORY_NAME = re.compile(
    r"(?:(?:train|val|test)[a-z]*[_ -])?(?:(?:mask|label|seg|segmentation|annotation)s?(?:t[rs])?|gt)"
    r"|.*ground[_ -]?truth|segmentation_?class(?:png)?",
    re.IGNORECASE,
)
_IMAGE_DIRECTORY_WORD = re.compile(r"image|img|input|original|volume")
_GENERIC_IMAGE_STEM = re.compile(IMAGE_WORD_PATTERN, re.IGNORECASE)
_NNUNET_CHANNEL_STEM = re.compile(r".+_000\d")
_BIDS_CONTRAST_ENTITY = re.compile(r"sub-.*(_ce-[^_]+)")


@dataclass(eq=False)
class ParsedFilename:
    """The information in the path of one image or mask.

    Attributes:
        path: the file, or the directory of a DICOM series.
        id: the case id.
        key: the normalized id, which all files of a case share.
        is_mask: the file is a mask.
        is_additional_mask: the file is a numbered mask, such as ``CASE_mask_1.png``, to merge with the first.
        channel: the channel's name or index, or ``None`` if the file holds the whole image.
        structure_name: the part of a mask's path that names a structure rather than the case.
        is_detected_by_content: only the content of the file identifies it as a mask.
        patient: the patient name, parsed before directory names were prepended to ``id``.
    """

    path: Path
    id: str
    key: str
    is_mask: bool = False
    is_additional_mask: bool = False
    channel: str | int | None = None
    structure_name: str = ""
    is_detected_by_content: bool = False
    patient: str | None = None

    def set_case_id(self, case_id: str) -> None:
        """Set ``id``, and derive ``key`` from it."""
        self.id = case_id
        self.key = get_case_key(case_id)


def _is_series_directory(path: Path) -> bool:
    return not get_image_extension(path) and os.path.isdir(path)


def _find_indexed_channel_directories(paths: Sequence[Path], channel_count: int) -> set[Path]:
    """Return the directories in which every filename ends in a channel index, as in nnU-Net's layout."""
    directories = {path.parent for path in paths}
    if channel_count <= 1:
        directories = {directory for directory in directories if directory.name.lower() in ("imagestr", "imagests")}
    for path in paths:
        if not _NNUNET_CHANNEL_STEM.fullmatch(split_image_extension(path)[0]):
            directories.discard(path.parent)
    return directories


def _is_in_mask_directory(path: Path, root: Path) -> bool:
    """Return whether the parent directory is named for masks, or the grandparent is and the parent not for images."""
    parent_name = path.parent.name
    if _IMAGE_DIRECTORY_WORD.search(parent_name.lower()) and not _MASK_DIRECTORY_NAME.fullmatch(parent_name):
        return False
    directory_names = path.relative_to(root).parts[:-1]
    return any(map(_MASK_DIRECTORY_NAME.fullmatch, directory_names[-2:]))


def _parse_role(file: ParsedFilename, stem: str, has_channel_index: bool) -> None:
    """Update ``file`` from a mask affix, a channel index or a generic name such as ``image`` in its ``stem``."""
    if match := _MASK_SUFFIX.fullmatch(stem):
        file.id = match["case_id"] or match["numbered_mask_case_id"] or file.path.parent.name
        file.is_mask = True
        file.is_additional_mask = match["numbered_mask_case_id"] is not None
    elif match := _MASK_PREFIX.fullmatch(stem):
        file.key = get_case_key(match["case_id"])
        file.is_mask = True
    elif has_channel_index and not file.is_mask:
        file.id, channel_index = stem.rsplit("_", 1)
        file.channel = int(channel_index)
    elif _GENERIC_IMAGE_STEM.fullmatch(stem) and not _is_series_directory(file.path):
        file.id = file.path.parent.name


def _parse_channel_suffix(file: ParsedFilename, stem: str, channel_names: Collection[str]) -> None:
    """Set ``channel`` and ``id`` from the longest suffix of ``stem`` that is one of ``channel_names``."""
    suffix_starts = [0] + [separator.end() for separator in re.finditer(r"[_.-]", stem)]
    for start in suffix_starts:
        channel_name = canonicalize_name(stem[start:])
        if channel_name in channel_names:
            file.id = stem[: start - 1] if start else file.path.parent.name
            file.channel = channel_name
            break
    if file.channel == "t1" and "t1ce" in channel_names:
        contrast_entity = _BIDS_CONTRAST_ENTITY.match(file.id)
        if contrast_entity:
            file.id = file.id.replace(contrast_entity[1], "")
            file.channel = "t1ce"


def _parse_path(path: Path, root: Path, channel_names: Collection[str], has_channel_index: bool) -> ParsedFilename:
    stem = get_file_stem(path)
    is_slicer_segmentation = stem.lower().endswith(_SLICER_SEGMENTATION_SUFFIX)
    if is_slicer_segmentation:
        stem = stem[: -len(_SLICER_SEGMENTATION_SUFFIX)]
    is_mask = (
        is_slicer_segmentation
        or _is_in_mask_directory(path, root)
        or (not get_image_extension(path) and detect_dicom_type(path) is DicomType.LABEL)
    )
    file = ParsedFilename(path, id=stem, key="", is_mask=is_mask)
    if path != root:
        _parse_role(file, stem, has_channel_index)
    if len(channel_names) > 1 and not file.is_mask and file.channel is None:
        _parse_channel_suffix(file, stem, channel_names)
    file.key = file.key or get_case_key(file.id)
    return file


def _parse_channel_directories(files: Sequence[ParsedFilename], channel_names: Collection[str]) -> None:
    """Set ``channel`` and ``id`` for paths such as ``t1/CASE.nii.gz`` and ``CASE/t1/anything.nii.gz``."""
    channel_files = [
        file
        for file in files
        if file.channel is None and not file.is_mask and canonicalize_name(file.path.parent.name) in channel_names
    ]
    file_counts = Counter(file.path.parent for file in channel_files)
    stem_counts = Counter(get_file_stem(file.path) for file in channel_files)
    grandparents = {file.path.parent.parent for file in channel_files}
    for file in channel_files:
        stem = get_file_stem(file.path)
        has_siblings = file_counts[file.path.parent] > 1
        is_stem_of_only_case = len(grandparents) == 1 and stem_counts[stem] > 1 and bool(remove_role_words(stem))
        file.set_case_id(stem if has_siblings or is_stem_of_only_case else file.path.parents[1].name)
        file.channel = canonicalize_name(file.path.parent.name)


def _disambiguate_series_directories(files: Sequence[ParsedFilename], root: Path) -> None:
    """Use the whole relative path as the id of DICOM series directories that have the same name."""
    series = [file for file in files if not file.is_mask and _is_series_directory(file.path)]
    id_counts = Counter(file.id for file in series)
    for file in series:
        if file.channel is None and id_counts[file.id] > 1:
            file.set_case_id("_".join(file.path.relative_to(root).parts))


def parse_filenames(paths: Sequence[Path], root: Path, channels: Collection[str] = ()) -> list[ParsedFilename]:
    """Parse each of ``paths`` under ``root``. ``channels`` are the names to match against suffixes and directories."""
    if not paths:
        return []
    indexed_directories = _find_indexed_channel_directories(paths, len(channels))
    channel_names = set(map(canonicalize_name, channels))
    common_directory = Path(os.path.commonpath([path.parent for path in paths]))
    if common_directory.is_relative_to(root):
        root = common_directory  # the name of a directory that contains every file distinguishes none of them
    files = [_parse_path(path, root, channel_names, path.parent in indexed_directories) for path in paths]
    if len(channel_names) > 1:
        _parse_channel_directories(files, channel_names)
    _disambiguate_series_directories(files, root)
    return files
