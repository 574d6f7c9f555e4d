"""``copy`` and ``flags``."""

import pytest

from monai_ext.__main__ import main
from tests.support import BUNDLES, BUS, assert_raises_input_error


@pytest.mark.parametrize("bundle", BUNDLES)
def test_flags_lists_the_options_of_a_copied_bundle(bundle, capsys):
    main(["copy", bundle, "copied"])
    main(["flags", "copied"])
    assert "--max_minutes" in capsys.readouterr().out


def test_copy_rejects_a_directory_that_is_not_empty():
    main(["copy", BUS, "copied"])
    with assert_raises_input_error("copied", "not empty"):
        main(["copy", BUS, "copied"])
