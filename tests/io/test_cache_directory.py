"""The cache directory on read-only file systems."""

from pathlib import Path
from unittest.mock import Mock

import pytest

from monai_ext.io.cache_directory import get_cache_directory
from tests.containers import make_read_only_directory
from tests.support import AUTO, BUS, assert_raises_input_error, read_json, train_bundle


def test_training_with_a_read_only_home_finishes_with_one_warning(get_dataset_directory, monkeypatch, capsys):
    dataset_directory = get_dataset_directory(AUTO)
    monkeypatch.setenv("XDG_CACHE_HOME", str(make_read_only_directory(monkeypatch)))
    train_bundle(AUTO, dataset_directory, "run")
    assert read_json("run/run.json")["finished"]
    assert capsys.readouterr().out.count("--cache_dir") == 1


def test_cache_directory_does_not_require_a_home_directory(monkeypatch):
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setattr(Path, "expanduser", Mock(side_effect=RuntimeError("Could not determine home directory.")))
    assert get_cache_directory().is_dir()


@pytest.mark.parametrize("bundle", [AUTO, BUS])
def test_read_only_cache_dir_is_rejected(bundle, get_dataset_directory, monkeypatch):
    read_only_directory = make_read_only_directory(monkeypatch)
    with assert_raises_input_error("--cache_dir", read_only_directory):
        train_bundle(bundle, get_dataset_directory(bundle), "run", cache_dir=read_only_directory / "cache")
