"""Rules that match a mask to an image with another name. A rule applies only if it leaves exactly one case."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from monai_ext.cases.filenames import ParsedFilename
from monai_ext.cases.id_disambiguation import get_bids_session
from monai_ext.cases.names import (
    NAME_SEPARATOR,
    extract_numbers,
    get_case_key,
    get_image_extension,
    remove_role_words,
    tokenize_name,
)
from monai_ext.io.dicom.files import DicomType, detect_dicom_type, read_series_uids
from monai_ext.runtime.errors import InputError

_LETTER = re.compile(r"[^\W\d_]")


def iter_name_prefixes(name: str) -> Iterator[str]:
    """Yield the text before each separator in ``name``, longest first."""
    for separator in reversed(list(NAME_SEPARATOR.finditer(name))):
        yield name[: separator.start()]


def _get_only_key(case_keys: Collection[str]) -> str | None:
    return next(iter(case_keys)) if len(case_keys) == 1 else None


def _iter_containing_paths(files: Sequence[ParsedFilename]) -> Iterator[Path]:
    for file in files:
        yield file.path
        yield from file.path.parents


def _iter_series_uids(files: Sequence[ParsedFilename]) -> Iterator[str]:
    for file in files:
        if not get_image_extension(file.path):
            with suppress(InputError):  # reading the case reports the error
                yield from read_series_uids(file.path)


class MaskMatcher:
    """Finds the case key of a mask among ``images``, the image files under ``root`` by case key.

    Each ``match`` method returns ``None`` unless exactly one case matches.
    """

    def __init__(self, images: Mapping[str, Sequence[ParsedFilename]], root: Path) -> None:
        self._images = images
        self._root = root

    def match_by_context(self, mask: ParsedFilename) -> str | None:
        """Return the result of the first rule that applies, in order of reliability."""
        rules = (
            self._match_by_bids_session,
            self._match_by_directory_name,
            self._match_by_prefix,
            self._match_by_referenced_series,
            self._match_by_nearest_directory,
        )
        for rule in rules:
            case_key = rule(mask)
            if case_key is not None:
                return case_key
        return None

    def match_by_numbers(self, mask: ParsedFilename) -> str | None:
        """Match ``mask7`` to ``frame007``: the same numbers, and no word that the image's name lacks."""
        numbers = extract_numbers(mask.id)
        if not numbers:
            return None
        name_without_roles = remove_role_words(" ".join(tokenize_name(mask.id)))
        words = set(tokenize_name(name_without_roles)) - set(re.findall(r"\d+", mask.id))
        case_keys = [
            key for key in self._keys_by_numbers[numbers] if words.issubset(tokenize_name(self._images[key][0].id))
        ]
        return _get_only_key(case_keys)

    def _build_index(
        self, list_values: Callable[[Sequence[ParsedFilename]], Iterable[Hashable]]
    ) -> defaultdict[Hashable, set[str]]:
        """Return the case keys for each value that ``list_values`` returns for the image files of a case."""
        keys_by_value: defaultdict[Hashable, set[str]] = defaultdict(set)
        for case_key, files in self._images.items():
            for value in list_values(files):
                keys_by_value[value].add(case_key)
        return keys_by_value

    @cached_property
    def _keys_by_bids_session(self) -> defaultdict[Hashable, set[str]]:
        return self._build_index(lambda files: [get_bids_session(files[0])])

    @cached_property
    def _keys_by_numbers(self) -> defaultdict[Hashable, set[str]]:
        return self._build_index(lambda files: [extract_numbers(files[0].id)])

    @cached_property
    def _keys_by_directory(self) -> defaultdict[Hashable, set[str]]:
        return self._build_index(_iter_containing_paths)

    @cached_property
    def _keys_by_series_uid(self) -> defaultdict[Hashable, set[str]]:
        return self._build_index(_iter_series_uids)

    def _match_by_bids_session(self, mask: ParsedFilename) -> str | None:
        session = get_bids_session(mask)
        return _get_only_key(self._keys_by_bids_session[session]) if session else None

    def _match_by_directory_name(self, mask: ParsedFilename) -> str | None:
        """Match ``labels/CASE/liver.nii.gz`` by its parent or grandparent, unless its parent holds several cases."""
        directory_names = mask.path.relative_to(self._root.parent).parts[-3:-1]
        for case_key in map(get_case_key, reversed(directory_names)):
            if case_key in self._images and len(self._keys_by_directory[mask.path.parent]) <= 1:
                return case_key
        return None

    def _match_by_prefix(self, mask: ParsedFilename) -> str | None:
        """Match ``CASE_liver.nii.gz``. A suffix without letters, as in ``CASE_2``, indicates another case."""
        prefixes = iter_name_prefixes(mask.key)
        case_key = next((prefix for prefix in prefixes if prefix in self._images), None)
        if case_key and _LETTER.search(mask.key.removeprefix(case_key)):
            return case_key
        return None

    def _match_by_referenced_series(self, mask: ParsedFilename) -> str | None:
        """Match a DICOM SEG or RTSTRUCT to the series that it references."""
        case_keys: set[str] = set()
        with suppress(InputError):
            if detect_dicom_type(mask.path) is DicomType.LABEL:
                for series_uid in read_series_uids(mask.path):
                    case_keys |= self._keys_by_series_uid[series_uid]
        return _get_only_key(case_keys)

    def _match_by_nearest_directory(self, mask: ParsedFilename) -> str | None:
        """Match the only case in the nearest directory that has any, unless a number indicates another case."""
        keys_per_ancestor = (self._keys_by_directory[directory] for directory in mask.path.parents)
        nearest_keys: set[str] = next(filter(None, keys_per_ancestor), set())
        case_key = _get_only_key(nearest_keys)
        if case_key is None:
            return None
        image = self._images[case_key][0]
        if self._has_other_case_number(mask, image) or self._is_in_other_numbered_directory(mask, image):
            return None
        return case_key

    def _has_other_case_number(self, mask: ParsedFilename, image: ParsedFilename) -> bool:
        """Return whether the name of ``mask`` is that of ``image`` with another number, outside its directory."""
        image_numbers = set(extract_numbers(image.id))
        has_other_number = bool(image_numbers) and not image_numbers.issuperset(extract_numbers(mask.key))
        mask_words = {token for token in tokenize_name(mask.key) if not token.isdecimal()}
        is_in_case_directory = image.path.parent != self._root and image.path.parent in mask.path.parents
        return (
            has_other_number
            and mask_words.issubset(tokenize_name(image.id))
            and not is_in_case_directory
            and detect_dicom_type(mask.path) is not DicomType.LABEL
        )

    def _is_in_other_numbered_directory(self, mask: ParsedFilename, image: ParsedFilename) -> bool:
        """Return whether ``mask`` is under a numbered directory that is not in the path of ``image``."""
        if not get_image_extension(mask.path):  # DICOM archives number the directory of every series
            return False
        directory_names = mask.path.relative_to(self._root).parts[:-1]
        return any(extract_numbers(name) for name in directory_names if name not in image.path.parts)
