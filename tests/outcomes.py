"""What a finished run leaves behind, less what depends on the clock. Read without rnnlab."""

import json
from pathlib import Path

import torch
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from torch.utils._pytree import keystr, tree_flatten_with_path


def curves(folder):
    """Every point as it lies in the files: TensorBoard's own reader would hide an overlap."""
    points = {}
    for file in sorted(Path(folder).glob("events.out.tfevents.*")):
        for event in LegacyEventFileLoader(str(file)).Load():
            for value in event.summary.value:
                number = 0.0 if value.tag.endswith("_per_second") else value.simple_value
                points.setdefault(value.tag, []).append((event.step, number))
    return points


def outcome(folder):
    found = {"metrics": json.loads(Path(folder, "metrics.json").read_text())}
    for file in sorted(Path(folder).glob("checkpoints/*")):
        checkpoint = torch.load(file, weights_only=True)
        keys = "global_step", "state_dict", "optimizer_states", "lr_schedulers", "scores"
        found[file.name] = {key: checkpoint[key] for key in keys}
    return found | {"curves": curves(folder)}


def leaves(tree):
    return {keystr(path): leaf for path, leaf in tree_flatten_with_path(tree)[0]}


def differences(folder, reference):
    """The names of whatever is not the same, bit for bit, in the two runs."""
    a, b = leaves(outcome(folder)), leaves(outcome(reference))

    def is_same(x, y):
        return torch.equal(x, y) if isinstance(x, torch.Tensor) else x == y

    return sorted(a.keys() ^ b.keys()) or [name for name in a if not is_same(a[name], b[name])]
