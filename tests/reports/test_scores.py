"""The score report, as a browser displays it."""

from types import SimpleNamespace

import numpy as np
import pytest

from monai_ext.io.grid import Grid
from monai_ext.metrics import score_case, summarize_scores
from monai_ext.reports.overlays import OverlayOptions, OverlayRenderer
from monai_ext.reports.scores import write_score_report
from tests.reports.browser import run_page_script
from tests.support import BRATS, BUS, evaluate_bundle, load_bundle_task, make_bundle_phantom

EVALUATION_SCRIPT = """
const values = getTexts("dd");
return {
  header: getTexts("dt").map((name, index) => [name, values[index]]),
  firstHeadline: getTexts(".headlines div")[0],
  captions: getTexts("figcaption"),
  legend: getTexts(".legend li"),
  tagOrder: [...new Set(selectAll("dl, .headlines, img, table").map((element) => element.localName))],
};"""
CASE_TABLE_SCRIPT = """
const getFirstCells = () => getTexts("#cases td").slice(0, 2);
const result = { initialRow: getFirstCells() };
selectAll("#cases th button")[1].click();
result.descendingRow = getFirstCells();
selectAll("#cases th button")[0].click();
selectAll("#next")[0].click();
result.secondPage = { firstCase: getFirstCells()[0], rowCount: selectAll("#cases tr:has(td)").length };
Object.assign(selectAll("#search")[0], { value: "19993" }).oninput();
selectAll("#cases td button")[0].click();
result.dialog = { titles: getTexts("dialog[open] h2"), imageCount: selectAll("dialog img").length };
return result;"""
CASE_COUNT = 20_000
SHIFT_COUNT = 10


@pytest.fixture(scope="module")
def evaluation(get_dataset_directory, get_trained_run, tmp_path_factory):
    directory = tmp_path_factory.mktemp("scores")
    summary = evaluate_bundle(BRATS, get_dataset_directory(BRATS), get_trained_run(BRATS), directory)
    return SimpleNamespace(summary=summary, page=run_page_script(directory / "report.html", EVALUATION_SCRIPT))


def test_header_names_the_model_data_split_and_date(evaluation, get_dataset_directory, get_trained_run):
    *fields, (last_name, _) = evaluation.page["header"]
    assert fields == [
        ["Model", str(get_trained_run(BRATS) / "model.pt")],
        ["Data", str(get_dataset_directory(BRATS))],
        ["Split", "held-out cases"],
    ]
    assert last_name == "Date"


def test_headlines_precede_images_and_tables(evaluation):
    assert evaluation.page["tagOrder"] == ["dl", "div", "img", "table"]


def test_first_headline_is_the_mean_dice_with_its_interval(evaluation):
    low, high = evaluation.summary["mean_dice_interval"]
    assert evaluation.page["firstHeadline"] == f"Dice{evaluation.summary['mean_dice']:.3f}{low:.3f} to {high:.3f}"


def test_glioma_regions_are_shown_on_their_conventional_channels(evaluation):
    assert evaluation.page["captions"][:3] == ["TC on t1ce", "WT on flair", "ET on t1ce"]


def test_legend_lists_the_classes(evaluation):
    assert evaluation.page["legend"][:3] == load_bundle_task(BRATS).classes


def test_calibration_is_plotted(evaluation):
    assert 0 < evaluation.summary["calibration_error"] < 1
    assert any("Calibration" in caption for caption in evaluation.page["captions"])


@pytest.fixture(scope="module")
def large_report(tmp_path_factory):
    """A report on ``CASE_COUNT`` cases. The last digit of a case's number is the shift of its prediction."""
    task = load_bundle_task(BUS)
    _, label = make_bundle_phantom(BUS)
    grid = Grid(label.shape, np.eye(4))
    rows = []
    thumbnails = {}
    for shift in range(SHIFT_COUNT):
        prediction = np.roll(label, shift, 0)
        (row,) = score_case("", prediction, label, grid, task)
        renderer = OverlayRenderer(task, grid, (label, prediction), None)
        images = renderer.render_worst_regions([row], OverlayOptions.from_case_count(CASE_COUNT))
        case_ids = [f"case{index}" for index in range(shift, CASE_COUNT, SHIFT_COUNT)]
        rows += [row | {"case": case_id} for case_id in case_ids]
        thumbnails |= dict.fromkeys(case_ids, images)
    directory = tmp_path_factory.mktemp("report")
    summary = summarize_scores(rows, task) | {"scored": "given masks"}
    details = {"rows": rows, "examples": [], "pictures": thumbnails, "classes": task.classes}
    write_score_report(directory, "Large report", {}, summary, details)
    return SimpleNamespace(path=directory / "report.html", lowest_dice=rows[-1]["dice"])


@pytest.fixture(scope="module")
def case_table(large_report):
    return run_page_script(large_report.path, CASE_TABLE_SCRIPT)


def test_report_on_20000_cases_is_below_10_megabytes(large_report):
    assert large_report.path.stat().st_size < 10e6


def test_case_table_starts_with_the_worst_case(case_table, large_report):
    assert case_table["initialRow"] == ["case9", f"{large_report.lowest_dice:.3f}"]


def test_clicking_the_sorted_column_reverses_the_order(case_table):
    assert case_table["descendingRow"] == ["case0", "1.000"]


def test_case_table_is_paginated_in_natural_order(case_table):
    assert case_table["secondPage"] == {"firstCase": "case20", "rowCount": 20}


def test_search_result_opens_with_its_image(case_table):
    assert case_table["dialog"] == {"titles": ["case19993"], "imageCount": 1}
