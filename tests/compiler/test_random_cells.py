"""Seeded random cell graphs. `RNNLAB_RANDOM_CELLS` sets how many."""

import os
import random

import pytest
import torch
from agreement import assert_agrees, flags, random_state, sequence
from torch.utils._pytree import tree_leaves

from rnnlab import nn

UNARY = [
    "tanh({})",
    "sigmoid({})",
    "relu({})",
    "softplus({})",
    "softmax({})",
    "sin({})",
    "1 - {}",
    "0.7 * {}",
    "{0} - mean({0})",
    "{0} / (1 + abs({0}))",
    "{0} + detach({0})",
]
BINARY = ["{} + {}", "{} - {}", "tanh({}) * {}", "max({}, {})", "where({0} > {1}, {0}, 0.5 * {1})"]


class RandomCell:
    """Grows a graph node by node, from whatever values exist so far."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.sizes = self.random.sample([1, 2, 3, 7, 8, 16, 21], k=2)
        self.states = {f"s{i}": self.size() for i in range(self.random.randint(1, 3))}
        self.input_size = self.size()
        self.widths = {"x": self.input_size, **self.states}
        self.nodes, self.layers, self.unused = {}, {}, set()

    def size(self):
        return self.random.choice(self.sizes)

    def pick(self, *widths):
        names = [name for name, width in self.widths.items() if not widths or width in widths]
        name = self.random.choice(names[-4:] if self.random.random() < 0.5 else names)
        self.unused.discard(name)
        return name

    def add(self, text, *widths):
        names = [f"n{len(self.widths) + i}" for i in range(len(widths))]
        self.nodes[", ".join(names)] = text
        self.widths.update(zip(names, widths, strict=True))
        self.unused.add(names[0])
        return names[0]

    def layer(self, key, make):
        """A layer of this kind and shape; half the time one that is already in use."""
        name = key if self.random.random() < 0.5 else f"{key}_{len(self.layers)}"
        self.layers.setdefault(name, make())
        return name

    def project(self, names, width):
        depth = sum(self.widths[name] for name in names)
        linear = self.layer(f"linear{depth}x{width}", lambda: torch.nn.Linear(depth, width))
        return f"{linear}(concat({', '.join(names)}))"

    def grow(self):
        a = self.pick()
        width, size = self.widths[a], self.size()
        match self.random.choice(["unary", "binary", "binary", "linear", "split", "join", "layer"]):
            case "unary":
                self.add(self.random.choice(UNARY).format(a), width)
            case "binary":
                self.add(self.random.choice(BINARY).format(a, self.pick(width, 1)), width)
            case "linear":
                self.add(self.project([a, self.pick()], size), size)
            case "split":
                self.add(
                    f"split({self.project([a], width + size)}, [{width}, {size}])", width, size
                )
            case "join":
                b = self.pick()
                self.add(f"tanh(concat({a}, {b}))", width + self.widths[b])
            case "layer" if width > 2:
                self.add(
                    f"{self.layer(f'norm{width}', lambda: torch.nn.LayerNorm(width))}({a})", width
                )
            case "layer":
                self.add(f"{self.layer('drop', lambda: torch.nn.Dropout(0.3))}({a})", width)

    def build(self):
        for _ in range(self.random.randint(3, 9)):
            self.grow()
        after = {}
        for state, width in self.states.items():
            if (
                self.random.random() < 0.4
            ):  # Any value at all: a delay, a swap, or the state itself.
                after[state] = self.pick(width)
            else:
                after[state] = self.add(f"tanh({self.project([state, self.pick()], width)})", width)
        outputs = sorted({self.pick(), *self.unused})
        return nn.GraphCell(self.states, self.layers, self.nodes, after, outputs).double()


SEEDS = range(int(os.environ.get("RNNLAB_RANDOM_CELLS", "20")))


@pytest.mark.parametrize(
    "seed", [pytest.param(s, marks=pytest.mark.thorough if s >= 10 else ()) for s in SEEDS]
)
def test_random_cell_agrees(seed, kernels):
    torch.manual_seed(seed)
    maker = RandomCell(seed)
    cell = maker.build()
    steps, batch = maker.random.randint(1, 6), maker.random.choice([1, 2, 5, *maker.sizes])
    options = {k: v for k, v in flags(steps, batch).items() if maker.random.random() < 0.4}
    x, state = sequence(steps, batch, maker.input_size), random_state(cell, batch)
    frozen = [0, 0, 0, 0.5, 1][seed % 5]
    for tensor in [*tree_leaves((x, state)), *cell.parameters()]:
        if maker.random.random() < frozen:
            tensor.requires_grad_(False)
    assert_agrees(cell, x, state, runs="compiled", **options)
