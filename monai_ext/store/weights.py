"""Moving weights between files and networks."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from monai_ext.networks.weight_keys import migrate_weight_keys
from monai_ext.runtime.console import get_logger
from monai_ext.runtime.errors import raise_input_errors

logger = get_logger(__name__)

MAX_LISTED_MISMATCH_COUNT = 8


def _find_mismatches(network: nn.Module, weights: Mapping[str, Tensor]) -> dict[str, str]:
    """Return a description of the mismatch for each key in which ``weights`` and ``network`` differ."""
    network_weights = network.state_dict()
    mismatches = {key: "missing from the file" for key in network_weights if key not in weights}
    for key, tensor in weights.items():
        if key not in network_weights:
            mismatches[key] = "not in the network"
        elif tensor.shape != network_weights[key].shape:
            mismatches[key] = f"{list(tensor.shape)} in the file, {list(network_weights[key].shape)} in the network"
    return mismatches


def _format_mismatches(mismatches: Mapping[str, str]) -> list[str]:
    lines = [f"{key}: {description}" for key, description in mismatches.items()]
    omitted_count = len(lines) - MAX_LISTED_MISMATCH_COUNT
    if omitted_count > 0:
        return [*lines[:MAX_LISTED_MISMATCH_COUNT], f"and {omitted_count} more"]
    return lines


def load_weights_strict(network: nn.Module, weights: Mapping[str, Tensor], path: Path) -> None:
    """Load ``weights``, which were read from ``path``.

    Raises:
        InputError: if any key or shape differs from the network's.
    """
    weights = migrate_weight_keys(weights, network)
    mismatches = _find_mismatches(network, weights)
    raise_input_errors(_format_mismatches(mismatches), f"The weights in {path} do not fit the network:")
    network.load_state_dict(weights)


def load_weights_for_finetuning(network: nn.Module, weights: Mapping[str, Tensor], path: Path) -> None:
    """Load the ``weights`` whose keys and shapes match the network's, and log the others.

    Raises:
        InputError: unless more than half of the network's kernels match.
    """
    weights = migrate_weight_keys(weights, network)
    mismatches = _find_mismatches(network, weights)
    matching_weights = {key: tensor for key, tensor in weights.items() if key not in mismatches}
    kernel_keys = [key for key, tensor in network.state_dict().items() if tensor.dim() > 1]
    matching_kernel_count = sum(key in matching_weights for key in kernel_keys)
    if 2 * matching_kernel_count <= len(kernel_keys):
        heading = f"Most of {path} does not fit this network. Use its bundle, network_def and any --preset:"
        raise_input_errors(_format_mismatches(mismatches), heading)
    network.load_state_dict(matching_weights, strict=False)
    lines = [f"Starting from {path}."]
    lines += [f"  - not loaded: {key} ({description})" for key, description in mismatches.items()]
    logger.info("\n".join(lines))


def copy_weights_to_cpu(network: nn.Module) -> dict[str, Tensor]:
    """Return a contiguous copy of the network's state dictionary on the CPU."""
    return {
        key: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for key, tensor in network.state_dict().items()
    }
