"""Console output: the package's loggers, and progress bars. Only rank 0 prints."""

from __future__ import annotations

import logging
import sys
from typing import Any

from tqdm import tqdm

from monai_ext.runtime.distributed import get_rank


class ConsoleHandler(logging.Handler):
    """Writes messages to the current ``sys.stdout``, above any progress bar.

    It escapes each character that the stream's encoding lacks, as cp1252 does on Windows.
    """

    def emit(self, record: logging.LogRecord) -> None:
        if get_rank() > 0 or sys.stdout is None:  # pythonw has no standard output
            return
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        encoded_message = self.format(record).encode(encoding, errors="backslashreplace")
        tqdm.write(encoded_message.decode(encoding))
        sys.stdout.flush()


def _configure_package_logger() -> None:
    """Print the package's messages from the level ``INFO``, unless the host program has configured its logger."""
    package_logger = logging.getLogger("monai_ext")
    if package_logger.level == logging.NOTSET:
        package_logger.setLevel(logging.INFO)
    if not package_logger.handlers:
        package_logger.addHandler(ConsoleHandler())
        package_logger.propagate = False


_configure_package_logger()


def get_logger(module_name: str) -> logging.Logger:
    """Return a module's logger. Importing it from here ensures that the package's logger is configured."""
    return logging.getLogger(module_name)


def create_progress_bar(*args: Any, **tqdm_options: Any) -> tqdm:
    """Return a progress bar that is displayed only on a terminal, and only on rank 0."""
    tqdm_options.setdefault("delay", 0.2)
    return tqdm(*args, disable=get_rank() > 0 or None, mininterval=0.2, **tqdm_options)
