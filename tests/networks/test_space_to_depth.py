import torch

from monai_ext.networks.space_to_depth import apply_depth_to_space, apply_space_to_depth


def test_space_to_depth_equals_pixel_unshuffle():
    images = torch.rand(2, 3, 4, 6)
    assert torch.equal(apply_space_to_depth(images, [2, 2]), torch.pixel_unshuffle(images, 2))


def test_depth_to_space_inverts_space_to_depth_in_the_requested_axis_order():
    volumes = torch.rand(2, 3, 4, 5, 6)
    factors = [2, 1, 2]
    restored = apply_depth_to_space(apply_space_to_depth(volumes, factors), factors, axis_order=[2, 0, 1])
    assert torch.equal(restored, volumes.permute(0, 1, 4, 2, 3))
