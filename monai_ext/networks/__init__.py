"""Segmentation networks. Each accepts images of any size, and returns one tensor of logits in eval mode."""

from monai_ext.networks.adapter import InputAdapter
from monai_ext.networks.attention_unet import AttentionGate, MultiScaleAttentionUnet
from monai_ext.networks.baselines import DenseUnet, PlainUnet
from monai_ext.networks.ensemble import Ensemble
from monai_ext.networks.folding_unet import FoldingUnet
from monai_ext.networks.fusion import FUSIONS, Fusion, MomentGatedFusion, make_fusion
from monai_ext.networks.fusion_net import MGFNet
from monai_ext.networks.mimo_fan import MimoFan
from monai_ext.networks.weight_keys import migrate_weight_keys

__all__ = [
    "FUSIONS",
    "AttentionGate",
    "DenseUnet",
    "Ensemble",
    "FoldingUnet",
    "Fusion",
    "InputAdapter",
    "MGFNet",
    "MimoFan",
    "MomentGatedFusion",
    "MultiScaleAttentionUnet",
    "PlainUnet",
    "make_fusion",
    "migrate_weight_keys",
]
