"""One inferer for 2D images, for slices with their neighbors, and for 3D sliding windows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from monai.inferers import Inferer, sliding_window_inference
from torch import Tensor

from monai_ext.inferers.tiling import (
    HALO,
    MAX_TILE_ELEMENT_COUNT,
    MAX_WINDOW_VOXEL_COUNT,
    SliceBox,
    compute_tile_counts,
    find_nonzero_slice_boxes,
    get_box_index,
    get_slice_spacing,
    make_full_box,
)
from monai_ext.networks.base import pad_to_multiple
from monai_ext.networks.ensemble import Ensemble
from monai_ext.networks.probabilities import convert_to_logits, convert_to_probabilities
from monai_ext.options import AUTO
from monai_ext.protocols import SelfPaddingNetwork
from monai_ext.runtime.device import (
    convert_to_channels_last,
    get_amp_dtype,
    is_out_of_memory_error,
    make_autocast_context,
    release_memory,
)
from monai_ext.task import Task

BATCH_VOXEL_COUNT_BY_DEVICE = {"cpu": 2**17, "cuda": 2**21}  # a CPU is fastest while activations stay in its cache
DEFAULT_BATCH_VOXEL_COUNT = 2**20
MAX_BATCH_ELEMENT_COUNT = 2**26
MAX_BATCH_HALVING_COUNT = 6
MAX_AUTO_TTA_VOXEL_COUNT = 2**17
MAX_AUTO_OVERLAP = 0.5
SKIPPED_BACKGROUND_LOG_ODDS = 16.0  # the log-odds of background for the pixels that skip_empty omits

Network = Callable[..., Tensor]


class TtaTransform(NamedTuple):
    """One test-time augmentation: the tensor dimensions to flip, then a shift in voxels along every spatial axis."""

    flipped_dims: tuple[int, ...]
    shift: int


class _WindowSettings(NamedTuple):
    size: list[int]
    overlap: float | list[float]
    blend_mode: str


def _list_tta_transforms(flip_axes: Sequence[int], min_count: int) -> list[TtaTransform]:
    """Return every combination of flips, starting with none. If ``min_count`` exceeds 1, each gets another shift."""
    dims = [axis + 2 for axis in flip_axes]
    combinations: list[tuple[int, ...]] = []
    for flip_count in range(len(dims) + 1):
        combinations += itertools.combinations(dims, flip_count)
    return [
        TtaTransform(combinations[index % len(combinations)], index if min_count > 1 else 0)
        for index in range(max(len(combinations), min_count))
    ]


class SliceStackInferer(Inferer):
    """Computes logits with a 3D network, or with a 2D one that takes each slice's neighbors as channels.

    If memory runs out, it retries with a smaller batch, which it keeps for later cases.

    Args:
        task: determines the network's spatial dimensions, context and outputs.
        mirror: test-time augmentation, which averages the probabilities over every combination of ``flips``.
            ``"auto"`` applies it only to small cases.
        flips: the spatial axes that were mirrored in training.
        window: the size of the sliding window. By default a 2D network takes whole slices, and a 3D network takes
            windows as large as memory allows.
        divisor: inputs are padded to a multiple of this, as MONAI's U-Nets require, unless the network pads them.
        amp: use mixed precision where the device supports it.
        overlap: the fraction by which adjacent windows overlap.
        blend: the weighting of overlapping windows: ``"constant"``, or ``"gaussian"`` to favor their centers.
        copies: the minimum number of test-time augmentations where ``mirror`` applies, each shifted by one more
            voxel. Pooling and space-to-depth are not shift-equivariant, so this helps even with no ``flips``.
        skip_empty: a 2D network takes only the box around each slice's non-zero pixels, and the rest is background.
            This suits skull-stripped scans, and a network that was trained on patches.
    """

    __slots__ = ("_batch_halving_count",)  # run-time state: a slot keeps it out of a subclass's serialized vars()

    def __init__(
        self,
        task: Task,
        mirror: bool | str = False,
        flips: Sequence[int] = (0, 1),
        window: Sequence[int] | None = None,
        divisor: int = 32,
        amp: bool = True,
        overlap: float = 0.5,
        blend: str = "constant",
        copies: int = 1,
        skip_empty: bool = False,
    ) -> None:
        self.task = task
        self.mirror = mirror
        self.window = window
        self.divisor = divisor
        self.amp = amp
        self.overlap = overlap
        self.blend = blend
        self.skip_empty = skip_empty
        self.tta_transforms = [TtaTransform((), 0)]
        if mirror:
            self.tta_transforms = _list_tta_transforms([axis for axis in flips if axis < task.spatial_dims], copies)
        self._batch_halving_count = 0

    def get_settings(self) -> dict[str, Any]:
        """Return the settings that affect the result, with ``flips`` and ``copies`` resolved to ``tta_transforms``."""
        return {
            "task": self.task,
            "mirror": self.mirror,
            "window": self.window,
            "divisor": self.divisor,
            "amp": self.amp,
            "overlap": self.overlap,
            "blend": self.blend,
            "skip_empty": self.skip_empty,
            "tta_transforms": self.tta_transforms,
        }

    def count_forward_passes(self, voxel_count: int) -> int:
        """Return the number of test-time augmentations for a case of ``voxel_count`` voxels."""
        if self.mirror == AUTO and voxel_count > MAX_AUTO_TTA_VOXEL_COUNT:
            return 1
        return len(self.tta_transforms)

    def build_slice_batch(self, inputs: Tensor, slice_indices: Tensor) -> Tensor:
        """Return a 2D network's input ``(B * len(slice_indices), C, X, Y)`` from ``inputs`` ``(B, C, X, Y, Z)``."""
        context_indices = self.task.compute_context_indices(inputs.shape[-1], get_slice_spacing(inputs))
        neighbor_indices = torch.from_numpy(context_indices)[slice_indices]
        volumes = inputs.as_subclass(Tensor).movedim(-1, 1)
        slices = volumes.index_select(1, neighbor_indices.flatten().to(inputs.device))
        stacks = slices.unflatten(1, neighbor_indices.shape).flatten(0, 1)
        return self.task.arrange_slice_stacks(stacks).float()

    def get_max_batch_voxel_count(self, device: torch.device) -> int:
        """Return the maximum number of voxels in a forward pass, unless a single slice or window has more."""
        device_limit = BATCH_VOXEL_COUNT_BY_DEVICE.get(device.type, DEFAULT_BATCH_VOXEL_COUNT)
        return min(device_limit, MAX_BATCH_ELEMENT_COUNT // self.task.out_channels) >> self._batch_halving_count

    def _compute_batch_size(self, device: torch.device, sample_voxel_count: int) -> int:
        return max(1, self.get_max_batch_voxel_count(device) // sample_voxel_count)

    def _select_window(self, shape: Sequence[int]) -> _WindowSettings:
        if self.window or len(shape) == 2:
            return _WindowSettings(list(self.window or shape), self.overlap, self.blend)
        max_voxel_count = min(MAX_WINDOW_VOXEL_COUNT, MAX_TILE_ELEMENT_COUNT // self.task.out_channels)
        window_counts = compute_tile_counts(shape, [HALO // 2] * 3, max_voxel_count >> self._batch_halving_count)
        window_size = [math.ceil((size + HALO * (count - 1)) / count) for size, count in zip(shape, window_counts)]
        overlaps = [min((HALO - 0.5) / size, MAX_AUTO_OVERLAP) for size in window_size]
        return _WindowSettings(window_size, overlaps, "gaussian")

    def _run_network(self, batch: Tensor, network: Network) -> Tensor:
        padded_batch = batch
        if not isinstance(network, SelfPaddingNetwork):  # such a network also converts the memory format itself
            padded_batch = convert_to_channels_last(pad_to_multiple(batch, self.divisor))
        with make_autocast_context(batch.device, get_amp_dtype(batch.device) if self.amp else None):
            logits = network(padded_batch.float())
        return logits[get_box_index(make_full_box(batch.shape[2:]))]

    def _predict_windows(self, inputs: Tensor, network: Network) -> Tensor:
        window = self._select_window(inputs.shape[2:])
        batch_size = self._compute_batch_size(inputs.device, math.prod(window.size))
        if window.size == list(inputs.shape[2:]) and len(inputs) <= batch_size:
            logits = self._run_network(inputs, network)
            # Large logits keep their reduced precision, and are converted a slab at a time where they are used.
            return logits.float() if logits.numel() <= MAX_BATCH_ELEMENT_COUNT else logits

        def predict_batch(batch: Tensor) -> Tensor:
            return self._run_network(batch, network).float()

        return sliding_window_inference(  # type: ignore[return-value]
            inputs.float(), window.size, batch_size, predict_batch, window.overlap, window.blend_mode
        )

    def _predict_with_tta(self, inputs: Tensor, network: Network, pass_count: int) -> Tensor:
        logits = self._predict_windows(inputs, network)
        if pass_count == 1:
            return logits
        probability_sum = convert_to_probabilities(logits, self.task.softmax)
        spatial_dims = inputs.dim() - 2
        for flipped_dims, shift in self.tta_transforms[1:]:
            logits = self._predict_windows(F.pad(inputs.flip(flipped_dims), [shift, 0] * spatial_dims), network)
            unshifted_index = get_box_index(tuple(slice(shift, size) for size in logits.shape[2:]))
            probability_sum += convert_to_probabilities(logits[unshifted_index].flip(flipped_dims), self.task.softmax)
        return convert_to_logits(probability_sum.div_(pass_count), self.task.softmax)

    def _build_box_batch(self, volumes: Tensor, boxes: Sequence[SliceBox], context_indices: list[list[int]]) -> Tensor:
        crops = []
        for box in boxes:
            for neighbor_index in context_indices[box.slice_index]:
                crops.append(volumes[box.case_index, neighbor_index, :, box.x_span, box.y_span])
        return self.task.arrange_slice_stacks(torch.stack(crops).unflatten(0, (len(boxes), -1)))

    def _predict_nonzero_boxes(self, inputs: Tensor, network: Network, pass_count: int) -> Tensor:
        """Predict each slice in its non-zero box. Only equal sizes share a batch, so batching changes no logits."""
        volumes = inputs.as_subclass(Tensor).movedim(-1, 1)
        context_indices = self.task.compute_context_indices(volumes.shape[1], get_slice_spacing(inputs)).tolist()
        result = volumes.new_empty(*volumes.shape[:2], self.task.out_channels, *volumes.shape[3:], dtype=torch.float32)
        result.fill_(-SKIPPED_BACKGROUND_LOG_ODDS)
        if self.task.softmax:
            result[:, :, 0] = 0
        divisor = network.divisor if isinstance(network, SelfPaddingNetwork) else self.divisor
        for box_size, boxes in find_nonzero_slice_boxes(volumes, divisor).items():
            batch_size = self._compute_batch_size(inputs.device, math.prod(box_size))
            for start in range(0, len(boxes), batch_size):
                batch_boxes = boxes[start : start + batch_size]
                batch = self._build_box_batch(volumes, batch_boxes, context_indices)
                for box, logits in zip(batch_boxes, self._predict_with_tta(batch, network, pass_count)):
                    result[box.case_index, box.slice_index, :, box.x_span, box.y_span] = logits
        return result.movedim(1, -1)

    def _predict_whole_slices(self, inputs: Tensor, network: Network, pass_count: int) -> Tensor:
        case_count = len(inputs)
        slice_count = inputs.shape[-1]
        batch_slice_count = self._compute_batch_size(inputs.device, case_count * math.prod(inputs.shape[2:4]))
        result = None
        for start in range(0, slice_count, batch_slice_count):
            stop = min(start + batch_slice_count, slice_count)
            batch = self.build_slice_batch(inputs, torch.arange(start, stop))
            logits = self._predict_with_tta(batch, network, pass_count)
            if result is None:
                result = logits.new_empty(case_count, slice_count, *logits.shape[1:])
            result[:, start:stop] = logits.unflatten(0, (case_count, -1))
        return result.movedim(1, -1)  # type: ignore[union-attr]

    def _predict(self, inputs: Tensor, network: Network) -> Tensor:
        if inputs.dim() != 5:
            raise ValueError(
                f"inputs must be (B, C, X, Y, Z); got the shape {tuple(inputs.shape)}. Give a 2D image a Z of 1."
            )
        pass_count = self.count_forward_passes(math.prod(inputs.shape[2:]))
        if self.task.spatial_dims == 3:
            return self._predict_with_tta(inputs.as_subclass(Tensor), network, pass_count)
        if self.skip_empty:
            return self._predict_nonzero_boxes(inputs, network, pass_count)
        return self._predict_whole_slices(inputs, network, pass_count)

    def __call__(self, inputs: Tensor, network: Network, *args: Any, **kwargs: Any) -> Tensor:
        """Return the logits ``(B, task.out_channels, X, Y, Z)`` of ``network`` for ``inputs`` ``(B, C, X, Y, Z)``."""
        initial_halving_count = self._batch_halving_count
        while True:
            try:
                return self._predict(inputs, network)
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory_error(error) or self._batch_halving_count >= MAX_BATCH_HALVING_COUNT:
                    self._batch_halving_count = initial_halving_count  # a failed case must not slow the later ones
                    raise
            self._batch_halving_count += 1
            release_memory(inputs.device)


class EnsembleInferer(Inferer):
    """Runs each member of an ``Ensemble`` through the inferer that it was trained for, and combines their logits.

    Args:
        inferers: one for each member, in the order of ``Ensemble.networks``.
    """

    def __init__(self, inferers: Sequence[Inferer]) -> None:
        self.inferers = inferers

    def get_settings(self) -> dict[str, Any]:
        """Return the settings that affect the result."""
        return {"inferers": self.inferers}

    def __call__(self, inputs: Tensor, network: Ensemble, *args: Any, **kwargs: Any) -> Tensor:  # type: ignore[override]
        member_logits = [inferer(inputs, member) for inferer, member in zip(self.inferers, network.networks)]
        return network.combine_logits(member_logits)
