"""The fraction of the device's arithmetic throughput and memory bandwidth that a training step uses."""

from typing import NamedTuple

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.environment import AMP_DTYPE, DEVICE, HAS_CUDA
from benchmarks.timing import TableRow, measure_median_seconds
from monai_ext.runtime.private_apis import ConvolutionBase

COMPUTE_DTYPE = AMP_DTYPE or torch.float32
FORWARD_EQUIVALENTS_PER_STEP = 3  # a backward pass costs about two forward passes
MATRIX_SIZE = 8192 if HAS_CUDA else 2048
COPY_ELEMENT_COUNT = 2**26
REPEAT_COUNT = 5


class StepCost(NamedTuple):
    """A step's floating-point operations, and the bytes of its convolutions' inputs and outputs."""

    flop_count: int
    byte_count: int


def count_step_cost(network, batch):
    """Return the cost of a training step on ``batch``. This adds hooks to ``network``."""
    element_counts = []

    def record_element_count(layer, inputs, output):
        element_counts.append(inputs[0].numel() + output.numel())

    for layer in network.modules():
        if isinstance(layer, ConvolutionBase):
            layer.register_forward_hook(record_element_count)
    with FlopCounterMode(display=False) as flop_counter:
        network(batch)
    return StepCost(
        flop_count=FORWARD_EQUIVALENTS_PER_STEP * flop_counter.get_total_flops(),
        byte_count=FORWARD_EQUIVALENTS_PER_STEP * sum(element_counts) * COMPUTE_DTYPE.itemsize,
    )


def measure_min_seconds(function):
    return min(measure_median_seconds(function) for _ in range(REPEAT_COUNT))


def measure_peak_flops():
    """Return the operations per second of a large matrix product."""
    matrix = torch.rand(MATRIX_SIZE, MATRIX_SIZE, device=DEVICE, dtype=COMPUTE_DTYPE)
    return 2 * MATRIX_SIZE**3 / measure_min_seconds(lambda: matrix @ matrix)


def measure_peak_bandwidth():
    """Return the bytes per second that a large copy reads and writes."""
    source, destination = torch.ones(2, COPY_ELEMENT_COUNT, device=DEVICE)
    return 2 * source.nbytes / measure_min_seconds(lambda: destination.copy_(source))


def format_utilization_row(description, baseline_name, peak_rate, step_rate):
    ratio = f"{step_rate / peak_rate:.0%}"
    return TableRow(description, baseline_name, f"{peak_rate / 1e9:,.0f}", f"{step_rate / 1e9:,.0f}", ratio)


def measure_utilization_rows(network, batch, step_seconds):
    step_cost = count_step_cost(network, batch)
    step_flops = step_cost.flop_count / step_seconds
    step_bandwidth = step_cost.byte_count / step_seconds
    return [
        format_utilization_row("GFLOP/s in that step", "A large matrix product", measure_peak_flops(), step_flops),
        format_utilization_row(
            "GB/s through its convolutions", "A large copy", measure_peak_bandwidth(), step_bandwidth
        ),
    ]
