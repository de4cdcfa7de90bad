"""A model's structure: nested blocks, and the edges between siblings."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from torch.nn import Module

from rnnlab.nn.inspection import Shapes

Kind = Literal["layer", "cell", "loop", "node", "operation", "value", "state", "entry", "exit"]
"""A `value` is a named input or output. `entry` and `exit` are points on the parent's border."""


@dataclass(eq=False)
class Block:
    """A call of a module, a graph's node, or something smaller that lies between those."""

    kind: Kind
    name: str = ""
    module: Module | None = None
    equation: str = ""
    backend: str = ""
    calls: int = 1
    """More than one where a Python loop calls the module again and again."""
    state: Shapes = field(default_factory=dict)
    """What a cell that is drawn as one box hands to its next step."""
    children: list["Block"] = field(default_factory=list)
    edges: set[tuple["Block", "Block"]] = field(default_factory=set)
    """Between children, each from an earlier to a later one."""
    feedback: set[tuple["Block", "Block"]] = field(default_factory=set)
    """Between children, from one step to the next."""
    sends: Shapes = field(default_factory=dict)
    """What leaves on the block's edges. Only a graph's values have names worth showing."""

    def add(self, child: "Block") -> "Block":
        self.children.append(child)
        return child

    def connect(self, source: "Block", target: "Block") -> None:
        forward = self.children.index(source) < self.children.index(target)
        (self.edges if forward else self.feedback).add((source, target))

    def walk(self) -> Iterator["Block"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def fold(self, loops: list[list["Block"]]) -> None:
        """Let the first of each list of children stand for the rest."""
        first = {turn: turns[0] for turns in loops for turn in turns[1:]}
        for turn, kept in first.items():
            kept.calls += 1
            kept.sends |= turn.sends
        self.children = [child for child in self.children if child not in first]
        edges, self.edges = self.edges, set()
        self.feedback = {(first.get(a, a), first.get(b, b)) for a, b in self.feedback}
        for source, target in edges:
            self.connect(first.get(source, source), first.get(target, target))

    def prune(self) -> None:
        """Drop the operations and inputs that reach no call and no output."""
        kept = {c for c in self.children if c.module is not None or c.kind in ("node", "exit")}
        links = self.edges | self.feedback
        while sources := {source for source, target in links if target in kept} - kept:
            kept |= sources
        self.children = [child for child in self.children if child in kept]
        self.edges = {edge for edge in self.edges if edge[1] in kept}
        self.feedback = {edge for edge in self.feedback if edge[1] in kept}

    def close(self) -> None:
        """Show the block as one box."""
        self.children, self.edges, self.feedback = [], set(), set()
