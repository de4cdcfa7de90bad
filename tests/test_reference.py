"""Values computed by the original Torch7 libraries; reference/README.md gives their equations."""

import json
import os
from pathlib import Path

import pytest
import torch
from torch.nn import Linear

from rnnlab import nn

FOLDER = Path(os.environ.get("RNNLAB_REFERENCE_DIR") or Path(__file__).parent / "reference")
CASES = {path.stem: json.loads(path.read_text()) for path in sorted(FOLDER.glob("*.json"))}


def cases(kind):
    return pytest.mark.parametrize(
        "case", [pytest.param(c, id=n) for n, c in CASES.items() if c["kind"] == kind]
    )


def tensors(value):
    """The same dicts and lists of dicts, with a float64 leaf for each array."""
    if isinstance(value, dict):
        return {key: tensors(part) for key, part in value.items()}
    if value and isinstance(value[0], dict):
        return [tensors(part) for part in value]
    return torch.tensor(value, dtype=torch.float64, requires_grad=True)


def gradients(tree):
    if isinstance(tree, dict):
        return {key: gradients(part) for key, part in tree.items()}
    if isinstance(tree, list):
        return [gradients(part) for part in tree]
    return torch.zeros_like(tree) if tree.grad is None else tree.grad


def check(case, **actual):
    expected = tensors(case["expected"])
    torch.testing.assert_close({k: actual[k] for k in expected}, expected, rtol=0, atol=1e-10)


def linear(weights, weight="weight", bias="bias"):
    """A layer around the given tensors, which in `weights` become its parameters."""
    layer = Linear(1, 1, bias=bias in weights)
    for name, key in (("weight", weight), ("bias", bias)):
        if key in weights:
            if not isinstance(weights[key], torch.nn.Parameter):
                weights[key] = torch.nn.Parameter(weights[key])
            setattr(layer, name, weights[key])
    return layer


def build_graph(graph, layers):
    forms = {"add": " + ", "mul": " * ", "sub": " - "}
    own, nodes = {}, {}
    for i, node in enumerate(graph["nodes"]):
        op, operands = node["op"], list(node["inputs"])
        if op == "linear":
            own[op := node["weights"]] = layers[node["weights"]]
        elif op == "graph":
            own[op := f"inner{i}"] = build_graph(node["graph"], layers)
        elif op == "chunk":
            op, operands = "split", [*operands, str(len(node["outputs"]))]
        text = forms[op].join(operands) if op in forms else f"{op}({', '.join(operands)})"
        nodes[", ".join(node["outputs"])] = text
    outputs = graph["outputs"]
    return nn.Graph(graph["inputs"], own, dict(reversed(nodes.items())), outputs)


@cases("graph")
def test_graph(case):
    weights, inputs, seeds = (tensors(case[k]) for k in ("weights", "inputs", "grad_output"))
    graph = build_graph(case["graph"], {name: linear(w) for name, w in weights.items()})
    results = graph(*(inputs[name] for name in case["graph"]["inputs"]))
    outputs = dict(zip(case["graph"]["outputs"], results, strict=True))
    sum((outputs[name] * seeds[name]).sum() for name in outputs).backward()
    check(case, outputs=outputs, grad_inputs=gradients(inputs), grad_weights=gradients(weights))


@cases("vecs_to_vecs")
def test_vecs_to_vecs(case):
    settings, weights, x = case["settings"], tensors(case["weights"]), tensors(case["inputs"]["x"])
    formats = [
        settings[f"{end}_layout"].removesuffix("_flat").replace("table", "list")
        for end in ("input", "output")
    ]
    module = torch.nn.Sequential(linear(weights), torch.nn.Tanh())
    y = nn.VecsToVecs(module, *formats, settings["input_size"])(
        list(x) if formats[0] == "list" else x
    )
    y = torch.stack(y) if formats[1] == "list" else y
    y.backward(tensors(case["grad_output"]))
    check(case, output=y, grad_x=x.grad, grad_weights=gradients(weights))


class Scale(torch.nn.Module):
    def __init__(self, gate):
        super().__init__()
        self.weight = gate["peephole"] = torch.nn.Parameter(gate["peephole"])

    def forward(self, c):
        return self.weight * c


LSTM = {
    "i": "sigmoid(input_gate_x(x) + input_gate_h(h))",
    "f": "sigmoid(forget_gate_x(x) + forget_gate_h(h))",
    "c_new": "f * c + i * tanh(candidate_x(x) + candidate_h(h))",
    "o": "sigmoid(output_gate_x(x) + output_gate_h(h))",
    "h_new": "o * tanh(c_new)",
}
EQUATIONS = {
    "rnn": {"h_new": "tanh(hidden_x(x) + hidden_h(h))"},
    "gru": {
        "r": "sigmoid(reset_gate_x(x) + reset_gate_h(h))",
        "z": "sigmoid(update_gate_x(x) + update_gate_h(h))",
        "h_new": "(1 - z) * tanh(candidate_x(x) + candidate_h(r * h)) + z * h",
    },
    "lstm": LSTM,
    "lstm_projected": {**LSTM, "h_new": "projection(o * tanh(c_new))"},
    "lstm_peephole": {
        **LSTM,
        "i": "sigmoid(input_gate_x(x) + input_gate_h(h) + input_gate_c(c))",
        "f": "sigmoid(forget_gate_x(x) + forget_gate_h(h) + forget_gate_c(c))",
        "o": "sigmoid(output_gate_x(x) + output_gate_h(h) + output_gate_c(c_new))",
    },
}


def build_cell(kind, weights):
    layers = {}
    for name, gate in weights.items():
        if name == "projection":
            layers[name] = linear(gate)
            continue
        layers[f"{name}_x"] = linear(gate, "weight_x", "bias")
        layers[f"{name}_h"] = linear(gate, "weight_h", "bias_h")
        if "peephole" in gate:
            layers[f"{name}_c"] = Scale(gate)
    cells, hidden = next(gate for gate in weights.values() if "weight_h" in gate)["weight_h"].shape
    state = {"h": hidden, "c": cells} if "lstm" in kind else {"h": hidden}
    return nn.GraphCell(state, layers, EQUATIONS[kind], {s: f"{s}_new" for s in state}, "h_new")


@cases("sequence")
@pytest.mark.parametrize("backend", ["eager", "compiled"])
def test_sequence(case, backend):
    settings, inputs = case["settings"], case["inputs"]
    kinds = [layer["type"] for layer in settings["layers"]]
    if missing := set(kinds) - set(EQUATIONS):
        pytest.skip(f"rnnlab has no {missing.pop()} cell")
    weights, x = tensors(case["weights"]), tensors(inputs["x"])
    layer = nn.Recurrent(nn.MultiRNNCell(list(map(build_cell, kinds, weights))), backend)
    state = initial = tensors(inputs["initial_state"]) if "initial_state" in inputs else None

    def run(x, state):
        padding = (x == 0).all(dim=2)  # Torch7 zeroes the output and the state at such a step.
        options = {"mask": ~padding, "reset": padding} if settings["mask_zero"] else {}
        return layer(x, state, **options)

    start, outputs = len(x) - settings["backward_steps"], []
    if start:
        with torch.no_grad():
            y, state = run(x[:start], state)
        outputs.append(y)
    y, state = run(x[start:], state)
    loss = (y * tensors(case["grad_output"])).sum()
    for final, seeds in zip(state, tensors(case.get("grad_final_state", [{}])), strict=False):
        loss = loss + sum((final[name] * seed).sum() for name, seed in seeds.items())
    loss.backward()
    check(
        case,
        output=torch.cat([*outputs, y]),
        final_state=list(state),
        grad_x=x.grad[start:],
        grad_weights=gradients(weights),
        grad_initial_state=initial and gradients(initial),
    )


COVERED = {"graph", "vecs_to_vecs", "sequence"}


@pytest.mark.parametrize("name", [name for name, c in CASES.items() if c["kind"] not in COVERED])
def test_other_kinds(name):
    pytest.skip(f"rnnlab has no layer for the kind {CASES[name]['kind']}")


def test_the_folder_holds_cases():
    assert {case["kind"] for case in CASES.values()} >= COVERED
