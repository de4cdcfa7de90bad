"""PyTorch's SGD, Adagrad and AdamW, each extended to sparse gradients.

A sparse gradient changes only the rows that it holds: their values, their state and their weight
decay, which is applied once a step however often a key occurred. The bias and the shift of an
`IndexLinear` are never decayed. Every other dense parameter is stepped exactly as by PyTorch.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from rnnlab.kernels.sparse import UPDATED_IN_BACKWARD, RowRule, add_weight_grad
from rnnlab.optim.base import Group, RowOptimizer, RowUpdate, dense_step_of, zero_state


class SGD(RowOptimizer, torch.optim.SGD):
    """`torch.optim.SGD` for sparse and dense gradients. A row's momentum waits until it is seen."""

    _dense_step = dense_step_of(torch.optim.SGD)

    @contextmanager
    def update_in_backward(self) -> Iterator[None]:
        """Within it, `backward` stores no gradient for the tables of `IndexLinear` layers; they are
        updated directly, at `step` or as the block ends. Other parameters wait for `step`.

        That is faster, but leaves nothing to accumulate, clip or unscale. It applies to float32
        and float64 tables on the CPU, in groups without momentum or weight decay.
        """
        tables = [
            id(parameter)
            for group in self.param_groups
            if not group["momentum"] and not group["weight_decay"]
            for parameter in group["params"]
            if parameter.is_cpu and parameter.element_size() >= 4
        ]
        UPDATED_IN_BACKWARD.update({key: [] for key in tables})
        try:
            yield
            self._apply_pending()
        finally:
            for key in tables:
                UPDATED_IN_BACKWARD.pop(key, None)

    def _apply_pending(self) -> None:
        for group in self.param_groups if UPDATED_IN_BACKWARD else ():
            factor = float(group["lr"]) * (1 if group["maximize"] else -1)
            for weight in group["params"]:
                while UPDATED_IN_BACKWARD.get(id(weight)):
                    grad, *entries = UPDATED_IN_BACKWARD[id(weight)].pop(0)
                    with torch.no_grad():
                        add_weight_grad(weight, grad * factor, *entries)

    def _row_update(self, parameter: Tensor, group: Group, weight_decay: float) -> RowUpdate:
        rate, momentum = float(group["lr"]), group["momentum"]
        if not momentum:
            return RowUpdate(RowRule(rate, decay=weight_decay))
        state = self.state[parameter]
        first = state.get("momentum_buffer") is None
        if first:
            state["momentum_buffer"] = zero_state(parameter)
        rule = RowRule(
            rate,
            decay=weight_decay,
            mean_keep=momentum,
            mean_gain=1 if first else 1 - group["dampening"],
            gradient_share=1 if group["nesterov"] else 0,
            mean_share=momentum if group["nesterov"] else 1,
        )
        return RowUpdate(rule, mean=state["momentum_buffer"])


class Adagrad(RowOptimizer, torch.optim.Adagrad):
    """`torch.optim.Adagrad` for sparse and dense gradients, with weight decay on both."""

    _dense_step = dense_step_of(torch.optim.Adagrad)

    def _row_update(self, parameter: Tensor, group: Group, weight_decay: float) -> RowUpdate:
        state = self.state[parameter]
        if not state:  # Its group was added after the constructor had made the states.
            state["step"] = torch.tensor(0.0)
            state["sum"] = zero_state(parameter).fill_(self.defaults["initial_accumulator_value"])
        rate = float(group["lr"]) / (1 + (_count_step(state) - 1) * group["lr_decay"])
        return RowUpdate(RowRule(rate, decay=weight_decay, eps=group["eps"]), square=state["sum"])


class AdamW(RowOptimizer, torch.optim.AdamW):
    """`torch.optim.AdamW` for sparse and dense gradients.

    As in `torch.optim.SparseAdam`, a row's moments wait until it is seen, and the correction of
    their bias counts the steps of the whole table.
    """

    _dense_step = dense_step_of(torch.optim.AdamW)

    def _row_update(self, parameter: Tensor, group: Group, weight_decay: float) -> RowUpdate:
        state = self.state[parameter]
        if not state:
            state["step"] = torch.tensor(0.0)
            names = ["exp_avg", "exp_avg_sq"] + ["max_exp_avg_sq"] * group["amsgrad"]
            state.update({name: zero_state(parameter) for name in names})
        step, rate = _count_step(state), float(group["lr"])
        beta1, beta2 = map(float, group["betas"])
        rule = RowRule(
            rate / (1 - beta1**step),
            keep=1 - rate * weight_decay,
            mean_keep=beta1,
            mean_gain=1 - beta1,
            square_keep=beta2,
            square_gain=1 - beta2,
            root_scale=(1 - beta2**step) ** -0.5,
            eps=group["eps"],
        )
        return RowUpdate(rule, state["exp_avg"], state["exp_avg_sq"], state.get("max_exp_avg_sq"))


def _count_step(state: dict[str, Tensor]) -> float:
    step = state["step"].item() + 1
    state["step"].fill_(step)
    return step
