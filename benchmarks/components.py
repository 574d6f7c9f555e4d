"""The speed of scoring and of the losses, called directly, and the overhead of a study."""

from functools import partial
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from ignite.engine import Events
from monai.losses import DeepSupervisionLoss, FocalLoss, TverskyLoss
from monai.metrics import compute_dice, compute_hausdorff_distance
from nibabel.affines import from_matvec

from benchmarks.environment import BRATS, DEVICE, ISIC, load_bundle_task
from benchmarks.generated_data import DatasetSpec
from benchmarks.timing import (
    TableRow,
    format_measurement,
    format_shape,
    format_timing_row,
    measure_median_seconds,
    suppress_output,
)
from monai_ext import losses
from monai_ext.__main__ import main
from monai_ext.cases.phantoms import make_phantom
from monai_ext.engines import FastTrainer
from monai_ext.io.grid import Grid
from monai_ext.metrics import score_case

SCORING_SHAPES_BY_BUNDLE = {BRATS: (240, 240, 155), ISIC: (3000, 2000, 1)}
SCORING_REPEAT_COUNT = 3
LOSS_CLASS_COUNT = 3
LOSS_BATCH_AND_IMAGE_SIZES = [(4, 64), (16, 240)]
LOSS_REPEAT_COUNT = 100
STUDY_DATASET = DatasetSpec(BRATS, 25, (240, 240, 39))


class LossComparison(NamedTuple):
    name: str
    monai_ext_loss: torch.nn.Module
    baseline_loss: torch.nn.Module
    head_count: int = 1


def compute_baseline_scores(predicted_label, true_label, task):
    """Return MONAI's Dice and HD95 for each region."""
    labels = [torch.tensor(label.squeeze())[None, None] for label in (predicted_label, true_label)]
    region_masks = [task.compute_region_masks(label) for label in labels]
    dice = compute_dice(*region_masks)
    return dice, compute_hausdorff_distance(*region_masks, include_background=True, percentile=95)


def iter_scoring_rows(context):
    for bundle, shape in SCORING_SHAPES_BY_BUNDLE.items():
        task = load_bundle_task(bundle)
        _, label = make_phantom(task, 0, shape)
        true_label = np.asfortranarray(label)
        predicted_label = np.asfortranarray(np.roll(true_label, shift=(3, 2), axis=(0, 1)))
        grid = Grid(shape, from_matvec(np.eye(3), (0, 239, 0)))
        score_with_monai = partial(compute_baseline_scores, predicted_label, true_label, task)
        score_with_monai_ext = partial(score_case, "", predicted_label, true_label, grid, task)
        yield format_timing_row(
            f"Scoring with HD95, {format_shape(shape)}",
            "MONAI's Dice and HD95",
            measure_median_seconds(score_with_monai, SCORING_REPEAT_COUNT),
            measure_median_seconds(score_with_monai_ext, SCORING_REPEAT_COUNT),
            "ms",
        )


def measure_saved_tensor_bytes(function):
    """Return the bytes that autograd saves for the backward pass of ``function()``."""
    bytes_by_address = {}

    def record_storage(tensor):
        storage = tensor.untyped_storage()
        bytes_by_address[storage.data_ptr()] = storage.nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(record_storage, lambda tensor: tensor):
        function()
    return sum(bytes_by_address.values())


def make_loss_comparisons():
    tversky = TverskyLoss(sigmoid=True, alpha=0.3, beta=0.7, batch=True)
    cross_entropy = FocalLoss(gamma=0, weight=[0.2, 1.2, 1.2], use_softmax=True)
    deep_focal_tversky = losses.DeepFocalTverskyLoss(sigmoid=True)
    return [
        LossComparison("Focal Tversky", losses.FocalTverskyLoss(sigmoid=True), tversky),
        LossComparison("Focal", losses.FocalCrossEntropyLoss(gamma=2), FocalLoss()),
        LossComparison("Deep Focal Tversky", deep_focal_tversky, DeepSupervisionLoss(tversky), head_count=4),
        LossComparison("Deep pyramid", losses.DeepPyramidLoss(), DeepSupervisionLoss(cross_entropy), head_count=5),
    ]


def make_loss_inputs(batch_size, image_size, head_count):
    """Return random logits, as a list of halving sizes if there are several heads, and a one-hot target."""
    head_logits = []
    for head_index in range(head_count):
        size = image_size // 2**head_index
        head_logits.append(torch.randn(batch_size, LOSS_CLASS_COUNT, size, size, device=DEVICE, requires_grad=True))
    label = torch.randint(LOSS_CLASS_COUNT, (batch_size, 1, image_size, image_size))
    target = (label == torch.arange(LOSS_CLASS_COUNT).view(1, -1, 1, 1)).float().to(DEVICE)
    logits = head_logits if head_count > 1 else head_logits[0]
    return logits, target


def measure_loss_row(comparison, batch_size, image_size):
    logits, target = make_loss_inputs(batch_size, image_size, comparison.head_count)
    compute_baseline_loss = partial(comparison.baseline_loss.to(DEVICE), logits, target)
    compute_monai_ext_loss = partial(comparison.monai_ext_loss.to(DEVICE), logits, target)
    baseline_durations = []
    monai_ext_durations = []
    for _ in range(LOSS_REPEAT_COUNT):  # interleaved, because a shared machine's speed drifts
        baseline_durations.append(measure_median_seconds(lambda: compute_baseline_loss().backward()))
        monai_ext_durations.append(measure_median_seconds(lambda: compute_monai_ext_loss().backward()))
    row = format_timing_row(
        f"{comparison.name} loss, {format_shape(target.shape)}",
        f"`{type(comparison.baseline_loss).__name__}`",
        np.median(baseline_durations),
        np.median(monai_ext_durations),
        "ms",
    )
    baseline_megabytes = format_measurement(measure_saved_tensor_bytes(compute_baseline_loss) / 1e6)
    monai_ext_megabytes = format_measurement(measure_saved_tensor_bytes(compute_monai_ext_loss) / 1e6)
    return row._replace(
        baseline_result=f"{row.baseline_result}, {baseline_megabytes} MB",
        monai_ext_result=f"{row.monai_ext_result}, {monai_ext_megabytes} MB",
    )


def iter_loss_rows(context):
    for comparison in make_loss_comparisons():
        for batch_size, image_size in LOSS_BATCH_AND_IMAGE_SIZES:
            yield measure_loss_row(comparison, batch_size, image_size)


def iter_study_rows(context):
    output_directory = context.make_temporary_directory()
    arguments = ["study", "thesis_4_2", "--seeds", "0", "--max_minutes", "0.5"]
    arguments += ["--dataset_dir", str(context.get_or_create_dataset(STUDY_DATASET))]
    arguments += ["--output_dir", str(output_directory), "--cache_dir", str(context.make_temporary_directory())]
    epoch_durations = []
    run_trainer = FastTrainer.run

    def record_epoch_duration(trainer):
        # While the EPOCH_COMPLETED handlers run, ignite's time for the epoch excludes validation and checkpointing.
        epoch_durations.append(trainer.state.times["EPOCH_COMPLETED"])

    def run_timed_trainer(trainer):
        trainer.add_event_handler(Events.EPOCH_COMPLETED, record_epoch_duration)
        run_trainer(trainer)

    with suppress_output(), patch.object(FastTrainer, "run", run_timed_trainer):
        total_seconds = measure_median_seconds(partial(main, arguments))
    training_seconds = sum(epoch_durations)
    run_count = len(list(output_directory.glob("*/*/run.json")))
    yield TableRow(
        f"A study of {run_count} runs, from files to reports, with periodic validation",
        "Its training steps",
        f"{training_seconds:.0f} s",
        f"{total_seconds:.0f} s",
        f"{total_seconds / training_seconds - 1:+.0%}",
    )
