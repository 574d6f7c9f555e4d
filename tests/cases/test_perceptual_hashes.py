"""Perceptual hashes depend only on the image."""

from monai_ext.cases.perceptual_hashes import compute_perceptual_hash, compute_perceptual_hashes
from monai_ext.io.case import Case
from monai_ext.io.case_reader import read_case
from tests.support import BUS, load_bundle_task, save_image_2d
from tests.synthetic_data import make_image, make_lesion


def test_jpeg_has_one_hash_at_any_decoded_size():
    case = Case(image=[save_image_2d("image.jpg", make_image(make_lesion(0, (800, 800), 200), 0))])
    hashes = set()
    for min_decode_size in (None, (400, 400), (100, 100), (32, 32)):
        scan, _ = read_case(case, load_bundle_task(BUS), min_decode_size)
        hashes.add(compute_perceptual_hash(case, scan, is_2d=True))
    assert len(hashes) == 1


def test_single_hash_equals_the_signature():
    case = Case(image=[save_image_2d("image.png", make_image(make_lesion(0), 0))])
    scan, _ = read_case(case, load_bundle_task(BUS))
    hashes = compute_perceptual_hashes(case, scan, is_2d=True)
    assert compute_perceptual_hash(case, scan, is_2d=True) == hashes["signature"]
