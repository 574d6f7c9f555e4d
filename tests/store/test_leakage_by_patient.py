"""Leakage detection recognizes a training patient's other cases, but not external cases with a similar outline."""

import numpy as np
import pytest
import torch

from monai_ext.cases.perceptual_hashes import compute_perceptual_hashes
from monai_ext.io.case import Case
from monai_ext.io.grid import Grid, Scan
from monai_ext.store.leakage import LeakageDetector
from monai_ext.store.model_file import ModelRecord
from tests.cases.helpers import expand_template, write_named_cases
from tests.support import BUS, evaluate_bundle, train_bundle
from tests.synthetic_data import make_lesion, write_case

SECTOR_SIZE = 96
TEXTURE_CELL_SIZE = 4


def get_patient_name(case_id):
    return case_id.partition("_")[0]


def remove_patient_identifiers(model_path):
    """Remove the patient identifiers from the training cases in a model file, and return their case ids."""
    model_file = torch.load(model_path)
    records = []
    for record in model_file["training_cases"]:
        records.append({key: record[key] for key in ("id", "source", "digest", "signature")})
    torch.save(model_file | {"training_cases": records}, model_path)
    return [record["id"] for record in records]


def test_evaluation_excludes_training_patients_that_the_model_did_not_record():
    case_ids = expand_template("patient{:03}_frame{:02}")
    write_named_cases("data", case_ids)
    train_bundle(BUS, "data", "run", group_pattern=".+", **{"task#duplicate_similarity": 1})
    training_ids = remove_patient_identifiers("run/model.pt")
    training_patients = set(map(get_patient_name, training_ids))
    expected_ids = {case_id for case_id in case_ids if get_patient_name(case_id) in training_patients}
    assert len(expected_ids) > len(training_ids), "the split must divide a patient"

    write_case("data", "patient009_frame01", 255 * make_lesion(99), 99)
    assert evaluate_bundle(BUS, "data", "run")["left_out"].keys() == expected_ids


def hash_sector_image(seed, half_angle, intensity_offset=0):
    """Return the hashes of a random texture inside an ultrasound sector with ``half_angle`` in radians."""
    cell_count = SECTOR_SIZE // TEXTURE_CELL_SIZE
    cells = np.random.default_rng(seed).integers(90, 130, (cell_count, cell_count))
    texture = cells.repeat(TEXTURE_CELL_SIZE, 0).repeat(TEXTURE_CELL_SIZE, 1) + intensity_offset
    rows, columns = np.indices(texture.shape)
    is_in_sector = np.abs(np.arctan2(columns - SECTOR_SIZE // 2, rows)) < half_angle
    image = texture * is_in_sector
    scan = Scan(image[None, ..., None], Grid((SECTOR_SIZE, SECTOR_SIZE, 1), np.eye(4)))
    return compute_perceptual_hashes(Case(image=["x.png"]), scan, is_2d=True)


@pytest.mark.parametrize(("texture_seed", "is_duplicate"), [(0, True), (100, False)])
def test_images_with_the_same_outline_match_only_by_texture(texture_seed, is_duplicate):
    half_angles = [0.8] + [0.4] * 9
    training_cases = [
        {"id": "training_case", "digest": "0", **hash_sector_image(seed, half_angle)}
        for seed, half_angle in enumerate(half_angles)
    ]
    detector = LeakageDetector([ModelRecord({}, training_cases=training_cases)], 0.45, [])
    match = detector.match_by_perceptual_hash(hash_sector_image(texture_seed, 0.8, intensity_offset=5))
    assert bool(match) == is_duplicate
