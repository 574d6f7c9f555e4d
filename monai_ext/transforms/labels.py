"""Removing small components from a predicted mask, and mapping its classes to a dataset's label values."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from scipy import ndimage

from monai_ext.cases.schemes import LABEL_SCHEMES, parse_scheme
from monai_ext.io.case import Case
from monai_ext.io.grid import compute_bounding_box
from monai_ext.metrics import compute_region_mask
from monai_ext.runtime.errors import InputError, make_unknown_name_error
from monai_ext.task import Task
from monai_ext.transforms.base import (
    ConfigurableMapTransform,
    SingleKeyTransform,
    attach_metadata,
    make_meta_tensor,
)
from monai_ext.transforms.components import RemovedComponent, describe_removed_components, find_enclosing_class

MinSizeRatios = float | Mapping[str, float]
_MASK_DTYPES = (np.uint8, np.uint16, np.int16, np.int32)
_FOREGROUND_REGION = ""  # the only region if there is no task


def find_small_components(mask: np.ndarray, min_size_ratio: float) -> np.ndarray:
    """Return the face-connected components of a 3D ``mask`` that are below ``min_size_ratio`` of the largest."""
    component_ids, component_count = ndimage.label(mask.T)
    sizes = np.bincount(component_ids[mask.T], minlength=component_count + 1)
    if min_size_ratio >= 1:  # of several largest components, only the first is kept
        is_small = np.arange(component_count + 1) != sizes.argmax()
    else:
        is_small = sizes < min_size_ratio * sizes.max()
    is_small[0] = False
    return is_small[component_ids].T


def _get_min_size_ratio(min_size_ratios: MinSizeRatios, region: str, is_enclosed: bool) -> float:
    if isinstance(min_size_ratios, Mapping):
        return min_size_ratios.get(region, 0.0)
    return 0.0 if is_enclosed else min_size_ratios


def remove_small_components(
    classes: np.ndarray,
    min_size_ratios: MinSizeRatios,
    task: Task | None = None,
    removals: list[RemovedComponent] | None = None,
) -> np.ndarray:
    """Return ``classes`` without each region's small components, which become the enclosing region or background.

    ``classes`` is not modified, and is returned itself if nothing is removed. A record of each removed component is
    appended to ``removals``.
    """
    regions = [_FOREGROUND_REGION]
    if task:
        regions = sorted(task.regions, key=lambda region: -len(set(task.regions[region])))
    result = classes
    for region in regions:
        enclosing_class = find_enclosing_class(task, region) if task else None
        min_size_ratio = _get_min_size_ratio(min_size_ratios, region, is_enclosed=enclosing_class is not None)
        if not min_size_ratio:
            continue
        mask = compute_region_mask(result, task.regions[region]) if task else result > 0
        box = compute_bounding_box(mask)
        if not box:
            continue
        is_small = find_small_components(mask[box], min_size_ratio)
        if not is_small.any():
            continue
        if result is classes:
            result = classes.copy(order="K")
        result[box][is_small] = enclosing_class or 0
        if removals is not None:
            removals += describe_removed_components(region, is_small, box)
    return result


class RemoveSmallComponentsd(ConfigurableMapTransform):
    """Removes the components of each region that are small relative to its largest one.

    The inputs are MetaTensors of class indices ``(1, X, Y, Z)``. The removals are appended to ``removed_components``.

    Args:
        share: the minimum ratio of a component's size to the largest. 0 keeps all, and 1 only the largest. A single
            number applies to the regions that no other encloses; a mapping has a ratio for each region. ``"auto"``
            keeps all, and leaves the filtering to ``ToConfidentMaskd``.
        task: defines the regions. With ``None``, all classes form one region.
        keys: the keys of the masks.
        allow_missing_keys: skip a missing key, instead of raising ``KeyError``.

    Raises:
        InputError: if ``share`` names a region that ``task`` does not have.
    """

    def __init__(
        self,
        share: MinSizeRatios | str = 0.0,
        task: Task | None = None,
        keys: KeysCollection = "pred",
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.share = 0.0 if isinstance(share, str) else share
        self.task = task
        if task and isinstance(share, Mapping):
            for region in share:
                if region not in task.regions:
                    raise make_unknown_name_error("region in components,", region, task.regions)

    def get_settings(self) -> dict[str, Any]:
        return super().get_settings() | {"share": self.share, "task": self.task}

    def __call__(self, data: Mapping[Any, Any]) -> dict[Any, Any]:
        result = dict(data)
        removals = list(data.get("removed_components", ()))
        for key in self.key_iterator(data):
            classes = data[key].as_tensor().numpy()[0]
            filtered_classes = remove_small_components(classes, self.share, self.task, removals)
            if filtered_classes is not classes:
                result[key] = attach_metadata(torch.from_numpy(filtered_classes[None]), data[key])
            result["removed_components"] = removals
        return result


def _select_mask_dtype(label_values: Sequence[int]) -> type:
    """Return the first of ``_MASK_DTYPES`` that can represent all ``label_values``."""
    return next(dtype for dtype in _MASK_DTYPES if np.array_equal(np.array(label_values).astype(dtype), label_values))


class ToLabelValuesd(SingleKeyTransform):
    """Maps the class indices of a MetaTensor ``(1, X, Y, Z)`` to the label values of the case's dataset.

    It adds ``classes``, the class indices as an array ``(X, Y, Z)``, and ``values``, the label value of each class.

    Args:
        task: the model's classes.
        scheme: the label values for a case whose dataset does not declare any: a scheme's name, or a mapping from
            values to class names.
        keys: the key of the mask.
        allow_missing_keys: do nothing if that key is missing, instead of raising ``KeyError``.

    Raises:
        InputError: when called, if the label scheme that applies has no value for one of the classes.
    """

    def __init__(
        self,
        task: Task,
        scheme: str | Mapping[Any, str],
        keys: KeysCollection = "pred",
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.task = task
        self.scheme = parse_scheme(scheme)

    def get_settings(self) -> dict[str, Any]:
        return super().get_settings() | {"task": self.task, "scheme": self.scheme}

    def get_case_label_values(self, case: Case, has_label: bool = False) -> list[int] | None:
        """Return each class's value in the dataset of ``case``, or ``None`` if that has no values for the classes.

        Raises:
            InputError: if the case's scheme does not fit the classes, although the user chose it or ``has_label``.
        """
        is_scheme_explicit = case.label_choice is not None or has_label
        if not case.label_scheme or (case.label_scheme == LABEL_SCHEMES["binary"] and not is_scheme_explicit):
            return None
        try:
            return self.task.get_output_label_values(case.label_scheme)
        except InputError:
            if is_scheme_explicit:
                raise
            return None

    def transform_entry(self, data: Mapping[Any, Any], key: Hashable) -> dict[Any, Any]:
        case = data.get("case")
        if not isinstance(case, Case):  # the pipeline has no LoadImageCased, as in MONAI Deploy
            case = Case(label_scheme=data.get("scheme"))
        case_label_values = self.get_case_label_values(case, has_label="original_label" in data)
        label_values = case_label_values or self.task.get_output_label_values(self.scheme)
        classes = data[key].as_tensor().numpy()
        mask = classes.astype(_select_mask_dtype(label_values), order="K")
        for class_index, label_value in enumerate(label_values):
            if label_value != class_index:
                np.copyto(mask, label_value, where=classes == class_index)
        return {key: make_meta_tensor(mask, data[key].affine), "classes": classes[0], "values": label_values}
