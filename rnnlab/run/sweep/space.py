"""The values that a sweep may give each key."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep

from rnnlab.registry import ConfigError, blame

MAX_TRIALS = 100_000


@dataclass(frozen=True)
class Axis:
    """One key, with its values as overrides write them. Of an interval, they are its two ends."""

    key: str
    values: list[str]
    sweep: Any
    text: str
    """The override as it was written."""

    @classmethod
    def of(cls, override: Override) -> "Axis":
        sweep: Any = override.value()
        word = str(override.input_line)
        with blame(word):
            if isinstance(sweep, IntervalSweep):
                values = [str(sweep.start), str(sweep.end)]
                if not math.isfinite(float(values[1]) - float(values[0])):
                    raise ValueError("an interval's ends must be finite")
            else:
                values = list(islice(override.sweep_string_iterator(), MAX_TRIALS + 1))
            if not 0 < len(values) <= MAX_TRIALS:
                raise ValueError(f"a key takes from 1 to {MAX_TRIALS:,} values")
            if unknown := sweep.tags - {"log"}:
                raise ValueError(f"the only tag is `log`, got {', '.join(sorted(unknown))}")
        return cls(override.get_key_element(), values, sweep, word)

    @property
    def is_seed(self) -> bool:
        return self.key.lstrip("+") == "seed"

    def words(self) -> list[str]:
        return [f"{self.key}={value}" for value in self.values]

    def distribution(self) -> Any:
        """For Optuna. A `range` keeps its order, so that a search can learn from neighbours."""
        from optuna import distributions

        if not isinstance(self.sweep, IntervalSweep | RangeSweep):
            return distributions.CategoricalDistribution(list(dict.fromkeys(self.values)))
        log, numbers = "log" in self.sweep.tags, [self.parameter(value) for value in self.values]
        low, high = min(numbers), max(numbers)
        step = abs(self.sweep.step) if isinstance(self.sweep, RangeSweep) else None
        with blame(self.key):
            if isinstance(low, int):
                return distributions.IntDistribution(low, high, log, int(step or 1))
            return distributions.FloatDistribution(low, high, log, step)

    def parameter(self, value: str) -> Any:
        """Optuna's form of a value. Hydra's steps of 0.1 give 0.30000000000000004."""
        if not isinstance(self.sweep, IntervalSweep | RangeSweep):
            return value
        return int(value) if value.lstrip("-").isdecimal() else float(f"{float(value):.14g}")

    def word(self, parameter: Any) -> str:
        if isinstance(parameter, float):  # to as many digits as are worth reading
            low, high = sorted(map(self.parameter, (self.values[0], self.values[-1])))
            spread = min(high - low, abs(parameter)) if isinstance(self.sweep, IntervalSweep) else 0
            digits = 3 - math.floor(math.log10(spread)) if spread else 14
            parameter = min(max(round(parameter, digits), low), high)
        return f"{self.key}={parameter}"

    def count(self) -> float:
        if not isinstance(self.sweep, IntervalSweep):
            return len(set(self.values))
        low, high = sorted(map(self.parameter, self.values))
        return high - low + 1 if isinstance(low, int) or low == high else math.inf


def grid(axes: Sequence[Axis]) -> Iterator[list[str]]:
    """Every combination, with the last key changing fastest."""
    for axis in axes:
        if isinstance(axis.sweep, IntervalSweep):
            raise ConfigError(
                f"{axis.key}: a grid takes a list of values; for an interval, add search=tpe "
                "or search=random"
            )
    if (count := math.prod(len(axis.values) for axis in axes)) > MAX_TRIALS:
        raise ConfigError(
            f"this grid has {count:,} trials, and the limit is {MAX_TRIALS:,}; try search=tpe"
        )
    return map(list, product(*(axis.words() for axis in axes)))


def probes(axes: Sequence[Axis]) -> list[list[str]]:
    """A few points that between them hold each listed value, and the ends of each range."""
    columns = [
        [words[0], words[-1]] if isinstance(axis.sweep, RangeSweep) else words
        for axis in axes
        if (words := axis.words())
    ]
    rows = range(max(map(len, columns), default=1))
    return [[column[row % len(column)] for column in columns] for row in rows]
