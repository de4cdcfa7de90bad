"""`IndexLinear` on each form of input, beside an `EmbeddingBag` that is given the same."""

import warnings
from itertools import accumulate, chain

import numpy as np
import torch
from timing import RACE_COLUMNS, check_agreement, print_header, race, run_tables
from torch import Tensor

from rnnlab import nn, optim

KEYS, OUTPUTS, RATE = 2**20, 16, 0.01


def offsets_of(sizes: Tensor) -> Tensor:
    return torch.cat([sizes.new_zeros(1), sizes.flatten().cumsum(0)])


def from_rows(keys: list, values: list) -> tuple[Tensor, Tensor, Tensor]:
    offsets = torch.tensor(list(accumulate(map(len, keys), initial=0)))
    if torch.is_tensor(keys[0]):
        return torch.cat(keys), offsets, torch.cat(values)
    keys, values = (np.fromiter(chain(*x), kind) for x, kind in [(keys, "i8"), (values, "f4")])
    return torch.from_numpy(keys), offsets, torch.from_numpy(values)


def from_coo(tensor: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    rows, keys = tensor.indices()
    return keys, offsets_of(rows.bincount(minlength=len(tensor))), tensor.values()


def all_forms(rows: int, size: int) -> dict:
    """For each form: IndexLinear's arguments, and what makes EmbeddingBag's of them."""
    keys = (torch.randint(KEYS // size, (rows, size)) * size + torch.arange(size)).sort().values
    values, sizes = torch.rand(rows, size), torch.full((rows,), size)
    flat = keys.flatten(), values.flatten()
    csr = torch.sparse_csr_tensor(offsets_of(sizes), *flat, (rows, KEYS), check_invariants=True)
    return {
        "Flat, with sizes": ((*flat, sizes), lambda k, v, s: (k, offsets_of(s), v)),
        "`[time, batch]` of rows": (
            (*flat, sizes.view(-1, 1)),
            lambda k, v, s: (k, offsets_of(s), v),
        ),
        "Two matrices": ((keys, values), lambda k, v: (k, None, v)),
        "Lists of tensors": ((list(keys), list(values)), from_rows),
        "Nested lists": ((keys.tolist(), values.tolist()), from_rows),
        "CSR": ((csr,), lambda t: (t.col_indices(), t.crow_indices(), t.values())),
        "COO": ((csr.to_sparse_coo(),), from_coo),
    }


class Normalized(torch.nn.Module):
    """`normalize=True`, written out."""

    def __init__(self, bag: torch.nn.EmbeddingBag) -> None:
        super().__init__()
        self.bag, self.largest = bag, torch.zeros(KEYS)
        self.shift = torch.nn.Embedding.from_pretrained(torch.zeros(KEYS, 1), False, sparse=True)

    def forward(self, keys: Tensor, offsets: Tensor, values: Tensor) -> Tensor:
        self.largest.scatter_reduce_(0, keys, values.abs(), "amax")
        values = (values / self.largest[keys]).clamp(-1, 1) + self.shift(keys)[:, 0]
        return self.bag(keys, offsets, values)


def training(module: torch.nn.Module, kind: type, arguments, grad: Tensor):
    optimizer = kind(module.parameters(), lr=RATE)

    def step() -> list:
        optimizer.zero_grad()
        (y := module(*arguments()).view_as(grad)).backward(grad)
        optimizer.step()
        return [y]

    return step


def forms() -> None:
    """A step of SGD on 16 outputs, with no bias, including the conversion of the input."""
    print_header("Form", "Rows, keys each", *RACE_COLUMNS)
    bag = torch.nn.EmbeddingBag(KEYS, OUTPUTS, mode="sum", sparse=True, include_last_offset=True)
    for rows, size in (3, 17), (500, 61), (5000, 37):
        cases, grad = all_forms(rows, size), torch.randn(rows, OUTPUTS) / size
        cases["`normalize=True`"] = cases["Flat, with sizes"]
        for name, (given, convert) in cases.items():
            normalize, weight = "normalize" in name, bag.weight.detach()
            layer = nn.IndexLinear(KEYS, OUTPUTS, normalize=normalize, bias=False)
            weight.copy_(layer.weight.detach())
            peer = Normalized(bag) if normalize else bag
            rivals = {
                "rnnlab": training(layer, optim.SGD, lambda given=given: given, grad),
                "`EmbeddingBag`": training(
                    peer, torch.optim.SGD, lambda g=given, c=convert: c(*g), grad
                ),
            }
            check_agreement({rival: step() for rival, step in rivals.items()})
            race(f"{name} | {rows:,}, {size}", rivals)  # which checks again, after an update


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
    run_tables(__doc__, forms)
