import pytest

from tests.networks.small_networks import make_folding_unet
from tests.support import assert_raises_input_error


@pytest.mark.parametrize("invalid_sizes", [[[2, 2]], [2, 2, 2], [[2, 2, 2]] * 3, [[4, 4]] * 3, 2])
@pytest.mark.parametrize("parameter_name", ["strides", "kernels"])
def test_invalid_per_level_sizes_raise(parameter_name, invalid_sizes):
    with assert_raises_input_error(parameter_name, "3 lists of 2", str(invalid_sizes)):
        make_folding_unet(2, 1, 1, **{parameter_name: invalid_sizes})
