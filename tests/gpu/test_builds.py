"""What can be known of generated loops' real builds without a GPU."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")

from rnnlab.kernels.triton.launch import MAX_SPILLS


def build(capability, cells):
    """Loading a kernel checks its shared memory and threads against the card's limits."""
    command = [sys.executable, Path(__file__).with_name("builds.py"), str(capability), cells]
    report = json.loads(
        subprocess.check_output(command, env=os.environ | {"TRITON_INTERPRET": "0"})
    )
    assert report
    for name, found in report.items():
        assert found["recompiled"] == 0, name
        spilling = [kernel["name"] for kernel in found["kernels"] if kernel["spills"] > MAX_SPILLS]
        assert spilling == (["forward", "backward"] if "spilling" in name else []), name
    return report


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize("cells", ["sample", pytest.param("catalogue", marks=pytest.mark.thorough)])
def test_the_catalogue_builds_in_each_way(capability, cells):
    for name, found in build(capability, cells).items():
        assert all(("CUDA graph" in loop) == ("stepwise" in name) for loop in found["loops"]), name


@pytest.mark.thorough
@pytest.mark.parametrize("capability", [80, 90])
def test_the_benchmarked_sizes_build_and_take_the_intended_way(capability):
    report = build(capability, "benchmarked")
    ways = {
        name: re.search("persistent|CUDA|parallel", found["loops"][0])[0]
        for name, found in report.items()
    }
    assert ways == {
        "layer_norm 64": "persistent",
        "slstm 64": "persistent",
        "gru 256": "CUDA",
        "layer_norm 1024": "CUDA",
        "min_gru 1024": "parallel",
        "spilling 128": "CUDA",
    }
    assert "spills" in report["spilling 128"]["loops"][0]
    assert report["slstm 64"]["launches"] == 2
    assert report["layer_norm 1024"]["launches"] == 2 * (2 + 16)
