"""The scorer of spans, against spans found by a plain loop and against the shared task's figure."""

import os
import random
from collections import Counter, defaultdict
from pathlib import Path

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from rnnlab.data.tagged import TaggedData
from rnnlab.tasks.spans import SpanScores, marks_spans


def score(predicted, true, batch_size=64):
    labels = sorted({label for sentence in predicted + true for label in sentence})
    metric = SpanScores(labels)
    for start in range(0, len(true), batch_size):
        found, wanted = (
            pad_sequence(
                [torch.tensor([*map(labels.index, s)]) for s in side[start : start + batch_size]],
                padding_value=-1,
            )
            for side in (predicted, true)
        )
        metric.update(found.clamp(min=0), wanted.clamp(min=0), wanted >= 0)
    return {name: float(value) for name, value in metric.compute().items()}


def spans(sentences):
    found = []
    for number, labels in enumerate(sentences):
        is_open = False
        for step, label in enumerate(labels):
            if label != "O":
                prefix, kind = label.split("-", 1)
                if not is_open or prefix in "BS" or kind != found[-1][1]:
                    found.append([number, kind, step, step])
                found[-1][3] = step
            is_open = label[0] in "BI"
    return set(map(tuple, found))


@pytest.mark.parametrize("batch_size", [1, 7, 200])
def test_any_labels_score_as_a_plain_loop_says(batch_size):
    draw = random.Random(0)
    labels = ["O", *(f"{prefix}-{kind}" for prefix in "BIIES" for kind in ("A", "B-C"))]
    true = [draw.choices(labels, k=draw.randint(1, 9)) for _ in range(200)]
    predicted = [[x if draw.random() < 0.7 else draw.choice(labels) for x in s] for s in true]
    found, wanted = spans(predicted), spans(true)
    precision, recall = len(found & wanted) / len(found), len(found & wanted) / len(wanted)
    f1 = 2 * precision * recall / (precision + recall)
    expected = {"f1": f1, "precision": precision, "recall": recall}
    assert score(predicted, true, batch_size) == pytest.approx(expected)


@pytest.mark.parametrize(
    "labels", ["I-A I-A B-A O I-B", "B-A E-A S-A O S-B", "B_A L_A U_A O U_B", "A A B-A O I-B"]
)
def test_every_scheme_means_the_same_spans(labels):
    assert score([labels.split()], [["B-A", "I-A", "B-A", "O", "B-B"]])["f1"] == 1


def test_with_no_spans_the_scores_are_zero():
    assert score([["O"]], [["O"]]) == {"f1": 0, "precision": 0, "recall": 0}


def test_only_labels_of_spans_are_scored_as_such():
    assert all(marks_spans(labels.split()) for labels in ("B-A I-A", "O PER", "B M E S"))
    assert not any(marks_spans(labels.split()) for labels in ("NOUN X", "B E S SP", "-LRB- IN"))


@pytest.mark.skipif("RNNLAB_DATA_DIR" not in os.environ, reason="needs RNNLAB_DATA_DIR")
def test_the_baseline_of_conll2000_scores_as_published():
    folder, data = Path(os.environ["RNNLAB_DATA_DIR"], "conll2000"), TaggedData(feature_columns=1)
    train, test = (data.load(next(folder.glob(f"{name}.txt*"))) for name in ("train", "test"))
    assert [(len(t), t.lengths.sum()) for t in (train, test)] == [(8936, 211727), (2012, 47377)]
    chunks = defaultdict(Counter)
    for tag, chunk in zip(train.column(1), train.column(2), strict=True):
        chunks[tag][chunk] += 1
    baseline = [chunks[tag].most_common(1)[0][0] for tag in test.column(1)]
    bounds = list(zip(test.starts, test.starts + test.lengths, strict=True))
    scores = score(*([labels[a:b] for a, b in bounds] for labels in (baseline, test.column(2))))
    percent = {name: round(100 * value, 2) for name, value in scores.items()}
    assert percent == {"f1": 77.07, "precision": 72.58, "recall": 82.14}
