"""Text from a data set, a data list or a path is never evaluated or resolved as config syntax."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from monai.bundle import ConfigParser

from monai_ext.__main__ import main
from monai_ext.cases.phantoms import make_phantom
from monai_ext.config import open_bundle
from monai_ext.store.config_escaping import escape_config_value, unescape_config_value
from monai_ext.task import Task
from tests.support import (
    AUTO,
    BUS,
    evaluate_bundle,
    export_without_onnx,
    make_bundle_arguments,
    read_csv_rows,
    run_bundle_inference,
    run_python_module,
    save_nifti,
)

CODE_EXPRESSION = "$open('ran','w')"
TOKENS = ["$", "@", "%", "#", "::", "@#", "%::", "@task", "'", "_target_", CODE_EXPRESSION, "é", " ", "a"]
TEXTS = st.lists(st.sampled_from(TOKENS), max_size=4).map("".join)
NAMES = TEXTS.filter(lambda text: text and text == text.strip())
PLAIN_VALUES = st.recursive(
    TEXTS | st.integers() | st.none(),
    lambda children: st.lists(children, max_size=3) | st.dictionaries(TEXTS, children, max_size=3),
)


def escape_and_serialize(value):
    return json.loads(json.dumps(escape_config_value(value)))


@settings(max_examples=150)
@given(PLAIN_VALUES)
def test_unescaping_inverts_escaping(value):
    assert unescape_config_value(escape_and_serialize(value)) == value


@settings(max_examples=150)
@given(PLAIN_VALUES)
def test_escaped_value_passes_through_the_parser_unchanged(value):
    parser = ConfigParser({"task": 1, "a": {"b": [escape_and_serialize(value)]}})
    assert parser.get_parsed_content("a::b") == [value]
    assert not Path("ran").exists()


def write_dataset(directory, case_ids, channels, classes, datalist_name):
    """Write a data set with those names, and return the path of its data list."""
    rows = []
    for seed, case_id in enumerate(case_ids):
        image, label = make_phantom(Task("mri", channels, classes), seed, (24, 24, 3))
        row = {"case": case_id, "group": case_id, "image": f"x/{case_id}.nii", "label": f"y/{case_id}.nii"}
        save_nifti(directory / row["image"], np.stack(image, -1))
        save_nifti(directory / row["label"], label)
        rows.append(row)
    description = {"modality": dict(enumerate(channels)), "labels": dict(enumerate(["background", *classes]))}
    (directory / "dataset.json").write_text(json.dumps(description))
    datalist_path = directory / f"{datalist_name}.json"
    datalist_path.write_text(json.dumps(rows))
    return datalist_path


@settings(max_examples=2)
@example([CODE_EXPRESSION, "@task", "%task", "#", "::", "@#"])
@given(st.lists(NAMES, min_size=6, max_size=6, unique=True))
def test_user_supplied_names_stay_text_from_planning_to_export(texts):
    if sys.platform == "win32":
        texts = [text.replace(":", ";") for text in texts]  # a file name cannot have a colon there
    root = Path(tempfile.mkdtemp(dir="."))
    dataset_directory = root / f"{texts[0]}data"
    run_directory = root / f"{texts[1]}run"
    export_directory = root / f"{texts[2]}zoo"
    classes = [f"{text}{index}" for index, text in enumerate(texts)]
    channels = [f"{text}channel{index}" for index, text in enumerate(texts[1:] + texts[:1])]
    case_ids = list(classes)
    datalist_path = write_dataset(dataset_directory, case_ids, channels, classes, texts[3])
    data_options = {"dataset_dir": dataset_directory, "datalist": datalist_path}

    main(["plan", str(dataset_directory), "--datalist", str(datalist_path), "--epochs", "1", "--output_dir", str(root)])
    open_bundle(AUTO, ["train.json", root.absolute() / "plan.json"], **data_options, output_dir=run_directory).run()
    summary = evaluate_bundle(AUTO, dataset_directory, run_directory, run_directory / "test", datalist=datalist_path)
    assert list(summary["regions"]) == classes
    # A CSV cell that a spreadsheet would evaluate has a leading apostrophe.
    scored_regions = {row["region"].removeprefix("'") for row in read_csv_rows(run_directory / "test/scores.csv")}
    assert scored_regions == {name.removeprefix("'") for name in classes}

    export_without_onnx(
        run_directory, "--output_dir", export_directory, "--authors", texts[4], "--data_source", texts[2]
    )
    for config_name in ("train.json", "inference.json"):
        parser = open_bundle(export_directory, [config_name], **data_options, output_dir=root / config_name).parser
        task = parser.get_parsed_content("task")
        assert (task.classes, task.channels) == (classes, channels)
    assert parser.get_parsed_content("_meta_::authors") == texts[4]
    mask_directory = parser.get_parsed_content("job").run()
    assert {path.name for path in mask_directory.glob("*.gz")} == {f"{case_id}_pred.nii.gz" for case_id in case_ids}
    assert not Path("ran").exists()


def test_paths_and_labels_on_the_command_line_stay_text(get_dataset_directory):
    shutil.copytree(get_dataset_directory(BUS), "@data#2")
    options = {"dataset_dir": "@data#2", "output_dir": "$run", "labels": "1=@task", "epochs": 1, "device": "auto"}
    exit_code, output = run_python_module(*make_bundle_arguments("training", BUS, **options))
    assert exit_code == 0, output
    assert torch.load("$run/model.pt")["label_scheme"] == {"1": "@task"}

    options = {"dataset_dir": "@data#2", "ckpt": "$run", "output_dir": "./%x"}
    exit_code, output = run_python_module(*make_bundle_arguments("inference", BUS, **options))
    assert exit_code == 0, output
    assert len(list(Path("%x").glob("*.png"))) == 10


def test_paths_in_a_python_call_stay_text(get_dataset_directory, get_trained_run):
    shutil.copytree(get_dataset_directory(BUS), "@data#2")
    shutil.copytree(get_trained_run(BUS), "$run")
    assert len(list(run_bundle_inference(BUS, "@data#2", "$run", "%y").glob("*.png"))) == 10
