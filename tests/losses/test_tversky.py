import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.losses import TverskyLoss

from monai_ext.losses import FocalTverskyLoss
from tests.losses.golden_inputs import MASKS, PROBABILITIES


@pytest.mark.parametrize(
    ("loss_function", "probabilities", "target", "expected"),
    [
        (FocalTverskyLoss(0.5, 0.5, 1, smooth=0), PROBABILITIES[:1], MASKS[:1], 0.2916666667),
        (FocalTverskyLoss(exponent=1, smooth=0), PROBABILITIES[:1], MASKS[:1], 0.3560606061),
        (FocalTverskyLoss(0.3, 0.7, 1, smooth=0), PROBABILITIES[:1], MASKS[:1], 0.2129629630),
        (FocalTverskyLoss(smooth=0), PROBABILITIES[:1], MASKS[:1], 0.4609384585),
        (FocalTverskyLoss(), PROBABILITIES, MASKS, 0.3738442004),
        (FocalTverskyLoss(batch=False), PROBABILITIES, MASKS, 0.3092719838),
        (FocalTverskyLoss(exponent=0.7), PROBABILITIES.transpose(0, 1), MASKS.transpose(0, 1), 0.3341326488),
    ],
)
def test_loss_matches_golden_value(loss_function, probabilities, target, expected):
    assert loss_function(probabilities, target).item() == pytest.approx(expected, abs=1e-7)


def test_gradient_matches_golden_value():
    probabilities = PROBABILITIES[:1].clone().requires_grad_()
    FocalTverskyLoss(smooth=0)(probabilities, MASKS[:1]).backward()
    assert probabilities.grad.flatten().tolist() == pytest.approx([-0.2967235604] * 3 + [0.0710464863], abs=1e-9)


@given(
    spatial_dims=st.sampled_from([2, 3]),
    activation=st.sampled_from(["sigmoid", "softmax"]),
    include_background=st.booleans(),
    batch=st.booleans(),
    seed=st.integers(0, 99),
)
def test_loss_is_a_power_of_monai_tversky_loss(spatial_dims, activation, include_background, batch, seed):
    torch.manual_seed(seed)
    spatial_shape = [5] * spatial_dims
    logits = torch.randn(2, 3, *spatial_shape)
    label = torch.randint(3, (2, 1, *spatial_shape))
    options = {activation: True, "include_background": include_background, "batch": batch, "to_onehot_y": True}
    reference = TverskyLoss(alpha=0.3, beta=0.7, smooth_nr=1, smooth_dr=1, reduction="none", **options)
    expected = reference(logits, label) ** 0.75
    torch.testing.assert_close(FocalTverskyLoss(reduction="none", **options)(logits, label), expected)
    torch.testing.assert_close(FocalTverskyLoss(reduction="sum", **options)(logits, label), expected.sum())


def test_softmax_with_one_channel_raises():
    with pytest.raises(ValueError, match="softmax=True"):
        FocalTverskyLoss(softmax=True)(PROBABILITIES, MASKS)


@pytest.mark.parametrize("parameter_name", ["fn_weight", "fp_weight", "exponent", "smooth"])
def test_a_negative_argument_raises(parameter_name):
    with pytest.raises(ValueError, match=f"{parameter_name} .*-1"):
        FocalTverskyLoss(**{parameter_name: -1})
