import pytest
import torch


@pytest.fixture(scope="module", autouse=True)
def configure_short_float32_runs():
    """Disable TF32, and capture a CUDA graph even in a run of one step."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
        monkeypatch.setattr("monai_ext.engines.fast_path_selection.MIN_CUDA_GRAPH_STEPS", 1)
        yield


@pytest.fixture(autouse=True)
def reset_compiler():
    """Reset the recompilation limit, which would otherwise leave the ninth network uncompiled."""
    torch.compiler.reset()
