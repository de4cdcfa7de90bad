"""Layers exported from Python, against onnxruntime."""

import json

import numpy as np
import onnx
import pytest
import torch
from onnx_files import OnnxFile, whole_catalogue

from rnnlab import nn
from rnnlab.registry import ConfigError
from rnnlab.run.export import export


def close(actual, expected):
    torch.testing.assert_close(torch.as_tensor(actual), expected, rtol=1e-4, atol=1e-5)


class Awkward(nn.Cell):
    """What users write: `len`, arguments changed in place, a plain tensor, an unchanged state."""

    def __init__(self, size):
        super().__init__()
        self.mix = torch.nn.Linear(size, size)
        self.decay = torch.linspace(0.1, 0.9, size)
        self.register_buffer("gain", torch.rand(size))

    def initial_state(self, batch_size):
        return {
            "peak": torch.full((batch_size, 4), -torch.inf),
            "count": torch.zeros(batch_size, dtype=torch.long),
            "fixed": torch.arange(4.0).expand(batch_size, 4),
        }

    def forward(self, x, state):
        state["count"] = state["count"] + 1
        x = x.mul_(2)
        state["peak"] = torch.maximum(state["peak"] * self.decay, self.mix(x.view(len(x), -1)))
        output = state["peak"] * self.gain / state["count"][:, None] + state["fixed"]
        output += torch.ones(x.size(0), 1) * torch.tensor([1.0, 2, 3, 4])[[3, 0, 1, 2]]
        return output, state


def minimal_gated_unit():
    return nn.GraphCell(
        state={"h": 4},
        layers={"gate": torch.nn.Linear(8, 4), "candidate": torch.nn.Linear(8, 4)},
        nodes={
            "f": "sigmoid(gate(concat(x, h)))",
            "new": "(1 - f) * h + f * tanh(candidate(concat(x, f * h)))",
        },
        next={"h": "new"},
        outputs="new",
    )


def check_layer(layer, folder, features=(4,)):
    """With holes in the mask and a row of padding alone, and step by step against the whole."""
    export(layer, torch.randn(5, 3, *features), folder / "m.onnx", mask=True)
    whole, step = OnnxFile(folder / "m.onnx"), OnnxFile(folder / "m.step.onnx")
    layer.eval()
    for steps, batch in [(1, 1), (40, 1), (1, 7), (6, 6)]:
        x, mask = torch.randn(steps, batch, *features), torch.rand(steps, batch) < 0.7
        mask[:, 1:2] = False
        close(whole(input=x, mask=mask)["output"], layer(x, mask=mask)[0])
        outputs, state = step.through(batch, [{"input": row} for row in x])
        close(outputs["output"], layer(x)[0])
        final = whole(input=x, mask=torch.ones_like(mask))
        for name, value in state.items():
            close(value, torch.from_numpy(final[f"next_{name}"]))
    return whole, step


def test_a_stack_of_wrapped_written_and_users_cells(tmp_path):
    cells = {
        "lower": nn.Zoneout(nn.VariationalDropout(nn.LSTMCell(4, 4, layer_norm=True), 0.1, 0.1)),
        "drop": torch.nn.Dropout(),
        "written": nn.Residual(minimal_gated_unit()),
        "steady": nn.NormStabilizer(),
        "own": Awkward(4),
    }
    layer = nn.Recurrent(nn.MultiRNNCell(cells), "eager", learn_initial_state=True)
    for offset in layer.learned_state.parameters():
        torch.nn.init.normal_(offset)
    _, step = check_layer(layer, tmp_path)
    assert step.description["inputs"]["state.0.hidden"]["shape"] == ["batch", 4]
    model = onnx.load(tmp_path / "m.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert [node.op_type for node in model.graph.node].count("Scan") == 1
    assert __file__.encode() not in (tmp_path / "m.onnx").read_bytes()


def test_a_bidirectional_graph_has_no_step_and_takes_the_place_of_an_earlier_export(tmp_path):
    def layer():
        return nn.Recurrent(nn.GRUCell(4, 3), "eager", batch_first=True)

    layers = {"both": nn.Bidirectional(layer(), layer()), "last": nn.LastStep(batch_first=True)}
    model = nn.Graph(["a", "b"], layers, {"y": "both(a * b)", "z": "last(y)"}, ["y", "z"])
    (tmp_path / "m.json").write_text('{"rnnlab_export": 1, "files": {"m.step.onnx": {}}}')
    (tmp_path / "m.step.onnx").write_text("of the model before")
    before = torch.get_rng_state()
    result = export(model, (torch.zeros(1, 1, 4),) * 2, tmp_path / "m.onnx", mask=True)
    assert torch.equal(torch.get_rng_state(), before)
    assert model.training and all(weight.requires_grad for weight in model.parameters())
    assert "model.layers.both is bidirectional" in result.no_step
    assert sorted(file.name for file in tmp_path.iterdir()) == ["m.json", "m.onnx"]
    whole = OnnxFile(tmp_path / "m.onnx")
    assert whole.description["outputs"]["output.0"]["shape"] == ["batch", "time", 6]
    for batch, steps in [(1, 1), (2, 20)]:
        a, b = torch.randn(2, batch, steps, 4)
        mask = torch.rand(batch, steps) < 0.6
        close(
            np.concatenate(list(whole(a=a, b=b, mask=mask).values()), None),
            torch.cat([y.flatten() for y in model(a, b, mask=mask)[0]]),
        )


@pytest.mark.parametrize(("normalize", "offset", "bias"), [(True, -1, True), (False, 2, False)])
def test_index_linear(tmp_path, normalize, offset, bias):
    layer = nn.IndexLinear(10, 3, offset, normalize, bias=bias)
    for weight in layer.parameters():
        torch.nn.init.normal_(weight)
    if normalize:
        layer.running_max[:5] = torch.rand(5) * 2  # the other keys are unseen
    export(layer, nn.SparseRows.from_lists([[1, 7]]), tmp_path / "m.onnx")
    model = OnnxFile(tmp_path / "m.onnx")
    for sizes in map(torch.tensor, ([0, 2, 0, 1, 0], [1], [0, 0], [500] * 40)):
        keys = torch.randint(10, [int(sizes.sum())]) - offset
        values = torch.randn(len(keys)) * (torch.rand(len(keys)) < 0.9)
        rows, scaled = keys + offset, values
        if normalize:
            largest = layer.running_max[rows]
            scaled = torch.where(largest > 0, values / largest, values.sign()).clamp(-1, 1)
            scaled = scaled + layer.shift[rows]
        terms = (scaled[:, None] * layer.weight[rows]).double()
        expected = torch.stack([row.sum(0) for row in terms.split(sizes.tolist())])
        actual = model(keys=keys, values=values, sizes=sizes)["output"]
        expected = (expected + layer.bias if bias else expected).detach()
        np.testing.assert_allclose(actual, expected, atol=1e-6 * (1 + sizes.max().item()))
    for key, size in [(-1 - offset, 1), (10 - offset, 1), (1, 0), (1, 2)]:
        with pytest.raises(Exception, match="out of data bounds"):
            model(keys=torch.tensor([key]), values=torch.ones(1), sizes=torch.tensor([size]))


class Branching(nn.GRUCell):
    def forward(self, x, state):
        if x.sum() > 0:
            x = -x
        return super().forward(x, state)


class Counting(nn.GRUCell):
    calls = 0

    def forward(self, x, state):
        Counting.calls += 1
        return super().forward(x * (Counting.calls % 7), state)


class Untranslated(torch.nn.Module):
    def forward(self, x):
        return x.cummax(1).values


class Sizing(torch.nn.Module):
    def forward(self, x):
        return x + 1 if len(x) > 2 else -x


class Looping(torch.nn.Module):
    def forward(self, x):
        return torch.stack([row.sum() for row in x])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (nn.Recurrent(Branching(4, 4)), r"depends on a tensor's values.*test_export.py:\d+: if x"),
        (nn.Recurrent(Counting(4, 4)), "'output' differs from the model's"),
        (Sizing(), "'output' differs from the model's .* at batch 1"),
        (Untranslated(), "no ONNX form of aten.cummax$"),
        (Looping(), "fixes the length or the batch size"),
        (nn.Stateful(nn.Recurrent(nn.GRUCell(4, 4))), "the layer inside the Stateful"),
        (nn.Recurrent(nn.GRUCell(5, 4)), "does not take the example"),
    ],
    ids=["branch", "side effect", "size", "operator", "loop", "stateful", "example"],
)
def test_what_cannot_be_traced_is_refused_and_nothing_is_lost(tmp_path, capfd, model, message):
    (tmp_path / "m.onnx").write_text("earlier")
    with pytest.raises(ConfigError, match=message):
        export(model, torch.zeros(5, 3, 4), tmp_path / "m.onnx")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"m.onnx": "earlier"}
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["m.json", "m.step.onnx"])
def test_a_users_file_beside_it_is_not_replaced(tmp_path, name):
    (tmp_path / name).write_text(json.dumps({"files": ["mine"]}))
    with pytest.raises(ConfigError, match=f"{name}: the export would replace this file"):
        export(nn.Recurrent(nn.GRUCell(4, 4)), torch.zeros(5, 3, 4), tmp_path / "m.onnx")
    assert [file.name for file in tmp_path.iterdir()] == [name]


CELLS = {
    "rnn": lambda: nn.RNNCell(4, 5),
    "lstm": lambda: nn.LSTMCell(4, 5),
    "projected": lambda: nn.LSTMCell(4, 5, peepholes=True, projection_size=3, forget_bias=1.0),
    "gru": lambda: nn.GRUCell(4, 5),
    "min_gru": lambda: nn.MinGRUCell(4, 5),
    "mufuru": lambda: nn.MuFuRuCell(4, 5),
    "slstm": lambda: nn.SLSTMCell(4, 8),
    "weight_dropout": lambda: nn.WeightDropout(nn.GRUCell(4, 5)),
    "shared": lambda: nn.MultiRNNCell([nn.GRUCell(4, 4)] * 2),
    "sampler": lambda: nn.MultiRNNCell([nn.GRUCell(4, 4), nn.NormalSampler()]),
    "conv_lstm": lambda: nn.ConvLSTMCell(4, 2, (5, 5)),
}


@whole_catalogue
@pytest.mark.parametrize("name", CELLS)
def test_every_cell(tmp_path, name):
    features = (4, 5, 5) if name == "conv_lstm" else (4,)
    check_layer(nn.Recurrent(CELLS[name](), "eager"), tmp_path, features)


@whole_catalogue
def test_mask_zero_and_the_states_of_all_steps(tmp_path):
    layer = nn.Recurrent(nn.LSTMCell(4, 5), "eager", mask_zero=True, return_states=True)
    export(layer, torch.zeros(5, 3, 4), tmp_path / "m.onnx")
    x = torch.randn(9, 2, 4) * (torch.rand(9, 2, 1) < 0.7)
    (y, states), _ = layer(x)
    stepwise, _ = OnnxFile(tmp_path / "m.step.onnx").through(2, [{"input": row} for row in x])
    for outputs in (OnnxFile(tmp_path / "m.onnx")(input=x), stepwise):
        close(outputs["output.0"], y)
        close(outputs["output.1.cell"], states.cell)


@whole_catalogue
def test_a_decoder(tmp_path):
    layer = nn.RecurrentDecoder(nn.GRUCell(4, 4), steps=6, backend="eager")
    export(layer, torch.zeros(3, 4), tmp_path / "m.onnx")
    x = torch.randn(7, 4)
    close(OnnxFile(tmp_path / "m.onnx")(input=x)["output"], layer(x)[0])
