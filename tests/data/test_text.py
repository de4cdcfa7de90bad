import gzip
import os
from pathlib import Path

import pytest
import torch

from rnnlab.data import PADDING, TextData, Windows

TEXT = "première ligne\nsecond ${line} <b>\n\nlast\n"


def read(**settings):
    data = TextData(**{"batch_size": 1, **settings})
    data.read(("train", "val", "test"))
    return data


def tokens(data, split):
    targets = data.batches[split].targets.T.flatten()
    return [data.vocabulary.tokens[index] for index in targets[targets != PADDING].tolist()]


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "text.txt"
    path.write_text(TEXT, encoding="utf-8")
    return path


@pytest.fixture
def public_data():
    if "RNNLAB_DATA_DIR" not in os.environ:
        pytest.skip("RNNLAB_DATA_DIR is not set")
    return Path(os.environ["RNNLAB_DATA_DIR"])


@pytest.mark.parametrize(
    ("name", "content", "encoding"),
    [
        ("bom.txt", TEXT.encode("utf-8-sig"), "utf-8"),
        ("crlf.txt", TEXT.replace("\n", "\r\n").encode(), "utf-8"),
        ("cr.txt", TEXT.replace("\n", "\r").encode(), "utf-8"),
        (
            "all.TXT.GZ",
            gzip.compress(TEXT.replace("\n", "\r\n").encode("utf-8-sig"), mtime=0),
            "utf-8",
        ),
        ("decomposed.txt", TEXT.replace("è", "e\u0300").encode(), "utf-8"),
        ("legacy.txt", TEXT.encode("cp1252"), "cp1252"),
        ("wide.txt", TEXT.encode("utf-16"), "utf-16"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_text_reads_the_same_however_it_was_saved(tmp_path, name, content, encoding):
    path = tmp_path / name
    path.write_bytes(content)
    assert tokens(read(train=path, val=path, encoding=encoding), "train") == list(TEXT)


def test_the_end_is_held_out_and_adds_nothing_to_the_vocabulary(file):
    file.write_text("ab" * 9 + "az")
    data = read(train=file)
    assert tokens(data, "train") == list("ab" * 9)
    assert tokens(data, "val") == ["a", "<unk>"]
    assert "2 val (1 unknown)" in data.describe()


def test_rare_words_and_a_written_unk_share_one_index(file):
    file.write_text("a a a b b <unk> c\n")
    data = read(train=file, val=file, level="word", max_vocabulary_size=3)
    assert data.vocabulary.tokens == ["<unk>", "a", "b"]
    assert tokens(data, "val") == [*"aaabb", "<unk>", "<unk>", "<unk>"]


def test_the_built_in_text_does_not_repeat_its_validation_in_training():
    data = read()
    train, val = ("".join(tokens(data, split)) for split in ("train", "val"))
    assert len(train) > 250_000
    assert not set(val.split("\n\n")[1:]) & set(train.split("\n\n"))


@pytest.mark.parametrize(
    ("length", "rows", "unroll"), [(2, 1, 5), (24, 4, 3), (101, 7, 4), (9, 8, 1)]
)
def test_windows_continue_their_rows_and_hold_each_target_once(length, rows, unroll):
    windows = Windows(torch.arange(length), rows, unroll)
    assert len(list(windows)) == len(windows)
    inputs, targets = (torch.cat(parts).T for parts in zip(*windows, strict=True))
    real = targets != PADDING
    assert inputs[real].tolist() == list(range(length - 1))
    assert targets[real].tolist() == list(range(1, length))
    assert real[:, :-1].all()


def test_penn_treebank_has_its_published_counts(public_data):
    files = {"train": "ptb.train.txt.gz", "val": "ptb.valid.txt", "test": "ptb.test.txt"}
    data = read(level="word", **{key: public_data / "ptb" / name for key, name in files.items()})
    expected = "words: 929,589 train, 73,760 val, 82,430 test; vocabulary of 10,000"
    assert data.describe() == expected


def test_tiny_shakespeare_splits_as_published(public_data):
    data = read(train=public_data / "tinyshakespeare/input.txt.gz")
    assert data.describe() == "characters: 1,003,854 train, 111,540 val; vocabulary of 66"
