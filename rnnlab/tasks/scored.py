"""Validation and testing for a task whose scores are sums over examples."""

from typing import Any

import torch
from torch import Tensor, distributed
from torch.utils._pytree import tree_map_only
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
        device = "cpu" if self.device.type == "mps" else self.device  # which has no float64
        self._metrics = {name: m.to(device) for name, m in self.make_metrics().items()}

    def validation_step(self, batch: Any) -> None:
        if self.share is None or self.share.rows:
            self.measure(batch, self._metrics)

    def on_validation_epoch_end(self) -> None:
        if self.share is not None:
            for part in torch.nn.ModuleList(self._metrics.values()).modules():
                if isinstance(part, Metric):
                    _merge_shares(part)
        split = "test" if self.trainer.testing else "val"
        scores = self.scores(self._metrics)
        self.log_dict({f"{split}/{name}": score for name, score in scores.items()})

    on_test_epoch_start = on_validation_epoch_start
    test_step = validation_step
    on_test_epoch_end = on_validation_epoch_end


def _merge_shares(metric: Metric) -> None:
    """Give `metric` the states of all processes, for good.

    A metric's own syncing lasts only while it computes, and fails if a process has seen no batch.
    """
    states: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(states, tree_map_only(Tensor, Tensor.cpu, metric.metric_state))
    states = tree_map_only(Tensor, lambda tensor: tensor.to(metric.device), states)
    for name, reduce in metric._reductions.items():
        parts = [state[name] for state in states]
        if isinstance(parts[0], list):
            setattr(metric, name, [item for part in parts for item in part])
        else:
            stacked = torch.stack(parts)
            setattr(metric, name, reduce(stacked) if callable(reduce) else stacked)
    metric._to_sync = metric.sync_on_compute = False
    metric._update_count += 1
