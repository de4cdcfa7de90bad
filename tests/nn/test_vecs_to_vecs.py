import pytest
import torch
from torch.testing import assert_close

from rnnlab import nn

STEPS = torch.arange(24.0).view(4, 3, 2)
INPUTS = {
    "list": list(STEPS),
    "nbf": STEPS,
    "nbf strided": STEPS.transpose(0, 1).contiguous().transpose(0, 1),
    "nbf flat": STEPS.flatten(1),
    "bnf": STEPS.transpose(0, 1).contiguous(),
    "bnf strided": STEPS.transpose(0, 1),
    "bnf flat": STEPS.transpose(0, 1).flatten(1),
}


@pytest.mark.parametrize("given", INPUTS)
@pytest.mark.parametrize("wanted", ["list", "nbf", "bnf"])
def test_every_layout_in_one_call(given, wanted):
    module, calls = torch.nn.Linear(2, 5), []
    expected = torch.stack([module(step) for step in STEPS])
    module.register_forward_hook(lambda _, inputs, __: calls.append(inputs[0]))
    y = nn.VecsToVecs(module, given.split()[0], wanted, input_size=2)(INPUTS[given])

    assert [rows.shape for rows in calls] == [(12, 2)]
    assert given == "list" or calls[0].data_ptr() == INPUTS[given].data_ptr()
    assert all(part.is_contiguous() for part in (y if wanted == "list" else [y]))
    assert_close(
        y, {"list": list(expected), "nbf": expected, "bnf": expected.transpose(0, 1)}[wanted]
    )


@pytest.mark.parametrize("layout", ["nbf", "bnf"])
def test_nothing_is_copied_while_the_layout_stays(layout):
    y = nn.VecsToVecs(torch.nn.Identity(), layout, layout)(INPUTS[layout])
    assert y.data_ptr() == INPUTS[layout].data_ptr()


def test_tokens_images_and_several_inputs_and_results():
    embed, tokens = torch.nn.Embedding(7, 2), torch.randint(7, (4, 3))
    assert_close(nn.VecsToVecs(embed)(tokens), embed(tokens))
    convolve, images = torch.nn.Conv2d(1, 2, 3), torch.randn(4, 3, 1, 5, 5)
    assert_close(nn.VecsToVecs(convolve)(images), torch.stack([convolve(step) for step in images]))
    graph = nn.Graph(["a", "b"], nodes={"s": "a + b", "d": "a - b"}, outputs=["s", "d"])
    assert_close(nn.VecsToVecs(graph)(INPUTS["nbf strided"], 2 * STEPS), (3 * STEPS, -STEPS))


@pytest.mark.parametrize(
    ("options", "x", "message"),
    [
        ({}, STEPS.flatten(1), "needs input_size"),
        ({"input_size": 4}, STEPS.flatten(1), "width 6 does not divide"),
        ({"input_format": "list"}, [STEPS[0], STEPS[1, :2]], "one shape"),
        ({"input_format": "list"}, [], "one or more steps"),
        ({"input_format": "list"}, STEPS, "is a tensor"),
        ({"output_format": "table"}, STEPS, "nbf, bnf, list; got 'table'"),
        ({"module": torch.nn.Flatten(0)}, STEPS, "a row for each"),
    ],
)
def test_bad_input_is_named(options, x, message):
    with pytest.raises((ValueError, TypeError), match=message):
        nn.VecsToVecs(**{"module": torch.nn.Identity(), **options})(x)
