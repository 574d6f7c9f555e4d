import pytest
import torch

from monai_ext.networks.mimo_fan import fuse_scales


def test_scale_fusing_averages_probabilities():
    fine_logits = torch.tensor([[[[0.9, 0.6], [0.2, 0.1]]]]).logit()
    coarse_logits = torch.tensor([[[[0.7]]]]).logit()
    probabilities = fuse_scales(fine_logits, coarse_logits, softmax=False).sigmoid()
    assert probabilities.flatten().tolist() == pytest.approx([0.8, 0.65, 0.45, 0.4], abs=1e-6)
