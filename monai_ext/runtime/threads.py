"""Thread pools and allocator settings for work on the CPU."""

from __future__ import annotations

import ctypes
import platform
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import torch

from monai_ext.runtime.resources import get_available_memory, get_cpu_count

Item = TypeVar("Item")
Result = TypeVar("Result")

MEMORY_PER_WORKER = 2 * 2**30  # bytes
MAX_DEFAULT_WORKER_COUNT = 16

# The parameter numbers of mallopt, from glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_TOP_PAD = -2
M_MMAP_THRESHOLD = -3
MALLOC_BYTES_BY_PARAMETER = {M_MMAP_THRESHOLD: 2**28, M_TRIM_THRESHOLD: 2**30, M_TOP_PAD: 2**26}


@cache
def retain_freed_memory() -> None:
    """Make glibc reuse freed activations. By default it unmaps them, which causes page faults at every step."""
    libc_name, _ = platform.libc_ver()
    if libc_name == "glibc":
        libc = ctypes.CDLL(None)
        for parameter, byte_count in MALLOC_BYTES_BY_PARAMETER.items():
            libc.mallopt(parameter, byte_count)


def limit_thread_count() -> int:
    """Lower torch's thread count to the CPUs that this process may use, and return it. torch ignores cgroup quotas."""
    cpu_count = get_cpu_count()
    if torch.get_num_threads() > cpu_count:
        torch.set_num_threads(cpu_count)
    return torch.get_num_threads()


def map_in_parallel(
    function: Callable[[Item], Result], items: Sequence[Item], workers: int | None = None
) -> Iterator[Result]:
    """Yield ``function(item)`` for each of ``items``, in order, from a thread pool that buffers few results.

    torch's threads are divided among the ``workers``. By default there is one worker for each of those threads, as
    far as the available memory allows.
    """
    thread_count = limit_thread_count()
    default_worker_count = min(thread_count, get_available_memory() // MEMORY_PER_WORKER, MAX_DEFAULT_WORKER_COUNT)
    worker_count = max(1, min(workers or default_worker_count, len(items)))
    threads_per_worker = max(1, thread_count // worker_count)
    pool = ThreadPoolExecutor(worker_count, initializer=torch.set_num_threads, initargs=(threads_per_worker,))
    pending_results: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending_results.append(pool.submit(function, item))
            if len(pending_results) > worker_count:
                yield pending_results.popleft().result()
        while pending_results:
            yield pending_results.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(thread_count)
