"""The plain loop over time: the definition of what every faster way must compute."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_map

from rnnlab.compiler.trees import flatten, unflatten

Step = Callable[[Any, Any, Any], tuple[Any, Any]]
"""`step(inputs, state, constants) -> (output, state)`, on trees of batch-first tensors."""


def run_eagerly(step: Step, sequences: Any, state: Any, constants: Any) -> tuple[Any, Any]:
    """Runs `step` along the first axis of `sequences`; returns all outputs and the last state."""
    leaves, form = flatten(sequences)
    outputs = []
    # Steps are made contiguous, as in a trace, since dropout fills its mask in the order of memory.
    for inputs in zip(*(leaf.unbind() for leaf in leaves), strict=True):
        output, state = step(unflatten(form, [x.contiguous() for x in inputs]), state, constants)
        outputs.append(output)
    return tree_map(_stack, *outputs), state


def _stack(*steps: Any) -> Any:
    return None if steps[0] is None else torch.stack(steps)
