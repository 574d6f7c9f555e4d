"""Training on two ranks, with one interruption."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from ignite.engine import Events

from monai_ext.config import find_bundle
from tests.support import LIVER, REPOSITORY_ROOT, kill_process, make_small_run_overrides, read_json

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's loopback interface")

KILL_REQUEST_FILENAME = "kill"


class RankProbe:
    """A handler that saves each rank's final weights, and kills the run in epoch 2 if that is requested."""

    def attach(self, engine):
        engine.add_event_handler(Events.EPOCH_STARTED(once=2), self.kill_if_requested)
        engine.add_event_handler(Events.COMPLETED, self.save_weights)

    def kill_if_requested(self):
        if Path(KILL_REQUEST_FILENAME).exists():
            torch.distributed.barrier()
            kill_process()

    def save_weights(self, engine):
        torch.save(engine.network.state_dict(), f"rank{engine.state.rank}.pt")


def launch_two_ranks(working_directory, dataset_directory):
    config_directory = find_bundle(LIVER) / "configs"
    config_files = [str(config_directory / "train.json"), str(config_directory / "multi_gpu_train.json"), "probe.json"]
    options = make_small_run_overrides(LIVER) | {"dataset_dir": dataset_directory, "epochs": 2, "output_dir": "run"}
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2"]
    command += ["--master_addr=127.0.0.1", f"--master_port={20000 + os.getpid() % 10000}"]
    command += ["-m", "monai.bundle", "run", "--config_file", str(config_files)]
    command += [f"--{name}={value}" for name, value in options.items()]
    environment = os.environ | {"PYTHONPATH": str(REPOSITORY_ROOT), "GLOO_SOCKET_IFNAME": "lo"}
    return subprocess.run(command, cwd=working_directory, env=environment, capture_output=True, text=True, timeout=300)


@pytest.fixture(scope="module")
def resumed_run(get_dataset_directory, tmp_path_factory):
    """The working ``directory`` and the ``output`` of a run that was killed in epoch 2, then resumed."""
    directory = tmp_path_factory.mktemp("ranks")
    overlay = {"+train::handlers": [{"_target_": f"{__name__}.RankProbe"}]}
    (directory / "probe.json").write_text(json.dumps(overlay))
    (directory / KILL_REQUEST_FILENAME).touch()
    assert launch_two_ranks(directory, get_dataset_directory(LIVER)).returncode != 0
    (directory / KILL_REQUEST_FILENAME).unlink()
    process = launch_two_ranks(directory, get_dataset_directory(LIVER))
    assert process.returncode == 0, process.stderr
    return SimpleNamespace(directory=directory, output=process.stdout)


@pytest.fixture
def run_record(resumed_run):
    return read_json(resumed_run.directory / "run/run.json")


def test_run_resumes_with_output_from_one_rank(resumed_run):
    assert resumed_run.output.count("Resuming after epoch 1") == 1
    assert resumed_run.output.count("Saved") == 1


def test_ranks_end_with_identical_weights(resumed_run):
    rank_weights = [torch.load(resumed_run.directory / f"rank{rank}.pt") for rank in range(2)]
    torch.testing.assert_close(*rank_weights, rtol=0, atol=0)


def test_each_validation_case_is_counted_once(run_record):
    assert run_record["history"][-1]["val_cases"] == len(run_record["split"]["validation"]) == 1


def test_ranks_divide_each_epoch(run_record):
    assert run_record["steps"] == 2 * 3  # an epoch has 42 slices, and a step takes 8 on each of two ranks
