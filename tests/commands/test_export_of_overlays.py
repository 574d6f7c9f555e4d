"""Exporting a run that was fine-tuned from bare weights, with an overlay that contains private names."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from monai_ext.config import open_bundle
from tests.support import BUS, evaluate_bundle, export_without_onnx, read_json, train_bundle


def make_overlay():
    datalist = [
        {
            "image": f"Smith/imagesTr/patient00{index}_0000.png",
            "label": f"Smith/labelsTr/patient00{index}.png",
            "group": f"Jones{index}",
        }
        for index in range(10)
    ]
    checkpoint_saver = {
        "_target_": "CheckpointSaver",
        "save_dir": "$'Smith/' + 'checkpoints'",
        "save_dict": {"net": "@network"},
        "save_interval": 1,
    }
    return {
        "cases::datalist": datalist,
        "+train::handlers": [checkpoint_saver],
        "Jones": {"patient001": 1},
        "optimizer::weight_decay": 0.125,
    }


@pytest.fixture(scope="module")
def export_directory(get_dataset_directory, get_trained_run, tmp_path_factory):
    root = tmp_path_factory.mktemp("overlay_export")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(root)
        torch.save(torch.load(get_trained_run(BUS) / "model.pt")["model"], "bare.pt")
        shutil.copytree(get_dataset_directory(BUS), "Smith")
        Path("overlay.json").write_text(json.dumps(make_overlay()))
        train_bundle(BUS, None, "run", [root / "overlay.json"], finetune="bare.pt")
        evaluate_bundle(BUS, "Smith", "run", "run/test")
        export_without_onnx("run", "--output_dir", "zoo")
    return root / "zoo"


def test_export_contains_no_private_name(export_directory):
    paths = [*(export_directory / "configs").iterdir(), *(export_directory / "docs").iterdir()]
    text = "".join(path.read_text(encoding="utf-8") for path in paths)
    assert [name for name in ("Smith", "Jones", "patient00", "bare.pt") if name in text] == []


def test_scores_after_bare_weights_are_not_called_held_out(export_directory):
    assert read_json(export_directory / "configs/metadata.json")["eval_cases"] == "cases not known to be held out"


def test_export_keeps_an_overridden_hyperparameter(export_directory):
    assert open_bundle(export_directory).parser.get_parsed_content("optimizer").defaults["weight_decay"] == 0.125
