"""Turns a step function into a fast loop. It knows steps and tensors, and no cell by name.

    trace      watch, record, trace       one step as a graph, and what would make it stale
    schedule   rewrite, schedule          what leaves the loop; a loop for each cycle
    derive     differentiate, lower       the body and its gradient, as vectors of one row
    emit       partition, passes          what to save; the order of a step
               emit_cpu, gpu              the source, for Numba and for Triton
    run        planner, plan, fused       plans by key, stages in order, kernels in autograd
               target, routine*           device, precision and ways; a program made runnable
               spans                      a long sequence in parts
               layout                     where steps lie in memory, with padding left out
               single_step, binding       one step with no gradient as one kernel

Only the light parts are imported here; `planner` brings in Numba.
"""

from rnnlab.compiler.eager import run_eagerly
from rnnlab.compiler.errors import CompileError
from rnnlab.compiler.explanation import Explanation

__all__ = ["CompileError", "Explanation", "run_eagerly"]
