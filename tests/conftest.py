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
    # Triton reads this as it is imported, which PyTorch may do long before any kernel is needed.
    if not torch.cuda.is_available():
        os.environ["TRITON_INTERPRET"] = "1"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def threads():
    """Sets PyTorch's number of threads for one test."""
    yield torch.set_num_threads
    torch.set_num_threads(1)
