"""Series from a table, split in time order and cut into windows."""

import logging
from collections import defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from rnnlab.data.base import Split
from rnnlab.data.batches import ExampleBatches
from rnnlab.data.series import Panel, Series
from rnnlab.data.series_table import SeriesTableData
from rnnlab.data.series_windows import Scaler, SeriesWindows
from rnnlab.data.table import ColumnKey
from rnnlab.data.table.columns import listing
from rnnlab.registry import ConfigError

log = logging.getLogger(__name__)

SCORING_BATCH = 512
_HORIZON, _LOOKBACK = 24, 96  # for a file that is long enough


class Part(NamedTuple):
    """The windows of one split."""

    panel: Panel
    windows: SeriesWindows
    origins: np.ndarray


class ForecastingData(SeriesTableData):
    """Columns of numbers, each a series; without `train`, generated hourly demand.

    An example is one window of one series, standardised by that series' training rows.
    """

    def __init__(
        self,
        horizon: int | None = None,
        lookback: int | None = None,
        val_fraction: float = 0.1,
        test_fraction: float = 0.2,
        first_steps: int | None = None,
        batch_size: int = 64,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        counts = {"horizon": horizon, "lookback": lookback, "first_steps": first_steps}
        for name, value in counts.items():
            if value is not None and value < 1:
                raise ConfigError(f"data.{name}: must be at least 1, got {value}")
        if not (val_fraction > 0 and 0 <= test_fraction < 1 - val_fraction):
            raise ConfigError(
                "data.val_fraction, data.test_fraction: must be above 0 and from 0, and leave "
                f"some to train on; got {val_fraction} and {test_fraction}"
            )
        self.horizon, self.lookback, self.batch_size = horizon or 0, lookback or 0, batch_size
        self.val_fraction, self.test_fraction = val_fraction, test_fraction
        self.first_steps = first_steps
        self.parts: dict[Split, Part] = {}
        self._scalers: dict[tuple[tuple[str, ...] | None, ColumnKey], Scaler] = {}
        self._trained_until: str | None = None

    def read(self, splits: Collection[Split]) -> None:
        if "train" in splits or self._shares().keys() & splits:
            panel = self.read_panel(self.files.get("train"))
            spans = self._divide(panel)
            if not self._scalers:
                self._fit(panel, spans["train"].stop)
            windows = self.windows(panel, is_sorted=True)
            for split in (split for split in spans if split in splits):
                self._add(split, panel, windows, spans[split], whole_past=split == "train")
        for split in splits:
            if split != "train" and split in self.files:
                panel = self.read_panel(self.files[split])
                self._warn_of_overlap(panel)
                windows = self.windows(panel, is_sorted=True)
                self._add(split, panel, windows, range(panel.length), whole_past=True)

    def windows(self, panel: Panel, is_sorted: bool = False) -> SeriesWindows:
        """Sorted by name, the series of a long table do not depend on the order of its rows."""
        series = sorted(panel.series, key=lambda each: each.group) if is_sorted else panel.series
        scalers = [self._scaler(each, panel.source) for each in series]
        return SeriesWindows(series, scalers, self.lookback, self.horizon)

    def describe(self) -> str:
        counts = ", ".join(f"{len(part.origins):,} {split}" for split, part in self.parts.items())
        series = next((part.panel.series for part in self.parts.values()), [])
        return (
            f"windows: {counts}; {self.horizon} step(s) ahead from {self.lookback}; "
            f"series: {listing(f'[{each}]' if each.group else each for each in series)}"
        )

    def state_dict(self) -> dict[str, Any]:
        scalers = [
            {"series": None if group is None else list(group), "column": column, **s._asdict()}
            for (group, column), s in self._scalers.items()
        ]
        own = {"horizon": self.horizon, "lookback": self.lookback, "until": self._trained_until}
        return super().state_dict() | own | {"scalers": scalers}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self.horizon = self.horizon or state_dict["horizon"]
        self.lookback = self.lookback or state_dict["lookback"]
        self._restore_options({name: state_dict[name] for name in ("horizon", "lookback")})
        self._trained_until = state_dict["until"]
        for entry in state_dict["scalers"]:
            group = None if entry["series"] is None else tuple(entry["series"])
            self._scalers[group, entry["column"]] = Scaler(entry["mean"], entry["deviation"])

    def _shares(self) -> dict[Split, float]:
        """Of the splits to cut from the training file. A test part would precede a `val` file."""
        if "val" in self.files:
            return {}
        if "test" in self.files or not self.test_fraction:
            return {"val": self.val_fraction}
        return {"val": self.val_fraction, "test": self.test_fraction}

    def _divide(self, panel: Panel) -> dict[Split, range]:
        """The steps of each split that the training file gives. All series share the cuts."""
        length = min(panel.length, self.first_steps or panel.length)
        if left := panel.length - length:
            log.info("%s: data.first_steps leaves out the last %d steps", panel.source, left)
        self.horizon = self.horizon or max(1, min(_HORIZON, length // 12))
        counts = {
            s: max(round(length * share), self.horizon) for s, share in self._shares().items()
        }
        end = length - sum(counts.values())
        if end <= self.horizon:
            raise ConfigError(
                f"{panel.source}: its {length:,} step(s) are too few to train and score forecasts "
                f"{self.horizon} step(s) ahead. Lower data.horizon."
            )
        spans: dict[Split, range] = {"train": range(end)}
        for split, count in counts.items():
            spans[split] = range(end, end := end + count)
        return spans

    def _fit(self, panel: Panel, steps: int) -> None:
        by_column = defaultdict(list)
        lengths = []
        for series in sorted(panel.series, key=lambda each: each.group):
            values = series.values[: max(0, steps - series.start)]
            by_column[series.column].append(values)
            lengths.append(len(values))
            if not np.isnan(values).all():
                self._scalers[series.group, series.column] = Scaler.fit(values)
        for column, parts in by_column.items():
            if np.isnan(values := np.concatenate(parts)).all():
                raise ConfigError(
                    f"{panel.source}: column {column!r} has no value in the {steps:,} training "
                    "steps. Leave it out of data.columns."
                )
            if panel.series[0].group:  # for the series that training lacks
                self._scalers[None, column] = Scaler.fit(values)
        usual = int(np.median([length for length in lengths if length]))
        room = min(usual // 4, (max(lengths) - self.horizon) // 2)
        self.lookback = self.lookback or max(1, min(max(_LOOKBACK, 4 * self.horizon), room))
        if self.lookback + self.horizon > max(lengths):
            raise ConfigError(
                f"{panel.source}: data.lookback ({self.lookback}) and data.horizon "
                f"({self.horizon}) together exceed its {max(lengths):,} training steps"
            )
        if panel.timeline.dates:
            self._trained_until = str(panel.timeline.times_at(np.array([steps - 1]))[0])

    def _scaler(self, series: Series, source: str) -> Scaler:
        for group in (series.group, None):
            if scaler := self._scalers.get((group, series.column)):
                return scaler
        trained = listing(self._trained_keys("columns"))
        raise ConfigError(f"data.columns: {source} gives {series}, but training had {trained}")

    def _warn_of_overlap(self, panel: Panel) -> None:
        if self._trained_until and panel.timeline.dates:
            last = np.datetime64(self._trained_until)
            if panel.timeline.times_at(np.array([min(self.lookback, panel.length - 1)]))[0] <= last:
                log.warning(
                    "%s: some of its scored rows are no later than the training rows, so the "
                    "scores may flatter the model",
                    panel.source,
                )

    def _add(
        self, split: Split, panel: Panel, windows: SeriesWindows, steps: range, whole_past: bool
    ) -> None:
        origins = windows.origins(steps, whole_past)
        if not len(origins):
            raise ConfigError(
                f"{panel.source}: the {len(steps):,} {split} step(s) hold no window with a value "
                f"to read and {self.horizon} step(s) to forecast. Lower data.horizon, or give "
                "more rows."
            )
        if idle := set(range(len(windows.series))) - set(np.unique(windows.owners(origins))):
            names = listing(f"[{windows.series[number]}]" for number in sorted(idle))
            log.info("%s: too few values for a %s window: %s", panel.source, split, names)
        self.parts[split] = Part(panel, windows, origins)
        size, seed = (self.batch_size, self.seed) if split == "train" else (SCORING_BATCH, None)
        self.batches[split] = ExampleBatches(
            lambda numbers: windows.batch(origins[numbers]), len(origins), size, seed
        )
