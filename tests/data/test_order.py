import numpy as np
import pytest

from rnnlab.data.order import RowOrder, hold_out

LARGE_ROW = 1 << 15  # a window then holds 8,192 rows


def epoch_of(order, epoch, size=100):
    order.set_epoch(epoch)
    return list(order.shuffled(size))


@pytest.mark.parametrize("row_bytes", [1, LARGE_ROW, 1 << 30])
@pytest.mark.parametrize(("rows", "count"), [(2, 1), (7, 6), (1000, 0), (30_001, 3000)])
def test_an_epoch_has_every_row_once_but_for_those_held_out(rows, count, row_bytes):
    held = hold_out(rows, count) if count else np.empty(0, np.int64)
    order = RowOrder(rows, held, row_bytes, seed=0)
    batches = epoch_of(order, 0)
    assert {len(batch) for batch in batches[:-1]} <= {100}
    assert np.array_equal(np.sort(np.concatenate([*batches, held])), np.arange(rows))
    assert np.array_equal(np.concatenate([*order.ascending(7)]), np.setdiff1d(range(rows), held))


def test_the_order_is_a_function_of_seed_and_epoch():
    def first(seed, *epochs):
        order = RowOrder(1000, hold_out(1000, 10), 1, seed)
        return [tuple(epoch_of(order, epoch)[0]) for epoch in epochs][-1]

    assert first(0, 0, 1, 2) == first(0, 2)
    assert len({first(seed, epoch) for seed in range(3) for epoch in range(3)}) == 9


def test_a_file_larger_than_the_window_mixes_its_sorted_labels_yet_is_read_in_blocks():
    rows = 8192 * 12
    batches = epoch_of(RowOrder(rows, np.empty(0, np.int64), LARGE_ROW, seed=0), 0, size=512)
    shares = [np.mean(batch < rows // 2) for batch in batches]
    assert min(shares) > 0.4 and max(shares) < 0.6
    assert len(np.unique(np.concatenate(batches[:16]) // 4)) == 2048


def test_held_out_rows_keep_the_shares_of_sorted_and_of_alternating_labels():
    held = hold_out(10_000, 1000)
    assert np.sum(held < 3000) == 300
    assert all(abs(np.mean(held % period == 0) - 1 / period) < 0.05 for period in (2, 3, 5, 10))
