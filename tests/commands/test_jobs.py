"""``train``, ``evaluate`` and ``predict`` give the same results as the bundles."""

import pytest

from monai_ext.__main__ import main
from tests.support import (
    BUS,
    assert_raises_input_error,
    evaluate_bundle,
    read_csv_rows,
    read_json,
    run_bundle_inference,
    run_python_module,
)

CPU_FLOAT32_FLAGS = ["--amp", "false", "--device", "cpu"]


@pytest.fixture(scope="module")
def training(get_dataset_directory, tmp_path_factory):
    """The run directory and the console output of the train command."""
    run_directory = tmp_path_factory.mktemp("train")
    flags = ["--epochs", "2", "--output-dir", run_directory, "--network_def#channels", "[8,8,8]"]
    exit_code, output = run_python_module("monai_ext", "train", get_dataset_directory(BUS), *flags)
    assert exit_code == 0, output
    return run_directory, output


def test_train_applies_an_override_to_the_planned_network(training):
    run_directory, _ = training
    network_config = read_json(run_directory / "run.json")["model_config"]["network_def"]
    assert (network_config["_target_"], network_config["channels"]) == ("monai_ext.networks.FoldingUnet", [8, 8, 8])


def test_log_file_gets_no_progress_bar(training):
    _, output = training
    assert "%|" not in output


def test_evaluate_gives_the_summary_of_the_bundle(get_dataset_directory, get_trained_run):
    dataset_directory = get_dataset_directory(BUS)
    run_directory = get_trained_run(BUS)
    main(["evaluate", str(run_directory), str(dataset_directory), "--output_dir", "out", *CPU_FLOAT32_FLAGS])
    assert read_json("out/summary.json") == evaluate_bundle(BUS, dataset_directory, run_directory)


def test_predict_gives_the_measurements_of_the_bundle(get_dataset_directory, get_trained_run):
    dataset_directory = get_dataset_directory(BUS)
    run_directory = get_trained_run(BUS)
    main(["predict", str(run_directory), str(dataset_directory), "--output_dir=out", *CPU_FLOAT32_FLAGS])
    expected_directory = run_bundle_inference(BUS, dataset_directory, run_directory)
    assert read_csv_rows("out/cases.csv") == read_csv_rows(expected_directory / "cases.csv")


def test_misspelled_flag_gets_a_suggestion():
    with assert_raises_input_error("'--mirror'"):
        main(["predict", "RUN", "DATA", "--miror"])
