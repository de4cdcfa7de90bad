"""What every container shares: named parts, and one way to call them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from torch import Tensor, nn

from rnnlab.nn.cells.base import State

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


def holds_recurrence(module: nn.Module) -> bool:
    """Whether `module` is called as `Recurrent` is, and returns `(y, state)`."""
    return bool(getattr(module, "holds_recurrence", False))


def run_layer(
    module: nn.Module,
    *inputs: Any,
    state: State = None,
    mask: Tensor | None = None,
    reset: Tensor | None = None,
) -> tuple[Any, State]:
    """Call any layer and return `(y, state)`. One without recurrence sees its inputs alone."""
    if not holds_recurrence(module):
        return module(*inputs), None
    x = inputs[0] if len(inputs) == 1 else inputs
    y, state = module(x, state=state, mask=mask, reset=reset)
    return y, state


def states_by_name(state: State, names: Iterable[str]) -> Mapping[str, State]:
    """A container's state, checked to hold nothing but the states of its recurrent parts."""
    if state is None:
        return {}
    names = list(names)
    if not isinstance(state, Mapping) or not set(state) <= set(names):
        got = f"the keys {list(state)}" if isinstance(state, Mapping) else type(state).__name__
        raise ValueError(f"The state must be a dict with keys among {names}, got {got}")
    return state
