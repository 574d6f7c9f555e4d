"""Validation during training, on the cached images at the model's spacing."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from ignite.engine import Events
from monai.engines import SupervisedEvaluator
from monai.inferers import Inferer
from torch import Tensor, nn

from monai_ext.inferers.tiling import get_box_index, iter_logit_tiles
from monai_ext.losses import FocalTverskyLoss
from monai_ext.metrics import compute_mean_dice_per_region
from monai_ext.networks.probabilities import convert_to_probabilities
from monai_ext.runtime.device import select_device
from monai_ext.runtime.distributed import gather_from_all_ranks
from monai_ext.task import Task

SPATIAL_AXES = (2, 3, 4)


def _copy_with_unit_exponents(loss_function: nn.Module, device: torch.device) -> nn.Module:
    """Return a copy of ``loss_function`` on ``device``, with every focal exponent set to 1."""
    loss_copy = copy.deepcopy(loss_function).to(device)
    for module in loss_copy.modules():
        if isinstance(module, FocalTverskyLoss):
            module.exponent.fill_(1.0)
    return loss_copy


def _count_voxels(predicted_masks: Tensor, true_masks: Tensor) -> Tensor:
    """Return the intersection's, the predicted and the true voxel counts, shaped ``(B, regions, 3)``."""
    masks = (predicted_masks & true_masks, predicted_masks, true_masks)
    return torch.stack([mask.sum(SPATIAL_AXES) for mask in masks], -1)


def _has_labeled_voxels(region_counts: list[list[int]]) -> bool:
    return any(true_count for _, _, true_count in region_counts)


class Validator(SupervisedEvaluator):
    """Computes the metrics ``val_mean_dice``, ``val_dice_REGION``, ``val_cases`` and, optionally, ``val_loss``.

    Each case counts once, for any number of ranks. Dice excludes cases with an empty label, and regions that no
    case has. If every label is empty, ``val_mean_dice`` is 0, and ``BestEpochHandler`` selects the last epoch.

    Args:
        device: the network's device, as for ``select_device``.
        val_data_loader: yields dictionaries on ``device`` with ``image`` ``(B, C, X, Y, Z)`` and the class indices
            ``label`` ``(B, 1, X, Y, Z)``. An empty dictionary is skipped.
        network: the network, which is put in evaluation mode during a run.
        inferer: computes logits from an image and the network.
        task: defines the regions, and how logits are decoded.
        loss_function: the loss for ``val_loss``. A copy is used with every focal exponent at 1, because a schedule
            that raises an exponent would otherwise lower the loss by itself.
        options: further arguments of ``SupervisedEvaluator``. ``None`` entries of ``val_handlers`` are ignored.
    """

    def __init__(
        self,
        device: str | torch.device,
        val_data_loader: Iterable[Any],
        network: nn.Module,
        inferer: Inferer,
        task: Task,
        loss_function: nn.Module | None = None,
        **options: Any,
    ) -> None:
        handlers = options.pop("val_handlers", None) or ()
        # The loader is a placeholder: MONAI would call len() on the real one, and parsing a config must not read data.
        super().__init__(select_device(device), iter(()), network, inferer=inferer, decollate=False, **options)
        self.data_loader = val_data_loader
        self.task = task
        self.loss_function: nn.Module | None = None
        if loss_function is not None:
            self.loss_function = _copy_with_unit_exponents(loss_function, self.state.device)
        self.state.key_metric_name = self.state.key_metric_name or "val_mean_dice"
        self.add_event_handler(Events.EPOCH_COMPLETED, self._update_metrics)
        self._register_handlers([handler for handler in handlers if handler is not None])

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        """Validate after the training epoch ``global_epoch``, and store the results in ``state.metrics``."""
        self.state.epoch_length = len(self.data_loader)  # type: ignore[arg-type]
        self._batch_voxel_counts: list[Tensor] = []
        self._losses: list[Tensor] = []
        with self.mode(self.network):
            super().run(global_epoch)

    def _iteration(self, engine: SupervisedEvaluator, batchdata: dict[str, Tensor]) -> Any:
        if not batchdata:
            return []
        image = batchdata["image"]
        label = batchdata["label"]
        tile_voxel_counts = []
        for inner_box, outer_box, logits in iter_logit_tiles(image, self._infer_logits, self.task):
            logits = logits.as_subclass(Tensor)[get_box_index(inner_box, outer_box)]
            tile_label = label[get_box_index(inner_box)]
            predicted_masks = self._decode_region_masks(logits)
            true_masks = self.task.compute_region_masks(tile_label)
            tile_voxel_counts.append(_count_voxels(predicted_masks, true_masks))
            self._record_losses(logits, tile_label)
        self._batch_voxel_counts.append(torch.stack(tile_voxel_counts).sum(0))
        if true_masks.shape[2:] != label.shape[2:]:  # the masks of a tiled image are never assembled
            return []
        return [{"image": image, "label": true_masks, "pred": predicted_masks}]

    def _infer_logits(self, image: Tensor) -> Tensor:
        return self.inferer(image, self.network)

    def _decode_region_masks(self, logits: Tensor) -> Tensor:
        predicted_label = self.task.decode_probabilities(convert_to_probabilities(logits, self.task.softmax))
        return self.task.compute_region_masks(predicted_label)

    def _record_losses(self, logits: Tensor, label: Tensor) -> None:
        """Record one loss for each case, with its slices as the batch."""
        if self.loss_function is None:
            return
        for case_logits, case_target in zip(logits, self.task.encode_label(label)):
            loss = self.loss_function(case_logits.movedim(-1, 0), case_target.movedim(-1, 0))
            self._losses.append(loss.mean())

    def _gather_results(self) -> tuple[list[Any], list[float]]:
        """Return the voxel counts of each case, and the losses, from all ranks."""
        local_counts = torch.cat(self._batch_voxel_counts).tolist() if self._batch_voxel_counts else []
        local_losses = [float(loss) for loss in self._losses]
        case_counts = []
        losses = []
        for rank_counts, rank_losses in gather_from_all_ranks((local_counts, local_losses)):
            case_counts.extend(rank_counts)
            losses.extend(rank_losses)
        return case_counts, losses

    def _update_metrics(self) -> None:
        case_counts, losses = self._gather_results()
        labeled_case_counts = list(filter(_has_labeled_voxels, case_counts))
        region_metrics = {}
        for region, dice in zip(self.task.regions, compute_mean_dice_per_region(labeled_case_counts)):
            if dice is not None:
                region_metrics[f"val_dice_{region}"] = dice
        mean_dice = float(np.mean(list(region_metrics.values()))) if region_metrics else 0.0
        self.state.metrics.update({"val_mean_dice": mean_dice, "val_cases": len(case_counts), **region_metrics})
        if losses:
            self.state.metrics["val_loss"] = float(np.mean(losses))
        if mean_dice > self.state.best_metric:
            self.state.best_metric = mean_dice
            self.state.best_metric_epoch = self.state.epoch
