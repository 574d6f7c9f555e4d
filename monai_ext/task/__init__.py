"""The inputs and outputs of a model, independent of the names and label values of any one dataset."""

from monai_ext.task.definition import MAX_CLASSES, MISSING_CHANNEL_HINT, MODALITIES, Task
from monai_ext.task.names import BACKGROUND, canonicalize_name

__all__ = ["BACKGROUND", "MAX_CLASSES", "MISSING_CHANNEL_HINT", "MODALITIES", "Task", "canonicalize_name"]
