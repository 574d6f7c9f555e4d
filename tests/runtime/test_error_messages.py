"""Building the messages of input errors."""

import subprocess
import sys

import pytest

from monai_ext.runtime.errors import InputError, format_truncated_list, raise_input_errors
from tests.support import REPOSITORY_ROOT


def list_error_items(messages):
    with pytest.raises(InputError) as error_info:
        raise_input_errors(messages, "Heading")
    _, *items = str(error_info.value).split("\n  - ")
    return items


def test_no_messages_raise_no_error():
    raise_input_errors([], "Heading")


def test_three_similar_messages_are_listed_in_full():
    messages = [f"case{index}.nii is empty." for index in range(3)]
    assert list_error_items(messages) == messages


def test_four_similar_messages_are_summarized_in_one_item():
    (item,) = list_error_items([f"case{index}: case{index}.nii is empty." for index in range(4)])
    assert item.endswith("case1.nii, case2.nii, case3.nii.")


def test_identical_messages_are_counted():
    assert list_error_items(["No labels."] * 5) == ["No labels. (5 times)"]


def test_a_truncated_list_counts_the_omitted_items():
    assert format_truncated_list(range(5), limit=2) == "0, 1 and 3 more"


def test_error_reporting_imports_neither_numpy_nor_torch():
    script = "import sys, monai_ext.runtime.error_reporting; print(sorted({'numpy', 'torch'} & set(sys.modules)))"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=REPOSITORY_ROOT, text=True)
    assert output.strip() == "[]"
