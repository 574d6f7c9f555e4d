"""The options of every front end. This package imports only the standard library, so that ``--help`` is instant."""

from monai_ext.options.declarations import (
    OPTION_GROUPS,
    DatasetOptions,
    HardwareOptions,
    InferenceOptions,
    NetworkOptions,
    ReaderOptions,
    RunOptions,
    ScoringOptions,
    SplitOptions,
    TrainingOptions,
)
from monai_ext.options.registry import (
    DATA_OPTION_NAMES,
    OPTIONS,
    SCORING_OPTION_NAMES,
    Option,
    list_option_names,
    parse_option,
    parse_options,
)
from monai_ext.options.value_types import AUTO, NON_NEGATIVE_INTEGER, parse_value, split_list

__all__ = [
    "AUTO",
    "DATA_OPTION_NAMES",
    "NON_NEGATIVE_INTEGER",
    "OPTIONS",
    "OPTION_GROUPS",
    "SCORING_OPTION_NAMES",
    "DatasetOptions",
    "HardwareOptions",
    "InferenceOptions",
    "NetworkOptions",
    "Option",
    "ReaderOptions",
    "RunOptions",
    "ScoringOptions",
    "SplitOptions",
    "TrainingOptions",
    "list_option_names",
    "parse_option",
    "parse_options",
    "parse_value",
    "split_list",
]
