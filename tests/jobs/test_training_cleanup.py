"""The resources that a finished training job releases."""

from tests.support import BRATS, train_bundle


def test_a_finished_run_leaves_no_cache_entry_mapped(get_dataset_directory):
    workflow = train_bundle(BRATS, get_dataset_directory(BRATS), "run")
    assert workflow.parser.get_parsed_content("train::dataloader").open_case_count == 0
