"""Tells a loop that its input is rows of a table, so that it can multiply the table instead."""

from typing import NamedTuple

from torch import Tensor


class Lookup(NamedTuple):
    table: Tensor
    keys: Tensor
    """`[time, batch]`, and all within the table."""


def mark_lookup(x: Tensor, lookup: Lookup) -> None:
    """Gradients may then pass `x` by, so nothing but the loop may have it."""
    vars(x)["_rnnlab_lookup"] = lookup


def lookup_of(x: Tensor) -> Lookup | None:
    return vars(x).get("_rnnlab_lookup")
