"""Writing a mask with its classes' names: as a DICOM Segmentation, a structure set, or Slicer's NRRD.

Each writer takes class numbers ``(X, Y, Z)``, and the name and the label value of each class.
"""

from __future__ import annotations

import colorsys
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip

from monai_ext import __version__
from monai_ext.io.atomic import write_bytes
from monai_ext.io.dicom import derived_objects as dicom
from monai_ext.io.grid import LPS_TO_RAS, Grid
from monai_ext.runtime.errors import InputError

_PALETTE = ("1ec8ff", "ff9d00", "ff4fa7", "3ddc5b", "fff03a", "9a7bff", "ff4534", "00b39b")


def make_class_colors(count: int) -> np.ndarray:
    """RGB by class number, with black for the background. Later classes step round the hues."""
    more = [np.multiply(colorsys.hsv_to_rgb(at * 0.382 % 1, 0.45 + at % 3 / 4, 1), 255) for at in range(count)]
    return np.array([(0, 0, 0), *(list(bytes.fromhex(own)) for own in _PALETTE), *more][: count + 1], np.uint8)


def write_dicom_seg(path: Path, classes: np.ndarray, grid: Grid, names: Sequence[str], _: Sequence[int]) -> None:
    import highdicom as hd
    from pydicom.sr.codedict import codes

    sources, frames = list(dicom.read_source_headers(grid).values()), np.ascontiguousarray(classes.T)
    geometry: dict[str, Any] = {}
    if len(sources) < len(frames):
        if len(sources) > 1:
            raise InputError("A Segmentation can refer to only one multi-frame file. Try --output_format rtstruct.")
        stored = np.zeros((int(sources[0].NumberOfFrames), *frames.shape[1:]), np.uint8)
        stored[[frame for _, frame in grid.source_frames]] = frames
        frames = stored
    if "FrameOfReferenceUID" in sources[0] and "PixelSpacing" in sources[0]:
        step = round(float(grid.spacing[2]), 6)
        thickness = sources[0].get("SliceThickness") or step
        geometry["pixel_measures"] = hd.PixelMeasuresSequence(sources[0].PixelSpacing, thickness, step)
    algorithm = hd.AlgorithmIdentificationSequence("monai_ext", codes.DCM.ArtificialIntelligence, __version__)
    segments = [
        hd.seg.SegmentDescription(
            *(number, dicom.format_dicom_label(name), *dicom.get_snomed_codes(name), "AUTOMATIC", algorithm),
            display_color=hd.color.CIELabColor.from_rgb(*colour.tolist()),
        )
        for number, (name, colour) in enumerate(zip(names, make_class_colors(len(names))[1:]), 1)
    ]
    segmentation = hd.seg.Segmentation(
        *(sources, frames, "BINARY", segments, hd.UID(), dicom.SERIES_NUMBER, hd.UID(), 1),
        **dicom.EQUIPMENT_ATTRIBUTES | geometry,
        content_label="RESEARCH",
        content_description=dicom.SERIES_DESCRIPTION,
        series_description=dicom.SERIES_DESCRIPTION,
        specific_character_set="ISO_IR 192",
        omit_empty_frames=bool(classes.any()),
    )
    segmentation.ContentQualification = "RESEARCH"
    dicom.write_dicom_dataset(path, segmentation)


def _item(**fields: Any) -> Any:
    from pydicom import Dataset

    dataset: Any = Dataset()
    dataset.update(fields)
    return dataset


def _contours(mask: np.ndarray, grid: Grid, images: Sequence[Any]) -> Iterator[Any]:
    """Outlines halfway between the pixels in and out of the mask. A hole's lies inside its region's."""
    from contourpy import contour_generator

    for z in np.flatnonzero(mask.any((0, 1))).tolist():
        for line in contour_generator(z=np.pad(mask[..., z].T, 1)).lines(0.5):
            points: Any = np.asarray(line)[:-1] - 1
            points = points[
                ((points - np.roll(points, 1, 0)) != (np.roll(points, -1, 0) - points)).any(1)
            ]  # the corners
            placed = nib.affines.apply_affine(LPS_TO_RAS @ grid.affine, np.c_[points, np.full(len(points), z)])
            yield _item(
                ContourImageSequence=[images[z]],
                ContourGeometricType="CLOSED_PLANAR",
                NumberOfContourPoints=len(points),
                ContourData=placed.round(3).ravel().tolist(),
            )


def write_rtstruct(path: Path, classes: np.ndarray, grid: Grid, names: Sequence[str], _: Sequence[int]) -> None:
    import highdicom as hd
    from pydicom import uid

    sources, images = dicom.read_source_headers(grid), []
    first = next(iter(sources.values()))
    if "FrameOfReferenceUID" not in first:
        raise InputError("A structure set needs images with a place in the patient. Try --output_format dicom_seg.")
    for source, frame in ((sources[own], frame) for own, frame in grid.source_frames):
        which = {"ReferencedFrameNumber": frame + 1} if "NumberOfFrames" in source else {}
        images.append(
            _item(ReferencedSOPClassUID=source.SOPClassUID, ReferencedSOPInstanceUID=source.SOPInstanceUID, **which)
        )
    # Only implicit VR gives a long contour more than 64 kB.
    result: Any = hd.SOPClass(
        *(first.StudyInstanceUID, hd.UID(), dicom.SERIES_NUMBER, hd.UID(), uid.RTStructureSetStorage, 1, "RTSTRUCT"),
        **dicom.EQUIPMENT_ATTRIBUTES,
        transfer_syntax_uid=uid.ImplicitVRLittleEndian,
        series_description=dicom.SERIES_DESCRIPTION,
        specific_character_set="ISO_IR 192",
    )
    result.copy_patient_and_study_information(first)
    series = _item(SeriesInstanceUID=first.SeriesInstanceUID, ContourImageSequence=images)
    study = _item(ReferencedSOPClassUID="1.2.840.10008.3.1.2.3.1", ReferencedSOPInstanceUID=first.StudyInstanceUID)
    study.RTReferencedSeriesSequence, reference, now = [series], first.FrameOfReferenceUID, datetime.now()
    result.update({"FrameOfReferenceUID": reference, "PositionReferenceIndicator": None, "OperatorsName": None})
    result.update(
        {"StructureSetLabel": "RESEARCH", "StructureSetName": dicom.SERIES_DESCRIPTION, "ApprovalStatus": "UNAPPROVED"}
    )
    result.StructureSetDate, result.StructureSetTime = f"{now:%Y%m%d}", f"{now:%H%M%S}"
    result.ReferencedFrameOfReferenceSequence = [
        _item(FrameOfReferenceUID=reference, RTReferencedStudySequence=[study])
    ]
    result.StructureSetROISequence, result.ROIContourSequence, result.RTROIObservationsSequence = [], [], []
    for number, (name, colour) in enumerate(zip(names, make_class_colors(len(names))[1:]), 1):
        region = _item(
            ROINumber=number, ReferencedFrameOfReferenceUID=reference, ROIName=dicom.format_dicom_label(name)
        )
        region.ROIGenerationAlgorithm, outline = (
            "AUTOMATIC",
            _item(ReferencedROINumber=number, ROIDisplayColor=colour.tolist()),
        )
        if contours := list(_contours(classes == number, grid, images)):
            outline.ContourSequence = contours
        seen = _item(
            ObservationNumber=number, ReferencedROINumber=number, RTROIInterpretedType=None, ROIInterpreter=None
        )
        seen.RTROIIdentificationCodeSequence = [hd.sr.CodedConcept.from_code(dicom.get_snomed_codes(name)[1])]
        result.StructureSetROISequence.append(region)
        result.ROIContourSequence.append(outline)
        result.RTROIObservationsSequence.append(seen)
    dicom.write_dicom_dataset(path, result)


def write_seg_nrrd(path: Path, classes: np.ndarray, grid: Grid, names: Sequence[str], values: Sequence[int]) -> None:
    placed = (LPS_TO_RAS @ (grid.affine if grid.replaced_affine is None else grid.replaced_affine))[:3].T
    *axes, origin = (f"({','.join(map(repr, vector))})" for vector in placed.tolist())
    wide = max(values) > 255
    lines = [
        "NRRD0004",
        f"type: unsigned {'short' if wide else 'char'}",
        "endian: little",
        "dimension: 3",
        "space: left-posterior-superior",
    ]
    lines += [f"sizes: {' '.join(map(str, grid.shape))}", f"space directions: {' '.join(axes)}"]
    lines += ["kinds: domain domain domain", "encoding: gzip", f"space origin: {origin}"]
    extent = " ".join(f"0 {side - 1}" for side in grid.shape)
    for at, (name, value, colour) in enumerate(zip(names, values, make_class_colors(len(names))[1:] / 255)):
        fields = {"Color": " ".join(f"{own:.3f}" for own in colour), "Extent": extent, "ID": f"Segment_{at + 1}"}
        fields |= {"LabelValue": str(value), "Layer": "0", "Name": name.replace("\\", "\\\\").replace("\n", "\\n")}
        lines += [f"Segment{at}_{key}:={text}" for key, text in (fields | {"NameAutoGenerated": "0"}).items()]
    lines += ["Segmentation_MasterRepresentation:=Binary labelmap", "Segmentation_ReferenceImageExtentOffset:=0 0 0"]
    voxels = np.array([0, *values], "<u2" if wide else "u1")[classes.ravel(order="F")]
    write_bytes(path, "\n".join([*lines, "\n"]).encode(), igzip.compress(voxels.data, 1, mtime=0), durable=False)


MASK_WRITERS = {
    "dicom_seg": ("dcm", write_dicom_seg),
    "rtstruct": ("dcm", write_rtstruct),
    "seg_nrrd": ("seg.nrrd", write_seg_nrrd),
}
