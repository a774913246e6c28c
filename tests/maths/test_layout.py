"""However leaves are grouped into tasks, the sums are added in one order."""

from functools import reduce

from hypothesis import given, settings
from hypothesis import strategies as st

from dsgp.passes import layout
from dsgp.passes.layout import Subtree


class Trace(str):
    def __add__(self, other):
        return Trace(f"({self!s} {other!s})")


def total(groups):
    partial = [layout.merged(Subtree(i, 1, Trace(i)) for i in range(*group)) for group in groups]
    return reduce(layout.added, (s.total for s in layout.merged(s for p in partial for s in p)))


@settings(max_examples=100, derandomize=True)
@given(st.integers(1, 70), st.integers(1, 70))
def test_grouping_does_not_change_the_order_of_addition(leaves, tasks):
    assert total(layout.even_cuts(leaves, min(tasks, leaves))) == total([(0, leaves)])


@settings(max_examples=100, derandomize=True)
@given(st.integers(1, 10**7), st.integers(1, 5000))
def test_leaves_and_blocks_cover_every_row_once(n, width):
    leaves = layout.leaves(n, width)
    assert [start for start, _ in leaves] == [0, *(stop for _, stop in leaves[:-1])]
    assert leaves[-1][1] == n
    sizes = layout.block_sizes(leaves[0][1], width)
    assert sum(sizes) == leaves[0][1]
    assert 0 < min(sizes) <= max(sizes) <= 1.5 * layout.block_rows(width)
