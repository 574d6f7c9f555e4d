"""Non-Latin class names under cp1252, the default encoding on Windows, simulated on any platform."""

import io
import json
import locale
from contextlib import redirect_stdout
from pathlib import Path

import pytest

from monai_ext.__main__ import main
from monai_ext.cases.phantoms import write_phantoms
from monai_ext.config import open_bundle
from monai_ext.task import Task
from tests.support import BUS, assert_raises_input_error, export_without_onnx

CLASS_NAME = "肝臓"
FLAGS_BY_COMMAND = {"check": [], "plan": [], "train": ["--epochs", "1", "--device", "cpu"]}


@pytest.fixture(scope="module")
def work_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("encoding")


@pytest.fixture(scope="module")
def console_outputs(work_directory):
    """The bytes that each command prints on a cp1252 console. Its output directory has the command's name."""
    task = Task("ct", ["ct"], [CLASS_NAME])
    dataset_directory = write_phantoms(task, work_directory / "data", 6, (32, 32, 10), prefix="patient")
    outputs = {}
    for command_name, flags in FLAGS_BY_COMMAND.items():
        with redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding="cp1252")) as console:
            main([command_name, str(dataset_directory), "--output_dir", str(work_directory / command_name), *flags])
        outputs[command_name] = console.buffer.getvalue()
    return outputs


@pytest.mark.parametrize("command_name", list(FLAGS_BY_COMMAND))
def test_a_cp1252_console_shows_a_non_latin_name_escaped(command_name, console_outputs):
    assert CLASS_NAME.encode("ascii", "backslashreplace") in console_outputs[command_name]


@pytest.mark.usefixtures("console_outputs")
def test_a_saved_plan_is_decoded_correctly_as_cp1252(work_directory):
    plan = json.loads((work_directory / "plan" / "plan.json").read_text(encoding="cp1252"))
    assert plan["task::classes"] == [CLASS_NAME]


@pytest.mark.usefixtures("console_outputs")
def test_an_exported_config_is_decoded_correctly_as_cp1252(work_directory):
    export_without_onnx(work_directory / "train", "--output_dir", "export")
    config = json.loads(Path("export/configs/inference.json").read_text(encoding="cp1252"))
    assert config["task"]["classes"] == [CLASS_NAME]


def test_a_utf8_config_is_rejected_where_monai_would_misread_it(monkeypatch, tmp_path):
    monkeypatch.setattr(locale, "getpreferredencoding", lambda *_: "cp1252")
    config_path = tmp_path / "names.json"
    config_path.write_text('{"task::classes": ["Läsion"]}', encoding="utf-8")
    with assert_raises_input_error(config_path, "PYTHONUTF8=1"):
        open_bundle(BUS, ["train.json", config_path])
