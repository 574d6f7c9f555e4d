"""Deciding whether a run compiles its training step and captures it in a CUDA graph."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import torch

from monai_ext.engines.forward_with_loss import Batch
from monai_ext.engines.gradient_step import PRE_BACKWARD_HANDLER_REASON, GradientStep
from monai_ext.engines.module_state import ModuleStateSnapshot
from monai_ext.runtime.device import can_compile
from monai_ext.runtime.distributed import get_world_size


class RunLength(NamedTuple):
    """A run's limits. It ends at whichever it reaches first."""

    step_count: int
    seconds: float


# The shortest runs that amortize compilation, which takes one minute for a GPU and several for a CPU.
MIN_COMPILED_RUN_LENGTHS = {"cuda": RunLength(5_000, 4 * 60), "cpu": RunLength(30_000, 60 * 60)}
MIN_CUDA_GRAPH_STEPS = 50


def _is_compilation_worthwhile(device: torch.device, run_length: RunLength) -> bool:
    minimum = MIN_COMPILED_RUN_LENGTHS.get(device.type)
    if minimum is None:
        return False
    return run_length.step_count >= minimum.step_count and run_length.seconds >= minimum.seconds and can_compile(device)


@dataclass
class FastPathOptions:
    """``FastTrainer``'s options ``compile`` and ``cuda_graph``. Each is ``True``, ``False`` or ``"auto"``."""

    compile: bool | str
    cuda_graph: bool | str

    def select_applicable(self, device: torch.device, run_length: RunLength) -> dict[str, bool | str]:
        """Return the options that are enabled, supported on ``device`` and, if ``"auto"``, worth their setup time."""
        options: dict[str, bool | str] = {}
        if self.compile and (self.compile != "auto" or _is_compilation_worthwhile(device, run_length)):
            options["compile"] = self.compile
        is_graph_supported = device.type == "cuda" and get_world_size() == 1
        is_graph_worthwhile = run_length.step_count >= MIN_CUDA_GRAPH_STEPS
        if self.cuda_graph and is_graph_supported and (self.cuda_graph != "auto" or is_graph_worthwhile):
            options["cuda_graph"] = self.cuda_graph
        return options


def configure_fast_path(
    step: GradientStep, options: FastPathOptions, run_length: RunLength, batch: Batch, has_pre_backward_handlers: bool
) -> None:
    """Enable the applicable ``options`` on ``step``, checked on ``batch``, or log why training stays eager."""
    selected_options = options.select_applicable(step.device, run_length)
    if not selected_options:
        return
    if has_pre_backward_handlers:
        step.fall_back_to_eager(PRE_BACKWARD_HANDLER_REASON)
        return
    if all(value == "auto" for value in selected_options.values()):
        unsupported_name = ModuleStateSnapshot(step.forward_with_loss, step.device).unsupported_name
        if unsupported_name:
            step.fall_back_to_eager(
                f"{unsupported_name} is not from PyTorch, MONAI or monai_ext. "
                f"If it depends only on its inputs and attributes, set {' and '.join(selected_options)} to true"
            )
            return
    step.forward_with_loss.network.train()
    step.enable_fast_path(
        batch, use_compile="compile" in selected_options, use_cuda_graph="cuda_graph" in selected_options
    )
