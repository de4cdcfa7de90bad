"""`rnnlab report`, on folders written by hand where the scores matter, and on real runs."""

import base64
import csv
import json
import shutil
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml
from scipy import stats

from rnnlab.run.report.curves import read_curves

STORED = Path(__file__).parents[1] / "stored" / "format_1"


def write_run(folder, loss, seed=0, lr=0.1, data=(), status=(), cell=None, task="lm", **scores):
    """A finished run, unless `loss` is None."""
    folder = Path(folder)
    folder.mkdir(parents=True)
    config = {
        "seed": seed,
        "data": {"type": "text", "batch_size": 4, **dict(data)},
        "task": {"type": task},
        "model": {"type": "recurrent", "cell": cell or {"type": "gru", "hidden_size": 8}},
        "optimizer": {"type": "sgd", "lr": lr},
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    status = {"parameters": 1234, "seconds": 2.0 + seed, **dict(status)}
    (folder / "status.json").write_text(json.dumps(status))
    if loss is not None:
        metrics = {"val/loss": loss} | {k.replace("_", "/"): v for k, v in scores.items()}
        (folder / "metrics.json").write_text(json.dumps(metrics))


def write_sweep(folder, trials, metric="val/loss", direction="minimize"):
    plan = {"format_version": 1, "metric": metric, "direction": direction}
    Path(folder, "plan.json").write_text(json.dumps(plan))
    entries = [{"folder": str(number), **trial} for number, trial in enumerate(trials)]
    Path(folder, "sweep.json").write_text(json.dumps(entries))


def sheet(file):
    with Path(file).open(encoding="utf-8", newline="") as lines:
        return list(csv.DictReader(lines))


def column(file, name):
    return [row[name] for row in sheet(file)]


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(Path(file).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data

    def plots(self):
        """The words of each."""
        assert all(address.startswith("data:image/svg+xml;base64,") for address in self.addresses)
        images = (base64.b64decode(address.partition(",")[2]) for address in self.addresses)
        return [set(ElementTree.fromstring(image).itertext()) for image in images]


def test_seeds_are_pooled_and_only_validation_ranks(cli):
    losses = [1.0, 1.2, 1.7]
    for seed, loss in enumerate(losses):
        write_run(f"all/a{seed}", loss, seed, lr=0.1, test_loss=9.0)
    write_run("all/again", 1.0, 0, lr=0.1, test_loss=9.0)
    write_run("all/deeper/b", 1.4, lr=0.001, test_loss=0.1)
    status, out, _ = cli("report all all/a0 -o out")
    first, second = sheet("out/report.csv")
    assert status == 0 and list(first)[:3] == ["rank", "optimizer.lr", "val/loss"]
    _, upper = stats.t.interval(0.95, 2, scale=stats.sem(losses))
    assert float(first["val/loss"]) == pytest.approx(1.3)
    assert float(first["val/loss_ci95"]) == pytest.approx(upper)
    assert (first["seeds"], first["parameters"], first["seconds"]) == ("3", "1234", "3.0")
    assert (second["rank"], second["optimizer.lr"], second["val/loss_ci95"]) == ("2", "0.001", "")
    assert "1.3000 ± 0.8957" in out and "1 repeated" in out and "hidden_size" not in out
    assert len(sheet("out/runs.csv")) == 5
    assert Path("out/best.yaml").read_text() == Path("all/a0/config.yaml").read_text()
    assert {"optimizer.lr", "0.001"} <= Page("out/report.html").plots()[0]


def test_what_did_not_finish_has_no_rank(cli):
    write_run("s/0", 2.0, lr=1, val_accuracy=0.5)
    write_run("s/1", 3.0, lr=2, val_accuracy=0.6)
    write_run("s/2", 0.1, lr=3, val_accuracy=0.9)  # its other seed never began
    write_run("s/4", 0.2, lr=4, val_accuracy=0.8)
    write_run("s/5", None, lr=5)
    write_run("s/6", None, lr=6, status={"error": "diverged"})
    states = ["finished", "finished", "finished", "failed", "pruned", "running", "failed", "failed"]
    trials = [
        {"overrides": [f"optimizer.lr={lr}"], "state": state, "seed": int(number == 3)}
        | ({"error": f"cause {number}\nmore"} if state == "failed" else {})
        for number, (lr, state) in enumerate(zip([1, 2, 3, 3, 4, 5, 6, -7], states, strict=True))
    ]
    write_sweep("s", trials, "val/accuracy", "maximize")
    out = cli("report s").out
    rows = [
        (row["optimizer.lr"], row["rank"], row["failed"]) for row in sheet("s/report/report.csv")
    ]
    assert rows[:3] == [("2", "1", "0"), ("1", "2", "0"), ("3", "", "1")]
    assert [rank for _, rank, _ in rows[3:]] == [""] * 4
    assert "8 runs: 3 finished, 3 failed, 1 pruned, 1 unfinished" in out
    assert all(f"s/{number}: cause {number}\n" in out for number in (3, 6, 7))
    assert "1 pruned" in cli("report s/4 s/0 s/sweep.json").out
    cli("report s --metric val/loss")
    assert column("s/report/report.csv", "optimizer.lr")[:2] == ["1", "2"]


def test_trials_that_never_began_are_each_counted(cli):
    write_run("s/1", 2.0, lr=1)  # named by `hydra.sweep.subdir`
    waiting = [{"overrides": ["optimizer.lr=2", f"seed={n}"], "folder": None} for n in range(3)]
    finished = {"overrides": ["optimizer.lr=1", "seed=0"], "folder": "1", "state": "finished"}
    write_sweep("s", [finished, *waiting])
    assert "repeated" not in cli("report s").out
    assert column("s/report/report.csv", "unfinished") == ["0", "3"]
    assert column("s/report/runs.csv", "seed") == ["0", "0", "1", "2"]


@pytest.mark.parametrize(
    ("val", "key", "tables"),
    [(None, "lookback", 1), ("v.csv", "lookback", 2), (None, "test", 2), ("v.csv", "test", 1)],
)
def test_forecasts_of_other_windows_are_ranked_apart(cli, val, key, tables):
    for number, value in enumerate([None, 24]):
        write_run(f"all/{number}", 1.0, data={"type": "forecasting", "val": val, key: value})
    assert cli("report all").out.count("Ranked by") == tables


def test_other_data_is_ranked_apart(cli):
    write_run("all/0", 2.0, data={"train": "a.txt"}, status={"data": {"data.train": "x"}})
    same = {"train": "copy.txt", "batch_size": 8}
    write_run("all/1", 1.0, data=same, status={"data": {"data.train": "x"}})
    write_run("all/2", 0.5, data={"train": "a.txt"}, status={"data": {"data.train": "edited"}})
    write_run("all/3", 0.1, data={"train": "a.txt", "level": "word"})
    out = cli("report all").out
    assert "3 tables" in out and "data.train=a.txt (content edited)" in out
    rows = [(r["comparison"], r["rank"], r["folder"]) for r in sheet("all/report/report.csv")]
    assert rows == [
        ("1", "1", "all/1"),
        ("1", "2", "all/0"),
        ("2", "1", "all/2"),
        ("3", "1", "all/3"),
    ]
    assert "level: word" in Path("all/report/best_3.yaml").read_text()
    assert "tables" not in cli("report all --across data.train --across data.level").out
    assert column("all/report/report.csv", "rank") == ["1", "2", "3", "4"]
    assert [file.name for file in Path("all/report").glob("*.yaml")] == ["best.yaml"]


@pytest.mark.parametrize(("task", "tables"), [("language_model", 2), ("classification", 1)])
def test_a_vocabulary_is_part_of_the_problem_only_where_it_is_predicted(cli, task, tables):
    for size in (100, 200):
        write_run(f"all/{size}", 1.0, data={"max_vocabulary_size": size}, task=task)
    assert cli("report all").out.count("Ranked by") == tables


def test_a_block_that_some_runs_lack_shows_as_its_type(cli):
    inner = {"type": "gru", "hidden_size": 8}
    write_run("all/0", 1.0, cell=inner)
    write_run("all/1", 2.0, cell={"type": "zoneout", "cell": inner})
    cli("report all")
    keys = [key for key in sheet("all/report/report.csv")[0] if key.startswith("model")]
    assert keys == ["model.cell.type", "model.cell.hidden_size", "model.cell.cell.type"]


def test_a_users_text_stays_text(cli):
    texts = ["<script>f()</script>", "=1+1", "$x^{$ 日本", "a\x1b[2J\nb", "{{ 7 * 7 }}"]
    for number, text in enumerate(texts):
        write_run(f"all/<b>{number}", number + 1.0, cell={"type": "mine", "<i>": text})
    write_run("all/bad", None, lr=-1, status={"error": "<img src=x onerror=alert(1)>"})
    out = cli("report all").out
    assert "\x1b" not in out and r"a\x1b[2J\nb" in out
    cells = column("all/report/report.csv", "model.cell.<i>")
    assert cells[:5] == [texts[0], "'=1+1", *texts[2:]]
    assert column("all/report/report.csv", "optimizer.lr")[-1] == "-1"
    page = Page("all/report/report.html")
    assert not page.tags & {"script", "i", "link"}
    assert all(text in page.text for text in [*texts[:3], texts[4], "all/<b>0", "<img src=x"])
    assert {*texts[:3]} <= page.plots()[0]


def test_a_users_files_are_not_replaced(cli):
    write_run("run", 1.0)
    assert cli("report run").status == cli("report run").status == 0
    assert not Path("run/report-2").exists()
    Path("run/report/best.yaml").write_text("edited")
    assert "run/report-2/report.html" in cli("report run").out
    assert Path("run/report/best.yaml").read_text() == "edited"
    Path("runs.csv").write_text("mine")
    status, _, err = cli("report run -o .")
    assert status == 2 and "runs.csv: the report would replace this file" in err
    assert Path("runs.csv").read_text() == "mine" and not Path("report.html").exists()


def test_real_runs_and_their_best_config_trained_again(cli, train):
    runs = [train(f"optimizer.lr={lr} seed=3", f"all/{lr}") for lr in (0.001, 0.05)]
    assert cli("report all").status == 0
    best = min(runs, key=lambda run: run.json()["val/loss"])
    assert read_curves(best.folder, ["train/loss"])["train/loss"] == best.curve("train/loss")
    validation, training, _ = Page("all/report/report.html").plots()
    assert {"step", "val/loss"} <= validation and {"step", "train/loss"} <= training
    assert cli("train all/report/best.yaml hydra.run.dir=again").status == 0
    assert json.loads(Path("again/metrics.json").read_text()) == best.json()

    [events] = best.folder.glob("events.*")
    events.write_bytes(events.read_bytes()[:-7])
    (runs[0].folder / "metrics.json").write_text('{"val/lo')
    assert "0.001: metrics.json is damaged" in cli("report all").out


def test_folders_of_the_first_release(cli):
    for name in ("language_model", "supervised"):
        shutil.copytree(STORED / name, f"old/{name}")
    assert cli("report old").status == 0
    # The table of 20 by 3, the LSTM with its norms, two gates, and the output layer.
    assert column("old/report/report.csv", "parameters")[0] == str(60 + 144 + 40 + 72 + 100)
    assert column("old/report/report.csv", "task.type") == ["language_model", "supervised"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("nowhere", "nowhere: no such folder"),
        ("text.txt", "found no run"),
        ("run --metric test/loss", "is a test score"),
        ("run --metric val/los", "Did you mean 'val/loss'?"),
        ("run --metric val/own", "--direction: say whether"),
        ("run --across data.typ", "Did you mean 'data.type'?"),
        ("run -o text.txt/in", "name another --output"),
    ],
)
def test_bad_arguments(cli, line, message):
    write_run("run", 1.0, val_own=1.0, test_loss=1.0)
    status, _, err = cli(f"report {line}")
    assert status == 2 and message in err


def test_compare_cells_matches_the_cells_on_a_users_text(cli):
    axes = "model.layers.rnn.cell.type=rnn,lstm seed=0,1"
    brief = "backend=eager trainer.max_steps=2 trainer.val_check_interval=2 task.length=1"
    small = "data.train=text.txt data.batch_size=4 parameter_budget=20000 hydra.sweep.dir=cells"
    assert cli(f"train compare_cells {axes} {brief} {small}").status == 0
    assert cli("report cells").status == 0
    rows = {row["model.layers.rnn.cell.type"]: row for row in sheet("cells/report/report.csv")}
    assert {name: row["seeds"] for name, row in rows.items()} == {"rnn": "2", "lstm": "2"}
    assert all(int(row["parameters"]) == pytest.approx(20000, rel=0.02) for row in rows.values())
    assert cli("train cells/report/best.yaml hydra.run.dir=again").status == 0
    again = json.loads(Path("again/metrics.json").read_text())["val/loss"]
    assert again == min(map(float, column("cells/report/runs.csv", "val/loss")))
