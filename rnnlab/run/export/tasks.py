"""Each task's inputs and outputs by name, and how to get from a user's data to them and back."""

from functools import singledispatch
from typing import Any

from torch import Tensor

from rnnlab.data.sentences import SentenceData
from rnnlab.run.export.forms import Export, Form, layer_run, sequence_forms
from rnnlab.run.export.inputs import ROWS, SEQUENCE, Input, Sparse, padding
from rnnlab.run.export.layers import layer_forms
from rnnlab.tasks import Task
from rnnlab.tasks.language_model import LanguageModel
from rnnlab.tasks.supervised import Supervised

Usage = list[str]
"""Sentences for the JSON file, in which `data` is the data module's `state_dict`."""

_TARGETS = {
    "binary": "sigmoid(logits) is the probability of data.targets.spellings[1], against [0].",
    "multiclass": "softmax(logits) gives the probabilities of data.targets.spellings.",
    "multilabel": "sigmoid(logits) gives the probability of each of data.targets.spellings.",
    "regression": "The prediction is output * data.targets.deviation + data.targets.mean.",
}


@singledispatch
def task_forms(task: Task, data: Any) -> tuple[Export, Usage]:
    """A user's own task: its model, on inputs like the example that sized it."""
    return layer_forms(task.model, task.sizes(data).example, masked=False), []


@task_forms.register
def _language_model(task: LanguageModel, data: Any) -> tuple[Export, Usage]:
    inputs = [Input("tokens", *task.sizes(data).example, SEQUENCE, "Indices into data.tokens.")]
    unit = "characters" if data.level == "char" else "words at white space"
    return sequence_forms(task.model, inputs, layer_run(task.model, inputs, "logits")), [
        f"Normalise the text to NFC and split it into {unit}; a line end is a token too.",
        "Put a line end first. A token that is not in data.tokens has the index 0.",
        "softmax(logits) at a step gives the probabilities of the token after it.",
    ]


@task_forms.register
def _supervised(task: Supervised, data: Any) -> tuple[Export, Usage]:
    model, kind, example = task.model, data.targets.kind, data.example()
    output = "output" if kind == "regression" else "logits"
    if not isinstance(data, SentenceData):
        inputs: list[Input] = [Sparse("", example, ROWS)]
        forms = sequence_forms(model, inputs, layer_run(model, inputs, output))
        return forms, [*_sparse_usage(data), _TARGETS[kind]]

    inputs = [Sparse("", example, SEQUENCE, "A row is a word."), padding()]
    forms = sequence_forms(model, inputs, layer_run(model, inputs, output))
    whole = forms.forms[""]

    def with_mean(values: Any) -> dict[str, Tensor]:
        outputs, mask = whole.run(values), values[-1][..., None]
        steps = outputs.pop(output)
        return {
            output: steps,
            f"mean_{output}": steps.where(mask, 0).sum(0) / mask.sum(0),
        } | outputs

    forms.forms[""] = Form(model, inputs, with_mean, whole.about)
    return forms, [
        f"{'Lower-case the text, n' if data.lowercase else 'N'}ormalise it to NFC, and split it "
        "into words at white space. Mark each as <word>.",
        f"A word's features are that whole and its shorter pieces of {data.min_ngram} to "
        f"{data.max_ngram} characters. A key is the CRC-32 of a feature's UTF-8, modulo "
        "data.num_keys, and each of a word's n values is 1/sqrt(n).",
        f"A sentence is judged by mean_{output}, the mean of {output} over its words.",
        _TARGETS[kind],
    ]


def _sparse_usage(data: Any) -> Usage:
    if data.format == "vw":
        keys = f"Keys are those that Vowpal Wabbit gives the features with -b {data.hash_bits}."
    elif data.hash_bits:
        keys = (
            "A key k of the file becomes f(f(k >> 32) ^ (k & 0xFFFFFFFF)) modulo data.num_keys, "
            "where f is MurmurHash3's fmix32."
        )
    else:
        keys = "Keys are those of the file. Leave out any that is data.num_keys or more."
    return [keys, *(["Multiply each value by data.scales[key]."] * (data.scales is not None))]
