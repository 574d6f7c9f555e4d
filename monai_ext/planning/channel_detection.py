"""Detecting a dataset's input channels from its data list, filenames, ``dataset.json`` or pixels."""

from __future__ import annotations

import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from monai_ext.cases.channels import make_indexed_channel_names
from monai_ext.cases.columns import DATALIST_COLUMN_ALIASES, normalize_datalist_row
from monai_ext.cases.datalist_files import read_datalist_rows
from monai_ext.cases.dataset_json import DatasetJson, DatasetJsonFinder
from monai_ext.cases.derived_files import exclude_derived_files
from monai_ext.cases.discovery import make_absolute_path
from monai_ext.cases.file_listing import list_image_files
from monai_ext.cases.filenames import ParsedFilename, parse_filenames
from monai_ext.cases.grouping import group_by_key
from monai_ext.cases.id_disambiguation import resolve_case_keys
from monai_ext.cases.names import casefold_name
from monai_ext.cases.pairing import pair_files
from monai_ext.io.file_types import is_image_2d_file, split_image_extension
from monai_ext.io.scan_reader import read_image
from monai_ext.options import split_list
from monai_ext.runtime.errors import InputError
from monai_ext.task import canonicalize_name
from monai_ext.transforms.background import subsample_array

KNOWN_CHANNEL_NAMES = ("t1", "t1ce", "t2", "flair", "pd", "adc", "dwi", "swi", "stir", "ct", "pet", "suv")
DEFAULT_CHANNEL_NAME = "image"
GRAYSCALE_CHANNEL_NAME = "grey"
RGB_CHANNEL_NAMES = ("red", "green", "blue")

COLOR_SAMPLE_IMAGE_COUNT = 16
COLOR_SAMPLE_DECODE_SIZE = (64, 64)
COLOR_SAMPLE_PIXEL_COUNT = 2**12
MIN_PEAK_INTENSITY = 16.0
MIN_CHROMA = 1 / 16  # of the peak intensity
MIN_BRIGHTNESS = 1 / 8  # of the peak intensity
MIN_COLORED_FRACTION = 0.1

_CHANNEL_INDEX_SUFFIX = re.compile(r"_(000\d)$")


class DetectedChannels(NamedTuple):
    is_2d: bool
    channel_names: list[str]
    dataset_json: DatasetJson | None


class _ImageListing(NamedTuple):
    """A dataset's image files, with the channel names and the number of files per case that their paths imply."""

    paths: list[Path]
    channel_names: list[str]
    files_per_case: int


def _is_channel_column(column: str, cell: Any) -> bool:
    if column in DATALIST_COLUMN_ALIASES or column.startswith(("#", "label:")):
        return False
    _, extension = split_image_extension(Path(str(cell)))
    return bool(extension) or canonicalize_name(column) in KNOWN_CHANNEL_NAMES


def _find_image_columns(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    if any("image" in row for row in rows):
        return ["image"]
    columns: list[str] = []
    for row in rows:
        columns += [column for column, cell in row.items() if _is_channel_column(column, cell)]
    return list(dict.fromkeys(columns))


def _list_row_paths(row: Mapping[str, Any], columns: Sequence[str], base_directory: Path) -> list[Path]:
    paths = []
    for column in columns:
        if cell := row.get(column):
            filenames = cell if isinstance(cell, list) else [cell]
            paths += [base_directory / str(filename).replace("\\", "/") for filename in filenames]
    return paths


def _list_datalist_images(datalist: Any, dataset_directory: Path | None) -> _ImageListing | None:
    """Return the first image of each case in ``datalist``, or ``None`` if it contains no image paths."""
    if isinstance(datalist, str | Path):
        datalist_path = make_absolute_path(datalist)
        base_directory = dataset_directory or datalist_path.parent
        datalist = read_datalist_rows(datalist_path)
    else:
        base_directory = dataset_directory or Path.cwd()
    rows = [normalize_datalist_row(row) for row in datalist]
    columns = _find_image_columns(rows)
    paths_by_row = [_list_row_paths(row, columns, base_directory) for row in rows]
    first_paths = [paths[0] for paths in paths_by_row if paths]
    if not first_paths:
        return None
    channel_names = [] if columns == ["image"] else [canonicalize_name(column) for column in columns]
    return _ImageListing(first_paths, channel_names, max(map(len, paths_by_row)))


def _parse_channel_suffix(file: ParsedFilename, mask_ids: Collection[str]) -> str | None:
    """Return the channel of an image that is named ``MASKID_CHANNEL``, or ``CHANNEL`` in a directory ``MASKID``."""
    name = casefold_name(file.id)
    if name in mask_ids:
        return None
    for separator in reversed(list(re.finditer(r"[_.-]", name))):
        if name[: separator.start()] in mask_ids:
            return canonicalize_name(name[separator.end() :])
    return canonicalize_name(name) if casefold_name(file.path.parent.name) in mask_ids else None


def _find_suffix_channel_names(files: Sequence[ParsedFilename]) -> list[str]:
    """Return the filename suffixes, after a mask's id, that most cases have."""
    mask_ids = {casefold_name(file.id) for file in files if file.is_mask}
    suffix_counts = Counter(_parse_channel_suffix(file, mask_ids) for file in files if not file.is_mask)
    return sorted(name for name, count in suffix_counts.items() if name is not None and count > len(mask_ids) / 2)


def _find_known_channel_names(paths: Sequence[Path], root: Path) -> list[str]:
    """Return the ``KNOWN_CHANNEL_NAMES`` that most cases have, independently of the masks' names."""
    files = [file for file in parse_filenames(paths, root, KNOWN_CHANNEL_NAMES) if not file.is_mask]
    resolve_case_keys(files, root)
    files_by_case = group_by_key(files, lambda file: file.key)
    case_counts: Counter[str] = Counter()
    for case_files in files_by_case.values():
        case_counts.update({file.channel for file in case_files if isinstance(file.channel, str)})
    return sorted(name for name, count in case_counts.items() if count > len(files_by_case) / 2)


def _parse_dataset_files(paths: Sequence[Path], root: Path) -> list[ParsedFilename]:
    """Parse either the volumes or the 2D images among ``paths``, so that previews of volumes are ignored."""

    def rank_files(files: Sequence[ParsedFilename]) -> tuple[int, int]:
        """Prefer the file type that has both images and masks, then the one with more files."""
        return len({file.is_mask for file in files}), len(files)

    volume_files = parse_filenames([path for path in paths if not is_image_2d_file(path)], root)
    image_2d_files = parse_filenames([path for path in paths if is_image_2d_file(path)], root)
    return exclude_derived_files(max(volume_files, image_2d_files, key=rank_files), defaultdict(list))


def _count_channel_indices(image_paths: Sequence[Path]) -> int:
    """Return the number of distinct nnU-Net channel suffixes, such as ``_0000``."""
    matches = [_CHANNEL_INDEX_SUFFIX.search(split_image_extension(path)[0]) for path in image_paths]
    return len({match[1] for match in matches if match})


def _list_directory_images(source: Path) -> _ImageListing:
    """Return the images under the directory ``source``, or beside the file ``source``."""
    if not source.exists():
        raise InputError(f"The dataset directory {source} does not exist. Check --dataset_dir.")
    root = source if source.is_dir() else source.parent
    files = _parse_dataset_files(list_image_files(root, recursive=source.is_dir()), root)
    suffix_names = _find_suffix_channel_names(files)
    known_names = _find_known_channel_names([file.path for file in files], root)
    channel_names = max(suffix_names, known_names, key=len)
    if len(channel_names) < 2 and all(file.channel is None for file in files):
        # Pairing excludes the files that only their content identifies as masks.
        images_by_case = pair_files(files, root, (), True).images
        files = list(itertools.chain.from_iterable(images_by_case.values()))
    image_paths = [file.path for file in files if not file.is_mask]
    has_channel_indices = any(isinstance(file.channel, int) for file in files)
    files_per_case = _count_channel_indices(image_paths) if has_channel_indices else 1
    return _ImageListing(image_paths, channel_names, files_per_case)


def _list_images(data_options: Mapping[str, Any]) -> _ImageListing:
    dataset_dir = data_options.get("dataset_dir")
    dataset_directory = make_absolute_path(dataset_dir) if dataset_dir else None
    listing = _list_datalist_images(data_options.get("datalist") or [], dataset_directory)
    if listing is None:
        listing = _list_directory_images(dataset_directory or make_absolute_path(data_options["datalist"]).parent)
    if not listing.paths:
        source = dataset_directory or data_options["datalist"]
        raise InputError(f"No images found in {source}. Expected volumes or 2D images, with masks.")
    return listing


def _measure_colored_fraction(path: Path) -> float:
    """Return the number of colored pixels in a 2D image, relative to the number of pixels that are not dark."""
    image = read_image(path, len(RGB_CHANNEL_NAMES), COLOR_SAMPLE_DECODE_SIZE).array
    pixels = np.stack([subsample_array(channel, COLOR_SAMPLE_PIXEL_COUNT)[0] for channel in image])
    peak_intensity = max(MIN_PEAK_INTENSITY, float(np.percentile(pixels, 99.9)))
    colored_count = np.sum(np.ptp(pixels, 0) > MIN_CHROMA * peak_intensity)
    bright_count = np.sum(pixels.max(0) > MIN_BRIGHTNESS * peak_intensity)
    return colored_count / max(1, bright_count)


def _are_color_images(paths: Sequence[Path]) -> bool:
    """Return whether most of a sample of 2D images are in color. Colored annotations on grayscale do not count."""
    stride = math.ceil(len(paths) / COLOR_SAMPLE_IMAGE_COUNT)
    colored_fractions = []
    for path in paths[::stride]:
        with suppress(InputError):  # reported when the case is read
            colored_fractions.append(_measure_colored_fraction(path))
    return bool(colored_fractions) and float(np.median(colored_fractions)) > MIN_COLORED_FRACTION


def _choose_2d_channel_names(image_paths: Sequence[Path], declared_names: list[str]) -> list[str]:
    if len(declared_names) == len(RGB_CHANNEL_NAMES):
        return declared_names
    if len(declared_names) > 1:
        raise InputError(
            f"The data declares {len(declared_names)} channels ({', '.join(declared_names)}), but 2D images are read "
            "with 1 or 3 channels. Save each case as NIfTI, with one slice and one file per channel."
        )
    if _are_color_images(image_paths):
        return list(RGB_CHANNEL_NAMES)
    return declared_names or [GRAYSCALE_CHANNEL_NAME]


def _detect_volume_channel_names(listing: _ImageListing, series: str | None) -> list[str]:
    if len(listing.channel_names) > 1:
        return listing.channel_names
    channel_count = listing.files_per_case
    if channel_count == 1:
        with suppress(InputError):  # reported when the case is read
            channel_count = len(read_image(listing.paths[0], series=series).array)
    return make_indexed_channel_names(channel_count) if channel_count > 1 else [DEFAULT_CHANNEL_NAME]


def find_channels(data_options: Mapping[str, Any]) -> DetectedChannels:
    """Detect the channels of the dataset that ``data_options``, the arguments of ``CaseList``, describe."""
    listing = _list_images(data_options)
    dataset_json = DatasetJsonFinder().find_for_path(listing.paths[0])
    declared_names: list[str] = []
    if data_options.get("channels"):
        declared_names = split_list(data_options["channels"])
    elif dataset_json and dataset_json.channel_names:
        declared_names = dataset_json.channel_names
    is_2d = is_image_2d_file(listing.paths[0])
    if is_2d:
        channel_names = _choose_2d_channel_names(listing.paths, declared_names)
    else:
        channel_names = declared_names or _detect_volume_channel_names(listing, data_options.get("series"))
    return DetectedChannels(is_2d, channel_names, dataset_json)
