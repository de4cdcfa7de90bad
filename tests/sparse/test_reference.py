"""The cases computed by Torch7's IndexLinear. Its matrices are `[out, in]`."""

import json
import os
from pathlib import Path

import pytest
import torch

from rnnlab import nn, optim

FOLDER = Path(os.environ.get("RNNLAB_REFERENCE_DIR") or Path(__file__).parents[1] / "reference")
CASES = {path.stem: json.loads(path.read_text()) for path in sorted(FOLDER.glob("index_linear_*"))}


def tensor(numbers):
    return torch.tensor(numbers, dtype=torch.float64)


def arguments(step, input_format):
    """The layer's arguments as Torch7 was given them, and the values among them as one leaf."""
    sizes = [len(row) for row in step["keys"]]
    keys = torch.tensor([key for row in step["keys"] for key in row])
    values = tensor([value for row in step["values"] for value in row]).requires_grad_()
    forms = {
        "flat": (keys, values, torch.tensor(sizes)),
        "rows": (list(keys.split(sizes)), list(values.split(sizes))),
        "single": (keys, values),
    }
    return forms[input_format], nn.SparseRows(keys, values, torch.tensor(sizes))


def replay(case):
    """Yields each step, with what the layer has then under the names of `expected`."""
    settings, weights = case["settings"], case["weights"]
    layer = nn.IndexLinear(
        settings["in_features"],
        settings["out_features"],
        settings["key_offset"],
        settings["normalize"],
        weight=tensor(weights["weight"]).T.contiguous(),
        bias=tensor(weights["bias"]),
    )
    optimizer = optim.SGD(layer.parameters())
    found = {"weight": layer.weight.T, "bias": layer.bias}
    if settings["normalize"]:
        layer.shift.data.copy_(tensor(weights["feature_shift"]))
        found |= {"feature_shift": layer.shift, "running_max": layer.running_max}
    for step in case["steps"]:
        if step["op"] == "forward":
            inputs, rows = arguments(step, settings["input_format"])
            output = layer.train(step["mode"] == "train")(*inputs)
            found["output"] = output = output.view(-1, layer.output_size)
        if step["op"] in ("zero_grad", "backward_and_update"):
            optimizer.zero_grad()
        if step["op"] in ("backward", "backward_and_update"):
            output.backward(tensor(step["grad_output"]) * step.get("scale", 1))
            found |= {"grad_weight": layer.weight.grad.to_dense().T, "grad_bias": layer.bias.grad}
            found["grad_values"], found["rows"] = rows.values.grad / step.get("scale", 1), rows
        if step["op"] in ("update", "backward_and_update"):
            rate = step["learning_rate"]  # Torch7 does not scale its decay by the rate.
            optimizer.param_groups[0].update(lr=rate, weight_decay=settings["weight_decay"] / rate)
            optimizer.step()
        if step["op"] == "backward_and_update":
            optimizer.zero_grad()
        yield step, found | {"weight": layer.weight.detach().T}


def replay_densely(case):
    """The same for a normalising layer, from the equations, on the whole batch at once."""
    weights = {name: tensor(value).requires_grad_() for name, value in case["weights"].items()}
    weight, bias, shift = weights["weight"], weights["bias"], weights["feature_shift"]
    largest, found = torch.zeros_like(shift), {}
    for step in case["steps"]:
        if step["op"] == "forward":
            rows = [
                (torch.tensor(k), tensor(v))
                for k, v in zip(step["keys"], step["values"], strict=True)
            ]
            for keys, values in rows if step["mode"] == "train" else ():
                largest = largest.scatter_reduce(0, keys, values.abs(), "amax")
            units = [(v / largest[k]).nan_to_num(0).clamp(-1, 1) + shift[k] for k, v in rows]
            output = torch.stack(
                [bias + weight[:, k] @ u for (k, _), u in zip(rows, units, strict=True)]
            )
            found = {"output": output, "running_max": largest}
        if step["op"] in ("zero_grad", "backward_and_update"):
            weight.grad = bias.grad = shift.grad = None
        if step["op"] in ("backward", "backward_and_update"):
            output.backward(tensor(step["grad_output"]) * step.get("scale", 1))
            found = {"grad_weight": weight.grad, "grad_bias": bias.grad}
        if step["op"] in ("update", "backward_and_update"):
            for parameter in weights.values():
                parameter.data -= step["learning_rate"] * parameter.grad
            found = weights
        if step["op"] == "backward_and_update":
            weight.grad = bias.grad = shift.grad = None
        yield {} if step["op"] == "zero_grad" else found


def names(order_dependent):
    return [n for n, c in CASES.items() if c["settings"]["order_dependent"] == order_dependent]


def test_the_reference_cases_are_there():
    assert names(order_dependent=False)
    assert names(order_dependent=True)


@pytest.mark.parametrize("name", names(order_dependent=False))
def test_reference_case(name, device):
    for step, found in replay(CASES[name]):
        expected = {key: tensor(value) for key, value in step.get("expected", {}).items()}
        if "grad_input_dense" in expected:
            rows = found["rows"]
            columns = rows.keys + CASES[name]["settings"]["key_offset"]
            owners = torch.repeat_interleave(rows.sizes)
            expected["grad_values"] = expected.pop("grad_input_dense")[owners, columns]
        torch.testing.assert_close(
            {key: found[key] for key in expected}, expected, atol=1e-10, rtol=0
        )


@pytest.mark.parametrize("name", names(order_dependent=True))
def test_order_dependent_reference_case_follows_the_whole_batch(name, device):
    for (_, found), expected in zip(replay(CASES[name]), replay_densely(CASES[name]), strict=True):
        torch.testing.assert_close(
            {key: found[key] for key in expected}, expected, atol=1e-10, rtol=0
        )
