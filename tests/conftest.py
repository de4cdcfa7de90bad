import gc
import os
import tempfile
from collections import Counter
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from interpreter import use_interpreter

from rnnlab.compiler.target import KERNEL_WAYS

# Each loop takes the first way that suits it, or else the one that suits all.
WAYS = {"triton": ",".join(KERNEL_WAYS), "stepwise": "stepwise"}
TRITON = [*WAYS, *(pytest.param(f"cuda-{way}", marks=pytest.mark.gpu) for way in WAYS)]


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run every combination of cases")


def pytest_collection_modifyitems(config, items):
    """Without `--all`, the cases of a test take turns at the two ways of Triton's interpreter."""
    if config.getoption("--all"):
        return
    turns, kept, left = Counter(), [], []
    for item in items:
        params = item.callspec.params if hasattr(item, "callspec") else {}
        # The plain loop is checked against stored values, and Triton against the plain loop.
        is_extra = (
            bool(item.get_closest_marker("thorough")) or params.get("eager_or_kernels") in WAYS
        )
        if (way := params.get("kernels")) in WAYS and len(params) > 1:
            key = item.nodeid.partition("[")[0], way
            is_extra |= turns[key] % 2 != list(WAYS).index(way)
            turns[key] += 1
        (left if is_extra else kept).append(item)
    config.hook.pytest_deselected(items=left)
    items[:] = kept


def pytest_configure(config):
    """Kernels compile afresh, into a cache that the workers share and the user never sees."""
    if "RNNLAB_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="rnnlab-kernels-")
        config.add_cleanup(folder.cleanup)
        os.environ["RNNLAB_CACHE_DIR"] = folder.name
    # Workers already fill the cores, and a spinning OpenMP team would starve its neighbours.
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    gc.set_threshold(*gc.get_threshold()[:2], 1000)  # Full collections took a tenth of the time.
    # Triton reads this as it is imported, which PyTorch may do long before any kernel is needed.
    if not torch.cuda.is_available():
        os.environ["TRITON_INTERPRET"] = "1"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def _use(name, monkeypatch):
    on_card = name.startswith("cuda-")
    if name not in ("eager", "numba"):
        monkeypatch.setenv("RNNLAB_GPU_WAYS", WAYS[name.removeprefix("cuda-")])
    if name in WAYS:
        use_interpreter(monkeypatch)
    with torch.device("cuda") if on_card else nullcontext(), np.errstate(all="ignore"):
        yield name


@pytest.fixture(params=["numba", *TRITON])
def kernels(request, monkeypatch):
    """Runs a test on each back end for loops, with its device as the default."""
    yield from _use(request.param, monkeypatch)


@pytest.fixture(params=["eager", "numba", *TRITON])
def eager_or_kernels(request, monkeypatch):
    yield from _use(request.param, monkeypatch)


@pytest.fixture(params=TRITON)
def triton_kernels(request, monkeypatch):
    yield from _use(request.param, monkeypatch)


@pytest.fixture
def threads():
    """Sets PyTorch's number of threads for one test."""
    yield torch.set_num_threads
    torch.set_num_threads(1)
