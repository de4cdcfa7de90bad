"""Windows of standardised series: a past to read, and a future to forecast."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from rnnlab.data.series import Series


class Scaler(NamedTuple):
    mean: float
    deviation: float

    @classmethod
    def fit(cls, values: np.ndarray) -> "Scaler":
        values = values[~np.isnan(values)]
        return cls(float(values.mean()), float(values.std()) if np.ptp(values) else 1.0)


class SeriesBatch(NamedTuple):
    past: Float[Tensor, "lookback batch 1"]
    future: Float[Tensor, "batch horizon"]
    """Zero where it is not known."""
    known: Bool[Tensor, "batch horizon"]
    deviations: Float[Tensor, " batch"]


class SeriesWindows:
    """Series laid end to end. A window is the place of its first forecast value: its origin.

    In a window's past, a missing value repeats the one before it, and the steps before a series'
    first value repeat that value. An origin lies after it, so nothing comes from the future.
    """

    def __init__(
        self, series: Sequence[Series], scalers: Sequence[Scaler], lookback: int, horizon: int
    ) -> None:
        self.series, self.scalers, self.lookback, self.horizon = series, scalers, lookback, horizon
        self.bounds = np.cumsum([0, *(len(each.values) for each in series)])
        pairs = zip(series, scalers, strict=True)
        values = np.concatenate([(s.values - mean) / deviation for s, (mean, deviation) in pairs])
        self._known = ~np.isnan(values)
        self._known_before = np.append(0, self._known.cumsum())
        latest = np.maximum.accumulate(np.arange(len(values)) * self._known)
        self._filled = np.nan_to_num(values[latest]).astype(np.float32)
        # The place of each series' first value, or its end if it has none.
        firsts = self._known_before.searchsorted(self._known_before[self.bounds[:-1]] + 1) - 1
        self._firsts = np.minimum(firsts, self.bounds[1:])
        self._deviations = np.array([scaler.deviation for scaler in scalers], np.float32)

    def origins(self, steps: range, whole_past: bool) -> np.ndarray:
        """Of every window whose future lies within `steps` and has a known value.

        With `whole_past`, a series gives its first steps to the past alone, as far as it can.
        """
        found = []
        for series, base, first in zip(self.series, self.bounds, self._firsts, strict=False):
            last = base + min(steps.stop, series.end) - series.start - self.horizon
            earliest = max(first + 1, min(first + self.lookback, last) * whole_past)
            found.append(np.arange(max(earliest, base + steps.start - series.start), last + 1))
        origins = np.concatenate(found)
        return origins[self._known_before[origins + self.horizon] > self._known_before[origins]]

    def owners(self, origins: np.ndarray) -> np.ndarray:
        """The number of each window's series."""
        return self.bounds.searchsorted(origins) - 1

    def past(self, origins: np.ndarray) -> Tensor:
        places = origins + np.arange(-self.lookback, 0)[:, None]
        places = np.maximum(places, self._firsts[self.owners(origins)])
        return torch.from_numpy(self._filled[places])[..., None]

    def batch(self, origins: np.ndarray) -> SeriesBatch:
        places = origins[:, None] + np.arange(self.horizon)
        known = self._known[places]
        arrays = self._filled[places] * known, known, self._deviations[self.owners(origins)]
        return SeriesBatch(self.past(origins), *map(torch.from_numpy, arrays))
