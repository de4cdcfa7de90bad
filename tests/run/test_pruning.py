import pytest

from rnnlab.run.sweep.pruning import set_bar, trails
from rnnlab.run.sweep.search import Search

FINISHED = [[9, 9, 9, 9], [5, 4, 3, 1], [4, 3, 3.5, 2]]


@pytest.mark.parametrize(("sign", "direction"), [(1, "minimize"), (-1, "maximize")])
@pytest.mark.parametrize(
    ("curve", "options", "is_pruned"),
    [
        ([6], {}, True),  # the point that is not a leader sets no bar
        ([5], {}, False),
        ([4.5, 4.2], {}, True),
        ([4, 4, 8], {}, True),
        ([4, 3, 8], {}, False),  # its best score counts, and not its latest
        ([3.9, 3.9, 3.9], {}, False),  # it has led
        ([6], {"warmup": 1}, False),
        ([6, 6], {"warmup": 1}, True),
        ([99], {"leaders": 4}, False),
        ([9, 9, 9, 9, 9], {}, False),  # no leader ran this long
    ],
)
def test_a_trial_is_pruned_when_it_is_behind_all_the_leaders(
    sign, direction, curve, options, is_pruned
):
    search = Search(**{"leaders": 2, "direction": direction, **options})
    bar = set_bar([[sign * score for score in other] for other in FINISHED], search)
    assert trails([sign * score for score in curve], bar, direction) == is_pruned


@pytest.mark.parametrize(
    ("metric", "goal"), [("val/bpc", "minimize"), ("val/macro_f1", "maximize")]
)
def test_a_metrics_name_implies_its_direction(metric, goal):
    assert Search(metric=metric).goal() == goal
