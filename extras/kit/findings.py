"""The kinds of audit finding, and the message for each."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from kit.column import Column
from kit.cut_format import CUT_POSITIONS, Partition
from kit.record import AuditRecord, format_spans

# The kinds of finding, which are also their headings in the report, in decreasing severity.
WRONG_MERGE = "First wrong merge"
LATER_WRONG_MERGE = "Wrong merge"  # an earlier merge was not verified, so it may not be the first
INITIALIZATION = "Initialization or post-processing error"
STOPPING = "Stopping error"
COUNTING_OR_STOPPING = "Counting or stopping error"
CUT_POSITION = "Cut position error"
INCOMPLETE = "Audit incomplete"
AT_THRESHOLD = "Score equal to the threshold"
TIE = "Tie"
KINDS = [
    WRONG_MERGE,
    LATER_WRONG_MERGE,
    INITIALIZATION,
    STOPPING,
    COUNTING_OR_STOPPING,
    CUT_POSITION,
    INCOMPLETE,
    AT_THRESHOLD,
    TIE,
]
FATAL = {WRONG_MERGE, LATER_WRONG_MERGE, INITIALIZATION}  # these end the audit of a case
DEFECTS = FATAL | {STOPPING, COUNTING_OR_STOPPING}

# A wrong merge with a smaller score difference than this looks like a rounding error.
CLEAR_SCORE_GAP = 0.1


class Finding(NamedTuple):
    """One result of the audit."""

    kind: str
    message: str
    score_gap: float = 0  # for a wrong merge: its score minus the lowest score


Findings = dict[str, Finding]  # the first finding of each kind


def compute_severity(kinds: Iterable[str]) -> int:
    return max((len(KINDS) - KINDS.index(kind) for kind in kinds), default=0)


# --- Initialization ---

INTERVAL_PER_VALUE_HINT = (
    "Start with one interval per distinct value, not one per row or missing value."
)


def build_initialization_finding(
    run: str, cuts: list[float], candidate_cuts: list[float]
) -> Finding:
    if cuts != sorted(cuts):
        hint = "Check the sorting: values must be in numeric order, not text order or row order."
    elif len(cuts) > len(candidate_cuts):
        hint = INTERVAL_PER_VALUE_HINT
    else:
        hint = (
            "Check how values are parsed, rounded and counted, any built-in limit, threshold or "
            "pre-binning, and any post-processing that merges adjacent intervals."
        )
    return Finding(
        INITIALIZATION,
        f"With {run}, nothing should merge.\n"
        f"  Actual cuts:   {format_numbers(cuts)}\n"
        f"  Expected cuts: {format_numbers(candidate_cuts)}\n{hint}",
    )


def build_interval_per_row_finding(sufficient_count: int, unconstrained_count: int) -> Finding:
    return Finding(
        INITIALIZATION,
        f"On {sufficient_count - 1} distinct values, the program merges with "
        f"max_intervals={sufficient_count}, but not with max_intervals={unconstrained_count}.\n"
        f"{INTERVAL_PER_VALUE_HINT}",
    )


# --- Merges ---


def build_wrong_merge_finding(
    run: str,
    column: Column,
    before: Partition,
    actual_cut: int,
    expected_cut: int,
    record: AuditRecord,
) -> Finding:
    scores = column.compute_scores(before)
    number = get_merge_number(column, before)
    lines = [
        f"number {number}, from {len(before) + 1} intervals.  Counts are in class order.",
        f"  Actual merge:   {format_pair(column, before, actual_cut)}",
        f"  Expected merge: {format_pair(column, before, expected_cut)}",
        f"  Observed with {run}.",
    ]
    if (gap := float(scores[actual_cut] - scores[expected_cut])) < 0.0001:
        lines.append(f"  The scores differ by {gap:.1e}: they are close, but do not tie.")
    if unverified := record.list_unverified_merges(len(before) + 1):
        lines.append(
            f"  It may not be the first.  Merges not verified: {format_spans(unverified)}."
        )
    counting = "the counting" if number == 1 else "the counting, and how a merge adds counts"
    scoring = "the formula" if number == 1 else "the formula, and the rescoring after a merge"
    lines += [
        "Print the program's counts and scores for both pairs.",
        f"If the counts differ from these, check {counting}.",
        f"If the scores differ, check {scoring}.",
        "If both match, check how the lowest pair is selected.",
    ]
    return Finding(LATER_WRONG_MERGE if unverified else WRONG_MERGE, "\n".join(lines), gap)


def build_multiple_merge_finding(
    run: str,
    column: Column,
    before: Partition,
    after: Partition,
    actual_cut: int,
    expected_cut: int,
) -> Finding:
    return Finding(
        COUNTING_OR_STOPPING,
        f"With {run}, the program went from {len(before) + 1} to "
        f"{len(after) + 1} intervals, and removed a cut that did not score lowest.\n"
        "Either it stops too late, or its counts or scores differ from these, so that it treats "
        "the two pairs as tied:\n"
        f"  {format_pair(column, before, expected_cut)}\n"
        f"  {format_pair(column, before, actual_cut)}",
    )


def build_tie_finding(
    run: str,
    column: Column,
    before: Partition,
    policy: str,
    removed: list[float],
    expected: list[float],
) -> Finding:
    lowest = column.compute_lowest_score(before)
    tied_count = sum(score == lowest for score in column.compute_scores(before).values())
    return Finding(
        TIE,
        f"At merge {get_merge_number(column, before)}, {tied_count} pairs tie exactly, at "
        f"chi-square {float(lowest):.4f}.  With {run}, the program removed the cuts "
        f"{format_numbers(removed)}, and policy {policy} removes {format_numbers(expected)}.  "
        "This is not a wrong merge.",
    )


# --- Stopping ---


def build_early_stop_finding(interval_count: int, partition: Partition) -> Finding:
    return Finding(
        STOPPING,
        f"With max_intervals={interval_count}, the program kept {len(partition) + 1} intervals.",
    )


def build_late_stop_finding(interval_count: int, before: Partition, after: Partition) -> Finding:
    return Finding(
        STOPPING,
        f"With max_intervals={interval_count}, the program continued from {len(before) + 1} to "
        f"{len(after) + 1} intervals.  Merge only while there are more than max_intervals, and "
        "do not merge in post-processing.",
    )


def build_stopping_finding(
    column: Column, partition: Partition, action: str, run: str, threshold: Any
) -> Finding:
    """Describe the program's `action` at `partition`, in the `run` with the limits of a case."""
    message = (
        f"With {run}, the program {action} {len(partition) + 1} intervals, whose lowest "
        f"chi-square is {float(column.compute_lowest_score(partition)):.4f}."
    )
    if threshold is not None:
        message += f"  The threshold is {float(threshold):.4f}."
        message += "\nIf the program's score differs there, check the counting and the formula."
    return Finding(STOPPING, message)


def build_threshold_finding(partition: Partition, run: str, threshold: Any) -> Finding:
    return Finding(
        AT_THRESHOLD,
        f"With {run}, the program stopped at {len(partition) + 1} intervals, whose lowest "
        f"chi-square equals the threshold, {float(threshold):.4f}.  The cause can be rounding "
        "error, or < instead of <=.",
    )


# --- Cut position ---


def build_cut_position_finding(run: str, cuts: list[float], position: str) -> Finding:
    return Finding(
        CUT_POSITION,
        f"Expected increasing cuts, each {CUT_POSITIONS[position].description}.  "
        f"Actual cuts with {run}: {format_numbers(cuts)}.",
    )


def build_inexact_cut_finding(run: str, actual: float, expected: float) -> Finding:
    return Finding(
        CUT_POSITION,
        f"With {run}, expected the cut {expected!r}, got {actual!r}.  Use decimal arithmetic.",
    )


def build_reappearing_cut_finding(interval_count: int) -> Finding:
    return Finding(
        CUT_POSITION,
        f"With max_intervals={interval_count}, the program returns a cut that is absent with a "
        "larger max_intervals.  Check the bounds of a merged interval.",
    )


# --- Incomplete audits ---


def build_no_response_finding(record: AuditRecord) -> Finding:
    return Finding(
        INCOMPLETE,
        f"The program crashed on this case.  {len(record.verified_counts)} merges were verified.",
    )


def build_unverified_finding(unverified: list[int], reasons: list[str]) -> Finding:
    sentences = [f"Merges not verified: {format_spans(unverified)}.", *reasons]
    return Finding(INCOMPLETE, "  ".join(sentences))


# --- Formatting ---


def get_merge_number(column: Column, before: Partition) -> int:
    return len(column.values) - len(before)


def format_pair(column: Column, partition: Partition, cut: int) -> str:
    """Format the pair at `cut` as "1 to 3 [2, 0] and 4 [1, 1], chi-square 1.3333"."""
    start, _, end = column.get_pair_offsets(partition)[cut]
    sides = []
    for first, after_last in (start, cut), (cut, end):
        low, high = column.values[first], column.values[after_last - 1]
        span = f"{low}" if low == high else f"{low} to {high}"
        sides.append(f"{span} {list(column.get_counts(first, after_last))}")
    score = float(column.compute_pair_score(start, cut, end))
    return f"{sides[0]} and {sides[1]}, chi-square {score:.4f}"


def format_limits(options: Mapping[str, object]) -> str:
    """Format the limits among `options`, which identify a run: "max_intervals=3, alpha=0.05"."""
    names = ["max_intervals", "min_intervals", "alpha", "threshold"]
    return ", ".join(f"{name}={options[name]}" for name in names if name in options)


def format_numbers(numbers: list[Any], max_count: int = 20) -> str:
    return str(numbers) if len(numbers) <= max_count else f"{str(numbers[:max_count])[:-1]}, ...]"
