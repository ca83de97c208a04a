"""Format a Report as text.

The report must never make a false statement.  It states only what was observed, and marks the rest
as not audited.
"""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from kit.analysis import Report
from kit.case import Case, build_request, count_distinct_values, fit_case
from kit.cut_format import CutFormat, describe_cut_format
from kit.diagnosis import MAX_SIMULATED_VALUES
from kit.failures import AuditResult, Evidence
from kit.findings import COUNTING_OR_STOPPING, FATAL, KINDS
from kit.known_bugs import KNOWN_BUGS
from kit.program import ProgramTimeout, Response, truncate_middle

MAX_TRACED_VALUES = 50  # the trace of a larger case is omitted
MAX_ERROR_KINDS = 5
NUMBERS_PATTERN = re.compile(r"0x[0-9a-f]+|-?\d[-+\d.,e ]*")  # an address, a number or a list
NEAR_TIE_NOTE = "The others involve a near tie, which rounding error can decide."


def format_report(report: Report) -> str:
    """Return the text that follows the totals."""
    conclusions = [*format_variants(report), *format_bugs(report), *format_audit(report.audit)]
    if report.has_wrong_cuts and not conclusions:
        conclusions = ["No published variant or known bug was confirmed."]
    errors = [response for response in report.responses if response.cuts is None]
    lines = [*format_error_counts(errors), *format_cut_format(report)]
    lines += [*format_exact_arithmetic_count(report.failures), *conclusions]
    if split := report.class_count_split:
        failing, passing = (" or ".join(map(str, class_counts)) for class_counts in split)
        lines.append(
            f"Except for ties, the program fails only with {failing} classes, never with "
            f"{passing}.  Check for a hard-coded class count."
        )
    if report.example:
        lines += format_example(report.example, report.cut_format)
    lines += format_error_kinds(errors, report.example)
    return "\n".join(lines)


def format_error_counts(errors: list[Response]) -> Iterator[str]:
    """Yield the number of crashes and timeouts, if there are any."""
    if errors:
        timeout_count = sum(isinstance(error.output, ProgramTimeout) for error in errors)
        crash_count = len(errors) - timeout_count
        yield f"Of the failed cases, {crash_count} crashed and {timeout_count} timed out."


def format_exact_arithmetic_count(failures: list[Response]) -> Iterator[str]:
    """Yield how many of the wrong responses are on cases in which rounding can change the cuts."""
    cases = [failure.case for failure in failures if failure.cuts is not None]
    if count := sum(case.get("requires_exact_arithmetic", False) for case in cases):
        yield f"Cases with wrong cuts that require exact arithmetic: {count} of {len(cases)}."


def format_error_kinds(errors: list[Response], example: Evidence | None) -> Iterator[str]:
    """Yield one error of each kind with its case, except the kind that `example` shows."""
    errors_by_kind = defaultdict(list)
    for error in errors:
        errors_by_kind[get_error_kind(error)].append(error)
    if example and example.response.cuts is None:
        errors_by_kind.pop(get_error_kind(example.response), None)
    for first, *others in islice(errors_by_kind.values(), MAX_ERROR_KINDS):
        heading = "Timeout" if isinstance(first.output, ProgramTimeout) else "Crash"
        yield f"\n{heading} on {1 + len(others)} of the cases: {format_output(first)}"
        yield format_case("First such case", first.case)
    if len(errors_by_kind) > MAX_ERROR_KINDS:
        yield f"\nKinds of error not shown: {len(errors_by_kind) - MAX_ERROR_KINDS}."


def get_error_kind(error: Response) -> str:
    """Return the message of `error` without the numbers, which vary with the case."""
    # Numbers also shift where a long message was truncated, so its middle is ignored too.
    return truncate_middle(NUMBERS_PATTERN.sub("0", str(error.output)), 200)


def format_cut_format(report: Report) -> Iterator[str]:
    """Yield the cut format if it is not the declared one, and any reason for skipping the audit."""
    detected, declared = report.detected_format, report.declared_format
    if detected is None:
        yield "Not audited: the probes did not determine the program's cut format."
        return
    if detected != declared:
        yield describe_cut_format(detected, report.probe_responses)
    if not detected.is_lossless():
        yield "Not audited: this cut format does not determine the intervals."
        yield "Return each cut as the lowest value above it, without the outer edges."
        return
    if detected != declared:
        failed_count = len(report.failures)
        passed_count = len(report.responses) - failed_count
        yield f"In this format, used below, {passed_count} passed and {failed_count} failed."
        hints = []
        if detected.position != declared.position:
            hints.append(f"pass --cuts {detected.position}")
        if detected.has_lower_edge or detected.has_upper_edge:
            hints.append("omit the outer edges in the adapter")
        yield f"To apply it to the totals above, {' and '.join(hints)}."
    if report.failures and not report.supports_max_intervals:
        yield "Not audited: the audit requires support for max_intervals."


def format_variants(report: Report) -> Iterator[str]:
    """Yield the flags of the published variant that the program matches, or comes closest to."""
    position = report.cut_format.position
    cuts_flag = "" if position == "lower" else f" --cuts {position}"
    count = sum(response.cuts is not None for response in report.responses)
    subject = f"The {count} runs that returned cuts match"
    if count == len(report.responses):
        subject = "Every response matches"
    for variant in report.variants:
        _, statistic, policy = variant.hypothesis
        policy_flag = f" --policy {policy}" if policy else ""
        yield f"{subject}: --statistic {statistic}{policy_flag}{cuts_flag}"
        confirmed_count, held_out_count = variant.confirmed_count, variant.held_out_count
        if held_out_count:
            yield f"That variant predicts {confirmed_count} of {held_out_count} new cases."
        if confirmed_count < held_out_count:
            yield NEAR_TIE_NOTE
    if report.audit.variant and not report.variants:
        flags = f"--statistic {report.audit.variant}{cuts_flag}"
        yield f"The audit uses the best-matching published variant: {flags}"


def format_bugs(report: Report) -> Iterator[str]:
    """Yield each suspected bug, and the evidence for it."""
    sizes = [count_distinct_values(r.case) for r in report.failures if r.cuts is not None]
    scope = ""
    if max(sizes, default=0) > MAX_SIMULATED_VALUES:
        scope = f" with up to {MAX_SIMULATED_VALUES} distinct values"
    for diagnosis in report.bugs:
        bug, statistic, _ = diagnosis.hypothesis
        yield f"Suspected bug: {bug}: {KNOWN_BUGS[str(bug)]}"
        yield (
            f"Simulating it with --statistic {statistic} reproduces "
            f"{diagnosis.reproduced_count} of {diagnosis.failure_count} failures{scope}, and "
            f"predicts {diagnosis.confirmed_count} of {diagnosis.held_out_count} new cases."
        )
        missed_count = diagnosis.failure_count - diagnosis.reproduced_count
        if missed_count or diagnosis.confirmed_count < diagnosis.held_out_count:
            yield NEAR_TIE_NOTE


def format_audit(audit: AuditResult) -> Iterator[str]:
    """Yield a statement of which defects the audit ruled out, if any."""
    if not audit.evidence or audit.get_kinds() & {*FATAL, COUNTING_OR_STOPPING}:
        return
    verified_count = sum(item.is_verified for item in audit.evidence)
    if not verified_count:
        yield "No failing case was fully audited, so a wrong merge is not ruled out."
    elif verified_count < len(audit.failures):
        yield (
            f"The audit found no wrong merge in {verified_count} of the failing cases.  "
            f"The other {len(audit.failures) - verified_count} were not fully audited."
        )
    elif all(item.is_explained_by_ties() for item in audit.evidence):
        yield "Exact ties explain every failure: on these cases, only rounding or policy differs."
    else:
        yield "The audit found no wrong merge."


def format_example(example: Evidence, cut_format: CutFormat) -> Iterator[str]:
    """Yield the findings, case and cuts.  The case name is omitted: it may imply a wrong bug."""
    response, findings, _ = example
    case = response.case
    for kind in KINDS:
        if kind in findings:
            yield f"\n{kind}: {findings[kind].message}"
    yield "\n" + format_case("Failing case" if findings else "Smallest failing case", case)
    yield f"Expected cuts: {cut_format.format_expected_cuts(case)}"
    yield f"Actual: {format_output(response)}"
    yield "\nExpected result:"
    yield str(fit_case(case, trace=count_distinct_values(case) <= MAX_TRACED_VALUES))


def format_case(heading: str, case: Case) -> str:
    """Return `heading`, followed by the request of `case` as one line of JSON."""
    column = f" (column {case['column']!r})" if "column" in case else ""
    return f"{heading}{column}: {truncate_middle(json.dumps(build_request(case)), 1000)}"


def format_output(response: Response) -> str:
    """Return the program's cuts or error, truncated and with control characters escaped."""
    text = str(response.output)
    escaped = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
    return truncate_middle(escaped, 500)
