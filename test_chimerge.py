"""Tests of chimerge.py.  Like the module, this file has a marker where the library ends."""

import ast
import copy
import csv
import decimal
import hashlib
import importlib
import inspect
import io
import itertools
import json
import math
import os
import pickle
import pydoc
import random
import re
import shutil
import signal
import sqlite3
import struct
import subprocess
import sys
import threading
import tracemalloc
import types
import warnings
from bisect import bisect_left, bisect_right
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from functools import cache, partial
from pathlib import Path
from xml.etree import ElementTree

import pytest

import chimerge as module
from chimerge import (
    POLICIES,
    Interval,
    Result,
    Round,
    chi_square,
    chimerge,
    critical_value,
    textbook,
)

ROOT = Path(__file__).parent
IRIS = ROOT / "iris.data"
IRIS_ROWS = [line.split(",") for line in IRIS.read_text().split()]
IRIS_X = [[float(field) for field in row[:4]] for row in IRIS_ROWS]
IRIS_Y = [row[4] for row in IRIS_ROWS]
EXACT_STATISTICS = ["pearson", "kerber", "kantardzic", "smoothed"]
FLOAT_STATISTICS = ["float-rows", "float-classes", "float-weighted"]
INF, NAN = math.inf, math.nan
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX")


# === Shared helpers ===


def import_or_skip(package):
    strict = os.environ.get("CHIMERGE_NO_SKIPS")
    return importlib.import_module(package) if strict else pytest.importorskip(package)


def find_readme_block(marker):
    """Return the only fenced block of the README that contains `marker`."""
    blocks = re.findall(r"(?s)```\w+\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"))
    [block] = [block for block in blocks if marker in block]
    return block


def get_major_version(package):
    return int(import_or_skip(package).__version__.partition(".")[0])


def get_iris_column(number):
    return [row[number - 1] for row in IRIS_X]


def get_counts(result):
    return [list(interval.counts) for interval in result.intervals]


def round_to_float32(value):
    """Return `value` rounded to float32 and upcast again, or None for None."""
    return value and struct.unpack("f", struct.pack("f", value))[0]


def build_container_factories(dtype):
    """Return, by name, functions that convert a list with nulls to a container of `dtype`."""
    np, pd, pl, pa = map(import_or_skip, ["numpy", "pandas", "polars", "pyarrow"])
    nullable = dtype if dtype == "string" else dtype.title()

    def split_into_chunks(array):
        return pa.chunked_array([array[: len(array) // 2], array[len(array) // 2 :]])

    def build_masked_array(items):
        return np.ma.array([item or 0 for item in items], dtype, mask=[i is None for i in items])

    factories = {
        "pyarrow": lambda items: pa.array(items, dtype),
        "dictionary": lambda items: pa.array(items, dtype).dictionary_encode(),
        "chunks of a dictionary": lambda items: split_into_chunks(
            pa.array(items, dtype).dictionary_encode()
        ),
        "polars": lambda items: pl.Series(items, dtype=getattr(pl, dtype.title())),
        "nullable": lambda items: pd.Series(items, dtype=nullable),
        "nullable values": lambda items: pd.Series(items, dtype=nullable).values,
        "objects": lambda items: pd.Series(items, dtype=object),
        "category": lambda items: pd.Series(items, dtype=object).astype("category"),
        "category values": lambda items: pd.Series(items, dtype=object).astype("category").values,
    }
    if dtype != "string":
        factories["masked"] = build_masked_array
    if "float" in dtype:
        factories |= {
            "array": lambda items: np.array(items, dtype),
            "scalars": lambda items: list(np.array(items, dtype)),
            "upcast list": lambda items: np.array(items, dtype).tolist(),
            "upcast array": lambda items: np.array(items, dtype).astype(float),
            "category of floats": lambda items: pd.Categorical(np.array(items, dtype)),
            "sparse": lambda items: pd.Series(np.array(items, dtype), dtype=pd.SparseDtype(dtype)),
        }
    return factories


def get_counts_and_scores(result):
    return get_counts(result), result.missing, result.unlabelled, result.chi2


CONTAINERS = {
    "floats": lambda texts: list(map(float, texts)),
    "Decimal": lambda texts: list(map(Decimal, texts)),
    "Fraction": lambda texts: list(map(Fraction, texts)),
    "mixed": lambda texts: [
        kind(text)
        for kind, text in zip(
            itertools.cycle([float, Decimal, import_or_skip("numpy").float32]), texts
        )
    ],
    "masked": lambda texts: import_or_skip("numpy").ma.array(list(map(float, texts)), "f4"),
    "pyarrow": lambda texts: import_or_skip("pyarrow").chunked_array(
        [list(map(float, texts))], "float32"
    ),
}
for dtype in "float64", "float32", "float16":
    CONTAINERS[f"{dtype} array"] = lambda texts, t=dtype: (
        import_or_skip("numpy").array(texts).astype(t)
    )
    CONTAINERS[f"{dtype} scalars"] = lambda texts, t=dtype: list(
        import_or_skip("numpy").array(texts).astype(t)
    )
for dtype in "float64", "float32", "Float64", "Float32":
    CONTAINERS[f"pandas {dtype}"] = lambda texts, t=dtype: import_or_skip("pandas").Series(
        map(float, texts), dtype=t
    )
CONTAINERS["pandas float32[pyarrow]"] = lambda texts: import_or_skip("pandas").Series(
    map(float, texts),
    dtype=import_or_skip("pandas").ArrowDtype(import_or_skip("pyarrow").float32()),
)
for dtype in "Float64", "Float32":
    CONTAINERS[f"polars {dtype}"] = lambda texts, t=dtype: (
        import_or_skip("polars").Series(texts).cast(getattr(import_or_skip("polars"), t))
    )


@pytest.fixture
def write_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_file(content, name="data.csv"):
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return write_file


@pytest.fixture
def run_cli(capsys):
    def run_cli(*argv):
        status = module.main(list(map(str, argv)))
        out, err = capsys.readouterr()
        assert status == 0, err
        assert err == "" or (err.startswith("Read ") and not out.startswith("Read "))
        return out

    return run_cli


@pytest.fixture
def run_failing_cli(capsys):
    def run_failing_cli(*argv):
        status = module.main(list(map(str, argv)))
        out, err = capsys.readouterr()
        assert (status, out, err.count("\n")) == (2, "", 1)
        return err

    return run_failing_cli


def read_csv(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def render_plot(run_cli, *argv):
    run_cli(*argv, "--plot", "plot.svg")
    return ElementTree.parse("plot.svg").getroot()


def get_svg_texts(svg):
    return [text.text for text in svg.findall(".//{*}text")]


def start_cli(*argv, **options):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen([sys.executable, ROOT / "chimerge.py", *argv], **{**pipes, **options})


# === The naive reference, which shares no code with the module ===


def compute_naive_float_score(left, right, statistic):
    """Compute a float statistic exactly as the module docstring specifies."""
    N, table = sum(left + right), []
    for counts in left, right:
        pairs = [(A, sum(counts) * (a + b) / N) for A, a, b in zip(counts, left, right)]
        table.append([(A - E) * (A - E) / E for A, E in pairs if E > 0])
    by_class = [first + second for first, second in zip(*table)]
    score = 0.0
    for term in by_class if statistic == "float-classes" else table[0] + table[1]:
        score += term
    return score * N if statistic == "float-weighted" else score


@cache
def compute_naive_score(left, right, statistic):
    if statistic in FLOAT_STATISTICS:
        return compute_naive_float_score(left, right, statistic)
    extra = Fraction(1, 10000) if statistic == "smoothed" else Fraction(0)
    table = [[count + extra for count in row] for row in (left, right)]
    total, score = sum(table[0] + table[1]), 0
    for row in table:
        for observed, *column in zip(row, *table):
            expected = sum(row) * sum(column) / total
            if statistic == "kantardzic" and expected == 0:
                expected = Fraction(1, 10)
            divisor = max(expected, Fraction(1, 2)) if statistic == "kerber" else expected
            score += (observed - expected) ** 2 / divisor if divisor else 0
    return score


def pool_naively(rows, classes, direction):
    """Return the lowest value of each interval after pooling to monotonic proportions."""
    rows = [row for row in rows if row[0] is not None]
    if direction == "auto":  # compare mean ranks by counting concordant cross-class pairs
        first, second = ([r for r in rows if r[1] == label] for label in classes)
        lead = sum(w * v * ((b > a) - (b < a)) for a, _, w in first for b, _, v in second)
        direction = "falling" if lead < 0 else "rising"
    groups = [[r for r in rows if r[0] == value] for value in sorted({r[0] for r in rows})]
    while True:
        weights = [[sum(w for _, y, w in group if y == c) for c in classes] for group in groups]
        proportions = [Fraction(b if direction == "rising" else a, a + b) for a, b in weights]
        wrong = [i for i in range(len(groups) - 1) if proportions[i] >= proportions[i + 1]]
        if not wrong:
            return [group[0][0] for group in groups]
        i = wrong[len(wrong) // 2]
        groups[i : i + 2] = [groups[i] + groups[i + 1]]


def merge_naively(
    rows, max_intervals, min_intervals, threshold, min_row_count, policy, statistic, monotonic
):
    """Return the intervals, the scores between them, and each round's score and merged cuts."""
    classes = sorted({label for _, label, _ in rows})
    starts, rounds = sorted({value for value, _, _ in rows if value is not None}), []
    starts = pool_naively(rows, classes, monotonic) if monotonic else starts
    rows = sorted(row for row in rows if row[0] is not None)
    keys = [value for value, _, _ in rows]
    while True:
        intervals = []
        for low, above in zip(starts, [*starts[1:], None]):
            stop = len(keys) if above is None else bisect_left(keys, above)
            inside = rows[bisect_left(keys, low) : stop]
            counts = tuple(sum(w for _, label, w in inside if label == c) for c in classes)
            intervals.append((low, max(r[0] for r in inside), counts))
        pairs = [(a[2], b[2]) for a, b in zip(intervals, intervals[1:])]
        scores = [compute_naive_score(a, b, statistic) for a, b in pairs]
        undersized = [i for i, (a, b) in enumerate(pairs) if min(sum(a), sum(b)) < min_row_count]
        candidates = undersized or range(len(pairs))
        lowest = min((scores[i] for i in candidates), default=None)
        if len(starts) <= min_intervals or not (
            undersized or len(starts) > max_intervals or lowest <= threshold
        ):
            return intervals, scores, rounds
        tied = [starts[i + 1] for i in candidates if scores[i] == lowest]
        rounds.append((lowest, tied[: 1 if policy == "first" else len(starts) - min_intervals]))
        starts = [start for start in starts if start not in rounds[-1][1]]


def fit_reference(values, labels, weights=None, **options):
    """Run merge_naively() on the arguments of chimerge()."""
    values = [None if value in options.get("missing_values", ()) else value for value in values]
    rows = zip(values, labels, weights or [1] * len(values))
    rows = [row for row in rows if row[1] is not None and row[2]]
    merged = [row for row in rows if row[0] is not None]
    threshold = Fraction(str(options.get("threshold", -1)))
    if "alpha" in options:
        df = len({label for _, label, _ in merged}) - 1
        threshold = critical_value(options["alpha"], df) if df else 0
    min_row_count = Fraction(str(options.get("min_samples", 0)))
    min_row_count *= sum(w for _, _, w in merged) if min_row_count < 1 else 1
    max_intervals = options.get("max_intervals", 6 if threshold < 0 else INF)
    rule = options.get("policy", "first"), options.get("statistic", "pearson")
    return merge_naively(
        rows,
        max_intervals,
        options.get("min_intervals", 1),
        threshold,
        min_row_count,
        *rule,
        options.get("monotonic"),
    )


def generate_case(seed):
    """Return values, labels and options; small counts and runs make ties common."""
    rng = random.Random(seed)
    size, classes, spread = rng.randint(1, 45), rng.randint(1, 4), rng.choice([4, 12, 40])
    values = [rng.randint(-spread, spread) / 4 for _ in range(size)]
    noise = rng.choice([0, 0.3, 1])
    labels = [rng.randrange(classes) if rng.random() < noise else v // 3 % classes for v in values]
    labels = list(map(int, labels))
    options = {
        "policy": rng.choice(["first", "all"]),
        "statistic": rng.choice(EXACT_STATISTICS + EXACT_STATISTICS[:1]),
    }
    if rng.random() < 0.6:
        options["max_intervals"] = rng.randint(1, 14)
    if rng.random() < 0.4:
        options["min_intervals"] = rng.randint(1, options.get("max_intervals", 10))
    if rng.random() < 0.5:
        limits = [("alpha", 0.05), ("alpha", 0.5), *(("threshold", t) for t in (0, 1.2, 2, 3))]
        options.update([rng.choice(limits)])
    if rng.random() < 0.3:
        options["min_samples"] = rng.choice([1, 2, 3, 7, 0.1, 0.25, 1000])
    if rng.random() < 0.3:
        heavy = rng.choice([0, 0, 10**18])
        options["weights"] = [1] + [rng.randint(0, 3) + heavy for _ in values[1:]]
    if rng.random() < 0.3:
        values[1:] = [None if rng.random() < 0.1 else value for value in values[1:]]
        labels[1:] = [None if rng.random() < 0.1 else label for label in labels[1:]]
    return values, labels, options


# === Textbook ===


def test_textbook_runs_standalone_and_matches_the_engine():
    imports = "from collections import Counter\nfrom fractions import Fraction\n"
    program = (
        imports
        + inspect.getsource(textbook)
        + "import sys\nprint(repr([textbook(*case) for case in eval(sys.stdin.read())]))"
    )
    inputs, expected = [], []
    for seed in range(400):
        values, labels, options = generate_case(seed)
        rows = [row for row in zip(values, labels) if None not in row]
        threshold = options.get("threshold")
        max_intervals = options.get("max_intervals", 3 if threshold is None else None)
        inputs.append((*zip(*rows), max_intervals, threshold, options["policy"]))
        rule = {"max_intervals": max_intervals, "threshold": threshold, "policy": options["policy"]}
        expected.append(chimerge(*zip(*rows), **rule).intervals)
    command = [sys.executable, "-I", "-S", "-c", program]
    printed = subprocess.check_output(command, input=repr(inputs), text=True)
    assert ast.literal_eval(printed) == expected


def test_policies_diverge_at_seven_intervals_of_sepal_width():
    def are_policies_equal(column, max_intervals):
        first, every = (
            textbook(get_iris_column(column), IRIS_Y, max_intervals, None, p) for p in POLICIES
        )
        return first == every

    assert [are_policies_equal(column, 6) for column in (1, 2, 3, 4)] == [True] * 4
    assert not are_policies_equal(2, 7)


# === Library and engine ===


# --- Public names ---


@pytest.mark.parametrize("record", [Result, Interval, Round])
def test_help_documents_each_result_field(record):
    assert "Alias for field" not in pydoc.render_doc(record)


def test_star_import_exports_the_public_names():
    namespace = {}
    exec("from chimerge import *", namespace)
    assert {"chimerge", "Result", "textbook"} <= namespace.keys()


# --- Against the reference ---


@pytest.mark.parametrize("seed", range(600))
def test_fit_matches_the_naive_reference(seed):
    values, labels, options = generate_case(seed)
    intervals, scores, rounds = fit_reference(values, labels, **options)
    result = chimerge(values, labels, **options)
    assert (result.intervals, result.chi2) == (intervals, scores)
    assert result.cuts == [low for low, _, _ in intervals[1:]]
    traced = chimerge(values, labels, trace=True, **options)
    assert traced._replace(trace=None) == result
    assert [(r.score, [right.low for _, right in r.pairs]) for r in traced.trace] == rounds
    midpoints = chimerge(values, labels, cuts="midpoint", **options).cuts
    assert midpoints == [(a[1] + b[0]) / 2 for a, b in zip(intervals, intervals[1:])]


@pytest.mark.parametrize("seed", range(300))
def test_monotonic_and_missing_values_match_the_naive_reference(seed):
    values, labels, options = generate_case(seed)
    values, labels = [0.1, 0.1, *values], [0, 1, *(y and y % 2 for y in labels)]
    if "weights" in options:
        options["weights"] = [1, 1, *options["weights"]]
    options |= {"monotonic": ["rising", "falling", "auto"][seed % 3], "missing_values": [-1, 0.25]}
    intervals, scores, rounds = fit_reference(values, labels, **options)
    result = chimerge(values, labels, **options)
    assert (result.intervals, result.chi2) == (intervals, scores)
    assert len(chimerge(values, labels, trace=True, **options).trace) == len(rounds)
    proportions = [Fraction(b, a + b) for a, b in get_counts(result)]
    assert proportions in (sorted(set(proportions)), sorted(set(proportions), reverse=True))


def test_auto_is_rising_when_the_mean_ranks_are_equal():
    assert chimerge([1, 2, 3, 4], "abba", monotonic="auto").cuts == [2]
    assert chimerge([1, 2, 3, 4], "abba", monotonic="falling").cuts == [4]


@pytest.mark.parametrize("seed", range(60))
def test_fixed_cuts_count_the_rows_between_them(seed):
    values, labels, options = generate_case(seed)
    cuts = sorted(n / 8 for n in random.Random(seed).sample(range(-30, 30), seed % 6))
    result = chimerge(values, labels, cuts=iter(cuts), statistic=options["statistic"])
    rows = [row for row in zip(values, labels) if None not in row]
    expected = []
    for low, above in zip([-INF, *cuts], [*cuts, INF]):
        inside = sorted(row for row in rows if low <= row[0] < above)
        ends = (inside[0][0], inside[-1][0]) if inside else (None, None)
        expected.append((*ends, tuple(sum(y == c for _, y in inside) for c in result.classes)))
    assert (result.cuts, result.intervals) == (cuts, expected)
    assert result.chi2 == [
        compute_naive_score(a[2], b[2], options["statistic"]) if any(a[2]) and any(b[2]) else 0
        for a, b in zip(expected, expected[1:])
    ]


@pytest.mark.parametrize("container", ["floats", "Decimal", "float32 array", "float16 scalars"])
def test_sentinels_are_missing_in_fit_and_transform(container):
    column = CONTAINERS[container](["-9", "-8.1", "-8.2", "1", "2"] * 100)
    result = chimerge(column, "abaab" * 100, missing_values=[-9, "-8.1"], threshold=0)
    assert (result.missing, get_counts(result)) == ((100, 100), [[200, 0], [0, 100]])
    assert result.transform(column) == [2, 2, 0, 0, 1] * 100


@pytest.mark.parametrize("seed", range(100))
def test_fit_is_invariant_to_row_order_label_names_scale_and_weighting(seed):
    values, labels, options = generate_case(seed)
    weights = [w % 10 for w in options.pop("weights", [1] * len(values))]
    result = chimerge(values, labels, weights=weights, **options)
    rows = [(v, label) for v, label, w in zip(values, labels, weights) for _ in range(w)]
    random.Random(seed).shuffle(rows)
    assert chimerge(*zip(*rows), **options) == result
    renamed = [None if label is None else "zyxw"[label] for label in labels]
    assert chimerge(values, renamed, weights=weights, **options).cuts == result.cuts
    warped = [None if value is None else math.exp(value) for value in values]
    assert get_counts(chimerge(warped, labels, weights=weights, **options)) == get_counts(result)


# --- Exactness and complexity ---


@pytest.mark.parametrize("policy", ["first", "all"])
@pytest.mark.parametrize("labels", [[0, 1] * 10_000, [0] * 10_000 + [1] * 10_000])
def test_long_ties_take_a_linear_number_of_score_evaluations(monkeypatch, labels, policy):
    # Disable caching, which would hide calls.
    monkeypatch.setattr(module, "_cache_results", lambda function: function)
    calls = []

    def compute_score(left, right):
        calls.append(None)
        assert len(calls) <= 4 * 20_000
        return (left[0] * right[1] - left[1] * right[0]) ** 2

    result = chimerge(range(20_000), labels, policy=policy, statistic=compute_score, trace=True)
    assert len(calls) >= 19_999
    assert sum(len(r.pairs) for r in result.trace) == 20_000 - len(result.intervals)


def test_scores_are_exact_beyond_the_float_range():
    big = 10**400
    rows = [1, 1, 2, 2, 3, 3], "ababab"
    result = chimerge(*rows, weights=[big + 1, big, big, 2 * big, big, big], max_intervals=2)
    assert result.cuts == [2]
    assert "Split points: 2" in str(result)


def test_threshold_comparison_is_exact():
    rows = {"values": [1, 1, 2], "labels": "abb", "weights": [1, 2, 3]}  # the pair scores 6/5
    epsilon = Fraction(1, 10**60)
    assert chimerge(**rows, threshold=Fraction(6, 5) - epsilon).cuts == [2]
    assert chimerge(**rows, threshold=Decimal("1.2")).cuts == []


def test_sort_keys_distinguish_farey_neighbors():
    rows = {"values": [1, 1, 2, 2], "labels": "abab", "weights": [1009, 2003, 3001, 4999]}
    [score] = chimerge(**rows).chi2
    below = pow(score.numerator, -1, score.denominator)
    neighbour = score - Fraction(1, score.denominator * below)
    assert neighbour.denominator < score.denominator
    assert chimerge(**rows, threshold=neighbour).cuts == [2]


def test_intervals_are_left_closed_for_every_numeric_type():
    assert chimerge([1, 2], "ab").transform([2, 2.0, Fraction(2), Decimal(2)]) == [1, 1, 1, 1]


def test_fractional_min_samples_is_an_exact_decimal():
    labels = [0] * 7 + [1] * 93  # 0.07 * 100 is 7.000000000000001 in floats
    assert chimerge(range(100), labels, min_samples=0.07, threshold=1).cuts == [7]


def test_distinct_nan_objects_take_linear_work(monkeypatch):
    class OldNaN(float):
        """A NaN as in Python 3.9, where all have one hash."""

        def __hash__(self):
            return 0

        def __eq__(self, other):
            comparisons.append(None)
            return False

    monkeypatch.setattr(sys, "version_info", (3, 9))
    comparisons, nans = [], [OldNaN("nan") for _ in range(500)]
    result = chimerge([*range(1000), *nans, *range(500)], ["a"] * 1500 + nans)
    assert (result.missing, result.unlabelled) == ((500,), 500)
    assert len(comparisons) <= 4 * 500


def test_rows_sorted_by_class_use_bounded_memory():
    np = import_or_skip("numpy")
    labels = np.tile(np.repeat(np.arange(1000), 50), 2)
    tracemalloc.start()
    result = chimerge(labels % 3, labels)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert get_counts(result) == [[100 * (c % 3 == v) for c in range(1000)] for v in range(3)]
    assert peak < 100 * len(labels)


# --- Counting and cut positions ---


def test_missing_values_and_labels_are_counted_without_affecting_cuts():
    values, labels = [1, 2, 3, 4], ["a", "a", "b", "b"]
    clean = chimerge(values, labels, alpha=0.1)
    result = chimerge([*values, NAN, None, 5, 6], [*labels, "a", "c", None, NAN], alpha=0.1)
    assert (result.cuts, result.threshold) == (clean.cuts, clean.threshold)
    assert (result.classes, result.missing, result.unlabelled) == (["a", "b", "c"], (1, 0, 1), 2)
    assert result.transform([NAN, None, Decimal("nan"), -INF, INF]) == [2, 2, 2, 0, 1]
    assert str(result).splitlines()[4].split() == ["2", "missing", "1", "0", "1"]


@pytest.mark.parametrize("distinct", [10, 5000])
def test_counts_are_correct_at_low_and_high_cardinality(distinct):
    rng = random.Random(distinct)
    rows = [(rng.randrange(distinct), rng.choice("abcde")) for _ in range(2048)]
    result = chimerge(*zip(*rows), min_intervals=distinct)
    found = {(i.low, c): n for i in result.intervals for c, n in zip("abcde", i.counts) if n}
    assert found == Counter(rows)


@pytest.mark.parametrize(
    ("low", "high", "cut"),
    [
        (1, 2, 1.5),
        (2**60, 2**60 + 2, 2**60 + 1),
        (2**60, 2**60 + 1, 2**60 + 1),
        (10**400, 10**400 + 1, 10**400 + 1),
        (-INF, 3.0, 3.0),
        (3.0, INF, INF),
        (1e308, 1.7e308, 1.35e308),
        (0.0, 5e-324, 5e-324),
        (Decimal("0.1"), Decimal("0.2"), 0.15),
        (Fraction(1, 4), 1, 0.625),
    ],
)
def test_midpoints(low, high, cut):
    result = chimerge([low, high], "ab", cuts="midpoint")
    assert repr(result.cuts) == repr([cut])
    assert result.transform([low, high]) == [0, 1]


def test_sign_of_zero_is_independent_of_row_order():
    assert repr(chimerge([-0.0, 0.0, -1], "aab").cuts) == "[0.0]"


@pytest.mark.parametrize(
    ("edges", "cuts"),
    [
        ([-INF, 3, INF], [3]),
        ([-INF, 3], [3]),
        ([3, INF], [3, INF]),
        ([-INF, 3, INF, INF], [3, INF]),
        ([-INF, INF], []),
    ],
)
def test_cuts_starting_at_minus_infinity_are_bin_edges(edges, cuts):
    assert chimerge([1, 5], "ab", cuts=edges).cuts == cuts


# --- Columns ---


def test_iterables_are_accepted_and_not_mutated():
    values, labels, weights = [3, 1, 2, None], ["b", "a", "a", "b"], [1, 2.0, True, 1]
    before = copy.deepcopy((values, labels, weights))
    result = chimerge(values, labels, weights=weights)
    assert (values, labels, weights) == before
    assert chimerge(iter(values), iter(labels), weights=iter(weights)) == result
    assert pickle.loads(pickle.dumps(result)) == result


def test_large_integers_with_nulls_keep_full_precision():
    np, pd, pl = import_or_skip("numpy"), import_or_skip("pandas"), import_or_skip("polars")
    big = 2**53
    values, labels = [big + 1, big, None, 3], ["a", "b", "b", None]
    expected = chimerge(values, labels)
    for column, classes in [
        (pd.Series(values, dtype="Int64"), pd.Series(labels, dtype="string")),
        (pd.Series(values, dtype=object), pd.Categorical(labels)),
        (pl.Series(values), pl.Series(labels)),
        (import_or_skip("pyarrow").array(values), import_or_skip("pyarrow").array(labels)),
        (pd.Series(values, dtype="int64[pyarrow]"), [*labels[:3], np.ma.masked]),
        (np.ma.array([big + 1, big, 0, 3], mask=[0, 0, 1, 0]), np.array(labels)),
        ([np.int64(big + 1), np.uint64(big), np.float32("nan"), np.int8(3)], labels),
    ]:
        result = chimerge(column, classes)
        assert repr(result) == repr(expected)
        assert result.transform(column) == [1, 0, 2, 0]


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f8", "i1", "u8"])
def test_strided_array(dtype):
    column = import_or_skip("numpy").array([1, 9, 2, 9, 3, 9], dtype)[::2]
    assert chimerge(column, [0, 0, 1], max_intervals=2).cuts == [3]


@pytest.mark.parametrize(
    "column",
    [
        "polars.Series([4.9, 5.1, None], dtype=polars.Float32)",
        "pyarrow.array([4.9, 5.1, None], 'f4')",
    ],
)
def test_columns_work_without_numpy(column):
    library = column.partition(".")[0]
    if library == "pyarrow" and get_major_version("pyarrow") < 18:
        pytest.skip("this pyarrow itself needs NumPy")
    import_or_skip(library)
    code = f"""if True:
        import sys; sys.modules["numpy"] = None; sys.path.insert(0, sys.argv[1])
        import chimerge, {library}
        result = chimerge.chimerge({column}, [0, 1, 1])
        print(result.missing, result.transform({column}), result.transform([5.0, 5.1]))"""
    printed = subprocess.check_output([sys.executable, "-B", "-c", code, ROOT], text=True)
    assert printed == "(0, 1) [0, 1, 2] [0, 1]\n"


@pytest.mark.parametrize("seed", range(36))
def test_every_value_container_matches_its_list(seed):
    rng = random.Random(seed)
    kind = ["float32", "float64", "int16"][seed % 3]
    pool = range(-60, 60) if kind == "int16" else [n / 10 for n in range(-60, 60)]
    values = rng.choices([*pool, *[None] * rng.choice([0, 6])], k=rng.choice([20, 400, 1600]))
    labels = rng.choices("abc", k=len(values))
    rules = [
        {},
        {"missing_values": [0.3, 5.1, 5]},
        {"cuts": [-0.7, 4.9, 5.1]},
        {"max_intervals": 99},
    ]
    options = rules[seed % 4]
    expected = chimerge(values, labels, **options)
    indices = expected.transform(values)
    containers_by_name = {
        name: build_container(values)
        for name, build_container in build_container_factories(kind).items()
    }
    for name, column in containers_by_name.items():
        result = chimerge(column, labels, **options)
        assert get_counts_and_scores(result) == get_counts_and_scores(expected), name
        assert expected.transform(column) == indices, name
        assert result.transform(rng.choice([values, *containers_by_name.values()])) == indices, name


@pytest.mark.parametrize("size", [20, 400])
@pytest.mark.parametrize(("kind", "classes"), [("string", ["b", "a"]), ("int16", [7, 0, 3])])
def test_every_label_container_matches_its_list(kind, classes, size):
    rng = random.Random(size)
    values = import_or_skip("numpy").array(rng.choices(range(30), k=size))
    labels = rng.choices([*classes, None], k=size)
    expected = chimerge(values.tolist(), labels)
    for name, build_container in build_container_factories(kind).items():
        assert repr(chimerge(values, build_container(labels))) == repr(expected), name


def generate_array(rng, dtype, size):
    """Return a random array, the same values as a list, and labels."""
    spread = rng.choice([3, 200])
    values = [rng.randrange(spread) for _ in range(size)]
    if "f" in dtype:
        values = [rng.choice([v / 10, v / 10, -v / 10, NAN, INF, -INF]) for v in values]
    elif dtype == "?":
        values = [v % 2 for v in values]
    elif dtype == "i8" and rng.random() < 0.5:
        values = [v + 2**60 for v in values]
    classes = rng.choice([range(2), range(-50, 50), [0.5, 1.5, NAN], ["a", "b", None]])
    labels = rng.choices(classes, k=size)
    values[0], labels[0] = 1.0 if "f" in dtype else 1, classes[0]
    return import_or_skip("numpy").array(values, dtype), values, labels


DTYPES = ["f8", "f4", "f2", ">f4", "i8", "u1", "?"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("seed", range(14))
def test_array_counting_matches_list_counting(monkeypatch, seed, dtype):
    rng = random.Random(f"{seed}{dtype}")
    array, values, labels = generate_array(rng, dtype, rng.choice([1, 40, 1600]))
    max_intervals = rng.choice([2, 9])
    expected = chimerge(values, labels, max_intervals=max_intervals)
    monkeypatch.delattr(module, "_count_list_values")  # prove that NumPy does the counting
    for containers_by_name in labels, import_or_skip("numpy").array(labels):
        assert repr(chimerge(array, containers_by_name, max_intervals=max_intervals)) == repr(
            expected
        )
    assert expected.transform(array) == expected.transform(values)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("seed", range(8))
def test_short_masked_and_weighted_arrays_match_lists(seed, dtype):
    np, rng = import_or_skip("numpy"), random.Random(f"{seed}{dtype}")
    size = rng.choice([1, 40, 900])
    array, values, labels = generate_array(rng, dtype, size)
    if seed % 2:
        array = np.ma.array(array, mask=[i and rng.random() < 0.2 for i in range(size)])
        values = [None if hidden else v for v, hidden in zip(values, array.mask)]
    weights = np.array([1, *rng.choices(range(4), k=size - 1)]) if seed % 4 < 2 else None
    expected = chimerge(values, labels, weights=weights)
    for column in array, list(array):
        assert repr(chimerge(column, labels, weights=weights)) == repr(expected)
        assert expected.transform(column) == expected.transform(values)


@pytest.mark.filterwarnings("error")
def test_column_is_converted_without_the_deprecated_to_list():
    class Categorical(import_or_skip("pandas").Categorical):
        def to_list(self):
            warnings.warn("as in pandas 2.3", FutureWarning, stacklevel=2)

    assert chimerge(Categorical([1, 5]), Categorical(["a", "b"])).cuts == [5]


# --- float32 aliases ---


@pytest.mark.parametrize("fit_upcast", [False, True])
def test_iris_intervals_survive_a_float32_round_trip(fit_upcast):
    for short in map(get_iris_column, (1, 2, 3, 4)):
        upcast = list(map(round_to_float32, short))
        result = chimerge(upcast if fit_upcast else short, IRIS_Y)
        expected = [bisect_right(chimerge(short, IRIS_Y).cuts, value) for value in short]
        assert result.transform(upcast) == result.transform(short) == expected


def test_only_the_float32_alias_below_a_cut_gets_its_interval():
    alias = round_to_float32(5.1)
    probes = [math.nextafter(alias, 0), alias, math.nextafter(alias, 9), math.nextafter(5.1, 0)]
    assert chimerge([5, 5.1], "ab").transform(probes) == [0, 1, 0, 0]


@pytest.mark.parametrize("high", [round_to_float32(5.1), 5.09999995])
def test_alias_stays_in_an_interval_whose_fitted_values_reach_it(high):
    assert chimerge([high, 5.1], "ab").transform([round_to_float32(5.1)]) == [0]


def test_alias_above_its_cut_can_be_a_distinct_value():
    values = [4, 4.9, round_to_float32(4.9)]
    assert chimerge(values, "aba").transform(values) == [0, 1, 2]


def test_alias_is_counted_below_its_cut_if_a_higher_value_is():
    values = [4.0, 5.099999904632568, 5.09999995]
    result = chimerge(values, "abb", cuts=[5.1])
    assert (get_counts(result), result.transform(values)) == ([[1, 2], [0, 0]], [0, 0, 0])


def test_alias_that_is_a_fixed_cut_starts_an_interval():
    cuts = [round_to_float32(5.1), 5.1]
    assert chimerge([1], "a", cuts=cuts).transform(cuts) == [1, 2]


@pytest.mark.parametrize(("other", "index"), [(5.0, 1), (5.09999995, 0)])
def test_fixed_cuts_count_an_alias_consistently_with_transform(other, index):
    result = chimerge([round_to_float32(5.1), other], "ab", cuts=[5.1])
    assert result.intervals[index].counts[0] == 1
    assert result.transform([round_to_float32(5.1)]) == [index]


@pytest.mark.parametrize(
    "cut",
    [5.09999991, 123456770.0],
    ids=["no float32, nor the shortest decimal of one", "from 2**24 up"],
)
def test_numbers_without_a_float32_alias(cut):
    assert round_to_float32(cut) < cut
    assert chimerge([0, cut], "ab").transform([round_to_float32(cut)]) == [0]


def test_edited_cuts_have_aliases_regardless_of_stale_intervals():
    assert chimerge([9, 10], "ab")._replace(cuts=[5.1]).transform([round_to_float32(5.1)]) == [1]


def test_float16_equal_to_a_fixed_cut_is_transformed_as_counted():
    column = import_or_skip("numpy").array([300.25], "f2")  # 300.25 in float16 prints as 300.2
    result = chimerge(column, "a", cuts=[300.25])
    assert (get_counts(result), result.transform(column)) == ([[1], [0]], [0])


def test_hundreds_of_cuts_that_collide_in_float16():
    result = chimerge([1], "a", cuts=[1 + i / 10**9 for i in range(1, 301)])
    assert (
        result.transform(import_or_skip("numpy").array([1, 2, NAN] * 600, "f2"))
        == [0, 300, 301] * 600
    )


def test_indexer_cache_distinguishes_equal_cuts_with_different_decimals():
    value = 2**60 + 1  # 2.0**60 prints as a number 24 above 2**60
    assert [chimerge([0, cut], "ab").transform([value]) for cut in (2**60, 2.0**60)] == [[1], [0]]


@pytest.mark.parametrize("size", [1, 200, 900])
@pytest.mark.parametrize(
    ("dtype", "sentinel"),
    [("f4", 99999999), ("f4", -2147483647), ("f4", 0.123456789), ("f2", -9999)],
)
def test_sentinel_matches_a_low_precision_column_as_numpy_does(dtype, sentinel, size):
    np = import_or_skip("numpy")
    rounded = np.array(sentinel, dtype)
    column = np.array([rounded, np.nextafter(rounded, np.array(0, dtype))] * size, dtype)
    for values in column, list(column):
        result = chimerge(values, "ab" * size, missing_values=[sentinel])
        assert (result.missing, result.transform(values)) == ((size, 0), [1, 0] * size)
    # In float64, the rounded sentinel is a different number.
    assert result.transform([float(rounded)]) == [0]


def test_sentinel_that_overflows_or_underflows_matches_nothing():
    column = import_or_skip("numpy").array([0, INF, 1], "f4")
    result = chimerge(column, "aaa", missing_values=[1e-60, 1e60, 10**400], max_intervals=1)
    assert result.transform(column) == result.transform(list(column)) == [0, 0, 0]


@pytest.mark.parametrize("sentinel", [9.96921e36, 1e20, 10**20, -1e15, 3.4028235e38])
def test_large_sentinel_stays_missing_after_an_upcast(sentinel):
    upcast = round_to_float32(sentinel)
    values = [upcast, sentinel, math.nextafter(upcast, 0), 1]
    for declared in sentinel, upcast:
        result = chimerge(values, "abab", missing_values=[declared], max_intervals=1)
        assert (result.missing, result.transform(values)) == ((1, 1), [1, 1, 0, 0])


def test_cuts_and_sentinels_accept_float32():
    series = partial(import_or_skip("pandas").Series, dtype="float32")
    result = chimerge([1, 9], "ab", cuts=series([4.9, 5.1]), missing_values=series([-99.9]))
    assert (result.cuts, result.settings["missing_values"]) == ([4.9, 5.1], [-99.9])


# --- Numeric types ---


def test_numpy_settings_do_not_affect_results():
    np = import_or_skip("numpy")
    column = np.array([1e-40, 1.2345678, 1.2345679, 2.5], "f4")
    with np.printoptions(legacy="1.13"), np.errstate(all="raise"):
        assert chimerge(column[1:], "aba").cuts == [1.2345679, 2.5]
        assert chimerge(column, "abab", cuts=[1e-60, 1e60]).transform(column) == [1, 1, 1, 1]


def test_decimal_context_does_not_affect_results():
    def format_result():
        values = list(map(Decimal, map(str, get_iris_column(1))))
        return str(chimerge(values, IRIS_Y, threshold=Decimal("4.6"), cuts="midpoint"))

    with decimal.localcontext() as context:
        context.prec, context.rounding = 2, decimal.ROUND_UP
        context.traps[decimal.FloatOperation] = context.traps[decimal.Inexact] = True
        strict = format_result()
    assert strict == format_result()


@pytest.mark.parametrize("size", [7, 400])
def test_every_float16_is_indexed_by_its_decimal_value(size):
    np, rng = import_or_skip("numpy"), random.Random(size)
    array = np.arange(2**16, dtype="u2").view("f2")
    inner = {Fraction(rng.randrange(-9999, 9999), rng.choice([7, 10, 10**9])) for _ in range(size)}
    cuts = [-(10**400), *sorted(inner), 65500, 10**400, INF]
    result = chimerge([1], "a")._replace(cuts=cuts)
    texts = list(map(str, array))
    expected = [len(cuts) + 1 if t == "nan" else bisect_right(cuts, Decimal(t)) for t in texts]
    assert result.transform(array) == expected


def test_sentinels_in_an_integer_array():
    result = chimerge([1, 5], "ab", missing_values=[-9, 3])
    assert (
        result.transform(import_or_skip("numpy").array([-9, -8, 3, 4, 5] * 100))
        == [2, 0, 2, 0, 1] * 100
    )


def test_float32_subject_to_double_rounding_is_one_value_in_every_container():
    # Double rounding via float64 gives the adjacent float32.
    np, sentinel = (import_or_skip("numpy"), -7.038531e-26)
    near = (np.float32(sentinel).view("u4") + np.arange(-3, 4)).astype("u4").view("f4")
    result = chimerge([1], "a", missing_values=[sentinel])
    for column in near, list(near), near.tolist():
        assert result.transform(column) == [0, 0, 0, 1, 0, 0, 0]


def test_float32_value_is_the_decimal_that_numpy_prints():
    np = import_or_skip("numpy")
    bits = np.array(random.Random(0).sample(range(2**23, 255 * 2**23), 2000), "u4")
    values = np.sort(bits.view("f4"))
    result = chimerge(values, [0] * 2000, min_intervals=2000)
    assert result.cuts == [float(str(value)) for value in values[1:]]


def test_large_integers_and_floats_compare_by_decimal_value():
    result = chimerge([10**23 - 1, 1e23, 10**23, 0.5], "abba", threshold=0)  # 1e23 < 10**23 - 1
    assert get_counts(result) == [[2, 0], [0, 2]]
    assert result.transform([10**23 - 1, 1e23, 10**23]) == [0, 1, 1]


# --- Errors and limits ---


@pytest.mark.parametrize(
    ("build_input", "expected_text"),
    [
        (lambda: import_or_skip("polars").LazyFrame({"x": [1, 2]}), r"collect\(\)"),
        (
            lambda: import_or_skip("numpy").array([[1], [2]]).view(import_or_skip("numpy").matrix),
            r"asarray\(\)",
        ),
        (lambda: import_or_skip("scipy.sparse").csr_matrix([[1], [2]]), r"toarray\(\)"),
    ],
)
def test_unsupported_container_error_suggests_a_conversion(build_input, expected_text):
    with pytest.raises(TypeError, match=expected_text):
        chimerge(build_input(), "ab")


def test_longdouble_error_suggests_a_conversion():
    column = import_or_skip("numpy").array([1, 2], "longdouble")
    if column.itemsize == 8:
        pytest.skip("here a longdouble is a double")
    for values in column, list(column):
        with pytest.raises(TypeError, match=r"astype\(float\)"):
            chimerge(values, "ab")


@pytest.mark.parametrize("dtype", ["M8[D]", "M8[us]", "M8[ns]", "m8[s]", "m8[ns]"])
def test_datetimes_are_rejected_in_every_unit(dtype):
    dates = import_or_skip("numpy").array([1, 2], dtype)
    for column in dates, list(dates), import_or_skip("pandas").Series(dates):
        with pytest.raises(TypeError, match="must be a number"):
            chimerge(column, "ab")
        with pytest.raises(TypeError, match="must be a number"):
            chimerge([1, 2], "ab").transform(column)


def test_class_count_is_limited_to_1000():
    assert len(chimerge([0] * 1000, range(1000)).classes) == 1000
    for weights in None, [1] * 1001:
        with pytest.raises(ValueError, match="more than 1,000 classes"):
            chimerge([0] * 1001, range(1001), weights=weights)


@pytest.mark.parametrize(
    ("arguments", "error", "expected_text"),
    [
        ({"values": [], "labels": []}, ValueError, "^no data: no row has a label$"),
        ({"labels": [None, None]}, ValueError, "^no data: no row has a label$"),
        ({"values": [None, NAN]}, ValueError, "no data"),
        ({"weights": [0, 0]}, ValueError, "no data.*weight above zero"),
        ({"values": [1]}, ValueError, "1 values and 2 labels"),
        ({"weights": [1]}, ValueError, "2 values and 1 weights"),
        ({"values": [1, "10"]}, TypeError, "'10'"),
        ({"values": [1, 2j]}, TypeError, "2j"),
        ({"values": [[1], [2]]}, TypeError, r"\[1\]"),
        ({"labels": [1, "a"]}, TypeError, "1 and 'a'"),
        ({"values": {0: 5, 1: 7}}, TypeError, "by its keys"),
        ({"labels": {0: "a", 1: "a"}}, TypeError, "by its keys"),
        ({"weights": {1: 5, 2: 7}}, TypeError, "by its keys"),
        ({"weights": [1, -1]}, ValueError, "-1"),
        ({"weights": [1, 0.5]}, ValueError, "^each weight .scale and round.* 0.5"),
        ({"values": range(21), "labels": map(float, range(21))}, ValueError, "integers or text"),
        ({"weights": [1, None]}, ValueError, "None"),
        ({"weights": [1, INF]}, ValueError, "inf"),
        ({"max_intervals": 0}, ValueError, "max_intervals"),
        ({"max_intervals": 2.5}, ValueError, "2.5"),
        ({"max_intervals": "2"}, TypeError, "'2'"),
        ({"min_intervals": 0}, ValueError, "min_intervals"),
        ({"min_intervals": 3, "max_intervals": 2}, ValueError, "must not exceed"),
        ({"alpha": 0.1, "threshold": 2}, ValueError, "not both"),
        ({"alpha": 0}, ValueError, "alpha"),
        ({"alpha": 1, "labels": "aa"}, ValueError, "alpha"),
        ({"threshold": -1}, ValueError, "-1"),
        ({"threshold": NAN}, ValueError, "nan"),
        ({"min_samples": 1.5}, ValueError, "1.5"),
        ({"policy": "last"}, ValueError, "'last'"),
        ({"cuts": [2, 1]}, ValueError, "strictly increasing"),
        ({"cuts": [4.9, Decimal("4.9")]}, ValueError, "strictly increasing"),
        ({"cuts": [NAN]}, TypeError, "each cut must be a number"),
        ({"cuts": ["x"]}, TypeError, "'x'"),
        ({"cuts": {0: [1], 1: [2]}}, TypeError, "per-column options"),
        ({"missing_values": {"x": [-9]}}, TypeError, "per-column options"),
        ({"missing_values": [[-9]]}, TypeError, r"missing_values must be a number, got \[-9\]"),
        ({"missing_values": "-9,-8"}, ValueError, "one item per sentinel"),
        ({"cuts": [1], "max_intervals": 6}, ValueError, "max_intervals does not apply"),
        ({"cuts": [1], "monotonic": "auto"}, ValueError, "monotonic does not apply"),
        ({"monotonic": "up"}, ValueError, "'up'"),
        ({"monotonic": "auto", "labels": "aa"}, ValueError, "2 classes, got 1"),
        ({"monotonic": "auto", "values": [1, 2, 3], "labels": "abc"}, ValueError, "got 3"),
        ({"cuts": "upper"}, ValueError, "'upper'"),
        ({"statistic": "yates"}, ValueError, "'yates'"),
        ({"statistic": lambda a, b: NAN}, ValueError, "other than NaN or -inf"),
        ({"statistic": lambda a, b: -INF}, ValueError, "other than NaN or -inf"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, error, expected_text):
    with pytest.raises(error, match=expected_text):
        chimerge(**{"values": [1, 2], "labels": "ab", **arguments})


def test_mappings_are_rejected_as_columns():
    with pytest.raises(TypeError, match="by its keys"):
        chimerge([1, 2], "ab").transform({0: 5})
    with pytest.raises(TypeError, match="by its keys"):
        chi_square(Counter([0, 1, 1]), Counter([0, 0, 1]))


def test_transform_rejects_text():
    with pytest.raises(TypeError, match="'3'"):
        chimerge([1], "a").transform(["3"])


# --- Result formatting ---


@pytest.mark.parametrize(
    ("options", "ending"),
    [
        ({"monotonic": "auto"}, "maximum is 6; the proportion of good falls (selected by auto)."),
        ({"monotonic": "falling"}, "maximum is 6; the proportion of good falls."),
        (
            {"monotonic": "rising"},
            "remains; the proportion of good is constrained to be rising; try falling.",
        ),
        (
            {"monotonic": "rising", "max_intervals": 1},
            "the proportion of good is constrained to be rising.",
        ),
        (
            {"monotonic": "auto", "threshold": 99},
            "no trend selected by auto remains in the proportion of good.",
        ),
        (
            {"monotonic": "auto", "min_intervals": 3},
            "(selected by auto), which overrides the minimum.",
        ),
    ],
)
def test_stop_reason_names_the_monotonic_class_and_direction(options, ending):
    result = chimerge([1, 2, 3, 4], ["good", "good", "bad", "bad"], **options)
    assert str(result).endswith(ending)
    assert ending in result._repr_html_()


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"max_intervals": 3}, "3 intervals remain, and the maximum is 3"),
        ({"alpha": 0.1}, "the lowest chi-square, 5.0657, is above the threshold, 4.6052"),
        ({"threshold": 999, "min_intervals": 2}, "2 intervals remain, and the minimum is 2"),
        ({"threshold": 999}, "only one interval remains"),
        ({"min_samples": 40}, "the maximum is 6; every interval satisfies min_samples"),
    ],
)
def test_stop_reason_names_the_criteria(options, reason):
    assert str(chimerge(get_iris_column(1), IRIS_Y, **options)).endswith(f"{reason}.")


def build_cut_editor(cuts):
    def replace_cuts(result):
        result.cuts[:] = cuts
        return result

    return replace_cuts


# Each edit applies to a result with the cuts 5 and 9, fitted on the values 1, 3, 5, 7 and 9.
EDITS = {
    "moved": build_cut_editor([2, 9]),
    "deleted": build_cut_editor([9]),
    "added": build_cut_editor([5, 9, 20]),
    "replaced": lambda result: result._replace(cuts=[5, 6]),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("options", [{"max_intervals": 3, "trace": True}, {"cuts": [5, 9]}])
def test_edited_result_prints_without_stale_counts(edit, options):
    result = chimerge([1, 3, 5, 7, 9], ["no", "no", "yes", "yes", "no"], **options)
    assert result.transform([4, 6]) == [0, 1]
    result = EDITS[edit](result)
    assert result.transform([4, 6]) == [bisect_right(result.cuts, value) for value in (4, 6)]
    assert [line.split(None, 1)[1] for line in str(result).splitlines()[2:-1]] == result.ranges[:-1]
    assert not re.search("yes|rows", result._repr_html_())


CUT_CONTAINERS = {
    "tuple": tuple,
    "array": lambda cuts: import_or_skip("numpy").array(cuts),
    "32-bit": lambda cuts: import_or_skip("numpy").array(cuts, "f4" if cuts[0] % 1 else "i4"),
    "scalars": lambda cuts: list(import_or_skip("numpy").array(cuts)),
}


@pytest.mark.parametrize("container", CUT_CONTAINERS)
@pytest.mark.parametrize("cuts", [[5, 9], [4.1, 8.5], [2, 9]])
@pytest.mark.parametrize("missing_values", [None, [-9, -8]])
def test_edited_cuts_can_be_in_any_container(container, cuts, missing_values):
    result = chimerge([1, 3, 5, 7, 9], "aabba", max_intervals=3, missing_values=missing_values)
    expected, edited = (result._replace(cuts=c) for c in (cuts, CUT_CONTAINERS[container](cuts)))
    assert (str(edited), edited._repr_html_()) == (str(expected), expected._repr_html_())
    assert edited.transform([-9, 4.1, 9]) == expected.transform([-9, 4.1, 9])


@pytest.mark.parametrize("cuts", [[9, 5], [5, 5], [0.1, Decimal("0.1")], [NAN], [None], ["5"]])
def test_transform_rejects_invalid_edited_cuts(cuts):
    with pytest.raises(
        (ValueError, TypeError), match=r"strictly increasing|each cut must be a number"
    ):
        chimerge([1, 5, 9], "aba")._replace(cuts=cuts).transform([7])


@pytest.mark.parametrize("statistic", EXACT_STATISTICS + FLOAT_STATISTICS)
def test_score_is_reproducible_from_the_trace(statistic):
    text = str(chimerge([1, 2, 2, 3], "aabc", max_intervals=2, statistic=statistic, trace=True))
    pair = re.search(
        r"Round 1: chi-square (\S+).*\n.*: (.*), expected (.*)\n.*: (.*), expected (.*)", text
    )
    score, *lists = pair.groups()
    A1, E1, A2, E2 = map(json.loads, lists)
    if "adds 0.0001 to each count" in text:
        A1, A2 = ([a + 0.0001 for a in counts] for counts in (A1, A2))
        E1, E2 = ([sum(R) * (a + b) / sum(A1 + A2) for a, b in zip(A1, A2)] for R in (A1, A2))
    zero = 0.1 if "count of 0 with 0.1" in text else 0
    floor = 0.5 if "divides by 0.5" in text else 0
    multiplier = sum(A1 + A2) if "by the pair's row count" in text else 1
    cells = [(A, E or zero) for A, E in zip(A1 + A2, E1 + E2)]
    recomputed = multiplier * sum((A - E) ** 2 / max(E, floor) for A, E in cells if E)
    assert Fraction(score) == pytest.approx(recomputed, abs=0.001)
    assert (f"The statistic {statistic} " in text) == (statistic != "pearson")


def test_tables_escape_labels_and_print_bounds_in_full():
    result = chimerge([1.0, 1.0000000000000002], ["<b>\x1b[2J", "企鹅"])
    assert str(result).splitlines()[1:4] == [
        "interval  range               <b>\\x1b[2J  企鹅  proportion of 企鹅  chi-square to next",
        "       0  1.0                          1     0                0.0%              2.0000",
        "       1  1.0000000000000002           0     1              100.0%",
    ]
    svg, table = ElementTree.fromstring(f"<div>{result._repr_html_()}</div>")
    assert [cell.text for cell in table.iter("th")][2:4] == ["<b>\\x1b[2J", "企鹅"]
    assert "<b>\\x1b[2J" in {text.text for text in svg.findall(".//{*}text")}


def test_stop_reason_reports_a_rising_proportion():
    assert str(chimerge([1, 2], "ab", monotonic="auto")).endswith("of b rises (selected by auto).")


@pytest.mark.parametrize("seed", range(40))
def test_trace_starts_with_every_value_and_has_linear_size(seed):
    for other_seed in itertools.count(100 * seed):  # find a case in which something merges
        values, labels, options = generate_case(other_seed)
        result = chimerge(values, labels, trace=True, **options)
        if result.trace:
            break
    start = chimerge(values, labels, **options | {"min_intervals": 99, "max_intervals": None})
    table = [line.split() for line in str(start).splitlines()[1 : len(start.intervals) + 2]]
    lines = [line.split() for line in str(result).splitlines()]
    assert lines[1 : len(table) + 1] == table
    assert len(lines) <= 4 * len(start.intervals) + 6


# === Statistics ===


@pytest.mark.parametrize("statistic", EXACT_STATISTICS + FLOAT_STATISTICS)
def test_scores_match_their_definition(statistic):
    rng = random.Random(statistic)
    for _ in range(200):
        left, right = (tuple(rng.choice([0, 0, 1, 2, 50]) for _ in range(4)) for _ in "lr")
        if any(left) and any(right):
            assert chi_square(left, right, statistic) == compute_naive_score(left, right, statistic)


def test_float_scores_are_bit_identical_across_platforms():
    pairs = [([a, b, 1], [c, 2, a]) for a in range(6) for b in range(6) for c in range(6)]
    bits = [chi_square(*pair, statistic).hex() for pair in pairs for statistic in FLOAT_STATISTICS]
    assert hashlib.sha256("".join(bits).encode()).hexdigest()[:16] == "19db7797c7cd6f7c"


@pytest.mark.parametrize("seed", range(60))
def test_callable_statistic_matches_the_named_statistic(seed):
    values, labels, options = generate_case(seed)
    expected = chimerge(values, labels, **options)
    name = options.pop("statistic")
    result = chimerge(
        values, labels, statistic=lambda a, b: compute_naive_score(a, b, name), **options
    )
    assert (result.intervals, result.chi2) == (expected.intervals, expected.chi2)


@pytest.mark.parametrize("pair", [([1], [1, 2]), ([0, 0], [1, 2]), ([1], [0]), ([1, -1], [1, 2])])
def test_chi_square_rejects_invalid_counts(pair):
    with pytest.raises(ValueError, match=r"rows|count"):
        chi_square(*pair)


def test_critical_values_with_closed_forms():
    assert critical_value(0.1, 2) == pytest.approx(-2 * math.log(0.1), rel=1e-14)
    assert critical_value(math.erfc(math.sqrt(2)), 1) == pytest.approx(4, rel=1e-14)
    for df in 0, 100_001:
        with pytest.raises(ValueError, match="df"):
            critical_value(0.1, df)


@pytest.mark.parametrize("alpha", [1e-12, 1e-6, 0.01, 0.1, 0.5, 0.9, 0.999])
def test_critical_values_agree_with_scipy(alpha):
    chi2 = import_or_skip("scipy.stats").chi2
    for df in [*range(1, 12), 50, 101, 500, 998, 999]:
        assert critical_value(alpha, df) == pytest.approx(chi2.isf(alpha, df), rel=1e-9, abs=0)


# ---------------------------------------- cut here ----------------------------------------

from chimerge import ChiMerge, Column, Table, load, main, plot, read_table, save  # noqa: E402

# === The marker and the type annotations ===


def read_above_marker(name):
    library, _ = re.split(r"(?m)^# -+ cut here -+$", (ROOT / name).read_text(encoding="utf-8"))
    return library


def test_truncated_module_passes_the_library_tests(tmp_path):
    for name in "chimerge.py", "test_chimerge.py":
        (tmp_path / name).write_text(read_above_marker(name), encoding="utf-8")
    shutil.copy(IRIS, tmp_path)
    # Truncation can only remove names, so a few seeds of each randomized test are enough.
    (tmp_path / "conftest.py").write_text(
        "def pytest_collection_modifyitems(items):\n"
        "    seeds = [i.callspec.params.get('seed', 0) if '[' in i.name else 0 for i in items]\n"
        "    items[:] = [item for item, seed in zip(items, seeds) if seed < 3]\n"
    )
    command = [sys.executable, "-m", "pytest", "-q", "--doctest-modules"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout
    assert int(re.search(r"(\d+) passed", process.stdout)[1]) > 150


def test_library_does_not_reference_names_below_the_marker():
    source, library = read_above_marker("chimerge.py"), types.ModuleType(module.__name__)
    exec(source, vars(library))
    below = vars(module).keys() - vars(library).keys()
    nodes = list(ast.walk(ast.parse(source)))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    local = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    local |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    assert "read_table" in below
    assert not below & {node.id for node in names} - local


def test_annotations_accept_valid_calls_and_reject_typos(tmp_path):
    lines = [
        "from chimerge import POLICIES, chimerge",
        "result = chimerge([1, 2], 'ab', policy=POLICIES[0])",
        "print(result.cuts[0] + 0.5, result.intervals[0].low - 1, result.settings['alpha'])",
        "chimerge([1, 2], 'ab', policy='frist')",
        "print(result.settings['max_interval'])",
        "from chimerge import ChiMerge, read_table",
        "chimerge([1], 'a', missing_values=-9), chimerge([1], 'a', missing_values=[-9, '-'])",
        "ChiMerge(missing_values=-9), ChiMerge(missing_values=[-9, '-'])",
        "read_table('f', missing_values=-9), read_table('f', missing_values=[-9, '-'])",
    ]
    shutil.copy(ROOT / "chimerge.py", tmp_path)
    (tmp_path / "caller.py").write_text("\n".join(lines))
    import_or_skip("mypy")
    command = [sys.executable, "-m", "mypy", "--strict", "caller.py"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert re.findall(r"(?m)^(\S+): error", process.stdout) == ["caller.py:4", "caller.py:5"]


# === Estimator ===


def test_estimator_has_no_dependencies():
    code = """if True:
        import sys; sys.path.insert(0, sys.argv[1]); import chimerge
        model = chimerge.ChiMerge(max_intervals=2)
        rows = model.fit_transform(iter([[1], [2], [None], [9]]), iter("aabb"))
        print({"numpy", "pandas", "polars", "sklearn"} & set(sys.modules))
        print(rows, model.n_bins_, model.bin_edges_, model.get_feature_names_out(), model)"""
    expected = "set()\n[[0], [0], [2], [1]] [2] [[-inf, 9, inf]] ['x0'] ChiMerge(max_intervals=2)\n"
    for isolation in "-I", "-IS":  # with the installed packages, and without
        command = [sys.executable, isolation, "-B", "-c", code, ROOT]
        assert subprocess.check_output(command, text=True) == expected


def test_estimator_forwards_every_option():
    options = {"max_intervals": 5, "min_intervals": 2, "alpha": 0.5, "threshold": None}
    options |= {"min_samples": 9, "policy": "all", "statistic": "kerber", "cuts": "midpoint"}
    options |= {"missing_values": [3]}
    weights = [i % 3 for i in range(150)]
    model = ChiMerge(**options).fit(IRIS_X, IRIS_Y, sample_weight=iter(weights))
    assert model.get_params() == {**options, "monotonic": None}
    assert list(model.transform([[3.0] * 4])[0]) == list(model.n_bins_)
    assert model.results_["x1"] == chimerge(get_iris_column(2), IRIS_Y, weights=weights, **options)


def test_estimator_forwards_monotonic():
    assert ChiMerge(monotonic="rising").fit([[1], [2], [3]], "aba").bin_edges_ == [[-INF, 2, INF]]


def test_estimator_forwards_fixed_cuts():
    assert ChiMerge(cuts=[3]).fit(IRIS_X, IRIS_Y).bin_edges_ == [[-INF, 3, INF]] * 4


@pytest.mark.parametrize(
    ("call", "expected_text"),
    [
        (lambda model: model.set_params(max_interval=3), "'max_interval'"),
        (lambda model: model.set_output(transform="arrow"), "'arrow'"),
        (lambda model: model.transform([[1, 2]]), "2 features"),
        (lambda model: model.transform([[1, 2, 3, "x"]]), "column 'x3'.*'x'"),
        (lambda model: model.fit([[1, 2], [3]], "ab"), r"\[3\]"),
        (lambda model: model.fit([1, 2], "ab"), "Reshape"),
        (
            lambda model: model.fit(
                import_or_skip("pandas").DataFrame([[1, 2]], columns=["x", "x"]), "a"
            ),
            "must be unique",
        ),
        (lambda model: model.fit([[1], [2]], "ab", [0.5, 1]), "^each weight.*scale"),
        (lambda model: model.fit([[1], [2]], [None, None]), "no data"),
        (lambda model: model.get_feature_names_out(["a"]), "length"),
        (lambda model: ChiMerge().transform([[1]]), "not fitted"),
    ],
)
def test_estimator_rejects_invalid_input(call, expected_text):
    with pytest.raises((TypeError, ValueError), match=expected_text):
        call(ChiMerge().fit(IRIS_X, IRIS_Y))


@pytest.mark.filterwarnings("ignore:Estimator ChiMerge does not inherit")
def test_check_estimator():
    results = import_or_skip("sklearn.utils.estimator_checks").check_estimator(
        ChiMerge(), on_skip=None
    )
    assert sum(result["status"] == "passed" for result in results) > 40


def test_estimator_works_in_a_pipeline_and_grid_search():
    pd = import_or_skip("pandas")
    frame = pd.DataFrame(IRIS_X, columns=list("abcd"), index=range(500, 650))
    columns = import_or_skip("sklearn.compose").ColumnTransformer([("cut", ChiMerge(), ["c", "d"])])
    tree = import_or_skip("sklearn.tree").DecisionTreeClassifier(random_state=0)
    pipeline = import_or_skip("sklearn.pipeline").Pipeline([("columns", columns), ("tree", tree)])
    grid = {"columns__cut__max_intervals": [1, 3]}
    search = import_or_skip("sklearn.model_selection").GridSearchCV(
        pipeline, grid, error_score="raise"
    )
    search = pickle.loads(pickle.dumps(search.fit(frame, IRIS_Y)))
    assert search.best_params_ == {"columns__cut__max_intervals": 3}
    assert search.score(frame, IRIS_Y) > 0.9
    out = columns.set_output(transform="pandas").fit_transform(frame, IRIS_Y)
    assert (list(out.columns), list(out.index)) == (["cut__c", "cut__d"], list(frame.index))


@pytest.fixture(params=["pandas", "polars"])
def frame(request):
    return import_or_skip(request.param).DataFrame(
        {"big": [2**53, 2**53 + 1], "small": [0.5, 0.25]}
    )


def test_estimator_converts_a_frame_per_column(frame):
    assert ChiMerge().fit_transform(frame, "ab").tolist() == [[0, 1], [1, 0]]


def test_estimator_keeps_feature_names_until_the_next_fit(frame):
    model = ChiMerge().fit(frame, "ab")
    assert list(model.feature_names_in_) == list(model.get_feature_names_out()) == ["big", "small"]
    with pytest.raises(ValueError, match="must match those passed to fit"):
        model.transform(frame[["small", "big"]])
    assert not hasattr(model.fit([[1], [2]], "ab"), "feature_names_in_")


def test_estimator_warns_if_only_one_of_fit_and_transform_has_feature_names(frame):
    rows = [[1, 2], [3, 4]]
    with pytest.warns(
        UserWarning, match="not have valid feature names, but ChiMerge was"
    ) as caught:
        ChiMerge().fit(frame, "ab").transform(rows)
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="X has feature names, but ChiMerge was fitted without"):
        ChiMerge().fit(rows, "ab").transform(frame)


@pytest.mark.filterwarnings("error")
def test_estimator_does_not_warn_about_consistent_or_integer_names(frame):
    rows = [[1, 2], [3, 4]]
    unnamed = import_or_skip("pandas").DataFrame(rows)
    for fitted, applied in (frame, frame), (rows, rows), (unnamed, rows), (rows, unnamed):
        assert ChiMerge().fit(fitted, "ab").transform(applied).shape == (2, 2)


def test_estimator_returns_a_frame_on_request(frame):
    sklearn, library = import_or_skip("sklearn"), type(frame).__module__.partition(".")[0]
    with sklearn.config_context(transform_output=library):
        assert isinstance(ChiMerge().fit_transform(frame, "ab"), type(frame))
    out = sklearn.clone(ChiMerge().set_output(transform=library)).fit_transform(frame, "ab")
    assert (type(out), list(out["big"])) == (type(frame), [0, 1])


def test_set_output_with_none_keeps_the_container(frame):
    library = type(frame).__module__.partition(".")[0]
    model = ChiMerge().set_output(transform=library).set_output(transform=None)
    assert type(model.fit_transform(frame, "ab")) is type(frame)
    assert type(model.set_output(transform="default").transform(frame)).__name__ == "ndarray"


def test_estimator_accepts_routed_weights():
    sklearn, weights = import_or_skip("sklearn"), [i % 3 for i in range(150)]
    pipeline = import_or_skip("sklearn.pipeline").make_pipeline
    with sklearn.config_context(enable_metadata_routing=True):
        tree = (
            import_or_skip("sklearn.tree")
            .DecisionTreeClassifier()
            .set_fit_request(sample_weight=True)
        )
        with pytest.raises(ValueError, match="set_fit_request"):
            pipeline(ChiMerge(), tree).fit(IRIS_X, IRIS_Y, sample_weight=weights)
        for is_requested, used in (True, weights), (False, None):
            steps = sklearn.clone(
                pipeline(ChiMerge().set_fit_request(sample_weight=is_requested), tree)
            )
            steps.fit(IRIS_X, IRIS_Y, sample_weight=weights)
            assert steps[0].results_["x1"] == chimerge(get_iris_column(2), IRIS_Y, weights=used)


@pytest.mark.parametrize(
    ("fitted", "applied"), [(["a", "b"], ["b", 0]), (["a", 0], [0, "a"]), ([0, 1], [1, 0])]
)
def test_estimator_checks_names_of_any_type(fitted, applied):
    frame = partial(import_or_skip("pandas").DataFrame, [[1, 2], [3, 4]])
    model = ChiMerge().fit(frame(columns=fitted), "ab")
    assert model.transform(frame(columns=fitted)).tolist() == [[0, 0], [1, 1]]
    with pytest.raises(ValueError, match="must match those passed to fit"):
        model.transform(frame(columns=applied))


@pytest.mark.parametrize(
    ("names", "expected_text"),
    [("abd", "missing: c; unexpected: d$"), ("bac", "the fitted order is a, b, c$")],
)
def test_feature_name_error_lists_only_the_differences(names, expected_text):
    frame = partial(import_or_skip("pandas").DataFrame, [[1, 2, 3]])
    model = ChiMerge().fit(frame(columns=list("abc")), "a")
    with pytest.raises(ValueError, match=expected_text):
        model.transform(frame(columns=list(names)))


def test_estimator_accepts_arrow_tables_and_single_column_targets():
    np, pa = import_or_skip("numpy"), import_or_skip("pyarrow")
    table, target = pa.table({"a": get_iris_column(1), "b": get_iris_column(2)}), {"y": IRIS_Y}
    expected = {
        "a": chimerge(get_iris_column(1), IRIS_Y),
        "b": chimerge(get_iris_column(2), IRIS_Y),
    }
    frames = [import_or_skip(name).DataFrame(target) for name in ("pandas", "polars")]
    for y in np.array([IRIS_Y]).T, pa.table(target), pa.table(target)["y"], *frames:
        assert ChiMerge().fit(table, y).results_ == expected
    indices = ChiMerge().fit_transform(table, IRIS_Y)
    assert indices[:, 1].tolist() == expected["b"].transform(get_iris_column(2))


@pytest.mark.parametrize("name", ["nnz", "column_names", "collect", "getA1", "factorize", "mask"])
def test_column_name_can_shadow_a_frame_attribute(name):
    frame = import_or_skip("pandas").DataFrame({name: [1, 2]})
    assert ChiMerge().fit_transform(frame, frame).tolist() == [[0], [1]]


def test_bin_edges_are_derived_from_results():
    model = ChiMerge().fit(IRIS_X, IRIS_Y)
    model.results_["x0"] = chimerge(get_iris_column(1), IRIS_Y, cuts=[5.1, 6])
    assert (model.bin_edges_[0], model.n_bins_) == ([-INF, 5.1, 6, INF], [3, 6, 6, 6])
    assert model.transform([[5.5, 0, 0, 0]])[0][0] == 1
    assert ChiMerge(cuts=model.bin_edges_[0]).fit(IRIS_X, IRIS_Y).n_bins_ == [3] * 4


@pytest.mark.parametrize("names", [["x0", "x1"], ["b", "a"]])
def test_results_are_looked_up_by_name(write_file, names):
    X = [[1, 30], [2, 20], [2, 10]]
    if names != ["x0", "x1"]:
        X = import_or_skip("pandas").DataFrame(X, columns=names)
    model = ChiMerge().fit(X, "abc")
    save(dict(reversed(model.results_.items())), "model.json")
    model.results_ = load("model.json")
    assert list(map(list, model.transform(X))) == [[0, 2], [1, 1], [1, 0]]
    assert model.bin_edges_ == [[-INF, 2, INF], [-INF, 20, 30, INF]]
    assert (list(model.n_bins_), list(model.get_feature_names_out())) == ([2, 3], names)


@pytest.mark.parametrize(
    ("names", "expected_text"),
    [
        (["x1"], "missing: x0; unexpected: none"),
        (["x0", "x1", "age"], "missing: none; unexpected: age"),
    ],
)
def test_results_with_mismatched_names_are_rejected(names, expected_text):
    model = ChiMerge().fit([[1, 2]], "a")
    model.results_ = dict.fromkeys(names, model.results_["x0"])
    for use in (
        lambda: model.transform([[1, 2]]),
        lambda: model.bin_edges_,
        lambda: model.n_bins_,
        model.get_feature_names_out,
    ):
        with pytest.raises(ValueError, match=expected_text):
            use()


def test_editing_one_result_does_not_affect_the_others():
    model = ChiMerge(cuts=[5], missing_values=[-9]).fit([[1, 1], [9, 9]], "ab")
    model.results_["x0"].cuts[0] = 2
    model.results_["x0"].settings["missing_values"].append(4)
    assert list(map(list, model.transform([[3, 3], [4, 4]]))) == [[1, 0], [2, 0]]
    assert model.results_["x1"].settings["cuts"] == model.cuts == [5]


def test_n_bins_is_an_array_for_array_input():
    assert ChiMerge().fit(import_or_skip("numpy").array(IRIS_X), IRIS_Y).n_bins_.tolist() == [6] * 4


class ExplicitParameterSubclass(ChiMerge):
    def __init__(self, max_intervals=None, note="none"):
        super().__init__(max_intervals, policy="all")
        self.note = note


class KeywordForwardingSubclass(ChiMerge):
    def __init__(self, note="none", **options):
        super().__init__(**{"policy": "all", **options})
        self.note = note


@pytest.mark.parametrize("subclass", [ExplicitParameterSubclass, KeywordForwardingSubclass])
def test_subclass_with_an_extra_parameter_can_be_cloned(subclass):
    model = import_or_skip("sklearn").clone(subclass(max_intervals=7).set_params(note="mine"))
    assert "note='mine'" in repr(model)
    expected = chimerge(get_iris_column(2), IRIS_Y, max_intervals=7, policy="all")
    assert model.fit(IRIS_X, IRIS_Y).results_["x1"] == expected


def test_estimator_hashes_each_label_once():
    class Label(str):
        def __hash__(self):
            hashes.append(self)
            return str.__hash__(self)

    hashes = []
    ChiMerge().fit(IRIS_X, list(map(Label, IRIS_Y)))
    assert 150 <= len(hashes) < 300


def test_estimator_rejects_a_continuous_target():
    with pytest.raises(ValueError, match=r"^labels appear continuous.*integers or text"):
        ChiMerge().fit(*import_or_skip("sklearn.datasets").load_diabetes(return_X_y=True))
    assert len(chimerge(range(20), map(float, range(20))).classes) == 20


def test_all_missing_column_gets_one_empty_interval(write_file):
    model = ChiMerge(alpha=0.1).fit([[1, None], [2, NAN]], "ab")
    assert model.results_["x1"].intervals == [(None, None, (0, 0))]
    assert list(map(list, model.transform([[1, 5], [1, None]]))) == [[0, 0], [0, 1]]
    save(model.results_, "model.json")
    assert load("model.json") == model.results_


# === Reader ===


# --- Dialects, fields and flags ---


CLEAN = "x,y,kind\n0.28,7,a\n1.5,8,b\n0.001,9,a\n2.5,7,b\n"
BODY = CLEAN.partition("\n")[2]
ARFF = """% a comment
@RELATION 'the data'

@attribute 'x' REAL
@attribute "y"\tinteger
@attribute kind{a,b}
@DATA
% another
0.28, 7, 'a' % and one more
1.5,8,"b"
0.001,9,a
2.5,7,b
"""


def add_row_names(text, delimiter, first):
    rows = enumerate(text.replace(",", delimiter).splitlines()[1:])
    return first + "\n" + "".join(f'"{i}"{delimiter}{row}\n' for i, row in rows)


CLEAN_FILE_VARIANTS = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "runs of spaces": "  " + CLEAN.replace(",", "   ").replace("\n", " \n  "),
    "tabs and spaces": CLEAN.replace(",7,", " 7\t").replace(",", " "),
    "quotes": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "spaces around fields": CLEAN.replace(",", " , "),
    "spaces around quotes": re.sub(r"[^,\n]+", r' "\g<0>" ', CLEAN),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "BOM": "\ufeff" + CLEAN,
    "blank rows": "\n" * 300 + CLEAN.replace("\n", "\n\n \t\n,\n"),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "trailing delimiter in the data": "x,y,kind\n" + BODY.replace("\n", ",\n"),
    "trailing delimiter in the header": "x,y,kind,\n" + BODY,
    "doubled tabs": CLEAN.replace(",", "\t\t"),
    "some doubled tabs": CLEAN.replace(",7", "\t\t7").replace(",", "\t"),
    "R row names": add_row_names(CLEAN, " ", '"x" "y" "kind"'),
    "pandas row names": add_row_names(CLEAN, ",", ",x,y,kind"),
    "pandas row names with tabs": add_row_names(CLEAN, "\t", "\tx\ty\tkind"),
    "other number syntaxes": CLEAN.replace("0.28", ".28")
    .replace("0.001", "1e-3")
    .replace("8,b", "+8.,b"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas and spaces": CLEAN.replace(",", " ").replace(".", ","),
    "quoted decimal commas": re.sub(r"(\d)\.(\d+)", r'"\1,\2"', CLEAN),
    "title": "Results for May\n\n" + CLEAN,
    "padded title": "Results,,\n,,\n" + CLEAN,
    "ARFF": ARFF,
}


@pytest.mark.parametrize("form", CLEAN_FILE_VARIANTS)
def test_dialect_variant_matches_the_clean_file(write_file, form):
    table = read_table(write_file(CLEAN_FILE_VARIANTS[form]), keep_rows=True)
    assert (list(table.columns), table.label, table.row_count) == (["x", "y"], "kind", 4)
    assert table.rows == [([0.28, 7], "a"), ([1.5, 8], "b"), ([0.001, 9], "a"), ([2.5, 7], "b")]
    assert repr(table.columns) == repr(read_table(write_file(CLEAN)).columns)


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        (BODY, ["col1", "col2"], 4),
        (BODY.replace(",", "\t\t"), ["col1", "col3"], 4),
        (BODY.replace(",", " ").replace(".", ","), ["col1", "col2"], 4),
        ("ann,1,a\nbob,2,b\ncy,3,b\n", ["col2"], 3),
        ("?,a\n2,b\n3,c\n", ["col1"], 3),
        ("x,kind\n1,a\n2,b\n", ["x"], 2),
        ("x,y,a\n1,1,a\n2,2,b\n", ["x", "y"], 2),
        ("Na,Type\n13,1\n14,2\n", ["Na"], 2),
        (",0,1,kind\n0,5,6,a\n1,7,8,b\n", ["0", "1"], 2),
        ("1.5\tclass 1\n2.5\tclass 2\n", ["col1"], 2),
        ("1.5 , class 1\n2.5 , class 2\n", ["col1"], 2),
        ("Smith, J;1,5;a\nJones, K;2,5;b\n", ["col2"], 2),
        ("12 345,2,a\n" + "ann,1,a\nbob,3,b\n" * 2, ["col2"], 5),
        ("34,12 Main St,a\n35,14 High St,b\n", ["col1"], 2),
        ("x,kind\n1,a\n,\n2,b\n", ["x"], 3),
        ("x,y,kind\n1,5,a,\n2,6,b,\n", ["x", "y"], 2),
        ('"two\nlines",kind\n1,a\n2,b\n', ["two\nlines"], 2),
        (
            "acid,paid,case_id,PassengerId,ID no,kind\n1,1,1,1,1,a\n2,2,2,2,2,b\n",
            ["acid", "paid"],
            2,
        ),
        ("".join(f"{i},{i % 2}\n" for i in range(30)), ["col1"], 30),
        ("".join(f"{i},7,{i % 2}\n" for i in range(19)), ["col1", "col2"], 19),
        ("".join(f"{i * 3 % 20},7,{i % 2}\n" for i in range(20)), ["col2"], 20),
        ("".join(f"{i % 10},7,{i % 2}\n" for i in range(20)), ["col1", "col2"], 20),
        ("".join(f"{i + 1},7,{i % 2}\n" for i in range(20)), ["col2"], 20),
        ("".join(f"{i + 2},7,{i % 2}\n" for i in range(20)), ["col1", "col2"], 20),
        ("".join(f"{i + 180},7,{i % 2}\n" for i in range(20)), ["col1", "col2"], 20),
        ("".join(f"{i + 181},7,{i % 2}\n" for i in range(20)), ["col2"], 20),
        ("".join(f"{i - 1},7,{i % 2}\n" for i in range(20)), ["col1", "col2"], 20),
        ("".join(f"{i}.0,7,{i % 2}\n" for i in range(20)), ["col1", "col2"], 20),
        ("36,328.53\ta\n1,234,567\tb\n", ["col1"], 2),
        ("36,328.53,1\n1,234,2\n", ["col1", "col2"], 2),
        ("".join(f"{i + 2001},7,{i % 2}\n" for i in range(20)), ["col2"], 20),
        ("".join(f"{i},7,{i % 2}\n" for i in [*range(19), 38]), ["col2"], 20),
        ("".join(f"{i},7,{i % 2}\n" for i in [*range(19), 39]), ["col1", "col2"], 20),
        ("".join(f"{i},7,{'ab'[i > 9]}\n" for i in [*range(19), 19.5]), ["col1", "col2"], 20),
        ("".join(f"{i},7,{'ab'[i > 9]}\n" for i in [*range(19), INF]), ["col1", "col2"], 20),
        ("".join(f"{i % 19},7,{i % 2}\n" for i in range(20)), ["col1", "col2"], 20),
        ("1,a\n2,a\n3,c\n4,b\n5,b\n", ["col1"], 5),
        ("target,x,class\n1,2,a\n3,4,b\n", ["target", "x"], 2),
        ("1.230,a\n2.345,b\n", ["col1"], 2),
        ("1.234,a\n20,b\n", ["col1"], 2),
        ("1.234,a\n2,b\n", ["col1"], 2),
        ("1.230,5,a\n2.345,6,b\n", ["col1", "col2"], 2),
        ("x kind\n0 5.5 a\n1 6.5 b\n", ["x"], 2),
        ("age,2019,pay,kind\n1,2,3,a\n4,5,6,b\n", ["age", "2019", "pay"], 2),
        ("# x y kind\n1 2 0\n3 4 1\n", ["x", "y"], 2),
        ("# x,y,kind\n1,2,0\n3,4,1\n", ["x", "y"], 2),
        ("# y kind\n1 2 0\n2 4 1\n", ["y"], 2),
        ("#,y,kind\n1,2,0\n3,4,1\n", ["#", "y"], 2),
        ("x kind\n1 5.5 a\n2 6.5 b\n", ["x"], 2),
        ("x kind\nMazda 5.5 a\nFiat 6.5 b\n", ["x"], 2),
        ('"x" "kind"\n"51" 5.5 "a"\n"7" 6.5 "b"\n', ["x"], 2),
        (",x,kind\n51,5.5,a\n7,6.5,b\n", ["x"], 2),
        (",x,kind\n5.1,5.5,a\n0.7,6.5,b\n", ["col1", "x"], 2),
        (",,z,kind\n51,5,5,a\n7,6,6,b\n", ["col1", "col2", "z"], 2),
        ("1,ok,a\n2,,b\n", ["col1"], 2),
        ("1,234;a\n2,34;b\n", ["col1"], 2),
        ("1.5,a;b\n2.5,c;d\n", ["col1"], 2),
        ("1\t\t3\ta\n\t5\t6\tb\n", ["col1", "col2", "col3"], 2),
        ('x,note,kind\n1,"two\nlines",a\n2,"""hi"" , you",b\n', ["x"], 2),
    ],
)
def test_header_and_column_detection(write_file, text, names, rows):
    table = read_table(write_file(text))
    assert (list(table.columns), table.row_count) == (names, rows)


EDGE_FIELDS = ["nan", "NAN", "+nan", "-nan", "inf", "-Infinity", "1e999", "1e308", "1_5", "0x1"]
EDGE_FIELDS += [str(sign * (2**53 + offset)) for sign in (1, -1) for offset in (-1, 0, 1)]
EDGE_FIELDS += ["-9", "-9.0", "-9,0", "-", "", " ", "NA", " na ", ".", ",", "1.5", "1,5", "1,2,3"]
EDGE_FIELDS += ["1.200", "1,200", "1 200", "5%", "\u22124", "\u0663", " 7\xa0", "-0.0", "1E3", "x"]


@pytest.mark.parametrize("missing_values", [None, [-9, "-"], [0, INF]], ids=str)
@pytest.mark.parametrize("decimal", ".,")
@pytest.mark.parametrize("field", EDGE_FIELDS)
def test_bulk_parsing_matches_parsing_each_field(
    write_file, monkeypatch, field, decimal, missing_values
):
    def read_values():
        try:
            table = read_table(path, header=True, decimal=decimal, missing_values=missing_values)
        except ValueError as error:
            return str(error)
        return repr(table.columns["x"].values)

    path = write_file(f"x;k\n2;a\n3;b\n{field};b\n4{decimal}5;a\nNULL;b\n")
    in_bulk = read_values()
    monkeypatch.setattr(module, "_parse_ungrouped_column", lambda *_: None)
    assert in_bulk == read_values()


@pytest.mark.parametrize("decimal", ".,")
def test_ordinary_columns_are_parsed_in_bulk(write_file, monkeypatch, decimal):
    def parse_field(field, decimal, real=module._parse_field):
        assert "7" not in field
        return real(field, decimal)

    monkeypatch.setattr(module, "_parse_field", parse_field)
    path = write_file(f"x;k\n7{decimal}5;a\n;a\nNA;a\n-7e2;b\n")
    table = read_table(path, missing_values=[-9])
    assert table.columns["x"].values == [7.5, None, None, -700]


def test_extreme_numbers_are_parsed_exactly(write_file):
    table = read_table(
        write_file("Inf,a\n-inf,b\n9007199254740993,a\n9007199254740992,b\n1e300,a\n")
    )
    assert sorted(table.columns["col1"].values) == [-INF, 2**53, 2**53 + 1, 1e300, INF]


def test_missing_values_and_skipped_columns_are_reported(write_file, run_cli):
    gaps = "".join(f"{field},t,,a\n" for field in ["", "?", "NA", "-nan", "NaN", "null"])
    text = "x,note,void,kind\n1,t,,a\n2,7,,None\n" + gaps + "3,t,,\n4,t,,?\n5,t,,NA\n"
    assert run_cli(write_file(text)).splitlines()[:5] == [
        "Read 11 rows: comma-separated, header on line 1",
        "Class column: kind (by default; see --label), with 2 classes: None (1), a (7)",
        "Skipped: note (text such as 't'), void (empty)",
        "Missing values: x (6)",
        "Rows excluded for a missing label: 3",
    ]


def test_column_types_depend_on_rows_beyond_the_sample(write_file):
    rows = "1\t\t\ta\n2\t\t\tb\n" * 8000 + "3\t4\tseen\ta\n5\t\t6\t\t?\t\tb\n"
    table = read_table(write_file("x\tlate\tnote\tkind\n" + rows))
    assert set(table.columns["late"].values) == {None, 4, 6}
    assert table.skipped == {"note": "text such as 'seen'"}
    assert (table.row_count, table.classes) == (16_002, {"a": 8001, "b": 8001})


def test_arff_types_and_escapes(write_file):
    head = "@relation r\n@attribute 'a b' numeric\n@attribute n {0,1}\n@attribute c {x}\n@data\n"
    table = read_table(write_file(head + "1,0,'it\\'s, 5%'\n?,1,\"x\"\n"))
    assert (list(table.columns), table.skipped) == (["a b"], {"n": "text"})
    assert table.classes == {"it's, 5%": 1, "x": 1}


def test_column_selection(write_file):
    path = write_file("Kind,x,X,3,n\na,1,2,3,2\nb,4,5,6,0\nc,7,8,9,1\n")
    table = read_table(path, label="KIND", columns=["X", "2", "3"], weight="N", header=True)
    assert (list(table.columns), table.classes) == (["X", "x", "3"], {"a": 2, "c": 1})
    assert read_table(write_file("1,a,5\n2,b,6\n"), weight=3).classes == {"a": 5, "b": 6}


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        (BODY, ["--names", "x,y,kind"]),
        ("p,p,r\n" + BODY, ["--names", "x, y, kind"]),
        (re.sub(",(.*),", r" \1\t", CLEAN), ["--delimiter", "space"]),
        (BODY.replace(",", "\t\t"), ["--names", "x,y,kind"]),
        (CLEAN.replace(",", ":"), ["--delimiter", ":"]),
        (CLEAN.replace(",", "\t"), ["--delimiter", "\\t"]),
        (CLEAN.replace(",", "\t").replace(".", ","), ["--decimal", ","]),
        (CLEAN.encode("utf-16"), ["--encoding", "utf-16"]),
        ('Made,"2024\nby,me\n' + CLEAN, ["--skip-rows", "2"]),
        ("x,2,kind\n" + BODY, ["--header", "--names", "x,y,kind"]),
        ("x,y\n" + BODY, ["--header", "--names", "x,y,kind"]),
        (BODY, ["--no-header", "--names", "x,y,kind"]),
    ],
)
def test_dialect_flags(write_file, run_cli, content, flags):
    model, clean = (
        run_cli(write_file(content), "--json", *flags),
        run_cli(write_file(CLEAN), "--json"),
    )
    assert model.partition('"separator"')[0] == clean.partition('"separator"')[0]


NUMERIC_NAME_FILE = "12,id,x,y,kind\n1,1,-9.0,-,a\n2,2,3,4,b\n"


@pytest.mark.parametrize(("columns", "name"), [("12", "12"), (["id"], "id"), (3, "x")])
def test_columns_accepts_a_scalar_and_overrides_skipping(write_file, columns, name):
    assert list(
        read_table(write_file(NUMERIC_NAME_FILE), header=True, columns=columns).columns
    ) == [name]


def test_keep_rows_omits_skipped_columns(write_file):
    keywords = {"header": True, "exclude": 1, "missing_values": ["-9", "-"], "keep_rows": True}
    table = read_table(write_file(NUMERIC_NAME_FILE), **keywords)
    assert table.skipped == {"12": "excluded", "id": "an ID"}
    assert table.rows == [([None, None], "a"), ([3, 4], "b")]


def test_numbers_after_many_text_fields_are_counted(write_file, run_failing_cli):
    rows = [f"id{i},1,a\n" for i in range(900)] + [f"{i},2,b\n" for i in range(900)]
    assert "'id0' is not a number" in run_failing_cli(write_file("".join(rows)))


PATIENTS = "Patient 5,150.5\nPatient 6,185.5\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("host,load,kind\nServer 1,150,200\nServer 2,160,500\n", [150, 160]),
        ("Survey\nhost,load,kind\nServer 1,150,200\nServer 2,160,500\n", [150, 160]),
        ("# a, b\nhost,load,kind\nServer 1,150,200\nServer 2,160,500\n", [150, 160]),
        ("load kind\n1,200.5 a\n2,300.5 b\n", [1200.5, 2300.5]),
        ("# one, two\nload kind\n1,5 a\n2,5 b\n", [1.5, 2.5]),
        ("load note kind\n1 p a\n2 q a\n3 r b\n4 s,t b\n", [1, 2, 3, 4]),
    ],
)
def test_comma_takes_precedence_over_spaces_only_if_it_splits_the_header(
    write_file, text, expected
):
    assert read_table(write_file(text), label="kind").columns["load"].values == expected


@pytest.mark.parametrize(
    ("fitted", "text", "expected"),
    [
        ("p 1,150.5,a\np 2,185.5,b\n", PATIENTS, ["Patient 5,0", "Patient 6,1"]),
        ("p;5150,5;a\nq;6185,5;b\n", PATIENTS, ["Patient,0", "Patient,1"]),
        ("x,k\n1,a\n2000,b\n", "x k\n1,5 a\n2000,5 b\n", ["x,k", "0,a", "1,b"]),
        ("x k\n1 a\n5 b\n", "x k\n1\ta\n5\tb\n", ["x,k", "0,a", "1,b"]),
        ("x k\n1 a\n5 b\n", "Trial data\nx\tk\n5\tb c\n", ["x,k", "1,b c"]),
    ],
)
def test_saved_delimiter_resolves_spaces(write_file, run_cli, fitted, text, expected):
    model = write_file(run_cli(write_file(fitted), "--json"), "model.json")
    assert run_cli(write_file(text), "--model", model).splitlines() == expected


@pytest.mark.parametrize("header_option", [None, True])
@pytest.mark.parametrize("delimiter", [",", " ", "\t"])
@pytest.mark.parametrize(
    "prefix", ["# a b c\n", "# a, b, c\n", '# 5 "wide\n\n# two\n', "# one\n# ", "# one\n# two\n\n"]
)
def test_leading_comments_are_skipped(write_file, prefix, delimiter, header_option):
    path = write_file(prefix + CLEAN.replace(",", delimiter))
    assert (
        read_table(path, header=header_option).columns == read_table(write_file(CLEAN, "c")).columns
    )


@pytest.mark.parametrize("header_option", [None, True])
@pytest.mark.parametrize("delimiter", [",", " ", "\t"])
@pytest.mark.parametrize(
    ("comment", "row", "header_line_number"),
    [
        ("# n,lead,zinc,kind", "1,<5,<2,c", 1),
        ("# n,lead,zinc,kind", "NA,<5,<2,a", 1),
        ("# n,lead,zinc,kind", "n,p,q,kind", 2),
        ("# survey", "n,2019,q,kind", 2),
        ("# a,b,c,d,e", "n,2019,q,kind", 2),
    ],
    ids=["a number", "a recurring value", "only names", "shorter", "longer"],
)
def test_comment_with_the_field_count_is_the_header_unless_only_names_follow(
    write_file, comment, row, header_line_number, delimiter, header_option
):
    text = f"{comment}\n{row}\n2,6,3,a\n3,7,4,a\n4,8,5,b\n5,9,6,b\n".replace(",", delimiter)
    table = read_table(write_file(text), header=header_option, columns=1)
    assert table.layout.endswith(f"header on line {header_line_number}")
    assert table.row_count == 6 - header_line_number


def test_data_rows_that_start_with_a_hash_are_not_comments(write_file):
    assert read_table(write_file("# 1,5.5,a\n# 2,6.5,b\n# 3,7.5,a\n")).row_count == 3


@pytest.mark.parametrize("line_break", ["\r", "\n", "\r\n", "\n\r"])
def test_quoted_column_name_can_contain_any_line_break(write_file, line_break):
    table = read_table(write_file(f'"a{line_break}b",kind\n1,a\n2,b\n'))
    assert (list(table.columns), table.row_count) == ([f"a{line_break}b"], 2)


@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x\n1\n\n\n5\n", "x 0 2 2 1"),
        ("\nx\n\n1\n5\n\n\n", "x 2 0 1 2 2"),
        ("x\n\n\n", "x 2 2"),
        ("\n1\n\n5\n", "2 0 2 1"),
        (" \n1\n \t\n5\n ", "2 0 2 1 2"),
        ("x\n1\n5\n", "x 0 1"),
        ("x,k\n\n1,a\n\n5,b\n\n", "x,k 0,a 1,b"),
        ("x\n" + "1\n\n" * 3000 + "5", "x " + "0 2 " * 3000 + "1"),
    ],
    ids=[
        "between rows",
        "around the header and at the end",
        "only blank lines",
        "no header",
        "spaces",
        "no blank line",
        "two columns",
        "across chunks",
    ],
)
def test_blank_line_is_a_missing_value_only_in_a_one_column_file(
    write_file, run_cli, text, expected, line_ending
):
    save({"x" if "x" in text else "col1": chimerge([1, 5], "ab")}, "model.json")
    output = run_cli(write_file(text.replace("\n", line_ending)), "--model", "model.json")
    assert output.split() == expected.split()


@pytest.mark.parametrize("delimiter", ",; \t|")
@pytest.mark.parametrize("ending", [" ", " \n", "\n", "\t"])
def test_last_blank_line_is_a_row_under_each_saved_delimiter(
    write_file, run_cli, delimiter, ending
):
    fitted = write_file("x,k\n1,a\n5,b\n".replace(",", delimiter))
    model = write_file(run_cli(fitted, "--json"), "model.json")
    assert run_cli(write_file("x\n5\n" + ending), "--model", model).split() == ["x", "1", "2"]


def test_skipped_title_with_cr_cr_lf_adds_no_row_to_a_one_column_file(write_file, run_cli):
    save({"col1": chimerge([1, 5], "ab")}, "model.json")
    path = write_file('5" nails\r\r\n5\r\r\n')
    assert run_cli(path, "--model", "model.json", "--skip-rows", 1).split() == ["1"]


@pytest.mark.parametrize("delimiter", ["\t", "|"])
@pytest.mark.parametrize("row_count", [2, 3000])
def test_unpaired_quotes_that_would_consume_rows_are_rejected(write_file, delimiter, row_count):
    start = "x,note,k\n" + "1,ok,a\n2,ok,b\n" * (row_count // 2)
    unpaired = start + '3,"5 wide,a\n4,ok,b\n\n5,about 6",b\n'
    with pytest.raises(ValueError, match=f"line {row_count + 2}: ambiguous quotes"):
        read_table(write_file(unpaired.replace(",", delimiter)))
    multiline = start + '3,"one,two\nthree",a\n'
    assert read_table(write_file(multiline.replace(",", delimiter))).row_count == row_count + 1


@pytest.mark.parametrize("ending", [" \n", "  \r\n", " ", " \t\n"])
def test_trailing_space_does_not_complete_a_short_row(write_file, ending):
    with pytest.raises(ValueError, match="line 4: expected 3 fields, got 2"):
        read_table(write_file("x y k\n1 5 0\n2 6 1\n3   1" + ending))


def test_stripping_trailing_spaces_preserves_quoted_fields(write_file, run_cli):
    run_cli(write_file('x k note \n1 a "" \n2 b "p \n q " \n'), "--label", "k", "--output", "out")
    assert read_csv("out")[1:] == [["0", "a", ""], ["1", "b", "p \n q "]]


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("Source: Survey, 2007\n" + CLEAN, "--skip-rows 1"),
        ("x y kind\n" + BODY.replace(",", "\t"), "--delimiter space"),
    ],
)
def test_first_line_hint_yields_the_clean_result(write_file, run_cli, run_failing_cli, text, hint):
    expected = run_cli(write_file(CLEAN)).partition("\n")[2]
    assert re.search(r"--[a-z-]+ \w+", run_failing_cli(write_file(text)))[0] == hint
    assert run_cli("data.csv", *hint.split()).partition("\n")[2] == expected


@pytest.mark.parametrize("record", [Table, Column])
def test_help_documents_each_table_field(record):
    assert "Alias for field" not in pydoc.render_doc(record)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("pay\n1.200\n", ["1"]),
        ("pay\n950,5\n1.200\n", ["0", "1"]),
        ("pay\nNA\n29 738,33\n", ["2", "1"]),
        ("pay\n1,200.5\n", ["1"]),
        ("pay,n\n1200,5\n", ["1,5"]),
        ("pay n\n29 738\n", ["0,738"]),
    ],
)
def test_single_column_file_uses_the_model_dialect(write_file, run_cli, text, expected):
    model = write_file(
        run_cli(write_file("pay\tkind\n950,5\ta\n1.200\tb\n"), "--json"), "model.json"
    )
    assert run_cli(write_file(text), "--model", model).split()[1:] == expected


def test_tab_is_never_a_thousands_separator_of_a_single_column(write_file, run_cli):
    model = write_file(run_cli(write_file("1.5,7,a\n2000,8,b\n"), "--json"), "model.json")
    output = run_cli(write_file("1\t200\n3\t500\n"), "--model", model)
    assert output.split() == ["0,1", "0,1"]


@pytest.mark.parametrize("header", ["net pay", "net pay, in euros"])
def test_saved_column_name_containing_a_delimiter_is_not_split(write_file, run_cli, header):
    model = write_file(
        run_cli(write_file(f"{header};k\n950,5;a\n1 200;b\n"), "--json"), "model.json"
    )
    run_cli(write_file(f"{header}\n29 738,33\n"), "--model", model, "--output", "out.csv")
    assert read_csv("out.csv") == [[header], ["1"]]


@pytest.mark.parametrize(
    ("text", "flags", "written"),
    [
        (",,C5\n", [], ["2,2,C5"]),
        (",,C5\n,,\n", [], ["2,2,C5", "2,2,"]),
        ("COL1,col2,note\n", [], ["COL1,col2,note"]),
        (",,C5\n", ["--names", "col1,col2,note"], ["col1,col2,note", "2,2,C5"]),
        ("a,b,note\n", ["--names", "col1,col2,note"], ["col1,col2,note"]),
        ("NA,?,spam\n", ["--names", "col1,col2,spam"], ["col1,col2,spam", "2,2,spam"]),
        (",,spam\n", ["--names", "col1,col2,spam"], ["col1,col2,spam", "2,2,spam"]),
        (",col1,col2\n", ["--names", "row,col1,col2"], ["row,col1,col2"]),
    ],
)
def test_text_row_without_numbers_below_is_a_header_only_with_a_known_name(
    write_file, run_cli, text, flags, written
):
    model = write_file(run_cli(write_file(BODY), "--json", "--max-intervals", 2), "model.json")
    assert run_cli(write_file(text), "--model", model, *flags).split() == written


@pytest.mark.parametrize("header", ['"","x","y"', '"x","y"'])
def test_r_header_is_detected_above_missing_values(write_file, run_cli, clean_model, header):
    assert run_cli(write_file(header + '\n"1",NA,NA\n'), "--model", clean_model).split() == [
        ",x,y",
        "1,2,2",
    ]


# --- Error messages ---


CONTINUOUS_LABEL_FILE = "".join(f"{i % 3},{i / 7},{i * 5}\n" for i in range(30))
INVALID_FILES = {
    "invalid field": (
        CLEAN.replace("1.5", "1.5x"),
        r"line 3, column 1 \(x\): '1.5x' is not a number",
    ),
    "invalid field in the first row": (BODY.replace("0.28", "O.28"), "line 1, column 1.*--header"),
    "invalid field above one column": ("1x,a\n2,a\n3,b\n", "line 1, column 1.*'1x'"),
    "late invalid field": (CLEAN + "1,2,a\n" * 20_000 + "1,-,a\n", "line 20006, column 2"),
    "many invalid fields": ("x,k\n1,a\n-,b\n-,a\n-,b\n", "line 3, column 1"),
    "underscore": (CLEAN.replace("1.5", "1_5"), "'1_5'"),
    "irregular thousands grouping": (
        'x,k\n"1234,567.5",a\n2.5,b\n',
        "line 2, column 1.*not a number",
    ),
    "a point with integers between pipes": (
        "950|a\n1.234|b\n",
        "line 2, column 1.*--decimal",
    ),
    "a point between semicolons": ("1.234;a\n2.345;b\n", "line 1, column 1.*--decimal"),
    "ambiguous comma": ("x\tk\n1,234\ta\n5\tb\n", "line 2, column 1.*--decimal"),
    "ambiguous comma with a plus": ("x\tk\n+1,234\ta\n+5\tb\n", "line 2, column 1.*--decimal"),
    "ambiguous point with a plus": ("x;k\n+950;a\n+1.234;b\n", "line 3, column 1.*--decimal"),
    "thousands before other text": (
        "1 234,1,a\nnone,2,a\n2 345,3,b\n",
        "line 2, column 1.*'none' is not a number",
    ),
    "ambiguous point": ("x;k\n950;a\n1.234;b\n", "line 3, column 1.*--decimal"),
    "ambiguous comma among semicolons": ("950;a\n1,234;b\n", "line 2, column 1.*--decimal"),
    "two decimal separators": ("1,5;a\n2,5;b\n1.23;a\n", "line 3, column 1.*--decimal"),
    "short row": (CLEAN + "1,a\n", "line 6: expected 3 fields, got 2"),
    "long row": (CLEAN + "1,2,3,a\n", "line 6: expected 3 fields, got 4"),
    "short header": ("x,kind\n" + BODY, "line 1: expected 3 fields, got 2"),
    "unclosed quote": (CLEAN.replace("8,b", '8,"b'), "line 3: unclosed quote"),
    "quote closed later": ('1,"a\n2,"b"\n3,"b"\n', "line 1: unclosed quote"),
    "empty": ("", "no data"),
    "header only": ("x,y,kind\n", "no data"),
    "no numbers": ("p,q\na,b\nc,d\n", "no numeric column"),
    "one class": ("1,a\n2,a\n", "only one class, 'a'"),
    "too many classes": ("".join(f"1,c{i}\n" for i in range(2001)), "more than 1,000 classes"),
    "measurement": (CONTINUOUS_LABEL_FILE, r"measurement.*--label; likely columns: 1 \(col1\)$"),
    "ages": ("".join(f"{i % 2},{i % 80}\n" for i in range(4000)), "measurement"),
    "line after a multiline field": ('1,"a\nb"\n2,c\nx,c\n', "line 4, column 1"),
    "short header over repeats": ("x,kind\n1,5,a\n1,6,b\n", "line 1: expected 3 fields, got 2"),
    "fractions with decimal commas": ("1;0,5\n2;1,5\n" * 9, "measurement"),
    "fractions": ("1,0.5\n2,1.5\n" * 9, "measurement"),
    "years": ("1,2007\n2,2008\n" * 9, "measurement"),
    "ID": ("".join(f"{i % 2},id{i}\n" for i in range(9)), "an ID.*likely columns: 1"),
    "letter case": (CLEAN + "1,2,A\n", "line 6, column 3.*'a' and 'A'.*--label-case fold"),
    "title without a header": ("Results\n" + BODY, "line 1.*title.*--skip-rows 1"),
    "title of several fields": ("Made,today,\n" + CLEAN, "line 2, column 1.*--skip-rows"),
    "units": ("x,y,kind\ncm,kg,\n" + BODY, "line 2, column 1.*'cm'.*delete"),
    "repeated header": (CLEAN + CLEAN, "line 6, column 1.*'x'.*delete"),
    "numbers as names": ("0,1,2,kind\n" + "5,6,7,a\n8,9,9,b\n" * 2, "--header or --no-header"),
    "a total above empty rows": (CLEAN + "9,9,Total\n\n,,\n", "line 6.*total.*--label 3"),
    "two delimiters": ("1.5,2|3|4,a\n5.5,6|7|8,b\n", "both.*--delimiter"),
    "a field over the size limit": (CLEAN + "1,2," + "a" * (2**24 + 1), "line 6.*too long"),
    "same names": ("x,x,kind\n" + BODY, "2 columns are named 'x'.*--names"),
    "not UTF-8": (CLEAN.encode() + b"1,2,\xe9\n", "line 6: invalid utf-8.*--encoding"),
    "invalid byte after a valid U+FFFD": (
        (CLEAN + "1,2,\ufffd\n").encode() + b"1,2,\xef\xbf\xbd\xe9\n",
        "line 7: invalid utf-8",
    ),
    "UTF-16 without a BOM": (CLEAN.encode("utf-16-le"), "^[^-]*line 1 has a NUL[^-]*--encoding"),
    "UTF-16-BE without a BOM": (CLEAN.encode("utf-16-be"), "^[^-]*line 1 has a NUL[^-]*--encoding"),
    "NUL in the first row": ("1\0,2,a\n" + BODY, "^[^-]*line 1 has a NUL[^-]*--encoding"),
    "NUL in a number": (CLEAN + "1\0,2,a\n", "^[^-]*line 6 has a NUL[^-]*--encoding"),
    "UTF-16": (CLEAN.encode("utf-16"), "--encoding, such as cp1252, gbk or utf-16"),
    "workbook": (
        b"PK\x03\x04\x14\x00\x06\x00\x08\x00\x00\x00!\x00b\xee\x9d",
        "spreadsheet.*as CSV",
    ),
    "sparse ARFF": (ARFF + "{0 1, 2 a}\n", "line 13: sparse ARFF"),
    "ARFF with a weight": (ARFF + "1,2,a, {5}\n", "line 13: instance weights"),
    "ARFF with an open quote": (ARFF + "1,2,'a\n", "line 13: unclosed quote"),
    "one name beside a number": ("age,2019,kind\n" + BODY, "line 1, column 1.*--header"),
    "one name beside a label": ("x,a\n1,a\n2,b\n", "line 1, column 1.*--header"),
    "a short header over years": (
        "x,kind\n2001,5,a\n2002,6,b\n",
        "line 1: expected 3 fields, got 2",
    ),
    "a padded quote left open": ('1, "a"\n2, "b\n3, a\n4, b\n', "line 2: unclosed quote"),
    "two quoted words in a field": ('1, "a" "b\n2, b"\n3, a\n', "line 1: unclosed quote"),
    "six classes up to 21": ("".join(f"1,{16 + i % 6}\n" for i in range(60)), "measurement"),
    "six classes from -2": ("".join(f"1,{i % 6 - 2}\n" for i in range(60)), "measurement"),
    "ARFF without data": (ARFF.partition("@DATA")[0], "no data"),
}


@pytest.mark.parametrize("case_name", INVALID_FILES)
def test_error_names_the_cause(write_file, run_failing_cli, case_name):
    content, expected_text = INVALID_FILES[case_name]
    assert re.search(expected_text, run_failing_cli(write_file(content)))


@pytest.mark.parametrize("seed", range(300))
def test_fuzzed_files_never_crash(write_file, capsys, seed):
    rng = random.Random(seed)
    data = bytearray(rng.choice([BODY, *CLEAN_FILE_VARIANTS.values()]).lstrip("\n").encode())
    junk = [*(bytes([c]) for c in b",;\t \n\r\"'%{?-.e0\0\x1b\xff"), b"", b"inf", b"9" * 400]
    for _ in range(rng.randint(1, 5)):
        index = rng.randrange(len(data) + 1)
        data[index : index + rng.choice([0, 0, 1, 9])] = rng.choice(junk)
    flags = rng.choice([[], ["--json"], ["--output", "o", "--plot", "p"], ["--weight", "2"]])
    status = main([write_file(bytes(data)), "--cuts", "midpoint", *flags])
    out, err = capsys.readouterr()
    is_summary = status == 0 and flags == ["--json"] and err.startswith("Read ")
    assert (status, bool(out), 0 if is_summary else err.count("\n")) in [
        (0, True, 0),
        (2, False, 1),
    ]
    assert (out + err).replace("\n", "").isprintable()
    # An internal ValueError would also exit with 2, but would name no location or flag.
    assert status == 0 or re.search(r"line \d|--[a-z]|no data|no column", err)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="csv rejects every NUL")
@pytest.mark.parametrize(
    ("flags", "expected_text"),
    [
        ("--label nope", "no column 'nope'"),
        ("--columns kind", "--columns selects the class column"),
        ("--decimal x", "--decimal must be"),
        ("--skip-rows=-1", "--skip-rows must be"),
        ("--label x --monotonic auto", "--monotonic requires 2 classes"),
    ],
)
def test_option_error_is_not_attributed_to_a_nul(write_file, run_failing_cli, flags, expected_text):
    path = write_file("x,y,note,kind\n1,5,\0,a\n2,6,,b\n3,7,,a\n")
    assert run_failing_cli(path, *flags.split()).startswith(f"chimerge: {expected_text}")


def test_units_row_hint_yields_the_clean_result(write_file, run_cli, run_failing_cli):
    clean = run_cli(write_file(CLEAN)).partition("\n")[2]
    message = run_failing_cli(
        write_file("Survey\n" + CLEAN.replace("kind\n", "kind\n\ncm,kg,name\n"))
    )
    assert re.match("[^-]*delete it, or pass --skip-rows 4 with --names", message)
    assert run_cli("data.csv", "--skip-rows", 4, "--names", "x,y,kind").partition("\n")[2] == clean
    assert "units" not in run_failing_cli(write_file(CLEAN + "cm,kg,a\n"))


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("x,y,kind\n<5,7,c\n" + BODY, []),
        ("x,kind\n<5,a\n1,a\n2,b\n", ["--header"]),
        ("size,kind\nS,a\nM,b\nL,c\n", ["--header", "--columns", "size"]),
        ("size,kind\nS,c\nS,a\n1,a\n2,b\n", ["--header"]),
    ],
    ids=["other numbers", "known label", "text column", "repeated category"],
)
def test_units_hint_is_omitted_for_an_ordinary_first_row(write_file, run_failing_cli, text, flags):
    message = run_failing_cli(write_file(text), *flags)
    assert "line 2, column 1" in message
    assert "units" not in message


@pytest.mark.parametrize("weight", ["", "NA", "-9"])
def test_missing_weight_is_reported_as_missing(write_file, run_failing_cli, weight):
    path = write_file(f"x,k,n\n1,a,2\n2,b,3\n3,b,{weight}\n")
    message = run_failing_cli(path, "--weight", "n", "--missing-values=-9")
    assert "line 4, column 3 (n): weight is missing" in message


def test_hint_avoids_a_column_number_that_is_also_a_name(write_file, run_cli, run_failing_cli):
    path = write_file("0,1,2\n" + "".join(f"{'ab'[i % 2]},{i},{i / 7}\n" for i in range(9)))
    hinted = run_failing_cli(path, "--header").split("likely columns: ")[1].split()[0]
    assert "with 2 classes: a (5), b (4)" in run_cli(path, "--header", "--label", hinted)
    path = write_file("3,4,2\n" + BODY + "9,9,Total\n")
    hinted = run_failing_cli(path, "--header").split("--label ")[1].split()[0]
    assert "Total (1)" in run_cli(path, "--header", "--label", hinted)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN + "LONG,1,a\n",
        "LONG\n" + BODY,
        "LONG,7,a\n" + BODY,
        CLEAN + "1,2,LONG\n",
        "LONG,k\n1,a\nx,b\n",
    ],
)
def test_long_field_is_truncated_in_messages(write_file, run_failing_cli, content):
    assert len(run_failing_cli(write_file(content.replace("LONG", "w" * 2**20)))) < 300


def test_library_errors_format_options_as_keywords(write_file):
    with pytest.raises(ValueError, match=r"'-' is not a number.* missing_values, exclude"):
        read_table(write_file(NUMERIC_NAME_FILE), header=True)


# --- Generated tables ---


NOTES = ["555 1234", "a,b", "x;y", "p|q", 'say "hi" , ok', "two\nlines", " lead", "t\tab", "=1+1"]
NOTES += ["it's 5%", "back\\slash", "é", "N/A"]


def format_table(rows, names, delimiter):
    """Return a table as delimited text, or as ARFF if `delimiter` is empty."""
    if delimiter:
        text = io.StringIO()
        quoting = csv.QUOTE_ALL if delimiter == " " else csv.QUOTE_MINIMAL
        csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([*names, *rows])
        return text.getvalue()
    head = "@relation r\n@attribute x real\n@attribute note string\n@attribute y real\n"
    escaped = str.maketrans({"\\": "\\\\", "'": "\\'", "\n": "\\n", "\t": "\\t"})
    lines = [f"{x}, '{note.translate(escaped)}' ,{y},{kind} % so\n" for x, note, y, kind in rows]
    return head + "@attribute kind {a,b,c}\n@data\n" + "".join(lines)


@pytest.mark.parametrize("seed", range(96))
def test_generated_tables_round_trip_in_each_dialect(write_file, run_cli, capsys, seed):
    rng = random.Random(seed)
    delimiter, decimal = [",.", ";.", ";,", "\t.", "\t,", "|.", " .", ("", ".")][seed % 8]
    names = [["x", "note", "y", "kind"]] * (rng.random() < 0.5 or not delimiter)
    known = [
        (rng.choice([None, *range(-9, 9)]), rng.choice(NOTES), rng.randrange(999), kind)
        for kind in "abc" * rng.choice([4, 20, 300])
    ]
    known[0] = 1, "plain", 2, "a"

    def format_number(x):
        return rng.choice(["?", "", "NULL"]) if x is None else str(x / 4).replace(".", decimal)

    rows = [[format_number(x), note, str(y), kind] for x, note, y, kind in known]
    x, y = ("x", "y") if names else ("col1", "col3")
    labels = [row[3] for row in known]
    expected = {
        x: chimerge([None if row[0] is None else row[0] / 4 for row in known], labels),
        y: chimerge([row[2] for row in known], labels),
    }
    for order in rng.sample(rows, len(rows)), rows:
        path = write_file(format_table(order, names, delimiter))
        assert (
            load(write_file(run_cli(path, "--json", "--output", "out.csv"), "model.json"))
            == expected
        )

    full_output = read_csv("out.csv")[len(names) :]
    assert [row[1::2] for row in full_output] == [[re.sub("^=", "'=", r[1]), r[3]] for r in rows]
    assert [int(row[2]) for row in full_output] == expected[y].transform(row[2] for row in known)
    error_count = 0
    for size in 1, 2, 3, 9:
        index = rng.randrange(len(rows) - size)
        part = write_file(format_table(rows[index : index + size], names, delimiter))
        if main([part, "--model", "model.json", "--output", "part.csv"]):
            error_count += 1
        else:
            assert read_csv("part.csv")[len(names) :] == full_output[index : index + size]
    assert capsys.readouterr().err.count("\n") == error_count < 3


# Each dialect is (delimiter, decimal separator, thousands separator, traits).
EXPORT_DIALECTS = [
    (",", ".", ",", {"title", "blank line"}),
    (";", ",", ".", {"title", "blank line"}),
    (";", ",", "\u00a0", {"trailing delimiter"}),
    ("\t", ",", ".", {"title"}),
    ("\t", ".", "'", set()),
    ("|", ".", ",", set()),
    (", ", ".", "", {"blank line"}),
    (" , ", ".", "", {"quotes"}),
    (",", ".", "", {"pandas index"}),
    (",", ".", "", {"numbered columns"}),
    (" ", ".", "", {"quotes", "R row names"}),
    (" ", ".", "", {"quotes", "savetxt"}),
]
WORDS = ["Oslo", "Doe, J", 'a 5" nail', "so; what", "two\nlines", 'said "no" , twice']


class GeneratedTable:
    """A random table in one of EXPORT_DIALECTS, with its true values and read options."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.delimiter, self.decimal, self.thousands, self.traits = EXPORT_DIALECTS[
            seed % len(EXPORT_DIALECTS)
        ]
        size = rng.choice([9, 40, 260])
        self.labels = rng.choice([["no", "yes"], ["0", "1", "2"]]) * size
        self.labels = self.labels[:size]
        self.values, columns = [], []
        for _ in range(rng.randint(2, 3)):
            maximum, decimal_digits = rng.choice(
                [(90, 0), (9, 1), (9, 3), (90_000, 0), (5_000_000, 2)]
            )
            numbers = [
                Decimal(rng.randrange(maximum * 10**decimal_digits)).scaleb(-decimal_digits)
                for _ in range(size)
            ]
            # Include an ungrouped number; otherwise 1.200 could be read as a decimal.
            numbers[3] %= 10
            numbers[4:] = [None if rng.random() < 0.1 else number for number in numbers[4:]]
            self.values.append([None if number is None else float(number) for number in numbers])
            columns.append(list(map(self.format_number, numbers)))
        self.names = ["age", rng.choice(["pay", "pay", "2019"]), "rate"][: len(columns)]
        columns += [[self.quote_field(word) for word in rng.choices(WORDS, k=size)]]
        columns += [list(map(self.quote_field, self.labels))]
        self.rows = list(map(list, zip(*columns)))
        self.has_header = rng.random() < 0.7 or bool(self.traits & {"pandas index", "R row names"})
        self.header = [*self.names, "note", "kind"]
        if "numbered columns" in self.traits:
            self.header = list(map(str, range(len(columns))))
        self.title_lines = (
            ["Survey", ""] if self.has_header and "title" in self.traits and seed % 5 else []
        )

    def format_number(self, number):
        if number is None:
            return "NA"
        text = f"{number:,f}".translate({ord(","): self.thousands, ord("."): self.decimal})
        return f'"{text}"' if self.delimiter.strip(" ") == "," and "," in text else text

    def quote_field(self, word):
        is_plain = "quotes" not in self.traits and word.isalnum()
        return word if is_plain else '"' + word.replace('"', '""') + '"'

    def format_text(self):
        header, rows = self.header, self.rows
        if "pandas index" in self.traits:
            header, rows = ["", *header], [[str(i), *row] for i, row in enumerate(rows)]
        if "R row names" in self.traits:
            rows = [[f'"{i}"', *row] for i, row in enumerate(rows, 1)]
        end = self.delimiter if "trailing delimiter" in self.traits else ""
        lines = [self.delimiter.join(row) + end for row in rows]
        if "blank line" in self.traits:
            lines.insert(3, "")
        if self.has_header:
            lines.insert(
                0, ("# " if "savetxt" in self.traits else "") + self.delimiter.join(header)
            )
        return "\n".join([*self.title_lines, *lines, ""])

    def read_with_hints(self, path):
        """Read `path`, adding the first option that each error names.  Return (table, options)."""
        correct_options = {
            "header": self.has_header,
            "decimal": self.decimal,
            "skip_rows": len(self.title_lines),
        }
        correct_options["delimiter"] = self.delimiter.strip(" ") or " "
        options = {}
        while True:
            try:
                return read_table(path, keep_rows=True, **options), options
            except ValueError as error:
                flag = re.search(r"pass (\w+)", str(error))
                if not flag or flag[1] in options or flag[1] not in correct_options:
                    raise
                options[flag[1]] = correct_options[flag[1]]

    def matches_table(self, table):
        found = [(values, str(label)) for values, label in table.rows]
        return found == list(zip(map(list, zip(*self.values)), self.labels))


@pytest.mark.parametrize("seed", range(360))
def test_generated_table_is_read_correctly_using_only_hinted_flags(write_file, seed):
    generated = GeneratedTable(seed)
    table, _ = generated.read_with_hints(write_file(generated.format_text()))
    assert generated.matches_table(table)
    if generated.has_header:
        assert list(table.columns) == generated.header[: len(generated.names)]


def test_few_generated_tables_require_a_flag(write_file):
    tables = [GeneratedTable(seed) for seed in range(360)]
    ordinary = [generated for generated in tables if generated.header[1] == "pay"]
    flagged = [
        generated
        for generated in ordinary
        if generated.read_with_hints(write_file(generated.format_text()))[1]
    ]
    assert len(flagged) < len(ordinary) / 10


CORRUPTIONS = {
    "an open quote": lambda row: ['"' + row[0].strip('"'), *row[1:]],
    "a lost quote": lambda row: [*row[:-2], '"Doe', row[-1]],
    "an invalid number": lambda row: ["12a", *row[1:]],
    "a short row": lambda row: row[1:],
    "a long row": lambda row: ["7", *row],
    "units": lambda row: ["cm"] * len(row),
}


@pytest.mark.parametrize("corruption", [*CORRUPTIONS, "a total", "a short header"])
@pytest.mark.parametrize("seed", range(36))
def test_corrupted_table_is_rejected(write_file, seed, corruption):
    generated = GeneratedTable(seed)
    index = generated.rng.randrange(1, len(generated.rows))
    if corruption == "a total":
        generated.rows.append([*generated.rows[0][:-1], "Total"])
    elif corruption == "a short header":
        generated.has_header, generated.header = True, generated.header[:-1]
    else:
        generated.rows[index] = CORRUPTIONS[corruption](generated.rows[index])
    with pytest.raises(ValueError, match=r"^line \d+|only one class"):
        generated.read_with_hints(write_file(generated.format_text()))


# --- Decimal separators, signs and weights ---


@pytest.mark.parametrize(
    ("fields", "values"),
    [
        (["1,100", "10.5"], [1100, 10.5]),
        (["1.100", "10,5"], [1100, 10.5]),
        (["1.100", "1.234.567"], [1100, 1234567]),
        (["1,234.5", "-1,234,567.25"], [1234.5, -1234567.25]),
        (["1 234,567", "12\u202f345"], [1234.567, 12345]),
        (["1'234.5", "1\u2019000"], [1234.5, 1000]),
        (["1,200%", "0.5%"], [12, 0.005]),
    ],
)
def test_thousands_separators_are_parsed_given_a_decimal_separator(write_file, fields, values):
    table = read_table(write_file(f'"{fields[0]}";a\n"{fields[1]}";b\n'))
    assert table.columns["col1"].values == values


@pytest.mark.parametrize(
    "text",
    ["1.200\ta\n2.345\tb\n", "1.234|a\n2.345|b\n", "1.234,a\n950,a\n1.200,b\n", "5% a\n1.200% b\n"],
)
def test_ambiguous_decimal_separator_is_an_error(write_file, run_failing_cli, text):
    assert "pass --decimal . if" in run_failing_cli(write_file(text))
    assert max(read_table("data.csv", decimal=",").columns["col1"].values) >= 12


@pytest.mark.parametrize(
    "text",
    [
        "-4,5;a\n-2,5E-3;a\n-1;b\n",
        "-4,5 a\n-1,5 b\n",
        "-1 234,5;-1\n-50%;1\n",
        "-1.200,a\n-950,b\n",
        "-1,200;a\n-2,345;b\n",
    ],
)
def test_unicode_minus_is_parsed_as_ascii_minus(write_file, capsys, text):
    plain = main([write_file(text)]), capsys.readouterr()
    status = main([write_file(text.replace("-", "\N{MINUS SIGN}"))])
    out, err = capsys.readouterr()
    assert (status, (out, err.replace("'\N{MINUS SIGN}", "'-"))) == plain


@pytest.mark.parametrize(
    ("text", "loans"),
    [
        ("loan\trate\tk\n5,000\t1.5\ta\n6,500\t2\tb\n", [5000, 6500]),
        ("loan;rate;k\n950;1,5;a\n1.200;2;b\n", [950, 1200]),
        ("loan\trate\tk\n" + "1.200\t2\ta\n" * 5000 + "1.200\t0,250\tb\n", [1200, 1200]),
        ("loan;rate;k\n5,000;1.5;a\n6,500;1,002.5;b\n", [5000, 6500]),
        ('loan,rate,k\n5.000,"1,5",a\n6.500,"1 002,5",b\n', [5000, 6500]),
        ("loan;rate;k\n5,000;1;a\n6.5;;b\n", [5000, 6.5]),
        ("loan;rate;k\n5,000;08.30;a\n6,500;2;b\n", None),
        ('loan,rate,k\n1.204,"1,2",a\n2.451,1,b\n', None),
        ("loan\trate\tx\tk\n5,000\t1.5\t1,5\ta\n6,500\t2\t2\tb\n", None),
        ("loan;rate;k\n5,000;1;a\n6,500;2;b\n", None),
        ("loan rate id k\n5.000 1 1,5 a\n6.500 2 2 b\n", [5, 6.5]),
        ("loan rate k\n5.000 1 1,5\n6.500 2 2,5\n", [5, 6.5]),
        (
            "loan\trate\tnote\tk\n"
            + "5,000\t1,5\t\ta\n" * 5000
            + "6,500\t2\tok\tb\n" * 9
            + "6,500\t2\t7.5\tb\n",
            [5, 6.5],
        ),
    ],
    ids=[
        "thousands",
        "conventional",
        "late",
        "both separators between semicolons",
        "both separators between commas",
        "same column",
        "a time between semicolons",
        "a list between commas",
        "conflict",
        "no evidence between semicolons",
        "an ID",
        "the class",
        "late text",
    ],
)
@pytest.mark.parametrize("keywords", [{}, {"columns": "loan"}, {"exclude": "rate"}], ids=str)
def test_other_columns_resolve_the_decimal_separator_whether_selected_or_not(
    write_file, text, loans, keywords
):
    read = partial(read_table, write_file(text), label="k", **keywords)
    if loans is None:
        with pytest.raises(ValueError, match=r"line 2, .* decimal separator"):
            read()
    else:
        assert read().columns["loan"].values == loans


@pytest.mark.parametrize("keywords", [{}, {"columns": "mass"}], ids=str)
@pytest.mark.parametrize(
    ("first", "last", "is_decided"),
    [
        *(("08.30", last, True) for last in ["0.010", "12.125", "1.5", "25.00", "8.60", "-8.30"]),
        *(("08.30", last, False) for last in ["0.00", " 9.05 ", "23.59", "24.00", "7", "."]),
        ("12.125", "12.125", False),  # as ambiguous as 1.500 itself
    ],
)
def test_point_between_semicolons_decides_unless_each_number_could_be_a_time(
    write_file, first, last, is_decided, keywords
):
    text = "mass;other;k\n" + f"1.500;{first};a\n" * 2000 + f"2.250;{last};b\n"
    read = partial(read_table, write_file(text), **keywords)
    if is_decided:
        assert read().columns["mass"].values == [1.5, 2.25]
    else:
        with pytest.raises(ValueError, match=r"ambiguous decimal separator in '1\.500'"):
            read()


def test_unselected_column_is_ignored_only_if_a_selected_one_confirms_the_model(
    write_file, run_cli, run_failing_cli
):
    path = write_file("x\ty\tnote\tk\n1.5\t1.5\t1\ta\n5.5\t5.5\t2\tb\n")
    model = write_file(run_cli(path, "--columns", "x,y", "--json"), "model.json")
    output = run_cli(write_file("x\ty\tnote\n1.250\t6.5\t1,2\n"), "--model", model)
    assert output.split()[1] == '0,1,"1,2"'
    assert "--decimal" in run_failing_cli(
        write_file("x\ty\tnote\n1.250\t6\t1,2\n"), "--model", model
    )


def test_conflicting_separators_in_other_columns_are_ambiguous(write_file, run_failing_cli):
    path = write_file("loan;x;y;k\n5,000;1.5;1,5;a\n6,500;2;2;b\n")
    assert "ambiguous decimal separator in '5,000'" in run_failing_cli(path, "--columns", "loan")


def test_sentinel_is_not_evidence_of_thousands(write_file, run_cli, run_failing_cli):
    text = "x,k\n1.250,a\n-999,a\n7.500,b\n"
    assert "--decimal" in run_failing_cli(write_file(text))
    model = write_file(run_cli("data.csv", "--missing-values=-999", "--json"), "model.json")
    assert load(model)["x"].cuts == [7.5]
    assert run_cli("data.csv", "--model", model).split() == ["x,k", "0,a", "2,a", "1,b"]


def test_numeric_columns_resolve_the_weight_separator_and_text_does_not(write_file):
    rows = "note;x;k;n\n7.5;1,5;a;12\n" + "text;2;b;1.000\n" * 5
    table = read_table(write_file(rows), weight="n")
    assert table.classes == {"a": 12, "b": 5000}


def test_weights_resolve_the_decimal_separator_for_output(write_file, run_cli):
    run_cli(write_file("x;k;n\n950;a;2,0\n1,200;b;3,0\n"), "--weight", "n", "--output", "out.csv")
    assert [row[0] for row in read_csv("out.csv")] == ["x", "1", "0"]


@pytest.mark.parametrize(
    "rows",
    [
        "1;a;950\n2;b;1.000\n",
        "1;a;950\n" + "1;a;5\n2;b;5\n" * 900 + "2;a;1.000\n",
    ],
    ids=["in another class", "far apart"],
)
def test_weight_of_1000_is_never_parsed_as_1(write_file, run_failing_cli, rows):
    assert re.search(
        r"'1\.000'.*--decimal", run_failing_cli(write_file("x;k;n\n" + rows), "--weight", "n")
    )


def test_sql_aggregation_matches_row_counting(write_file, run_cli):
    rng = random.Random(0)
    rows = [(rng.choice([None, *range(30)]), rng.choice([None, *"abc"])) for _ in range(2000)]
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE loans (age, outcome)")
    database.executemany("INSERT INTO loans VALUES (?, ?)", rows)
    query = "SELECT age, outcome, COUNT(*) FROM loans GROUP BY age, outcome"
    assert query in (ROOT / "README.md").read_text(encoding="utf-8")
    groups = database.execute(query).fetchall()
    database.close()
    values, labels, weights = zip(*groups)
    expected = chimerge(*zip(*rows))
    assert chimerge(values, labels, weights=weights) == expected
    with open("groups.csv", "w", newline="") as file:
        csv.writer(file).writerows([("age", "outcome", "n"), *groups])
    assert (
        load(write_file(run_cli("groups.csv", "--weight", "n", "--json"), "m"))["age"] == expected
    )


def test_model_detects_a_decimal_separator_late_in_the_file(write_file, run_cli):
    save({"x": chimerge([1, 2], "ab")}, "model.json")
    assert run_cli(
        write_file("x;k\n" + "1;a\n" * 5000 + "2,5;b\n"), "--model", "model.json"
    ).endswith("1,b\r\n")


# --- Classes ---


@pytest.mark.parametrize(("rows", "are_classes"), [(12, True), (11, False)])
def test_text_labels_must_occur_twice_on_average(write_file, rows, are_classes):
    labels = "aabbccddfeef"[:rows]
    assert main([write_file("".join(f"1,{label}\n" for label in labels))]) == (
        0 if are_classes else 2
    )


@pytest.mark.parametrize("classes", [range(-1, 21), [50, 60, 70, 80, 90]])
def test_numeric_labels_accepted_by_default(write_file, classes):
    rows = "".join(f"1,{label}\n" for label in classes) * 9
    assert list(read_table(write_file(rows)).classes) == list(classes)


@pytest.mark.parametrize(
    ("declared", "data", "classes"),
    [
        ("{a,A}", "1,a\n2,A\n", ["A", "a"]),
        ("{'NA','b c'} % or ?", "1,NA\n2,\t'b c'\t\n3,?\n", ["NA", "b c"]),
        ("{a,b}", "1 a\n2\t'b'\n", ["a", "b"]),
        ("{a,b}", "1.200\ta\n2\tb\n", ["a", "b"]),
        ("{1,2}", "1,1\n2,2\n", [1, 2]),
        ("{'?',a?}", "1,'?'\n2,a?\n3,?\n4, ? % none\n?,?\n", ["?", "a?"]),
        ("{'?',b}", "1 '?'\n2 b\n3 ?\n", ["?", "b"]),
    ],
)
def test_arff_classes_match_weka(write_file, declared, data, classes):
    head = f"@relation r\n@attribute x real\n@attribute k {declared}\n@outputs k % so\n@data\n"
    assert read_table(write_file(head + data)).classes == dict.fromkeys(classes, 1)


def test_na_strings_from_an_iterator_apply_to_labels(write_file):
    table = read_table(write_file("1,a\n2,b\n3,-\n4,-\n"), missing_values=iter(["-"]))
    assert table.classes == {"a": 1, "b": 1}


def test_declared_arff_class_column_skips_the_heuristics(write_file):
    head = "@relation r\n@attribute x real\n@attribute year {2007,2008,2009}\n@data\n"
    table = read_table(write_file(head + "1,2009\n" + "2,2007\n3,2008\n" * 2))
    assert table.classes == {2007: 2, 2008: 2, 2009: 1}


@pytest.mark.parametrize(
    ("labels", "keywords", "classes"),
    [
        ("2 2.0 10", {}, {2: 2, 10: 1}),
        ("2 2.0 2 None", {}, {"2": 2, "2.0": 1, "None": 1}),
        ("0 1 Null -9 -9 -", {"missing_values": [-9, "-"]}, {-9: 2, 0: 1, 1: 1}),
        ("Na None null n/a", {}, {"Na": 1, "None": 1}),
        ("\xe9 e\u0301 a", {}, {"a": 1, "\xe9": 2}),
        ("Yes yes yes no", {"label_case": "fold"}, {"no": 1, "yes": 3}),
        ("Yes yes yes no", {"label_case": "keep"}, {"Yes": 1, "no": 1, "yes": 2}),
        ("0.5 1.5", {"label": 2}, {0.5: 1, 1.5: 1}),
        ("a #NULL! b", {}, {"a": 1, "b": 1}),
        ('"1,1" "1,10" "1,1" "1,10"', {}, {"1,1": 2, "1,10": 2}),
        ('0 "0,00" "1,0" 1', {"decimal": ",", "delimiter": ","}, {0: 2, 1: 2}),
        ('0 "0,00" "0,00" 0', {"decimal": "."}, {"0": 2, "0,00": 2}),
    ],
)
def test_label_parsing(write_file, labels, keywords, classes):
    rows = "".join(f"{i},{label}\n" for i, label in enumerate(labels.split(), 1))
    assert read_table(write_file(rows), **keywords).classes == classes


@pytest.mark.parametrize("delimiter", "; \t|")
def test_labels_establish_a_decimal_comma_between_other_delimiters(write_file, delimiter):
    text = "1;0\n2;0,00\n3;1,0\n4;1\n".replace(";", delimiter)
    assert read_table(write_file(text)).classes == {0: 2, 1: 2}


def test_explicit_label_column_can_have_1000_classes(write_file):
    assert (
        len(read_table(write_file("".join(f"1,{i}\n" for i in range(1000))), label=2).classes)
        == 1000
    )


def test_flags_resolve_a_singleton_class(write_file, run_cli, run_failing_cli):
    assert "a total" in run_failing_cli(write_file(CLEAN + "9,31,Total\n"), "--weight", "y")
    assert "Total (1)" in run_cli(write_file(CLEAN + "9,9,Total\n"), "--label", "kind")
    assert "rare (1)" in run_cli(write_file("9,9,rare\n" + BODY), "--no-header")


# --- Large files, and threads ---


@pytest.mark.parametrize("ident", ["id{}".format, lambda i: f"{i * 2654435761 % 2**32:08x}"])
def test_memory_is_proportional_to_distinct_values(write_file, run_cli, ident):
    peaks = []
    for rows in 25_000, 100_000:
        path = write_file("".join(f"{ident(i)},{i % 50},{'ab'[i % 2]}\n" for i in range(rows)))
        tracemalloc.start()
        run_cli(path, "--output", "out.csv")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 10 * 75_000  # storing a field takes about 100 bytes


def test_interleaved_reads_restore_the_csv_field_size_limit(write_file):
    path = write_file(
        f"1,{'w' * 200_000},a\n2,,b\n" * 3 + "1,,a\n" * 1000 + f"2,{'w' * 200_000},b\n"
    )
    seen, first_done = [], threading.Event()
    both_reading = threading.Barrier(2, action=lambda: seen.append(True), timeout=60)

    def read_first():
        table = read_table(path, progress=lambda _: both_reading.wait() if not seen else None)
        first_done.set()
        return table.row_count

    def wait_for_first_read(_):
        if not seen:
            both_reading.wait()
            first_done.wait(60)

    with ThreadPoolExecutor(2) as pool:
        early = pool.submit(read_first)
        late = pool.submit(read_table, path, progress=wait_for_first_read)
        assert (early.result(), late.result().row_count) == (1007, 1007)
    assert csv.field_size_limit() == 131_072


def test_work_is_linear_in_the_column_count(write_file, run_cli):
    def count_trace_events(column_count):
        rows = [
            [f"gene{i}" for i in range(column_count)],
            [1.5] * column_count,
            [2.5] * column_count,
        ]
        text = "".join(f"{','.join(map(str, row))},{k}\n" for row, k in zip(rows, "kab"))
        model = write_file(run_cli(write_file(text), "--json"), "model.json")
        events = itertools.count()
        sys.settrace(lambda *_: (next(events), sys.gettrace())[1])
        try:
            out = run_cli("data.csv", "--model", model)
        finally:
            sys.settrace(None)
        assert out.split()[2] == "1," * column_count + "b"
        return next(events)

    assert count_trace_events(1000) < 2.1 * count_trace_events(500)


@pytest.mark.parametrize("offset", [-1, 0, 1])
def test_padded_quote_is_detected_across_a_block_boundary(write_file, offset):
    start = "1,,a\n" * 300
    # The file is scanned in blocks of 2**16 characters.
    filler = "w" * (2**16 + offset - len(start) - len("2,, "))
    assert read_table(write_file(f'{start}2,{filler}, "b"\n')).classes == {"a": 300, "b": 1}


def test_concurrent_reads_restore_the_csv_field_size_limit(write_file):
    path, interval = write_file(CLEAN + BODY * 50), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)  # force frequent thread switches
    try:
        with ThreadPoolExecutor(8) as pool:
            tables = list(pool.map(read_table, [path] * 200))
    finally:
        sys.setswitchinterval(interval)
    assert ({table.row_count for table in tables}, csv.field_size_limit()) == ({204}, 131_072)


def test_long_line(write_file):
    names = ",".join(f"gene{i}" for i in range(20_000))
    table = read_table(write_file(f"{names},k\n{'1,' * 20_000}a\n{'2,' * 20_000}b"))
    assert len(table.columns) == 20_000


def test_long_field(write_file):
    assert read_table(write_file(f"1,{'text ' * 100_000},a\n2,,b\n")).row_count == 2
    assert csv.field_size_limit() == 131_072


def test_long_run_of_spaces_in_arff(write_file):
    assert read_table(write_file(ARFF.replace("'a' %", "'a'" + " " * 500_000 + "%"))).row_count == 4


# === Writer ===


# --- Output, and replacing files ---


def test_output_preserves_columns_that_are_not_discretized(write_file, run_cli):
    text = ';x;y;note;kind\nr1;1,5;-2,5;"a,\nb";p\nr2;;7;é;q\nr3;9;8;;\nr4;3;9;;q\n'
    assert "Split points: 3.0" in run_cli(write_file(text), "--columns", "x", "--output", "out.csv")
    assert read_csv("out.csv") == [
        ["", "x", "y", "note", "kind"],
        ["r1", "0", "-2,5", "a,\nb", "p"],
        ["r2", "2", "7", "é", "q"],
        ["r3", "1", "8", "", ""],
        ["r4", "1", "9", "", "q"],
    ]


@pytest.mark.parametrize("cache_size", [-1, 10**5, 10**7])
def test_output_is_independent_of_the_field_cache(write_file, run_cli, monkeypatch, cache_size):
    monkeypatch.setattr(module, "_MAX_CACHE_SIZE", cache_size)
    rng = random.Random(cache_size)
    rows = [(rng.randrange(i + 1), f"={rng.randrange(i + 1)}") for i in range(5000)]
    save({"x": chimerge([1], "a", cuts=[10, 1000])}, "model.json")
    path = write_file("x,note\n" + "".join(f"{x},{note}\n" for x, note in rows))
    expected = [f"{(x >= 10) + (x >= 1000)},'{note}" for x, note in rows]
    assert run_cli(path, "--model", "model.json").split()[1:] == expected


def test_output_memory_is_independent_of_the_passthrough_text(write_file, run_cli):
    save({"x": chimerge([1, 5], "ab")}, "model.json")
    peaks = []
    for row_count in 6000, 12_000:
        path = write_file("x,note\n" + "".join(f"1,w{i:01000}\n" for i in range(row_count)))
        tracemalloc.start()
        run_cli(path, "--model", "model.json", "--output", "out.csv")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 1_000_000  # the additional rows hold 6 MB


def test_output_escapes_csv_formulas(write_file, run_cli):
    risky, harmless = ["=1+1", "@A1", "+A1", "-2+3", "\t=A1"], ["+", "-", "-1.5", "+7", "a=b"]
    rows = "".join(f'{i},"{field}"\n' for i, field in enumerate(risky + harmless))
    run_cli(write_file("x,=kind\n" + rows), "--label", "2", "--output", "out.csv")
    guarded = ["'" + field for field in ["=kind", *risky]]
    assert [row[1] for row in read_csv("out.csv")] == guarded + harmless


parametrize_output_flag = pytest.mark.parametrize("flag", ["--output", "--plot"])


@parametrize_output_flag
def test_file_is_replaced_only_on_success(write_file, run_failing_cli, flag):
    write_file("precious", "old")
    assert "not a number" in run_failing_cli(write_file(CLEAN + "x,1,a\n"), flag, "old")
    assert (Path("old").read_text(), sorted(os.listdir())) == ("precious", ["data.csv", "old"])


@parametrize_output_flag
def test_replaced_file_keeps_its_mode(write_file, run_cli, flag):
    os.chmod(write_file("precious", "old"), 0o600)
    mode = os.stat("old").st_mode
    run_cli(write_file(CLEAN), flag, "old")
    assert (Path("old").read_text() != "precious", os.stat("old").st_mode) == (True, mode)


@parametrize_output_flag
@pytest.mark.parametrize(
    ("target", "expected_text"),
    [
        ("./data.csv", "overwrite the input"),
        ("link", "overwrite the input"),
        (".", "regular file"),
        ("nowhere/out", "nowhere/out: No such file"),
        ("locked", "read-only"),
        ("x.png", ".png is the extension of another format"),
        ("Book.XLSX", ".XLSX is the extension of another format"),
    ],
)
def test_invalid_output_paths_are_rejected(
    write_file, run_failing_cli, flag, target, expected_text
):
    os.link(write_file(CLEAN), "link")
    os.chmod(write_file("precious", "locked"), 0o444)
    assert expected_text in run_failing_cli("data.csv", flag, target)


WRITERS = {
    ".csv": lambda path: main([str(IRIS), "--output", path]),
    ".svg": lambda path: main([str(IRIS), "--plot", path]),
    ".json": lambda path: save({"x": chimerge([1], "a")}, path),
}


@pytest.mark.parametrize("own_extension", WRITERS)
@pytest.mark.parametrize(
    "extension", [*WRITERS, ".JSON", ".parquet", ".feather", ".arff", ".csv.gz", ".db", ".tsv"]
)
def test_each_writer_replaces_only_its_own_format(write_file, own_extension, extension):
    path = write_file("precious", f"old{extension}")
    with suppress(ValueError):
        WRITERS[own_extension](path)
    assert (Path(path).read_text() != "precious") == (extension.lower() == own_extension)


@pytest.mark.parametrize("own_extension", WRITERS)
@pytest.mark.parametrize("name", ["out", "out.txt", "out.dat", "out.2024", "json", "out.db.bak"])
def test_each_writer_accepts_a_neutral_extension(write_file, own_extension, name):
    WRITERS[own_extension](name)
    assert Path(name).read_text()


@posix_only
def test_symlink_to_another_format_is_rejected(write_file, run_failing_cli):
    os.symlink(write_file("precious", "model.json"), "latest")
    assert ".json is the extension" in run_failing_cli(IRIS, "--output", "latest")


def test_output_does_not_replace_the_redirected_report(write_file):
    with open("model", "w") as file:
        _, err = start_cli(IRIS, "--json", "--output", "model", stdout=file).communicate()
    assert b"--output would overwrite standard output" in err


@pytest.mark.parametrize("failing", ["out.csv", "plot.svg"])
def test_neither_file_is_replaced_if_the_other_fails(
    write_file, run_failing_cli, monkeypatch, failing
):
    class FullDisk(io.FileIO):
        def write(self, data):
            raise OSError(28, "No space left on device")

    def open_on_full_disk(path, *args, **options):
        if failing in str(path):
            return io.TextIOWrapper(io.BufferedWriter(FullDisk(path, "x")), "utf-8")
        return open(path, *args, **options)

    names = write_file("old", "out.csv"), write_file("old", "plot.svg")
    monkeypatch.setattr(module, "open", open_on_full_disk, raising=False)
    assert "No space" in run_failing_cli(
        write_file(CLEAN), "--output", "out.csv", "--plot", "plot.svg"
    )
    assert [Path(name).read_text() for name in names] == ["old", "old"]


def test_files_are_distinguished_when_every_inode_is_0(
    write_file, run_cli, run_failing_cli, monkeypatch
):
    def get_stat_without_inode(*args, real=os.stat, **options):
        mode, _, *rest = real(*args, **options)
        return os.stat_result([mode, 0, *rest])

    write_file("old", "out.csv")
    monkeypatch.setattr(os, "stat", get_stat_without_inode)
    assert "overwrite the input" in run_failing_cli(write_file(CLEAN), "--output", "./data.csv")
    run_cli("data.csv", "--output", "out.csv")
    assert len(read_csv("out.csv")) == 5


def test_output_is_not_appended_to_the_input(write_file, run_cli):
    model = write_file(run_cli(write_file(CLEAN), "--json"), "model.json")
    with open("data.csv", "a") as same:
        _, err = start_cli("data.csv", "--model", model, stdout=same).communicate()
    assert (b"overwrite the input" in err, Path("data.csv").read_text()) == (True, CLEAN)


def test_plot_does_not_overwrite_another_image_format(write_file):
    with pytest.raises(ValueError, match=r"another format; use \.svg"):
        plot({"x": chimerge([1], "a")}, Path(write_file("precious", "old.JPG")))
    assert Path("old.JPG").read_text() == "precious"


# --- Models: applying to new files ---


def test_model_with_a_leading_hash_in_a_name_applies(write_file, run_cli):
    save({"# x": chimerge([1, 5], "ab")}, "model.json")
    assert run_cli(write_file("# x,y\n7,7\n"), "--model", "model.json").splitlines() == [
        "# x,y",
        "1,7",
    ]


def test_late_short_row_with_padded_fields_reports_its_line(write_file, run_cli, run_failing_cli):
    model = write_file(run_cli(write_file(CLEAN), "--json"), "model.json")
    late = write_file((CLEAN + BODY * 300 + "1,a\n").replace(",", ", "))
    assert "line 1206: expected 3 fields, got 2" in run_failing_cli(
        late, "--model", model, "--output", "out.csv"
    )


@pytest.fixture
def clean_model(write_file, run_cli):
    return write_file(run_cli(write_file(CLEAN), "--max-intervals", 2, "--json"), "model.json")


@pytest.mark.parametrize(
    ("text", "flags", "written"),
    [
        ("Y,id,x\n-99,k,1e9\n", [], ["Y,id,x", "0,k,1"]),
        ("x\n1.5\n?\n", ["--columns", "X"], ["x", "1", "2"]),
        ("x,y,n\n9,9,9", ["--exclude", "y,3"], ["x,y,n", "1,9,9"]),
    ],
)
def test_model_matches_columns_by_name(write_file, run_cli, clean_model, text, flags, written):
    assert run_cli(write_file(text), "--model", clean_model, *flags).split() == written


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["short.csv"], "no column 'y'"),
        (["data.csv", "--weight", "z"], "no column 'z'"),
        (["data.csv", "--label", "z"], "no column 'z'"),
        (["data.csv", "--model", ""], "non-empty path"),
        (["absent", "--json"], "absent: No such file"),
        (["data.csv", "--output", "model.json"], "overwrite the model"),
    ],
)
def test_model_rejects_invalid_arguments(
    write_file, run_failing_cli, clean_model, arguments, expected_text
):
    write_file("x\n1.5\n", "short.csv")
    assert expected_text in run_failing_cli("--model", clean_model, *arguments)


def test_late_invalid_field_under_a_model_leaves_no_output_file(
    write_file, run_failing_cli, clean_model
):
    late = write_file(CLEAN + "1,2,a\n" * 20_000 + "x,1,a\n")
    assert "line 20006, column 1" in run_failing_cli(
        late, "--model", clean_model, "--output", "out.csv"
    )
    assert not Path("out.csv").exists()


def test_model_keeps_names_and_sentinels_per_column(write_file, run_cli, run_failing_cli):
    save({"2": chimerge([1, 5], "ab"), "y": chimerge([1, 5], "ab", missing_values=[0])}, "m")
    assert run_cli(write_file("2,y\n0,0\n"), "--header", "--model", "m").split() == ["2,y", "0,2"]
    assert "no column '2'" in run_failing_cli(write_file("y,z\n0,0\n"), "--model", "m")


@pytest.mark.parametrize("seed", range(60))
def test_row_slice_gets_the_same_intervals_as_the_full_table(write_file, run_cli, seed):
    generated = GeneratedTable(seed)
    generated.traits = generated.traits - {
        "R row names",
        "numbered columns",
        # A single row cannot show these traits.
    }
    generated.header = [name.replace("2019", "pay") for name in [*generated.names, "note", "kind"]]
    generated.rows[-1][: len(generated.names)] = ["NA"] * len(generated.names)
    flags = ["--json", "--decimal", generated.decimal, "--output", "whole.csv"]
    flags += "--delimiter", generated.delimiter.strip(" ") or " "
    model = write_file(run_cli(write_file(generated.format_text()), *flags), "model.json")
    rows, top = generated.rows, int(generated.has_header)
    first = int("pandas index" in generated.traits)
    cut = slice(first, first + len(generated.names))
    full_output = [row[cut] for row in read_csv("whole.csv")[top:]]
    for start, size in (0, 1), (1, 1), (2, 3), (len(rows) - 1, 1):
        generated.rows = rows[start : start + size]
        run_cli(write_file(generated.format_text()), "--model", model, "--output", "part.csv")
        assert [row[cut] for row in read_csv("part.csv")[top:]] == full_output[start : start + size]


@pytest.mark.parametrize(
    ("text", "flags", "saved"),
    [
        ("1,5\ta\n2\tb\n", [], ["\t", ","]),
        ("1;a\n2;b\n", ["--decimal", "."], [";", "."]),
        ("1;a\n2;b\n", [], [";", None]),
        ("1.234,a\n2.345,b\n", [], [",", None]),
        ("1.234,a,1\n2.345,b,2\n", ["--weight", 3], [",", None]),
    ],
)
def test_model_saves_an_observed_or_explicit_decimal_separator(
    write_file, run_cli, text, flags, saved
):
    model = run_cli(write_file(text), "--json", *flags)
    again = run_cli("data.csv", "--model", write_file(model, "model.json"), "--json")
    for table in json.loads(model)["table"], json.loads(again)["table"]:
        assert [table["separator"], table["decimal"]] == saved


RATES, LOANS = "5,5;a\n9,5;b\n", "5000;a\n20000;b\n"


@pytest.mark.parametrize(
    ("fitted", "text", "hint", "written"),
    [
        (RATES, "6.195\n", "--decimal .", "0"),
        (RATES + "inf;b\n", "6.195;a\n", "--decimal .", "0,a"),
        (LOANS, "25,000;b\n", "--decimal .", "1,b"),
        (LOANS.replace(";", ","), "25.000,b\n", "--decimal ,", "1,b"),
        ("5000;1.5;a\n20000;2.5;b\n", "25.000;2,5 --columns col1", "--decimal ,", '1,"2,5"'),
        (
            "1,250;1.5;a\n7,500;2.5;b --exclude 2 --decimal ,",
            "1,250;1.5;a\n",
            "--decimal ,",
            "0,1.5,a",
        ),
        ("5,9,a\n9,9,b --columns 1", "7,204;08.30\n", "--decimal ,", "0,08.30"),
        ("5;a\n999;b\n", "7,750\n", "--delimiter ;", "0"),
        ("19;0\n66;1\n", "66,1\n", "--delimiter ,", "1,1"),
        ("5,5;1;a\n9,5;2;b\n", "7 300\n", "--delimiter space", "0,1"),
        ("a,1,50\nb,7,55 --label 1 --columns 2", "1,50\n", "--names col2,col3", "0,50"),
        ("a,1,50\nb,7,55 --label 1", "7,50\n", "--names col2,col3", "1,0"),
        ("3,1,9,a\n2,7,9,b --weight 1 --columns 2", "1,9,a\n", "--names col2,y,k", "0,9,a"),
        ("1,a\n7,b\n", "1001,1,a\n", "--names key,col1,k", "1001,0,a"),
        ("1,a\n7,b\n", "1001,1\n", "--names key,col1", "1001,0"),
        ("1,0\n7,1\n", "1001,7\n1002,?\n1003,2.5\n", "--names key,col1", "1003,0"),
    ],
)
def test_ambiguity_hint_under_a_model_resolves_the_error(
    write_file, run_cli, run_failing_cli, fitted, text, hint, written
):
    def build_arguments(text_and_flags):
        text, *flags = re.split(" (?=--)", text_and_flags)
        return write_file(text), *" ".join(flags).split()

    model = write_file(
        run_cli(*build_arguments(fitted), "--json", "--max-intervals", 2), "model.json"
    )
    message = run_failing_cli(*build_arguments(text), "--model", model)
    assert re.search("--[a-z]+", message)[0] == hint.split()[0]
    assert run_cli(*build_arguments(text), "--model", model, *hint.split()).split()[-1] == written


@pytest.mark.parametrize(
    ("fitted", "text", "written"),
    [
        ("950,5;a\n1200,5;b\n", "1,250;a\n", "0,a"),
        ("950,5;a\n1000;b\n", "1.250\n", "1"),
        ("1,25;a\n7,500;b\n", "7,750\n", "1"),
        ("5,5;;a\n999;;b\n", "1.200;2,5\n", '1,"2,5"'),
        ("5;a\n999;b\n", "7,750;a\n", "0,a"),
        ("5;a\n999;b\n", "7,5\n999\n", "0 1"),
        ("5000,1.5,a\n20000,2.5,b\n", "25,000;2.5\n", "1,1"),
        ("1,5,a\n7,6,b\n", "7,5\n", "1,0"),
        ("1,0\n7,1\n", "7,1.0\n1,2\n", "1,1.0 0,2"),
        ("1,0\n7,1\n", "7,?\n", "1,?"),
        ("1,a\n7,b\n", "1,5\n7,c\n", "0,5 1,c"),
        ("5000,1.5,a\n20000,2.5,b\n", "25.000;2,5\n", "1,1"),
    ],
)
def test_unambiguous_file_under_a_model_requires_no_flag(
    write_file, run_cli, fitted, text, written
):
    model = write_file(run_cli(write_file(fitted), "--json"), "model.json")
    assert run_cli(write_file(text), "--model", model).split() == written.split()


# Each dialect is a delimiter, a decimal separator and an optional thousands separator.
DIALECTS = [",.", ",.,", ";,", ";,.", ";, ", ";.", ";.,", "\t.", "\t.,", "\t,", "\t,.", "|."]
VALUE_GENERATORS = {
    "age": lambda rng: f"{rng.randint(18, 90)}",
    "loan": lambda rng: f"{rng.randint(10, 180) * 500:,}",
    "rate": lambda rng: f"{rng.uniform(0, 9):.1f}",
    "mass": lambda rng: f"{rng.uniform(1, 9):.3f}",
    "balance": lambda rng: f"{rng.uniform(-900, 90000):,.2f}",
}


def format_numeric_table(dialect, header, rows):
    separators, text = {ord("."): dialect[1], ord(","): dialect[2:]}, io.StringIO()
    fields = [[field.translate(separators) for field in row] for row in rows]
    csv.writer(text, delimiter=dialect[0]).writerows([header, *fields])
    return text.getvalue()


@pytest.mark.parametrize("seed", range(48))
def test_file_in_another_dialect_is_read_correctly_or_rejected(write_file, run_cli, capsys, seed):
    rng = random.Random(seed)
    names, fitted_dialect = (
        rng.sample(list(VALUE_GENERATORS), rng.randint(1, 3)),
        DIALECTS[seed % len(DIALECTS)],
    )
    rows = [[*(VALUE_GENERATORS[name](rng) for name in names), label] for label in "ab" * 15]
    flags = "--json", "--decimal", fitted_dialect[1], "--columns", names[0]
    model = write_file(
        run_cli(write_file(format_numeric_table(fitted_dialect, [*names, "kind"], rows)), *flags),
        "model.json",
    )
    cuts = load(model)[names[0]].cuts
    for dialect in fitted_dialect, *rng.sample(DIALECTS, 5):
        rows = [
            [*(VALUE_GENERATORS[name](rng) for name in names), "a"]
            for _ in range(rng.choice([1, 9]))
        ]
        text = format_numeric_table(dialect, [*names, "kind"], rows)
        arguments = [write_file(text), "--model", model, "--output", "out"]
        if main(arguments):
            assert dialect != fitted_dialect
            assert "pass --decimal" in capsys.readouterr().err
            run_cli(*arguments, "--decimal", dialect[1])
        expected = [bisect_right(cuts, float(row[0].replace(",", ""))) for row in rows]
        assert [int(row[0]) for row in read_csv("out")[1:]] == expected


@pytest.mark.parametrize(
    ("flags", "expected_text"),
    [
        ("--table", "the model discretizes the class column, 'y'; select another class column"),
        ("--table --label kind --weight y", "the model discretizes the weight column"),
        ("--columns 2", "--columns takes the model's column names"),
    ],
)
def test_role_conflict_under_a_model_names_the_cause(
    write_file, run_failing_cli, flags, expected_text
):
    save({"y": chimerge([1, 5], "ab")}, "model.json")
    assert expected_text in run_failing_cli(
        write_file("kind,y\na,1\nb,5\n"), "--model", "model.json", *flags.split()
    )


def test_model_output_matches_fit_output(write_file, run_cli):
    model = write_file(
        run_cli(IRIS, "--json", "--output", "a.csv", "--plot", "a.svg"), "model.json"
    )
    run_cli(IRIS, "--model", model, "--output", "b.csv", "--plot", "b.svg")
    assert read_csv("a.csv") == read_csv("b.csv")
    assert Path("a.svg").read_bytes() == Path("b.svg").read_bytes()
    assert run_cli(write_file("5.1,3.5,1.4,9\n"), "--model", model).strip() == "2,5,0,5"


@pytest.mark.parametrize("fitted", [*CONTAINERS, "file"])
def test_interval_is_independent_of_the_container(write_file, run_cli, fitted):
    texts = {f"col{i + 1}": [row[i] for row in IRIS_ROWS] for i in range(4)}
    exact = {name: chimerge(map(Fraction, column), IRIS_Y) for name, column in texts.items()}
    if fitted == "file":
        write_file(run_cli(IRIS, "--json"), "model.json")
    else:
        save({n: chimerge(CONTAINERS[fitted](t), IRIS_Y) for n, t in texts.items()}, "model.json")
    from_file = zip(*read_csv(write_file(run_cli(IRIS, "--model", "model.json"))))
    for (name, result), written in zip(load("model.json").items(), from_file):
        cuts = [float(cut) for cut in exact[name].cuts]
        # pandas 1 converts this dtype only to an upcast list.
        if "[pyarrow]" in fitted and get_major_version("pandas") < 2:
            cuts = list(map(round_to_float32, cuts))
        assert list(map(float, result.cuts)) == cuts
        expected = [sum(cut <= Fraction(t) for cut in exact[name].cuts) for t in texts[name]]
        assert list(map(int, written)) == expected
        for applied, build_container in CONTAINERS.items():
            for repeat_count in 1, 3:  # short and long inputs use different code paths
                assert (
                    result.transform(build_container(texts[name] * repeat_count))
                    == expected * repeat_count
                ), applied


def test_model_writes_ranges(write_file, run_cli, held_out_arguments):
    named = read_csv(write_file(run_cli(*held_out_arguments, "--ranges"), "out.csv"))
    assert [row[1] for row in named] == ["X", *["[-inf, 5)"] * 2, "[7, inf)", *["missing"] * 2]


# --- Models: saving and loading ---


def test_model_with_sentinels_has_format_2_and_restores_them(write_file):
    with_sentinels = chimerge([-9, 1, 2], "aab", missing_values=[-9, "-8.1"])
    save({"plain": chimerge([1], "a"), "coded": with_sentinels}, "model.json")
    assert json.loads(Path("model.json").read_text())["format"] == 2
    assert load("model.json")["coded"].transform([-9, -8.1, 1]) == [2, 2, 0]


def test_saved_results_round_trip_exactly(write_file):
    values = [
        -INF,
        0.1 + 0.2,
        Fraction(1, 3),
        Decimal("0.70000000000000000001"),
        2**53 + 1,
        10**400,
        INF,
        None,
    ]
    results = {
        "exact": chimerge(values, "abababab", max_intervals=9, threshold=Fraction(1, 3)),
        "float": chimerge(
            get_iris_column(2), IRIS_Y, alpha=0.1, statistic="float-rows", trace=True
        ),
        "custom": chimerge([1, 2], [True, False], statistic=lambda a, b: INF),
    }
    save(results, "model.json")
    json.loads(Path("model.json").read_text(), parse_constant=pytest.fail)
    assert repr(load("model.json")) == repr(results)


def test_score_with_thousands_of_digits_can_be_saved(write_file):
    results = {"x": chimerge([1, 1, 2], "abb", weights=[7**2000, 3**3000, 5**2000])}
    save(results, "model.json")
    assert load("model.json") == results


def test_save_rejects_unsupported_labels_and_a_bare_result(write_file):
    with pytest.raises(TypeError, match=r"\(1, 2\)"):
        save({"x": chimerge([1], [(1, 2)])}, "model.json")
    with pytest.raises(TypeError, match="mapping of column names"):
        save(chimerge([1], "a"), "model.json")
    assert os.listdir() == []


FORMAT_1 = """{"format": 1,
 "settings": {"max_intervals": 2, "min_intervals": 1, "alpha": null, "threshold": 1.2,
              "min_samples": null, "policy": "first", "statistic": "pearson", "cuts": "lower"},
 "columns": [{"name": "x", "classes": ["a", "b"],
              "intervals": [{"low": "-inf", "high": 0.1, "counts": [2, 0]},
                            {"low": 9007199254740993, "high": "inf", "counts": [1, 2]}],
              "cuts": [9007199254740993], "chi2": ["20/9"], "missing": [0, 1], "unlabelled": 1,
              "threshold": "6/5", "stopped": "2 intervals are left, and the maximum is 2"}]}"""


def test_format_1_loads_completely(write_file):
    values, labels = [-INF, 0.1, 2**53 + 1, INF, INF, None, 0], [*"aababb", None]
    assert load(write_file(FORMAT_1)) == {
        "x": chimerge(values, labels, max_intervals=2, threshold=1.2)
    }


@pytest.mark.parametrize(
    ("old", "new", "expected_text"),
    [
        ('"format": 1', '"format": 3', "'format' must be 1 or 2, got 3"),
        ('"format": 1', '"format": true', "'format' must be 1 or 2, got True"),
        ("}]}", "", "invalid model"),
        ('"cuts": [9007199254740993]', '"cuts": [2, 1]', "strictly increasing, got [2, 1]"),
        ('"cuts": [9007199254740993]', '"cuts": [NaN]', "nan is not a number"),
        ('"cuts": [9007199254740993]', '"cuts": ["x"]', "'x' is not a number"),
        ('"20/9"', '"1e-999999999"', "more than 100,000 digits"),
        ('"20/9"', "NaN", "nan is not a number"),
        ('"high": 0.1', '"high": NaN', "nan is not a number"),
        ('"20/9"', '"1/0"', "'1/0' is not a number"),
        ('"min_intervals": 1', '"min_intervals": "x"', "min_intervals must be"),
        ('"threshold": "6/5"', '"threshold": []', "must be a number"),
        ('["a", "b"]', '["a", 1e999]', "labels"),
        ('"cuts": [9007199254740993]', '"cuts": "35"', "'cuts' must be a list"),
        ('["a", "b"]', '"ab"', "'classes' must be a list"),
        pytest.param("0.1", "9" * 4301, "more than 4,300 digits", id="digits"),
        ("[2, 0]", "[2]", "expected 2 counts, one per class, got 1"),
        ('"intervals"', '"bins"', "missing key 'intervals'"),
        ('"name": "x"', '"name": 1', "name"),
        ('"format": 1', '"format": 1, "table": {"label": "k", "decimal": ";"}', "'decimal'"),
        ('"format": 1', '"format": 1, "table": {"label": "k", "separator": 9}', "'separator'"),
        ('"format": 1', '"format": 1, "table": {"label": "k", "width": 0}', "'width'"),
        (FORMAT_1, "[]", "invalid model"),
    ],
)
def test_corrupt_model_is_rejected(write_file, run_failing_cli, old, new, expected_text):
    assert expected_text in run_failing_cli(
        write_file(CLEAN), "--model", write_file(FORMAT_1.replace(old, new), "m")
    )


def test_saved_cut_at_minus_infinity_keeps_its_indices(write_file, run_cli):
    model = json.loads(FORMAT_1)
    model["settings"] |= {"max_intervals": None, "threshold": None, "cuts": ["-inf", 3, "inf"]}
    model["columns"][0]["cuts"] = ["-inf", 3, "inf"]
    write_file(json.dumps(model), "model.json")
    assert load("model.json")["x"].transform([1, 5]) == [1, 2]
    counted = write_file(
        run_cli(write_file("x,k\n1,a\n5,b\n"), "--model", "model.json", "--json"), "counted"
    )
    assert get_counts(load(counted)["x"]) == [[0, 0], [1, 0], [0, 1], [0, 0]]


def test_saved_na_string_that_is_invalid_as_an_option_loads(write_file, run_cli):
    model = json.loads(FORMAT_1)
    model["format"], model["settings"]["missing_values"] = 2, ["-9,-8"]
    write_file(json.dumps(model), "model.json")
    assert "-9 to 5" in run_cli(write_file("x,k\n-9,a\n5,b\n"), "--model", "model.json", "--table")


# --- Models: edited cuts ---


@pytest.mark.parametrize("cuts", [[], [0.1], [-1, 5], [2**53 + 2]])
def test_edited_model_cuts_apply_without_stale_counts(write_file, run_cli, cuts):
    model = write_file(FORMAT_1.replace("[9007199254740993]", str(cuts)), "model.json")
    result = load(model)["x"]
    assert result.transform([0, 7, None]) == [
        *(bisect_right(cuts, v) for v in (0, 7)),
        len(cuts) + 1,
    ]
    assert not any(get_counts(result)) and not result.missing
    assert [line.split(None, 1)[1] for line in str(result).splitlines()[2:-1]] == result.ranges[:-1]
    assert "rows" not in result._repr_html_()
    save({"x": result}, "again.json")
    assert load("again.json") == {"x": result}


@pytest.mark.parametrize("edit", EDITS)
def test_edited_result_is_saved_and_plotted_without_stale_counts(write_file, edit):
    results = {"x": EDITS[edit](chimerge([1, 3, 5, 7, 9], "aabba", max_intervals=3))}
    save(results, "model.json")
    plot(results, "plot.svg")
    [column] = json.loads(Path("model.json").read_text())["columns"]
    assert (column["cuts"], column["classes"]) == (results["x"].cuts, [])
    assert get_svg_texts(ElementTree.parse("plot.svg")) == ["x", *map(str, results["x"].cuts)]


def test_save_rejects_non_increasing_cuts(write_file):
    with pytest.raises(ValueError, match="strictly increasing"):
        save({"x": chimerge([1, 5, 9], "aba")._replace(cuts=[9, 5])}, "model.json")
    assert os.listdir() == []


def test_cuts_must_increase_even_around_empty_intervals(write_file):
    save({"x": chimerge([1], "a", cuts=[5, 6])}, "model.json")
    model = json.loads(Path("model.json").read_text())
    model["columns"][0]["cuts"] = [6, 5]
    with pytest.raises(ValueError, match="strictly increasing"):
        load(write_file(json.dumps(model)))


def test_scores_that_do_not_match_the_cuts_are_dropped(write_file):
    result = load(write_file(FORMAT_1.replace('["20/9"]', '["20/9", "1"]')))["x"]
    assert (result.cuts, result.classes, result.chi2) == ([2**53 + 1], [], [0])


def test_cut_moved_within_its_gap_keeps_the_counts(write_file):
    result = load(write_file(FORMAT_1.replace("[9007199254740993]", "[50]")))["x"]
    assert (result.cuts, get_counts(result)) == ([50], [[2, 0], [1, 2]])


# --- Models: counting another file ---


def test_model_counts_an_alias_in_its_fitted_interval(write_file, run_cli):
    # The second is a float32, which prints as the first.
    path = write_file("2097152.2,a\n2097152.25,b\n")
    model = write_file(run_cli(path, "--json"), "model.json")
    counted = write_file(run_cli(path, "--model", model, "--json"), "counted")
    assert get_counts(load(counted)["col1"]) == [[1, 0], [0, 1]]


@pytest.fixture
def held_out_arguments(write_file, run_cli):
    """Return the arguments that apply a model with sentinels to new rows."""
    flags = "--missing-values=-9,-", "--statistic", "kerber", "--json"
    model = write_file(run_cli(write_file("x,k\n1,a\n-9,a\n-,b\n5,b\n7,a\n"), *flags), "model.json")
    return write_file("k,X\na,0\nb,2\nb,9\na,-9.0\na,-\n"), "--model", model


def test_model_counts_the_input_file(write_file, run_cli, held_out_arguments):
    counted = load(write_file(run_cli(*held_out_arguments, "--json"), "counted"))
    rule = {"cuts": [5, 7], "statistic": "kerber", "missing_values": [-9, "-"]}
    assert counted == {"X": chimerge([0, 2, 9, None, None], "abbaa", **rule)}


@pytest.mark.parametrize(
    ("text", "flags", "counts"),
    [
        ("N,x,k\n3,1,a\n2,7,b\n", [], [[3, 0], [0, 2]]),
        ("x,k\n1,a\n7,b\n", [], [[1, 0], [0, 1]]),
        ("x,k,n,m\n1,a,3,8\n7,b,2,9\n", ["--weight", "m"], [[8, 0], [0, 9]]),
        ("x,k,n\n1,a,3\n7,b,2\n", ["--label", "n"], [[0, 1], [1, 0]]),
    ],
)
def test_model_counts_by_its_saved_weight_column(write_file, run_cli, text, flags, counts):
    model = write_file(
        run_cli(write_file("x,k,n\n1,a,5\n7,b,6\n"), "--weight", "n", "--json"), "model.json"
    )
    counted = write_file(run_cli(write_file(text), "--model", model, "--json", *flags), "counted")
    assert get_counts(load(counted)["x"]) == counts


@pytest.mark.parametrize("text", ["x,y\n1,7\n", "x,y,kind\n1,7,\n", "x,y,kind\n1,7,a\n"])
def test_unlabelled_input_error_explains_how_to_get_intervals(
    write_file, run_cli, run_failing_cli, clean_model, text
):
    save(load(clean_model), "without_label.json")
    for model in clean_model, "without_label.json":
        message = run_failing_cli(write_file(text), "--model", model, "--table")
        assert re.search("--label.*interval indices, omit --table", message)
        assert run_cli("data.csv", "--model", model).split()[1].startswith("0,0")


def test_model_table_shows_empty_intervals(run_cli, held_out_arguments):
    assert run_cli(*held_out_arguments, "--table").splitlines()[3:] == [
        "Options: --model model.json",
        "",
        "X",
        "Split points: 5, 7",
        "interval  range    a  b  proportion of b  chi-square to next",
        "       0  0 to 2   1  1            50.0%              0.0000",
        "       1  [5, 7)   0  0                               0.0000",
        "       2  9        0  1           100.0%",
        "       3  missing  2  0             0.0%",
        "Stopped: the cuts are fixed.",
    ]


def test_model_counts_and_plots_by_its_saved_class_column(write_file, run_cli, run_failing_cli):
    rows = "lived,age,port\nno,1,S\nno,2,C\nyes,3,S\nyes,4,C\n"
    model = write_file(run_cli(write_file(rows), "--label", "lived", "--json"), "model.json")
    assert "Class column: lived" in run_cli("data.csv", "--model", model, "--table")
    assert {"no", "yes"} <= set(get_svg_texts(render_plot(run_cli, "data.csv", "--model", model)))
    assert "Class column: port" in run_cli(
        "data.csv", "--model", model, "--table", "--label", "port"
    )
    message = run_failing_cli(write_file("age,port\n1,S\n2,C\n"), "--model", model, "--table")
    assert re.search("--label.*'lived'", message)


def test_summary_reports_whether_the_model_weight_column_is_used(write_file, run_cli, capsys):
    model = write_file(run_cli(write_file(CLEAN), "--weight", "y", "--json"), "model.json")
    assert "Weight column: y\n" in run_cli("data.csv", "--model", model, "--table")
    unweighted = write_file("x,kind\n1,a\n2,b\n")
    expected_text = "Weight column: the model's, y, is absent, so each row counts once\n"
    assert expected_text in run_cli(unweighted, "--model", model, "--table")
    assert main([unweighted, "--model", model, "--json"]) == 0
    assert expected_text in capsys.readouterr().err


# --- Plots ---


def test_plot_shows_proportions_row_counts_and_cuts(write_file, run_cli):
    values, labels = [*get_iris_column(3), None, None], [*IRIS_Y, *IRIS_Y[49:51]]
    result = chimerge(values, labels)
    plot({"petal": result}, "plot.svg")
    [panel] = ElementTree.parse("plot.svg").findall("{*}g")
    boxes = panel.findall("{*}rect")
    colors, bars = [key.get("fill") for key in boxes[:3]], {}
    for box in boxes[3:]:
        bars.setdefault(float(box.get("y")), {})[box.get("fill")] = float(box.get("width"))
    heights = {text.text: float(text.get("y")) for text in panel.findall("{*}text")}
    assert list(heights)[:4] == ["petal", *result.classes]
    for (top, widths), counts in zip(sorted(bars.items()), [*get_counts(result), [1, 1, 0]]):
        proportions = [widths.get(color, 0) / sum(widths.values()) for color in colors]
        assert proportions == pytest.approx([n / sum(counts) for n in counts], abs=0.001)
        assert top < heights[f"{sum(counts)} rows"] < top + 22
    tops = sorted(bars)
    assert [abs(heights[str(cut)] - top) < 6 for cut, top in zip(result.cuts, tops[1:])] == [
        True
    ] * 5
    assert tops[6] - tops[5] > tops[5] - tops[4] and heights["missing"] > tops[6]


def test_each_panel_has_an_axis_spanning_the_bars(write_file, run_cli):
    for panel in render_plot(run_cli, IRIS).findall("{*}g"):
        bars = [(float(box.get("x")), float(box.get("width"))) for box in panel.findall("{*}rect")]
        left, right = min(x for x, _ in bars[3:]), max(x + width for x, width in bars[3:])
        ticks = [text for text in panel.findall("{*}text") if text.text.endswith("%")]
        positions = {text.text: (float(text.get("x")) - left) / (right - left) for text in ticks}
        expected = {"0%": 0, "25%": 0.25, "50%": 0.5, "75%": 0.75, "100%": 1}
        assert positions == pytest.approx(expected, abs=0.001)


def test_two_class_plot_shows_the_second_class_proportion(write_file, run_cli):
    texts = get_svg_texts(render_plot(run_cli, write_file("1,ok\n1,ok\n1,sick\n2,sick\n?,ok\n")))
    assert {"proportion of sick", "33.3%", "100.0%", "0.0%"} <= set(texts)


def test_plot_escapes_text(write_file, run_cli):
    svg = render_plot(run_cli, write_file("<x>&,k\n1,<script>\n1,a\x07\ninf,a\x07\n"))
    assert {"<x>&", "<script>", "a\\x07", "inf"} <= set(get_svg_texts(svg))
    assert "w" * 28 + "\u2026" in get_svg_texts(
        render_plot(run_cli, write_file(f"1,{'w' * 999}\n2,b\n"))
    )


def test_plot_height_is_bounded_for_many_intervals_and_classes(write_file, run_cli):
    rng = random.Random(0)
    rows = "".join(f"{rng.random()},c{rng.randrange(12)}\n" for _ in range(5000))
    svg = render_plot(run_cli, write_file(rows), "--max-intervals", 1000)
    assert "3 other classes" in get_svg_texts(svg)
    widths = Counter()
    for box in svg.findall("{*}g/{*}rect")[10:]:
        widths[round(float(box.get("y")), 2)] += float(box.get("width"))
    assert max(widths.values()) - min(widths.values()) < 0.1
    assert len({box.get("y") for box in svg.findall(".//{*}rect")}) >= 1000
    assert (int(svg.get("height")) < 600, len(get_svg_texts(svg)) < 60) == (True, True)


# === Command line ===


# --- The iris exercise and the manual ---


def test_iris_is_the_uci_file():
    digest = "6f608b71a7317216319b4d27b4d9bc84e6abd734eda7872b71a458569e2656c0"
    assert hashlib.sha256(IRIS.read_bytes()).hexdigest() == digest


@pytest.mark.parametrize("policy", ["first", "all"])
def test_iris_exercise_runs_from_a_copied_module(tmp_path, policy):
    command = [sys.executable, "-I", "-S", shutil.copy(ROOT / "chimerge.py", tmp_path), IRIS]
    out = subprocess.check_output([*command, "--policy", policy], text=True)
    assert " ".join(re.findall(r"(?m)^ +\d  (\S+)", out)) == (
        "4.3 4.9 5.0 5.5 5.8 7.1 2.0 2.3 2.5 2.9 3.0 3.4 "
        "1.0 3.0 4.5 4.8 5.0 5.2 0.1 1.0 1.4 1.7 1.8 1.9"
    )
    assert f"Options: --max-intervals 6 --policy {policy} --statistic pearson" in out
    assert f"col1\n{chimerge(get_iris_column(1), IRIS_Y)}\n" in out


def test_readme_output_matches_the_command(run_cli):
    shown = (ROOT / "README.md").read_text(encoding="utf-8").split("```text\n")[1].split("...")[0]
    assert "Stopped" in shown
    assert run_cli(IRIS).startswith(shown)


@pytest.mark.parametrize(
    ("marker", "printed"),
    [
        ("textbook(", "sepal length splits at [4.9, 5.0, 5.5, 5.8, 7.1]\n  4.3 to 4.8: (16, 0, 0)"),
        ("read_table(", "Split points: 4.9, 5.0, 5.5, 5.8, 7.1"),
        ("make_pipeline(", "[0 0]"),
    ],
)
def test_readme_programs_run(write_file, capsys, marker, printed):
    if "pipeline" in marker:
        import_or_skip("sklearn"), import_or_skip("pandas")
    shutil.copy(IRIS, "iris.data")
    program = find_readme_block(marker)
    exec(program, {"textbook": textbook, "__name__": "__main__"})
    assert capsys.readouterr().out.startswith(printed)


def test_importing_the_coursework_program_runs_nothing(write_file, capsys):
    namespace = {"textbook": textbook, "__name__": "mine"}
    exec(find_readme_block("textbook("), namespace)  # iris.data is not in this directory
    assert (namespace["split_points"]([1, 2], "ab", 2), capsys.readouterr().out) == ([2], "")


def test_coursework_program_has_no_undefined_name():
    import_or_skip("ruff")
    program = find_readme_block("textbook(").replace(
        "# textbook() goes here", inspect.getsource(textbook)
    )
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--select", "F", "-"]
    process = subprocess.run(command, input=program, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout


# --- The input summary ---


@pytest.mark.parametrize("output_flags", ["--json", "--output -", "--plot -"])
@pytest.mark.parametrize(
    ("text", "flags", "expected_text"),
    [
        (CLEAN, "", "Class column: kind (by default; see --label), with 2 classes"),
        (CLEAN, "--label kind", None),
        (ARFF.replace("@DATA", "@outputs kind\n@DATA"), "", None),
        (CLEAN.replace("x,", "id,"), "--label kind", "Class column: kind, with 2 classes"),
        (CLEAN.replace("x,", "id,"), "--label kind", "Skipped: id (an ID)"),
        (CLEAN, "--weight y", "Weight column: y\n"),
    ],
)
def test_inferences_go_to_stderr_when_stdout_carries_data(
    write_file, capsys, text, flags, expected_text, output_flags
):
    assert main([write_file(text), *flags.split(), *output_flags.split()]) == 0
    out, err = capsys.readouterr()
    assert out[0] in "{<xi"
    assert "Class column" not in out
    assert expected_text in err if expected_text else err == ""


@posix_only
def test_summary_is_omitted_if_stderr_is_merged_into_the_data():
    separate, summary = start_cli(IRIS, "--json").communicate()
    merged, _ = start_cli(IRIS, "--json", stderr=subprocess.STDOUT).communicate()
    assert (merged, summary[:13]) == (separate, b"Read 150 rows")


def run_on_terminal(stream_names, *argv):
    """Return what the command writes to a pseudo-terminal on those streams, without any delay."""
    code = "import chimerge; chimerge._PROGRESS_INTERVAL_SECONDS = 0; exit(chimerge.main())"
    controller, terminal = os.openpty()
    streams = {"stdout": subprocess.DEVNULL} | dict.fromkeys(stream_names, terminal)
    with subprocess.Popen([sys.executable, "-c", code, *argv], cwd=ROOT, **streams) as process:
        os.close(terminal)
        output = b""
        with open(controller, "rb", buffering=0) as file, suppress(OSError):  # EIO at the end
            while block := file.read(4096):
                output += block
    assert process.returncode == 0
    return output.decode()


@posix_only
def test_terminal_gets_messages_unless_it_also_gets_data(run_cli):
    shared = run_on_terminal(["stdout", "stderr"], IRIS, "--json")
    assert json.loads(shared) == json.loads(run_cli(IRIS, "--json"))
    messages = run_on_terminal(["stderr"], IRIS, "--json")
    assert "\rread 150 rows" in messages and "Read 150 rows" in messages
    assert "\rread 150 rows" in run_on_terminal(["stdout", "stderr"], IRIS)


@posix_only
@pytest.mark.parametrize("redirection", ["2>&-", "2</dev/null"], ids=["closed", "unwritable"])
@pytest.mark.parametrize(("label_flags", "status"), [([], 0), (["--label", "nope"], 2)])
def test_unusable_stderr_changes_neither_status_nor_data(run_cli, redirection, label_flags, status):
    command = [sys.executable, ROOT / "chimerge.py", IRIS, "--json", *label_flags]
    shell = ["sh", "-c", f'unset PYTHONUNBUFFERED; exec "$@" {redirection}', "sh"]
    process = subprocess.run([*shell, *command], stdout=subprocess.PIPE, text=True)
    assert (process.returncode, process.stdout) == (
        status,
        "" if status else run_cli(IRIS, "--json"),
    )


@pytest.mark.parametrize("methods", [{}, {"fileno": lambda: 1}], ids=["no fileno", "a notebook"])
def test_summary_is_written_to_a_stream_that_is_not_a_file(monkeypatch, methods):
    out, err = [], []
    for name, texts in ("stdout", out), ("stderr", err):
        stream = types.SimpleNamespace(write=texts.append, flush=lambda: None, **methods)
        monkeypatch.setattr(sys, name, stream)
    monkeypatch.setattr(module, "_PROGRESS_INTERVAL_SECONDS", 0)
    assert main([str(IRIS), "--json"]) == 0
    assert json.loads("".join(out))["table"]["rows"] == 150
    assert "".join(err).startswith("Read 150 rows")


@pytest.mark.parametrize("is_one_stream", [False, True])
def test_streams_with_inode_0_are_merged_only_if_identical(write_file, monkeypatch, is_one_stream):
    with open("out", "w") as out, open("err", "w") as err, monkeypatch.context() as patch:
        patch.setattr(os, "fstat", lambda _: os.stat_result([0] * 10))
        patch.setattr(sys, "stdout", out)
        patch.setattr(sys, "stderr", out if is_one_stream else err)
        assert main([str(IRIS), "--json"]) == 0
    assert json.loads(Path("out").read_text())["table"]["rows"] == 150
    assert Path("err").read_text().startswith("Read 150 rows") != is_one_stream


# --- Flags and the report ---


def test_every_option_is_a_flag(write_file, run_cli):
    options = {"max_intervals": 5, "min_intervals": 2, "threshold": 4.6, "min_samples": 0.1}
    options |= {"policy": "all", "statistic": "kerber", "cuts": "midpoint"}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    saved = load(write_file(run_cli(IRIS, "--json", "--trace", *flags)))
    assert saved["col2"] == chimerge(get_iris_column(2), IRIS_Y, trace=True, **options)
    rows = write_file("1,a\n1,b\n1,b\n2,b\n2,b\n2,b\n")  # the pair scores 6/5
    assert "Split points: none" in run_cli(rows, "--threshold", "1.2")
    assert "Split points: 2" in run_cli(rows, "--threshold", "1.19999999999999999999")


def test_trace_shows_observed_and_expected_counts(write_file, run_cli):
    rows = write_file("1,a\n2,b\n2,a\n3,b\n4,b\n")
    assert run_cli(rows, "--trace", "--max-intervals", 2).splitlines()[5:17] == [
        "Before merging:",
        "interval  range  a  b  proportion of b  chi-square to next",
        "       0  1      1  0             0.0%              0.7500",
        "       1  2      1  1            50.0%              0.7500",
        "       2  3      0  1           100.0%              0.0000",
        "       3  4      0  1           100.0%",
        "Round 1: chi-square 0",
        "    3: [0, 1], expected [0.0000, 1.0000]",
        "  + 4: [0, 1], expected [0.0000, 1.0000]",
        "Round 2: chi-square 3/4 = 0.7500",
        "    1: [1, 0], expected [0.6667, 0.3333]",
        "  + 2: [1, 1], expected [1.3333, 0.6667]",
    ]


@pytest.mark.parametrize(
    ("row_count", "small_row_count", "flags", "hinted"),
    [
        (1000, 9, [], True),
        (1000, 10, [], False),
        (999, 1, [], False),
        (1000, 9, ["--cuts=2"], False),
    ],
)
def test_small_interval_triggers_a_hint(
    write_file, run_cli, row_count, small_row_count, flags, hinted
):
    last = run_cli(
        write_file("1,a\n" * (row_count - small_row_count) + "2,b\n" * small_row_count), *flags
    ).splitlines()[-1]
    assert bool(re.search("--min-samples.*--monotonic", last)) == hinted


def test_small_interval_hint_omits_monotonic_if_already_set(write_file, run_cli):
    last = run_cli(write_file("1,a\n" * 1000 + "2,b\n" * 2), "--monotonic", "auto").splitlines()[-1]
    assert last.endswith("try --min-samples.")


def test_small_interval_hint_suggests_monotonic_only_for_two_classes(write_file, run_cli):
    last = run_cli(write_file("1,a\n1,c\n" * 500 + "2,b\n" * 2)).splitlines()[-1]
    assert last.endswith("try --min-samples.")


@pytest.mark.parametrize(
    ("flag", "items"),
    [
        ("--columns", ["1", "3"]),
        ("--exclude", ["1", "3", "1"]),
        ("--missing-values", ["5.1", "3"]),
        ("--cuts", ["3", "inf"]),
        ("--names", ["a,b", "c,d,kind"]),
    ],
)
def test_repeated_list_flag_accumulates(run_cli, flag, items):
    repeated = [f"{flag}={item}" for item in items]
    assert run_cli(IRIS, *repeated) == run_cli(IRIS, flag, ",".join(items))


def test_two_hyphens_are_a_valid_flag_value(write_file, run_cli):
    path = write_file("x,--,k\n1,a,p\n--,b,p\n2,b,p\n")
    report = run_cli(path, "--header", "--missing-values=--", "--label=--")
    assert "Class column: --, with 2" in report
    assert "Missing values: x (1)" in report


def test_last_cut_rule_takes_precedence(run_cli):
    assert run_cli(IRIS, "--cuts", "lower", "--cuts", "midpoint") == run_cli(
        IRIS, "--cuts", "midpoint"
    )


def test_monotonic_missing_values_and_fixed_cuts_flags(write_file, run_cli):
    path = write_file("x,k\n-9,a\n1,a\n2,b\n3,a\n")
    assert "Split points: 2\n" in run_cli(path, "--monotonic", "rising", "--missing-values=-9")
    report = run_cli(path, "--cuts=-1,2.5", "--output", "out.csv", "--ranges")
    assert "Options: --policy first --statistic pearson --cuts=-1,2.5\n" in report
    assert [row[0] for row in read_csv("out.csv")[1::2]] == ["[-inf, -1)", "[-1, 2.5)"]


def test_compare_shows_where_rounding_decides(run_cli):
    flags = IRIS, "--columns", 2, "--max-intervals", 7, "--compare"
    groups = json.loads(run_cli(*flags, "--json"))["columns"][0]["compare"]
    cuts = {(s, p): a["cuts"] for a in groups for s, ps in a["variants"].items() for p in ps}
    assert len(cuts) == 14
    assert cuts["pearson", "all"] == [2.3, 2.5, 2.9, 3.0, 3.4]
    assert cuts["float-rows", "all"] == [2.3, 2.5, 2.9, 3.0, 3.4, 3.9]
    assert "6 intervals, split at 2.3, 2.5, 2.9, 3.0, 3.4\n  policy all: pearson" in run_cli(*flags)


@pytest.mark.parametrize(
    ("flags", "expected_text"),
    [
        ("--max-intervals 0", "--max-intervals must be"),
        ("--alpha 0.1 --threshold 2", "--alpha or --threshold"),
        ("--threshold x", "'x'"),
        ("--statistic my-alpha-policy", "--statistic must be one of ('pearson'"),
        ("--statistic my-alpha-policy", "got 'my-alpha-policy'"),
        ("--bogus", "--bogus"),
        ("--cuts 1,x", "'x'"),
        ("--cuts foo,midpoint", "'foo'"),
        ("--cuts lower,midpoint", "'lower'"),
        ("--cuts 1 --alpha 0.1", "--alpha does not apply"),
        ("--ranges", "--output"),
        ("--label 9", "no column '9'; available columns: xy, XY, kind"),
        ("--label 0", "no column '0'"),
        ("--columns xY", "'xY' does not identify a unique column"),
        ("--columns kind", "--columns selects the class column, 'kind'"),
        ("--exclude kind", "--exclude selects the class column"),
        ("--weight 2 --columns 2", "--columns selects the weight column"),
        ("--missing-values -x,-y", "attach it to the flag with ="),
        pytest.param("--missing-values " + "9" * 4301, "more than 4,300 digits", id="digits"),
        ("--threshold 1e-999999999", "more than 100,000 digits"),
        ("--label 2 --columns kind", "line 2, column 3"),
        (
            "--weight 1",
            "line 2, column 1 (xy): weights must be non-negative integers, got '0.28'; scale",
        ),
        ("--weight 2 --label 2", "--weight selects the class column"),
        ("--names a,b", "expected 2 fields, got 3"),
        ("--encoding klingon", "--encoding must name a text encoding, got 'klingon'"),
        ("--delimiter ::", "one character"),
        ("--decimal x", "--decimal must be one of"),
        ("--skip-rows -1", "--skip-rows"),
        ("--model absent", "absent: No such file"),
        ("--output - --json", "standard output"),
        ("--model m --output - --table", "standard output"),
        ("--output - --plot -", "standard output"),
        ("--output o --plot o", "overwrite"),
    ],
)
def test_invalid_flags_are_rejected(write_file, run_failing_cli, flags, expected_text):
    assert expected_text in run_failing_cli(write_file("xy,XY,kind\n" + BODY), *flags.split())


@pytest.mark.parametrize(
    "flag",
    [
        *("--max-intervals=2", "--min-intervals=1", "--alpha=0.1", "--threshold=0"),
        *("--min-samples=0", "--policy=first", "--statistic=pearson", "--cuts=1"),
        *("--monotonic=auto", "--trace", "--compare"),
    ],
)
def test_model_rejects_each_fit_flag(run_failing_cli, clean_model, flag):
    message = run_failing_cli("data.csv", "--model", clean_model, "--table", flag)
    assert f"{flag.partition('=')[0]} does not apply to --model" in message


def test_model_accepts_missing_values(run_cli, clean_model):
    output = run_cli("data.csv", "--model", clean_model, "--missing-values=7")
    assert output.split()[1] == "0,2,a"


@pytest.mark.parametrize(
    ("flag", "expected_text"),
    [("--help", "examples:"), ("--version", f"chimerge {module.__version__}")],
)
def test_help_and_version(capsys, flag, expected_text):
    with pytest.raises(SystemExit, match="0"):
        main([flag])
    assert expected_text in capsys.readouterr().out


def test_help_names_every_option_and_statistic(capsys):
    with pytest.raises(SystemExit):
        main(["-h"])
    expected_text = set(re.findall(r"[\w-]+", capsys.readouterr().out))
    keywords = {*ChiMerge().get_params(), *read_table.__kwdefaults__} - {"keep_rows", "progress"}
    assert {"--" + name.replace("_", "-") for name in keywords} | set(
        module.STATISTICS
    ) <= expected_text


# --- Streams, progress and exit statuses ---


def test_standard_input_and_output(write_file, run_cli):
    run_cli(IRIS, "--output", "out.csv")
    out, err = start_cli("-", "--output", "-", "--label", "5").communicate(IRIS.read_bytes())
    assert (out, err) == (Path("out.csv").read_bytes(), b"")
    with open("out.csv") as source:
        _, err = start_cli("-", "--output", "out.csv", stdin=source).communicate()
    assert b"overwrite the input" in err


def test_memory_error_is_reported_in_one_line(run_failing_cli, monkeypatch):
    monkeypatch.setattr(module, "_merge_intervals", lambda *_: [0] * 2**62)
    assert "out of memory" in run_failing_cli(IRIS)


def test_ascii_locale():
    env = {**os.environ, "LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    text = "größe,k\n1,é\n2,b\n".encode()
    assert b"gr\\xf6\\xdfe" in start_cli("-", env=env).communicate(text)[0]
    assert "größe".encode() in start_cli("-", "--output", "-", env=env).communicate(text)[0]


@posix_only
def test_broken_pipe_exits_silently():
    with start_cli("-") as process:
        process.stdout.close()
        process.stdin.write(CLEAN.encode())
        process.stdin.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@pytest.mark.parametrize(
    ("platform", "name", "status"), [("win32", None, 141), ("win32", "a?", 2), ("linux", None, 2)]
)
def test_einval_on_windows_is_a_broken_pipe(platform, name, status):
    code = f"""if True:
        import chimerge, errno, sys
        def fail(command):
            sys.platform = {platform!r}
            raise OSError(errno.EINVAL, "Invalid argument", {name!r})
        chimerge._run_command = fail
        sys.exit(chimerge.main(["iris.data"]))"""
    process = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True)
    assert (process.returncode, b"Invalid" in process.stderr) == (status, status == 2)


def test_progress_is_shown_only_on_a_terminal_after_a_delay(write_file, capsys, monkeypatch):
    path = write_file("".join(f"{i / 7},{'ab'[i % 2]}\n" for i in range(1000)))
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(module.time, "monotonic", lambda: 0)
    assert (main([path]), capsys.readouterr().err) == (0, "")
    monkeypatch.setattr(module.time, "monotonic", itertools.count().__next__)
    main([path, "--output", "out.csv"])
    shown = capsys.readouterr().err
    for status in "read 1,000 rows", "column 1 of 1: 500 intervals remaining", "wrote 1,000 rows":
        assert f"{status}\x1b[K" in shown
    assert shown.endswith("\r\x1b[K")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: False)
    assert (main([path]), capsys.readouterr().err) == (0, "")


@posix_only
def test_sigint_exits_silently():
    with start_cli("-", preexec_fn=lambda: signal.signal(2, signal.SIG_DFL)) as process:
        # Exceed the pipe buffer, so that the process is known to be reading.
        process.stdin.write(BODY.encode() * 50_000)
        process.stdin.flush()
        process.send_signal(signal.SIGINT)
        assert (process.communicate(), process.returncode) == ((b"", b""), 130)
