"""The LightningModules: the loss, scores and predictions of each kind of job."""

from rnnlab.tasks.base import Inputs, Task
from rnnlab.tasks.language_model import LanguageModel
from rnnlab.tasks.optimization import Optimization
from rnnlab.tasks.scored import ScoredTask
from rnnlab.tasks.supervised import Supervised

__all__ = ["Inputs", "LanguageModel", "Optimization", "ScoredTask", "Supervised", "Task"]
