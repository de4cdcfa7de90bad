import os
import tempfile

import pytest
import torch


def pytest_configure(config):
    """Kernels compile afresh, into a cache that the workers share and the user never sees."""
    if "RNNLAB_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="rnnlab-kernels-")
        config.add_cleanup(folder.cleanup)
        os.environ["RNNLAB_CACHE_DIR"] = folder.name
    # Workers already fill the cores, and a spinning OpenMP team would starve its neighbours.
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def threads():
    """Sets PyTorch's number of threads for one test."""
    yield torch.set_num_threads
    torch.set_num_threads(1)
