"""Weighted sums of a table's rows over segments of entries: the forward pass, and transposed, the
weight's gradient.

    result[segment] = bias + Σ values[entry] * table[keys[entry] + key_offset]

`ends[segment]` is the entry at which a segment stops. One kernel sums the short segments, a tile
of them to a program. Long ones (a huge row, a hot key) would leave the GPU waiting for a few
programs, so a second kernel sums them in pieces of equal length, and a third adds up the pieces.
"""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from torch import Tensor

from rnnlab.kernels.triton.sparse.tiles import (
    find_rows,
    find_span,
    flag,
    kernel,
    program_range,
    span_fits,
    tile_shape,
    widened,
)

# The flags of a report.
REFUSED = tl.constexpr(0)
HAS_LONG = tl.constexpr(1)


@dataclass(frozen=True)
class Segments:
    """A sum to be computed. A program reads up to `stride` entries of a segment at a time, and a
    segment is long if it has more than `piece`."""

    result: Tensor
    table: Tensor
    bias: Tensor | None
    keys: Tensor
    values: Tensor
    ends: Tensor
    key_offset: int
    stride: int
    piece: int

    def sum_short(self) -> Tensor:
        """Writes the results of the short segments, and returns the report."""
        count, (limit, width) = self.ends.shape[0], self.table.shape
        rows, columns = tile_shape(width)
        stride = min(self.stride, rows)
        report = self.ends.new_zeros(2, dtype=torch.int32)
        _sum_short[triton.cdiv(count, rows // stride), triton.cdiv(width, columns)](
            *(self.result, report, self.table, self.bias, self.keys, self.values, self.ends),
            *(count, self.keys.shape[0], self.key_offset, limit),
            *(width, self.piece, rows // stride, stride, columns),
        )
        return report

    def sum_long(self, report: Tensor) -> None:
        """Writes the other results. The segments must be sound; bad keys go into `report`."""
        entries, (limit, width) = self.keys.shape[0], self.table.shape
        if entries <= self.piece:
            return
        rows, columns = tile_shape(width)
        marks = torch.arange(0, entries, self.piece, device=self.ends.device)
        owners = torch.searchsorted(self.ends, marks, right=True)
        pieces = self.values.new_empty(len(marks), width)
        grid, sizes = (len(marks), triton.cdiv(width, columns)), (width, self.piece, rows, columns)
        _sum_pieces[grid](
            *(pieces, report, self.table, self.keys, self.values, self.ends, owners),
            *(self.key_offset, limit, *sizes),
        )
        _join_pieces[grid](self.result, pieces, self.bias, self.ends, owners, *sizes)


@triton.jit
def _terms(table, keys, values, entry, wanted, column, key_offset, limit, WIDTH: tl.constexpr):
    """`value * table[key]` along a new last axis, and which entries have a bad key."""
    row, inside = find_rows(keys, entry, wanted, key_offset, limit)
    value = tl.expand_dims(tl.load(values + entry, inside, other=0), -1)
    address = table + tl.expand_dims(row, -1) * WIDTH + column
    weights = tl.load(address, tl.expand_dims(inside, -1) & (column < WIDTH), other=0)
    return value * widened(weights), wanted & ~inside


@triton.jit
def _store_sums(address, total, wanted, bias, column, WIDTH: tl.constexpr):
    if bias is not None:
        total += widened(tl.load(bias + column, column < WIDTH, other=0))
    tl.store(address + column, total, (column < WIDTH) & wanted)


@kernel
def _sum_short(
    result,
    report,
    table,
    bias,
    keys,
    values,
    ends,
    count,
    entries,
    key_offset,
    limit,
    WIDTH: tl.constexpr,
    PIECE: tl.constexpr,
    SEGMENTS: tl.constexpr,
    STRIDE: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    segment, column = program_range(SEGMENTS), program_range(COLUMNS, 1)
    start, stop = find_span(ends, segment, segment < count)
    sound = span_fits(segment, start, stop, count, entries)
    is_long = sound & (stop - start > PIECE)
    flag(report + REFUSED, ~sound)
    flag(report + HAS_LONG, is_long)

    length = tl.where(sound & ~is_long, stop - start, 0).to(tl.int32)
    total = tl.zeros((SEGMENTS, STRIDE, COLUMNS), values.dtype.element_ty)
    bad = tl.zeros((SEGMENTS, STRIDE), tl.int1)
    done, longest = 0, tl.max(length)
    while done < longest:
        place = done + tl.arange(0, STRIDE)[None, :]
        entry, wanted = start[:, None] + place, place < length[:, None]
        terms, missed = _terms(table, keys, values, entry, wanted, column, key_offset, limit, WIDTH)
        total += terms
        bad |= missed
        done += STRIDE
    flag(report + REFUSED, bad)
    mine = (segment < count) & ~is_long
    _store_sums(
        result + segment[:, None] * WIDTH, tl.sum(total, 1), mine[:, None], bias, column, WIDTH
    )


@triton.jit
def _find_piece(ends, owners, PIECE: tl.constexpr):
    """Program `i` has the segment that holds the entry `i * PIECE`. Returns that entry, the segment
    and its span. A long segment holds one such mark or more; its first takes what lies before."""
    segment = tl.load(owners + tl.program_id(0))
    start, stop = find_span(ends, segment, segment >= 0)
    return tl.program_id(0).to(tl.int64) * PIECE, segment, start, stop


@kernel
def _sum_pieces(
    pieces,
    report,
    table,
    keys,
    values,
    ends,
    owners,
    key_offset,
    limit,
    WIDTH: tl.constexpr,
    PIECE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    mark, _, start, stop = _find_piece(ends, owners, PIECE)
    if stop - start > PIECE:
        column = program_range(COLUMNS, 1)
        first, last = tl.where(mark - start < PIECE, start, mark), tl.minimum(mark + PIECE, stop)
        total = tl.zeros((ROWS, COLUMNS), values.dtype.element_ty)
        bad = tl.zeros((ROWS,), tl.int1)
        while first < last:
            entry = first + tl.arange(0, ROWS)
            terms, missed = _terms(
                table, keys, values, entry, entry < last, column, key_offset, limit, WIDTH
            )
            total += terms
            bad |= missed
            first += ROWS
        flag(report + REFUSED, bad)
        tl.store(pieces + mark // PIECE * WIDTH + column, tl.sum(total, 0), column < WIDTH)


@kernel
def _join_pieces(
    result,
    pieces,
    bias,
    ends,
    owners,
    WIDTH: tl.constexpr,
    PIECE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    mark, segment, start, stop = _find_piece(ends, owners, PIECE)
    if (stop - start > PIECE) & (mark - start < PIECE):
        column = program_range(COLUMNS, 1)
        first, last = mark // PIECE, tl.cdiv(stop, PIECE)
        total = tl.zeros((ROWS, COLUMNS), pieces.dtype.element_ty)
        while first < last:
            piece = first + tl.arange(0, ROWS)[:, None]
            total += tl.load(
                pieces + piece * WIDTH + column, (piece < last) & (column < WIDTH), other=0
            )
            first += ROWS
        _store_sums(result + segment * WIDTH, tl.sum(total, 0), True, bias, column, WIDTH)
