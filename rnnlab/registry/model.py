"""Building a model from its config, with the sizes that the config leaves out.

A draft of the model is built with a guess for each missing `input_size`, and an example is pushed
through it. The first block that receives another width than it was built for ends that pass, and
the next draft knows better. Drafts hold the real classes, so any container, a user's included,
takes part without knowing it. The model itself is built last, exactly as if every size had been
written down.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils._pytree import tree_leaves

from rnnlab import nn
from rnnlab.registry.arguments import check_keys, construct, options, resolve_type
from rnnlab.registry.errors import ConfigError, blame

COMMON_KEYS = ("initialize", "regularize")
"""What any block takes beside its constructor's arguments."""

_STACK = ("type", "layers")
_GUESS = 240  # has many divisors, for constructors that split their input into heads or groups
_OWN_WIDTHS = ("hidden_size", "output_size")


@dataclass(frozen=True)
class Sizes:
    """What a task tells the builder about the two ends of its model."""

    example: tuple[Any, ...]
    """Arguments for one small call of the model."""
    num_indices: int | None = None
    """The `input_size` of a block that receives integers: the size of the vocabulary.

    Without it, each block gets one more than the largest integer that the example brings it.
    """
    output_size: int | None = None
    """The width of the model's output, and the `output_size` of a last block that gives none."""
    recast: Callable[[Mapping[str, Any]], dict[str, Any]] | None = None
    """From the layers of a plain stack, such as `model=gru`, to a model of the task's own kind."""


def is_block(value: Any) -> bool:
    """Whether a config value describes an object, as opposed to a plain value or named parts."""
    return isinstance(value, Mapping) and isinstance(value.get("type"), str)


def build_model(spec: Any, sizes: Sizes, path: str = "model") -> Module:
    """The module that `spec` describes. Only its own initialisation draws random numbers."""
    builder = _Builder(sizes)
    if sizes.recast is not None and _is_plain_stack(spec):
        spec = sizes.recast(spec["layers"]) | {k: v for k, v in spec.items() if k not in _STACK}
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        builder.infer_sizes(spec, path)
    return builder.build(spec, path, draft=False)


def _is_plain_stack(spec: Any) -> bool:
    """Whether it is a `sequential` from an `embedding`, through one `recurrent`, to a head."""
    layers = spec.get("layers") if is_block(spec) and spec["type"] == "sequential" else None
    if not isinstance(layers, Mapping) or not all(map(is_block, layers.values())):
        return False
    types = [layer["type"] for layer in layers.values()]
    return types[:1] == ["embedding"] and types.count("recurrent") == 1 and types[-1] != "recurrent"


def _apply_common_keys(module: Module, spec: Mapping[str, Any], path: str) -> None:
    rules, strengths = map(spec.get, COMMON_KEYS)
    if rules is not None:
        with blame(f"{path}.initialize"):
            nn.initialize(module, rules)
    if strengths is not None:
        if not isinstance(strengths, Mapping):
            raise ConfigError(f"{path}.regularize: expected a mapping such as {{l2: 0.0001}}")
        check_keys(strengths, ("l1", "l2"), f"{path}.regularize")
        with blame(f"{path}.regularize"):
            nn.regularize(module, **strengths)


class _EndOfPass(BaseException):
    """Ends a pass early. Not an `Exception`, so that no container catches and rewords it."""

    def __init__(self, error: ConfigError | None = None) -> None:
        self.error = error


class _Builder:
    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes
        self.widths: dict[str, int] = {}  # by config path: the input sizes seen to arrive
        self.guessed: set[str] = set()
        self.called: set[str] = set()  # in this pass
        self.head: str | None = None  # a block sized by the task that this pass has called

    def infer_sizes(self, spec: Any, path: str) -> None:
        while True:
            self.called, self.head = set(), None
            draft = self.build(spec, path, draft=True)
            nn.set_backend(draft, "eager")
            try:
                with blame(path):
                    output, _ = nn.run_layer(draft, *self.sizes.example)
                break
            except _EndOfPass as end:
                if end.error:
                    raise end.error from end.__cause__
        for unused in sorted(self.guessed - self.widths.keys()):
            raise ConfigError(f"{unused}: never called, so its input_size cannot be inferred")
        wanted = self.sizes.output_size
        if wanted and not (isinstance(output, Tensor) and output.shape[-1:] == (wanted,)):
            got = f"shape {list(output.shape)}" if isinstance(output, Tensor) else "several results"
            raise ConfigError(
                f"{path}: the task needs an output of size {wanted}, but the model gives {got}. "
                "End it with a `linear` that has no output_size."
            )

    def build(self, spec: Any, path: str, draft: bool) -> Module:
        cls = resolve_type(spec, "block", path)
        if cls is nn.Bidirectional and "forward_layer" in spec:  # a twin with weights of its own
            spec = {**spec, "backward_layer": spec.get("backward_layer") or spec["forward_layer"]}
        given = {
            key: self._build_argument(value, f"{path}.{key}", draft)
            for key, value in spec.items()
            if key not in ("type", *COMMON_KEYS)
        }
        missing = {name: p.default for name, p in options(cls).items() if name not in given}
        inferred = {}
        if missing.get("input_size") is not None:  # a default of None says that it needs none
            self.guessed.add(path)
            own_widths = (given[key] for key in _OWN_WIDTHS if isinstance(given.get(key), int))
            inferred["input_size"] = self.widths.get(path) or next(own_widths, _GUESS)
        if missing.get("output_size") is Parameter.empty and self.sizes.output_size:
            inferred["output_size"] = self.sizes.output_size
        module = construct(cls, given, path, **inferred)
        if draft:
            self._watch(module, path, given, inferred)
        else:
            _apply_common_keys(module, spec, path)
        return module

    def _build_argument(self, value: Any, path: str, draft: bool) -> Any:
        if is_block(value):
            return self.build(value, path, draft)
        if isinstance(value, Mapping) and any(map(is_block, value.values())):
            return {name: self.build(part, f"{path}.{name}", draft) for name, part in value.items()}
        if isinstance(value, list) and any(map(is_block, value)):
            raise ConfigError(f"{path}: parts need names; write a mapping instead of a list")
        return value

    def _watch(
        self, module: Module, path: str, given: dict[str, Any], inferred: dict[str, int]
    ) -> None:
        """Make a block of a draft report the width that it receives, and own its failures."""
        forward = module.forward
        input_size = (given | inferred).get("input_size")

        def watched(*args: Any, **kwargs: Any) -> Any:
            tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
            gets_indices = bool(tensors) and not tensors[0].is_floating_point()
            gets_rows = bool(args) and isinstance(args[0], nn.SparseRows)
            last_axis = tensors[0].shape[-1] if tensors and tensors[0].dim() else None
            width = self._num_indices(tensors[0]) if gets_indices else last_axis
            if path not in self.called:
                self.called.add(path)
                self._check_heads_come_last(path, given, inferred)
                if "input_size" in inferred and path not in self.widths and width:
                    self.widths[path] = width
                    if width != input_size:
                        raise _EndOfPass
            try:
                return forward(*args, **kwargs)
            except Exception as error:
                cause = str(error) or type(error).__name__
                if isinstance(module, nn.Cell) and len(args) + len(kwargs) == 1:
                    cause = "a cell runs one step; make it the `cell` of a `type: recurrent` block"
                elif gets_rows and not isinstance(module, nn.IndexLinear):
                    cause = "it gets sparse rows; put an `index_linear` before it"
                elif args and type(args[0]) is tuple:
                    cause = (
                        f"it gets {len(args[0])} inputs and takes one; "
                        "this task needs another kind of model, as in its experiment"
                    )
                elif input_size not in (None, width):
                    cause = f"size mismatch: its input_size is {input_size}, but it gets {width}"
                elif gets_indices and input_size and not gets_rows:
                    cause += " (it gets integers; does it need an `embedding` before it?)"
                if self.head not in (None, path):
                    cause += f" ({self.head} gives no output_size, so it got the task's)"
                raise _EndOfPass(ConfigError(f"{path}: {cause}")) from error

        module.forward = watched

    def _num_indices(self, indices: Tensor) -> int | None:
        return self.sizes.num_indices or (int(indices.max()) + 1 if indices.numel() else None)

    def _check_heads_come_last(
        self, path: str, given: dict[str, Any], inferred: dict[str, int]
    ) -> None:
        """An inner layer that forgot its `output_size` must not silently get the task's."""
        if "output_size" in inferred:
            self.head = self.head or path
        elif self.head and not path.startswith(f"{self.head}.") and given.keys() & _OWN_WIDTHS:
            message = "this key is required; the task supplies it only to the last layer"
            raise _EndOfPass(ConfigError(f"{self.head}.output_size: {message}"))
