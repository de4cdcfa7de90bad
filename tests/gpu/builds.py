"""Trains a step of each cell on a stand-in for a card, and prints what was loaded, as JSON.

    builds.py CAPABILITY catalogue | sample | benchmarked

It runs apart from the tests, which have the interpreter switched on.
"""

import json
import os
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

import torch
from catalogue import CELLS, build
from stand_in import StandInCard

from rnnlab import nn
from rnnlab.compiler.target import TRITON_DEVICES, target_for
from rnnlab.nn import backend


def train(card, layer, width, dtype, ways, device="meta"):
    """The second pass, at another length and batch size, must find its kernels loaded."""
    os.environ["RNNLAB_GPU_WAYS"] = ways
    card.loaded.clear()
    layer, loaded = layer.to(device), []
    # Autocast does not know the meta device, so the target is told.
    backend.target_for = lambda *arguments: target_for(*arguments)._replace(narrow=dtype)
    for steps, batch in ((3, 16), (16, 1)):
        x = torch.zeros(steps, batch, width, device=device, requires_grad=True)
        flags = torch.zeros(steps, batch, dtype=torch.bool, device=device)
        card.launches.clear()
        y, _ = layer(x, reset=flags, lengths=[2] * batch)
        y.sum().backward()
        loaded.append(len(card.loaded))
    stages = layer.explain(x, reset=flags, mask=flags).stages
    launches = len(card.launches)
    if width == 5:  # The catalogue's inference kernels too.
        with torch.no_grad():
            layer(x)
    return {
        "loops": [stage for stage in stages if stage.startswith("loop")],
        "kernels": list(card.loaded),
        "recompiled": loaded[1] - loaded[0],
        "launches": launches,
    }


def catalogue(card, is_chosen=lambda cell, way: True):
    """A wrapper's masks need a generator, which the meta device lacks."""
    TRITON_DEVICES.add("cpu")
    for i, cell in enumerate(CELLS):
        (config,) = cell.values
        for j, ways in enumerate(("all", "stepwise")):
            if "grid" not in config and is_chosen(i, j):
                layer, device = build(config, torch.float32), "cpu" if "cell" in config else "meta"
                yield f"{cell.id} {ways}", train(card, layer, 5, None, ways, device)


def sample(card):
    """Between them, the two cards build each cell in one way."""
    return catalogue(card, lambda cell, way: cell % 4 == 2 * way + (card.capability == 90))


def benchmarked(card):
    cells = {
        "layer_norm 64": (nn.LSTMCell(64, 64, layer_norm=True), None),
        "slstm 64": (nn.Zoneout(nn.SLSTMCell(64, 64)), torch.bfloat16),
        "gru 256": (nn.GRUCell(256, 256, reset_before=True), torch.float16),
        "layer_norm 1024": (nn.LSTMCell(1024, 1024, layer_norm=True), torch.bfloat16),
        "min_gru 1024": (nn.MinGRUCell(1024, 1024), torch.bfloat16),
        "spilling 128": (nn.LSTMCell(128, 128, layer_norm=True, projection_size=64), None),
    }
    for name, (cell, dtype) in cells.items():
        yield name, train(card, nn.Recurrent(cell, "compiled"), int(name.split()[1]), dtype, "all")


if __name__ == "__main__":
    print(json.dumps(dict(globals()[sys.argv[2]](StandInCard(int(sys.argv[1]))))))
