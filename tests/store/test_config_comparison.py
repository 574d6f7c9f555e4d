"""Which differences between a stored and a requested config matter."""

import pytest

from monai_ext.store.config_comparison import describe_effective_differences

INFERER_TARGET = "monai_ext.inferers.SliceStackInferer"


def make_cases_config(**arguments):
    return {"entries": [{"_target_": "monai_ext.cases.CaseList", **arguments}]}


def test_added_option_with_its_default_is_no_difference():
    assert describe_effective_differences(make_cases_config(), make_cases_config(aligned=False)) == []


def test_removed_option_with_its_default_is_no_difference():
    assert describe_effective_differences(make_cases_config(aligned=False), make_cases_config()) == []


def test_added_option_with_another_value_is_a_difference():
    (difference,) = describe_effective_differences(make_cases_config(), make_cases_config(aligned=True))
    assert difference.startswith("entries::0::aligned ")


def test_argument_with_the_default_of_its_signature_is_no_difference():
    assert describe_effective_differences(make_cases_config(), make_cases_config(labelled=True)) == []


@pytest.mark.parametrize(("old_value", "new_value"), [(False, "auto"), ("auto", False)])
def test_default_of_an_option_differs_from_the_default_of_a_signature(old_value, new_value):
    old_config = {"_target_": INFERER_TARGET, "mirror": old_value}
    new_config = {"_target_": INFERER_TARGET, "mirror": new_value}
    assert len(describe_effective_differences(old_config, new_config)) == 1
