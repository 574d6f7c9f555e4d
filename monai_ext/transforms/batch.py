"""Augmentation of whole batches on the training device."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from monai_ext.runtime.errors import InputError
from monai_ext.transforms.augmentations import (
    Augmentation,
    IntensityAugmentation,
    RandomGate,
    SamplingGrid,
    SpatialAugmentation,
)
from monai_ext.transforms.augmentations.intensity import RandomBrightnessContrast, RandomSequenceDropout
from monai_ext.transforms.augmentations.random_values import RandomValueLayout
from monai_ext.transforms.augmentations.spatial import (
    SLICE_AXIS,
    RandomCrop,
    RandomElasticDeformation,
    RandomFlip,
    RandomRotation,
    RandomShift,
    RandomStretch,
    RandomZoom,
)

AugmentationsWithValues = Sequence[tuple[Augmentation, Tensor]]


def _resample_batch(batch: Tensor, grid: SamplingGrid, coordinates: Tensor, mode: str) -> Tensor:
    """Return ``batch`` at the ``coordinates`` of ``grid``. A 2D grid resamples a volume's slices as channels."""
    if batch.dim() == coordinates.dim():
        return F.grid_sample(batch.float(), coordinates, mode=mode, align_corners=False)
    stacked_slices = batch.movedim(-1, 1).flatten(1, 2)
    resampled_slices = F.grid_sample(stacked_slices.float(), coordinates, mode=mode, align_corners=False)
    patches = resampled_slices.unflatten(1, (batch.shape[-1], -1)).movedim(1, -1)
    if grid.is_slice_order_reversed is None:
        return patches
    return torch.where(grid.is_slice_order_reversed.view(-1, 1, 1, 1, 1), patches.flip(-1), patches)


class BatchAugment(nn.Module):
    """Crops a randomly flipped, rotated, scaled and deformed patch from each 2D or 3D sample, and varies its values.

    Given its random parameters, ``forward`` is a pure function, so it can be compiled and captured in a CUDA graph,
    with the same result on every path. Zero represents background or an absent channel, and stays zero.

    Args:
        patch_size: the maximum patch size in voxels, or ``None`` for whole samples.
        flips: the spatial axes that may be mirrored.
        degrees: the maximum rotation in the plane of the first two axes.
        zoom: the maximum change of scale, as a fraction.
        shift: the maximum translation of the patch's center, as a fraction of its size.
        contrast: the maximum change of each channel's gain, as a fraction.
        brightness: the maximum offset that is added to each channel.
        linked_channels: give all channels the same gain and offset.
        drop_channels: the fraction of samples that keep only a random, non-empty subset of their channels.
        divisor: a sample that is smaller than ``patch_size`` is padded to a multiple of this: one number, or one for
            each axis. Give the network's total stride, unless the network pads its input.
        tilt: the maximum rotation out of the plane of the first two axes, in degrees. With 0, there is no
            interpolation or scaling across slices, which suits thick slices and is several times faster.
        stretch: the maximum additional change of scale of each axis, as a fraction.
        sequences: the number of sequences, if the channels repeat them for each neighboring slice. All slices of a
            sequence get the same gain, and are dropped together.
        bend: the maximum amplitude of the elastic deformation's sine waves, as a fraction of the patch size.
        warped: the fraction of samples that are rotated, scaled and deformed. The others are not interpolated, so
            they stay as sharp and as aligned as the cases at inference.
        extra_augmentations: instances of ``SpatialAugmentation`` or ``IntensityAugmentation``, from
            ``monai_ext.transforms.augmentations``. Each is applied after the built-in augmentations of its kind.

    Raises:
        InputError: if an entry of ``extra_augmentations`` is of neither kind.
    """

    def __init__(
        self,
        patch_size: Sequence[int] | None = None,
        flips: Sequence[int] = (),
        degrees: float = 0.0,
        zoom: float = 0.0,
        shift: float = 0.0,
        contrast: float = 0.0,
        brightness: float = 0.0,
        linked_channels: bool = False,
        drop_channels: float = 0.0,
        divisor: int | Sequence[int] = 1,
        tilt: float = 0.0,
        stretch: float = 0.0,
        sequences: int | None = None,
        bend: float = 0.0,
        warped: float = 1.0,
        extra_augmentations: Sequence[Augmentation] = (),
    ) -> None:
        super().__init__()
        for augmentation in extra_augmentations:
            if not isinstance(augmentation, SpatialAugmentation | IntensityAugmentation):
                raise InputError(
                    "extra_augmentations takes instances of SpatialAugmentation or IntensityAugmentation, from "
                    f"monai_ext.transforms.augmentations; got {augmentation!r}."
                )
        self.patch_size = patch_size
        self.flips = tuple(flips)
        self.drop_channels = drop_channels
        self.divisor = divisor
        self.tilt = tilt
        self.sequences = sequences
        self._augmentation_settings = {
            "degrees": degrees,
            "zoom": zoom,
            "shift": shift,
            "contrast": contrast,
            "brightness": brightness,
            "linked_channels": linked_channels,
            "stretch": stretch,
            "bend": bend,
            "warped": warped,
            "extra_augmentations": list(extra_augmentations),
        }

        warp_gate = RandomGate(warped)
        random_flip = RandomFlip(flips)
        random_crop = RandomCrop()
        random_zoom = RandomZoom(zoom, warp_gate)
        random_stretch = RandomStretch(stretch, warp_gate)
        random_deformation = RandomElasticDeformation(bend, is_slice_axis_warped=bool(tilt), gate=warp_gate)
        random_rotation = RandomRotation(degrees, tilt, warp_gate)
        random_shift = RandomShift(shift)
        random_contrast = RandomBrightnessContrast(contrast, brightness, linked_channels)
        random_dropout = RandomSequenceDropout(drop_channels)
        # In order of application. A new augmentation needs only an entry here.
        self.augmentations: list[Augmentation] = [
            random_flip,
            random_crop,
            random_zoom,
            random_stretch,
            random_deformation,
            random_rotation,
            random_shift,
            random_contrast,
            random_dropout,
            *extra_augmentations,
        ]
        # Seeded runs depend on this order and on its length, so do not extend it.
        shared_draw_consumers: list[Augmentation | RandomGate] = [
            random_flip,
            random_crop,
            random_shift,
            random_rotation,
            random_stretch,
            random_zoom,
            random_dropout.gate,
            warp_gate,
            random_deformation,
            random_contrast,
            random_dropout,
        ]
        self._random_value_layout = RandomValueLayout(self.augmentations, shared_draw_consumers)

    def get_settings(self) -> dict[str, Any]:
        """Return the constructor's arguments."""
        return {
            "patch_size": self.patch_size,
            "flips": self.flips,
            "drop_channels": self.drop_channels,
            "divisor": self.divisor,
            "tilt": self.tilt,
            "sequences": self.sequences,
            **self._augmentation_settings,
        }

    def _count_warped_axes(self, spatial_dims: int) -> int:
        return spatial_dims if self.tilt else 2

    def compute_patch_size(self, shape: Sequence[int]) -> list[int]:
        """Return the patch size for samples of the spatial ``shape``.

        Raises:
            ValueError: if ``patch_size`` and ``shape`` differ in length.
        """
        if self.patch_size and len(self.patch_size) != len(shape):
            raise ValueError(
                f"patch_size {list(self.patch_size)} does not match {len(shape)}D samples. Give {len(shape)} sizes."
            )
        divisors = [self.divisor] * len(shape) if isinstance(self.divisor, int) else self.divisor
        padded_shape = [(size + divisor - 1) // divisor * divisor for size, divisor in zip(shape, divisors)]
        return [min(size, max_size) for size, max_size in zip(padded_shape, self.patch_size or padded_shape)]

    def compute_crop_size_with_margin(self, patch_size: Sequence[int]) -> list[int]:
        """Return the size of a crop that contains every voxel that a patch at its center can sample."""
        extents: list[float] = list(patch_size)
        for augmentation in self.augmentations:
            if isinstance(augmentation, SpatialAugmentation) and augmentation.is_enabled:
                extents = augmentation.expand_extents(extents, patch_size)
        crop_size = list(patch_size)
        for axis in range(self._count_warped_axes(len(patch_size))):
            crop_size[axis] += 2 * math.ceil((extents[axis] - patch_size[axis]) / 2)
        return crop_size

    def sample_random_parameters(self, image: Tensor) -> Tensor:
        """Return ``(B, N)`` uniform random values from -1 to 1 for ``image`` ``(B, C, ...)``, on its device."""
        return self._random_value_layout.sample_values(image, self.sequences or image.shape[1])

    def _build_grid(self, image: Tensor, augmentations: AugmentationsWithValues, center: Tensor | None) -> SamplingGrid:
        source_shape = list(image.shape[2:])
        patch_size = self.compute_patch_size(source_shape)
        if len(source_shape) == 3 and not self.tilt and patch_size[SLICE_AXIS] == source_shape[SLICE_AXIS]:
            source_shape = source_shape[:SLICE_AXIS]  # all slices share one 2D grid
            patch_size = patch_size[:SLICE_AXIS]
        grid = SamplingGrid(source_shape, patch_size, self._count_warped_axes(len(patch_size)), image.device)
        singleton_dims = [1] * len(patch_size)
        if center is not None:
            grid.centers = [center[:, axis].view(-1, *singleton_dims) for axis in range(len(patch_size))]
        for augmentation, random_values in augmentations:
            if isinstance(augmentation, SpatialAugmentation):
                augmentation.apply(grid, random_values.view(*random_values.shape, *singleton_dims))
        return grid

    def _augment_intensities(self, image: Tensor, augmentations: AugmentationsWithValues) -> Tensor:
        singleton_dims = [1] * (image.dim() - 2)
        image = image.unflatten(1, (-1, self.sequences or image.shape[1]))
        for augmentation, random_values in augmentations:
            if isinstance(augmentation, IntensityAugmentation):
                sample_count, value_count = random_values.shape
                image = augmentation.apply(image, random_values.view(sample_count, 1, value_count, *singleton_dims))
        return image.flatten(1, 2)

    def forward(
        self, image: Tensor, label: Tensor, random_parameters: Tensor | None = None, center: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return an augmented patch of each sample.

        Args:
            image: ``(B, C, X, Y)`` or ``(B, C, X, Y, Z)``.
            label: the same shape, with any number of channels. It is resampled by nearest neighbor.
            random_parameters: the result of ``sample_random_parameters``, which is called if this is ``None``.
            center: each patch's center in its sample, ``(B, spatial_dims)`` in voxels. By default it is random.

        Returns:
            The float32 patches of ``image`` and of ``label``.
        """
        if random_parameters is None:
            random_parameters = self.sample_random_parameters(image)
        sequence_count = self.sequences or image.shape[1]
        augmentations = self._random_value_layout.split_values(self.augmentations, random_parameters, sequence_count)
        grid = self._build_grid(image, augmentations, center)
        coordinates = grid.compute_normalized_coordinates()
        image = _resample_batch(image, grid, coordinates, "bilinear")
        label = _resample_batch(label, grid, coordinates, "nearest")
        return self._augment_intensities(image, augmentations), label
