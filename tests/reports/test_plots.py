"""The text of the SVG charts."""

from xml.etree import ElementTree

import pytest

from monai_ext.reports.plots import plot_paired_scores, plot_series
from tests.reports.browser import open_data_uri


@pytest.mark.parametrize("sizes", [(1200, 1500), (30, 30), (0.01, 900), (12, 1300)])
def test_every_axis_has_ticks_and_a_visible_label(sizes):
    chart = plot_series({"lesion": [(size, 0.5) for size in sizes]}, "Size", "Dice", scatter=True)
    svg = ElementTree.parse(open_data_uri(chart))
    for axis_number, expected_label in enumerate(["Size", "Dice"], 1):
        *ticks, label = svg.iterfind(f".//*[@id='matplotlib.axis_{axis_number}']//{{*}}text")
        assert len(ticks) >= 2
        assert label.text == expected_label
        assert min(float(label.get("x")), float(label.get("y"))) > 5


def test_method_names_with_special_characters_are_displayed():
    method_names = ["$\\frac$ <肝>", "_private", "bell\a"]
    chart = plot_paired_scores(dict.fromkeys(method_names, {"a": 0.5, "b": 0.7}), "Dice")
    texts = {element.text for element in ElementTree.parse(open_data_uri(chart)).iterfind(".//{*}text")}
    assert texts >= {"$\\frac$ <肝>", "_private", "bell"}
