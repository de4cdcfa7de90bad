"""Runs a model once, and notes what calls what and where tensors go.

No container is known by name. Hooks give the nesting of calls, and a function mode follows tensors
from one call to the next.
"""

import sys
import traceback
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from rnnlab import nn
from rnnlab.nn.graph.functions import FUNCTIONS
from rnnlab.nn.graph.observers import observe_nodes
from rnnlab.nn.inspection import shapes_of
from rnnlab.nn.signature import signature
from rnnlab.run.diagram.blocks import Block, Kind
from rnnlab.run.diagram.scopes import FlowScope, GraphScope, tensors_in
from rnnlab.run.explain import Call, explain_loops, inspecting
from rnnlab.tasks import Inputs

# An operation is drawn if it joins two flows, or is one of these. The rest mostly move data.
_NOTABLE = (set(FUNCTIONS) | {"flip"}) - {"concat", "detach", "split", "where"}
_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "truediv": "/", "cat": "concat"}


def record_blocks(model: Module, inputs: Inputs) -> Block:
    """A block without a border, which holds the inputs, the model and the output."""
    page = Block("layer")
    scope = FlowScope(page, {"input": inputs.args[0] if len(inputs.args) == 1 else inputs.args})
    recorder = _Recorder(model, scope)
    with inspecting(model), ExitStack() as undo:
        for module in model.modules():
            undo.push(module.register_forward_pre_hook(recorder.enter, with_kwargs=True))
            undo.push(module.register_forward_hook(recorder.leave, always_call=True))
        with observe_nodes(recorder.node), recorder:
            output, _ = inputs.run(model)
    scope.consume(page.add(Block("value", "output")), output)
    for child in page.children:
        if child.kind == "entry":
            child.kind = "value"
    for block in page.walk():
        if call := recorder.loops.get(block):
            block.backend = explain_loops([call])[call.path].backend
    return page


@dataclass
class _Frame:
    """A running block. It has no scope if its inside is not drawn, or has been already."""

    block: Block | None
    scope: FlowScope | GraphScope | None
    owner: Module | None = None
    """The module among whose attributes the children have their names."""
    calls: Counter[Module] = field(default_factory=Counter)


class _Recorder(TorchFunctionMode):
    def __init__(self, model: Module, page: FlowScope) -> None:
        super().__init__()
        self.paths = {module: path for path, module in model.named_modules(prefix="model")}
        self.frames = [_Frame(page.block, page)]
        self.loops: dict[Block, Call] = {}

    def enter(self, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        parent, frame = self.frames[-1], _Frame(None, None, module)
        self.frames.append(frame)
        if not isinstance(parent.scope, FlowScope):
            return
        # A module that a container lists twice gets two boxes, and one that it loops over gets one.
        names = _names_in(parent.owner, module) or [self.paths[module]]
        turn = parent.calls[module] % len(names)
        parent.calls[module] += 1
        site = module, turn, _site_in(parent.scope.block)
        again = parent.scope.has_seen(site)
        block = frame.block = parent.scope.child_at(site, Block(_kind(module), names[turn], module))
        inputs, state = _inputs_and_state(module, args, kwargs)
        parent.scope.consume(block, inputs)
        if block.calls > 1:
            return
        if not again:  # a state from an earlier step is drawn on the cell that owns it
            parent.scope.consume(block, state, as_state=True)
        if isinstance(module, nn.Recurrent):
            self.loops[block] = Call(self.paths[module], module, args, kwargs)
        if isinstance(module, nn.Graph | nn.GraphCell):
            frame.scope = GraphScope(block, module)
        elif block.kind != "cell":
            frame.scope = FlowScope(block, inputs)
        elif any(isinstance(part, nn.Cell | nn.Graph) for part in list(module.modules())[1:]):
            frame.scope = FlowScope(block, inputs, state)
        else:
            block.state = shapes_of({"": state})

    def leave(self, module: Module, args: Any, result: Any) -> Any:
        frame = self.frames[-1]
        if frame.block is not None and frame.scope is not None:
            paired = _has_state(module) and isinstance(result, tuple) and len(result) == 2
            frame.scope.finish(*(result if paired else (result, None)))
            if isinstance(frame.scope, FlowScope) and not _calls_in(frame.block):
                frame.block.close()
                if frame.block.kind == "cell":
                    frame.block.state = shapes_of({"": result[1] if paired else None})
        self.frames.pop()
        scope = self.frames[-1].scope
        if frame.block is not None and isinstance(scope, FlowScope):
            if any(map(scope.origin, tensors_in(result))):
                # Dropout hands back its very input, which a skip connection may use as well.
                with torch._C.DisableTorchFunction():
                    result = tree_map_only(Tensor, Tensor.detach, result)
            scope.produce(frame.block, result)
        return result

    @contextmanager
    def node(self, graph: Any, key: str, values: Mapping[str, Any]) -> Iterator[None]:
        parent = self.frames[-1]
        if parent.owner is not graph or not isinstance(parent.scope, GraphScope):
            yield
            return
        block = parent.scope.add_node(key, values)
        scope = FlowScope(block, parent.scope.inputs_of(key))
        self.frames.append(_Frame(block, scope, graph))
        known = set(values)
        try:
            yield
        finally:
            self.frames.pop()
        scope.finish([values[name] for name in values if name not in known], None)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        scope, name = self.frames[-1].scope, getattr(func, "__name__", "").strip("_")
        if not isinstance(scope, FlowScope) or name.startswith("new_") or name.endswith("_like"):
            return result
        written = args[0] if name == "setitem" else result
        # `a.type_as(b)` and its like take nothing but a property from `b`.
        read = args[:1] if name == "to" or name.endswith("_as") else (args, kwargs)
        sources = set(filter(None, map(scope.origin, tensors_in(read))))
        if sources and tensors_in(written):
            source = max(sources, key=scope.block.children.index)
            # What a recurrent layer does around its cell is masking and stacking: not worth a box.
            if scope.block.kind != "loop" and (len(sources) > 1 or name in _NOTABLE):
                operation = Block("operation", _SYMBOLS.get(name, name))
                source = scope.child_at((name, _site_in(scope.block)), operation)
                scope.consume(source, read)
            scope.produce(source, written)
        return result


def _kind(module: Module) -> Kind:
    if isinstance(module, nn.Cell):
        return "cell"
    return "loop" if isinstance(module, nn.Recurrent) else "layer"


def _has_state(module: Module) -> bool:
    return isinstance(module, nn.Cell) or nn.holds_recurrence(module)


def _calls_in(block: Block) -> bool:
    return any(child.module is not None for child in block.children)


def _inputs_and_state(
    module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[dict[str, Any], Any]:
    """A call's data by name, and its state. Masks go to every recurrent part, and are left out."""
    named = dict(signature(module.forward).bind(*args, **kwargs).arguments)
    if not _has_state(module):
        return named, None
    state = args[1] if len(args) > 1 else kwargs.get("state")
    return dict(list(named.items())[:1]), state


def _names_in(owner: Module | None, module: Module) -> list[str]:
    """The names under which `owner` holds `module` itself, or in a collection such as `Parts`."""
    names = []
    for name, part in owner._modules.items() if owner is not None else ():
        if part is module:
            names.append(name)
        elif part is not None and type(part).forward is Module.forward:
            names += [f"{name}[{n}]" if n.isdigit() else n for n in _names_in(part, module)]
    return names


def _site_in(block: Block) -> Hashable:
    """What is equal between two turns of a loop in `block`: the expressions that are running."""
    if block.kind == "node":
        return object()  # an equation has no loops
    if block.kind == "loop":
        return None  # all is one loop, however it is written
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return tuple((frame.f_code, _positions(frame.f_code)[frame.f_lasti // 2]) for frame in frames)


@lru_cache(maxsize=1024)
def _positions(code: CodeType) -> list[tuple[int | None, ...]]:
    """Lines and columns by instruction. A call's instruction changes as Python specialises it."""
    return list(code.co_positions())
