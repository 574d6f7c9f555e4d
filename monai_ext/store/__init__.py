"""Model files, run directories and output directories."""

from monai_ext.store.model_file import ModelRecord, read_model_record
from monai_ext.store.model_loader import ModelLoader

__all__ = ["ModelRecord", "ModelLoader", "read_model_record"]
