"""`data.vectors`, with every task that reads words."""

import json
from pathlib import Path

import pytest
import torch

import rnnlab
from rnnlab.run.checkpoint import restore

VECTORS = {"zebra": [7, 8, 9], "cat": [1, 2, 3], "the": [4, 5, 6], "yak": [-1, -2, -3]}
EMBED = "model.layers.embed"
# The path of the embedding, the training file, and overrides.
TASKS = {
    "tagging model=gru": (EMBED, "the A\ncat B\n\nThe A\ndog B\n", ""),
    "classification": (EMBED, "text,label\n" + "the cat,a\nthe dog,b\n" * 2, ""),
    "seq2seq": ("model.encoder.layers.embed", "the cat\ta b\nthe dog\ta c\n", ""),
    "tiny.yaml": (EMBED, "the cat\nthe dog\n" * 3, "data.level=word"),
}


@pytest.fixture(autouse=True)
def vectors(workspace):
    lines = (f"{word} {' '.join(map(str, vector))}\n" for word, vector in VECTORS.items())
    Path("my vectors=é.txt").write_text("".join(lines), encoding="utf-8")


def command(task, more=""):
    embed, content, overrides = TASKS[task]
    Path("train.txt").write_text(content)
    return (
        f"train {task} data.train=train.txt data.val=train.txt 'data.vectors=my vectors=é.txt' "
        f"{embed}.output_size=3 backend=eager trainer.max_steps=2 hydra.run.dir=run "
        f"{overrides} {more}"
    )


def rows(task):
    trained, data, _ = restore("run")
    table = trained.get_submodule(TASKS[task][0]).weight
    return dict(zip(data.vocabulary.tokens, table.tolist(), strict=True))


@pytest.mark.parametrize("task", TASKS)
def test_frozen_vectors_stay_and_the_run_needs_their_file_no_more(cli, task):
    outcome = cli(command(task, "data.freeze_vectors=true"))
    assert outcome.status == 0, outcome.err
    Path("my vectors=é.txt").unlink()
    expected = ["cat", "the"] if task == "tiny.yaml" else VECTORS
    assert {w: row for w, row in rows(task).items() if w in VECTORS} == {
        word: VECTORS[word] for word in expected
    }
    scores = json.loads(Path("run/metrics.json").read_text())
    assert json.loads(cli("eval run").out) == pytest.approx(scores)


def test_vectors_are_trained_by_default_and_extra_words_reach_the_model(cli):
    task = "tagging model=gru"
    assert cli(command(task, "data.extra_words=1 task.word_dropout=0")).status == 0
    found = rows(task)
    assert "yak" not in found and found["cat"] != pytest.approx(VECTORS["cat"], abs=1e-3)
    for word in ("cat", "The", "zebra"):
        assert found[word] == pytest.approx(VECTORS[word.lower()], abs=0.05)
    losses = {}
    for word in ("Zebra", "yak", "emu"):
        Path("test.txt").write_text(f"{word} B\n")
        losses[word] = json.loads(cli("eval run data.test=test.txt").out)["test/loss"]
    assert losses["Zebra"] != losses["yak"] == losses["emu"]


def test_tied_weights_start_from_the_vectors(cli):
    more = "task.tie_weights=true model.layers.rnn.cell.hidden_size=3 optimizer.lr=0"
    assert cli(command("tiny.yaml", more)).status == 0
    task = rnnlab.load("run")
    row = task.model.layers["head"].weight[task.vocabulary.tokens.index("cat")]
    torch.testing.assert_close(row, torch.tensor([1.0, 2, 3]))


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (f"{EMBED}.output_size=5", f"set {EMBED}.output_size=3"),
        ("data.level=char", "set it to `word`"),
        ("data.extra_words=5", "scores would change"),
        ("data.vectors=absent.txt", "absent.txt: No such file"),
        ("data.vectors=null data.freeze_vectors=true", "needs a file"),
        ("data.vectors=other.txt", "no word of the training data"),
    ],
)
def test_bad_input(cli, more, message):
    Path("other.txt").write_text("chat 1 2 3\n")
    status, _, error = cli(command("tiny.yaml", more))
    assert status == 2 and message in error and not Path("run").exists()
