"""Helpers for the tests of stored files."""

from pathlib import Path

from tests.support import BUS, REPOSITORY_ROOT

STORED_BUS_RUN = REPOSITORY_ROOT / "tests" / "format_1" / "runs" / BUS


def snapshot_files(directory):
    """Return the content and the modification time of each file in ``directory`` that is not hidden, by name."""
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path(directory).glob("[!.]*.*")}


def overwrite_with_zeros(path, offset, byte_count):
    """Damage a file without changing its size."""
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(bytes(byte_count))
