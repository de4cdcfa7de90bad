import json
from functools import cache
from pathlib import Path

import pytest
import torch
from torch.nn.functional import cross_entropy

import rnnlab
from rnnlab.cli import main

WORDS = [a + b + c for a in "abc" for b in ("", *"abc") for c in "abc"]
SMALL = [
    "backend=eager",
    "data.batch_size=32",
    "model.encoder.layers.rnn.forward_layer.cell.hidden_size=12",
    "model.decoder.layers.rnn.cell={type:lstm,hidden_size:20}",
    "optimizer.lr=0.01",
    "trainer.max_epochs=60",
    "trainer.check_val_every_n_epoch=30",
    "trainer.accelerator=cpu",
]


def backwards(word):
    return " ".join(word.upper()[::-1])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seq2seq")
    file = folder / "pairs.tsv"
    file.write_text("".join(f"{word}\t{backwards(word)}\n" for word in WORDS))
    files = [f"data.train={file}", f"data.val={file}", f"hydra.run.dir={folder / 'run'}"]
    assert main(["train", "seq2seq", *SMALL, *files]) == 0
    file.unlink()  # the checkpoint must do without it
    return folder / "run"


@cache
def distance(a, b):
    if not a or not b:
        return len(a) + len(b)
    changed = distance(a[1:], b[1:]) + (a[0] != b[0])
    return min(changed, 1 + distance(a[1:], b), 1 + distance(a, b[1:]))


def test_it_learns_and_shows_its_attention(run):
    scores = json.loads((run / "metrics.json").read_text())
    assert (scores["val/exact_match"], scores["val/edit_rate"]) == (1, 0)
    assert (run / "figures" / "attention.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("form", ["{}", "{}\tZ", "IN: {} OUT: Z"])
def test_predictions_keep_the_order_of_the_file(run, cli, form):
    Path("new.txt").write_text("".join(form.format(word) + "\n" for word in WORDS[::-1]))
    outcome = cli(f"predict {run} new.txt data.eval_batch_size=5 task.beam_size=2")
    assert outcome.out.splitlines() == [backwards(word) for word in WORDS[::-1]]


@pytest.mark.parametrize("beam_size", [1, 3])
def test_scores_are_those_of_the_predictions_at_any_batch_size(run, cli, beam_size):
    pairs = [("abc", "C B A"), ("ab", "B"), ("ca", "A C C B"), ("bcabca", "A C"), ("zb", "B Z")]
    Path("test.tsv").write_text("".join(f"{source}\t{target}\n" for source, target in pairs))
    beam = f"task.beam_size={beam_size}"
    written = [
        tuple(line.split()) for line in cli(f"predict {run} test.tsv {beam}").out.splitlines()
    ]
    wanted = [tuple(target.split()) for _, target in pairs]
    task, loss = rnnlab.load(run).requires_grad_(False), 0.0
    for (source, _), target in zip(pairs, wanted, strict=True):
        indices = task.target_vocabulary.encode([*target, "\n"])
        logits = task.model(task.vocabulary.encode(source)[:, None], indices[:-1, None])[:, 0]
        loss += float(cross_entropy(logits, indices[1:], ignore_index=0, reduction="sum"))
    expected = {
        "test/loss": loss / (11 + len(pairs)),  # each end counts, and Z does not
        "test/exact_match": sum(map(tuple.__eq__, written, wanted, strict=True)) / len(pairs),
        "test/edit_rate": sum(map(distance, written, wanted, strict=True)) / 12,
    }
    assert 0 < expected["test/exact_match"] < 1
    for size in (1, 2, 64):
        outcome = cli(f"eval {run} data.test=test.tsv data.eval_batch_size={size} {beam}")
        assert json.loads(outcome.out) == pytest.approx(expected, rel=1e-5)
        assert "1 source and 1 target tokens are not in the vocabularies" in outcome.err


def test_an_unseen_token_is_no_match_even_for_a_model_that_favours_unk(run, cli):
    checkpoint = torch.load(run / "checkpoints" / "best.ckpt", weights_only=True)
    checkpoint["state_dict"]["model.head.layers.logits.bias"][0] = 100
    torch.save(checkpoint, "unk.ckpt")
    Path("test.tsv").write_text("ab\tZ Y\nba\t<unk> <unk>\n")
    scores = json.loads(cli("eval unk.ckpt data.test=test.tsv task.max_length=2").out)
    assert (scores["test/exact_match"], scores["test/edit_rate"]) == (0, 1)


def test_the_limit_on_length_follows_each_source_and_is_reported(run, cli):
    Path("new.txt").write_text("abc\nab\n")
    outcome = cli(f"predict {run} new.txt task.max_length=2")
    assert outcome.out == "C B\nB A\n" and "1 outputs were cut short" in outcome.err
    task = rnnlab.load(run)
    task.model.head.layers["logits"].bias.data[1] = -1000  # so that it never ends by itself
    assert [len(text.split()) for text in task.translate(["abcab", "a"])] == [16, 8]


@pytest.mark.parametrize("key", ["task.beam_size=0", "task.max_length=0", "data.source_level=word"])
def test_a_bad_option_is_named(run, cli, key):
    outcome = cli(f"predict {run} text.txt {key}")
    assert outcome.status == 2 and key.partition("=")[0] in outcome.err
