"""What all data that comes in tables shares: its files, their layout, and their columns."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rnnlab.data.base import DataModule
from rnnlab.data.table import Column, ColumnKey, Layout, Table, read_table
from rnnlab.data.table.columns import as_keys
from rnnlab.registry import ConfigError


class TabularData(DataModule):
    """Remembers which columns of the training file it read, to find them in any other file.

    A `role` is the name of an option that chooses columns, such as `text_column`.
    """

    def __init__(
        self,
        train: Path | None = None,
        val: Path | None = None,
        test: Path | None = None,
        encoding: str = "utf-8",
        separator: str | None = None,
        header: bool | None = None,
        skip_rows: int = 0,
        quotes: bool | None = None,
    ) -> None:
        super().__init__()
        files = {"train": train, "val": val, "test": test}
        self.files = {split: Path(file) for split, file in files.items() if file is not None}
        self.layout = Layout(encoding, separator, header, skip_rows, quotes)
        self._keys: list[ColumnKey] = []  # of the training file's columns
        self._roles: dict[str, dict[str, Any]] = {}
        self._separator: str | None = None

    @property
    def is_fitted(self) -> bool:
        return bool(self._keys)

    @property
    def _had_header(self) -> bool:
        return any(isinstance(key, str) for key in self._keys)

    def state_dict(self) -> dict[str, Any]:
        return {
            "table": {"columns": self._keys, "roles": self._roles, "separator": self._separator}
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        table = state_dict["table"]
        self._keys, self._roles, self._separator = (
            table["columns"],
            table["roles"],
            table["separator"],
        )

    def _read_table(
        self,
        path: Path,
        likely: Iterable[ColumnKey],
        labels: Collection[str] = (),
        may_be_prose: bool = False,
    ) -> Table:
        names = [key for key in (*likely, *self._keys) if isinstance(key, str)]
        table = read_table(path, self.layout, names, self.is_fitted, may_be_prose, labels)
        if self.layout.skip_rows and self._had_header and not table.has_header:
            raise ConfigError(
                f"{path}: no header follows the {self.layout.skip_rows} line(s) of data.skip_rows, "
                "as one did in training. Set data.skip_rows=0 if the file has no title."
            )
        return table

    def _remember(self, table: Table, roles: Mapping[str, Sequence[Column]]) -> None:
        self._keys, self._separator = [column.key for column in table.columns], table.separator
        self._roles = {
            role: {"given": getattr(self, role), "positions": [c.position for c in columns]}
            for role, columns in roles.items()
        }

    def _trained_keys(self, role: str) -> list[ColumnKey]:
        return [self._keys[position] for position in self._roles[role]["positions"]]

    def _is_renamed(self, table: Table, keys: Sequence[ColumnKey]) -> bool:
        """It lacks some of `keys`, and the training file's other columns are in their places."""
        places = enumerate(self._keys)
        return (
            len(table.columns) == len(self._keys)
            and not all(table.named(str(key)) for key in keys)
            and all(c.position == place for place, key in places for c in table.named(str(key)))
        )

    def _recall(
        self, table: Table, role: str, usual_names: Sequence[str] = ()
    ) -> dict[ColumnKey, Column]:
        """The columns that play `role`, by their keys in training. A new option overrules it."""
        option, given, keys = f"data.{role}", getattr(self, role), self._trained_keys(role)
        by_name = table.has_header and all(isinstance(key, str) for key in keys)
        same_width = len(table.columns) == len(self._keys)
        by_position = given is not None and all(isinstance(key, int) for key in as_keys(given))
        if given is not None and given != self._roles[role]["given"]:
            found = table.find_all(given, option)
            if same_width and not by_name:
                keys = [self._keys[column.position] for column in found]
            elif by_name or len(found) != len(keys):  # else they stand for those of training
                keys = [column.key for column in found]
        elif by_name and not (by_position and self._is_renamed(table, keys)):
            found = table.find_all(keys, option)
        elif len(usual := table.named(*usual_names)) == len(keys):
            found = usual
        elif same_width:
            found = [table.columns[position] for position in self._roles[role]["positions"]]
        elif by_position:
            found = table.find_all(given, option)
        else:
            raise ConfigError(
                f"{table.source}: has {len(table.columns)} column(s), and the training file had "
                f"{len(self._keys)}. Set {option} by name, or by position from 0."
            )
        return dict(zip(keys, found, strict=True))
