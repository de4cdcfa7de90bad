import json
from pathlib import Path

import pytest
import torch

from rnnlab.run.sweep.shares import divide


def test_a_worker_is_started_once_and_keeps_to_its_share(cli, trials, journal):
    outcome = cli(
        "train scripted.yaml -m task.act=range(5) hydra/launcher=joblib hydra.launcher.n_jobs=2"
    )
    assert outcome.status == 0 and len(journal()) == 20
    assert len({step["pid"] for step in journal()}) <= 2
    assert {step["threads"] for step in journal()} == {1}


def test_joblibs_timeout_ends_one_trial(cli, trials):
    words = "task.act=stall hydra/launcher=joblib hydra.launcher.timeout=0.5"
    assert cli(f"train scripted.yaml -m {words}").status == 1
    assert "hydra.launcher.timeout" in trials()[0]["error"]


@pytest.mark.parametrize(
    ("wanted", "trainer", "cores", "gpus", "expected"),
    [
        (1, {}, 8, "", [(8, None)]),
        (3, {}, 8, "", [(2, None)] * 3),
        (-1, {}, 4, "", [(1, None)] * 4),
        (-2, {}, 4, "", [(1, None)] * 3),
        (64, {}, 2, "", [(1, None)] * 2),
        (-1, {"devices": 2}, 5, "", [(2, None)] * 2),
        (-1, {}, 8, "57", [(4, ("5",)), (4, ("7",))]),
        (9, {"devices": 2}, 8, "01234", [(4, ("0", "1")), (4, ("2", "3"))]),
        (4, {"devices": [1]}, 8, "01", [(8, ("0", "1"))]),
        (4, {"accelerator": "cpu"}, 4, "0", [(1, ("0",))] * 4),
    ],
)
def test_cores_and_gpus_are_divided_and_never_oversubscribed(
    monkeypatch, wanted, trainer, cores, gpus, expected
):
    monkeypatch.setattr(torch, "get_num_threads", lambda: cores)
    shares = divide(wanted, [trainer], cores, list(gpus))
    assert [(share.threads, share.gpus) for share in shares] == expected


def test_a_trial_on_two_devices_matches_one_on_one(cli, trials):
    assert cli("train tiny.yaml -m trainer.devices=1,2 hydra.sweep.dir=sweep").status == 0
    one, two = (trial["metrics"] for trial in trials())
    assert two == pytest.approx(one, rel=1e-5)
    assert json.loads(Path("sweep/1/environment.json").read_text())["devices"] == 2


@pytest.mark.thorough
def test_submitits_local_mode_records_a_killed_job_and_requeues_a_preempted_one(
    cli, train, trials, journal
):
    outcome = cli("train scripted.yaml -m task.act=SIGKILL,SIGUSR2 hydra/launcher=submitit_local")
    killed, preempted = trials()
    assert outcome.status == 1 and "killed" in killed["error"]
    assert preempted["metrics"] == train().json()
    steps = [step for step in journal() if step["act"] == "SIGUSR2"]
    assert [step["step"] for step in steps] == [0, 1, 2, 3] and steps[2]["pid"] != steps[3]["pid"]


def test_slurm_is_asked_for_what_the_launchers_keys_say(cli, monkeypatch):
    Path("bin").mkdir()
    for name in ("sbatch", "srun"):  # stand-ins, which keep the script and refuse it
        Path("bin", name).write_text('#!/bin/sh\n/bin/cat "$1" > script\nexit 1\n')
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("bin").absolute()))
    launcher = "hydra.launcher.partition=night hydra.launcher.timeout_min=90"
    outcome = cli(f"train scripted.yaml -m seed=range(3) hydra/launcher=submitit_slurm {launcher}")
    assert outcome.status == 2 and "hydra.launcher" in outcome.err
    for line in ("--partition=night", "--time=90", "--array=0-2", "--job-name=scripted"):
        assert f"#SBATCH {line}" in Path("script").read_text()
    monkeypatch.setenv("RNNLAB_CACHE_DIR", "another_users")
    assert "add hydra/launcher=" in cli("resume sweep").err
