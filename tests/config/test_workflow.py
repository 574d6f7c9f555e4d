"""Opening a bundle from Python."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch

from monai_ext import InputError
from monai_ext.config import open_bundle
from tests.support import BRATS, BUS


def get_rng_states():
    return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()


def build_head_weight(seed):
    return open_bundle(BRATS, seed=seed).parser.get_parsed_content("network").head.weight


def test_seed_determines_the_initial_weights():
    weight = build_head_weight(seed=1)
    assert weight.equal(build_head_weight(seed=1))
    assert not weight.equal(build_head_weight(seed=2))


def test_opening_leaves_the_global_generators_unchanged():
    rng_states = get_rng_states()
    build_head_weight(seed=1)
    assert get_rng_states() == rng_states


def test_overlay_steps_run_in_order():
    overlay = {
        "+initialize": ["$open('log', 'a').write('initialize ')"],
        "run": ["$open('log', 'a').write('run ')"],
        "finalize": ["$open('log', 'a').write('finalize')"],
    }
    Path("overlay.json").write_text(json.dumps(overlay), encoding="utf-8")
    open_bundle(BUS, ["train.json", Path("overlay.json").absolute()]).run()
    assert Path("log").read_text(encoding="utf-8") == "initialize run finalize"


def test_input_error_of_a_component_is_not_wrapped():
    with pytest.raises(InputError, match="dise"):
        open_bundle(BUS, loss="dise").run()


def test_malformed_overlay_is_an_input_error():
    Path("overlay.json").write_text("{'epochs': 3}", encoding="utf-8")
    with pytest.raises(InputError, match="overlay.json"):
        open_bundle(BUS, ["train.json", Path("overlay.json").absolute()])
