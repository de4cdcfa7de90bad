"""Runs a Numba function in parts, on PyTorch's own threads.

A `prange` would add seconds to every compilation, and may start a second pool of threads that
competes with PyTorch's. Here each thread of PyTorch's OpenMP team takes parts until none is left.
"""

import ctypes
from array import array
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic
from torch import Tensor

from rnnlab.kernels.cpu.cache import load_module

_ENTRY = """

from numba import cfunc, types
from rnnlab.kernels.cpu.launch import helper, take_part
from rnnlab.kernels.cpu.vector import pointer_to

body = helper({name})


@cfunc("void(CPointer(int64))", cache=True, error_model="numpy")
def entry(words):
    part = take_part(words)
    while part < words[1]:
        body(part, words[1], {arguments})
        part = take_part(words)
"""

helper = njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
"""Compiles a function that only other compiled code calls."""

Entry = ctypes.CFUNCTYPE(None, ctypes.c_void_p)

# A second thread pays from about 10 microseconds of work: this many multiply-adds on one core.
WORK_PER_THREAD = 1 << 19


class Kernel:
    """The function `name(part, parts, *arguments)` of `source`, compiled at its first call.

    Arguments are whole numbers and CPU tensors. A tensor arrives as a pointer to its first value:
    strides and bounds are the caller's care.
    """

    def __init__(self, source: str, name: str) -> None:
        self.source = source
        self.name = name
        self._entries: dict[tuple[torch.dtype | None, ...], Any] = {}

    @classmethod
    def of(cls, function: Callable[..., None]) -> "Kernel":
        """A kernel for a plain function of this package."""
        return cls(f"from {function.__module__} import {function.__name__}\n", function.__name__)

    def __call__(self, *arguments: Tensor | int, threads: int = 1, parts: int = 0) -> None:
        """Runs all `parts` (by default one for each thread) and returns when they are done."""
        self.prepare(*arguments)(threads, parts)

    def prepare(self, *arguments: Tensor | int) -> "Launch":
        kinds: list[torch.dtype | None] = []
        words = [0, 0]
        for argument in arguments:
            if isinstance(argument, int):
                kinds.append(None)
                words.append(argument)
            else:
                kinds.append(argument.dtype)
                words.append(argument.data_ptr())
        return Launch(self.entry(tuple(kinds)), words)

    def address(self, kinds: Sequence[torch.dtype | None]) -> int:
        """For compiled code to call with a `Launch`'s words."""
        return _address(self.entry(tuple(kinds)))

    def entry(self, kinds: tuple[torch.dtype | None, ...]) -> Any:
        """What a `Launch` calls. None stands for a whole number."""
        return self._entries.get(kinds) or self._entries.setdefault(kinds, self._compile(kinds))

    def _compile(self, kinds: Sequence[torch.dtype | None]) -> Any:
        arguments = ", ".join(
            f"pointer_to(types.{dtype_name(kind)}, words[{i}])" if kind else f"words[{i}]"
            for i, kind in enumerate(kinds, start=2)
        )
        module = load_module(self.source + _ENTRY.format(name=self.name, arguments=arguments))
        return Entry(module.entry.address)


class Launch:
    """A kernel with its arguments, for calling many times. The tensors are the caller's to keep."""

    __slots__ = "_entry", "_words"

    def __init__(self, entry: Any, words: Sequence[int]) -> None:
        self._entry = entry
        self._words = array("q", words)  # The next part, the number of parts, the arguments.

    def __copy__(self) -> "Launch":
        return Launch(self._entry, self._words)

    def point(self, position: int, tensor: Tensor) -> None:
        """Replaces an argument by a tensor of the same dtype."""
        self._words[2 + position] = tensor.data_ptr()

    def __call__(self, threads: int = 1, parts: int = 0) -> None:
        words = self._words
        words[0], words[1] = 0, parts or threads
        if threads == 1:
            self._entry(words.buffer_info()[0])
        else:  # A smaller team would end the other threads, and the next would start them anew.
            _run_team(self._entry, words.buffer_info()[0], torch.get_num_threads(), 0)

    def as_call(self, parts: int) -> tuple[int, int]:
        """The routine and the argument with which compiled code runs all `parts`, once."""
        self._words[0], self._words[1] = 0, parts
        return _address(self._entry), self._words.buffer_info()[0]


def _address(entry: Any) -> int:
    return ctypes.c_void_p.from_buffer(entry).value or 0


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def threads_for(work: int, at_most: int) -> int:
    """How many threads to give to `work` multiply-adds that divide into `at_most` parts."""
    return max(1, min(torch.get_num_threads(), at_most, work // WORK_PER_THREAD))


def _run_python_threads(entry: Any, words: int, threads: int, flags: int) -> None:
    """For builds of PyTorch without GNU's OpenMP interface. ctypes releases the GIL."""
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(entry, [words] * threads))


def openmp_address(name: str) -> int:
    return _address(ctypes.CDLL(torch._C.__file__)[name])


def _find_team() -> Any:
    parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if parallel is not None:
        parallel.argtypes = Entry, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint
        parallel.restype = None
    return parallel


OPENMP_TEAM = _find_team()
_run_team = OPENMP_TEAM or _run_python_threads


@intrinsic
def take_part(typing: Any, counter: Any) -> Any:
    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", args[0], args[0].type.pointee(1), "monotonic")

    return types.int64(counter), generate


@intrinsic
def thread_number(typing: Any, address: Any) -> Any:
    """Calls a function of OpenMP that takes nothing and returns an `int`."""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        function = ir.FunctionType(ir.IntType(32), []).as_pointer()
        return builder.sext(builder.call(builder.inttoptr(args[0], function), []), args[0].type)

    return types.int64(types.int64), generate


@intrinsic
def call_routine(typing: Any, address: Any, *arguments: Any) -> Any:
    """Calls compiled code by its address, so that it is not linked and optimised once more."""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        values = [builder.extract_value(args[1], i) for i in range(len(arguments))]
        function = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(builder.inttoptr(args[0], function.as_pointer()), values)
        return context.get_dummy_value()

    return types.void(types.int64, types.StarArgTuple.from_types(arguments)), generate
