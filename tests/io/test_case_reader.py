"""Reading the files of one case together."""

import numpy as np

from monai_ext.io.case import Case
from monai_ext.io.case_reader import get_reader_hash_inputs
from monai_ext.options import ReaderOptions
from tests.support import AFFINE, BRATS, assert_raises_input_error, read_case_arrays, save_nifti, write_brats


def test_channels_on_different_grids_are_rejected():
    image, _ = write_brats(".", "BraTS2021_1")
    shifted_affine = AFFINE + np.eye(4, k=3)
    save_nifti("BraTS2021_1/BraTS2021_1_t2.nii.gz", image[2], shifted_affine)
    with assert_raises_input_error("_t1.nii.gz", "_t2.nii.gz", "Register"):
        read_case_arrays(BRATS)


def test_hash_inputs_have_the_order_of_stored_hashes():
    options = ReaderOptions(aligned=True, exif="stored", series="phase1", geometry="1,1,1,RAS")
    case = Case(image=["a.nii", None], label_scheme={1: "liver"}, reader_options=options)
    case_inputs = [[False, True], None, None, {1: "liver"}, None, None, None]
    assert get_reader_hash_inputs(case) == [*case_inputs, True, "stored", "phase1", "1,1,1,RAS"]
