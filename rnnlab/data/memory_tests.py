"""The adding and copying problems, generated example by example."""

from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor

from rnnlab.data.base import DataModule, Split
from rnnlab.data.batches import ExampleBatches
from rnnlab.data.files import read_text
from rnnlab.registry import ConfigError, blame

_LONGEST = 100_000
_MOST_EXAMPLES = 10_000_000


class Problem(NamedTuple):
    inputs: Tensor
    targets: Tensor


class MemoryTest(DataModule):
    """An example follows from its split and its number alone, so the seed decides only the order.

    A subclass turns random numbers into a batch, and a line of a file into an input.
    """

    def __init__(
        self,
        length: int = 100,
        batch_size: int = 64,
        eval_batch_size: int = 250,
        train_examples: int = 200_000,
        eval_examples: int = 1000,
        encoding: str = "utf-8",
    ) -> None:
        super().__init__()
        _check_range("length", length, 2, _LONGEST)
        _check_range("train_examples", train_examples, 1, _MOST_EXAMPLES)
        _check_range("eval_examples", eval_examples, 1, _MOST_EXAMPLES)
        self.length, self.encoding = length, encoding
        self.batch_size, self.eval_batch_size = batch_size, eval_batch_size
        self.counts = {"train": train_examples, "val": eval_examples, "test": eval_examples}

    def generate(self, split: Split, numbers: np.ndarray) -> Problem:
        raise NotImplementedError

    def parse(self, words: list[str]) -> Tensor:
        """The input that one line stands for, `[time, ...]`."""
        raise NotImplementedError

    def read(self, splits: Collection[Split]) -> None:
        for split in splits:
            make, count = partial(self.generate, split), self.counts[split]
            if split == "train":
                self.batches[split] = ExampleBatches(make, count, self.batch_size, self.seed)
            else:
                self.batches[split] = ExampleBatches(make, count, self.eval_batch_size)

    def read_inputs(self, path: Path) -> Iterator[Tensor]:
        """One for each line that is not blank."""
        text = read_text(path, self.encoding)
        if not text.strip():
            raise ConfigError(f"{path}: the file has no rows")
        for number, line in enumerate(text.split("\n"), 1):
            if words := line.split():
                with blame(f"{path}:{number}"):
                    yield self.parse(words)

    def describe(self) -> str:
        counts = ", ".join(f"{self.counts[split]:,} {split}" for split in self.batches)
        return f"generated at length {self.length:,}: {counts}"


class AddingData(MemoryTest):
    """`length` steps of `[value, marker]`. Values are uniform in 0 to 1; one in each half is
    marked, and the target is the sum of those two (Hochreiter and Schmidhuber, 1997)."""

    def generate(self, split: Split, numbers: np.ndarray) -> Problem:
        uniform = _uniform(split, numbers, 2 + self.length)
        half, rows = self.length // 2, np.arange(len(numbers))
        inputs = np.zeros((self.length, len(numbers), 2), np.float32)
        inputs[..., 0] = uniform[2:]
        inputs[(uniform[0] * half).astype(int), rows, 1] = 1
        inputs[half + (uniform[1] * (self.length - half)).astype(int), rows, 1] = 1
        return Problem(torch.from_numpy(inputs), torch.from_numpy(inputs.prod(axis=2).sum(axis=0)))

    def parse(self, words: list[str]) -> Tensor:
        """`0.3 *0.5 0.1 *0.9`: a star marks a value."""
        steps = torch.tensor([[float(word.removeprefix("*")), word[0] == "*"] for word in words])
        if steps[:, 1].sum() != 2 or not steps.isfinite().all():
            raise ValueError("expected numbers, two of them starred, as in: 0.3 *0.5 0.1 *0.9")
        return steps


class CopyingData(MemoryTest):
    """`items` of the symbols 1 to `symbols`, then `length - 1` blanks, a cue, and `items` blanks.
    The target is blank (0) until after the cue, and then the items (Arjovsky et al., 2016).
    """

    def __init__(self, items: int = 10, symbols: int = 8, **options: Any) -> None:
        super().__init__(**options)
        _check_range("items", items, 1, _LONGEST)
        _check_range("symbols", symbols, 2, _LONGEST)
        self.items, self.symbols = items, symbols

    def generate(self, split: Split, numbers: np.ndarray) -> Problem:
        items = torch.from_numpy(1 + _uniform(split, numbers, self.items) * self.symbols).long()
        inputs = self._framed(items)
        targets = torch.zeros_like(inputs)
        targets[-self.items :] = items
        return Problem(inputs, targets)

    def parse(self, words: list[str]) -> Tensor:
        """`3 1 4 1 5`: the items alone."""
        items = [int(word) if word.isdecimal() else 0 for word in words]
        if len(items) != self.items or not all(1 <= item <= self.symbols for item in items):
            raise ValueError(f"expected {self.items} whole numbers from 1 to {self.symbols}")
        return self._framed(torch.tensor(items))

    def state_dict(self) -> dict[str, Any]:
        return {"symbols": self.symbols}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._restore_options(state_dict)

    def _framed(self, items: Tensor) -> Tensor:
        inputs = items.new_zeros(self.length + 2 * self.items, *items.shape[1:])
        inputs[: self.items] = items
        inputs[-self.items - 1] = self.symbols + 1
        return inputs


def _check_range(key: str, value: int, low: int, high: int) -> None:
    if not low <= value <= high:
        raise ConfigError(f"data.{key}: must lie from {low} to {high:,}, got {value}")


def _uniform(split: Split, numbers: np.ndarray, count: int) -> np.ndarray:
    """`[count, examples]` in [0, 1): SplitMix64's outputs, a stretch of its own for each example.

    Unlike NumPy's generators, it reaches all stretches at once, and no release will change it.
    """
    example = numbers.astype(np.uint64) + np.uint64(get_args(Split).index(split) << 32)
    place = (example << np.uint64(20)) + np.arange(1, count + 1, dtype=np.uint64)[:, None]
    bits = place * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ bits >> np.uint64(31)) >> np.uint64(40)) / 2**24
