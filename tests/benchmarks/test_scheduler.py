"""The scheduler of ``benchmarks/gpu.sh quick`` reports every job, even if others fail."""

import threading
import time
from pathlib import Path

import pytest

from benchmarks.quick.scheduler import CheckJob, CheckResult, Worker, run_jobs


def prepare_passing_job():
    return lambda: [CheckResult("success", True, "done")]


def prepare_failing_job():
    raise ValueError("the cause")


def prepare_blocked_job():
    threading.Event().wait()


@pytest.fixture(scope="module")
def log_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("logs")


@pytest.fixture(scope="module")
def job_results(log_directory):
    jobs = [
        CheckJob("failing", prepare_failing_job, log_directory / "failing.log"),
        CheckJob("passing", prepare_passing_job, log_directory / "passing.log"),
    ]
    return run_jobs(jobs, worker_count=2, deadline=time.monotonic() + 600)


def test_a_failing_job_does_not_stop_the_others(job_results):
    assert [result.passed for result in job_results] == [False, True]


def test_a_failing_job_logs_its_exception(job_results, log_directory):
    assert "the cause" in (log_directory / "failing.log").read_text(encoding="utf-8")


def test_a_job_is_killed_at_the_deadline():
    worker = Worker(CheckJob("blocked", prepare_blocked_job, Path("blocked.log")))
    worker.receive_message(deadline=time.monotonic())
    assert worker.failure == "timed out"
    assert not worker.process.is_alive()
