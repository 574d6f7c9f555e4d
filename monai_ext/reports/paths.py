"""Short forms of the paths that reports display."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from monai_ext.io.case import Case
from monai_ext.io.case_reader import get_case_paths


def find_common_directory(paths: Sequence[Path]) -> Path:
    """Return the deepest directory that contains all ``paths``."""
    parent_components = [path.absolute().parent.parts for path in paths]
    return Path(*os.path.commonprefix(parent_components))


def get_distinct_path_suffixes(paths: Sequence[Path]) -> list[str]:
    """Return each path relative to the common directory of ``paths``, with forward slashes."""
    common_depth = len(find_common_directory(paths).parts)
    return ["/".join(path.absolute().parts[common_depth:]) for path in paths]


def get_data_directory(cases: Sequence[Case]) -> str:
    """Return the deepest directory that contains the images and labels of all ``cases``."""
    paths: list[Path] = []
    for case in cases:
        paths += get_case_paths(case, "image")
        paths += get_case_paths(case, "label")
    return str(find_common_directory(paths))
