"""The HTML page: one file, with no script and nothing to fetch."""

from collections.abc import Mapping, Sequence
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

import rnnlab
from rnnlab.run.report import plots, table
from rnnlab.run.report.ranking import Comparison


def page(comparisons: Sequence[Comparison], best: Mapping[int, tuple[str, str]]) -> str:
    """`best` has the name and text of each comparison's best experiment, by its number from 1."""
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string((files(__package__) / "page.html").read_text("utf-8"))
    return template.render(
        comparisons=comparisons, best=best, table=table, plots=plots, version=rnnlab.__version__
    )
