"""Validation that DICOM slices form an evenly spaced, orthogonal stack."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from monai_ext.io.dicom.frames import Frame
from monai_ext.runtime.errors import InputError

_MAX_RELATIVE_GAP_ERROR = 0.05
_MIN_GAP_MM = 0.001
_MAX_TILT_DEGREES = 0.2
_IN_PLANE_TOLERANCE_MM = 0.15
_MAX_REPORTED_GAPS = 8


def _find_rounding_unit(values: np.ndarray, candidate_units: Sequence[float]) -> float:
    """Return the first of ``candidate_units`` of which all ``values`` are multiples, or else 0."""
    for unit in candidate_units:
        if np.allclose(values / unit, np.rint(values / unit), rtol=0, atol=1e-4):
            return unit
    return 0


def _is_explained_by_rounding(positions: np.ndarray, normal: np.ndarray, max_drift: float) -> bool:
    """Return whether the gaps vary only because positions are rounded, which changes them by up to the last digit."""
    locations = positions @ normal
    gaps = np.diff(locations)
    unit = _find_rounding_unit(locations, (1, 0.1, 0.01)) or _find_rounding_unit(positions, (0.1, 0.01))
    if not unit:
        return False
    max_rounding_error = unit * np.abs(normal).sum()
    return max(np.ptp(gaps), max_drift) <= max_rounding_error + 1e-6 and max_rounding_error <= gaps.min() / 2


def _check_even_spacing(source: Path, positions: np.ndarray, residuals: np.ndarray, normal: np.ndarray) -> None:
    locations = positions @ normal
    gaps = np.diff(locations)
    median_gap = np.median(gaps)
    gap_errors = np.abs(gaps - median_gap)
    max_drift = np.abs(residuals @ normal).max()
    uneven_indices = np.flatnonzero((gap_errors > _MAX_RELATIVE_GAP_ERROR * median_gap) | (gaps < _MIN_GAP_MM))
    is_uneven = uneven_indices.size and not _is_explained_by_rounding(positions, normal, max_drift)
    if is_uneven or max_drift > median_gap / 2:
        gap_indices = uneven_indices if uneven_indices.size else np.argsort(-gap_errors, kind="stable")
        intervals = [f"{locations[index]:g} to {locations[index + 1]:g}" for index in gap_indices[:_MAX_REPORTED_GAPS]]
        raise InputError(
            f"{source} has missing or repeated slices: most are {median_gap:g} mm apart, but not those at "
            f"positions {', '.join(intervals)} mm. Restore the series, or resample it to an even spacing."
        )


def _check_in_plane_shift(source: Path, residuals: np.ndarray, frame: Frame) -> None:
    in_plane_residuals = residuals - np.outer(residuals @ frame.normal, frame.normal)
    max_shift = np.linalg.norm(in_plane_residuals, axis=1).max()
    pixel_size = np.linalg.norm(frame.axes, axis=1).min()
    if max_shift > max(_IN_PLANE_TOLERANCE_MM, pixel_size / 2):
        raise InputError(f"The slices in {source} are shifted in plane by up to {max_shift:.1f} mm. Resample it first.")


def compute_slice_vector(source: Path, frames: Sequence[Frame]) -> np.ndarray:
    """Return the vector from each frame to the next in LPS millimeters, for frames sorted along their normal.

    Raises:
        InputError: if slices are missing, repeated, tilted or shifted in plane.
    """
    normal = frames[0].normal
    if len(frames) == 1:
        return normal * frames[0].slice_spacing
    positions = np.array([frame.position for frame in frames])
    gap_count = len(frames) - 1
    mean_vector = (positions[-1] - positions[0]) / gap_count
    residuals = positions - positions[0] - np.arange(len(frames))[:, None] * mean_vector
    _check_even_spacing(source, positions, residuals, normal)

    slice_spacing = mean_vector @ normal
    orthogonal_vector = normal * slice_spacing
    in_plane_step = np.linalg.norm(mean_vector - orthogonal_vector)
    tilt_degrees = np.degrees(np.arctan2(in_plane_step, slice_spacing))
    if tilt_degrees > _MAX_TILT_DEGREES and in_plane_step * gap_count > _IN_PLANE_TOLERANCE_MM:
        raise InputError(
            f"{source} was scanned with the gantry tilted by {tilt_degrees:.1f} degrees. Resample it first."
        )
    _check_in_plane_shift(source, residuals, frames[0])
    return mean_vector if tilt_degrees <= _MAX_TILT_DEGREES else orthogonal_vector
