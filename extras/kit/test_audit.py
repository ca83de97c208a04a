"""Tests of the audit, on correct programs and on programs with bugs not in known_bugs.py."""

import inspect
import json
import math
import random
import re
import sys
from collections import Counter
from functools import cache
from itertools import count, product

import pytest

from chimerge import STATISTICS, chi_square, chimerge, textbook
from conformance import main, print_report, run_cases
from kit import analysis, audit, findings, program
from kit.analysis import build_report
from kit.case import (
    build_case,
    build_request,
    build_table_cases,
    get_required_features,
    load_cases,
    override_statistic,
)
from kit.cut_format import (
    CUT_POSITIONS,
    CutFormat,
    build_probes,
    detect_cut_format,
    parse_partition,
    resolve_float32_aliases,
    run_probes,
)
from kit.diagnosis import simulate_case
from kit.known_bugs import KNOWN_BUGS, simulate_bug
from kit.program import BudgetedRunner, ProgramError, ProgramTimeout
from kit.record import format_spans
from test_chimerge import IRIS, find_readme_block, import_or_skip, round_to_float32

BASIC_CASES = [
    case for case in load_cases() if get_required_features(case) == {"policy", "max_intervals"}
]
BASIC_CASES = [case for case in BASIC_CASES if len(case["values"]) <= 150]


@cache
def compute_float_score(left, right, bugs):
    total, score = sum(left + right), 0.0
    for row in [left] if "one row only" in bugs else [left, right]:
        for j, observed in enumerate(row[:-1] if "last class skipped" in bugs else row):
            expected = sum(row) * (left[j] + right[j]) / total
            if "integer division" in bugs:
                expected = int(expected)
            if "kantardzic" in bugs and not expected:
                expected = 0.1
            if expected:
                gap = abs(observed - expected)
                divisor = observed or 1 if "divides by observed" in bugs else expected
                divisor = max(divisor, 0.5) if "kerber" in bugs else divisor
                score += (gap if "not squared" in bugs else gap * gap) / divisor
    return round(score, 2) if "rounded" in bugs else score


def build_student_intervals(case, bugs):
    rows = list(zip(case["values"], case["labels"]))
    classes, row_counts = sorted(set(case["labels"])), Counter(rows)
    if "per row" in bugs:
        return [[value, value, [int(c == label) for c in classes]] for value, label in sorted(rows)]
    distinct = list(dict.fromkeys(case["values"]))
    distinct = distinct if "unsorted" in bugs else sorted(distinct)
    return [[value, value, [row_counts[value, c] for c in classes]] for value in distinct]


def run_student_program(case, bugs=(), log=None):
    """Run a typical coursework ChiMerge, in floats and with the given `bugs`."""
    intervals, max_intervals = build_student_intervals(case, bugs), case["options"]["max_intervals"]
    max_intervals += ("stops early" in bugs) - ("stops late" in bugs)
    scores = []
    while len(intervals) > max(max_intervals, 1):
        if not scores or "stale scores" not in bugs:
            scores = [
                compute_float_score(tuple(a[2]), tuple(b[2]), tuple(bugs))
                for a, b in zip(intervals, intervals[1:])
            ]
        candidates = scores[:-1] or scores if "last pair skipped" in bugs else scores
        lowest = max(candidates) if "highest" in bugs else min(candidates)
        selected = [i for i, score in enumerate(candidates) if score == lowest]
        if "rightmost" in bugs:
            selected.reverse()
        if case["options"]["policy"] == "first" or "never all" in bugs:
            selected = selected[:1]
        if "off by one" in bugs:
            selected = [max(selected[0] - 1, 0)]
        if log is not None:
            log.append(([low for low, _, _ in intervals], intervals[selected[0] + 1][0]))
        for i in sorted(selected, reverse=True):
            left, right = intervals[i], intervals.pop(i + 1)
            left[1] = right[1]
            if "counts not added" not in bugs:
                left[2] = [a + b for a, b in zip(left[2], right[2])]
            del scores[i]
    if "merges pure intervals" in bugs:  # merge adjacent pure intervals as post-processing
        is_pure = [sum(map(bool, counts)) == 1 for _, _, counts in intervals]
        intervals = [x for i, x in enumerate(intervals) if not (i and all(is_pure[i - 1 : i + 1]))]
    return format_student_cuts(intervals, bugs)


def format_student_cuts(intervals, bugs):
    pairs = list(zip(intervals, intervals[1:]))
    cuts = [right[0] for _, right in pairs]
    if "midpoint" in bugs:
        cuts = [(left[1] + right[0]) / 2 for left, right in pairs]
    if "below" in bugs:
        cuts = [left[1] for left, _ in pairs]
    if "top" in bugs:
        cuts = [right[1] for _, right in pairs]
    if "bottom" in bugs:
        cuts = [left[0] for left, _ in pairs]
    padding = math.inf if "infinite" in bugs else 0.001 if "padded" in bugs else 0
    if "lower edge" in bugs:
        cuts.insert(0, intervals[0][0] - padding)
    if "upper edge" in bugs:
        cuts.append(intervals[-1][1] * (1.01 if "scaled" in bugs else 1) + padding)
    return sorted(set(cuts)) if "deduplicated" in bugs else cuts


@pytest.fixture
def run_kit(capsys):
    def run_kit(run_case, policy="first", cases=BASIC_CASES):
        cases = [case for case in cases if case["options"]["policy"] == policy]
        assert print_report(run_cases(cases, run_case), len(cases), run_case) == 1
        return capsys.readouterr().out

    return run_kit


@pytest.fixture
def skip_diagnosis(monkeypatch):
    """Skip the search for known bugs, which is slow and which the audit does not depend on."""
    monkeypatch.setattr(analysis, "diagnose_bugs", lambda *_: [])


audit_only = pytest.mark.usefixtures("skip_diagnosis")


def build_buggy_runner(*bugs):
    return lambda case: run_student_program(case, bugs)


def collect_kinds(out):
    return [kind for kind in findings.KINDS if f"\n{kind}: " in out]


def fit_shown_case(out):
    case = json.loads(re.search(r'{"values.*', out)[0])
    return chimerge(case["values"], case["labels"], **case["options"])


MERGING_BUGS = [
    "highest",
    "off by one",
    "stale scores",
    "counts not added",
    "last pair skipped",
    "last class skipped",
    "one row only",
    "not squared",
    "divides by observed",
    "integer division",
]


@pytest.mark.parametrize("policy", ["first", "all"])
@pytest.mark.parametrize("bug", MERGING_BUGS)
@audit_only
def test_merging_bug_is_located(run_kit, bug, policy):
    out = run_kit(build_buggy_runner(bug), policy)
    actual_cut, lowest = map(float, re.findall(r"(?m)^  (?:Actual|Expected) merge.* (\S+)$", out))
    assert collect_kinds(out)[0] == findings.WRONG_MERGE
    assert actual_cut > lowest


@pytest.mark.parametrize("source", ["cases", "iris"])
@pytest.mark.parametrize("bug", MERGING_BUGS)
@audit_only
def test_reported_merge_is_the_first_wrong_one_in_the_program_log(run_kit, bug, source):
    cases = BASIC_CASES if source == "cases" else build_table_cases(str(IRIS), None, 6)
    out, log = run_kit(build_buggy_runner(bug), cases=cases), []
    shown = re.search(r"Failing case.*?: (.*)", out)[1]
    case = json.loads(shown)
    run_student_program(case, [bug], log)
    for number, (lows, removed) in enumerate(log, 1):
        partition = chimerge(case["values"], case["labels"], cuts=lows[1:])
        i = partition.cuts.index(removed)
        if partition.chi2[i] > min(partition.chi2):
            assert f"First wrong merge: number {number}," in out
            left, right = (list(interval.counts) for interval in partition.intervals[i : i + 2])
            pair = f"{re.escape(str(left))} and {removed}.* {re.escape(str(right))}"
            assert re.search(
                f"Actual merge: .*{pair}, chi-square {float(partition.chi2[i]):.4f}", out
            )
            assert re.search(f"Expected merge: .*chi-square {float(min(partition.chi2)):.4f}", out)
            return
    pytest.fail("the case that is shown has no wrong merge")


@pytest.mark.parametrize("policy", ["first", "all"])
@pytest.mark.parametrize(
    ("bugs", "kind", "expected_text"),
    [
        (["per row"], findings.INITIALIZATION, "not one per row"),
        (["unsorted"], findings.INITIALIZATION, "sorting"),
        (["merges pure intervals"], findings.INITIALIZATION, "post-processing that merges"),
        (["stops early"], findings.STOPPING, "the program kept"),
        (["stops late"], findings.STOPPING, "only while there are more"),
    ],
)
@pytest.mark.parametrize("cut_format", [[], ["below", "lower edge", "upper edge"]])
@audit_only
def test_initialization_and_stopping_errors_have_distinct_findings(
    run_kit, bugs, kind, expected_text, policy, cut_format
):
    out = run_kit(build_buggy_runner(*bugs, *cut_format), policy)
    assert collect_kinds(out)[0] == kind
    assert expected_text in out


@pytest.mark.parametrize("policy", ["first", "all"])
@audit_only
def test_interval_per_row_is_detected_with_deduplicated_cuts(run_kit, policy):
    out = run_kit(build_buggy_runner("per row", "deduplicated"), policy)
    assert collect_kinds(out)[0] == findings.INITIALIZATION
    assert "not one per row" in out


EDGE_TRAITS = [[], ["lower edge"], ["upper edge"], ["lower edge", "upper edge"]]
EDGE_TRAITS += [
    ["lower edge", "upper edge", "padded"],
    ["upper edge", "infinite"],
    ["lower edge", "infinite"],
]
EDGE_TRAITS += [["upper edge", "scaled"]]
CUT_FORMAT_TRAITS = [
    [position, *ends] for position in ("lower", "below", "midpoint") for ends in EDGE_TRAITS
]


@pytest.mark.parametrize("format_traits", CUT_FORMAT_TRAITS, ids=" ".join)
def test_cut_format_is_detected_despite_bugs(format_traits):
    for policy, bug in product(["first", "all"], [None, "stops late", "kerber", *MERGING_BUGS]):
        probe_responses = run_probes(
            [{"options": {"policy": policy}}], build_buggy_runner(bug, *format_traits)
        )
        assert detect_cut_format(probe_responses) == CutFormat(
            format_traits[0], "lower edge" in format_traits, "upper edge" in format_traits
        ), (policy, bug)


@pytest.mark.parametrize("limit", ["max_intervals", "alpha", "threshold"])
def test_probes_have_the_same_cuts_under_every_variant(limit):
    for case in build_probes([{"options": {"policy": "first", limit: 1}}]):
        for statistic, policy in product(STATISTICS[:-1], ["first", "all"]):
            options = case["options"] | {"statistic": statistic, "policy": policy}
            cuts = chimerge(case["values"], case["labels"], **options).cuts
            assert cuts == case["expected"]["cuts"]


@pytest.mark.parametrize("seed", range(12))
def test_correct_program_has_no_defect_in_any_cut_format(run_kit, seed):
    rng = random.Random(seed)
    statistic, format_traits = (
        ["pearson", "kerber", "kantardzic"][seed % 3],
        rng.choice(CUT_FORMAT_TRAITS),
    )
    out = run_kit(
        build_buggy_runner(statistic, *format_traits, rng.choice(["leftmost", "rightmost"]))
    )
    assert set(collect_kinds(out)) <= {findings.TIE}
    assert out.count("Cut format:") == (format_traits != ["lower"])
    if statistic != "pearson":
        cuts_flag = "" if format_traits[0] == "lower" else f" --cuts {format_traits[0]}"
        assert f"--statistic {statistic}{cuts_flag}\n" in out


@pytest.mark.parametrize("format_traits", CUT_FORMAT_TRAITS[1::2], ids=" ".join)
@audit_only
def test_wrong_merge_is_independent_of_the_cut_format(run_kit, format_traits):
    expected, actual = (
        re.search(
            r"First wrong merge.*\n.*\n.*", run_kit(build_buggy_runner("rounded", *cut_format))
        )[0]
        for cut_format in ([], format_traits)
    )
    assert expected == actual


@pytest.mark.parametrize(
    ("format_traits", "expected_text"),
    [
        (["upper edge"], "above it, and the list includes the upper edge as a value."),
        (
            ["below", "lower edge", "padded"],
            "below it, and the list includes the lower edge as a padded value.",
        ),
        (
            ["midpoint", "upper edge", "infinite"],
            "gap, and the list includes the upper edge as an infinity.",
        ),
    ],
)
@audit_only
def test_cut_format_is_described(run_kit, format_traits, expected_text):
    assert expected_text in run_kit(build_buggy_runner(*format_traits))


@pytest.mark.parametrize("policy", ["first", "all"])
@pytest.mark.parametrize(
    "format_traits",
    [["top"], ["bottom"], ["lower", "upper edge", "deduplicated"]],
)
def test_cuts_that_lose_a_boundary_are_not_audited(run_kit, format_traits, policy):
    out = run_kit(build_buggy_runner(*format_traits), policy)
    assert CUT_POSITIONS[format_traits[0]].description in out
    assert "Not audited: this cut format" in out
    assert collect_kinds(out) == []


def test_cuts_at_an_unknown_position_are_not_audited(run_kit):
    out = run_kit(lambda case: [cut - 0.01 for cut in run_student_program(case)])
    assert "Not audited: the probes" in out
    assert collect_kinds(out) == []


def test_rounded_cuts_are_not_an_initialization_error(run_kit):
    out = run_kit(lambda case: [round(cut, 1) for cut in run_student_program(case, ["midpoint"])])
    assert collect_kinds(out)[0] == findings.CUT_POSITION


def test_variant_with_a_stopping_bug_gets_only_a_stopping_error(run_kit):
    out = run_kit(build_buggy_runner("kerber", "stops late"))
    assert "--statistic kerber\n" in out
    assert collect_kinds(out)[0] == findings.STOPPING


def test_variant_with_a_wrong_merge_does_not_pass_the_audit(run_kit):
    out = run_kit(build_buggy_runner("kerber", "last pair skipped"))
    assert collect_kinds(out)[0] == findings.WRONG_MERGE
    assert "--statistic" not in out


@pytest.mark.parametrize("policy", ["first", "all"])
@pytest.mark.parametrize("statistic", ["pearson", "kerber", "kantardzic"])
@pytest.mark.parametrize(
    ("bug", "bug_id"), [("stops late", "one-merge-too-many"), ("rounded", "rounded-to-2")]
)
def test_bug_in_a_float_program_is_diagnosed(run_kit, bug, bug_id, statistic, policy):
    out = run_kit(build_buggy_runner(bug, statistic, "midpoint", "lower edge"), policy)
    [line] = re.findall("(?m)^Suspected bug.*\n.*", out)
    named = "float-rows" if "float-rows" in line and statistic != "kerber" else statistic
    assert line.startswith(f"Suspected bug: {bug_id}: {KNOWN_BUGS[bug_id]}\n")

    cases = [case for case in BASIC_CASES if case["options"]["policy"] == policy]
    actual = [(case, run_student_program(case, [bug, statistic])) for case in cases]
    failures = [(case, cuts) for case, cuts in actual if cuts != case["expected"]["cuts"]]
    reproduced_count = sum(simulate_case(c, bug_id, named).cuts == cuts for c, cuts in failures)
    assert f"--statistic {named} reproduces {reproduced_count} of {len(failures)} failures" in line
    is_exact = reproduced_count == len(failures) and re.search(r"predicts (\d) of \1 ", line)
    assert ("The others involve a near tie" in out) == (not is_exact)


@pytest.mark.parametrize("policy", ["first", "all"])
@pytest.mark.parametrize("row_index", [-1, 20, 53, 77, 125])
def test_chance_match_on_iris_is_not_reported(capsys, row_index, policy):
    def run_case(case):  # counts one row twice
        rows = list(zip(case["values"], case["labels"]))
        values, labels = zip(*rows, rows[row_index % len(rows)])
        return run_student_program({**case, "values": values, "labels": labels})

    cases = [c for c in build_table_cases(str(IRIS), None, 6) if c["options"]["policy"] == policy]
    print_report(run_cases(cases, run_case), len(cases), run_case)
    assert "Suspected bug" not in capsys.readouterr().out


@pytest.mark.parametrize("policy", ["first", "all"])
def test_correct_float_program_has_no_threshold_bug(capsys, policy):
    def compute_score(left, right):  # sums in an order that no published variant uses
        return compute_float_score(right[::-1], left[::-1], ())

    def run_case(case):
        options = {**case["options"], "statistic": compute_score}
        return chimerge(case["values"], case["labels"], **options).cuts

    cases = [c for c in load_cases() if get_required_features(c) == {"policy", "threshold"}]
    cases = [case for case in cases if case["options"]["policy"] == policy]
    print_report(run_cases(cases, run_case), len(cases), run_case)
    assert "Suspected bug" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("held_out_bug", "is_confirmed"), [("yates", True), (None, False), ("crash", False)]
)
def test_matching_bug_is_reported_only_if_new_cases_confirm_it(held_out_bug, is_confirmed):
    def run_held_out_case(request):
        if held_out_bug == "crash":
            raise ProgramError("exit status 1")
        return simulate_bug(held_out_bug, **request).cuts

    responses = run_cases(BASIC_CASES, lambda request: simulate_bug("yates", **request).cuts)
    report = build_report(responses, run_held_out_case)
    assert [(bug.hypothesis.bug, bug.confirmed_count) for bug in report.bugs] == [
        ("yates", 8)
    ] * is_confirmed


def test_variant_that_matches_iris_by_chance_is_not_reported(run_kit):
    def run_case(case):  # drops the first row
        return run_student_program(
            {**case, "values": case["values"][1:], "labels": case["labels"][1:]}
        )

    cases = [c for c in build_table_cases(str(IRIS), None, 6) if c["options"]["policy"] == "first"]
    kerber_cuts = [simulate_case(case, None, "kerber").cuts for case in cases]
    assert list(map(run_case, cases)) == kerber_cuts
    assert "--statistic" not in run_kit(run_case, cases=cases)


@pytest.mark.parametrize("held_out_statistic", ["kerber", "pearson", None])
def test_matching_variant_is_reported_only_if_new_cases_confirm_it(held_out_statistic):
    def run_held_out_case(request):
        if held_out_statistic is None:
            raise ProgramError("exit status 1")
        return simulate_case(request, None, held_out_statistic).cuts

    responses = run_cases(BASIC_CASES, lambda request: simulate_case(request, None, "kerber").cuts)
    report, is_confirmed = (
        build_report(responses, run_held_out_case),
        held_out_statistic == "kerber",
    )
    found = [(variant.hypothesis.statistic, variant.confirmed_count) for variant in report.variants]
    assert found == [("kerber", 8)] * is_confirmed
    assert (report.audit.variant == "kerber") == is_confirmed


def test_variant_that_a_run_of_the_audit_contradicts_is_not_reported(run_kit):
    def run_case(request):  # only the audit requests more intervals than rows
        cuts = simulate_case(request, None, "kerber").cuts
        is_non_binding = request["options"]["max_intervals"] > len(request["values"]) > 4
        return cuts[1:] if is_non_binding else cuts

    assert "Every response" not in run_kit(run_case)


@pytest.mark.parametrize("statistic", ["kerber", "float-rows"])
def test_variant_is_confirmed_from_a_column_that_is_too_long_to_simulate(run_kit, statistic):
    rng = random.Random(0)
    rows = [(rng.randrange(400), rng.randrange(3)) for _ in range(900)]
    cases = [build_case("x", rows, {"policy": "all", "max_intervals": n}) for n in (6, 100, 150)]

    def run_case(case):
        return chimerge(case["values"], case["labels"], statistic=statistic, **case["options"]).cuts

    out = run_kit(run_case, "all", cases)
    assert f"Every response matches: --statistic {statistic}\nThat variant predicts 8 of 8" in out


@pytest.mark.parametrize("bug", ["stops early", "not squared", "one row only", "counts not added"])
def test_unknown_bug_is_not_diagnosed(run_kit, bug):
    assert "Suspected bug" not in run_kit(build_buggy_runner(bug))


@pytest.mark.parametrize("seed", range(6))
def test_random_tie_breaking_is_not_diagnosed(run_kit, seed):
    def run_case(case):
        rng = random.Random(f"{seed} {case['values']}")
        return run_student_program(case, [rng.choice(["leftmost", "rightmost", "rightmost"])])

    assert "Suspected bug" not in run_kit(run_case)


def test_upper_edge_below_a_negative_maximum_is_stripped(run_kit):
    assert any(max(case["values"]) < 0 for case in BASIC_CASES)
    assert collect_kinds(run_kit(build_buggy_runner("upper edge", "scaled"))) == [findings.TIE]


def test_totals_and_expected_cuts_use_the_detected_cut_format(run_kit):
    plain, out = (
        run_kit(build_buggy_runner()),
        run_kit(build_buggy_runner("below", "upper edge", "infinite")),
    )
    passed, failed = re.match(r"(\d+) passed, (\d+) failed", plain).groups()
    assert out.startswith("0 passed")
    assert f"used below, {passed} passed and {failed} failed." in out
    intervals = fit_shown_case(out).intervals
    assert f"Expected cuts: {[i.high for i in intervals[:-1]]}, without the outer edges\n" in out


@audit_only
def test_expected_cuts_never_include_an_edge_of_the_program(run_kit):
    def run_case(case):
        return [min(case["values"], key=str), *simulate_bug("text-order", **case).cuts]

    out = run_kit(run_case)
    assert f"Expected cuts: {fit_shown_case(out).cuts}, without the outer edges\n" in out


@pytest.mark.parametrize("cut_format", [[], ["lower edge", "upper edge"]])
@audit_only
def test_round_that_removes_a_higher_score_is_not_only_a_stopping_error(capsys, cut_format):
    run_case, undecided = build_buggy_runner("counts not added", *cut_format), 0
    for case in BASIC_CASES:
        if case["options"]["policy"] == "all":
            print_report(run_cases([case], run_case), 1, run_case)
            out = capsys.readouterr().out
            assert findings.STOPPING not in collect_kinds(out)
            if collect_kinds(out)[:1] == [findings.COUNTING_OR_STOPPING]:
                undecided += 1
                assert "the audit found" not in out.lower()
    assert undecided


def test_threshold_only_program_is_reported_as_not_audited(run_kit):
    cases = [
        case for case in load_cases() if get_required_features(case) == {"policy", "threshold"}
    ]
    out = run_kit(lambda case: simulate_bug("yates", **case).cuts, cases=cases)
    assert "\nNot audited: the audit requires support for max_intervals.\n" in out
    assert "\nSuspected bug: yates: Yates" in out


@pytest.mark.parametrize("policy", ["first", "all"])
@pytest.mark.parametrize("statistic", STATISTICS[1:])
def test_published_variant_has_no_defect_under_any_limit(run_kit, statistic, policy):
    def run_case(case):
        return chimerge(case["values"], case["labels"], statistic=statistic, **case["options"]).cuts

    cases = [
        case
        for case in load_cases()
        if get_required_features(case) <= {"policy", *audit.LIMIT_OPTIONS}
    ]
    out = run_kit(run_case, policy, [case for case in cases if len(case["values"]) < 150])
    assert f"--statistic {statistic}" in out
    assert not findings.DEFECTS.intersection(collect_kinds(out))


@pytest.mark.parametrize("policy", ["first", "all"])
def test_merges_not_observed_individually_are_not_reported_as_wrong(run_kit, policy):
    def run_case(case):  # the program has a hard-coded threshold
        return chimerge(case["values"], case["labels"], threshold=2, **case["options"]).cuts

    out = run_kit(run_case, policy)
    assert (collect_kinds(out), "built-in limit, threshold" in out) == (
        [findings.INITIALIZATION],
        True,
    )


@pytest.mark.parametrize("policy", ["first", "all"])
@audit_only
def test_rounded_input_is_an_initialization_error(run_kit, policy):
    def run_case(case):
        return run_student_program({**case, "values": [round(v, 1) for v in case["values"]]})

    out = run_kit(run_case, policy)
    assert (collect_kinds(out), "parsed, rounded" in out) == ([findings.INITIALIZATION], True)


def test_round_of_near_ties_is_shown_with_both_scores(run_kit):
    out = run_kit(
        build_buggy_runner("rounded"),
        "all",
        [c for c in BASIC_CASES if "rounded-to-2" in c["name"]],
    )
    assert re.search(r"treats the two pairs as tied:\n.* 2.7429\n.* 2.7438\n", out)


@pytest.mark.parametrize("crashes", [False, True])
def test_hard_coded_class_count_is_reported(run_kit, crashes):
    def run_case(case):
        if crashes and max(case["labels"]) > 2:
            raise ProgramError("exit status 1: IndexError")
        return simulate_bug("three-classes", **case).cuts

    out = run_kit(
        run_case,
        cases=[c for c in load_cases() if get_required_features(c) == {"policy", "max_intervals"}],
    )
    assert "only with 4 or 5 or 24 or 40 classes, never with 2 or 3." in out
    assert max(json.loads(re.search(r'{"values.*', out)[0])["labels"]) == 3


def test_rare_bug_is_not_attributed_to_the_class_count(run_kit):
    assert "classes, never" not in run_kit(lambda case: simulate_bug("rounded-to-4", **case).cuts)


@pytest.mark.parametrize(
    ("bugs", "policy"),
    [([], "first"), ([], "all"), (["rightmost"], "first"), (["never all"], "all")],
)
def test_program_that_differs_only_in_ties_passes_the_audit(run_kit, bugs, policy):
    out = run_kit(build_buggy_runner(*bugs), policy)
    assert collect_kinds(out) == [findings.TIE]
    assert "Exact ties explain every failure: on these cases" in out
    assert "No published variant" not in out


@pytest.mark.parametrize(
    "crashes",
    [lambda interval_count: interval_count % 2 == 0, lambda interval_count: interval_count > 5],
)
@audit_only
def test_program_that_crashes_at_some_interval_counts(run_kit, crashes):
    def build_crashing_runner(*bugs):
        def run_case(case):
            if crashes(case["options"]["max_intervals"]):
                raise ProgramError("exit status 1")
            return run_student_program(case, bugs)

        return run_case

    assert collect_kinds(run_kit(build_crashing_runner("highest")))[0] == findings.WRONG_MERGE
    assert set(collect_kinds(run_kit(build_crashing_runner()))) <= {
        findings.INCOMPLETE,
        findings.TIE,
    }


@pytest.mark.parametrize("change", [{"alpha": 0.6}, {"alpha": 0.001}])
def test_wrong_threshold_is_a_stopping_error(run_kit, change):
    def run_case(case):
        options = case["options"] | (change if "alpha" in case["options"] else {})
        return chimerge(case["values"], case["labels"], **options).cuts

    with_alpha = [
        case for case in load_cases() if get_required_features(case) == {"policy", "alpha"}
    ]
    out = run_kit(run_case, cases=BASIC_CASES + with_alpha)
    assert collect_kinds(out) == [findings.STOPPING]
    assert "The threshold is" in out


def test_ties_do_not_explain_failures_on_other_options(run_kit):
    def run_case(case):
        options = {"statistic": "float-rows"} | case["options"] | {"min_samples": None}
        return chimerge(case["values"], case["labels"], **options).cuts

    out = run_kit(
        run_case,
        cases=[c for c in load_cases() if "min_samples" in get_required_features(c)] + BASIC_CASES,
    )
    assert "Exact ties explain" not in out
    assert re.search("Smallest failing case: .*min_samples", out)


TIE_BREAKING_BUGS = {"float-ties", "rightmost-tie", "all-for-first", "first-for-all"}
TIE_BREAKING_BUGS |= {"broken-chain", "round-stops-at-maximum"}


@pytest.mark.parametrize("bug", KNOWN_BUGS)
@audit_only
def test_only_tie_breaking_bugs_are_explained_by_ties(capsys, bug):
    def run_case(case):
        return simulate_bug(bug, **case).cuts

    cases = [
        case
        for case in load_cases()
        if audit.can_audit(case) and "statistic" not in get_required_features(case)
    ]
    cases = [case for case in cases if len(case["values"]) < 50]
    if bug in TIE_BREAKING_BUGS:
        cases = [case for case in cases if case in BASIC_CASES]
    print_report(run_cases(cases, run_case), len(cases), run_case)
    assert ("Exact ties explain" in capsys.readouterr().out) == (bug in TIE_BREAKING_BUGS)


def test_response_outside_the_observed_merge_sequence_is_audited(run_kit):
    def run_case(case):
        return [2, 4] if "threshold" in case["options"] else run_student_program(case)

    rows = [(1, 0), (2, 0), (3, 1), (4, 0)] * 9
    case = build_case("x", rows, {"policy": "first", "threshold": 0})
    assert collect_kinds(run_kit(run_case, cases=[case, *BASIC_CASES]))[0] == findings.WRONG_MERGE


def build_long_column_cases(interval_count):
    rng = random.Random(interval_count)
    rows = [(value, int(rng.random() < value / interval_count)) for value in range(interval_count)]
    return [build_case("x", rows, {"policy": "first", "max_intervals": 6})]


@pytest.mark.parametrize("statistic", ["pearson", "float-rows"])
@audit_only
def test_long_column_needs_few_runs(run_kit, statistic):
    def compute_score(left, right):  # wrong only once the intervals are large
        return chi_square(left, right, statistic) * (9 if sum(left + right) > 200 else 1)

    runs = count()

    def run_case(case):
        next(runs)
        return chimerge(
            case["values"], case["labels"], statistic=compute_score, **case["options"]
        ).cuts

    assert (
        collect_kinds(run_kit(run_case, cases=build_long_column_cases(1000)))[0]
        == findings.LATER_WRONG_MERGE
    )
    assert next(runs) < 60


@pytest.mark.parametrize("interval_count", [70, 71])
@audit_only
def test_bisection_finds_the_same_wrong_merge_despite_a_stop_offset(run_kit, interval_count):
    on_time, late = (
        re.search(
            "(?m)^Wrong merge.*",
            run_kit(build_buggy_runner(*bugs), cases=build_long_column_cases(interval_count)),
        )[0]
        for bugs in (["not squared"], ["not squared", "stops late"])
    )
    assert late == on_time


@audit_only
def test_program_that_times_out_is_audited_on_a_subsample(run_kit):
    def run_case(case):
        if len(case["values"]) > 100:
            raise ProgramTimeout("timed out after 10 seconds")
        return run_student_program(case, ["highest"])

    out = run_kit(run_case, cases=build_long_column_cases(1000))
    assert collect_kinds(out)[0] == findings.WRONG_MERGE
    assert "(column 'x from 500 to 524')" in out


def test_smallest_case_is_fully_audited_after_the_deadline(run_kit, monkeypatch):
    monkeypatch.setattr(program.time, "monotonic", count(step=99).__next__)
    assert collect_kinds(run_kit(build_buggy_runner("highest")))[0] == findings.WRONG_MERGE
    out = run_kit(build_buggy_runner("rightmost"))
    assert re.search(r"no wrong merge in 1 of the .* other \d+ were not fully audited", out)
    assert "Exact ties explain" not in out


@audit_only
def test_no_merge_is_inferred_after_the_deadline(run_kit, monkeypatch):
    monkeypatch.setattr(program.time, "monotonic", count(step=99).__next__)
    out = run_kit(build_buggy_runner("not squared"), cases=build_table_cases(str(IRIS), None, 6))
    assert collect_kinds(out) == [findings.INCOMPLETE]


def list_wrong_merges(case, bugs):
    """Return the numbers of the wrong merges in the program's own log."""
    log, numbers = [], []
    run_student_program(case, bugs, log)
    for number, (lows, removed) in enumerate(log, 1):
        partition = chimerge(case["values"], case["labels"], cuts=lows[1:])
        if partition.chi2[partition.cuts.index(removed)] > min(partition.chi2):
            numbers.append(number)
    return numbers


@pytest.mark.parametrize("obstacle", ["rounded cuts", "crashes", "bisection"])
@pytest.mark.parametrize("seed", range(30))
@audit_only
def test_report_claims_only_what_the_program_log_confirms(capsys, monkeypatch, seed, obstacle):
    rng = random.Random(seed)
    bugs = [rng.choice(["integer division", "last pair skipped", "rounded", "rightmost"])]
    numbers = rng.sample([*range(20), *(n / 100 for n in range(2000, 2060, 7))], 20)
    rows = [(rng.choice(numbers), rng.randrange(3)) for _ in range(80)]
    case = build_case("x", rows, {"policy": "first", "max_intervals": 4})
    crashing_counts = rng.sample(range(5, 20), 4) if obstacle == "crashes" else []
    if obstacle == "bisection":
        monkeypatch.setattr(audit, "MAX_STEPWISE_VALUES", 5)

    def run_case(request):
        if (
            request["values"] == case["values"]
            and request["options"]["max_intervals"] in crashing_counts
        ):
            raise ProgramError("exit status 1")
        cuts = run_student_program(request, bugs)
        return [round(cut, 1) for cut in cuts] if obstacle == "rounded cuts" else cuts

    print_report(run_cases([case], run_case), 1, run_case)
    out, wrong_merges = capsys.readouterr().out, list_wrong_merges(case, bugs)
    for heading, number in re.findall(r"(?m)^(First wrong|Wrong) merge: number (\d+)", out):
        assert int(number) in (wrong_merges[:1] if heading == "First wrong" else wrong_merges)
    if re.search("found no wrong merge|Exact ties explain", out) and "--statistic" not in out:
        assert not wrong_merges
    assert obstacle == "crashes" or "No response" not in out


@pytest.mark.parametrize(("column", "bug"), [(2, "last pair skipped"), (3, "integer division")])
@audit_only
def test_unparsed_steps_are_reported_as_not_verified(run_kit, column, bug):
    def run_case(case):
        return [round(cut, 1) for cut in run_student_program(case, [bug, "midpoint"])]

    cases = [c for c in build_table_cases(str(IRIS), None, 6) if c["column"] == f"col{column}"]
    out = run_kit(run_case, cases=cases)
    assert re.search("Merges not verified: 1 to", out)
    assert not re.search("First wrong|found no wrong|No response", out)


@pytest.mark.parametrize("position", ["lower", "below", "midpoint"])
@pytest.mark.parametrize("bug", ["integer division", "last pair skipped", "rightmost"])
@audit_only
def test_float32_cuts_get_the_same_findings_as_exact_ones(run_kit, bug, position):
    def run_case(case):
        return list(map(round_to_float32, run_student_program(case, [bug, position])))

    cases = build_table_cases(str(IRIS), None, 9)
    expected, actual = (
        run_kit(runner, cases=cases).partition("\nActual: ")[0]
        for runner in (build_buggy_runner(bug, position), run_case)
    )
    assert actual == expected


@pytest.mark.parametrize(
    ("cut", "candidate_cuts", "expected"),
    [
        (round_to_float32(5.1), [5, 5.1], 5.1),
        (round_to_float32(5.1), [5.1, 5.1000000001], round_to_float32(5.1)),
        (5.0999999, [5.1], 5.0999999),
        (2.0**24, [2**24 + 1], 2**24),
    ],
    ids=["alias", "two candidates", "merely close", "large integer"],
)
def test_only_an_unambiguous_float32_alias_is_resolved(cut, candidate_cuts, expected):
    assert resolve_float32_aliases([cut], candidate_cuts) == [expected]


def test_rounded_cut_that_equals_another_value_is_not_taken_for_it():
    rows = [(1, 0), (1.26, 1), (1.3, 1), (2, 0)] * 3
    case = build_case("x", rows, {"policy": "first", "max_intervals": 3})

    def run_case(request):
        return [round(cut, 1) for cut in run_student_program(request)]

    case_audit = audit.audit_case(case, run_case(case), CutFormat(), BudgetedRunner(run_case, 60))
    assert set(case_audit.findings) == {findings.CUT_POSITION, findings.INCOMPLETE}


def test_spans_join_only_consecutive_numbers():
    assert format_spans({9, 1, 2, 3, 7, 10}) == "1 to 3, 7, 9 to 10"


def test_float_midpoint_is_a_cut_position_error(run_kit):
    cases = [case for case in load_cases() if case["name"].startswith("float-midpoint")]
    out = run_kit(
        lambda case: run_student_program(case, [case["options"].get("cuts")]), cases=cases
    )
    assert collect_kinds(out)[0] == findings.CUT_POSITION
    assert "Use decimal arithmetic" in out


def test_reappearing_cut_is_a_cut_position_error():
    case = build_case(
        "x", [(1, 0), (2, 0), (3, 1), (4, 0)], {"policy": "first", "max_intervals": 2}
    )
    responses = {5: [2, 3, 4], 4: [2, 3, 4], 3: [3, 4], 2: [2]}
    budgeted_runner = BudgetedRunner(
        lambda request: responses[request["options"]["max_intervals"]], 60
    )
    case_audit = audit.audit_case(case, [2], CutFormat(), budgeted_runner)
    assert (list(case_audit.findings), case_audit.is_verified) == ([findings.CUT_POSITION], False)


@pytest.mark.parametrize("seed", range(40))
def test_unobserved_tie_breaking_is_not_a_wrong_merge(seed):
    rng = random.Random(seed)
    rows = [(value, rng.randrange(3)) for value in range(30)]
    case = build_case("x", rows, {"policy": "first", "max_intervals": 5})

    def run_case(request):
        if 5 < request["options"]["max_intervals"] < 30:
            raise ProgramError("exit status 1")
        return run_student_program(request, ["rightmost"])

    case_audit = audit.audit_case(case, run_case(case), CutFormat(), BudgetedRunner(run_case, 60))
    assert (list(case_audit.findings), case_audit.is_verified) == ([findings.INCOMPLETE], False)
    assert case_audit.findings[findings.INCOMPLETE].message == (
        "Merges not verified: 1 to 25.  No response was obtained for max_intervals 6 to 29."
    )


def test_one_timeout_exhausts_the_budget():
    request = []

    def run_case(case):
        request.append(case)
        raise ProgramTimeout("timed out after 10 seconds")

    budgeted_runner = BudgetedRunner(run_case, 60)
    assert [budgeted_runner.request_cuts({"values": [1, 2]}) for _ in range(3)] == [None] * 3
    assert (len(request), budgeted_runner.is_exhausted()) == (1, True)


@pytest.mark.parametrize(("cut", "partition"), [((0.1 + 0.2) / 2, (1,)), (0.1500001, None)])
def test_cut_matching_tolerates_only_rounding_error(cut, partition):
    assert parse_partition([cut], [0.15, 0.25]) == partition


@pytest.mark.parametrize("bug", ["not squared", "divides by observed", "one row only"])
@audit_only
def test_wrong_formula_is_shown_with_a_large_score_gap(run_kit, bug):
    scores = re.findall(
        r"(?m)^  (?:Actual|Expected) merge.* (\S+)$", run_kit(build_buggy_runner(bug))
    )
    actual, expected = map(float, scores)
    assert actual - expected >= 0.1


@pytest.mark.parametrize(
    ("run_case", "pattern"),
    [
        (build_buggy_runner("unsorted"), r"With max_intervals=(\d+), nothing.*\n.*cuts: +(\[.*\])"),
        (
            lambda case: [round(cut) for cut in run_student_program(case, ["midpoint"])],
            r"Actual cuts with max_intervals=(\d+): (\[.*\])",
        ),
    ],
)
@audit_only
def test_quoted_cuts_are_reproducible_from_the_report(run_kit, run_case, pattern):
    out = run_kit(run_case)
    max_intervals, cuts = re.search(pattern, out).groups()
    case = json.loads(re.search(r'{"values.*', out)[0])
    case["options"]["max_intervals"] = int(max_intervals)
    assert run_case(case) == json.loads(cuts)


@pytest.mark.parametrize(
    "run_case",
    [build_buggy_runner("unsorted"), lambda case: simulate_bug("text-order", **case).cuts],
)
def test_sorting_error_is_not_also_a_cut_position_error(run_kit, run_case):
    assert collect_kinds(run_kit(run_case)) == [findings.INITIALIZATION]


@pytest.mark.parametrize(
    ("error", "heading"), [(ProgramError, "Crash"), (ProgramTimeout, "Timeout")]
)
@pytest.mark.parametrize("bug", ["highest", "kerber"])
@audit_only
def test_first_program_error_is_shown_beside_other_findings(run_kit, bug, error, heading):
    cases = [case for case in BASIC_CASES if case["options"]["policy"] == "first"]
    failing_request = build_request(cases[-1])

    def run_case(request):
        if request == failing_request:
            raise error("the message")
        if bug == "kerber":
            return simulate_case(request, None, "kerber").cuts
        return run_student_program(request, [bug])

    out = run_kit(run_case)
    assert json.dumps(failing_request) in out
    assert (
        f"{heading} on 1 of the cases: the message" if bug == "highest" else "Actual: the message"
    ) in out
    assert "Every response" not in out
    assert (f"The {len(cases) - 1} runs that returned cuts match" in out) == (bug == "kerber")


@pytest.mark.parametrize("bugs", [["highest"], ["rightmost"], None], ids=str)
@audit_only
def test_each_kind_of_crash_is_printed_once(run_kit, bugs):
    def run_case(case):
        if min(case["values"]) < 0:
            raise ProgramError(f"exit status 1: ValueError: cannot parse {case['values']}")
        if max(case["labels"]) > 1 or bugs is None:
            raise ProgramError(f"exit status 1: IndexError: {len(case['values'])} at {object()}")
        return run_student_program(case, bugs)

    out = run_kit(run_case)
    assert (out.count("ValueError"), out.count("IndexError")) == (1, 1)


def test_number_of_printed_crashes_is_bounded(run_kit):
    def run_case(case):
        raise ProgramError(f"exit status 1: {chr(ord('a') + len(case['values']) % 9)}")

    out = run_kit(run_case)
    assert (out.count("exit status 1"), "Kinds of error not shown: 3." in out) == (6, True)


@pytest.mark.parametrize(("statistic", "is_shown"), [("pearson", True), ("kerber", False)])
@audit_only
def test_failures_that_require_exact_arithmetic_are_counted(run_kit, statistic, is_shown):
    cases = [override_statistic(case, statistic) for case in BASIC_CASES]
    out = run_kit(build_buggy_runner("rightmost", statistic), cases=cases)
    failed_count = re.search(r"(\d+) failed", out)[1]
    assert (f"exact arithmetic: {failed_count} of {failed_count}." in out) == is_shown


def test_run_count_is_bounded(run_kit, monkeypatch):
    monkeypatch.setattr(program, "MAX_RUNS", 7)
    request = []
    out = run_kit(lambda case: (request.append(case), run_student_program(case, ["rightmost"]))[1])
    first = [build_request(case) for case in BASIC_CASES if case["options"]["policy"] == "first"]
    # The confirmation and the audit each have a budget of 7 runs.
    assert len(request) <= len(first) + len(build_probes(first)) + 2 * 7
    assert findings.WRONG_MERGE not in collect_kinds(out)


@pytest.fixture
def run_readme_workflow(write_file, capsys, in_process, monkeypatch, tmp_path):
    """Return a function that follows the README's steps, with one edit to mine.py."""

    def run_workflow(old, new):
        source = find_readme_block("# textbook() goes here")
        source = source.replace("# textbook() goes here", inspect.getsource(textbook))
        assert old in source
        write_file(source.replace(old, new), "mine.py")
        monkeypatch.syspath_prepend(tmp_path)
        write_file(find_readme_block("from mine import"), "adapter.py")
        _, _, *flags, _, adapter = find_readme_block("conformance.py").split()
        return main([*flags, sys.executable, adapter]), capsys.readouterr().out

    yield run_workflow
    sys.modules.pop("mine", None)


def test_coursework_program_passes_with_numpy_cuts(run_readme_workflow):
    import_or_skip("numpy")
    with_numpy = "import numpy\n    return [numpy.array(low)[()] for low"
    status, out = run_readme_workflow("return [low for low", with_numpy)
    assert (status, " 0 failed" in out) == (0, True)


def test_readme_audit_output_matches_the_kit(run_readme_workflow):
    status, out = run_readme_workflow("(A - E) ** 2", "abs(A - E)")
    assert status == 1
    assert find_readme_block("First wrong merge") in out
