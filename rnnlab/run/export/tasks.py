"""Each task's inputs and outputs by name, and how to get from a user's data to them and back."""

from collections.abc import Sequence
from dataclasses import replace
from functools import singledispatch
from typing import Any

import torch
from torch import Tensor

from rnnlab.data.sentences import SentenceData
from rnnlab.nn.pooling import Pool
from rnnlab.run.export.forms import Export, layer_run, sequence_forms
from rnnlab.run.export.inputs import ROWS, SEQUENCE, Input, Sparse, describe, padding
from rnnlab.run.export.layers import layer_forms
from rnnlab.run.export.seq2seq import seq2seq_forms
from rnnlab.tasks import Task
from rnnlab.tasks.classification import Classification
from rnnlab.tasks.forecasting import Forecasting
from rnnlab.tasks.glimpse import Glimpse
from rnnlab.tasks.language_model import LanguageModel
from rnnlab.tasks.memory_tests import Adding, Copying
from rnnlab.tasks.seq2seq import Seq2Seq
from rnnlab.tasks.supervised import Supervised
from rnnlab.tasks.tagging import Tagging

Usage = list[str]
"""Sentences for the JSON file, in which `data` is the data module's `state_dict`."""

_UNITS = {"char": "characters", "word": "words at white space"}
_LOWERED = {False: "", True: ", in lower case,"}
_NGRAMS = (
    "The features of a word are <word> and its shorter pieces of {} to {} characters. A key is the "
    "CRC-32 of a feature's UTF-8, modulo {}. Each of a word's n values is 1/sqrt(n)."
)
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
    tokens = Input("tokens", task.sizes(data).example[0], SEQUENCE, "Indices into data.tokens.")
    return _forms(task, [tokens]), [
        f"Normalise the text to NFC, and split it into {_UNITS[data.level]}.",
        "A line end is a token, and one comes first. A token that is not listed has the index 0.",
        "softmax(logits) at a step gives the probabilities of the token after it.",
    ]


@task_forms.register
def _supervised(task: Supervised, data: Any) -> tuple[Export, Usage]:
    kind = data.targets.kind
    output = "output" if kind == "regression" else "logits"
    if not isinstance(data, SentenceData):
        forms = _forms(task, [Sparse("", data.example(), ROWS)], output)
        return forms, [*_sparse_usage(data), _TARGETS[kind]]
    inputs = [Sparse("", data.example(), SEQUENCE, "A row is a word."), padding()]
    return _with_mean(_forms(task, inputs, output), output), [
        f"Normalise the text{_LOWERED[data.lowercase]} to NFC; split it into {_UNITS['word']}.",
        _NGRAMS.format(data.min_ngram, data.max_ngram, data.num_keys),
        f"A sentence is judged by mean_{output}, the mean of {output} over its words.",
        _TARGETS[kind],
    ]


@task_forms.register
def _classification(task: Classification, data: Any) -> tuple[Export, Usage]:
    example = torch.full((1, 1), len(data.vocabulary) - 1)
    inputs = [Input("tokens", example, SEQUENCE, "Indices into data.vocabulary.tokens."), padding()]
    kept = f", of which the first {data.max_length} count" if data.max_length else ""
    return _with_mean(_forms(task, inputs), "logits"), [
        f"Normalise the text{_LOWERED[data.lowercase]} to NFC, and replace U+2019 by '.",
        f"Its tokens are the matches of data.token_pattern, as Python's re reads it{kept}.",
        "A token that is not listed has the index 0.",
        "softmax(logits), or that of mean_logits if there is such an output, gives the "
        "probabilities of data.labels.",
    ]


@task_forms.register
def _tagging(task: Tagging, data: Any) -> tuple[Export, Usage]:
    about = {
        "words": "Indices into data.words: of the word, or else of its lower case, or else 0.",
        "ngrams": "A row is a word's features.",
        "columns": "A row is a token's further columns.",
    }
    inputs = []
    for name, example in zip(data.inputs, task.sizes(data).example, strict=True):
        if name != "words":
            example.keys[0] = 0  # so that the check draws from the whole table
        inputs.append(describe(name, example, SEQUENCE, about[name]))
    ngrams = data.ngrams
    usage = {
        "ngrams": _NGRAMS.format(ngrams.min_ngram, ngrams.max_ngram, ngrams.num_keys)
        + " Take the word in lower case, and add one feature: a space and its shape, in which each "
        "run of capitals is X, of other letters x, of digits 0, and of another character that one.",
        "columns": "The key of a column's value is 1 plus its place in the lists of data.values, "
        "laid end to end. It has the value 1. Leave out one that is not listed.",
    }
    return _forms(task, [*inputs, padding()]), [
        "Normalise each word to NFC.",
        *(usage[name] for name in data.inputs if name in usage),
        "The largest of a token's logits names its label in data.labels.",
    ]


@task_forms.register
def _forecasting(task: Forecasting, data: Any) -> tuple[Export, Usage]:
    past = Input("past", _example(task, data), SEQUENCE, "A row is one series, oldest value first.")
    return _forms(task, [past], "forecast"), [
        "Give the last data.lookback values of a series as (value - mean) / deviation, with its "
        "entry in data.scalers.",
        "The next data.horizon values are forecast * deviation + mean. Where forecast has a time "
        "axis, its last step counts.",
    ]


@task_forms.register
def _seq2seq(task: Seq2Seq, data: Any) -> tuple[Export, Usage]:
    return seq2seq_forms(task.model, *task.sizes(data).example), [
        f"Normalise the source to NFC, and split it into {_UNITS[data.source_level]}.",
        "Put the index 1 first. A token that is not listed has the index 0.",
        "Run the encoder, and then the step from the token 1, feeding it each token that you "
        "choose from its logits. Never choose 0; 1 ends the output.",
    ]


@task_forms.register
def _glimpse(task: Glimpse, data: Any) -> tuple[Export, Usage]:
    images = Input("images", _example(task, data), ROWS, "Channels, height and width.")
    return _forms(task, [images]), [
        "Give each pixel as (value - data.low) / (data.high - data.low).",
        "softmax(logits) gives the probabilities of data.classes.",
    ]


@task_forms.register
def _adding(task: Adding, data: Any) -> tuple[Export, Usage]:
    steps = Input("input", _example(task, data), SEQUENCE, "A value, and 1 if it is marked or 0.")
    return _forms(task, [steps], "sum"), ["Where sum has a time axis, its last step counts."]


@task_forms.register
def _copying(task: Copying, data: Any) -> tuple[Export, Usage]:
    about = "0 is a blank, 1 to data.symbols are the items, and the index after those is the cue."
    tokens = Input("tokens", _example(task, data), SEQUENCE, about)
    return _forms(task, [tokens]), ["The logits of the last steps name the items, in their order."]


def _example(task: Task, data: Any) -> Tensor:
    example = task.sizes(data).example[0]
    return example.to(task.dtype) if example.is_floating_point() else example


def _forms(task: Task, inputs: Sequence[Input], output: str = "logits") -> Export:
    return sequence_forms(task.model, inputs, layer_run(task.model, inputs, output))


def _with_mean(export: Export, name: str) -> Export:
    """If the model gives an output at every step, also their mean over a row's real steps."""
    whole = export.forms[""]

    def run(values: Sequence[Any]) -> dict[str, Tensor]:
        outputs = whole.run(values)
        if (steps := outputs[name]).dim() == 2:
            return outputs
        return {name: steps, f"mean_{name}": Pool("mean")(steps, mask=values[-1])[0]} | outputs

    return replace(export, forms=export.forms | {"": replace(whole, run=run)})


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
