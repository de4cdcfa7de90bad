import zlib

import numpy as np
import pytest
import torch

from rnnlab.data.sentences import SentenceData
from rnnlab.data.sparse import SparseData
from rnnlab.registry import ConfigError


@pytest.fixture
def read(tmp_path):
    """A data module that has read these texts. It validates on all of `train`, unless told."""

    def call(train, test=None, cls=SparseData, **options):
        for name, text in {"train": train, "test": test}.items():
            if text is not None:
                options[name] = tmp_path / name
                options[name].write_text(text, encoding="utf-8")
        data = cls(**{"val": options["train"]} | options)
        data.read(("train", "val", "test"))
        return data

    return call


def rows(labels):
    return "".join(f"{label} 1:1\n" for label in labels)


def only_batch(data, split):
    (batch,) = data.batches[split]
    return batch


@pytest.mark.parametrize(
    ("labels", "kind", "spellings"),
    [
        (["+1", "-1", "1", "1.0"], "binary", ["-1", "+1"]),
        (["-0", "0", "4"], "binary", ["-0", "4"]),
        ([3, 1, 2], "multiclass", ["1", "2", "3"]),
        ([10, 2, 30] * 5, "multiclass", ["2", "10", "30"]),
        (["2,0", "", "1"], "multilabel", ["0", "1", "2"]),
        ([1, 2, 2.5], "regression", []),
    ],
)
def test_the_kind_is_inferred(read, labels, kind, spellings):
    targets = read(rows(labels)).targets
    assert (targets.kind, targets.spellings) == (kind, spellings)


@pytest.mark.parametrize("labels", [[*range(1950, 2010)] * 9, [*range(50)], [3, 17, 250]])
def test_whole_numbers_that_may_be_quantities_need_a_kind(read, labels):
    with pytest.raises(ConfigError, match=r"cannot tell.*Set data\.kind"):
        read(rows(labels))
    assert read(rows(labels), kind="multiclass").targets.output_size == len(set(labels))
    targets = read(rows(labels), kind="regression").targets
    assert (targets.mean, targets.deviation) == pytest.approx((np.mean(labels), np.std(labels)))


@pytest.mark.parametrize(
    ("train", "test", "options", "message"),
    [
        ("", None, {}, "train: the file has no rows"),
        ("# only this\n", None, {}, "train: the file has no rows"),
        ("1 1:1\n", None, {"val": None}, "one row is too few"),
        (rows([1, 1]), None, {}, "need two different labels, got 1"),
        (rows([1, 2, 3]), None, {"kind": "binary"}, "need two different labels, got 1, 2, 3"),
        ("#\n" + rows([1, 0, ""]), None, {}, "train:4: this row has no label"),
        (rows([1, 0]), rows([1, "0,1"]), {}, "test:2: several labels"),
        (rows([1, 0]), rows([""]), {}, "test:1: this row has no label"),
        (rows([1, 0]), rows([5, 6]), {}, r"test: none of its labels \(5, 6\)"),
        ("1 0 | a\n0 0 | b\n", None, {}, "every importance weight is zero"),
        (rows([1, 0]), None, {"hash_bits": 40}, "hash_bits: must be from 1 to 30"),
    ],
)
def test_what_cannot_be_trained_or_scored_is_refused(read, train, test, options, message):
    with pytest.raises(ConfigError, match=message):
        read(train, test, **options)


def test_keys_never_shift_and_those_beyond_training_are_dropped(read):
    data = read("1 1:1\n0 4:1\n", f"1 0:1 5:1 4:0.5\n0 {2**40}:1\n1 1:-1\n0 9:1\n")
    batch = only_batch(data, "test")
    assert (batch.keys.tolist(), batch.values.tolist()) == ([0, 4, 1], [1, 0.5, -1])
    assert batch.sizes.tolist() == [2, 0, 1, 0]


@pytest.mark.parametrize("huge", [10**8, 2**31, 2**64 - 1])
def test_huge_keys_are_hashed_alike_in_every_file(read, huge):
    data = read(f"1 {huge}:1\n0 7:1\n", "1 7:1\n")
    assert data.num_keys == 2**20 and "hashed" in data.describe()
    assert only_batch(data, "val").keys[1] == only_batch(data, "test").keys[0]


def test_scales_and_means_come_from_the_training_rows_alone(read):
    text = "".join(f"{n}.5 1:{n + 2} 2:0.5 3:{4 * (n % 2)}\n" for n in range(40))
    data = read(text, "0.5 1:1 2:1 3:1\n", val=None, val_fraction=0.25, batch_size=99)
    targets = data.targets
    held = only_batch(data, "val").targets * targets.deviation + targets.mean
    kept = np.setdiff1d(range(40), (held - 0.5).round())
    assert len(kept) == 30 and targets.mean == pytest.approx(kept.mean() + 0.5)
    expected = [np.mean((kept + 2) ** 2) ** -0.5, 1, 1 / 4]
    assert only_batch(data, "test").values.tolist() == pytest.approx(expected)
    assert only_batch(read(text, "0.5 1:9\n", scale=False), "test").values.tolist() == [9]


def test_a_sentence_is_a_padded_column_of_ngram_bags(read):
    data = read("Ab ce\u0301d\t1\r\n\nab\t0", cls=SentenceData, max_ngram=4, hash_bits=30)
    batch = only_batch(data, "val")
    short, long = ["<ab>", "<ab", "ab>"], ["<céd>", "<cé", "céd", "éd>", "<céd", "céd>"]
    assert batch.keys.tolist() == [zlib.crc32(n.encode()) % 2**30 for n in short + short + long]
    torch.testing.assert_close(batch.values, torch.tensor([3.0] * 6 + [6.0] * 6) ** -0.5)
    assert batch.sizes.tolist() == [[3, 3], [6, 0]]
    assert batch.mask.tolist() == [[True, True], [True, False]]
    assert batch.targets.tolist() == [1, 0]


def test_a_header_or_swapped_columns_are_never_taken_for_labels(read):
    body = "a b\tpos\nc\tneg\nd\tpos\n"
    with pytest.raises(ConfigError, match=r"train:1: no other row .*data\.header=true"):
        read(f"sentence\tlabel\n{body}", cls=SentenceData)
    data = read(f"sentence\tlabel\n{body}", cls=SentenceData, header=True)
    assert data.targets.spellings == ["neg", "pos"]
    with pytest.raises(ConfigError, match=r"data\.label_first=true"):
        read("1\ta b\n0\tc\n", cls=SentenceData)
    data = read("1\ta b\n0\tc\n", cls=SentenceData, label_first=True)
    assert data.targets.spellings == ["0", "1"]
    with pytest.raises(ConfigError, match="train:4: this row has no label"):
        read(f"{body}e,pos\n", cls=SentenceData)
