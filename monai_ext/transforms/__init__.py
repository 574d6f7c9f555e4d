"""Transforms from files to the working grid and back, and augmentation of batches."""

from monai_ext.transforms.batch import BatchAugment
from monai_ext.transforms.files import LoadImageCased, SaveImageMaskd
from monai_ext.transforms.filtering import ToConfidentMaskd
from monai_ext.transforms.geometry import ToWorkingGridd
from monai_ext.transforms.intensities import NormalizeChannelsd, StandardizeForegroundd
from monai_ext.transforms.inverse import ToOriginalGridd
from monai_ext.transforms.labels import RemoveSmallComponentsd, ToLabelValuesd

__all__ = [
    "BatchAugment",
    "LoadImageCased",
    "NormalizeChannelsd",
    "RemoveSmallComponentsd",
    "SaveImageMaskd",
    "StandardizeForegroundd",
    "ToConfidentMaskd",
    "ToLabelValuesd",
    "ToOriginalGridd",
    "ToWorkingGridd",
]
