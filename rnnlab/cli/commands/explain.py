"""Show a model's shapes and parameters, and how each of its loops runs and why."""

import textwrap
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from rnnlab.cli.arguments import add_experiment, experiment_and_overrides
from rnnlab.cli.table import print_table

if TYPE_CHECKING:
    from rnnlab.nn import TracedNode
    from rnnlab.run.timing import LayerTime


def add_arguments(parser: ArgumentParser) -> None:
    add_experiment(parser)
    parser.add_argument("--source", action="store_true", help="print the generated code too")
    parser.add_argument("--svg", type=Path, metavar="FILE", help="draw the model to this file")
    parser.add_argument("--time", action="store_true", help="time each layer, forward and backward")


def run(arguments: Namespace) -> int:
    from rnnlab.run.compose import Experiment

    # Before the imports that take seconds, so that an error is quick.
    config = Experiment(*experiment_and_overrides(arguments)).config()

    from rnnlab.nn import trace_shapes
    from rnnlab.run.diagram import save_diagram
    from rnnlab.run.explain import explain_loops, record_calls
    from rnnlab.run.placement import prepare_in_place
    from rnnlab.run.timing import time_layers

    task, data, (device, inputs, autocast) = prepare_in_place(config)
    with trace_shapes(task.model) as nodes:
        calls = record_calls(task.model, inputs)
    with autocast():
        loops = explain_loops(calls)
    if arguments.svg:
        save_diagram(task.model, inputs, arguments.svg)
    rows = [["block", "class", "input", "output", "parameters"]]
    for call in calls:
        count = sum(parameter.numel() for parameter in call.module.parameters())
        rows.append([call.path, type(call.module).__name__, *call.shapes(), f"{count:,}"])
    print(f"{data.describe()}\n")
    print_table(rows, right=[4])
    _print_nodes(nodes)
    for path, loop in loops.items():
        print(f"\n{path}\n{textwrap.indent(str(loop), '  ')}")
        if arguments.source and loop.source:
            print(f"\n{loop.source}")
    if arguments.time:
        with autocast():
            times = time_layers(task.model, inputs)
        _print_times(times, device.type)
    return 0


def _print_nodes(nodes: "list[TracedNode]") -> None:
    for graph in dict.fromkeys(node.graph for node in nodes):
        rows = [[f"nodes of model.{graph}".removesuffix("."), "shape"]]
        for node in nodes:
            if node.graph == graph:
                equation = " ".join(node.equation.split())
                shapes = ", ".join(map(str, node.shapes.values()))
                rows.append([f"  {node.node} = {equation}", shapes])
        print()
        print_table(rows)


def _print_times(times: "list[LayerTime]", device: str) -> None:
    import torch

    rows = [["layer", "back end", "calls", "forward ms", "backward ms"]]
    for layer in times:
        backward = "-" if layer.backward is None else f"{1000 * layer.backward:.2f}"
        forward = f"{1000 * layer.forward:.2f}"
        rows.append([layer.path, layer.backend or "", str(layer.calls), forward, backward])
    where = f"{torch.get_num_threads()} CPU thread(s)" if device == "cpu" else device
    print(f"\nMedian times for one training batch, on {where}\n")
    print_table(rows, right=[2, 3, 4])
