"""The bundles under ``python -m monai.bundle``."""

import shutil
import sys
from pathlib import Path

import pytest
from monai.bundle import create_workflow

from monai_ext.config import find_bundle, open_bundle
from tests.support import (
    BRATS,
    BUS,
    LIVER,
    make_bundle_arguments,
    make_small_run_overrides,
    read_json,
    run_python_module,
)


@pytest.mark.parametrize(
    ("job", "extra_arguments", "fragment"),
    [
        ("training", ["--data_dir", "x"], "'--dataset_dir'"),
        ("training", ["--network_def#chanels", "3"], "network_def#channels"),
        ("training", ["--ckpt", "x.pt"], "--ckpt has no effect"),
        ("training", ["--epochs", "many"], "--epochs needs"),
        ("training", ["--dataset_dir"], "--dataset_dir needs a path"),
        ("training", ["--dataset_dir", "my", "data"], "quotes"),
        ("training", ["--dataset_dir", "None"], "None does not exist"),
        ("training", ["--loss", "dise"], "'dice'"),
        ("training", ["--output_dir", find_bundle(BRATS) / "out"], "inside the bundle"),
        ("evaluation", ["--ckpt", "nothing.pt"], "nothing.pt does not exist"),
        ("inference", [], "--ckpt"),
    ],
)
def test_input_error_prints_a_short_message(job, extra_arguments, fragment):
    exit_code, output = run_python_module(*make_bundle_arguments(job, BRATS), *extra_arguments)
    assert exit_code != 0
    assert fragment in output
    assert "Traceback" not in output
    assert len(output.splitlines()) < 8


def test_traceback_option_prints_the_traceback():
    _, output = run_python_module(*make_bundle_arguments("inference", BRATS, ckpt="nothing.pt", traceback="true"))
    assert "nothing.pt" in output
    assert "Traceback" in output


@pytest.mark.parametrize("directory_name", ["2018", "scans#2", "a,b"])
def test_values_are_read_as_typed(directory_name, get_dataset_directory):
    shutil.copytree(get_dataset_directory(BUS), directory_name)
    run_name = f"007{directory_name}"
    options = make_small_run_overrides(BUS) | {"dataset_dir": directory_name, "epochs": 1, "amp": "false"}
    exit_code, output = run_python_module(*make_bundle_arguments("training", BUS, **options, output_dir=run_name))
    assert exit_code == 0, output
    run_record = read_json(f"{run_name}/run.json")
    assert run_record["settings"]["amp"] is False
    assert not run_record["demo"]
    arguments = make_bundle_arguments("inference", BUS, dataset_dir=directory_name, ckpt=f"{run_name}/model.pt")
    assert run_python_module(*arguments)[0] == 0


@pytest.mark.parametrize("config_files", [["train.json"], ["train.json", "3d.json"], ["inference.json"]])
def test_runner_resolves_the_config_that_open_bundle_does(config_files):
    overrides = {"output_dir": "run", "amp": "false", "inferer#overlap": 0.75}
    paths = [str(find_bundle(BRATS) / "configs" / filename) for filename in config_files]
    runner_config = create_workflow(config_file=paths, **overrides).parser.get()
    config = open_bundle(BRATS, config_files, **overrides).parser.get()
    for resolved_config in (runner_config, config):
        resolved_config["job"].pop("description", None)
    assert runner_config == config


def test_bundle_initializes_under_a_debugger(monkeypatch):
    monkeypatch.delattr(sys.modules["__main__"], "__spec__")
    workflow = create_workflow(config_file=str(find_bundle(BRATS) / "configs" / "train.json"))
    assert workflow.parser.get_parsed_content("task").out_channels == 3


def test_mlflow_logs_once_per_epoch(get_dataset_directory):
    mlflow = pytest.importorskip("mlflow")
    options = make_small_run_overrides(LIVER) | {"dataset_dir": get_dataset_directory(LIVER), "output_dir": "run"}
    arguments = make_bundle_arguments("training", LIVER, **options, epochs=2, tracking="mlflow")
    exit_code, output = run_python_module(*arguments)
    assert exit_code == 0, output
    client = mlflow.MlflowClient(f"sqlite:///{Path('run/mlruns.db').absolute()}")
    (run,) = client.search_runs([client.get_experiment_by_name("monai_experiment").experiment_id])
    assert len(client.get_metric_history(run.info.run_id, "loss")) == 2
    assert client.get_metric_history(run.info.run_id, "train_loss") == []


class TestDemo:
    @pytest.fixture(scope="class")
    def demo(self, tmp_path_factory):
        """The demo's run directory and console output."""
        working_directory = tmp_path_factory.mktemp("demo")
        arguments = make_bundle_arguments("training", BRATS)
        arguments.remove("training")  # the default job trains
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.chdir(working_directory)
            exit_code, output = run_python_module(*arguments)
        assert exit_code == 0, output
        return working_directory / "runs" / "brats_mgf_demo", output

    def test_output_names_it_a_demo(self, demo):
        _, output = demo
        assert "DEMO" in output

    def test_every_region_is_learned(self, demo):
        run_directory, _ = demo
        regions = read_json(run_directory / "summary.json")["regions"]
        assert min(scores["dice"] for scores in regions.values()) > 0.8

    def test_history_records_the_progress(self, demo):
        run_directory, _ = demo
        history = read_json(run_directory / "run.json")["history"]
        assert history[-1]["loss"] < 0.7 * history[0]["loss"]
        assert history[-1]["val_mean_dice"] > 0.5

    def test_inference_without_data_predicts_the_phantoms(self, demo):
        run_directory, _ = demo
        assert run_python_module(*make_bundle_arguments("inference", BRATS, ckpt=run_directory / "model.pt"))[0] == 0
        assert len(list(Path("runs/brats_mgf_demo_masks").glob("*.gz"))) == 20
