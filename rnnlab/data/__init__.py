"""Readers, vocabularies and batching, and the data modules that put them together."""

from rnnlab.data.base import DataModule, Split
from rnnlab.data.batches import ExampleBatches
from rnnlab.data.files import read_text
from rnnlab.data.labelled import Batch, LabelledData
from rnnlab.data.text import TextData
from rnnlab.data.vocabulary import Vocabulary
from rnnlab.data.windows import PADDING, Window, Windows

__all__ = [
    "PADDING",
    "Batch",
    "DataModule",
    "ExampleBatches",
    "LabelledData",
    "Split",
    "TextData",
    "Vocabulary",
    "Window",
    "Windows",
    "read_text",
]
