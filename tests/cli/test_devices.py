"""Two processes on loopback against one, on the same batches. All tests share the second."""

import signal
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import yaml
from live_runs import At, Copies, start
from outcomes import differences, leaves, outcome

from rnnlab.registry import ConfigError, options, resolve_type
from rnnlab.run import ranks
from rnnlab.run.checkpoint import DivergedError
from rnnlab.run.compose import Experiment
from rnnlab.run.folder import Destination
from rnnlab.run.train import resume, train

EXACT = "trainer.precision=64 trainer.log_every_n_steps=1"
TWO = "trainer.devices=2"
LANGUAGE = "tiny.yaml data.batch_size=3 data.unroll=60 trainer.max_steps=5"  # 3 batches an epoch
DROPOUT = f"{LANGUAGE} model.layers.drop={{type:dropout,after:embed}} {TWO}"

CHOOSER = """\
import torch
import rnnlab
from rnnlab.nn.tape import report

@rnnlab.register("chooser")
class Chooser(torch.nn.Module):
    "Reports a choice and a penalty for each row, as a sampler would, but draws nothing."

    def __init__(self, input_size):
        super().__init__()
        self.score = torch.nn.Linear(input_size, 1)
        self.never_used = torch.nn.Parameter(torch.ones(1))

    def forward(self, x):
        score = self.score(x)[..., 0]
        report({"log_probs": [score.sigmoid().log()], "penalties": [0.01 * score.square()]})
        return x
"""


def assert_close(folder, reference):
    a, b = (leaves(outcome(run)) for run in (folder, reference))
    assert a.keys() == b.keys()
    for name, value in a.items():
        if isinstance(value, torch.Tensor | float):  # curves are stored in float32
            tolerance = 1e-9 if isinstance(value, torch.Tensor) else 1e-6
            torch.testing.assert_close(value, b[name], rtol=tolerance, atol=1e-10, msg=name)
        else:
            assert value == b[name], name


def assert_two_match_one(line):
    start(f"{line} {EXACT}", "one")
    start(f"{line} {EXACT} {TWO}", "two")
    assert_close("two", "one")


@pytest.mark.parametrize(
    "words",
    [
        "trainer.accumulate_grad_batches=2 trainer.strategy=ddp",
        "data.batch_size=1 data.unroll=20",  # the second process never has a row
        "plugins=[chooser.py] model.layers.choose={type:chooser,after:rnn} "
        "model.layers.head.regularize={l2:0.1}",
    ],
    ids=["accumulation", "empty share", "reinforce and penalties"],
)
def test_a_language_model_with_carried_state_and_uneven_shares(words):
    Path("chooser.py").write_text(CHOOSER)
    assert_two_match_one(f"{LANGUAGE} {words}")


@pytest.mark.parametrize(
    "words",
    [
        "model.normalize=true model.init=uniform optimizer.type=adamw "
        "trainer.gradient_clip_val=0.1",
        "model.bias=false trainer.accumulate_grad_batches=2",  # no dense gradient at all
    ],
)
def test_sparse_gradients_and_running_maxima(words):
    """The last batch has one row, and so has the validation file."""
    rows = [f"{n % 2} {n % 3 + 1}:{n + 1} {n % 5 + 4}:{9 - n}" for n in range(9)]
    Path("rows.svm").write_text("\n".join(rows))
    Path("row.svm").write_text(rows[0])
    data = "data.train=rows.svm data.val=row.svm data.batch_size=4"
    assert_two_match_one(f"sparse_linear {data} trainer.max_epochs=2 {words}")


def one_experiment_of_each_kind():
    """Of those that bring their own data."""
    kinds = {}
    for file in sorted(Path(__file__).parents[2].glob("experiments/*.yaml")):
        content = yaml.safe_load(file.read_text())
        groups = {k: v for d in content["defaults"] if isinstance(d, dict) for k, v in d.items()}
        if "task" in groups and "dataset" not in content.get("data", {}):
            kinds.setdefault((groups["task"], groups["data"]), file.stem)
    return [
        pytest.param(name, marks=[pytest.mark.thorough] * (i % 2))
        for i, name in enumerate(sorted(kinds.values()))
    ]


def without_draws(node):
    if not isinstance(node, dict):
        return node
    drops = {"p": 0.0} if "dropout" in str(node.get("type")) else {}
    return {key: without_draws(part) for key, part in node.items()} | drops


@pytest.mark.parametrize("name", one_experiment_of_each_kind())
def test_every_task_resumes_exactly_and_trains_on_two_devices(name):
    short = (
        "backend=eager data.batch_size=3 trainer.max_steps=3 trainer.val_check_interval=null "
        f"trainer.limit_val_batches=1 trainer.limit_test_batches=0 {EXACT} "
        "checkpoint.every_seconds=0"
    )
    if name == "sparse_linear":  # from zeros, many rows tie, and rounding then decides the AUC
        short += " model.init=uniform"
    config = Experiment(name, short.split()).config()
    drops = [key for key in options(resolve_type(config.task, "task", "")) if "dropout" in key]
    task = config.task | dict.fromkeys(drops, 0.0)
    hashes = "hash_bits" in options(resolve_type(config.data, "data", ""))
    data = config.data | ({"hash_bits": 8} if hashes else {})
    config = replace(config, data=data, model=without_draws(config.model), task=task)
    train(config, Destination(Path("run"), ""), [copies := Copies(on_train_batch_end=[2])])
    resume(copies.folders[0])
    assert not differences(copies.folders[0], "run")
    two = train(
        replace(config, trainer=config.trainer | {"devices": 2}), Destination(Path("two"), "")
    )
    if name == "glimpse":  # each process draws glimpses of its own
        assert two.metrics == pytest.approx(outcome("run")["metrics"], abs=0.1)
    else:
        assert_close("two", "run")


def test_a_signal_to_either_process_saves_both_and_the_run_resumes_exactly():
    start(DROPOUT)
    other = ranks._idle[1].process
    with pytest.raises(SystemExit, match="143"):
        start(DROPOUT, "cut", At(0, other.terminate))
    assert torch.load("cut/checkpoints/last.ckpt")["global_step"] in (1, 2)
    with pytest.raises(KeyboardInterrupt):
        resume("cut", [At(3, lambda: signal.raise_signal(signal.SIGINT))])
    first, second = torch.load("cut/checkpoints/last.ckpt")["progress"]["processes"]
    assert not torch.equal(first["random"]["cpu"], second["random"]["cpu"])
    resume("cut")
    assert not differences("cut", "run")
    assert ranks._idle[1].process is other  # the same one served all four


def test_divergence_stops_both_processes():
    with pytest.raises(DivergedError):
        start(f"{LANGUAGE} {TWO} optimizer.lr=1e30 trainer.gradient_clip_val=null")


def test_a_killed_process_is_named_and_the_run_can_go_on_with_one():
    start(f"{LANGUAGE} {TWO}")
    other = ranks._idle[1].process
    with pytest.raises(ChildProcessError, match=r"device 1 failed: .* status -9"):
        start(f"{LANGUAGE} {TWO}", "cut", At(4, other.kill))
    config = Path("cut/config.yaml")
    config.write_text(config.read_text().replace("devices: 2", "devices: 1"))
    assert resume("cut").metrics == pytest.approx(outcome("run")["metrics"], rel=1e-5)


def test_what_several_devices_cannot_do_is_refused_before_any_starts():
    with pytest.raises(ConfigError, match="val_check_interval"):
        start(f"{LANGUAGE} {TWO} trainer.val_check_interval={{seconds:5}}")
    assert not Path("run").exists()
