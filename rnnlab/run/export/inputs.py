"""The inputs of an exported model: their names and axes, and random values of any size."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rnnlab.nn import SparseRows

Extents = Mapping[str, int]
"""The size of each dynamic axis, by name."""

SEQUENCE, ROWS = ("time", "batch"), ("batch",)


@dataclass(frozen=True)
class Input:
    """One argument of a model. `axes` names the leading axes of `example`, which are dynamic."""

    name: str
    example: Any
    axes: tuple[str, ...]
    about: str = ""

    def ports(self) -> dict[str, tuple[tuple[str, ...], str]]:
        """The axes and the description of each ONNX input, in the order of the value's leaves."""
        return {self.name: (self.axes, self.about)}

    def draw(self, extents: Extents) -> Any:
        """Random, but no further afield than the example, since a model may take nothing else."""
        rows = self.example.flatten(0, len(self.axes) - 1)
        shape = [extents[axis] for axis in self.axes]
        drawn = rows[torch.randint(len(rows), shape)]
        if (rows != rows[0]).any() or rows.dtype == torch.bool:
            return drawn
        # A placeholder, such as zeros or the largest index, would hide faults.
        if rows.is_floating_point():
            return torch.randn_like(drawn)
        return (torch.rand(drawn.shape, dtype=torch.float64) * (drawn + 1)).to(rows.dtype)


class State(Input):
    def draw(self, extents: Extents) -> Tensor:
        return self.example[torch.randint(len(self.example), [extents["batch"]])]


class Mask(Input):
    def draw(self, extents: Extents) -> Tensor:
        steps, batch = (extents[axis] for axis in sorted(self.axes, key="batch".__eq__))
        mask = torch.arange(steps)[:, None] <= torch.randint(steps, [batch])
        return mask.t().contiguous() if self.axes[0] == "batch" else mask


class Sparse(Input):
    """`SparseRows`, as three ONNX inputs. `name` is their prefix, and may be empty."""

    def ports(self) -> dict[str, tuple[tuple[str, ...], str]]:
        prefix = f"{self.name}." if self.name else ""
        entries = (f"{self.name}_entries".lstrip("_"),)
        order = f"The keys of all rows end to end, in the row-major order of {prefix}sizes."
        return {
            f"{prefix}keys": (entries, f"{order} {self.about}".strip()),
            f"{prefix}values": (entries, "The value of each key."),
            f"{prefix}sizes": (self.axes, "The number of keys in each row; zero is allowed."),
        }

    def draw(self, extents: Extents) -> SparseRows:
        keys, values = self.example.keys, self.example.values
        sizes = torch.randint(4, [extents[axis] for axis in self.axes])
        sizes.view(-1)[0] += 2  # a tracer takes a count of 0 or 1 for a constant
        count = [int(sizes.sum())]
        least, most = (int(keys.min()), int(keys.max())) if len(keys) else (0, 0)
        return SparseRows(
            torch.randint(least, most + 1, count, dtype=keys.dtype),
            torch.randn(count, dtype=values.dtype),
            sizes,
        )


def describe(name: str, example: Any, axes: tuple[str, ...], about: str = "") -> Input:
    """The kind of `Input` that suits `example`."""
    return (Sparse if isinstance(example, SparseRows) else Input)(name, example, axes, about)


def padding(axes: tuple[str, ...] = SEQUENCE, name: str = "mask") -> Mask:
    return Mask(name, None, axes, "True at real steps, and false at padding.")
