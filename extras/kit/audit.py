"""Find the first wrong merge of any program that supports max_intervals.

The program is run for n intervals, then n - 1, and so on.  Each step is checked from the program's
own preceding partition: the removed cut must have had the lowest exact score.  So a different
tie-break is not a defect, and does not mask a later one.  An AuditRecord holds which steps passed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

from kit import findings
from kit.case import Case, Options, build_request, fit_case
from kit.column import Column
from kit.cut_format import (
    CutFormat,
    Partition,
    compute_candidate_cuts,
    is_close,
    parse_partition,
    resolve_float32_aliases,
)
from kit.findings import Finding, Findings
from kit.program import BudgetedRunner, ProgramError
from kit.record import AuditRecord

MAX_STEPWISE_VALUES = 60  # a case with more distinct values is audited by bisection
MAX_BISECTION_ATTEMPTS = 4  # interval counts to try near the midpoint if the program crashes

# The options that the audit supports.  It forwards the first set, and checks the second itself.
FORWARDED_OPTIONS = {"policy", "statistic", "cuts", "weights", "missing_values", "min_intervals"}
LIMIT_OPTIONS = {"max_intervals", "alpha", "threshold"}


class CaseAudit(NamedTuple):
    """The findings on one case."""

    findings: Findings
    is_verified: bool  # every merge that leads to the program's response was verified


def can_audit(case: Case) -> bool:
    options = case["options"]
    has_fixed_cuts = isinstance(options.get("cuts"), list)
    return options.keys() <= FORWARDED_OPTIONS | LIMIT_OPTIONS and not has_fixed_cuts


def audit_case(
    case: Case,
    response: list[float] | ProgramError,
    cut_format: CutFormat,
    budgeted_runner: BudgetedRunner,
) -> CaseAudit:
    """Audit the merge sequence on `case`, given the program's `response` to the case itself."""
    forwarded_options = {
        name: value for name, value in case["options"].items() if name in FORWARDED_OPTIONS
    }
    column = Column({**case, "options": forwarded_options})

    @cache
    def request_cuts(interval_count: int) -> list[float] | None:
        options = {**forwarded_options, "max_intervals": interval_count}
        if options == case["options"]:
            return None if isinstance(response, ProgramError) else response
        return budgeted_runner.request_cuts(build_request(case, options))

    # With max_intervals above the row count, nothing should merge.  Some programs crash on that.
    unconstrained_count = len(case["values"]) + 1
    if request_cuts(unconstrained_count) is None:
        unconstrained_count = len(column.values)

    merge_audit = MergeAudit(case["options"], column, cut_format, request_cuts)
    merge_audit.check_initial_partition(unconstrained_count)
    final = None
    if not isinstance(response, ProgramError):
        final = merge_audit.parse_cuts(response, findings.format_limits(case["options"]))
    reached = merge_audit.audit_merge_sequence(unconstrained_count, final)
    if isinstance(response, ProgramError):
        if not merge_audit.has_diverged:
            merge_audit.record_finding(findings.build_no_response_finding(merge_audit.record))
        return CaseAudit(merge_audit.findings, is_verified=False)
    if final is not None and not merge_audit.has_diverged:
        merge_audit.audit_final_partition(reached, final)
        if finding := find_stopping_error(case, column, merge_audit.visited, final):
            merge_audit.record_finding(finding)
    if merge_audit.has_diverged:
        return CaseAudit(merge_audit.findings, is_verified=False)

    final_count = len(cut_format.strip_edges(response)) + 1
    unverified = merge_audit.record.list_unverified_merges(final_count)
    if unverified and (reasons := merge_audit.record.list_unusable_runs(final_count)):
        merge_audit.record_finding(findings.build_unverified_finding(unverified, reasons))
    return CaseAudit(merge_audit.findings, is_verified=final is not None and not unverified)


def find_stopping_error(
    case: Case, column: Column, visited: list[Partition], final: Partition
) -> Finding | None:
    """Return a finding unless `final` is the partition at which the case's limits stop merging."""
    options = case["options"]
    threshold = fit_case(case).threshold
    min_intervals = options.get("min_intervals", 1)
    max_intervals = options.get("max_intervals", math.inf)
    run = findings.format_limits(options)

    def should_stop(partition: Partition) -> bool:
        if len(partition) < min_intervals:
            return True
        is_within_threshold = (
            threshold is not None and column.compute_lowest_score(partition) <= threshold
        )
        return not is_within_threshold and len(partition) < max_intervals

    for partition in visited:
        if len(partition) > len(final) and should_stop(partition):
            return findings.build_stopping_finding(
                column, partition, "continued from", run, threshold
            )
    if should_stop(final) and len(final) + 1 >= min(min_intervals, len(column.values)):
        return None
    if column.compute_lowest_score(final) == threshold and len(final) < max_intervals:
        return findings.build_threshold_finding(final, run, threshold)
    return findings.build_stopping_finding(column, final, "stopped at", run, threshold)


class MergeAudit:
    """Checks each step of a program's merge sequence, starting from the unmerged partition."""

    def __init__(
        self,
        options: Options,
        column: Column,
        cut_format: CutFormat,
        request_cuts: Callable[[int], list[float] | None],
    ) -> None:
        self.options, self.column = options, column
        self.cut_format, self.request_cuts = cut_format, request_cuts
        self.position = options.get("cuts", cut_format.position)
        self.candidate_cuts = compute_candidate_cuts(column.values, self.position)
        self.findings: Findings = {}
        self.record = AuditRecord(len(column.values))
        self.visited: list[Partition] = []
        # Numbers that the program returned for another cut than the one that they equal.
        self.misplaced_cuts: set[float] = set()
        # For each partition, the limit options of a run that returned it.
        self.run_by_partition: dict[Partition, str] = {}
        self.has_diverged = False  # True once later steps are no longer informative
        self.has_stopping_error = False  # True once a requested interval count was missed

    def record_finding(self, finding: Finding) -> None:
        self.findings.setdefault(finding.kind, finding)

    def audit_merge_sequence(self, unconstrained_count: int, final: Partition | None) -> Partition:
        """Request decreasing interval counts, and return the last partition that was checked."""
        interval_count, partition = unconstrained_count, self.column.initial_partition
        self.visited.append(partition)
        self.check_interval_per_row(unconstrained_count)
        for target in self.list_interval_counts(final):
            if self.has_diverged:
                break
            after = self.request_partition(target) if target <= len(partition) + 1 else None
            if after is not None:
                self.check_transition(interval_count, partition, target, after)
                interval_count, partition = target, after
        return partition

    def audit_final_partition(self, reached: Partition, final: Partition) -> None:
        """Check the transition to `final` if the audited sequence did not include it."""
        if len(final) < len(reached):  # the last runs were unusable
            self.check_transition(len(reached) + 1, reached, len(final) + 1, final)
        elif final not in self.visited:  # the limit options changed the merge sequence
            self.record.verified_counts.clear()
            self.check_transition(
                len(self.column.values), self.column.initial_partition, len(final) + 1, final
            )

    def list_interval_counts(self, final: Partition | None) -> Iterable[int]:
        """Return the max_intervals values to request, decreasing to the size of `final`."""
        options, value_count = self.options, len(self.column.values)
        min_intervals = min(
            options.get("max_intervals", value_count), 2 if final is None else len(final) + 1
        )
        min_intervals = max(min_intervals, options.get("min_intervals", 1))
        if value_count <= MAX_STEPWISE_VALUES:
            return range(value_count, min_intervals - 1, -1)
        return sorted({value_count, options.get("max_intervals") or min_intervals}, reverse=True)

    def get_inner_cuts(self, cuts: list[float]) -> list[float]:
        """Return `cuts` without their outer edges, and with float32 aliases resolved."""
        return resolve_float32_aliases(self.cut_format.strip_edges(cuts), self.candidate_cuts)

    def parse_cuts(self, cuts: list[float], run: str) -> Partition | None:
        """Return the partition for the `cuts` of `run`, recording any cut position error."""
        cuts = self.get_inner_cuts(cuts)
        partition = parse_partition(cuts, self.candidate_cuts)
        if partition is None or not self.misplaced_cuts.isdisjoint(cuts):
            self.record_finding(findings.build_cut_position_finding(run, cuts, self.position))
            return None
        self.run_by_partition[partition] = run
        # A "lower" cut, or one at an explicitly requested position, must be exact.
        if self.position == "lower" or "cuts" in self.options:
            for cut, start in zip(cuts, partition):
                if cut != (expected := self.candidate_cuts[start - 1]):
                    self.record_finding(findings.build_inexact_cut_finding(run, cut, expected))
        return partition

    def request_partition(self, interval_count: int) -> Partition | None:
        cuts = self.request_cuts(interval_count)
        run = f"max_intervals={interval_count}"
        partition = None if cuts is None else self.parse_cuts(cuts, run)
        if cuts is None:
            self.record.unanswered_counts.add(interval_count)
        elif partition is None:
            self.record.unparsed_counts.add(interval_count)
        elif len(partition) + 1 > interval_count:
            self.has_stopping_error = True
            self.record_finding(findings.build_early_stop_finding(interval_count, partition))
        return partition

    def check_initial_partition(self, unconstrained_count: int) -> None:
        """Check that a non-binding max_intervals gives one interval per distinct value."""
        cuts = self.request_cuts(unconstrained_count)
        if cuts is None:
            return
        inner_cuts = self.get_inner_cuts(cuts)
        run = f"max_intervals={unconstrained_count}"
        self.parse_cuts(cuts, run)  # records any cut position error
        if len(inner_cuts) == len(self.candidate_cuts) and inner_cuts == sorted(inner_cuts):
            # Nothing merged, even if the cuts are rounded.  But a cut of 1.26 that is returned as
            # 1.3 must not be taken for the cut at 1.3.
            self.misplaced_cuts = {
                cut
                for cut, expected in zip(inner_cuts, self.candidate_cuts)
                if not is_close(expected, cut)
            }
        else:
            self.has_diverged = True
            self.record_finding(
                findings.build_initialization_finding(run, inner_cuts, self.candidate_cuts)
            )

    def check_interval_per_row(self, unconstrained_count: int) -> None:
        """Detect a program that starts with one interval per row, but deduplicates its cuts."""
        sufficient_count = len(self.column.values) + 1
        if self.has_diverged or sufficient_count >= unconstrained_count:
            return
        if self.request_partition(sufficient_count) not in (None, self.column.initial_partition):
            self.has_diverged = True
            self.record_finding(
                findings.build_interval_per_row_finding(sufficient_count, unconstrained_count)
            )

    def check_transition(
        self, interval_count: int, before: Partition, target: int, after: Partition
    ) -> None:
        """Check the merges between the partitions for two values of max_intervals."""
        if before == after or self.has_diverged:
            return
        if len(before) + 1 <= target:
            self.has_stopping_error = True
            self.record_finding(findings.build_late_stop_finding(target, before, after))
        # A round can end below the requested count, so larger counts reveal nothing more.  But a
        # program that stops one merge late reaches each partition at a count that is one higher.
        stop_offset = 1 if self.has_stopping_error else 0
        interval_count = min(interval_count, len(before) + 1 + stop_offset)
        if not set(after) <= set(before):
            self.record.verified_counts.clear()  # the verified merges did not lead to `after`
            self.record_finding(findings.build_reappearing_cut_finding(target))
        elif interval_count - target <= 1 or len(before) - len(after) == 1:
            self.check_round(before, after)
        else:
            self.check_range(interval_count, before, target, after)
        self.visited.append(after)

    def check_round(self, before: Partition, after: Partition) -> None:
        """Check that the cuts removed in one step had the lowest score."""
        run = self.run_by_partition[after]
        scores = self.column.compute_scores(before)
        lowest = min(scores.values())
        tied = [cut for cut in before if scores[cut] == lowest]
        removed = sorted(set(before) - set(after))
        wrong = [cut for cut in removed if scores[cut] != lowest]
        policy = self.options["policy"]
        expected = tied[:1] if policy == "first" else tied
        if not wrong:
            self.record.verified_counts.update(range(len(after) + 2, len(before) + 2))
        if wrong and self.is_one_round(before, after):
            self.has_diverged = True
            self.record_finding(
                findings.build_wrong_merge_finding(
                    run, self.column, before, wrong[0], tied[0], self.record
                )
            )
        elif wrong:
            self.has_stopping_error = True
            self.record_finding(
                findings.build_multiple_merge_finding(
                    run, self.column, before, after, wrong[0], tied[0]
                )
            )
        elif removed != expected:
            actual_cuts, expected_cuts = (
                [self.candidate_cuts[cut - 1] for cut in cuts] for cuts in (removed, expected)
            )
            self.record_finding(
                findings.build_tie_finding(
                    run, self.column, before, policy, actual_cuts, expected_cuts
                )
            )

    def is_one_round(self, before: Partition, after: Partition) -> bool:
        """Return True if the transition was a single round, so that its pairs are all known."""
        if len(before) - len(after) == 1:
            return True
        may_span_rounds = self.has_stopping_error or self.column.is_reachable(before, after)
        return self.options["policy"] == "all" and not may_span_rounds

    def check_range(
        self, interval_count: int, before: Partition, target: int, after: Partition
    ) -> None:
        """Bisect a transition of several rounds, unless correct merges reproduce it.

        Only the single rounds that the bisection reaches are verified.
        """
        if self.column.is_reachable(before, after):
            return
        center = (interval_count + target) // 2
        counts = sorted(range(target + 1, interval_count), key=lambda k: abs(k - center))
        for middle in counts[:MAX_BISECTION_ATTEMPTS]:
            if (between := self.request_partition(middle)) is not None:
                self.check_transition(interval_count, before, middle, between)
                self.check_transition(middle, between, target, after)
                return
