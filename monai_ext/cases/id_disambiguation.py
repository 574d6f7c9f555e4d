"""Separating cases whose files have the same name, and merging the differently named files of one case."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from monai_ext.cases.filenames import ParsedFilename
from monai_ext.cases.grouping import group_by_key
from monai_ext.cases.names import casefold_name, infer_subset, remove_role_words
from monai_ext.cases.public_datasets import parse_patient_id
from monai_ext.task import canonicalize_name

_Prefix = tuple[str, ...]  # the directory names to prepend to a case id


def group_by_case_key(files: Iterable[ParsedFilename]) -> dict[str, list[ParsedFilename]]:
    """Return the ``files`` of each case key."""
    return group_by_key(files, lambda file: file.key)


def get_bids_session(file: ParsedFilename) -> str | None:
    """Return the BIDS subject and session at the start of ``file.id``, such as ``sub-01_ses-02``."""
    match = re.match(r"sub-[^_]+(_ses-[^_]+)?", file.id)
    return match[0] if match else None


def _prepend_to_id(file: ParsedFilename, prefix: str) -> None:
    if not prefix:
        return
    file.patient = file.patient or parse_patient_id(file.id)
    file.id = f"{prefix}_{file.id}"
    file.key = f"{casefold_name(prefix)}_{file.key}"


def _have_distinct_channels(files: Sequence[ParsedFilename]) -> bool:
    return len({file.channel for file in files}) == len(files)


def _merge_bids_sessions(files: Sequence[ParsedFilename]) -> None:
    """Merge the channels of a BIDS session whose names differ in other entities, such as ``acq-``."""
    channel_files = [file for file in files if isinstance(file.channel, str)]
    for session, session_files in group_by_key(channel_files, get_bids_session).items():
        case_keys = {file.key for file in session_files}
        if session and len(case_keys) > 1 and _have_distinct_channels(session_files):
            for file in session_files:
                file.set_case_id(session)


def _disambiguate_by_subset(files: Sequence[ParsedFilename], root: Path) -> None:
    """Prepend the subset to the ids of ``files`` if several subsets use the same name."""
    image_subsets = {infer_subset(file.path, root) for file in files if not file.is_mask}
    if len(image_subsets) > 1:
        for file in files:
            _prepend_to_id(file, infer_subset(file.path, root) or "train")


def _list_identifying_directories(file: ParsedFilename, root: Path) -> list[str]:
    """Return the directory names between ``root`` and ``file``, without roles and the file's channel."""
    names = map(remove_role_words, file.path.relative_to(root).parts[:-1])
    return [name for name in names if name and canonicalize_name(name) != file.channel]


def _find_mask_prefix(directory_names: Sequence[str], prefixes_by_last_name: Mapping[str, list[_Prefix]]) -> _Prefix:
    """Return the longest image prefix whose names are all among a mask's ``directory_names``."""
    casefolded_names = set(map(casefold_name, directory_names))
    longest_prefix: _Prefix = ()
    for name in sorted(casefolded_names):
        for prefix in prefixes_by_last_name.get(name, []):
            if len(prefix) >= len(longest_prefix) and casefolded_names.issuperset(map(casefold_name, prefix)):
                longest_prefix = prefix
    return longest_prefix


def disambiguate_by_directory(files: Sequence[ParsedFilename], root: Path) -> None:
    """Prepend the directory names in which the images differ to the ids of ``files``, which share one key.

    Each mask receives the prefix of the image whose directory names are in its path.
    """
    images = [file for file in files if not file.is_mask]
    if _have_distinct_channels(images):
        return
    directory_names = {file: _list_identifying_directories(file, root) for file in files}
    common_names = set.intersection(*(set(directory_names[image]) for image in images))
    image_prefixes = {}
    for image in images:
        image_prefixes[image] = tuple(name for name in directory_names[image] if name not in common_names)
    images_by_prefix = group_by_key(images, lambda image: image_prefixes[image])
    if not all(map(_have_distinct_channels, images_by_prefix.values())):
        return

    nonempty_prefixes = [prefix for prefix in images_by_prefix if prefix]
    prefixes_by_last_name = group_by_key(nonempty_prefixes, lambda prefix: casefold_name(prefix[-1]))
    for file in files:
        if file.is_mask:
            prefix = _find_mask_prefix(directory_names[file], prefixes_by_last_name)
        else:
            prefix = image_prefixes[file]
        _prepend_to_id(file, "_".join(prefix))


def resolve_case_keys(files: Sequence[ParsedFilename], root: Path) -> None:
    """Update ``files`` so that the files of each case have one ``key``, which no other case has."""
    _merge_bids_sessions(files)
    for disambiguate in (_disambiguate_by_subset, disambiguate_by_directory):
        for case_files in group_by_case_key(files).values():
            disambiguate(case_files, root)
