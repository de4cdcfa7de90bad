"""Exported files, used as their JSON says and with nothing of rnnlab."""

import json
import os

import numpy as np
import onnxruntime
import pytest

whole_catalogue = pytest.mark.skipif(
    not os.environ.get("RNNLAB_EXPORT_ALL"), reason="set RNNLAB_EXPORT_ALL=1 to export everything"
)


class OnnxFile:
    def __init__(self, path):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 2, 4
        self.session = onnxruntime.InferenceSession(path, options)
        text = path.with_name(path.name.partition(".")[0] + ".json").read_text()
        self.notes = json.loads(text, parse_constant=lambda word: 1 / 0)
        self.description = self.notes["files"][path.name]

    def __call__(self, **inputs):
        names = list(self.description["outputs"])
        feeds = {name: np.asarray(value) for name, value in inputs.items()}
        return dict(zip(names, self.session.run(names, feeds), strict=True))

    def through(self, batch, steps):
        """The outputs of a step form over all `steps`, stacked, and its last state."""
        state = {
            name: np.full([batch, *port["shape"][1:]], np.array(port["initial"], port["dtype"]))
            for name, port in self.description["inputs"].items()
            if "initial" in port
        }
        outputs = []
        for inputs in steps:
            outputs.append(self(**inputs, **state))
            state = {name: outputs[-1].pop(f"next_{name}") for name in state}
        return {name: np.stack([step[name] for step in outputs]) for name in outputs[0]}, state
