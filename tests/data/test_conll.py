"""CoNLL columns and CoNLL-U, as people save them."""

import gzip
import re
from pathlib import Path

import pytest

from rnnlab.data import conll
from rnnlab.data.tagged import TaggedData
from rnnlab.registry import ConfigError

SENTENCES = [
    [("#", "SYM", "B-NP"), ("5", "CD", "I-NP"), ("fell", "VBD", "B-VP")],
    [("Café", "NNP", "B-NP"), ('"', "``", "O"), ("NA", "NN", "B-NP"), ("#", "SYM", "O")],
]
CLEAN = "".join("".join(f"{' '.join(token)}\n" for token in s) + "\n" for s in SENTENCES)
CONLLU = """\
# newdoc
# text = Vámonos a New York
1-2\tVámonos\t_\t_\t_\t_\t_\t_\t_\t_
1\tVamos\tir\tVERB\tv\t_\t0\troot\t_\t_
2\tnos\tnosotros\tPRON\tp\t_\t1\tobj\t_\t_
2.1\tvan\tir\tVERB\tv\t_\t_\t_\t1:conj\t_
3\tNew York\tNew York\tPROPN\tn\t_\t1\tobl\t_\tSpaceAfter=No

# text = #
1\t#\t#\tSYM\ts\t_\t0\troot\t_\t_

"""


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(content, name="file.txt"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(name)


def read(content, name="file.txt", **options):
    text = TaggedData(**options).load(save(content, name))
    tokens = zip(*map(text.column, range(len(text.spellings))), strict=True)
    return [[next(tokens) for _ in range(length)] for length in text.lengths]


def fitted(content, **options):
    data = TaggedData(train=save(content, "train"), val=Path("train"), **options)
    data.read(["train"])
    return data


def echo(data, content):
    """Tags each token with a label that its word decides."""
    lines = data.tag_file(save(content), lambda tokens: tokens.words % len(data.labels))
    return "".join(f"{line}\n" for line in lines)


def label_of(data, word):
    return data.labels[data.vocabulary.indices[word] % len(data.labels)]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN, {}),
        (CLEAN.replace(" ", "\t"), {}),
        (CLEAN.replace(" ", "   ").replace("\n", " \t\n"), {}),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
        ("\n\n" + CLEAN.replace("\n\n", "\n\n\n\n").rstrip(), {}),
        ("-DOCSTART- -X- O\n\n" + CLEAN.replace("\n\n", "\n-DOCSTART-\n"), {}),
        (CLEAN.replace("é", "e\u0301"), {}),
        (gzip.compress(CLEAN.encode(), mtime=0), {"name": "my file=é.txt.gz"}),
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        ("word pos label\n" + CLEAN, {"header": True}),
        ("A title\n\n" + CLEAN, {"header": True}),
        ("# id 1 of 2\n" + CLEAN.replace("\nC", "\n# id 2\nC"), {"comment": "# id"}),
        (re.sub(r"\S+", lambda m: '"' + m[0].replace('"', '""') + '"', CLEAN), {}),
        ("# sent_id = 1\n" + CLEAN.replace("\nC", "\n# text = a b\nC"), {}),
        ("# 1 of\n" + CLEAN.replace(" ", "\t").replace("\nC", "\n# 2 of\nC"), {}),
        ("% made today\n" + CLEAN, {"comment": "%"}),
    ],
)
def test_columns_as_people_save_them(content, options):
    assert read(content, feature_columns=[1], **options) == SENTENCES


def test_columns_go_by_position():
    assert read("O 1 the\nB 2 New\u00a0York\n", word_column=-1, label_column=0) == [
        [("the", "O"), ("New\u00a0York", "B")]
    ]
    assert read("New York\tB-LOC\n") == [[("New York", "B-LOC")]]


@pytest.mark.parametrize("name", ["file.conllu", "file.txt"])
def test_conllu_has_only_its_words(name):
    words = [("Vamos", "VERB"), ("nos", "PRON"), ("New York", "PROPN")]
    assert read(CONLLU, name) == [words, [("#", "SYM")]]
    assert read(CONLLU, name, label_column="XPOS", feature_columns="lemma")[0][0] == (
        "Vamos",
        "ir",
        "v",
    )


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("\n-DOCSTART- O\n", {}, "has no tokens"),
        ("the,O\ncat,B\n", {}, "has one column"),
        ("a DT O\nb O\n", {}, "file.txt:2: expected 3 column"),
        ("# first of all\na O\n", {}, "file.txt:1: .*data.comment"),
        ("My own corpus\n" + CLEAN, {}, "data.header=true"),
        ("My corpus\nthe DT\ncat NN\n. .\n", {}, "data.header=true"),
        ("O\tshow\nB-GENRE\twesterns\n", {}, "data.label_column=0 data.word_column=1"),
        ("token\tner_tag\na\tO\n", {}, "data.header=true"),
        ("A title\n" + CLEAN, {}, "data.header=true"),
        (CLEAN, {"header": True}, "data.header=false"),
        ("1 a O\n2 b O\n", {}, "data.word_column=1"),
        (CLEAN.encode("cp1252"), {}, "data.encoding"),
        (CLEAN, {"label_column": 3}, "data.label_column: .* 0 to 2"),
        (CLEAN, {"label_column": "upos"}, "not CoNLL-U"),
        (CLEAN, {"feature_columns": [2]}, "data.feature_columns and data.label_column"),
        (CONLLU, {"label_column": "upso"}, "Did you mean 'upos'"),
        (CONLLU, {"label_column": "feats"}, "is blank"),
        (CONLLU.replace("\tobj", ""), {}, "file.txt:5: expected 10 column"),
        (CONLLU.replace("\n2\t", "\nx\t"), {}, "file.txt:5: 'x' is no ID"),
        ("a O\n" * (conll.LONGEST_SENTENCE + 1), {}, "blank line after each sentence"),
        (f"a O\n{'a' * conll.LONGEST_LINE} O\n", {}, "file.txt:2: longer than"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_doubtful_file_is_refused_with_the_cause(content, options, message):
    with pytest.raises(ConfigError, match=message):
        read(content, **options)


@pytest.mark.parametrize(
    ("content", "message"),
    [("a DT B-NP O\n", "training file had 3"), ("a DT\n", "none of its labels")],
)
def test_another_column_is_never_scored_as_the_labels(content, message):
    data = fitted(CLEAN)
    data.files["test"] = save(content)
    with pytest.raises(ConfigError, match=message):
        data.read(["test"])


def test_a_scored_file_may_have_further_columns_before_its_labels():
    text = fitted(CLEAN).load(save("a DT x B-NP\nb NN y I-NP\n"))
    assert text.column(-1) == ["B-NP", "I-NP"]


def test_the_training_files_header_costs_a_later_file_no_token():
    data = fitted("word pos label\n" + CLEAN, header=True)
    for header in ("", "word pos label\n", "token x chunk\n", "A title\n"):
        assert data.load(save(header + CLEAN)).lengths.tolist() == [3, 4]
    for header in ("", "word\n"):
        assert echo(data, f"{header}fell\n") == f"{header}fell\t{label_of(data, 'fell')}\n"


@pytest.mark.parametrize(
    ("content", "message"), [("The pound fell\n", "whole sentence"), ("1 a\n2 b\n", "word_column")]
)
def test_what_is_no_word_is_not_labelled(content, message):
    with pytest.raises(ConfigError, match=message):
        echo(fitted(CLEAN), content)


def test_a_scored_file_in_another_scheme_is_reported(caplog):
    data = fitted(CLEAN)
    for content, is_reported in (("a B-NP\nb I-NP\n", False), ("a I-NP\nb B-NP\n", True)):
        data.batches_of(data.load(save(content)), "test")
        assert ("is in IOB1, and the model writes IOB2" in caplog.text) == is_reported


def test_nothing_is_fitted_to_held_out_sentences_or_shared_with_them():
    text = "".join(f"w{n} p{n} O\n\n" for n in range(20)) * 2
    data = TaggedData(train=save(text), feature_columns=[1], val_fraction=0.25)
    data.read(["train", "val"])
    trained, held = (set(data.examples[split].column(0)) for split in ("train", "val"))
    assert (len(trained), len(held), len(trained | held)) == (15, 5, 20)
    assert set(data.vocabulary.tokens) == trained | {"<unk>"}
    assert len(data.state_dict()["values"][0]) == 15


@pytest.mark.parametrize(
    ("sentences", "batch_size", "steps"),
    [(10, None, 5), (320, None, 32), (2048, None, 64), (320, 80, 4)],
)
def test_a_small_file_gets_small_batches(sentences, batch_size, steps):
    assert len(fitted("a O\n\n" * sentences, batch_size=batch_size).batches["train"]) == steps


@pytest.mark.parametrize("gap", [" ", "\t"])
@pytest.mark.parametrize("kept", [3, 2])
def test_predictions_join_the_lines_as_they_are(gap, kept, monkeypatch):
    monkeypatch.setattr("rnnlab.data.tagged._SENTENCES_HELD", 3)
    data = fitted(CLEAN, feature_columns=[1])
    lines = [line.split()[:kept] for line in f"\n\n\n{CLEAN}\n{CLEAN}{CLEAN}".splitlines()]
    expected = [[*line, label_of(data, line[0])] if line else [] for line in lines]
    given, wanted = ("".join(gap.join(line) + "\n" for line in x) for x in (lines, expected))
    assert echo(data, given) == wanted


def test_a_file_to_label_may_lack_the_labels_wherever_they_stood():
    data = fitted("O x the\nB y cat\n", word_column=2, label_column=0)
    the, cat = label_of(data, "the"), label_of(data, "cat")
    assert echo(data, "x cat\ny the\n") == f"x cat {cat}\ny the {the}\n"
    assert echo(data, "-DOCSTART-\ncat\nthe") == f"-DOCSTART-\tO\ncat\t{cat}\nthe\t{the}\n"
    with pytest.raises(ConfigError, match=r"reads the columns \[0, 1\]"):
        echo(fitted(CLEAN, feature_columns=[1]), "fell\n")


def test_sentences_of_equal_length_do_not_pass_for_columns():
    prose = "the cat sat down\nthe dog ran off\n"
    with pytest.raises(ConfigError, match=r"not a whole sentence.*data\.word_column"):
        echo(fitted("the O\ncat B\n"), prose)
    data = fitted("the O\ncat B\n", word_column=0)
    assert echo(data, prose) == prose.replace("\n", f" {label_of(data, 'the')}\n")


def test_predictions_fill_one_column_of_conllu():
    data, given, wanted = fitted(CONLLU), "", ""
    for line in CONLLU.splitlines(keepends=True):
        fields = line.split("\t")
        is_word = fields[0].isdigit()
        given += line.replace(fields[3], "_") if is_word else line
        wanted += line.replace(fields[3], label_of(data, fields[1])) if is_word else line
    assert echo(data, given) == echo(data, CONLLU) == wanted != CONLLU
