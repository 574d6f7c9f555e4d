import json

import pytest

from monai_ext.config import open_bundle
from monai_ext.inferers import EnsembleInferer, SliceStackInferer
from monai_ext.io.settings_serialization import serialize_settings
from monai_ext.store.migrations.provenance import migrate_provenance
from monai_ext.task import Task
from monai_ext.transforms import SaveImageMaskd, ToConfidentMaskd, ToWorkingGridd
from tests.support import AUTO, BRATS, BUS, LIVER, REPOSITORY_ROOT

FORMAT_2_DIRECTORY = REPOSITORY_ROOT / "tests" / "format_2"
TASK = Task("ct", ["ct"], ["liver"])
FORMAT_2_TASK = {"flat": False, "channels": ["ct"], "classes": ["liver"], "structures": {"background": 0, "liver": 1}}


class CustomGridd(ToWorkingGridd):
    def __init__(self):
        super().__init__(slice_axis=1)
        self.gain = 2


def serialize_as_stored(component):
    return json.loads(json.dumps(serialize_settings(component)))


def assert_migrates_to(format_2_record, component):
    assert migrate_provenance({"component": format_2_record}) == {"component": serialize_as_stored(component)}


@pytest.mark.parametrize(
    ("run_name", "bundle"),
    [("auto_2d", AUTO), ("auto_3d", AUTO), ("brain", BRATS), ("liver", LIVER), ("ultrasound", BUS)],
)
def test_a_format_2_record_matches_the_settings_of_its_model(run_name, bundle):
    manifest_lines = (FORMAT_2_DIRECTORY / "masks" / run_name / "results.jsonl").read_bytes().splitlines()
    provenance = migrate_provenance(json.loads(manifest_lines[0])["made_by"])
    run_directory = FORMAT_2_DIRECTORY / "runs" / run_name
    parser = open_bundle(bundle, ["inference.json"], ckpt=run_directory, device="cpu", amp=False).parser
    for config_id in ("preprocessing", "inferer", "postprocessing"):
        assert provenance[config_id] == serialize_as_stored(parser.get_parsed_content(config_id))


def test_a_subclass_keeps_its_name_and_its_attributes():
    record = {"class": "CustomGridd", "spacing": [None] * 3, "size": None, "crop": False, "clip": None}
    record |= {"mode": "bilinear", "codes": "RSA", "field": [10, 2000], "gain": 2}
    assert_migrates_to(record, CustomGridd())


def test_the_confidence_filter_is_migrated():
    record = {"class": "ToConfidentMaskd", "task": FORMAT_2_TASK, "mode": "bilinear", "probabilities": False}
    record |= {"min_confidence": [0.7], "is_enabled": True}
    assert_migrates_to(record, ToConfidentMaskd(TASK, min_confidence=0.7))


def test_the_saver_is_migrated():
    record = {"class": "SaveImageMaskd", "task": FORMAT_2_TASK, "output_dir": "masks", "output_format": "nifti"}
    assert_migrates_to(record, SaveImageMaskd(TASK, "masks"))


def test_the_members_of_an_ensemble_inferer_are_migrated():
    member_record = {"class": "SliceStackInferer", "task": FORMAT_2_TASK, "mirror": True, "window": None}
    member_record |= {"divisor": 32, "amp": True, "overlap": 0.5, "blend": "constant", "skip_empty": False}
    member_record |= {"halvings": 0, "views": [[[], 0], [[3], 0]]}
    inferer = EnsembleInferer([SliceStackInferer(TASK, mirror=True, flips=[1])])
    assert_migrates_to({"class": "EnsembleInferer", "inferers": [member_record]}, inferer)
