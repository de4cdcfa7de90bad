"""Trains a step of each cell on a stand-in for a card, and prints what was loaded, as JSON.

    builds.py CAPABILITY catalogue | benchmarked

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
from rnnlab.compiler.target import target_for
from rnnlab.nn import backend


def train(card, layer, width, dtype, ways):
    """The second pass, at another length and batch size, must find its kernels loaded."""
    os.environ["RNNLAB_GPU_WAYS"] = ways
    card.loaded.clear()
    layer, loaded = layer.to("meta"), []
    # Autocast does not know the meta device, so the target is told.
    backend.target_for = lambda *arguments: target_for(*arguments)._replace(narrow=dtype)
    for steps, batch in ((3, 16), (16, 1)):
        x = torch.empty(steps, batch, width, device="meta", requires_grad=True)
        flags = torch.empty(steps, batch, dtype=torch.bool, device="meta")
        card.launches.clear()
        y, _ = layer(x, reset=flags, lengths=[2] * batch)
        y.sum().backward()
        loaded.append(len(card.loaded))
    stages = layer.explain(x, reset=flags, mask=flags).stages
    return {
        "loops": [stage for stage in stages if stage.startswith("loop")],
        "kernels": list(card.loaded),
        "recompiled": loaded[1] - loaded[0],
        "launches": len(card.launches),
    }


def catalogue(card):
    """Stacks and wrappers hold the other cells, and so add no kind of kernel."""
    for cell in CELLS:
        (config,) = cell.values
        if not {"grid", "cell", "cells"} & set(config):
            for ways in ("all", "stepwise"):
                yield f"{cell.id} {ways}", train(card, build(config, torch.float32), 5, None, ways)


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
