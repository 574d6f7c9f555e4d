"""Compiling the training step on a CPU, and falling back to the eager step. ``tests/gpu`` covers CUDA graphs."""

from unittest.mock import patch

import pytest
import torch

from tests.trainer_helpers import (
    make_scheduled_trainer,
    make_small_trainer,
    make_stochastic_trainer,
    train_and_capture_output,
    train_and_get_weights,
)


def test_the_compiled_step_matches_the_eager_step_under_schedules():
    eager_trainer = make_scheduled_trainer("cpu", (4, 4, 3), compile=False)
    compiled_trainer = make_scheduled_trainer("cpu", (4, 4, 3), compile=True)
    expected_weights = train_and_get_weights(eager_trainer)
    torch.testing.assert_close(train_and_get_weights(compiled_trainer), expected_weights, atol=0.002, rtol=0.01)
    assert compiled_trainer.gradient_step.is_accelerated
    assert not eager_trainer.gradient_step.is_accelerated


def raise_compiler_error(output):
    raise RuntimeError("no compiler\nand a long report")


def set_loss_to_nan(output):
    return output | {"loss": output["loss"] * float("nan")}


def zero_loss_gradient(output):
    return output | {"loss": output["loss"].detach() + 0 * output["loss"]}


def scale_prediction(output):
    return output | {"pred": -3 * output["pred"]}


WARNING_FRAGMENTS_BY_DEFECT = {
    raise_compiler_error: "compilation failed (RuntimeError: no compiler)",
    set_loss_to_nan: "loss is not finite",
    zero_loss_gradient: "gradient differs",
    scale_prediction: "prediction differs",
}


@pytest.fixture(scope="module", params=list(WARNING_FRAGMENTS_BY_DEFECT))
def apply_defect(request):
    return request.param


@pytest.fixture(scope="module")
def miscompiled_run(apply_defect):
    def compile_with_defect(function, **options):
        return lambda *arguments: apply_defect(function(*arguments))

    with patch.object(torch, "compile", compile_with_defect):
        return train_and_capture_output(make_stochastic_trainer("cpu", compile=True))


@pytest.fixture(scope="module")
def eager_weights():
    return train_and_get_weights(make_stochastic_trainer("cpu", compile=False))


def test_a_miscompiled_step_logs_one_warning_with_the_reason(miscompiled_run, apply_defect):
    (warning,) = miscompiled_run.output_lines
    assert WARNING_FRAGMENTS_BY_DEFECT[apply_defect] in warning


def test_a_miscompiled_step_does_not_affect_the_weights(miscompiled_run, eager_weights):
    torch.testing.assert_close(miscompiled_run.weights, eager_weights, atol=0, rtol=0)


def test_different_dropout_masks_pass_the_agreement_check(monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda function, **options: function)
    for seed in range(20):
        trainer = make_stochastic_trainer("cpu", epochs=1, compile=True, seed=seed)
        trainer.run()
        assert trainer.gradient_step.is_accelerated, f"seed {seed}"


def test_an_error_in_the_eager_step_is_raised_without_a_fallback(capsys):
    with pytest.raises(RuntimeError, match="channels"):
        make_small_trainer(network=torch.nn.Conv2d(5, 1, 1), compile=True).run()
    assert "eagerly" not in capsys.readouterr().out
