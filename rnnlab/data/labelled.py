"""What all data with labelled rows shares: splits, targets, order and batches."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from rnnlab.data.base import DataModule, Split
from rnnlab.data.batches import ExampleBatches
from rnnlab.data.labels import Labels
from rnnlab.data.order import RowOrder, hold_out_share
from rnnlab.data.targets import Kind, Targets
from rnnlab.nn import SparseRows
from rnnlab.registry import ConfigError

log = logging.getLogger(__name__)

_MOST_HELD_OUT = 100_000
_STEPS_PER_EPOCH = 64
_SMALLEST_BATCH, _LARGEST_BATCH = 16, 8192
_MOST_OUTPUTS = 1 << 22  # in a batch whose size rnnlab chooses


class Batch(NamedTuple):
    """Plain tensors, which Lightning can move and convert."""

    keys: Tensor
    values: Tensor
    sizes: Tensor
    """`[batch]`, or `[time, batch]` for sequences."""
    mask: Tensor | None = None
    bases: Tensor | None = None
    targets: Tensor | None = None
    weights: Tensor | None = None
    """Importances, with a mean of one over the file."""

    @property
    def rows(self) -> SparseRows:
        return SparseRows(self.keys, self.values, self.sizes)


class Examples(Protocol):
    @property
    def labels(self) -> Labels: ...


class _ShuffledRows(ExampleBatches[Batch]):
    """For a file that may be too large for memory, and so for a shuffle of all its rows."""

    def __init__(self, make: Callable[[np.ndarray], Batch], order: RowOrder, size: int) -> None:
        super().__init__(make, len(order), size)
        self._order = order

    def numbers(self) -> Iterable[np.ndarray]:
        self._order.set_epoch(self.epoch)
        return self._order.shuffled(self._size)


class LabelledData[E: Examples](DataModule):
    """Rows with labels. A subclass reads its format, and turns rows into a model's input."""

    targets: Targets
    num_keys: int
    train_batch_size: int
    scoring_batch_size: int

    def __init__(
        self,
        train: Path | None = None,
        val: Path | None = None,
        test: Path | None = None,
        kind: Kind | None = None,
        batch_size: int | None = None,
        val_fraction: float | None = None,
        encoding: str = "utf-8",
    ) -> None:
        super().__init__()
        if val_fraction is not None and not 0 < val_fraction < 1:
            raise ConfigError(f"data.val_fraction: must lie between 0 and 1, got {val_fraction}")
        self.files = {"train": train, "val": val, "test": test}
        self.kind, self.batch_size, self.val_fraction = kind, batch_size, val_fraction
        self.encoding = encoding
        self._counts: dict[Split, int] = {}

    def example(self) -> SparseRows:
        """A small input of the shape that a model gets."""
        raise NotImplementedError

    def read_unlabelled(self, path: Path) -> Iterator[tuple[Batch, list[str]]]:
        """A file's rows in their order, with the tag of each. Labels are passed over."""
        raise NotImplementedError

    def _read_examples(self, path: Path | None) -> E:
        """The rows of a file; without one, generated rows."""
        raise NotImplementedError

    def _fit_inputs(self, examples: E, rows: Iterable[np.ndarray]) -> None:
        """Learn what `_inputs` needs from the rows to train on."""

    def _inputs(self, examples: E, rows: np.ndarray) -> Batch:
        raise NotImplementedError

    def _row_bytes(self, examples: E) -> float:
        """What a row takes on disk, if the examples are mapped from there."""
        return 1

    def read(self, splits: Collection[Split]) -> None:
        holds_out = self.files["val"] is None
        if "train" in splits or ("val" in splits and holds_out):
            self._read_training(splits, holds_out)
        for split in splits:
            if split != "train" and self.files[split] is not None:
                examples, source = self._read_split(split)
                self.targets.check(examples.labels, source)
                if unseen := self.targets.unseen(examples.labels):
                    log.warning("%s: labels unseen in training count as errors: %s", source, unseen)
                self._add_scored(split, examples)

    def describe(self) -> str:
        counts = ", ".join(f"{count:,} {split}" for split, count in self._counts.items())
        return f"rows: {counts}; {self.num_keys:,} keys; {self.targets.describe()}"

    def state_dict(self) -> dict[str, Any]:
        return {"targets": asdict(self.targets), "num_keys": self.num_keys}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.targets, self.num_keys = Targets(**state_dict["targets"]), state_dict["num_keys"]
        self._restore_options({"kind": self.targets.kind})

    def _read_training(self, splits: Collection[Split], holds_out: bool) -> None:
        examples, source = self._read_split("train")
        rows = examples.labels.rows
        held_out = np.empty(0, np.int64)
        if holds_out:
            if rows < 2:
                raise ConfigError(f"{source}: one row is too few to train and validate on")
            share = self.val_fraction or min(0.1, _MOST_HELD_OUT / rows)
            held_out = hold_out_share(rows, share)
        order = RowOrder(rows, held_out, self._row_bytes(examples), self.seed)
        if hasattr(self, "targets"):
            self.targets.check(examples.labels, source)
        else:
            parts = partial(order.ascending, _LARGEST_BATCH)
            self.targets = Targets.fit(examples.labels, parts(), self.kind, source)
            self._fit_inputs(examples, parts())
        if "train" in splits:
            size = self.train_batch_size = min(
                self.batch_size or self._fitting(_suitable_batch_size(len(order))), len(order)
            )
            make = partial(self._batch, examples)
            self.batches["train"] = _ShuffledRows(make, order, size)
            self._counts["train"] = len(order)
        if "val" in splits and holds_out:
            self._add_scored("val", examples, held_out)

    def _read_split(self, split: Split) -> tuple[E, Path | str]:
        file = self.files[split]
        examples = self._read_examples(None if file is None else Path(file))
        if not examples.labels.rows:
            raise ConfigError(f"{file}: the file has no rows")
        return examples, file or "generated data"

    def _add_scored(self, split: Split, examples: E, rows: np.ndarray | None = None) -> None:
        """Score `rows`, or else the whole file."""

        def make(numbers: np.ndarray) -> Batch:
            return self._batch(examples, numbers if rows is None else rows[numbers])

        count = self._counts[split] = examples.labels.rows if rows is None else len(rows)
        self.batches[split] = ExampleBatches(make, count, self._fitting(self.scoring_batch_size))

    def _fitting(self, batch_size: int) -> int:
        return min(batch_size, _MOST_OUTPUTS // self.targets.output_size)

    def _unlabelled(self, examples: E, tags: list[str]) -> Iterator[tuple[Batch, list[str]]]:
        for rows in ExampleBatches(np.asarray, len(tags), self._fitting(self.scoring_batch_size)):
            yield self._with_bases(examples, rows), tags[rows[0] : rows[-1] + 1]

    def _with_bases(self, examples: E, rows: np.ndarray) -> Batch:
        batch, labels = self._inputs(examples, rows), examples.labels
        if not labels.summary.has_bases:
            return batch
        return batch._replace(bases=torch.from_numpy(labels.bases[rows] / self.targets.deviation))

    def _batch(self, examples: E, rows: np.ndarray) -> Batch:
        labels, weights = examples.labels, None
        if labels.summary.has_weights:
            mean = labels.summary.total_weight / labels.rows
            weights = torch.from_numpy(labels.weights[rows] / mean)
        targets = self.targets.encode(labels, rows)
        return self._with_bases(examples, rows)._replace(targets=targets, weights=weights)


def _suitable_batch_size(rows: int) -> int:
    """A small file needs many steps to converge, and a large one large batches to be quick."""
    power_of_two = 1 << (rows // _STEPS_PER_EPOCH).bit_length() >> 1
    return min(max(power_of_two, _SMALLEST_BATCH), _LARGEST_BATCH)
