"""Caching and batching cases."""

from monai_ext.data.cache import SliceCache
from monai_ext.data.datasets import SliceDataset, SplitDataset
from monai_ext.data.patch_loader import PatchLoader
from monai_ext.data.volume_loader import VolumeLoader

__all__ = ["PatchLoader", "SliceCache", "SliceDataset", "SplitDataset", "VolumeLoader"]
