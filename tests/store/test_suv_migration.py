"""The PET units of a model from format 2, which has no ``suv`` setting."""

from pathlib import Path

import pytest

from monai_ext.store.migrations import migrate_record


@pytest.mark.parametrize(("typical_uptake", "is_converted"), [(1.2, True), (4000.0, False)])
def test_format_2_pet_model_keeps_its_training_units(typical_uptake, is_converted):
    content = {"recipe": {"task": {}}, "fingerprint": {"uptake": {"0": typical_uptake}, "dicom": ["PT"]}}
    task_config = migrate_record(content, 2, Path("model.pt"))["model_config"]["task"]
    assert task_config.get("suv", True) == is_converted
