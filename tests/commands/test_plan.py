"""``plan``."""

from monai_ext.__main__ import main
from monai_ext.config import open_job
from tests.support import BUS


def test_saved_plan_holds_out_the_fold_whose_labels_it_excluded(get_dataset_directory):
    dataset_directory = get_dataset_directory(BUS)
    main(["plan", str(dataset_directory), "--fold", "2", "--folds", "3"])
    workflow = open_job("training", overlays=["runs/plan/plan.json"], dataset_dir=dataset_directory)
    split = workflow.parser.get_parsed_content("split")
    assert (split.fold, split.folds) == (2, 3)
