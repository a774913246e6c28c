"""Ranges of rows: as boxes of an array that is flattened in C order, and as parts of pieces."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from math import prod

Box = tuple[slice, ...]


def boxes(shape: Sequence[int], start: int, stop: int) -> Iterator[Box]:
    """The few rectangular selections that hold rows `start` to `stop`, in order."""
    inner = prod(shape[1:])
    while start < stop:
        index, offset = divmod(start, inner)
        if offset == 0 and stop - start >= inner:
            count = (stop - start) // inner
            yield (slice(index, index + count), *(slice(0, n) for n in shape[1:]))
            start += count * inner
        else:
            count = min(inner - offset, stop - start)
            for box in boxes(shape[1:], offset, offset + count):
                yield (slice(index, index + 1), *box)
            start += count


def box_shape(box: Box) -> tuple[int, ...]:
    return tuple(side.stop - side.start for side in box)


def row_chunks(shape: Sequence[int], rows: int) -> tuple[tuple[int, ...], list[tuple[int, int]]]:
    """A chunk shape of at most `rows` consecutive rows, and the range of each such chunk."""
    axis = next(i for i in range(len(shape)) if prod(shape[i + 1 :]) <= rows)
    inner = max(prod(shape[axis + 1 :]), 1)
    count, span = max(min(rows // inner, shape[axis]), 1), max(shape[axis] * inner, 1)
    ranges = [
        (first, min(first + count * inner, base + span))
        for base in range(0, prod(shape), span)
        for first in range(base, base + span, count * inner)
    ]
    return (*[1] * axis, count, *(max(n, 1) for n in shape[axis + 1 :])), ranges


def overlaps(edges: Sequence[int], start: int, stop: int) -> list[tuple[int, int, int]]:
    """Each piece between `edges` that holds some of these rows, and their range within it."""
    pieces = range(bisect_right(edges, start) - 1, bisect_left(edges, stop))
    return [
        (i, max(start, edges[i]) - edges[i], min(stop, edges[i + 1]) - edges[i])
        for i in pieces
        if edges[i + 1] > edges[i]
    ]
