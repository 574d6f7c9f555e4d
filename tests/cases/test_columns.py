"""An unused column of a data list is rejected if it may define a split, and otherwise reported."""

import json
from pathlib import Path

import pytest

from tests.cases.helpers import CASE_NUMBERS, get_common_warnings, write_pairs
from tests.support import BUS, assert_raises_input_error, read_case_arrays

AMBIGUOUS_COLUMNS = {
    "patient_name": ["a", "b", "c"],
    "train_test": ["0", "1", "1"],
    "who": ["x", "x", "y"],
    "usage": ["test", "test", "test"],
    "PID": ["1", "2", "3"],
}


def write_datalist(column, values, datalist_format="csv"):
    """Write three cases, and return a data list of them with the additional ``column``."""
    write_pairs("p{}.png", "p{}_mask.png")
    rows = [
        {"image": f"p{case_number}.png", "label": f"p{case_number}_mask.png", column: value}
        for case_number, value in zip(CASE_NUMBERS, values)
    ]
    if datalist_format == "inline":
        return rows
    path = Path(f"list.{datalist_format}")
    if datalist_format == "json":
        path.write_text(json.dumps(rows))
    else:
        header = ",".join(rows[0])
        lines = [",".join(row.values()) for row in rows]
        path.write_text("\n".join([header, *lines]))
    return path


@pytest.mark.parametrize("column", AMBIGUOUS_COLUMNS)
@pytest.mark.parametrize("datalist_format", ["csv", "json", "inline"])
def test_ambiguous_column_is_rejected_for_training(column, datalist_format):
    datalist = write_datalist(column, AMBIGUOUS_COLUMNS[column], datalist_format)
    with assert_raises_input_error(f"'#{column}'", "'group'", "'split'"):
        read_case_arrays(BUS, datalist=datalist)


@pytest.mark.parametrize("column", AMBIGUOUS_COLUMNS)
def test_ambiguous_column_is_a_warning_for_prediction(column):
    datalist = write_datalist(column, AMBIGUOUS_COLUMNS[column])
    assert column in get_common_warnings(BUS, datalist=datalist, labelled=False)


@pytest.mark.parametrize("column", AMBIGUOUS_COLUMNS)
def test_column_with_hash_prefix_is_ignored(column):
    datalist = write_datalist(f"#{column}", AMBIGUOUS_COLUMNS[column])
    assert len(read_case_arrays(BUS, datalist=datalist)) == len(CASE_NUMBERS)


def test_descriptive_columns_are_named_in_a_warning():
    write_pairs("p{}.png", "p{}_mask.png")
    Path("list.csv").write_text("case,sex,file size,score\np1,f,3,0.1\np2,f,3,0.2\np10,m,4,0.3")
    assert "sex, file size, score" in get_common_warnings(BUS, datalist="list.csv")
