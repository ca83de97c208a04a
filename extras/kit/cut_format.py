"""Detect a program's cut format, so that its responses can be normalized before the audit.

The program is run on a few probes.  Each candidate format gets the votes of every probe whose
response it explains, so detection tolerates a buggy program that gets some probes wrong.
"""

from __future__ import annotations

import math
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from decimal import Decimal
from itertools import product, starmap
from typing import NamedTuple

from chimerge import Interval
from kit.case import (
    Case,
    Options,
    Request,
    build_case,
    build_request,
    fit_case,
    get_distinct_values,
)

# The start of each interval except the first, as an offset into the distinct values.
Partition = tuple[int, ...]


class CutPosition(NamedTuple):
    """Where a program puts the cut between two adjacent intervals."""

    description: str
    compute_cut: Callable[[Interval, Interval], float]


def compute_midpoint(left: Interval, right: Interval) -> float:
    return float((Decimal(str(left.high)) + Decimal(str(right.low))) / 2)


CUT_POSITIONS = {
    "lower": CutPosition("the lowest value above it", lambda left, right: right.low),
    "below": CutPosition("the highest value below it", lambda left, right: left.high),
    "midpoint": CutPosition("the midpoint of the gap", compute_midpoint),
    "top": CutPosition(
        "the highest value of the interval above it", lambda left, right: right.high
    ),
    "bottom": CutPosition(
        "the lowest value of the interval below it", lambda left, right: left.low
    ),
}
LOSSLESS_POSITIONS = ("lower", "below", "midpoint")  # the other two omit a boundary


def compute_cuts(intervals: Sequence[Interval], position: str) -> list[float]:
    return list(map(CUT_POSITIONS[position].compute_cut, intervals, intervals[1:]))


def compute_candidate_cuts(values: list[float], position: str) -> list[float]:
    return compute_cuts([Interval(value, value, ()) for value in values], position)


class CutFormat(NamedTuple):
    """How a program encodes its intervals as numbers.  The defaults are the reference format."""

    position: str = "lower"
    has_lower_edge: bool = False
    has_upper_edge: bool = False
    is_deduplicated: bool = False  # deduplication drops a cut that equals an outer edge

    def is_lossless(self) -> bool:
        return self.position in LOSSLESS_POSITIONS and not self.is_deduplicated

    def matches_probe(self, response: ProbeResponse) -> bool:
        """Return True if `response` has the expected cuts of its probe in this format."""
        intervals, cuts = response.intervals, response.cuts
        low, high = intervals[0].low, intervals[-1].high
        expected = compute_cuts(intervals, self.position)
        if self.has_lower_edge:
            expected.insert(0, low)
        if self.has_upper_edge:
            expected.append(high)
        if self.is_deduplicated:
            expected = sorted(set(expected))
        unpadded = [min(max(cut, low), high) for cut in cuts]
        return unpadded == expected

    def strip_edges(self, cuts: list[float]) -> list[float]:
        """Remove the outer edges by position, since a padded edge can be anywhere: -5 * 1.01."""
        if self.has_lower_edge:
            cuts = cuts[1:]
        if self.has_upper_edge:
            cuts = cuts[:-1]
        return cuts

    def format_expected_cuts(self, case: Case) -> str:
        """Format the cuts of the reference at this position.  Outer edges vary by program."""
        result = fit_case(case)
        cuts = (
            result.cuts
            if "cuts" in case["options"]
            else compute_cuts(result.intervals, self.position)
        )
        has_edges = self.has_lower_edge or self.has_upper_edge
        return f"{cuts}, without the outer edges" if has_edges else str(cuts)

    def normalize_cuts(self, case: Request, cuts: list[float]) -> list[float] | None:
        """Convert `cuts` to the reference format.  Return None if they are not in this format."""
        # An explicit option overrides the format.
        position = case["options"].get("cuts", self.position)
        cuts = self.strip_edges(cuts)
        if isinstance(position, list):
            return resolve_float32_aliases(cuts, position)
        values = get_distinct_values(case)
        candidate_cuts = compute_candidate_cuts(values, position)
        cuts = resolve_float32_aliases(cuts, candidate_cuts)
        if position == "lower" or "cuts" in case["options"]:
            return cuts
        partition = parse_partition(cuts, candidate_cuts)
        return None if partition is None else [values[start] for start in partition]


def resolve_float32_aliases(cuts: list[float], candidate_cuts: list[float]) -> list[float]:
    """Replace each cut that is exactly one candidate in float32, such as 5.099999904632568 for 5.1.

    As in the library, a candidate has no alias unless it is below 2**24 in magnitude.
    """
    candidates_by_alias = defaultdict(list)
    for candidate in candidate_cuts:
        alias = array("f", [candidate])[0] if abs(candidate) < 2**24 else candidate
        candidates_by_alias[alias].append(candidate)
    return [
        candidates_by_alias[cut][0] if len(candidates_by_alias[cut]) == 1 else cut for cut in cuts
    ]


def parse_partition(cuts: list[float], candidate_cuts: list[float]) -> Partition | None:
    """Return the partition for `cuts`, or None unless they are candidates in increasing order."""
    partition = []
    for cut in cuts:
        i = bisect_left(candidate_cuts, cut)
        near = [
            j
            for j in (i, i - 1)
            if 0 <= j < len(candidate_cuts) and is_close(candidate_cuts[j], cut)
        ]
        if not near:
            return None
        partition.append(1 + min(near, key=lambda j: abs(candidate_cuts[j] - cut)))
    return tuple(partition) if partition == sorted(set(partition)) else None


def is_close(expected: float, actual: float) -> bool:
    """Return True if the cuts are equal up to rounding error: (0.1 + 0.2) / 2 is not 0.15."""
    return abs(actual) < 1e308 and math.isclose(expected, actual, rel_tol=1e-9)


# --- Probes ---

# The values have two digits and even gaps, so common parsing and midpoint bugs do not affect them.
PROBE_VALUES = [10, 14, 20, 28, 38, 50, 64, 80]

# Each probe is (counts per value, max_intervals, votes).  The first merges nothing and the second
# everything, so they work even with a wrong formula, and they outvote the rest.  Both are needed:
# without a merge, "the value below, plus the upper edge" equals "the value above, plus the lower
# edge".  The rest have the same cuts under every statistic, and tests assert that no common bug
# makes them match another format.
PROBES: list[tuple[list[tuple[int, ...]], int, int]] = [
    ([(1, 0), (0, 1), (1, 0), (0, 1)], 5, 5),
    ([(9, 1), (9, 1), (1, 9), (1, 9)], 1, 5),
    ([(9, 1), (1, 9), (9, 1), (1, 9)], 4, 1),
    ([(8, 2), (8, 2), (2, 8), (1, 9), (1, 7), (9, 2), (9, 1), (7, 2)], 3, 1),
    ([(1, 7), (1, 7), (9, 2), (9, 1), (8, 1), (2, 8), (1, 8), (2, 7)], 3, 1),
    (
        [(1, 8, 1), (1, 7, 2), (1, 2, 8), (2, 1, 7), (2, 1, 9), (8, 2, 1), (9, 1, 2), (8, 1, 1)],
        3,
        1,
    ),
]
FALLBACK_LIMITS = {"alpha": 0.05, "threshold": 4}  # for a program without max_intervals


class ProbeResponse(NamedTuple):
    """A probe, its expected intervals, the program's cuts, and the votes that it casts."""

    case: Case
    intervals: list[Interval]
    cuts: list[float]
    votes: int


def build_probes(cases: list[Case]) -> list[Case]:
    """Return the probes, using a policy and a limit option that occur in `cases`."""
    supported_options = {name for case in cases for name in case["options"]}
    probes = []
    for counts, interval_count, _ in PROBES:
        rows: list[tuple[float, int]] = []
        for value, class_counts in zip(PROBE_VALUES, counts):
            for label, row_count in enumerate(class_counts):
                rows += [(value, label)] * row_count
        limits: Options = {"max_intervals": interval_count, **FALLBACK_LIMITS}
        limit = next((name for name in limits if name in supported_options), "max_intervals")
        options = {"policy": cases[0]["options"]["policy"], limit: limits[limit]}
        probes.append(build_case("probe", rows, options))
    return probes


def run_probes(
    cases: list[Case], runner: Callable[[Request], list[float] | None]
) -> list[ProbeResponse]:
    """Return the program's response to each probe that it does not skip or crash on."""
    return [
        ProbeResponse(case, fit_case(case).intervals, cuts, votes)
        for case, (_, _, votes) in zip(build_probes(cases), PROBES)
        if (cuts := runner(build_request(case))) is not None
    ]


def detect_cut_format(probe_responses: list[ProbeResponse]) -> CutFormat | None:
    """Return the format with the highest vote count, or None if two lossless formats tie."""

    def count_votes(cut_format: CutFormat) -> int:
        return sum(r.votes for r in probe_responses if cut_format.matches_probe(r))

    booleans = (False, True)
    candidates = starmap(CutFormat, product(CUT_POSITIONS, booleans, booleans, booleans))
    votes = {cut_format: count_votes(cut_format) for cut_format in candidates}
    max_votes = max(votes.values())
    best = [cut_format for cut_format in votes if votes[cut_format] == max_votes]
    lossless = [cut_format for cut_format in best if cut_format.is_lossless()]
    if len(lossless) > 1:
        return None
    return lossless[0] if lossless else best[0]


def describe_cut_format(cut_format: CutFormat, probe_responses: list[ProbeResponse]) -> str:
    """Describe `cut_format` in a sentence, including the edge forms seen in the probes."""
    matching = [r for r in probe_responses if cut_format.matches_probe(r)]
    description = f"Cut format: each cut is {CUT_POSITIONS[cut_format.position].description}"
    edges = []
    sides = [("lower", 0, cut_format.has_lower_edge), ("upper", -1, cut_format.has_upper_edge)]
    for side, i, is_listed in sides:
        if is_listed:
            forms = {describe_edge(response.cuts[i], response.case) for response in matching}
            edges.append(f"the {side} edge as {' or '.join(sorted(forms))}")
    if edges:
        description += f", and the list includes {' and '.join(edges)}"
    if cut_format.is_deduplicated:
        description += ", with duplicates removed"
    return f"{description}."


def describe_edge(edge: float, case: Case) -> str:
    if abs(edge) == math.inf:
        return "an infinity"
    return "a value" if edge in case["values"] else "a padded value"
