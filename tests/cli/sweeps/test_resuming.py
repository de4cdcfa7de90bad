import shutil
from collections import Counter
from pathlib import Path

import optuna
import pytest

from rnnlab.registry import ConfigError
from rnnlab.run.sweep import read_sweep
from rnnlab.run.sweep.launcher import Launcher
from rnnlab.run.sweep.plan import Plan
from rnnlab.run.sweep.shares import machine
from rnnlab.run.trust import remember

STORED = Path(__file__).parents[2] / "stored_sweeps"


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def contents(folder):
    files = (file for file in Path(folder).rglob("*") if file.is_file() and file.stat().st_size)
    return {file: file.read_bytes() for file in files}


@pytest.mark.skipif(machine()[0] < 2, reason="needs two cores")
def test_twelve_trials_with_three_faults_are_accounted_for_after_a_kill(
    cli, background, until, trials, journal
):
    acts = ["0", "raise", "2", "diverge", "SIGKILL", "5", "stall6", "stall7", "8", "9", "10", "11"]
    sweep = background(
        f"train scripted.yaml -m task.act={','.join(acts)} hydra/launcher=joblib "
        "hydra.launcher.n_jobs=2"
    )
    until(lambda: Path("stall6").exists() and Path("stall7").exists())
    refusal = cli("resume sweep")
    assert refusal.status == 2 and "live process" in refusal.err
    sweep.kill()
    until(lambda: not any(is_alive(step["pid"]) for step in journal()))
    states = Counter(trial["state"] for trial in trials())
    assert states == {"finished": 3, "failed": 3, "running": 2, "waiting": 4}

    Path("released").touch()
    outcome = cli("resume sweep")
    assert outcome.status == 1 and "3 of 12 trials failed" in outcome.err
    assert "9 finished, 3 failed" in outcome.out
    causes = {"raise": "ZeroDivisionError", "diverge": "diverged", "SIGKILL": "killed by SIGKILL"}
    for act, trial in zip(acts, trials(), strict=True):
        steps = [step["step"] for step in journal() if step["act"] == act]
        if act in causes:
            assert causes[act] in trial["error"] and steps == [0, 1, 2]
        else:
            assert trial["metrics"] == trials()[0]["metrics"]
            assert steps == ([0, 1, 2, 2, 3] if act.startswith("stall") else [0, 1, 2, 3])
    assert "ZeroDivisionError" in Path("sweep/logs/1.log").read_text()

    before = contents("sweep")
    assert cli("resume sweep").out == outcome.out and contents("sweep") == before


def test_a_search_that_is_told_to_stop_saves_and_later_spends_the_rest(
    cli, background, until, trials, journal
):
    sweep = background(
        "train scripted.yaml -m search=tpe task.act=stall,stalls,stalled search.trials=2"
    )
    until(lambda: any(Path().glob("stall*")))
    sweep.terminate()
    Path("released").touch()
    assert sweep.wait() == 143
    assert [trial["state"] for trial in trials()] == ["waiting"]
    Path("sweep/sweep.json").write_text("[]")  # as if killed between the study's write and this one
    shutil.rmtree("sweep/0")
    assert cli("resume sweep").status == 0
    assert [trial["state"] for trial in trials()] == ["finished"] * 2
    assert trials()[0]["overrides"] == [f"task.act={journal()[0]['act']}"]


def test_resume_runs_only_plugins_that_the_user_has_trained_with_or_names(cli, trials):
    assert cli("train scripted.yaml -m task.act=a,b search.seconds=0").status == 0
    with Path("scripted.py").open("a") as plugin:
        plugin.write("\n# changed\n")
    refusal = cli("resume sweep search.seconds=9000")
    assert refusal.status == 2 and "plugins=[" in refusal.err and not Path("journal").exists()
    assert "2 finished" in cli("resume sweep plugins=[scripted.py]").out
    assert "goes on as it began" in cli("resume sweep optimizer.lr=1").err


def test_a_sweep_goes_on_from_any_folder_but_not_with_changed_data(cli, trials, monkeypatch):
    assert cli("train scripted.yaml -m task.act=SIGTERM,fine").status == 1
    Path("mended").touch()
    text, home = Path("text.txt").read_text(), Path.cwd()
    Path("text.txt").write_text(text.upper())
    monkeypatch.chdir("sweep")
    refusal = cli("resume .")
    assert refusal.status == 2 and "text.txt has changed since the sweep began" in refusal.err
    (home / "text.txt").write_text(text)
    assert cli("resume .").status == 0 and trials(".")[0]["metrics"] == trials(".")[1]["metrics"]


def test_a_sweep_that_met_a_full_disk_goes_on_where_its_project_has_moved(cli, trials, monkeypatch):
    home = Path.cwd()
    monkeypatch.chdir(shutil.copytree(home, home / "project"))
    full = cli("train scripted.yaml -m task.act=fill,fine")
    assert full.status == 1 and "rnnlab resume sweep" in full.out
    monkeypatch.chdir(Path.cwd().rename(home / "moved"))
    Path("mended").touch()
    Path("text.txt").rename("away.txt")
    assert "text.txt has gone" in cli("resume sweep plugins=[scripted.py]").err
    Path("away.txt").rename("text.txt")
    assert cli("resume sweep plugins=[scripted.py]").status == 0
    assert trials()[0]["metrics"] == trials()[1]["metrics"]


def test_a_launcher_is_not_read_from_beside_a_strangers_experiment():
    Path("hydra/launcher").mkdir(parents=True)
    Path("hydra/launcher/own.yaml").write_text("_target_: LocalLauncher")
    plan, words = Plan.of("tiny.yaml", ["seed=0,1"]), ["hydra/launcher=own"]
    with pytest.raises(ConfigError, match="no hydra/launcher named 'own'"):
        Launcher(plan, words)
    remember(plan.files.path)  # as `train -m` does
    assert Launcher(plan, words).kind == "submitit_local"


def test_a_sweep_of_format_0_is_read():
    sweep = read_sweep(STORED / "format_0")
    states = [(trial.state, trial.seed) for trial in sweep.trials]
    assert states == [("failed", 0), ("failed", 1), ("finished", 0), ("finished", 1)]
    assert sweep.best().settings == {"task.length": "4"}
    assert sweep.best().score == pytest.approx((2.5575 + 2.5769) / 2, abs=1e-4)


def test_a_search_of_format_1_goes_on(cli, trials):
    shutil.copytree(STORED / "format_1", "sweep")
    before = trials()
    assert [trial["state"] for trial in before] == ["finished", "running"]
    assert "3 finished" in cli("resume sweep").out
    assert trials()[0] == before[0] and trials()[1]["overrides"] == before[1]["overrides"]
    assert len(optuna.load_study(study_name="tiny", storage="sqlite:///sweep/study.db").trials) == 3


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("plan.json", '{"format_version": 2}', "upgrade rnnlab"),
        ("plan.json", '{"format_version": 1', "plan.json: cannot be read"),
        ("sweep.json", '[{"overrides"', "sweep.json: cannot be read"),
        ("study.db", "not a database " * 99, "study.db: file is not a database"),
        ("clock.json", "[]", "clock.json: "),
    ],
)
def test_a_damaged_or_newer_sweep_is_refused_with_the_reason(cli, file, text, message):
    shutil.copytree(STORED / "format_1", "sweep")
    Path("sweep", file).write_text(text)
    outcome = cli("resume sweep")
    assert outcome.status == 2 and message in outcome.err


def test_resume_tells_a_run_from_a_sweep(cli):
    with pytest.raises(ZeroDivisionError):
        cli("train scripted.yaml task.act=raise hydra.run.dir=run")
    Path("mended").touch()
    assert "Scores of the best checkpoint (step 4)" in cli("resume run").out
    assert "no such folder" in cli("resume nowhere").err
