"""Values computed by the original Torch7 libraries; reference/README.md gives their equations."""

import json
import os
from pathlib import Path

import pytest
import torch
from torch.nn import Linear
from torch.utils._pytree import tree_leaves, tree_map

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
    if not value or isinstance(value[0], dict):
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


LSTM_GATES = ["input_gate", "forget_gate", "candidate", "output_gate"]


def build_cell(settings):
    """The public cell for a layer of a case, and the names of its gates in the cell's order."""
    kind, sizes = settings["type"], (settings["input_size"], settings["hidden_size"])
    if kind.startswith("lstm"):
        options = {
            "peepholes": "peephole" in kind,
            "projection_size": settings.get("projection_size"),
        }
        return nn.LSTMCell(*sizes, **options), LSTM_GATES
    if kind == "gru":
        return nn.GRUCell(*sizes, reset_before=True), ["reset_gate", "update_gate", "candidate"]
    if kind == "mufuru":
        selectors = [f"select_{name}" for name in settings["operations"]]
        return nn.MuFuRuCell(*sizes, settings["operations"]), [
            "candidate",
            "reset_gate",
            *selectors,
        ]
    return nn.RNNCell(*sizes, settings["activation"], start_bias="start" in kind), ["hidden"]


class Layers:
    """A case's cells as a stack, with a map from its names for weights to parts of parameters."""

    def __init__(self, settings, weights):
        cells, self.places = [], []
        for layer, values in zip(settings, tensors(weights), strict=True):
            cell, gates = build_cell(layer)
            torch.nn.init.zeros_(cell.double().bias_hh)
            places = {g: {n: self.place(cell, gates, g, n) for n in values[g]} for g in values}
            for gate, named in places.items():
                for name, (parameter, index) in named.items():
                    parameter.data[index] = values[gate][name].detach()
            cells.append(cell)
            self.places.append(places)
        self.cell = nn.MultiRNNCell(cells)

    @staticmethod
    def place(cell, gates, gate, name):
        if gate == "projection":
            return cell.weight_hr, ...
        if name == "peephole":
            return cell.peephole, ["input_gate", "forget_gate", "output_gate"].index(gate)
        if name == "start_bias":
            return cell.start_bias, ...
        names = {
            "weight_x": "weight_ih",
            "weight_h": "weight_hh",
            "bias": "bias_ih",
            "bias_h": "bias_hh",
        }
        start = gates.index(gate) * cell.hidden_size
        return getattr(cell, names[name]), slice(start, start + cell.hidden_size)

    def gradients(self):
        return [
            {g: {n: gradients(p)[i] for n, (p, i) in named.items()} for g, named in layer.items()}
            for layer in self.places
        ]

    def own_state(self, state):
        return tuple((s["h"], s["c"]) if "c" in s else s["h"] for s in state)

    def case_state(self, state):
        def convert(s):
            return (
                {"h": s.hidden, "c": s.cell}
                if isinstance(s, nn.LSTMState)
                else {"h": tree_leaves(s)[0]}
            )

        return list(map(convert, state))


@pytest.fixture
def backend(eager_or_kernels):
    return "eager" if eager_or_kernels == "eager" else "auto"


@cases("sequence")
def test_sequence(case, backend):
    settings, inputs = case["settings"], case["inputs"]
    layers, x = Layers(settings["layers"], case["weights"]), tensors(inputs["x"])
    layer = nn.Recurrent(layers.cell, backend, mask_zero=settings["mask_zero"])
    assert layer.explain(x).backend == {"auto": "compiled"}.get(backend, backend)
    initial = tensors(inputs["initial_state"]) if "initial_state" in inputs else None
    state, rho = initial and layers.own_state(initial), settings["backward_steps"]
    if rho < len(x):
        stream = nn.Stateful(layer, rho)
        stream.set_state(state)
        y, state = stream(x), stream.get_state()
    else:
        y, state = layer(x, state)
    final, loss = layers.case_state(state), (y[-rho:] * tensors(case["grad_output"])).sum()
    for parts, seeds in zip(final, tensors(case.get("grad_final_state", [{}])), strict=False):
        loss = loss + sum((parts[name] * seed).sum() for name, seed in seeds.items())
    loss.backward()
    assert not x.grad[:-rho].any()
    check(
        case,
        output=y,
        final_state=final,
        grad_x=x.grad[-rho:],
        grad_weights=layers.gradients(),
        grad_initial_state=initial and gradients(initial),
    )


@cases("chunks")
def test_chunks(case, backend):
    layers = Layers(case["settings"]["layers"], case["weights"])
    stream = nn.Stateful(nn.Recurrent(layers.cell, backend), remember=case["settings"]["remember"])
    for chunk in case["chunks"]:
        stream.train(chunk["mode"] == "train").zero_grad()
        stream.forget() if chunk["forget_before"] else stream.detach()
        y = stream(x := tensors(chunk["inputs"]["x"]))
        if stream.training:
            y.backward(tensors(chunk["grad_output"]))
        check(chunk, output=y, grad_x=x.grad, grad_weights=layers.gradients())


@cases("encoder_decoder")
@pytest.mark.parametrize("coupling", ["autograd", "by hand"])
def test_encoder_decoder(case, backend, coupling):
    sides = "encoder", "decoder"
    layers = {s: Layers(case["settings"][f"{s}_layers"], case["weights"][s]) for s in sides}
    encoder, decoder = (nn.Stateful(nn.Recurrent(layers[s].cell, backend)) for s in sides)
    inputs, seeds = tensors(case["inputs"]), tensors(case["grad_output"])
    encoded, handover = encoder(inputs["encoder_x"]), encoder.get_state()
    decoder.set_state(handover if coupling == "autograd" else tree_map(torch.detach, handover))
    decoded = decoder(inputs["decoder_x"])
    decoded.backward(seeds["decoder"])
    if coupling == "by hand":
        encoder.set_state_grad(decoder.get_state_grad())
    encoded.backward(seeds["encoder"])
    check(
        case,
        encoder_output=encoded,
        decoder_output=decoded,
        handover_state=layers["encoder"].case_state(handover),
        grad_handover_state=layers["encoder"].case_state(decoder.get_state_grad()),
        grad_encoder_x=inputs["encoder_x"].grad,
        grad_decoder_x=inputs["decoder_x"].grad,
        grad_weights={side: layers[side].gradients() for side in sides},
    )


@cases("bidirectional")
def test_bidirectional(case, backend):
    settings, sides, x = case["settings"], ("forward", "backward"), tensors(case["inputs"]["x"])
    layers = {s: Layers(settings[f"{s}_layers"], case["weights"][s]) for s in sides}
    loops = (nn.Recurrent(layers[s].cell, backend, mask_zero=settings["mask_zero"]) for s in sides)
    y, _ = nn.Bidirectional(*loops, settings["merge"])(x)
    y.backward(tensors(case["grad_output"]))
    check(case, output=y, grad_x=x.grad, grad_weights={s: layers[s].gradients() for s in sides})


@cases("norm_stabilizer")
def test_norm_stabilizer(case, backend):
    settings, x = case["settings"], tensors(case["inputs"]["x"])
    layers = Layers(settings["layers"], case["weights"]) if settings["layers"] else None
    cells = [*([layers.cell] if layers else []), nn.NormStabilizer(settings["beta"])]
    with nn.Tape() as tape:
        y, _ = nn.Recurrent(nn.MultiRNNCell(cells), backend)(x)
    ((y * tensors(case["grad_output"])).sum() + tape.penalty()).backward()
    check(case, output=y, grad_x=x.grad, grad_weights=layers.gradients() if layers else [])


@cases("reinforce")
def test_reinforce(case, backend):
    settings, inputs = case["settings"], tensors(case["inputs"])
    layers, head = (
        Layers(settings["layers"], case["weights"]["layers"]),
        tensors(case["weights"]["head"]),
    )
    sampler, link = {
        "normal": (nn.NormalSampler(settings.get("stdev", 1)), "head(h)"),
        "bernoulli": (nn.BernoulliSampler(), "sigmoid(head(h))"),
        "categorical": (nn.CategoricalSampler(), "softmax(head(h))"),
    }[settings["distribution"]]
    sampler.sample = lambda x: inputs["sampled_actions"].detach()
    seen = {}
    sampler.register_forward_pre_hook(lambda _, args: seen.update(p=args[0]))
    parts = {"rnn": nn.Recurrent(layers.cell, backend), "head": linear(head), "sample": sampler}
    model = nn.Graph("x", parts, {"h": "rnn(x)", "action": f"sample({link})"}, "action")
    rho = settings["backward_steps"]
    stream = nn.Stateful(model, rho)

    actions, distribution = stream(inputs["x"]), seen["p"]
    distribution.retain_grad()
    assert not actions.requires_grad
    stream.reinforce(inputs["reward"]).backward()
    check(
        case,
        distribution_input=distribution,
        grad_distribution_input=distribution.grad[-rho:],
        grad_x=inputs["x"].grad[-rho:],
        grad_weights={"layers": layers.gradients(), "head": gradients(head)},
        eval_output=stream.eval()(inputs["x"]),
    )


def test_every_kind_has_a_test():
    """sparse/test_reference.py takes the `index_linear` cases."""
    kinds = {case["kind"] for case in CASES.values()} - {"index_linear"}
    assert kinds and all(f"test_{kind}" in globals() for kind in kinds)
