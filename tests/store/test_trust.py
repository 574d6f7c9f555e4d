"""A model file can build only a model's components, and only from trusted packages."""

import importlib
import sys
from pathlib import Path

import pytest
import torch

from monai_ext import transforms
from monai_ext.runtime.errors import InputError
from monai_ext.store.trust import sanitize_model_config
from tests.support import BUS, assert_raises_input_error, run_bundle_inference, train_bundle

CODE_EXPRESSION = "$open('ran','w')"
OTHER_TRANSFORMS = ["SaveImageMaskd", "BatchAugment"]
DICTIONARY_TRANSFORMS = [name for name in transforms.__all__ if name.endswith("d") and name != "SaveImageMaskd"]


def make_component(target, **arguments):
    return {"_target_": target, **arguments}


@pytest.fixture
def model_record(get_trained_run):
    return torch.load(get_trained_run(BUS) / "model.pt")


@pytest.fixture
def user_package(monkeypatch):
    """The importable module ``my_nets``, which has not been imported."""
    Path("my_nets.py").write_text(
        "import torch\nfrom monai.transforms import SaveImaged\nclass Net(torch.nn.Conv2d): pass"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    yield
    sys.modules.pop("my_nets", None)


@pytest.mark.parametrize(
    ("record_changes", "config_changes", "fragment"),
    [
        ({"min_component_ratio": CODE_EXPRESSION}, {}, "min_component_ratio"),
        ({"label_choices": CODE_EXPRESSION}, {}, "label_choices"),
        ({"label_scheme": CODE_EXPRESSION}, {}, "label scheme"),
        ({}, {"output_dir": "elsewhere"}, "and nothing else"),
        ({}, {"handlers::0::_target_": "builtins.print"}, "and nothing else"),
        ({}, {"inferer": CODE_EXPRESSION}, "only plain values"),
        ({}, {"inferer": make_component("SimpleInferer", _requires_=CODE_EXPRESSION)}, "SimpleInferer"),
        ({}, {"inferer": make_component("builtins.print")}, "builtins.print"),
        ({}, {"network_def": make_component("untrusted.Net")}, "--trust untrusted"),
        ({}, {"postprocessing": make_component("SaveImaged", keys="image", output_dir="elsewhere")}, "--trust monai"),
        ({}, {"preprocessing": make_component("LoadImaged", keys="image", reader="untrusted.Net")}, "--trust monai"),
    ],
)
def test_invalid_model_is_rejected_before_anything_runs(
    record_changes, config_changes, fragment, model_record, get_dataset_directory, monkeypatch
):
    Path("untrusted.py").write_text("open('ran', 'w')")
    monkeypatch.syspath_prepend(".")
    model_record["model_config"] |= config_changes
    torch.save(model_record | record_changes, "model.pt")
    with assert_raises_input_error(fragment):
        run_bundle_inference(BUS, get_dataset_directory(BUS), "model.pt")
    assert not Path("ran").exists()
    assert not Path("elsewhere").exists()


def test_unknown_keys_and_config_syntax_in_names_have_no_effect(model_record, get_dataset_directory):
    model_record["output_dir"] = "elsewhere"
    model_record["label_scheme"] = {"1": CODE_EXPRESSION}
    model_record["label_choices"] = [["%task", CODE_EXPRESSION]]
    torch.save(model_record, "model.pt")
    mask_directory = run_bundle_inference(BUS, get_dataset_directory(BUS), "model.pt")
    assert len(list(mask_directory.glob("*.png"))) == 10
    assert {path.name for path in Path().iterdir()} == {"model.pt", "masks"}


@pytest.mark.usefixtures("user_package")
def test_user_network_predicts_only_with_trust(get_dataset_directory):
    dataset_directory = get_dataset_directory(BUS)
    network_config = make_component("my_nets.Net", in_channels=1, out_channels=1, kernel_size=1)
    train_bundle(BUS, dataset_directory, "run", network_def=network_config)
    del sys.modules["my_nets"]
    with assert_raises_input_error("--trust my_nets"):
        run_bundle_inference(BUS, dataset_directory, "run")
    assert len(list(run_bundle_inference(BUS, dataset_directory, "run", trust="my_nets").glob("*.png"))) == 10


@pytest.mark.usefixtures("user_package")
def test_imported_package_still_needs_trust():
    importlib.import_module("my_nets")
    with pytest.raises(InputError, match="--trust my_nets"):
        sanitize_model_config({"network_def": make_component("my_nets.Net")})


@pytest.mark.usefixtures("user_package")
def test_trusted_package_does_not_cover_the_monai_classes_that_it_imports():
    with pytest.raises(InputError, match="--trust monai"):
        sanitize_model_config({"postprocessing": make_component("my_nets.SaveImaged")}, ["my_nets"])


@pytest.mark.parametrize("name", DICTIONARY_TRANSFORMS)
def test_exported_dictionary_transform_needs_no_trust(name):
    sanitize_model_config({"preprocessing": make_component(f"monai_ext.transforms.{name}")})


@pytest.mark.parametrize("name", OTHER_TRANSFORMS)
def test_other_exported_transform_needs_trust(name):
    with pytest.raises(InputError, match="--trust monai_ext"):
        sanitize_model_config({"preprocessing": make_component(f"monai_ext.transforms.{name}")})
