"""Prediction from image files to masks, for several cases concurrently."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Any

import torch
from monai.data import Dataset, MetaTensor
from monai.engines import SupervisedEvaluator
from monai.inferers import Inferer
from torch import nn

from monai_ext.inferers.tiling import LogitTile, iter_logit_tiles
from monai_ext.io.case import Case, make_data_dict
from monai_ext.networks.batch_norm import fuse_batch_norm
from monai_ext.runtime.console import create_progress_bar
from monai_ext.runtime.device import is_out_of_memory_error, move_network_to_device, select_device
from monai_ext.runtime.errors import InputError, describe_error, iter_error_chain
from monai_ext.runtime.threads import map_in_parallel, retain_freed_memory
from monai_ext.transforms import ToOriginalGridd
from monai_ext.transforms.pipelines import list_transforms

CaseData = dict[str, Any]
CaseFunction = Callable[[Case], CaseData]


def _describe_case_failure(error: Exception) -> str | None:
    """Return the message for an ``error`` that the case caused, or ``None`` for an internal error."""
    if is_out_of_memory_error(error):
        return f"{describe_error(error)} Lower --workers, or try --device cpu."
    if any(isinstance(cause, InputError | OSError) for cause in iter_error_chain(error)):
        return describe_error(error)
    return None


class Predictor(SupervisedEvaluator):
    """Applies the transform of ``dataset``, the inferer and ``postprocessing`` to each case.

    Each worker thread takes one case through all stages, so reading, computing and writing overlap. A case that
    fails because of its files or its size does not stop the others.

    Args:
        device: the network's device, as for ``select_device``.
        dataset: the cases, and the transform that loads and preprocesses one to an ``image`` ``(C, X, Y, Z)``.
        network: the network. Prediction uses a copy of it, with its batch norms fused.
        inferer: computes logits ``(1, classes, X, Y, Z)`` from a batch of one image and the network.
        postprocessing: takes a case's dictionary with its logits under ``pred``.
        workers: the number of concurrent cases. By default it depends on the CPU count and the available memory.
        val_handlers: handlers to attach. ``None`` entries, which disabled config components become, are ignored.

    Attributes:
        failures: the error message of each failed case, by case id.
        input_validator: called with each loaded case. It rejects one by raising ``InputError``.
    """

    def __init__(
        self,
        device: str | torch.device,
        dataset: Dataset,
        network: nn.Module,
        inferer: Inferer,
        postprocessing: Callable[[CaseData], CaseData],
        workers: int | None = None,
        val_handlers: Sequence[Any] | None = None,
    ) -> None:
        handlers = [handler for handler in val_handlers or () if handler is not None]
        super().__init__(
            select_device(device), iter(()), network, inferer=inferer, val_handlers=handlers, decollate=False
        )
        self.dataset = dataset
        self.postprocessing = postprocessing
        self.worker_count = workers
        self.failures: dict[str, str] = {}
        self.input_validator: Callable[[CaseData], None] = lambda data: None
        # One thread makes all calls to a network on a GPU, because cuDNN plans each shape again in every thread.
        self._gpu_executor = None if self.state.device.type == "cpu" else ThreadPoolExecutor(1)

    def set_network(self, network: nn.Module) -> None:
        """Predict with a copy of the current weights of ``network``."""
        fused_network = fuse_batch_norm(network)
        self.network = move_network_to_device(fused_network, self.state.device).requires_grad_(False)

    def load_case(self, case: Case | CaseData) -> CaseData:
        """Return the dictionary of ``case``, loaded, preprocessed and validated."""
        data: Any = self.dataset.transform(make_data_dict(case))
        self.input_validator(data)
        return data

    def predict_case(self, data: CaseData, on_tile: Callable[[LogitTile], LogitTile] = lambda tile: tile) -> CaseData:
        """Return the loaded case ``data`` with its postprocessed ``pred``.

        If the postprocessing starts with ``ToOriginalGridd``, which consumes the logits one tile at a time, each
        tile passes through ``on_tile``.
        """
        image = data["image"]
        batch = MetaTensor(image.as_tensor()[None], affine=image.affine)
        transforms = list_transforms(self.postprocessing)
        if transforms and isinstance(transforms[0], ToOriginalGridd):
            tiles = iter_logit_tiles(batch, self._infer_logits, transforms[0].task)
            return self.postprocessing(data | {"pred": map(on_tile, tiles)})
        return self.postprocessing(data | {"pred": self._infer_logits(batch)[0]})

    def process_cases(self, cases: Sequence[Case], process_case: CaseFunction, title: str) -> None:
        """Call ``process_case`` on each of ``cases``, under a progress bar named ``title``.

        Handlers receive its result in ``state.output``, as a list that is empty for a failed case.
        """
        retain_freed_memory()
        with closing(self._iter_case_outputs(cases, process_case, title)) as case_outputs:
            self.data_loader = case_outputs
            self.state.epoch_length = len(cases)
            super().run()

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        """Predict every case of the dataset. ``global_epoch`` is part of MONAI's interface, and is unused."""
        self.set_network(self.network)
        self.process_cases(self.dataset.data, lambda case: self.predict_case(self.load_case(case)), "Predicting")

    def _iteration(self, engine: SupervisedEvaluator, batchdata: Any) -> Any:
        return batchdata  # the worker threads have already computed the output

    def _iter_case_outputs(
        self, cases: Sequence[Case], process_case: CaseFunction, title: str
    ) -> Generator[list[CaseData], None, None]:
        outputs = map_in_parallel(partial(self._try_process_case, process_case), cases, self.worker_count)
        yield from create_progress_bar(outputs, title, len(cases), leave=False)

    def _try_process_case(self, process_case: CaseFunction, case: Case) -> list[CaseData]:
        try:
            return [process_case(case)]
        except Exception as error:
            message = _describe_case_failure(error)
            if message is None:
                raise
            data = make_data_dict(case)  # ``run`` also accepts a dataset of dictionaries, which may have no id
            case_id = data.get("id") or str(data["image"])
            self.failures[case_id] = message
            return []

    def _infer_logits(self, batch: MetaTensor) -> torch.Tensor:
        if self._gpu_executor is None:
            return self._run_inferer(batch)
        return self._gpu_executor.submit(self._run_inferer, batch).result()

    def _run_inferer(self, batch: MetaTensor) -> torch.Tensor:
        with torch.no_grad():
            device_batch = MetaTensor(batch.as_tensor().to(self.state.device), affine=batch.affine)
            return self.inferer(device_batch, self.network)
