"""``raise_input_errors`` summarizes the messages of cases whose ids and paths contain spaces."""

import pytest

from monai_ext.runtime.errors import InputError, raise_input_errors

CASE_IDS = ("ann", "bo", "p (3)", "p (4)", "di")


@pytest.fixture(scope="module")
def summary():
    similar_messages = [f"{case_id}: /data/my scans/{case_id}.nii lacks t2. Add it." for case_id in CASE_IDS]
    repeated_messages = ["No scheme."] * 9
    with pytest.raises(InputError) as error_info:
        raise_input_errors([*similar_messages, "/data/e.nii is empty.", *repeated_messages], "Errors:")
    return str(error_info.value)


def test_remedy_of_similar_messages_appears_once(summary):
    assert summary.count("Add it") == 1


def test_similar_messages_are_counted(summary):
    assert "5 inputs" in summary


def test_files_of_omitted_messages_are_listed(summary):
    assert "di.nii" in summary


def test_different_message_is_listed_in_full(summary):
    assert "/data/e.nii is empty." in summary


def test_repeated_message_is_counted_separately(summary):
    assert "No scheme. (9 times)" in summary
