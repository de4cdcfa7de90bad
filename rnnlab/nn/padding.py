"""The ways to say which steps of a batch are padding, all brought to masks and resets."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence
from torch.utils._pytree import tree_leaves, tree_map_only

from rnnlab.compiler.trees import map_tensors
from rnnlab.nn.state import moved

Lengths = Tensor | Sequence[int]


def mask_from_lengths(lengths: Lengths, steps: int) -> Tensor:
    """Boolean `[steps, batch]`, true for the first `lengths[row]` steps of each row."""
    lengths = lengths if isinstance(lengths, Tensor) else torch.as_tensor(lengths, device="cpu")
    if lengths.dim() != 1 or lengths.is_floating_point() or lengths.dtype == torch.bool:
        raise ValueError(f"lengths must hold a whole number for each row, got {lengths}")
    for length in lengths.tolist():
        if not 0 <= length <= steps:
            raise ValueError(f"A length must lie between 0 and {steps}, got {length}")
    return torch.arange(steps, device=lengths.device)[:, None] < lengths


def checked_flags(
    like: Tensor, batch_first: bool, mask: Tensor | None, reset: Tensor | None, lengths: Any
) -> dict[str, Tensor]:
    """Whichever of `mask` and `reset` apply, as `[time, batch]`. `like` is time-major already."""
    steps, batch = like.shape[:2]
    found = {}
    for name, flags in (("mask", mask), ("reset", reset)):
        if flags is None:
            continue
        axes, shape = (
            ("batch, time", [batch, steps]) if batch_first else ("time, batch", [steps, batch])
        )
        if flags.dtype != torch.bool or list(flags.shape) != shape:
            raise ValueError(
                f"{name} must be boolean [{axes}] = {shape}, "
                f"got {flags.dtype} with the shape {list(flags.shape)}"
            )
        found[name] = moved(flags.t() if batch_first else flags, like.device)
    if lengths is not None:
        within = moved(mask_from_lengths(lengths, steps), like.device)
        if within.shape[1] != batch:
            raise ValueError(f"lengths has {within.shape[1]} entries for a batch of {batch}")
        found["mask"] = within & found["mask"] if "mask" in found else within
    return found


def zero_rows(x: Any) -> Tensor:
    """Boolean `[time, batch]`, true where every value of the input is zero."""
    leaves = (leaf.flatten(2) if leaf.dim() > 2 else leaf[..., None] for leaf in tree_leaves(x))
    return ~torch.stack([leaf.any(dim=2) for leaf in leaves]).any(dim=0).bool()


def swap_axes(tree: Any) -> Any:
    """Between time first and batch first."""
    return map_tensors(lambda leaf: leaf.transpose(0, 1), tree)


def pack_like(y: Any, packed: PackedSequence) -> Any:
    """Time-major outputs in the packing of the input that they came from."""
    real = torch.arange(int(packed.batch_sizes[0])) < packed.batch_sizes[:, None]
    order = slice(None) if packed.sorted_indices is None else packed.sorted_indices
    return tree_map_only(Tensor, lambda padded: packed._replace(data=padded[:, order][real]), y)


def postpone(
    mask: Tensor, events: dict[str, Tensor]
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Moves each reset on a masked step to the row's next real step, or else to the very end.

    Returns the flags `[time, batch]` and `[batch]` of each kind. Of several, the latest counts.
    """
    steps, batch = mask.shape
    time = torch.arange(1, steps + 1, device=mask.device)[:, None]
    last_real = torch.cat([time.new_zeros(1, batch), (time * mask).cummax(dim=0).values])
    latest = {}
    for kind, flags in events.items():
        times = (time * flags).cummax(dim=0).values
        latest[kind] = torch.cat([times, times[-1:]])
    newest = torch.stack(list(latest.values())).amax(dim=0)
    due = {kind: (times == newest) & (times > last_real) for kind, times in latest.items()}
    return {k: flags[:-1] for k, flags in due.items()}, {k: flags[-1] for k, flags in due.items()}
