"""The planner: a pure function of the fingerprint, the hardware and the user's overrides."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from monai_ext.io.images_2d import MAX_PIXELS
from monai_ext.planning.budget import Hardware, compute_step_budget, estimate_training_minutes
from monai_ext.planning.fingerprint import Fingerprint
from monai_ext.planning.normalization import choose_normalization
from monai_ext.planning.plan import Plan, round_significant
from monai_ext.planning.sizes import CaseGeometry, choose_sizes
from monai_ext.planning.task_detection import DEFAULT_DUPLICATE_SIMILARITY, choose_duplicate_similarity
from monai_ext.runtime.errors import InputError
from monai_ext.task import Task
from monai_ext.transforms.geometry import get_working_axes

LEFT_RIGHT_AXIS = 0
AXIAL_SLICE_AXIS = 2
MIN_3D_SLICE_COUNT = 8
ANISOTROPY_THRESHOLD = 2.0  # the ratio of the coarsest to the finest spacing from which slices count as thick
STRONG_ANISOTROPY_THRESHOLD = 3
MAX_COUNTED_PIXELS = 256**2  # per 2D image, for the default training time
FIELD_OF_VIEW_TOLERANCE = 20

MAX_FLIPPED_AXIS_ASYMMETRY = 0.2
FULL_ROTATION_DEGREES = 180
IN_PLANE_ROTATION_DEGREES = 20
OUT_OF_PLANE_ROTATION_DEGREES = 15
CHANNEL_DROPOUT_PROBABILITY = 0.3
FOREGROUND_PROBABILITY = 0.5
SMALL_DATASET_FOREGROUND_PROBABILITY = 0.6

VALIDATION_CASE_COUNT = 6
MIN_VALIDATION_FRACTION = 0.03
MAX_VALIDATION_FRACTION = 0.1


def _is_anisotropic(spacing: np.ndarray) -> bool:
    return spacing.max() >= ANISOTROPY_THRESHOLD * spacing.min()


def _detect_slice_axis(fingerprint: Fingerprint) -> int:
    """Return the axis with few or thick slices, or else the axial one."""
    if fingerprint.is_2d:
        return AXIAL_SLICE_AXIS
    spacing = np.array(fingerprint.spacing)
    slice_axis = int(spacing.argmax()) if _is_anisotropic(spacing) else AXIAL_SLICE_AXIS
    case_shape = np.round(fingerprint.extent / spacing)
    if case_shape.min() < min(MIN_3D_SLICE_COUNT, case_shape[slice_axis]):
        return int(case_shape.argmin())
    return slice_axis


def _can_use_sigmoids(classes: Sequence[str], regions: Mapping[str, Sequence[str]] | None) -> bool:
    """Return whether there is one class, or regions from whose sigmoid outputs a label map can be decoded."""
    if len(classes) == 1:
        return True
    if not regions:
        return False
    try:
        Task("mri", ["image"], classes, regions, softmax=False)
    except InputError:
        return False
    return True


def _choose_spatial_dims(plan: Plan, fingerprint: Fingerprint, slice_axis: int) -> int:
    if plan.overrides.get("encoder"):
        return plan.resolve_value("spatial_dims", 2, "a pretrained encoder is 2D")
    if fingerprint.is_2d:
        return plan.resolve_value("spatial_dims", 2, "the files are 2D images")
    slice_count = fingerprint.extent[slice_axis] / fingerprint.spacing[slice_axis]
    spatial_dims = 3 if slice_count >= MIN_3D_SLICE_COUNT else 2
    return plan.resolve_value("spatial_dims", spatial_dims, f"a typical case has {slice_count:.0f} slices")


def _explain_modality(fingerprint: Fingerprint) -> str:
    if fingerprint.is_2d:
        return "the files are 2D images"
    return ", ".join(
        f"{channel.name} is {channel.modality}, by {channel.modality_source}" for channel in fingerprint.channels
    )


def _choose_task(plan: Plan, fingerprint: Fingerprint, slice_axis: int) -> Task:
    modality = plan.resolve_value("task::modality", fingerprint.channels[0].modality, _explain_modality(fingerprint))
    channel_names = [channel.name for channel in fingerprint.channels]
    channels = plan.resolve_value("task::channels", channel_names, "detected in the data")

    class_reason = f"from {fingerprint.class_source}"
    classes = plan.resolve_value("task::classes", fingerprint.classes, class_reason)
    region_reason = class_reason if fingerprint.regions else "one per class"
    regions = plan.resolve_value("task::regions", fingerprint.regions, region_reason)
    if _can_use_sigmoids(classes, regions):
        softmax = plan.resolve_value("task::softmax", False, "a sigmoid per region")
    else:
        softmax = plan.resolve_value("task::softmax", True, "the classes are mutually exclusive")

    similarity = choose_duplicate_similarity(fingerprint.is_2d, len(channels))
    if similarity < DEFAULT_DUPLICATE_SIMILARITY:
        plan.resolve_value("task::duplicate_similarity", similarity, "grayscale images are often frames of one scan")
    else:
        plan.resolve_value("task::duplicate_similarity", similarity, "only near-duplicates are grouped")

    spatial_dims = _choose_spatial_dims(plan, fingerprint, slice_axis)
    return Task(modality, channels, classes, regions, softmax, spatial_dims=spatial_dims)


def _choose_duration(plan: Plan, fingerprint: Fingerprint, hardware: Hardware, extent: np.ndarray) -> float:
    """Record ``max_minutes``, and return the training time in minutes for which the run is sized."""
    case_voxel_count = (extent / fingerprint.spacing).prod()
    if fingerprint.is_2d:
        case_voxel_count = min(case_voxel_count, MAX_COUNTED_PIXELS)
    default_minutes = estimate_training_minutes(fingerprint.case_count * case_voxel_count, hardware)
    if plan.overrides.get("epochs"):
        max_minutes = plan.resolve_value("max_minutes", None, "--epochs sets the length")
    else:
        reason = f"the default for {fingerprint.case_count} cases of this size"
        max_minutes = plan.resolve_value("max_minutes", default_minutes, reason)
    return max_minutes or default_minutes


def _choose_field_of_view_range(plan: Plan, fingerprint: Fingerprint, in_plane_axes: Sequence[int]) -> None:
    if fingerprint.is_2d:
        plan.resolve_value("field", [1, MAX_PIXELS], "a 2D image may have any width")
        return
    width = max(fingerprint.extent[axis] for axis in in_plane_axes)
    min_width = round_significant(width / FIELD_OF_VIEW_TOLERANCE, 2)
    max_width = round_significant(width * FIELD_OF_VIEW_TOLERANCE, 2)
    reason = f"within {FIELD_OF_VIEW_TOLERANCE} times a typical case's width"
    plan.resolve_value("field", [min_width, max_width], reason)


def _make_case_geometry(
    fingerprint: Fingerprint, extent: np.ndarray, thick_axis: int, network_axes: list[int]
) -> CaseGeometry:
    spacing = np.array(fingerprint.spacing)
    if spacing.max() > STRONG_ANISOTROPY_THRESHOLD * spacing.min():
        # With the median, the cases with thinner slices would lose some.
        spacing[thick_axis] = fingerprint.spacing_10th_percentile[thick_axis]
    max_spacing = np.array(fingerprint.max_spacing or [np.inf] * 3)
    return CaseGeometry(spacing[network_axes], max_spacing[network_axes], extent[network_axes])


def _can_flip_axis(fingerprint: Fingerprint, axis: int) -> bool:
    """Return whether the RAS ``axis`` can be flipped. A 2D image's vertical axis also needs symmetric intensities."""
    if fingerprint.laterality_reasons[axis]:
        return False
    if axis == LEFT_RIGHT_AXIS:
        return True
    return fingerprint.is_2d and abs(fingerprint.asymmetry[axis]) < MAX_FLIPPED_AXIS_ASYMMETRY


def _choose_spatial_augmentation(
    plan: Plan, fingerprint: Fingerprint, network_axes: list[int], spacing: np.ndarray
) -> None:
    if fingerprint.is_2d:
        flip_axes = [axis for axis in network_axes if _can_flip_axis(fingerprint, axis)]
        flip_reason = "neither classes nor intensities differ by side"
    else:
        flip_axes = [index for index, axis in enumerate(network_axes) if _can_flip_axis(fingerprint, axis)]
        flip_reason = "the classes do not differ between left and right"
    flips = plan.resolve_value("flips", flip_axes, fingerprint.laterality_reasons[LEFT_RIGHT_AXIS] or flip_reason)

    if fingerprint.is_2d and len(flips) == 2:
        plan.resolve_value("degrees", FULL_ROTATION_DEGREES, "the images have no canonical orientation")
    else:
        plan.resolve_value("degrees", IN_PLANE_ROTATION_DEGREES, "the cases have a canonical orientation")

    if len(network_axes) == 3 and not _is_anisotropic(spacing):
        plan.resolve_value("tilt", OUT_OF_PLANE_ROTATION_DEGREES, "the voxels are nearly isotropic")
    else:
        plan.resolve_value("tilt", 0, "no interpolation across slices")


def _choose_sampling_and_loss(plan: Plan, fingerprint: Fingerprint) -> None:
    is_small_dataset = fingerprint.is_small_multimodal_dataset
    uses_whole_images = fingerprint.is_2d and plan.values["patch_size"] == plan.values["size"]
    if uses_whole_images:
        plan.resolve_value("foreground", 0.0, "each sample is a whole image")
    else:
        probability = SMALL_DATASET_FOREGROUND_PROBABILITY if is_small_dataset else FOREGROUND_PROBABILITY
        plan.resolve_value("foreground", probability, f"{probability:.0%} of the patches contain a label")

    loss_reason = "overlap for small structures, and cross-entropy for stable early training"
    if is_small_dataset:
        loss_reason += "; few cases make false negatives likely"
        plan.resolve_value("loss", "focal_tversky+cross_entropy", loss_reason)
    else:
        plan.resolve_value("loss", "dice+cross_entropy", loss_reason)

    if uses_whole_images:
        plan.resolve_value("overlap_per_batch", False, "each image has equal weight, whatever its lesion size")
    else:
        plan.resolve_value("overlap_per_batch", True, "a patch may lack a structure")


def _choose_channel_dropout(plan: Plan, fingerprint: Fingerprint, task: Task) -> None:
    if plan.overrides.get("missing_modalities") and len(task.channels) > 1:
        plan.resolve_value("drop_sequences", CHANNEL_DROPOUT_PROBABILITY, "cases may lack some channels")
    elif fingerprint.is_small_multimodal_dataset:
        reason = "so that a model of few cases does not rely on one channel"
        plan.resolve_value("drop_sequences", CHANNEL_DROPOUT_PROBABILITY, reason)
    else:
        plan.resolve_value("drop_sequences", 0.0, "all channels are required")


def _choose_validation_fraction(plan: Plan, case_count: int) -> None:
    fraction = float(np.clip(VALIDATION_CASE_COUNT / case_count, MIN_VALIDATION_FRACTION, MAX_VALIDATION_FRACTION))
    plan.resolve_value("validation", round(fraction, 3), "a few cases, so that most remain for training")


def make_plan(fingerprint: Fingerprint, hardware: Hardware, overrides: Mapping[str, Any] | None = None) -> Plan:
    """Choose every planned config entry of ``auto_seg``.

    Args:
        fingerprint: the dataset's statistics, from ``compute_fingerprint``.
        hardware: the capacity of the training device.
        overrides: fixed values by config id, to which the other entries are adapted. The planner also reads
            ``epochs`` (which removes the default time limit), ``encoder``, ``missing_modalities`` and
            ``is_custom_network`` (whether ``network_def`` is not a registered architecture).

    Returns:
        The value and the reason of each entry. The values are JSON-serializable.

    Raises:
        InputError: if ``architecture`` is not registered, if ``patch_size`` or ``block`` does not match
            ``spatial_dims``, or if the ``task::`` overrides are inconsistent.
    """
    plan = Plan(overrides or {})
    detected_slice_axis = _detect_slice_axis(fingerprint)
    reason = "axial" if detected_slice_axis == AXIAL_SLICE_AXIS else "the slices along this axis are thick or few"
    working_axes = get_working_axes(plan.resolve_value("slice_axis", detected_slice_axis, reason))
    task = _choose_task(plan, fingerprint, working_axes[2])
    choose_normalization(plan, fingerprint, task)

    extent = np.array(fingerprint.foreground_extent if plan.values["crop"] else fingerprint.extent)
    minutes = _choose_duration(plan, fingerprint, hardware, extent)
    _choose_field_of_view_range(plan, fingerprint, working_axes[:2])
    network_axes = working_axes[: task.spatial_dims]
    geometry = _make_case_geometry(fingerprint, extent, detected_slice_axis, network_axes)
    spacing = choose_sizes(plan, fingerprint, task, geometry, compute_step_budget(minutes, hardware))

    _choose_spatial_augmentation(plan, fingerprint, network_axes, spacing)
    _choose_sampling_and_loss(plan, fingerprint)
    _choose_channel_dropout(plan, fingerprint, task)
    _choose_validation_fraction(plan, fingerprint.case_count)
    return plan
