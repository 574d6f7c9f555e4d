"""The tests of ``tests/gpu``, run under the CUDA emulator."""

import subprocess
import sys

from tests.gpu.support import REAL_GPU_SKIP_REASON
from tests.support import REPOSITORY_ROOT


def test_the_gpu_tests_pass_under_the_emulator(tmp_path):
    command = [sys.executable, "-m", "tests.emulator", "pytest", "tests/gpu", "-q", "-rs", "-pno:cacheprovider"]
    command.append(f"--basetemp={tmp_path / 'gpu'}")
    result = subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    skip_lines = [line for line in result.stdout.splitlines() if line.startswith("SKIPPED")]
    assert [line for line in skip_lines if REAL_GPU_SKIP_REASON not in line] == []
