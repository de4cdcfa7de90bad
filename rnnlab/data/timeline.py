"""Placing rows on evenly spaced steps of time, and naming the steps that follow them."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from rnnlab.data.table import Table
from rnnlab.data.table.columns import show
from rnnlab.data.table.dates import Dates
from rnnlab.registry import ConfigError

log = logging.getLogger(__name__)

_TOLERANCE = 0.1  # of a step: clocks jitter, and a day may have 23 hours
_MOST_STEPS_PER_TIME = 10
_DAY = np.timedelta64(1, "D")

Calendar = Literal["plain", "months", "month ends", "weekdays"]


@dataclass(frozen=True)
class Timeline:
    """The distinct `times` of a table, ascending, with their `steps`. Gaps skip steps."""

    times: np.ndarray
    steps: np.ndarray
    stride: float = 1
    """A step, in the calendar's units: months, weekdays, microseconds, or plain numbers."""
    calendar: Calendar = "plain"
    dates: Dates | None = None

    @classmethod
    def fit(
        cls,
        table: Table,
        cells: Sequence[str],
        found: Dates | np.ndarray,
        fill_gaps: bool,
        trained: tuple[Calendar, float] | None = None,
    ) -> tuple[Self, np.ndarray]:
        """Also gives the step of each row. A few rows may not show the `trained` spacing."""
        dates = found if isinstance(found, Dates) else None
        every = found.times if isinstance(found, Dates) else found
        times, firsts, places = np.unique(every, return_index=True, return_inverse=True)
        if trained and _keeps_to(times, *trained):
            calendar, stride = trained
        else:
            calendar, stride = _spacing(times)
            if trained and fill_gaps:
                log.warning("%s: its times are spaced otherwise than in training", table.source)
        distances = np.diff(_ticks(times, calendar))
        jumps = np.ones(len(distances))
        if fill_gaps and len(distances):
            jumps = np.maximum(np.rint(distances / stride), 1)
            uneven = np.abs(distances / stride - jumps) > _TOLERANCE
            if uneven.any() or jumps.sum() > _MOST_STEPS_PER_TIME * len(times):
                at = uneven.argmax() if uneven.any() else jumps.argmax()
                before, row = firsts[at], firsts[at + 1]
                raise ConfigError(
                    f"{table.at(row)}: the times are not evenly spaced: {show(cells[row])} is "
                    f"{distances[at] / stride:.3g} usual steps after {show(cells[before])}. Set "
                    "data.fill_gaps=false to take each time as one step, or data.time_column=[] "
                    "to take the rows as they come."
                )
        steps = np.append(0, jumps.cumsum()).astype(np.int64)
        return cls(times, steps, stride, calendar, dates), steps[places]

    def times_at(self, steps: np.ndarray) -> np.ndarray:
        """Each is counted on from the latest row at or before it."""
        nearest = self.steps.searchsorted(steps, side="right") - 1
        times, ahead = self.times[nearest], (steps - self.steps[nearest]) * self.stride
        if self.dates is None:
            return times + ahead
        if self.calendar == "plain":
            return times + ahead.astype("timedelta64[us]")
        days, months = times.astype("datetime64[D]"), times.astype("datetime64[M]")
        if self.calendar == "weekdays":
            return np.busday_offset(days, ahead) + (times - days)
        later = months + ahead.astype("timedelta64[M]")
        if self.calendar == "months":
            return later + (times - months)
        return later + np.timedelta64(1, "M") - _DAY + (times - days)

    def spell(self, steps: np.ndarray) -> list[str]:
        """Dates in ISO 8601, as finely as the table gives them."""
        times = self.times_at(steps)
        if self.dates is None:
            return [f"{time:.15g}" for time in times]
        units, zone, every = ["D", "s", "us"], "", np.append(self.times, times)
        if not re.search("%[djU]", self.dates.format):
            units.insert(0, "M" if re.search("%[mbB]", self.dates.format) else "Y")
        if (offset := self.dates.offset) is not None:
            units, times = ["s", "us"], times + np.timedelta64(offset, "m")
            hours, minutes = divmod(abs(offset), 60)
            zone = f"{'+-'[offset < 0]}{hours:02}:{minutes:02}" if offset else "Z"
        unit = next(unit for unit in units if (every.astype(f"datetime64[{unit}]") == every).all())
        return [str(time).replace("T", " ") + zone for time in times.astype(f"datetime64[{unit}]")]


def _calendars(times: np.ndarray) -> list[Calendar]:
    """Those that have a place for each of the times, the likeliest first."""
    if times.dtype.kind != "M":
        return ["plain"]
    days, months = times.astype("datetime64[D]"), times.astype("datetime64[M]")
    fitting: dict[Calendar, Any] = {
        "month ends": ((days + _DAY).astype("datetime64[M]") != months).all(),
        "months": not np.ptp(days - months),
        "weekdays": np.is_busday(days).all(),
    }
    return [*(name for name, fits in fitting.items() if fits and not np.ptp(times - days)), "plain"]


def _spacing(times: np.ndarray) -> tuple[Calendar, float]:
    if len(times) < 2:
        return "plain", 1
    calendar = _calendars(times)[0]
    if calendar == "weekdays":
        days = np.diff(times) / _DAY
        skips_weekend = (days != np.diff(_ticks(times, calendar))).any()
        calendar = calendar if np.median(days) == 1 and skips_weekend else "plain"
    distances = np.sort(np.diff(_ticks(times, calendar)))
    return calendar, distances[(len(distances) - 1) // 2].item()


def _keeps_to(times: np.ndarray, calendar: Calendar, stride: float) -> bool:
    if calendar not in _calendars(times):
        return False
    distances = np.diff(_ticks(times, calendar))
    return not len(distances) or abs(distances.min() / stride - 1) <= _TOLERANCE


def _ticks(times: np.ndarray, calendar: Calendar) -> np.ndarray:
    if calendar == "weekdays":
        days = times.astype("datetime64[D]")
        return np.busday_count(days[0], days)
    if calendar != "plain":
        times = times.astype("datetime64[M]")
    return times.astype(np.int64) if times.dtype.kind == "M" else times
