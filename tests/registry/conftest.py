import pytest

from rnnlab.registry import catalogue


@pytest.fixture(autouse=True)
def forget_registrations(monkeypatch):
    monkeypatch.setattr(catalogue, "_registered", {})
