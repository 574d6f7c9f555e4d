"""Listing the image files and DICOM series under a directory."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from enum import Enum
from pathlib import Path

from monai_ext.cases.names import get_file_stem, get_image_extension
from monai_ext.io.dicom.files import VOLUMETRIC_DICOM_TYPES, DicomType, detect_dicom_type, has_one_case_per_file
from monai_ext.io.dicom.series_selection import has_only_localizers
from monai_ext.io.file_types import IMAGE_2D_EXTENSIONS, VOLUME_EXTENSIONS
from monai_ext.io.nifti import find_voxel_data_file
from monai_ext.runtime.errors import InputError

OUTPUT_MARKER_FILENAMES = ("run.json", "study.json", "check.json")
_SYSTEM_DIRECTORY_NAMES = ("__MACOSX", "lost+found")
_DETACHED_HEADER_EXTENSIONS = (".hdr", ".mhd", ".nhdr")
_OUTPUT_STEM = re.compile(r".*_(pred(\.seg)?|prob(_[^_]+)?)")
_UNSUPPORTED_FILENAME = re.compile(
    r".*\.(mg[hz]|mnc|np[yz]|h5|hdf5|mat|vt[ki]|gipl|img|hdr|raw|rec|nii|dcm|nrrd|svs|ndpi|czi|nd2|lsm|jp2|j2k|jfif"
    r"|jxl|hei[cf]|avif|psd|xcf|exr|tga|p[bn]m|dng|cr2|nef|mp4|avi|stl|mrb|zip|tar|tgz|7z|rar)(\.(gz|bz2|xz|zst))?",
    re.IGNORECASE,
)


class ExclusionReason(Enum):
    """Why a file belongs to no case. Each value describes such files in a warning."""

    VOLUME = "volumes, since the model takes 2D images"
    IMAGE_2D = "2D images, since the model takes volumes"
    NON_IMAGE_DICOM = "DICOM objects that are not scans"
    LOCALIZER = "localisers"
    HEADER_WITHOUT_DATA = "headers with no .img file"
    BROKEN_LINK = "broken symbolic links"
    UNSUPPORTED_FORMAT = "archives, or formats that are not read"
    PREDICTION = "predictions"
    DERIVED_FILE = "previews and other derived files"
    DUPLICATE_FORMAT = "copies in another format"
    UNUSED_MASK = "files that are masks, by their names or content"
    UNKNOWN_CHANNEL = "files that match none of the model's channels"


ExcludedPaths = dict[ExclusionReason, list[Path]]
"""The excluded files by reason. Functions that add to it require a ``defaultdict(list)``."""


class _ImageFileCollector:
    """The state of one traversal by ``list_image_files``."""

    def __init__(self, root: Path, is_2d: bool | None, recursive: bool, excluded_paths: ExcludedPaths) -> None:
        self._root = root
        self._is_2d = is_2d
        self._recursive = recursive
        self._excluded_paths = excluded_paths
        self._extensions: Sequence[str] = (*IMAGE_2D_EXTENSIONS, *VOLUME_EXTENSIONS)
        if is_2d is not None:
            self._extensions = IMAGE_2D_EXTENSIONS if is_2d else VOLUME_EXTENSIONS
        self._image_paths: list[Path] = []
        self._output_directories: set[Path] = set()

    def collect_paths(self) -> list[Path]:
        visited_directories = set()
        walk = os.walk(self._root, onerror=self._handle_listing_error, followlinks=True)
        for directory_name, subdirectory_names, filenames in walk:
            real_path = os.path.realpath(directory_name)
            if real_path in visited_directories:
                subdirectory_names.clear()
                continue
            visited_directories.add(real_path)

            directory = Path(directory_name)
            if self._is_output_directory(directory, filenames):
                self._output_directories.add(directory)
            visible_names = sorted(filter(self._should_visit, subdirectory_names))
            # A directory with an image extension, such as scan.nii/, is listed so that reading its case reports it.
            image_names = [name for name in visible_names if get_image_extension(Path(name)) in self._extensions]
            subdirectory_names[:] = [name for name in visible_names if name not in image_names]
            self._collect_directory(directory, filenames, image_names)
        return self._image_paths

    def _handle_listing_error(self, error: OSError) -> None:
        if Path(error.filename) == self._root:
            raise InputError(f"Cannot list the directory {self._root}: {error.strerror}.")
        self._image_paths.append(Path(error.filename))  # it fails later, as one case

    def _should_visit(self, subdirectory_name: str) -> bool:
        is_hidden = subdirectory_name.startswith(".") or subdirectory_name in _SYSTEM_DIRECTORY_NAMES
        return self._recursive and not is_hidden

    def _is_output_directory(self, directory: Path, filenames: Sequence[str]) -> bool:
        if directory == self._root:
            return False
        return directory.parent in self._output_directories or any(
            marker_name in filenames for marker_name in OUTPUT_MARKER_FILENAMES
        )

    def _collect_directory(self, directory: Path, filenames: list[str], image_directory_names: list[str]) -> None:
        header_stems = {name.split(".")[0] for name in filenames if name.lower().endswith(_DETACHED_HEADER_EXTENSIONS)}
        is_output_directory = directory in self._output_directories
        dicom_types = {}
        for name in sorted(filenames + image_directory_names):
            path = directory / name
            if name.startswith(".") or (is_output_directory and _OUTPUT_STEM.fullmatch(get_file_stem(path))):
                continue
            extension = get_image_extension(path)
            if extension == ".hdr" and not find_voxel_data_file(path):
                self._excluded_paths[ExclusionReason.HEADER_WITHOUT_DATA].append(path)
            elif extension in self._extensions:
                self._image_paths.append(path)
            elif extension:
                reason = ExclusionReason.VOLUME if self._is_2d else ExclusionReason.IMAGE_2D
                self._excluded_paths[reason].append(path)
            elif dicom_type := detect_dicom_type(path):
                dicom_types[path] = dicom_type
            elif not os.path.exists(path):
                self._excluded_paths[ExclusionReason.BROKEN_LINK].append(path)
            elif _UNSUPPORTED_FILENAME.fullmatch(name) and name.split(".")[0] not in header_stems:
                self._excluded_paths[ExclusionReason.UNSUPPORTED_FORMAT].append(path)
        self._image_paths += self._select_dicom_paths(directory, dicom_types)

    def _select_dicom_paths(self, directory: Path, dicom_types: Mapping[Path, DicomType]) -> list[Path]:
        """Return the DICOM inputs in ``directory``: single files, and the directory itself if it is a series."""

        def select_paths(*selected_types: DicomType) -> list[Path]:
            return [path for path, dicom_type in dicom_types.items() if dicom_type in selected_types]

        scan_paths = select_paths(*VOLUMETRIC_DICOM_TYPES)
        label_paths = select_paths(DicomType.LABEL)
        image_2d_paths = select_paths(DicomType.IMAGE_2D)
        self._excluded_paths[ExclusionReason.NON_IMAGE_DICOM] += select_paths(DicomType.OTHER)
        if self._is_2d:
            if scan_paths:
                self._excluded_paths[ExclusionReason.VOLUME].append(directory)
            self._excluded_paths[ExclusionReason.VOLUME] += label_paths
            return image_2d_paths
        if not scan_paths:
            if self._is_2d is None:
                return image_2d_paths + label_paths
            self._excluded_paths[ExclusionReason.IMAGE_2D] += image_2d_paths
            return label_paths
        if has_only_localizers(scan_paths):
            self._excluded_paths[ExclusionReason.LOCALIZER].append(directory)
            return label_paths
        if not select_paths(DicomType.SLICE) and has_one_case_per_file(scan_paths):
            return scan_paths + label_paths
        return [directory, *label_paths]


def list_image_files(
    root: Path, is_2d: bool | None = None, recursive: bool = True, excluded_paths: ExcludedPaths | None = None
) -> list[Path]:
    """Return the paths of the images and masks under ``root``.

    Args:
        root: the directory to search.
        is_2d: ``True`` for 2D images, ``False`` for volumes and DICOM series directories, or ``None`` for both.
        recursive: also search subdirectories.
        excluded_paths: receives every other file that appears to be an image.

    Raises:
        InputError: if ``root`` cannot be listed.
    """
    if excluded_paths is None:
        excluded_paths = defaultdict(list)
    return _ImageFileCollector(root, is_2d, recursive, excluded_paths).collect_paths()
