import gzip
import json
import logging
import os
from pathlib import Path

import pytest

from rnnlab.data.pairs import END, PairData
from rnnlab.registry import ConfigError

PAIRS = [("Hello, world", "Bonjour ; monde"), ("a café", "un café"), ('say "no" now', "dis non")]
TSV = "".join(f"{source}\t{target}\n" for source, target in PAIRS)
CSV = 'Hello, world;"Bonjour ; monde"\na café;un café\n"say ""no"" now";dis non\n'


def joined(form):
    return "".join(form.format(*pair) + "\n" for pair in PAIRS)


def save(folder, content, name="pairs.txt"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


FORMS = {
    "plain.txt": (TSV, {}),
    "windows = é.txt": ("\ufeff" + TSV.replace("\n", "\r\n").rstrip(), {}),
    "blank.txt": ("\n" + TSV.replace("\n", "\t\n\t\t\n \n"), {}),
    "packed.tsv.gz": (gzip.compress(TSV.encode(), mtime=0), {}),
    "legacy.txt": (TSV.encode("cp1252"), {"encoding": "cp1252"}),
    "decomposed.txt": (TSV.replace("é", "e\u0301"), {}),
    "header.tsv": ("My pairs\nTarget\tid\tSource\n" + joined("{1}\t7\t{0}"), {}),
    "own header.tsv": ("en\tfr\n" + TSV, {"header": True}),
    "named.tsv": ("fr\ten\n" + joined("{1}\t{0}"), {"source_column": "en", "target_column": "fr"}),
    "credits.txt": (joined("{}\t{}\tCC-BY"), {"source_column": 0, "target_column": 1}),
    "sheet.csv": ("input;output\n" + CSV, {}),
    "sheet.txt": (CSV, {"separator": ";"}),
    "rows.jsonl": ("".join(json.dumps({"src": s, "tgt": t}) + "\n" for s, t in PAIRS), {}),
    "scan.txt": (joined("IN: {} OUT: {}"), {}),
    "scan named.txt": (joined("IN: {} OUT: {}"), {"separator": "OUT:"}),
    "scan spaced.txt": (joined("IN: {} OUT: {}"), {"separator": " OUT: "}),
    "bars.txt": ("Title\n\n" + joined("{} ||| {}"), {"separator": "|||", "skip_rows": 1}),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_pairs_and_sources(tmp_path, name):
    content, options = FORMS[name]
    reader, path = PairData(**options).reader, save(tmp_path, content, name)
    assert list(reader.pairs(path)) == PAIRS
    assert reader.sources(path) == [source for source, _ in PAIRS]


@pytest.mark.parametrize("form", ["{}", "IN: {}", "IN: {} OUT:", "{}\t"])
def test_sources_need_no_targets(tmp_path, form):
    assert PairData().reader.sources(save(tmp_path, joined(form))) == [s for s, _ in PAIRS]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (TSV + "\nno tab\n", {}, "pairs.txt:5: .*data.separator"),
        ("IN: a OUT: b\nIN: c\n", {}, "pairs.txt:2: nothing divides .*data.separator"),
        ("a,b\nc,d\n", {}, "pairs.txt:1: nothing divides .*data.separator"),
        ("a => b => c\n", {"separator": "=>"}, "pairs.txt:1: '=>' .* twice"),
        (joined("{}\t{}\tCC-BY"), {}, "3 columns.*data.source_column and data.target_column"),
        (TSV, {"source_column": 0, "target_column": -2}, "both name one column"),
        (TSV + "alone\t\n", {}, "pairs.txt:4: a side is empty.*data.allow_empty"),
        ("output\tsortie\n" + TSV, {}, "whether this row is a header.*data.header=false"),
        ("zero\tnil\none\t1\ntwo\t2\n", {}, "whether this row is a header"),
        (TSV.encode("cp1252"), {}, "data.encoding"),
        ("\n \n", {"separator": "space"}, "no rows"),
        (f"a\t{'b' * 10_001}\n", {}, "pairs.txt:1: .*10,000 characters"),
        ("a\tb\na\tc\n", {}, "too few.*data.val"),
        (TSV, {"remove": "("}, "data.remove"),
    ],
)
def test_what_is_ambiguous_or_faulty_is_refused(tmp_path, content, options, message):
    with pytest.raises(ConfigError, match=message):
        PairData(train=save(tmp_path, content), **options).read(["train", "val"])


def test_rows_that_are_passed_over_are_named(tmp_path, caplog):
    with caplog.at_level(logging.INFO, "rnnlab"):
        sources = PairData(header=True).reader.sources(save(tmp_path, "first\nsecond\n"))
    assert sources == ["second"] and "'first'" in caplog.text


@pytest.mark.parametrize("separator", ["\t", " => "])
def test_the_training_files_header_costs_a_later_file_no_row(tmp_path, separator):
    path = save(tmp_path, f"en\tfr\n{TSV}".replace("\t", separator))
    trained, restored = (PairData(train=path, header=True, separator=separator) for _ in range(2))
    trained.read(["train"])
    restored.load_state_dict(trained.state_dict())
    for header in ("", "en\tfr\n"):
        path = save(tmp_path, f"{header}{TSV}".replace("\t", separator))
        assert list(restored.reader.pairs(path)) == PAIRS
    for header in ("", "en\n"):
        assert restored.reader.sources(save(tmp_path, f"{header}one\ntwo\n")) == ["one", "two"]


def test_a_first_row_that_stands_out_is_neither_trained_on_nor_dropped_unasked(tmp_path):
    rows = "".join(f"w{n}\tp{n % 3} p{n % 5}\n" for n in range(30))
    path = save(tmp_path, f"word\tsounds\n{rows}")
    with pytest.raises(ConfigError, match=r"'word', 'sounds'.*data\.header=true"):
        list(PairData().reader.pairs(path))
    assert len(list(PairData(header=False).reader.pairs(path))) == 31
    reader = PairData(header=True).reader
    for names in ("word\tsounds", "mot\tsons"):
        assert len(list(reader.pairs(save(tmp_path, f"{names}\n{rows}")))) == 30
    glossary = "".join(f"w{n}\tm{n}\n" for n in range(30))
    assert len(list(PairData().reader.pairs(save(tmp_path, glossary)))) == 30


@pytest.mark.parametrize(
    ("form", "options", "levels"),
    [
        ("w{0}\tp{0} q", {}, ("char", "word")),
        ("w{0} x\tp{0}", {}, ("word", "char")),
        ("w{0} x\tclass{1}", {}, ("word", "word")),
        ("w{0}\tp{0}", {"source_level": "word"}, ("word", "char")),
    ],
)
def test_a_list_of_single_words_is_spelt_out(tmp_path, form, options, levels):
    path = save(tmp_path, "".join(form.format(n, n % 2) + "\n" for n in range(12)))
    trained, restored = (PairData(train=path, **options) for _ in range(2))
    trained.read(["train"])
    restored.load_state_dict(trained.state_dict())
    assert (restored.source_level, restored.target_level) == levels


def test_the_training_files_title_is_not_cut_from_a_file_without_one(tmp_path):
    reader = PairData(skip_rows=1).reader
    assert list(reader.pairs(save(tmp_path, f"My\tpairs\nsrc\ttgt\n{TSV}"))) == PAIRS
    with pytest.raises(ConfigError, match=r"data\.skip_rows=0"):
        reader.sources(save(tmp_path, "one\ntwo\n"))


def test_batches_hold_each_pair_once_with_targets_one_step_ahead(tmp_path):
    pairs = [("ab c", "X"), ("", "X Y Y"), ("é", ""), ("ba", "Y X"), ("c", "Y")]
    path = save(tmp_path, "".join(f"{source}\t{target}\n" for source, target in pairs))
    data = PairData(train=path, val=path, source_level="char", allow_empty=True, batch_size=2)
    data.read(["train"])
    found = []
    for batch in data.batches["train"]:
        for row in range(batch.mask.shape[1]):
            source = batch.source[:, row][batch.source_mask[:, row]].tolist()
            previous, targets = (t[:, row][batch.mask[:, row]].tolist() for t in batch[2:4])
            assert previous == [END, *targets[:-1]] and targets[-1] == source[0] == END
            texts = data.vocabulary.extend("", source[1:])
            found.append((texts, data.target_vocabulary.extend("", targets[:-1])))
    assert sorted(found) == sorted(pairs)


def test_what_is_held_out_shares_no_source_and_shapes_no_vocabulary(tmp_path):
    lines = [f"w{n % 20}{' ' * (1 + n // 20)}x\tt{n}\n" for n in range(60)]
    data = PairData(train=save(tmp_path, "".join(lines)), val_fraction=0.25, target_level="word")
    data.read(["train", "val"])
    train, val = ({s.split()[0] for s in data.examples[name].sources} for name in ("train", "val"))
    assert (len(train), len(val), len(data.examples["val"])) == (15, 5, 15)
    assert set(data.vocabulary.tokens[2:]) == train | {"x"}
    assert set(data.target_vocabulary.tokens[2:]) == set(data.examples["train"].targets)


@pytest.mark.parametrize(
    ("file", "options", "count", "last"),
    [
        ("scan/tasks_test_simple.txt", {}, 4182, None),
        (
            "cmudict/cmudict.dict.gz",
            {"separator": "space", "remove": r"\(\d+\)$| #.*"},
            135_166,
            ("zywicki", "Z IH0 W IH1 K IY0"),
        ),
    ],
)
def test_public_files_read_whole(file, options, count, last):
    path = Path(os.environ.get("RNNLAB_DATA_DIR", "missing"), file)
    if not path.exists():
        pytest.skip(f"needs {file} in RNNLAB_DATA_DIR")
    pairs = list(PairData(**options).reader.pairs(path))
    assert len(pairs) == count and last in (None, pairs[-1])
    assert not any(mark in side for pair in pairs for side in pair for mark in "#(:")
