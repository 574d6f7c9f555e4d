"""Running a study from the command line."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from monai_ext.__main__ import main
from monai_ext.studies.definition import BUILTIN_STUDY_PATHS, read_study
from tests.support import BUS, assert_raises_input_error, read_csv_rows, read_json

STUDY = """
bundle: bus_attention_unet
folds: [0, 1]
settings: {preset: small, "presets#small#size": [32, 32], device: cpu, learning_rate: 1e-2}
variants:
  ours: {}
  U-Net & 50%_: {configs: variants/unet_dl.json}
published: {data: another data set, dice: {ours: [0.8, 0.02]}}
"""


def run_study(definition, dataset_directory, output_directory, *extra_arguments):
    definition_path = Path(output_directory).with_name("study.yaml")
    definition_path.write_text(definition, encoding="utf-8")
    locations = ["--dataset_dir", str(dataset_directory), "--output_dir", str(output_directory)]
    main(["study", str(definition_path), *locations, "--epochs", "2", *extra_arguments])


@pytest.fixture(scope="module")
def study(get_dataset_directory, tmp_path_factory):
    """A study of which one shard ran first, and then the whole."""
    directory = tmp_path_factory.mktemp("study") / "out"
    run_study(STUDY, get_dataset_directory(BUS), directory, "--shard", "0/2")
    shard_table = (directory / "results.md").read_text(encoding="utf-8")
    shard_model_time = (directory / "ours/fold0_seed0/model.pt").stat().st_mtime_ns
    run_study(STUDY, get_dataset_directory(BUS), directory)
    return SimpleNamespace(directory=directory, shard_table=shard_table, shard_model_time=shard_model_time)


def test_table_of_a_shard_counts_its_runs(study):
    assert "2 of 4" in study.shard_table


def test_finished_run_is_not_trained_again(study):
    assert (study.directory / "ours/fold0_seed0/model.pt").stat().st_mtime_ns == study.shard_model_time


def test_variants_share_their_split(study):
    expected_split = read_json(study.directory / "ours/fold1_seed0/split.json")
    assert read_json(study.directory / "U-Net & 50%_/fold1_seed0/split.json") == expected_split


def test_table_averages_the_folds(study):
    row = read_csv_rows(study.directory / "results.csv")[0]
    summaries = [read_json(study.directory / f"ours/fold{fold}_seed0/test/summary.json") for fold in (0, 1)]
    assert row["runs"] == "2"
    assert float(row["dice"]) == pytest.approx(sum(summary["mean_dice"] for summary in summaries) / 2)


def test_latex_table_escapes_names(study):
    assert r"U-Net \& 50\%\_" in (study.directory / "results.tex").read_text(encoding="utf-8")


def test_report_marks_published_scores_as_not_comparable(study):
    assert "not comparable" in (study.directory / "report.html").read_text(encoding="utf-8")


def test_scores_without_metric_options_are_recomputed_elsewhere(study, get_dataset_directory):
    shutil.copytree(study.directory, "out")
    summary_path = Path("out/ours/fold0_seed0/test/summary.json")
    summary_text = summary_path.read_text(encoding="utf-8").replace('"criteria"', '"other"')
    summary_path.write_text(summary_text, encoding="utf-8")
    run_study(STUDY, get_dataset_directory(BUS), "out")
    assert summary_path.read_text(encoding="utf-8") == summary_text
    assert read_json("out/study.json")["results"][0]["dice"] == float(read_csv_rows("out/results.csv")[0]["dice"])
    assert read_csv_rows("out/results.csv")[0]["dice"] == read_csv_rows(study.directory / "results.csv")[0]["dice"]


def test_misspelled_setting_is_rejected_before_training(get_dataset_directory):
    with assert_raises_input_error("'--loss'"):
        run_study(STUDY.replace("configs: variants/unet_dl.json", "los: dice"), get_dataset_directory(BUS), "out")
    assert not list(Path().rglob("model.pt"))


def test_finetuned_variant_is_scored(get_dataset_directory, get_trained_run):
    definition = STUDY.replace("ours: {}", f"ours: {{finetune: '{get_trained_run(BUS)}'}}")
    run_study(definition, get_dataset_directory(BUS), "out", "--folds", "0", "--variants", "ours")
    assert read_json("out/ours/fold0_seed0/test/summary.json")["cases"] == 2


@pytest.mark.parametrize("name", BUILTIN_STUDY_PATHS)
def test_shipped_study_names_existing_configs(name):
    for run in read_study(name, True, {}, {}).runs:
        assert all(path.is_file() for path in run.config_paths)


@pytest.mark.parametrize("name", BUILTIN_STUDY_PATHS)
def test_published_scores_name_existing_variants(name):
    study = read_study(name, True, {}, {})
    assert set(study.published_results.get("dice", ())) <= {run.variant for run in study.runs}
