"""One-hot encoding that can be compiled, and captured in a CUDA graph."""

import torch
from torch import Tensor


def encode_one_hot(label: Tensor, class_count: int) -> Tensor:
    """Return class indices ``(B, 1, ...)`` as a boolean tensor ``(B, class_count, ...)``."""
    class_axis_shape = [1, class_count] + [1] * (label.dim() - 2)
    return label == torch.arange(class_count, device=label.device).view(class_axis_shape)
