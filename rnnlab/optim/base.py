"""One step over sparse and dense gradients: the first by rows, the second by PyTorch."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from rnnlab.kernels.memory import empty_large
from rnnlab.kernels.sparse import RowRule, merge_rows, update_rows
from rnnlab.nn.index_linear import is_spared_from_decay

Group = dict[str, Any]


class RowUpdate(NamedTuple):
    """A rule, and the states that it reads and writes."""

    rule: RowRule
    mean: Tensor | None = None
    square: Tensor | None = None
    peak: Tensor | None = None


def zero_state(parameter: Tensor) -> Tensor:
    return empty_large(parameter.shape, parameter).zero_()


def dense_step_of(optimizer: type[Optimizer]) -> Any:
    """The optimiser's `step` without the wrapper that runs hooks, which must run only once."""
    return inspect.unwrap(optimizer.step)


def _is_traced() -> bool:
    return torch.compiler.is_compiling() or torch.autograd._profiler_enabled()


class RowOptimizer(Optimizer):
    """Goes before one of PyTorch's optimisers in a class's bases, and adds sparse gradients to it.

    Options, groups and the state's layout remain PyTorch's, so schedulers and checkpoints do too.
    """

    _dense_step: ClassVar[Callable[[Any], Any]]

    def _row_update(self, parameter: Tensor, group: Group, weight_decay: float) -> RowUpdate:
        """Advances the parameter's count of steps, and describes this step."""
        raise NotImplementedError

    def _apply_pending(self) -> None:
        """Makes the updates that a backward pass has left instead of gradients, if any."""

    # PyTorch labels `zero_grad` and `step` for the profiler even when none runs. That costs a tenth
    # of a small batch's time, so these two take its way only when it has more to do.

    def zero_grad(self, set_to_none: bool = True) -> None:
        if not set_to_none or _is_traced():
            return super().zero_grad(set_to_none)
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.grad = None

    @staticmethod
    def profile_hook_step(func: Callable[..., Any]) -> Callable[..., Any]:
        hooked = Optimizer.profile_hook_step(func)

        @functools.wraps(func)
        def step(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
            is_watched = (
                _is_traced()
                or self._optimizer_step_pre_hooks
                or self._optimizer_step_post_hooks
                or _global_optimizer_pre_hooks
                or _global_optimizer_post_hooks
            )
            return (hooked if is_watched else func)(self, *args, **kwargs)

        return step

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        self._apply_pending()
        dense_groups = []
        with torch.set_grad_enabled(self.defaults["differentiable"]):
            for group in self.param_groups:
                decayed: list[Tensor] = []
                spared: list[Tensor] = []
                for parameter in group["params"]:
                    gradient = parameter.grad
                    if gradient is None:
                        continue
                    spare = is_spared_from_decay(parameter) and group["weight_decay"] != 0
                    if gradient.is_sparse:
                        self._step_rows(
                            parameter, gradient, group, 0 if spare else group["weight_decay"]
                        )
                    else:
                        (spared if spare else decayed).append(parameter)
                if decayed:
                    dense_groups.append(group | {"params": decayed})
                if spared:
                    dense_groups.append(group | {"params": spared, "weight_decay": 0})
            groups, self.param_groups = self.param_groups, dense_groups
            try:
                self._dense_step()
            finally:
                self.param_groups = groups
        return loss

    def _step_rows(
        self, parameter: Tensor, gradient: Tensor, group: Group, weight_decay: float
    ) -> None:
        for option in ("differentiable", "capturable"):
            if group.get(option):
                raise ValueError(f"{option}=True does not work with sparse gradients")
        # With fused=True, a GradScaler leaves skipping and unscaling to the optimiser.
        if getattr(self, "found_inf", False):
            return
        loss_scale = getattr(self, "grad_scale", None)
        scale = (-1 if group["maximize"] else 1) / (1 if loss_scale is None else float(loss_scale))
        gradient = merge_rows(gradient)
        rule, *states = self._row_update(parameter, group, float(weight_decay))
        if scale != 1:
            rule = rule._replace(scale=scale)
        update_rows(parameter, *states, gradient._indices()[0], gradient._values(), rule)
