"""Settings for every test."""

import os

import pytest
import torch

# Triton reads this as it is imported, which PyTorch may do long before any kernel is needed.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
