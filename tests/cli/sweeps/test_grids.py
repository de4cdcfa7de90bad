import json
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams.hparams_plugin import HParamsPlugin
from werkzeug.test import Client

CELL = "model.layers.rnn.cell"


def test_each_point_of_a_grid_equals_the_same_run_made_alone(cli, train, trials):
    outcome = cli(f"train tiny.yaml {CELL}.type=lstm,gru -m seed=0,1 hydra.sweep.dir=sweep")
    assert outcome.status == 0
    assert [trial["overrides"] for trial in trials()] == [
        [f"{CELL}.type={kind}", f"seed={seed}"] for kind in ("lstm", "gru") for seed in (0, 1)
    ]
    stored = json.loads(Path("sweep/3/metrics.json").read_text())
    assert stored == trials()[3]["metrics"] == train("seed=1").json()
    losses = [trial["metrics"]["val/loss"] for trial in trials()]
    assert len(set(losses)) == 4
    mean, kind = min((sum(losses[:2]) / 2, "lstm"), (sum(losses[2:]) / 2, "gru"))
    assert f"{mean:#.5g}, the mean of 2 seeds, with {CELL}.type={kind}" in outcome.out
    assert "already holds a run" in cli("train tiny.yaml -m seed=0,1 hydra.sweep.dir=sweep").err
    assert "this is a sweep" in cli("eval sweep").err


def test_failures_are_recorded_with_their_causes_and_the_others_go_on(cli, trials, journal):
    outcome = cli("train scripted.yaml -m task.act=raise,exit,diverge,SIGKILL,SIGTERM,fine,1.5")
    assert outcome.status == 1 and "6 of 7 trials failed" in outcome.err
    causes = ["ZeroDivisionError", "SystemExit", "diverged", "SIGKILL", "stop", None, "task.act"]
    for trial, cause in zip(trials(), causes, strict=True):
        assert cause in trial["error"] if cause else trial["state"] == "finished"
    assert outcome.out.count("failed:") == 6
    assert outcome.err.index("task.act=1.5 cannot be trained") < outcome.err.index("trial 0")

    Path("mended").touch()
    before = len(journal())
    assert "5 of 7 trials failed" in cli("resume sweep").err  # SIGTERM is no fault of the trial's
    assert {step["act"] for step in journal()[before:]} == {"SIGTERM"}
    assert "1 of 7 trials failed" in cli("resume sweep --retry-failed").err
    assert all(trial["metrics"] == trials()[5]["metrics"] for trial in trials()[:5])


def test_tensorboards_hparams_tab_has_every_varied_setting_and_the_real_scores(cli, trials):
    cells = f"{CELL}={{type:gru}},{{type:lstm,forget_bias:2}}"
    assert cli(f"train scripted.yaml -m {cells} trainer.gradient_clip_val=null,1").status == 0
    events = EventMultiplexer().AddRunsFromDirectory("sweep").Reload()
    plugin = HParamsPlugin(TBContext(data_provider=MultiplexerDataProvider(events, "sweep")))

    def ask(route, **request):
        return Client(plugin.get_plugin_apps()[route]).post(json=request).json

    columns = ask("/experiment")["hparamInfos"]
    varied = {f"{CELL}.type", f"{CELL}.forget_bias", "trainer.gradient_clip_val"}
    assert {column["name"] for column in columns if column.get("differs")} == varied
    rows = ask("/session_groups", allowedStatuses=["STATUS_SUCCESS"], sliceSize=9)["sessionGroups"]
    for row, trial in zip(rows, trials(), strict=True):
        assert row["hparams"][f"{CELL}.type"] in trial["overrides"][0]
        scores = {
            m["name"]["tag"].removeprefix("val_best/"): m["value"] for m in row["metricValues"]
        }
        assert scores == pytest.approx(trial["metrics"])


def test_an_experiment_may_be_a_sweep_and_name_its_folders(cli, trials):
    Path("grid.yaml").write_text(
        "defaults: [tiny, _self_]\n"
        "hydra:\n"
        "  mode: MULTIRUN\n"
        "  sweep: {dir: sweep, subdir: 'seed${seed}'}\n"
        "  sweeper: {params: {seed: 'range(2)', optimizer.lr: '0.1,0.2', optimizer: [sgd, adam]}}\n"
    )
    assert cli("train grid.yaml optimizer.lr=0.01").status == 0
    assert [trial["folder"] for trial in trials()] == ["seed0", "seed0-1", "seed1", "seed1-3"]
    assert len({trial["metrics"]["val/loss"] for trial in trials()}) == 4


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-m seed=0,1 optimizer.rl=1", "optimizer.rl: unknown key"),
        ("-m seed=0,1 trainer.max_step=1", "Did you mean 'max_steps'"),
        ("-m seed=0,1 data.train=/dev/null", "only one trial could read"),
        ("-m optimizer.lr=interval(0,1)", "add search=tpe"),
        ("-m seed=range(1000) optimizer.lr=range(1000)", "limit is 100,000"),
        ("-m seed=range(10000000000)", "from 1 to 100,000"),
        ("-m seed=0,1 search.trials=3", "search.trials: needs search=tpe"),
        ("-m search=tpe seed=0,1", "no key has a range"),
        ("-m search=tpe search.trails=3", "Did you mean 'trials'"),
        ("-m search=tpe optimizer.lr=tag(log,interval(0,1))", "optimizer.lr: "),
        ("-m search=tpe optimizer.lr=tag(lg,interval(1,2))", "the only tag is `log`"),
        ("-m search=tpe optimizer.lr=1,2 search.metric=test/loss", "must be a validation score"),
        ("-m search=tpe optimizer.lr=1,2 search.metric=val/mine", "search.direction"),
        ("-m search=tpe optimizer.lr=1,2 search.metric=val/bits_loss", "has no val/bits_loss"),
        ("-m search=tpe optimizer.lr=1,2 search.storage=nothing://me:hunter2@/", "me:***@"),
        ("-m hydra/launcher=joblib hydra.launcher.n_jobs=0", "hydra.launcher.n_jobs"),
        ("search=tpe", "needs `train -m`"),
    ],
)
def test_a_fault_of_the_whole_sweep_stops_it_before_a_folder_is_made(cli, words, message):
    outcome = cli(f"train tiny.yaml hydra.sweep.dir=sweep {words}")
    assert outcome.status == 2 and message in outcome.err and "hunter2" not in outcome.err
    assert not Path("sweep").exists()
