"""Measuring every case of a dataset, and aggregating the measurements into its fingerprint."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from monai_ext.cases import CaseList, Split
from monai_ext.cases.discovery import raise_case_errors
from monai_ext.io.cache_directory import get_cache_directory
from monai_ext.io.case import Case, make_identity_record
from monai_ext.io.case_reader import get_case_paths, get_reader_hash_inputs
from monai_ext.io.digests import compute_content_digest, get_or_compute_cached
from monai_ext.planning.case_statistics import CaseStatistics, ChannelMeasurements, compute_case_statistics
from monai_ext.planning.fingerprint import ChannelStatistics, Fingerprint, RegionStatistics
from monai_ext.planning.laterality import describe_laterality, find_lateralized_class_name
from monai_ext.planning.modality_detection import DetectedModality, ModalitySource, detect_modality
from monai_ext.planning.scale import describe_fixed_scale
from monai_ext.planning.task_detection import choose_duplicate_similarity, detect_task_arguments
from monai_ext.runtime.console import create_progress_bar
from monai_ext.runtime.errors import InputError, describe_error, raise_input_errors
from monai_ext.runtime.threads import map_in_parallel
from monai_ext.task import Task

ERROR_HEADING = "The data has errors. Nothing was planned."


class _MeasuredCase(NamedTuple):
    case: Case
    image_digest: str
    statistics: CaseStatistics

    def to_split_record(self) -> dict[str, Any]:
        """Return the record by which ``Split`` groups this case with its patient and its duplicates."""
        return make_identity_record(self.case) | {
            "digest": self.image_digest,
            "signature": self.statistics.perceptual_hash,
        }


def _measure_case(case: Case, task: Task, cache_directory: Path) -> _MeasuredCase:
    cache_key = [
        "case_statistics",
        get_reader_hash_inputs(case),
        task.channels,
        task.class_index_by_structure,
        task.regions,
        task.suv,
    ]
    image_paths = get_case_paths(case, "image")
    paths = image_paths + get_case_paths(case, "label")
    fields = get_or_compute_cached(
        cache_key, paths, cache_directory, lambda: asdict(compute_case_statistics(case, task))
    )
    return _MeasuredCase(case, compute_content_digest(image_paths, cache_directory), CaseStatistics.from_dict(fields))


def _measure_readable_cases(cases: CaseList, workers: int | None) -> list[_MeasuredCase]:
    """Measure the cases. Read errors are raised only if every case fails: otherwise training reports them."""
    cache_directory = get_cache_directory(cases.cache_dir)
    raise_case_errors(cases, ERROR_HEADING)

    def measure_or_describe_error(case: Case) -> _MeasuredCase | str:
        try:
            return _measure_case(case, cases.task, cache_directory)
        except (InputError, OSError) as error:
            return describe_error(error)

    results = map_in_parallel(measure_or_describe_error, cases, workers)
    measured_cases = []
    errors = []
    for result in create_progress_bar(results, "Measuring", len(cases), leave=False):
        if isinstance(result, _MeasuredCase):
            measured_cases.append(result)
        else:
            errors.append(result)
    if not measured_cases:
        raise_input_errors(errors, ERROR_HEADING)
    return measured_cases


def _find_test_ids(cases: CaseList, measured_cases: Sequence[_MeasuredCase], split: Split | None) -> set[str]:
    if split is None:
        return set()
    records = [measured.to_split_record() for measured in measured_cases]
    try:
        return set(split.assign_cases(cases, records)["test"])
    except InputError:  # training reports an impossible split
        return set()


def _list_channel_measurements(cases: Sequence[CaseStatistics], channel_index: int) -> list[ChannelMeasurements]:
    channels = [case.channels[channel_index] for case in cases]
    return [channel for channel in channels if channel is not None]


def _summarize_channel(
    name: str,
    detected_modality: DetectedModality,
    measurements: Sequence[ChannelMeasurements],
    training_measurements: Sequence[ChannelMeasurements],
) -> ChannelStatistics:
    labeled_ranges = [
        channel.labeled_intensity_range for channel in training_measurements if channel.labeled_intensity_range
    ]
    labeled_lows, labeled_highs = np.transpose(labeled_ranges or [measurements[0].intensity_range])
    tissue_intensities = [channel.tissue_intensity for channel in measurements]
    low_intensity, median_intensity, high_intensity = np.percentile(tissue_intensities, (10, 50, 90)).tolist()
    return ChannelStatistics(
        name=name,
        modality=detected_modality.modality,
        modality_source=detected_modality.source.value,
        intensity_range=np.median([channel.intensity_range for channel in measurements], 0).tolist(),
        labeled_intensity_range=[float(np.percentile(labeled_lows, 25)), float(np.percentile(labeled_highs, 75))],
        background_fraction=float(np.median([channel.background_fraction for channel in measurements])),
        tissue_intensity=median_intensity,
        tissue_intensity_ratio=high_intensity / low_intensity if low_intensity > 0 else 1.0,
    )


def _summarize_channels(
    task: Task,
    cases: Sequence[CaseStatistics],
    training_cases: Sequence[CaseStatistics],
    image_path: Path,
    spacing: np.ndarray,
) -> list[ChannelStatistics]:
    channels = []
    for index, name in enumerate(task.channels):
        measurements = _list_channel_measurements(cases, index)
        if not measurements:
            raise InputError(
                f"The {name} channel is blank or absent in every case. Supply it, or remove it from --channels."
            )
        if task.is_2d:
            modality = DetectedModality("image", ModalitySource.FILE_TYPE)
        elif len(task.channels) == 1:
            dicom_modality, _ = Counter(case.dicom_modality for case in cases).most_common(1)[0]
            modality = detect_modality(name, measurements, spacing, dicom_modality, image_path)
        else:
            modality = detect_modality(name, measurements, spacing)
        training_measurements = _list_channel_measurements(training_cases, index)
        channels.append(_summarize_channel(name, modality, measurements, training_measurements))
    return channels


def _summarize_region(name: str, cases: Sequence[CaseStatistics]) -> RegionStatistics:
    regions = [case.regions[name] for case in cases if name in case.regions]
    if not regions:
        return RegionStatistics(name, case_count=0, volume_fraction=0.0, thickness=0.0, max_voxel_size=0.0)
    return RegionStatistics(
        name,
        case_count=len(regions),
        volume_fraction=float(np.median([region.volume_fraction for region in regions])),
        thickness=float(np.median([region.thickness for region in regions])),
        max_voxel_size=float(np.median([region.max_voxel_size for region in regions])),
    )


def _list_laterality_reasons(task: Task, cases: Sequence[CaseStatistics]) -> list[str | None]:
    centers_by_region: dict[str, dict[int, list[float]]] = {name: {} for name in task.regions}
    for case_index, case in enumerate(cases):
        for name, region in case.regions.items():
            centers_by_region[name][case_index] = region.center
    reasons = [describe_laterality(centers_by_region, axis) for axis in range(3)]
    if class_name := find_lateralized_class_name(task.classes):
        reasons[0] = f"{class_name} names a side"
    return reasons


def _find_max_spacing(cases: Sequence[CaseStatistics], resized_shape: np.ndarray | None) -> list[float] | None:
    """Return the finest spacing limit of any region, in pixels of ``resized_shape`` if the images are resized."""
    limits = []
    for case in cases:
        scale = 1 if resized_shape is None else resized_shape / case.shape
        for region in case.regions.values():
            if region.max_round_trip_spacing:
                limits.append(np.maximum(region.max_round_trip_spacing, case.spacing) * scale)
    return np.min(limits, 0).tolist() if limits else None


def compute_fingerprint(
    data_options: Mapping[str, Any],
    task_overrides: Mapping[str, Any] | None = None,
    workers: int | None = None,
    split: Split | None = None,
) -> Fingerprint:
    """Detect a dataset's channels and classes, and measure its cases. The measurements are cached.

    The cases of a predefined test set are excluded from all statistics, unless there are no others.

    Args:
        data_options: the keyword arguments of ``CaseList``, such as ``dataset_dir`` and ``labels``.
        task_overrides: arguments of ``Task`` that replace the detected ones.
        workers: the number of reader threads. ``None`` chooses it from the available CPUs.
        split: the split whose test cases are excluded from the statistics of labels.

    Returns:
        The dataset's fingerprint.

    Raises:
        InputError: if the files cannot be paired, no case is readable, the meaning of the masks is ambiguous, or a
            channel is blank in every case.
    """
    task_arguments, class_source = detect_task_arguments(data_options, task_overrides or {}, workers)
    task_arguments["softmax"] = True  # sigmoid outputs would reject some combinations of regions
    similarity = choose_duplicate_similarity(task_arguments["modality"] == "image", len(task_arguments["channels"]))
    task_arguments.setdefault("duplicate_similarity", similarity)
    task = Task(**task_arguments)
    case_list = CaseList(task, **data_options)

    readable_cases = _measure_readable_cases(case_list, workers)
    test_ids = _find_test_ids(case_list, readable_cases, split)
    measured_cases = [measured for measured in readable_cases if measured.case.subset != "test"] or readable_cases
    cases = [measured.statistics for measured in measured_cases]
    training_cases = [measured.statistics for measured in measured_cases if measured.case.id not in test_ids]

    spacings = np.array([case.spacing for case in cases])
    spacing = np.percentile(spacings, 50, 0, method="lower")  # an interpolated median may match no case
    extent = np.median(spacings * [case.shape for case in cases], 0)
    foreground_extent = np.median(spacings * [case.foreground_shape for case in cases], 0)
    fixed_scale_reason = describe_fixed_scale(training_cases) if task.is_2d else None
    is_resized = task.is_2d and not fixed_scale_reason
    first_image_path = get_case_paths(case_list[0], "image")[0]
    return Fingerprint(
        is_2d=task.is_2d,
        case_count=len(case_list),
        channels=_summarize_channels(task, cases, training_cases, first_image_path, spacing),
        classes=task_arguments["classes"],
        regions=task_arguments["regions"],
        class_source=class_source,
        region_statistics=[_summarize_region(name, training_cases) for name in task.regions],
        spacing=spacing.tolist(),
        spacing_10th_percentile=np.percentile(spacings, 10, 0).tolist(),
        extent=extent.tolist(),
        foreground_extent=foreground_extent.tolist(),
        asymmetry=np.median([case.asymmetry for case in cases], 0).tolist(),
        laterality_reasons=_list_laterality_reasons(task, training_cases),
        max_spacing=_find_max_spacing(training_cases, extent if is_resized else None),
        fixed_scale_reason=fixed_scale_reason,
    )
