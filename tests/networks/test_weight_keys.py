"""State dicts with the submodule names of 0.2.0 and earlier."""

from collections import OrderedDict

import pytest
import torch
from torch import nn

from monai_ext import networks
from monai_ext.networks import AttentionGate, Ensemble, InputAdapter, PlainUnet, migrate_weight_keys
from monai_ext.runtime.private_apis import get_state_dict_metadata, set_state_dict_metadata
from tests.networks.small_networks import NETWORK_FACTORIES, make_network
from tests.support import REPOSITORY_ROOT, read_json

GATE_FORMER_NAMES = {"gating_projection": "guide", "skip_projection": "shrink", "output_projection": "project"}
ENCODER_FORMER_NAMES = {"pretrained_encoder": "borrowed"}
FORMER_NAMES_BY_NETWORK = {
    "mgf": {"bottleneck": "centre", "upsamplers": "ups", "decoder": "refiners", **ENCODER_FORMER_NAMES},
    "attention": {"upsample": "up", "convs": "refine", **GATE_FORMER_NAMES, **ENCODER_FORMER_NAMES},
    "mimo": {"pretrained_projections": "narrowers", **ENCODER_FORMER_NAMES},
    "unet": {"upsamplers": "ups"},
    "folding": {"upsamplers": "ups", "hidden_layer": "mix", **ENCODER_FORMER_NAMES},
    "dense": {"skip_projection": "bridge"},
}


def rename_keys(mapping, former_names):
    renamed = OrderedDict()
    for key, value in mapping.items():
        names = [former_names.get(name, name) for name in key.split(".")]
        renamed[".".join(names)] = value
    return renamed


def make_former_state_dict(network, former_names):
    """Return the keys of ``network`` as 0.2.0 named them, with values that differ from the network's."""
    state_dict = network.state_dict()
    former_state_dict = rename_keys({key: value + 1 for key, value in state_dict.items()}, former_names)
    set_state_dict_metadata(former_state_dict, rename_keys(get_state_dict_metadata(state_dict), former_names))
    assert list(former_state_dict) != list(state_dict)
    return former_state_dict


def assert_loads_completely(network, state_dict):
    network.load_state_dict(state_dict)
    torch.testing.assert_close(list(network.state_dict().values()), list(state_dict.values()), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "spatial_dims", "options"),
    [
        ("mgf", 2, {"decoder_convs": 1, "encoder": "test_resnet", "pretrained": False}),
        ("attention", 2, {"decoder_blocks": "inline", "encoder": "test_resnet", "pretrained": False}),
        ("mimo", 2, {"encoder": "test_resnet", "pretrained": False}),
        ("unet", 2, {}),
        ("folding", 2, {"encoder": "test_resnet", "pretrained": False}),
        ("folding", 3, {}),
        ("dense", 2, {}),
    ],
)
def test_load_state_dict_accepts_former_names(name, spatial_dims, options):
    network = NETWORK_FACTORIES[name](spatial_dims, 3, 2, **options)
    assert_loads_completely(network, make_former_state_dict(network, FORMER_NAMES_BY_NETWORK[name]))


def test_a_standalone_attention_gate_accepts_former_names():
    gate = AttentionGate(2, 4, 4, 4)
    assert_loads_completely(gate, make_former_state_dict(gate, GATE_FORMER_NAMES))


@pytest.mark.parametrize(
    "run_path",
    [
        "format_1/runs/bus_attention_unet",
        "format_1/runs/brats_mgf",
        "format_2/runs/auto_3d",
        "format_2/runs/brain",
        "format_2/runs/ultrasound",
    ],
)
def test_load_state_dict_accepts_the_weights_of_an_earlier_release(run_path):
    run_directory = REPOSITORY_ROOT / "tests" / run_path
    arguments = read_json(run_directory / "run.json")["recipe"]["network_def"]
    class_name = arguments.pop("_target_").rpartition(".")[2]
    network = getattr(networks, class_name)(**arguments)
    assert_loads_completely(network, torch.load(run_directory / "model.pt")["model"])


@pytest.fixture
def ensemble():
    adapter = InputAdapter(make_network("unet"), True, [1, 1], [1] * 3, [0] * 3, [[-1, 1]] * 3)
    return Ensemble([make_network("unet"), adapter], softmax=True)


@pytest.fixture
def former_state_dict(ensemble):
    return make_former_state_dict(ensemble, FORMER_NAMES_BY_NETWORK["unet"])


def test_nested_networks_accept_former_names(ensemble, former_state_dict):
    assert_loads_completely(ensemble, former_state_dict)


def test_load_state_dict_does_not_modify_its_argument():
    network = make_network("unet")
    state_dict = make_former_state_dict(network, FORMER_NAMES_BY_NETWORK["unet"])
    former_keys = list(state_dict)
    network.load_state_dict(state_dict)
    assert list(state_dict) == former_keys


def test_migration_returns_the_current_keys_in_order(ensemble, former_state_dict):
    assert list(migrate_weight_keys(former_state_dict, ensemble)) == list(ensemble.state_dict())


def test_migration_renames_the_metadata(ensemble, former_state_dict):
    migrated = migrate_weight_keys(former_state_dict, ensemble)
    assert get_state_dict_metadata(migrated) == get_state_dict_metadata(ensemble.state_dict())


def test_migration_keeps_current_keys(ensemble):
    state_dict = dict(ensemble.state_dict())
    assert list(migrate_weight_keys(state_dict, ensemble)) == list(state_dict)


def test_migration_keeps_the_keys_of_other_modules():
    network = nn.ModuleDict({"ups": nn.Conv2d(1, 1, 1), "mix": nn.Conv2d(1, 1, 1)})
    assert list(migrate_weight_keys(network.state_dict(), network)) == list(network.state_dict())


def test_a_subclass_may_reuse_a_former_name():
    class ExtendedUnet(PlainUnet):
        def __init__(self):
            super().__init__(2, 1, 1, channels=(2, 2))
            self.ups = nn.Conv2d(1, 1, 1)

    assert_loads_completely(ExtendedUnet(), ExtendedUnet().state_dict())
