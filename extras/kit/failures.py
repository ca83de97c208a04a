"""Find the failing responses, and audit them under the statistic that fits the program best."""

from __future__ import annotations

from typing import NamedTuple

from kit import audit
from kit.case import (
    Case,
    build_case,
    build_request,
    count_classes,
    count_distinct_values,
    get_assumed_statistic,
    get_distinct_values,
    get_effective_options,
    override_statistic,
)
from kit.confirmation import MIN_MATCH_COUNT, select_held_out_cases
from kit.cut_format import CutFormat
from kit.diagnosis import Hypothesis
from kit.findings import (
    CLEAR_SCORE_GAP,
    DEFECTS,
    FATAL,
    INCOMPLETE,
    INITIALIZATION,
    TIE,
    Finding,
    Findings,
    compute_severity,
)
from kit.program import BudgetedRunner, ProgramTimeout, Response, Runner

COMMON_CLASS_COUNT = 3  # iris has 3 classes, and some programs hard-code that
# A program can take a second per run just for its imports.
AUDIT_SECONDS, SUBSAMPLE_SECONDS = 60, 10
MAX_FATAL_CASES = 10  # to search for a wrong merge with a clear score gap
SUBSAMPLE_VALUES = 25  # for a column on which the program is too slow to audit

# The statistics that differ by more than rounding.
AUDITED_STATISTICS = ["pearson", "kerber", "kantardzic", "smoothed", "float-weighted"]


class Evidence(NamedTuple):
    """A failing response, and the audit's findings on it."""

    response: Response
    findings: Findings
    is_verified: bool = False  # every merge that leads to the response was verified

    def is_explained_by_ties(self) -> bool:
        return self.is_verified and self.findings.keys() == {TIE}

    def get_score_gap(self) -> float:
        return max((finding.score_gap for finding in self.findings.values()), default=0)


class AuditResult(NamedTuple):
    """The failures under one statistic, and the findings for those that were audited."""

    failures: list[Response]
    evidence: list[Evidence]
    variant: str | None = None  # the statistic, if it differs from the expected one

    def get_kinds(self) -> set[str]:
        return collect_kinds(self.evidence)

    def find_highest_severity(self) -> Evidence:
        """Return the most severe evidence, preferring a wrong merge with a larger score gap."""
        return max(self.evidence, key=lambda e: (compute_severity(e.findings), e.get_score_gap()))


def collect_kinds(evidence: list[Evidence]) -> set[str]:
    return {kind for item in evidence for kind in item.findings}


def find_failures(responses: list[Response], cut_format: CutFormat) -> list[Response]:
    """Return the failing responses, with small cases of few classes first."""

    def is_failure(response: Response) -> bool:
        case, cuts = response.case, response.cuts
        return cuts is None or cut_format.normalize_cuts(case, cuts) != case["expected"]["cuts"]

    def get_sort_key(response: Response) -> tuple[int, int, int]:
        case = response.case
        class_count = max(count_classes(case), COMMON_CLASS_COUNT)
        return class_count, count_distinct_values(case), len(case["values"])

    return sorted(filter(is_failure, responses), key=get_sort_key)


def audit_with_best_statistic(
    responses: list[Response], cut_format: CutFormat, runner: Runner, suggested: list[str]
) -> AuditResult:
    """Audit under the statistic that gives the least severe findings.

    Start from a `suggested` statistic, and try the others before reporting a defect.
    """
    others = set(AUDITED_STATISTICS) - {get_assumed_statistic(case) for case, _ in responses}
    preferred = next((statistic for statistic in suggested if statistic in others), None)
    best = audit_with_statistic(preferred, responses, cut_format, runner)
    if not best.get_kinds() & DEFECTS:
        return best
    (case, output), findings, _ = best.find_highest_severity()
    for statistic in AUDITED_STATISTICS:
        # Re-audit the case with the defect first, which takes few new runs.
        response = Response(override_statistic(case, statistic), output)
        evidence = audit_failures([response], cut_format, runner)
        if compute_severity(collect_kinds(evidence)) >= compute_severity(findings):
            continue
        candidate = audit_with_statistic(statistic, responses, cut_format, runner)
        kinds = candidate.get_kinds()
        is_better = (
            compute_severity(kinds) < compute_severity(best.get_kinds()) and not kinds & FATAL
        )
        if is_better and is_statistic_confirmed(statistic, responses, cut_format, runner):
            best = candidate
    return best


def is_statistic_confirmed(
    statistic: str, responses: list[Response], cut_format: CutFormat, runner: Runner
) -> bool:
    """Return True if the program merges by `statistic` on new cases in which that matters.

    Those cases are audited, not just compared, since the program may also stop or break ties
    differently.
    """
    cases = [case for case, _ in responses if audit.can_audit(case)]
    templates = [case for case in cases if "statistic" not in case["options"]]
    hypothesis, baseline = Hypothesis(None, statistic), get_assumed_statistic(cases[0])
    budgeted_runner = BudgetedRunner(runner, AUDIT_SECONDS)
    held_out = []
    for request, prediction in select_held_out_cases(hypothesis, baseline, templates):
        if (cuts := budgeted_runner.request_cuts(request)) is not None:
            case = Case(
                values=request["values"],
                labels=request["labels"],
                options=request["options"],
                statistic=statistic,
                expected={"cuts": prediction.cuts},
            )
            held_out.append(Response(case, cuts))
    evidence = audit_failures(find_failures(held_out, cut_format), cut_format, runner)
    return len(held_out) >= MIN_MATCH_COUNT and not collect_kinds(evidence) & FATAL


def audit_with_statistic(
    statistic: str | None, responses: list[Response], cut_format: CutFormat, runner: Runner
) -> AuditResult:
    """Audit the failures under `statistic`, or under the expected statistic if it is None."""
    if statistic:
        responses = [Response(override_statistic(c, statistic), output) for c, output in responses]
    failures = find_failures(responses, cut_format)
    return AuditResult(failures, audit_failures(failures, cut_format, runner), variant=statistic)


def audit_failures(
    failures: list[Response], cut_format: CutFormat, runner: Runner
) -> list[Evidence]:
    """Audit the failures in increasing size, until one has a fatal finding.

    A wrong merge with a small score gap suggests rounding, so a few more cases are tried.
    """
    auditable = [failure for failure in failures if audit.can_audit(failure.case)]
    evidence = []
    fatal_count = 0
    budgeted_runner = BudgetedRunner(runner, AUDIT_SECONDS)
    for failure in sorted(auditable, key=lambda failure: failure.cuts is None):
        if isinstance(failure.output, ProgramTimeout):
            findings = {INCOMPLETE: Finding(INCOMPLETE, "The program timed out on this case.")}
            is_verified = False
        else:
            findings, is_verified = audit.audit_case(*failure, cut_format, budgeted_runner)
        evidence.append(Evidence(failure, findings, is_verified))
        fatal_count += bool(findings.keys() & FATAL)
        is_clear = INITIALIZATION in findings or evidence[-1].get_score_gap() >= CLEAR_SCORE_GAP
        if is_clear or fatal_count == MAX_FATAL_CASES or budgeted_runner.is_exhausted():
            break
    return evidence if fatal_count else evidence + audit_subsamples(evidence, cut_format, runner)


def audit_subsamples(
    evidence: list[Evidence], cut_format: CutFormat, runner: Runner
) -> list[Evidence]:
    """Search for a defect in a subsample of each column that was too long to audit completely."""
    too_long = [
        case
        for (case, _), findings, _ in evidence
        if INCOMPLETE in findings and count_distinct_values(case) > audit.MAX_STEPWISE_VALUES
    ]
    budgeted_runner = BudgetedRunner(runner, SUBSAMPLE_SECONDS)
    for case in map(subsample_case, too_long):
        if (cuts := budgeted_runner.request_cuts(build_request(case))) is not None:
            findings, _ = audit.audit_case(case, cuts, cut_format, budgeted_runner)
            if findings.keys() - {TIE, INCOMPLETE}:
                return [Evidence(Response(case, cuts), findings)]
    return []


def subsample_case(case: Case) -> Case:
    """Return `case` restricted to a few adjacent values from the middle of its column."""
    distinct = get_distinct_values(case)
    selected = set(distinct[len(distinct) // 2 :][:SUBSAMPLE_VALUES])
    rows = [(v, label) for v, label in zip(case["values"], case["labels"]) if v in selected]
    column = f"{case.get('column', 'values')} from {min(selected)} to {max(selected)}"
    part = build_case(column, rows, {"policy": case["options"]["policy"], "max_intervals": 2})
    return override_statistic(part, get_effective_options(case)["statistic"])
