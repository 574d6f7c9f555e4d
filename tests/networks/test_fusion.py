import pytest
import torch

from monai_ext.networks import FUSIONS, MomentGatedFusion, make_fusion

# Four modalities, each with one channel and two pixels.
FEATURES = list(torch.tensor([[1, 0], [2, -1], [3, 4], [6, 5]], dtype=torch.float64).view(4, 1, 1, 1, 2))


@pytest.fixture
def constant_weight_fusion():
    fusion = MomentGatedFusion(2, 1).double()
    for name, parameter in fusion.named_parameters():
        parameter.data.fill_(0.5 if name.endswith("weight") else 0.0)
    return fusion


@pytest.mark.parametrize(("name", "expected"), [("mean", [3, 2]), ("variance", [14 / 3, 26 / 3]), ("maximum", [6, 5])])
def test_parameter_free_fusion_matches_golden_values(name, expected):
    assert make_fusion(name, 2, 1, 4)(FEATURES).flatten().tolist() == pytest.approx(expected, abs=1e-9)


def test_moment_gated_fusion_matches_golden_values(constant_weight_fusion):
    expected = [2.0375360975, 1.2449186624, 3.9252775106, 7.289801091]
    assert constant_weight_fusion(FEATURES).flatten().tolist() == pytest.approx(expected, abs=1e-9)


def test_a_single_modality_has_zero_variance(constant_weight_fusion):
    assert constant_weight_fusion(FEATURES[:1])[:, 1].abs().max() == 0


@pytest.mark.parametrize("name", [name for name in FUSIONS if "concat" not in name])
def test_masking_a_modality_equals_omitting_it(name):
    fusion = make_fusion(name, 2, 4, 3)
    features = list(torch.randn(3, 2, 4, 5, 5))
    fused = fusion(features, torch.tensor([[True, False, True], [False, True, False]]))
    torch.testing.assert_close(fused[:1], fusion([features[0][:1], features[2][:1]]))
    torch.testing.assert_close(fused[1:], fusion([features[1][1:]]))


@pytest.mark.parametrize("smooth", [False, True])
def test_only_a_smooth_spatial_gate_stays_trainable_with_negative_weights(smooth):
    gate = MomentGatedFusion(2, 8, smooth).mean_gate
    hidden_conv = gate[0]
    for parameter in hidden_conv.parameters():
        parameter.data = -parameter.data.abs()
    coefficients = gate(torch.rand(2, 8, 6, 6))
    coefficients.square().sum().backward()
    assert bool(coefficients.std() > 1e-4) == smooth
    assert bool(hidden_conv.weight.grad.any()) == smooth
