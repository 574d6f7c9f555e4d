"""A study in which one run is locked by another process, and one raises an input error."""

from types import SimpleNamespace

import pytest

from monai_ext.__main__ import main
from monai_ext.runtime.errors import InputError
from monai_ext.store.output_directory import lock_output_directory
from tests.support import BUS, read_csv_rows

STUDY = """
bundle: bus_attention_unet
settings: {preset: small, "presets#small#size": [32, 32], device: cpu, epochs: 1}
variants: {locked: {}, invalid: {}, valid: {}}
"""


@pytest.fixture(scope="module")
def study(get_dataset_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    definition_path = directory / "study.yaml"
    definition_path.write_text(STUDY, encoding="utf-8")
    invalid_directory = directory / "invalid" / "fold0_seed0"
    invalid_directory.mkdir(parents=True)
    (invalid_directory / "run.json").write_text("not JSON", encoding="utf-8")
    locations = ["--dataset_dir", str(get_dataset_directory(BUS)), "--output_dir", str(directory)]
    with lock_output_directory(directory / "locked/fold0_seed0/test/.claim"), pytest.raises(InputError) as error_info:
        main(["study", str(definition_path), *locations])
    return SimpleNamespace(directory=directory, message=str(error_info.value))


def test_error_lists_the_failed_run_with_its_cause(study):
    assert "invalid, fold0_seed0" in study.message
    assert "run.json" in study.message


def test_locked_run_is_not_a_failure(study):
    assert "1 of 3" in study.message


def test_table_has_the_run_after_the_failure(study):
    assert [row["variant"] for row in read_csv_rows(study.directory / "results.csv")] == ["valid"]
