"""The records of TensorBoard's HPARAMS tab.

The tab takes its columns from whichever run it meets first, and shows the first five. So each trial
of a sweep lists all the settings that vary in the sweep, and marks them to come first.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
from torch.utils.tensorboard.summary import hparams

from rnnlab.run.config import flatten

Varied = Mapping[str, type]
"""Dotted keys, each with its column's type: `float`, `bool` or `str`."""

_TYPES = {
    float: api_pb2.DATA_TYPE_FLOAT64,
    bool: api_pb2.DATA_TYPE_BOOL,
    str: api_pb2.DATA_TYPE_STRING,
}


def find_varied(configs: Sequence[dict[str, Any]]) -> dict[str, type]:
    rows, varied = [dict(flatten(config)) for config in configs], {}
    for key in dict.fromkeys(key for row in rows for key in row):
        values = [row[key] for row in rows if key in row]
        if len(values) < len(rows) or any(value != values[0] for value in values):
            kinds = set(map(_kind, values))
            varied[key] = kinds.pop() if len(kinds) == 1 else str
    return varied


def hparams_records(
    config: dict[str, Any], scores: dict[str, float], varied: Varied
) -> list[Summary]:
    """Pair a finished run's settings with the scalars whose tags are the keys of `scores`."""
    settings = dict(flatten(config))
    kinds = {key: _kind(value) for key, value in settings.items()} | dict(varied)
    values = {
        key: str(value) if str in (kinds[key], _kind(value)) else value
        for key, value in settings.items()
    }
    experiment, *session = hparams(values, scores)
    stored = experiment.value[0].metadata.plugin_data
    content = HParamsPluginData.FromString(stored.content)
    del content.experiment.hparam_infos[:]
    for key, kind in kinds.items():
        content.experiment.hparam_infos.add(name=key, type=_TYPES[kind], differs=key in varied)
    stored.content = content.SerializeToString()
    return [experiment, *session]


def _kind(value: Any) -> type:
    return bool if isinstance(value, bool) else float if isinstance(value, int | float) else str
