"""Text files of word vectors."""

import gzip

import pytest

from rnnlab.data.vectors import VectorFile
from rnnlab.registry import ConfigError

VECTORS = {"the": [0.5, -1], ". . .": [2, 3], "Café": [0.25, 4], "\u00a0": [5, 6], "7": [7, 8]}
GLOVE = "the 0.5 -1\n. . . 2 3\nCafé 2.5e-1 4\n\u00a0 5 6\n7 7 8\n"


@pytest.fixture
def read(tmp_path):
    def call(content, words, extra=0, name="vectors.txt"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        found = VectorFile(tmp_path / name).read(words, extra)
        return {word: vector.tolist() for word, vector in found.items()}

    return call


@pytest.mark.parametrize(
    "content",
    [
        GLOVE,
        "5 2\n" + GLOVE.replace("\n", " \n"),
        "\ufeff" + GLOVE.replace("\n", "\r\n\r\n").rstrip(),
        GLOVE.replace(" ", "\t"),
        GLOVE.replace(" ", "  "),
        GLOVE.replace("é", "e\u0301"),
        GLOVE + "the 9 9\n",
    ],
)
def test_files_as_people_save_them(read, content):
    assert read(content, [*VECTORS, "absent"]) == VECTORS
    assert read(gzip.compress(content.encode()), list(VECTORS), name="v.gz") == VECTORS


def test_a_word_takes_another_case_only_if_it_must(read):
    found = read("us 1 1\nUS 2 2\nParis 3 3\nPARIS 4 4\n", ["US", "Us", "paris"])
    assert found == {"US": [2, 2], "Us": [1, 1], "paris": [3, 3]}


def test_extra_words_are_the_first_of_the_others(read):
    assert read(GLOVE, ["7", "the"], extra=2).keys() == {"7", "the", ". . .", "Café"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n", "is empty"),
        ("the,0.5,1\n", "expected a word and numbers"),
        (GLOVE + "cut 0.5", "txt:6: expected a word and 2 numbers, found 1"),
        (GLOVE + "long 0.5 0.5 0.5", "txt:6: expected a word and 2 numbers, found 3"),
        ("9 2\n" + GLOVE, "promises 9 vectors, but it has 5"),
        ("the 0,5 1\n", "txt:1: .*0,5"),
        ("the nan 1\n", "not finite"),
        (b"1 2\nthe \x00\x00\x80\xbf\x00\x00\x80?", "binary format"),
    ],
)
def test_a_damaged_file_is_refused(read, content, message):
    with pytest.raises(ConfigError, match=message):
        read(content, ["the"])
