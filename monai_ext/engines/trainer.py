"""A ``SupervisedTrainer`` with mixed precision, compilation, CUDA graphs and a time limit."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from operator import is_not
from typing import Any, Protocol, runtime_checkable

import torch
import torch.distributed as dist
from ignite.engine import Events
from monai.engines import SupervisedTrainer
from monai.engines.utils import IterationEvents
from monai.engines.workflow import Workflow
from torch import Tensor, nn

from monai_ext.engines.fast_path_selection import FastPathOptions, RunLength, configure_fast_path
from monai_ext.engines.forward_with_loss import Batch, ForwardWithLoss, StepOutput
from monai_ext.engines.gradient_step import GradientStep
from monai_ext.engines.lazy_state import LazyState, LazyValue, attach_output_metadata
from monai_ext.engines.training_timer import TrainingTimer
from monai_ext.protocols import EpochAware
from monai_ext.runtime.device import (
    are_all_finite,
    enable_cudnn_benchmark,
    get_amp_dtype,
    move_network_to_device,
    select_device,
)
from monai_ext.runtime.distributed import get_rank, get_world_size
from monai_ext.runtime.errors import InputError
from monai_ext.runtime.private_apis import has_event_handlers
from monai_ext.runtime.seeds import preserve_rng_state, seed_random_generators
from monai_ext.runtime.threads import limit_thread_count, retain_freed_memory
from monai_ext.transforms.batch import BatchAugment

UNLIMITED_EPOCHS = 10**9
UNSUPPORTED_OPTIONS = ("accumulation_steps", "prepare_batch", "iteration_update", "amp_kwargs")
PRE_BACKWARD_EVENTS = (IterationEvents.FORWARD_COMPLETED, IterationEvents.LOSS_COMPLETED)  # before the backward pass
LOADER_TENSOR_KEYS = ("image", "label", "centre")
PROGRESS_STATE_KEYS = ("epoch", "iteration", "max_epochs")  # the attributes of ``state`` that a checkpoint stores


@runtime_checkable
class SupportsCudaGraph(Protocol):
    """An optimizer that captures its update in a CUDA graph."""

    def release_cuda_graph(self) -> None: ...


@runtime_checkable
class HasSampler(Protocol):
    """A data loader that takes its order from a sampler."""

    sampler: Any


class FastTrainer(SupervisedTrainer):
    """Trains any network in the channels-last format, with mixed precision and a compiled, captured step.

    Postprocessing, metrics and handlers receive the same values as from ``SupervisedTrainer``, but a batch is
    decollated only if one of them reads it. ``state.metrics["loss"]`` is the mean loss of the last epoch.

    Args:
        device: the training device, as for ``select_device``.
        max_epochs: the epoch limit. With ``None``, train for ``max_minutes``, or else for ``default_epochs``.
        train_data_loader: yields dictionaries with ``image`` ``(B, C, ...)`` and ``label``, or such pairs.
        network: the network, which is moved to ``device`` in place.
        optimizer: any optimizer of the network's parameters.
        loss_function: takes the network's output in float32, and the target. The mean of its result is minimized.
        augmentation: applied to each batch on ``device``.
        target_transform: converts augmented labels to the target of ``loss_function``.
        max_minutes: the time limit of training and validation, counted from the end of the first step, which may
            compile. If ``max_epochs`` is also set, training stops at whichever limit it reaches first.
        default_epochs: the epoch limit if ``max_epochs`` and ``max_minutes`` are both ``None``.
        amp: whether to use half precision, if ``device`` has a fast one.
        compile: whether to use ``torch.compile``. ``"auto"`` does so in a long run whose layers and losses are all
            from PyTorch, MONAI, timm or this package.
        cuda_graph: whether to capture the step in a CUDA graph, on a single GPU. ``"auto"`` is as for ``compile``.
        seed: seeds the random generators at the start of each epoch, so that a run can be resumed exactly.
            ``run`` restores their previous state.
        train_handlers: handlers to attach. ``None`` entries, which disabled config components become, are ignored.
        options: further arguments of ``SupervisedTrainer``.

    Raises:
        InputError: if a limit is not positive, or ``options`` has one of ``UNSUPPORTED_OPTIONS``.
    """

    def __init__(
        self,
        device: str | torch.device,
        max_epochs: int | None,
        train_data_loader: Iterable[Any],
        network: nn.Module,
        optimizer: torch.optim.Optimizer,
        loss_function: Callable[..., Tensor],
        augmentation: BatchAugment | None = None,
        target_transform: Callable[[Tensor], Tensor] | None = None,
        max_minutes: float | None = None,
        default_epochs: int = 200,
        amp: bool = True,
        compile: bool | str = "auto",
        cuda_graph: bool | str = "auto",
        seed: int = 0,
        train_handlers: Sequence[Any] | None = None,
        **options: Any,
    ) -> None:
        unsupported_names = ", ".join(name for name in UNSUPPORTED_OPTIONS if name in options)
        if unsupported_names:
            raise InputError(f"FastTrainer does not support {unsupported_names}. Use SupervisedTrainer instead.")
        device = select_device(device)
        network = move_network_to_device(network, device)
        # The loader is a placeholder: MONAI would call len() on the real one, and parsing a config must not read data.
        super().__init__(device, 1, iter(()), network, optimizer, loss_function, **options)
        self.state = LazyState(**vars(self.state))
        self.data_loader = train_data_loader
        self.augmentation = augmentation
        self.target_transform = target_transform
        self.seed = seed
        self.amp = amp
        self.autocast_dtype = get_amp_dtype(device) if amp else None
        self.scaler: Any = torch.amp.GradScaler(device.type, enabled=self.autocast_dtype == torch.float16)
        self.fast_path_options = FastPathOptions(compile, cuda_graph)
        self.gradient_step: GradientStep | None = None
        self.default_epochs = default_epochs
        self.set_run_limits(max_epochs, max_minutes)
        self._timer = TrainingTimer()
        self._step_components: tuple[Any, ...] = ()
        self._epoch_losses: list[Tensor] = []
        self.add_event_handler(Events.EPOCH_STARTED, self._seed_epoch)
        self.add_event_handler(Events.ITERATION_COMPLETED, self._enforce_time_limit)
        self.add_event_handler(Events.EPOCH_COMPLETED, self._finish_epoch)
        self._register_handlers([handler for handler in train_handlers or () if handler is not None])

    @property
    def elapsed_seconds(self) -> float:
        """The run's duration at the end of the last step, including the time before it was resumed."""
        return self._timer.elapsed_seconds

    @property
    def progress(self) -> float:
        """The completed fraction of the run, from 0 to 1. It is the same on every rank."""
        step_fraction = self.state.iteration / (self.state.max_epochs * self.state.epoch_length)
        time_fraction = self._timer.seconds_excluding_setup / self.time_limit_seconds
        return min(1.0, max(step_fraction, time_fraction))

    @property
    def is_last_epoch(self) -> bool:
        return self.state.epoch >= self.state.max_epochs

    def set_run_limits(self, max_epochs: int | None, max_minutes: float | None) -> None:
        """Replace the constructor's ``max_epochs`` and ``max_minutes``."""
        if any(limit is not None and not limit > 0 for limit in (max_epochs, max_minutes)):
            raise InputError(f"--epochs and --max_minutes must be above zero; got {max_epochs} and {max_minutes}.")
        self.has_explicit_limit = bool(max_epochs or max_minutes)
        self.time_limit_seconds = 60 * max_minutes if max_minutes else math.inf
        fallback_epochs = UNLIMITED_EPOCHS if max_minutes else self.default_epochs
        self.state.max_epochs = max_epochs or fallback_epochs

    def stop_after_epoch(self) -> None:
        """Make the current epoch the last one."""
        self.state.max_epochs = self.state.epoch

    def resolve_epoch_length(self) -> None:
        """Set ``state.epoch_length`` from the loader if it is unset. The loader may read its data for that."""
        self.state.epoch_length = self.state.epoch_length or len(self.data_loader)  # type: ignore[arg-type]

    def run(self) -> None:  # type: ignore[override]
        """Train until a limit is reached.

        Raises:
            InputError: if the loss or the weights are not finite at the end of an epoch.
        """
        self.resolve_epoch_length()
        retain_freed_memory()
        limit_thread_count()
        device = self.state.device
        device_context = torch.cuda.device(device) if device.type == "cuda" else nullcontext()
        with device_context, preserve_rng_state(device), self._timer.measure_time():
            Workflow.run(self)  # Trainer.run would replace the gradient scaler

    def release(self) -> None:
        """Free the CUDA graphs, the gradients and the last batch. Keep the weights and the optimizer's state."""
        self.state.batch = None
        self.state.output = None
        if isinstance(self.optimizer, SupportsCudaGraph):
            self.optimizer.release_cuda_graph()
        if self.gradient_step is not None:
            self.gradient_step.release_resources()
        self.gradient_step = None

    def create_snapshot(self) -> dict[str, Any]:
        """Return the state at the end of an epoch. Its keys are part of the format of ``checkpoint.pt``."""
        return {
            "model": self.network.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
            "position": {key: getattr(self.state, key) for key in PROGRESS_STATE_KEYS},
            "seconds": [self._timer.elapsed_seconds, self._timer.setup_seconds],
        }

    def restore_snapshot(self, snapshot: Mapping[str, Any]) -> None:
        """Continue from a result of ``create_snapshot``. Keys that its ``position`` lacks keep their values."""
        self.network.load_state_dict(snapshot["model"])
        self.optimizer.load_state_dict(snapshot["optimizer"])
        if snapshot["scaler"]:
            self.scaler.load_state_dict(snapshot["scaler"])
        for key in PROGRESS_STATE_KEYS:
            if key in snapshot["position"]:
                setattr(self.state, key, snapshot["position"][key])
        self._timer.elapsed_seconds, self._timer.setup_seconds = snapshot["seconds"]

    def _register_decollate(self) -> None:
        self.add_event_handler(IterationEvents.MODEL_COMPLETED, lambda engine: engine.state.schedule_decollation())

    def _seed_epoch(self) -> None:
        seed_random_generators(self.seed, self.state.epoch, get_rank(), device=self.state.device)
        if isinstance(self.data_loader, EpochAware):
            self.data_loader.set_epoch(self.state.epoch)
        if isinstance(self.data_loader, HasSampler) and isinstance(self.data_loader.sampler, EpochAware):
            self.data_loader.sampler.set_epoch(self.state.epoch)

    def _iteration(self, engine: SupervisedTrainer, batchdata: Any) -> Any:
        loader_batch = batchdata if isinstance(batchdata, Mapping) else dict(zip(("image", "label"), batchdata))
        batch = self._build_device_batch(loader_batch)
        # A sample's metadata does not describe its augmented patch.
        source_batch = loader_batch if self.augmentation is None else {}
        has_pre_backward_handlers = any(has_event_handlers(self, event) for event in PRE_BACKWARD_EVENTS)
        listener = partial(self._fire_inner_event, source_batch) if has_pre_backward_handlers else None
        with enable_cudnn_benchmark():
            gradient_step = self._get_or_create_gradient_step(batch, has_pre_backward_handlers)
            output = gradient_step(batch, listener)
        self._epoch_losses.append(output["loss"])
        is_replayed = gradient_step.graph is not None
        attach_metadata = partial(attach_output_metadata, source_batch=source_batch, clone=is_replayed)
        self.state.output = LazyValue(attach_metadata, output)
        self.fire_event(IterationEvents.BACKWARD_COMPLETED)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.fire_event(IterationEvents.MODEL_COMPLETED)
        return self.state.get_unevaluated("output")

    def _build_device_batch(self, loader_batch: Mapping[str, Any]) -> Batch:
        """Return all inputs of the step as plain tensors on the device."""
        device = self.state.device
        batch = {}
        for key in LOADER_TENSOR_KEYS:
            if key in loader_batch:
                batch[key] = loader_batch[key].as_subclass(Tensor).to(device, non_blocking=device.type == "cuda")
        if self.augmentation is not None:
            batch["random_parameters"] = self.augmentation.sample_random_parameters(batch["image"])
        if self.scaler.is_enabled():
            batch["loss_scale"] = self.scaler.scale(torch.ones((), device=device))
        return batch

    def _get_or_create_gradient_step(self, batch: Batch, has_pre_backward_handlers: bool) -> GradientStep:
        """Return the gradient step. If a handler has replaced a component, create a new step, which stays eager."""
        forward_components = (self.network, self.loss_function, self.inferer, self.augmentation, self.target_transform)
        components = (self.optimizer, *forward_components)
        previous_step = self.gradient_step
        if previous_step is not None and not any(map(is_not, components, self._step_components)):
            return previous_step
        self._step_components = components
        forward_with_loss = ForwardWithLoss(*forward_components, self.autocast_dtype)
        self.gradient_step = GradientStep(forward_with_loss, self.optimizer, self.state.device)
        if previous_step is None:
            run_length = RunLength(self.state.max_epochs * self.state.epoch_length, self.time_limit_seconds)
            configure_fast_path(
                self.gradient_step, self.fast_path_options, run_length, batch, has_pre_backward_handlers
            )
        elif previous_step.is_accelerated:
            previous_step.fall_back_to_eager("a handler replaced a component of the trainer")
        return self.gradient_step

    def _fire_inner_event(self, source_batch: Batch, event: IterationEvents, output: StepOutput) -> None:
        """Run the handlers of ``event``, and apply their changes of ``state.output`` to ``output``."""
        self.state.output = attach_output_metadata(output, source_batch)
        self.fire_event(event)
        output.update(self.state.output)

    def _enforce_time_limit(self) -> None:
        has_time_limit = self.time_limit_seconds < math.inf
        was_updated = self._timer.record_step(self.state.iteration, self.state.device, has_time_limit)
        if was_updated and self._timer.seconds_excluding_setup >= self.time_limit_seconds:
            self.stop_after_epoch()
            self.terminate_epoch()

    def _finish_epoch(self) -> None:
        loss = torch.stack(self._epoch_losses).mean()
        self._epoch_losses = []
        if get_world_size() > 1:
            dist.all_reduce(loss)
            for buffer in self.network.buffers():
                dist.broadcast(buffer, 0)
        self.state.metrics["loss"] = float(loss) / get_world_size()
        if not are_all_finite([loss, *self.network.state_dict().values()]):
            raise InputError(
                f"The loss or the weights are not finite in epoch {self.state.epoch}, which was not saved. "
                "Train into a new --output_dir with a lower --learning_rate, or with --amp false."
            )
