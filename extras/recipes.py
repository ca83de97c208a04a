"""Scorecard recipes built on chimerge's public API.

Copy the whole file next to chimerge.py, because the recipes share the helpers at its end.
"""

from __future__ import annotations

import math
import struct
import sys
from bisect import bisect_right
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence, Set
from copy import deepcopy
from decimal import Context, Decimal, Inexact
from fractions import Fraction
from numbers import Integral, Real
from typing import Any, Literal

from chimerge import ChiMerge, Interval, Result, chimerge

__all__ = [
    "Recounted",
    "build_binning_table",
    "build_estimator",
    "group_text",
    "information_value",
    "recount",
    "round_cuts",
    "sql_case",
    "stability_index",
    "weights_of_evidence",
    "with_codes_apart",
]


# === Recipes ===


# --- Measures ---


def weights_of_evidence(result: Result, event: Any = None) -> list[float]:
    """Return the WoE of each interval index: ln(proportion of non-events / proportion of events).

    `event` is the event class.  The default is the class that sorts second: 1 of 0 and 1, but
    "Good" of "Bad" and "Good".  A positive value means a low event rate, and an index without rows
    gets 0.  toad's WoE has the opposite sign.

    In an interval with one class, both proportions get the same offset: half a row, divided by the
    total of the absent class.  The WoE is then ln(1 + 2E) in magnitude, where E is the count that
    the absent class would have at the overall odds, and its sign is always right.  A small interval
    is shrunk towards 0, so it can be out of order under `monotonic`; raise `min_samples`.

    >>> result = chimerge([1, 1, 1, 2, 2, 2], [0, 0, 1, 0, 1, 1])
    >>> weights = weights_of_evidence(result)
    >>> [round(weights[index], 3) for index in result.transform([1, 2, None])]
    [0.693, -0.693, 0.0]
    """
    proportions = compute_class_proportions(result)
    weights = [math.log(a / b) if b else 0.0 for a, b in proportions]
    if get_event_index(result, event) == 0:
        return [0.0 - weight for weight in weights]  # unlike -weight, this never gives -0.0
    return weights


def information_value(result: Result) -> float:
    """Return the information value (IV) of a two-class result: 0 means no predictive power.

    An interval with one class is smoothed as in weights_of_evidence().

    >>> round(information_value(chimerge([1, 1, 1, 2, 2, 2], [0, 0, 1, 0, 1, 1])), 3)
    0.462
    """
    return sum(compute_information_terms(result))


def build_binning_table(result: Result, event: Any = None) -> list[dict[str, Any]]:
    """Return one dict per interval index of a two-class result, with the missing one last.

    `woe` is weights_of_evidence(result, event), `iv` sums to information_value(), and `event` holds
    the event class.  Unlabelled rows are not counted.  An index without rows has an `event_rate` of
    None.  If a recounted batch lacks a class, every `woe` and `iv` is None.  The `range` of a
    sentinel's interval from with_codes_apart() is that sentinel.

    >>> table = build_binning_table(chimerge([1, 1, 1, 2, 2, 2], [0, 0, 1, 0, 1, 1]))
    >>> print(*table[0])
    interval range row_count proportion event_count event_rate woe iv event
    >>> [(row["range"], row["event_count"], round(row["woe"], 3)) for row in table]
    [('[-inf, 2)', 1, 0.693), ('[2, inf)', 2, -0.693), ('missing', 0, 0.0)]
    """
    counts_by_index = get_two_class_counts(result)
    event_index = get_event_index(result, event)
    weights: Sequence[float | None]
    terms: Sequence[float | None]
    if find_absent_classes(result):
        weights = terms = [None] * len(counts_by_index)
    else:
        weights, terms = weights_of_evidence(result, event), compute_information_terms(result)
    total = sum(map(sum, counts_by_index))
    return [
        {
            "interval": index,
            "range": name,
            "row_count": sum(counts),
            "proportion": sum(counts) / total,
            "event_count": counts[event_index],
            "event_rate": counts[event_index] / sum(counts) if any(counts) else None,
            "woe": weights[index],
            "iv": terms[index],
            "event": result.classes[event_index],
        }
        for index, (name, counts) in enumerate(zip(format_ranges(result), counts_by_index))
    ]


def stability_index(old: Result, new: Result, smoothing: float = 0.5) -> float:
    """Return the population stability index (PSI): 0 if the interval proportions are unchanged.

    If an interval is empty in only one of the two, both of its proportions get the same offset:
    `smoothing` rows, divided by the row count of that one.  With smoothing=0, it is an error.

    >>> old = chimerge([1, 1, 1, 2], "aaab")
    >>> round(stability_index(old, recount(old, [1, 2, 2, 2])), 3)
    1.099
    """
    check_result(old, "old")
    check_result(new, "new")
    if not 0 <= smoothing < math.inf:
        raise ValueError(f"smoothing must be a finite non-negative number, got {smoothing!r}")
    if list(old.cuts) != list(new.cuts) or set(get_sentinels(old)) != set(get_sentinels(new)):
        raise ValueError(
            "old and new must have the same cuts and sentinels; recount() the new rows"
        )
    rows = list(zip(count_rows_by_index(old), count_rows_by_index(new)))
    return sum((a - b) * math.log(a / b) for a, b in compute_proportions(rows, smoothing) if a)


def recount(
    result: Result,
    values: Sequence[Any],
    labels: Iterable[Any] | None = None,
    weights: Sequence[Any] | None = None,
) -> Recounted:
    """Count new rows between the cuts of `result`, with its sentinels.  Labels are optional.

    A fitted class that the rows lack is kept, with counts of 0.  Labels that include no fitted
    class are another target, and only their classes are counted.

    >>> result = chimerge([1, 7, -9], "aba", missing_values=[-9])
    >>> new = recount(result, [-9, 2, 3, 8, 9], ["a", "a", "b", "b", None])
    >>> [interval.counts for interval in new.intervals], new.missing, new.rows
    ([(1, 1), (0, 1)], (1, 0), [2, 2, 1])
    """
    check_result(result)
    edges, sentinels = [-math.inf, *result.cuts, math.inf], get_sentinels(result)
    if len(values) == 0:
        raise ValueError("no data: there are no rows to count")

    def count_rows(labels: Iterable[Any]) -> Result:
        try:
            return chimerge(values, labels, weights=weights, cuts=edges, missing_values=sentinels)
        except ValueError:
            # ChiMerge is slower, but accepts input in which every labelled row has a missing value.
            model = ChiMerge(cuts=edges, missing_values=sentinels)
            return model.fit([[value] for value in values], labels, weights).results_["x0"]

    labels = list(labels) if isinstance(labels, Iterator) else labels
    if labels is None or are_all_missing(labels):
        by_class = count_rows(["rows"] * len(values))
    else:
        by_class = add_absent_classes(count_rows(labels), result.classes)
    all_rows = count_rows(["rows"] * len(values)) if by_class.unlabelled else by_class
    new = Recounted(*by_class._replace(cuts=list(result.cuts)))  # preserve the cuts' types
    # Use a separate list, so that an edit of `cuts` is detectable.
    new.settings["cuts"] = list(result.cuts)
    new.rows = count_rows_by_index(all_rows)
    return new


class Recounted(Result):
    """A Result with `rows`, the row count of each interval index including unlabelled rows."""

    rows: Sequence[int] = ()  # empty after _replace(), which may have changed the cuts


# --- Alternative intervals ---


def with_codes_apart(
    values: Sequence[Any], labels: Sequence[Any], codes: Sequence[Any], **options: Any
) -> Result:
    """Fit the non-sentinel values, then give each sentinel in `codes` a separate interval.

    That interval ends just above the sentinel.  A new value between a sentinel and the data gets
    the adjacent data interval.  A value beyond a sentinel, or between two, gets an empty interval.

    >>> result = with_codes_apart([-9, -9, 0, 1, 5], "abaab", [-9], max_intervals=2)
    >>> result.cuts
    [-9, -8.999999999999998, 5]
    >>> result.transform([-20, -9, -3, 0, 5])
    [0, 1, 2, 2, 3]
    """
    missing_values = normalize_missing_values(options.pop("missing_values", None))
    sentinels = normalize_missing_values(codes)
    merged = chimerge(values, labels, missing_values=sentinels + missing_values, **options)

    def count_between(cuts: Iterable[Any]) -> Result:
        edges = [-math.inf, *sorted(set(cuts) - {-math.inf}), math.inf]
        weights, missing = options.get("weights"), missing_values or None
        return chimerge(values, labels, weights=weights, cuts=edges, missing_values=missing)

    numbers = set(get_sentinels(merged)) - set(missing_values)
    bounds = [find_sentinel_bounds(sentinel, merged) for sentinel in numbers]
    lower_bounds, upper_bounds = {low for low, _ in bounds}, {high for _, high in bounds}
    separated = count_between([*merged.cuts, *lower_bounds, *upper_bounds])

    # If a sentinel lies in a gap of the data, the gap's cut would leave an empty interval next to
    # it.  Remove that cut, so that new values there join the data.
    redundant_cuts = set()
    for low, high, interval in zip(separated.cuts, separated.cuts[1:], separated.intervals[1:]):
        if not any(interval.counts) and (low in upper_bounds or high in lower_bounds):
            redundant_cuts |= {low, high} - lower_bounds - upper_bounds
    return count_between(set(separated.cuts) - redundant_cuts)


def group_text(texts: Sequence[Any], labels: Sequence[Any], **options: Any) -> dict[Any, int]:
    """Group the categories in `texts` by merging them in order of the last class's proportion.

    Return the group index of each category.  Missing values and `missing_values` form one category.
    A category without labelled rows gets no group.

    >>> jobs = ["clerk", "clerk", "cook", "cook", "pilot", "pilot", "pilot"]
    >>> group_text(jobs, [0, 0, 1, 1, 0, 1, 1], max_intervals=2)
    {'clerk': 0, 'cook': 1, 'pilot': 1}
    """
    sentinels = list_python_objects(options.pop("missing_values", None))
    categories = list_python_objects(texts)
    # NaN objects are unequal as dict keys, so one object per repr stands for all of them.  NumPy's
    # masked constant is unhashable, and None stands for it.
    example_by_repr = {repr(text): text for text in reversed(categories)}
    missing_by_repr = {
        key: text if isinstance(text, Hashable) else None
        for key, text in example_by_repr.items()
        if are_all_missing([text])
    }
    keys = [missing_by_repr.get(repr(text), text) for text in categories]
    # Encode the categories as integers, with -1 for missing, so that chimerge() can count them.
    id_by_text = {
        key: -1 if repr(key) in missing_by_repr or key in sentinels else text_id
        for text_id, key in enumerate(dict.fromkeys(keys))
    }
    text_ids = [id_by_text[key] for key in keys]

    weights = options.get("weights")
    unmerged = chimerge(text_ids, labels, weights=weights, min_intervals=len(id_by_text))
    proportions = {text_id: counts[-1] / sum(counts) for text_id, _, counts in unmerged.intervals}
    result = chimerge(map(proportions.get, text_ids), labels, **options)
    group_by_id = dict(zip(proportions, result.transform(proportions.values())))
    return {
        key: group_by_id[text_id] for key, text_id in id_by_text.items() if text_id in group_by_id
    }


def round_cuts(result: Result, digits: int = 2) -> list[float]:
    """Return the cuts of `result` rounded to `digits` significant digits, to pass as `cuts=`.

    The bounds of a sentinel's interval are not rounded.  Rounding moves rows between intervals, so
    it can break monotonicity.  To check, recount: weights_of_evidence(), without its last item (for
    missing values), must still be monotonic.

    >>> loans, outcomes = [-9, 9100, 15180, 15210, 85845], [1, 0, 1, 0, 1]
    >>> result = chimerge(loans, outcomes, missing_values=[-9])
    >>> sentinels = result.settings["missing_values"]
    >>> rounded = chimerge(loans, outcomes, cuts=round_cuts(result), missing_values=sentinels)
    >>> rounded.ranges, rounded.transform([-9])
    (['[-inf, 15000.0)', '[15000.0, 86000.0)', '[86000.0, inf)', 'missing'], [3])
    """
    check_result(result)
    cuts = list(map(float, result.cuts))
    sentinel_bounds = set()
    for low, high in zip([-math.inf, *cuts], cuts):
        if is_sentinel_interval(low, high):
            sentinel_bounds |= {low, high}
    rounded = Context(prec=digits).create_decimal
    return sorted({cut if cut in sentinel_bounds else float(rounded(repr(cut))) for cut in cuts})


# --- SQL ---


def sql_case(
    result: Result,
    column: str,
    quote: Literal['"', "[", "`"] | None = None,
    outputs: Iterable[Any] | None = None,
) -> str:
    """Return a SQL CASE expression that computes result.transform() of `column`.

    There are two forms, and each engine rejects the form that it would evaluate incorrectly.  With
    quote="`" it is for Spark and MySQL:

    >>> result = chimerge([1, 5.1, -9], "aba", missing_values=[-9])
    >>> print(sql_case(result, "net worth", "`"))
    CASE WHEN `net worth` <=> NULL THEN 2
     WHEN `net worth` > 0 AND `net worth` * -1e0 > 0 THEN 2
     WHEN `net worth` = -9 THEN 2
     WHEN `net worth` = 5.099999904632568e0 THEN 1
     WHEN `net worth` < 5.1e0 THEN 0
     ELSE 1 END

    The second line detects NaN, which these engines order above all numbers, even when negated.
    The fourth line matches 5.1 in a float32 column.

    The default is for PostgreSQL, DuckDB and SQLite.  With quote='"' it is standard SQL, which
    lacks ISNULL.  With quote="[" it is for SQLite only, and makes an unknown column an error.

    >>> print(sql_case(chimerge([1, 5], "ab"), "age"))
    CASE WHEN "age" ISNULL THEN 2
     WHEN "age" > CAST(1e300 AS DOUBLE PRECISION) AND "age" + 0 < 1e299 THEN 2
     WHEN "age" + 0 > 0 AND "age" * -1e0 > CAST(0 AS INTEGER) THEN 2
     WHEN "age" + 0 < 5 THEN 0
     ELSE 1 END

    SQLite stores imported CSV fields as text, and adding 0 converts them to numbers.  The Spark
    form omits the addition, which would round a wide DECIMAL.  The second line detects text such as
    'NA' and '99+', which SQLite orders above all numbers until 0 is added.  Spark rejects the first
    CAST and MySQL the last, intentionally: both would parse "age" as a string literal.

    With `outputs`, the expression returns outputs[i] instead of the interval index i.  Pass one
    finite number per index, including the missing one, such as WoE or scorecard points.  A pandas
    Series must show that it is in interval order, by an index of increasing numbers or of the
    ranges.

    >>> sql_case(chimerge([1, 5], "ab"), "age", outputs=[-0.5, 20, 0]).splitlines()[-2:]
    [' WHEN "age" + 0 < 5 THEN -0.5e0', ' ELSE 20 END']
    """
    check_result(result)
    name = quote_sql_identifier(column, '"' if quote is None else quote)
    [missing_index] = result.transform([None])  # transform() also validates the cuts
    if outputs is None:
        literals = list(map(str, range(missing_index + 1)))
    else:
        literals = format_sql_outputs(outputs, result)
    if quote == "`":
        value = name
        missing_conditions = [f"{name} <=> NULL", f"{name} > 0 AND {name} * -1e0 > 0"]
    else:
        value = f"{name} + 0"
        missing_conditions = [
            f"{name} IS NULL" if quote else f"{name} ISNULL",
            f"{name} > CAST(1e300 AS DOUBLE PRECISION) AND {value} < 1e299",
            f"{value} > 0 AND {name} * -1e0 > CAST(0 AS INTEGER)",
        ]
    comparisons = [
        (format_sql_equality(sentinel), missing_index) for sentinel in get_sentinels(result)
    ]
    comparisons += [
        (format_sql_equality(representation), index)
        for representation, index in find_float32_overrides(result)
    ]
    comparisons += [
        (format_sql_upper_bound(cut), i) for i, cut in enumerate(result.cuts) if cut != -math.inf
    ]
    clauses = [
        f"WHEN {condition} THEN {literals[missing_index]}" for condition in missing_conditions
    ]
    clauses += [
        f"WHEN {value} {comparison} THEN {literals[index]}" for comparison, index in comparisons
    ]
    return "CASE " + "\n ".join(clauses) + f"\n ELSE {literals[missing_index - 1]} END"


# --- Deployment ---


def build_estimator(results: Mapping[str, Result], has_feature_names: bool = True) -> ChiMerge:
    """Return a fitted ChiMerge for the results by column name that load() returns.

    The names are its feature names, so it rejects a frame with other or reordered columns, and
    warns about an array.  For a model that was fitted on an array, pass has_feature_names=False:
    its names x0, x1, ... do not show that, because scikit-learn gives them to frames too.

    The parameters are the settings that all results share.  A function that was the `statistic` is
    not saved, so set it again before a refit.

    >>> model = build_estimator({"x0": chimerge([1, 5], "ab", max_intervals=2)})
    >>> model, model.bin_edges_
    (ChiMerge(max_intervals=2), [[-inf, 5, inf]])
    """
    if not isinstance(results, Mapping) or not results:
        raise TypeError(
            "results must be a non-empty mapping of column names to Results, got "
            f"{type(results).__name__}; an estimator has one, with each Result as results_[name]"
        )
    for name, result in results.items():
        check_result(result, f"results[{name!r}]")
    first, *others = [dict(result.settings) for result in results.values()]
    shared = {
        key: value for key, value in first.items() if all(s.get(key) == value for s in others)
    }
    model = ChiMerge().set_params(**deepcopy(shared))
    model.results_ = dict(results)
    model.n_features_in_ = len(results)
    if has_feature_names:
        numpy = sys.modules.get("numpy")
        model.feature_names_in_ = numpy.array(list(results), object) if numpy else list(results)
    elif list(results) != [f"x{i}" for i in range(len(results))]:
        raise ValueError(
            f"has_feature_names=False requires the names x0, x1, ... in order, got {list(results)}"
        )
    return model


# === Helpers ===


def check_result(result: object, parameter_name: str = "result") -> None:
    if not isinstance(result, Result):
        raise TypeError(
            f"{parameter_name} must be a Result, got {type(result).__name__}; for a column of an "
            "estimator, pass its results_[name]"
        )


# --- Counts and proportions ---


def get_event_index(result: Result, event: Any) -> int:
    """Return the position of the event class among the two classes of `result`."""
    if event is not None and event not in result.classes:
        raise ValueError(f"event must be one of the classes {result.classes}, got {event!r}")
    return 1 if event is None else result.classes.index(event)


def compute_information_terms(result: Result) -> list[float]:
    """Return the contribution of each interval index to the information value."""
    pairs = zip(compute_class_proportions(result), weights_of_evidence(result))
    return [(first - second) * weight for (first, second), weight in pairs]


def compute_class_proportions(result: Result) -> list[tuple[float, float]]:
    """Return the proportion of each of two classes at each interval index, including missing."""
    counts = get_two_class_counts(result)
    if absent := find_absent_classes(result):
        raise ValueError(f"WoE and IV are undefined, because the class {absent[0]!r} has no rows")
    return compute_proportions(counts, smoothing=0.5)


def get_two_class_counts(result: Result) -> list[tuple[int, ...]]:
    check_result(result)
    counts = get_counts_by_index(result)
    if len(result.classes) != 2:
        raise ValueError(f"result must have two classes, got {len(result.classes)}")
    return counts


def find_absent_classes(result: Result) -> list[Any]:
    """Return the classes without rows, which recount() keeps."""
    counts_by_class = zip(result.missing, *(interval.counts for interval in result.intervals))
    return [label for label, counts in zip(result.classes, counts_by_class) if not any(counts)]


def compute_proportions(
    pairs: Sequence[tuple[int, ...]], smoothing: float
) -> list[tuple[float, float]]:
    """Return each pair of counts as proportions of the two totals.

    If exactly one count of a pair is 0, its logarithm would be infinite, so both proportions get
    the same offset: `smoothing` rows, divided by the total of the empty side.  That preserves their
    difference, and so the sign of their log ratio.  Adding to both counts would not.
    """
    first_total, second_total = map(sum, zip(*pairs))
    proportions = []
    for index, (first, second) in enumerate(pairs):
        offset = 0.0
        if bool(first) != bool(second):
            if not smoothing:
                raise ValueError(
                    f"smoothing must be positive, got {smoothing!r}: interval {index} has rows on "
                    "only one side, so the result would be infinite"
                )
            offset = smoothing / (second_total if first else first_total)
        proportions.append((first / first_total + offset, second / second_total + offset))
    return proportions


def add_absent_classes(result: Result, classes: list[Any]) -> Result:
    """Return `result` with counts of 0 for the `classes` that it lacks, unless it lacks all."""
    if set(classes).isdisjoint(result.classes):
        return result
    all_classes = sorted({*classes, *result.classes})

    def pad_counts(counts: tuple[int, ...]) -> tuple[int, ...]:
        count_by_class = dict(zip(result.classes, counts))
        return tuple(count_by_class.get(label, 0) for label in all_classes)

    # The scores stay valid, because Pearson's statistic ignores a class without rows.
    intervals = [Interval(low, high, pad_counts(counts)) for low, high, counts in result.intervals]
    return result._replace(
        classes=all_classes, intervals=intervals, missing=pad_counts(result.missing)
    )


def count_rows_by_index(result: Result) -> Sequence[int]:
    """Return the row count of each interval index.  A fit has no index for its unlabelled rows."""
    has_same_cuts = list(result.cuts) == result.settings["cuts"]
    if isinstance(result, Recounted) and result.rows and has_same_cuts:
        return result.rows
    if result.unlabelled:
        raise ValueError("the result excludes unlabelled rows; recount() its training rows")
    return list(map(sum, get_counts_by_index(result)))


def get_counts_by_index(result: Result) -> list[tuple[int, ...]]:
    if not result.classes or not has_consistent_counts(result):
        raise ValueError(
            "the result's cuts were edited, so its counts are stale; recount() its rows"
        )
    return [*(interval.counts for interval in result.intervals), result.missing]


def has_consistent_counts(result: Result) -> bool:
    """Return True if each interval's bounds still map to its index, which edited cuts can break."""
    # transform() takes time in proportion to the cuts, so it is called once for all intervals.
    low_indices = result.transform([interval.low for interval in result.intervals])
    high_indices = result.transform([interval.high for interval in result.intervals])
    missing_index = len(result.cuts) + 1  # the index for the bounds of an empty interval
    return len(result.intervals) == missing_index and all(
        {low, high} <= {index, missing_index}
        for index, (low, high) in enumerate(zip(low_indices, high_indices))
    )


# --- Missing values and sentinels ---

WITHOUT_CUTS = chimerge([0], [0])  # transforms a missing value to 1, and any number to 0


def are_all_missing(items: Iterable[Any]) -> bool:
    """Return True if chimerge() treats each of `items` as a missing value."""
    try:
        return all(WITHOUT_CUTS.transform(items))
    except TypeError:  # text, for example, is neither a number nor missing
        return False


def normalize_missing_values(missing_values: Any) -> list[Any]:
    """Return the `missing_values` option as the list that chimerge() makes of it."""
    result = ChiMerge(missing_values=missing_values).fit([[None]], [0]).results_["x0"]
    return result.settings["missing_values"] or []


def list_python_objects(items: Any) -> list[Any]:
    """Return a column, or a single item, as a list of Python objects."""
    if isinstance(items, str) or not isinstance(items, Iterable):
        return [items]
    return list(items.to_pylist() if hasattr(items, "to_pylist") else items)


def get_sentinels(result: Result) -> list[Any]:
    return [c for c in result.settings.get("missing_values") or () if not isinstance(c, str)]


def find_sentinel_bounds(sentinel: Any, result: Result) -> tuple[Any, float]:
    """Return the two cuts that enclose `sentinel` and its float32 alias."""
    candidates = [sentinel, *list_float32_representations(sentinel)]
    indices = result.transform(candidates)
    equivalent = [value for value, index in zip(candidates, indices) if index == indices[0]]
    # Below 2**24, a cut at the sentinel also covers an alias below it.
    lower_bound = sentinel if abs(sentinel) < 2**24 else min(equivalent)
    return lower_bound, math.nextafter(max(equivalent), math.inf)


def is_sentinel_interval(low: Any, high: Any) -> bool:
    """Return True if [low, high) holds only one number and its alias, as a sentinel's does."""
    if not isinstance(high, float):
        return False
    highest = math.nextafter(high, -math.inf)
    return low == math.inf or highest in (low, *list_float32_representations(low))


def format_ranges(result: Result) -> list[str]:
    """Return `result.ranges`, with the interval of a sentinel shown as that sentinel."""
    names, edges = result.ranges, [-math.inf, *result.cuts, math.inf]
    for index, (low, high) in enumerate(zip(edges, edges[1:])):
        if is_sentinel_interval(low, high):
            # Either end can be the sentinel.  The other is its alias, which has more digits.
            names[index] = min(str(low), str(math.nextafter(high, -math.inf)), key=len)
    return names


# --- float32 ---


def find_float32_overrides(result: Result) -> list[tuple[float, int]]:
    """Return (value, interval index) for each float32 alias that transform() treats specially."""
    sentinels = get_sentinels(result)
    exact_cuts = [Fraction(str(cut)) if abs(cut) != math.inf else cut for cut in result.cuts]
    representations = sorted(
        {
            representation
            for number in [*result.cuts, *sentinels]
            for representation in list_float32_representations(number)
        }
    )
    return [
        (representation, number)
        for representation, number in zip(representations, result.transform(representations))
        if representation not in sentinels
        and number != bisect_right(exact_cuts, Fraction(str(representation)))
    ]


def list_float32_representations(number: Any) -> list[float]:
    """Return `number` as a float32, both upcast and printed with 6 to 9 digits."""
    try:
        [upcast] = struct.unpack("<f", struct.pack("<f", float(number)))
    except OverflowError:
        return []
    if math.isinf(upcast):
        return []
    return [upcast, *(float(f"{upcast:.{digits}g}") for digits in range(6, 10))]


# --- SQL identifiers and literals ---


def quote_sql_identifier(column: str, quote: str) -> str:
    if quote in ('"', "`"):
        return quote + column.replace(quote, 2 * quote) + quote
    if quote != "[":
        raise ValueError(f"quote must be a double quote, bracket or backtick, got {quote!r}")
    if "]" in column:
        raise ValueError(f"column {column!r} cannot be quoted with brackets; omit quote")
    return f"[{column}]"


def format_sql_outputs(outputs: Iterable[Any], result: Result) -> list[str]:
    """Return the SQL literal of each item of `outputs`, which has one per index of `result`."""
    check_interval_order(outputs, result)
    outputs = list(outputs) if isinstance(outputs, Iterator) else outputs
    items, index_count = list_python_objects(outputs), len(result.cuts) + 2
    if len(items) != index_count:
        raise ValueError(
            f"outputs must have {index_count} items, one per interval and one for missing values, "
            f"got {len(items)}"
        )
    for item in items:
        if not isinstance(item, (Real, Decimal)):
            raise TypeError(f"each item of outputs must be a number, got {item!r}")
        if not math.isfinite(item):
            raise ValueError(f"each item of outputs must be finite, got {item!r}")
    # Iteration upcasts a float32.  An unmerged fit has each item as the decimal that it prints as.
    unmerged = chimerge(outputs, [0] * index_count, min_intervals=index_count)
    numbers = [unmerged.intervals[index].low for index in unmerged.transform(outputs)]
    return [
        format_sql_number(int(item) if isinstance(item, Integral) else float(number))
        for item, number in zip(items, numbers)
    ]


def check_interval_order(outputs: Any, result: Result) -> None:
    """Raise an error if `outputs` is unordered, or has an index that is not in interval order."""
    if isinstance(outputs, (Mapping, Set)):
        kind = "mapping" if isinstance(outputs, Mapping) else "set"
        raise TypeError(f"outputs must be a list in interval index order, got a {kind}")
    if not hasattr(outputs, "iloc"):  # only pandas has an index
        return
    index = list(outputs.index.get_level_values(-1))
    is_increasing = all(isinstance(key, Real) for key in index) and index == sorted(set(index))
    if not is_increasing and index not in (result.ranges, format_ranges(result)):
        raise ValueError(
            f"outputs must be in interval order, got a Series with the index {index}; sort its "
            'table by "interval", or pass outputs.tolist() if it is in that order already'
        )


def format_sql_equality(number: Any) -> str:
    """Return the SQL test for equality with `number`.

    No infinity literal is portable, so an infinity is matched as beyond the largest float.
    """
    if number == math.inf:
        return f"> {sys.float_info.max}"
    if number == -math.inf:
        return f"< {-sys.float_info.max}"
    return f"= {format_sql_number(number)}"


def format_sql_upper_bound(cut: Any) -> str:
    return f"<= {sys.float_info.max}" if cut == math.inf else f"< {format_sql_number(cut)}"


def format_sql_number(number: Any) -> str:
    """Return a SQL literal: a float with an exponent (a double), any other as an exact decimal."""
    if hasattr(number, "dtype"):  # a NumPy scalar, whose repr is not a literal
        number = float(str(number)) if number.dtype.kind == "f" else int(number)
    if isinstance(number, float):
        return repr(number) if "e" in repr(number) else f"{number!r}e0"
    numerator, denominator = Fraction(number).as_integer_ratio()
    try:
        return f"{Context(prec=1000, traps=[Inexact]).divide(numerator, denominator):f}"
    except Inexact:
        raise ValueError(
            f"{number} has no finite decimal expansion for SQL; see round_cuts()"
        ) from None
