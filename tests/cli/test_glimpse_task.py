import json
from pathlib import Path

import numpy as np
import pytest
import torch

from rnnlab import nn
from rnnlab.cli import main
from rnnlab.data.images import ImageBatch, ImageData
from rnnlab.registry import ConfigError
from rnnlab.tasks.glimpse import Glimpse

SMALL = [
    "backend=eager",
    "data.batch_size=32",
    "model.glimpses=1",
    "model.std=0.4",
    "model.core={type:lstm,hidden_size:8}",
    "optimizer.lr=0.03",
    "trainer.max_epochs=20",
    "trainer.check_val_every_n_epoch=10",
    "trainer.accelerator=cpu",
]


def corner_images(count, seed):
    """Only the top right corner shows the class, and a glimpse at the centre misses it."""
    random = np.random.default_rng(seed)
    images, classes = random.integers(30, size=(count, 9, 9, 3)), random.integers(2, size=count)
    images[np.arange(count), :3, 6:, classes] += 200
    return images.astype(np.uint8), np.array(["red", "grün"])[classes]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("glimpse")
    for seed, name in enumerate(["train", "test"]):
        images, labels = corner_images(200, seed)
        np.savez(folder / name, images=images, labels=labels)
    files = [f"data.{name}={folder / name}.npz" for name in ("train", "test")]
    for random in ("false", "true"):
        own = [f"model.random_glimpses={random}", f"hydra.run.dir={folder / random}"]
        assert main(["train", "glimpse", *SMALL, *files, *own]) == 0
    return {"learned": folder / "false", "random": folder / "true"}


def scores(run):
    return json.loads((run / "metrics.json").read_text())


def test_it_learns_where_to_look(runs):
    assert scores(runs["learned"])["test/accuracy"] == 1
    assert scores(runs["random"])["test/accuracy"] < 0.8
    assert (runs["learned"] / "figures" / "glimpses.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("policy", ["learned", "random"])
def test_evaluation_repeats_at_any_batch_size_and_seed(runs, cli, policy):
    outcome = cli(f"eval {runs[policy]} data.eval_batch_size=7 seed=5")
    assert json.loads(outcome.out) == pytest.approx(scores(runs[policy]), rel=1e-4)


def test_predictions_are_the_files_labels_in_its_order(runs, cli):
    images, labels = corner_images(9, 2)
    np.savez_compressed("new.npz", x=images.transpose(0, 3, 1, 2).astype(float))
    outcome = cli(f"predict {runs['learned']} new.npz data.images=x data.eval_batch_size=4")
    assert [line.split("\t")[0] for line in outcome.out.splitlines()] == labels.tolist()


def test_a_label_unseen_in_training_is_an_error(runs, cli):
    images, labels = corner_images(4, 2)
    np.savez("new.npz", images=images, labels=[*labels[:3], "blue"])
    outcome = cli(f"eval {runs['learned']} data.test=new.npz")
    assert json.loads(outcome.out)["test/accuracy"] == 0.75 and "blue" in outcome.err


def test_the_baseline_cancels_what_no_choice_changes_and_adds_no_bias():
    class Coin(torch.nn.Module):
        """Heads adds one to the logit of class 1, so the expected loss has a known gradient."""

        def __init__(self):
            super().__init__()
            self.p, self.toss = torch.nn.Parameter(torch.tensor(0.3)), nn.BernoulliSampler()

        def forward(self, images):
            pixel, matters = images[:, 0, 0].split(1, dim=1)
            return torch.cat([pixel, matters * self.toss(self.p.expand(len(images), 1))], dim=1)

    def gradient(pixels, matters):
        task = Glimpse(Coin(), ImageData(), episodes=2)
        images = torch.stack([pixels, torch.full_like(pixels, matters)], dim=1)[:, None, None]
        task.training_step(ImageBatch(images, torch.ones(len(pixels), dtype=int)))[
            "loss"
        ].backward()
        return float(task.model.p.grad)

    assert gradient(5 * torch.randn(50), matters=0) == pytest.approx(0, abs=1e-6)
    exact = np.log1p(np.exp(-1)) - np.log(2)
    assert gradient(torch.zeros(20_000), matters=1) == pytest.approx(exact, rel=0.03)


def test_the_digits_fall_into_three_fixed_splits():
    data = ImageData()
    data.read(["train", "val", "test"])
    parts = [{image.tobytes() for image in split.pixels} for split in data.examples.values()]
    assert list(map(len, parts)) == [1294, 144, 359] and len(set.union(*parts)) == 1797


def test_copies_of_an_image_stay_together_and_labels_may_be_bytes():
    images, labels = corner_images(10, 0)
    np.savez("twice", images=np.tile(images, (3, 1, 1, 1)), labels=np.char.encode([*labels] * 3))
    data = ImageData(train="twice.npz")
    data.read(["train", "val"])
    parts = [{image.tobytes() for image in split.pixels} for split in data.examples.values()]
    assert list(map(len, parts)) == [9, 1] and data.classes == ["grün", "red"]


def test_bare_images_are_labelled_and_another_scale_is_reported(runs, cli):
    images, labels = corner_images(5, 2)
    np.save("bare", images)
    np.save("dim", images / 255)
    outcome = cli(f"predict {runs['learned']} bare.npy")
    assert outcome.out.split()[::2] == labels.tolist() and "scale" not in outcome.err
    assert "Is its scale another?" in cli(f"predict {runs['learned']} dim.npy").err


IMAGES, LABELS = np.ones((4, 5, 5)), np.array([0, 1, 0, 1])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"image": IMAGES, "labels": LABELS}, "data.images: .*Did you mean 'image'"),
        ({"images": IMAGES.reshape(4, 25), "labels": LABELS}, r"got float64 \[4, 25\]"),
        ({"images": IMAGES, "labels": np.eye(2)[LABELS]}, "one label for each of 4 images"),
        ({"images": IMAGES, "labels": LABELS / 2}, "whole number or text"),
        ({"images": IMAGES, "labels": LABELS.astype(object)}, "numbers or text"),
        ({"images": IMAGES * [[[1]], [[1]], [[np.nan]], [[1]]], "labels": LABELS}, "image 2.*NaN"),
        ({"images": IMAGES[:, :4], "labels": LABELS}, r"is \[1, 4, 5\].*is \[1, 5, 5\]"),
        (None, "not a zip file.*numpy.savez"),
    ],
)
def test_a_faulty_file_is_refused(arrays, message):
    np.savez("good.npz", images=IMAGES, labels=LABELS)
    if arrays is None:
        Path("bad.npz").write_text("1,2,3")
    else:
        np.savez("bad.npz", **arrays)
    with pytest.raises(ConfigError, match=f"bad.npz: .*{message}"):
        ImageData(train="good.npz", val="bad.npz").read(["train", "val"])
