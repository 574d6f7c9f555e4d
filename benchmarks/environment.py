"""The bundles and the device that the benchmarks use, and the settings that the MONAI baselines share."""

import torch
from monai.inferers import SliceInferer

from monai_ext.config import open_bundle
from monai_ext.runtime.device import (
    convert_to_channels_last,
    get_amp_dtype,
    make_autocast_context,
    move_network_to_device,
)
from monai_ext.runtime.private_apis import tree_map_only

BRATS = "brats_mgf"
LIVER = "lits_mimo_fan"
BUS = "bus_attention_unet"
ISIC = "isic_attention_unet"
AUTO = "auto_seg"
PAPER_BUNDLES = [BRATS, LIVER, BUS, ISIC]
ALL_BUNDLES = [*PAPER_BUNDLES, AUTO]
EVALUATION_CONFIGS = ["train.json", "evaluate.json"]
INFERENCE_CONFIGS = ["inference.json"]

HAS_CUDA = torch.cuda.is_available()
DEVICE = torch.device("cuda" if HAS_CUDA else "cpu")
AMP_DTYPE = get_amp_dtype(DEVICE)
SLICE_BATCH_SIZE = 32 if HAS_CUDA else 4


class OptimizedNetworkWrapper(torch.nn.Module):
    """Runs a baseline's network in the channels-last format, and in the precision that the bundles use."""

    def __init__(self, network):
        super().__init__()
        self.network = move_network_to_device(network, DEVICE)

    def forward(self, image):
        with make_autocast_context(DEVICE, AMP_DTYPE):
            outputs = self.network(convert_to_channels_last(image.as_subclass(torch.Tensor)))
        return tree_map_only(torch.Tensor, lambda logits: logits.float().contiguous(), outputs)


def make_slice_inferer():
    return SliceInferer(roi_size=(-1, -1), spatial_dim=2, sw_batch_size=SLICE_BATCH_SIZE)


def load_bundle_task(bundle):
    return open_bundle(bundle).parser.get_parsed_content("task")


def get_isic_input_size():
    return open_bundle(ISIC).parser.get_parsed_content("sizes")["size"]
