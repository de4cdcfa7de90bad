"""Starting a run in this process, and stepping in while it trains."""

import shutil

from pytorch_lightning import Callback

from rnnlab.run.compose import Experiment
from rnnlab.run.train import train


class Copies(Callback):
    """Copies the folder at the given calls of a hook, counted from 0."""

    def __init__(self, **moments):
        self.folders, self._moments, self._calls = [], moments, dict.fromkeys(moments, 0)
        for hook in moments:
            setattr(self, hook, lambda *_, hook=hook: self._copy(hook))

    def _copy(self, hook):
        if self._calls[hook] in self._moments[hook]:
            self.folders.append(shutil.copytree("run", f"{hook}-{self._calls[hook]}"))
        self._calls[hook] += 1


class At(Callback):
    def __init__(self, step, action):
        self._step, self._action = step, action

    def on_before_optimizer_step(self, trainer, *_):
        if trainer.global_step == self._step:
            self._action()


def start(line, folder="run", *callbacks):
    name, *words = line.split()
    experiment = Experiment(name, [*words, f"hydra.run.dir={folder}"])
    return train(experiment.config(), experiment.destination("run.dir"), callbacks)
