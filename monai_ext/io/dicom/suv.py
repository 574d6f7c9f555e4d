"""Converting PET DICOM to body-weight standardized uptake values (SUV), by QIBA's vendor-neutral definition."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from typing import Any

from monai_ext.io.dicom.frames import Frame
from monai_ext.io.dicom.tags import get_nested_tag_value, parse_finite_floats
from monai_ext.io.read_errors import translate_read_errors
from monai_ext.runtime.errors import InputError

INJECTION_SEQUENCE = "RadiopharmaceuticalInformationSequence"
GE_SCAN_DATETIME = 0x0009100D
PHILIPS_SUV_FACTOR = 0x70531000
PHILIPS_CONCENTRATION_FACTOR = 0x70531009
SECONDS_PER_DAY = 86_400
MAX_HALF_LIVES = 6  # no tracer is imaged later than this
MIN_DOSE_BECQUERELS = 1e4  # a smaller number is in megabecquerels, as Enhanced PET stores it
MAX_WEIGHT_KILOGRAMS = 1000
DEFAULT_DATE = date(1900, 1, 1)
UNITS_BY_UCUM_CODE = {"Bq/ml": "BQML", "g/ml{SUVbw}": "GML", "{SUVbw}g/ml": "GML"}


def _make_tag_error(frame: Frame, problem: str) -> InputError:
    return InputError(
        f"{frame.path} cannot be converted to body-weight SUV: {problem}. Export the series again with that tag, or "
        "give it as NIfTI in SUV. To train on the stored values, give --task#suv false."
    )


def _get_positive_number(frame: Frame, *keywords: str) -> float:
    value = parse_finite_floats(get_nested_tag_value(frame.path, frame.dataset, *keywords), 1)
    if value is None or value[0] <= 0:
        raise _make_tag_error(frame, f"it has no valid {keywords[-1]}")
    return float(value[0])


def _get_private_text(frame: Frame, private_tag: int) -> str:
    """Return a private tag as text. In a file with implicit value representations, pydicom returns its bytes."""
    with translate_read_errors(frame.path):
        value = frame.dataset[private_tag].value if private_tag in frame.dataset else ""
        return value.decode("ascii").strip("\0 ") if isinstance(value, bytes) else str(value or "")


def _get_weight_grams(frame: Frame) -> float:
    weight_kilograms = _get_positive_number(frame, "PatientWeight")
    if weight_kilograms > MAX_WEIGHT_KILOGRAMS:
        raise _make_tag_error(frame, f"its PatientWeight of {weight_kilograms:g} is not in kilograms")
    return 1000 * weight_kilograms


def _parse_datetime(frame: Frame, text: Any) -> datetime | None:
    """Return a DT value in the scanner's time zone, or ``None`` if it has no time of day."""
    from pydicom.valuerep import DT

    if not re.match(r"\d{12}", str(text or "")):
        return None
    with translate_read_errors(frame.path):
        parsed: datetime = DT(str(text))
        if parsed.tzinfo and (utc_offset := frame.get_tag_value("TimezoneOffsetFromUTC")):
            scanner_time_zone = datetime.strptime(utc_offset, "%z").tzinfo
            parsed = datetime.combine(parsed.date(), parsed.timetz()).astimezone(scanner_time_zone)
    return datetime.combine(parsed.date(), parsed.time())


def _combine_date_and_time(frame: Frame, date_text: Any, time_text: Any) -> datetime | None:
    """Return ``None`` without a time. ``DEFAULT_DATE`` replaces a date that an anonymizer has removed."""
    from pydicom.valuerep import DA, TM

    if not time_text:
        return None
    with translate_read_errors(frame.path):
        parsed_date = DA(str(date_text or "")) or DEFAULT_DATE
        parsed_time = TM(str(time_text).replace(":", ""))
        return datetime.combine(parsed_date, parsed_time)


def _get_acquisition_time(frame: Frame) -> datetime | None:
    date_text = frame.get_tag_value("AcquisitionDate") or frame.get_tag_value("SeriesDate")
    return _combine_date_and_time(frame, date_text, frame.get_tag_value("AcquisitionTime"))


def _compute_mean_activity_time(frame: Frame, half_life: float) -> datetime:
    """Return the time at which the decaying activity equals its mean over the frame's duration."""
    acquisition_time = _get_acquisition_time(frame)
    if acquisition_time is None:
        raise _make_tag_error(frame, "it has no AcquisitionTime")
    decay_rate = math.log(2) / half_life
    duration_milliseconds = _get_positive_number(frame, "ActualFrameDuration")
    exponent = decay_rate * duration_milliseconds / 1000
    offset_seconds = math.log(exponent / -math.expm1(-exponent)) / decay_rate
    return acquisition_time + timedelta(seconds=offset_seconds)


def _find_scan_start(frames: Sequence[Frame], half_life: float) -> datetime:
    """Return the time to which a series with ``DecayCorrection`` START was corrected."""
    frame = frames[0]
    series_time = _combine_date_and_time(frame, frame.get_tag_value("SeriesDate"), frame.get_tag_value("SeriesTime"))
    acquisition_times = filter(None, map(_get_acquisition_time, frames))
    first_acquisition = min(acquisition_times, default=None)
    if series_time and (first_acquisition is None or series_time <= first_acquisition):
        return series_time
    # Postprocessing has replaced the series' time.
    is_from_ge = str(frame.get_tag_value("Manufacturer")).upper().startswith("GE")
    if is_from_ge and (scan_time := _parse_datetime(frame, _get_private_text(frame, GE_SCAN_DATETIME))):
        return scan_time
    reference_milliseconds = parse_finite_floats(frame.get_tag_value("FrameReferenceTime"), 1)
    if reference_milliseconds is None:
        raise _make_tag_error(frame, "it has no SeriesTime before its AcquisitionTime, and no FrameReferenceTime")
    return _compute_mean_activity_time(frame, half_life) - timedelta(milliseconds=reference_milliseconds[0])


def _get_injection_time(frame: Frame, needs_date: bool) -> datetime:
    """Return the injection time. ``RadiopharmaceuticalStartTime`` has priority: anonymizers erase the other tag."""
    injection = (frame.get_tag_value(INJECTION_SEQUENCE) or [{}])[0]
    datetime_text = str(get_nested_tag_value(frame.path, injection, "RadiopharmaceuticalStartDateTime") or "")
    if needs_date and not datetime_text:
        raise _make_tag_error(frame, "its tracer decays over days, but it has no RadiopharmaceuticalStartDateTime")
    time_text = get_nested_tag_value(frame.path, injection, "RadiopharmaceuticalStartTime")
    date_text = datetime_text[: len("YYYYMMDD")] if needs_date else None
    if injection_time := _combine_date_and_time(frame, date_text, time_text):
        return injection_time
    injection_time = _parse_datetime(frame, datetime_text)
    if injection_time is None or injection_time.time() == datetime.min.time():
        raise _make_tag_error(frame, "it has no RadiopharmaceuticalStartTime")
    return injection_time


def _compute_uptake_seconds(frame: Frame, scan_time: datetime, half_life: float) -> float:
    """Return the time from the injection to ``scan_time``."""
    max_seconds = MAX_HALF_LIVES * half_life
    max_lead_seconds = half_life / 10  # a dynamic scan starts just before the injection
    is_same_day_tracer = half_life < SECONDS_PER_DAY / 2
    injection_time = _get_injection_time(frame, needs_date=not is_same_day_tracer)
    seconds = (scan_time - injection_time).total_seconds()
    if is_same_day_tracer:  # anonymizers shift dates inconsistently
        seconds = (seconds + max_lead_seconds) % SECONDS_PER_DAY - max_lead_seconds
    if not -max_lead_seconds <= seconds <= max_seconds:
        raise _make_tag_error(frame, f"its RadiopharmaceuticalStartTime is {seconds / 3600:.1f} hours before the scan")
    return seconds


def _compute_concentration_factors(frames: Sequence[Frame]) -> list[float]:
    """Return each frame's factor from Bq/ml to SUV: the body weight over the decayed dose."""
    first_frame = frames[0]
    corrections = first_frame.get_tag_value("CorrectedImage")
    if corrections is not None and "ATTN" not in corrections:
        raise _make_tag_error(first_frame, "its CorrectedImage lacks ATTN, the attenuation correction")
    dose = _get_positive_number(first_frame, INJECTION_SEQUENCE, "RadionuclideTotalDose")
    dose_becquerels = dose if dose >= MIN_DOSE_BECQUERELS else dose * 1e6
    factor = _get_weight_grams(first_frame) / dose_becquerels
    correction = first_frame.get_tag_value("DecayCorrection")
    if correction == "ADMIN":
        return [factor] * len(frames)
    half_life = _get_positive_number(first_frame, INJECTION_SEQUENCE, "RadionuclideHalfLife")
    corrected_time = _parse_datetime(first_frame, first_frame.get_tag_value("DecayCorrectionDateTime"))
    if corrected_time:  # Enhanced PET
        scan_times = [corrected_time] * len(frames)
    elif correction == "START":
        scan_times = [_find_scan_start(frames, half_life)] * len(frames)
    elif correction == "NONE":
        scan_times = [_compute_mean_activity_time(frame, half_life) for frame in frames]
    else:
        raise _make_tag_error(first_frame, "it has no valid DecayCorrection")
    uptake_seconds = {time: _compute_uptake_seconds(first_frame, time, half_life) for time in set(scan_times)}
    return [factor * 2 ** (uptake_seconds[time] / half_life) for time in scan_times]


def _compute_count_factors(frames: Sequence[Frame]) -> list[float]:
    """Return each frame's factor from counts to SUV. Only Philips stores one."""
    for private_tag in (PHILIPS_SUV_FACTOR, PHILIPS_CONCENTRATION_FACTOR):
        scales = [parse_finite_floats(_get_private_text(frame, private_tag), 1) for frame in frames]
        factors = [float(scale[0]) for scale in scales if scale is not None and scale[0] > 0]
        if len(factors) < len(frames):
            continue
        if private_tag == PHILIPS_SUV_FACTOR:
            return factors
        suv_factors = _compute_concentration_factors(frames)
        return [count_factor * suv_factor for count_factor, suv_factor in zip(factors, suv_factors)]
    raise _make_tag_error(frames[0], "its Units is CNTS, and it has no scale factor in (7053,1000) or (7053,1009)")


def _compute_surface_area_factor(frame: Frame) -> float:
    """Return the factor from SUV by body surface area, by Du Bois's formula, to SUV by body weight."""
    weight_grams = _get_weight_grams(frame)
    height_centimeters = 100 * _get_positive_number(frame, "PatientSize")
    square_meters = 0.007184 * (weight_grams / 1000) ** 0.425 * height_centimeters**0.725
    return weight_grams / (1e4 * square_meters)


def _get_units(frame: Frame) -> str | None:
    """Return ``Units``, or its equivalent for Enhanced PET, which has a UCUM code instead."""
    code = frame.get_tag_value("MeasurementUnitsCodeSequence", "RealWorldValueMappingSequence")
    code_value = get_nested_tag_value(frame.path, code[0], "CodeValue") if code else None
    return frame.get_tag_value("Units") or UNITS_BY_UCUM_CODE.get(str(code_value))


def _compute_unit_factors(frames: Sequence[Frame]) -> list[float]:
    """Return each frame's factor from the units of the series to SUV."""
    first_frame = frames[0]
    units = _get_units(first_frame)
    if units == "GML":
        suv_type = first_frame.get_tag_value("SUVType") or "BW"
        if suv_type != "BW":  # the tag does not identify the formula for the lean or ideal mass
            raise _make_tag_error(first_frame, f"its SUVType is {suv_type}, not BW")
        return [1.0] * len(frames)
    if units == "BQML":
        return _compute_concentration_factors(frames)
    if units == "CM2ML":
        return [_compute_surface_area_factor(first_frame)] * len(frames)
    if units == "CNTS":
        return _compute_count_factors(frames)
    raise _make_tag_error(first_frame, f"its Units is {units or 'absent'}, not BQML, GML, CM2ML or CNTS")


def _get_mapping_factor(frame: Frame) -> float:
    """Return the factor from a frame's rescaled values to the units that Enhanced PET's value mapping declares."""
    mapping_slope = parse_finite_floats(frame.get_tag_value("RealWorldValueSlope", "RealWorldValueMappingSequence"), 1)
    if frame.get_tag_value("Units") or mapping_slope is None:
        return 1.0
    rescale_slope = parse_finite_floats(frame.get_tag_value("RescaleSlope", "PixelValueTransformationSequence"), 1)
    applied_slope = rescale_slope[0] if rescale_slope else 1
    return float(mapping_slope[0] / applied_slope)


def compute_suv_factors(frames: Sequence[Frame]) -> list[float]:
    """Return the factor that converts each frame's rescaled values to body-weight SUV, in g/ml.

    Raises:
        InputError: if a tag that the conversion needs is absent or implausible. The message names it.
    """
    unit_factors = _compute_unit_factors(frames)
    return [unit_factor * _get_mapping_factor(frame) for unit_factor, frame in zip(unit_factors, frames)]
