"""Distributing a study over several GPUs, with mocked GPUs and worker processes."""

import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

from monai_ext.__main__ import main
from tests.support import BUS, assert_raises_input_error


@pytest.fixture
def run_gpu_study(get_dataset_directory, monkeypatch):
    """A function that runs a study with the visible devices 4, 5 and 7, and returns each device's worker command."""
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,7")

    def run_with_mock_workers(gpu_indices, failing_device=None):
        commands_by_device = {}

        def start_worker(command, env):
            device = env["CUDA_VISIBLE_DEVICES"]
            commands_by_device[device] = command
            exit_code = 1 if device == failing_device else 0
            return Mock(wait=lambda: exit_code)

        arguments = ["study", "peers_bus", "--dataset_dir", str(get_dataset_directory(BUS))]
        arguments += ["--set", "device=cpu", "--gpus", gpu_indices]
        monkeypatch.setattr(sys, "argv", ["monai_ext", *arguments])
        monkeypatch.setattr("monai_ext.studies.runner.subprocess", SimpleNamespace(Popen=start_worker))
        main(arguments)
        return commands_by_device

    return run_with_mock_workers


def test_each_listed_gpu_gets_a_worker_with_the_same_command(run_gpu_study):
    commands_by_device = run_gpu_study("0,2")
    expected_command = [sys.executable, "-m", "monai_ext", *sys.argv[1:], "--gpus="]
    assert commands_by_device == {"4": expected_command, "7": expected_command}


def test_a_failed_worker_is_reported_by_its_gpu_index(run_gpu_study):
    with assert_raises_input_error("GPU 2"):
        run_gpu_study("0,2", failing_device="7")


def test_a_gpu_index_out_of_range_is_rejected(run_gpu_study):
    with assert_raises_input_error("--gpus", "3 GPUs"):
        run_gpu_study("3")
