"""Columns of dates and times. One spelling must fit a whole column."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from rnnlab.data.distinct import number_distinct
from rnnlab.data.table.columns import Table, show
from rnnlab.data.table.numbers import is_number
from rnnlab.registry import ConfigError

_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)
_ORDERS = (
    *("Y m d", "d m Y", "m d Y", "d b Y", "b d Y", "d B Y", "B d Y", "Y b d"),
    *("d m y", "m d y", "d b y", "Y m", "m Y", "b Y", "B Y", "Y b", "b y", "y m d"),
)
_FORMATS = (
    *(mark.join(f"%{part}" for part in order.split()) for order in _ORDERS for mark in "-/. "),
    *("%b %d, %Y", "%B %d, %Y", "%a, %d %b %Y", "%A, %B %d, %Y", "%Y%m%d", "%d%b%Y"),
    *("%a %d %b %Y", "%a %b %d %Y", "%A, %d %B %Y", "%d. %B %Y", "%Y年%m月%d日"),
)
_CLOCK = r"(\d\d?)[:.](\d\d)(?:[:.](\d\d(?:[.,]\d+)?))? ?([AP]M)? ?(Z|UTC|[-+]\d\d(?::?\d\d)?)?"
# Alone, a time with points must end as no date can: 18.30.00.
_TIME_OF_DAY = re.compile(rf"(?=.*:|\d\d?\.\d\d\.00){_CLOCK}", re.IGNORECASE)
_WITH_TIME = re.compile(rf"(.{{6,30}}?)(?:T|,? +){_CLOCK}", re.IGNORECASE)
_QUARTER = re.compile(r"(\d{4})[- ]?Q([1-4])|Q([1-4])[- /](\d{4})", re.IGNORECASE)


class Dates(NamedTuple):
    times: np.ndarray
    """`datetime64[us]`; in UTC if the cells name their offsets."""
    format: str
    offset: int | None
    """That of the latest cell, in minutes."""


def is_time_of_day(cell: str) -> bool:
    return _TIME_OF_DAY.fullmatch(cell) is not None


def is_date(cell: str) -> bool:
    """A plain number is none, though `20240131` or `2024.01` can be read as one."""
    if len(cell) > 50 or is_number(cell) or not re.search(r"\d\d", cell):
        return False
    return any(_day(_divide(cell)[0], format) is not None for format in _FORMATS)


def read_dates(
    table: Table, cells: Sequence[str], format: str | None = None, usual: str | None = None
) -> Dates:
    """`format` is `strptime`'s. Where several fit and disagree, only `usual` can settle it."""
    places, texts = number_distinct(cells)  # Several series repeat their times.
    has_clock = format is not None and re.search("%[HI]", format)
    parts = [(text, 0, None) if has_clock else _divide(text) for text in texts]
    days = list(dict.fromkeys(day for day, _, _ in parts))
    readings = {each: _leading_days(days, each) for each in ([format] if format else _FORMATS)}
    fitting = {each: found for each, found in readings.items() if len(found) == len(days)}

    def quote(day: str) -> str:
        row = next(row for row, place in enumerate(places) if parts[place][0] == day)
        return f"{table.at(row)}: {show(cells[row])}"

    if not fitting:
        read = max(map(len, readings.values()))
        raise ConfigError(
            f"{quote(days[read])} is not a date{' like those above it' * bool(read)}. Remove the "
            "row if it is no data, name the spelling as in data.date_format=%d/%m/%Y, or name "
            "another data.time_column ([] for none). If the header is further down, set "
            "data.skip_rows."
        )
    if usual not in fitting:
        fitting = _place_short_year(fitting)
    chosen = usual if usual in fitting else next(iter(fitting))
    for other, found in fitting.items():
        if chosen != usual and found != fitting[chosen]:
            day = next(d for d, a, b in zip(days, found, fitting[chosen], strict=True) if a != b)
            raise ConfigError(
                f"{quote(day)} is ambiguous, and no other date of the file settles it. Set "
                f"data.date_format={chosen} or data.date_format={other}."
            )
    if len(set(zoned := [offset is not None for _, _, offset in parts])) > 1:
        row = cells.index(texts[zoned.index(not zoned[0])])
        raise ConfigError(
            f"{table.at(row)}: some times name their offset from UTC and some do not, as "
            f"{show(cells[0])} and {show(cells[row])}. Give all one, or set data.time_column=[]."
        )
    starts = dict(zip(days, fitting[chosen], strict=True))
    times = np.array([starts[day] + clock for day, clock, _ in parts], "datetime64[us]")[places]
    # `strptime` reads 68 as 2068 and 69 as 1969.
    if (
        "%y" in chosen
        and times.min() < np.datetime64("2000")
        and times.max() > np.datetime64("2050")
    ):
        row = int(times.argmax())
        raise ConfigError(
            f"{table.at(row)}: the century of {show(cells[row])} is in doubt. Write four digits, "
            "or set data.time_column=[] to take the rows as they come."
        )
    return Dates(times, chosen, 0 if "%z" in chosen else parts[places[times.argmax()]][2])


def _place_short_year(fitting: dict[str, list[int]]) -> dict[str, list[int]]:
    """Nearly every 31.01.24 could be of 2031, but the rows would then jump about."""
    first = {each: days for each, days in fitting.items() if each.startswith("%y")}
    last = {each: days for each, days in fitting.items() if each not in first}
    if not first or not last:
        return fitting
    way, other_way = (
        min(np.abs(np.diff(days), dtype=float).sum() for days in side.values())
        for side in (first, last)
    )
    if other_way < way:
        return last
    is_sorted = [sorted(days) in (days, days[::-1]) for days in (*first.values(), *last.values())]
    return first if is_sorted[0] and not any(is_sorted[1:]) else fitting


def _divide(cell: str) -> tuple[str, int, int | None]:
    """The day, the microseconds since its start, and any offset, which is taken off those."""
    if match := _QUARTER.fullmatch(cell):
        return f"{match[1] or match[4]}-{3 * int(match[2] or match[3]) - 2}", 0, None
    if (match := _WITH_TIME.fullmatch(cell)) and (clock := _clock(*match.groups()[1:])):
        return match[1], *clock
    return cell, 0, None


@lru_cache(1 << 12)
def _clock(
    hour: str, minute: str, second: str | None, half: str | None, zone: str | None
) -> tuple[int, int | None] | None:
    hours = int(hour) % 12 + 12 * (half.upper() == "PM") if half else int(hour)
    seconds = float((second or "0").replace(",", "."))
    if int(hour) > (12 if half else 24) or int(minute) > 59 or seconds >= 60:
        return None
    offset = 0
    if zone and zone[0] in "+-":
        offset = int(f"{zone[0]}1") * (60 * int(zone[1:3]) + int(zone[3:].lstrip(":") or 0))
    return round(
        1e6 * (60 * (60 * hours + int(minute) - offset) + seconds)
    ), offset if zone else None


def _leading_days(days: Iterable[str], format: str) -> list[int]:
    """Up to the first that the format does not fit."""
    found = []
    for day in days:
        if (start := _day(day, format)) is None:
            break
        found.append(start)
    return found


def _day(text: str, format: str) -> int | None:
    with suppress(ValueError, re.error):
        time = datetime.strptime(text, format)
        return (
            time.replace(tzinfo=None) - (time.utcoffset() or timedelta()) - _EPOCH
        ) // _MICROSECOND
    return None
