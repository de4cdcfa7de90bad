"""What only a process of its own can show."""

import json
import os
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[2]
RNNLAB = [sys.executable, "-m", "rnnlab"]


def test_help_and_the_layers_import_only_what_they_need():
    code = """if True:
        import contextlib, sys, rnnlab.cli
        with contextlib.suppress(SystemExit):
            rnnlab.cli.main(["train", "--help"])
        assert "torch" not in sys.modules
        rnnlab.nn.LSTMCell, rnnlab.register
        assert not {"hydra", "omegaconf", "pytorch_lightning"} & set(sys.modules)
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "--multirun" in done.stdout


def test_an_error_in_a_models_keys_does_not_wait_for_lightning():
    code = """if True:
        import sys, rnnlab.cli
        for command in ("train", "explain", "verify"):
            assert rnnlab.cli.main([command, "model.layers.embed.outptu_size=3"]) == 2
        assert "pytorch_lightning" not in sys.modules
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("embed.outptu_size: unknown key. Did you mean 'output_size'?") == 3


def test_a_wheel_trains_its_default_experiment_from_any_folder():
    wheel = next(WheelBuilder(str(ROOT)).build(directory="dist", versions=["standard"]))
    zipfile.ZipFile(wheel).extractall("site")
    with Path("site/rnnlab/experiments/char_lm.yaml").open("a") as file:
        file.write("seed: 77\n")  # shows that the wheel's copy is read, not the checkout's
    done = subprocess.run(
        [*RNNLAB, "train", "backend=eager", "trainer.max_steps=2", "data.val_fraction=0.001"],
        env=os.environ | {"PYTHONPATH": "site"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr and "tensorboard --logdir outputs/char_lm/" in done.stdout
    (folder,) = Path("outputs/char_lm").iterdir()
    assert "seed: 77" in (folder / "config.yaml").read_text()
    assert json.loads((folder / "metrics.json").read_text())["val/loss"] > 0


@pytest.mark.thorough
def test_a_terminated_sweep_stops_and_does_not_report_success():
    command = [*RNNLAB, "train", "tiny.yaml", "-m", "seed=0,1", "trainer.max_steps=100000"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert any("val/loss" in line for line in process.stderr)
        process.terminate()
        assert "job 2" not in process.communicate(timeout=60)[1]
    assert process.returncode == 128 + signal.SIGTERM


def test_predict_reads_standard_input_and_copes_with_an_ascii_terminal(train, monkeypatch):
    train()
    command = [*RNNLAB, "predict", "run", "-", "task.length=3"]
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    done = subprocess.run(command, input="thé".encode(), capture_output=True, check=True)
    assert done.stdout[:-4] == rb"th\xe9"  # then three characters and a line end
