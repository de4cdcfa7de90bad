import gzip
from pathlib import Path

import pytest

CELL = "model.layers.rnn.cell"

OVERRIDES = {
    "sed=1": "sed: unknown key. Did you mean 'seed'?",
    "seed=1,2": "needs `train -m`",
    "seed=-1": "seed: must be from 0",
    "seed": "seed: not an override",
    "backend=eagre": "backend: unknown value 'eagre'. Did you mean 'eager'?",
    "model=lstmm": "Did you mean 'lstm'?",
    "optimizer.lrr=1": "optimizer.lrr: unknown key. Did you mean 'lr'?",
    "optimizer.lr=fast": "optimizer.lr: expected a number, got 'fast'",
    "optimizer.lr=-1": "optimizer: Invalid learning rate",
    "optimizer.type=sgdd": "optimizer.type: unknown optimizer type 'sgdd'. Did you mean 'sgd'?",
    "optimizer.type=sparse_adam": "does not support dense gradients",
    "scheduler.type=step_lr": "scheduler.step_size: this key is required",
    "scheduler={type:linear_lr,interval:steps}": "scheduler.interval: unknown value 'steps'",
    "early_stopping.patienc=1": "early_stopping.patienc: unknown key. Did you mean 'patience'?",
    "trainer.max_step=1": "trainer.max_step: unknown key. Did you mean 'max_steps'?",
    "trainer.logger=false": "trainer.logger: rnnlab sets this itself",
    "trainer.val_check_interval=0": "trainer.val_check_interval: got 0",
    "trainer={val_check_interval:99,check_val_every_n_epoch:1}": "val_check_interval: got 99",
    "trainer.num_nodes=2": "trainer.num_nodes: a run uses the devices of one machine",
    "task.tie_weight=true": "task.tie_weight: unknown key. Did you mean 'tie_weights'?",
    "task.tie_weights=true": "give the embedding output_size=12",
    "task.temperature=-1": "task.temperature: must be zero or more",
    "data.level=words": "data.level: unknown value 'words'. Did you mean 'word'?",
    "data.batch_size=0": "data.batch_size: a size must be at least 1",
    "data.batch_size=9999": "too few for data.batch_size=9999",
    "data.val_fraction=1": "data.val_fraction: must lie between 0 and 1",
    "data.train=${nowhere}": "data.train: Interpolation key 'nowhere' not found",
    "data.train=${open": "data.train: ",
    "data.train=missing.txt": "missing.txt: No such file",
    "data.test=missing.txt": "data.test: ",
    "data.train=empty.txt": "empty.txt: the file is empty",
    "data.train=latin.txt": "latin.txt: cannot be decoded as utf-8",
    "data.train=cut.gz": "cut.gz: Compressed file ended",
    "data.encoding=klingon": "unknown encoding: klingon",
    f"{CELL}.hiden_size=3": f"{CELL}.hiden_size: unknown key. Did you mean 'hidden_size'?",
    f"{CELL}.type=lsmt": f"{CELL}.type: unknown block type 'lsmt'. Did you mean 'lstm'?",
    f"{CELL}.input_size=5": f"{CELL}: size mismatch: its input_size is 5, but it gets 6",
    "model.layers.head.output_size=3": "the task needs an output of size 14",
    "plugins=[missing.py]": "missing.py: no such file",
    "plugins=[broken.py]": "broken.py:2: ZeroDivisionError",
    "hydra.run.dir=text.txt": "hydra.run.dir: text.txt",
}

EXPERIMENTS = {
    "": "empty",
    "- a list": "not a mapping",
    "seed: [1\nbackend: eager": "line 2",
    "seed: 1\nseed: 2": "duplicate key seed",
    "defaults: [bad]": "leads back to itself",
    "defaults: tiny": "`defaults` must be a list",
    "defaults: [tiny, {task: language_modle}]": "task",
    "defaults: [rnnlab, {data: txt}]": "no data named 'txt'. Did you mean 'text'?",
    "defaults: [rnnlab, {data: text}, {task: language_model}]": "model: this key is required",
    "defaults: [tiny]\nmodel: {layers: {on: {type: relu}}}": "Put it in quotes",
}


def assert_refused(outcome, message):
    assert outcome.status == 2
    assert message in outcome.err and "Traceback" not in outcome.err
    assert not Path("outputs").exists()


@pytest.mark.parametrize("override", OVERRIDES)
def test_a_bad_override_stops_before_a_folder_is_made(cli, override):
    Path("empty.txt").write_text(" \n")
    Path("latin.txt").write_text("café " * 50, encoding="latin-1")
    Path("cut.gz").write_bytes(gzip.compress(b"text " * 50)[:-9])
    Path("broken.py").write_text("import rnnlab\n1 / 0\n")
    assert_refused(cli(f"train tiny.yaml {override}"), OVERRIDES[override])


@pytest.mark.parametrize("content", EXPERIMENTS)
def test_a_bad_experiment_file(cli, content):
    Path("bad.yaml").write_text(content)
    assert_refused(cli("train bad.yaml"), EXPERIMENTS[content])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train charlm", "charlm: no such experiment. Did you mean 'char_lm'?"),
        ("explain missing.yaml", "missing.yaml: no such file"),
        ("train sed=1", "Did you mean 'seed'?"),
        ("train tiny.yaml -m 'seed=interval(0,1)'", "a grid takes a list of values"),
        ("eval missing", "missing: no such folder"),
        ("predict . text.txt", "holds no checkpoints/best.ckpt"),
        ("list plugin=a.py", "Did you mean 'plugins'?"),
    ],
)
def test_a_bad_command(cli, line, message):
    assert_refused(cli(line), message)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-m optimizer.lrr=1,2", "optimizer.lrr: unknown key"),
        (
            "trainer.max_steps=null trainer.max_time=00:00:00:05 scheduler.type=linear_lr",
            "scheduler.total_iters: this key is required",
        ),
    ],
)
def test_late_faults_too_come_before_any_folder(cli, words, message):
    outcome = cli(f"train tiny.yaml {words}")
    assert outcome.status == 2 and message in outcome.err and not Path("outputs").exists()
