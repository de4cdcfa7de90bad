"""Works out the edges inside one running block."""

from collections.abc import Hashable, Mapping
from typing import Any

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from rnnlab import nn
from rnnlab.nn.graph.expression import parse_targets, target_names
from rnnlab.nn.graph.module import as_names
from rnnlab.nn.inspection import named_tensors, shapes_of
from rnnlab.run.diagram.blocks import Block


class FlowScope:
    """Follows tensors through any Python code, by noting which child each one came from."""

    def __init__(self, block: Block, inputs: Mapping[str, Any], state: Any = None) -> None:
        self.block = block
        self._origins = WeakIdKeyDictionary()
        self._sites: dict[Hashable, list[Block]] = {}
        tensors = named_tensors(inputs)
        self._input_shapes = [list(tensor.shape) for tensor in tensors.values()]
        for name, tensor in tensors.items():
            self.produce(block.add(Block("value" if len(tensors) > 1 else "entry", name)), tensor)
        self._states = {}
        for name, tensor in named_tensors({"state": state}).items():
            self._states[name] = block.add(Block("state", name))
            self.produce(self._states[name], tensor)

    def origin(self, tensor: Tensor) -> Block | None:
        return self._origins.get(tensor)

    def child_at(self, site: Hashable, child: Block) -> Block:
        """Adds `child`. A recurrent layer is known to loop, so its later steps are only counted."""
        turns = self._sites.setdefault(site, [])
        if turns and self.block.kind == "loop":
            turns[0].calls += 1
        else:
            turns.append(self.block.add(child))
        return turns[-1]

    def has_seen(self, site: Hashable) -> bool:
        return site in self._sites

    def produce(self, child: Block, values: Any) -> None:
        for tensor in tensors_in(values):
            self._origins[tensor] = child

    def consume(self, child: Block, values: Any, as_state: bool = False) -> None:
        for tensor in tensors_in(values):
            source = self.origin(tensor)
            # A state that is only handed down is drawn on the cell that owns it.
            if source is not None and not (as_state and source.kind == "state"):
                self.block.connect(source, child)
                source.sends.setdefault(f"#{list(tensor.shape)}", list(tensor.shape))

    def finish(self, output: Any, state: Any) -> None:
        block = self.block
        exit = block.add(Block("exit"))
        for source in filter(None, map(self.origin, tensors_in(output))):
            block.connect(source, exit)  # its shape is on the edge that leaves the block
        for name, tensor in named_tensors({"state": state}).items():
            if name in self._states and (writer := self.origin(tensor)):
                block.feedback.add((writer, self._states[name]))
        block.fold(self._loops())
        block.prune()
        for child in block.children:
            if child.kind == "entry" and list(child.sends.values()) == self._input_shapes:
                child.sends = {}  # the edge that leads to the block says as much

    def _loops(self) -> list[list[Block]]:
        """The turns of each site that repeats, unless a loop over different layers repeats it."""
        order = {child: index for index, child in enumerate(self.block.children)}
        sites = self._sites.values()
        once = [order[first] for first, *rest in sites if not rest and first.module is not None]
        return [
            turns
            for turns in sites
            if not any(order[turns[0]] < index < order[turns[-1]] for index in once)
        ]


class GraphScope:
    """Takes a graph's edges from its names, which also tell apart two names for one tensor."""

    def __init__(self, block: Block, graph: nn.Graph | nn.GraphCell) -> None:
        self.block = block
        self._graph = graph
        self._values: Mapping[str, Any] = {}
        self._read: set[str] = set()
        self._next = graph.next if isinstance(graph, nn.GraphCell) else {}
        inputs = graph.inputs if isinstance(graph, nn.GraphCell) else graph.input_names
        self._owners = {name: block.add(Block("value", name)) for name in inputs}
        self._owners |= {name: block.add(Block("state", name)) for name in self._next}

    def add_node(self, key: str, values: Mapping[str, Any]) -> Block:
        self._values = values
        node = self.block.add(Block("node", key, equation=self._graph.nodes[key]))
        for name in self._graph.reads(key):
            self.block.connect(self._owners[name], node)
            self._read.add(name)
        self._owners |= dict.fromkeys(target_names(parse_targets(key)), node)
        return node

    def inputs_of(self, key: str) -> dict[str, Any]:
        return {name: self._values[name] for name in self._graph.reads(key)}

    def finish(self, output: Any, state: Any) -> None:
        exit = self.block.add(Block("exit"))
        outputs = as_names(self._graph.outputs)
        for name in outputs:
            self.block.connect(self._owners[name], exit)
        # A lone output's shape is on the edge that leaves the graph.
        for name, owner in self._owners.items():
            if name in self._read or (name in outputs and len(outputs) > 1):
                owner.sends |= shapes_of({name: self._values.get(name)})
        for name, source in self._next.items():
            self.block.feedback.add((self._owners[source], self._owners[name]))


def tensors_in(values: Any) -> list[Tensor]:
    return list(named_tensors({"": values}).values())
