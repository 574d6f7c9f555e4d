"""Loading state dicts that were saved before a submodule was renamed."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, ClassVar

from torch import nn

from monai_ext.runtime.private_apis import get_state_dict_metadata, set_state_dict_metadata


class KeyMigratingModule(nn.Module):
    """A module whose ``load_state_dict`` also accepts the former names of its direct submodules.

    A state dict has no version, so subclasses list each rename in ``FORMER_SUBMODULE_NAMES``, as
    ``{former name: current name}``.
    """

    FORMER_SUBMODULE_NAMES: ClassVar[Mapping[str, str]] = {}

    def resolve_submodule_name(self, stored_name: str) -> str:
        """Return the current name of the submodule that a state dict calls ``stored_name``."""
        if hasattr(self, stored_name):  # a user's subclass may reuse a former name
            return stored_name
        return self.FORMER_SUBMODULE_NAMES.get(stored_name, stored_name)

    # register_load_state_dict_pre_hook would store a weak reference in the module, which disables the fast step.
    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        for key in list(state_dict):  # torch passes a copy of the caller's dictionary
            stored_name, separator, suffix = key.removeprefix(prefix).partition(".")
            current_name = self.resolve_submodule_name(stored_name)
            if key.startswith(prefix) and current_name != stored_name:
                state_dict[prefix + current_name + separator + suffix] = state_dict.pop(key)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


def _migrate_key(key: str, network: nn.Module) -> str:
    """Return ``key`` with current submodule names, by following its path through ``network``."""
    names = key.split(".")
    module: object = network
    for index, stored_name in enumerate(names):
        if isinstance(module, KeyMigratingModule):
            names[index] = module.resolve_submodule_name(stored_name)
        module = getattr(module, names[index], None)
        if not isinstance(module, nn.Module):
            break
    return ".".join(names)


def migrate_weight_keys(weights: Mapping[str, Any], network: nn.Module) -> dict[str, Any]:
    """Rename the keys of a state dict from an earlier release to those that ``network`` has now.

    ``load_state_dict`` does this itself. Call it before code that compares keys, such as MONAI's
    ``copy_model_state``, which would skip the former ones.

    Args:
        weights: a state dict of ``network``. It is not modified.
        network: any module. Only the keys of this package's networks inside it are renamed.

    Returns:
        The same tensors in the same order, with torch's version metadata if ``weights`` has it.
    """
    migrated_weights = {_migrate_key(key, network): value for key, value in weights.items()}
    if not isinstance(weights, OrderedDict):
        return migrated_weights
    state_dict = OrderedDict(migrated_weights)
    metadata = get_state_dict_metadata(weights)
    if metadata:
        set_state_dict_metadata(state_dict, migrate_weight_keys(metadata, network))
    return state_dict
