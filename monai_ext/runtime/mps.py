"""Detecting whether torch implements the operations of 2D and 3D training on Apple's GPU."""

from __future__ import annotations

from functools import cache

import torch
import torch.nn.functional as F
from monai.networks.layers import Conv, Norm, Pool
from torch import nn

MPS = torch.device("mps")


def _run_training_operations(device: torch.device, spatial_dims: int) -> None:
    """Run the resampling of augmentation, and each kind of layer forward and backward, on a tiny input."""
    spatial_shape = [4] * spatial_dims
    image = torch.ones(2, 2, *spatial_shape, device=device)
    grid = torch.zeros(2, *spatial_shape, spatial_dims, device=device)
    for mode in ("bilinear", "nearest"):
        F.grid_sample(image, grid, mode=mode, align_corners=False)
    with torch.random.fork_rng([]):
        layers = nn.Sequential(
            Conv[Conv.CONV, spatial_dims](2, 2, 3, padding=1, groups=2),
            Norm[Norm.BATCH, spatial_dims](2),
            Pool[Pool.MAX, spatial_dims](2),
            Conv[Conv.CONVTRANS, spatial_dims](2, 2, 2, stride=2),
            Pool[Pool.AVG, spatial_dims](2),
            nn.Upsample(scale_factor=2, mode="bilinear" if spatial_dims == 2 else "trilinear", align_corners=True),
            nn.Upsample(scale_factor=2, mode="nearest"),
        )
    layers.to(device)(image).sum().backward()


@cache
def has_mps_kernels(spatial_dims: int) -> bool:
    """Return whether a network with ``spatial_dims`` axes can train on ``mps``.

    Support depends on the versions of both torch and macOS, so the operations are run instead of looked up.
    """
    try:
        with torch.inference_mode(False), torch.enable_grad():
            _run_training_operations(MPS, spatial_dims)
    except RuntimeError:  # includes NotImplementedError
        return False
    return True
