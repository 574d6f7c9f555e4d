"""Augmentations of an image's values."""

from __future__ import annotations

from torch import Tensor

from monai_ext.transforms.augmentations.base import IntensityAugmentation, RandomGate

SLICE_DIM = 1
SEQUENCE_DIM = 2
ABSENT_SEQUENCE_PRIORITY = -2.0  # below every random value


class RandomBrightnessContrast(IntensityAugmentation):
    """Multiplies each sequence by a gain within ``contrast`` of 1, and offsets its non-zero values.

    With ``is_linked``, all sequences get the gain and the offset of the first.
    """

    def __init__(self, contrast: float, brightness: float, is_linked: bool = False) -> None:
        self.contrast = contrast
        self.brightness = brightness
        self.is_linked = is_linked

    @property
    def is_enabled(self) -> bool:
        return bool(self.contrast or self.brightness)

    def count_random_values(self, sequence_count: int) -> int:
        return 2 * sequence_count

    def apply(self, image: Tensor, random_values: Tensor) -> Tensor:
        gain, offset = random_values.chunk(2, SEQUENCE_DIM)
        if self.is_linked:
            gain = gain[:, :, :1]
            offset = offset[:, :, :1]
        return image * (1 + self.contrast * gain) + self.brightness * offset * (image != 0)


class RandomSequenceDropout(IntensityAugmentation):
    """With the given ``probability``, keeps only a random, non-empty subset of a sample's sequences."""

    gate: RandomGate

    def __init__(self, probability: float) -> None:
        self.gate = RandomGate(probability)

    @property
    def is_enabled(self) -> bool:
        return bool(self.gate.probability)

    def count_random_values(self, sequence_count: int) -> int:
        return sequence_count

    def apply(self, image: Tensor, random_values: Tensor) -> Tensor:
        spatial_dims = range(SEQUENCE_DIM + 1, image.dim())
        is_present = image.abs().amax((SLICE_DIM, *spatial_dims), keepdim=True) > 0
        priorities = random_values.masked_fill(~is_present, ABSENT_SEQUENCE_PRIORITY)
        # Where the gate has zeroed the random values, all present sequences tie for the maximum, and are kept.
        is_kept = (priorities > 0) | (priorities == priorities.amax(SEQUENCE_DIM, keepdim=True))
        return image * is_kept
