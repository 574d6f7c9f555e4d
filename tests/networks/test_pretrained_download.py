"""Downloading encoder weights in a container."""

import errno

import timm

from monai_ext.config.workflow import open_bundle
from tests.support import BUS, assert_raises_input_error


def test_download_into_a_read_only_home_names_hf_home(monkeypatch):
    create_model = timm.create_model

    def create_model_without_saving(name, pretrained, **options):
        if pretrained:
            raise OSError(errno.EROFS, "Read-only file system")
        return create_model(name, **options)

    monkeypatch.setattr(timm, "create_model", create_model_without_saving)
    with assert_raises_input_error("HF_HOME", "--encoder"):
        open_bundle(BUS, encoder="test_resnet")
