"""Classification of DICOM files, and the identifiers by which they are grouped into cases."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

from monai.utils import StrEnum

from monai_ext.io.dicom.tags import get_nested_tag_value, has_position_tags, read_dicom_dataset
from monai_ext.io.read_errors import translate_read_errors
from monai_ext.runtime.errors import InputError


class DicomType(StrEnum):
    """The content of a DICOM file."""

    SLICE = "slice"
    VOLUME = "volume"  # a multi-frame file
    IMAGE_2D = "image_2d"
    LABEL = "label"  # a Segmentation or an RT Structure Set
    OTHER = "other"


DICOM_EXTENSIONS = (".dcm", ".ima", ".dicom")
VOLUMETRIC_DICOM_TYPES = (DicomType.SLICE, DicomType.VOLUME)

_LEADING_BYTE_COUNT = 512
_PREAMBLE_BYTE_COUNT = 128
_HEADERLESS_DATASET_PATTERN = re.compile(rb"(?s)\x08\0.\0.*1\.2\.840\.10008\.")
_MEDIA_STORAGE_SOP_CLASS_PATTERN = re.compile(rb"(?s)\x02\0\x02\0UI.\0(1\.2\.840\.10008\.[\d.]+)")
_DICOMDIR_SOP_CLASS_UID = "1.2.840.10008.1.3.10"
_STORAGE_UID_ROOT = "1.2.840.10008.5.1.4.1.1."
# These patterns match the part of a SOP class UID that follows that root.
_SECONDARY_CAPTURE_PATTERN = r"7(\.\d)?"
_SOP_CLASS_PATTERNS = {
    DicomType.LABEL: r"66\.[47]|481\.3",
    DicomType.VOLUME: r"(2|4|128)\.[1-4](?<!4\.2)|130",
    DicomType.IMAGE_2D: r"(1|3|6|12|77)(\.[\d.]+)?(?<!6\.2)",
    DicomType.OTHER: r"(9|11|66|67|78|88|104|481)(\.[\d.]+)?|4\.2",
}
_SEG_SERIES_KEYWORDS = ("ReferencedSeriesSequence", "SeriesInstanceUID")
_RTSTRUCT_SERIES_KEYWORDS = (
    "ReferencedFrameOfReferenceSequence",
    "RTReferencedStudySequence",
    "RTReferencedSeriesSequence",
    "SeriesInstanceUID",
)


def _read_text_tag(path: Path, keyword: str) -> str:
    return str(get_nested_tag_value(path, read_dicom_dataset(path), keyword) or "")


def _has_dicom_signature(leading_bytes: bytes) -> bool:
    has_magic = leading_bytes.startswith(b"DICM", _PREAMBLE_BYTE_COUNT)
    return has_magic or _HEADERLESS_DATASET_PATTERN.match(leading_bytes) is not None


def _classify_by_tags(path: Path) -> DicomType:
    dataset = read_dicom_dataset(path)
    if "Rows" not in dataset:
        return DicomType.OTHER
    return DicomType.SLICE if has_position_tags(dataset) else DicomType.IMAGE_2D


def _classify_by_sop_class(path: Path, leading_bytes: bytes) -> DicomType:
    match = _MEDIA_STORAGE_SOP_CLASS_PATTERN.search(leading_bytes)
    sop_class_uid = match[1].decode() if match else _read_text_tag(path, "SOPClassUID")
    if path.name.upper() == "DICOMDIR" or sop_class_uid == _DICOMDIR_SOP_CLASS_UID:
        return DicomType.OTHER
    uid_suffix = sop_class_uid.removeprefix(_STORAGE_UID_ROOT)
    is_nonstandard = sop_class_uid and not sop_class_uid.startswith(_STORAGE_UID_ROOT)
    if is_nonstandard or re.fullmatch(_SECONDARY_CAPTURE_PATTERN, uid_suffix):  # these can have any content
        return _classify_by_tags(path)
    for dicom_type, pattern in _SOP_CLASS_PATTERNS.items():
        if re.fullmatch(pattern, uid_suffix):
            return dicom_type
    return DicomType.SLICE


def detect_dicom_type(path: Path) -> DicomType | None:
    """Return the type of a DICOM file, or ``None`` if ``path`` is not one.

    Archives contain millions of slices, so most files are classified by their first bytes. An unreadable file is
    classified as a slice, so that the error is reported when its series is read.
    """
    leading_bytes = b""
    with suppress(OSError):
        if path.is_dir():
            return None
        if path.is_file():
            with path.open("rb") as file:
                leading_bytes = file.read(_LEADING_BYTE_COUNT)
    if path.suffix.lower() not in DICOM_EXTENSIONS and not _has_dicom_signature(leading_bytes):
        return None
    try:
        return _classify_by_sop_class(path, leading_bytes)
    except InputError:
        return DicomType.SLICE


def list_source_paths(source: Path) -> list[Path]:
    """Return the sorted entries of a directory, or else ``source`` alone."""
    with translate_read_errors(source):
        return sorted(source.iterdir()) if source.is_dir() else [source]


def _read_referenced_series_uids(label_path: Path) -> set[str]:
    dataset = read_dicom_dataset(label_path)
    seg_series_uid = get_nested_tag_value(label_path, dataset, *_SEG_SERIES_KEYWORDS)
    rtstruct_series_uid = get_nested_tag_value(label_path, dataset, *_RTSTRUCT_SERIES_KEYWORDS)
    return {str(series_uid) for series_uid in (seg_series_uid, rtstruct_series_uid) if series_uid}


def read_series_uids(source: Path) -> set[str]:
    """Return the series UID of an image directory or file, or those that a label file references."""
    for path in list_source_paths(source):
        dicom_type = detect_dicom_type(path)
        if dicom_type in VOLUMETRIC_DICOM_TYPES:
            return {str(get_nested_tag_value(path, read_dicom_dataset(path), "SeriesInstanceUID"))}
        if dicom_type is DicomType.LABEL and path == source:
            return _read_referenced_series_uids(path)
    return set()


def read_patient_id(source: Path) -> str | None:
    """Return the ``PatientID`` of a DICOM file, or of the first image in a directory."""
    for path in list_source_paths(source):
        if detect_dicom_type(path) in (*VOLUMETRIC_DICOM_TYPES, DicomType.IMAGE_2D):
            return _read_text_tag(path, "PatientID").strip() or None
    return None


def has_one_case_per_file(paths: list[Path]) -> bool:
    """Return whether the multi-frame files of a directory are separate cases, instead of parts of one case."""
    series_uids = set()
    study_uids = set()
    try:
        for path in paths:
            dataset = read_dicom_dataset(path)
            series_uids.add(get_nested_tag_value(path, dataset, "SeriesInstanceUID"))
            study_uids.add(get_nested_tag_value(path, dataset, "StudyInstanceUID"))
    except InputError:
        return False
    if len(series_uids) != len(paths):
        return False
    return len(study_uids) > 1 or paths[0].parent.name.lower().startswith("images")
