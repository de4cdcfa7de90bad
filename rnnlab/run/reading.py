"""Reading a run's data, or taking it over from an earlier trial in the same worker."""

from collections.abc import Collection
from copy import copy
from typing import Any

from rnnlab.data import DataModule, Split
from rnnlab.data.batches import ExampleBatches
from rnnlab.data.windows import Windows
from rnnlab.registry import create
from rnnlab.run.fingerprint import data_files

# Several readings are kept, as for several batch sizes, only of files that are this small together.
_KEPT, _SMALL_BYTES = 4, 64 << 20

_kept: dict[str, DataModule] | None = None


def keep_readings() -> None:
    """From now on, this process parses its data once."""
    global _kept
    _kept = _kept or {}


def read_data(
    spec: dict[str, Any], seed: int, splits: Collection[Split], fitted: dict[str, Any] | None
) -> DataModule:
    """The data module of a `data` section. `fitted` is its state in a checkpoint."""
    data = create(spec, "data", "data")
    data.seed = seed
    if fitted is not None:
        data.load_state_dict(fitted)
    # A user's class may draw on the seed in any way, and may keep a state as it serves batches.
    if _kept is None or fitted is not None or not type(data).__module__.startswith("rnnlab."):
        data.read(splits)
        return data
    files = [path.stat() for path in data_files(spec).values() if path.exists()]
    key = repr((spec, splits, [(file.st_ino, file.st_ctime_ns, file.st_size) for file in files]))
    if key not in _kept:
        room = _KEPT if sum(file.st_size for file in files) < _SMALL_BYTES else 1
        while len(_kept) >= room:
            del _kept[next(iter(_kept))]
        data.read(splits)
        if not all(type(batches) in (ExampleBatches, Windows) for batches in data.batches.values()):
            return data  # such as sparse rows, which have a cache on disk
        _kept[key] = data
    return _with_seed(_kept[key], seed)


def _with_seed(kept: DataModule, seed: int) -> DataModule:
    """A copy that shares the examples. In rnnlab's own modules, the seed decides only the order."""
    data = copy(kept)
    data.seed = seed
    data.batches = {split: copy(batches) for split, batches in kept.batches.items()}
    for batches in data.batches.values():
        if isinstance(batches, ExampleBatches) and batches._seed is not None:
            batches._seed = seed
    return data
