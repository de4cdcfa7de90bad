"""Validation and testing for a task whose scores are sums over examples."""

from typing import Any

from torchmetrics import Metric

from rnnlab.tasks.base import Task


class ScoredTask(Task):
    """A subclass defines `make_metrics` and `measure`.

    Everything that a pass adds up lives in the metrics' states, so no score depends on how the
    examples fall into batches or onto devices.
    """

    def make_metrics(self) -> dict[str, Metric]:
        """Fresh metrics for one pass, by name. `loss` is required."""
        raise NotImplementedError

    def measure(self, batch: Any, metrics: dict[str, Metric]) -> None:
        """Update the metrics with one batch."""
        raise NotImplementedError

    def scores(self, metrics: dict[str, Metric]) -> dict[str, float]:
        """The pass's scores. Override it where a metric is not one number."""
        return {name: float(metric.compute()) for name, metric in metrics.items()}

    def on_validation_epoch_start(self) -> None:
        self._metrics = {name: m.to(self.device) for name, m in self.make_metrics().items()}

    def validation_step(self, batch: Any) -> None:
        self.measure(batch, self._metrics)

    def on_validation_epoch_end(self) -> None:
        split = "test" if self.trainer.testing else "val"
        scores = self.scores(self._metrics)
        self.log_dict({f"{split}/{name}": score for name, score in scores.items()})

    on_test_epoch_start = on_validation_epoch_start
    test_step = validation_step
    on_test_epoch_end = on_validation_epoch_end
