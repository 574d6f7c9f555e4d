"""Measuring elapsed time without the time for which the process was suspended."""

from __future__ import annotations

import threading
import time

TICK_SECONDS = 0.25
MAX_TICK_SECONDS = 1.0


class Stopwatch:
    """A context manager that counts wall-clock seconds, except under Ctrl-Z, SIGSTOP or a paused container.

    A thread ticks every ``TICK_SECONDS``. If a tick is late, the process was either suspended or held the
    interpreter's lock, and only the second uses CPU time. So a late tick counts its CPU time alone.

    Args:
        elapsed_seconds: the initial reading.
    """

    def __init__(self, elapsed_seconds: float = 0.0) -> None:
        self._elapsed_seconds = elapsed_seconds
        self._wall_time = time.monotonic()
        self._cpu_time = time.process_time()
        self._lock = threading.Lock()
        self._stopped = threading.Event()

    def read_seconds(self) -> float:
        """Return the seconds counted so far."""
        with self._lock:
            wall_time = time.monotonic()
            cpu_time = time.process_time()
            interval = wall_time - self._wall_time
            if interval > MAX_TICK_SECONDS:
                interval = min(interval, cpu_time - self._cpu_time + TICK_SECONDS)
            self._elapsed_seconds += interval
            self._wall_time = wall_time
            self._cpu_time = cpu_time
            return self._elapsed_seconds

    def _tick_until_stopped(self) -> None:
        while not self._stopped.wait(TICK_SECONDS):
            self.read_seconds()

    def __enter__(self) -> Stopwatch:
        threading.Thread(target=self._tick_until_stopped, daemon=True).start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._stopped.set()
