"""The parts that all DICOM outputs have in common: source headers, coded structures and series attributes."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any, NamedTuple

from monai_ext import __version__
from monai_ext.io.atomic import write_bytes
from monai_ext.io.dicom.tags import has_position_tags
from monai_ext.io.grid import Grid
from monai_ext.runtime.errors import InputError
from monai_ext.task import canonicalize_name

SERIES_DESCRIPTION = "Automatic, for research only"
COMMON_ATTRIBUTES: dict[str, Any] = {
    "series_number": 9001,
    "instance_number": 1,
    "series_description": SERIES_DESCRIPTION,
    "specific_character_set": "ISO_IR 192",  # UTF-8
    "manufacturer": "monai_ext",
    "manufacturer_model_name": "monai_ext",
    "software_versions": __version__,
    "device_serial_number": "none",
}
"""The keyword arguments that every highdicom object receives."""

_MAX_SHORT_STRING_LENGTH = 16
_MAX_LONG_STRING_LENGTH = 64
_REQUIRED_UID_KEYWORDS = ("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID")
_SHORT_STRING_KEYWORDS = ("StudyID", "AccessionNumber")
# Anonymizers remove these attributes, but a derived object must have them, even if they are empty.
_TYPE_2_KEYWORDS = (
    "PatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "StudyID",
    "StudyDate",
    "StudyTime",
    "AccessionNumber",
    "ReferringPhysicianName",
    "PositionReferenceIndicator",
)
_SNOMED_KEYWORD_BY_FINDING = {
    "tumour": "Neoplasm",
    "enhancing": "Neoplasm",
    "oedema": "Edema",
    "necrosis": "Necrosis",
    "lesion": "Lesion",
    "nodule": "Nodule",
    "cyst": "Cyst",
    "mass": "Mass",
}


class SnomedCodes(NamedTuple):
    """The category and the type of a segmented structure."""

    category: Any
    type: Any


def _complete_source_header(path: Path, header: Any) -> None:
    """Add or clear attributes so that a valid object can be derived from ``header``."""
    from pydicom.uid import generate_uid

    for keyword in _REQUIRED_UID_KEYWORDS:
        if not header.get(keyword):
            raise InputError(f"{path} has no {keyword}, so it cannot be referenced. Choose another --output_format.")
    for keyword in _SHORT_STRING_KEYWORDS:
        if len(header.get(keyword) or "") > _MAX_SHORT_STRING_LENGTH:
            setattr(header, keyword, None)
    for keyword in _TYPE_2_KEYWORDS:
        if keyword not in header:
            setattr(header, keyword, None)
    if has_position_tags(header) and not header.get("FrameOfReferenceUID"):
        header.FrameOfReferenceUID = generate_uid(entropy_srcs=[header.SeriesInstanceUID])


def read_source_headers(grid: Grid) -> dict[Path, Any]:
    """Return the header of each file from which ``grid`` was read, completed for use in a derived object."""
    import pydicom

    if not grid.source_frames:
        raise InputError(
            "A DICOM output must reference DICOM images, but this case is not DICOM. Choose another --output_format."
        )
    headers = {}
    for path, _ in grid.source_frames:
        if path not in headers:
            headers[path] = pydicom.dcmread(path, stop_before_pixels=True, force=True)
            _complete_source_header(path, headers[path])
    return headers


def format_dicom_label(name: str) -> str:
    """Return ``name`` as a DICOM long string, which has at most 64 bytes and no backslash."""
    single_line_name = " ".join(name.replace("\\", "/").split())
    return single_line_name.encode()[:_MAX_LONG_STRING_LENGTH].decode(errors="ignore")


def get_snomed_codes(name: str) -> SnomedCodes:
    """Return the SNOMED CT codes of a structure. One that is not in DICOM's context groups is coded as tissue."""
    from pydicom.sr.codedict import codes

    canonical_name = canonicalize_name(name)
    if finding_keyword := _SNOMED_KEYWORD_BY_FINDING.get(canonical_name):
        return SnomedCodes(codes.SCT.MorphologicallyAbnormalStructure, getattr(codes.SCT, finding_keyword))
    # CID 7151 lists the segmentation property types, and CID 4031 the common anatomic regions.
    anatomy_codes = [*codes.cid7151.concepts.values(), *codes.cid4031.concepts.values()]
    code_by_name = {canonicalize_name(code.meaning): code for code in anatomy_codes}
    if canonical_name in code_by_name:
        return SnomedCodes(codes.SCT.AnatomicalStructure, code_by_name[canonical_name])
    return SnomedCodes(codes.SCT.Tissue, codes.SCT.Tissue)


def write_dicom_dataset(path: Path, dataset: Any) -> None:
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    write_bytes(path, buffer.getbuffer(), durable=False)
