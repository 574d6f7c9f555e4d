import torch

from monai_ext.networks import Ensemble, InputAdapter
from tests.networks.small_networks import make_images, make_network


def make_adapter(zoom):
    network = make_network("unet")
    return InputAdapter(network, True, zoom, gains=[2] * 3, offsets=[1] * 3, limits=[[-1, 3]] * 3).eval()


def test_the_network_reads_the_windowed_input():
    adapter = make_adapter(zoom=[1, 1])
    images = make_images()
    torch.testing.assert_close(adapter(images), adapter.network((2 * images + 1).clamp(-1, 3)))


def test_resampled_logits_have_the_input_size():
    assert make_adapter(zoom=[0.5, 2])(make_images()).shape == (2, 2, 37, 22)


def test_an_ensemble_of_adapters_can_be_scripted():
    ensemble = Ensemble([make_adapter(zoom=[1, 1]), make_adapter(zoom=[0.5, 2])], softmax=True, method="vote").eval()
    images = make_images()
    torch.testing.assert_close(torch.jit.script(ensemble)(images), ensemble(images))
