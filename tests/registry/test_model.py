import pytest
import torch
import yaml

import rnnlab
from rnnlab import nn
from rnnlab.registry import ConfigError, Sizes, build_model

TOKENS = Sizes((torch.full((3, 2), 10),), num_indices=11, output_size=11)
VECTORS = Sizes((torch.zeros(3, 2, 5),))


def build(text, sizes=VECTORS):
    return build_model(yaml.safe_load(text), sizes)


def test_inferred_sizes_give_the_very_model_that_written_ones_do():
    torch.manual_seed(0)
    model = build(
        """
        type: sequential
        layers:
          embed: {type: embedding, output_size: 4}
          drop: {type: dropout}
          rnn:
            type: recurrent
            cell:
              type: multi_rnn_cell
              cells:
                lower: {type: lstm, hidden_size: 6}
                upper:
                  type: graph_cell
                  state: {h: 7}
                  layers: {update: {type: linear, output_size: 7}}
                  nodes: {new: "tanh(update(concat(x, h)))"}
                  next: {h: new}
                  outputs: new
          head: {type: vecs_to_vecs, module: {type: linear}}
        """,
        TOKENS,
    )
    torch.manual_seed(0)
    parts = (
        torch.nn.Embedding(11, 4),
        nn.LSTMCell(4, 6),
        torch.nn.Linear(13, 7),
        torch.nn.Linear(7, 11),
    )
    expected = [parameter for part in parts for parameter in part.parameters()]
    torch.testing.assert_close(list(model.parameters()), expected, rtol=0, atol=0)
    assert model.layers["rnn"].backend == "auto"
    assert not any("forward" in vars(module) for module in model.modules())


def test_a_users_container_and_cell_are_sized_too():
    @rnnlab.register("doubled")
    class Doubled(torch.nn.Module):
        def __init__(self, inner: torch.nn.Linear):
            super().__init__()
            self.inner = inner
            self.gain = torch.nn.Parameter(torch.ones(inner.in_features))

        def forward(self, x):
            return self.inner.forward(torch.cat([x, x], -1))

    @rnnlab.register("square")
    class Square(nn.GRUCell):
        def __init__(self, scale=1.0, **kwargs):
            super().__init__(**kwargs)
            assert self.input_size == self.hidden_size

    model = build(
        """
        type: sequential
        layers:
          first: {type: doubled, inner: {type: linear, output_size: 9}}
          rnn: {type: recurrent, cell: {type: square, hidden_size: 9}}
        """
    )
    assert model.layers["first"].gain.shape == (10,)
    assert model.layers["rnn"].cell.input_size == 9
    with pytest.raises(ConfigError, match=r"hiden_size: unknown key\. Did you mean 'hidden_size'"):
        build("{type: recurrent, cell: {type: square, hiden_size: 5}}")


def test_a_graph_with_two_inputs_and_a_loss():
    sizes = Sizes((torch.zeros(2, 5), torch.zeros(2, 3)))
    model = build(
        """
        type: graph
        inputs: [a, b]
        layers:
          f: {type: linear, output_size: 3}
          norm: {type: layer_norm}
          loss: {type: mse_loss}
        nodes: {error: "loss(norm(f(concat(a, b))), b)"}
        outputs: error
        """,
        sizes,
    )
    assert model.layers["f"].in_features == 8
    assert model.layers["norm"].normalized_shape == (3,)


def test_a_part_that_is_never_called_cannot_be_sized():
    @rnnlab.register("idle")
    class Idle(torch.nn.Identity):
        def __init__(self, spare):
            super().__init__()

    with pytest.raises(ConfigError, match=r"model\.spare: never called"):
        build("{type: idle, spare: {type: linear, output_size: 2}}")


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ("[{type: relu}]", "layers: parts need names"),
        ("{a: {type: embedding, output_size: 4}, b: {typ: relu}}", "b: `type` is missing"),
        ("{a: {type: embedding, output_size: 0}}", "a.output_size: a size must be at least 1"),
        ("{a: {type: embedding, output_size: 4.5}}", "a.output_size: expected a whole number"),
        ("{a: {type: identity, size: 1}}", "a.size: unknown key"),
        ("{a: {type: dropout, p: 2}}", "a: dropout probability"),
        ("{a: {type: embedding, input_size: 5}}", "a: size mismatch: .* 5, but it gets 11"),
        ("{a: {type: linear}}", "a: .* need an `embedding`"),
        ("{a: {type: gru, hidden_size: 4}}", "a: a cell runs one step"),
        ("{a: {type: recurrent, cell: {type: relu}}}", "a.cell: expected .* a Cell, got a ReLU"),
        ("{a: {type: embedding, output_size: 4}}", "the task needs an output of size 11"),
        (
            "{a: {type: embedding}, b: {type: linear, output_size: 4}, c: {type: linear}}",
            "a.output_size: this key is required",
        ),
    ],
)
def test_an_error_names_the_config_path(layers, message):
    with pytest.raises(ConfigError, match=message) as caught:
        build(f"{{type: sequential, layers: {layers}}}", TOKENS)
    assert str(caught.value).startswith("model")


def test_a_shared_layer_cannot_take_two_widths():
    with pytest.raises(ConfigError, match=r"model\.layers\.f: size mismatch: .* 5, but it gets 3"):
        build(
            """
            type: graph
            layers: {f: {type: linear, output_size: 3}}
            nodes: {y: f(f(x))}
            outputs: y
            """
        )


def test_inputs_of_different_vocabularies_are_sized_by_the_example():
    table = {"type": "embedding", "output_size": 3}
    spec = {
        "type": "graph",
        "inputs": ["words", "tags"],
        "layers": {"a": table, "b": table},
        "nodes": {"y": "a(words) + b(tags)"},
        "outputs": "y",
    }
    model = build_model(spec, Sizes((torch.tensor([0, 49]), torch.tensor([6, 0]))))
    assert [layer.num_embeddings for layer in model.layers] == [50, 7]


def test_a_bidirectional_layer_mirrors_its_forward_layer_with_other_weights():
    layer = {"type": "recurrent", "cell": {"type": "gru", "hidden_size": 4}}
    spec, sizes = {"type": "bidirectional", "forward_layer": layer}, Sizes((torch.ones(3, 2, 5),))
    torch.manual_seed(0)
    written_out = build_model(spec | {"backward_layer": layer}, sizes)
    torch.manual_seed(0)
    model = build_model(spec, sizes)
    torch.testing.assert_close(model.state_dict(), written_out.state_dict(), rtol=0, atol=0)
    assert not model.forward_layer.cell.weight_hh.equal(model.backward_layer.cell.weight_hh)
