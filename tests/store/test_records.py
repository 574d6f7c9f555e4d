"""Reading stored records."""

import shutil
import zipfile

import pytest

from monai_ext.store import ModelLoader
from monai_ext.store.records import DamagedFileError
from tests.store.helpers import overwrite_with_zeros
from tests.support import BUS


def test_damaged_tensor_is_detected_by_its_checksum(get_trained_run):
    shutil.copy(get_trained_run(BUS) / "model.pt", "model.pt")
    with zipfile.ZipFile("model.pt") as archive:
        tensor_entries = [entry for entry in archive.infolist() if "/data/" in entry.filename]
    largest_entry = max(tensor_entries, key=lambda entry: entry.file_size)
    overwrite_with_zeros("model.pt", largest_entry.header_offset + 500, 1000)
    with pytest.raises(DamagedFileError, match="model.pt"):
        ModelLoader("model.pt").build_components()
