"""The forward pass of a training step, which can be compiled and captured in a CUDA graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from monai.engines.utils import IterationEvents
from monai.inferers import Inferer
from torch import Tensor, nn

from monai_ext.runtime.device import convert_to_channels_last, make_autocast_context
from monai_ext.runtime.private_apis import tree_map_only
from monai_ext.transforms.batch import BatchAugment

# "image" and "label"; with augmentation, "random_parameters" and optionally "centre"; with float16, "loss_scale".
Batch = Mapping[str, Tensor]
# MONAI's keys for an engine's output: "image", "label", "pred" and "loss".
StepOutput = dict[str, Any]
EventListener = Callable[[IterationEvents, StepOutput], None]


def _convert_to_contiguous_float32(logits: Tensor) -> Tensor:
    if not logits.is_floating_point():
        return logits
    # A loss sums over few channels, which is slow in the channels-last format.
    return logits.to(torch.float32, memory_format=torch.contiguous_format)


class ForwardWithLoss(nn.Module):
    """Applies the augmentation, the network under autocast to ``autocast_dtype``, and the loss in float32."""

    def __init__(
        self,
        network: nn.Module,
        loss_function: Callable[..., Tensor],
        inferer: Inferer,
        augmentation: BatchAugment | None = None,
        target_transform: Callable[[Tensor], Tensor] | None = None,
        autocast_dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.network = network
        self.loss_function = loss_function
        self.inferer = inferer
        self.augmentation = augmentation
        self.target_transform = target_transform
        self.autocast_dtype = autocast_dtype

    def forward(self, batch: Batch, listener: EventListener | None = None) -> StepOutput:
        """Return the step's output. ``listener`` may modify it after the network and after the loss."""
        image = batch["image"]
        label = batch["label"]
        if self.augmentation is not None:
            image, label = self.augmentation(image, label, batch["random_parameters"], batch.get("centre"))
        target = label if self.target_transform is None else self.target_transform(label)
        with make_autocast_context(image.device, self.autocast_dtype):
            prediction = self.inferer(convert_to_channels_last(image.float()), self.network)
        prediction = tree_map_only(Tensor, _convert_to_contiguous_float32, prediction)
        output = {"image": image, "label": target, "pred": prediction}
        if listener:
            listener(IterationEvents.FORWARD_COMPLETED, output)
        output["loss"] = self.loss_function(output["pred"], target).mean()
        if listener:
            listener(IterationEvents.LOSS_COMPLETED, output)
        return output | {"pred": tree_map_only(Tensor, Tensor.detach, output["pred"])}
