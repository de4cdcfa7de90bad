"""Runs a test on each set of kernels, and supplies batches and their dense form."""

import pytest
import torch

from rnnlab import nn
from rnnlab.kernels.sparse import library

collect_ignore = ["compile_for_gpus.py"]


@pytest.fixture(params=["numba", "interpreter", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    """Makes the device of one set of kernels the default."""
    if request.param == "interpreter":
        if not pytest.importorskip("triton").knobs.runtime.interpret:
            pytest.skip("Triton is compiling for a GPU in this process")
        if request.node.callspec.params.get("dtype") == torch.bfloat16:
            pytest.skip("Triton's interpreter has no bfloat16")
        monkeypatch.setattr(library, "CPU_KERNELS", library.GPU_KERNELS)
    with torch.device("cuda" if request.param == "cuda" else "cpu") as device:
        yield device


@pytest.fixture
def random_rows():
    """Rows of the given sizes, whose keys favour the low numbers and so repeat."""

    def make(sizes, limit, dtype=torch.float64, index_dtype=torch.int64):
        sizes = torch.as_tensor(sizes, dtype=index_dtype)
        entries = int(sizes.sum())
        keys = (torch.rand(entries) ** 3 * limit).to(index_dtype)
        return nn.SparseRows(keys, torch.randn(entries, dtype=dtype), sizes)

    return make


@pytest.fixture
def as_matrix():
    """The dense `[*batch, limit]` input that sparse rows stand for, in float64."""

    def make(rows, limit):
        count = rows.sizes.numel()
        owners = torch.arange(count).repeat_interleave(rows.sizes.flatten())
        matrix = torch.zeros(count, limit, dtype=torch.float64)
        matrix = matrix.index_put((owners, rows.keys.long()), rows.values.double(), accumulate=True)
        return matrix.view(*rows.shape, limit)

    return make
