"""Every class that a config can name with `type:`."""

import re
from collections.abc import Callable, Mapping
from pkgutil import resolve_name
from types import ModuleType
from typing import Any, Literal, get_args

import torch
from torch.optim import Optimizer, lr_scheduler

from rnnlab.registry.errors import UnknownTypeError, suggest

Kind = Literal["block", "data", "task", "optimizer", "scheduler"]
KINDS: tuple[Kind, ...] = get_args(Kind)


def _subclasses(module: ModuleType, base: type) -> dict[str, str]:
    """Entries for a module's public subclasses of `base`: StepLR as `step_lr`, AdamW as `adamw`."""
    word_start = re.compile(r"(?<=[a-z])(?=[A-Z].)|(?<=LR)(?=[A-Z])")
    return {
        word_start.sub("_", name).lower(): f"{module.__name__}:{name}"
        for name, member in vars(module).items()
        if isinstance(member, type) and base in member.__mro__[1:] and not name.startswith("_")
    }


# Strings, so that a class is imported only when it is used, and may live in a higher layer.
_BUILT_IN: dict[Kind, dict[str, str]] = {
    "block": {
        "rnn": "rnnlab.nn:RNNCell",
        "lstm": "rnnlab.nn:LSTMCell",
        "gru": "rnnlab.nn:GRUCell",
        "min_gru": "rnnlab.nn:MinGRUCell",
        "mufuru": "rnnlab.nn:MuFuRuCell",
        "slstm": "rnnlab.nn:SLSTMCell",
        "conv_lstm": "rnnlab.nn:ConvLSTMCell",
        "norm_stabilizer": "rnnlab.nn:NormStabilizer",
        "residual": "rnnlab.nn:Residual",
        "zoneout": "rnnlab.nn:Zoneout",
        "variational_dropout": "rnnlab.nn:VariationalDropout",
        "weight_dropout": "rnnlab.nn:WeightDropout",
        "graph_cell": "rnnlab.nn:GraphCell",
        "multi_rnn_cell": "rnnlab.nn:MultiRNNCell",
        "recurrent": "rnnlab.nn:Recurrent",
        "bidirectional": "rnnlab.nn:Bidirectional",
        "recurrent_decoder": "rnnlab.nn:RecurrentDecoder",
        "last_step": "rnnlab.nn:LastStep",
        "sequential": "rnnlab.nn:Sequential",
        "graph": "rnnlab.nn:Graph",
        "vecs_to_vecs": "rnnlab.nn:VecsToVecs",
        "crf": "rnnlab.nn:CRF",
        "pool": "rnnlab.nn:Pool",
        "patches": "rnnlab.nn:Patches",
        "normalized_sequential": "rnnlab.nn:NormalizedSequential",
        "encoder_decoder": "rnnlab.nn:EncoderDecoder",
        "attention": "rnnlab.nn:Attention",
        "glimpse_network": "rnnlab.nn:GlimpseNetwork",
        "glimpse_sensor": "rnnlab.nn:GlimpseSensor",
        "embedding": "rnnlab.registry.blocks:Embedding",
        "linear": "rnnlab.registry.blocks:Linear",
        "index_linear": "rnnlab.registry.blocks:IndexLinear",
        "layer_norm": "rnnlab.registry.blocks:LayerNorm",
        "rms_norm": "rnnlab.registry.blocks:RMSNorm",
        "dropout": "torch.nn:Dropout",
        "locked_dropout": "rnnlab.nn:LockedDropout",
        "normal_sampler": "rnnlab.nn:NormalSampler",
        "bernoulli_sampler": "rnnlab.nn:BernoulliSampler",
        "categorical_sampler": "rnnlab.nn:CategoricalSampler",
        "identity": "rnnlab.registry.blocks:Identity",
        "elu": "torch.nn:ELU",
        "gelu": "torch.nn:GELU",
        "leaky_relu": "torch.nn:LeakyReLU",
        "relu": "torch.nn:ReLU",
        "sigmoid": "torch.nn:Sigmoid",
        "silu": "torch.nn:SiLU",
        "softplus": "torch.nn:Softplus",
        "tanh": "torch.nn:Tanh",
        "softmax": "rnnlab.registry.blocks:Softmax",
        "log_softmax": "rnnlab.registry.blocks:LogSoftmax",
        "cross_entropy": "rnnlab.registry.blocks:CrossEntropy",
        "l1_loss": "torch.nn:L1Loss",
        "mse_loss": "torch.nn:MSELoss",
    },
    "data": {
        "text": "rnnlab.data.text:TextData",
        "sparse": "rnnlab.data.sparse:SparseData",
        "sentences": "rnnlab.data.sentences:SentenceData",
        "tagged": "rnnlab.data.tagged:TaggedData",
        "classification": "rnnlab.data.classification:ClassificationData",
        "forecasting": "rnnlab.data.forecasting:ForecastingData",
        "pairs": "rnnlab.data.pairs:PairData",
        "images": "rnnlab.data.images:ImageData",
        "adding": "rnnlab.data.memory_tests:AddingData",
        "copying": "rnnlab.data.memory_tests:CopyingData",
    },
    "task": {
        "language_model": "rnnlab.tasks.language_model:LanguageModel",
        "supervised": "rnnlab.tasks.supervised:Supervised",
        "tagging": "rnnlab.tasks.tagging:Tagging",
        "classification": "rnnlab.tasks.classification:Classification",
        "forecasting": "rnnlab.tasks.forecasting:Forecasting",
        "seq2seq": "rnnlab.tasks.seq2seq:Seq2Seq",
        "glimpse": "rnnlab.tasks.glimpse:Glimpse",
        "adding": "rnnlab.tasks.memory_tests:Adding",
        "copying": "rnnlab.tasks.memory_tests:Copying",
    },
    "optimizer": _subclasses(torch.optim, Optimizer)
    | {name.lower(): f"rnnlab.optim:{name}" for name in ("SGD", "Adagrad", "AdamW")},
    "scheduler": _subclasses(lr_scheduler, lr_scheduler.LRScheduler),
}
_registered: dict[tuple[Kind, str], type] = {}


def register[Class: type](name: str) -> Callable[[Class], Class]:
    """A class decorator that makes `type: name` build the class.

    It takes a `torch.nn.Module` (a cell, say), a task, a data module, an optimiser or a scheduler.
    It hides a built-in type of that name, so that a new built-in type never breaks a plugin.
    """
    if not isinstance(name, str):
        raise TypeError('register needs a name, as in @rnnlab.register("my_cell")')

    def add(cls: Class) -> Class:
        kind = _kind_of(cls)
        # A class may replace itself, as it does when a notebook cell runs twice.
        holder = _registered.get((kind, name), cls)
        if holder.__qualname__ != cls.__qualname__:
            raise ValueError(f"the name {name!r} is taken by {lookup(name, kind).__qualname__}")
        _registered[kind, name] = cls
        return cls

    return add


def names(kind: Kind = "block") -> list[str]:
    """The registered names of one kind: the built-in ones, then the user's."""
    own = (name for of_kind, name in _registered if of_kind == kind)
    return list(dict.fromkeys([*_BUILT_IN[kind], *own]))


def user_types(config: Any) -> set[str]:
    """The types named anywhere in `config` that stand for a user's class."""
    if not isinstance(config, Mapping):
        return set()
    own = {name for _, name in _registered if name == config.get("type")}
    return own.union(*map(user_types, config.values()))


def lookup(name: str, kind: Kind = "block") -> type:
    """The class registered as `name`. PyTorch's optimisers and schedulers also go by class name."""
    if (kind, name) in _registered:
        return _registered[kind, name]
    for known, target in _BUILT_IN[kind].items():
        if name == known or (kind in ("optimizer", "scheduler") and target.endswith(f":{name}")):
            return resolve_name(target)
    raise UnknownTypeError(f"unknown {kind} type {name!r}. {suggest(name, names(kind))}")


def _kind_of(cls: type) -> Kind:
    if hasattr(cls, "registry_kind"):  # tasks and data modules, whose bases live in higher layers
        return cls.registry_kind
    if issubclass(cls, torch.nn.Module):
        return "block"
    if issubclass(cls, Optimizer):
        return "optimizer"
    if issubclass(cls, lr_scheduler.LRScheduler):
        return "scheduler"
    raise TypeError(
        f"cannot register {cls.__qualname__}: it is no torch.nn.Module, rnnlab.tasks.Task, "
        "rnnlab.data.DataModule, optimiser or scheduler"
    )
