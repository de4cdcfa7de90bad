"""The pieces that generated loops call."""

import triton
import triton.language as tl


@triton.jit
def weight_tile(
    corner,
    down,
    across,
    depth: tl.constexpr,
    width: tl.constexpr,
    DEPTH: tl.constexpr,
    WIDTH: tl.constexpr,
    LANES: tl.constexpr,
):
    """A block of a weight as `[DEPTH / LANES, WIDTH, LANES]`, padded with zeros.

    It is read as a vector, which every release of Triton deals to the threads in order. So a sum
    over the first axis stays within a thread, and one over the last within a warp.
    """
    run: tl.constexpr = DEPTH // LANES
    i = tl.arange(0, DEPTH * WIDTH)
    k, n = i // (WIDTH * LANES) + i % LANES * run, i // LANES % WIDTH
    values = tl.load(corner + k * down + n * across, (k < depth) & (n < width), 0)
    return tl.reshape(values, [run, WIDTH, LANES])


@triton.jit
def operand(tile, LANES: tl.constexpr):
    """A tile in the arrangement of `weight_tile`."""
    return tl.trans(tl.reshape(tile, [LANES, tile.shape[0] // LANES]))[:, None, :]


@triton.jit
def store_sums(start, tile, width: tl.constexpr, LANES: tl.constexpr):
    """Stores a tile from the threads in which a product leaves it.

    A plain store would first pass it through shared memory, at the price of two barriers.
    """
    i = tl.arange(0, tile.shape[0] * LANES)
    values = tl.reshape(tl.broadcast_to(tile[:, None], [tile.shape[0], LANES]), i.shape)
    tl.store(start + i // LANES, values, (i < width * LANES) & (i % LANES == 0))


@triton.jit
def largest(tile):
    """`tl.max` passes over a NaN."""
    return tl.max(tile, 0) + tl.sum(tl.where(tile != tile, tile, 0), 0)


@triton.jit
def address(entry, dtype: tl.constexpr):
    return tl.multiple_of(tl.load(entry).to(tl.pointer_type(dtype)), 16)


@triton.jit
def compose(a, b, kept, next_a, next_b, next_kept):
    """Two steps as one. A step takes a state to `a * state + b` where `kept`, and else to `b`."""
    return a * next_a, tl.where(next_kept != 0, next_a * b, 0) + next_b, kept * next_kept


@triton.jit
def starts(a, b, kept, carried, i):
    """The state before each step `i` of a tile, from the state before the first."""
    everywhere, _ = tl.broadcast(i >= 0, carried)
    a, b = tl.where(everywhere, a, 1), tl.where(everywhere, b, 0)
    kept = tl.where(everywhere, kept, 1)
    a, b, kept = tl.associative_scan((a, b, kept), 0, compose)
    after = tl.where(kept != 0, a * carried, 0) + b
    earlier = tl.gather(after, tl.broadcast_to(tl.maximum(i - 1, 0), after.shape), 0)
    return tl.where(i == 0, carried, earlier)


@triton.jit
def pick(tile, chosen):
    return tl.sum(tl.where(chosen, tile, 0), 0, keep_dims=True)
