"""Divides a step into stages: only what lies on a cycle through the state needs a loop."""

import operator
from collections.abc import Collection
from dataclasses import dataclass, field
from enum import Enum, auto

import networkx as nx
import torch
from torch.fx import Node

from rnnlab.compiler.graph import Trace, spec
from rnnlab.compiler.operations import aten, is_batchable, is_cheap, is_random


class Kind(Enum):
    ONCE = auto()  # Reads weights alone.
    ALL_STEPS = auto()  # Needs no earlier step, so one call serves the whole sequence.
    DELAY = auto()  # A state on no cycle: its next value, one step later.
    EACH_STEP = auto()  # Carries no state, but must see one step at a time, as random draws do.
    LOOP = auto()  # A cycle through the state.


@dataclass(eq=False)
class Stage:
    """Nodes that run together, and the values that cross their boundary."""

    kind: Kind
    nodes: list[Node]
    carries: dict[Node, Node] = field(default_factory=dict)  # State -> its next value.
    sequences: list[Node] = field(default_factory=list)
    constants: list[Node] = field(default_factory=list)
    outputs: list[Node] = field(default_factory=list)

    @property
    def inputs(self) -> list[Node]:
        return [*self.carries, *self.sequences, *self.constants]

    @property
    def weights(self) -> list[Node]:
        """The constants that are the right operand of a matrix product."""
        operands = [node.args[1] for node in self.nodes if node.target is aten.mm.default]
        return [constant for constant in self.constants if constant in operands]


def find_cycles(trace: Trace) -> list[list[Node]]:
    """The strongly connected components of the varying nodes, each in the graph's order."""
    varying = trace.varying()
    nodes = [node for node in trace.graph.nodes if node in varying]
    flow = nx.DiGraph()
    flow.add_nodes_from(nodes)
    flow.add_edges_from(
        (source, node) for node in nodes for source in _sources(trace, node, varying)
    )
    # An operation stays with the nodes that unpack its results.
    flow.add_edges_from((node, node.args[0]) for node in nodes if node.target is operator.getitem)
    # The generator is a state too: draws keep the order that they have in the plain loop.
    nx.add_cycle(flow, [node for node in nodes if is_random(node.target)])
    position = {node: i for i, node in enumerate(nodes)}
    groups = (
        sorted(group, key=position.__getitem__) for group in nx.strongly_connected_components(flow)
    )
    return sorted(groups, key=lambda group: position[group[0]])


def schedule(trace: Trace, bare: Collection[Node] = ()) -> list[Stage]:
    """The stages in an order that can run. A loop that holds a state in `bare` absorbs nothing."""
    varying = trace.varying()
    groups = (nodes for nodes in find_cycles(trace) if nodes[0] not in trace.sequences)
    stages = [_classify(trace, nodes) for nodes in groups]
    flow = nx.DiGraph()
    flow.add_nodes_from(stages)
    stage_of = {node: stage for stage in stages for node in stage.nodes}
    for node, stage in stage_of.items():
        sources = (stage_of.get(source, stage) for source in _sources(trace, node, varying))
        flow.add_edges_from((source, stage) for source in sources if source is not stage)

    position = {node: i for i, node in enumerate(trace.graph.nodes)}

    def in_order() -> list[Stage]:
        return list(nx.lexicographical_topological_sort(flow, lambda s: position[s.nodes[0]]))

    def hosts(stage: Stage) -> bool:
        return stage.kind is Kind.LOOP and not any(state in bare for state in stage.carries)

    def absorb(loop: Stage, stage: Stage) -> None:
        nx.contracted_nodes(flow, loop, stage, self_loops=False, copy=False)
        loop.nodes = sorted(loop.nodes + stage.nodes, key=position.__getitem__)

    # Elementwise work around a loop is cheaper inside its kernel, while the row is in the cache.
    for stage in filter(_fits_a_kernel, in_order()[::-1]):
        users = list(flow.successors(stage))
        if len(users) == 1 and hosts(users[0]) and set(trace.outputs).isdisjoint(stage.nodes):
            absorb(users[0], stage)
    for stage in filter(_fits_a_kernel, in_order()):
        feeders = set(flow.predecessors(stage))
        for loop in filter(hosts, in_order()):
            if loop in feeders and feeders.isdisjoint(nx.descendants(flow, loop)):
                absorb(loop, stage)
                break

    once = Stage(Kind.ONCE, [node for node in trace.operations() if node not in varying])
    return [once, *(_connect(trace, stage, varying) for stage in in_order())]


def whole_step(trace: Trace, outside: Collection[Node]) -> Stage:
    """The step as one loop that hoists nothing, but takes the nodes `outside` as its inputs."""
    nodes = [node for node in trace.operations() if node not in outside]
    stage = _connect(trace, Stage(Kind.LOOP, trace.states + nodes, trace.next), trace.varying())
    stage.outputs = trace.outputs
    for node in stage.outputs:
        if node not in (*stage.nodes, *stage.inputs):
            (stage.sequences if node in trace.varying() else stage.constants).append(node)
    return stage


def _sources(trace: Trace, node: Node, varying: set[Node]) -> list[Node]:
    sources = [trace.next[node]] if node in trace.states else node.all_input_nodes
    return [source for source in sources if source in varying]


def _classify(trace: Trace, nodes: list[Node]) -> Stage:
    carries = {state: after for state, after in trace.next.items() if state in nodes}
    if carries:
        return Stage(Kind.LOOP if len(nodes) > 1 else Kind.DELAY, nodes, carries)
    return Stage(Kind.ALL_STEPS if all(map(is_batchable, nodes)) else Kind.EACH_STEP, nodes)


def _fits_a_kernel(stage: Stage) -> bool:
    touched = [other for node in stage.nodes for other in (node, *node.all_input_nodes)]
    dtypes = {spec(node).dtype for node in touched if "spec" in node.meta} - {torch.bool}
    cheap = stage.kind is Kind.ALL_STEPS and all(map(is_cheap, stage.nodes))
    return cheap and len(dtypes) <= 1 and all(dtype.is_floating_point for dtype in dtypes)


def _connect(trace: Trace, stage: Stage, varying: set[Node]) -> Stage:
    inside = set(stage.nodes)
    read = [source for node in stage.nodes for source in node.all_input_nodes]
    for source in dict.fromkeys([*read, *stage.carries.values()]):
        if source not in inside:
            (stage.sequences if source in varying else stage.constants).append(source)
    wanted = {*trace.outputs, *(after for s, after in trace.next.items() if s not in inside)}
    stage.outputs = [
        node
        for node in stage.nodes
        if node in wanted or any(user not in inside and user.op != "output" for user in node.users)
    ]
    return stage
