"""Checks of inputs: whether labels are plausible, and whether cases are in distribution."""
