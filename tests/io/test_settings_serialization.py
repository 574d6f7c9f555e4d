from monai.transforms import NormalizeIntensityd

from monai_ext.inferers import SliceStackInferer
from monai_ext.io.settings_serialization import serialize_settings
from monai_ext.task import Task
from monai_ext.transforms import ToWorkingGridd

TASK = Task("ct", ["ct"], ["liver"])


class TemperedInferer(SliceStackInferer):
    def __init__(self, task, temperature):
        super().__init__(task)
        self.temperature = temperature


class DeclaringComponent:
    def __init__(self):
        self.call_count = 0

    def get_settings(self):
        return {"gain": 2}


def test_an_undeclared_attribute_of_a_builtin_transform_is_omitted():
    transform = ToWorkingGridd()
    transform.call_count = 3
    assert serialize_settings(transform) == serialize_settings(ToWorkingGridd())


def test_a_monai_transform_is_serialized_by_its_attributes():
    assert serialize_settings(NormalizeIntensityd("image", nonzero=True))["normalizer"]["nonzero"] is True


def test_a_subclass_adds_its_attributes_to_the_inherited_settings():
    expected = serialize_settings(SliceStackInferer(TASK)) | {"class": "TemperedInferer", "temperature": 2.0}
    assert serialize_settings(TemperedInferer(TASK, 2.0)) == expected


def test_a_user_class_can_declare_its_settings():
    assert serialize_settings(DeclaringComponent()) == {"class": "DeclaringComponent", "gain": 2}


def test_different_test_time_augmentations_give_different_settings():
    first_settings = serialize_settings(SliceStackInferer(TASK, mirror=True, flips=[0]))
    assert serialize_settings(SliceStackInferer(TASK, mirror=True, flips=[1])) != first_settings
