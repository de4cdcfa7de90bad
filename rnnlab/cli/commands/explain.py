"""Show a model's shapes and parameters, and how each of its loops runs and why."""

import textwrap
from argparse import ArgumentParser, Namespace

from rnnlab.cli.arguments import add_experiment, experiment_and_overrides
from rnnlab.cli.table import print_table


def add_arguments(parser: ArgumentParser) -> None:
    add_experiment(parser)
    parser.add_argument("--source", action="store_true", help="print the generated code too")


def run(arguments: Namespace) -> int:
    from rnnlab.run.assemble import prepare
    from rnnlab.run.compose import Experiment
    from rnnlab.run.explain import explain_loops, first_inputs, record_calls

    task, data = prepare(Experiment(*experiment_and_overrides(arguments)).config())
    calls = record_calls(task.model, first_inputs(task, data))
    loops = explain_loops(calls)
    rows = [["block", "class", "input", "output", "parameters"]]
    for call in calls:
        count = sum(parameter.numel() for parameter in call.module.parameters())
        rows.append([call.path, type(call.module).__name__, *call.shapes(), f"{count:,}"])
    print(f"{data.describe()}\n")
    print_table(rows, right=[4])
    for path, loop in loops.items():
        print(f"\n{path}\n{textwrap.indent(str(loop), '  ')}")
        if arguments.source and loop.source:
            print(f"\n{loop.source}")
    return 0
