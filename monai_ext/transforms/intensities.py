"""Intensity normalization.

Each method reads ``channel`` and writes ``output``. Its first operation fills ``output``, so there is no separate copy.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor

from monai_ext.runtime.errors import InputError, make_unknown_name_error
from monai_ext.task import MISSING_CHANNEL_HINT, Task
from monai_ext.transforms.background import sample_intensities, select_tissue_intensities
from monai_ext.transforms.base import ConfigurableMapTransform, attach_metadata

WINDOW_OUTPUT_MAX = 3
JOINT_METHOD = "picture"  # normalizes all channels together


def _copy_channel(channel: np.ndarray, output: np.ndarray) -> None:
    np.copyto(output, channel)


def _scale_to_unit_range(channel: np.ndarray, output: np.ndarray) -> None:
    np.subtract(channel, channel.min(), out=output)
    output /= output.max() or 1


def _standardize_foreground(channel: np.ndarray, output: np.ndarray) -> None:
    is_foreground = channel != 0
    foreground_count = int(np.count_nonzero(is_foreground))
    values = torch.from_numpy(channel)
    mean = float(values.sum()) / foreground_count
    centered_values = torch.add(values, torch.from_numpy(is_foreground), alpha=-mean, out=torch.from_numpy(output))
    variance = float(centered_values.square().sum()) / foreground_count
    centered_values /= variance**0.5 or 1


def _standardize_by_reference(channel: np.ndarray, output: np.ndarray, reference_values: np.ndarray) -> None:
    mean = reference_values.mean()
    standard_deviation = reference_values.std()
    np.subtract(channel, mean, out=output)
    output /= standard_deviation or 1


def _standardize_tissue(channel: np.ndarray, output: np.ndarray) -> None:
    _standardize_by_reference(channel, output, select_tissue_intensities(sample_intensities(channel)))


def _standardize_image(image: np.ndarray, output: np.ndarray) -> None:
    _standardize_by_reference(image, output, image)


def _apply_window(channel: np.ndarray, output: np.ndarray, low: float, high: float) -> None:
    channel.clip(low, high, out=output)
    output -= low
    output *= WINDOW_OUTPUT_MAX / (high - low)


def _compress_uptake(channel: np.ndarray, output: np.ndarray, scale: float) -> None:
    np.arcsinh(channel / np.float32(scale), out=output)


NORMALIZATION_METHODS: dict[str, Callable[..., None]] = {
    "none": _copy_channel,
    "min_max": _scale_to_unit_range,
    "foreground": _standardize_foreground,
    "tissue": _standardize_tissue,
    "window": _apply_window,
    "uptake": _compress_uptake,
    JOINT_METHOD: _standardize_image,
}


class NormalizeChannelsd(ConfigurableMapTransform):
    """Normalizes each channel of floating-point MetaTensors ``(C, ...)`` on the CPU. A blank channel stays blank.

    Args:
        task: names the channels. A blank channel counts as absent, which ``task.missing_channels`` must allow.
        methods: for each channel, a mapping with its ``method`` and that method's parameters:

            - ``foreground``: zero mean and unit variance of the non-zero voxels. The others stay zero.
            - ``tissue``: standardizes all voxels with the statistics of those that are brighter than air.
            - ``window``: clips to ``low`` and ``high``, and maps them to 0 and 3.
            - ``uptake``: ``asinh(value / scale)``.
            - ``min_max``: maps the minimum and the maximum to 0 and 1.
            - ``picture``: standardizes all channels together, so it must be the only entry.
            - ``none``: leaves the values unchanged.
        keys: the keys of the images.
        allow_missing_keys: skip a missing key, instead of raising ``KeyError``.

    Raises:
        InputError: if a method is unknown, or there is not one for each channel; when called, if a channel is blank
            and the task does not allow that.
    """

    def __init__(
        self,
        task: Task,
        methods: Sequence[Mapping[str, Any]],
        keys: KeysCollection = "image",
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.task = task
        self.methods = methods
        for method_config in methods:
            if method_config["method"] not in NORMALIZATION_METHODS:
                raise make_unknown_name_error("normalisation", method_config["method"], NORMALIZATION_METHODS)
        expected_count = 1 if self._is_joint else len(task.channels)
        if len(methods) != expected_count:
            raise InputError(
                f"The normalisation needs an entry for each of {', '.join(task.channels)}, or the single method "
                f"{JOINT_METHOD!r}; got {len(methods)} entries."
            )

    def get_settings(self) -> dict[str, Any]:
        return super().get_settings() | {"task": self.task, "methods": self.methods}

    @property
    def _is_joint(self) -> bool:
        return self.methods[0]["method"] == JOINT_METHOD

    def _normalize_image(self, image: MetaTensor, case_id: str) -> MetaTensor:
        result = torch.empty_like(image.as_tensor())
        channels = image.as_tensor().numpy()
        outputs = result.numpy()
        if self._is_joint:
            channels = channels[None]
            outputs = outputs[None]
        normalized_count = len(self.methods)
        outputs[normalized_count:] = channels[normalized_count:]  # any channels that another transform appended
        for name, channel, output, method_config in zip(self.task.channels, channels, outputs, self.methods):
            if channel.any():
                parameters = dict(method_config)
                normalize_channel = NORMALIZATION_METHODS[parameters.pop("method")]
                normalize_channel(channel, output, **parameters)
            elif self.task.missing_channels or self._is_joint:
                _copy_channel(channel, output)
            else:
                raise InputError(f"The {name} channel of {case_id} is blank. {MISSING_CHANNEL_HINT}")
        return attach_metadata(result, image)

    def __call__(self, data: Mapping[Any, Any]) -> dict[Any, Any]:
        result = dict(data)
        for key in self.key_iterator(data):
            result[key] = self._normalize_image(data[key], data.get("id", "the image"))
        return result


class StandardizeForegroundd(NormalizeChannelsd):
    """Gives the non-zero voxels of each channel zero mean and unit variance, as suits skull-stripped MRI.

    Args:
        task: names the channels. A blank channel counts as absent, which ``task.missing_channels`` must allow.
        keys: the keys of the images.
        allow_missing_keys: skip a missing key, instead of raising ``KeyError``.
    """

    def __init__(self, task: Task, keys: KeysCollection = "image", allow_missing_keys: bool = False) -> None:
        super().__init__(task, [{"method": "foreground"}] * len(task.channels), keys, allow_missing_keys)
