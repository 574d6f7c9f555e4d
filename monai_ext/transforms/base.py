"""The base classes of the dictionary transforms, and their MetaTensor utilities."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform

from monai_ext.runtime.errors import InputError


def make_meta_tensor(array: np.ndarray, affine: Any, **meta: Any) -> MetaTensor:
    """Return a MetaTensor that shares the memory of ``array`` if torch can, and otherwise has a copy."""
    is_shareable = array.flags.writeable and min(array.strides) >= 0
    tensor = torch.from_numpy(array if is_shareable else array.copy(order="K"))
    return MetaTensor(tensor, affine=affine, meta=meta or None)


def attach_metadata(tensor: torch.Tensor, source: MetaTensor) -> MetaTensor:
    """Return ``tensor`` with a copy of the metadata and the applied operations of ``source``."""
    return MetaTensor(tensor).copy_meta_from(source)


class ConfigurableMapTransform(MapTransform):
    """A ``MapTransform`` that implements ``monai_ext.protocols.Configurable``. Subclasses extend ``get_settings``."""

    def get_settings(self) -> dict[str, Any]:
        """Return the settings that affect the result. Their names are stored in ``results.jsonl``."""
        return {"keys": self.keys, "allow_missing_keys": self.allow_missing_keys}


class SingleKeyTransform(ConfigurableMapTransform):
    """A transform of exactly one key, because it also writes entries or files whose names are fixed."""

    def __init__(self, keys: KeysCollection, allow_missing_keys: bool = False) -> None:
        super().__init__(keys, allow_missing_keys)
        if len(self.keys) != 1:
            raise InputError(f"{type(self).__name__} takes one key; got keys={keys!r}. Use one transform for each key.")

    @abstractmethod
    def transform_entry(self, data: Mapping[Any, Any], key: Hashable) -> dict[Any, Any]:
        """Return the entries to add to ``data``, or to replace in it."""

    def __call__(self, data: Mapping[Any, Any]) -> dict[Any, Any]:
        result = dict(data)
        for key in self.key_iterator(data):
            result |= self.transform_entry(data, key)
        return result
