"""Tests of the conformance kit: the cases are correct, and each detects its named bug."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from fractions import Fraction
from functools import partial
from pathlib import Path

import pytest

from chimerge import POLICIES, STATISTICS, ChiMerge, chimerge
from conformance import main, print_report, run_cases
from kit.case import (
    build_case,
    build_request,
    count_distinct_values,
    get_effective_options,
    get_required_features,
    load_cases,
    override_statistic,
)
from kit.known_bugs import KNOWN_BUGS, ROUNDING_BUGS, simulate_bug
from kit.program import ProgramTimeout, execute_command, parse_response
from test_chimerge import IRIS, compute_naive_score, fit_reference, posix_only

SCRIPT = Path(__file__).parents[1] / "conformance.py"
CASES = load_cases()
# A simulation takes quadratic time.
SIMULATED_CASES = [case for case in CASES if count_distinct_values(case) <= 200]


def get_bug_id(case):
    return case["name"].rpartition("-")[0].replace("iris", "truncated")


def simulate_cuts(request, bug):
    return simulate_bug(bug, **request).cuts


def compute_case_cuts(case, **changes):
    return chimerge(case["values"], case["labels"], **case["options"] | changes).cuts


def compute_float_midpoints(case):
    intervals = chimerge(case["values"], case["labels"], **case["options"]).intervals
    return [(left.high + right.low) / 2 for left, right in zip(intervals, intervals[1:])]


def pool_after_merging(case):
    merged = chimerge(case["values"], case["labels"], **case["options"] | {"monotonic": None})
    lows = [merged.intervals[number].low for number in merged.transform(case["values"])]
    return compute_case_cuts({**case, "values": lows})


def fit_without_missing_rows(case):
    rows = [row for row in zip(case["values"], case["labels"]) if row[0] is not None]
    return compute_case_cuts({**case, **dict(zip(["values", "labels"], zip(*rows)))})


def drop_empty_intervals(case):
    result = chimerge(case["values"], case["labels"], **case["options"])
    return [cut for cut, above in zip(result.cuts, result.intervals[1:]) if any(above.counts)]


def fit_with_prebinning(case, bins=100):
    distinct = sorted(set(case["values"]))
    lowest = {i * bins // len(distinct): value for i, value in reversed(list(enumerate(distinct)))}
    values = [lowest[distinct.index(value) * bins // len(distinct)] for value in case["values"]]
    return compute_case_cuts({**case, "values": values})


def build_float_variant(expected, cell):
    """Return a float-rows implementation with a different formula for E or for a term."""

    def compute_score(left, right):
        score, N = 0.0, sum(left + right)
        for counts in left, right:
            for A, a, b in zip(counts, left, right):
                score += cell(A, expected(sum(counts), a + b, N)) if a + b else 0
        return score

    return partial(compute_case_cuts, statistic=compute_score)


# Incorrect interpretations of the definition, keyed by the name of the cases that detect them.
ALTERNATIVE_IMPLEMENTATIONS = {
    "float-midpoint": compute_float_midpoints,
    "coarse-bins": fit_with_prebinning,
    "pooled-last": pool_after_merging,
    "auto-tie-falls": partial(compute_case_cuts, monotonic="falling"),
    "codes-as-values": partial(compute_case_cuts, missing_values=None),
    "given-cuts-merged": lambda case: compute_case_cuts(case)[:5],
    "empty-interval-dropped": drop_empty_intervals,
    "kantardzic-ignored": partial(compute_case_cuts, statistic="pearson"),
    "smoothed-ignored": partial(compute_case_cuts, statistic="pearson"),
    "missing-class-dropped": fit_without_missing_rows,
    "rows-added-by-class": partial(compute_case_cuts, statistic="float-classes"),
    "classes-added-by-row": partial(compute_case_cuts, statistic="float-rows"),
    "weighted-exactly": partial(
        compute_case_cuts, statistic=lambda a, b: compute_naive_score(a, b, "pearson") * sum(a + b)
    ),
    "share-first": build_float_variant(
        lambda R, C, N: R * (C / N), lambda A, E: (A - E) * (A - E) / E
    ),
    "divided-first": build_float_variant(
        lambda R, C, N: R * C / N, lambda A, E: (A - E) * ((A - E) / E)
    ),
}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_each_case_detects_its_bug(case):
    name, right = get_bug_id(case), case["expected"]["cuts"]
    if name == "minimum-outranks-monotonic":
        assert len(right) + 1 < case["options"]["min_intervals"] <= len(set(case["values"]))
    elif name in ROUNDING_BUGS:  # the pairs then tie, and a program may take either
        left, right = chimerge(case["values"], case["labels"], min_intervals=3).chi2
        assert left != right
        assert round(left, ROUNDING_BUGS[name]) == round(right, ROUNDING_BUGS[name])
    elif name in ALTERNATIVE_IMPLEMENTATIONS:
        assert ALTERNATIVE_IMPLEMENTATIONS[name](case) != right
    else:
        assert simulate_cuts(build_request(case), name) != right
        assert case["catches"] == KNOWN_BUGS[name]


def require_features(*names):
    return lambda case: set(names) <= get_required_features(case)


def require_option(option, value):
    return lambda case: case["options"].get(option, "pearson") == value


def has_threshold(case):
    return bool(get_required_features(case) & {"threshold", "alpha"})


def get_numeric_values(case):
    return sorted(set(case["values"]) - {None})


# The precondition for each bug to affect a case.  Bugs not listed can affect any case.
BUG_PRECONDITIONS = {
    "text-order": lambda case: (
        get_numeric_values(case) != sorted(get_numeric_values(case), key=str)
    ),
    "truncated": lambda case: any(value % 1 for value in get_numeric_values(case)),
    "sign-dropped": lambda case: min(get_numeric_values(case)) < 0,
    "missing-as-zero": lambda case: bool(
        get_required_features(case) & {"missing", "missing_values"}
    ),
    "three-classes": lambda case: max(case["labels"]) > 2,
    "weights-ignored": require_features("weights"),
    "one-merge-too-many": require_features("max_intervals"),
    "midpoint-ignored": require_option("cuts", "midpoint"),
    "round-stops-at-maximum": lambda c: (
        require_option("policy", "all")(c) and "max_intervals" in get_required_features(c)
    ),
    "first-limit-stops": lambda case: (
        has_threshold(case) and "max_intervals" in get_required_features(case)
    ),
    "threshold-forgotten": lambda case: (
        has_threshold(case) and "max_intervals" in get_required_features(case)
    ),
    "strict-threshold": has_threshold,
    "float-threshold": require_features("threshold"),
    **dict.fromkeys(["float-ties", "size-bias"], require_option("statistic", "pearson")),
    **dict.fromkeys(["kerber-ignored", "kerber-numerator"], require_option("statistic", "kerber")),
    **dict.fromkeys(["rightmost-tie", "all-for-first"], require_option("policy", "first")),
    **dict.fromkeys(["first-for-all", "broken-chain"], require_option("policy", "all")),
    **dict.fromkeys(
        ["round-passes-minimum", "min-intervals-ignored"], require_features("min_intervals")
    ),
    **dict.fromkeys(["alpha-reversed", "df-always-1", "df-always-2"], require_features("alpha")),
    **dict.fromkeys(
        ["min-samples-ignored", "share-rounded-down", "any-pair-competes"],
        require_features("min_samples"),
    ),
    **dict.fromkeys(
        ["monotonic-ignored", "monotonic-not-strict", "auto-by-mean"], require_features("monotonic")
    ),
}


@pytest.mark.parametrize("bug", KNOWN_BUGS)
def test_simulation_is_correct_where_its_bug_does_not_apply(bug):
    if bug in BUG_PRECONDITIONS:
        unaffected = [case for case in SIMULATED_CASES if not BUG_PRECONDITIONS[bug](case)]
    else:  # a column with one clear gap, and one value on each side of it
        rows = [(1, 0)] * 9 + [(2, 1)] * 9
        limits = {"max_intervals": 1} if "cut-" in bug else {"max_intervals": 2, "alpha": 0.1}
        unaffected = [build_case("x", rows, {"policy": policy, **limits}) for policy in POLICIES]
    assert unaffected
    for case in unaffected:
        assert simulate_cuts(build_request(case), bug) == case["expected"]["cuts"], case


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("statistic", ["pearson", "kerber", "kantardzic", "smoothed"])
@pytest.mark.parametrize(
    ("limits", "bugs"),
    [
        ({"max_intervals", "threshold"}, "threshold-forgotten first-limit-stops"),
        ({"threshold"}, "text-order truncated sign-dropped three-classes yates"),
    ],
)
def test_bugs_are_detected_under_each_variant_with_few_options(limits, bugs, statistic, policy):
    cases = [
        override_statistic(case, statistic)
        for case in SIMULATED_CASES
        if get_required_features(case) == {"policy", *limits}
    ]
    cases = [case for case in cases if case["options"]["policy"] == policy]
    for bug in bugs.split():
        assert any(
            simulate_bug(bug, case["values"], case["labels"], get_effective_options(case)).cuts
            != case["expected"]["cuts"]
            for case in cases
        ), bug


@pytest.mark.parametrize("name", ROUNDING_BUGS)
def test_near_ties_have_the_lower_score_on_either_side_under_each_policy(name):
    near = [case for case in CASES if get_bug_id(case) == name]
    assert all(get_required_features(case) == {"policy", "max_intervals"} for case in near)
    seen = {(case["options"]["policy"], *case["expected"]["cuts"]) for case in near}
    assert seen == {("first", 2), ("first", 3), ("all", 2), ("all", 3)}


@pytest.mark.parametrize("policy", POLICIES)
def test_alpha_only_program_gets_at_least_20_cases(policy):
    cases = [case for case in CASES if get_required_features(case) == {"policy", "alpha"}]
    assert sum(case["options"]["policy"] == policy for case in cases) >= 20


def test_cases_cover_every_option_and_statistic():
    options = [case["options"] for case in CASES]
    assert set().union(*options) == {*ChiMerge().get_params(), "weights"}
    assert {each.get("statistic", "pearson") for each in options} == set(STATISTICS)
    assert ALTERNATIVE_IMPLEMENTATIONS.keys() <= set(map(get_bug_id, CASES))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_expected_result_of_each_case_is_correct(case):
    expected = case["expected"]
    intervals = [(i["low"], i["high"], tuple(i["counts"])) for i in expected["intervals"]]
    scores = list(map(Fraction, expected["chi2"]))
    result = chimerge(case["values"], case["labels"], **case["options"])
    assert (result.intervals, result.chi2, result.cuts) == (intervals, scores, expected["cuts"])
    assert simulate_cuts(build_request(case), None) == expected["cuts"]
    if not isinstance(case["options"].get("cuts"), list):
        naive = fit_reference(case["values"], case["labels"], **case["options"])
        assert naive[:2] == (intervals, scores)


@pytest.mark.parametrize("policy", ["first", "all"])
def test_basic_cases_cover_decimals_signs_and_overflow(policy):
    plain = [c for c in CASES if get_required_features(c) == {"policy", "max_intervals"}]
    plain = [c for c in plain if c["options"]["policy"] == policy]
    kinds = {case["name"].rpartition("-")[0] for case in plain}
    assert {"truncated", "sign-dropped", "iris", "overflow"} <= kinds
    assert any(Fraction(s).denominator > 2**64 for c in plain for s in c["expected"]["chi2"])


VARIANTS = {
    "float-ties": "--statistic float-rows",
    "size-bias": "--statistic float-weighted",
    "all-for-first": "--statistic pearson --policy all",
    "first-for-all": "--statistic pearson --policy first",
    "kerber-ignored": "--statistic pearson",
    "cut-below": "--statistic pearson --cuts below",
}


def run_report(capsys, run_case, cases=SIMULATED_CASES):
    assert print_report(run_cases(cases, run_case), len(cases), run_case) == 1
    return capsys.readouterr().out


@pytest.mark.parametrize(("bug", "flags"), VARIANTS.items())
def test_published_variant_is_identified_and_not_diagnosed_as_a_bug(capsys, bug, flags):
    out = run_report(capsys, partial(simulate_cuts, bug=bug))
    assert f"Every response matches: {flags}\n" in out
    assert "bug" not in out
    assert ("Round 1:" in out) == (bug != "cut-below")  # cut-below leaves no failure


@pytest.mark.parametrize("bug", [name for name in KNOWN_BUGS if name not in VARIANTS])
def test_each_known_bug_is_diagnosed_uniquely(capsys, bug):
    out = run_report(capsys, partial(simulate_cuts, bug=bug))
    assert [name for name, meaning in KNOWN_BUGS.items() if meaning in out] == [bug]
    assert "Split points:" in out


def test_program_with_coarse_prebinning_fails(capsys):
    def run_case(request):
        return (
            fit_with_prebinning(request)
            if len(set(request["values"])) > 100
            else compute_case_cuts(request)
        )

    out = run_report(capsys, run_case, CASES)
    assert " 4 failed" in out
    assert "pre-binning" in out


def test_shifted_cuts_match_no_known_bug(capsys):
    out = run_report(capsys, lambda request: [cut + 1 for cut in simulate_cuts(request, None)])
    assert "No published variant or known bug was confirmed." in out


def run_main(capsys, code, *flags):
    status = main([*flags, "--", sys.executable, "-c", code])
    return status, capsys.readouterr().out


def test_correct_program_with_only_max_intervals_passes(capsys, in_process):
    code = """if True:
        import json, sys
        from chimerge import chimerge
        case = json.load(sys.stdin)
        most = case["options"]["max_intervals"]
        cuts = chimerge(case["values"], case["labels"], max_intervals=most).cuts
        print(json.dumps({"cuts": cuts}))"""
    status, out = run_main(capsys, code, "--policy", "first", "--only", "max_intervals")
    passed = int(out.split()[0])
    assert (status, out) == (0, f"{passed} passed, 0 failed, {len(CASES) - passed} skipped\n")
    assert passed >= 15


def test_variant_passes_with_the_flags_from_its_report(capsys, in_process):
    code = """if True:  # as R's chiM does it
        import json, sys
        from chimerge import chimerge
        case = json.load(sys.stdin)
        assert case["options"].keys() == {"policy", "alpha"}
        got = chimerge(case["values"], case["labels"], statistic="smoothed", **case["options"])
        pairs = zip(got.intervals, got.intervals[1:])
        print(json.dumps({"cuts": [(a.high + b.low) / 2 for a, b in pairs]}))"""
    flags = ["--policy", "first", "--only", "alpha"]
    status, out = run_main(capsys, code, *flags)
    assert status == 1
    # With these options, no case or held-out case distinguishes its statistic from Pearson's.
    assert "Every response matches: --statistic pearson --cuts midpoint\n" in out
    assert run_main(capsys, code, *flags, "--cuts", "midpoint")[0] == 0
    assert run_main(capsys, code, *flags, "--statistic", "smoothed", "--cuts", "midpoint")[0] == 0
    status, out = run_main(capsys, code, *flags, "--statistic", "smoothed", "--cuts", "below")
    assert (status, "pass --cuts midpoint" in out) == (1, True)


def test_expected_cuts_follow_the_flags(capsys, in_process):
    flags = ["--data", str(IRIS), "--policy", "first", "--max-intervals", "4"]
    flags += "--statistic", "kerber", "--cuts", "midpoint"
    _, out = run_main(capsys, "print('{\"cuts\": []}')", *flags)
    case = json.loads(re.search(r'{"values.*', out)[0])
    expected = compute_case_cuts(case, statistic="kerber", cuts="midpoint")
    assert f"Expected cuts: {expected}\n" in out


@pytest.mark.parametrize(
    "printed",
    [
        b'{"cuts": [1, 2.5]}',
        b'merging \xff\r\n{"cuts": [7]}\r\n{"cuts": [1, 2.5]}\r\n\r\n',
        json.dumps({"cuts": [1, 2.5], "more": {}}, indent=1).encode(),
    ],
)
def test_response_is_the_last_json_printed(printed):
    assert parse_response(printed) == [1, 2.5]


@pytest.mark.parametrize(
    ("code", "expected_text"),
    [
        ("raise SystemExit('bad\\x1b[2J')", "exit status 1: bad\\x1b[2J"),
        ("print('rubbish')", "as the last line, got b'rubbish"),
        ("print('[1]')", "as the last line, got b'[1]"),
        ("print('{\"cuts\": [true]}')", "as the last line, got"),
        ("while True: print('x' * 9999)", "one megabyte or more"),
        ("print('{\"skip\": true}')", f"0 passed, 0 failed, {len(CASES)} skipped"),
    ],
)
def test_program_errors_are_reported(capsys, code, expected_text):
    status, out = run_main(capsys, code, "--policy", "all", "--only", "alpha")
    assert status == 1
    assert expected_text in out
    assert not re.search("matches|bug|text-order", out)


def test_long_stderr_is_truncated_in_the_middle(capsys):
    code = "raise SystemExit('first line' + '\\n' * 5000 + 'last line')"
    _, out = run_main(capsys, code, "--policy", "all", "--only", "alpha")
    assert re.search(r"exit status 1: first line\s+\.\.\.\s+last line", out)


@pytest.mark.parametrize(("bug", "passed"), [(None, 4), ("truncated", 0)])
def test_data_flag_builds_cases_from_a_table(capsys, tmp_path, request, monkeypatch, bug, passed):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    if bug:  # the diagnosis takes many runs; the correct program covers real processes
        request.getfixturevalue("in_process")
    path = tmp_path / "flowers.csv"
    path.write_text("a,b,c,d,kind\n" + IRIS.read_text() + "?,inf,?,?,Iris-setosa\n1,1,1,1,\n")
    code = f"""if True:
        import json, sys
        from kit.known_bugs import simulate_bug
        print(json.dumps({{"cuts": simulate_bug({bug!r}, **json.load(sys.stdin)).cuts}}))"""
    status, out = run_main(capsys, code, "--data", str(path), "--policy", "first")
    assert out.startswith(f"{passed} passed, {4 - passed} failed, 4 skipped")
    assert (status, KNOWN_BUGS["truncated"] in out, "(column '" in out) == (bool(bug),) * 3


def test_program_with_a_child_process_times_out(capsys):
    code = (
        "import subprocess as s, sys; s.run([sys.executable, '-c', 'import time; time.sleep(600)'])"
    )
    status, out = run_main(capsys, code, "--timeout", "0.3")
    assert status == 1
    assert "Stopped after 3 timeouts" in out
    assert "timed out after 0.3 seconds" in out


def test_timeout_is_enforced_when_a_detached_child_holds_stdout(tmp_path):
    stays = f"import os, time\nwhile not os.path.exists({str(tmp_path / 'go')!r}): time.sleep(0.05)"
    # A new session, so that killing the process group does not reach it.
    child = f"[sys.executable, '-c', {stays!r}], start_new_session=True"
    code = f"import subprocess, sys; subprocess.run({child})"
    release = threading.Timer(30, (tmp_path / "go").touch)
    release.start()
    try:
        with pytest.raises(ProgramTimeout):
            execute_command([sys.executable, "-c", code], "", timeout=1)
        assert not (tmp_path / "go").exists()
    finally:
        release.cancel()
        (tmp_path / "go").touch()


@posix_only
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_signal_terminates_the_program(tmp_path, signal_name):
    number, fifo = getattr(signal, signal_name), tmp_path / "fifo"
    os.mkfifo(fifo)
    code = (
        f"import time; fifo = open({str(fifo)!r}, 'w'); time.sleep(20); print('alive', file=fifo)"
    )
    command = [sys.executable, SCRIPT, "--timeout", "60", "--", sys.executable, "-c", code]
    reset_handler = partial(signal.signal, number, signal.SIG_DFL)
    with subprocess.Popen(command, preexec_fn=reset_handler) as process, open(fifo) as pipe:
        time.sleep(0.05)  # let the kit return from starting the program
        process.send_signal(number)
        assert (process.wait(), pipe.read()) == (128 + number, "")


def test_progress_is_shown_only_on_a_terminal(capsys, monkeypatch):
    arguments = ["--data", str(IRIS), "--policy", "all", "--", sys.executable, "-c", "print(1)"]
    main(arguments)
    quiet = capsys.readouterr()
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    main(arguments)
    out, err = capsys.readouterr()
    assert (out, quiet.err) == (quiet.out, "")
    assert re.search(r"case 4 of 4\r {11}\rdiagnosing: run 1\r", err)


def test_unencodable_column_name_is_escaped(write_file):
    path = write_file("年龄,k\n1,a\n2,b\n")
    program = [sys.executable, "-c", "print('{\"cuts\": []}')"]
    env = {**os.environ, "PYTHONIOENCODING": "cp1252"}
    command = [sys.executable, SCRIPT, "--data", path, "--", *program]
    done = subprocess.run(command, env=env, capture_output=True)
    assert (done.returncode, done.stderr, b"\\u5e74\\u9f84" in done.stdout) == (1, b"", True)


def test_einval_on_windows_is_a_broken_pipe():
    code = """if True:
        import conformance, errno, sys
        def fail(*_):
            raise OSError(errno.EINVAL, "Invalid argument")
        conformance.run_cases = fail
        sys.exit(conformance.main(["--", "program"]))"""
    done = subprocess.run([sys.executable, "-c", code], cwd=SCRIPT.parent, capture_output=True)
    assert (done.returncode, done.stderr) == (141, b"")


def test_broken_pipe_exits_silently():
    flags = ["--policy", "all", "--only", "alpha", "--", sys.executable, "-c", "print(1)"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, SCRIPT, *flags], **pipes) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_nonexistent_program_is_an_error(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["--", "no-such-program"])
    assert "cannot run no-such-program" in capsys.readouterr().err
