"""The time and memory of each bundle's training step: eager, in a CUDA graph, and compiled."""

import torch
from ignite.engine import Events

from benchmarks.environment import DEVICE
from benchmarks.epoch_timer import EpochTimer
from benchmarks.generated_data import BenchmarkContext
from benchmarks.quick.scheduler import CheckResult
from benchmarks.training import make_training_overrides
from monai_ext.config import open_bundle
from monai_ext.runtime.device import release_memory

EXECUTION_MODES = {
    "eager": {"cuda_graph": False, "compile": False},
    "graph": {"cuda_graph": True, "compile": False},
    "compiled": {"cuda_graph": True, "compile": True},
}
EPOCH_COUNT = 3
STEPS_PER_EPOCH = 20
WARMUP_STEPS = 3


def make_trainer(context, bundle, mode, epoch_count):
    overrides = make_training_overrides(context, bundle, epoch_count, STEPS_PER_EPOCH)
    overrides |= EXECUTION_MODES[mode] | {"val_interval": epoch_count}
    trainer = open_bundle(bundle, **overrides).parser.get_parsed_content("train::trainer")
    trainer.resolve_epoch_length()
    return trainer


def reset_peak_memory():
    """Exclude the workspaces that cuDNN allocates while it selects its kernels."""
    release_memory(DEVICE)
    torch.cuda.reset_peak_memory_stats()


def get_actual_mode(gradient_step):
    if gradient_step.is_compiled:
        return "compiled"
    return "eager" if gradient_step.graph is None else "graph"


def measure_step(trainer, bundle, mode):
    trainer.add_event_handler(Events.ITERATION_COMPLETED(once=WARMUP_STEPS), reset_peak_memory)
    timer = EpochTimer(trainer)
    trainer.run()
    step_seconds = timer.compute_times().step_seconds
    peak_bytes = torch.cuda.max_memory_reserved()
    actual_mode = get_actual_mode(trainer.gradient_step)
    trainer.release()
    loader = trainer.data_loader
    batch_shape = "×".join(map(str, [loader.batch_size, *loader.patch_shape[: loader.spatial_dims]]))
    detail = f"loss {trainer.state.metrics['loss']:.3f} after {trainer.state.iteration} steps of {batch_shape}"
    if actual_mode != mode:
        detail = f"fell back to {actual_mode}; {detail}"
    return CheckResult(f"`{bundle}`: {mode} step", actual_mode == mode, detail, step_seconds, peak_bytes, bundle, mode)


def prepare_steps(directory, bundle, modes):
    """Cache the data, and fill the caches of cuDNN and of the compiler with one epoch of the last of ``modes``."""
    directory.mkdir()
    context = BenchmarkContext(directory, directory)
    warmup_trainer = make_trainer(context, bundle, modes[-1], epoch_count=1)
    warmup_trainer.run()
    warmup_trainer.release()
    trainers = {mode: make_trainer(context, bundle, mode, EPOCH_COUNT) for mode in modes}
    return lambda: [measure_step(trainers.pop(mode), bundle, mode) for mode in modes]
