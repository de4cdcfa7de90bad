"""The sparse experiments, against the same work done with dense matrices."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

import rnnlab
from rnnlab.kernels import sparse
from rnnlab.run.assemble import prepare
from rnnlab.run.compose import Experiment

KEYS = 6
BRIEFLY = "data.train=train.svm trainer.max_epochs=3"
LABELS = {
    "binary": lambda z: np.where(z[:, 0] > 0, "+1", "-1"),
    "multiclass": lambda z: np.array(["01", "2", "3.0"])[z.argmax(1)],
    "multilabel": lambda z: np.array([",".join(map(str, np.flatnonzero(row > 0))) for row in z]),
    "regression": lambda z: (1e6 + 50 * z[:, 0]).astype(str),
}


def write(name, kind="binary", rows=120, seed=0):
    """Rows sorted by label. Returns them as a matrix, with the labels."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (rows, KEYS)).round(2) * (rng.random((rows, KEYS)) < 0.7)
    labels = LABELS[kind](x[:, :3] + 0.2 * rng.normal(size=(rows, 3)))
    x, labels = x[labels.argsort()], np.sort(labels)
    pairs = [" ".join(f"{k}:{v}" for k, v in enumerate(row) if v or not k) for row in x]
    Path(name).write_text("".join(f"{y} {row}\n" for y, row in zip(labels, pairs, strict=True)))
    return x, labels


@pytest.fixture
def fit(cli):
    def call(overrides=BRIEFLY, experiment="sparse_linear", folder="run"):
        outcome = cli(f"train {experiment} hydra.run.dir={folder} {overrides}")
        assert outcome.status == 0, outcome.err
        return json.loads(Path(folder, "metrics.json").read_text())

    return call


def outputs_of(x):
    model = rnnlab.load("run").model
    return x @ model.weight.detach().double().numpy() + model.bias.detach().numpy()


def table(outcome):
    assert outcome.status == 0, outcome.err
    return [line.split("\t") for line in outcome.out.splitlines()]


def f1(predicted, true):
    return 2 * np.sum(predicted & true) / (predicted.sum() + true.sum())


def expect_binary(z, labels):
    z, y = z[:, 0], labels == "+1"
    scores = {
        "loss": np.logaddexp(0, np.where(y, -z, z)).mean(),
        "accuracy": np.mean((z > 0) == y),
        "auc": np.mean(np.sign(z[y][:, None] - z[~y]) + 1) / 2,
        "f1": f1(z > 0, y),
    }
    return scores, np.where(z > 0, "+1", "-1"), 1 / (1 + np.exp(-abs(z)))


def expect_multiclass(z, labels):
    names, p = np.array(["01", "2", "3.0"]), np.exp(z) / np.exp(z).sum(1, keepdims=True)
    predicted = names[z.argmax(1)]
    scores = {
        "loss": -np.log(p[labels[:, None] == names]).mean(),
        "accuracy": np.mean(predicted == labels),
        "f1": np.mean([f1(predicted == name, labels == name) for name in names]),
    }
    return scores, predicted, p.max(1)


def expect_multilabel(z, labels):
    y = np.array([[str(n) in row for n in range(3)] for row in labels])
    scores = {
        "loss": np.logaddexp(0, np.where(y, -z, z)).mean(),
        "accuracy": np.mean(((z > 0) == y).all(1)),
        "f1": f1(z > 0, y),
    }
    return scores, LABELS["multilabel"](z), 1 / (1 + np.exp(-z[z > 0]))


@pytest.mark.parametrize(
    ("kind", "expect"),
    [
        ("binary", expect_binary),
        ("multiclass", expect_multiclass),
        ("multilabel", expect_multilabel),
    ],
)
def test_scores_and_predictions_are_those_of_the_weights(fit, cli, monkeypatch, kind, expect):
    write("train.svm", kind)
    x, labels = write("test.svm", kind, rows=53, seed=1)
    metrics = fit(f"{BRIEFLY} data.test=test.svm")
    scores, predicted, chances = expect(outputs_of(x), labels)
    scores = {f"test/{name}": score for name, score in scores.items()}
    assert {k: v for k, v in metrics.items() if "test" in k} == pytest.approx(scores, rel=1e-5)
    assert metrics["test/f1"] > 0.7

    monkeypatch.setattr("rnnlab.data.sparse.SparseData.scoring_batch_size", 5)
    assert json.loads(cli("eval run seed=5").out) == pytest.approx(metrics, rel=1e-5)
    Path("train.svm").unlink()
    lines = Path("test.svm").read_text().splitlines(keepends=True)
    Path("bare.svm").write_text("".join(line.partition(" ")[2] for line in lines))
    printed = table(cli("predict run bare.svm"))
    assert printed == table(cli("predict run test.svm"))
    assert [label for label, _ in printed] == list(predicted)
    got = [float(chance) for _, field in printed for chance in field.split(",") if chance]
    assert got == pytest.approx(chances, rel=1e-4)


def test_regression_reaches_least_squares_in_the_files_units(fit, cli):
    x, labels = write("train.svm", "regression")
    y, design = labels.astype(float), np.c_[x, np.ones(len(x))]
    least = np.sqrt(np.linalg.lstsq(design, y)[1][0] / len(y))
    metrics = fit("data.train=train.svm data.val=train.svm trainer.max_epochs=8")
    assert metrics["val/rmse"] == pytest.approx(least, rel=0.02)
    predicted = np.array(table(cli("predict run train.svm")), float)[:, 0]
    assert np.sqrt(np.mean((predicted - y) ** 2)) == pytest.approx(metrics["val/rmse"], rel=1e-5)


@pytest.mark.parametrize("kind", ["binary", "multiclass"])
def test_a_label_unseen_in_training_is_an_error_without_a_loss(fit, cli, kind):
    write("train.svm", kind)
    write("test.svm", kind, rows=30, seed=1)
    before = fit(f"{BRIEFLY} data.test=test.svm")
    Path("test.svm").write_text(Path("test.svm").read_text() + "9 0:1\n" * 10)
    outcome = cli("eval run data.test=test.svm")
    after = json.loads(outcome.out)
    assert "unseen in training count as errors: 9" in outcome.err
    assert after["test/accuracy"] == pytest.approx(before["test/accuracy"] * 30 / 40)
    assert after["test/loss"] == pytest.approx(before["test/loss"])


def test_auc_is_left_out_where_only_one_class_occurs(fit):
    write("train.svm")
    Path("test.svm").write_text("1 0:1\n1 0:-1\n")
    metrics = fit(f"{BRIEFLY} data.test=test.svm")
    assert metrics["test/accuracy"] == 0.5 and "test/auc" not in metrics


def test_an_importance_counts_like_copies_and_a_base_adds_to_the_output(fit, cli):
    Path("weighted.vw").write_text("1 3 |a x y\n-1 |a x\n1 0 |b z\n-1 2 |b z:0.5\n")
    Path("copied.vw").write_text("1 |a x y\n" * 3 + "-1 |a x\n" + "-1 |b z:0.5\n" * 2)
    weighted, copied = (
        fit(
            f"data.train={name}.vw data.val={name}.vw optimizer=sgd trainer.max_steps=5",
            folder=name,
        )
        for name in ("weighted", "copied")
    )
    assert weighted["val/loss"] == pytest.approx(copied["val/loss"], rel=1e-5)
    Path("new.vw").write_text("'né|a x unseen\n\n1 1 2.5 |a x\n")
    first, second = table(cli("predict weighted new.vw task.all_probabilities=true"))
    assert first[3:] == ["né"] and second[3:] == [] and second[0] == "1"
    odds = [
        float(row[2].removeprefix("1:")) / float(row[1].removeprefix("-1:"))
        for row in (first, second)
    ]
    assert np.log(odds[1] / odds[0]) == pytest.approx(2.5, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "clipping"),
    [("SGD", "norm"), ("SGD", "value"), ("Adagrad", "norm"), ("AdamW", "norm")],
)
def test_accumulation_clipping_and_the_logged_norm_equal_dense_pytorch(train, name, clipping):
    write("train.svm", rows=128)
    Path("tiny.yaml").write_text(
        f"""
        defaults: [sparse_linear, _self_]
        data: {{train: train.svm, val: train.svm, batch_size: 32}}
        optimizer: {{type: {name.lower()}, lr: 0.1, weight_decay: 0}}
        trainer: {{max_epochs: 3, accumulate_grad_batches: 2, log_every_n_steps: 1,
                   gradient_clip_val: 0.05, gradient_clip_algorithm: {clipping}}}
        """
    )
    run = train()
    batches = prepare(Experiment("tiny.yaml").config())[1].train_dataloader()
    parameters = [torch.zeros(shape, requires_grad=True) for shape in [(KEYS, 1), (1,)]]
    start = {"initial_accumulator_value": 64**-2} if name == "Adagrad" else {}
    optimizer = getattr(torch.optim, name)(parameters, lr=0.1, weight_decay=0, **start)
    norms = []
    for epoch in range(3):
        batches.sampler.set_epoch(epoch)
        for index, batch in enumerate(batches):
            x = torch.zeros(32, KEYS)
            x[torch.repeat_interleave(batch.sizes), batch.keys] = batch.values
            logits = (x @ parameters[0] + parameters[1])[:, 0]
            (
                functional.binary_cross_entropy_with_logits(logits, batch.targets.float()) / 2
            ).backward()
            if index % 2:
                norms.append(float(torch.nn.utils.get_total_norm([p.grad for p in parameters])))
                getattr(torch.nn.utils, f"clip_grad_{clipping}_")(parameters, 0.05)
                optimizer.step()
                optimizer.zero_grad()
    assert min(norms) > 0.05
    assert list(run.curve("train/gradient_norm").values()) == pytest.approx(norms, rel=1e-4)
    torch.testing.assert_close(list(run.checkpoint("last")["state_dict"].values()), parameters)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("optimizer.type=adam", "adam cannot train model, whose gradient is sparse. Choose from"),
        ("optimizer.type=lbfgs", "lbfgs cannot train model"),
        ("model.type=linear", "it gets sparse rows; put an `index_linear` before it"),
        ("data.test=text.txt", "text.txt:1: a label must be a number"),
        ("data.test=absent.svm", "absent.svm: No such file"),
        ("data.kind=binry", "Did you mean 'binary'?"),
    ],
)
def test_bad_input_stops_before_a_folder_is_made(cli, words, message):
    write("train.svm")
    outcome = cli(f"train sparse_linear {BRIEFLY} hydra.run.dir=run {words}")
    assert outcome.status == 2 and message in outcome.err
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("text", "message"), [("", ": the file has no"), ("1:1\n1:x", ":2: the value")]
)
def test_predict_names_a_bad_file(fit, cli, text, message):
    write("train.svm")
    fit()
    Path("new.svm").write_text(text)
    outcome = cli("predict run new.svm")
    assert outcome.status == 2 and f"new.svm{message}" in outcome.err


def test_what_gives_keys_their_meaning_is_kept_with_the_run(fit, cli):
    Path("train.svm").write_text(f"1 {2**40}:500\n0 7:300\n" * 20)
    fit()
    Path("new.svm").write_text(f"7:300\n{2**40}:500\n")
    assert [row[0] for row in table(cli("predict run new.svm"))] == ["0", "1"]
    assert json.loads(cli("eval run").out)["val/accuracy"] == 1
    assert "this run was trained with 20" in cli("predict run new.svm data.hash_bits=8").err


@pytest.mark.parametrize(
    ("experiment", "overrides"),
    [
        ("sparse_linear", "trainer.max_epochs=1"),
        ("sparse_mlp", "trainer.max_epochs=2"),
        (
            "sparse_sequence",
            "trainer.max_epochs=3 data.hash_bits=12 optimizer.lr=0.01 backend=eager",
        ),
    ],
)
def test_each_experiment_learns_its_generated_set(fit, experiment, overrides):
    assert fit(overrides, experiment)["val/accuracy"] > 0.8


def test_a_sentences_prediction_does_not_depend_on_its_neighbours(fit, cli):
    fit("trainer.max_steps=3 data.hash_bits=8 backend=eager", "sparse_sequence")
    Path("alone.txt").write_text("good plot")
    Path("among.txt").write_text("a much longer line than that\tpositive\ngood plot\n")
    (alone,), (_, among) = (table(cli(f"predict run {n}.txt")) for n in ("alone", "among"))
    assert alone[0] == among[0] and float(alone[1]) == pytest.approx(float(among[1]), abs=1e-5)


def test_explain_shows_sparse_rows(cli):
    write("train.svm")
    rows = cli("explain sparse_mlp data.train=train.svm --time --svg model.svg").out.splitlines()
    assert "IndexLinear" in Path("model.svg").read_text(encoding="utf-8")
    (row,) = [" ".join(row.split()) for row in rows if "IndexLinear" in row]
    assert row == f"model.layers.features IndexLinear [16] sparse rows [16, 64] {(KEYS + 1) * 64}"


@pytest.mark.parametrize("normalize", [False, True])
def test_verify_passes_the_kernels_and_catches_a_faulty_one(cli, monkeypatch, normalize):
    write("train.svm")
    command = f"verify sparse_linear data.train=train.svm model.normalize={normalize}"
    assert cli(command).status == 0
    right = sparse.index_linear
    monkeypatch.setattr(sparse, "index_linear", lambda *arguments: right(*arguments) * 1.01)
    outcome = cli(command)
    wrong = [line for line in outcome.out.splitlines() if "MISMATCH" in line]
    assert outcome.status == 1 and "output" in wrong[0] and "model.weight" in wrong[1]


@pytest.mark.parametrize(
    ("train_file", "test_file", "least"),
    [  # LIBLINEAR's accuracy, less one point (two for the 500 rows of RCV1)
        ("a9a/a9a.gz", "a9a.t.gz", 0.8399),
        ("reuters_acq/train.dat.gz", "test.dat", 0.96),
        ("svmguide1/svmguide1", "svmguide1.t", 0.9443),
        ("rcv1_vw/rcv1_small.dat.gz", "rcv1_small_test.data", 0.854),
    ],
)
def test_the_defaults_come_near_liblinear(fit, train_file, test_file, least):
    file = Path(os.environ.get("RNNLAB_DATA_DIR", "RNNLAB_DATA_DIR"), train_file)
    if not file.exists():
        pytest.skip(f"needs {train_file} in RNNLAB_DATA_DIR")
    metrics = fit(f"data.train={file} data.test={file.with_name(test_file)}")
    assert metrics["test/accuracy"] >= least
