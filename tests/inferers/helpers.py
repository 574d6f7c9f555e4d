import torch

from monai_ext.task import Task


def make_softmax_task(spatial_dims, context=0):
    return Task("ct", ["ct"], ["a", "b", "c"], softmax=True, spatial_dims=spatial_dims, context=context)


def make_convolution(task):
    """Return a frozen one-layer network for ``task``, which accepts any input size."""
    layer_class = torch.nn.Conv2d if task.spatial_dims == 2 else torch.nn.Conv3d
    network = layer_class(task.in_channels, task.out_channels, 3, padding=1)
    network.divisor = 1
    return network.requires_grad_(False)


def record_input_shapes(network):
    """Return a list to which the input's shape is appended at each call of ``network``."""
    input_shapes = []
    network.register_forward_pre_hook(lambda _, inputs: input_shapes.append(inputs[0].shape))
    return input_shapes
