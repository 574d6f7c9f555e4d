"""Estimating GPU memory without a GPU. This needs the CUDA build of torch, for CUDA's autocast rules."""

import weakref
from contextlib import contextmanager, suppress
from unittest.mock import Mock, patch

import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from monai_ext.runtime.device import convert_to_channels_last, make_autocast_context
from monai_ext.runtime.private_apis import tree_leaves, tree_map_only

CUDA_DEVICE = torch.device("cuda:0")
WEIGHT_COPY_COUNT = 6  # the weights, the gradients, two moments, and the input and output of ConvMuon's graph


@contextmanager
def mock_cuda_device():
    """Create fake tensors, which have no storage, on a mocked GPU with bfloat16."""
    cuda_functions = {
        "is_available": lambda: True,
        "is_bf16_supported": lambda *args, **kwargs: True,
        "get_device_capability": lambda *args: (8, 0),
    }
    with FakeTensorMode(allow_non_fake_inputs=True), patch.multiple(torch.cuda, **cuda_functions):
        yield


class PeakMemoryTracker(TorchDispatchMode):
    """Records in ``peak_bytes`` the largest total size of the live tensors that were created in this mode."""

    def __init__(self):
        super().__init__()
        self.live_storage_bytes = weakref.WeakKeyDictionary()
        self.peak_bytes = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        for output in tree_leaves(result):
            if isinstance(output, torch.Tensor):
                storage = output.untyped_storage()
                self.live_storage_bytes[storage] = storage.nbytes()
        self.peak_bytes = max(self.peak_bytes, sum(self.live_storage_bytes.values()))
        return result


def _make_gpu_function(module):
    """Return a function that calls ``module`` with placeholders on the GPU for its parameters and buffers."""
    placeholders = {
        name: torch.empty(tensor.shape, dtype=tensor.dtype, device=CUDA_DEVICE, requires_grad=tensor.requires_grad)
        for name, tensor in (*module.named_parameters(), *module.named_buffers())
    }
    return lambda *inputs: torch.func.functional_call(module, placeholders, inputs)


def _compute_float32_output(call_network, input_shape):
    with make_autocast_context(CUDA_DEVICE, torch.bfloat16):
        output = call_network(convert_to_channels_last(torch.empty(input_shape, device=CUDA_DEVICE)))
    return tree_map_only(torch.Tensor, torch.Tensor.float, output)


def estimate_peak_gpu_bytes(network, criterion, training_shape, inference_shape):
    """Return the bytes of the weights, the optimizer, a training step and, since its graph persists, inference too."""
    with mock_cuda_device():
        call_network = _make_gpu_function(network)
        call_criterion = _make_gpu_function(criterion)
        network.train()
        with PeakMemoryTracker() as training_tracker:
            output = _compute_float32_output(call_network, training_shape)
            call_criterion(output, torch.empty_like(tree_leaves(output)[0]))
        network.eval()
        with PeakMemoryTracker() as inference_tracker, torch.no_grad():
            _compute_float32_output(call_network, inference_shape)
    weight_bytes = sum(parameter.nbytes for parameter in network.parameters())
    return WEIGHT_COPY_COUNT * weight_bytes + training_tracker.peak_bytes + inference_tracker.peak_bytes


def get_first_batch_shape(inferer, input_shape):
    """Return the shape that ``inferer`` first passes to a network on a GPU, for ``input_shape`` ``(B, C, X, Y, Z)``."""
    network_mock = Mock(spec=["__call__"], side_effect=InterruptedError)
    gpu_voxel_count = inferer.get_max_batch_voxel_count(CUDA_DEVICE)
    with patch.object(inferer, "get_max_batch_voxel_count", return_value=gpu_voxel_count), suppress(InterruptedError):
        inferer(torch.zeros(()).expand(input_shape), network_mock)
    (batch,) = network_mock.call_args.args
    return tuple(batch.shape)
