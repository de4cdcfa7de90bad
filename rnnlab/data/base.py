"""What a run needs of any data module."""

from collections.abc import Collection, Iterable
from typing import Any, Literal

from pytorch_lightning import LightningDataModule

from rnnlab.registry import ConfigError

Split = Literal["train", "val", "test"]


class DataModule(LightningDataModule):
    """A source of batches. The constructor only takes settings; `read` touches the files.

    Whatever is fitted to the training data, such as a vocabulary, goes in `state_dict`. A
    checkpoint restores it before `read`, so that evaluation needs no training file.
    """

    registry_kind = "data"
    seed = 0
    """The run's, set before `read`. The order of the data derives from it and the epoch."""

    def __init__(self) -> None:
        super().__init__()
        self.batches: dict[Split, Iterable[Any]] = {}

    def read(self, splits: Collection[Split]) -> None:
        """Fill `batches` with those of `splits` that exist, or raise `ConfigError`."""
        raise NotImplementedError

    def describe(self) -> str:
        """One line on what was read."""
        return ", ".join(self.batches)

    def _restore_options(self, trained: dict[str, Any]) -> None:
        """An option that gives the weights their meaning cannot change after training."""
        for name, value in trained.items():
            if getattr(self, name) not in (None, value):
                raise ConfigError(f"data.{name}: this run was trained with {value!r}")
            setattr(self, name, value)

    def train_dataloader(self) -> Iterable[Any]:
        return self.batches["train"]

    def val_dataloader(self) -> Iterable[Any]:
        return self.batches["val"]

    def test_dataloader(self) -> Iterable[Any]:
        return self.batches["test"]
