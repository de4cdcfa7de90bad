import json
import math
import shlex
import shutil
from pathlib import Path

import pytest
import torch

import rnnlab
from rnnlab.registry import catalogue

PLUGIN = """\
from pathlib import Path
import torch
import rnnlab

Path(__file__).with_name("was_run").touch()

@rnnlab.register("leaky")
class Leaky(rnnlab.nn.Cell):
    def __init__(self, input_size, hidden_size):
        super().__init__()
        self.project = torch.nn.Linear(input_size, hidden_size)

    def initial_state(self, batch_size):
        return torch.zeros(batch_size, self.project.out_features)

    def forward(self, x, state):
        state = 0.5 * state + torch.tanh(self.project(x))
        return state, state
"""


def total_loss(task, tokens):
    """The loss of one unbroken sequence, from the network alone."""
    known = task.vocabulary.tokens
    ids = torch.tensor([known.index(token) if token in known else 0 for token in tokens])
    logits, _ = task.model(ids[:-1, None])
    return -logits[:, 0].double().log_softmax(-1).gather(1, ids[1:, None]).sum().item()


def test_eval_repeats_the_scores_of_training_from_another_folder(train, cli, monkeypatch):
    run = train("data.test=text.txt")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert json.loads(cli("eval ../run").out) == run.json()


def test_a_named_file_is_scored_whole_whatever_limit_the_run_had(train, cli):
    whole = train("data.test=text.txt").json()["test/loss"]
    part = train("data.test=text.txt trainer.limit_test_batches=4", "cut").json()["test/loss"]
    assert part != whole
    assert json.loads(cli("eval cut data.test=text.txt").out)["test/loss"] == whole
    assert json.loads(cli("eval cut").out)["test/loss"] == part
    words = "data.test=text.txt trainer.fast_dev_run=4 trainer.plugins=[]"
    assert train(words, "brief").json()["test/loss"] == part


def test_the_last_weights_do_not_stand_in_for_the_best_unasked(train, cli):
    train().folder.joinpath("checkpoints/best.ckpt").unlink()
    assert "best.ckpt: missing; to use the last weights" in cli("eval run").err
    assert cli("eval run/checkpoints/last.ckpt").status == 0


@pytest.mark.parametrize("batching", ["", "data.batch_size=1 data.unroll=7", "data.unroll=500"])
@pytest.mark.parametrize("text", ["a", "the cät sat?\n" * 9], ids=["one", "unseen"])
def test_a_score_is_the_mean_over_every_token_however_it_is_batched(train, cli, batching, text):
    train()
    Path("text.txt").unlink()  # a checkpoint needs nothing else
    Path("test.txt").write_text(text, encoding="utf-8")
    outcome = cli(f"eval run data.test=test.txt {batching}")
    expected = total_loss(rnnlab.load("run"), "\n" + text) / len(text)
    assert json.loads(outcome.out)["test/loss"] == pytest.approx(expected, rel=1e-6)
    assert ("(18 unknown)" in outcome.err) == ("?" in text)


def test_padding_adds_nothing_to_the_score_of_a_long_text(train, cli):
    train()
    text = ("the cat sat\n" * 700)[:8193]  # two rows, of 4097 and 4096 targets
    Path("test.txt").write_text(text)
    task, stream = rnnlab.load("run"), "\n" + text
    expected = (total_loss(task, stream[:4098]) + total_loss(task, stream[4097:])) / len(text)
    scores = json.loads(cli("eval run data.test=test.txt data.unroll=1024").out)
    assert scores["test/loss"] == pytest.approx(expected, rel=1e-6)


def test_words_with_tied_weights(train, cli):
    train("data.level=word task.tie_weights=true model.layers.embed.output_size=12")
    task = rnnlab.load("run")
    assert task.model.layers["embed"].weight is task.model.layers["head"].weight
    Path("test.txt").write_text(" the  zebra sat \nthe mat")
    words = ["\n", "the", "zebra", "sat", "\n", "the", "mat", "\n"]
    loss = total_loss(task, words) / 7
    scores = json.loads(cli("eval run data.test=test.txt").out)
    assert scores == pytest.approx({"test/loss": loss, "test/perplexity": math.exp(loss)})
    Path("prompt.txt").write_text("the zebra")
    continued = cli("predict run prompt.txt").out.split()
    assert continued[:2] == ["the", "zebra"] and len(continued) > 2
    assert set(continued[2:]) <= set(Path("text.txt").read_text().split())


def test_predict_continues_the_prompt_at_the_temperature_asked_for(train, cli):
    Path("text.txt").write_text("abcde" * 60)
    train("trainer.max_steps=40 optimizer.lr=0.05")
    Path("prompt.txt").write_text("${seed} é abc", encoding="utf-8")
    outcome = cli("predict run prompt.txt task.temperature=0 task.length=8")
    assert outcome.out == "${seed} é abcdeabcdea\n"
    assert "not in the vocabulary" in outcome.err
    hot = "predict run prompt.txt task.temperature=100 task.length=60"
    first, again, other = (cli(f"{hot} seed={seed}").out for seed in (0, 0, 1))
    assert first == again != other
    assert "abcdeabcde" not in first and "<unk>" not in first


def test_samples_follow_the_models_probabilities(train):
    Path("text.txt").write_text("abc" * 100)
    train("trainer.max_steps=1")
    task = rnnlab.load("run")
    head = [part for part in task.modules() if isinstance(part, torch.nn.Linear)][-1]
    chances = {"a": 0.6, "b": 0.3, "c": 0.1}
    with torch.no_grad():
        head.weight.zero_()
        head.bias.fill_(5)[task.vocabulary.encode("abc")[-3:]] = torch.tensor(
            [*chances.values()]
        ).log()
    text = task.generate(length=2000, temperature=0.5)
    for letter, chance in chances.items():
        assert text.count(letter) / 2000 == pytest.approx(chance**2 / 0.46, abs=0.03)


def test_load_gives_a_task_in_eval_mode_and_draws_no_random_numbers(train):
    run = train("trainer.precision=64")
    before = torch.get_rng_state()
    task = rnnlab.load("run/checkpoints/last.ckpt")
    assert torch.equal(torch.get_rng_state(), before)
    assert not any(module.training for module in task.modules())
    torch.testing.assert_close(task.state_dict(), run.checkpoint("last")["state_dict"])


def test_a_runs_plugins_are_executed_only_when_named(cli, monkeypatch):
    Path("my project").mkdir()
    Path("my project/cells.py").write_text(PLUGIN)
    Path("my project/leaky.yml").write_text(
        Path("tiny.yaml").read_text().replace("gru", "leaky") + "plugins: [cells.py]\n"
    )
    assert cli("train 'my project/leaky.yml' hydra.run.dir=run").status == 0

    # Another process: the class is unknown, and the plugin's file has not been imported.
    checkpoint = torch.load("run/checkpoints/best.ckpt")
    shutil.copytree("my project", "their project", ignore=shutil.ignore_patterns("was_run"))
    checkpoint["config"]["plugins"] = [str(Path("their project/cells.py").absolute())]
    torch.save(checkpoint, "run/checkpoints/best.ckpt")
    monkeypatch.setattr(catalogue, "_registered", {})
    refusal = cli("eval run")
    with pytest.raises(ValueError, match="only when you name them"):
        rnnlab.load("run")
    assert refusal.status == 2 and not Path("their project/was_run").exists()

    advice = refusal.err.partition(" add ")[2].partition(" to the command")[0]
    assert shlex.split(advice)[0].startswith("plugins=")
    assert cli(f"eval run {advice}").status == 0
    assert Path("their project/was_run").exists()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:999]), "damaged"),
        (lambda path: path.write_bytes(b""), "damaged"),
        (lambda path: torch.save({"weights": torch.ones(1)}, path), "not a checkpoint"),
        (lambda path: torch.save({"format_version": 1, "code": Path()}, path), "not a checkpoint"),
        (lambda path: torch.save({"format_version": 2}, path), "format version 2"),
    ],
)
def test_a_checkpoint_that_cannot_be_read_gets_a_message(train, cli, spoil, cause):
    spoil(train().folder / "checkpoints/best.ckpt")
    outcome = cli("eval run")
    assert outcome.status == 2 and cause in outcome.err and "best.ckpt" in outcome.err


def test_a_built_in_type_never_stands_in_for_a_users_class(cli, train, monkeypatch):
    rnnlab.register("gru")(type("Mine", (rnnlab.nn.GRUCell,), {}))
    train()
    assert cli("eval run").status == 0
    monkeypatch.setattr(catalogue, "_registered", {})
    assert "'gru' stood for a class that is not registered" in cli("eval run").err
