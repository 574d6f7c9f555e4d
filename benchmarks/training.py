"""The training speed of each bundle, against stock MONAI and a hand-tuned loop, and its peak GPU memory."""

import copy
import os

import numpy as np
import torch
from ignite.engine import Events

from benchmarks.environment import AUTO, BRATS, BUS, DEVICE, HAS_CUDA, ISIC, LIVER
from benchmarks.epoch_timer import EpochTimer, TrainingTimes, aggregate_epoch_times
from benchmarks.generated_data import DatasetSpec
from benchmarks.timing import TableRow, format_shape, format_timing_row, measure_median_seconds, suppress_output
from benchmarks.training_baselines import BundleComponents, HandTunedLoop, time_monai_training
from benchmarks.utilization import measure_utilization_rows
from monai_ext.config import open_bundle
from monai_ext.runtime.device import enable_cudnn_benchmark, release_memory

EPOCH_COUNT = 4 if HAS_CUDA else 5
STEPS_PER_EPOCH = 100 if HAS_CUDA else 16
IMAGE_2D_COUNT = 1000 if HAS_CUDA else 200
VOLUME_COUNT = 40 if HAS_CUDA else 20
DATASET_SPECS_BY_BUNDLE = {
    BRATS: DatasetSpec(BRATS, VOLUME_COUNT, (240, 240, 39)),
    LIVER: DatasetSpec(LIVER, VOLUME_COUNT, (256, 256, 40)),
    BUS: DatasetSpec(BUS, IMAGE_2D_COUNT, (500, 450, 1)),
    ISIC: DatasetSpec(ISIC, IMAGE_2D_COUNT, (600, 450, 1)),
    AUTO: DatasetSpec(LIVER, VOLUME_COUNT, (256, 256, 96)),
}
AUTO_SEG_MINUTES = 20 if HAS_CUDA else 4  # determines the size of its network
LOADER_WORKER_COUNTS = [min(8, os.cpu_count())] if HAS_CUDA else [0, 1]  # the fastest counts for stock MONAI
GPU_MEMORY_LIMIT_BYTES = 7e9  # an 8 GB GPU, without the CUDA context and a desktop


def make_training_overrides(context, bundle, epoch_count, steps_per_epoch):
    """Return the overrides that train ``bundle`` on its generated data set, with its default sizes."""
    overrides = {
        "dataset_dir": context.get_or_create_dataset(DATASET_SPECS_BY_BUNDLE[bundle]),
        "output_dir": context.make_temporary_directory(),
        "cache_dir": context.scratch_directory,
        "epochs": epoch_count,
        "val_interval": 1,
        "train#dataloader#max_steps": steps_per_epoch,
    }
    if bundle == AUTO:
        overrides |= {"max_minutes": AUTO_SEG_MINUTES, "validation": 0.1, "labels": "1=liver"}
    return overrides


def describe_execution_mode(gradient_step):
    modes = []
    if gradient_step.is_compiled:
        modes.append("compiled")
    if gradient_step.graph is not None:
        modes.append("in a graph")
    return " ".join(modes) or "eager"


class BundleRun:
    """A short training run of a bundle. ``execution_mode`` is set after its first step."""

    def __init__(self, context, bundle):
        overrides = make_training_overrides(context, bundle, EPOCH_COUNT, STEPS_PER_EPOCH)
        overrides |= {"compile": context.options.compile == "true", "cuda_graph": True}
        self.workflow = open_bundle(bundle, batch_size=context.options.batch_size, **overrides)
        self.trainer = self.workflow.parser.get_parsed_content("train::trainer")
        self.trainer.resolve_epoch_length()
        self.execution_mode = None

    def measure_times(self, before_epoch=None):
        """Train, and return the ``TrainingTimes``."""
        self.trainer.add_event_handler(Events.ITERATION_COMPLETED(once=1), self._record_execution_mode)
        timer = EpochTimer(self.trainer, before_epoch)
        self.workflow.run()
        self.trainer.release()
        return timer.compute_times()

    def _record_execution_mode(self):
        self.execution_mode = describe_execution_mode(self.trainer.gradient_step)


def measure_monai_times(context, components):
    """Return stock MONAI's shortest step and epoch over ``LOADER_WORKER_COUNTS``."""
    times = []
    with enable_cudnn_benchmark():
        for worker_count in LOADER_WORKER_COUNTS:
            times.append(time_monai_training(components, EPOCH_COUNT, worker_count, context.make_temporary_directory()))
    return TrainingTimes(*np.min(times, axis=0))


def measure_training_rows(context, bundle):
    bundle_run = BundleRun(context, bundle)
    components = BundleComponents(bundle_run.workflow.parser)
    hand_tuned_loop = HandTunedLoop(components)
    hand_tuned_durations = []

    def time_hand_tuned_epoch():
        hand_tuned_durations.append(measure_median_seconds(hand_tuned_loop.run_epoch))

    # The hand-tuned loop's epochs are interleaved with the bundle's, because a shared machine's speed drifts.
    step_seconds, epoch_seconds = bundle_run.measure_times(before_epoch=time_hand_tuned_epoch)
    hand_tuned_step_seconds = aggregate_epoch_times(hand_tuned_durations) / components.steps_per_epoch
    monai_times = measure_monai_times(context, components)
    batch = torch.rand(components.batch_size, components.task.in_channels, *components.patch_size, device=DEVICE)
    utilization_rows = measure_utilization_rows(copy.deepcopy(components.initial_network), batch, step_seconds)

    batch_description = f"{components.batch_size} × {format_shape(components.patch_size)}"
    step_description = f"Step of `{bundle}`, {batch_description}, {bundle_run.execution_mode}"
    epoch_description = f"Epoch of {components.steps_per_epoch} steps, with validation"
    return [
        format_timing_row(step_description, "Stock MONAI", monai_times.step_seconds, step_seconds, "ms"),
        format_timing_row("The same", "Hand-tuned loop", hand_tuned_step_seconds, step_seconds, "ms"),
        format_timing_row(epoch_description, "Stock MONAI", monai_times.epoch_seconds, epoch_seconds),
        *utilization_rows,
    ]


def iter_training_rows(context):
    for bundle in context.options.bundles:
        with suppress_output():
            rows = measure_training_rows(context, bundle)
        yield from rows


def measure_memory_row(context, bundle):
    """Train with the allocator limited to a small GPU's memory. The peak includes freed blocks that it still caches."""
    release_memory(DEVICE)
    _, total_bytes = torch.cuda.mem_get_info()
    torch.cuda.set_per_process_memory_fraction(min(1.0, GPU_MEMORY_LIMIT_BYTES / total_bytes))
    torch.cuda.reset_peak_memory_stats()
    with suppress_output():
        bundle_run = BundleRun(context, bundle)
        bundle_run.measure_times()
    peak_bytes = torch.cuda.max_memory_reserved()
    return TableRow(
        f"Peak memory of `{bundle}`, {bundle_run.execution_mode}",
        "Limit",
        f"{GPU_MEMORY_LIMIT_BYTES / 1e9:.1f} GB",
        f"{peak_bytes / 1e9:.1f} GB",
        f"{peak_bytes / GPU_MEMORY_LIMIT_BYTES:.0%}",
    )


def iter_memory_rows(context):
    if HAS_CUDA:
        for bundle in context.options.bundles:
            yield measure_memory_row(context, bundle)
