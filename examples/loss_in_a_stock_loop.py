"""Train MONAI's ``UNet`` in MONAI's ``SupervisedTrainer`` with the Focal Tversky loss and its exponent schedule."""

import torch
from ignite.engine import Events
from monai.engines import SupervisedTrainer
from monai.networks.nets import UNet

from monai_ext.handlers import ExponentSchedule
from monai_ext.losses import FocalTverskyLoss

images = torch.randn(8, 1, 32, 32)
batches = [{"image": images, "label": images > 1}]

network = UNet(spatial_dims=2, in_channels=1, out_channels=1, channels=(8, 16), strides=(2,), num_res_units=1)
loss_function = FocalTverskyLoss(fn_weight=0.7, fp_weight=0.3, sigmoid=True)
trainer = SupervisedTrainer(
    device="cpu",
    max_epochs=30,
    train_data_loader=batches,
    network=network,
    optimizer=torch.optim.Adam(network.parameters(), lr=0.02),
    loss_function=loss_function,
    train_handlers=[ExponentSchedule(loss_function)],
)

losses = []
trainer.add_event_handler(Events.EPOCH_COMPLETED, lambda: losses.append(trainer.state.output[0]["loss"]))
trainer.run()
print(f"The loss fell from {losses[0]:.2f} to {losses[-1]:.2f}.")
