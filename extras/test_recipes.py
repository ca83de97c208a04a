"""Tests of the recipes, beyond their doctests."""

import json
import math
import pickle
import random
import re
import sqlite3
from contextlib import closing
from decimal import Decimal
from fractions import Fraction
from functools import partial
from itertools import product
from pathlib import Path

import pytest

from chimerge import ChiMerge, Result, chi_square, chimerge, load, save
from recipes import (
    build_binning_table,
    build_estimator,
    group_text,
    information_value,
    recount,
    round_cuts,
    sql_case,
    stability_index,
    weights_of_evidence,
    with_codes_apart,
)
from test_chimerge import (
    CONTAINERS,
    CUT_CONTAINERS,
    EDITS,
    INF,
    IRIS_Y,
    NAN,
    build_container_factories,
    get_counts,
    get_iris_column,
    import_or_skip,
    round_to_float32,
)

NAME = """x" FROM; -- `'"""


def evaluate_sql(engine, kind, result, values, quote=None, outputs=None):
    """Evaluate sql_case() on `values`, stored in a column of the SQL type `kind`."""
    connect = sqlite3.connect if engine == "sqlite" else import_or_skip(engine).connect
    column = NAME.replace('"', '""')
    with closing(connect(":memory:")) as database:
        database.execute(f'CREATE TABLE loans (i INTEGER, "{column}" {kind})')
        parameters = values if engine == "sqlite" else [v if v is None else str(v) for v in values]
        database.executemany("INSERT INTO loans VALUES (?, ?)", list(enumerate(parameters)))
        query = f"SELECT {sql_case(result, NAME, quote, outputs)} FROM loans ORDER BY i"
        return [index for (index,) in database.execute(query).fetchall()]


@pytest.mark.parametrize(
    ("engine", "quote"),
    [("sqlite", None), ("sqlite", '"'), ("sqlite", "["), ("duckdb", None), ("duckdb", '"')],
)
@pytest.mark.parametrize("seed", range(10))
def test_sql_matches_transform(seed, engine, quote):
    rng = random.Random(seed)
    values = [None, NAN, -9, INF, -INF, *(round(rng.gauss(0, 99), seed) for _ in range(40))]
    sentinels = [-9, "-", *rng.sample([INF, -INF], seed % 3)]
    labels = rng.choices("ab", k=len(values))
    result = chimerge(values, labels, max_intervals=seed * 5 + 1, missing_values=sentinels)
    assert evaluate_sql(engine, "DOUBLE", result, values, quote) == result.transform(values)


@pytest.mark.parametrize("engine", ["sqlite", "duckdb"])
def test_sql_distinguishes_large_integers(engine):
    values = [-(2**63), 2**53, 2**53 + 1]
    assert evaluate_sql(engine, "BIGINT", chimerge(values, "aba"), values) == [0, 1, 2]


@pytest.mark.parametrize(("engine", "kind"), [("sqlite", "DOUBLE"), ("duckdb", "FLOAT")])
@pytest.mark.parametrize("fit_upcast", [False, True])
@pytest.mark.parametrize("apply_upcast", [False, True])
def test_sql_matches_transform_after_a_float32_round_trip(engine, kind, fit_upcast, apply_upcast):
    short, labels = [*get_iris_column(1), -99.9], [*IRIS_Y, IRIS_Y[0]]
    upcast = list(map(round_to_float32, short))
    result = chimerge(upcast if fit_upcast else short, labels, missing_values=[-99.9])
    expected = chimerge(short, labels, missing_values=[-99.9]).transform(short)
    assert evaluate_sql(engine, kind, result, upcast if apply_upcast else short) == expected


@pytest.mark.parametrize(
    ("engine", "kind"), [("sqlite", "DOUBLE"), ("duckdb", "DOUBLE"), ("duckdb", "FLOAT")]
)
@pytest.mark.parametrize("sentinel", [9.96921e36, 1e20, -3.4028235e38])
def test_sql_treats_a_large_float32_sentinel_as_missing(engine, kind, sentinel):
    result = chimerge([1, 5], "ab", missing_values=[sentinel])
    values = [round_to_float32(sentinel), sentinel, 1, 1e21]
    assert evaluate_sql(engine, kind, result, values) == result.transform(values) == [2, 2, 0, 1]


def test_sql_keeps_every_digit_of_a_decimal():
    values = [Decimal("0.7"), Decimal("0.70000000000000000001")]
    assert evaluate_sql("duckdb", "DECIMAL(30, 20)", chimerge(values, "ab"), values) == [0, 1]


def test_default_sql_uses_isnull_which_spark_and_mysql_reject():
    assert '"age" ISNULL' in sql_case(chimerge([1], "a"), "age")


def test_backtick_sql_does_not_add_zero_and_sqlite_rejects_it():
    result = chimerge([0.1, 0.3333333], "ab")
    assert "+" not in sql_case(result, "x", "`")  # in Spark, adding 0 rounds a DECIMAL(38, 7)
    with pytest.raises(sqlite3.OperationalError, match="syntax"):
        evaluate_sql("sqlite", "TEXT", result, ["0.5"], "`")


def test_bracket_sql_makes_an_unknown_column_an_error():
    query = f"SELECT {sql_case(chimerge([1, 2], 'ab'), 'agee', '[')} FROM (SELECT 1 AS age)"
    raises = pytest.raises(sqlite3.OperationalError, match="no such column")
    with closing(sqlite3.connect(":memory:")) as database, raises:
        database.execute(query)
    with pytest.raises(ValueError, match="brackets"):
        sql_case(chimerge([1], "a"), "x] + [y", "[")


@pytest.mark.parametrize("kind", ["TEXT", "REAL", "INTEGER", ""])
@pytest.mark.parametrize("quote", [None, '"', "["])
def test_sql_treats_text_with_a_numeric_prefix_as_missing(kind, quote):
    result = chimerge([1, 50], "ab", missing_values=["99+", "-5?"])
    fields = ["99+", " 99+ ", "-5?", "99", " 99 ", "-5", "1e299", "5e299", "1e301"]
    assert evaluate_sql("sqlite", kind, result, fields, quote) == [2, 2, 2, 1, 1, 0, 1, 1, 1]


@pytest.mark.parametrize("scale", [7, 20, 37])
def test_sql_on_the_widest_decimals(scale):
    values = list(map(Decimal, ["0.3333332", "0.3333333", "0.0000004"]))
    result = chimerge([0.1, 0.3333333], "ab")
    assert evaluate_sql("duckdb", f"DECIMAL(38, {scale})", result, values) == [0, 1, 0]


def test_sql_rejects_a_repeating_decimal_and_an_invalid_quote():
    with pytest.raises(ValueError, match="1/3 has no finite decimal"):
        sql_case(chimerge([0, Fraction(1, 3)], "ab"), "x")
    with pytest.raises(ValueError, match="backtick"):
        sql_case(chimerge([1], "a"), "x", "'")


def test_recount_of_the_same_rows_has_the_same_counts():
    values = [-9, 1, 2, 3, INF, None]
    result = chimerge(values, "aabbab", missing_values=[-9, "-"], threshold=0)
    again = recount(result, values, "aabbab")
    assert (again.intervals, again.missing) == (result.intervals, result.missing)
    assert stability_index(result, again) == 0


def test_stability_counts_missing_values_and_smooths_an_emptied_interval():
    old = chimerge([1, 1, 2, 2], "aabb", missing_values=[-9])
    proportions = [(2 / 4, 3 / 5), (2 / 4 + 0.5 / 5, 0.5 / 5), (0.5 / 4, 2 / 5 + 0.5 / 4)]
    expected = sum((a - b) * math.log(a / b) for a, b in proportions)
    assert stability_index(old, recount(old, [1, 1, 1, -9, None])) == pytest.approx(expected)
    with pytest.raises(ValueError, match="same cuts"):
        stability_index(old, chimerge([1, 3], "ab"))


@pytest.mark.parametrize("edit", EDITS)
def test_stale_counts_are_rejected(edit):
    values, labels = [1, 3, 5, 7, 9], "aabba"
    fitted = chimerge(values, labels, max_intervals=3)
    for result in recount(fitted, values, labels), recount(fitted, values, [None, *"abba"]), fitted:
        edited = EDITS[edit](result)
        again = recount(edited, values, labels)
        for recipe in weights_of_evidence, information_value, partial(stability_index, again):
            with pytest.raises(ValueError, match="recount"):
                recipe(edited)
        assert again.intervals == chimerge(values, labels, cuts=edited.cuts).intervals


def test_measures_call_transform_a_constant_number_of_times(monkeypatch):
    result = chimerge(range(500), [0, 1] * 250, min_intervals=500)
    calls, transform = [], Result.transform
    monkeypatch.setattr(
        Result, "transform", lambda *args: (calls.append(None), transform(*args))[1]
    )
    assert len(weights_of_evidence(result)) == 501
    assert len(calls) <= 2


@pytest.mark.parametrize("container", CUT_CONTAINERS)
@pytest.mark.parametrize("cuts", [[5, 9], [4.1, 8.5]])
def test_recipes_and_save_accept_edited_cuts_in_any_container(write_file, container, cuts):
    result = chimerge([1, 3, 5, 7, 9], "aabba", max_intervals=3, missing_values=[-9])
    expected, edited = (result._replace(cuts=c) for c in (cuts, CUT_CONTAINERS[container](cuts)))
    assert sql_case(edited, "x") == sql_case(expected, "x")
    assert stability_index(edited, edited) == 0
    assert weights_of_evidence(edited) == weights_of_evidence(expected)
    save({"x": edited}, "model.json")
    assert load("model.json")["x"] == expected


def test_cut_at_minus_infinity_keeps_its_indices():
    result = chimerge([1, 5], "ab")._replace(cuts=[-INF, 3])  # version 1.1 could save a cut at -inf
    assert recount(result, [1, 5]).cuts == result.cuts
    assert evaluate_sql("sqlite", "DOUBLE", result, [-INF, 1, 5, None]) == [1, 1, 2, 3]


def test_sentinels_at_any_position_get_separate_intervals():
    values = [-9, -8, 1, 2, 5, 6, 7, 8, 99, None]
    result = with_codes_apart(values, "abaabbbbaa", [-9, -8, 6, 99], max_intervals=2)
    assert result.transform([-10, -9, -8.5, -8, -7, 2, 5, 6, 7, 98, 99, 100, None]) == (
        [0, 1, 2, 3, 4, 4, 5, 6, 7, 7, 8, 9, 10]
    )
    assert (get_counts(result)[:4], result.missing) == ([[0, 0], [1, 0], [0, 0], [0, 1]], (1, 0))


@pytest.mark.parametrize("cuts", ["lower", "midpoint"])
@pytest.mark.parametrize("sentinel", [30, 70])
def test_new_values_adjacent_to_a_sentinel_join_the_data_intervals(cuts, sentinel):
    result = with_codes_apart(
        [0, 1, sentinel, 99, 100], "aaabb", [sentinel], cuts=cuts, max_intervals=2
    )
    assert result.transform([0, sentinel - 1, sentinel, sentinel + 1, 100]) == [0, 0, 1, 2, 2]


@pytest.mark.parametrize(
    "sentinel",
    [
        999.9,
        -99.9,
        round_to_float32(999.9),
        round_to_float32(-99.9),
        0,
        9.96921e36,
        1e20,
        INF,
        -INF,
    ],
)
def test_sentinel_interval_survives_float32_and_cut_rounding(sentinel):
    forms = [sentinel, round_to_float32(sentinel), float(f"{sentinel:.6g}")]
    values, labels = [*forms, 11, 1234], "aaaab"
    separated = with_codes_apart(values, labels, [sentinel])
    for result in separated, chimerge(values, labels, cuts=round_cuts(separated)):
        [index] = set(result.transform(forms))
        assert result.intervals[index].counts == (3, 0)
        margin = max(0.01, abs(sentinel) * 1e-6)
        near = (
            [sentinel - margin, sentinel + margin] if math.isfinite(sentinel) else [-1e300, 1e300]
        )
        assert index not in result.transform(near)


def test_separate_sentinels_combine_with_missing_values():
    result = with_codes_apart([-9, -8, 1, 2], "abab", [-9], missing_values=[-8])
    assert (result.transform([-9, -8, 1, 2]), result.missing) == ([1, 4, 2, 3], (0, 1))


@pytest.mark.parametrize("labels", [None, "abab", [None, NAN, None, None], ["a", None, "b", None]])
def test_all_missing_batch_counts_as_drift(labels):
    old = chimerge([1, 1, 2, 2], "aabb", missing_values=[-9])
    new = recount(old, [None, NAN, -9, None], labels)
    assert stability_index(old, new) == pytest.approx(compute_naive_stability([2, 2, 0], [0, 0, 4]))


def test_recount_where_only_missing_values_are_labelled():
    old = chimerge([1, 1, 2, 2], "aabb")
    new = recount(old, [None, 3, 1], ["a", None, None])
    assert (new.rows, get_counts(new), new.missing) == ([1, 1, 1], [[0, 0], [0, 0]], (1, 0))
    assert stability_index(old, new) == pytest.approx(compute_naive_stability([2, 2, 0], [1, 1, 1]))


def test_recount_rejects_empty_or_mismatched_input():
    old = chimerge([1, 2], "ab")
    with pytest.raises(ValueError, match="no rows to count"):
        recount(old, [])
    with pytest.raises(ValueError, match="2 values and 1 labels"):
        recount(old, [1, 2], "a")


def test_recount_accepts_a_label_iterator():
    old = chimerge([1, 2], "ab")
    assert get_counts(recount(old, [1, 2, 2], iter("abb"))) == [[1, 0], [0, 2]]


def test_stability_index_uses_the_smoothing_argument():
    old = chimerge([1, 2], "ab")
    proportions = [(1 / 2, 2 / 2), (4 / 2, 3 / 2)]
    expected = sum((a - b) * math.log(a / b) for a, b in proportions)
    assert stability_index(old, recount(old, [1, 1]), smoothing=3) == pytest.approx(expected)


@pytest.mark.parametrize("sentinel", [0, "0", Decimal(0)])
def test_scalar_sentinel_is_accepted(sentinel):
    values, labels = [-9, 0, 1, 2], "abab"
    expected = with_codes_apart(values, labels, [-9], missing_values=[0])
    assert with_codes_apart(values, labels, -9, missing_values=sentinel) == expected
    assert expected.missing == (0, 1)


def test_scalar_na_string_is_accepted():
    groups = group_text(["unk", None, "u", "k"], "abab", missing_values="unk")
    assert groups == {"u": 0, "unk": 1, None: 1, "k": 2}


def test_weights_of_evidence_reveal_rounding_that_breaks_monotonicity():
    def is_decreasing(result):
        weights = weights_of_evidence(result)[:-1]
        return weights == sorted(weights, reverse=True)

    values, labels = [5, 5, 12, 12, 12, 14, 14, 24], [0, 1, 0, 0, 0, 0, 1, 1]
    result = chimerge(values, labels, monotonic="rising")
    assert is_decreasing(result)
    assert not is_decreasing(chimerge(values, labels, cuts=round_cuts(result, 1)))


def test_stability_index_rejects_different_sentinels_and_accepts_decimal_cuts():
    values = [Decimal("0.1"), Decimal("0.2")]
    old = chimerge(values, "ab", missing_values=[-9])
    assert stability_index(old, recount(old, values)) == 0
    with pytest.raises(ValueError, match="same cuts and sentinels"):
        stability_index(chimerge([1, 2], "ab", missing_values=[-9]), chimerge([-9, 2], "ab"))


@pytest.mark.parametrize("dtype", ["object", "string", "category"])
def test_groups_can_be_mapped_onto_a_pandas_column(dtype):
    jobs = import_or_skip("pandas").Series(["cook", NAN, "cook", NAN, "clerk"], dtype=dtype)
    groups = group_text(jobs, [0, 1, 0, 1, 1], max_intervals=2)
    assert jobs.astype(object).map(groups).tolist() == [0, 1, 0, 1, 1]


def test_group_text_gives_the_same_groups_in_every_container():
    np = import_or_skip("numpy")
    texts, labels = ["cook", None, "cook", None, "clerk", "pilot"], [0, 1, 0, 1, 1, 0]
    masked = np.ma.array([text or "" for text in texts], mask=[text is None for text in texts])
    columns = {name: build(texts) for name, build in build_container_factories("string").items()}
    for name, column in {**columns, "masked": masked, "masked items": list(masked)}.items():
        groups = group_text(column, labels, max_intervals=2)
        named = {key: group for key, group in groups.items() if isinstance(key, str)}
        assert named == {"cook": 0, "clerk": 1, "pilot": 0}, name
        assert [group for key, group in groups.items() if not isinstance(key, str)] == [1], name


@pytest.mark.parametrize("dtype", ["string", "int16", "float64"])
def test_recount_accepts_all_missing_labels_in_every_container(dtype):
    old = chimerge([1, 2], "ab")
    for name, build_container in build_container_factories(dtype).items():
        assert recount(old, [1, 2, 2], build_container([None] * 3)).rows == [1, 2, 0], name


def test_sentinels_are_normalized_as_chimerge_normalizes_them():
    sentinels = import_or_skip("pandas").Series([-99.9], dtype="float32")
    assert with_codes_apart([-99.9, 1, 2], "aab", sentinels).cuts[0] == -99.9
    with pytest.raises(TypeError, match="must be a list, got a dict"):
        with_codes_apart([-9, 1, 2], "aab", {-9: "refused"})


def test_group_text_sentinels_do_not_apply_to_proportions():
    groups = group_text([0, 0, None, 5, 7], "aabba", missing_values=[0], max_intervals=3)
    assert groups == {7: 0, 0: 1, None: 1, 5: 2}


# --- Each recipe on each combination of data traits ---

TRAITS = ["weights", "missing values", "missing labels", "sentinels"]
GRID = [
    pytest.param(traits, id=", ".join(traits) or "plain")
    for traits in (
        [trait for trait, is_on in zip(TRAITS, enabled_flags) if is_on]
        for enabled_flags in product([False, True], repeat=len(TRAITS))
    )
]
parametrize_traits = pytest.mark.parametrize("traits", GRID)
parametrize_source = pytest.mark.parametrize("source", ["fitted", "loaded", "edited"])


class Batch:
    """Seeded random rows with `traits`, and the same rows expanded by their weights."""

    def __init__(self, traits, seed=0, span=range(10, 60)):
        rng = random.Random(f"{traits} {seed}")
        self.sentinels = [-9, 999] if "sentinels" in traits else []
        gaps = [None, NAN] if "missing values" in traits else []
        self.values = rng.choices([*span, *self.sentinels * 4, *gaps * 3], k=300)
        self.labels = [int(rng.random() * 70 < (value or 0)) for value in self.values]
        if "missing labels" in traits:  # unlabel the first row, and high values more often
            for i, value in enumerate(self.values):
                if i == 0 or rng.random() * 90 < (value or 0):
                    self.labels[i] = rng.choice([NAN, NAN, None]) if i else NAN
        self.weights = rng.choices([0, 1, 2, 9], k=300) if "weights" in traits else None
        weighted = zip(self.values, self.labels, self.weights or [1] * 300)
        self.rows = [
            (value, label) for value, label, repeat_count in weighted for _ in range(repeat_count)
        ]

    def build_result(self, source):
        options = {"weights": self.weights, "missing_values": self.sentinels, "max_intervals": 4}
        result = chimerge(self.values, self.labels, **options)
        if source == "fitted":
            return result
        save({"x": result}, "model.json")
        if source == "edited":
            model = json.loads(Path("model.json").read_text())
            model["columns"][0]["cuts"] = [22, 44.5]
            Path("model.json").write_text(json.dumps(model))
        return load("model.json")["x"]

    def get_index(self, result, value):
        if value is None or value != value or value in self.sentinels:
            return len(result.cuts) + 1
        return sum(cut <= value for cut in result.cuts)

    def count_rows(self, result, label="any"):
        indices = [
            self.get_index(result, v) for v, row_label in self.rows if label in ("any", row_label)
        ]
        return [indices.count(index) for index in range(len(result.cuts) + 2)]


def compute_naive_proportions(first, second):
    for a, b in zip(first, second):
        p, q = Fraction(a, sum(first)), Fraction(b, sum(second))
        if p and not q:
            p, q = p + Fraction(1, 2 * sum(second)), Fraction(1, 2 * sum(second))
        elif q and not p:
            p, q = Fraction(1, 2 * sum(first)), q + Fraction(1, 2 * sum(first))
        yield p, q


def compute_naive_stability(first, second):
    return sum((a - b) * math.log(a / b) for a, b in compute_naive_proportions(first, second) if a)


@parametrize_traits
@parametrize_source
def test_grid_evidence_and_information_value(write_file, traits, source):
    old, new = Batch(traits), Batch(traits, 1, range(90))
    result = old.build_result(source)
    counted = [(recount(result, new.values, new.labels, new.weights), new)]
    if source == "edited":
        for recipe in weights_of_evidence, information_value:
            with pytest.raises(ValueError, match="recount"):
                recipe(result)
    else:
        counted.append((result, old))
    for result, batch in counted:
        good, bad = batch.count_rows(result, 0), batch.count_rows(result, 1)
        expected = [math.log(a / b) if b else 0 for a, b in compute_naive_proportions(good, bad)]
        assert weights_of_evidence(result) == pytest.approx(expected)
        assert information_value(result) == pytest.approx(compute_naive_stability(good, bad))


@parametrize_traits
@parametrize_source
def test_grid_recount_and_stability(write_file, traits, source):
    old, new = Batch(traits), Batch(traits, 1, range(90))
    result = base = old.build_result(source)
    weighted = recount(result, new.values, new.labels, new.weights)
    assert weighted == recount(result, *zip(*new.rows))
    if source == "edited" or "missing labels" in traits:
        with pytest.raises(ValueError, match="recount"):
            stability_index(result, weighted)
        base = recount(result, old.values, old.labels, old.weights)
    expected = pytest.approx(
        compute_naive_stability(old.count_rows(result), new.count_rows(result))
    )
    assert stability_index(base, weighted) == expected
    assert stability_index(base, recount(result, new.values, weights=new.weights)) == expected


@parametrize_traits
@parametrize_source
@pytest.mark.parametrize("column_type", ["TEXT", "REAL", "INTEGER", ""])
def test_grid_sql_on_fields_imported_as_text(write_file, traits, source, column_type):
    new = Batch(traits, 1, [number / 2 for number in range(-30, 240)])
    result = Batch(traits).build_result(source)
    fields = ["" if v is None else "NA" if v != v else str(v) for v in [*new.values, 0, 0.0]]
    expected = [new.get_index(result, value) for value in [*new.values, 0, 0.0]]
    assert evaluate_sql("sqlite", column_type, result, fields) == expected


@parametrize_traits
@parametrize_source
def test_grid_round_cuts(write_file, traits, source):
    batch = Batch(traits)
    result = batch.build_result(source)
    cuts, sentinels = round_cuts(result, 1), result.settings["missing_values"]
    assert cuts == sorted({round(cut, -1) for cut in result.cuts})
    again = chimerge(*zip(*batch.rows), cuts=cuts, missing_values=sentinels)
    assert again.missing == (batch.count_rows(result, 0)[-1], batch.count_rows(result, 1)[-1])


@parametrize_traits
def test_grid_sentinel_intervals_with_other_recipes(write_file, traits):
    batch, sentinels = Batch(traits), [-9, 999]
    result = with_codes_apart(batch.values, batch.labels, sentinels, weights=batch.weights)
    assert result == with_codes_apart(*zip(*batch.rows), sentinels)
    save({"x": result}, "model.json")
    rounded = chimerge(*zip(*batch.rows), cuts=round_cuts(result, 1))
    new_values = [-10, -9, -8.9, 0, 9, 61, 998.9, 999, 1000]
    for each in result, load("model.json")["x"], rounded:
        indices = each.transform(new_values)
        assert [indices.count(index) for index in each.transform(sentinels)] == [1, 1]
        assert evaluate_sql("sqlite", "TEXT", each, list(map(str, new_values))) == indices
        assert recount(each, new_values).rows == [
            indices.count(i) for i in range(len(each.cuts) + 2)
        ]
    assert all(any(result.intervals[index].counts) for index in result.transform(new_values[2:-2]))
    for sentinel, index in zip(sentinels, result.transform(sentinels)):
        assert result.intervals[index].counts == tuple(
            batch.rows.count((sentinel, y)) for y in (0, 1)
        )


@parametrize_traits
def test_grid_group_text(traits):
    def format_job(value):  # create distinct NaN objects, as an array does
        return float("nan") if value != value else value and f"job {value // 8}"

    batch = Batch(traits)
    texts = list(map(format_job, batch.values))
    groups = group_text(texts, batch.labels, weights=batch.weights, max_intervals=3)

    rows = [
        (format_job(v if v == v else None), label) for v, label in batch.rows if label in (0, 1)
    ]
    proportion = {
        t: Fraction(rows.count((t, 1)), rows.count((t, 0)) + rows.count((t, 1))) for t, _ in rows
    }
    result = chimerge([proportion[text] for text, _ in rows], [y for _, y in rows], max_intervals=3)
    expected = dict(zip(proportion, result.transform(proportion.values())))
    assert {text: group for text, group in groups.items() if text == text} == expected
    of_nans = [group for text, group in groups.items() if text != text]
    assert of_nans == ([expected[None]] if "missing values" in traits else [])


@parametrize_traits
@pytest.mark.parametrize("event", [None, 0, 1])
def test_grid_binning_table(traits, event):
    batch = Batch(traits)
    result = batch.build_result("fitted")
    table = build_binning_table(result, event)
    events, non_events = (batch.count_rows(result, y) for y in ((0, 1) if event == 0 else (1, 0)))
    totals = [a + b for a, b in zip(events, non_events)]
    proportions = list(compute_naive_proportions(non_events, events))
    woe = [math.log(a / b) if b else 0 for a, b in proportions]
    expected = {
        "interval": list(range(len(result.cuts) + 2)),
        "range": result.ranges,
        "row_count": totals,
        "proportion": [total / sum(totals) for total in totals],
        "event_count": events,
        "event_rate": [count / total if total else None for count, total in zip(events, totals)],
        "woe": pytest.approx(woe),
        "iv": pytest.approx([(a - b) * weight for (a, b), weight in zip(proportions, woe)]),
        "event": [0 if event == 0 else 1] * len(totals),
    }
    assert list(table[0]) == list(expected)
    assert weights_of_evidence(result, event) == [row["woe"] for row in table]
    assert {key: [row[key] for row in table] for key in table[0]} == expected
    assert "-0.0," not in repr(table)


# --- Rare events ---


def fit_counts(counts):
    """Return a result whose intervals have these (non-event count, event count) pairs."""
    values = [value for value in range(len(counts)) for _ in (0, 1)]
    weights = [count for pair in counts for count in pair]
    return chimerge(values, [0, 1] * len(counts), weights=weights, cuts=range(1, len(counts)))


def test_interval_without_events_has_a_positive_woe():
    weights = weights_of_evidence(fit_counts([(480, 15), (490, 5), (10, 0)]))
    assert [round(weight, 3) for weight in weights] == [-0.426, 0.693, 0.342, 0]


@pytest.mark.parametrize("seed", range(200))
def test_woe_has_the_sign_of_the_odds_relative_to_the_overall_odds(seed):
    rng = random.Random(seed)
    maxima = rng.sample([3, rng.choice([3, 100, 100_000])], 2)
    counts = [[rng.choice([0, 1, rng.randint(0, high)]) for high in maxima] for _ in range(6)]
    counts.append(maxima)
    totals, table = list(map(sum, zip(*counts))), build_binning_table(fit_counts(counts))
    for (a, b), row in zip(counts, table):
        difference = a * totals[1] - b * totals[0]
        assert (row["woe"] > 0, row["woe"] < 0) == (difference > 0, difference < 0)
        assert row["iv"] >= 0
        if not a * b:
            expected_count = a * totals[1] / totals[0] + b * totals[0] / totals[1]
            assert abs(row["woe"]) == pytest.approx(math.log(1 + 2 * expected_count))


def test_smoothing_of_balanced_classes_adds_half_a_row_to_both_counts():
    weights = weights_of_evidence(fit_counts([(7, 0), (3, 6), (0, 4)]))
    assert weights == pytest.approx([math.log(7.5 / 0.5), math.log(3 / 6), math.log(0.5 / 4.5), 0])


@pytest.mark.parametrize("event", [None, "bad", "good"])
@pytest.mark.parametrize(("present", "absent"), [("good", "bad"), ("bad", "good")])
def test_batch_with_one_class_has_a_table_without_woe(write_file, present, absent, event):
    old = chimerge([1, 2], ["good", "bad"])
    new = recount(old, [1, 1, 2, None, 2], [present] * 4 + [None])
    table, is_event = build_binning_table(new, event), (event or "good") == present
    assert [(row["row_count"], row["event_count"], row["event_rate"]) for row in table] == [
        (count, count * is_event, is_event) for count in (2, 1, 1)
    ]
    assert {(row["woe"], row["iv"], row["event"]) for row in table} == {
        (None, None, event or "good")
    }
    for recipe in weights_of_evidence, information_value:
        with pytest.raises(ValueError, match=f"the class '{absent}' has no rows"):
            recipe(new)
    save({"x": new}, "model.json")
    assert (load("model.json")["x"], new.rows) == (new, [2, 2, 1])


@pytest.mark.parametrize(
    ("labels", "classes", "counts"),
    [
        ("cc", "ace", [[0, 1, 0], [0, 1, 0]]),
        ("ea", "ace", [[0, 0, 1], [1, 0, 0]]),
        ("be", "abce", [[0, 1, 0, 0], [0, 0, 0, 1]]),
        ([1, 0], [0, 1], [[0, 1], [1, 0]]),
        (None, ["rows"], [[1], [1]]),
    ],
    ids=["one class", "two classes", "a new class", "another target", "unlabelled"],
)
def test_recount_keeps_the_fitted_classes(labels, classes, counts):
    new = recount(chimerge([1, 2, 2], "ace"), [1, 2], labels)
    assert (new.classes, get_counts(new)) == (list(classes), counts)
    assert new.chi2 == [chi_square(*counts)]


def test_small_batch_with_unchanged_proportions_is_stable():
    old = chimerge([1, 2, 3], "aba", weights=[5000, 4990, 10])
    assert 0 < stability_index(old, recount(old, [1, 2] * 10)) < 0.001


def test_smoothing_of_zero_is_an_error_only_if_an_interval_is_empty_on_one_side():
    old = chimerge([1, 2], "ab")
    assert stability_index(old, recount(old, [1, 2]), smoothing=0) == 0
    for pair in (old, recount(old, [1, 1])), (recount(old, [1, 1]), old):
        with pytest.raises(ValueError, match="smoothing must be positive, got 0: interval 1"):
            stability_index(*pair, smoothing=0)


@pytest.mark.parametrize("smoothing", [-0.5, NAN, INF])
def test_invalid_smoothing_is_rejected(smoothing):
    old = chimerge([1, 2], "ab")
    with pytest.raises(ValueError, match="smoothing must be a finite non-negative number"):
        stability_index(old, old, smoothing)


# --- Scorecards and deployment ---


@pytest.mark.parametrize("recipe", [build_binning_table, weights_of_evidence])
def test_unknown_event_and_more_than_two_classes_are_rejected(recipe):
    with pytest.raises(ValueError, match=r"classes \['a', 'b'\], got 'c'"):
        recipe(chimerge([1, 2], "ab"), "c")
    with pytest.raises(ValueError, match="two classes"):
        recipe(chimerge([1, 2, 3], "abc"))


def test_event_defaults_to_the_second_class_and_is_shown_in_the_table():
    result = chimerge([1, 2], ["Bad", "Good"])
    assert [row["event"] for row in build_binning_table(result)] == ["Good"] * 3
    assert weights_of_evidence(result, event="Bad") == pytest.approx([-math.log(3), math.log(3), 0])
    assert weights_of_evidence(result) == pytest.approx([math.log(3), -math.log(3), 0])


@pytest.mark.parametrize("engine", ["sqlite", "duckdb"])
@pytest.mark.parametrize(
    "build_outputs",
    [
        lambda: [-0.25, 1e-20, 3.5, 0.0],
        lambda: (10, -20, True, 0),
        lambda: iter([Decimal("1.5"), Fraction(1, 4), 7, -1]),
        lambda: import_or_skip("numpy").array([-0.25, 1.5, 2, 3], "f4"),
        lambda: import_or_skip("pandas").Series([4, 3, 2, 1], index=[8, 9, 10, 11]),
    ],
)
def test_sql_returns_the_output_of_each_interval(engine, build_outputs):
    result = chimerge([1, 5.1, 9], "aba", missing_values=[-9])
    values, outputs = [0, 5.1, round_to_float32(5.1), 9, None, -9, NAN], list(build_outputs())
    expected = [outputs[index] for index in result.transform(values)]
    assert evaluate_sql(engine, "DOUBLE", result, values, outputs=build_outputs()) == expected


@pytest.mark.parametrize(
    ("outputs", "error", "expected_text"),
    [
        ([1, 2], ValueError, "must have 3 items.* got 2"),
        ([1, 2, 3, 4], ValueError, "must have 3 items.* got 4"),
        ([1, 2, NAN], ValueError, "finite, got nan"),
        ([1, -INF, 2], ValueError, "finite, got -inf"),
        ([1, 2, None], TypeError, "a number, got None"),
        ([1, 2, "3 END; --"], TypeError, "a number, got '3"),
        ({0: 5, 1: 6, 2: 7}, TypeError, "got a mapping"),
        ({5, 6, 7}, TypeError, "must be a list in interval index order, got a set"),
        (frozenset([5, 6, 7]), TypeError, "got a set"),
    ],
)
def test_sql_rejects_invalid_outputs(outputs, error, expected_text):
    with pytest.raises(error, match=expected_text):
        sql_case(chimerge([1, 5], "ab"), "x", outputs=outputs)


@pytest.mark.parametrize("key", ["interval", "range", ["event", "interval"]], ids=str)
def test_series_of_outputs_must_be_in_interval_order(key):
    result = with_codes_apart([-9, 1, 1, 5, 5, 5, 20, None], "aaaabbbb", [-9])
    table = import_or_skip("pandas").DataFrame(build_binning_table(result))
    expected = sql_case(result, "x", outputs=table["woe"].tolist())
    table = table.set_index(key)
    assert sql_case(result, "x", outputs=table["woe"]) == expected
    for reordered in table.sort_values("woe"), table[::-1], table.iloc[[0, *range(len(table) - 1)]]:
        with pytest.raises(ValueError, match=r"in interval order.*sort its table"):
            sql_case(result, "x", outputs=reordered["woe"])


def test_series_of_outputs_sorted_by_range_name_is_rejected():
    result = chimerge([1, 5, 20], "aba")
    outputs = import_or_skip("pandas").Series([1, 2, 3, 4], index=result.ranges).sort_index()
    with pytest.raises(ValueError, match="in interval order"):
        sql_case(result, "x", outputs=outputs)


@pytest.mark.parametrize("container", CONTAINERS)
def test_sql_writes_each_output_as_the_decimal_that_it_prints_as(container):
    result, texts = chimerge([1, 5, 9], "aba"), ["0.7", "-0.1", "0.7", "2.0"]
    expected = sql_case(result, "x", outputs=list(map(float, texts)))
    assert sql_case(result, "x", outputs=CONTAINERS[container](texts)) == expected
    assert expected.endswith("< 9 THEN -0.1e0\n ELSE 0.7e0 END")


def test_sql_accepts_a_pyarrow_array_of_outputs_without_nulls():
    result, build_array = chimerge([1, 5], "ab"), import_or_skip("pyarrow").array
    expected = sql_case(result, "x", outputs=[7, -2, 0])
    assert sql_case(result, "x", outputs=build_array([7, -2, 0])) == expected
    with pytest.raises(TypeError, match="a number, got None"):
        sql_case(result, "x", outputs=build_array([7, -2, None]))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("source", ["pandas", "polars", "numpy", "lists"])
def test_estimator_restored_from_a_model_equals_the_fitted_one(write_file, source):
    sklearn, columns = import_or_skip("sklearn"), {"b": get_iris_column(1), "a": get_iris_column(2)}
    X = list(zip(*columns.values()))
    if source != "lists":
        library = import_or_skip(source)
        X = library.array(X) if source == "numpy" else library.DataFrame(columns)
    fitted = ChiMerge(4, policy="all", missing_values=[3]).fit(X, IRIS_Y)
    save(fitted.results_, "model.json")
    has_names = source in ("pandas", "polars")
    restored = pickle.loads(pickle.dumps(build_estimator(load("model.json"), has_names)))
    import_or_skip("sklearn.utils.validation").check_is_fitted(restored)
    assert restored.transform(X).tolist() == fitted.transform(X).tolist()
    assert list(restored.get_feature_names_out()) == list(fitted.get_feature_names_out())
    assert (restored.bin_edges_, list(restored.n_bins_)) == (
        fitted.bin_edges_,
        list(fitted.n_bins_),
    )
    assert sklearn.clone(restored).fit(X, IRIS_Y).results_ == fitted.results_
    if has_names:
        with pytest.raises(ValueError, match="the fitted order is b, a"):
            restored.transform(X[["a", "b"]])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_restored_estimator_checks_a_frame_with_default_names(library):
    X = import_or_skip(library).DataFrame({"x0": [1, 5], "x1": [50, 10]})
    restored = build_estimator(ChiMerge().fit(X, "ab").results_)
    assert restored.transform(X).tolist() == [[0, 1], [1, 0]]
    with pytest.raises(ValueError, match="the fitted order is x0, x1"):
        restored.transform(X[["x1", "x0"]])
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        assert restored.transform(X.to_numpy()).tolist() == [[0, 1], [1, 0]]


def test_estimator_without_feature_names_requires_the_default_names():
    with pytest.raises(ValueError, match=r"x0, x1, ... in order, got \['age'\]"):
        build_estimator({"age": chimerge([1, 5], "ab")}, has_feature_names=False)


def test_refit_says_that_a_custom_statistic_was_not_saved(write_file):
    save({"x0": chimerge([1, 5], "ab", statistic=chi_square)}, "model.json")
    restored = build_estimator(load("model.json"), has_feature_names=False)
    assert list(restored.transform([[7]])[0]) == [1]
    with pytest.raises(ValueError, match="statistic was a function, which was not saved"):
        restored.fit([[1], [3]], "ab")
    assert restored.set_params(statistic=chi_square).fit([[1], [3]], "ab").results_["x0"].cuts == [
        3
    ]


def test_restored_estimator_keeps_only_shared_settings_as_parameters():
    merged, fixed = (
        chimerge([1, 5], "ab", missing_values=[-9], **options)
        for options in ({"max_intervals": 2}, {"cuts": [3]})
    )
    model = build_estimator({"x0": merged, "x1": fixed}, has_feature_names=False)
    assert repr(model) == "ChiMerge(missing_values=[-9])"
    assert list(model.transform([[4, 4]])[0]) == [0, 1]
    with pytest.raises(TypeError, match="mapping of column names"):
        build_estimator(merged)


@pytest.mark.parametrize(
    "sentinel", [-9, 0, 999.9, -99.9, 99999999, 1e20, 9.96921e36, -9.96921e36, INF, -INF]
)
def test_table_shows_the_interval_of_a_sentinel_as_the_sentinel(sentinel):
    result = with_codes_apart([sentinel, 11, 12], "aab", [sentinel])
    expected, [index] = result.ranges, result.transform([sentinel])
    expected[index] = str(sentinel)
    assert [row["range"] for row in build_binning_table(result)] == expected


@pytest.mark.parametrize(
    "call",
    [
        weights_of_evidence,
        information_value,
        build_binning_table,
        round_cuts,
        build_estimator,
        lambda model: build_estimator({"x0": model}),
        lambda model: stability_index(model, model.results_["x0"]),
        lambda model: stability_index(model.results_["x0"], model),
        lambda model: recount(model, [1]),
        lambda model: sql_case(model, "x"),
    ],
)
def test_estimator_instead_of_a_result_is_rejected(call):
    with pytest.raises(TypeError, match=r"got ChiMerge; .*results_\[name\]"):
        call(ChiMerge().fit([[1], [5]], "ab"))


# --- Documentation and edge cases ---


def test_readme_recipe_examples_print_their_documented_output(write_file, capsys):
    import_or_skip("sklearn"), import_or_skip("pandas")
    text = Path(__file__).with_name("README.md").read_text(encoding="utf-8")
    section = text.split("\n## Recipes\n")[1].split("\n## ")[0]
    program = "".join(re.findall(r"(?s)```python\n(.*?)```", section))
    exec(program, {})
    promised = re.findall(r"(?m)^print\(.*\)  # (.*)$", program)
    assert capsys.readouterr().out.splitlines() == promised
    assert len(promised) == 6


def test_evidence_is_finite_for_pure_intervals_and_counts_missing_values():
    result = chimerge([1, 1, 2, 2, 2, None, None], [0, 0, 1, 1, 0, 0, 1])
    expected = [math.log(1 + 2 * (2 * 3 / 4)), math.log(1 / 4 / (2 / 3)), math.log(1 / 4 / (1 / 3))]
    assert weights_of_evidence(result) == pytest.approx(expected)
    gaps = [2 / 4, 1 / 4 - 2 / 3, 1 / 4 - 1 / 3]
    assert information_value(result) == pytest.approx(sum(g * w for g, w in zip(gaps, expected)))
    with pytest.raises(ValueError, match="two classes"):
        weights_of_evidence(chimerge([1, 2, 3], "abc"))


def test_round_cuts_of_any_sign_and_size():
    result = chimerge([-999, -0.04567, 0, 1.26, math.inf], "ababa")
    assert round_cuts(result) == [-0.046, 0, 1.3, math.inf]
