"""The augmentations that ``BatchAugment`` composes, and the base classes of new ones."""

from monai_ext.transforms.augmentations.base import (
    Augmentation,
    IntensityAugmentation,
    RandomGate,
    SamplingGrid,
    SpatialAugmentation,
)

__all__ = ["Augmentation", "IntensityAugmentation", "RandomGate", "SamplingGrid", "SpatialAugmentation"]
