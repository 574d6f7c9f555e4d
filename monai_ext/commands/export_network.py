"""Exporting a network to TorchScript and to ONNX, without any path of the exporting machine."""

from __future__ import annotations

import io
import json
import logging
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import torch
from monai.data import save_net_with_metadata
from torch import Tensor, nn

from monai_ext.networks.base import SegmentationNet
from monai_ext.protocols import SelfPaddingNetwork
from monai_ext.runtime.errors import InputError
from monai_ext.task import Task

_DEFAULT_DIVISOR = 32
_EXAMPLE_BATCH_SIZE = 2  # torch.export treats a size of 1 as a constant
_EXAMPLE_SHAPES = {2: (150, 170), 3: (70, 74, 66)}  # by spatial_dims


@runtime_checkable
class PaddingInferer(Protocol):
    """An inferer that pads each axis of the network's input to a multiple of ``divisor``."""

    divisor: int


class PaddedNetwork(SegmentationNet):
    """Wraps ``network`` to accept any input size, by padding each axis to a multiple of ``divisor``."""

    def __init__(self, network: nn.Module, task: Task, divisor: int) -> None:
        super().__init__(task.spatial_dims, task.in_channels, [divisor] * task.spatial_dims)
        self.network = network

    def compute_logits(self, x: Tensor) -> list[Tensor]:
        return [self.network(x)]


def ensure_self_padding(network: nn.Module, task: Task, inferer: object) -> nn.Module:
    """Return ``network`` if it accepts any input size, or else a wrapper that pads as ``inferer`` does."""
    if isinstance(network, SelfPaddingNetwork):
        return network
    divisor = inferer.divisor if isinstance(inferer, PaddingInferer) else _DEFAULT_DIVISOR
    return PaddedNetwork(network, task, divisor).eval()


def write_torchscript(
    path: Path, network: nn.Module, metadata: Mapping[str, Any], inference_config: Mapping[str, Any]
) -> None:
    """Write ``model.ts``. This is the package's only use of TorchScript, which torch 2.16 does not have."""
    buffer = io.BytesIO()
    extra_files = {"inference.json": json.dumps(inference_config).encode()}
    save_net_with_metadata(torch.jit.script(network), buffer, meta_values=metadata, more_extra_files=extra_files)
    with zipfile.ZipFile(buffer) as source_archive, zipfile.ZipFile(path, "w") as target_archive:
        for member_name in source_archive.namelist():
            if not member_name.endswith(".debug_pkl"):  # these contain the paths of the source files
                target_archive.writestr(member_name, source_archive.read(member_name))


def require_onnx() -> None:
    """Raise ``InputError`` unless the packages of the ONNX exporter are installed."""
    try:
        import onnxscript  # noqa: F401
    except ImportError as error:
        raise InputError("Export needs two more packages: pip install onnx onnxscript") from error


def write_onnx(path: Path, network: nn.Module, task: Task) -> None:
    """Write ``model.onnx``, with a dynamic batch size and dynamic spatial sizes."""
    spatial_axes = range(2, 2 + task.spatial_dims)
    dynamic_axes = dict.fromkeys((0, *spatial_axes), torch.export.Dim.DYNAMIC)
    example_batch = torch.rand(_EXAMPLE_BATCH_SIZE, task.in_channels, *_EXAMPLE_SHAPES[task.spatial_dims])
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            network,
            (example_batch,),
            input_names=["image"],
            output_names=["logits"],
            dynamo=True,
            dynamic_shapes=(dynamic_axes,),
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():  # this includes the subgraphs of If nodes
        node.metadata_props.clear()  # they contain stack traces
    program.save(path, external_data=False)
