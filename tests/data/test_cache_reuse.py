"""Reusing, repairing and pruning the cache of preprocessed cases."""

import os
from pathlib import Path

from monai_ext.__main__ import main
from monai_ext.config import open_bundle
from tests.store.helpers import overwrite_with_zeros
from tests.support import BRATS, BUS


def fill_cache(bundle, dataset_directory, **overrides):
    """Cache a data set in the directory ``cache``, and return its entries."""
    parser = open_bundle(bundle, dataset_dir=dataset_directory, cache_dir="cache", **overrides).parser
    return parser.get_parsed_content("corpus").entries


def list_cache_files():
    return sorted(Path("cache/slices").glob("*/*.slices"))


def test_damaged_entry_of_the_same_size_is_rebuilt(get_dataset_directory):
    path = fill_cache(BUS, get_dataset_directory(BUS))[0].path
    expected_content = path.read_bytes()
    overwrite_with_zeros(path, 5000, 1000)
    assert fill_cache(BUS, get_dataset_directory(BUS))[0].path.read_bytes() == expected_content


def test_settings_that_change_no_value_share_their_entries(get_dataset_directory):
    fill_cache(BRATS, get_dataset_directory(BRATS))
    fill_cache(BRATS, get_dataset_directory(BRATS), **{"missing_modalities": True, "task#duplicate_similarity": 0.5})
    assert len(list_cache_files()) == 10


def test_prune_removes_only_old_entries(get_dataset_directory, capsys):
    fill_cache(BUS, get_dataset_directory(BUS))
    paths = list_cache_files()
    for path in paths[:4]:
        os.utime(path, (0, 0))
    main(["cache", "--cache_dir", "cache", "--prune"])
    assert list_cache_files() == paths[4:]
    assert "6 cases" in capsys.readouterr().out
