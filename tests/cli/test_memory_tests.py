import json
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.stats import kstest

from rnnlab.cli import main
from rnnlab.data.memory_tests import AddingData, CopyingData
from rnnlab.tasks.memory_tests import Adding, Copying

SMALL = [
    "backend=eager",
    "data.length=4",
    "data.eval_examples=100",
    "model.layers.rnn.cell.hidden_size=16",
    "optimizer.lr=0.04",
    "trainer={max_steps:300,val_check_interval:300,accelerator:cpu}",
]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("memory")
    for name, *own in (["adding"], ["copying", "data.items=2", "data.symbols=3"]):
        assert main(["train", name, *SMALL, *own, f"hydra.run.dir={folder / name}"]) == 0
    return folder


def test_adding_marks_one_uniform_value_in_each_half():
    inputs, targets = AddingData(length=7).generate("val", np.arange(2000))
    values, marks = inputs.unbind(2)
    assert (marks[:3].sum(0) == 1).all() and (marks[3:].sum(0) == 1).all() and marks.any(1).all()
    assert kstest(values.flatten(), "uniform").pvalue > 0.01
    torch.testing.assert_close(targets, values.t()[marks.t() == 1].view(-1, 2).sum(1))


def test_copying_has_the_usual_layout():
    inputs, targets = CopyingData(length=4, items=2, symbols=3).generate("val", np.arange(50))
    for given, wanted in zip(inputs.t().tolist(), targets.t().tolist(), strict=True):
        assert given[2:] == [0, 0, 0, 4, 0, 0] and wanted == [0] * 6 + given[:2]
    assert inputs[:2].unique().tolist() == [1, 2, 3]


@pytest.mark.parametrize("cls", [AddingData, CopyingData])
def test_an_example_follows_from_its_split_and_number_alone(cls):
    def rows(split, **options):
        data = cls(length=5, train_examples=30, eval_examples=30, **options)
        data.seed = options.get("eval_batch_size", 0)
        data.read([split])
        inputs = torch.cat([batch.inputs for batch in data.batches[split]], dim=1)
        return [str(row) for row in inputs.transpose(0, 1).tolist()]

    for split in ("val", "test"):
        assert rows(split) == rows(split, eval_batch_size=7)
    assert len({*rows("train"), *rows("val"), *rows("test")}) == 90


def test_the_baselines_are_the_losses_of_models_without_memory():
    class Constant(torch.nn.Module):
        def forward(self, x):
            return torch.ones_like(x[..., :1])

    class Guessing(torch.nn.Module):
        def forward(self, x):
            logits = torch.zeros(*x.shape, 9)
            logits[:-10, :, 1:] = logits[-10:, :, 0] = -torch.inf
            return logits

    for task in (
        Adding(Constant(), AddingData(length=3)),
        Copying(Guessing(), CopyingData(length=3)),
    ):
        metrics = task.make_metrics()
        task.measure(task.data.generate("test", np.arange(20_000)), metrics)
        scores = task.scores(metrics)
        assert scores["loss"] == pytest.approx(scores["baseline_loss"], rel=0.02)


@pytest.mark.parametrize("name", ["adding", "copying"])
def test_training_beats_the_baseline_at_any_batch_size(runs, cli, name):
    scores = json.loads((runs / name / "metrics.json").read_text())
    assert scores["test/loss"] < scores["test/baseline_loss"] / 10
    again = json.loads(cli(f"eval {runs / name} data.eval_batch_size=7 seed=3").out)
    assert again == pytest.approx(scores, rel=1e-3)


def test_predict_answers_each_line_in_order(runs, cli):
    Path("sums.txt").write_bytes(b"\xef\xbb\xbf*.9 .1 .2 *.8\r\n\r\n*.2 .9 *.1\r\n.1 *.5 *.5 .9")
    sums = cli(f"predict {runs / 'adding'} sums.txt").out.split()
    assert list(map(float, sums)) == pytest.approx([1.7, 0.3, 1.0], abs=0.15)
    Path("items.txt").write_text("3 1\n2 2\n1 3\n")
    outcome = cli(f"predict {runs / 'copying'} items.txt data.eval_batch_size=2")
    assert outcome.out == "3 1\n2 2\n1 3\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("adding", "*1 *0\n*0.5 0.5"),
        ("adding", "*1 *0\n*0,5 *0,5"),
        ("adding", "*1 *0\n*nan *1"),
        ("copying", "1 2\n1 4"),
        ("copying", "1 2\n1 2 3"),
    ],
)
def test_a_faulty_line_is_named_before_anything_is_printed(runs, cli, name, text):
    Path("bad.txt").write_text(text)
    outcome = cli(f"predict {runs / name} bad.txt")
    assert (outcome.status, outcome.out) == (2, "") and "bad.txt:2: " in outcome.err


def test_float_inputs_follow_the_precision(cli):
    outcome = cli("explain adding backend=eager data.length=3 trainer.precision=64")
    assert outcome.status == 0 and "[3, 64, 2]" in outcome.out
