"""Generated Triton source as kernels that are known to fit the card."""

import hashlib
import linecache
from collections.abc import Sequence
from functools import cache
from typing import Any

from torch import Tensor
from triton import OutOfResources

# In words for each thread. Up to 64 KiB for a program stay in its multiprocessor's L1 cache.
MAX_SPILLS = 32


class DoesNotFit(Exception):
    pass


class Kernel:
    """Compiles for the current device. `arguments` has dtypes in place of tensors."""

    def __init__(
        self,
        source: str,
        name: str,
        arguments: Sequence[Any],
        threads: int,
        exact: bool = False,
        may_spill: bool = False,
    ) -> None:
        self._function = _load(source)[name]
        self._options = {"num_warps": threads // 32, "num_stages": 1, "enable_fp_fusion": not exact}
        compiled = self._function.warmup(*arguments, grid=(1,), **self._options)
        if compiled is None:  # The interpreter has no limits.
            return
        try:
            compiled[1, 1, 1]  # This loads it.
        except OutOfResources as error:
            need, limit = error.required, error.limit
            raise DoesNotFit(f"it needs {need} of {error.name}, and the card has {limit}") from None
        if compiled.n_spills > MAX_SPILLS and not may_spill:
            raise DoesNotFit(f"each thread spills {compiled.n_spills} registers")

    def __call__(self, programs: int, *arguments: Any) -> None:
        self._function[(programs,)](*arguments, **self._options)


def aligned(tensor: Tensor) -> Tensor:
    """Kernels read 16 bytes at a time. Only an input that is a slice of another can need a copy."""
    return tensor.clone() if tensor.data_ptr() % 16 else tensor


@cache
def _load(source: str) -> dict[str, Any]:
    """Triton reads a function's source through `linecache`, and keeps its own cache on disk."""
    name = "rnnlab_" + hashlib.sha256(source.encode()).hexdigest()[:24]
    file, namespace = f"<{name}>", {"__name__": name}
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), namespace)
    return namespace
