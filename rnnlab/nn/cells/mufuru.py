"""The multi-function recurrent unit."""

from collections.abc import Callable, Sequence

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import linear

from rnnlab.nn.cells.base import ClassicCell
from rnnlab.nn.cells.gru import split_rows


def _root_of_distance(h: Tensor, v: Tensor) -> Tensor:
    # Where the two are equal the slope is infinite. The bound makes it zero there, not NaN.
    return 0.25 * (h - v).abs().clamp_min(torch.finfo(h.dtype).tiny).sqrt()


OPERATIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "keep": lambda h, v: h,
    "replace": lambda h, v: v,
    "mul": torch.mul,
    "diff": torch.sub,
    "forget": lambda h, v: torch.zeros_like(h),
    "sqrt_diff": _root_of_distance,
    "max": torch.maximum,
    "min": torch.minimum,
}


class MuFuRuCell(ClassicCell):
    """MuFuRu (Weissenborn and Rocktäschel, 2016): each unit learns to choose among operations.

        r  = sigmoid(A_r(x, h))
        v  = sigmoid(A_v(x, r * h))
        p  = softmax over the operations of A_op(x, h)
        h' = Σ p[op] * op(h, v)

    Each `A` is affine. The candidate `v` is a sigmoid, as in Torch7. The state is `h`, and the
    weights hold v, r and then the operations in their order.

    >>> cell = MuFuRuCell(3, 5, operations=["keep", "replace", "max"])
    >>> cell(torch.ones(2, 3), cell.initial_state(2))[0].shape
    torch.Size([2, 5])
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        operations: Sequence[str] = tuple(OPERATIONS),
        bias: bool = True,
    ) -> None:
        if not operations or not set(operations) <= set(OPERATIONS):
            known = ", ".join(OPERATIONS)
            raise ValueError(f"operations must be a list of some of {known}; got {operations!r}")
        super().__init__(input_size, hidden_size, gates=2 + len(operations), bias=bias)
        self.operations = tuple(operations)

    def forward(
        self, x: Float[Tensor, "batch input"], state: Float[Tensor, "batch hidden"]
    ) -> tuple[Float[Tensor, "batch hidden"], Float[Tensor, "batch hidden"]]:
        width, h = self.hidden_size, self.dropped(state)
        candidate, gates = split_rows(self.weight_hh, self.bias_hh, width)
        from_input = linear(x, self.weight_ih, self.bias_ih)
        mixed = (from_input[:, width:] + linear(h, *gates)).unflatten(1, (-1, width))
        v = torch.sigmoid(from_input[:, :width] + linear(mixed[:, 0].sigmoid() * h, *candidate))
        results = torch.stack([OPERATIONS[name](state, v) for name in self.operations], dim=1)
        h = (mixed[:, 1:].softmax(dim=1) * results).sum(dim=1)
        return h, h
