import math
import shlex
from pathlib import Path

import pytest
import torch
from matplotlib.figure import Figure
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

from rnnlab import registry
from rnnlab.tasks import LanguageModel, Optimization


def test_a_run_learns_and_leaves_its_folder(train):
    run = train("trainer.max_steps=80 optimizer.lr=0.03 data.test=text.txt")
    metrics = run.json()
    assert metrics["val/loss"] < 0.5  # guessing among 14 characters gives 2.6
    for split in ("val", "test"):
        loss = metrics[f"{split}/loss"]
        assert metrics[f"{split}/perplexity"] == pytest.approx(math.exp(loss))
        assert metrics[f"{split}/bpc"] == pytest.approx(loss / math.log(2))
    assert run.checkpoint("last")["global_step"] == 80
    assert run.checkpoint("best")["format_version"] == 1
    environment = run.json("environment")
    assert environment["threads"] == torch.get_num_threads()
    assert environment["backends"]["model.layers.rnn"]["backend"] == "eager"
    assert "val/loss" in run.outcome.out and "Sample:" in run.outcome.out
    assert "tokens/s" in run.outcome.err and " left" in run.outcome.err


def test_training_equals_a_loop_written_by_hand(train):
    """Two epochs: the state is carried, cut from the graph, reset, and kept from validation."""
    run = train(
        "optimizer=sgd trainer.gradient_clip_val=0.2 trainer.max_steps=null trainer.max_epochs=2 "
        "trainer.val_check_interval=3 data.val=text.txt data.unroll=30"
    )
    last = run.checkpoint("last")
    torch.manual_seed(0)
    size = len(last["data"]["tokens"])
    embed, gru, head = torch.nn.Embedding(size, 6), torch.nn.GRU(6, 12), torch.nn.Linear(12, size)
    parameters = [*embed.parameters(), *gru.parameters(), *head.parameters()]
    start = train("trainer.max_steps=1 optimizer.lr=0 data.val=text.txt", "start").checkpoint(
        "last"
    )
    for parameter, value in zip(parameters, start["state_dict"].values(), strict=True):
        parameter.data.copy_(value)
    text = "\n" + Path("text.txt").read_text()
    ids = torch.tensor([last["data"]["tokens"].index(char) for char in text])
    inputs, targets = ids[:-1].view(4, -1).T, ids[1:].view(4, -1).T
    optimizer = torch.optim.SGD(parameters, lr=1.0)
    for _ in range(2):
        state = None
        for x, y in zip(inputs.split(30), targets.split(30), strict=True):
            hidden, state = gru(embed(x), state)
            state = state.detach()
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(head(hidden).flatten(0, 1), y.flatten()).backward()
            torch.nn.utils.clip_grad_norm_(parameters, 0.2)
            optimizer.step()
    torch.testing.assert_close(list(last["state_dict"].values()), parameters)


def test_mixed_precision_learns_what_float32_does_with_compiled_cells(train):
    words = "backend=compiled trainer.max_steps=30 optimizer.lr=0.02"
    cases = "trainer.max_steps=1", "", "trainer.precision=bf16-mixed"
    start, plain, mixed = (
        train(f"{words} {case}", f"run{i}").json()["val/loss"] for i, case in enumerate(cases)
    )
    assert abs(mixed - plain) < 0.05 * (start - plain)


@pytest.mark.parametrize("kind", ["adam", "adamw"])
def test_the_default_fused_step_equals_the_plain_one_and_shows_as_a_change(kind):
    weights = [torch.ones(3, requires_grad=True) for _ in range(2)]
    for weight, more in zip(weights, [{}, {"fused": False}], strict=True):
        optimizer = Optimization({"type": kind, **more}).configure([weight], None)["optimizer"]
        assert optimizer.defaults["fused"] == (not more)
        weight.grad, stale = torch.arange(3.0), weight.square().sum()
        optimizer.step()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            stale.backward()
    torch.testing.assert_close(*weights)


def test_seed_zero_seeds_and_the_saved_config_repeats_the_run(train, cli):
    dropout = "model.layers.drop={type:dropout,after:embed}"
    first = train(dropout)
    assert cli("train run/config.yaml hydra.run.dir=again").status == 0
    assert Path("again/metrics.json").read_text() == Path("run/metrics.json").read_text()
    assert train(f"{dropout} seed=1", "other").json() != first.json()


def test_scores_are_of_the_best_checkpoint_and_training_stops_early(train):
    Path("other.txt").write_text("mmhhggddnnccss" * 5)  # the better the fit, the worse this scores
    run = train(
        "data.val=other.txt data.test=other.txt optimizer.lr=0.05 trainer.max_steps=99 "
        "trainer.val_check_interval=5 early_stopping.patience=2 trainer.num_sanity_val_steps=2"
    )
    curve = run.curve("val/loss")
    assert list(curve) == [5, 10, 15]  # and not the sanity check, which would be the best of all
    assert run.json()["val/loss"] == run.json()["test/loss"] == curve[5] == min(curve.values())
    assert run.checkpoint("best")["global_step"] == 5
    assert run.checkpoint("last")["global_step"] == 15


def test_a_run_that_ends_between_validations_is_validated_and_saved_whole(train):
    run = train("trainer.max_steps=7 trainer.val_check_interval=5")
    assert list(run.curve("val/loss")) == [5, 7]
    assert run.checkpoint("last")["optimizer_states"][0]["state"][0]["step"] == 7


def test_a_run_without_validation_keeps_its_last_weights(train, cli):
    run = train("trainer.limit_val_batches=0 data.test=text.txt")
    assert run.checkpoint("last")["global_step"] == 4
    assert set(run.json()) == {"test/loss", "test/perplexity", "test/bpc"}


@pytest.mark.parametrize(("broken", "cause"), [("loss", "training loss"), ("weight", "embed")])
def test_a_nan_stops_the_run_and_keeps_the_last_good_checkpoint(train, monkeypatch, broken, cause):
    def spoil(task, *_):
        if task.global_step == (5 if broken == "loss" else 6):
            # No text uses the row of <unk>, so no loss shows a NaN there.
            rows = slice(None) if broken == "loss" else 0
            task.model.layers["embed"].weight.data[rows] = math.nan

    monkeypatch.setattr(LanguageModel, "on_train_batch_end", spoil)
    Path("text.txt").write_text(Path("text.txt").read_text().replace("and", "the"))
    run = train("trainer.max_steps=20 trainer.val_check_interval=3", status=1)
    assert cause in run.outcome.err and "last.ckpt" in run.outcome.err
    last = run.checkpoint("last")
    assert last["global_step"] == 3
    assert all(tensor.isfinite().all() for tensor in last["state_dict"].values())
    assert not (run.folder / "metrics.json").exists()
    assert cause in run.json("status")["error"]


def test_tensorboard_gets_curves_samples_and_hyperparameters(train):
    run = train("trainer.log_every_n_steps=2 scheduler={type:step_lr,step_size:2,interval:step}")
    assert run.curve("train/learning_rate") == pytest.approx({1: 3e-3, 2: 3e-3, 4: 3e-4})
    for tag in ("train/loss", "train/gradient_norm", "train/tokens_per_second"):
        assert list(run.curve(tag)) == [1, 2, 4] and min(run.curve(tag).values()) > 0
    events = run.events()
    shown = events.Tensors("val_best/sample/text_summary")[0].tensor_proto.string_val[0].decode()
    assert all(line.startswith("    ") for line in shown.splitlines())
    records = events.PluginTagToContent("hparams")
    start = HParamsPluginData.FromString(records["_hparams_/session_start_info"])
    assert start.session_start_info.hparams["model.layers.rnn.cell.hidden_size"].number_value == 12
    experiment = HParamsPluginData.FromString(records["_hparams_/experiment"]).experiment
    assert "val_best/val/loss" in [metric.name.tag for metric in experiment.metric_infos]
    assert run.curve("val_best/val/loss") == {4: run.json()["val/loss"]}


def test_accumulated_batches_are_logged_as_one_step_with_their_mean_loss(train):
    single = train("optimizer.lr=0 trainer.log_every_n_steps=1").curve("train/loss")
    run = train("optimizer.lr=0 trainer.accumulate_grad_batches=2 trainer.max_steps=1", "double")
    assert run.curve("train/loss") == pytest.approx({1: (single[1] + single[2]) / 2})


@pytest.mark.parametrize("name", sorted({*registry.names("optimizer")} - {"muon", "sparse_adam"}))
def test_every_optimizer_trains_and_its_checkpoint_holds_only_data(train, name):
    run = train(f"optimizer.type={name} trainer.max_steps=2")
    assert run.checkpoint("last")["optimizer_states"][0]["param_groups"][0]["lr"] == 0.003


@pytest.mark.parametrize(
    ("scheduler", "rates"),
    [
        ("{type:cosine_annealing_lr,interval:step}", [1, 0.8535534, 0.5, 0.1464466]),
        ("{type:CosineAnnealingLR}", [1, 1, 0.5, 0.5]),
        ("{type:multi_step_lr,milestones:[1],gamma:0.5}", [1, 1, 0.5, 0.5]),
        ("{type:one_cycle_lr,pct_start:0.5,anneal_strategy:linear}", [0.04, 1, 0.500002, 4e-6]),
        ("{type:reduce_lr_on_plateau,patience:0,threshold:1}", [1, 1, 0.1, 0.1]),
        (
            "{type:sequential_lr,interval:step,milestones:[2],schedulers:{"
            "up:{type:linear_lr,start_factor:0.5,total_iters:2},down:{type:exponential_lr,gamma:0.1}}}",
            [0.5, 0.75, 1, 0.1],
        ),
    ],
)
def test_schedulers_follow_the_length_of_the_run(train, scheduler, rates):
    run = train(
        f"scheduler={scheduler} optimizer=sgd trainer.log_every_n_steps=1 "
        "trainer.limit_train_batches=2"
    )
    assert list(run.curve("train/learning_rate").values()) == pytest.approx(rates, rel=1e-5)
    assert len(run.checkpoint("last")["lr_schedulers"]) == 1


def test_a_folder_that_holds_a_run_is_refused_and_left_alone(train):
    folder = train().folder
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert "already holds a run" in train("seed=1", status=2).outcome.err
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == before


def test_runs_named_by_the_same_time_get_folders_of_their_own(train):
    for _ in range(2):
        train(folder="year${now:%C}")
    assert sorted(path.name for path in Path().glob("year*")) == ["year20", "year20-2"]


@pytest.mark.parametrize("name", ["my book (1)", "a=b~c", "café", "x,y", "${oc.env:HOME}", "it's"])
def test_awkward_paths_need_no_second_quoting(train, cli, name):
    Path(f"{name}.txt").write_text("abcd" * 20)
    folder = "run" if "," in name or "$" in name else name
    run = train(shlex.quote(f"data.train={name}.txt"), folder)
    assert run.checkpoint("best")["config"]["data"]["train"] == str(Path(f"{name}.txt").absolute())
    assert shlex.split(run.outcome.out.splitlines()[-1])[1:] == ["--logdir", folder]
    assert cli(f"eval {shlex.quote(folder)}").status == 0


@pytest.mark.parametrize("words", ["", "data.test=other.txt"])
def test_figures_and_tables_are_of_the_best_checkpoints_last_pass(train, monkeypatch, words):
    def tables(task):
        return {"loss": f"{task.training},{task.scores(task._metrics)['loss']}"}

    monkeypatch.setattr(LanguageModel, "figures", lambda task: {"a/b": Figure(figsize=(2, 1))})
    monkeypatch.setattr(LanguageModel, "tables", tables)
    Path("other.txt").write_text("mmhhggddnnccss")  # the better the fit, the worse this scores
    run = train(f"data.val=other.txt optimizer.lr=0.05 trainer.val_check_interval=1 {words}")
    step = run.checkpoint("best")["global_step"]
    training, loss = (run.folder / "figures/loss.csv").read_text().split(",")
    assert step < 4 and training == "False"
    assert float(loss) == pytest.approx(run.json()["val/loss"])
    (image,) = run.events().Images("val_best/a/b")
    assert (image.step, image.width, image.height) == (step, 300, 150)
    assert image.encoded_image_string == (run.folder / "figures/a%2Fb.png").read_bytes()
    status = run.json("status")
    assert (status["parameters"], status["step"], status["finished"]) == (986, 4, True)
