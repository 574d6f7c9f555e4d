"""Fixtures for the tests of earlier formats."""

import json
import sys

import pytest
import timm
from safetensors.torch import save_file

from tests.store.migrations.format_2_helpers import (
    ENCODER_NAME,
)


@pytest.fixture(scope="module")
def encoder_directory(tmp_path_factory):
    """A local ``--encoder`` directory. Its random weights differ from the fixtures' initial ones."""
    directory = tmp_path_factory.mktemp("encoder")
    encoder = timm.create_model(ENCODER_NAME)
    config = {"architecture": ENCODER_NAME, "pretrained_cfg": encoder.pretrained_cfg}
    save_file(encoder.state_dict(), directory / "model.safetensors")
    (directory / "config.json").write_text(json.dumps(config), encoding="utf-8")
    return str(directory)


@pytest.fixture(autouse=True)
def restore_import_path(monkeypatch):
    """Undo the change to ``sys.path`` that an exported config makes."""
    monkeypatch.setattr(sys, "path", list(sys.path))
