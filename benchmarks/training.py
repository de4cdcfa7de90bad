"""`rnnlab train` beside a hand-written PyTorch loop, in tokens a second.

Both start from the same weights and read the same batches, and their losses must agree. rnnlab's
time runs from one logged step to another, so it includes Lightning, batching and logging.
"""

import random
import statistics
import tempfile
import time
from functools import partial
from itertools import chain, islice, repeat
from pathlib import Path

import torch
from commands import curve, in_process
from equations import CELLS
from peers import TORCH
from timing import print_header, print_row, run_tables
from torch.nn.functional import cross_entropy

from rnnlab.run.assemble import prepare
from rnnlab.run.compose import Experiment

ROUNDS = 3


class Stock(torch.nn.Module):
    """`torch.nn.LSTM` or `GRU`, with the weights of a stack of such cells."""

    def __init__(self, kind: type, cells: list) -> None:
        super().__init__()
        layers = [self._weights(cell) for cell in cells]
        sizes = (layers[0][name].shape[1] for name in ("weight_ih", "weight_hh"))
        self.rnn = kind(*sizes, len(layers))
        self.rnn.load_state_dict(
            {f"{name}_l{i}": w for i, layer in enumerate(layers) for name, w in layer.items()}
        )
        for name, weight in self.rnn.named_parameters():
            weight.requires_grad_(bool(weight.any()) or "bias" not in name)

    @staticmethod
    def _weights(cell: torch.nn.Module) -> dict:
        if len(weights := cell.state_dict()) == 4:
            return weights
        joined, bias = weights.values()  # the Penn Treebank recipe's LSTM, with one bias
        matrices = dict(zip(("weight_ih", "weight_hh"), joined.chunk(2, 1), strict=True))
        return matrices | {"bias_ih": bias, "bias_hh": torch.zeros_like(bias)}

    def forward(self, x, state):
        y, state = self.rnn(x, state)
        return y, state.detach() if torch.is_tensor(state) else [s.detach() for s in state]


class Looped(torch.nn.Module):
    """A Python loop for each cell, with the input's products hoisted out of it."""

    def __init__(self, names: list[str], cells: list) -> None:
        super().__init__()
        self.equations, self.cells = [CELLS[name] for name in names], torch.nn.ModuleList(cells)

    def forward(self, x, states):
        after = []
        for i, (equations, cell) in enumerate(zip(self.equations, self.cells, strict=True)):
            inputs, weights = equations.hoist(TORCH, dict(cell.named_parameters()), x)
            state = (
                states[i]
                if states
                else [x.new_zeros(x.shape[1], weights[0].shape[1])] * equations.states
            )
            outputs = []
            for step in inputs.unbind():
                state = equations.step(TORCH, step, weights, *state)
                outputs.append(state[0])
            x = torch.stack(outputs)
            after.append([part.detach() for part in state])
        return x, after


CASES = {
    "`custom_cell`": (["custom_cell"], lambda c: Looped(["LayerNorm LSTM", "YAML cell"], c), 40),
    "`char_lm model=gru`": (["char_lm", "model=gru"], lambda c: Stock(torch.nn.GRU, c), 60),
    "`char_lm`": (["char_lm"], lambda cells: Stock(torch.nn.LSTM, cells), 100),
    "`ptb_small`": (["ptb_small"], lambda cells: Stock(torch.nn.LSTM, cells), 40),
}


def by_hand(words: list[str], make_rnn, steps: int) -> tuple[float, float]:
    """Tokens a second, and the mean loss, after the first quarter of the steps."""
    config = Experiment(words[0], words[1:]).config()
    task, data = prepare(config)
    embed, stack, head = task.model.layers
    rnn = make_rnn(list(stack.cell.cells))
    weights = [*embed.parameters(), *rnn.parameters(), *head.parameters()]
    options = dict(config.optimizer)
    kind = {"sgd": torch.optim.SGD, "adamw": partial(torch.optim.AdamW, fused=True)}[
        options.pop("type")
    ]
    optimizer, state, losses, marks = kind(weights, **options), None, [], []
    for inputs, targets in list(islice(data.train_dataloader(), steps)):
        features, state = rnn(embed(inputs), state)
        loss = cross_entropy(head.module(features).flatten(0, 1), targets.flatten())
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, config.trainer["gradient_clip_val"])
        optimizer.step()
        losses.append(loss.item())
        marks.append(time.perf_counter())
    first = steps // 4
    rate = (steps - first) * inputs.numel() / (marks[-1] - marks[first - 1])
    return rate, statistics.mean(losses[first:])


def by_rnnlab(words: list[str], steps: int, *more: str) -> tuple[float, float]:
    data = Experiment(words[0], words[1:]).config().data
    tokens = data.get("batch_size", 32) * data.get("unroll", 64)
    settings = {"max_steps": steps, "log_every_n_steps": steps // 4, "val_check_interval": steps}
    settings |= {"limit_val_batches": 1, "limit_test_batches": 0}
    with tempfile.TemporaryDirectory() as folder:
        overrides = (f"trainer.{key}={value}" for key, value in settings.items())
        in_process("train", *words, *overrides, *more, "task.length=0", f"hydra.run.dir={folder}")
        _, first, *rest = curve(folder, "train/loss")
    rate = (steps - first.step) * tokens / (rest[-1].wall_time - first.wall_time)
    return rate, statistics.mean(point.value for point in rest)


def words_file(folder: Path) -> Path:
    """Text with the Penn Treebank's 10,000 kinds of word, at Zipf's frequencies."""
    draw = random.Random(0)
    ranks = chain(range(1, 9999), (int(9999 ** draw.random()) for _ in repeat(None, 50_000)))
    words = [f"w{rank}" for rank in ranks]
    (path := folder / "words.txt").write_text(" ".join(draw.sample(words, len(words))))
    return path


def rates(values: list[float]) -> str:
    return f"{statistics.median(values):,.0f} ± {(max(values) - min(values)) / 2:,.0f}"


def compare(name: str, words: list[str], make_rnn, steps: int) -> None:
    words = [*words, "scheduler=null", "trainer.accelerator=cpu"]
    by_rnnlab(words, 4)
    rounds = [
        [
            by_rnnlab(words, steps),
            by_hand(words, make_rnn, steps),
            by_rnnlab(words, steps, "trainer.precision=bf16-mixed"),
        ]
        for _ in range(ROUNDS)
    ]
    (_, our_loss), (_, their_loss), (_, narrow_loss) = rounds[0]
    assert abs(our_loss / their_loss - 1) < 0.01, f"losses of {our_loss} and {their_loss}"
    ours, theirs, narrow = ([rate for rate, _ in results] for results in zip(*rounds, strict=True))
    gain, narrow_gain = (
        statistics.median(a) / statistics.median(b) for a, b in [(ours, theirs), (narrow, ours)]
    )
    losses = f"{our_loss:.3f}, {their_loss:.3f}, {narrow_loss:.3f}"
    print_row(
        name,
        rates(ours),
        rates(theirs),
        f"{gain:.2f}x",
        rates(narrow),
        f"{narrow_gain:.2f}x",
        losses,
    )


def throughput() -> None:
    """Tokens a second: the median of three rounds ± half their range."""
    print_header(
        "Experiment", "rnnlab", "By hand", "Speed-up", "`bf16-mixed`", "Its gain", "Losses"
    )
    with tempfile.TemporaryDirectory() as folder:
        text = words_file(Path(folder))
        own_words = ["data.dataset=null", f"data.train={text}", f"data.val={text}"]
        for name, (words, make_rnn, steps) in CASES.items():
            compare(name, words + own_words * (words == ["ptb_small"]), make_rnn, steps)


if __name__ == "__main__":
    run_tables(__doc__, throughput)
