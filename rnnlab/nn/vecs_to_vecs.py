"""One module over all steps in a single call.

Axes: n is time, b is the batch, f stands for the features (any number of axes).
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence
from torch.utils._pytree import tree_map

from rnnlab.compiler.modes import active_mode, runs_only
from rnnlab.nn.index_linear import SparseRows
from rnnlab.nn.parts import holds_recurrence
from rnnlab.nn.tape import per_row, rearranged

FORMATS = ("nbf", "bnf", "list")

Steps = Tensor | SparseRows | list[Any]


class VecsToVecs(nn.Module):
    """Applies `module` to every vector of a batch of sequences, as one batch of `n * b` rows.

    The input is a list of `[b, f]` steps, `[n, b, f]` (`nbf`) or `[b, n, f]` (`bnf`). With
    `input_size`, the width `f`, it may also be flattened to `[n, b * f]` or `[b, n * f]`. Several
    inputs, or several results of the module, are each treated that way. Outputs are contiguous,
    and data is copied only to join a list or to change the order of time and batch.
    `SparseRows` may stand for a tensor: their shape is that of n and b.

    >>> head = VecsToVecs(nn.Linear(4, 2), input_format="bnf", output_format="nbf", input_size=4)
    >>> head(torch.ones(3, 5 * 4)).shape
    torch.Size([5, 3, 2])
    """

    def __init__(
        self,
        module: nn.Module,
        input_format: str = "nbf",
        output_format: str = "nbf",
        input_size: int | None = None,
    ) -> None:
        super().__init__()
        for name, value in (("input_format", input_format), ("output_format", output_format)):
            if value not in FORMATS:
                raise ValueError(f"{name} must be one of {', '.join(FORMATS)}; got {value!r}")
        if input_size is not None and input_size < 1:
            raise ValueError(f"input_size must be positive, got {input_size}")
        if holds_recurrence(module) or any(hasattr(m, "draw_once") for m in module.modules()):
            raise TypeError(
                "VecsToVecs treats steps as independent, so it cannot hold recurrence, or a mask "
                "that is locked through time"
            )
        self.module = module
        self.input_format = input_format
        self.output_format = output_format
        self.input_size = input_size

    def forward(self, x: Steps, *others: Steps) -> Any:
        if type(x) is Tensor and not others and self._is_linear_on(x):
            return self.module(x)
        if isinstance(x, PackedSequence):
            rows = self.module(*(packed.data for packed in (x, *others)))
            return tree_map(lambda data: x._replace(data=data), rows)
        inputs = [self._time_major(value, first=i == 0) for i, value in enumerate((x, *others))]
        if any(value.shape[:2] != inputs[0].shape[:2] for value in inputs):
            shapes = [list(value.shape[:2]) for value in inputs]
            raise ValueError(f"The inputs differ in [time, batch]: {shapes}")
        # Rows go to the module in the order in which they lie in memory, so that it gets a view.
        lead = inputs[0]
        batch_major = (
            isinstance(lead, Tensor)
            and not lead.is_contiguous()
            and lead.stride(1) > lead.stride(0)
        )
        if batch_major:
            inputs = [value.transpose(0, 1) for value in inputs]
        outer, inner = inputs[0].shape[:2]

        def restore(rows: Tensor) -> Tensor | list[Tensor]:
            if rows.shape[:1] != (outer * inner,):
                raise ValueError(
                    f"The module must return a row for each of its {outer * inner} input rows, "
                    f"got the shape {list(rows.shape)}"
                )
            y = torch.unflatten(rows, 0, (outer, inner))
            if batch_major != (self.output_format == "bnf"):
                y = y.transpose(0, 1)
            y = y.contiguous()
            return list(y.unbind()) if self.output_format == "list" else y

        def by_step(term: Tensor) -> Tensor:
            term = per_row(term).view(outer, inner)
            return term.t() if batch_major else term

        with rearranged(by_step):
            results = self.module(*(value.flatten(0, 1) for value in inputs))
        return restore(results) if isinstance(results, Tensor) else tree_map(restore, results)

    def _is_linear_on(self, x: Tensor) -> bool:
        """Whether the module is a linear layer, which joins the steps of such an input itself."""
        same_order = self.input_format == self.output_format != "list"
        is_plain = same_order and x.dim() > 2 and x.is_contiguous()
        return is_plain and runs_only(self.module, nn.Linear.forward) and not active_mode()

    def _time_major(self, x: Steps, first: bool) -> Tensor | SparseRows:
        """`x` as `[n, b, ...]`. Only the first input can be flattened; others may be targets."""
        if not isinstance(x, Tensor | SparseRows):
            if not x or any(step.shape != x[0].shape for step in x):
                shapes = sorted({tuple(step.shape) for step in x})
                raise ValueError(f"Expected one or more steps of one shape, got {shapes}")
            return SparseRows.stack(x) if isinstance(x[0], SparseRows) else torch.stack(list(x))
        if self.input_format == "list":
            raise TypeError("input_format is 'list', but the input is a tensor")
        if len(x.shape) < 2:
            raise ValueError(f"Expected {self.input_format} input, got the shape {list(x.shape)}")
        if first and isinstance(x, Tensor) and x.dim() == 2:
            x = self._unflatten(x)
        return x.transpose(0, 1) if self.input_format == "bnf" else x

    def _unflatten(self, x: Tensor) -> Tensor:
        if self.input_size is not None:
            if x.shape[1] % self.input_size:
                raise ValueError(
                    f"A flattened input of width {x.shape[1]} does not divide into vectors of "
                    f"input_size {self.input_size}"
                )
            return torch.unflatten(x, 1, (x.shape[1] // self.input_size, self.input_size))
        if x.is_floating_point():
            raise ValueError(f"A flattened input of shape {list(x.shape)} needs input_size")
        return x

    def extra_repr(self) -> str:
        return f"{self.input_format} -> {self.output_format}"
