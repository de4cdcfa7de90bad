"""Run folders written by each format version, with the scores that they gave then.

These files never change: every later release must open them. A new format adds a folder.
"""

import json
from pathlib import Path

import pytest

from rnnlab.cli import main
from rnnlab.run.checkpoint import FORMAT_VERSION


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize(
    ("run", "data"), [("language_model", "text.txt"), ("supervised", "rows.svm")]
)
def test_a_stored_run_gives_the_scores_that_it_gave(version, run, data, capsys, monkeypatch):
    monkeypatch.chdir(Path(__file__).parent / f"format_{version}")
    assert main(["eval", run, f"data.test={data}"]) == 0
    expected = json.loads(Path(f"{run}.json").read_text())
    assert json.loads(capsys.readouterr().out) == pytest.approx(expected, rel=1e-5)
