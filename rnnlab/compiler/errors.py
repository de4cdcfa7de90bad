"""The compiler's errors."""

from torch import Tensor, is_grad_enabled
from torch._C._functorch import is_batchedtensor, is_legacy_batchedtensor

_REMEDY = "Use backend='eager' for this layer."


class CompileError(RuntimeError):
    """A step, or one of its loops, cannot run as generated code. The message says why and where."""


def check_plain_backward(*grads: Tensor | None) -> None:
    """Refuses the backward passes that only PyTorch's own operations can serve."""
    if is_grad_enabled():
        raise RuntimeError(
            f"A compiled loop has no second derivative (create_graph=True). {_REMEDY}"
        )
    for grad in grads:
        if grad is not None and (is_legacy_batchedtensor(grad) or is_batchedtensor(grad)):
            raise RuntimeError(
                "A compiled loop takes one gradient at a time, not a batch of them "
                f"(vectorize=True, is_grads_batched=True or vmap). {_REMEDY}"
            )
