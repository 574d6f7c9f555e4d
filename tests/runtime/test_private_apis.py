"""The private names of PyTorch and ignite still behave as the package expects."""

import io
from unittest.mock import Mock

import pytest
import torch
from ignite.engine import Engine, Events
from torch import nn

from monai_ext.runtime import private_apis


@pytest.mark.parametrize("layer_class", [nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d, nn.ConvTranspose3d])
def test_convolutions_derive_from_convolution_base(layer_class):
    assert issubclass(layer_class, private_apis.ConvolutionBase)


@pytest.mark.parametrize("layer_class", [nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm])
def test_batch_norms_derive_from_batch_norm_base(layer_class):
    assert issubclass(layer_class, private_apis.BatchNormBase)


def test_loss_base_stores_the_reduction():
    assert private_apis.LossBase(reduction="sum").reduction == "sum"


def test_tree_leaves_flattens_nested_containers():
    assert private_apis.tree_leaves({"a": [1, 2], "b": (3,)}) == [1, 2, 3]


@pytest.mark.parametrize("selector", [int, lambda leaf: isinstance(leaf, int)], ids=["type", "predicate"])
def test_tree_map_only_maps_the_selected_leaves(selector):
    assert private_apis.tree_map_only(selector, lambda leaf: -leaf, {"a": [1, "text"]}) == {"a": [-1, "text"]}


def test_foreach_add_adds_in_place():
    tensors = [torch.ones(1), torch.ones(2)]
    private_apis.foreach_add_(tensors, [torch.tensor([1.0]), torch.tensor([2.0, 3.0])])
    assert torch.cat(tensors).tolist() == [2, 3, 4]


def test_foreach_copy_copies_in_place():
    tensors = [torch.ones(1), torch.ones(2)]
    private_apis.foreach_copy_(tensors, [torch.tensor([4.0]), torch.tensor([2.0, 3.0])])
    assert torch.cat(tensors).tolist() == [4, 2, 3]


@pytest.mark.parametrize("factor", [3.0, torch.tensor(3.0)], ids=["number", "tensor"])
def test_foreach_mul_multiplies_in_place(factor):
    tensors = [torch.ones(1), torch.tensor([2.0, 3.0])]
    private_apis.foreach_mul_(tensors, factor)
    assert torch.cat(tensors).tolist() == [3, 6, 9]


def test_foreach_norm_returns_one_norm_per_tensor():
    norms = private_apis.foreach_norm([torch.tensor([1.0, -5.0]), torch.tensor([2.0])], float("inf"))
    assert torch.stack(norms).tolist() == [5, 2]


def test_list_child_modules_repeats_a_reused_child():
    activation = nn.ReLU()
    children = private_apis.list_child_modules(nn.Sequential(activation, activation))
    assert children == [("0", activation), ("1", activation)]


def test_updating_the_buffer_registry_rebinds_the_buffer():
    layer = nn.BatchNorm2d(1)
    new_mean = torch.ones(1)
    private_apis.get_buffer_registry(layer)["running_mean"] = new_mean
    assert layer.running_mean is new_mean


def test_a_new_tensor_has_no_backward_hooks():
    assert private_apis.get_backward_hooks(torch.ones(1, requires_grad=True)) is None


def test_a_registered_hook_is_a_backward_hook():
    tensor = torch.ones(1, requires_grad=True)
    tensor.register_hook(torch.neg)
    assert list(private_apis.get_backward_hooks(tensor).values()) == [torch.neg]


def test_an_in_place_operation_increments_the_tensor_version():
    tensor = torch.ones(1)
    initial_version = private_apis.get_tensor_version(tensor)
    tensor.add_(1)
    assert private_apis.get_tensor_version(tensor) > initial_version


def test_a_module_state_dict_has_metadata():
    assert "version" in private_apis.get_state_dict_metadata(nn.BatchNorm2d(1).state_dict())[""]


def test_state_dict_metadata_survives_saving_and_loading():
    state_dict = nn.Linear(1, 1).state_dict()
    private_apis.set_state_dict_metadata(state_dict, {"key": 1})
    file = io.BytesIO()
    torch.save(state_dict, file)
    file.seek(0)
    assert private_apis.get_state_dict_metadata(torch.load(file, weights_only=True)) == {"key": 1}


def test_grad_scaler_unscales_for_an_optimizer_without_fused_scaling():
    parameter = nn.Parameter(torch.ones(1))
    optimizer = torch.optim.AdamW([parameter], fused=True)
    private_apis.disable_fused_amp_scaling(optimizer)
    gradients_at_step = []
    optimizer.register_step_pre_hook(lambda *arguments: gradients_at_step.append(parameter.grad.item()))
    scaler = torch.amp.GradScaler("cpu", init_scale=8.0)
    scaler.scale(parameter.sum()).backward()
    scaler.step(optimizer)
    assert gradients_at_step == [1.0]


@pytest.mark.parametrize("detect_feature", [private_apis.has_avx512_bfloat16, private_apis.has_triton])
def test_feature_detection_returns_a_bool(detect_feature):
    assert isinstance(detect_feature(), bool)


@pytest.mark.skipif(not torch.version.cuda, reason="needs the CUDA build of torch")
def test_end_cuda_pool_allocation_calls_an_existing_binding(monkeypatch):
    binding_mock = Mock()
    monkeypatch.setattr(torch._C, "_cuda_endAllocateToPool", binding_mock)  # raises if the binding does not exist
    private_apis.end_cuda_pool_allocation(torch.device("cuda:1"), (0, 2))
    binding_mock.assert_called_once_with(1, (0, 2))


@pytest.mark.parametrize(("event", "expected"), [(Events.STARTED, True), (Events.COMPLETED, False)])
def test_has_event_handlers_detects_an_attached_handler(event, expected):
    engine = Engine(lambda engine, batch: None)
    engine.add_event_handler(Events.STARTED, lambda: None)
    assert private_apis.has_event_handlers(engine, event) is expected
