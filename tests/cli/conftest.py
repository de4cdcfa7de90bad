import json
import shlex
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rnnlab.cli import main
from rnnlab.registry import catalogue

TEXT = "the cat sat on the mat\nand the dog ate the hat\n" * 12

TINY = """\
defaults: [rnnlab, {data: text}, {task: language_model}, _self_]
backend: eager
data: {train: text.txt, batch_size: 4, unroll: 8}
task: {length: 6}
model:
  type: sequential
  layers:
    embed: {type: embedding, output_size: 6}
    rnn: {type: recurrent, cell: {type: gru, hidden_size: 12}}
    head: {type: linear}
trainer: {max_steps: 4, accelerator: cpu}
"""


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


class Run:
    """A run's folder, read without rnnlab."""

    def __init__(self, folder, outcome=None):
        self.folder = Path(folder).absolute()
        self.outcome = outcome

    def json(self, name="metrics"):
        return json.loads((self.folder / f"{name}.json").read_text())

    def checkpoint(self, name):
        return torch.load(self.folder / "checkpoints" / f"{name}.ckpt", weights_only=True)

    def events(self):
        return EventAccumulator(str(self.folder), {"scalars": 0, "tensors": 0}).Reload()

    def curve(self, tag):
        return {event.step: event.value for event in self.events().Scalars(tag)}


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    """A working folder with a text and a tiny experiment, and a registry that forgets plugins."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(catalogue, "_registered", {})
    Path("text.txt").write_text(TEXT)
    Path("tiny.yaml").write_text(TINY)


@pytest.fixture
def cli(capsys):
    def call(line):
        capsys.readouterr()
        return Outcome(main(shlex.split(line)), *capsys.readouterr())

    return call


@pytest.fixture
def train(cli):
    def call(overrides="", folder="run", status=0):
        outcome = cli(f"train tiny.yaml {shlex.quote(f'hydra.run.dir={folder}')} {overrides}")
        assert outcome.status == status, outcome.err
        return Run(folder, outcome)

    return call
