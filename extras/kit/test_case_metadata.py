"""Tests of `expected.threshold` and `requires_exact_arithmetic` in the frozen cases.

requires_exact_arithmetic() defines the flag.  Use it to label a new case.
"""

import math
from collections import defaultdict
from fractions import Fraction
from functools import cache, reduce
from itertools import combinations, groupby
from operator import add

import pytest

from chimerge import chimerge, critical_value
from kit.case import fit_case, get_required_features, load_cases
from kit.column import compute_exact_score

CASES = load_cases()
BASIC_FEATURES = {"policy", "max_intervals", "alpha", "threshold"}
BASIC_CASES = [case for case in CASES if get_required_features(case) <= BASIC_FEATURES]
parametrize_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])

MAX_PARTITIONS = 2000  # a case with more possible merge orders is flagged without a proof
ZERO_IF_PROPORTIONAL = {"pearson", "kerber", "float-rows", "float-classes", "float-weighted"}


# --- The definition of the flag ---


def requires_exact_arithmetic(case):
    """Return False only if no rounding error can change the cuts of `case`."""
    result = fit_case(case)
    if isinstance(case["options"].get("cuts"), list):
        return False
    return (
        has_inexact_midpoint(case, result)
        or has_inexact_option(case, result)
        or RoundingSearch(case, result).has_another_outcome()
    )


def has_inexact_midpoint(case, result):
    gaps = [(left.high, right.low) for left, right in zip(result.intervals, result.intervals[1:])]
    return case["options"].get("cuts") == "midpoint" and any(
        {(low + high) / 2, low + (high - low) / 2} != {cut}
        for (low, high), cut in zip(gaps, result.cuts)
    )


def has_inexact_option(case, result):
    """Return True if a proportion is exactly a row count, or if "auto" meets equal mean ranks."""
    options = case["options"]
    row_count = sum(sum(interval.counts) for interval in result.intervals)
    proportion = Fraction(str(options.get("min_samples", 0)))
    if 0 < proportion < 1 and (proportion * row_count).denominator == 1:
        return True
    # Swapping the classes changes the cuts only if their mean ranks are equal.
    swapped = {**case, "labels": [1 - label for label in case["labels"]]}
    return options.get("monotonic") == "auto" and fit_case(swapped).cuts != result.cuts


class RoundingSearch:
    """Follows every merge sequence that rounding error could produce on one case.

    A partition is a tuple of counts.  Pairs with identical counts always get identical scores.  Any
    other scores within the tolerance can tie, or compare either way.
    """

    def __init__(self, case, result):
        options = self.options = case["options"]
        self.expected = tuple(interval.counts for interval in result.intervals)
        self.threshold = -1 if result.threshold is None else result.threshold
        self.max_intervals = options.get("max_intervals", math.inf)
        self.min_intervals = options.get("min_intervals", 1)
        self.statistic = options.get("statistic", "pearson")
        self.compute_score = cache(lambda *pair: float(compute_exact_score(*pair, self.statistic)))
        self.row_count = sum(map(sum, self.expected))
        min_samples = Fraction(str(options.get("min_samples", 0)))
        self.min_row_count = min_samples * self.row_count if min_samples < 1 else min_samples
        unmerged = fit_case(case, min_intervals=len(case["values"]), max_intervals=None)
        self.initial = tuple(interval.counts for interval in unmerged.intervals)

    def is_close(self, first, second):
        # Cancellation makes the absolute error grow with the row count.
        return math.isclose(first, second, rel_tol=1e-9, abs_tol=1e-13 * self.row_count)

    def has_another_outcome(self):
        pending = [self.merge_zero_scores(self.initial)]
        seen = set(pending)
        while pending and len(seen) < MAX_PARTITIONS:
            partition = pending.pop()
            for successor in self.iter_successors(partition):
                if successor == partition != self.expected:
                    return True
                if successor not in seen:
                    seen.add(successor)
                    pending.append(successor)
        return bool(pending)

    def merge_zero_scores(self, partition):
        """Merge the proportional runs at once, if every order merges them all before it stops."""
        runs = groupby(partition, lambda counts: [Fraction(n, sum(counts)) for n in counts])
        merged = tuple(tuple(map(sum, zip(*run))) for _, run in runs)
        is_forced = len(merged) >= self.max_intervals or self.threshold > 1e-6
        is_allowed = len(merged) >= self.min_intervals and self.min_row_count <= 1
        has_near_zero_score = any(
            self.is_close(self.compute_score(*p), 0) for p in zip(merged, merged[1:])
        )
        can_merge = is_forced and is_allowed and not has_near_zero_score
        return merged if can_merge and self.statistic in ZERO_IF_PROPORTIONAL else partition

    def iter_successors(self, partition):
        """Yield each partition after one more round, and `partition` itself if merging can stop."""
        if len(partition) <= self.min_intervals:
            yield partition
            return
        pairs = dict(enumerate(zip(partition, partition[1:])))
        undersized = {i: p for i, p in pairs.items() if min(map(sum, p)) < self.min_row_count}
        scores = {i: self.compute_score(*pair) for i, pair in (undersized or pairs).items()}
        lowest = min(scores.values())
        if not undersized and len(partition) <= self.max_intervals:
            is_at_threshold = self.is_close(lowest, self.threshold)
            if is_at_threshold or lowest > self.threshold:
                yield partition
                if not is_at_threshold:
                    return
        indices_by_pair = defaultdict(list)
        for i, score in scores.items():
            if self.is_close(score, lowest):
                indices_by_pair[pairs[i]].append(i)
        is_policy_first = self.options["policy"] == "first"
        merge_limit = 1 if is_policy_first else len(partition) - self.min_intervals
        for size in range(1, 2 if is_policy_first else len(indices_by_pair) + 1):
            for groups in combinations(indices_by_pair.values(), size):
                yield merge_pairs(partition, sorted(reduce(add, groups))[:merge_limit])


def merge_pairs(partition, indices):
    intervals = list(partition)
    for i in reversed(indices):
        intervals[i : i + 2] = [tuple(map(add, *intervals[i : i + 2]))]
    return tuple(intervals)


# --- Floating-point programs ---


def build_cell_formula(compute_expected, compute_term, combine):
    def compute_score(left, right):
        total = sum(left) + sum(right)
        return combine(
            [
                compute_term(observed, compute_expected(sum(counts), a + b, total))
                for counts in (left, right)
                for observed, a, b in zip(counts, left, right)
                if a + b
            ]
        )

    return compute_score


def compute_shortcut_score(left, right):
    """Return N * (sum(A * A / (R * C)) - 1), which loses digits to cancellation."""
    cells = [(n, sum(row), a + b) for row in (left, right) for n, a, b in zip(row, left, right)]
    return (sum(left) + sum(right)) * (sum(A * A / (R * C) for A, R, C in cells if C) - 1)


FLOAT_FORMULAS = [
    build_cell_formula(compute_expected, compute_term, combine)
    for compute_expected in (
        lambda R, C, N: R * C / N,
        lambda R, C, N: R * (C / N),
        lambda R, C, N: (R / N) * (C / N) * N,
    )
    for compute_term in (lambda A, E: (A - E) ** 2 / E, lambda A, E: (A - E) * ((A - E) / E))
    for combine in (
        lambda terms: reduce(add, terms),
        lambda terms: reduce(add, terms[::-1]),
        math.fsum,
    )
] + [compute_shortcut_score, "float-classes"]


@pytest.mark.parametrize("formula", FLOAT_FORMULAS, ids=range(len(FLOAT_FORMULAS)))
def test_float_program_fails_only_flagged_cases(formula):
    cases = [case for case in CASES if case["options"].get("statistic", "pearson") == "pearson"]
    failures = [c for c in cases if fit_case(c, statistic=formula).cuts != c["expected"]["cuts"]]
    assert failures
    assert [case["name"] for case in failures if not case["requires_exact_arithmetic"]] == []


# --- The frozen values ---


@parametrize_case
def test_flag_matches_its_definition(case):
    assert case["requires_exact_arithmetic"] is requires_exact_arithmetic(case)


def test_under_a_third_of_the_basic_cases_are_flagged():
    assert 3 * sum(case["requires_exact_arithmetic"] for case in BASIC_CASES) < len(BASIC_CASES)


@parametrize_case
def test_threshold_can_replace_alpha(case):
    options, threshold = dict(case["options"]), case["expected"]["threshold"]
    if alpha := options.pop("alpha", None):
        classes = {y for x, y in zip(case["values"], case["labels"]) if x is not None}
        assert threshold == pytest.approx(critical_value(alpha, len(classes) - 1), rel=1e-12)
    else:
        assert threshold == options.get("threshold")
    result = chimerge(case["values"], case["labels"], **options | {"threshold": threshold})
    assert result.cuts == case["expected"]["cuts"]
