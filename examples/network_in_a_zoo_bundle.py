"""Replace the 3D network of a model zoo config with ``MGFNet``. Only ``network_def`` changes."""

import torch
from ignite.engine import Events
from monai.bundle import ConfigParser

images = torch.randn(2, 4, 12, 12, 12)
labels = (images[:, :3] > 0).float()
config = {
    "network_def": {"_target_": "SegResNet", "in_channels": 4, "out_channels": 3},
    "trainer": {
        "_target_": "SupervisedTrainer",
        "device": "cpu",
        "max_epochs": 30,
        "train_data_loader": "@batches",
        "network": "@network_def",
        "optimizer": {"_target_": "torch.optim.Adam", "params": "$@network_def.parameters()", "lr": 0.03},
        "loss_function": {"_target_": "DiceLoss", "sigmoid": True},
    },
    "batches": [{"image": images, "label": labels}],
}

config["network_def"] = {
    "_target_": "monai_ext.networks.MGFNet",
    "spatial_dims": 3,
    "in_channels": 4,
    "out_channels": 3,
    "channels": [4, 8],
}
trainer = ConfigParser(config).get_parsed_content("trainer")

losses = []
trainer.add_event_handler(Events.EPOCH_COMPLETED, lambda: losses.append(trainer.state.output[0]["loss"]))
trainer.run()
print(f"The loss fell from {losses[0]:.2f} to {losses[-1]:.2f}.")
