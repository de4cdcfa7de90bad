"""A linear-chain conditional random field, as two recurrences."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from rnnlab.nn.bidirectional import Bidirectional
from rnnlab.nn.cells.base import Cell
from rnnlab.nn.recurrent import Recurrent

# Adam moves a weight by about its rate at each step, which is slow for a transition: ruling a pair
# of labels out takes a score of -5 or less.
_GAIN = 5.0


class CRF(Bidirectional):
    """Turns each step's own scores of the labels into the logits of their marginal probabilities.

    A sequence of labels scores `Σ x[t, y[t]] + Σ transitions[y[t], y[t + 1]]` (Lafferty et al.,
    2001). The softmax of an output is the probability of each label at that step, over all such
    sequences. So it trains by cross-entropy (Kakade et al., 2002) and decodes by argmax, as a model
    without it does, and its forward and backward algorithms compile like any other cell.

    >>> logits, _ = CRF(3, backend="eager")(torch.randn(5, 2, 3), lengths=[5, 2])
    >>> logits.shape
    torch.Size([5, 2, 3])
    """

    def __init__(self, input_size: int, backend: str = "auto") -> None:
        weight = nn.Parameter(_initialize(torch.empty(input_size, input_size)))
        ahead, behind = (Recurrent(_Messages(weight, b), backend) for b in (False, True))
        super().__init__(ahead, behind, merge="sum")

    @property
    def transitions(self) -> Float[Tensor, "label next_label"]:
        return _GAIN * self.get_parameter("forward_layer.cell.weight")


class _Messages(Cell):
    """Its state is what the steps on one side say of this step's label."""

    def __init__(self, weight: nn.Parameter, backwards: bool) -> None:
        super().__init__()
        self.weight, self.backwards = weight, backwards

    def reset_parameters(self) -> None:
        _initialize(self.weight)

    def initial_state(self, batch_size: int) -> Tensor:
        return self.zeros(batch_size, len(self.weight))

    def forward(self, x: Tensor, message: Tensor) -> tuple[Tensor, Tensor]:
        odds = torch.exp(_GAIN * (self.weight.T if self.backwards else self.weight))
        # Each direction brings half of the step's own scores to the sum.
        return message + x / 2, torch.log(torch.softmax(message + x, dim=1) @ odds)


def _initialize(weight: Tensor) -> Tensor:
    return nn.init.uniform_(weight, -0.1 / _GAIN, 0.1 / _GAIN)
