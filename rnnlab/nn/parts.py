"""What every container shares: named parts, and one way to call them."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from torch import nn

from rnnlab.nn.cells.base import State
from rnnlab.nn.scope import scoped

Modules = Mapping[str, nn.Module] | Iterable[nn.Module]


class Parts(nn.Module):
    """Submodules by name or position. Unlike in `ModuleDict`, `update` or `values` is a name."""

    def __init__(self, modules: Modules) -> None:
        super().__init__()
        if isinstance(modules, Parts):
            modules = dict(modules.named())
        named = modules.items() if isinstance(modules, Mapping | nn.ModuleDict) else None
        for name, module in named or ((str(i), m) for i, m in enumerate(modules)):
            self[name] = module  # type: ignore[assignment]

    def __setitem__(self, name: str, module: nn.Module) -> None:
        if not isinstance(name, str) or not name or "." in name:
            raise ValueError(f"A part's name must be text without a dot, got {name!r}")
        if not isinstance(module, nn.Module):
            raise TypeError(f"Part {name!r} must be a torch module, got {type(module).__name__}")
        self._modules[name] = module
        if name == "forward":  # `get_submodule` goes through getattr, and Parts is never called.
            vars(self)[name] = module

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "training":  # Or a part of that name would be taken for the target.
            vars(self)[name] = value
        else:
            super().__setattr__(name, value)

    def __getitem__(self, key: str | int) -> Any:
        return list(self)[key] if isinstance(key, int) else self._modules[key]

    def __contains__(self, name: str) -> bool:
        return name in self._modules

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def __len__(self) -> int:
        return len(self._modules)

    def named(self) -> list[tuple[str, Any]]:
        """Every `(name, module)`, a module that stands twice included."""
        return list(self._modules.items())


def flag(module: nn.Module, name: str) -> bool:
    """An attribute that most modules lack. `nn.Module` is slow to raise the error for that."""
    kind = type(module)
    may_have = name in module.__dict__ or hasattr(kind, name)
    may_have = may_have or getattr(kind, "__getattr__", None) is not nn.Module.__getattr__
    return may_have and bool(getattr(module, name, False))


def holds_recurrence(module: nn.Module) -> bool:
    """Whether `module` is called as `Recurrent` is, and returns `(y, state)`."""
    return flag(module, "holds_recurrence")


def run_layer(
    module: nn.Module,
    *inputs: Any,
    state: State = None,
    **padding: Any,
) -> tuple[Any, State]:
    """Call any layer and return `(y, state)`. One without recurrence sees its inputs alone.

    `padding` is any of `mask`, `reset` and `lengths`.
    """
    if not holds_recurrence(module):
        return module(*inputs), None
    x = inputs[0] if len(inputs) == 1 else inputs
    y, state = module(x, state=state, **{k: v for k, v in padding.items() if v is not None})
    return y, state


class Container(nn.Module):
    """A module over whole sequences, which is what its `layers` make it."""

    layers: Parts

    @property
    def holds_recurrence(self) -> bool:
        return any(map(holds_recurrence, self.layers))

    @property
    def batch_first(self) -> bool:
        return any(flag(layer, "batch_first") for layer in self.layers)

    @property
    def changes_steps(self) -> bool:
        """Its output has other steps than its input, so the input's padding does not apply."""
        return any(flag(layer, "changes_steps") for layer in self.layers)

    def in_own_layout(self) -> AbstractContextManager[None]:
        """Tells samplers and locked dropout among the layers which axis is time."""
        return scoped(batch_first=True) if self.batch_first else nullcontext()


def is_batch_first(model: nn.Module) -> bool:
    """The layout of the recurrent layers in `model`, which must agree on it."""
    layers = (module for module in model.modules() if holds_recurrence(module))
    layouts = {vars(layer)["batch_first"] for layer in layers if "batch_first" in vars(layer)}
    if len(layouts) > 1:
        raise ValueError("Some of the recurrent layers are batch_first, and some are not")
    return any(layouts)


def check_causal(model: nn.Module, use: str) -> None:
    """Refuses a model whose output at one step depends on later steps."""
    for name, module in model.named_modules(prefix="model"):
        if getattr(module, "reads_ahead", False):
            raise ValueError(
                f"{name}: a {type(module).__name__} reads later steps, which {use} must not"
            )


def states_by_name(state: State, names: Iterable[str]) -> Mapping[str, State]:
    """A container's state, checked to hold nothing but the states of its recurrent parts."""
    if state is None:
        return {}
    names = list(names)
    if not isinstance(state, Mapping) or not set(state) <= set(names):
        got = f"the keys {list(state)}" if isinstance(state, Mapping) else type(state).__name__
        raise ValueError(f"The state must be a dict with keys among {names}, got {got}")
    return state
