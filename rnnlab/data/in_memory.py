"""Splits and batches of examples that memory holds."""

from collections.abc import Collection
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np

from rnnlab.data.base import DataModule, Split
from rnnlab.data.batches import ExampleBatches
from rnnlab.data.order import hold_out_share
from rnnlab.registry import ConfigError


class Examples(Protocol):
    def __len__(self) -> int: ...

    def take(self, numbers: np.ndarray) -> Self: ...


_BUILT_IN_TEST_SHARE = 0.2
_LARGEST_BATCH, _STEPS_PER_EPOCH = 32, 32  # a small file needs small batches to get enough steps


class InMemoryData[E: Examples](DataModule):
    """A subclass reads a file into examples, fits itself to those that train, and batches them.

    Without `train` it supplies examples of its own, a fifth of which are then the test set.
    """

    is_fitted = False

    def __init__(
        self,
        train: Path | None = None,
        val: Path | None = None,
        test: Path | None = None,
        batch_size: int | None = None,
        eval_batch_size: int = 128,
        val_fraction: float = 0.1,
    ) -> None:
        super().__init__()
        if not 0 < val_fraction < 1:
            raise ConfigError(f"data.val_fraction: must lie between 0 and 1, got {val_fraction}")
        self.files = {"train": train, "val": val, "test": test}
        self.batch_size, self.eval_batch_size = batch_size, eval_batch_size
        self.val_fraction = val_fraction
        self.examples: dict[Split, E] = {}

    def load(self, path: Path | None) -> E:
        """The examples of a file, or the built-in ones."""
        raise NotImplementedError

    def fit(self, examples: E) -> None:
        raise NotImplementedError

    def batches_of(self, examples: E, split: Split) -> ExampleBatches:
        raise NotImplementedError

    def groups(self, examples: E) -> np.ndarray:
        """A number from 0 up for each example. Those that share one stay in one split."""
        return np.arange(len(examples))

    def read(self, splits: Collection[Split]) -> None:
        files = {split: Path(file) for split, file in self.files.items() if file is not None}
        cut = {"train", "val"} if "train" in files else {"train", "val", "test"}
        found: dict[str, E] = {}
        if "train" in splits or cut.intersection(splits) - files.keys():
            train = self.load(files.get("train"))
            if "train" not in files:
                train, found["test"] = self._divide(train, _BUILT_IN_TEST_SHARE)
            if "val" not in files:
                train, found["val"] = self._divide(train, self.val_fraction)
            found["train"] = train
        if not self.is_fitted and "train" in found:
            self.fit(found["train"])
            self.is_fitted = True
        for split in splits:
            if split != "train" and split in files:
                found[split] = self.load(files[split])
            if split in found:
                self.examples[split] = found[split]
                self.batches[split] = self.batches_of(found[split], split)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.is_fitted = True

    def describe(self) -> str:
        return ", ".join(f"{len(part):,} {split}" for split, part in self.examples.items())

    def _batching(self, split: Split) -> dict[str, Any]:
        if split == "train":
            usual = min(max(len(self.examples[split]) // _STEPS_PER_EPOCH, 2), _LARGEST_BATCH)
            return {"size": self.batch_size or usual, "seed": self.seed}
        return {"size": self.eval_batch_size}

    def _divide(self, examples: E, share: float) -> tuple[E, E]:
        groups = self.groups(examples)
        count = int(groups.max()) + 1
        if count < 2:
            raise ConfigError(
                f"{self.files['train']}: one distinct example is too few to train and validate "
                "on; name a validation file with data.val"
            )
        held = np.isin(groups, hold_out_share(count, share))
        return examples.take(np.flatnonzero(~held)), examples.take(np.flatnonzero(held))
