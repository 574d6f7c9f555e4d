"""Repeating ``check`` in a directory whose list of groups was edited."""

from pathlib import Path

from monai_ext.__main__ import main
from tests.support import BUS, LIVER, read_json


def test_check_replaces_its_report_but_not_an_edited_group_list(get_dataset_directory):
    main(["check", str(get_dataset_directory(BUS)), "--bundle", BUS])
    Path("runs/check/groups.csv").write_text("user's text")
    for _ in range(2):
        main(["check", str(get_dataset_directory(LIVER)), "--bundle", LIVER])
    assert read_json("runs/check/check.json")["bundle"] == LIVER
    assert Path("runs/check/groups.csv").read_text(encoding="utf-8") == "user's text"
