"""An ensemble that averages its members' probabilities and returns logits."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from monai_ext.networks.probabilities import convert_to_logits, convert_to_probabilities
from monai_ext.protocols import SelfPaddingNetwork
from monai_ext.runtime.errors import make_unknown_name_error

ENSEMBLE_METHODS = ("mean", "vote")


class Ensemble(nn.Module):
    """Combines the predictions of several networks, in eval mode.

    Args:
        networks: the members. Each maps images ``(B, C, ...)`` to logits of the same shape as the others'.
        softmax: whether the logits are those of exclusive classes. Otherwise each channel has a sigmoid.
        method: ``"mean"`` returns the logits of the mean probability. ``"vote"`` returns the logits of each class's
            fraction of the votes, with ties broken by the mean probability.

    Raises:
        InputError: if ``method`` is unknown.
    """

    def __init__(self, networks: Sequence[nn.Module], softmax: bool, method: str = "mean") -> None:
        super().__init__()
        if method not in ENSEMBLE_METHODS:
            raise make_unknown_name_error("ensemble method", method, ENSEMBLE_METHODS)
        self.networks = nn.ModuleList(networks)
        self.softmax = softmax
        self.is_majority_vote = method == "vote"
        divisors = [network.divisor for network in networks if isinstance(network, SelfPaddingNetwork)]
        if len(divisors) == len(networks):  # the ensemble is then a SelfPaddingNetwork too
            self.divisor = math.lcm(*divisors)

    def forward(self, x: Tensor) -> Tensor:
        member_logits = []
        for network in self.networks:
            logits = network(x)
            assert isinstance(logits, Tensor), "Ensemble requires eval mode. Call eval() first."
            member_logits.append(logits)
        return self.combine_logits(member_logits)

    def combine_logits(self, member_logits: list[Tensor]) -> Tensor:
        """Return the ensemble's logits ``(B, C, ...)``, given one tensor of logits per member."""
        probabilities = torch.stack([convert_to_probabilities(logits, self.softmax) for logits in member_logits])
        mean_probabilities = probabilities.mean(0)
        if not self.is_majority_vote:
            return convert_to_logits(mean_probabilities, self.softmax)
        votes = probabilities == probabilities.amax(2, keepdim=True) if self.softmax else probabilities > 0.5
        vote_weight = 0.999
        tie_break_weight = 0.001
        vote_fractions = vote_weight * votes.float().mean(0) + tie_break_weight * mean_probabilities
        return convert_to_logits(vote_fractions, self.softmax)
