"""Cases are read from CSV, JSON and inline data lists."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.cases.helpers import assert_case_arrays_equal, list_cases
from tests.support import (
    BRATS,
    BRATS_2023_SUFFIXES,
    BUS,
    assert_raises_input_error,
    read_case_arrays,
    save_image_2d,
    write_brats,
)

CSV_TEXTS = {
    "quoted": 'image,label,group,fold\nimages/a.png,masks/a.png,7,0\n"images/b, é.png","masks/b, é.png",7,1\n',
    "spreadsheet": (
        "\ufeffMy list;;;\r\n\r\nImage; Mask ;Patient;Fold\r\n"
        "images\\a.png;masks\\a.png;7.0;0\r\n;;;\r\nimages/b, é.png;masks/b, é.png; 7;1,0"
    ),
    "tabs": "case\tgroup\tfold\nA\t7\t0\nb, é.png\t7\t1\n",
    "unnormalized": 'case,group,fold\n\uff41,7E+00,0\n"b, e\u0301",\uff10\uff17,1\n',
}


@pytest.fixture
def labeled_images():
    for case_id in ("a", "b, é", "c"):
        save_image_2d(f"images/{case_id}.png", np.uint8(np.eye(8)))
        save_image_2d(f"masks/{case_id}.png", np.uint8(np.eye(8)))


@pytest.fixture(params=CSV_TEXTS)
def csv_path(request, labeled_images):
    Path("list.csv").write_text(CSV_TEXTS[request.param], encoding="utf-8")
    return "list.csv"


def make_entry(case_id):
    return {"image": f"images/{case_id}.png", "label": f"masks/{case_id}.png"}


@pytest.fixture
def json_path(labeled_images):
    sections = {"training": [make_entry("a")], "validation": [make_entry("c")], "test": ["x.png"]}
    Path("list.json").write_text(json.dumps(sections))
    return "list.json"


def test_csv_cells_are_normalized(csv_path):
    cases = list_cases(BUS, None, datalist=csv_path)
    assert [(case.id, case.group, case.fold) for case in cases] == [("a", "7", 0), ("b, é", "7", 1)]


def test_csv_cases_have_their_masks(csv_path):
    assert [label.sum() for _, label in read_case_arrays(BUS, datalist=csv_path).values()] == [8, 8]


def test_json_sections_define_subsets(json_path):
    cases = list_cases(BUS, None, datalist=json_path)
    assert {case.id: case.subset for case in cases} == {"a": None, "c": "validation"}


def test_missing_listed_file_is_reported(json_path):
    shutil.rmtree("masks")
    with assert_raises_input_error("masks/a.png", "does not exist"):
        read_case_arrays(BUS, datalist=json_path)


def test_unknown_json_section_with_cases_is_rejected():
    Path("list.json").write_text(json.dumps({"training": ["p1.png"], "holdout": [{"image": "p2.png"}]}))
    with assert_raises_input_error("holdout"):
        read_case_arrays(BUS, datalist="list.json")


def test_inline_row_defines_its_group(labeled_images):
    (case,) = list_cases(BUS, None, datalist=[make_entry("a") | {"Patient": 7}])
    assert case.group == "7"


def test_series_column_overrides_series_option(labeled_images):
    rows = [make_entry("a") | {"series": "phase2"}, make_entry("c")]
    cases = list_cases(BUS, datalist=rows, series="phase1")
    assert [case.reader_options.series for case in cases] == ["phase2", "phase1"]


def test_listed_files_are_sorted_into_the_channel_order_of_the_task():
    case_id = "BraTS-GLI-00001-000"
    image, label = write_brats(".", case_id, BRATS_2023_SUFFIXES, (0, 1, 2, 3))
    mask_path, *image_paths = sorted(Path(case_id).glob("*.nii.gz"))
    arrays_by_id = read_case_arrays(BRATS, datalist=[{"image": image_paths, "label": mask_path}])
    assert_case_arrays_equal(arrays_by_id[case_id], image, label)


@pytest.mark.parametrize(
    ("filename", "text", "expected_text"),
    [
        ("list.json", "[" * 100_000, "too deeply"),
        ("list.csv", 'case,group\np1,"' + "x" * 200_000, "line 2"),
        ("list.csv", 'case,notes\np1,a\np2,"b\np10,c', "line 3"),
        ("list.csv", 'case,group\np1,"a\np2,"b\np10,c', "line 2"),
    ],
    ids=["deep nesting", "oversized cell", "unclosed quote", "multiline quote"],
)
def test_malformed_datalist_is_rejected(filename, text, expected_text):
    Path(filename).write_text(text, encoding="utf-8")
    with assert_raises_input_error(filename, expected_text):
        read_case_arrays(BUS, datalist=filename)
