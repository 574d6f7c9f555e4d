import pytest
import torch
import torch.nn.functional as F

from monai_ext.losses import FocalCrossEntropyLoss


@pytest.mark.parametrize("gamma", [0.5, 2, 3])
@pytest.mark.parametrize("weight", [None, (0.2, 1.2)])
@pytest.mark.parametrize("is_compiled", [False, True])
def test_binary_focal_loss_matches_its_formula_in_value_and_gradient(gamma, weight, is_compiled):
    logits = torch.randn(2, 2, 5, 5, requires_grad=True)
    soft_target = (3 * torch.rand(2, 2, 5, 5) - 1).clamp(0, 1)
    voxel_weights = None if weight is None else 0.2 + soft_target
    cross_entropy = F.binary_cross_entropy_with_logits(logits, soft_target, voxel_weights, reduction="none")
    expected = (cross_entropy * (logits.sigmoid() - soft_target).abs() ** gamma).mean()

    loss_function = FocalCrossEntropyLoss(gamma, weight)
    if is_compiled:
        loss_function = torch.compile(loss_function, fullgraph=True, backend="aot_eager")
    loss = loss_function(logits, soft_target)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(torch.autograd.grad(3 * loss, logits), torch.autograd.grad(3 * expected, logits))
