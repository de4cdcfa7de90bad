"""Rank runs and sweeps on a validation score; write a page, CSV files and the best config.

examples:
  rnnlab report outputs/my_sweep
  rnnlab report outputs/a outputs/b --metric val/accuracy --output comparison
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rnnlab.cli.table import print_table

if TYPE_CHECKING:
    from rnnlab.run.report.ranking import Comparison


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("folders", nargs="+", metavar="DIR", help="a run, a sweep, or a folder with any below it")
    add("--metric", metavar="val/NAME", help="to rank by (default: the sweep's, or val/loss)")
    add("--direction", choices=["minimize", "maximize"], help="if the metric's name does not say")
    add(
        "--across",
        action="append",
        default=[],
        metavar="KEY",
        help="rank together runs that differ in this key of the task or data",
    )
    add(
        "-o",
        "--output",
        metavar="DIR",
        help="where to write (default: DIR/report; with several DIRs, report)",
    )


def run(arguments: Namespace) -> int:
    from rnnlab.run.report.files import write_report
    from rnnlab.run.report.ranking import compare
    from rnnlab.run.report.runs import find_runs

    folders, named = arguments.folders, arguments.output
    comparisons = compare(
        find_runs(folders),
        metric=arguments.metric,
        direction=arguments.direction,
        across=arguments.across,
    )
    _print_ranking(comparisons)
    folder = Path(named or Path(folders[0] if len(folders) == 1 else "", "report")).expanduser()
    files = write_report(comparisons, folder, is_named=bool(named))
    print("\nWrote", *files, sep="\n  ")
    return 0


def _print_ranking(comparisons: Sequence["Comparison"]) -> None:
    from rnnlab.run.report import table

    if len(comparisons) > 1:
        print(f"These runs differ in their task or data, so there are {len(comparisons)} tables.")
        print("If a key does not change what is scored, `rnnlab report --across KEY` joins them.")
    for number, comparison in enumerate(comparisons, 1):
        lead = f"\n{number}. " if len(comparisons) > 1 else ""
        print(f"{lead}{table.title(comparison)}", *table.problem_settings(comparison), sep="  ")
        print(f"{table.summary(comparison)}\n")
        # The page and the CSV files have every score; a terminal has room for few.
        names = comparison.metric.removeprefix("val/"), "loss", "accuracy"
        shown = [metric for metric in comparison.metrics() if metric.partition("/")[2] in names]
        columns = table.columns(comparison, shown)
        rows = zip(*([column.heading, *column.cells] for column in columns), strict=True)
        print_table(list(rows), [at for at, column in enumerate(columns) if column.is_number])
        if notes := table.notes(comparison):
            print("", *notes, sep="\n")
        if failures := table.failures(comparison):
            print("\nFailed:", *(f"{folder}: {cause}" for folder, cause in failures), sep="\n  ")
