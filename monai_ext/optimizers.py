"""The default optimizer: Muon for convolution kernels and matrices, and AdamW for the other parameters."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from monai_ext.networks.pretrained import PretrainedEncoder
from monai_ext.runtime.console import get_logger
from monai_ext.runtime.cuda_graphs import (
    capture_cuda_graph,
    describe_fast_path_failure,
    make_multi_stream_runner,
    use_side_stream,
)
from monai_ext.runtime.device import get_amp_dtype
from monai_ext.runtime.private_apis import (
    ConvolutionBase,
    disable_fused_amp_scaling,
    foreach_add_,
    foreach_copy_,
    foreach_mul_,
)

__all__ = ["ConvMuon"]

logger = get_logger(__name__)

ParameterGroup = dict[str, Any]

NEWTON_SCHULZ_ITERATION_COUNT = 5
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)  # of x, x ** 3 and x ** 5
NORM_EPSILON = 1e-7
ADAMW_UPDATE_RMS = 0.2
ADAMW_BETA2 = 0.99
MIN_MUON_CHANNELS = 8  # a weight with fewer input or output channels is updated by AdamW


def _compute_newton_schulz_factor(gram: Tensor) -> Tensor:
    """Return the matrices that one Newton-Schulz iteration multiplies by, given the Gram matrices."""
    linear_coefficient, cubic_coefficient, quintic_coefficient = NEWTON_SCHULZ_COEFFICIENTS
    factor = torch.baddbmm(gram, gram, gram, beta=cubic_coefficient, alpha=quintic_coefficient)
    factor.diagonal(dim1=1, dim2=2).add_(linear_coefficient)
    return factor


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Return ``matrices`` ``(N, rows, columns)`` with singular values near one, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize_matrices(matrices.mT).mT
    estimate = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + NORM_EPSILON)
    if estimate.is_cuda or torch.get_float32_matmul_precision() != "highest":
        if get_amp_dtype(estimate.device) == torch.bfloat16:
            estimate = estimate.bfloat16()
        for _ in range(NEWTON_SCHULZ_ITERATION_COUNT):
            factor = _compute_newton_schulz_factor(torch.bmm(estimate, estimate.mT))
            estimate = torch.bmm(factor, estimate)
        return estimate.to(matrices.dtype)

    # In full precision, the iteration can run on the smaller Gram matrices, with under half the arithmetic.
    gram = torch.bmm(estimate, estimate.mT)
    factor = _compute_newton_schulz_factor(gram)
    factor_product = factor
    for _ in range(NEWTON_SCHULZ_ITERATION_COUNT - 1):
        gram = torch.bmm(torch.bmm(factor, gram), factor)
        factor = _compute_newton_schulz_factor(gram)
        factor_product = torch.bmm(factor, factor_product)
    return torch.bmm(factor_product, estimate)


@dataclass(eq=False)
class _WeightStack:
    """Weights of one shape and one parameter group, which Muon updates as one batch of matrices."""

    weights: list[Any]
    group: ParameterGroup
    momentum: Tensor  # (matrices, rows, columns), with one matrix per convolution group of each weight

    def apply_update(self, gradients: list[Tensor], learning_rate: float | Tensor) -> None:
        out_channels, in_channels, *kernel_shape = self.weights[0].shape
        beta = self.group["betas"][0]
        channels_last_gradients = [gradient.movedim(1, -1) for gradient in gradients]  # their order in memory
        matrices = torch.stack(channels_last_gradients).reshape(self.momentum.shape)
        self.momentum.lerp_(matrices, 1 - beta)
        nesterov_gradients = matrices.lerp_(self.momentum, beta)
        updates = orthogonalize_matrices(nesterov_gradients)
        updates *= learning_rate * (-ADAMW_UPDATE_RMS * max(updates.shape[1:]) ** 0.5)
        weight_updates = updates.reshape(-1, out_channels, *kernel_shape, in_channels).movedim(-1, 2)
        foreach_mul_(self.weights, 1 - learning_rate * self.group["weight_decay"])
        foreach_add_(self.weights, weight_updates.unbind(0))


class _CudaGraphReplayer:
    """Runs Muon's many small kernels as one CUDA graph, with the stacks on parallel streams.

    The first step warms up the streams, and the second is captured. The graph is not replayed while anything but the
    learning rates differs from the first step.
    """

    def __init__(self) -> None:
        self.graph: torch.cuda.CUDAGraph | None = None
        self._has_attempted_capture = False
        self._signature: list[Any] = []

    def _prepare_updates(self, stacks: list[_WeightStack], device: torch.device) -> None:
        """Allocate the static inputs of the graph, and bind each stack's update to them."""
        self._groups = {id(stack.group): stack.group for stack in stacks}
        self._learning_rates = {group_id: torch.zeros((), device=device) for group_id in self._groups}
        self._gradients: list[Tensor] = []
        updates = []
        for stack in stacks:
            gradients = [torch.empty_like(weight) for weight in stack.weights]
            self._gradients += gradients
            updates.append(partial(stack.apply_update, gradients, self._learning_rates[id(stack.group)]))
        self._run_updates = make_multi_stream_runner(updates, device)

    def _capture_graph(self, device: torch.device) -> None:
        self._has_attempted_capture = True
        try:
            with use_side_stream(device):
                self.graph, _ = capture_cuda_graph(self._run_updates, device)
        except Exception as error:
            reason = describe_fast_path_failure(error, "capturing a CUDA graph")
            logger.warning(f"ConvMuon steps eagerly, which is slower: {reason}.")

    def try_update(self, stacks: list[_WeightStack]) -> bool:
        """Update ``stacks`` and return true, or return false if the caller must update them eagerly."""
        if not stacks or not stacks[0].weights[0].is_cuda:
            return False
        weights = []
        signature: list[Any] = []
        for stack in stacks:
            weights += stack.weights
            signature.append((stack, stack.group["betas"][0], stack.group["weight_decay"]))
        signature += [weight.data_ptr() for weight in weights]

        device = weights[0].device
        if not self._signature and all(weight.device == device for weight in weights):
            self._signature = signature
            self._prepare_updates(stacks, device)
        elif signature != self._signature:
            return False
        elif not self._has_attempted_capture:
            self._capture_graph(device)

        foreach_copy_(self._gradients, [weight.grad for weight in weights])
        for group_id, group in self._groups.items():
            self._learning_rates[group_id].fill_(group["lr"])
        if self.graph is None:
            self._run_updates()
        else:
            self.graph.replay()
        return True


def _make_parameter_groups(network: nn.Module, encoder_lr: float) -> list[ParameterGroup]:
    """Return a group of the parameters outside any ``PretrainedEncoder``, and one of those inside, if there are any."""
    pretrained_parameters: set[nn.Parameter] = set()
    for module in network.modules():
        if isinstance(module, PretrainedEncoder):
            pretrained_parameters.update(module.parameters())
    main_parameters = [parameter for parameter in network.parameters() if parameter not in pretrained_parameters]
    encoder_parameters = [parameter for parameter in network.parameters() if parameter in pretrained_parameters]
    groups: list[ParameterGroup] = [{"params": main_parameters}]
    if encoder_parameters:
        groups.append({"params": encoder_parameters, "lr": encoder_lr, "pretrained": True})
    return groups


class ConvMuon(torch.optim.AdamW):
    """Muon (Jordan et al., 2024) for convolution kernels and matrices, and AdamW for the small parameters.

    ``torch.optim.Muon`` accepts only two-dimensional parameters, so it cannot train a convolutional network.
    Muon's updates are scaled to the size of AdamW's, so that one learning rate and one weight decay serve both.

    Args:
        network: preferably the module: each group of a grouped convolution is then orthogonalized separately, and a
            pretrained encoder gets its own parameter group. Parameters or parameter groups are accepted too, as by
            any torch optimizer. Each of their kernels is one matrix.
        lr: the learning rate.
        weight_decay: the decoupled weight decay.
        momentum: Muon's momentum, and AdamW's first beta. A parameter group may override it.
        encoder_lr: the learning rate of a pretrained encoder in the module ``network``. Its group has
            ``"pretrained": True``, which selects AdamW for all its parameters: on a CPU, orthogonalizing its large
            matrices would take longer than the rest of the step.
        params: parameters or parameter groups in place of ``network``, under the keyword that torch's optimizers use.

    Raises:
        ValueError: unless exactly one of ``network`` and ``params`` is set, or if there are no parameters.
    """

    def __init__(
        self,
        network: nn.Module | Iterable[Any] | None = None,
        lr: float = 0.005,
        weight_decay: float = 0.05,
        momentum: float = 0.9,
        encoder_lr: float = 0.0005,
        *,
        params: Iterable[Any] | None = None,
    ) -> None:
        if (network is None) == (params is None):
            raise ValueError("ConvMuon needs exactly one of network and params.")
        parameters: Any = params if network is None else network
        self._conv_group_counts: dict[Tensor, int] = {}
        if isinstance(network, nn.Module):
            if not list(network.parameters()):
                raise ValueError(f"network ({type(network).__name__}) has no parameters to optimize.")
            parameters = _make_parameter_groups(network, encoder_lr)
            convs = [layer for layer in network.modules() if isinstance(layer, ConvolutionBase)]
            self._conv_group_counts = {conv.weight: conv.groups for conv in convs}
        super().__init__(parameters, lr=lr, betas=(momentum, ADAMW_BETA2), weight_decay=weight_decay, fused=True)
        disable_fused_amp_scaling(self)  # Muon's update neither unscales gradients nor skips overflows
        self._stacks: dict[tuple[int, ...], _WeightStack] = {}
        self.release_cuda_graph()

    def add_param_group(self, param_group: ParameterGroup) -> None:
        """Add a parameter group. Its ``momentum``, if any, is stored as the first of its ``betas``."""
        if "momentum" in param_group:
            param_group["betas"] = (param_group.pop("momentum"), ADAMW_BETA2)
        super().add_param_group(param_group)

    def release_cuda_graph(self) -> None:
        """Free the CUDA graph. Later steps capture a new one."""
        self._replayer = _CudaGraphReplayer()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_conv_group_counts": self._conv_group_counts}

    def __setstate__(self, state: dict[str, Any]) -> None:
        torch.optim.Optimizer.__setstate__(self, state)  # AdamW's method expects AdamW's state for every parameter
        self._stacks = {}  # the stacks and the graph refer to the previous momentum
        self.release_cuda_graph()

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient.

        Args:
            closure: a function that computes the gradients and returns the loss. It is called once, first.

        Returns:
            The closure's loss, or ``None`` without a closure.
        """
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()

        stacks = self._collect_stacks()
        if not self._replayer.try_update(stacks):
            for stack in stacks:
                stack.apply_update([weight.grad for weight in stack.weights], stack.group["lr"])

        muon_gradients = []
        for stack in stacks:
            for weight in stack.weights:
                muon_gradients.append((weight, weight.grad))
                weight.grad = None  # so that AdamW skips it
        super().step()
        for weight, gradient in muon_gradients:
            weight.grad = gradient
        return loss

    def _collect_stacks(self) -> list[_WeightStack]:
        """Return the weights that Muon updates in this step. A stack is reused until its set of weights changes."""
        stacks = {}
        for group in self.param_groups:
            if group.get("pretrained"):
                continue
            weights_by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None and weight.dim() > 1 and min(weight.shape[:2]) >= MIN_MUON_CHANNELS:
                    weights_by_shape[weight.shape, self._conv_group_counts.get(weight, 1)].append(weight)
            for weights in weights_by_shape.values():
                key = (id(group), *map(id, weights))
                is_reusable = key in self._stacks and weights[0] in self.state  # the caller may have cleared the state
                stacks[key] = self._stacks[key] if is_reusable else self._make_stack(weights, group)
        self._stacks = stacks
        return list(stacks.values())

    def _make_stack(self, weights: list[Any], group: ParameterGroup) -> _WeightStack:
        """Copy the momentum of ``weights`` into one tensor, and replace each weight's state by a view of it."""
        first_weight = weights[0]
        conv_group_count = self._conv_group_counts.get(first_weight, 1)
        row_count = first_weight.shape[0] // conv_group_count
        momentum = first_weight.new_zeros(len(weights) * conv_group_count, row_count, first_weight[0].numel())
        for weight, view in zip(weights, momentum.split(conv_group_count)):
            stored_momentum = self.state[weight].get("momentum")
            if stored_momentum is not None:
                # Checkpoints of 0.2.0 and earlier store the momentum of a whole stack with its first weight.
                destination = view if stored_momentum.numel() == view.numel() else momentum
                if stored_momentum.numel() == destination.numel():
                    destination.copy_(stored_momentum.reshape(destination.shape))
            self.state[weight]["momentum"] = view
        return _WeightStack(weights, group, momentum)
