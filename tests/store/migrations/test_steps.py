"""The migration of single configs and records."""

import copy
import json
from dataclasses import fields
from pathlib import Path

import pytest
import torch

from monai_ext.config import find_bundle
from monai_ext.store import read_model_record, records
from monai_ext.store.migrations import migrate_config, migrate_record, to_format_3
from monai_ext.store.model_config import iter_component_configs
from monai_ext.store.model_file import MODEL_RECORD_KEYS
from monai_ext.store.trust import resolve_target
from monai_ext.task import Task
from monai_ext.validation.input_profile import InputProfile
from tests.support import BUNDLES, REPOSITORY_ROOT, read_json

TESTS_DIRECTORY = REPOSITORY_ROOT / "tests"


def list_fixtures(pattern):
    return sorted(str(path.relative_to(TESTS_DIRECTORY)) for path in TESTS_DIRECTORY.glob(f"format_[12]/**/{pattern}"))


def list_missing_targets(config):
    targets = [component["_target_"] for component in iter_component_configs(config)]
    package_targets = [target for target in targets if target.startswith("monai_ext.")]
    return [target for target in package_targets if resolve_target(target, ["monai_ext"]) is None]


@pytest.mark.parametrize("path", list_fixtures("run.json"))
def test_migrated_run_record_names_only_existing_components(path):
    record = records.load_record(TESTS_DIRECTORY / path)
    assert list_missing_targets([record["settings"], record["model_config"]]) == []


@pytest.mark.parametrize("path", list_fixtures("runs/**/model.pt"))
def test_migrated_model_file_has_only_declared_keys(path):
    record = records.load_record(TESTS_DIRECTORY / path)
    assert record.keys() <= {*MODEL_RECORD_KEYS, *records.VERSION_FIELDS}


@pytest.mark.parametrize("path", ["runs/brain/model.pt", "runs/crossval/fold1/model.pt", "export/models/model.pt"])
def test_migrated_input_profile_has_only_declared_keys(path):
    input_profile = read_model_record(TESTS_DIRECTORY / "format_2" / path).input_profile
    assert input_profile.keys() <= {field.name for field in fields(InputProfile)}


def test_model_record_without_a_model_config_keeps_its_other_keys():
    torch.save({"model": {"weight": torch.ones(1)}, "demo": True, "format_version": 2}, "model.pt")
    assert read_model_record(Path("model.pt")).is_demo


def test_summary_keeps_the_keys_that_a_model_file_renames():
    assert migrate_record({"demo": True, "validation": []}, 2, Path("summary.json")) == {"demo": True, "validation": []}


@pytest.mark.parametrize(
    ("stored_target", "expected_target"),
    [
        ("monai_ext.transforms.Normalised", "monai_ext.transforms.NormalizeChannelsd"),
        ("monai_ext.transforms.intensities.Normalised", "monai_ext.transforms.NormalizeChannelsd"),
        ("Normalised", "monai_ext.transforms.NormalizeChannelsd"),
        ("monai_ext.transforms.restoring.ToOriginalGridd", "monai_ext.transforms.ToOriginalGridd"),
        ("my_package.Normalised", "my_package.Normalised"),
    ],
)
def test_target_is_migrated_in_each_spelling(stored_target, expected_target):
    config = {"transform": {"_target_": stored_target}}
    migrate_config(config, 2)
    assert config["transform"]["_target_"] == expected_target


@pytest.mark.parametrize(
    ("stored_value", "expected_value"),
    [
        ("$2 if @task.flat else len(@task.outputs)", "$2 if @task.is_2d else len(@task.output_names)"),
        ("$@corpus.part('train')", "$@corpus.get_subset('train')"),
        ("$@task.encode_label", "$@task.encode_label"),
        ("$@my_task.flat", "$@my_task.flat"),
        ("mail@task.flat", "mail@task.flat"),
    ],
)
def test_renamed_members_are_migrated_only_in_expressions(stored_value, expected_value):
    config = {"entries": [{"value": stored_value}]}
    migrate_config(config, 2)
    assert config["entries"][0]["value"] == expected_value


def test_renamed_task_members_exist():
    task = Task("ct", ["ct"], ["liver"])
    references = [reference for reference in to_format_3._RENAMED_MEMBERS.values() if reference.startswith("@task.")]
    assert [reference for reference in references if not hasattr(task, reference.removeprefix("@task."))] == []


def test_renamed_targets_exist():
    assert list_missing_targets([{"_target_": target} for target in to_format_3._RENAMED_TARGETS.values()]) == []


def test_augmentation_keeps_its_earlier_default_divisor():
    config = {"augmentation": {"_target_": "monai_ext.transforms.BatchAugment"}}
    migrate_config(config, 2)
    assert config["augmentation"]["divisor"] == 32


@pytest.mark.parametrize("bundle", BUNDLES)
def test_current_inference_config_without_metadata_is_unchanged(bundle):
    config = read_json(find_bundle(bundle) / "configs/inference.json")
    migrated_config = copy.deepcopy(config)
    migrate_config(migrated_config, 1)
    assert json.dumps(migrated_config) == json.dumps(config)
