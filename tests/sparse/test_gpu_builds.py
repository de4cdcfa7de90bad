"""What can be known of the Triton kernels' real builds without a GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")

READ_THE_TABLE = {"_sum_short", "_sum_pieces", "_dots", "_update"}
OTHERS = {"_join_pieces", "_locate", "_track", "_normalize", "_check_order"}


@pytest.mark.parametrize(
    ("capability", "dtype", "width"),
    [
        (80, "float32", 1),
        pytest.param(80, "float16", 20, marks=pytest.mark.thorough),
        pytest.param(90, "float32", 64, marks=pytest.mark.thorough),
        (90, "bfloat16", 256),
    ],
)
def test_the_kernels_compile_once_and_do_not_spill(capability, dtype, width):
    script = Path(__file__).with_name("compile_for_gpus.py")
    command = [sys.executable, script, str(capability), dtype, str(width)]
    report = json.loads(
        subprocess.check_output(command, env=os.environ | {"TRITON_INTERPRET": "0"})
    )
    assert report["recompiled"] == []  # For other batch sizes, offsets and alignments.
    assert {kernel["kernel"] for kernel in report["kernels"]} == READ_THE_TABLE | OTHERS
    for kernel in report["kernels"]:
        assert kernel["stack"] == 0, kernel
        assert kernel["registers"] <= 128, kernel  # At least four programs fit a multiprocessor.
        assert kernel["shared"] <= 48 * 1024, kernel
        if width % 8 == 0 and kernel["kernel"] in READ_THE_TABLE:
            assert kernel["wide_loads"], kernel
