"""Capturing CUDA graphs, and recovering from a failed capture."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import TypeVar

import torch

from monai_ext.runtime.device import release_memory
from monai_ext.runtime.private_apis import end_cuda_pool_allocation

Result = TypeVar("Result")

STREAM_COUNT = 8
HIGH_STREAM_PRIORITY = -1
# torch reports a forbidden synchronization as a plain RuntimeError, so only its text identifies it.
SYNCHRONIZATION_ERROR_FRAGMENT = "synchroniz"


class FastPathUnavailableError(Exception):
    """Compilation or a CUDA graph cannot be used. The message is a clause that completes a warning."""


def describe_fast_path_failure(error: Exception, attempt: str) -> str:
    """Return one line that says why ``attempt``, a noun phrase such as "compilation", raised ``error``."""
    if isinstance(error, FastPathUnavailableError):
        return str(error)
    first_line, _, _ = str(error).strip().partition("\n")
    return f"{attempt} failed ({type(error).__name__}: {first_line})"


@contextmanager
def use_side_stream(device: torch.device) -> Iterator[None]:
    """Run the block on a new stream. A capture and its warm-up passes cannot use the default stream."""
    main_stream = torch.cuda.current_stream(device)
    side_stream = torch.cuda.Stream(device)
    side_stream.wait_stream(main_stream)
    try:
        with torch.cuda.stream(side_stream):
            yield
    finally:
        main_stream.wait_stream(side_stream)


@cache
def _get_worker_streams(device: torch.device) -> list[torch.cuda.Stream]:
    """Return a fixed set of streams, because cuBLAS keeps a workspace for each stream that it has used.

    Their priority takes them from a different stream pool than that of any capture.
    """
    return [torch.cuda.Stream(device, priority=HIGH_STREAM_PRIORITY) for _ in range(STREAM_COUNT)]


def make_multi_stream_runner(jobs: Sequence[Callable[[], None]], device: torch.device) -> Callable[[], None]:
    """Return a function that runs independent ``jobs`` on several streams, so that a graph overlaps their kernels."""
    streams = _get_worker_streams(device)[: len(jobs)]

    def run_jobs() -> None:
        main_stream = torch.cuda.current_stream(device)
        for stream_index, stream in enumerate(streams):
            stream.wait_stream(main_stream)
            with torch.cuda.stream(stream):
                for job in jobs[stream_index::STREAM_COUNT]:
                    job()
        for stream in streams:
            main_stream.wait_stream(stream)

    return run_jobs


@contextmanager
def forbid_cuda_sync() -> Iterator[None]:
    """Raise ``FastPathUnavailableError`` if the block synchronizes with the GPU, which would abort a capture."""
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode")
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        except RuntimeError as error:
            if SYNCHRONIZATION_ERROR_FRAGMENT not in str(error):
                raise
            reason = "the network or the loss synchronizes with the GPU, which a CUDA graph cannot capture"
            raise FastPathUnavailableError(reason) from error
        finally:
            torch.cuda.set_sync_debug_mode(previous_mode)


def capture_cuda_graph(function: Callable[[], Result], device: torch.device) -> tuple[torch.cuda.CUDAGraph, Result]:
    """Return a graph of ``function``, and its result, whose tensors each replay overwrites.

    Call this on a side stream, after a warm-up call of ``function``.
    """
    release_memory(device)  # garbage-collecting an earlier graph during the capture would abort it
    graph = torch.cuda.CUDAGraph()
    memory_pool = torch.cuda.graph_pool_handle()
    stream = torch.cuda.current_stream(device)
    try:
        with torch.cuda.graph(graph, memory_pool, stream, capture_error_mode="thread_local"):
            return graph, function()
    except Exception:
        # If CUDA aborts a capture, torch's allocator and random generator can remain in capture mode.
        with suppress(RuntimeError):
            end_cuda_pool_allocation(device, memory_pool)
        generator = torch.cuda.default_generators[device.index]
        generator.graphsafe_set_state(generator.clone_state())
        raise
