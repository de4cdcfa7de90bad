"""The words on blocks and edges."""

import textwrap
from collections import defaultdict
from typing import Literal, NamedTuple

from torch import Tensor

from rnnlab.nn.inspection import Shapes
from rnnlab.run.diagram.blocks import Block

Style = Literal["name", "plain", "note", "shared", "state", "backend"]
_MAX_COLUMNS = 60


class Span(NamedTuple):
    text: str
    style: Style


Line = list[Span]


def is_open(block: Block) -> bool:
    """Whether a block's children are drawn. A node lists plain layers under its equation."""
    if block.kind == "node":
        return any(child.children or child.state for child in block.children)
    return bool(block.children)


def sharing_marks(page: Block) -> dict[Block, list[str]]:
    """For each call, a mark for every set of weights that it has in common with other calls."""
    users: dict[Tensor, list[Block]] = defaultdict(list)
    for block in page.walk():
        if block.module is not None:
            inner = [part.module for part in block.walk() if part.module is not None][1:]
            drawn_inside = {weight for module in inner for weight in module.parameters()}
            for weight in block.module.parameters():
                if weight not in drawn_inside:
                    users[weight].append(block)
    marks = defaultdict(list)
    groups = dict.fromkeys(tuple(blocks) for blocks in users.values() if len(blocks) > 1)
    for number, group in enumerate(groups, start=1):
        for block in group:
            marks[block].append(f"W{number}")
    return marks


def caption(block: Block, marks: dict[Block, list[str]]) -> list[Line]:
    if block.kind == "node":
        first, *rest = textwrap.wrap(f"= {' '.join(block.equation.split())}", _MAX_COLUMNS)
        lines = [[Span(block.name, "name"), Span(first, "plain")]]
        lines += [[Span(f"    {text}", "plain")] for text in rest]
        calls = {c.name: c for c in block.children if c.module is not None and not is_open(block)}
        for name, call in calls.items():
            lines.append([Span(f"{name}: {_class(call)}", "note"), *_weights(call, marks, "· ")])
        return lines
    if block.module is None:
        return [[Span(block.name, "plain")]]
    title = [Span(block.name, "name"), Span(_class(block), "plain")]
    if block.calls > 1:
        title.append(Span(f"\N{MULTIPLICATION SIGN}{block.calls}", "state"))
    if block.backend:
        title.append(Span(f"[{block.backend}]", "backend"))
    states = [[Span(f"state {text}", "state")] for text in _grouped(block.state)]
    return [line for line in (title, _weights(block, marks), *states) if line]


def edge_label(block: Block) -> list[Line]:
    """The shapes of what a block sends, with their names if it has several."""
    named = len(block.sends) > 1 and not any(name.startswith("#") for name in block.sends)
    texts = _grouped(block.sends) if named else map(str, block.sends.values())
    return [[Span(text, "note")] for text in texts]


def _grouped(shapes: Shapes) -> list[str]:
    names = defaultdict(list)
    for name, shape in shapes.items():
        names[str(shape)].append(name.lstrip("."))
    return [f"{', '.join(group)} {shape}".lstrip() for shape, group in names.items()]


def _class(block: Block) -> str:
    """With the module's settings, where they are short."""
    assert block.module is not None
    name, settings = type(block.module).__name__, block.module.extra_repr()
    settings = settings.replace(", inplace=False", "")
    brief = settings and len(settings) <= 16 and not block.children
    return f"{name}({settings})" if brief else name


def _weights(block: Block, marks: dict[Block, list[str]], lead: str = "") -> Line:
    assert block.module is not None
    count = sum(weight.numel() for weight in block.module.parameters())
    line = [Span(f"{lead}{count:,} parameter{'s' * (count != 1)}", "note")] if count else []
    if block in marks:
        line.append(Span(f"shared {', '.join(marks[block])}", "shared"))
    return line
