"""Scaling the widths of a model's cells until it has a given number of parameters."""

import logging
from bisect import bisect_left
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import torch

from rnnlab import nn
from rnnlab.registry import ConfigError, Sizes, build_model, is_block, resolve_type

log = logging.getLogger(__name__)

_WIDTHS = ("hidden_size", "projection_size", "output_size", "state")
_LARGEST_MISS = 0.1
_LARGEST_GAP = 16  # between the widths that a cell accepts, as one with 16 heads would have


def fit_budget(spec: dict[str, Any], sizes: Sizes, budget: int) -> dict[str, Any]:
    """`spec` with the cells' widths, in their proportions, that come nearest to `budget`.

    All of the model's parameters count. Fitting the result again changes nothing.
    """
    if budget < 1:
        raise ConfigError(f"parameter_budget: must be at least 1, got {budget}")
    given = _widths(spec)
    fitted, count = _nearest(spec, sizes, budget)
    while fitted != spec:  # rounding has moved the proportions, and so perhaps the answer
        spec = fitted
        fitted, count = _nearest(spec, sizes, budget)
    if abs(count - budget) > _LARGEST_MISS * budget:
        raise ConfigError(
            f"parameter_budget: scaling the cells gives at best {count:,} parameters, not "
            f"{budget:,}. The other layers count too, and a width that must equal theirs is fixed."
        )
    if (widths := _widths(spec)) != given:
        log.info("parameter_budget: the cells' widths are %s in place of %s", widths, given)
    return spec


def _widths(spec: dict[str, Any]) -> list[int]:
    widths: list[int] = []
    _map_widths(spec, widths.append)
    return widths


def _nearest(spec: dict[str, Any], sizes: Sizes, budget: int) -> tuple[dict[str, Any], int]:
    given, widths = _count(spec, sizes), _widths(spec)
    if not widths:
        raise ConfigError("parameter_budget: the model has no cell with a hidden_size to scale")
    narrowest = min(widths)

    @cache
    def candidate(least: int) -> tuple[dict[str, Any], int]:
        """The first model that builds, of those whose narrowest width is `least` or more."""
        for width in range(least, least + _LARGEST_GAP):
            with suppress(ConfigError):
                scaled = _map_widths(spec, lambda old, new=width: round(old * new / narrowest))
                return scaled, _count(scaled, sizes)
        return spec, given

    low = high = narrowest
    while candidate(low)[1] > budget and low > 2:
        low, high = max(low // 2, 2), low
    while candidate(high)[1] < budget and (high == low or candidate(high)[1] > candidate(low)[1]):
        low, high = high, 2 * high
    above = bisect_left(range(high), budget, low, key=lambda width: candidate(width)[1])
    options = (spec, given), candidate(max(above - 1, 2)), candidate(above)
    return min(options, key=lambda option: abs(option[1] - budget))


def _count(spec: dict[str, Any], sizes: Sizes) -> int:
    with torch.random.fork_rng(devices=[]):
        return sum(parameter.numel() for parameter in build_model(spec, sizes).parameters())


def _map_widths(spec: Any, change: Callable[..., Any], in_cell: bool = False) -> Any:
    if not isinstance(spec, Mapping):
        return spec
    if is_block(spec):
        in_cell = in_cell or issubclass(resolve_type(spec, "block", "model"), nn.Cell)

    def changed(value: Any) -> Any:
        if isinstance(value, Mapping):  # the states of a `graph_cell`
            return {name: changed(size) for name, size in value.items()}
        # A width of one is a scalar, such as a gate for the whole state, and stays one.
        return change(value) if type(value) is int and value > 1 else value

    return {
        key: changed(value)
        if in_cell and is_block(spec) and key in _WIDTHS
        else _map_widths(value, change, in_cell)
        for key, value in spec.items()
    }
