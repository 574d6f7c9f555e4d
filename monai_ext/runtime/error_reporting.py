"""Reporting errors on the command line. Library callers get ordinary exceptions instead.

The command line imports this module before it parses its arguments, so it must not import NumPy or torch.
"""

from __future__ import annotations

import errno
import signal
import sys
import threading
from types import TracebackType

from monai_ext.runtime.errors import InputError, iter_error_chain

# MONAI raises these config errors with generic types, so only their text identifies them.
MONAI_INSTANTIATION_ERROR_PREFIX = "Failed to instantiate"
MONAI_KEYWORD_LIST_PREFIX = " with keywords"
MONAI_LOOKUP_ERROR_PREFIXES = ("Cannot locate class", "the referring item")

_DEFAULT_OS_ERROR_REMEDY = "Check that path and its permissions."
_DISK_FULL_REMEDY = "Free some space, then run the same command again."
_REMEDIES_BY_ERRNO = {
    errno.EACCES: "Check that path and its permissions, and close any program that has it open.",
    errno.ENOSPC: _DISK_FULL_REMEDY,
    errno.EDQUOT: _DISK_FULL_REMEDY,
    errno.EFBIG: _DISK_FULL_REMEDY,
}


def _format_known_error(error: BaseException) -> str | None:
    """Return the message for ``error`` itself, if its type shows that the user can resolve it."""
    if isinstance(error, InputError):
        return f"Error: {error}"
    if isinstance(error, KeyboardInterrupt):
        return "Stopped. Run the same command again to continue."
    if isinstance(error, MemoryError):
        return "Error: ran out of memory. Lower --workers, or --batch_size."
    if isinstance(error, OSError) and error.errno:
        description = f"{error.strerror}: {error.filename}" if error.filename else error.strerror
        remedy = _REMEDIES_BY_ERRNO.get(error.errno, _DEFAULT_OS_ERROR_REMEDY)
        return f"Error: {description}. {remedy}"
    return None


def _format_monai_config_error(error: BaseException) -> str | None:
    """Return the message for ``error``, if MONAI raised it for an invalid config entry."""
    message = str(error)
    *_, root_cause = iter_error_chain(error)
    if message.startswith(MONAI_INSTANTIATION_ERROR_PREFIX) and isinstance(root_cause, ValueError | TypeError):
        summary, _, _ = message.partition(MONAI_KEYWORD_LIST_PREFIX)
        return f"Error: {summary}: {root_cause} (--traceback true shows where)"
    if message.startswith(MONAI_LOOKUP_ERROR_PREFIXES):
        return f"Error in the config: {message}"
    return None


def format_user_error(error: BaseException) -> str | None:
    """Return the cause and the remedy of an error that the user can resolve, or ``None`` for an internal error."""
    for cause in iter_error_chain(error):
        message = _format_known_error(cause)
        if message:
            return message
    return _format_monai_config_error(error)


def _print_uncaught_error(
    error_type: type[BaseException], error: BaseException, traceback: TracebackType | None
) -> None:
    message = format_user_error(error)
    if message:
        print(f"\n{message}", file=sys.stderr)
    else:
        sys.__excepthook__(error_type, error, traceback)


def install_error_handlers(traceback: bool = False) -> None:
    """Print user errors without a traceback unless ``traceback`` is true, and handle SIGTERM like Ctrl-C."""
    sys.excepthook = sys.__excepthook__ if traceback else _print_uncaught_error
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)
