"""The public data that docs/benchmarks.md describes. Tests use it when ``MONAI_EXT_DATA`` names its directory."""

import os
from pathlib import Path

import pytest

DATA_DIRECTORY = Path(os.environ.get("MONAI_EXT_DATA") or "none").absolute()
requires_real_data = pytest.mark.skipif(not DATA_DIRECTORY.is_dir(), reason="MONAI_EXT_DATA is not set")
