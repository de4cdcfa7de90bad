import json
from pathlib import Path

from rnnlab.tasks import LanguageModel


def read(path):
    return json.loads(Path(path).read_text())


def test_each_point_of_a_grid_equals_the_same_run_made_alone(cli, train):
    cell = "model.layers.rnn.cell"
    outcome = cli(f"train tiny.yaml {cell}.type=lstm,gru -m seed=0,1 hydra.sweep.dir=grid")
    assert outcome.status == 0
    jobs = read("grid/sweep.json")
    assert [job["overrides"] for job in jobs] == [
        [f"{cell}.type={kind}", f"seed={seed}"] for kind in ("lstm", "gru") for seed in (0, 1)
    ]
    assert read("grid/3/metrics.json") == jobs[3]["metrics"] == train("seed=1").json()
    assert len({job["metrics"]["val/loss"] for job in jobs}) == 4
    assert "already holds a run" in cli("train tiny.yaml -m seed=0,1 hydra.sweep.dir=grid").err
    assert "this is a sweep" in cli("eval grid").err


def test_failed_jobs_are_recorded_and_the_others_go_on(cli, monkeypatch):
    def fail(task):
        if task.length == 1:
            raise ZeroDivisionError("a fault in the user's code")
        if task.length == 2:
            raise SystemExit(0)
        if task.length == 3:
            next(task.parameters()).data.fill_(float("inf"))

    monkeypatch.setattr(LanguageModel, "on_train_start", fail)
    outcome = cli("train tiny.yaml -m task.length=-1,1,2,3,4 hydra.sweep.dir=grid")
    assert outcome.status == 1 and "4 of 5 jobs failed" in outcome.err
    errors = [job["error"] for job in read("grid/sweep.json")]
    causes = ["task.length", "ZeroDivisionError", "SystemExit", "diverged"]
    assert all(cause in error for cause, error in zip(causes, errors, strict=False))
    assert errors[4] is None and read("grid/4/metrics.json")["val/loss"] > 0
    assert outcome.out.count("failed:") == 4


def test_an_experiment_may_hold_its_grid_and_name_its_folders(cli):
    Path("grid.yaml").write_text(
        "defaults: [tiny, _self_]\n"
        "hydra:\n"
        "  sweep: {dir: grid, subdir: 'seed${seed}'}\n"
        "  sweeper: {params: {seed: 'range(2)', optimizer.lr: '0.1,0.2'}}\n"
    )
    assert cli("train grid.yaml -m optimizer.lr=0.01").status == 0
    assert [job["folder"] for job in read("grid/sweep.json")] == ["seed0", "seed1"]
