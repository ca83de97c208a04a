"""Analyze a program's responses, and return the results as a Report for report.py to format."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from kit.case import count_classes, count_distinct_values, get_assumed_statistic
from kit.confirmation import Diagnosis, is_contradicted, verify_hypothesis
from kit.cut_format import CutFormat, ProbeResponse, detect_cut_format, run_probes
from kit.diagnosis import (
    MAX_SIMULATED_VALUES,
    Hypothesis,
    Observation,
    find_matching_bugs,
    find_matching_variants,
)
from kit.failures import (
    AUDIT_SECONDS,
    COMMON_CLASS_COUNT,
    AuditResult,
    Evidence,
    audit_with_best_statistic,
    find_failures,
)
from kit.findings import CUT_POSITION, INITIALIZATION, TIE
from kit.program import BudgetedRunner, CachingRunner, Response, Runner

# These bugs change the values or their order, and so move cuts without any error in placing them.
VALUE_BUGS = {"text-order", "truncated", "sign-dropped", "missing-as-zero"}


class Report(NamedTuple):
    """Everything that the kit determined about a program with failing responses."""

    responses: list[Response]
    declared_format: CutFormat  # the format that --cuts declares
    detected_format: CutFormat | None  # None if the probes were inconclusive
    probe_responses: list[ProbeResponse]
    cut_format: CutFormat  # the detected format if it is lossless, and otherwise the declared one
    failures: list[Response]  # the responses that fail under `cut_format`
    has_wrong_cuts: bool  # False if every failure is a crash or a timeout
    variants: list[Diagnosis]  # each published variant that reproduces all cuts
    bugs: list[Diagnosis]
    supports_max_intervals: bool
    audit: AuditResult
    class_count_split: ClassCountSplit | None
    example: Evidence | None  # the failure to display


class ClassCountSplit(NamedTuple):
    """The class counts at which a program fails, and those at which it never does."""

    failing: list[int]
    passing: list[int]


def build_report(responses: list[Response], runner: Runner, position: str = "lower") -> Report:
    """Detect the cut format, diagnose and audit.  `runner` reruns the program."""
    cases, runner = [response.case for response in responses], CachingRunner(runner)
    probe_responses = run_probes(cases, BudgetedRunner(runner, AUDIT_SECONDS).request_cuts)
    declared_format, detected_format = CutFormat(position), detect_cut_format(probe_responses)
    cut_format = declared_format
    if detected_format and detected_format.is_lossless():
        cut_format = detected_format

    observations = normalize_responses(responses, cut_format)
    has_wrong_cuts = any(r.cuts is not None for r in find_failures(responses, declared_format))
    variants = diagnose_variants(observations, cut_format, runner) if has_wrong_cuts else []
    bugs = [] if variants else diagnose_bugs(observations, cut_format, runner)

    failures = find_failures(responses, cut_format)
    supports_max_intervals = any("max_intervals" in case["options"] for case in cases)
    audit = AuditResult(failures, evidence=[])
    if cut_format == detected_format and supports_max_intervals:
        statistics = [bug.hypothesis.statistic for bug in bugs]
        audit = audit_with_best_statistic(responses, cut_format, runner, statistics)
    variants = [
        variant
        for variant in variants
        if not is_contradicted(variant.hypothesis, runner.iter_runs(), cut_format)
    ]

    example = None
    if failures:
        example = drop_explained_findings(select_example(audit, failures[0]), bugs)

    return Report(
        responses=responses,
        declared_format=declared_format,
        detected_format=detected_format,
        probe_responses=probe_responses,
        cut_format=cut_format,
        failures=failures,
        has_wrong_cuts=has_wrong_cuts,
        variants=variants,
        bugs=bugs,
        supports_max_intervals=supports_max_intervals,
        audit=audit,
        class_count_split=find_class_count_split(responses, audit),
        example=example,
    )


def normalize_responses(responses: list[Response], cut_format: CutFormat) -> list[Observation]:
    """Return the responses that contain cuts, converted to the reference format."""
    observations = [
        Observation(response.case, cut_format.normalize_cuts(response.case, response.cuts))
        for response in responses
        if response.cuts is not None
    ]
    # Failures come first, because they eliminate candidates fastest.
    return sorted(observations, key=lambda observation: not observation.is_failure())


def diagnose_variants(
    observations: list[Observation], cut_format: CutFormat, runner: Runner
) -> list[Diagnosis]:
    """Return the published variants that match `observations`, and that held-out cases confirm."""
    variants = find_matching_variants(observations)
    confirmed = verify_hypotheses(variants, observations, cut_format, runner)
    if confirmed or any(map(Observation.is_failure, observations)):
        return confirmed
    # Only the cut format differs.  The expected statistic is no hypothesis, and needs no new cases.
    expected = Hypothesis(None, get_assumed_statistic(observations[0].case))
    return [Diagnosis(expected, 0, 0, confirmed_count=0, held_out_count=0)]


def diagnose_bugs(
    observations: list[Observation], cut_format: CutFormat, runner: Runner
) -> list[Diagnosis]:
    """Return the known bugs that match `observations` best, and that held-out cases confirm."""
    small = [o for o in observations if count_distinct_values(o.case) <= MAX_SIMULATED_VALUES]
    return verify_hypotheses(find_matching_bugs(small), small, cut_format, runner)


def verify_hypotheses(
    hypotheses: list[Hypothesis],
    observations: list[Observation],
    cut_format: CutFormat,
    runner: Runner,
) -> list[Diagnosis]:
    budgeted_runner = BudgetedRunner(runner, AUDIT_SECONDS)
    diagnoses = (
        verify_hypothesis(h, observations, cut_format, budgeted_runner) for h in hypotheses
    )
    return list(filter(None, diagnoses))


def find_class_count_split(responses: list[Response], audit: AuditResult) -> ClassCountSplit | None:
    """Return the split if failures, other than ties, are the norm at some class counts only."""
    ties = [item.response for item in audit.evidence if item.is_explained_by_ties()]
    failure_counts = Counter(count_classes(r.case) for r in audit.failures if r not in ties)
    case_counts = Counter(count_classes(response.case) for response in responses)
    passing = sorted(case_counts.keys() - failure_counts.keys())
    fails_mostly = 2 * sum(failure_counts.values()) > sum(
        map(case_counts.__getitem__, failure_counts)
    )
    # There are too few cases with many classes for their passing to be evidence.
    if fails_mostly and passing and passing[0] <= COMMON_CLASS_COUNT:
        return ClassCountSplit(sorted(failure_counts), passing)
    return None


def select_example(audit: AuditResult, smallest_failure: Response) -> Evidence:
    """Return the failure to display.  An unaudited failure takes precedence over a tie."""
    audited = [item.response for item in audit.evidence]
    unaudited = [failure for failure in audit.failures if failure not in audited]
    if unaudited and audit.get_kinds() <= {TIE}:
        return Evidence(unaudited[0], {})
    return audit.find_highest_severity() if audit.evidence else Evidence(smallest_failure, {})


def drop_explained_findings(example: Evidence, bugs: list[Diagnosis]) -> Evidence:
    """Remove a cut position finding that a sorting or initialization error explains."""
    findings = example.findings
    if INITIALIZATION in findings or any(bug.hypothesis.bug in VALUE_BUGS for bug in bugs):
        findings = {kind: finding for kind, finding in findings.items() if kind != CUT_POSITION}
    return example._replace(findings=findings)
