"""Helpers for the tests that need CUDA. ``tests/test_emulator.py`` also runs those under the emulator."""

from contextlib import nullcontext
from unittest.mock import patch

import pytest
import torch
from ignite.engine import Events

from monai_ext.runtime.device import MIN_BFLOAT16_COMPUTE_CAPABILITY
from tests.trainer_helpers import record_after_each_step

REAL_GPU_SKIP_REASON = "needs a real GPU"
HALF_PRECISION_DTYPES = [torch.bfloat16, torch.float16]
TOLERANCES = {"atol": 0.002, "rtol": 0.01}

requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU, or the emulator")
requires_real_gpu = pytest.mark.skipif(hasattr(torch.cuda, "emulated"), reason=REAL_GPU_SKIP_REASON)


def force_amp_dtype(dtype):
    """Return a context in which mixed precision uses ``dtype``. Skip the test if the GPU does not support it."""
    if dtype == torch.float16:
        return patch("monai_ext.runtime.device.MIN_BFLOAT16_COMPUTE_CAPABILITY", 99)
    major_capability, _ = torch.cuda.get_device_capability()
    if major_capability < MIN_BFLOAT16_COMPUTE_CAPABILITY:
        pytest.skip("this GPU has no bfloat16")
    return nullcontext()


def record_graph_use(trainer):
    """Return a list to which ``trainer`` appends, after each step, whether it has a CUDA graph."""
    return record_after_each_step(trainer, lambda: trainer.gradient_step.graph is not None)


class DisableLossHandler:
    """Sets both weights of a ``DiceCELoss`` to zero after the first epoch."""

    def attach(self, engine):
        engine.add_event_handler(Events.EPOCH_STARTED(once=2), self.disable_loss)

    def disable_loss(self, engine):
        engine.loss_function.lambda_ce = 0
        engine.loss_function.lambda_dice = 0
