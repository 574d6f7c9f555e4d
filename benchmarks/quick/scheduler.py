"""Jobs that are prepared in parallel processes and then measured one at a time, so that no two share the GPU."""

import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil

MEASUREMENT_SECONDS = 6  # reserved before the deadline for each job


@dataclass
class CheckResult:
    """One row of the table. ``bundle`` and ``mode`` are set for a training step."""

    name: str
    passed: bool
    detail: str
    seconds: float | None = None
    peak_bytes: int | None = None
    bundle: str | None = None
    mode: str | None = None


@dataclass
class CheckJob:
    """``prepare`` runs in parallel with other jobs. It returns a function that measures and returns the results."""

    name: str
    prepare: Callable[[], Callable[[], list[CheckResult]]]
    log_path: Path


def serve_job(job, connection):
    """Prepare ``job``, report readiness, wait for the signal, and send the results. This runs in the worker."""
    with job.log_path.open("w", encoding="utf-8") as log:
        os.dup2(log.fileno(), sys.stdout.fileno())
        os.dup2(log.fileno(), sys.stderr.fileno())
    measure = job.prepare()
    connection.send(None)
    connection.recv()
    connection.send(measure())


class Worker:
    """The process of one job. ``failure`` is set if it exits or times out."""

    def __init__(self, job):
        context = multiprocessing.get_context("spawn")
        self.job = job
        self.failure = None
        self.connection, child_connection = context.Pipe()
        self.process = context.Process(target=serve_job, args=(job, child_connection))
        self.process.start()
        child_connection.close()

    def receive_message(self, deadline):
        try:
            if self.connection.poll(max(0, deadline - time.monotonic())):
                return self.connection.recv()
            self.failure = "timed out"
        except (EOFError, BrokenPipeError):
            self.failure = "raised an exception"
        self.stop_process()
        return None

    def measure_job(self, deadline):
        results = None
        if not self.failure:
            self.connection.send(None)
            results = self.receive_message(deadline)
        self.stop_process()
        return results or [CheckResult(self.job.name, False, f"{self.failure}: see {self.job.log_path}")]

    def stop_process(self):
        if self.process.is_alive():
            for child in psutil.Process(self.process.pid).children(recursive=True):
                child.kill()
            self.process.kill()
        self.process.join()


def run_jobs(jobs, worker_count, deadline):
    """Return the results of ``jobs``, run ``worker_count`` at a time until ``deadline`` on ``time.monotonic``."""
    results = []
    for start_index in range(0, len(jobs), worker_count):
        batch = jobs[start_index : start_index + worker_count]
        preparation_deadline = deadline - MEASUREMENT_SECONDS * len(batch)
        workers = [Worker(job) for job in batch]
        try:
            for worker in workers:
                worker.receive_message(preparation_deadline)
            for worker in workers:
                results += worker.measure_job(deadline)
        finally:
            for worker in workers:
                worker.stop_process()
    return results
