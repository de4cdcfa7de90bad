"""`explain`'s nodes, drawing and times, and copies of a trained task."""

import copy
import pickle
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

import rnnlab


def rows(outcome):
    assert outcome.status == 0, outcome.err
    return [re.split(r"\s\s+", line.strip()) for line in outcome.out.splitlines()]


def test_explain_lists_nodes_and_draws(cli):
    small = "data.train=text.txt data.batch_size=2 data.unroll=4 backend=eager"
    listed = rows(cli(f"explain custom_cell {small} --svg figures/model.svg"))
    assert ["h_new = (1 - f) * h + f * n", "[2, 128]"] in listed
    drawn = set(ElementTree.parse("figures/model.svg").getroot().itertext())
    assert {"upper", "= (1 - f) * h + f * n", "[4, 2, 64]", "[eager]"} <= drawn


@pytest.mark.parametrize(
    ("file", "message"), [("tiny.yaml", "must end in .svg"), ("text.txt/a.svg", "cannot write")]
)
def test_a_bad_file_for_the_drawing_is_a_clear_error(cli, file, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    outcome = cli(f"explain tiny.yaml --svg {file}")
    assert outcome.status == 2 and message in outcome.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_explain_times_the_layers(cli):
    listed = rows(cli("explain tiny.yaml --time"))
    header, *times = listed[-5:]
    assert header == ["layer", "back end", "calls", "forward ms", "backward ms"]
    assert times[2][:3] == ["model.layers.rnn", "eager", "1"]
    assert all(re.fullmatch(r"\d+\.\d\d", cell) for row in times for cell in row[-2:])


def test_a_loaded_task_can_be_copied_and_stays_tied(train):
    run = train("task.tie_weights=true model.layers.embed.output_size=12")
    task = rnnlab.load(run.folder)
    expected = task.generate("the ")
    for twin in (task, copy.deepcopy(task), pickle.loads(pickle.dumps(task))):
        twin.load_state_dict(task.state_dict())
        assert twin.model.layers["head"].weight is twin.model.layers["embed"].weight
        assert (twin.model.layers["head"].weight is task.model.layers["head"].weight) == (
            twin is task
        )
        assert twin.generate("the ") == expected
