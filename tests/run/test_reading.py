from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_leaves

from rnnlab.run import reading
from rnnlab.run.sources import CONF

SPLITS = ("train", "val", "test")


def tensors(data):
    firsts = [next(iter(batches)) for batches in data.batches.values()]
    return [leaf for leaf in tree_leaves(firsts) if isinstance(leaf, torch.Tensor)]


@pytest.mark.parametrize("name", sorted(path.stem for path in (CONF / "data").glob("*.yaml")))
def test_data_that_is_taken_over_equals_data_that_is_read_afresh(name, monkeypatch):
    spec = {"type": name}
    afresh = reading.read_data(spec, 1, SPLITS, None)
    monkeypatch.setattr(reading, "_kept", {})
    reading.read_data(spec, 0, SPLITS, None).train_dataloader().set_epoch(3)
    again = reading.read_data(spec, 1, SPLITS, None)
    assert again.describe() == afresh.describe()
    assert all(torch.equal(a, b) for a, b in zip(tensors(again), tensors(afresh), strict=True))


def test_a_file_is_parsed_once_until_it_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "_kept", {})
    file = Path(tmp_path, "text.txt")
    file.write_text("abc" * 99)
    spec = {"type": "text", "train": str(file)}
    first, second = (reading.read_data(spec, seed, SPLITS, None) for seed in (0, 1))
    assert first.vocabulary is second.vocabulary
    file.write_text("abcd" * 99)
    assert len(reading.read_data(spec, 0, SPLITS, None).vocabulary) == len(first.vocabulary) + 1
