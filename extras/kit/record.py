"""Record which merges of one case the audit verified, so that the report claims no more."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby


@dataclass
class AuditRecord:
    """What the audit of one case observed.

    A merge is verified only if the program returned the partitions on both sides of its round, and
    the removed cut had the lowest score.  Several rounds whose combined result is correct are not
    verified, because a later merge can mask a wrong one.
    """

    value_count: int
    verified_counts: set[int] = field(default_factory=set)  # interval counts before such a merge
    # The values of max_intervals without a response, and those whose cuts could not be parsed.
    unanswered_counts: set[int] = field(default_factory=set)
    unparsed_counts: set[int] = field(default_factory=set)

    def list_unverified_merges(self, interval_count: int) -> list[int]:
        """Return the 1-based numbers of the unverified merges that precede `interval_count`."""
        counts = range(self.value_count, interval_count, -1)
        return [n for n, count in enumerate(counts, 1) if count not in self.verified_counts]

    def list_unusable_runs(self, interval_count: int) -> list[str]:
        """Return a sentence for each way in which runs down to `interval_count` were unusable."""
        needed = set(range(interval_count, self.value_count))
        sentences = []
        if counts := needed & self.unanswered_counts:
            sentences.append(f"No response was obtained for max_intervals {format_spans(counts)}.")
        if counts := needed & self.unparsed_counts:
            sentences.append(
                f"The cuts for max_intervals {format_spans(counts)} do not identify the intervals."
            )
        return sentences


def format_spans(numbers: Iterable[int]) -> str:
    """Format integers with consecutive ones as a span: "1 to 3, 7"."""
    spans = []
    for _, items in groupby(enumerate(sorted(numbers)), lambda item: item[1] - item[0]):
        first, *others = [number for _, number in items]
        spans.append(f"{first} to {others[-1]}" if others else str(first))
    return ", ".join(spans)
