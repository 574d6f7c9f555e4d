import pytest
import torch
import torch.nn.functional as F
from monai.losses import DiceLoss, FocalLoss
from torch import nn

from monai_ext.losses import LOSSES, make_loss
from tests.support import assert_raises_input_error


def compute_weighted_softmax_loss(logits, target):
    return F.cross_entropy(logits, target.argmax(1), torch.tensor([0.2, 1.2, 1.2]), reduction="none").mean()


def compute_weighted_binary_loss(logits, target):
    return F.binary_cross_entropy_with_logits(logits, target, 0.2 + target)


def compute_softmax_focal_loss(logits, target):
    class_count = logits.shape[1]  # MONAI averages over the classes too
    return class_count * FocalLoss(use_softmax=True)(logits, target)


def compute_binary_loss_sum(logits, target):
    return F.binary_cross_entropy_with_logits(logits, target) + FocalLoss()(logits, target)


@pytest.mark.parametrize(
    ("name", "softmax", "reference"),
    [
        ("dice", False, DiceLoss(sigmoid=True, batch=True, smooth_nr=1, smooth_dr=1)),
        ("cross_entropy", True, F.cross_entropy),
        ("weighted_cross_entropy", True, compute_weighted_softmax_loss),
        ("weighted_cross_entropy", False, compute_weighted_binary_loss),
        ("focal", False, FocalLoss()),
        ("focal", True, compute_softmax_focal_loss),
        ("cross_entropy + Focal", False, compute_binary_loss_sum),
    ],
)
def test_a_named_loss_matches_its_reference(name, softmax, reference):
    logits = torch.randn(2, 3, 6, 6)
    target = F.one_hot(torch.randint(3, (2, 6, 6))).movedim(-1, 1).float()
    torch.testing.assert_close(make_loss(name, softmax)(logits, target), reference(logits, target))


class BrierLoss(nn.Module):
    def __init__(self, softmax):
        super().__init__()
        self.softmax = softmax

    def forward(self, logits, target):
        probabilities = logits.softmax(1) if self.softmax else logits.sigmoid()
        return F.mse_loss(probabilities, target)


def test_a_registered_loss_is_available_by_name(monkeypatch):
    monkeypatch.setitem(LOSSES, "brier", lambda options: BrierLoss(options.softmax))
    logits = torch.randn(2, 3, 4, 4)
    target = torch.rand(2, 3, 4, 4).softmax(1)
    expected = make_loss("dice", softmax=True)(logits, target) + BrierLoss(softmax=True)(logits, target)
    torch.testing.assert_close(make_loss("dice+brier", softmax=True)(logits, target), expected)


def test_an_unknown_name_raises_with_a_suggestion():
    with assert_raises_input_error("'tverski'", "'tversky'"):
        make_loss("tverski")


def make_saturated_inputs(label_value, margin):
    """Return a constant target, and logits that are correct by ``margin``, or incorrect if it is negative."""
    target = torch.full((1, 1, 8, 8), label_value)
    return (margin * (2 * target - 1)).requires_grad_(), target


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("label_value", [0.0, 1.0])
@pytest.mark.parametrize("margin", [30.0, 200.0, -200.0])
class TestSaturatedLogits:
    def test_gradients_are_finite(self, name, label_value, margin):
        logits, target = make_saturated_inputs(label_value, margin)
        make_loss(name)(logits, target).backward()
        assert logits.grad.isfinite().all()

    def test_the_loss_is_zero_only_if_they_are_correct(self, name, label_value, margin):
        loss = make_loss(name)(*make_saturated_inputs(label_value, margin))
        assert (loss < 1e-6) == (margin > 0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("target_dtype", [torch.float16, torch.uint8, torch.bool])
def test_half_precision_gives_the_double_precision_value(dtype, target_dtype):
    target = torch.rand(1, 1, 512, 512) > 0.5
    logits = (8 * target - 4 + torch.randn(target.shape)).to(dtype)
    loss_function = make_loss("focal_tversky+focal")
    with torch.autocast("cpu", dtype):
        loss = loss_function(logits, target.to(target_dtype))
    assert loss.item() == pytest.approx(loss_function(logits.double(), target).item(), rel=1e-3)


@pytest.mark.parametrize("softmax", [False, True])
def test_buffers_are_float32_since_some_devices_lack_float64(softmax):
    loss_function = make_loss("+".join(LOSSES), softmax)
    assert {buffer.dtype for buffer in loss_function.buffers()} == {torch.float32}


@pytest.fixture
def half_empty_batch():
    """Logits and targets of two images, of which the second has an empty target."""
    target = torch.zeros(2, 1, 4, 4)
    target[0, 0, :2] = 1
    return torch.randn(2, 1, 4, 4), target


def compute_ignored_loss(name, logits, target):
    """Return the amount by which ``ignore_empty`` reduces the loss."""
    full_loss = make_loss(name, batch=False)(logits, target)
    return float(full_loss - make_loss(name, batch=False, ignore_empty=True)(logits, target))


def test_ignore_empty_removes_the_overlap_loss_of_an_empty_image(half_empty_batch):
    logits, target = half_empty_batch
    empty_image_loss = float(make_loss("dice", batch=False)(logits[1:], target[1:]))
    assert empty_image_loss > 0.5
    assert compute_ignored_loss("dice+cross_entropy", logits, target) == pytest.approx(empty_image_loss / 2)


def test_ignore_empty_has_no_effect_with_only_overlap_losses(half_empty_batch):
    assert compute_ignored_loss("dice", *half_empty_batch) == 0
