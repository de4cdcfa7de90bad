"""Plain modules as a config sees them: rnnlab's argument names, and features on the last axis."""

from typing import Literal

from torch import Tensor, nn

from rnnlab.nn import index_linear


class Embedding(nn.Embedding):
    """A learned vector for each of `input_size` tokens. Real features weigh those vectors."""

    def __init__(self, input_size: int, output_size: int) -> None:
        super().__init__(input_size, output_size)

    def forward(self, input: Tensor) -> Tensor:
        return input @ self.weight if input.is_floating_point() else super().forward(input)


class Linear(nn.Linear):
    """An affine map of the last axis."""

    def __init__(self, input_size: int, output_size: int, bias: bool = True) -> None:
        super().__init__(input_size, output_size, bias)


class IndexLinear(index_linear.IndexLinear):
    """A linear layer over sparse rows, without the arguments that only Python can give."""

    def __init__(
        self,
        input_size: int,
        output_size: int,
        key_offset: int = 0,
        normalize: bool = False,
        init: Literal["uniform", "zeros"] = "uniform",
        std: float = 0.01,
        bias: bool = True,
    ) -> None:
        super().__init__(
            input_size, output_size, key_offset, normalize, init=init, std=std, bias=bias
        )


class LayerNorm(nn.LayerNorm):
    """Normalises the last axis to zero mean and unit variance."""

    def __init__(self, input_size: int, eps: float = 1e-5, affine: bool = True) -> None:
        super().__init__(input_size, eps, affine)


class RMSNorm(nn.RMSNorm):
    """Normalises the last axis to a root mean square of one."""

    def __init__(self, input_size: int, eps: float = 1e-5, affine: bool = True) -> None:
        super().__init__(input_size, eps, affine)


class Identity(nn.Identity):
    """Returns its input."""

    def __init__(self) -> None:  # PyTorch's accepts any key, which would hide misspellings
        super().__init__()


class Softmax(nn.Softmax):
    """Probabilities over the last axis."""

    def __init__(self, dim: int = -1) -> None:
        super().__init__(dim)


class LogSoftmax(nn.LogSoftmax):
    """Log-probabilities over the last axis."""

    def __init__(self, dim: int = -1) -> None:
        super().__init__(dim)


class CrossEntropy(nn.CrossEntropyLoss):
    """The loss of logits `[..., classes]` against class indices `[...]`."""

    def __init__(
        self,
        reduction: Literal["mean", "sum", "none"] = "mean",
        ignore_index: int = -100,
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(
            reduction=reduction, ignore_index=ignore_index, label_smoothing=label_smoothing
        )

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        loss = super().forward(input.flatten(end_dim=-2), target.flatten())
        return loss.view_as(target) if self.reduction == "none" else loss
