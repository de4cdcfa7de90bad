"""The commands that look at a model without training it: explain, verify and list."""

import json
import re
from pathlib import Path

import pytest

from rnnlab import nn, registry
from rnnlab.run.compose import Experiment
from rnnlab.run.sources import EXPERIMENTS

SORTING_CELL = """\
import rnnlab

@rnnlab.register("sorting")
class Sorting(rnnlab.nn.GRUCell):
    def forward(self, x, state):
        return super().forward(x, state.sort(dim=-1).values)
"""

CHAOTIC_CELL = """\
import rnnlab

@rnnlab.register("chaotic")
class Chaotic(rnnlab.nn.RNNCell):
    def forward(self, x, state):
        return super().forward(x, 8 * state)
"""


def test_explain_shows_shapes_and_parameters(cli):
    rows = [re.split(r"\s\s+", line) for line in cli("explain tiny.yaml").out.splitlines()]
    assert ["model.layers.embed", "Embedding", "[8, 4]", "[8, 4, 6]", "84"] in rows
    assert ["model.layers.rnn.cell", "GRUCell", "[4, 6]", "[4, 12]", "720"] in rows
    assert ["model", "Sequential", "[8, 4]", "[8, 4, 14]", "986"] in rows
    assert not Path("outputs").exists()


def test_explain_prints_the_generated_source_on_request(cli):
    plain, full = (cli(f"explain tiny.yaml backend=auto {flag}").out for flag in ("", "--source"))
    assert "compiled" in plain and "def " not in plain
    assert "def " in full


@pytest.mark.parametrize("name", sorted(path.stem for path in EXPERIMENTS.glob("*.yaml")))
def test_every_experiment_builds_and_takes_a_batch(cli, name):
    offline = "data.dataset=null" if "dataset" in Experiment(name).config().data else ""
    outcome = cli(f"explain {name} backend=eager {offline}")
    assert outcome.status == 0, outcome.err
    assert ("IndexLinear" if name == "sparse_linear" else "model.") in outcome.out


def test_a_cell_that_cannot_be_fused_is_refused_before_training_if_it_must_be(cli):
    Path("sorting.py").write_text(SORTING_CELL)
    outcome = cli(
        "train tiny.yaml plugins=[sorting.py] model.layers.rnn.cell.type=sorting backend=compiled"
    )
    assert outcome.status == 2 and "model.layers.rnn: " in outcome.err and "sort" in outcome.err
    assert not Path("outputs").exists()


def test_the_compiled_path_verifies_and_trains_as_the_plain_loop_does(cli, train):
    dropout = "model.layers.drop={type:dropout,after:embed}"
    outcome = cli(f"verify tiny.yaml backend=compiled {dropout}")
    assert outcome.status == 0, outcome.out
    for name in ("output", "final state", "gradient of initial state", "cell.weight_hh"):
        assert name in outcome.out
    compiled = train(f"backend=auto {dropout}", "compiled")
    assert compiled.json("environment")["backends"]["model.layers.rnn"]["backend"] == "compiled"
    assert compiled.json() == pytest.approx(train(dropout).json(), rel=1e-5)


@pytest.mark.parametrize(
    ("fault", "culprit"),
    [
        (lambda y, state: (y * 1.001, state), "output"),
        (lambda y, state: (y, state * float("nan")), "final state"),
        (lambda y, state: (y + 0.001 * (y - y.detach()), state), "gradient"),
    ],
)
def test_verify_fails_on_a_small_fault_in_the_fast_path(cli, monkeypatch, fault, culprit):
    forward = nn.Recurrent.forward

    def faulty(layer, *args, **kwargs):
        result = forward(layer, *args, **kwargs)
        return result if layer.backend == "eager" else fault(*result)

    monkeypatch.setattr(nn.Recurrent, "forward", faulty)
    outcome = cli("verify tiny.yaml backend=compiled")
    assert outcome.status == 1
    assert next(line for line in outcome.out.splitlines() if "MISMATCH" in line).startswith(culprit)


def test_verify_neither_blames_nor_clears_the_fast_path_of_a_chaotic_model(cli):
    Path("chaotic.py").write_text(CHAOTIC_CELL)
    command = (
        "verify tiny.yaml backend=auto plugins=[chaotic.py] model.layers.rnn.cell.type=chaotic"
    )
    outcome = cli(f"{command} data.unroll=120")
    assert outcome.status == 1 and "Inconclusive" in outcome.out
    assert cli(f"{command} data.unroll=4").status == 0


def test_verify_says_when_there_is_nothing_to_compare(cli):
    assert "Nothing to compare" in cli("verify tiny.yaml").out


def test_list_shows_every_name_with_its_options(cli):
    Path("sorting.py").write_text(SORTING_CELL)
    entries = [line.split() for line in cli("list plugins=[sorting.py]").out.splitlines()]
    listed = {words[0]: words[1:] for words in entries if words}
    assert all(name in listed for kind in registry.KINDS for name in registry.names(kind))
    assert listed["sorting"] == ["input_size,", "hidden_size,", "bias=true,", "reset_before=false"]
    assert "custom_cell" in listed


def test_a_compiled_cell_trains_and_is_explained_in_mixed_precision(cli, train, monkeypatch):
    monkeypatch.setattr("rnnlab.kernels.cpu.machine.HAS_BFLOAT16", True)  # Or nothing is rounded.
    options = "backend=compiled trainer.precision=bf16-mixed"
    assert "products may take torch.bfloat16" in cli(f"explain tiny.yaml {options}").out
    mixed, plain = train(options).json(), train(folder="plain").json()
    assert mixed != plain and mixed["val/loss"] == pytest.approx(plain["val/loss"], rel=0.01)


@pytest.mark.gpu
def test_runs_move_between_the_cpu_and_a_gpu(cli, train):
    on_gpu = "trainer.accelerator=auto backend=compiled"
    assert "Triton" in cli(f"explain tiny.yaml {on_gpu} --time --svg model.svg").out
    assert cli(f"verify tiny.yaml {on_gpu}").status == 0
    for run, elsewhere in ((train(on_gpu, "gpu"), "cpu"), (train(folder="cpu"), "gpu")):
        scores = json.loads(cli(f"eval {run.folder} trainer.accelerator={elsewhere}").out)
        assert scores["val/loss"] == pytest.approx(run.json()["val/loss"], rel=1e-4)


def test_explain_looks_past_a_batch_too_short_to_compile(cli):
    lengths, columns = [1] * 150 + [6] * 50, "data.text_column=0 data.label_column=1"
    Path("rows.tsv").write_text("".join(f"{'w ' * n}\t{i % 2}\n" for i, n in enumerate(lengths)))
    for seed in range(3):
        outcome = cli(f"explain classification data.train=rows.tsv {columns} seed={seed}")
        assert "the plain loop is faster" not in outcome.out and "compiled" in outcome.out


def test_a_plugins_annotations_may_name_what_only_type_checkers_import(cli):
    Path("scaled.py").write_text(
        "import torch, rnnlab\n"
        "@rnnlab.register('scaled')\n"
        "class Scaled(torch.nn.Module):\n"
        "    def __init__(self, gain: float, a: Unseen = None, b: 'arrays.Unseen' = None):\n"
        "        super().__init__()\n"
        "        self.gain = gain\n"
        "    def forward(self, x: Unseen) -> Unseen:\n"
        "        return self.gain * x\n"
    )
    parts = "layers:{f:{type:scaled,gain:%s}},nodes:{y:'f(x)'},outputs:y"
    graph = f"{{type:graph,after:head,inputs:[x],{parts}}}"
    line = f'explain tiny.yaml plugins=[scaled.py] "model.layers.last={graph}"'
    assert (outcome := cli(line % 2)).status == 0, outcome.err
    assert "gain: expected a number" in cli(line % "much").err
