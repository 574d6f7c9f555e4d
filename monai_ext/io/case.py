"""The ``Case`` dataclass, and its conversion to and from MONAI's data dictionary."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from monai.utils import ensure_tuple

from monai_ext.io.grid import Scan
from monai_ext.options import ReaderOptions, list_option_names


@dataclass(kw_only=True)
class Case:
    """One volume or 2D image: its files, the options for reading them, and its split metadata.

    Prediction requires only ``image``. The fields from ``channel_order`` to ``reader_options`` are hashed into cache
    keys and ``results.jsonl``, where ``None`` differs from ``False`` and from ``{}``.

    Attributes:
        id: the prefix of output filenames. If empty, the loader derives it from the first image path.
        image: one path, or one per channel with ``None`` for a missing channel. Empty if the case has no image.
        label: the paths of the masks, which are merged into one label map.
        channel_order: for a multichannel file, the stored index of each task channel, or ``None`` for a missing one.
        stored_channel_count: the expected channel count of a multichannel file.
        label_scheme: the structure name of each label value.
        is_scheme_assumed: ``label_scheme`` only numbers the outputs, and does not describe the masks.
        segment_names: by ``get_label_key``, a mask's structure name or its name for each value, if it stores none.
        label_mapping: the structure name of each segment name or color.
        reader_options: the user's options for reading the files.
        patient: the patient name parsed from the path.
        patient_ids: hashed patient identifiers from DICOM headers, directories and filenames.
        group: the split group, from the data list or ``--group_pattern``.
        fold: the cross-validation fold from the data list.
        subset: ``"train"``, ``"validation"`` or ``"test"``, if the dataset predefines it.
        dataset_id: a hash of the dataset directory.
        layout: the name of the detected dataset layout.
        label_choice: the detected label scheme and the ``--labels`` value that overrides it.
        image_digest: the content hash of the image files, once computed.
        pairing_key: the normalized name by which ``score`` matches the case to its prediction.
        loaded_scans: in-memory images, which replace reading the paths in ``image``.
        warnings: messages from discovery that do not prevent reading the case.
        errors: messages from discovery that prevent reading the case.
        unpaired_files: any unmatched paths if a data list could fix ``errors``, otherwise ``None``.
        pairing_hint: the remedy for ``unpaired_files``, which ``format_errors`` appends. ``None`` with a data list.
        scheme_error: why the label scheme is ambiguous. It joins ``errors`` unless ``--labels`` resolves it.
        extra_fields: the other entries of a user's data dictionary, which are passed on to the transforms.
    """

    id: str = ""
    image: Sequence[str | Path | None] = field(default_factory=list)
    label: Sequence[str | Path] = field(default_factory=list)

    channel_order: list[int | None] | None = None
    stored_channel_count: int | None = None
    label_scheme: dict[int, str] | None = None
    is_scheme_assumed: bool = False
    segment_names: Mapping[str, Any] | None = None
    label_mapping: dict[str, str] | None = None
    reader_options: ReaderOptions = ReaderOptions()

    patient: str | None = None
    patient_ids: list[str] | None = None
    group: str | None = None
    fold: int | None = None
    subset: str | None = None

    dataset_id: str | None = None
    layout: str | None = None
    label_choice: list[str] | None = None
    image_digest: str | None = None
    pairing_key: str = ""
    loaded_scans: list[Scan] | None = None

    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    unpaired_files: list[str] | None = None
    pairing_hint: str | None = None
    scheme_error: str | None = None

    extra_fields: dict[str, Any] = field(default_factory=dict)

    def format_errors(self) -> list[str]:
        """Return ``errors`` for display, with any ``pairing_hint`` after the last one."""
        if not self.errors or not self.pairing_hint:
            return list(self.errors)
        return [*self.errors[:-1], f"{self.errors[-1]} {self.pairing_hint}"]


# The keys of users' data dictionaries and of ``training_cases`` in model.pt. They do not follow field renames.
_FIELD_NAMES_BY_KEY = {
    "id": "id",
    "order": "channel_order",
    "stored_channels": "stored_channel_count",
    "scheme": "label_scheme",
    "scheme_assumed": "is_scheme_assumed",
    "named": "segment_names",
    "meanings": "label_mapping",
    "patient": "patient",
    "patient_ids": "patient_ids",
    "group": "group",
    "source": "dataset_id",
    "digest": "image_digest",
}


def _list_paths(paths: Any) -> list[Any]:
    return [] if paths is None else list(ensure_tuple(paths))


def convert_to_case(data: Case | Mapping[str, Any]) -> Case:
    """Return the case that a MONAI data dictionary of paths, or a stored identity record, describes.

    If ``data["case"]`` is a ``Case``, it supplies every field except ``id``, ``image`` and ``label``, which a transform
    before the loader may have changed.
    """
    if isinstance(data, Case):
        return data
    image_paths = _list_paths(data.get("image"))
    label_paths = _list_paths(data.get("label"))
    case = data.get("case")
    if isinstance(case, Case):
        return replace(case, id=data.get("id", case.id), image=image_paths, label=label_paths)

    field_values = {name: data[key] for key, name in _FIELD_NAMES_BY_KEY.items() if key in data}
    option_values = {name: data[name] for name in list_option_names(ReaderOptions) if name in data}
    known_keys = {"image", "label", *_FIELD_NAMES_BY_KEY, *option_values}
    return Case(
        image=image_paths,
        label=label_paths,
        reader_options=ReaderOptions(**option_values),
        extra_fields={key: value for key, value in data.items() if key not in known_keys},
        **field_values,
    )


def make_data_dict(case: Case | Mapping[str, Any]) -> dict[str, Any]:
    """Return the MONAI data dictionary of ``case``: ``case``, ``id``, ``image`` and, if it has masks, ``label``.

    Those keys are reserved, and replace any entry of the same name in ``extra_fields``. A mapping is already a data
    dictionary, and is copied.
    """
    if not isinstance(case, Case):
        return dict(case)
    data = {**case.extra_fields, "case": case, "id": case.id, "image": list(case.image)}
    if case.label:
        data["label"] = list(case.label)
    return data


def make_identity_record(case: Case) -> dict[str, Any]:
    """Return the fields that identify ``case`` and its patient, under the keys of ``training_cases`` in model.pt."""
    return {
        "id": case.id,
        "patient": case.patient,
        "patient_ids": case.patient_ids,
        "group": case.group,
        "source": case.dataset_id,
    }
