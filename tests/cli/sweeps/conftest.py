import json
import subprocess
import sys
import time
from pathlib import Path

import pytest

# Trials run in other processes, so their faults and what they do go through a plugin and files.
SCRIPTED = """\
import errno, json, os, signal, time
from pathlib import Path

import torch

import rnnlab
from rnnlab.tasks import LanguageModel


@rnnlab.register("scripted")
class Scripted(LanguageModel):
    def __init__(self, model, data, act: str | int = "", **options):
        super().__init__(model, data, **options)
        self.act = str(act)

    def on_train_batch_start(self, batch, index):
        entry = {"act": self.act, "step": self.global_step, "pid": os.getpid()}
        entry["threads"] = torch.get_num_threads()
        with open("journal", "a") as journal:
            journal.write(json.dumps(entry) + "\\n")
        if self.global_step == 2 and not Path("mended").exists():
            if self.act == "raise":
                raise ZeroDivisionError("a fault in the user's code")
            if self.act == "fill":
                raise OSError(errno.ENOSPC, "No space left on device")
            if self.act == "exit":
                raise SystemExit(0)
            if self.act == "diverge":
                next(self.parameters()).data.fill_(float("nan"))
            if self.act in ("SIGKILL", "SIGTERM", "SIGUSR2"):
                signal.raise_signal(getattr(signal, self.act))
            if self.act.startswith("stall"):
                Path(self.act).touch()
                while not Path("released").exists():
                    time.sleep(0.02)
        return super().on_train_batch_start(batch, index)
"""


@pytest.fixture(autouse=True)
def scripted(workspace):
    Path("scripted.py").write_text(SCRIPTED)
    Path("scripted.yaml").write_text(
        "defaults: [tiny, _self_]\nplugins: [scripted.py]\ntask: {type: scripted, length: 0}\n"
        "checkpoint: {every_seconds: 0}\nhydra: {sweep: {dir: sweep}}\n"
    )


@pytest.fixture
def trials():
    return lambda folder="sweep": json.loads(Path(folder, "sweep.json").read_text())


@pytest.fixture
def journal():
    """Each training step that any trial has begun."""
    return lambda: [json.loads(line) for line in Path("journal").read_text().splitlines()]


@pytest.fixture
def until():
    def wait(condition):
        deadline = time.monotonic() + 300
        while not condition():
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.02)

    return wait


@pytest.fixture
def background():
    started = []

    def start(line):
        started.append(subprocess.Popen([sys.executable, "-m", "rnnlab", *line.split()]))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()
