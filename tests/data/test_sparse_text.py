import bz2
import gzip
import lzma
import random
from itertools import pairwise

import numpy as np
import pytest

from rnnlab.data import files, sparse_file
from rnnlab.data.sparse_file import SparseFile
from rnnlab.data.sparse_text import detect_format, parse
from rnnlab.kernels.cpu.gather import gather_rows
from rnnlab.registry import ConfigError


@pytest.fixture(params=["in memory", "cached"])
def read(request, tmp_path, monkeypatch):
    """A file's rows as `(labels, [(key, value), ...])`."""
    if request.param == "cached":
        monkeypatch.setattr(sparse_file, "_SMALL_BYTES", 0)

    def call(content, format="libsvm", bits=None, name="rows.txt", encoding="utf-8"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        file = SparseFile.read(path, format, bits or (18 if format == "vw" else None), encoding)
        entries = list(zip(file.keys.tolist(), file.values.tolist(), strict=True))
        labels = [file.labels.values[a:b].tolist() for a, b in pairwise(file.labels.starts)]
        return list(zip(labels, [entries[a:b] for a, b in pairwise(file.starts)], strict=True))

    return call


@pytest.mark.parametrize(
    ("name", "rows", "is_cached"), [("a", 2, False), ("a", 800_000, True), ("a.gz", 2, True)]
)
def test_only_large_or_compressed_files_are_cached(name, rows, is_cached, tmp_path):
    path, text = tmp_path / name, b"1 2:3\n" * rows
    path.write_bytes(gzip.compress(text) if path.suffix else text)
    file = SparseFile.read(path, "libsvm")
    assert (len(file.keys), isinstance(file.keys.base, np.memmap)) == (rows, is_cached)


def plain_reader(text):
    for words in filter(None, (line.partition("#")[0].split() for line in text.splitlines())):
        labels = [] if ":" in words[0] else [float(label) for label in words.pop(0).split(",")]
        pairs = [word.split(":") for word in words if not word.startswith("qid:")]
        yield labels, [(int(key), float(np.float32(float(value)))) for key, value in pairs]


def random_line(rng):
    def number():
        value = rng.uniform(-10, 10) * 10.0 ** rng.choice([0, 0, 3, -3, 30, -30])
        spelt = rng.choice(["{:.7e}", "{:+.3E}", "{!r}", "{:.0f}", "{:.0f}.", "{:.25f}", "{:g}"])
        return spelt.format(value)

    labels = rng.choice(["1", "+1", "-1", "0", "2.5", "3,1,2", "", "7.000000000000000000e+00"])
    pairs = [f"{rng.randrange(10**6)}:{number()}" for _ in range(rng.randrange(6))]
    words = [labels, *rng.choice([[], ["qid:12"]]), *pairs, rng.choice(["", "# 1:2 | é", "#"])]
    return rng.choice([" ", "\t", "  "]).join(words)


@pytest.mark.parametrize("count", [1, 3])
def test_libsvm_agrees_with_a_plain_reader_across_blocks(read, monkeypatch, threads, count):
    threads(count)
    monkeypatch.setattr(files, "_BLOCK", 700)
    rng = random.Random(count)
    text = "\n".join(random_line(rng) for _ in range(1500))
    assert read(text) == list(plain_reader(text))


CLEAN = "1 1:0.5 3:-2\n-1 0:.25\n"
SAVED_AS = {
    "bom.txt": f"\ufeff{CLEAN}".encode(),
    "crlf.txt": CLEAN.replace("\n", "\r\n").encode(),
    "cr.txt": CLEAN.replace("\n", "\r").encode(),
    "spaced.txt": f"# a comment\n\n {CLEAN}".replace("\n", " \t\n\n").encode(),
    "unended.txt": CLEAN.rstrip().encode(),
    "rows.gz": gzip.compress(CLEAN.encode(), mtime=0),
    "rows.bz2": bz2.compress(CLEAN.encode()),
    "rows.xz": lzma.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_how_a_file_was_saved_changes_nothing(read, name):
    assert read(SAVED_AS[name], name=name) == [([1], [(1, 0.5), (3, -2)]), ([-1], [(0, 0.25)])]


def test_another_encoding_is_read_once_it_is_named(read):
    with pytest.raises(ConfigError, match=r"data\.encoding=utf-16"):
        read(CLEAN.encode("utf-16"))
    assert read(CLEAN.encode("utf-16"), encoding="utf-16") == read(CLEAN)


def test_all_64_bits_of_a_key_reach_its_hash(read):
    keys = [5, 5 + 2**31, 5 + 2**32, 5 + 2**63, 2**64 - 1, 5]
    [(_, entries)] = read("1 " + " ".join(f"{key}:1" for key in keys), bits=20)
    # Checkpoints depend on these: MurmurHash3's finaliser, of the high half and then of the low.
    assert [key for key, _ in entries] == [873421, 912297, 552554, 488570, 870041, 873421]


@pytest.mark.parametrize(
    ("line", "entries"),
    [  # as Vowpal Wabbit 9.11 gives them, with 18 bits
        (
            "1 | a ab abc abcd abcde 17 0017",
            [(key, 1) for key in (17, 17, 92010, 92594, 103418, 236278, 251743)],
        ),
        (
            "1 |user:2 age:0.5 é:3 12 |item colour:red :4 :5 gone:0",
            [(15641, 2), (23567, 1), (41261, 6), (87219, 1), (143102, 4), (143103, 5)],
        ),
        ("1 |7 3 |\t x|y z", [(10, 1), (102764, 1), (170779, 1)]),
    ],
)
def test_features_get_vowpal_wabbits_own_keys(read, line, entries):
    assert sorted(read(line, "vw")[0][1]) == entries


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("-1 ", ([-1], 1, 0, "")),
        ("1 2.5 ", ([1], 2.5, 0, "")),
        ("1 2 -0.5 'né:#1 ", ([1], 2, -0.5, "né:#1")),
        ("1 2", ([1], 1, 0, "2")),
        ("1", ([], 1, 0, "1")),
        ("'a ", ([], 1, 0, "a")),
        ("", ([], 1, 0, "")),
        ("2,0 0 id", ([2, 0], 0, 0, "id")),
    ],
)
def test_label_importance_base_and_tag(header, expected):
    (piece,) = parse([f"{header}|n x\n"], "file", "vw", 18)
    record = piece.record
    assert (record.labels.tolist(), *record.weights, *record.bases, *piece.tags()) == expected


@pytest.mark.parametrize(
    ("format", "line", "cause"),
    [
        ("libsvm", "spam 1:1", "label must be a number.*'spam'"),
        ("libsvm", "1, 2 1:1", "label must be a number.*'1,'"),
        ("libsvm", "nan 1:1", "label must be a number.*'nan'"),
        ("libsvm", "1 1:1 2", "expected KEY:VALUE.*'2'"),
        ("libsvm", "1 -3:1", "expected KEY:VALUE.*'-3:1'"),
        ("libsvm", "1 |f 1:1", r"expected KEY:VALUE.*'\|f'"),
        ("libsvm", f"1 {2**64}:1", "does not fit in 64 bits"),
        ("libsvm", "1 1:", "value of '1:' is not"),
        ("libsvm", "1 1:0,5", "value of '1:0,5' is not"),
        ("libsvm", "1 1:1e", "value of '1:1e' is not"),
        ("libsvm", "1 1:.", r"value of '1:\.' is not"),
        ("libsvm", "1 1:inf", "value of '1:inf' is not"),
        ("libsvm", "1 1:-1e39", "too large for float32"),
        ("libsvm", "1 1:1e99999999999", "too large for float32"),
        ("libsvm", f"1 {'x' * 999}", r"got 'x{40}\.\.\.'$"),
        ("vw", "1 a b", r"needs a \|"),
        ("vw", "1:0.5 | a", "label must be a number"),
        ("vw", "1 -2 | a", "must not be negative; got '-2'"),
        ("vw", "1 tag | a", "a tag that touches it.*'tag'"),
        ("vw", "1 1 1 4 | a", "at most a label.*'4'"),
        ("vw", "1 |n:big a", "is not a finite number"),
        ("vw", "1 | a:NaN", "value of 'a:NaN' is not"),
        ("vw", "1 | a:1,5", "value of 'a:1,5' is not"),
        ("vw", "1 |n:1e30 a:1e30", "too large for float32"),
    ],
)
def test_a_bad_line_is_named_with_its_cause(read, monkeypatch, format, line, cause):
    monkeypatch.setattr(files, "_BLOCK", 30)
    good = "1 | a\r\n\r\n" if format == "vw" else "1 1:1\r\n# note\r\n"
    with pytest.raises(ConfigError, match=rf"rows\.txt:41: .*{cause}"):
        read(f"{good * 20}{line}\n{good}also bad", format)


@pytest.mark.parametrize("format", ["libsvm", "vw"])
def test_any_line_gives_finite_rows_or_a_config_error(format):
    rng, accepted = random.Random(0), 0
    for _ in range(1500):
        line = "".join(rng.choices("111999  ::||,.-e#'qé\0\t", k=rng.randrange(1, 12)))
        try:
            (piece,) = parse([f"{line}\n"], "file", format, 10)
        except ConfigError as error:
            assert str(error).startswith("file:1: ")
        else:
            accepted += 1
            assert np.isfinite(piece.record.values).all()
            assert ((piece.record.keys >= 0) & (piece.record.keys < 1024)).all()
    assert accepted > 100


def test_an_endless_line_is_refused(read, monkeypatch):
    monkeypatch.setattr(files, "_BLOCK", 10)
    monkeypatch.setattr(files, "LONGEST_LINE", 100)
    with pytest.raises(ConfigError, match="longer than 100 characters"):
        read("1" + " 1:1" * 50)


@pytest.mark.parametrize(
    ("text", "format"),
    [("# a|b\n\n1 1:2 # c|d\n", "libsvm"), ("\n1 'a#1|n x\n", "vw"), ("| x\n", "vw")],
)
def test_the_format_is_told_from_the_first_row(text, format):
    assert detect_format(["\n", text]) == format


def test_gathering_equals_slicing(threads):
    threads(3)
    rng = np.random.default_rng(0)
    starts = np.append(0, rng.integers(0, 90, 500).cumsum())
    keys, values = rng.integers(0, 999, starts[-1]), rng.random(starts[-1], np.float32)
    rows = rng.integers(0, 500, 3000)
    places = np.concatenate([np.arange(starts[row], starts[row + 1]) for row in rows])
    expected = keys[places], values[places], np.diff(starts)[rows]
    for got, wanted in zip(gather_rows(starts, keys, values, rows), expected, strict=True):
        assert np.array_equal(got, wanted)
    with pytest.raises(ValueError, match="do not lie within"):
        gather_rows(starts, keys[:100], values[:100], rows)
