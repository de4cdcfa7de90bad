"""A layered layout (Sugiyama's method) of the children of one block, flowing downwards.

Items stand in rows. An edge runs straight down through a row, in a slot of its own, and bends only
in the gaps between rows, so that it never meets a box or a label.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations, pairwise
from statistics import fmean, median

Point = tuple[float, float]

_SPACING = 20  # between neighbours in a row
_GAP = 18  # between rows, where edges run straight
_MAX_GAP = 56
_PORT_SPACING = 22
_LANE_SPACING = 12
_SWEEPS = 12


@dataclass(eq=False)
class Item:
    """A box that reaches `left` and `right` of its spine at `x`, the line on which edges leave."""

    left: float = 0
    right: float = 0
    height: float = 0
    reach: float = 0
    """How far right of the spine its decorations go."""
    label_height: float = 0
    x: float = 0
    y: float = 0
    row: int = 0
    above: list["Item"] = field(default_factory=list)
    below: list["Item"] = field(default_factory=list)

    @property
    def extent(self) -> float:
        return max(self.right, self.reach)


Edge = tuple[Item, Item]


@dataclass
class Layout:
    """Coordinates start at (0, 0). `routes` and `returns` follow the order of the edges given."""

    width: float
    height: float
    routes: list[list[Point]]
    returns: list[list[Point]]


def arrange(items: Sequence[Item], edges: Sequence[Edge], feedback: Sequence[Edge]) -> Layout:
    """Sets each item's `x` and `y`. Edges lead to later items, and the last has its own row."""
    rows = _assign_rows(items, edges)
    chains = _reserve_slots(rows, edges)
    # Where crossings do not decide, what runs first stands on the left.
    order = {item: index for index, item in enumerate(items)}
    order |= {slot: order[chain[-1]] for chain in chains for slot in chain[1:-1]}
    for row in rows:
        row.sort(key=order.__getitem__)
    _reduce_crossings(rows)
    _place_across(rows)
    bottoms = _place_down(rows)
    routes = [_route(chain, bottoms) for chain in chains]
    returns = _route_feedback(rows, feedback, bottoms)

    xs = [x for route in returns for x, _ in route]
    xs += [x for row in rows for item in row for x in (item.x - item.left, item.x + item.extent)]
    start = min(xs)
    for item in items:
        item.x -= start
    routes, returns = ([[(x - start, y) for x, y in r] for r in part] for part in (routes, returns))
    return Layout(max(xs) - start, bottoms[-1], routes, returns)


def _assign_rows(items: Sequence[Item], edges: Sequence[Edge]) -> list[list[Item]]:
    for item in items:
        item.row = max((source.row + 1 for source, target in edges if target is item), default=0)
    items[-1].row = max((item.row + 1 for item in items[:-1]), default=0)
    targets = {target for _, target in edges}
    for item in reversed(items):
        readers = [target.row for source, target in edges if source is item]
        if not readers or not item.height:
            continue
        if item not in targets:  # An input stands just above its first reader.
            item.row = min(readers) - 1
        else:  # Parallel branches stand side by side: each takes the row that it enlarges least.
            item.row = max(range(item.row, min(readers)), key=partial(_room, items, item))
    return [[item for item in items if item.row == row] for row in range(items[-1].row + 1)]


def _room(items: Sequence[Item], item: Item, row: int) -> float:
    heights = [other.height for other in items if other.row == row and other is not item]
    return min(item.height, max(heights, default=0))


def _reserve_slots(rows: list[list[Item]], edges: Sequence[Edge]) -> list[list[Item]]:
    """Each edge as a chain with an item in every row. Edges from one source share their slots."""
    slots: dict[tuple[Item, int], Item] = {}
    chains = []
    for source, target in edges:
        between = range(source.row + 1, target.row)
        for row in between:
            if (source, row) not in slots:
                slots[source, row] = Item(row=row)
                rows[row].append(slots[source, row])
        chains.append([source, *(slots[source, row] for row in between), target])
        for upper, lower in pairwise(chains[-1]):
            if lower not in upper.below:
                upper.below.append(lower)
                lower.above.append(upper)
    return chains


def _reduce_crossings(rows: list[list[Item]]) -> None:
    """Sorts rows by their neighbours' mean position, down and up, and keeps the best order."""
    position = {item: index for row in rows for index, item in enumerate(row)}

    def crossings() -> int:
        gaps = ([(position[a], position[b]) for a in row for b in a.below] for row in rows)
        return sum((a - c) * (b - d) < 0 for gap in gaps for (a, b), (c, d) in combinations(gap, 2))

    fewest, best = crossings(), dict(position)
    for sweep in range(_SWEEPS):
        upwards = sweep % 2
        for row in rows[::-1] if upwards else rows:
            means = {
                item: fmean(position[n] for n in (item.below if upwards else item.above) or [item])
                for item in row
            }
            # Ties go either way by turns, which gets out of most local minima.
            row[:] = sorted(row[::-1] if sweep % 4 > 1 else row, key=means.__getitem__)
            position.update({item: index for index, item in enumerate(row)})
        if (count := crossings()) < fewest:
            fewest, best = count, dict(position)
    for row in rows:
        row.sort(key=best.__getitem__)


def _place_across(rows: list[list[Item]]) -> None:
    for row in rows:
        _pack(row, [0.0] * len(row))
    for sweep in range(2 * _SWEEPS):
        for row in rows[::-1] if sweep % 2 else rows:
            _pack(row, [fmean(n.x for n in item.above + item.below or [item]) for item in row])
    # Averaging leaves edges slightly askew. These passes make upright those that can be.
    for row in rows[::-1]:
        _pack(row, [median(n.x for n in item.below or [item]) for item in row])
    for row in rows:
        _pack(row, [_upright_place(item) for item in row])


def _upright_place(item: Item) -> float:
    if len(item.above) == 1 and len(item.above[0].below) == 1:
        return item.above[0].x
    nearest = min((n.x for n in item.above), key=lambda x: abs(x - item.x), default=item.x)
    return nearest if abs(nearest - item.x) < _SPACING else item.x


def _pack(row: list[Item], wishes: list[float]) -> None:
    """The places nearest to `wishes` that keep order and spacing: pooling adjacent violators."""
    offsets = [0.0]
    for before, after in pairwise(row):
        offsets.append(offsets[-1] + before.extent + _SPACING + after.left)
    pools: list[list[float]] = []
    for wish, offset in zip(wishes, offsets, strict=False):
        pools.append([wish - offset])
        while len(pools) > 1 and fmean(pools[-2]) > fmean(pools[-1]):
            pools[-2:] = [pools[-2] + pools[-1]]
    starts = (fmean(pool) for pool in pools for _ in pool)
    for item, start, offset in zip(row, starts, offsets, strict=False):
        item.x = start + offset


def _place_down(rows: list[list[Item]]) -> list[float]:
    """Gives the lower end of each row. A gap is the taller, the further edges cross it sideways."""
    bottoms, top = [], 0.0
    for row in rows:
        for item in row:
            item.y = top
        bottoms.append(top + max((item.height + item.label_height for item in row), default=0))
        drift = max((abs(_port(a, b) - a.x) for a in row for b in a.below), default=0)
        top = bottoms[-1] + min(_GAP + 2 * drift**0.5, _MAX_GAP)
    return bottoms


def _port(source: Item, target: Item) -> float:
    """Where an edge meets the top of a box. Several edges keep their order, side by side."""
    sources = sorted(target.above, key=lambda item: item.x)
    room = max(min(target.left, target.right) - 10, 0)
    spread = min(_PORT_SPACING * (len(sources) - 1), 2 * room)
    if len(sources) == 1:
        return min(max(source.x, target.x - room), target.x + room)
    low, high = target.x - room, target.x + room
    step = spread / (len(sources) - 1)
    ports = []
    for index, item in enumerate(sources):  # As nearly under its source as the others allow.
        ports.append(min(max(item.x, low), high - step * (len(sources) - 1 - index)))
        low = ports[-1] + step
    return ports[sources.index(source)]


def _route(chain: list[Item], bottoms: list[float]) -> list[Point]:
    points = [(chain[0].x, chain[0].y + chain[0].height)]
    for upper, lower in pairwise(chain):
        points += [(upper.x, bottoms[upper.row]), (_port(upper, lower), lower.y)]
    return points


def _route_feedback(
    rows: list[list[Item]], feedback: Sequence[Edge], bottoms: list[float]
) -> list[list[Point]]:
    """Each return climbs a lane of its own, outside the rows that it passes."""

    def in_the_way(item: Item, side: int) -> bool:
        return any(other.height and side * (other.x - item.x) > 0 for other in rows[item.row])

    def border(item: Item, side: int) -> float:
        return item.x + item.right if side > 0 else item.x - item.left

    routes: dict[Edge, list[Point]] = {}
    lanes: list[float] = []
    for edge in sorted(feedback, key=lambda edge: edge[0].row - edge[1].row):
        source, target = edge
        first, last = sorted(item.row for item in edge)
        passed = [item for row in rows[first : last + 1] for item in row]
        outside = {
            1: max([item.x + item.extent for item in passed] + lanes) + _LANE_SPACING,
            -1: min([item.x - item.left for item in passed] + lanes) - _LANE_SPACING,
        }
        side = min(
            outside,
            key=lambda s: (
                sum(in_the_way(item, s) for item in edge),
                sum(abs(outside[s] - item.x) for item in edge),
            ),
        )
        lane = outside[side] + side * 4
        clearance = 4 + 3 * (len(lanes) % 3)
        parting = 4 if source is target else 0
        lanes.append(lane)
        if in_the_way(source, side):
            x, y = source.x - min(10, source.left / 2), bottoms[source.row] + clearance
            start = [(x, source.y + source.height), (x, y), (lane, y)]
        else:
            y = source.y + max(source.height / 2 + parting, source.height - 10)
            start = [(border(source, side), y), (lane, y)]
        if in_the_way(target, side):
            x, y = border(target, side) - side * 12, target.y - 7 - clearance
            end = [(lane, y), (x, y), (x, target.y)]
        else:
            y = target.y + min(target.height / 2 - parting, 11)
            end = [(lane, y), (border(target, side), y)]
        routes[edge] = start + end
    return [routes[edge] for edge in feedback]
