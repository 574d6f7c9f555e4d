"""Computing a batch's gradients: eagerly, with compiled code, or by replaying a CUDA graph."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from enum import Enum
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from monai_ext.engines.fast_path_check import (
    StepResult,
    check_agreement,
    collect_step_result,
    perturb_batch,
    restore_module_state_on_exit,
)
from monai_ext.engines.forward_with_loss import Batch, EventListener, ForwardWithLoss, StepOutput
from monai_ext.engines.module_state import ModuleStateSnapshot
from monai_ext.runtime.console import get_logger
from monai_ext.runtime.cuda_graphs import (
    FastPathUnavailableError,
    capture_cuda_graph,
    describe_fast_path_failure,
    forbid_cuda_sync,
    use_side_stream,
)
from monai_ext.runtime.device import release_memory
from monai_ext.runtime.distributed import get_world_size

logger = get_logger(__name__)

ForwardFunction = Callable[..., StepOutput]

PRE_BACKWARD_HANDLER_REASON = "a handler runs between the forward and the backward pass"
CHECK_LOSS_SCALE = 1024.0  # a gradient scaler's initial scale is so high that its first steps overflow


class _SetupStage(Enum):
    """The stages of enabling the fast path, in order. A warning names a failed stage by its value."""

    EAGER_PASS = "the eager pass"
    SECOND_PASS = "a second pass"
    COMPILATION = "compilation"
    GRAPH_CAPTURE = "capturing a CUDA graph"


class _ForwardDispatcher(nn.Module):
    """Owns the parameters, so that one ``DistributedDataParallel`` wraps both the eager and the compiled function."""

    def __init__(self, forward_with_loss: ForwardWithLoss) -> None:
        super().__init__()
        self.forward_with_loss = forward_with_loss

    def forward(self, forward_function: ForwardFunction, *arguments: Any) -> StepOutput:
        return forward_function(*arguments)


def _get_batch_signature(batch: Batch) -> dict[str, tuple[torch.Size, torch.dtype]]:
    return {key: (tensor.shape, tensor.dtype) for key, tensor in batch.items()}


class GradientStep:
    """Computes a batch's gradients.

    It runs eagerly until ``enable_fast_path`` succeeds, and again once the Python state of ``forward_with_loss``
    changes. A batch whose shape differs from the first one's also runs eagerly.

    The CUDA graph contains the augmentation and the forward and backward passes. The caller steps the optimizer, so
    any optimizer, scheduler and gradient scaler works.
    """

    graph: torch.cuda.CUDAGraph | None
    forward_function: ForwardFunction
    _state_snapshot: ModuleStateSnapshot | None
    # A replay reads and writes the same tensors as the capture did.
    _static_batch: Batch
    _static_output: StepOutput
    _static_gradients: list[tuple[Tensor, Tensor | None]]

    def __init__(
        self, forward_with_loss: ForwardWithLoss, optimizer: torch.optim.Optimizer, device: torch.device
    ) -> None:
        self.forward_with_loss = forward_with_loss.to(device)
        self.optimizer = optimizer
        self.device = device
        self._dispatcher: nn.Module = _ForwardDispatcher(forward_with_loss)
        self._reset_to_eager()

    @property
    def is_accelerated(self) -> bool:
        """Whether the step is compiled, captured in a CUDA graph, or both."""
        return self._state_snapshot is not None

    @property
    def is_compiled(self) -> bool:
        return self.forward_function is not self.forward_with_loss

    def __call__(self, batch: Batch, listener: EventListener | None = None) -> StepOutput:
        """Compute the gradients and return the output. The next graph replay overwrites all of it except the loss."""
        self._fall_back_if_state_changed(listener)
        if get_world_size() > 1 and isinstance(self._dispatcher, _ForwardDispatcher):
            self._dispatcher = DistributedDataParallel(self._dispatcher, gradient_as_bucket_view=True)
        if not self.is_accelerated or _get_batch_signature(batch) != _get_batch_signature(self._static_batch):
            return self._run_forward_backward(self.forward_with_loss, batch, listener)
        if self.graph is not None:
            return self._replay_graph(self.graph, batch)
        return self._run_forward_backward(self.forward_function, batch)

    def enable_fast_path(self, batch: Batch, use_compile: bool, use_cuda_graph: bool) -> None:
        """Compile the step, capture it, or both. Keep the result only if it agrees with the eager step on ``batch``.

        The parameters, buffers and random generators are left unchanged.
        """
        if "loss_scale" in batch:
            batch = {**batch, "loss_scale": torch.full_like(batch["loss_scale"], CHECK_LOSS_SCALE)}
        self._static_batch = {key: tensor.clone() for key, tensor in batch.items()}
        self._setup_stage = _SetupStage.EAGER_PASS
        stream_context = use_side_stream(self.device) if use_cuda_graph else nullcontext()
        try:
            with restore_module_state_on_exit(self.forward_with_loss, self.device), stream_context:
                self._build_and_check_fast_path(batch, use_compile, use_cuda_graph)
        except Exception as error:
            if self._setup_stage is _SetupStage.EAGER_PASS:  # there is no fallback if the eager step fails
                raise
            failure_reason = describe_fast_path_failure(error, self._setup_stage.value)
        else:
            self._state_snapshot = ModuleStateSnapshot(self.forward_with_loss, self.device)
            return

        # Release memory outside the except block, where no traceback refers to the failed attempt's tensors.
        was_compiled = use_compile and self._setup_stage is not _SetupStage.SECOND_PASS
        if was_compiled and use_cuda_graph:
            logger.warning(f"Training without compiling, which is slower: {failure_reason}.")
            self.release_resources()
            self.enable_fast_path(batch, use_compile=False, use_cuda_graph=True)
        else:
            self.fall_back_to_eager(failure_reason)

    def fall_back_to_eager(self, reason: str) -> None:
        """Log a warning with ``reason``, and run all later steps eagerly."""
        logger.warning(f"Training eagerly, which is slower: {reason}.")
        self.release_resources()

    def release_resources(self) -> None:
        """Free the CUDA graph and the gradients."""
        self._reset_to_eager()
        release_memory(self.device)

    def _reset_to_eager(self) -> None:
        self.graph = None
        self.forward_function = self.forward_with_loss
        self._state_snapshot = None
        self._static_batch = {}
        self._static_output = {}
        self._static_gradients = []
        self._clear_gradients()

    def _clear_gradients(self) -> None:
        self.forward_with_loss.zero_grad()
        self.optimizer.zero_grad()

    def _list_parameters(self) -> list[Tensor]:
        """Return the parameters of the module and of the optimizer, without duplicates."""
        parameters: list[Tensor] = list(self.forward_with_loss.parameters())
        for group in self.optimizer.param_groups:
            parameters.extend(group["params"])
        return list(dict.fromkeys(parameters))

    def _run_forward_backward(
        self, forward_function: ForwardFunction, batch: Batch, listener: EventListener | None = None
    ) -> StepOutput:
        self._clear_gradients()
        output = self._dispatcher(forward_function, batch, listener)
        loss = output["loss"]
        scaled_loss = loss * batch["loss_scale"] if "loss_scale" in batch else loss
        scaled_loss.backward()
        return output | {"loss": loss.detach()}

    def _capture_graph(self, parameters: list[Tensor]) -> torch.cuda.CUDAGraph:
        self._clear_gradients()
        run_step = partial(self._run_forward_backward, self.forward_function, self._static_batch)
        graph, self._static_output = capture_cuda_graph(run_step, self.device)
        self._static_gradients = [(parameter, parameter.grad) for parameter in parameters]
        return graph

    def _replay_graph(self, graph: torch.cuda.CUDAGraph, batch: Batch) -> StepOutput:
        for key, tensor in batch.items():
            self._static_batch[key].copy_(tensor)
        graph.replay()
        for parameter, gradient in self._static_gradients:
            if parameter.grad is not gradient:
                parameter.grad = gradient
        return self._static_output | {"loss": self._static_output["loss"].clone()}

    def _compute_eager_result(self, batch: Batch, parameters: list[Tensor]) -> StepResult:
        output = self._run_forward_backward(self.forward_with_loss, batch)
        return collect_step_result(output, parameters)

    def _build_and_check_fast_path(self, batch: Batch, use_compile: bool, use_cuda_graph: bool) -> None:
        """Run the stages of ``_SetupStage``, and record the current one for the caller's error handling."""
        parameters = self._list_parameters()
        make_sync_context: Any = forbid_cuda_sync if use_cuda_graph else nullcontext
        eager_result = self._compute_eager_result(self._static_batch, parameters)
        state_snapshot = ModuleStateSnapshot(self.forward_with_loss, self.device)

        self._setup_stage = _SetupStage.SECOND_PASS
        with make_sync_context():
            perturbed_batch = perturb_batch(self._static_batch, self.forward_with_loss.autocast_dtype)
            perturbed_result = self._compute_eager_result(perturbed_batch, parameters)
        changed_name = state_snapshot.find_change()
        if changed_name:
            raise FastPathUnavailableError(f"{changed_name} changes at every step")

        if use_compile:
            self._setup_stage = _SetupStage.COMPILATION
            self.forward_function = torch.compile(self.forward_with_loss, dynamic=False)
            self._run_forward_backward(self.forward_function, self._static_batch)  # compiles, and may synchronize
            with make_sync_context():
                output = self._run_forward_backward(self.forward_function, self._static_batch)
        if use_cuda_graph:
            self._setup_stage = _SetupStage.GRAPH_CAPTURE
            self.graph = self._capture_graph(parameters)
            output = self._replay_graph(self.graph, batch)
        check_agreement(collect_step_result(output, parameters), eager_result, perturbed_result)

    def _fall_back_if_state_changed(self, listener: EventListener | None) -> None:
        """Set the network to training mode, and fall back to eager if the fast path would ignore a change."""
        if self._state_snapshot is None:
            self.forward_with_loss.network.train()  # as MONAI does at every step
            return
        if self._state_snapshot.find_change():
            # train() is too slow to call at every fast step, but a leftover eval mode may be the only change.
            self.forward_with_loss.network.train()
            changed_name = self._state_snapshot.find_change()
            if changed_name:
                self.fall_back_to_eager(f"{changed_name} has changed")
                return
        if listener:
            self.fall_back_to_eager(PRE_BACKWARD_HANDLER_REASON)
