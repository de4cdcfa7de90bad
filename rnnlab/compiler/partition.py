"""Divides a body into a forward and a backward program, and chooses what passes between them."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import networkx as nx

from rnnlab.compiler.differentiate import Body
from rnnlab.compiler.program import Buffer, Extent, Place, Program
from rnnlab.compiler.values import Op, Piece, Row, Value, needed_for, width_of, with_offsets


class Columns(NamedTuple):
    buffer: Buffer
    offset: int
    width: int


@dataclass
class Programs:
    """A loop's programs and their buffers, keyed by position in `Body`'s inputs and results."""

    inference: Program
    inputs: dict[int, Buffer]
    outputs: list[Buffer]
    training: Program = field(init=False)
    backward: Program = field(default_factory=lambda: Program("backward", reverse=True))
    saved: Buffer = field(default_factory=lambda: Buffer("saved", Extent.SEQUENCE))
    result_grads: dict[int, Buffer] = field(default_factory=dict)
    input_grads: dict[int, Buffer] = field(default_factory=dict)
    weight_grads: list[tuple[int, Columns, Columns]] = field(default_factory=list)
    """`(input, a product's operand, the product's gradient)`."""


def narrow_products(programs: Programs, inputs: Collection[int]) -> None:
    """Gives 16 bits to those `inputs`, their gradients, and the factors of weights' gradients."""
    wide = {buffer for i, buffer in programs.input_grads.items() if i not in inputs}
    narrow = [
        b for i, b in (*programs.inputs.items(), *programs.input_grads.items()) if i in inputs
    ]
    for buffer in (*narrow, *(c.buffer for _, *factors in programs.weight_grads for c in factors)):
        buffer.narrow = buffer not in wide and buffer is not programs.saved


def partition(body: Body, extents: list[Extent], states: int) -> Programs:
    """`extents` has an entry for each input, of which the first `states` are carried."""
    forward = Program("forward")
    inputs = {}
    for i, value in enumerate(body.inputs):
        if value is not None:
            kind = "state" if i < states else "input" if extents[i] is Extent.SEQUENCE else "param"
            inputs[i] = Buffer(f"{kind}{i}", extents[i], value.width)
            forward.given[value] = Place(inputs[i])
    for i, row in enumerate(body.results[:states]):
        forward.swaps.append((inputs[i], forward.store_in_new(row, f"next{i}", Extent.ROWS)))
    outputs = [
        forward.store_in_new(row, f"output{i}", Extent.SEQUENCE)
        for i, row in enumerate(body.results[states:])
    ]
    programs = Programs(forward, inputs, outputs)
    programs.training = replace(forward, stores=list(forward.stores))
    _store_gradients(programs, body, extents, states)
    _save_for_backward(programs, states)
    return programs


def _store_gradients(programs: Programs, body: Body, extents: list[Extent], states: int) -> None:
    backward = programs.backward
    for i, value in enumerate(body.result_grads):
        extent = Extent.ROWS if i < states else Extent.SEQUENCE
        name = f"grad_next{i}" if i < states else f"grad_output{i - states}"
        if value is not None or i < states:
            programs.result_grads[i] = Buffer(name, extent, width_of(body.results[i]))
        if value is not None:
            backward.given[value] = Place(programs.result_grads[i])

    known: dict[tuple[Row, Extent], Buffer] = {}

    def buffer_for(row: Row, name: str, extent: Extent) -> Buffer:
        """Gradients are often equal, such as those of the two products that a gate adds."""
        if (row, extent) not in known:
            known[row, extent] = backward.store_in_new(row, name, extent, add=extent is Extent.ROWS)
        return known[row, extent]

    for i, row in enumerate(body.input_grads):
        name = f"grad_{programs.inputs[i].name}" if i in programs.inputs else ""
        if i < states:
            carried = programs.result_grads[i]
            row = row or (Piece(body.zero, carried.width),)
            backward.swaps.append((carried, backward.store_in_new(row, name, Extent.ROWS)))
        elif row is not None:
            extent = Extent.SEQUENCE if extents[i] is Extent.SEQUENCE else Extent.ROWS
            programs.input_grads[i] = buffer_for(row, name, extent)

    def columns_for(row: Row, name: str) -> Columns:
        for (stored, extent), buffer in known.items():
            for start, (offset, _) in enumerate(with_offsets(stored)):
                if extent is Extent.SEQUENCE and stored[start : start + len(row)] == row:
                    return Columns(buffer, offset, width_of(row))
        return Columns(buffer_for(row, name, Extent.SEQUENCE), 0, width_of(row))

    operands: dict[Row, Columns] = {}
    for n, (i, operand, grad) in enumerate(body.weight_grads):
        if operand not in operands and any(piece.value.op is Op.MAP for piece in operand):
            operands[operand] = columns_for(operand, f"operand{n}")  # It need not be kept.
        elif operand not in operands:
            operands[operand] = Columns(*_save(programs, operand), width_of(operand))
        programs.weight_grads.append((i, operands[operand], columns_for(grad, f"grad_product{n}")))


def _save(programs: Programs, row: Row) -> Place:
    place = programs.saved.reserve(width_of(row))
    programs.training.store(row, place)
    for offset, piece in with_offsets(row):
        if piece.value.op is not Op.CONSTANT:
            programs.backward.given.setdefault(piece.value, place.shifted(offset))
    return place


def _save_for_backward(programs: Programs, states: int) -> None:
    """Saves the narrowest set of values from which the rest can be recomputed: a minimum cut.

    Products and reductions are never recomputed. For an LSTM the cut is its gates and `c`.
    """
    backward = programs.backward
    carried = [programs.inputs[i] for i in range(states)]
    kept: dict[Value, Place] = {}
    for value, place in programs.training.given.items():
        if place.buffer.extent is Extent.SEQUENCE:
            kept[value] = place
        elif place.buffer not in carried:
            backward.given[value] = place

    stored = [store.piece.value for store in backward.stores]
    gradients = set(programs.result_grads.values())
    late = {value for value, place in backward.given.items() if place.buffer in gradients}
    flow = nx.DiGraph()
    flow.add_nodes_from(["forward", "backward"])
    for value in needed_for(stored, backward.given):
        if value in backward.given:
            continue
        early = [arg for arg in value.args if (arg, "out") in flow]
        if not late.isdisjoint(value.args):
            late.add(value)
            flow.add_edges_from(((arg, "out"), "backward") for arg in early)
        elif early or value.op in (Op.INPUT, Op.PRODUCT, Op.REDUCE):
            # Keeping an input costs no copy, so it wins a tie.
            flow.add_edge((value, "in"), (value, "out"), capacity=4 * value.width - (value in kept))
            if value.op in (Op.INPUT, Op.PRODUCT, Op.REDUCE):
                flow.add_edge("forward", (value, "in"))
            flow.add_edges_from(((arg, "out"), (value, "in")) for arg in early)
    flow.add_edges_from(((v, "out"), "backward") for v in stored if (v, "out") in flow)

    _, (before, after) = nx.minimum_cut(flow, "forward", "backward")
    cut = [
        v for v in needed_for(stored, backward.given) if (v, "in") in before and (v, "out") in after
    ]
    for value in cut:
        if value in kept:
            backward.given[value] = kept[value]
        elif value.width > 1:
            _save(programs, (Piece(value, value.width),))
    _save(programs, tuple(Piece(value, 1) for value in cut if value not in backward.given))
