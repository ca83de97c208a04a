"""A simple ChiMerge that can simulate one known bug, for diagnosis.py to compare against."""

from __future__ import annotations

import math
from collections import Counter
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

from chimerge import chi_square, critical_value
from kit.case import Options

ROUNDING_BUGS = {f"rounded-to-{places}": places for places in range(1, 7)}

KNOWN_BUGS = {
    "text-order": "Values are sorted as text, so 10 comes before 9.",
    "truncated": "Values are truncated to integers.",
    "sign-dropped": "A negative value is parsed without its sign.",
    "missing-as-zero": "A missing value is merged as if it were 0.",
    "three-classes": "Rows of any class after the third are not counted.",
    "weights-ignored": "Every row counts once, regardless of its weight.",
    "float-ties": "Scores are compared in floating point, so rounding decides a tie.",
    "epsilon-ties": "Scores within a small epsilon are treated as tied.",
    **{
        name: f"Scores are rounded to the nearest {10**-n:.{n}f}."
        for name, n in ROUNDING_BUGS.items()
    },
    "overflow": "A score's numerator and denominator overflow 64-bit integers.",
    "yates": "Yates' continuity correction is applied to the score.",
    "size-bias": "The score is multiplied by the number of rows in the pair.",
    "kerber-ignored": "Kerber's floor of 1/2 on the divisor is omitted.",
    "kerber-numerator": "Kerber's floor of 1/2 replaces E in the numerator too.",
    "rightmost-tie": "Policy first takes the rightmost of the tied pairs, not the leftmost.",
    "all-for-first": "Every tied pair is merged although the policy is first.",
    "first-for-all": "One pair is merged per round although the policy is all.",
    "broken-chain": "A chain of tied pairs is merged pairwise, not into one interval.",
    "one-merge-too-many": "Merging continues when exactly max_intervals remain.",
    "round-stops-at-maximum": "A round of policy all is interrupted at max_intervals.",
    "round-passes-minimum": "A round of policy all merges every tied pair even past min_intervals.",
    "min-intervals-ignored": "Merging continues below min_intervals.",
    "first-limit-stops": "Merging stops as soon as either max_intervals or the threshold is met.",
    "threshold-forgotten": "Once max_intervals has forced a merge, the threshold is ignored.",
    "strict-threshold": "A score equal to the threshold does not merge.",
    "float-threshold": "The threshold is the nearest float, not the exact decimal.",
    "alpha-reversed": "Alpha is used as a confidence level, not a significance level.",
    "df-always-1": "The degrees of freedom are 1, regardless of the class count.",
    "df-always-2": "The degrees of freedom are 2, regardless of the class count.",
    "min-samples-ignored": "An interval is left with fewer than min_samples rows.",
    "share-rounded-down": "A min_samples below 1 is rounded down to an integer row count.",
    "any-pair-competes": (
        "Every pair is a merge candidate while some interval is below min_samples."
    ),
    "monotonic-ignored": "The monotonic option is ignored.",
    "monotonic-not-strict": "Monotonic does not merge adjacent intervals with equal proportions.",
    "auto-by-mean": "Monotonic auto compares the classes' mean values, not their mean ranks.",
    "midpoint-ignored": (
        "Cuts are at the lowest value of an interval although midpoints are requested."
    ),
    "cut-below": "A cut is at the highest value below it, not at the lowest value above.",
    "cut-at-top": "A cut is at the highest value of the interval above it, not at the lowest.",
}

# These bugs appear only at near ties, so a near tie does not justify a mismatch with them.
TIE_BUGS = {"float-ties", "rightmost-tie", "all-for-first", "first-for-all", "broken-chain"}
TIE_BUGS |= {"round-stops-at-maximum", "round-passes-minimum", "float-threshold"}

# These bugs change the score of a pair.
SCORE_BUGS = {*ROUNDING_BUGS, "overflow", "yates", "float-ties", "size-bias"}
SCORE_BUGS |= {"kerber-ignored", "kerber-numerator"}

Counts = tuple[int, ...]
Interval = tuple[Any, Any, Counts]  # low, high, counts


class Simulation(NamedTuple):
    cuts: list[Any]
    has_near_tie: bool  # a tie, or a score at the threshold, which rounding can decide


def simulate_bug(
    bug: str | None, values: list[Any], labels: list[int], options: Options
) -> Simulation:
    """Run a ChiMerge that is correct except for `bug`, or fully correct if `bug` is None."""
    if isinstance(options.get("cuts"), list):
        return Simulation(options["cuts"], has_near_tie=False)
    values = [None if value in options.get("missing_values", ()) else value for value in values]
    intervals = build_initial_intervals(bug, values, labels, options)
    if "monotonic" in options and bug != "monotonic-ignored":
        intervals = pool_adjacent_violators(bug, intervals, options["monotonic"])
    has_near_tie = merge_intervals(bug, intervals, options)
    return Simulation(compute_output_cuts(bug, intervals, options), has_near_tie)


def compute_output_cuts(bug: str | None, intervals: list[Interval], options: Options) -> list[Any]:
    pairs = list(zip(intervals, intervals[1:]))
    if options.get("cuts") == "midpoint" and bug != "midpoint-ignored":
        return [float((Fraction(str(a[1])) + Fraction(str(b[0]))) / 2) for a, b in pairs]
    if bug == "cut-below":
        return [left[1] for left, _ in pairs]
    return [right[1] if bug == "cut-at-top" else right[0] for _, right in pairs]


def build_initial_intervals(
    bug: Any, values: list[Any], labels: list[int], options: Options
) -> list[Interval]:
    weights = bug != "weights-ignored" and options.get("weights")
    convert_value: Any = {"truncated": int, "sign-dropped": abs}.get(bug, lambda value: value)
    row_counts: Counter[Any] = Counter()
    for value, label, weight in zip(values, labels, weights or [1] * len(values)):
        if value is not None or bug == "missing-as-zero":
            row_counts[convert_value(value or 0), label] += weight
    key: Any = str if bug == "text-order" else None
    order = sorted({value for value, _ in row_counts}, key=key)
    classes = sorted(set(labels))[: 3 if bug == "three-classes" else None]
    return [(value, value, tuple(row_counts[value, label] for label in classes)) for value in order]


def merge_pair(intervals: list[Interval], i: int) -> None:
    (low, _, left), (_, high, right) = intervals[i : i + 2]
    intervals[i : i + 2] = [(low, high, tuple(a + b for a, b in zip(left, right)))]


def pool_adjacent_violators(
    bug: str | None, intervals: list[Interval], direction: str
) -> list[Interval]:
    if direction == "auto":
        means, below = [Fraction(0), Fraction(0)], 0
        totals = [sum(counts[j] for *_, counts in intervals) for j in (0, 1)]
        for value, _, counts in intervals:
            rank = value if bug == "auto-by-mean" else below + Fraction(sum(counts), 2)
            means = [mean + Fraction(rank) * n / t for mean, n, t in zip(means, counts, totals)]
            below += sum(counts)
        direction = "falling" if means[1] < means[0] else "rising"
    i = 0
    while i < len(intervals) - 1:
        left, right = (Fraction(b, a + b) for *_, (a, b) in intervals[i : i + 2])
        step = right - left if direction == "rising" else left - right
        if step > 0 or (step == 0 and bug == "monotonic-not-strict"):
            i += 1
        else:
            merge_pair(intervals, i)
            i = max(i - 1, 0)
    return intervals


def merge_intervals(bug: Any, intervals: list[Interval], options: Options) -> bool:
    """Merge `intervals` in place.  Return True if any round had a near tie."""
    threshold, min_row_count, max_intervals, min_intervals = resolve_limits(bug, intervals, options)
    policy = {"all-for-first": "all", "first-for-all": "first"}.get(bug, options["policy"])
    has_both_limits = threshold >= 0 and "max_intervals" in options
    statistic = options.get("statistic", "pearson")
    score_bug = bug if bug in SCORE_BUGS else None  # the other bugs share one set of cached scores
    has_near_tie = False
    while len(intervals) > min_intervals:
        interval_count = len(intervals)
        pairs = [(left[2], right[2]) for left, right in zip(intervals, intervals[1:])]
        keys = [compute_sort_key(score_bug, left, right, statistic) for left, right in pairs]
        undersized = []
        if min_row_count:
            undersized = [i for i, pair in enumerate(pairs) if min(map(sum, pair)) < min_row_count]
        candidates = undersized if undersized and bug != "any-pair-competes" else range(len(pairs))
        lowest_key = min(map(keys.__getitem__, candidates))
        approximate, lowest = lowest_key
        if not has_near_tie:
            has_near_tie = is_near_tie(approximate, [float(threshold), *(key[0] for key in keys)])
        is_within_threshold = (
            lowest < threshold if bug == "strict-threshold" else lowest <= threshold
        )
        if bug == "first-limit-stops" and has_both_limits:
            should_merge = is_within_threshold and interval_count > max_intervals
        else:
            should_merge = is_within_threshold or interval_count > max_intervals
        if not undersized and not should_merge:
            break
        if bug == "threshold-forgotten" and not is_within_threshold and not undersized:
            threshold = -1
        highest_key = (approximate + 1e-9, math.inf) if bug == "epsilon-ties" else lowest_key
        tied = [i for i in candidates if keys[i] <= highest_key]
        if bug == "rightmost-tie" and policy == "first":
            tied.reverse()
        if bug == "broken-chain":
            for i in list(tied):
                if i - 1 in tied:
                    tied.remove(i)
        remaining_merges = interval_count - min_intervals
        if bug == "round-passes-minimum":
            remaining_merges = interval_count
        if bug == "round-stops-at-maximum" and interval_count > max_intervals:
            remaining_merges = interval_count - max_intervals
        for i in sorted(tied[: 1 if policy == "first" else remaining_merges], reverse=True):
            merge_pair(intervals, i)
    return has_near_tie


def is_near_tie(lowest: Any, numbers: list[Any]) -> bool:
    """Return True if two of `numbers` equal `lowest` up to rounding error.  0 is always exact."""
    return lowest > 0 and sum(math.isclose(number, lowest) for number in numbers) > 1


def resolve_limits(bug: Any, intervals: list[Interval], options: Options) -> tuple[Any, ...]:
    """Return (threshold, minimum row count, max_intervals, min_intervals) under `bug`."""
    threshold: Any = Fraction(str(options.get("threshold", -1)))
    if "alpha" in options:
        df = {"df-always-1": 1, "df-always-2": 2}.get(bug, len(intervals[0][2]) - 1)
        alpha = 1 - options["alpha"] if bug == "alpha-reversed" else options["alpha"]
        threshold = critical_value(alpha, df)
    if bug == "float-threshold":
        threshold = float(threshold)
    min_row_count = (
        0 if bug == "min-samples-ignored" else Fraction(str(options.get("min_samples", 0)))
    )
    if min_row_count < 1:
        min_row_count *= sum(sum(counts) for *_, counts in intervals)
        min_row_count = math.floor(min_row_count) if bug == "share-rounded-down" else min_row_count
    max_intervals = options.get("max_intervals", math.inf) - (bug == "one-merge-too-many")
    min_intervals = 1 if bug == "min-intervals-ignored" else options.get("min_intervals", 1)
    return threshold, min_row_count, max_intervals, min_intervals


@lru_cache(maxsize=2**17)
def compute_sort_key(bug: Any, left: Counts, right: Counts, statistic: Any) -> tuple[float, Any]:
    """Return (the score as a float, the score).  That sorts like the score, but much faster."""
    score = compute_score(bug, left, right, statistic)
    return float(score), score


def compute_score(bug: Any, left: Counts, right: Counts, statistic: Any) -> Any:
    if not any(left) or not any(right):  # an interval is empty if the bug dropped its rows
        return 0
    if bug in ROUNDING_BUGS:
        return round(chi_square(left, right, statistic), ROUNDING_BUGS[bug])
    if bug == "overflow":
        exact = Fraction(chi_square(left, right, statistic))
        numerator, denominator = ((n + 2**63) % 2**64 - 2**63 for n in exact.as_integer_ratio())
        return Fraction(numerator, denominator or 1)
    if bug == "yates" or (bug == "kerber-numerator" and statistic == "kerber"):
        total, half = Fraction(0), Fraction(1, 2)
        for row in left, right:
            for observed, a, b in zip(row, left, right):
                e = Fraction(sum(row) * (a + b), sum(left) + sum(right))
                if bug == "yates":
                    total += max(abs(observed - e) - half, Fraction(0)) ** 2 / e if e else 0
                else:
                    total += (observed - max(e, half)) ** 2 / max(e, half)
        return total
    substitutes: Any = {
        ("float-ties", "pearson"): "float-rows",
        ("size-bias", "pearson"): "float-weighted",
        ("kerber-ignored", "kerber"): "pearson",
    }
    return chi_square(left, right, substitutes.get((bug, statistic), statistic))
