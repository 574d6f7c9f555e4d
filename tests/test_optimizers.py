"""``ConvMuon`` on a CPU."""

import copy

import pytest
import torch
from torch import nn

from monai_ext.optimizers import ConvMuon, orthogonalize_matrices


def make_equal_layers(layer_count=3):
    """Return convolutions of one shape, which Muon updates as one stack."""
    return nn.Sequential(*(nn.Conv2d(8, 8, 3, padding=1) for _ in range(layer_count)))


def take_step(network, optimizer, seed):
    """Step with seeded random gradients, which are ``None`` for frozen parameters."""
    generator = torch.Generator().manual_seed(seed)
    for parameter in network.parameters():
        gradient = torch.randn(parameter.shape, generator=generator)
        parameter.grad = gradient if parameter.requires_grad else None
    optimizer.step()


def assert_steps_match(network, optimizer, reference_network, reference_optimizer):
    for seed in (10, 11):
        take_step(network, optimizer, seed)
        take_step(reference_network, reference_optimizer, seed)
    torch.testing.assert_close(network.state_dict(), reference_network.state_dict(), rtol=0, atol=0)


def test_orthogonalized_singular_values_are_near_one():
    singular_values = torch.linalg.svdvals(orthogonalize_matrices(torch.randn(2, 8, 40)))
    assert 0.6 < singular_values.min() <= singular_values.max() < 1.25


@pytest.mark.parametrize("rank", [1, 5, 64])
def test_orthogonalization_applies_the_polynomial_to_the_singular_values(rank):
    matrices = torch.randn(2, 64, rank) @ torch.randn(2, rank, 576)
    left_vectors, singular_values, right_vectors = torch.linalg.svd(matrices.double(), full_matrices=False)
    singular_values = singular_values / singular_values.norm(dim=1, keepdim=True)
    for _ in range(5):
        singular_values = 3.4445 * singular_values - 4.775 * singular_values**3 + 2.0315 * singular_values**5
    expected = left_vectors * singular_values[:, None] @ right_vectors
    torch.testing.assert_close(orthogonalize_matrices(matrices).double(), expected, atol=0.002, rtol=0)


def test_a_kernel_moves_by_its_scaled_orthogonalized_gradient():
    layer = nn.Conv2d(8, 8, 3)
    initial_weight = layer.weight.detach().clone()
    take_step(layer, ConvMuon(layer, lr=0.01, weight_decay=0), seed=0)
    direction = orthogonalize_matrices(layer.weight.grad.view(1, 8, 72)).view_as(initial_weight)
    torch.testing.assert_close(initial_weight - layer.weight, 0.01 * 0.2 * 72**0.5 * direction, atol=1e-5, rtol=0)


def test_a_bias_moves_as_with_adamw():
    layer = nn.Conv2d(8, 8, 3)
    reference = copy.deepcopy(layer)
    take_step(layer, ConvMuon(layer, lr=0.01, weight_decay=0), seed=0)
    take_step(reference, torch.optim.AdamW(reference.parameters(), lr=0.01, weight_decay=0), seed=0)
    torch.testing.assert_close(layer.bias, reference.bias)


@pytest.mark.parametrize("conv_type", [nn.Conv2d, nn.Conv3d])
def test_a_grouped_convolution_trains_as_its_separate_groups(conv_type):
    grouped_conv = conv_type(16, 24, 3, groups=2)
    separate_convs = nn.ModuleList([conv_type(8, 12, 3), conv_type(8, 12, 3)])
    for conv, weight in zip(separate_convs, grouped_conv.weight.chunk(2)):
        conv.weight.data.copy_(weight)
    optimizers = [ConvMuon(grouped_conv, lr=0.1), ConvMuon(separate_convs, lr=0.1)]
    for _ in range(2):
        grouped_conv.weight.grad = torch.randn_like(grouped_conv.weight)
        grouped_conv.weight.grad[:12] *= 100  # in a single matrix, this group would dominate the other
        for conv, gradient in zip(separate_convs, grouped_conv.weight.grad.chunk(2)):
            conv.weight.grad = gradient.clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(grouped_conv.weight, torch.cat([conv.weight for conv in separate_convs]))


@pytest.mark.parametrize("layer_index", [0, 1, 2])
@pytest.mark.parametrize("frozen_steps", [{0, 1}, {2, 3}, {1, 2}], ids=["unfrozen", "frozen", "frozen_and_unfrozen"])
def test_each_layer_keeps_its_momentum_when_one_is_frozen(layer_index, frozen_steps):
    network = make_equal_layers()
    reference = copy.deepcopy(network)
    optimizer = ConvMuon(network, lr=0.1)
    separate_groups = [{"params": layer.parameters()} for layer in reference]  # stacks never span groups
    reference_optimizer = ConvMuon(separate_groups, lr=0.1)
    for step in range(4):
        network[layer_index].requires_grad_(step not in frozen_steps)
        reference[layer_index].requires_grad_(step not in frozen_steps)
        take_step(network, optimizer, step)
        take_step(reference, reference_optimizer, step)
    torch.testing.assert_close(network.state_dict(), reference.state_dict())


def test_step_uses_the_gradients_of_the_closure_and_returns_its_loss():
    network = make_equal_layers()
    reference = copy.deepcopy(network)
    images = torch.randn(2, 8, 4, 4)

    def compute_loss(module):
        loss = module(images).square().mean()
        loss.backward()
        return loss

    expected_loss = compute_loss(reference)
    ConvMuon(reference).step()
    assert ConvMuon(network).step(lambda: compute_loss(network)) == expected_loss
    torch.testing.assert_close(network.state_dict(), reference.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    "make_optimizer",
    [
        pytest.param(lambda network: ConvMuon(network.parameters()), id="parameters"),
        pytest.param(lambda network: ConvMuon(network.named_parameters()), id="named_parameters"),
        pytest.param(lambda network: ConvMuon(params=network.parameters()), id="params_keyword"),
        pytest.param(lambda network: ConvMuon([{"params": network.parameters()}]), id="groups"),
    ],
)
def test_parameters_are_equivalent_to_a_network_without_grouped_convolutions(make_optimizer):
    network = make_equal_layers()
    reference = copy.deepcopy(network)
    assert_steps_match(network, make_optimizer(network), reference, ConvMuon(reference))


@pytest.mark.parametrize("options", [{"lr": 0.3}, {"weight_decay": 0.5}, {"momentum": 0.1}], ids=str)
def test_a_parameter_group_overrides_the_defaults(options):
    network = make_equal_layers()
    reference = copy.deepcopy(network)
    optimizer = ConvMuon([{"params": network.parameters(), **options}])
    assert_steps_match(network, optimizer, reference, ConvMuon(reference, **options))


def test_an_added_parameter_group_is_trained():
    network = make_equal_layers(layer_count=2)
    reference = copy.deepcopy(network)
    optimizer = ConvMuon(network[0])
    optimizer.add_param_group({"params": network[1].parameters()})
    reference_optimizer = ConvMuon([{"params": layer.parameters()} for layer in reference])
    assert_steps_match(network, optimizer, reference, reference_optimizer)


@pytest.mark.parametrize("arguments", [{}, {"network": [], "params": []}], ids=["neither", "both"])
def test_exactly_one_of_network_and_params_is_required(arguments):
    with pytest.raises(ValueError, match="network and params"):
        ConvMuon(**arguments)


@pytest.fixture
def trained_network_and_optimizer():
    network = nn.Sequential(*make_equal_layers(), nn.Conv2d(16, 16, 3, groups=2))
    optimizer = ConvMuon(network)
    take_step(network, optimizer, seed=0)
    return network, optimizer


def test_a_loaded_state_dict_continues_the_run(trained_network_and_optimizer):
    network, optimizer = trained_network_and_optimizer
    torch.save(optimizer.state_dict(), "optimizer.pt")
    resumed_network = copy.deepcopy(network)
    resumed_optimizer = ConvMuon(resumed_network)
    resumed_optimizer.load_state_dict(torch.load("optimizer.pt"))
    assert_steps_match(resumed_network, resumed_optimizer, network, optimizer)


def test_a_state_dict_with_one_momentum_per_stack_continues_the_run(trained_network_and_optimizer):
    network, optimizer = trained_network_and_optimizer
    state_dict = copy.deepcopy(optimizer.state_dict())
    kernel_states = [state_dict["state"].pop(parameter_index) for parameter_index in (0, 2, 4)]
    state_dict["state"][0] = {"momentum": torch.cat([state["momentum"] for state in kernel_states])}  # as in 0.2.0
    resumed_network = copy.deepcopy(network)
    resumed_optimizer = ConvMuon(resumed_network)
    resumed_optimizer.load_state_dict(state_dict)
    assert_steps_match(resumed_network, resumed_optimizer, network, optimizer)


def test_a_deep_copy_continues_the_run(trained_network_and_optimizer):
    assert_steps_match(*copy.deepcopy(trained_network_and_optimizer), *trained_network_and_optimizer)
