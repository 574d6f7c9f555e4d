"""Writers and assertions that the tests of case discovery share."""

import itertools

import numpy as np

from monai_ext.cases import CaseList
from tests.formats import save_nrrd
from tests.support import BUS, LIVER, load_bundle_task, make_bundle_phantom, save_image_2d, save_nifti
from tests.synthetic_data import make_lesion, write_case

CASE_NUMBERS = (1, 2, 10)


def save_array(path, array):
    """Save ``array`` ``(X, Y, Z)`` in the format that the extension of ``path`` selects."""
    if path.endswith(".nrrd"):
        return save_nrrd(path, array)
    if ".nii" in path:
        return save_nifti(path, array)
    return save_image_2d(path, array[..., 0].T)


def save_phantom_images(*paths):
    """Save the same 2D phantom, whose content is not that of a mask, to each of ``paths``."""
    image, _ = make_bundle_phantom(BUS)
    for path in paths:
        save_array(path, image[0])


def write_pairs(image_template, mask_template, case_numbers=CASE_NUMBERS):
    """Write an image and a mask for each of ``case_numbers``, and return a bundle that reads them."""
    bundle = LIVER if image_template.endswith((".nrrd", ".gz")) else BUS
    for case_number in case_numbers:
        image, label = make_bundle_phantom(bundle, case_number)
        save_array(image_template.format(case_number), image[0])
        save_array(mask_template.format(case_number), label * 255)
    return bundle


def write_named_cases(directory, case_ids):
    """Write a distinct labeled 2D image for each of ``case_ids``."""
    for seed, case_id in enumerate(case_ids):
        write_case(directory, case_id, 255 * make_lesion(seed), seed)


def expand_template(template, first_values=range(6), second_values=(1, 2)):
    """Return ``template`` formatted with each pair of a first and a second value."""
    return [template.format(first, second) for first, second in itertools.product(first_values, second_values)]


def list_cases(bundle, source=".", **options):
    return CaseList(load_bundle_task(bundle), source, **options)


def get_common_warnings(bundle, **options):
    """Return the joined warnings that every case in the working directory has."""
    warning_sets = [set(case.warnings) for case in list_cases(bundle, **options)]
    return " ".join(set.intersection(*warning_sets))


def assert_case_arrays_equal(case_arrays, expected_image, expected_label):
    image, label = case_arrays
    np.testing.assert_array_equal(image, expected_image)
    np.testing.assert_array_equal(label, expected_label)


def assert_pairs_are_read(arrays_by_id, bundle, id_template):
    """Assert that ``arrays_by_id`` has exactly the cases of ``write_pairs``, each with the correct mask."""
    assert len(arrays_by_id) == len(CASE_NUMBERS)
    for case_number in CASE_NUMBERS:
        _, label = arrays_by_id[id_template.format(case_number)]
        _, expected_label = make_bundle_phantom(bundle, case_number)
        np.testing.assert_array_equal(label, expected_label)
