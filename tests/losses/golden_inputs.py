"""The inputs of the golden values."""

import torch

PROBABILITIES = torch.tensor([0.9, 0.6, 0.2, 0.1, 0.3, 0.8, 0.4, 0], dtype=torch.float64).view(2, 1, 2, 2)
MASKS = torch.tensor([1, 1, 1, 0, 0, 1, 0, 0], dtype=torch.float64).view(2, 1, 2, 2)
COARSE_PROBABILITIES = torch.tensor([0.7], dtype=torch.float64).view(1, 1, 1, 1)  # for the first image
