import json
from pathlib import Path

import optuna
import pytest

from rnnlab.run.sweep.plan import Plan
from rnnlab.run.sweep.study import Study

RATES = "optimizer.lr=tag(log,interval(1e-4,0.1))"


def overrides(trials):
    return [trial["overrides"] for trial in trials]


def study_in(file):
    return optuna.load_study(study_name=None, storage=f"sqlite:///{file}")


def test_a_search_prunes_by_validation_and_judges_points_on_the_mean_of_seeds(cli, trials, journal):
    outcome = cli(
        f"train scripted.yaml -m search=random {RATES} seed=0,1 search.trials=6 search.leaders=2 "
        "trainer.val_check_interval=1 search.metric=val/perplexity data.test=text.txt"
    )
    assert outcome.status == 0 and len(trials()) == 12
    curves, steps = [], 0
    for stored, first, second in zip(
        study_in("sweep/study.db").trials, trials()[::2], trials()[1::2], strict=True
    ):
        assert first["overrides"] == [f"optimizer.lr={stored.params['optimizer.lr']}", "seed=0"]
        assert first["state"] == second["state"]
        curve = list(json.loads(Path("sweep", first["folder"], "curve.json").read_text()).values())
        steps += len(curve)
        if first["state"] == "pruned":
            worse_than = sum(min(other[: len(curve)]) < min(curve) for other in curves)
            assert len(curve) < 4 and worse_than >= 2
            assert stored.state.name == "PRUNED" and second["folder"] is None
        else:
            scores = [trial["metrics"]["val/perplexity"] for trial in (first, second)]
            assert stored.value == pytest.approx(sum(scores) / 2)
            curves.append(curve)
            steps += 4
    assert 2 <= len(curves) < 6 and len(journal()) == steps
    assert f"{study_in('sweep/study.db').best_value:#.5g}, the mean of 2 seeds" in outcome.out


def test_a_search_that_is_given_more_trials_equals_one_that_had_them_all_along(cli, trials):
    Path("search.yaml").write_text(
        "defaults: [tiny, _self_, {override search: tpe}]\n"
        "search: {trials: 7, direction: maximize}\n"
        "trainer: {max_steps: 1}\ntask: {length: 0}\n"
        "hydra:\n  sweeper:\n    params:\n      optimizer.lr: tag(log, interval(1e-4, 0.1))\n"
        "      data.unroll: int(interval(4, 9))\n      optimizer: choice(sgd, adam)\n"
    )
    whole = cli("train search.yaml -m hydra.sweep.dir=whole")
    assert cli("train search.yaml -m 'hydra.sweep.dir=a?b %20#é' search.trials=2").status == 0
    Path("search.yaml").write_text("edited since")
    Path("a?b %20#é").rename("moved")
    Path("moved/study.db").unlink()
    assert cli("resume moved search.trials=7").status == 0
    assert trials("moved") == trials("whole")
    assert len(set(map(tuple, overrides(trials("whole"))))) == 7
    highest = max(trial["metrics"]["val/loss"] for trial in trials("whole"))
    assert f"Best val/loss: {highest:#.5g}" in whole.out


def test_sweeps_that_share_a_storage_share_its_budget_and_repeat_no_point(cli, trials):
    search = "train scripted.yaml -m search=tpe task.act=a,b,c search.storage=sqlite:///shared.db"
    assert cli(f"{search} search.trials=2 hydra.sweep.dir=one").status == 0
    assert cli(f"{search} search.trials=9 hydra.sweep.dir=two").status == 0
    assert sorted(overrides(trials("one") + trials("two"))) == [[f"task.act={a}"] for a in "abc"]
    assert len(study_in("shared.db").trials) == 3 and not Path("one/study.db").exists()
    other = cli(f"{search} data.unroll=5 hydra.sweep.dir=three")
    assert other.status == 2 and "differs in its settings" in other.err


@pytest.mark.parametrize("budget", [1, 2])
def test_machines_that_draw_at_the_same_moment_neither_collide_nor_overspend(budget, monkeypatch):
    words = ["search=random", RATES, f"search.trials={budget}", "search.storage=sqlite:///s.db"]
    slow, quick = (Study(Plan.of("tiny.yaml", words), Path()) for _ in range(2))
    draw = slow._draw

    def overtaken(tried):
        if not tried:
            quick.ask()
        return draw(tried)

    monkeypatch.setattr(slow, "_draw", overtaken)
    slow.ask()
    claimed = quick.claimed() + slow.claimed()
    assert len(claimed) == len(set(claimed)) == budget
    assert slow.ask() is None and quick.ask() is None


def test_a_storages_password_is_written_nowhere(cli, trials, monkeypatch):
    real, urls = optuna.storages.RDBStorage.__init__, []

    def stand_in(self, url, *rest):
        urls.append(url)
        real(self, "sqlite:///shared.db")

    monkeypatch.setattr(optuna.storages.RDBStorage, "__init__", stand_in)
    url = "nothing://me:hunter2@/studies?password=hunter3"
    words = f"search=random task.act=a,b search.trials=1 search.storage={url}"
    outcomes = [cli(f"train scripted.yaml -m {words}"), cli("resume sweep")]
    outcomes.append(cli(f"resume sweep search.trials=2 search.storage={url}"))
    assert [outcome.status for outcome in outcomes] == [0, 2, 0] and urls == [url, url]
    assert "add search.storage=URL" in outcomes[1].err and len(trials()) == 2
    files = [file for file in [*Path("sweep").rglob("*"), Path("shared.db")] if file.is_file()]
    assert not any(b"hunter" in file.read_bytes() for file in files)
    assert "hunter" not in str(outcomes)


def test_time_that_was_spent_before_a_resume_counts_against_the_budget(cli, trials):
    assert cli("train scripted.yaml -m task.act=a,b search.seconds=0").status == 0
    assert [trial["state"] for trial in trials()] == ["waiting", "waiting"]
    Path("sweep/clock.json").write_text('{"seconds": 5000}')
    assert "2 waiting" in cli("resume sweep search.seconds=4000").out
    assert "2 finished" in cli("resume sweep search.seconds=9000").out
    endless = f"train scripted.yaml -m search=random {RATES} hydra.sweep.dir=timed"
    assert cli(f"{endless} search.seconds=0.5").status == 0
    assert json.loads(Path("timed/clock.json").read_text())["seconds"] >= 0.5
