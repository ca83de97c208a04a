"""Compute exact scores for any partition of a case's column."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import cache, partial
from heapq import heapify, heappop, heappush
from itertools import accumulate
from operator import sub
from typing import Any

from chimerge import chi_square, chimerge
from kit.case import Case, get_effective_options
from kit.cut_format import Partition


def compute_exact_score(left: tuple[int, ...], right: tuple[int, ...], statistic: Any) -> Fraction:
    """Return the score of a pair, ignoring the rounding of a float statistic so that ties show."""
    if statistic == "float-weighted":
        return Fraction(chi_square(left, right)) * sum(left + right)
    if statistic in ("float-rows", "float-classes"):
        return Fraction(chi_square(left, right))
    return Fraction(chi_square(left, right, statistic))


class Column:
    """The distinct values of a case, with prefix sums of their class counts."""

    def __init__(self, case: Case) -> None:
        options = {**case["options"], "min_intervals": len(case["values"])}
        intervals = chimerge(case["values"], case["labels"], **options).intervals
        self.values = [interval.low for interval in intervals]
        per_class = zip(*(interval.counts for interval in intervals))
        self.cumulative_counts = list(zip(*(accumulate(counts, initial=0) for counts in per_class)))
        self.initial_partition: Partition = tuple(range(1, len(intervals)))
        self.chi_square = cache(
            partial(compute_exact_score, statistic=get_effective_options(case)["statistic"])
        )

    def get_counts(self, start: int, stop: int) -> tuple[int, ...]:
        return tuple(map(sub, self.cumulative_counts[stop], self.cumulative_counts[start]))

    def compute_pair_score(self, start: int, cut: int, stop: int) -> Fraction:
        return self.chi_square(self.get_counts(start, cut), self.get_counts(cut, stop))

    def get_pair_offsets(self, partition: Partition) -> dict[int, tuple[int, int, int]]:
        """Map each cut to the (start, cut, stop) offsets of its pair of intervals."""
        edges = [0, *partition, len(self.values)]
        return dict(zip(partition, zip(edges, partition, edges[2:])))

    def compute_scores(self, partition: Partition) -> dict[int, Fraction]:
        return {
            cut: self.compute_pair_score(*pair)
            for cut, pair in self.get_pair_offsets(partition).items()
        }

    def compute_lowest_score(self, partition: Partition) -> Fraction | float:
        return min(self.compute_scores(partition).values(), default=math.inf)

    def is_reachable(self, before: Partition, after: Partition) -> bool:
        """Return True if correct merges, under either policy, transform `before` into `after`."""
        return any(
            self.replay_merges(before, after, merge_all_ties) == after
            for merge_all_ties in (False, True)
        )

    def replay_merges(self, before: Partition, after: Partition, merge_all_ties: bool) -> Partition:
        """Merge the lowest-scoring pairs until the next one has a cut of `after`.

        Return the resulting partition.  Tied pairs merge in one round if `merge_all_ties`.
        """
        edges = [0, *before, len(self.values)]
        left, right = dict(zip(edges[1:], edges)), dict(zip(edges, edges[1:]))
        remaining, kept = set(before), set(after)

        def build_entry(cut: int) -> tuple[Fraction, bool, int]:
            return self.compute_pair_score(left[cut], cut, right[cut]), cut in kept, cut

        def get_lowest_entry() -> tuple[Fraction, bool, int] | None:
            while heap and (heap[0][2] not in remaining or heap[0] != build_entry(heap[0][2])):
                heappop(heap)  # lazy deletion of a stale entry
            return heap[0] if heap else None

        heap = list(map(build_entry, before))
        heapify(heap)
        while (lowest := get_lowest_entry()) and lowest[2] not in kept:
            selected = {heappop(heap)[2]}
            while merge_all_ties and (tied := get_lowest_entry()) and tied[:2] == lowest[:2]:
                selected.add(heappop(heap)[2])
            remaining -= selected
            neighbors = set()
            for cut in sorted(selected):
                right[left[cut]], left[right[cut]] = right[cut], left[cut]
                neighbors |= {left[cut], right[cut]}
            for cut in neighbors & remaining:
                heappush(heap, build_entry(cut))
        return tuple(sorted(remaining))
