"""Choosing the spacing, patch size, batch size and network topology that fit the budget of one training step."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from monai.utils import ensure_tuple_rep

from monai_ext.planning.architectures import DEFAULT_ARCHITECTURE, SpaceToDepthMode, get_architecture
from monai_ext.planning.budget import StepBudget
from monai_ext.planning.fingerprint import Fingerprint
from monai_ext.planning.patch_geometry import CoverageConstraint, coarsen_spacing, fit_patch, round_to_multiples
from monai_ext.planning.plan import Plan, round_significant
from monai_ext.planning.topology import NetworkTopology
from monai_ext.runtime.errors import InputError
from monai_ext.task import Task

# The spacing is coarsened until a patch covers this fraction of a volume, and this many radii of the thickest region.
MAX_PATCHES_PER_VOLUME = {2: 4, 3: 24}
MIN_PATCH_EXTENT_IN_RADII = 4

MAX_PATCH_VOXEL_COUNT = {2: 512**2, 3: 160**3}
INITIAL_PATCH_SIZE = 64
SIZING_ITERATION_COUNT = 3
WHOLE_CASE_FRACTION = 0.85  # a patch that covers this fraction of every axis is enlarged to the whole case
CUSTOM_NETWORK_DIVISOR = 32

MIN_BATCH_SIZE = {2: 8, 3: 2}
MAX_BATCH_SIZE = {2: 64, 3: 16}
MIN_CASES_PER_BATCH_SAMPLE = 4
SMALL_DATASET_BATCH_SIZE = 5  # with few cases, many small patches generalize better than two large ones

REFERENCE_STEP_FLOPS = 3e9
CHANNEL_COUNT_MULTIPLE = 8
MIN_BASE_CHANNEL_COUNT = 16
MAX_BASE_CHANNEL_COUNT = 64


class CaseGeometry(NamedTuple):
    """A typical case, with one entry per network axis, in millimeters or pixels.

    ``max_spacing`` is the coarsest spacing that preserves every case's label.
    """

    native_spacing: np.ndarray
    max_spacing: np.ndarray
    extent: np.ndarray


class _SizeEstimate(NamedTuple):
    """``budget_spacing`` is the spacing before ``max_spacing`` and the overrides apply."""

    spacing: np.ndarray
    budget_spacing: np.ndarray
    patch_size: np.ndarray
    step_voxel_count: float


def _validate_overrides(plan: Plan, spatial_dims: int) -> None:
    patch_size = plan.overrides.get("patch_size")
    if patch_size and len(patch_size) != spatial_dims:
        raise InputError(
            f"The plan is {spatial_dims}D, so --patch_size needs {spatial_dims} values, got {patch_size}. "
            "Change --patch_size or --spatial_dims."
        )
    block = plan.overrides.get("block")
    if isinstance(block, list) and len(block) != spatial_dims:
        raise InputError(f"The plan is {spatial_dims}D, so --block needs 1 or {spatial_dims} values, got {block}.")


def _resolve_spacing_override(plan: Plan, geometry: CaseGeometry) -> np.ndarray | None:
    """Return the spacing that an override of ``size`` or ``spacing`` fixes, if any."""
    if plan.overrides.get("size"):
        return geometry.extent / plan.overrides["size"]
    if "spacing" not in plan.overrides:
        return None
    spacing = plan.overrides["spacing"]
    if not isinstance(spacing, list):
        spacing = [spacing, spacing, None]
    return np.array([requested or native for requested, native in zip(spacing, geometry.native_spacing)])


def _choose_base_channel_count(step_flops: float) -> int:
    """Return 16 at ``REFERENCE_STEP_FLOPS``, growing with the fourth root of ``step_flops``."""
    multiple_count = round(2 * (step_flops / REFERENCE_STEP_FLOPS) ** 0.25)
    return int(np.clip(CHANNEL_COUNT_MULTIPLE * multiple_count, MIN_BASE_CHANNEL_COUNT, MAX_BASE_CHANNEL_COUNT))


class _SizePlanner:
    """Estimates the mutually dependent sizes, and records them in ``plan``."""

    def __init__(
        self, plan: Plan, fingerprint: Fingerprint, task: Task, geometry: CaseGeometry, budget: StepBudget
    ) -> None:
        self.plan = plan
        self.fingerprint = fingerprint
        self.task = task
        self.geometry = geometry
        self.budget = budget
        self.spatial_dims = task.spatial_dims
        name = plan.resolve_value("architecture", DEFAULT_ARCHITECTURE, "the highest accuracy for a fixed time")
        self.architecture = get_architecture(name)
        self.fixed_spacing = _resolve_spacing_override(plan, geometry)
        # A foreign network may not pad its input, and its normalization layers may depend on the input size.
        self.is_foreign_network = bool(plan.overrides.get("is_custom_network"))

    def make_topology(
        self, patch_size: np.ndarray, spacing: np.ndarray, block: int | Sequence[int] | None
    ) -> NetworkTopology:
        base_channel_count = _choose_base_channel_count(self.budget.flops)
        channels = self.plan.overrides.get("network_def::channels")
        return NetworkTopology.from_patch(self.architecture, base_channel_count, patch_size, spacing, channels, block)

    def _compute_step_voxel_count(self, topology: NetworkTopology) -> float:
        """Return the largest number of voxels per step that is within the budget."""
        cost = topology.estimate_cost(self.task)
        return min(self.budget.flops / cost.flops, self.budget.activation_bytes / cost.activation_bytes)

    def choose_block(self) -> int | Sequence[int] | None:
        """Return any override, 1 if a batch of whole volumes fits without space-to-depth, or else ``None``."""
        overrides = self.plan.overrides
        if self.spatial_dims == 2 or "block" in overrides or "network_def::strides" in overrides:
            return overrides.get("block")
        spacing = self.fixed_spacing
        if spacing is None:
            spacing = np.minimum(self.geometry.native_spacing, self.geometry.max_spacing)
        case_shape = self.geometry.extent / spacing
        topology = self.make_topology(case_shape, self.geometry.extent / case_shape, block=1)
        sample_voxel_count = self._compute_step_voxel_count(topology) / MIN_BATCH_SIZE[self.spatial_dims]
        max_voxel_count = min(sample_voxel_count, MAX_PATCH_VOXEL_COUNT[self.spatial_dims])
        return 1 if case_shape.prod() <= max_voxel_count else None

    def _compute_budget_spacing(self, patch_voxel_count: float) -> np.ndarray:
        """Return the spacing at which a patch of ``patch_voxel_count`` voxels covers enough of a case."""
        regions = [region for region in self.fingerprint.region_statistics if region.case_count]
        max_radius = max((region.thickness for region in regions), default=0.0)
        max_voxel_size = min((region.max_voxel_size for region in regions), default=0.0)
        patches_per_case = 1 if self.fingerprint.is_2d else MAX_PATCHES_PER_VOLUME[self.spatial_dims]
        region_extent = np.minimum(self.geometry.extent, MIN_PATCH_EXTENT_IN_RADII * max_radius)
        constraints = [
            CoverageConstraint(self.geometry.extent, patch_voxel_count * patches_per_case),
            CoverageConstraint(region_extent, patch_voxel_count),
        ]
        return coarsen_spacing(self.geometry.native_spacing, constraints, max_voxel_size)

    def _estimate_sizes_for_topology(self, topology: NetworkTopology) -> _SizeEstimate:
        overrides = self.plan.overrides
        step_voxel_count = self._compute_step_voxel_count(topology)
        batch_size = overrides.get("batch_size", MIN_BATCH_SIZE[self.spatial_dims])
        patch_voxel_count = min(step_voxel_count / batch_size, MAX_PATCH_VOXEL_COUNT[self.spatial_dims])
        budget_spacing = self._compute_budget_spacing(patch_voxel_count)
        spacing = self.fixed_spacing
        if spacing is None:
            spacing = np.minimum(budget_spacing, self.geometry.max_spacing)
        if self.fingerprint.is_small_multimodal_dataset:  # this reduces the patch size, but keeps the spacing
            batch_size = overrides.get("batch_size", SMALL_DATASET_BATCH_SIZE)
            patch_voxel_count = min(patch_voxel_count, step_voxel_count / batch_size)
        if overrides.get("patch_size"):
            patch_size = np.array(overrides["patch_size"])
        else:
            patch_size = fit_patch(self.geometry.extent / spacing, spacing, patch_voxel_count)
        return _SizeEstimate(spacing, budget_spacing, patch_size, step_voxel_count)

    def estimate_sizes(self, block: int | Sequence[int] | None) -> _SizeEstimate:
        """Iterate to a fixed point: the network's cost depends on the patch size, and the patch size on the cost."""
        spacing = self.geometry.native_spacing
        patch_size = np.minimum(self.geometry.extent / spacing, INITIAL_PATCH_SIZE)
        for _ in range(SIZING_ITERATION_COUNT):
            estimate = self._estimate_sizes_for_topology(self.make_topology(patch_size, spacing, block))
            spacing = estimate.spacing
            patch_size = estimate.patch_size
        return estimate

    def _explain_block(self, topology: NetworkTopology, block: int | Sequence[int] | None) -> str:
        if self.architecture.space_to_depth is SpaceToDepthMode.UNSUPPORTED:
            return "the network has no space-to-depth"
        if block:
            return "whole cases fit the step budget without space-to-depth"
        if max(topology.space_to_depth_factors) > 1:
            return "space-to-depth reduces the cost per voxel"
        return "the patch is too small for space-to-depth"

    def resolve_network(self, estimate: _SizeEstimate, block: int | Sequence[int] | None) -> Sequence[int]:
        """Record the network's topology, and return the divisor of each axis of its input."""
        resolve_value = self.plan.resolve_value
        topology = self.make_topology(estimate.patch_size, estimate.spacing, block)
        resolve_value("block", topology.space_to_depth_factors, self._explain_block(topology, block))
        resolve_value(
            "network_def::channels", topology.channels, f"sized for {self.budget.flops / 1e9:,.1f} GFLOP per step"
        )
        topology.strides = resolve_value(
            "network_def::strides",
            topology.strides,
            "an axis is downsampled while it has 8 voxels and less than twice the finest spacing",
        )
        resolve_value(
            "network_def::kernels", topology.kernels, "size 1 along an axis with at least twice the finest spacing"
        )
        if self.is_foreign_network:
            divisor = resolve_value(
                "divisor", [CUSTOM_NETWORK_DIVISOR] * self.spatial_dims, "required by standard U-Nets"
            )
        else:
            divisor = resolve_value("divisor", topology.divisors, "the product of the network's strides")
        return ensure_tuple_rep(divisor, self.spatial_dims)

    def _explain_spacing(self, estimate: _SizeEstimate) -> str:
        native_spacing = self.geometry.native_spacing
        if self.fixed_spacing is None and (estimate.spacing < estimate.budget_spacing).any():
            return "the coarsest that preserves the label of every case"
        if (estimate.spacing == native_spacing).all():
            return "the data's native resolution"
        ratio = estimate.spacing.min() / native_spacing.min()
        return f"{ratio:.1f} times the native spacing, so that a patch covers enough of a case"

    def resolve_grid(self, estimate: _SizeEstimate, case_shape: list[int]) -> None:
        """Record either the ``size`` to which 2D images are resized, or the ``spacing`` of the working grid."""
        overrides = self.plan.overrides
        scale_reason = self.fingerprint.fixed_scale_reason
        has_fixed_scale = bool(scale_reason or overrides.get("spacing")) and not overrides.get("size")
        if self.fingerprint.is_2d and not has_fixed_scale:
            self.plan.resolve_value("size", case_shape, self._explain_spacing(estimate))
            self.plan.resolve_value("spacing", None, "2D images are resized to one size")
            return
        spacing: list[float | None] = [round_significant(voxel_size, 4) for voxel_size in estimate.spacing]
        if self.spatial_dims == 2:
            spacing.append(None)
        self.plan.resolve_value("size", None, scale_reason or "the cases keep their scale")
        self.plan.resolve_value("spacing", spacing, self._explain_spacing(estimate))

    def resolve_batch(self, estimate: _SizeEstimate, case_shape: list[int], divisors: Sequence[int]) -> None:
        """Record the patch size, the batch size and the inference window."""
        resolve_value = self.plan.resolve_value
        if (estimate.patch_size >= WHOLE_CASE_FRACTION * self.geometry.extent / estimate.spacing).all():
            patch_size = resolve_value("patch_size", case_shape, "a typical case")
        else:
            rounded_size = round_to_multiples(estimate.patch_size, divisors)
            patch_size = resolve_value("patch_size", rounded_size, "the largest within the step budget")
        patch_size = patch_size or case_shape  # an override of None trains on whole samples

        budget_batch_size = round(estimate.step_voxel_count / math.prod(patch_size))
        dataset_batch_size = self.fingerprint.case_count // MIN_CASES_PER_BATCH_SAMPLE
        batch_size = min(budget_batch_size, dataset_batch_size, MAX_BATCH_SIZE[self.spatial_dims])
        batch_size = max(batch_size, MIN_BATCH_SIZE[self.spatial_dims])
        resolve_value("batch_size", batch_size, "the remainder of the step's compute and memory budget")

        if self.is_foreign_network:
            resolve_value("window", patch_size, "the patch size")
        else:
            resolve_value("window", None, "as large as memory allows")


def choose_sizes(
    plan: Plan, fingerprint: Fingerprint, task: Task, geometry: CaseGeometry, budget: StepBudget
) -> np.ndarray:
    """Record the network, working grid, patch size and batch size in ``plan``, and return the working spacing."""
    _validate_overrides(plan, task.spatial_dims)
    planner = _SizePlanner(plan, fingerprint, task, geometry, budget)
    block = planner.choose_block()
    estimate = planner.estimate_sizes(block)
    divisors = planner.resolve_network(estimate, block)
    case_shape = round_to_multiples(geometry.extent / estimate.spacing, divisors)
    planner.resolve_grid(estimate, case_shape)
    planner.resolve_batch(estimate, case_shape, divisors)
    return estimate.spacing
