"""Turns a step function into a fast loop: trace, schedule, differentiate, emit, cache."""

from rnnlab.compiler.eager import run_eagerly
from rnnlab.compiler.errors import CompileError
from rnnlab.compiler.explanation import Explanation

Planner = object

__all__ = ["CompileError", "Explanation", "Planner", "run_eagerly"]
