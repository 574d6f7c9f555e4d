"""Building cases from the files in a directory."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from monai_ext.cases.channels import assign_channels, get_stored_channel_names
from monai_ext.cases.dataset_json import DATASET_JSON_FILENAME, DatasetJson, DatasetJsonFinder
from monai_ext.cases.derived_files import exclude_derived_files
from monai_ext.cases.file_listing import ExcludedPaths, ExclusionReason, list_image_files
from monai_ext.cases.filenames import ParsedFilename, parse_filenames
from monai_ext.cases.grouping import group_by_key
from monai_ext.cases.label_maps import are_named_by_structure, assign_masks
from monai_ext.cases.layouts import assign_layout_and_scheme
from monai_ext.cases.names import get_case_key, get_image_extension, infer_subset
from monai_ext.cases.pairing import FilePairing, pair_files
from monai_ext.io.case import Case
from monai_ext.io.dicom.files import VOLUMETRIC_DICOM_TYPES, detect_dicom_type, read_series_uids
from monai_ext.io.file_types import IMAGE_2D_EXTENSIONS, VOLUME_EXTENSIONS, split_image_extension
from monai_ext.runtime.errors import InputError, format_truncated_list
from monai_ext.task import Task

_ARCHIVE_EXTENSIONS = (".zip", ".tar", ".tar.gz", ".tgz", ".xz")
_MAX_DISPLAYED_PATH_COUNT = 6
_MAX_DISPLAYED_PAIR_COUNT = 3

_FilesByCaseKey = Mapping[str, Sequence[ParsedFilename]]


@dataclass
class SearchResult:
    """The cases in a data source, before the user's options are applied to them.

    Attributes:
        cases: the cases, each with its ``errors`` and ``warnings``.
        input_series_uid: the series of the source, if that is a single file of a DICOM series.
        orphan_mask_paths: the images of the cases that are reported as masks without an image.
    """

    cases: list[Case]
    input_series_uid: str | None = None
    orphan_mask_paths: set[Path] = field(default_factory=set)


def _select_single_case(
    source: Path, files: Sequence[ParsedFilename], pairing: FilePairing, labelled: bool
) -> tuple[_FilesByCaseKey, str | None]:
    """Return the images of the case that includes the file ``source``, and its series UID if it is a DICOM slice."""
    images = {}
    for case_key, case_images in pairing.images.items():
        if any(file.path == source for file in case_images):
            images[case_key] = case_images
    # For prediction, the file is an image even if its name is that of a mask.
    source_files = [] if labelled else [file for file in files if file.path == source]
    series_uid = None
    if not source_files and detect_dicom_type(source) in VOLUMETRIC_DICOM_TYPES:  # the file selects its series
        source_files = [file for file in files if file.path == pairing.root]
        series_uid = next(iter(read_series_uids(source)))
    if not images:
        images = {file.key: [file] for file in source_files}
    return images, series_uid


def _exclude_unused_files(pairing: FilePairing, labelled: bool, excluded_paths: ExcludedPaths) -> None:
    """Add the files that no case reads to ``excluded_paths``, and remove surplus DICOM masks from ``pairing``."""
    unused_masks = list(pairing.redundant_masks)
    if pairing.images.keys() <= pairing.masks.keys():
        # A series is often exported with its RTSTRUCT, even if other files label it.
        surplus_masks = [mask for mask in pairing.unpaired_masks if detect_dicom_type(mask.path)]
        pairing.unpaired_masks = [mask for mask in pairing.unpaired_masks if mask not in surplus_masks]
        unused_masks += surplus_masks
    if not labelled:
        unused_masks += pairing.unpaired_masks
        for case_masks in pairing.masks.values():
            unused_masks += case_masks
    excluded_paths[ExclusionReason.UNUSED_MASK] += [mask.path for mask in unused_masks]
    excluded_paths[ExclusionReason.UNKNOWN_CHANNEL] += [file.path for file in pairing.non_channel_images]


def _describe_excluded_paths(excluded_paths: ExcludedPaths, root: Path) -> list[str]:
    warnings = []
    for reason, paths in excluded_paths.items():
        if paths:
            relative_paths = [path.relative_to(root) for path in paths]
            path_list = format_truncated_list(relative_paths, _MAX_DISPLAYED_PATH_COUNT)
            warnings.append(f"Excluded {reason.value}: {path_list}.")
    return warnings


def _describe_inferred_pairs(pairing: FilePairing, images: _FilesByCaseKey) -> list[str]:
    descriptions = [
        f"{mask.path.relative_to(pairing.root)} with {images[case_key][0].id}"
        for mask, case_key in pairing.inferred_pairs
        if case_key in images
    ]
    if not descriptions:
        return []
    pair_list = format_truncated_list(descriptions, _MAX_DISPLAYED_PAIR_COUNT)
    return [f"Paired masks by their directory, a part of their name or their content: {pair_list}."]


def _describe_expected_files(task: Task) -> str:
    if task.is_2d:
        return f"2D images ({', '.join(IMAGE_2D_EXTENSIONS)}) such as images/a.png with masks/a.png or a_mask.png"
    if len(task.channels) > 1:
        filenames = ", ".join(f"CASE_{channel_name}.nii.gz" for channel_name in task.channels)
        return f"volumes such as {filenames} and CASE_seg.nii.gz"
    return f"DICOM directories or volumes ({', '.join(VOLUME_EXTENSIONS)}) such as volume-0.nii, segmentation-0.nii"


def _make_no_cases_error(source: Path, task: Task, warnings: Sequence[str]) -> InputError:
    if source.is_file() and not get_image_extension(source) and not detect_dicom_type(source):
        extensions = ", ".join(IMAGE_2D_EXTENSIONS if task.is_2d else VOLUME_EXTENSIONS)
        return InputError(f"{source} is in a format that is not read. Convert it to DICOM or one of: {extensions}.")
    archive_names = [path.name for path in source.glob("*") if path.name.lower().endswith(_ARCHIVE_EXTENSIONS)]
    remedy = f"Unpack {archive_names[0]} first." if archive_names else "List files with other names in --datalist."
    summary = f"No cases found in {source}. Expected {_describe_expected_files(task)}."
    return InputError(" ".join([summary, *warnings, remedy]))


def _build_image_case(
    files: Sequence[ParsedFilename],
    root: Path,
    task: Task,
    channels: Sequence[str] | None,
    dataset_json: DatasetJson | None,
) -> Case:
    """Return the case of the image ``files``, without masks."""
    path = files[0].path
    case = Case(id=files[0].id, patient=files[0].patient, subset=infer_subset(path, root))
    if not os.access(path, os.R_OK) and path.exists():
        case.errors.append(f"{path} cannot be read: permission denied.")
    assign_channels(case, files, task, get_stored_channel_names(channels, dataset_json))
    assign_layout_and_scheme(case, path, task, dataset_json)
    return case


def _report_orphan_mask(case: Case, path: Path, pairing: FilePairing) -> None:
    example_masks = next(iter(pairing.masks.values()))
    case.unpaired_files = []
    case.errors.append(
        f"{path} looks like a mask, but every image is already paired with a file such as {example_masks[0].path}. "
        f"If those files are not the labels but, for example, field-of-view masks, move them out of {pairing.root}."
    )


def _build_unpaired_mask_cases(masks: Sequence[ParsedFilename]) -> dict[str, Case]:
    """Return an invalid case for each id among ``masks``, which have no image."""
    cases_by_id = {}
    for case_id, case_masks in group_by_key(masks, lambda mask: mask.id).items():
        cases_by_id[case_id] = Case(
            id=case_id,
            errors=[f"{case_masks[0].path} has no image."],
            unpaired_files=[str(mask.path) for mask in case_masks],
        )
    return cases_by_id


def _build_missing_image_cases(finder: DatasetJsonFinder, source: Path, images: _FilesByCaseKey) -> dict[str, Case]:
    """Return an invalid case, by id, for each missing image that a ``dataset.json`` under ``source`` lists."""
    cases_by_id = {}
    for directory, dataset_json in finder.dataset_json_by_directory.items():
        if not directory.is_relative_to(source):
            continue
        for image_path in dataset_json.image_paths:
            case_id = split_image_extension(Path(image_path))[0]
            if get_case_key(case_id) not in images:
                error = f"{directory / DATASET_JSON_FILENAME} lists {image_path}, which is missing."
                cases_by_id[case_id] = Case(id=case_id, errors=[error])
    return cases_by_id


def _build_cases(
    source: Path,
    images: _FilesByCaseKey,
    pairing: FilePairing,
    task: Task,
    channels: Sequence[str] | None,
    labelled: bool,
    warnings: Sequence[str],
) -> SearchResult:
    """Return the cases of ``images``, followed by an invalid case for each missing image."""
    result = SearchResult(cases=[])
    finder = DatasetJsonFinder()
    by_structure = are_named_by_structure(pairing.masks, pairing.images)
    for case_key, case_images in images.items():
        path = case_images[0].path
        case = _build_image_case(case_images, pairing.root, task, channels, finder.find_for_path(path))
        case.warnings += warnings
        if labelled:
            assign_masks(case, pairing.masks.get(case_key, []), by_structure)
            if path in pairing.unpaired_detected_paths and pairing.masks and not case.label:
                _report_orphan_mask(case, path, pairing)
                result.orphan_mask_paths.add(path)
        result.cases.append(case)

    invalid_cases = {}
    if labelled and source == pairing.root:
        invalid_cases = _build_unpaired_mask_cases(pairing.unpaired_masks)
    invalid_cases |= _build_missing_image_cases(finder, source, pairing.images)
    result.cases += invalid_cases.values()
    return result


def find_cases_in_directory(source: Path, task: Task, channels: Sequence[str] | None, labelled: bool) -> SearchResult:
    """Return every case under the directory ``source``, or the one case that includes the file ``source``.

    An invalid case is returned with its ``errors``.

    Raises:
        InputError: if there are no cases.
    """
    is_single_file = not source.is_dir()
    root = source.parent if is_single_file else source
    if is_single_file and source.suffix.lower() == ".img":
        source = source.with_suffix(".hdr")

    excluded_paths: ExcludedPaths = defaultdict(list)
    paths = list_image_files(root, task.is_2d, recursive=not is_single_file, excluded_paths=excluded_paths)
    files = parse_filenames(paths, root, () if task.is_2d else task.channels)
    source_files = exclude_derived_files(files, excluded_paths)
    pairing = pair_files(source_files, root, task.class_index_by_structure, labelled)
    images: _FilesByCaseKey = pairing.images
    input_series_uid = None
    if is_single_file:
        images, input_series_uid = _select_single_case(source, files, pairing, labelled)
    _exclude_unused_files(pairing, labelled, excluded_paths)
    if not images:
        raise _make_no_cases_error(source, task, _describe_excluded_paths(excluded_paths, root))

    warnings = _describe_inferred_pairs(pairing, images) if labelled else []
    if not is_single_file:
        warnings += _describe_excluded_paths(excluded_paths, root)
    result = _build_cases(source, images, pairing, task, channels, labelled, warnings)
    result.input_series_uid = input_series_uid
    return result
