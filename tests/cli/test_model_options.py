"""What a model's config adds to training: initial values, penalties, samplers; and schedules."""

from pathlib import Path

import pytest
import torch

CELL = "model.layers.rnn.cell"
WEIGHT = "model.layers.rnn.cell.weight_hh"


def test_initialisation_and_weight_penalties(train):
    common = "optimizer=sgd optimizer.lr=0.1 trainer.max_steps=1 ~trainer.gradient_clip_val"
    common += f" {CELL}.initialize.weight_hh=0.5"
    plain = train(common, "plain").checkpoint("last")["state_dict"][WEIGHT]
    decayed = train(f"{common} {CELL}.regularize.l2=0.2", "decayed")
    torch.testing.assert_close(
        decayed.checkpoint("last")["state_dict"][WEIGHT], plain - 0.1 * 0.2 * 0.5
    )


def test_the_norm_stabiliser_joins_the_training_loss_alone(train):
    def run(beta):
        layer = f"{{type:recurrent,cell:{{type:norm_stabilizer,beta:{beta}}},after:rnn}}"
        return train(f"optimizer.lr=0 'model.layers.steady={layer}'", f"beta{beta}")

    none, some = run(0.0), run(5.0)
    assert some.curve("train/loss")[1] > none.curve("train/loss")[1] + 0.01
    assert some.json() == none.json()


def test_layers_below_a_sampler_learn(train):
    layers = (
        "model.layers.p={type:sigmoid,after:rnn} model.layers.bit={type:bernoulli_sampler,after:p}"
    )
    runs = [train(f"{layers} optimizer=sgd optimizer.lr={lr}", f"lr{lr}") for lr in (0, 1)]
    assert not torch.equal(*(run.checkpoint("last")["state_dict"][WEIGHT] for run in runs))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        (f"{CELL}.regularize.l3=1", "regularize.l3: unknown key"),
        (f"{CELL}.initialize=gaussian", "cell.initialize: cannot read the scheme"),
        ("model.layers.rnn.batch_first=true", "nothing may be batch_first"),
        (
            "model.layers.both={type:bidirectional,after:rnn,"
            "forward_layer:{type:recurrent,cell:{type:gru,hidden_size:2}},"
            "backward_layer:{type:recurrent,cell:{type:gru,hidden_size:2}}}",
            "model.layers.both: a Bidirectional reads later steps",
        ),
    ],
)
def test_faults_are_named(train, override, message):
    assert message in train(override, status=2).outcome.err


def test_a_plateau_is_judged_once_a_validation_whatever_was_inherited(train):
    with Path("tiny.yaml").open("a") as file:
        file.write("scheduler: {type: cosine_annealing_lr, interval: step}\n")
    plateau = "scheduler={type:reduce_lr_on_plateau,patience:0,threshold:0.99,factor:0.5}"
    steps = "trainer.max_steps=13 trainer.val_check_interval=4 trainer.log_every_n_steps=1"
    rates = train(f"{plateau} {steps} optimizer.lr=0.008").curve("train/learning_rate")
    assert list(rates.values()) == pytest.approx([0.008] * 8 + [0.004] * 4 + [0.002])
