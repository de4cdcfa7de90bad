"""Clipping by the norm of sparse and dense gradients together."""

from collections.abc import Iterable

import torch
from torch import Tensor

from rnnlab.kernels.sparse import merge_rows


@torch.no_grad()
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """As `torch.nn.utils.clip_grad_norm_` would if every gradient were dense. Returns the norm."""
    dense, sparse = [], []
    for parameter in [parameters] if isinstance(parameters, Tensor) else parameters:
        if parameter.grad is None:
            continue
        if not parameter.grad.is_sparse:
            dense.append(parameter)
        elif parameter.grad._nnz():
            parameter.grad = merge_rows(parameter.grad)
            sparse.append((parameter, parameter.grad))
    gradients = [parameter.grad for parameter in dense if parameter.grad is not None]
    norm = torch.nn.utils.get_total_norm(
        gradients + [grad._values() for _, grad in sparse], norm_type, error_if_nonfinite, foreach
    )
    scale = (max_norm / (norm + 1e-6)).clamp(max=1.0)
    if scale.is_cpu and not torch.compiler.is_compiling() and scale.item() == 1:
        return norm
    torch.nn.utils.clip_grads_with_norm_(dense, max_norm, norm, foreach)
    for parameter, grad in sparse:  # Not in place: autograd may give two tables the same values.
        values = grad._values() * scale.to(grad.device)
        parameter.grad = torch.sparse_coo_tensor(
            grad._indices(), values, grad.shape, is_coalesced=True, check_invariants=False
        )
    return norm
