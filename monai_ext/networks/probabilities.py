"""Conversion between logits and probabilities."""

from torch import Tensor


def convert_to_probabilities(logits: Tensor, softmax: bool) -> Tensor:
    """Return float32 probabilities for ``logits`` ``(B, C, ...)``: a softmax over the channels, or else a sigmoid."""
    return logits.float().softmax(1) if softmax else logits.float().sigmoid()


def convert_to_logits(probabilities: Tensor, softmax: bool) -> Tensor:
    """Return finite logits that ``convert_to_probabilities`` maps back to ``probabilities``."""
    min_probability = 1e-7  # TorchScript cannot read a module-level constant
    log_probabilities = probabilities.clamp_min(min_probability).log()
    if softmax:
        return log_probabilities
    return log_probabilities - (1 - probabilities).clamp_min(min_probability).log()
