import csv
import json
import os
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pytest

from rnnlab.cli import main

QUICK = "backend=eager trainer.max_steps=60 trainer.accelerator=cpu optimizer.lr=0.01"
DAYS = np.arange(207)
VALUES = np.stack([1e6 + 50 * np.sin(DAYS * 2 * np.pi / 7), -3 + (DAYS % 7 == 2)], 1)
GAPS = [20, 158, 159, 175]


def day(number):
    return str(date(2024, 1, 1) + timedelta(int(number)))


def lines(days):
    rows = [f"{day(n)},{'NA' if n in GAPS else VALUES[n, 0]},x,{VALUES[n, 1]}\n" for n in days]
    return "".join(["Day,Load (kW),note,=cost$^$\n", *rows])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forecasts")
    (folder / "days.csv").write_text(lines(range(200)))
    keys = [f"data.train={folder / 'days.csv'}", "data.horizon=7", f"hydra.run.dir={folder}/run"]
    assert main(["train", "forecasting", *keys, *QUICK.split()]) == 0
    (folder / "days.csv").unlink()
    return folder / "run"


def scores(run):
    return json.loads(Path(run, "metrics.json").read_text())


def predict(cli, run, text):
    Path("recent.csv").write_text(text)
    outcome = cli(f"predict {run} recent.csv")
    assert outcome.status == 0, outcome.err
    return list(csv.reader(outcome.out.splitlines()))


def test_the_naive_scores_are_those_of_a_plain_loop(run):
    values = VALUES[:200].copy()
    values[GAPS, 0] = np.nan
    original, scaled = [], []
    for series in values.T:
        for origin in range(160, 194):
            errors = series[origin : origin + 7] - series[:origin][~np.isnan(series[:origin])][-1]
            original += list(errors)
            scaled += list(errors / np.nanstd(series[:140]))
    found = scores(run)
    for name, errors in (("", scaled), ("_original", original)):
        assert found[f"test/naive_mse{name}"] == pytest.approx(np.nanmean(np.square(errors)), 1e-5)
        assert found[f"test/naive_mae{name}"] == pytest.approx(np.nanmean(np.abs(errors)), 1e-5)
    assert found["test/loss"] == found["test/mse"] < 0.1 * found["test/naive_mse"]
    assert (run / "figures/forecasts.png").read_bytes().startswith(b"\x89PNG")


def test_predict_gives_the_next_rows_with_dates_names_and_units(cli, run):
    head, *rows = predict(cli, run, lines(range(200)))
    assert head == ["Day", "Load (kW)", "'=cost$^$"]
    assert [row[0] for row in rows] == [day(n) for n in range(200, 207)]
    errors = np.array([row[1:] for row in rows], float) - VALUES[200:]
    assert (np.abs(errors) < 0.5 * VALUES.std(0)).all()
    assert predict(cli, run, lines(range(199, 150, -1))) == [head, *rows]


def test_eval_scores_what_predict_gives(cli, run):
    _, *rows = predict(cli, run, lines(range(180, 200)))  # less than the look-back
    errors = np.array([row[1:] for row in rows], float) - VALUES[200:]
    Path("later.csv").write_text(lines(range(180, 207)))
    found = json.loads(cli(f"eval {run} data.test=later.csv").out)
    assert found["test/mse_original"] == pytest.approx(np.square(errors).mean(), 1e-3)
    assert found["test/mae_original"] == pytest.approx(np.abs(errors).mean(), 1e-3)


def test_what_training_fixed_cannot_change(cli, run):
    Path("short.csv").write_text("Day,Load (kW)\n2024-01-01,3\n")
    assert "trained with 7" in cli(f"predict {run} short.csv data.horizon=3").err
    assert "has no column '=cost$^$'" in cli(f"predict {run} short.csv").err


def test_a_long_table_is_forecast_series_by_series_in_its_order(cli):
    levels = {"west": 500, "east": 20}
    rows = [
        f"{day(n)};06:00;{name};{v + n % 2},5\n" for n in range(60) for name, v in levels.items()
    ]
    text = "".join(["date;time;shop;sales\n", *rows[:-1]])
    Path("long.csv").write_text(text)
    line = f"train forecasting data.train=long.csv data.horizon=2 hydra.run.dir=long {QUICK}"
    assert cli(line).status == 0
    head, *rows = predict(cli, "long", text)
    assert head == ["date", "time", "shop", "sales"]
    ends = [(60, "west"), (61, "west"), (59, "east"), (60, "east")]
    assert [row[:3] for row in rows] == [[day(n), "06:00:00", name] for n, name in ends]
    assert [float(row[3]) for row in rows] == pytest.approx([500.5, 501.5, 21.5, 20.5], abs=0.2)


def test_a_model_that_starts_with_an_embedding_works_on_the_generated_set(cli):
    keys = "model=gru data.horizon=4 data.lookback=6 data.first_steps=100 trainer.precision=64"
    keys += " backend=eager trainer.max_steps=2 hydra.run.dir=plain"
    assert cli(f"train forecasting {keys}").status == 0
    assert json.loads(cli("eval plain").out) == scores("plain")


needs_data = pytest.mark.skipif("RNNLAB_DATA_DIR" not in os.environ, reason="needs RNNLAB_DATA_DIR")


@needs_data
def test_repeating_the_last_value_on_etth1_gives_the_published_score(cli):
    keys = f"data.folder={os.environ['RNNLAB_DATA_DIR']} model.layers.rnn.cell.hidden_size=2"
    outcome = cli(f"train etth1 {keys} backend=eager trainer.max_steps=1 hydra.run.dir=ett")
    assert f"{7 * 2785:,} test" in outcome.err
    assert scores("ett")["test/naive_mse"] == pytest.approx(1.2944, abs=5e-5)
    assert scores("ett")["test/naive_mae"] == pytest.approx(0.7132, abs=5e-5)


@needs_data
@pytest.mark.parametrize("name", ["airline", "melbourne_temperatures"])
def test_the_defaults_beat_the_last_value(cli, name):
    keys = f"data.dataset={name} data.folder={os.environ['RNNLAB_DATA_DIR']}"
    assert cli(f"train forecasting {keys} hydra.run.dir=real {QUICK}").status == 0
    assert scores("real")["test/mse"] < 0.8 * scores("real")["test/naive_mse"]
