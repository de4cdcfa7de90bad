"""The LightningModules: the loss, scores and predictions of each kind of job."""

from rnnlab.tasks.base import Task
from rnnlab.tasks.language_model import LanguageModel
from rnnlab.tasks.optimization import Optimization

__all__ = ["LanguageModel", "Optimization", "Task"]
