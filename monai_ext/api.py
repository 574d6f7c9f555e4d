"""The Python interface: ``train``, ``evaluate`` and ``load``, which ``monai_ext`` exposes lazily."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from monai.utils import ensure_tuple

from monai_ext.config import DEFAULT_BUNDLE, open_job
from monai_ext.io.digests import compute_short_hash
from monai_ext.jobs import Scores
from monai_ext.jobs.model import Model
from monai_ext.options import OPTIONS
from monai_ext.runtime.errors import InputError
from monai_ext.runtime.seeds import preserve_rng_state
from monai_ext.store import ModelLoader
from monai_ext.store.trust import get_external_packages

PathLike = str | os.PathLike


def _list_paths(paths: PathLike | Sequence[PathLike]) -> list[Path]:
    return [Path(path) for path in ensure_tuple(paths)]


def _remove_unset_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return ``options`` without the declared options that are ``None``, which stands for their default."""
    return {name: value for name, value in options.items() if value is not None or name not in OPTIONS}


def _get_scores_directory(ckpt: Sequence[Path], arguments: Any) -> Path:
    """Return a directory that is particular to the weights and to ``arguments``, so that evaluations never conflict."""
    digests = [member.weights_digest for member in ModelLoader(ckpt).members]
    name = compute_short_hash([digests, repr(arguments)])[:12]
    return Path("runs", "scores", name)


def load(*runs: PathLike | Sequence[PathLike], **options: Any) -> Model:
    """Load a trained model for prediction.

    Args:
        runs: run directories, model files or exports. Several form an ensemble.
        options: any of ``device``, ``amp``, ``mirror``, ``components``, ``missing_modalities``, ``ensemble`` and
            ``trust``, as on the command line.

    Returns:
        The model, on its device.

    Raises:
        InputError: if an option is unknown or invalid, or a file is not a usable model.
    """
    paths = [path for run in runs for path in _list_paths(run)]
    return Model(paths, **options)


def train(
    dataset_dir: PathLike | None = None,
    *,
    bundle: PathLike = DEFAULT_BUNDLE,
    overlays: PathLike | Sequence[PathLike] = (),
    **options: Any,
) -> Model:
    """Train a model, as ``monai-ext train`` does. A repeated call resumes the run in ``output_dir``.

    Args:
        dataset_dir: a labelled data set. It may be ``None`` if the option ``datalist`` is given.
        bundle: a shipped bundle's name, or a bundle's directory.
        overlays: config files to merge into the bundle's.
        options: the command line's options, such as ``output_dir`` and ``max_minutes``, or config overrides by id,
            as in ``**{"network_def#channels": [16, 32, 64]}``.

    Returns:
        The trained model, as ``load(output_dir)`` returns it, with the ``device`` and ``amp`` of the training.

    Raises:
        InputError: if an option is unknown or invalid, the data has errors, or ``output_dir`` holds another run.
    """
    options = _remove_unset_options(options)
    with preserve_rng_state():
        workflow = open_job("training", Path(bundle), _list_paths(overlays), dataset_dir=dataset_dir, **options)
        run_directory = workflow.run()
    hardware_options = {name: options[name] for name in ("device", "amp") if name in options}
    trusted_packages = sorted(get_external_packages(workflow.parser.get()))  # the caller's own config names them
    return load(run_directory, trust=trusted_packages, **hardware_options)


def evaluate(
    model: Model | PathLike | Sequence[PathLike],
    dataset_dir: PathLike | None = None,
    *,
    bundle: PathLike = DEFAULT_BUNDLE,
    overlays: PathLike | Sequence[PathLike] = (),
    **options: Any,
) -> Scores:
    """Score a model on held-out cases, as ``monai-ext evaluate`` does. Its training cases are excluded.

    Args:
        model: what ``train`` or ``load`` returned, or the paths that ``load`` takes. The options that a model was
            loaded with apply unless ``options`` replaces them.
        dataset_dir: a labelled data set. It may be ``None`` if the option ``datalist`` is given.
        bundle: a shipped bundle's name, or a bundle's directory. It matters only for bare weights.
        overlays: config files to merge into the bundle's.
        options: the command line's options, such as ``output_dir``, ``tolerance`` and ``save_masks``.

    Returns:
        The scores, which are also saved with a report in ``output_dir``: by default, a directory under
        ``runs/scores`` for these weights and arguments.

    Raises:
        InputError: if an option is unknown or invalid, a case fails, no case is held out, or ``output_dir`` holds the
            scores of another model or other data.
    """
    options = _remove_unset_options(options)
    if "ckpt" in options:
        raise InputError("evaluate takes the model as its first argument. Remove ckpt.")
    if isinstance(model, Model):
        options = {"ckpt": model.paths, **model.options, **options}
    else:
        options["ckpt"] = _list_paths(model)
    if "output_dir" not in options:
        options["output_dir"] = _get_scores_directory(options["ckpt"], [dataset_dir, bundle, overlays, options])
    with preserve_rng_state():
        return open_job("evaluation", Path(bundle), _list_paths(overlays), dataset_dir=dataset_dir, **options).run()
