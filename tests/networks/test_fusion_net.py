import torch

from tests.networks.small_networks import make_mgf_net


def test_each_encoder_reads_all_slices_of_only_its_modality():
    network = make_mgf_net(2, 6, 1, slices=3, block=2).eval()
    images = torch.randn(1, 6, 16, 16)
    first_modality_mask = torch.tensor([1, 0] * 3).view(1, 6, 1, 1)
    finest_features = []
    network.encoders.register_forward_hook(lambda _, __, features: finest_features.append(features[0].chunk(2, 1)))
    network(images)
    network(images * first_modality_mask)
    complete, masked = finest_features
    assert complete[0].equal(masked[0])
    assert not complete[1].equal(masked[1])
