"""Check the fast path against the plain loop: outputs, states and all gradients."""

from argparse import ArgumentParser, Namespace

from rnnlab.cli.arguments import add_experiment, experiment_and_overrides
from rnnlab.cli.table import print_table

_INCONCLUSIVE = 0.05


def add_arguments(parser: ArgumentParser) -> None:
    add_experiment(parser)


def run(arguments: Namespace) -> int:
    from rnnlab.run.compose import Experiment

    # Before the imports that take seconds, so that an error is quick.
    config = Experiment(*experiment_and_overrides(arguments)).config()

    from rnnlab.nn import IndexLinear
    from rnnlab.run.explain import explain_loops, record_calls
    from rnnlab.run.placement import prepare_in_place
    from rnnlab.run.verify import verify

    task, _, (_, inputs, _) = prepare_in_place(config)
    calls = record_calls(task.model, inputs)
    loops = explain_loops(calls)
    tables = [call.path for call in calls if isinstance(call.module, IndexLinear)]
    for path in tables:
        print(f"{path}: sparse kernels (against plain PyTorch)")
    for path, loop in loops.items():
        print(f"{path}: {loop.backend} ({loop.reason})")
    if not tables and all(loop.backend == "eager" for loop in loops.values()):
        print("Nothing to compare: no layer of this model leaves the plain loop.")
        return 0
    comparisons = verify(task.model, inputs)
    rows = [["", "relative error", "allowed", ""]]
    for item in comparisons:
        verdict = "ok" if item.agrees else "MISMATCH"
        rows.append([item.name, f"{item.error:.1e}", f"{item.tolerance:.0e}", verdict])
    print()
    print_table(rows, right=[1, 2])
    if max(item.tolerance for item in comparisons) > _INCONCLUSIVE:
        print(
            "\nInconclusive: this model amplifies rounding so much that a fault could hide in it. "
            "Verify it with trainer.precision=64, or on shorter sequences."
        )
        return 1
    if failures := sum(not item.agrees for item in comparisons):
        print(f"\n{failures} of {len(comparisons)} differ from the plain loop. Use backend=eager.")
        return 1
    print(f"\nAll {len(comparisons)} agree with the plain loop.")
    return 0
