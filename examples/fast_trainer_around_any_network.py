"""Train a network, loss and data loader from other libraries with ``FastTrainer`` and ``BatchAugment``."""

import torch
from ignite.engine import Events
from monai.losses import DiceCELoss
from monai.networks.nets import SegResNet
from torch.utils.data import DataLoader, TensorDataset

from monai_ext.engines import FastTrainer
from monai_ext.transforms import BatchAugment

images = torch.randn(16, 1, 32, 32)
labels = images > 0
loader = DataLoader(TensorDataset(images, labels), batch_size=8, shuffle=True)

network = SegResNet(spatial_dims=2, in_channels=1, out_channels=1, blocks_down=(1, 1), blocks_up=(1,))
trainer = FastTrainer(
    device="auto",
    max_epochs=15,
    train_data_loader=loader,
    network=network,
    optimizer=torch.optim.AdamW(network.parameters(), lr=0.02),
    loss_function=DiceCELoss(sigmoid=True),
    augmentation=BatchAugment(flips=(0, 1)),
)

losses = []
trainer.add_event_handler(Events.EPOCH_COMPLETED, lambda: losses.append(trainer.state.metrics["loss"]))
trainer.run()
print(f"The loss fell from {losses[0]:.2f} to {losses[-1]:.2f}.")
