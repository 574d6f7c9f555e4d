"""``resolve_config``, without MONAI's runner and without data."""

import copy

import pytest
from monai.bundle import ConfigParser

from monai_ext.config import ConfigSources, StoredModel, load_bundle_config, resolve_config
from monai_ext.config.resolution import list_unplanned_ids
from tests.support import AUTO, BRATS, BUS, assert_raises_input_error

STORED_INFERER = {"_target_": "monai_ext.inferers.SliceStackInferer", "task": "@task", "overlap": 0.1}


def resolve_training_config(bundle, overrides, sources=None):
    return resolve_config(load_bundle_config(bundle, ["train.json"]), overrides, sources)


def resolve_inference_config(overrides, model):
    return resolve_config(load_bundle_config(BRATS, ["inference.json"]), overrides, ConfigSources(model=model))


def make_plan_values():
    """Return a plan with the placeholder values of auto_seg's inference config, and 1 for its other entries."""
    placeholders = ConfigParser(load_bundle_config(AUTO, ["inference.json"]))
    planned_ids = load_bundle_config(AUTO, ["train.json"])["planned"]
    values = {config_id: placeholders.get(config_id, 1) for config_id in planned_ids}
    return values | {"patch_size": [8, 8, 8]}


def test_arguments_are_not_modified():
    arguments = (load_bundle_config(BRATS, ["train.json"]), {"epochs": "3", "network_def#fusion": "mean"})
    original_arguments = copy.deepcopy(arguments)
    resolve_config(*arguments)
    assert arguments == original_arguments


def test_resolving_a_resolved_config_changes_nothing():
    config = resolve_training_config(AUTO, {"dataset_dir": "$data"}, ConfigSources(plan=make_plan_values()))
    assert resolve_config(config, {}) == config


def test_option_text_becomes_a_typed_value():
    config = resolve_training_config(BRATS, {"epochs": "3", "amp": "no", "patch_size": "32x48"})
    assert (config["epochs"], config["amp"], config["patch_size"]) == (3, False, [32, 48])


@pytest.mark.parametrize("text", ["$print('ran')", "@task", "%task", "a#b"])
def test_name_stays_text(text):
    config = resolve_training_config(BRATS, {"series": text})
    assert ConfigParser(config).get_parsed_content("series") == text


@pytest.mark.parametrize(
    ("overrides", "fragment"),
    [
        ({"epoch": 3}, "'--epochs'"),
        ({"network_def#chanels": [8]}, "network_def#channels"),
        ({"network#absent#key": 1}, "--network#absent#key"),
        ({"output_format": "rtstruct"}, "--output_format has no effect"),
        ({"batch_size": 0}, "--batch_size"),
        ({"batch_size": "auto"}, "--batch_size"),
        ({"overwrite": "auto"}, "--overwrite"),
        ({"seed": "auto"}, "--seed"),
        ({"seed": None}, "--seed"),
    ],
)
def test_invalid_override_is_rejected(overrides, fragment):
    with assert_raises_input_error(fragment):
        resolve_training_config(BRATS, overrides)


def test_plan_fills_every_auto_entry():
    config = resolve_training_config(AUTO, {}, ConfigSources(plan=make_plan_values()))
    assert list_unplanned_ids(ConfigParser(config)) == []


def test_override_takes_precedence_over_the_plan():
    config = resolve_training_config(AUTO, {"batch_size": 7}, ConfigSources(plan=make_plan_values()))
    assert config["batch_size"] == 7


def test_architecture_selects_the_network_class():
    config = resolve_training_config(AUTO, {"architecture": "mimo_fan"}, ConfigSources(plan=make_plan_values()))
    assert config["network_def"]["_target_"] == "monai_ext.networks.MimoFan"


def test_model_takes_precedence_over_the_bundle():
    assert resolve_inference_config({}, StoredModel({"inferer": STORED_INFERER}))["inferer"] == STORED_INFERER


def test_override_takes_precedence_over_the_model():
    config = resolve_inference_config({"inferer#overlap": 0.75}, StoredModel({"inferer": STORED_INFERER}))
    assert config["inferer"]["overlap"] == 0.75


def test_components_auto_is_the_stored_value():
    assert resolve_inference_config({"components": "auto"}, StoredModel({"components": 0.5}))["components"] == 0.5


def test_network_option_is_rejected_for_inference():
    with assert_raises_input_error("--spacing has no effect"):
        resolve_inference_config({"spacing": 2}, StoredModel({}))


def test_resumed_run_keeps_its_preset():
    presets = load_bundle_config(BUS, ["train.json"])["presets"]
    sources = ConfigSources(resumed_settings={"presets": presets, "sizes": presets["full"]})
    assert resolve_training_config(BUS, {"device": "cpu"}, sources)["preset"] == "full"


def make_initial_model_sources():
    model_config = load_bundle_config(BUS, ["train.json"])
    model_config["network_def"] |= {"channels": [4, 4, 4, 4, 4], "block": 1, "encoder": None}
    model_config["preprocessing"] = {"_target_": "monai_ext.transforms.ToWorkingGridd", "size": [24, 24]}
    return ConfigSources(initial_model_config=model_config)


def test_finetuning_keeps_the_network_size():
    config = resolve_training_config(BUS, {}, make_initial_model_sources())
    assert config["network_def"]["channels"] == [4, 4, 4, 4, 4]


def test_finetuning_keeps_the_input_size():
    config = resolve_training_config(BUS, {}, make_initial_model_sources())
    assert config["presets"]["small"]["size"] == [24, 24]


def test_finetuning_rejects_another_block_size():
    with assert_raises_input_error("--block has no effect", "--finetune"):
        resolve_training_config(BUS, {"block": 2}, make_initial_model_sources())
