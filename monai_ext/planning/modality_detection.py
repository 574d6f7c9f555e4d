"""Detecting a channel's modality from its name, DICOM header, intensities or path."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from monai.utils import StrEnum

from monai_ext.planning.case_statistics import ChannelMeasurements
from monai_ext.validation.input_profile import DICOM_MODALITIES

# Bounds of the 0.5th and 99.5th intensity percentiles of CT, in Hounsfield units.
MAX_CT_LOW_PERCENTILE = -100
MIN_CT_HIGH_PERCENTILE = 50
MAX_CT_MAGNITUDE = 4000
MIN_PET_SPACING_MM = 2
SEARCHED_PATH_PART_COUNT = 3

_CAMEL_CASE_TOKEN = re.compile(r"[A-Z]+\d*(?![a-z])|[A-Z]?[a-z]+\d*")
_MODALITY_PATTERNS = {
    "ct": re.compile("ct|cta|cbct|ncct|cect|ctres"),
    "pet": re.compile("pet|suv|spect"),
    "mri": re.compile(r"mri?|mra|t1\w*|t2\w*|flair|adc|dwi|dce|stir|swi"),
}


class ModalitySource(StrEnum):
    """The evidence for a channel's modality. The values are printed, and saved in ``fingerprint.json``."""

    FILE_TYPE = "the file type"
    CHANNEL_NAME = "its name"
    DICOM = "DICOM"
    HOUNSFIELD_VALUES = "values like Hounsfield units"
    FILE_PATH = "the files' names"
    PET_HEURISTIC = "coarse voxels with fractional values"
    DEFAULT = "values on no fixed scale"


class DetectedModality(NamedTuple):
    modality: str
    source: ModalitySource


def _parse_modality(name: str) -> str | None:
    """Return the modality that the tokens of ``name`` indicate, if there is exactly one."""
    tokens = [token.lower() for token in _CAMEL_CASE_TOKEN.findall(name)]
    modalities = [modality for modality, pattern in _MODALITY_PATTERNS.items() if any(map(pattern.fullmatch, tokens))]
    return modalities[0] if len(modalities) == 1 else None


def _parse_path_modality(path: Path) -> str | None:
    """Return the modality in the filename, or else in the nearest directory names."""
    for part in reversed(path.parts[-SEARCHED_PATH_PART_COUNT:]):
        if modality := _parse_modality(part):
            return modality
    return None


def detect_modality(
    channel_name: str,
    measurements: Sequence[ChannelMeasurements],
    spacing: np.ndarray,
    dicom_modality: str | None = None,
    image_path: Path | None = None,
) -> DetectedModality:
    """Return the modality of a channel of volumes, given its ``measurements`` in each case.

    ``dicom_modality`` and ``image_path`` describe a whole case, so pass them only if it has a single channel.
    """
    if modality := _parse_modality(channel_name):
        return DetectedModality(modality, ModalitySource.CHANNEL_NAME)
    if dicom_modality in DICOM_MODALITIES:
        return DetectedModality(DICOM_MODALITIES[dicom_modality], ModalitySource.DICOM)
    low, high = np.median([channel.intensity_range for channel in measurements], 0)
    if -MAX_CT_MAGNITUDE < low <= MAX_CT_LOW_PERCENTILE and MIN_CT_HIGH_PERCENTILE <= high < MAX_CT_MAGNITUDE:
        return DetectedModality("ct", ModalitySource.HOUNSFIELD_VALUES)
    if image_path and (modality := _parse_path_modality(image_path)):
        return DetectedModality(modality, ModalitySource.FILE_PATH)
    has_integer_case = any(channel.has_integer_values for channel in measurements)
    if low >= 0 and min(spacing) >= MIN_PET_SPACING_MM and not has_integer_case:
        return DetectedModality("pet", ModalitySource.PET_HEURISTIC)
    return DetectedModality("mri", ModalitySource.DEFAULT)
