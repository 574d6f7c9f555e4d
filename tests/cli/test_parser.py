"""Parsing ``monai-ext``'s command line."""

import pytest

from monai_ext.cli.declarations import COMMANDS
from monai_ext.cli.parser import parse_command_line
from monai_ext.options import OPTIONS
from tests.support import assert_raises_input_error, run_python_module


def parse_keywords(command_line):
    _, keywords = parse_command_line(command_line.split())
    return keywords


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("train --seed 3 DATA", {"seed": 3}),
        ("train DATA --seed=3", {"seed": 3}),
        ("train --overwrite DATA", {"overwrite": True}),
        ("train DATA --overwrite", {"overwrite": True}),
        ("train --overwrite false DATA", {"overwrite": False}),
        ("train --overwrite --max-minutes 2 DATA", {"overwrite": True, "max_minutes": 2}),
        ("train --degrees 10 DATA", {"degrees": 10}),
        ("train --network_def#channels [8,16] DATA", {"network_def#channels": [8, 16]}),
        ("train DATA --optimizer#weight_decay 1e-3", {"optimizer#weight_decay": 0.001}),
        ("train DATA --labels -1=background", {"labels": "-1=background"}),
        ("train DATA --batch_size auto", {"batch_size": "auto"}),
        ("train --overlay a.json DATA --overlay b.json", {"overlays": ["a.json", "b.json"]}),
        ("check --aligned DATA", {"aligned": True}),
        ("crossval --folds 3 DATA --set seed=1", {"folds": 3, "overrides": ["seed=1"]}),
    ],
)
def test_flags_are_parsed_in_any_position(command_line, expected):
    assert parse_keywords(command_line) == {"dataset_dir": "DATA", **expected}


def test_flag_takes_several_values():
    assert parse_keywords("export RUN --scores a b --output_dir zoo")["scores"] == ["a", "b"]


def test_flag_without_a_value_leaves_the_positional_argument():
    assert parse_keywords("study --paper NAME") == {"name": "NAME", "paper": True}


@pytest.mark.parametrize(
    ("command_line", "fragment"),
    [
        ("check DATA --label lits", "'--labels'"),
        ("train my data", "'data'"),
        ("train DATA --overwrite maybe", "'maybe'"),
        ("train DATA --epochs", "--epochs"),
        ("score PREDICTIONS LABELS --overwrite auto", "--overwrite"),
        ("train DATA --epochs many", "'many'"),
    ],
)
def test_invalid_command_line_is_rejected(command_line, fragment):
    with assert_raises_input_error(fragment):
        parse_keywords(command_line)


@pytest.mark.parametrize("command_name", COMMANDS)
def test_help_lists_the_options(command_name, capsys):
    with pytest.raises(SystemExit):
        parse_command_line([command_name, "--help"])
    help_text = capsys.readouterr().out
    for name in COMMANDS[command_name].option_names:
        assert name in OPTIONS
        assert f"--{name}" in help_text


@pytest.mark.parametrize("has_traceback", [True, False])
def test_traceback_is_printed_only_on_request(has_traceback):
    exit_code, output = run_python_module("monai_ext", "check", "nothing", "--traceback", has_traceback)
    assert exit_code != 0
    assert "does not exist" in output
    assert ("Traceback" in output) == has_traceback
