import csv
import json
import math
import os
import random
from pathlib import Path

import pytest
from sklearn import metrics

import rnnlab
from rnnlab.cli import main
from rnnlab.data.classification import ClassificationData
from rnnlab.registry import ConfigError

WORDS = {"007": "spy", "7": "lucky", "NA": "sodium", "=1+1": "$sum^$"}
QUICK = ["backend=eager", "trainer.max_steps=90", "optimizer.lr=0.02", "trainer.accelerator=cpu"]


def examples(count, seed):
    pick = random.Random(seed)
    for label in pick.choices(list(WORDS), k=count):
        words = [WORDS[label], *pick.choices(["a", "the,", "so", "é"], k=pick.randrange(1, 6))]
        yield " ".join(pick.sample(words, len(words))), label


def write(path, rows, **dialect):
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, **dialect).writerows(rows)
    return Path(path)


SCORED = [*examples(40, 1), ("", "7"), ("spy", "NA"), ("lucky", "new"), ("spy", "newer")]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("é = run")
    rows = ([n, text, label] for n, (text, label) in enumerate(examples(200, 0)))
    train = write(folder / "my train.csv", [["id", "Satz", "Klasse"], *rows])
    test = write(
        folder / "test.tsv", [["Klasse", "Satz"], *(r[::-1] for r in SCORED)], delimiter="\t"
    )
    keys = [
        f"data.train={train}",
        f"data.test={test}",
        "data.text_column=1",
        "data.label_column=Klasse",
    ]
    assert main(["train", "classification", *keys, *QUICK, f"hydra.run.dir={folder}/run"]) == 0
    train.unlink()
    return folder / "run"


def predictions(cli, run, path, keys=""):
    outcome = cli(f"predict '{run}' '{path}' {keys}")
    assert outcome.status == 0, outcome.err
    return [line.split("\t") for line in outcome.out.splitlines()]


def test_scores_and_the_confusion_matrix_are_scikit_learns(cli, run):
    lines = predictions(cli, run, run.parent / "test.tsv", "task.all_probabilities=true")
    true, predicted = [label for _, label in SCORED], [line[0] for line in lines]
    assert predicted[:40] == true[:40]
    scores = json.loads((run / "metrics.json").read_text())
    assert scores["test/accuracy"] == pytest.approx(metrics.accuracy_score(true, predicted))
    assert scores["test/f1"] == pytest.approx(metrics.f1_score(true, predicted, average="macro"))
    chances = [dict(pair.split(":") for pair in line[1:]) for line in lines]
    losses = [
        -math.log(float(p[label])) for p, label in zip(chances, true, strict=True) if label in p
    ]
    assert scores["test/loss"] == pytest.approx(sum(losses) / len(losses), rel=1e-4)

    head, *rows = csv.reader((run / "figures/confusion_matrix.csv").read_text().splitlines())
    assert head[1:] == [row[0] for row in rows] == ["007", "7", "'=1+1", "NA", "new", "newer"]
    expected = metrics.confusion_matrix(true, predicted, labels=[h.lstrip("'") for h in head[1:]])
    assert [list(map(int, row[1:])) for row in rows] == expected.tolist()
    assert (run / "figures/confusion_matrix.png").read_bytes().startswith(b"\x89PNG")


def test_no_score_depends_on_the_batch_size(cli, run):
    outcome = cli(f"eval '{run}' 'data.test={run.parent / 'test.tsv'}' data.batch_size=1")
    stored = json.loads((run / "metrics.json").read_text())
    expected = {name: score for name, score in stored.items() if name.startswith("test/")}
    assert json.loads(outcome.out) == pytest.approx(expected, rel=1e-5)
    assert "unseen in training count as errors: 'new', 'newer'" in outcome.err


TEXTS = ["so, lucky", "spy, a the the", '"sodium" a, so']


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("lines.txt", "\n".join(TEXTS)),
        ("lines.tsv", "\n".join(TEXTS)),
        ("bare.csv", "\n".join(["Satz", *TEXTS])),
        ("one.csv", [["Satz"], *zip(TEXTS)]),
        ("usual.csv", [["text"], *zip(TEXTS)]),
        ("headerless.csv", [[n, text, "7"] for n, text in enumerate(TEXTS)]),
        ("unlabelled.csv", [["Klasse", "Satz", "note"], *(["", text, "x"] for text in TEXTS)]),
        ("rows.jsonl", "".join(json.dumps({"satz": text}) + "\n" for text in TEXTS)),
    ],
)
def test_predict_takes_files_with_or_without_labels(cli, run, name, content):
    if isinstance(content, str):
        Path(name).write_text(content)
    else:
        write(name, content)
    assert [label for label, _ in predictions(cli, run, name)] == ["7", "007", "NA"]


def test_predict_keeps_the_order_across_stretches(cli, run, monkeypatch):
    monkeypatch.setattr("rnnlab.data.classification._PREDICTED_AT_ONCE", 16)
    lines = predictions(cli, run, run.parent / "test.tsv", "data.batch_size=3")
    assert [label for label, _ in lines[:40]] == [label for _, label in SCORED[:40]]


def test_predict_does_not_guess_a_column_or_skip_rows(cli, run):
    write("other.csv", [["comment", "id"], ["spy", 1], ["lucky", 2]])
    outcome = cli(f"predict '{run}' other.csv")
    assert outcome.status == 2 and "data.text_column" in outcome.err
    assert [p[0] for p in predictions(cli, run, "other.csv", "data.text_column=comment")] == [
        "007",
        "7",
    ]
    outcome = cli(f"predict '{run}' '{run.parent / 'test.tsv'}' data.skip_rows=2")
    assert outcome.status == 2 and "data.skip_rows=0" in outcome.err


def test_a_loaded_run_has_its_vocabulary_and_labels(run):
    data = rnnlab.load(run).data
    assert data.labels == ["007", "7", "=1+1", "NA"]
    assert {"spy", ",", "é"} < set(data.vocabulary.tokens)


def test_a_model_with_an_output_at_every_step_works(cli):
    line = "train classification model=gru backend=eager trainer.max_steps=1 hydra.run.dir=gru"
    assert cli(line).status == 0
    scores = json.loads(Path("gru/metrics.json").read_text())
    assert json.loads(cli("eval gru data.batch_size=7").out) == pytest.approx(scores, rel=1e-5)


def read(rows, **options):
    data = ClassificationData(train=write("train.csv", rows), **options)
    data.read(["train", "val"])
    return data


def test_only_training_rows_reach_the_vocabulary():
    data = read([[f"word{n}", n % 2] for n in range(50)], val_fraction=0.2)
    assert len(data.vocabulary) == 41
    assert all(not batch.tokens.any() for batch in data.batches["val"])


@pytest.mark.parametrize(
    ("head", "row"),
    [
        ([], "{label}|{text}"),
        ([], "{text}|{label}"),
        (["Klasse|Satz"], "{label}|{text}"),
        (["id|sentiment|review|date"], "{n}|{label}|{text}|May"),
    ],
)
def test_plain_columns_need_no_key(head, row):
    rows = [row.format(n=n, text=f"the film {n}", label=n % 2) for n in range(20)]
    data = read([line.split("|") for line in head + rows])
    assert data.labels == ["0", "1"] and "film" in data.vocabulary.tokens


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ("{n}|a film {n}|{label}", {}, "set data.label_column to a name, or a position"),
        ("a film {n}|{n}", {}, "must recur. Is data.label_column right"),
        ("a film {n}|1", {}, "1 different label"),
        ("a film {n}|{label}", {"text_column": 1, "label_column": -1}, "both name"),
        ("a film {n}|{label}", {"label_column": "y"}, "data.label_column: .* no column 'y'"),
        ("a film {n}|{some}", {}, "csv:3: this row has no label"),
        ("{long}|{label}", {"text_column": 0}, "csv:1: .* 20,000 tokens. Set data.max_length"),
    ],
)
def test_bad_tables(row, options, message):
    fields = (
        {"n": n, "label": n % 2, "some": (n + 1) % 3 or "", "long": "a " * 20_001 * (not n)}
        for n in range(30)
    )
    with pytest.raises(ConfigError, match=message):
        read([row.format(**each).split("|") for each in fields], **options)


def test_a_later_file_is_read_by_position_and_its_header_is_no_row():
    rows = [[f"a film {n}", "NA" if n % 2 else "yes"] for n in range(20)]
    keys = {"text_column": 0, "label_column": 1}
    data = read([["text", "label"], *rows], val=write("val.csv", [["review", "y"], *rows]), **keys)
    assert "20 val" in data.describe()
    assert "1 val" in read(rows, val=write("val.csv", rows[:1]), **keys).describe()
    with pytest.raises(ConfigError, match=r"val\.csv:1: cannot tell"):
        read(rows, val=write("val.csv", [["Satz", "Klasse"], *rows]), **keys)


def test_labels_that_look_alike_are_kept_apart_and_pointed_out(caplog):
    data = read([[f"a film {n}", ["10", "1.0", "1", "NA", "2"][n % 5]] for n in range(40)])
    assert data.labels == ["1", "1.0", "2", "10", "NA"] and "'1' and '1.0'" in caplog.text
    assert "'NA' is a class" in caplog.text


def test_tokens():
    text = "It\N{RIGHT SINGLE QUOTATION MARK}s Café-good!好看 हिन्दी"
    assert ClassificationData().tokenize(text) == [
        "it's",
        "café",
        "-",
        "good",
        "!",
        "好",
        "看",
        "हिन्दी",
    ]
    assert ClassificationData(level="char", lowercase=False, max_length=3).tokenize("A bc") == [
        *"A b"
    ]


@pytest.mark.skipif("RNNLAB_DATA_DIR" not in os.environ, reason="needs RNNLAB_DATA_DIR")
def test_every_row_of_sst2_is_read():
    folder = Path(os.environ["RNNLAB_DATA_DIR"], "sst2")
    data = ClassificationData(
        train=folder / "train.tsv", val=folder / "dev.tsv", test=folder / "test.tsv"
    )
    data.read(["train", "val", "test"])
    assert [sum(len(b.labels) for b in batches) for batches in data.batches.values()] == [
        6920,
        872,
        1821,
    ]
