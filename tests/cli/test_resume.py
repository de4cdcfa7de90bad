"""A stopped run goes on to the same bits. A copy of a live folder is what a kill would leave."""

import errno
import json
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from live_runs import At, Copies, start
from outcomes import curves, differences
from torch.utils.data import DataLoader

import rnnlab
from rnnlab.data import DataModule, Windows
from rnnlab.data.batches import ExampleBatches
from rnnlab.registry import ConfigError, Sizes, catalogue
from rnnlab.run.folder import WriteError
from rnnlab.run.train import resume
from rnnlab.tasks import Task

EVERY_STEP = "checkpoint.every_seconds=0 trainer.log_every_n_steps=2"
LANGUAGE = (
    "tiny.yaml model.layers.drop={type:dropout,after:embed} model.layers.rnn.cell.type=lstm "
    "data.unroll=5 data.test=text.txt trainer.max_steps=null trainer.max_epochs=2"
)  # five batches an epoch
SPARSE = (
    "sparse_mlp data.train=rows.svm data.batch_size=8 model.layers.features.normalize=true "
    "trainer.max_epochs=2"
)


def unfinished(line=LANGUAGE, step=3):
    """The folder of a run that was killed in this step. `run` is the same run, finished."""
    start(f"{line} {EVERY_STEP}", "run", copies := Copies(on_before_optimizer_step=[step]))
    return Path(copies.folders[0])


def contents(folder):
    files = filter(Path.is_file, Path(folder).rglob("[!.]*"))
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


@pytest.fixture(autouse=True)
def data():
    Path("text.txt").write_text(Path("text.txt").read_text()[:110])
    draw = random.Random(0)
    with Path("rows.svm").open("w") as file:
        for _ in range(40):
            keys = sorted(draw.sample(range(1, 30), 4))
            print(keys[0] % 2, *(f"{key}:{draw.uniform(0, 9):.2f}" for key in keys), file=file)


@pytest.mark.parametrize(
    ("line", "batches"),
    [
        (f"{LANGUAGE} scheduler={{type:step_lr,step_size:1}}", [0, 2, 4, 5, 6, 9]),
        (
            f"{LANGUAGE} trainer.accumulate_grad_batches=2 trainer.val_check_interval=3 "
            "scheduler={type:reduce_lr_on_plateau,patience:0,threshold:0.5}",
            [3, 4, 5, 7],
        ),
        (f"{LANGUAGE} trainer.max_steps=7 scheduler={{type:one_cycle_lr}}", [6]),
        (f"{LANGUAGE} optimizer.type=nadam trainer.precision=64", [6]),
        (f"{LANGUAGE} trainer.check_val_every_n_epoch=2 trainer.limit_train_batches=3", [3, 4]),
        (f"{SPARSE} optimizer.type=adamw", [3, 5, 7]),
        (f"{SPARSE} optimizer.type=adagrad trainer.accumulate_grad_batches=3", [4, 9]),
        (f"{SPARSE} optimizer={{type:sgd,momentum:0.9}}", [7]),
    ],
    ids=["epochs", "plateau", "max_steps", "dtypes", "rare validation", "adamw", "adagrad", "sgd"],
)
def test_a_run_killed_anywhere_ends_with_the_same_bits(line, batches):
    copies = Copies(on_train_batch_end=batches, on_validation_end=[1])
    start(f"{line} {EVERY_STEP}", "run", copies)
    assert len(copies.folders) >= len(batches)
    for folder in copies.folders:
        resume(folder)
        assert not differences(folder, "run"), folder


def test_real_kills_at_seeded_moments():
    script = Path(__file__).parents[1] / "kills.py"
    done = subprocess.run([sys.executable, script, "--kills=3"], capture_output=True, text=True)
    assert done.returncode == 0 and "3 of 3" in done.stdout, done.stdout + done.stderr


def test_saving_and_its_frequency_change_nothing():
    start(LANGUAGE)
    start(f"{LANGUAGE} checkpoint.every_seconds=0", "often")
    assert not differences("often", "run")


def test_early_stopping_and_the_best_checkpoint_are_remembered():
    Path("other.txt").write_text("mmhhggddnnccss")  # the better the fit, the worse this scores
    line = (
        "tiny.yaml data.val=other.txt optimizer.lr=0.05 trainer.max_steps=99 "
        "trainer.val_check_interval=5 early_stopping.patience=2"
    )
    copies = Copies(on_train_batch_end=[12], on_train_end=[0])
    start(line, "run", copies)
    for folder in copies.folders:
        assert resume(folder).step == 5
        assert [step for step, _ in curves(folder)["val/loss"]] == [5, 10, 15]
        assert not differences(folder, "run")


@pytest.mark.parametrize("lost", [["checkpoints", "environment.json", "status.json"], []])
def test_a_run_killed_before_its_first_checkpoint_or_after_its_last(lost):
    start(f"{LANGUAGE} parameter_budget=3000")
    shutil.copytree("run", "cut", ignore=shutil.ignore_patterns("metrics.json", *lost))
    Path("cut/metrics.json.partial").write_text("{")
    resume("cut")
    assert not differences("cut", "run")
    assert sorted(Path("cut").glob("*.json*")) == [
        Path("cut", name) for name in ("environment.json", "metrics.json", "status.json")
    ]


@pytest.mark.parametrize(
    ("number", "raised"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_a_signal_saves_the_step_that_it_interrupts_again_and_again(number, raised):
    start(LANGUAGE)
    handler = signal.getsignal(number)
    with pytest.raises(raised) as caught:
        start(LANGUAGE, "cut", At(2, lambda: signal.raise_signal(number)))
    assert getattr(caught.value, "code", 143) == 143 and signal.getsignal(number) == handler
    assert torch.load("cut/checkpoints/last.ckpt")["global_step"] == 3
    with pytest.raises(raised):
        resume("cut", [At(9, lambda: signal.raise_signal(number))])
    status = json.loads(Path("cut/status.json").read_text())
    assert (status["step"], status["finished"]) == (10, False)
    resume("cut")
    assert not differences("cut", "run")
    final = json.loads(Path("cut/status.json").read_text())
    assert final["finished"] and final["seconds"] >= status["seconds"] > 0


def test_a_second_ctrl_c_does_not_wait():
    with pytest.raises(KeyboardInterrupt):
        start(LANGUAGE, "cut", At(2, lambda: [signal.raise_signal(signal.SIGINT) for _ in "12"]))
    assert torch.load("cut/checkpoints/last.ckpt")["global_step"] == 0


@pytest.mark.parametrize(("room", "file"), [(9000, "last.ckpt"), (10, "events.out")])
def test_a_failed_write_is_an_error_and_the_checkpoint_before_stays_good(room, file):
    start(f"{LANGUAGE} {EVERY_STEP}")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    fill_disk = At(3, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1])))
    with pytest.raises(WriteError, match=f"{file}.*{os.strerror(errno.EFBIG)}"):
        try:
            start(f"{LANGUAGE} {EVERY_STEP} trainer.enable_progress_bar=false", "cut", fill_disk)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.name for path in Path("cut/checkpoints").iterdir()] == ["last.ckpt"]
    assert torch.load("cut/checkpoints/last.ckpt")["global_step"] == 3
    resume("cut")
    assert not differences("cut", "run")


def test_a_callbacks_exception_passes_through_and_leaves_the_folder_free():
    with pytest.raises(ZeroDivisionError):
        start(LANGUAGE, "cut", At(6, lambda: 1 / 0))
    assert resume("cut").metrics == start(LANGUAGE).metrics


def test_resuming_a_finished_run_changes_nothing():
    result = start(LANGUAGE)
    Path("text.txt").unlink()
    before = contents("run")
    again = resume("run")
    assert (again.step, again.metrics, contents("run")) == (result.step, result.metrics, before)


def test_a_folder_that_a_live_run_holds_is_refused():
    def intrude():
        with pytest.raises(ConfigError, match="a live process holds"):
            resume("run")
        intrusions.append(1)

    intrusions = []
    start(LANGUAGE, "run", At(1, intrude))
    assert intrusions


def test_data_is_known_by_its_content():
    folder, text = unfinished(), Path("text.txt").read_text()
    before = contents(folder)
    Path("text.txt").write_text(text.replace("cat", "act", 1))
    with pytest.raises(ConfigError, match=r"data\.train: .*text\.txt has changed"):
        resume(folder)
    Path("text.txt").unlink()
    with pytest.raises(ConfigError, match=r"text\.txt: No such file"):
        resume(folder)
    assert contents(folder) == before
    Path("moved ${x}.txt").write_text(text)
    config = folder / "config.yaml"
    config.write_text(config.read_text().replace("text.txt", r"moved \${x}.txt"))
    resume(folder)
    assert not differences(folder, "run")


def test_an_edit_that_would_change_the_run_is_refused():
    config = unfinished() / "config.yaml"
    config.write_text(config.read_text().replace("max_epochs: 2", "max_epochs: 3"))
    with pytest.raises(ConfigError, match=r"trainer\.max_epochs was 2"):
        resume(config.parent)


def test_a_run_goes_on_from_elsewhere_with_the_threads_that_it_had(monkeypatch, threads):
    threads(2)
    folder = unfinished()
    threads(1)
    Path("elsewhere").mkdir()
    folder.rename("elsewhere/moved")
    monkeypatch.chdir("elsewhere")
    seen = []
    resume("moved", [At(5, lambda: seen.append(torch.get_num_threads()))])
    assert seen == [2] and torch.get_num_threads() == 1
    assert not differences("moved", "../run")


def test_a_run_begun_on_a_gpu_is_resumed_and_scored_without_one(cli):
    folder = unfinished()
    config = folder / "config.yaml"
    config.write_text(config.read_text().replace("accelerator: cpu", "accelerator: cuda"))
    metrics = resume(folder).metrics
    assert json.loads(cli(f"eval {folder}").out) == pytest.approx(metrics, rel=1e-4)


def test_skipped_batches_are_not_built(monkeypatch):
    folder, build, built = (
        unfinished(f"{LANGUAGE} trainer.limit_val_batches=0", 9),
        Windows.build,
        [],
    )
    monkeypatch.setattr(Windows, "build", lambda s, *args: built.append(args[0]) or build(s, *args))
    resume(folder, [At(9, lambda: built.append("step"))])
    assert built[: built.index("step")] == [0, 4]  # the first shows the model's loops


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    weights = next(iter(torch.load(path)["state_dict"].values())).numpy().tobytes()
    data[data.index(weights)] ^= 1
    path.write_bytes(data)


def test_damage_gets_a_message_that_names_the_file():
    folder = unfinished(step=7)
    for name, spoil, message in [
        ("checkpoints/last.ckpt", flip_a_bit, "damaged.*start again"),
        ("checkpoints/last.ckpt", lambda path: os.truncate(path, 999), "damaged"),
        ("checkpoints/last.ckpt", lambda path: torch.save({"format_version": 1}, path), "damaged"),
        ("checkpoints/last.ckpt", lambda path: torch.save({"format_version": 9}, path), "upgrade"),
        ("checkpoints/last.ckpt", Path.unlink, "missing.*best.ckpt"),
        ("checkpoints/best.ckpt", flip_a_bit, "damaged"),
        ("checkpoints/best.ckpt", Path.unlink, "missing"),
        ("config.yaml", lambda path: path.write_text("{"), "damaged"),
        ("environment.json", lambda path: path.write_text("{"), "damaged"),
    ]:
        good = (folder / name).read_bytes()
        spoil(folder / name)
        with pytest.raises(ConfigError, match=f"{name}: .*{message}"):
            resume(folder)
        (folder / name).write_bytes(good)


def test_resuming_runs_no_code_of_the_folder(monkeypatch):
    plugin = (
        "import pathlib, rnnlab\npathlib.Path(__file__ + '.ran').touch()\n"
        "rnnlab.register('mine')(type('Mine', (rnnlab.nn.GRUCell,), {}))\n"
    )
    for name in ("cells.py", "theirs.py"):
        Path(name).write_text(plugin)
    folder = unfinished(f"{LANGUAGE} plugins=[cells.py] model.layers.rnn.cell.type=mine")
    config = folder / "config.yaml"
    config.write_text(config.read_text().replace("cells.py", "theirs.py"))
    monkeypatch.setattr(catalogue, "_registered", {})
    with pytest.raises(ConfigError, match="only when you name them"):
        resume(folder)
    assert not Path("theirs.py.ran").exists()
    resume(folder, plugins=["theirs.py"])
    assert not differences(folder, "run")


def test_a_stored_config_is_not_interpolated(monkeypatch):
    Path("theirs").mkdir()
    text = unfinished().joinpath("config.yaml").read_text()
    Path("theirs/config.yaml").write_text(text.replace("text.txt", "${oc.env:NAME}"))
    monkeypatch.setenv("NAME", "text.txt")
    with pytest.raises(ConfigError, match=r"\$\{oc.env:NAME\}: No such file"):
        resume("theirs")


def test_a_plugin_that_hides_a_built_in_type_is_missed_even_with_no_checkpoint(monkeypatch):
    Path("mine.py").write_text(
        "import rnnlab\nrnnlab.register('gru')(type('Mine', (rnnlab.nn.RNNCell,), {}))"
    )
    start("tiny.yaml plugins=[mine.py]")
    Path("cut").mkdir()
    shutil.copy("run/config.yaml", "cut")
    monkeypatch.setattr(catalogue, "_registered", {})
    with pytest.raises(ConfigError, match="only when you name them"):
        resume("cut")


POINTS = torch.linspace(0, 1, 24).view(12, 2)


@pytest.mark.parametrize(
    "make_loader",
    [
        lambda: DataLoader(POINTS, 3, shuffle=True),
        lambda: DataLoader(POINTS, 3, shuffle=True, generator=torch.Generator().manual_seed(1)),
        lambda: ExampleBatches(POINTS.__getitem__, 12, 3, seed=1),
    ],
    ids=["global generator", "own generator", "batches"],
)
def test_a_users_own_task_loader_and_random_numbers_resume_too(make_loader):
    @rnnlab.register("points")
    class Points(DataModule):
        def __init__(self, sources):
            super().__init__()

        def read(self, splits):
            self.batches = {"val": DataLoader(POINTS, 12)}

        def train_dataloader(self):
            return make_loader()

    @rnnlab.register("denoise")
    class Denoise(Task):
        @classmethod
        def sizes(cls, data):
            return Sizes((torch.ones(3, 2),), output_size=2)

        def model_inputs(self, batch):
            return super().model_inputs([batch])

        def training_losses(self, batch):
            noise = random.random() + np.random.rand() + torch.rand(())
            return (self.model(batch + noise) - batch).square().sum(1), len(batch)

        def validation_step(self, batch):
            self.log("val/loss", self.training_losses(batch)[0].mean(), batch_size=1)

    Path("own.yaml").write_text(
        "defaults: [rnnlab, _self_]\ndata: {type: points, sources: [rows.svm, text.txt]}\n"
        "task: {type: denoise}\nmodel: {type: linear}\ntrainer: {max_epochs: 3}\n"
    )
    start(f"own.yaml {EVERY_STEP}", "run", copies := Copies(on_train_batch_end=[2, 4, 6, 7]))
    for folder in copies.folders[:-1]:
        resume(folder)
        assert not differences(folder, "run")
    Path("text.txt").write_text("other")
    with pytest.raises(ConfigError, match=r"data\.sources\[1\]: text\.txt has changed"):
        resume(copies.folders[-1])


def test_an_unfinished_run_of_the_first_release_goes_on_from_its_weights(caplog):
    stored = Path(__file__).parents[1] / "stored/format_1/unfinished"
    folder = Path(shutil.copytree(stored, "old"))
    before, step = curves(folder), torch.load(folder / "checkpoints/last.ckpt")["global_step"]
    resume(folder, [At(step - 1, lambda: pytest.fail("it began again"))])
    assert "will not end with the bits" in caplog.text
    assert curves(folder)["val/loss"][:2] == before["val/loss"]
    assert [step for step, _ in curves(folder)["val/loss"]] == [3, 6, 9, 12]
    assert (
        torch.load(folder / "checkpoints/last.ckpt")["optimizer_states"][0]["state"][0]["step"]
        == 12
    )
