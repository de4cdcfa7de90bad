"""Forecasting the next steps of each series from its own past."""

import math
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module
from torchmetrics import Metric

from rnnlab.data import Split
from rnnlab.data.forecasting import SCORING_BATCH, ForecastingData
from rnnlab.data.series_windows import Scaler, SeriesBatch, SeriesWindows
from rnnlab.data.table import csv_lines
from rnnlab.registry import ConfigError, Sizes
from rnnlab.tasks.base import Inputs
from rnnlab.tasks.ratio import Ratio
from rnnlab.tasks.scored import ScoredTask

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ERRORS = {"mse": torch.square, "mae": torch.abs}
_PLOTTED_SERIES, _PLOTTED_WINDOWS = 4, 6


class Forecasting(ScoredTask):
    """The model reads `[lookback, batch, 1]` and gives `[batch, horizon]`, both standardised.

    Of a model with an output at every step, the last counts. `mse` and `mae` are on that scale;
    `..._original` are in the file's units, and `naive_...` are those of repeating the last value.
    """

    unit = "values"

    def __init__(
        self, model: Module, data: ForecastingData, loss: Literal["mse", "mae"] = "mse"
    ) -> None:
        super().__init__(model, data)
        self.data, self.loss = data, loss
        self._scored: Split | None = None

    @classmethod
    def sizes(cls, data: ForecastingData) -> Sizes:
        return Sizes((torch.zeros(data.lookback, 2, 1),), output_size=data.horizon)

    def model_inputs(self, batch: SeriesBatch) -> Inputs:
        return Inputs((batch.past.to(self.dtype),))

    def forward(self, past: Tensor) -> Tensor:
        outputs, _ = Inputs((past.to(self.dtype),)).run(self.model)
        return outputs if outputs.dim() == 2 else outputs[-1]

    def training_losses(self, batch: SeriesBatch) -> tuple[Tensor, Tensor]:
        errors = (self(batch.past) - batch.future) * batch.known
        return _ERRORS[self.loss](errors).sum(1), batch.known.sum()

    def make_metrics(self) -> dict[str, Metric]:
        return {
            f"{who}{name}{scale}": Ratio()
            for scale in ("", "_original")
            for who in ("", "naive_")
            for name in _ERRORS
        }

    def measure(self, batch: SeriesBatch, metrics: dict[str, Metric]) -> None:
        device = metrics["mse"].device
        future, known, deviations = (tensor.to(device) for tensor in batch[1:])
        for who, forecast in (("", self(batch.past)), ("naive_", batch.past[-1])):
            errors = (forecast.to(device).double() - future) * known
            for scale, factor in (("", 1), ("_original", deviations[:, None])):
                for name, size in _ERRORS.items():
                    metrics[f"{who}{name}{scale}"].update(size(errors * factor), known.sum())

    def scores(self, metrics: dict[str, Metric]) -> dict[str, float]:
        self._scored = "test" if self.trainer.testing else "val"
        scores = super().scores(metrics)
        return {"loss": scores[self.loss]} | scores

    @torch.no_grad()
    def forecast(self, windows: SeriesWindows, origins: np.ndarray) -> np.ndarray:
        """`[origins, horizon]`, in the file's units."""
        parts = np.split(origins, range(SCORING_BATCH, len(origins), SCORING_BATCH))
        outputs = torch.cat([self(windows.past(part).to(self.device)).cpu() for part in parts])
        means, deviations = np.array(windows.scalers)[windows.owners(origins)].T[..., None]
        return outputs.double().numpy() * deviations + means

    def predict_file(self, path: Path, seed: int = 0) -> Iterator[str]:
        """CSV of the `horizon` rows that follow the file, for each of its series."""
        panel = self.data.read_panel(path)
        for series in panel.series:
            if np.isnan(series.values).all():
                raise ConfigError(f"{path}: {series} has no value to forecast from")
        windows = self.data.windows(panel)
        forecasts = self.forecast(windows, windows.bounds[1:])
        rows = [[*panel.time_names, *panel.other_names]]
        numbered = enumerate(panel.series)
        for group, members in groupby(numbered, lambda member: member[1].group):
            numbers = [number for number, _ in members]
            steps = panel.series[numbers[0]].end + np.arange(self.data.horizon)
            columns = [_spell(forecasts[number], windows.scalers[number]) for number in numbers]
            for cells, *values in zip(panel.time_cells(steps), *columns, strict=True):
                rows.append([*cells, *group, *values])
        return csv_lines(rows)

    def figures(self) -> dict[str, "Figure"]:
        from rnnlab.tasks.plots import Forecast, forecast_figure

        if self._scored is None:
            return {}
        panel, windows, origins = self.data.parts[self._scored]
        owners, horizon, shown = windows.owners(origins), self.data.horizon, []
        for number in np.unique(owners)[:_PLOTTED_SERIES]:
            # The split's last windows, end to end.
            chosen = origins[owners == number][::-horizon][: max(_PLOTTED_WINDOWS, 96 // horizon)]
            series, starts = windows.series[number], chosen[::-1] - windows.bounds[number]
            places = np.arange(max(0, starts[0] - self.data.lookback), starts[-1] + horizon)
            times = panel.timeline.times_at(series.start + places)
            forecasts = self.forecast(windows, chosen[::-1])
            shown.append(
                Forecast(str(series), times, series.values[places], starts - places[0], forecasts)
            )
        return {"forecasts": forecast_figure(shown, self._scored)}


def _spell(values: np.ndarray, scaler: Scaler) -> list[str]:
    """Six digits of the spread, however far from zero the series lies."""
    digits = 6 + int(math.log10(1 + abs(scaler.mean) / scaler.deviation))
    return [f"{value:.{min(digits, 17)}g}" for value in values]
