"""Generated code for processors other than the one that runs the tests."""

import json
import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from rnnlab.kernels.cpu.machine import CPU_FEATURES, VECTOR_BYTES

# SSE has NEON's four lanes and, like it, no masked loads.
PROCESSORS = {32: ("haswell", "+avx,+avx2,+fma"), 16: ("nehalem", "+sse4.2")}
# Every other test runs this processor's own width.
WIDTHS = [
    pytest.param(w, marks=pytest.mark.thorough if w == VECTOR_BYTES else ()) for w in PROCESSORS
]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 processor")
@pytest.mark.parametrize("width", WIDTHS)
def test_narrower_vectors_are_right_and_still_vectors(width, tmp_path):
    name, features = PROCESSORS[width]
    if not set(features.split(",")) <= set(CPU_FEATURES.split(",")):
        pytest.skip(f"needs {features}")
    variables = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}
    variables |= {"RNNLAB_CACHE_DIR": str(tmp_path)}
    script = Path(__file__).with_name("on_another_processor.py")
    report = json.loads(
        subprocess.check_output([sys.executable, script], env=os.environ | variables)
    )
    assert report["bytes"] == width
    for kernel in ("forward", "backward", "multiply"):
        vector, scalar = report["counts"][kernel]
        assert vector > 20 * max(scalar, 1), kernel
    vector, short = report["counts"]["in place"]  # A dot product ends in ever shorter vectors.
    assert vector > 5 * short
