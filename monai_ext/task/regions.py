"""Regions, which are unions of classes, and the decoding of network outputs into class indices."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from monai_ext.runtime.errors import InputError, make_unknown_name_error

SIGMOID_THRESHOLD = 0.5


class SigmoidOutput(NamedTuple):
    """An output channel, and the class that its region adds to the regions nested in it."""

    channel_index: int
    class_index: int


def resolve_regions(class_names: Sequence[str], regions: Mapping[str, Sequence[str]] | None) -> dict[str, list[int]]:
    """Return the class indices of each region. Without ``regions``, each class is one region."""
    if not regions:
        regions = {class_name: [class_name] for class_name in class_names}
    class_indices_by_region = {}
    for region_name, member_names in regions.items():
        for member_name in member_names:
            if member_name not in class_names:
                raise make_unknown_name_error(f"class in region {region_name},", member_name, class_names)
        class_indices_by_region[region_name] = [class_names.index(name) + 1 for name in member_names]
    return class_indices_by_region


def order_sigmoid_outputs(regions: Mapping[str, Sequence[int]]) -> list[SigmoidOutput]:
    """Return the outputs in decoding order: the largest region first, so that nested regions overwrite it."""
    region_names = list(regions)
    class_sets = [set(class_indices) for class_indices in regions.values()]
    outputs = []
    for channel_index in sorted(range(len(class_sets)), key=lambda index: -len(class_sets[index])):
        class_set = class_sets[channel_index]
        nested_sets = [other_set for other_set in class_sets if other_set < class_set]
        added_classes = class_set.difference(*nested_sets)
        if len(added_classes) != 1:
            raise InputError(
                f"Region {region_names[channel_index]} must add exactly one class to the regions nested in it, but "
                f"adds {len(added_classes)}, so sigmoid outputs cannot be decoded. Change regions, or set softmax."
            )
        outputs.append(SigmoidOutput(channel_index, added_classes.pop()))
    return outputs


def _fill_masked(label: Tensor, mask: Tensor, class_index: int) -> None:
    """Apply ``masked_fill_`` to a uint8 ``label`` by modular arithmetic, which is several times faster on a CPU."""
    label.sub_((label - class_index).mul_(mask.view(torch.uint8)))


def decode_softmax_probabilities(probabilities: Tensor) -> Tensor:
    """Return the argmax over the channels of ``probabilities`` ``(B, C, ...)``, as uint8 ``(B, 1, ...)``."""
    label = torch.zeros_like(probabilities[:, :1], dtype=torch.uint8)
    max_probabilities = probabilities[:, :1]
    for class_index in range(1, probabilities.shape[1]):  # several times faster than argmax on a CPU
        class_probabilities = probabilities[:, class_index : class_index + 1]
        _fill_masked(label, class_probabilities > max_probabilities, class_index)
        max_probabilities = torch.maximum(max_probabilities, class_probabilities)
    return label


def decode_sigmoid_probabilities(probabilities: Tensor, outputs: Sequence[SigmoidOutput]) -> Tensor:
    """Return uint8 class indices ``(B, 1, ...)`` from region ``probabilities`` ``(B, C, ...)``."""
    label = torch.zeros_like(probabilities[:, :1], dtype=torch.uint8)
    for channel_index, class_index in outputs:
        region_probabilities = probabilities[:, channel_index : channel_index + 1]
        _fill_masked(label, region_probabilities > SIGMOID_THRESHOLD, class_index)
    return label
