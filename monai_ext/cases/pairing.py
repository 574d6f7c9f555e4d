"""Pairing masks with images: by name, then by the rules of ``MaskMatcher``, then by detecting masks by content."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from monai_ext.cases.filenames import ParsedFilename
from monai_ext.cases.id_disambiguation import group_by_case_key, resolve_case_keys
from monai_ext.cases.mask_detection import detect_mask_paths
from monai_ext.cases.names import (
    get_case_key,
    get_file_stem,
    get_image_extension,
    infer_subset,
    remove_role_words,
    tokenize_name,
)
from monai_ext.cases.pairing_rules import MaskMatcher, iter_name_prefixes
from monai_ext.task import canonicalize_name

_BIDS_STRUCTURE_ENTITY = re.compile(r"_(?:label|desc)-([^_]+)")
_MAX_SAME_NAME_FILE_COUNT = 4  # more files with one name are likely separate cases, not an image and its masks


class InferredPair(NamedTuple):
    """A mask and its case key, where the filenames alone do not pair them."""

    mask: ParsedFilename
    case_key: str


def _copy_file(file: ParsedFilename, detected_mask_paths: Collection[Path]) -> ParsedFilename:
    if file.path in detected_mask_paths:
        return replace(file, is_mask=True, is_detected_by_content=True)
    return replace(file)


def _parse_structure_name(mask: ParsedFilename) -> str:
    entity = _BIDS_STRUCTURE_ENTITY.search(mask.id)
    return entity[1] if entity else remove_role_words(get_file_stem(mask.path))


def _remove_case_id_prefix(structure_name: str, case_id: str) -> str:
    structure_tokens = tokenize_name(structure_name)
    case_tokens = tokenize_name(case_id)
    if structure_tokens[: len(case_tokens)] != case_tokens:
        return structure_name
    return "_".join(structure_tokens[len(case_tokens) :])


class FilePairing:
    """The assignment of image and mask files to cases.

    Args:
        files: the parsed files. They are copied, not modified.
        root: the directory that contains them.
        detected_mask_paths: files to treat as masks, although their paths do not identify them as such.

    Attributes:
        images: the image files by case key.
        masks: the mask files by case key.
        inferred_pairs: the pairs that rely on a rule or on a file's content.
        unpaired_masks: the masks without an image.
        redundant_masks: masks detected by content, whose case already has a mask.
        unpaired_detected_paths: files with the content of a mask but no image, which are listed in ``images``.
        non_channel_images: images that match no channel, in a directory where other files do.
    """

    def __init__(self, files: Sequence[ParsedFilename], root: Path, detected_mask_paths: Collection[Path] = ()) -> None:
        self.root = root
        self.masks: dict[str, list[ParsedFilename]] = defaultdict(list)
        self.inferred_pairs: list[InferredPair] = []
        self.unpaired_masks: list[ParsedFilename] = []
        self.redundant_masks: list[ParsedFilename] = []
        self.unpaired_detected_paths: set[Path] = set()
        self.non_channel_images: list[ParsedFilename] = []

        channel_directories = {file.path.parent for file in files if isinstance(file.channel, str)}
        case_files = []
        for original_file in files:
            file = _copy_file(original_file, detected_mask_paths)
            if not file.is_mask and file.channel is None and file.path.parent in channel_directories:
                self.non_channel_images.append(file)
            else:
                case_files.append(file)
        resolve_case_keys(case_files, root)

        self.images = group_by_case_key(file for file in case_files if not file.is_mask)
        self._matcher = MaskMatcher(self.images, root)
        masks = [file for file in case_files if file.is_mask]
        self._pair_masks([mask for mask in masks if not mask.is_detected_by_content])
        self._pair_masks([mask for mask in masks if mask.is_detected_by_content])

    def _pair_masks(self, masks: Sequence[ParsedFilename]) -> None:
        """Pair ``masks`` by name, then by rule. Neither step adds to a case that had a mask before it."""
        labeled_keys = set(self.masks)
        remaining_masks = []
        for mask in masks:
            if self._has_matching_name(mask) and mask.key not in labeled_keys:
                self._pair_by_name(mask)
            else:
                remaining_masks.append(mask)
        labeled_keys = set(self.masks)
        for mask in remaining_masks:
            self._pair_by_rule(mask, labeled_keys)

    def _has_matching_name(self, mask: ParsedFilename) -> bool:
        """Return whether an image has the key of ``mask``.

        A directory that is named after another case overrides a DICOM filename, which is often just ``1.dcm``.
        """
        directory_key = get_case_key(mask.path.parent.name)
        is_dicom = not get_image_extension(mask.path)
        if is_dicom and directory_key != mask.key and directory_key in self.images:
            return False
        return mask.key in self.images

    def _pair_by_name(self, mask: ParsedFilename) -> None:
        mask.structure_name = remove_role_words(mask.path.parent.name)
        self.masks[mask.key].append(mask)
        if mask.is_detected_by_content:
            self.inferred_pairs.append(InferredPair(mask, mask.key))

    def _pair_by_rule(self, mask: ParsedFilename, labeled_keys: Collection[str]) -> None:
        mask.structure_name = _parse_structure_name(mask)
        case_key = self._matcher.match_by_context(mask)
        if case_key is None:
            case_key = self._matcher.match_by_numbers(mask)
            if case_key is not None:
                mask.structure_name = ""  # the whole name identifies the case

        if mask.is_detected_by_content and (mask.key in labeled_keys or case_key in labeled_keys):
            self.redundant_masks.append(mask)
        elif case_key is None or case_key in labeled_keys:
            self.unpaired_masks.append(mask)
        else:
            mask.structure_name = _remove_case_id_prefix(mask.structure_name, self.images[case_key][0].id)
            self.masks[case_key].append(mask)
            self.inferred_pairs.append(InferredPair(mask, case_key))


def _list_mask_candidates(files: Sequence[ParsedFilename], pairing: FilePairing) -> list[ParsedFilename]:
    """Return the ``files`` that may be masks without being named so, if ``pairing`` leaves any image unlabeled."""
    candidates = []
    for case_key, images in pairing.images.items():
        if case_key not in pairing.masks:
            candidates += images
    if pairing.masks:  # datasets often withhold the labels of their test cases
        candidates = [file for file in candidates if not infer_subset(file.path, pairing.root)]
    if not candidates:
        return []
    candidate_paths = {file.path for file in candidates + pairing.non_channel_images if file.channel is None}
    return [file for file in files if file.path in candidate_paths]


def _filter_candidates_by_name(
    candidates: Sequence[ParsedFilename], files: Sequence[ParsedFilename], structures: Collection[str]
) -> list[ParsedFilename]:
    """Return the ``candidates`` whose name is a structure's, or repeats or extends that of another image."""
    images_by_key = group_by_case_key(file for file in files if not file.is_mask)
    selected_files = []
    for file in candidates:
        repeats_name = 1 < len(images_by_key[file.key]) <= _MAX_SAME_NAME_FILE_COUNT
        extends_name = any(prefix in images_by_key for prefix in iter_name_prefixes(file.key))
        if repeats_name or extends_name or canonicalize_name(file.id) in structures:
            selected_files.append(file)
    return selected_files


def pair_files(files: Sequence[ParsedFilename], root: Path, structures: Collection[str], labelled: bool) -> FilePairing:
    """Pair ``files`` by their paths. If images remain unlabeled, pair again with those whose content is a mask's.

    Args:
        files: the parsed images and masks.
        root: the directory that contains them.
        structures: the canonical structure names of the task.
        labelled: every image is expected to have a mask.
    """
    pairing = FilePairing(files, root)
    candidates = _list_mask_candidates(files, pairing)
    if not labelled:  # most inputs for prediction have no mask, so read only the files whose names suggest one
        candidates = _filter_candidates_by_name(candidates, files, structures)
    if len(files) <= 1:
        return pairing
    detected_paths = detect_mask_paths([file.path for file in candidates], root)
    if not detected_paths:
        return pairing

    trial_pairing = FilePairing(files, root, detected_paths)
    unpaired_paths = detected_paths & {mask.path for mask in trial_pairing.unpaired_masks}
    if paired_paths := detected_paths - unpaired_paths:
        pairing = FilePairing(files, root, paired_paths)
    pairing.unpaired_detected_paths = unpaired_paths
    return pairing
