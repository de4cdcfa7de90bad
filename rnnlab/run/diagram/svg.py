"""Draws each block around its children.

All text is monospaced, so its width is known without the font. Only shapes and plain attributes
are used, with no style sheet or markers, since converters to PDF differ on those.
"""

import math
import unicodedata
from dataclasses import dataclass
from itertools import pairwise
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

from rnnlab.run.diagram.blocks import Block
from rnnlab.run.diagram.captions import Line, Span, caption, edge_label, is_open, sharing_marks
from rnnlab.run.diagram.layout import Item, Point, arrange

_FONTS = "'DejaVu Sans Mono', Menlo, Consolas, monospace"
_ADVANCE = 0.61  # of a character, as a share of the font's size; the widest of those fonts
_LINE_HEIGHT = 15
_PADDING = 14
_ARROW = 6
_STATE_LOOP = 20
_INK, _STATE = "#3d4652", "#b4500e"

# Size, colour and weight.
_TEXT = {
    "name": (12, "#14181f", "bold"),
    "plain": (12, "#14181f", "normal"),
    "note": (10, "#566170", "normal"),
    "shared": (10, "#8a2ba8", "bold"),
    "state": (10, _STATE, "normal"),
    "backend": (10, "#1c6b3c", "bold"),
}
# Fill and outline.
_PAINT = {
    "layer": ("#eef1f5", "#8793a3"),
    "loop": ("#e3f3e8", "#5a9e73"),
    "cell": ("#e2edfb", "#5f8cc7"),
    "node": ("#fdf7e3", "#c2a54d"),
    "operation": ("#ffffff", "#8793a3"),
    "value": ("#ffffff", _INK),
    "state": ("#fdeee2", _STATE),
}


@dataclass
class _Figure:
    """A drawing whose top left corner is (0, 0), and the room that it takes in a layout."""

    element: Element
    item: Item


def to_svg(page: Block) -> str:
    marks = sharing_marks(page)
    body = _draw_children(page, marks)
    legend = []
    if any(block.state or block.feedback for block in page.walk()):
        legend.append([Span("- - - carried to the next step", "state")])
    if marks:
        legend.append([Span("shared W", "shared"), Span("equal marks, same weights", "note")])
    width = max(body.item.left + body.item.right, _width(legend)) + 2 * _PADDING
    height = body.item.height + _LINE_HEIGHT * len(legend) + 2 * _PADDING + 8 * bool(legend)
    width, height = math.ceil(width), math.ceil(height)
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {width} {height}")
    _set(svg, width=width, height=height, font_family=_FONTS)
    _add(svg, "rect", width=width, height=height, fill="#ffffff")
    _place(svg, body.element, _PADDING, _PADDING)
    _write(svg, legend, _PADDING, _PADDING + body.item.height + 8)
    for element in svg.iter():
        element.tail = "\n"
    return tostring(svg, encoding="unicode")


def _draw(block: Block, marks: dict[Block, list[str]]) -> _Figure:
    if block.kind in ("entry", "exit"):
        figure = _Figure(Element("g"), Item())
    elif is_open(block):
        figure = _draw_container(block, marks)
    else:
        figure = _draw_box(block, caption(block, marks))
    item, label = figure.item, edge_label(block)
    if label:
        _write(figure.element, label, item.left + 6, item.height + 3)
        item.reach, item.label_height = max(item.reach, 6 + _width(label)), _height(label) + 4
    figure.element.set("class", block.kind)
    return figure


def _draw_box(block: Block, lines: list[Line]) -> _Figure:
    small = block.kind in ("value", "state", "operation")
    width, height = max(_width(lines) + 20, 36), _height(lines) + (7 if small else 12)
    group = Element("g")
    fill, stroke = _PAINT[block.kind]
    rounding = height / 2 if small else 4
    _add(group, "rect", width=width, height=height, rx=rounding, fill=fill, stroke=stroke)
    _write(group, lines, (width - _width(lines)) / 2, (height - _height(lines)) / 2)
    item = Item(width / 2, width / 2, height)
    if block.state:
        outer, low, high = width + _STATE_LOOP, height / 2 + 9, height / 2 - 9
        _draw_feedback(group, [(width, low), (outer, low), (outer, high), (width, high)])
        item.reach = item.right + _STATE_LOOP
    return _Figure(group, item)


def _draw_container(block: Block, marks: dict[Block, list[str]]) -> _Figure:
    lines, body = caption(block, marks), _draw_children(block, marks)
    inner = body.item.left + body.item.right
    width = max(inner + 2 * _PADDING, _width(lines) + 20)
    band = _height(lines) + 10
    top = band if block.children[0].kind == "entry" else band + _PADDING
    height = top + body.item.height
    group = Element("g")
    fill, stroke = _PAINT[block.kind]
    _add(group, "rect", width=width, height=height, rx=4, fill=fill, stroke=stroke)
    _add(group, "path", d=f"M0.5 {band}H{width - 0.5:.1f}V{height - 3:.1f}l-3 2.5H3.5l-3 -2.5z")
    _set(group[-1], fill="#ffffff")
    _write(group, lines, 10, 5)
    _place(group, body.element, (width - inner) / 2, top)
    spine = (width - inner) / 2 + body.item.left
    return _Figure(group, Item(spine, width - spine, height))


def _draw_children(block: Block, marks: dict[Block, list[str]]) -> _Figure:
    """The figure's spine is that of the last child, so that a flow goes straight on below it."""
    figures = {child: _draw(child, marks) for child in block.children}
    order = {child: index for index, child in enumerate(block.children)}
    edges, feedback = (
        [
            (figures[source].item, figures[target].item)
            for source, target in sorted(links, key=lambda link: [order[end] for end in link])
        ]
        for links in (block.edges, block.feedback)
    )
    items = [figure.item for figure in figures.values()]
    layout = arrange(items, edges, feedback)
    group = Element("g")
    for (_, target), route in zip(edges, layout.routes, strict=True):
        _draw_edge(group, route, pointed=bool(target.height))
    for route in layout.returns:
        _draw_feedback(group, route)
    for figure in figures.values():
        if len(figure.element):
            _place(group, figure.element, figure.item.x - figure.item.left, figure.item.y)
    return _Figure(group, Item(items[-1].x, layout.width - items[-1].x, layout.height))


def _draw_edge(parent: Element, route: list[Point], pointed: bool) -> None:
    x, y = route[-1]
    points = [*route[:-1], (x, y - _ARROW)] if pointed else route
    path = f"M{_at(points[0])}"
    for (x0, y0), (x1, y1) in pairwise(points):
        middle = (y0 + y1) / 2
        straight = abs(x1 - x0) < 0.05
        path += "L" if straight else f"C{_at((x0, middle))} {_at((x1, middle))} "
        path += _at((x1, y1))
    _add(parent, "path", d=path, fill="none", stroke=_INK, **{"class": "edge"})
    if pointed:
        _draw_arrowhead(parent, points[-1], route[-1], _INK)


def _draw_feedback(parent: Element, route: list[Point]) -> None:
    path = f"M{_at(route[0])}"
    for before, corner, after in zip(route, route[1:], route[2:], strict=False):
        radius = min(6, math.dist(before, corner) / 2, math.dist(corner, after) / 2)
        start, end = _towards(corner, before, radius), _towards(corner, after, radius)
        path += f"L{_at(start)}Q{_at(corner)} {_at(end)}"
    path += f"L{_at(_towards(route[-1], route[-2], _ARROW))}"
    _add(parent, "path", d=path, fill="none", stroke=_STATE, stroke_dasharray="4 2.5")
    parent[-1].set("class", "feedback")
    _draw_arrowhead(parent, route[-2], route[-1], _STATE)


def _draw_arrowhead(parent: Element, tail: Point, tip: Point, colour: str) -> None:
    x, y = _towards(tip, tail, _ARROW)
    dx, dy = (tip[1] - y) / 2, (x - tip[0]) / 2
    corners = tip, (x + dx, y + dy), (x - dx, y - dy)
    _add(parent, "polygon", points=" ".join(map(_at, corners)), fill=colour)


def _towards(start: Point, end: Point, distance: float) -> Point:
    share = distance / (math.dist(start, end) or 1)
    return start[0] + share * (end[0] - start[0]), start[1] + share * (end[1] - start[1])


def _write(parent: Element, lines: list[Line], left: float, top: float) -> None:
    for number, line in enumerate(lines):
        x, y = left, top + _LINE_HEIGHT * number + 11.5
        for span in line:
            size, colour, weight = _TEXT[span.style]
            text = _printable(span.text)
            indent = _ADVANCE * size * (len(text) - len(text.lstrip()))
            element = _add(parent, "text", x=x + indent, y=y, font_size=size, fill=colour)
            element.text = text.lstrip()
            if weight != "normal":
                _set(element, font_weight=weight)
            x += _span_width(span) + 7


def _printable(text: str) -> str:
    """XML cannot hold control characters, even escaped."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _span_width(span: Span) -> float:
    columns = sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in _printable(span.text))
    return columns * _ADVANCE * _TEXT[span.style][0]


def _width(lines: list[Line]) -> float:
    return max((sum(map(_span_width, line)) + 7 * (len(line) - 1) for line in lines), default=0)


def _height(lines: list[Line]) -> float:
    return _LINE_HEIGHT * len(lines)


def _at(point: Point) -> str:
    return f"{point[0]:.1f},{point[1]:.1f}"


def _place(parent: Element, child: Element, x: float, y: float) -> None:
    child.set("transform", f"translate({_at((x, y))})")
    parent.append(child)


def _add(parent: Element, tag: str, **attributes: Any) -> Element:
    return _set(SubElement(parent, tag), **attributes)


def _set(element: Element, **attributes: Any) -> Element:
    for name, value in attributes.items():
        text = f"{value:.1f}" if isinstance(value, float) else str(value)
        element.set(name.replace("_", "-"), text)
    return element
