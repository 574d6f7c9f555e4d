"""Selection of one stack of slices from the series, phases and auxiliary images in a DICOM directory."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from monai_ext.io.dicom.files import VOLUMETRIC_DICOM_TYPES, DicomType, detect_dicom_type, list_source_paths
from monai_ext.io.dicom.frames import Frame, read_dicom_frames
from monai_ext.io.dicom.pixels import read_stored_pixels
from monai_ext.runtime.errors import InputError, format_truncated_list
from monai_ext.task import canonicalize_name

# The tags that can distinguish phases, each with its functional group in a multi-frame file.
_PHASE_TAGS = {
    "TemporalPositionIndex": "FrameContentSequence",
    "TemporalPositionIdentifier": None,
    "AcquisitionNumber": None,
    "FrameAcquisitionNumber": "FrameContentSequence",
    "EchoTime": None,
    "EffectiveEchoTime": "MREchoSequence",
    "DiffusionBValue": "MRDiffusionSequence",
    "TriggerTime": None,
    "StackID": "FrameContentSequence",
    "ImageType": None,
}
_AXIS_TOLERANCE_MM = 0.001
_MIN_PARALLEL_COSINE = 0.9
_MAX_OUT_OF_PLANE_FRAMES = 3
_CACHED_FILE_COUNT = 4


def _group_frames(frames: Iterable[Frame], get_key: Callable[[Frame], Hashable]) -> dict[Hashable, list[Frame]]:
    groups = defaultdict(list)
    for frame in frames:
        groups[get_key(frame)].append(frame)
    return groups


def _group_by_tag(frames: Iterable[Frame], keyword: str, sequence: str | None = None) -> dict[Hashable, list[Frame]]:
    return _group_frames(frames, lambda frame: str(frame.get_tag_value(keyword, sequence)))


def _group_by_position(frames: Iterable[Frame]) -> list[list[Frame]]:
    groups = _group_frames(frames, lambda frame: tuple(frame.position.round(2)))
    return list(groups.values())


def _is_localizer(frame: Frame) -> bool:
    image_type = str(frame.get_tag_value("ImageType")).upper()
    return bool(re.search("LOCALIZER|SCOUT|TOPOGRAM", image_type))


def has_only_localizers(paths: Sequence[Path]) -> bool:
    try:
        return all(_is_localizer(read_dicom_frames(path)[0]) for path in paths)
    except InputError:  # it is reported when the series is read
        return False


def has_same_plane_geometry(first_frame: Frame, second_frame: Frame) -> bool:
    """Return whether two frames have the same size, orientation and pixel spacing."""
    max_axis_difference = np.abs(first_frame.axes - second_frame.axes).max()
    return first_frame.size == second_frame.size and bool(max_axis_difference <= _AXIS_TOLERANCE_MM)


def _remove_frames_without_position(source: Path, frames: list[Frame]) -> list[Frame]:
    kept_frames = [frame for frame in frames if frame.has_position]
    if not kept_frames:
        raise InputError(
            f"The slices in {source} have no position, orientation or pixel spacing. "
            "Export them with ImagePositionPatient, ImageOrientationPatient and PixelSpacing."
        )
    return kept_frames


def _remove_localizers(source: Path, frames: list[Frame]) -> list[Frame]:
    kept_frames = [frame for frame in frames if not _is_localizer(frame)]
    if not kept_frames:
        raise InputError(f"{source} contains only localizers, which are not a volume. Remove it.")
    return kept_frames


def _select_series(source: Path, requested_names: Sequence[str], frames: list[Frame]) -> list[Frame]:
    """Return the frames of the series whose UID or description is requested, or else of the only stack."""
    frames_by_uid = _group_by_tag(frames, "SeriesInstanceUID")
    descriptions = {uid: str(group[0].get_tag_value("SeriesDescription") or "") for uid, group in frames_by_uid.items()}
    canonical_names = {canonicalize_name(name) for name in requested_names}
    requested_uids = [uid for uid in frames_by_uid if uid in requested_names]
    described_uids = [uid for uid, text in descriptions.items() if text and canonicalize_name(text) in canonical_names]
    stack_uids = [uid for uid, group in frames_by_uid.items() if len(group) > 1]  # a single image is a preview
    selected_uids = requested_uids or described_uids or stack_uids or list(frames_by_uid)
    if len(selected_uids) > 1:
        summaries = [f"{uid} ({len(group)} slices) {descriptions[uid]}".strip() for uid, group in frames_by_uid.items()]
        raise InputError(
            f"{source} contains {len(frames_by_uid)} DICOM series: {'; '.join(summaries)}. "
            "Select one with --series, by its UID or description."
        )
    return frames_by_uid[selected_uids[0]]


def _remove_out_of_plane_frames(frames: list[Frame]) -> list[Frame]:
    """Remove a few frames in other planes. A reformatted series often starts with one that shows its slices."""
    reference_normal = frames[len(frames) // 2].normal
    parallel_frames = [frame for frame in frames if abs(frame.normal @ reference_normal) > _MIN_PARALLEL_COSINE]
    max_removed_count = min(_MAX_OUT_OF_PLANE_FRAMES, len(parallel_frames) // 3)
    return parallel_frames if len(frames) - len(parallel_frames) <= max_removed_count else frames


def _remove_duplicate_frames(frames: list[Frame]) -> list[Frame]:
    """Remove each frame that has the position, phase tags and pixels of an earlier one in another file."""
    read_pixels = lru_cache(_CACHED_FILE_COUNT)(read_stored_pixels)

    def is_duplicate(original: Frame, frame: Frame) -> bool:
        if original.path == frame.path:
            return False
        for keyword, sequence in _PHASE_TAGS.items():
            if original.get_tag_value(keyword, sequence) != frame.get_tag_value(keyword, sequence):
                return False
        return np.array_equal(read_pixels(original.path)[original.index], read_pixels(frame.path)[frame.index])

    unique_frames = []
    for group in _group_by_position(frames):
        for index, frame in enumerate(group):
            if not any(is_duplicate(earlier_frame, frame) for earlier_frame in group[:index]):
                unique_frames.append(frame)
    return unique_frames


def _get_natural_sort_key(value: Hashable) -> list[str | float]:
    tokens = re.split(r"(\d+\.?\d*)", str(value))  # the odd indices are numbers
    return [float(token) if index % 2 else token for index, token in enumerate(tokens)]


def _get_instance_sort_key(frame: Frame) -> tuple[list[str | float], int]:
    return _get_natural_sort_key(frame.get_tag_value("InstanceNumber")), frame.index


def _is_single_stack(frames: Sequence[Frame]) -> bool:
    return len(frames) > 1 and len(_group_by_position(frames)) == len(frames)


def _split_phases(frames: list[Frame]) -> dict[str, list[Frame]]:
    """Return the frames of each phase, by a description of it. A series has phases if most of its positions repeat."""
    position_groups = _group_by_position(frames)
    repeat_counts = [len(group) for group in position_groups]
    repeated_position_count = sum(count > 1 for count in repeat_counts)
    if 2 * repeated_position_count <= min(len(position_groups), len(frames) // 2):
        return {"": frames}

    for keyword, sequence in _PHASE_TAGS.items():
        frames_by_value = _group_by_tag(frames, keyword, sequence)
        if len(frames_by_value) == max(repeat_counts) and all(map(_is_single_stack, frames_by_value.values())):
            sorted_values = sorted(frames_by_value, key=_get_natural_sort_key)
            return {f"{keyword} {value}": frames_by_value[value] for value in sorted_values}

    if len(set(repeat_counts)) > 1:
        return {"": frames}
    sorted_groups = [sorted(group, key=_get_instance_sort_key) for group in position_groups]
    return {f"pass {number}": list(phase_frames) for number, phase_frames in enumerate(zip(*sorted_groups), 1)}


def _select_phase(source: Path, requested_names: Sequence[str], frames: list[Frame]) -> list[Frame]:
    """Return the frames of the only phase, or of the one that is requested as ``phase1``, ``phase2`` and so on."""
    phases = _split_phases(frames)
    selected_phases = []
    summaries = []
    for number, (description, phase_frames) in enumerate(phases.items(), 1):
        name = f"phase{number}"
        summaries.append(f"{name} ({description}, {len(phase_frames)} slices)")
        if name in requested_names or len(phases) == 1:
            selected_phases.append(phase_frames)
    if len(selected_phases) != 1:
        raise InputError(
            f"{source} has repeated slices: it contains {len(phases)} phases, {'; '.join(summaries)}. "
            "Select one, as in --series phase1."
        )
    return selected_phases[0]


def _detect_file_types(source: Path) -> dict[Path, DicomType | None]:
    """Return the type of the file ``source``, or of each file in that directory except hidden ones."""
    paths = [path for path in list_source_paths(source) if path == source or not path.name.startswith(".")]
    return {path: detect_dicom_type(path) for path in paths}


def _read_volumetric_frames(source: Path, file_types: Mapping[Path, DicomType | None]) -> list[Frame]:
    frames = []
    for path, dicom_type in file_types.items():
        if dicom_type in VOLUMETRIC_DICOM_TYPES:
            frames += read_dicom_frames(path)
    if not frames:
        has_label = DicomType.LABEL in file_types.values()
        content = "a DICOM segmentation or structure set" if has_label else "no DICOM slices"
        raise InputError(f"{source} contains {content}, but a volume is required.")
    return frames


def select_volume_frames(source: Path, series: str | None) -> tuple[list[Frame], list[str]]:
    """Return the frames of one volume in a directory or a file, and warnings that name the excluded images.

    ``series`` is a comma-separated list of the UIDs, descriptions and phases to select where there are several.
    """
    file_types = _detect_file_types(source)
    frames = _read_volumetric_frames(source, file_types)
    requested_names = [name.strip() for name in (series or "").split(",")]
    filters_by_reason: dict[str, Callable[[list[Frame]], list[Frame]]] = {
        "that have no position": partial(_remove_frames_without_position, source),
        "that are localizers": partial(_remove_localizers, source),
        "of other series": partial(_select_series, source, requested_names),
        "that are localizers in another plane": _remove_out_of_plane_frames,
        "that are duplicates": _remove_duplicate_frames,
        "of other phases": partial(_select_phase, source, requested_names),
    }
    image_2d_names = [path.name for path, dicom_type in file_types.items() if dicom_type is DicomType.IMAGE_2D]
    excluded_names_by_reason = {"that are not slices": image_2d_names}
    for reason, filter_frames in filters_by_reason.items():
        kept_frames = filter_frames(frames)
        excluded_frames = set(frames) - set(kept_frames)
        excluded_names_by_reason[reason] = sorted({frame.path.name for frame in excluded_frames})
        frames = kept_frames
    warnings = [
        f"Excluded images in {source} {reason}: {format_truncated_list(names)}."
        for reason, names in excluded_names_by_reason.items()
        if names
    ]
    return frames, warnings
