"""Comparing a compiled or captured training step with the eager step, without side effects."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from monai_ext.engines.forward_with_loss import Batch, StepOutput
from monai_ext.runtime.cuda_graphs import FastPathUnavailableError
from monai_ext.runtime.private_apis import get_buffer_registry, tree_leaves
from monai_ext.runtime.seeds import preserve_rng_state

RELATIVE_TOLERANCE = 0.05
NOISE_TOLERANCE_FACTOR = 3
NORM_EPSILON = 1e-12


class StepResult(NamedTuple):
    """The quantities that are compared between two steps, each as one float32 vector."""

    prediction: Tensor
    loss: Tensor
    gradient: Tensor


@contextmanager
def restore_module_state_on_exit(module: nn.Module, device: torch.device) -> Iterator[None]:
    """Restore, on exit, the parameters and buffers of ``module`` and the state of the random generators."""
    tensors = [*module.parameters(), *module.buffers()]
    saved_values = [tensor.detach().clone() for tensor in tensors]
    saved_registries = [(layer, dict(get_buffer_registry(layer))) for layer in module.modules()]
    try:
        with preserve_rng_state(device):
            yield
    except Exception:
        # Rebind buffers only after a failure: an accepted graph reads the buffers with which it was captured.
        for layer, saved_registry in saved_registries:
            get_buffer_registry(layer).update(saved_registry)
        raise
    finally:
        for tensor, saved_value in zip(tensors, saved_values):
            tensor.data.copy_(saved_value)


def perturb_batch(batch: Batch, dtype: torch.dtype | None) -> Batch:
    """Return ``batch`` with noise in the image's last bit at ``dtype``, which changes all later rounding errors."""
    image = batch["image"].float()
    epsilon = torch.finfo(dtype or torch.float16).eps  # a GPU's float32 convolutions (TF32) have float16's mantissa
    return {**batch, "image": image * (1 + epsilon * torch.randn_like(image))}


def _concatenate_tensors(values: Iterable[Any]) -> Tensor:
    return torch.cat([value.flatten().float() for value in values if isinstance(value, Tensor)])


def collect_step_result(output: StepOutput, parameters: Iterable[Tensor]) -> StepResult:
    """Copy a step's ``output`` and the gradients of ``parameters``. A missing gradient counts as zero."""
    gradients = [torch.zeros_like(parameter) if parameter.grad is None else parameter.grad for parameter in parameters]
    return StepResult(
        prediction=_concatenate_tensors(tree_leaves(output["pred"])),
        loss=_concatenate_tensors([output["loss"]]),
        gradient=_concatenate_tensors(gradients),
    )


def _compute_relative_errors(result: StepResult, reference: StepResult) -> dict[str, float]:
    """Return each field's distance relative to the smaller norm, so that a vanished gradient has a large error."""
    errors = {}
    for name, actual, expected in zip(StepResult._fields, result, reference):
        smaller_norm = torch.minimum(actual.norm(), expected.norm()) + NORM_EPSILON
        errors[name] = float((actual - expected).norm() / smaller_norm)
    return errors


def check_agreement(fast_result: StepResult, eager_result: StepResult, perturbed_result: StepResult) -> None:
    """Raise ``FastPathUnavailableError`` if ``fast_result`` differs from ``eager_result`` by more than noise.

    ``perturbed_result`` is that of a second eager step. Its difference measures the noise of rounding and dropout.
    """
    noise_levels = _compute_relative_errors(perturbed_result, eager_result)
    # Two scalar losses can be close by chance, so their difference alone can underestimate the noise.
    noise_levels["loss"] = max(noise_levels["loss"], noise_levels["prediction"])
    for name, error in _compute_relative_errors(fast_result, eager_result).items():
        if not math.isfinite(noise_levels[name]):
            continue
        if not math.isfinite(error):
            raise FastPathUnavailableError(f"the fast step's {name} is not finite")
        if error > RELATIVE_TOLERANCE + NOISE_TOLERANCE_FACTOR * noise_levels[name]:
            raise FastPathUnavailableError(f"the fast step's {name} differs from the eager step's")
