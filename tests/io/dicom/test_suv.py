"""Conversion of PET DICOM to body-weight SUV."""

import numpy as np
import pytest

from monai_ext.io.case import Case
from monai_ext.io.case_reader import read_case
from monai_ext.task import Task
from tests.formats import make_dicom_item, make_dicom_slices, save_dicom
from tests.support import assert_raises_input_error

HALF_LIFE_SECONDS = 6000
STORED_VALUE = 5000  # in Bq/ml, an SUV of 1 for 70 kg and 350 MBq
ONE_HOUR_SUV = 2 ** (3600 / HALF_LIFE_SECONDS)
DEFAULT_INJECTION = {
    "RadionuclideTotalDose": 350e6,
    "RadionuclideHalfLife": HALF_LIFE_SECONDS,
    "RadiopharmaceuticalStartTime": "100000",
}
DEFAULT_TAGS = {"Units": "BQML", "PatientWeight": 70, "DecayCorrection": "ADMIN", "CorrectedImage": ["DECY", "ATTN"]}
SCAN_START = {"DecayCorrection": "START", "SeriesDate": "20200102", "SeriesTime": "110000"}
INJECTION_IN_UTC = {"RadiopharmaceuticalStartTime": "", "RadiopharmaceuticalStartDateTime": "20200102090000+0000"}
POSTPROCESSED = SCAN_START | {"SeriesTime": "150000", "AcquisitionTime": "110500", "ActualFrameDuration": 120_000}


def read_pet(injection=(), private_tags=(), suv=True, **tags):
    """Save and read a uniform series. ``injection`` and ``tags`` override the defaults."""
    injection_item = make_dicom_item(**DEFAULT_INJECTION | dict(injection))
    tags = DEFAULT_TAGS | {"RadiopharmaceuticalInformationSequence": [injection_item]} | tags
    datasets = make_dicom_slices(np.full((4, 4, 3), STORED_VALUE), modality="PT", **tags)
    for dataset in datasets:
        for private_tag in private_tags:
            dataset.add_new(*private_tag)
    case = Case(image=[save_dicom("series", datasets)])
    image, _ = read_case(case, Task("pet", ["pet"], ["lesion"], suv=suv))
    return image


@pytest.mark.parametrize(
    ("tags", "expected_suv"),
    [
        ({}, 1),
        ({"injection": {"RadionuclideTotalDose": 350}}, 1),
        (SCAN_START, ONE_HOUR_SUV),
        (SCAN_START | {"SeriesTime": "003000", "injection": {"RadiopharmaceuticalStartTime": "233000"}}, ONE_HOUR_SUV),
        (SCAN_START | {"injection": {"RadiopharmaceuticalStartDateTime": "20200103100000"}}, ONE_HOUR_SUV),
        (SCAN_START | {"injection": {"RadiopharmaceuticalStartDateTime": "19000101000000"}}, ONE_HOUR_SUV),
        (SCAN_START | {"injection": INJECTION_IN_UTC, "TimezoneOffsetFromUTC": "+0100"}, ONE_HOUR_SUV),
        (POSTPROCESSED | {"FrameReferenceTime": 360_000}, ONE_HOUR_SUV),
        (POSTPROCESSED | {"Manufacturer": "GE", "private_tags": [(0x0009100D, "DT", "20200102110000")]}, ONE_HOUR_SUV),
        (POSTPROCESSED | {"DecayCorrection": "NONE"}, 2 ** (3960 / HALF_LIFE_SECONDS)),
        ({"Units": "GML"}, STORED_VALUE),
        ({"Units": "CM2ML", "PatientSize": 1.75}, STORED_VALUE * 70_000 / 18_481),
        ({"Units": "CNTS", "private_tags": [(0x70531000, "DS", "0.001")]}, 5),
        ({"Units": "CNTS", "private_tags": [(0x70531009, "DS", "2")]}, 2),
    ],
)
def test_pet_is_read_as_body_weight_suv(tags, expected_suv):
    np.testing.assert_allclose(read_pet(**tags).array, expected_suv, rtol=1e-3)


def test_long_half_life_uses_the_injection_date():
    injection = {"RadionuclideHalfLife": 78 * 3600, "RadiopharmaceuticalStartDateTime": "20191230100000"}
    np.testing.assert_allclose(read_pet(injection, **SCAN_START).array, 2 ** (73 / 78), rtol=1e-3)


@pytest.mark.parametrize(
    ("tags", "keyword"),
    [
        ({"Units": ""}, "Units"),
        ({"Units": "CNTS"}, "7053,1000"),
        ({"Units": "GML", "SUVType": "LBM"}, "SUVType"),
        ({"Units": "CM2ML"}, "PatientSize"),
        ({"PatientWeight": 0}, "PatientWeight"),
        ({"DecayCorrection": ""}, "DecayCorrection"),
        ({"CorrectedImage": ["DECY", "NORM"]}, "ATTN"),
        ({"injection": {"RadionuclideTotalDose": None}}, "RadionuclideTotalDose"),
        (SCAN_START | {"injection": {"RadiopharmaceuticalStartTime": ""}}, "RadiopharmaceuticalStartTime"),
        (SCAN_START | {"injection": {"RadiopharmaceuticalStartTime": "120000"}}, "RadiopharmaceuticalStartTime"),
    ],
)
def test_missing_or_invalid_tag_is_rejected_by_name(tags, keyword):
    with assert_raises_input_error(keyword, "SUV"):
        read_pet(**tags)


def test_suv_false_keeps_the_stored_values():
    np.testing.assert_array_equal(read_pet(suv=False, Units="").array, STORED_VALUE)


@pytest.mark.parametrize("suv", [True, False])
def test_scan_records_the_conversion(suv):
    assert read_pet(suv=suv).is_suv == suv
