"""Finding the runs of a study that failed to learn."""

from monai_ext.studies.aggregation import RunResult, find_failed_runs


def make_result(dice):
    """Return a result with one labelled region, and one empty region whose Dice of 1 must not count."""
    case_fields = {"case": "a", "has_lesion": True}
    rows = [
        case_fields | {"region": "labeled", "true_voxels": 9, "dice": dice},
        case_fields | {"region": "empty", "true_voxels": 0, "dice": 1.0},
    ]
    return RunResult(record={}, summary={}, details={"rows": rows})


def test_run_below_half_the_median_dice_has_failed():
    results = {
        "stable": {"seed0": make_result(0.8), "seed1": make_result(0.7)},
        "unstable": {"seed0": make_result(0.8), "seed1": make_result(0.3)},
    }
    assert find_failed_runs(results) == {"stable": [], "unstable": ["seed1"]}


def test_all_runs_below_the_threshold_have_failed():
    results = {"diverged": {"seed0": make_result(0.02), "seed1": make_result(0.0)}}
    assert find_failed_runs(results) == {"diverged": ["seed0", "seed1"]}
