"""Compiles the Triton kernels for sm_80 and sm_90, and prints their use of resources as JSON.

It runs apart from the tests, which have the interpreter switched on. Launches are recorded rather
than run, so what is compiled is exactly what the library's own calls would compile.
"""

import json
import re
import subprocess
import sys
import tempfile

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import JITFunction, create_function_from_signature

from rnnlab.kernels.sparse import SUM_DTYPES, RowRule
from rnnlab.kernels.triton import sparse

launches = []
JITFunction.run = lambda kernel, *arguments, **_: launches.append((kernel, arguments))


def launch_everything(dtype, width, rows, first=0):
    table, grad = torch.zeros(50 + rows, width, dtype=dtype), torch.zeros(rows, width, dtype=dtype)
    keys = torch.zeros(first + 600 * rows, dtype=torch.int32 if width == 1 else torch.int64)[first:]
    values, sizes = (
        torch.zeros(first + len(keys), dtype=SUM_DTYPES[dtype])[first:],
        torch.full((rows,), 600),
    )
    maxima, states = torch.zeros(len(table), dtype=values.dtype), [table] * 3
    sparse.index_linear(table, grad[0], keys, values, sizes, first)
    whole = sparse.segments.Segments(
        grad, table, grad[0], keys, values, sizes.cumsum(0), first, *sparse.linear.ROWS
    )
    whole.sum_long(whole.sum_short())
    sparse.weight_grad(grad, keys, values, sizes, first, len(table))
    sparse.values_grad(grad, table, keys, sizes, first)
    sparse.track_maximum(maxima, keys, values, first)
    sparse.normalize(maxima, maxima.to(dtype), keys, values, first)
    sparse.rows_ascend(sizes, len(table))
    for given in (states, [None] * 3):
        sparse.update_rows(table, *given, sizes, grad, RowRule(*[0.1] * len(RowRule._fields)))


def variants(target):
    """The distinct compilations that the recorded launches ask for."""
    backend, found = make_backend(target), {}
    for kernel, arguments in launches:
        bind = create_function_from_signature(kernel.signature, kernel.params, backend)
        bound, specialization, options = bind(*arguments)
        _, *parts = kernel._pack_args(backend, {}, bound, specialization, options)
        found[kernel.__name__, str(specialization)] = ASTSource(kernel, *parts)
    return found


def resources(source, target):
    compiled = triton.compile(source, target=target)
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        command = triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name
        usage = dict(re.findall(r"(\w+):(\d+)", subprocess.check_output(command, text=True)))
    return {
        "kernel": source.name,
        "registers": int(usage["REG"]),
        "stack": int(usage["STACK"]),
        "shared": compiled.metadata.shared,
        "wide_loads": bool(re.search(r"ld\.global\S*\.(v4\.b32|v2\.b64)", compiled.asm["ptx"])),
    }


if __name__ == "__main__":
    target, dtype, width = (
        GPUTarget("cuda", int(sys.argv[1]), 32),
        getattr(torch, sys.argv[2]),
        int(sys.argv[3]),
    )
    launch_everything(dtype, width, rows=16)
    sources = variants(target)
    launch_everything(dtype, width, rows=1, first=1)
    launch_everything(dtype, width, rows=7, first=3)
    kernels = [resources(source, target) for source in sources.values()]
    print(
        json.dumps(
            {"kernels": kernels, "recompiled": sorted(variants(target).keys() - sources.keys())}
        )
    )
