"""`rnnlab export` of each task, used as its JSON says, against `rnnlab predict` or the model."""

import re
import shutil
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from onnx_files import OnnxFile, whole_catalogue
from scipy.special import expit, softmax

import rnnlab

STORED = Path(__file__).parents[1] / "stored" / "format_1"
BRIEFLY = "backend=eager trainer.max_steps=3 trainer.limit_val_batches=1 hydra.run.dir=run"


@pytest.fixture
def exported(cli):
    def call(training):
        outcome = cli(f"train {training} {BRIEFLY}")
        assert outcome.status == 0, outcome.err
        outcome = cli("export run model.onnx")
        assert outcome.status == 0, outcome.err
        return OnnxFile(Path("model.onnx"))

    return call


def padded(rows):
    tokens = torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], padding_value=-1)
    return tokens.clamp(min=0), tokens >= 0


def predictions(cli, name, text):
    Path(name).write_text(text)
    return [line.split("\t") for line in cli(f"predict run {name}").out.splitlines()]


def test_a_stored_language_model_continues_a_text_as_predict_does(cli):
    shutil.copytree(STORED / "language_model", "run")
    status, out, err = cli("export run 'é =/model.onnx'")
    assert (status, err) == (0, "") and "tokens  " in out and "[time, batch, 20]" in out
    whole, step = OnnxFile(Path("é =/model.onnx")), OnnxFile(Path("é =/model.step.onnx"))
    tokens = torch.randint(20, (50, 2))
    expected = rnnlab.load("run").model(tokens)[0].detach()
    np.testing.assert_allclose(whole(tokens=tokens)["logits"], expected, atol=1e-4)
    stepwise, _ = step.through(2, [{"tokens": row} for row in tokens])
    np.testing.assert_allclose(stepwise["logits"], expected, atol=1e-4)

    vocabulary, text = whole.notes["data"]["tokens"], "the §"
    outputs = whole(tokens=[[vocabulary.index(c) if c in vocabulary else 0] for c in f"\n{text}"])
    logits = outputs.pop("logits")[-1]
    for _ in range(8):
        token = logits[0, 1:].argmax() + 1
        text += vocabulary[token]
        outputs = step(tokens=[token], **{name[5:]: value for name, value in outputs.items()})
        logits = outputs.pop("logits")
    Path("prompt.txt").write_text("the §")
    assert cli("predict run prompt.txt task.temperature=0 task.length=8").out == f"{text}\n"


def test_sparse_rows_with_scales_and_no_training_file(cli):
    Path("rows.svm").write_text("".join(f"{n % 3} {n % 3 + 1}:{n} 5:-40\n" for n in range(60)))
    assert cli(f"train sparse_mlp data.train=rows.svm {BRIEFLY}").status == 0
    Path("rows.svm").unlink()
    assert cli("export run model.onnx").status == 0
    model, keys = OnnxFile(Path("model.onnx")), np.array([1, 5, 3])
    data = model.notes["data"]
    values = np.float32([7, 20, -2] * np.take(data["scales"], keys))
    chances = softmax(model(keys=keys, values=values, sizes=[2, 0, 1])["logits"], axis=1)
    lines = predictions(cli, "new.svm", "0 1:7 5:20\n0\n0 3:-2 99:1\n")
    for row, (label, chance) in zip(chances, lines, strict=True):
        assert data["targets"]["spellings"][row.argmax()] == label
        assert row.max() == pytest.approx(float(chance), rel=1e-4)
    assert not Path("model.step.onnx").exists()


def test_sentences_of_hashed_pieces(cli, exported):
    cells = "model.layers.rnn.cell.cells"
    model = exported(f"sparse_sequence data.hash_bits=8 {cells}.lower=null")

    def row(word):
        marked = f"<{word}>"
        lengths = [n for n in (3, 4, 5) if n < len(marked)]
        pieces = [marked[at : at + n] for n in lengths for at in range(len(marked) - n + 1)]
        keys = [zlib.crc32(piece.encode()) % 256 for piece in [marked, *pieces]]
        return {"keys": keys, "values": np.float32([len(keys) ** -0.5] * len(keys))}

    rows = [row(word) for word in ("a", "splendid", "film")]
    joined = {name: np.concatenate([row[name] for row in rows]) for name in ("keys", "values")}
    outputs = model(**joined, sizes=[[len(row["keys"])] for row in rows], mask=[[True]] * 3)
    [(label, chance)] = predictions(cli, "new.tsv", "A splendid film\n")
    sign = 2 * model.notes["data"]["targets"]["spellings"].index(label) - 1
    assert expit(sign * outputs["mean_logits"].item()) == pytest.approx(float(chance), rel=1e-5)
    steps = [row | {"sizes": [len(row["keys"])]} for row in rows]
    stepwise, _ = OnnxFile(Path("model.step.onnx")).through(1, steps)
    np.testing.assert_allclose(stepwise["logits"], outputs["logits"], atol=1e-6)


def test_classification(cli, exported):
    model = exported("classification")
    data, texts = model.notes["data"], ["A dull, dull FILM, zzz.", "splendid"]
    known = {token: index for index, token in enumerate(data["vocabulary"]["tokens"])}
    rows = [[known.get(t, 0) for t in re.findall(data["token_pattern"], s.lower())] for s in texts]
    tokens, mask = padded(rows)
    chances = softmax(model(tokens=tokens, mask=mask)["logits"], axis=1)
    lines = predictions(cli, "new.tsv", "\n".join(["text", *texts, ""]))
    for row, (label, chance) in zip(chances, lines, strict=True):
        assert data["labels"][row.argmax()] == label
        assert row.max() == pytest.approx(float(chance), rel=1e-4)
    assert "model.layers.pool" in model.notes["no_step"]


def test_tagging(exported):
    model, task = exported("tagging"), rnnlab.load("run")
    words, mask = padded([[3, 1, 4, 1, 5, 9], [2, 6]])
    sizes = torch.randint(5, words.shape)
    ngrams = rnnlab.nn.SparseRows(
        torch.randint(1 << 16, [sizes.sum()]), torch.rand(sizes.sum()), sizes
    )
    columns = rnnlab.nn.SparseRows(torch.zeros(0, dtype=int), torch.zeros(0), sizes * 0)
    feeds = {
        f"{name}.{part}": tensor
        for name, rows in {"ngrams": ngrams, "columns": columns}.items()
        for part, tensor in vars(rows).items()
    }
    expected = task.model(words, ngrams, columns, mask=mask)[0].detach()
    np.testing.assert_allclose(
        model(words=words, mask=mask, **feeds)["logits"], expected, atol=1e-5
    )
    assert model.notes["data"]["labels"] == task.data.labels


def test_forecasts_in_the_files_units(cli, exported):
    values = 500 + 30 * np.sin(np.arange(300) / 3)
    text = "".join(f"{line}\n" for line in ["load", *values])
    Path("load.csv").write_text(text)
    model = exported("forecasting data.train=load.csv data.horizon=4 data.lookback=30")
    [scaler] = model.notes["data"]["scalers"]
    past = np.float32((values[-30:] - scaler["mean"]) / scaler["deviation"]).reshape(30, 1, 1)
    forecast = model(past=past)["forecast"][0] * scaler["deviation"] + scaler["mean"]
    printed = [float(line.rpartition(",")[2]) for [line] in predictions(cli, "new.csv", text)[1:]]
    np.testing.assert_allclose(forecast, printed, atol=1e-2)


def test_seq2seq_decodes_in_two_halves(exported):
    whole, task = exported("seq2seq task.max_length=3"), rnnlab.load("run")
    encoder, step = (OnnxFile(Path(f"model.{half}.onnx")) for half in ("encoder", "step"))
    source, mask = padded([[1, 5, 3, 8, 2, 2], [1, 4]])
    carried, written, logits = encoder(source=source, source_mask=mask), [np.array([1, 1])], []
    for _ in range(6):
        outputs = step(token=written[-1], **carried)
        logits.append(outputs.pop("logits"))
        written.append(logits[-1][:, 1:].argmax(axis=1) + 1)
        carried |= {name.removeprefix("next_"): value for name, value in outputs.items()}
    previous = torch.from_numpy(np.stack(written[:-1]))
    expected = task.model(source, previous, mask).detach()
    np.testing.assert_allclose(logits, expected, atol=1e-5)
    forced = whole(source=source, previous=previous, source_mask=mask)["logits"]
    np.testing.assert_allclose(forced, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("experiment", "draw"),
    [
        ("glimpse", lambda: torch.rand(5, 1, 8, 8)),
        pytest.param("adding", lambda: torch.rand(60, 5, 2), marks=whole_catalogue),
        pytest.param("copying", lambda: torch.randint(10, (60, 5)), marks=whole_catalogue),
    ],
)
def test_a_task_with_one_plain_input(exported, experiment, draw):
    model, x = exported(experiment), draw()
    [name] = model.description["inputs"]
    expected, _ = rnnlab.nn.run_layer(rnnlab.load("run").model, x)
    np.testing.assert_allclose(
        next(iter(model(**{name: x}).values())), expected.detach(), atol=1e-5
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("export nowhere model.onnx", "nowhere: no such folder"),
        (f"export {STORED}/supervised text.txt", "text.txt: name a file that ends in .onnx"),
        (f"export {STORED}/supervised text.txt/model.onnx", "text.txt/model.onnx: "),
    ],
    ids=["run", "ending", "folder"],
)
def test_bad_arguments(cli, line, message):
    before = {file: file.read_bytes() for file in Path().iterdir()}
    status, _, err = cli(line)
    assert status == 2 and message in err
    assert {file: file.read_bytes() for file in Path().iterdir()} == before


def test_the_missing_extra_is_named(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    status, _, err = cli("export run model.onnx")
    assert status == 2 and "needs onnxscript; install with: pip install 'rnnlab[export]'" in err
