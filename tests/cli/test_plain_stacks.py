"""`model=gru` in the tasks whose own models are of another kind."""

from pathlib import Path

import pytest

import rnnlab
from rnnlab import nn

BRIEF = "backend=eager trainer={max_steps:1,limit_val_batches:1,limit_test_batches:1}"


@pytest.mark.parametrize(
    ("experiment", "cells"),
    [("seq2seq data.train=pairs.tsv", 4), ("glimpse", 2), ("adding data.length=4", 2)],
)
def test_the_stacks_cells_are_those_of_the_run(cli, experiment, cells):
    Path("pairs.tsv").write_text("a b\tB A\nb a\tA B\n")
    outcome = cli(f"train {experiment} model=lstm {BRIEF} hydra.run.dir=run")
    assert outcome.status == 0, outcome.err
    found = [part for part in rnnlab.load("run").model.modules() if isinstance(part, nn.LSTMCell)]
    assert len(found) == cells
