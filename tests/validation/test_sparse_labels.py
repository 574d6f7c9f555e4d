"""Detecting labels that were drawn on some slices only."""

import numpy as np
import pytest

from monai_ext.validation.sparse_labels import is_labeled_on_alternate_slices
from tests.synthetic_data import make_lesion


def test_a_contiguous_label_is_not_sparse():
    assert not is_labeled_on_alternate_slices(make_lesion(0, (24, 24, 24)))


@pytest.mark.parametrize("axis", range(3))
def test_a_label_on_alternate_slices_is_sparse(axis):
    label = make_lesion(0, (24, 24, 24))
    np.moveaxis(label, axis, 0)[::2] = 0
    assert is_labeled_on_alternate_slices(label)
