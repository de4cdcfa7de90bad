"""The tagging task, from the command line."""

import json
import math
import zlib
from pathlib import Path

import pytest
import torch

import rnnlab
from rnnlab.data.generated import chunks
from rnnlab.nn import SparseRows

SMALL = (
    "backend=eager data.hash_bits=10 model.layers.rnn.forward_layer.cell.hidden_size=16 "
    "trainer.accelerator=cpu hydra.run.dir=run"
)
OWN = "data.train=train.txt data.val=train.txt data.batch_size=32 trainer.max_epochs=1"


@pytest.fixture
def tagger(cli):
    Path("train.txt").write_text(chunks(40))

    def call(overrides="", experiment="tagging"):
        outcome = cli(f"train {experiment} {SMALL} {overrides}")
        assert outcome.status == 0, outcome.err
        return json.loads(Path("run/metrics.json").read_text())

    return call


def test_it_learns_the_generated_chunks_and_labels_new_names(tagger, cli):
    assert tagger("trainer.max_epochs=3 optimizer.lr=0.02")["test/f1"] > 0.97
    Path("new.txt").write_text("Tiru\nSharumi\nwill\nbook\nthe\nbook\n")
    labels = cli("predict run new.txt").out.split()[1::2]
    assert labels == ["B-NP", "I-NP", "B-VP", "I-VP", "B-NP", "I-NP"]


def test_scores_are_those_of_the_predictions_at_any_batch_size(tagger, cli):
    tagger(f"{OWN} data.dataset=null", "conll2000")
    Path("train.txt").unlink()
    Path("test.txt").write_text(chunks(60) + "one LS I-LST\ntwo XX I-LST\nthe DT B-NP\n")
    outcomes = [cli(f"eval run data.test=test.txt data.eval_batch_size={n}") for n in (1, 7, 99)]
    assert "2 token(s) have labels unseen in training" in outcomes[0].err
    scores = [json.loads(outcome.out) for outcome in outcomes]
    assert scores[1] == pytest.approx(scores[0]) and scores[2] == pytest.approx(scores[0])

    rows = [line.split() for line in cli("predict run test.txt").out.splitlines() if line]
    accuracy = sum(true == predicted for *_, true, predicted in rows) / len(rows)
    assert 0 < accuracy < 1 and scores[0]["test/accuracy"] == pytest.approx(accuracy)


def test_an_unseen_label_is_a_missed_span_and_has_no_loss(tagger, cli):
    tagger(OWN)
    Path("words.txt").write_text("the\nbook\n")
    lines = cli("predict run words.txt").out
    Path("right.txt").write_text(lines)
    Path("more.txt").write_text(f"{lines}\n1.\tB-LST\n2.\tI-LST\n")
    right, more = (json.loads(cli(f"eval run data.test={n}.txt").out) for n in ("right", "more"))
    assert more["test/loss"] == pytest.approx(right["test/loss"])
    assert (right["test/recall"], more["test/accuracy"]) == (1, 0.5)
    spans = more["test/recall"] / (1 - more["test/recall"])
    assert spans == pytest.approx(round(spans)) and spans >= 1


def test_the_loss_is_the_mean_over_tokens_for_a_model_of_words_alone(cli):
    Path("train.txt").write_text("the DET\ncat NOUN\nsat VERB\n\ncat NOUN\n")
    assert cli(f"train tagging model=gru backend=eager hydra.run.dir=run {OWN}").status == 0
    task, total = rnnlab.load("run"), 0
    for words, labels in ((["the", "cat", "sat"], [0, 1, 2]), (["cat"], [1])):
        logits, _ = task.model(task.data.vocabulary.encode(words)[1:, None])
        total -= logits[:, 0].log_softmax(-1)[range(len(labels)), labels].sum().item()
    scores = json.loads(Path("run/metrics.json").read_text())
    assert scores.keys() == {"val/loss", "val/accuracy"}
    assert scores["val/loss"] == pytest.approx(total / 4, rel=1e-5)


def test_each_input_is_as_the_docs_say(tagger):
    tagger(f"{OWN} data.feature_columns=1")
    data = rnnlab.load("run").data
    Path("one.txt").write_text("The DT B-NP\nOx-12 new I-NP\n")
    tokens = next(iter(data.batches_of(data.load(Path("one.txt")), "test"))).tokens
    assert tokens.words.tolist() == [[data.vocabulary.tokens.index("the")], [0]]
    assert SparseRows(*tokens.columns).values.tolist() == [1, 0]
    features = ["<the>", "<t", "th", "he", "e>", "<th", "the", "he>", "<the", "the>", " Xx"]
    keys, values, sizes = tokens.ngrams
    assert keys[: sizes[0]].tolist() == [zlib.crc32(f.encode()) % 1024 for f in features]
    assert keys[-1] == zlib.crc32(b" Xx-0") % 1024
    torch.testing.assert_close(values[: sizes[0]], torch.full([11], 1 / math.sqrt(11)))


def test_what_gives_the_weights_their_meaning_cannot_change(tagger, cli):
    tagger(OWN)
    for override in ("data.max_ngram=5", "data.feature_columns=[1]", "data.inputs=words"):
        status, _, error = cli(f"eval run {override}")
        assert status == 2 and f"{override.partition('=')[0]}: this run was trained" in error


def test_verify_and_bad_settings(cli):
    Path("train.txt").write_text(chunks(40))
    assert cli(f"verify tagging {SMALL} {OWN}").status == 0
    for override, message in {
        "model.inputs=[words,ngram,columns]": "Did you mean 'ngrams'?",
        "task.word_dropout=1": "task.word_dropout: must be",
        "data.max_vocabulary_size=0": "data.max_vocabulary_size",
    }.items():
        status, _, error = cli(f"explain tagging {SMALL} {OWN} {override}")
        assert status == 2 and message in error
