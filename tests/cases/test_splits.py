"""``Split`` partitions the cases without dividing a group."""

from itertools import chain

from hypothesis import given
from hypothesis import strategies as st

from monai_ext.cases import Split
from tests.support import assert_raises_input_error

FOLD_COUNT = 5
GROUPS = {case_id: case_id for case_id in "abcdef"} | {"g": "a"}
FOLDS = dict(zip("abcdefg", [0, 0, 1, 1, 2, 2, 0]))

GROUP_NUMBERS = st.lists(st.integers(0, 20), min_size=12, max_size=60).filter(lambda numbers: len(set(numbers)) >= 8)
RANDOM_GROUPS = GROUP_NUMBERS.map(lambda numbers: {f"case{index}": str(number) for index, number in enumerate(numbers)})
SEEDS = st.integers(0, 9)


def split_every_fold(groups, seed):
    return [Split(fold, FOLD_COUNT, seed=seed)(groups) for fold in range(FOLD_COUNT)]


@given(RANDOM_GROUPS, SEEDS)
def test_each_case_is_tested_in_exactly_one_fold(groups, seed):
    test_ids = chain.from_iterable(split["test"] for split in split_every_fold(groups, seed))
    assert sorted(test_ids) == sorted(groups)


@given(RANDOM_GROUPS, SEEDS)
def test_subsets_are_a_partition_into_nonempty_sets(groups, seed):
    for split in split_every_fold(groups, seed):
        assert all(split.values())
        assert sorted(chain.from_iterable(split.values())) == sorted(groups)


@given(RANDOM_GROUPS, SEEDS)
def test_no_group_is_in_two_subsets(groups, seed):
    for split in split_every_fold(groups, seed):
        group_counts = [len(set(map(groups.get, case_ids))) for case_ids in split.values()]
        assert sum(group_counts) == len(set(groups.values()))


def test_predefined_fold_is_the_test_set():
    assert Split(1)(GROUPS, FOLDS)["test"] == ["c", "d"]


def test_predefined_folds_that_divide_a_group_are_rejected():
    with assert_raises_input_error("a, g", "different folds"):
        Split(1)(GROUPS, FOLDS | {"g": 2})


def test_group_follows_its_predefined_test_case():
    assert Split()(GROUPS, subsets={"g": "test"})["test"] == ["a", "g"]


def test_fold_all_allows_an_empty_validation_set_with_predefined_test_cases():
    assert Split("all", validation=0)(GROUPS, subsets={"g": "test"})["validation"] == []


def test_zero_validation_with_predefined_test_cases_requires_fold_all():
    with assert_raises_input_error("--fold all", "--validation 0"):
        Split(validation=0)(GROUPS, subsets={"g": "test"})
