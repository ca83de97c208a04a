"""ChiMerge (Kerber, 1992): supervised discretization (binning) of a numeric column by chi-square.

    >>> values = [1, 3, 7, 8, 9, 11, 23, 37, 39, 45, 46, 59]
    >>> labels = ["a", "b", "a", "a", "a", "b", "b", "a", "b", "a", "a", "a"]
    >>> result = chimerge(values, labels, alpha=0.1)
    >>> result.cuts
    [11, 45]
    >>> result.intervals[0]
    Interval(low=1, high=9, counts=(4, 1))
    >>> result.chi2
    [Fraction(1089, 400), Fraction(63, 16)]
    >>> result.transform([-5, 11, 100, None])
    [0, 1, 2, 3]

The algorithm:

1. Count.  Create one interval per distinct value, in numeric order, with its row count per
   class.  The classes are the distinct labels, sorted.  Row order never affects the result.
2. Score each pair of adjacent intervals by chi-square: the sum of (A - E)**2 / E over the cells
   with E > 0.  A is an observed count and E = R * C / N is the expected count, where R is the
   total of its interval, C the total of its class in the pair, and N the total of the pair.
3. Merge the pair with the lowest score, and repeat, while there are more than `max_intervals`
   intervals or the lowest score is at most the threshold.  If several pairs tie for the lowest
   score, policy "first" merges the leftmost and rescores.  Policy "all" merges all of them in
   one round, so it can end with fewer than `max_intervals`.
4. Two constraints override step 3.  While any interval has fewer than `min_samples` rows,
   merging continues, and only pairs that contain such an interval are candidates.
   `min_intervals` has the highest precedence: a round that would leave fewer intervals merges
   only its leftmost pairs.
5. The cuts are the lowest value of each interval except the first.  Intervals are left-closed,
   [cut, next_cut), and the outer two are unbounded.  A "midpoint" cut is the exact decimal
   midpoint of the gap, rounded once to a float: 0.15 between 0.1 and 0.2, not (0.1 + 0.2) / 2.

`monotonic` adds a step after step 1, which takes precedence over `min_intervals`: merge adjacent
intervals until the proportion of the second of two classes is strictly increasing ("rising") or
strictly decreasing ("falling").  "auto" is "falling" if that class has the lower mean rank, with
equal values given their average rank, and otherwise "rising".  With fixed `cuts`, rows are
counted between the cuts and nothing is merged.

A value is the decimal that it prints as, so 4.9 is the same value as a float, a float32, a
Decimal or a Fraction.  Infinities are ordinary values.  Missing values (None, NaN, pandas' NA,
and `missing_values`) are counted per class.  They are excluded from merging, from a fractional
`min_samples` and from the degrees of freedom.  A class that occurs only with missing values is
still a class, and "kantardzic" and "smoothed" score its zero counts.  Rows with a missing label
are excluded.

The published variants change step 2.  "kerber" divides by max(E, 1/2).  "kantardzic" replaces an
E of 0 with 1/10, so each class absent from a pair adds 1/5.  "smoothed" adds 1/10000 to each
count.  The float statistics compute E = (R * C) / N and each term (A - E) * (A - E) / E in double
precision, and add sequentially in class order: "float-rows" adds the left interval's terms and
then the right's, and "float-classes" adds the sum of each class's two terms.  "float-weighted" is
the "float-rows" score multiplied by N.

All other scores are exact: two scores tie if and only if they are equal as rational numbers.  In
floating point, equal scores can round differently, so rounding error selects the pair:

    >>> chi_square([0, 1], [2, 0]), chi_square([2, 0], [0, 1])
    (Fraction(3, 1), Fraction(3, 1))
    >>> chi_square([0, 1], [2, 0], "float-rows"), chi_square([2, 0], [0, 1], "float-rows")
    (3.0000000000000004, 3.0)

Each section of this file can be read without the ones after it:

    Textbook    textbook(): steps 1 to 3, unoptimized.  It runs standalone.
    Library     chimerge(), its Result and its options
    Engine      the same result in O(n log n).  The file can be truncated at the marker after it.
    Interfaces  the scikit-learn estimator, the reader, the writer and the command line

Terms specific to this module:

    counts         a tuple of row counts, one per class, in class order
    cut            the inclusive lower bound of an interval; a split point
    float32 alias  the other form of a number across a float32 round trip: 5.099999904632568 is
                   the alias of 5.1, and 5.1 is the alias of 5.099999904632568
"""

from __future__ import annotations

import math
import re
import struct
import sys
import unicodedata
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from functools import cached_property, lru_cache, reduce
from heapq import heappop, heappush
from importlib import import_module
from itertools import accumulate, compress, count, zip_longest
from math import inf
from operator import add, itemgetter, mul, ne
from typing import Any, Literal, NamedTuple, Protocol, TypedDict, TypeVar, Union, cast, get_args

# === Textbook ===


def textbook(
    values: list[float],
    labels: list[str],
    max_intervals: "int | None",
    threshold: "float | None" = None,
    policy: str = "first",
) -> list[tuple[float, float, tuple[int, ...]]]:
    """Discretize `values` with ChiMerge.  This function depends only on Counter and Fraction.

    values         One number per row.
    labels         The class of each row.
    max_intervals  Merge while there are more intervals than this.  None sets no maximum.
    threshold      Also merge while the lowest chi-square is at most this, unless it is None.
    policy         If pairs tie for the lowest chi-square, merge the "first" or "all" of them.

    Return the intervals in increasing order, each as (low, high, counts): its lowest and highest
    value, and its row count per class, with the classes sorted.  The split points are the `low` of
    each interval except the first.
    """

    def compute_score(left: tuple[int, ...], right: tuple[int, ...]) -> Fraction:
        """Return the chi-square of two intervals: 0 if their class distributions are equal."""
        N = sum(left) + sum(right)  # the row count of the pair
        chi2 = Fraction(0)  # exact, so that rounding error cannot decide a tie
        for counts in left, right:
            R = sum(counts)  # the row count of this interval
            for j, A in enumerate(counts):  # A is the observed count of class j in this interval
                C = left[j] + right[j]  # the row count of class j in the pair
                E = Fraction(R * C, N)  # the expected count, if the class distributions were equal
                if E > 0:  # skip a class that neither interval has, to avoid 0/0
                    chi2 += (A - E) ** 2 / E
        return chi2

    # Step 1: start with one interval per distinct value, and count its rows by class.
    row_counts = Counter(zip(values, labels))
    classes = sorted({label for _, label in row_counts})
    distinct_values = sorted({value for value, _ in row_counts})
    intervals = [
        (value, value, tuple(row_counts[value, label] for label in classes))
        for value in distinct_values
    ]

    while len(intervals) > 1:
        # Step 2: score each pair of adjacent intervals.  scores[i] is for intervals i and i + 1.
        scores = [compute_score(left[2], right[2]) for left, right in zip(intervals, intervals[1:])]
        lowest_score = min(scores)

        # Step 3: stop unless a limit requires another merge.  str() makes 4.6 exactly 23/5.
        exceeds_maximum = max_intervals is not None and len(intervals) > max_intervals
        is_within_threshold = threshold is not None and lowest_score <= Fraction(str(threshold))
        if not (exceeds_maximum or is_within_threshold):
            break

        # Otherwise merge the lowest-scoring pair: combine its ranges, and add its counts by class.
        tied_indices = [i for i in range(len(scores)) if scores[i] == lowest_score]
        merge_indices = {"first": tied_indices[:1], "all": tied_indices}[policy]
        for i in reversed(merge_indices):  # right to left, so pending indices stay valid
            (low, _, left), (_, high, right) = intervals[i], intervals[i + 1]
            intervals[i : i + 2] = [(low, high, tuple(a + b for a, b in zip(left, right)))]
    return intervals


# === Library ===

# The public API.  chimerge() returns the same intervals as textbook(), and adds steps 4 and 5,
# missing values and the published variants.

__all__ = [
    "POLICIES",
    "STATISTICS",
    "Interval",
    "Result",
    "Round",
    "chi_square",
    "chimerge",
    "critical_value",
    "textbook",
]
__version__ = "1.6.0"

Number = Union[int, float, Fraction, Decimal]
Counts = tuple[int, ...]

_Policy = Literal["first", "all"]
_CutRule = Literal["lower", "midpoint"]
_MonotonicDirection = Literal["rising", "falling", "auto"]
_StatisticName = Literal[
    "pearson", "kerber", "kantardzic", "smoothed", "float-rows", "float-classes", "float-weighted"
]
_ScoreFunction = Callable[[Counts, Counts], Number]
Statistic = Union[_StatisticName, _ScoreFunction]
_MissingValues = Union[Number, str, Iterable[Union[Number, str]], None]

POLICIES: tuple[_Policy, ...] = get_args(_Policy)
STATISTICS: tuple[_StatisticName, ...] = get_args(_StatisticName)

# Aliases for types that depend on the caller.
_ExternalObject = Any  # possibly a third-party object, such as an array or a frame
_Label = Any  # any sortable, hashable object
_Value = Union[float, Any]  # a number of the type that the caller's column holds


def chimerge(
    values: Iterable[_ExternalObject],
    labels: Iterable[_Label],
    *,
    max_intervals: int | None = None,
    min_intervals: int = 1,
    alpha: float | None = None,
    threshold: Number | None = None,
    min_samples: float | None = None,
    policy: _Policy = "first",
    statistic: Statistic = "pearson",
    cuts: _CutRule | Iterable[Number] = "lower",
    monotonic: _MonotonicDirection | None = None,
    missing_values: _MissingValues = None,
    weights: Iterable[_ExternalObject] | None = None,
    trace: bool = False,
) -> Result:
    """Discretize `values` by their class `labels`, as the module docstring defines.

    max_intervals  Merge while there are more intervals.  Default: 6, without alpha or threshold.
    min_intervals  Never merge below this interval count.  Only `monotonic` overrides it.
    alpha          Set the threshold to critical_value(alpha, classes - 1), or to 0 for one
                   class.  Kerber's ".90 level" is alpha=0.1.
    threshold      Merge while the lowest score is at most this.  4.6 means exactly 23/5.
    min_samples    The minimum row count of an interval.  Below 1, it is a proportion of the rows
                   that have both a value and a label.
    policy         "first" or "all": which of the pairs tied for the lowest score a round merges.
    statistic      "pearson", "kerber", "kantardzic", "smoothed", "float-rows",
                   "float-classes", "float-weighted", or a pure function of the two intervals'
                   counts.  The float statistics exist to reproduce other programs.
    cuts           "lower" cuts at an interval's lowest value, "midpoint" at the middle of the gap.
                   Strictly increasing numbers are fixed cuts, and disable merging.  A list that
                   starts at -inf is taken as bin edges, and its infinite outer edges are dropped.
    monotonic      "rising", "falling" or "auto": the required trend in the proportion of the
                   second of two classes.  Labels are sorted, so "good" follows "bad".
    missing_values Sentinels: numbers to treat as missing, here and in transform().
    weights        Frequency weights: one non-negative integer per row.
    trace          Record every round in the result's `trace`.
    """
    settings = _build_settings(
        max_intervals=max_intervals,
        min_intervals=min_intervals,
        alpha=alpha,
        threshold=threshold,
        min_samples=min_samples,
        policy=policy,
        statistic=statistic,
        cuts=cuts,
        monotonic=monotonic,
        missing_values=missing_values,
    )
    frequencies = _build_frequency_table(
        _convert_to_column(values), _EncodedLabels(labels, weights), _get_sentinels(settings)
    )
    if not frequencies.values:
        raise ValueError("no data: no row has both a value and a label")
    return _fit_column(frequencies, settings, trace=trace)


class Result(NamedTuple):
    """The discretization of one column.  It prints as a table."""

    classes: list[_Label]
    intervals: list[Interval]
    cuts: list[_Value]
    chi2: list[Number]
    missing: Counts
    unlabelled: int
    settings: _Settings
    threshold: Number | None
    trace: list[Round] | None

    def transform(self, values: Iterable[_ExternalObject]) -> list[int]:
        """Return the 0-based interval index of each value; a missing value gets len(cuts) + 1."""
        return _convert_to_list(self._get_indexer().get_indices(_convert_to_column(values)))

    @property
    def ranges(self) -> list[str]:
        """The display name of each interval index, such as ["[-inf, 7)", "[7, inf)", "missing"]."""
        edges = [-inf, *self.cuts, inf]
        return [f"[{low}, {high})" for low, high in zip(edges, edges[1:])] + ["missing"]

    def _get_indexer(self) -> _IntervalIndexer:
        return _get_indexer(self.cuts, _get_sentinels(self.settings), self.intervals)

    def __str__(self) -> str:
        return "\n".join(_format_result_lines(_drop_stale_counts(self)))

    def _repr_html_(self) -> str:
        result = _drop_stale_counts(self)
        return _render_svg({"": result}) + _render_result_html(result)


Result.classes.__doc__ = "The distinct labels, sorted.  Every tuple of counts is in this order."
Result.intervals.__doc__ = "The Interval records, in increasing order."
Result.cuts.__doc__ = "The lower bound of each interval except the first.  Set them with `cuts=`."
Result.chi2.__doc__ = "The score of the pair of intervals at each cut."
Result.missing.__doc__ = "The number of rows with a missing value, per class."
Result.unlabelled.__doc__ = "The number of rows excluded because their label is missing."
Result.settings.__doc__ = "A dict of the validated options, including defaults."
Result.threshold.__doc__ = "The threshold that was passed or derived from alpha, or None."
Result.trace.__doc__ = "The list of Round records if trace=True, and otherwise None."


class Interval(NamedTuple):
    """The observed range and class counts of the rows between two cuts."""

    low: _Value
    high: _Value
    counts: Counts


Interval.low.__doc__ = "The lowest value observed, or None if the interval is empty."
Interval.high.__doc__ = "The highest value observed, or None if the interval is empty."
Interval.counts.__doc__ = "The row count of each class."

_IntervalPair = tuple[Interval, Interval]


class Round(NamedTuple):
    """One round of merging."""

    score: Number
    pairs: list[_IntervalPair]


Round.score.__doc__ = "The lowest score of the round."
Round.pairs.__doc__ = "The pairs of intervals that the round merged, before merging."


# --- Options ---

# This section validates the options, applies the defaults and returns them as _Settings.

_DEFAULT_MAX_INTERVALS = 6  # the interval count of the textbook exercise on iris
_ChoiceT = TypeVar("_ChoiceT", bound=str)


class _Settings(TypedDict):
    """The validated options of chimerge(), except the per-call `weights` and `trace`."""

    max_intervals: int | None
    min_intervals: int
    alpha: Number | None
    threshold: Number | None
    min_samples: Number | None
    policy: _Policy
    statistic: str | _ScoreFunction  # a Result stores "custom" instead of a function
    cuts: _CutRule | list[Number]
    monotonic: _MonotonicDirection | None
    missing_values: list[Number | str] | None  # strings are NA strings for the reader


_DEFAULT_SETTINGS = _Settings(
    max_intervals=None,
    min_intervals=1,
    alpha=None,
    threshold=None,
    min_samples=None,
    policy="first",
    statistic="pearson",
    cuts="lower",
    monotonic=None,
    missing_values=None,
)


class _OptionFormatter(Protocol):
    """Formats an option for an error message, as a Python keyword or a command-line flag."""

    def __call__(self, name: str, value: object = None) -> str: ...


def _format_keyword_option(name: str, value: object = None) -> str:
    return name if value is None else f"{name}={value!r}"


def _build_settings(
    *,
    max_intervals: object = None,
    min_intervals: object = None,
    alpha: object = None,
    threshold: object = None,
    min_samples: object = None,
    policy: object = None,
    statistic: object = None,
    cuts: object = None,
    monotonic: object = None,
    missing_values: object = None,
    format_option: _OptionFormatter = _format_keyword_option,
) -> _Settings:
    """Validate each option that is not None, and apply the defaults to the others."""
    settings = _DEFAULT_SETTINGS.copy()
    if max_intervals is not None:
        settings["max_intervals"] = _validate_integer(
            max_intervals, format_option("max_intervals"), minimum=1
        )
    if min_intervals is not None:
        settings["min_intervals"] = _validate_integer(
            min_intervals, format_option("min_intervals"), minimum=1
        )
    if alpha is not None:
        settings["alpha"] = _validate_alpha(alpha, format_option("alpha"))
    if threshold is not None:
        settings["threshold"] = _validate_non_negative(threshold, format_option("threshold"))
    if min_samples is not None:
        settings["min_samples"] = _validate_min_samples(min_samples, format_option("min_samples"))
    if policy is not None:
        settings["policy"] = _validate_choice(policy, POLICIES, format_option("policy"))
    if statistic is not None:
        settings["statistic"] = _validate_statistic(statistic, format_option("statistic"))
    if cuts is not None:
        settings["cuts"] = _validate_cuts(cuts, format_option("cuts"))
    if monotonic is not None:
        settings["monotonic"] = _validate_choice(
            monotonic, get_args(_MonotonicDirection), format_option("monotonic")
        )
    if missing_values is not None:
        settings["missing_values"] = _validate_missing_values(
            missing_values, format_option("missing_values")
        )

    _check_option_conflicts(settings, format_option)
    has_limit = any(limit is not None for limit in (max_intervals, alpha, threshold))
    if not has_limit and not _has_fixed_cuts(settings):
        settings["max_intervals"] = max(_DEFAULT_MAX_INTERVALS, settings["min_intervals"])
    return settings


def _check_option_conflicts(settings: _Settings, format_option: _OptionFormatter) -> None:
    """Raise ValueError if two options in `settings` are incompatible."""
    if settings["alpha"] is not None and settings["threshold"] is not None:
        raise ValueError(f"pass {format_option('alpha')} or {format_option('threshold')}, not both")
    min_intervals, max_intervals = settings["min_intervals"], settings["max_intervals"]
    if max_intervals is not None and min_intervals > max_intervals:
        raise ValueError(
            f"{format_option('min_intervals', min_intervals)} must not exceed "
            f"{format_option('max_intervals', max_intervals)}"
        )
    if _has_fixed_cuts(settings):
        for name, value in settings.items():
            is_merging_option = name not in ("statistic", "cuts", "missing_values")
            if is_merging_option and value != _DEFAULT_SETTINGS.get(name):
                raise ValueError(
                    f"{format_option(name)} does not apply to fixed cuts, which are not merged"
                )


def _has_fixed_cuts(settings: _Settings) -> bool:
    return isinstance(settings["cuts"], list)


def _get_sentinels(settings: _Settings) -> list[Number]:
    """Return the numeric items of missing_values.  A pickle from version 1.0 lacks that key."""
    return [item for item in settings.get("missing_values") or () if not isinstance(item, str)]


# Each validator returns its option as builtin types.  Error messages use `parameter_name`.


def _validate_non_negative(value: object, parameter_name: str) -> Number:
    number = _convert_to_number(value, parameter_name)
    if number is None or number < 0 or number == inf:
        raise ValueError(f"{parameter_name} must be a finite non-negative number, got {value!r}")
    return number


def _validate_alpha(value: object, parameter_name: str) -> Number:
    number = _validate_non_negative(value, parameter_name)
    if not 0 < number < 1:
        raise ValueError(f"{parameter_name} must be strictly between 0 and 1, got {value!r}")
    return number


def _validate_min_samples(value: object, parameter_name: str) -> Number:
    number = _validate_non_negative(value, parameter_name)
    if number < 1:
        return number
    return _validate_integer(number, f"{parameter_name}, unless it is below 1,")


def _validate_choice(value: object, choices: tuple[_ChoiceT, ...], parameter_name: str) -> _ChoiceT:
    if value not in choices:
        raise ValueError(f"{parameter_name} must be one of {choices}, got {value!r}")
    return choices[choices.index(value)]


def _validate_statistic(value: object, parameter_name: str) -> str | _ScoreFunction:
    if callable(value):
        return cast(_ScoreFunction, value)  # _resolve_statistic() validates its return values
    if value == "custom":  # from the settings of a Result
        raise ValueError(f"{parameter_name} was a function, which was not saved; pass it again")
    return _validate_choice(value, STATISTICS, parameter_name)


def _validate_cuts(value: object, parameter_name: str) -> _CutRule | list[Number]:
    """Return the name of a cut rule, or a list of fixed cuts."""
    if isinstance(value, str):
        rule: _CutRule = _validate_choice(value, get_args(_CutRule), parameter_name)
        return rule
    cuts = [
        _normalize_option_item(item, "each cut")
        for item in _convert_option_to_column(value, parameter_name)
    ]
    if cuts and cuts[0] == -inf:  # bin edges, as in pandas and `bin_edges_`
        cuts = cuts[1:-1] if cuts[-1] == inf else cuts[1:]
    return _validate_increasing_cuts(cuts, parameter_name)


def _validate_increasing_cuts(items: Iterable[object], parameter_name: str) -> list[Number]:
    """Return `items` as a list of standard-library numbers, which must be strictly increasing."""
    cuts: list[Number] = []
    for item in items:
        cut = _convert_to_number(item, "each cut")
        if cut is None:
            raise TypeError(f"each cut must be a number, got {item!r}")
        cuts.append(cut)
    exact_cuts = [_convert_to_exact_value(cut) for cut in cuts]
    if exact_cuts != sorted(set(exact_cuts)):
        raise ValueError(
            f"{parameter_name} must be strictly increasing, got [{_format_list(cuts)}]"
        )
    return cuts


def _validate_missing_values(value: object, parameter_name: str) -> list[Number | str]:
    items = [
        _normalize_option_item(item, f"each item of {parameter_name}")
        for item in _convert_option_to_column(value, parameter_name)
    ]
    for item in items:
        if isinstance(item, str) and _has_numeric_item(item):
            raise ValueError(
                f"{parameter_name} must be a list with one item per sentinel, got {item!r}"
            )
    return items


def _has_numeric_item(text: str) -> bool:
    """Return True if comma-separated `text` contains a number, as "-9,-8" does.

    Such a string is a list of sentinels passed by mistake, and would never match a value.
    """
    return any(not isinstance(_parse_number_or_text(part), str) for part in text.split(","))


def _convert_option_to_column(value: object, parameter_name: str) -> _ColumnData:
    """Return the items of an option that accepts either a scalar or an iterable."""
    if isinstance(value, Mapping):
        raise TypeError(
            f"{parameter_name} must be a list, got a {type(value).__name__}; for per-column "
            "options, call chimerge() on each column, or use one ChiMerge per column in a "
            "ColumnTransformer"
        )
    if isinstance(value, Iterable) and not isinstance(value, (str, bytes)):
        return _convert_to_column(value)
    return [value]


def _normalize_option_item(item: object, parameter_name: str) -> Number | str:
    """Return a cut or sentinel in its simplest type: "5" and Decimal(5) give 5, "-" stays text."""
    number = None if isinstance(item, str) else _convert_to_number(item, parameter_name)
    return _parse_number_or_text(str(item) if number is None else _format_exact_number(number))


# === Engine ===

# The engine computes a Result: _build_frequency_table() runs step 1, and _fit_column() the rest.
#
# No optimization changes a result, and each one documents its simple equivalent.  A figure such as
# 1.3x is the slowdown without that optimization, on a fit of 30,000 distinct values.

_ProgressCallback = Callable[[str], object]  # called periodically with a status message
_FunctionT = TypeVar("_FunctionT", bound=Callable[..., object])


def _cache_results(function: _FunctionT) -> _FunctionT:
    """Wrap `function` in a bounded LRU cache, preserving its signature for type checkers.

    Small counts recur constantly, so the engine memoizes most functions of counts (1.3x).  Large
    counts rarely recur, so the cache is bounded.
    """
    return cast(_FunctionT, lru_cache(maxsize=4096)(function))


def _fit_column(
    frequencies: _FrequencyTable,
    settings: _Settings,
    *,
    trace: bool = False,
    progress: _ProgressCallback | None = None,
    format_option: _OptionFormatter = _format_keyword_option,
) -> Result:
    """Run steps 2 to 5 on a frequency table, and return the Result."""
    if isinstance(settings["cuts"], list):
        intervals = _build_intervals_from_cuts(frequencies, settings["cuts"], fitted_intervals=[])
        return _build_result(frequencies, settings, intervals, rounds=[] if trace else None)
    if settings["monotonic"] and frequencies.values and len(frequencies.classes) != 2:
        raise ValueError(
            f"{format_option('monotonic')} requires 2 classes, got {len(frequencies.classes)}"
        )

    statistic = _resolve_statistic(settings["statistic"])
    threshold = _compute_threshold(settings, frequencies.totals)
    ordering = _build_pair_ordering(statistic, frequencies.totals, threshold)
    min_row_count = _compute_min_row_count(settings, frequencies.totals)
    if min_row_count > 1:
        ordering = _prioritize_undersized_pairs(ordering, min_row_count)
    can_merge_runs = statistic.is_zero_if_proportional and min_row_count <= 1 and not trace
    offsets = _compute_initial_offsets(frequencies, settings, can_merge_runs)
    intervals, rounds = _merge_intervals(frequencies, offsets, ordering, settings, trace, progress)
    return _build_result(frequencies, settings, intervals, threshold, rounds if trace else None)


def _build_result(
    frequencies: _FrequencyTable,
    settings: _Settings,
    intervals: list[Interval],
    threshold: Number | None = None,
    rounds: list[list[_IntervalPair]] | None = None,
) -> Result:
    """Compute the cuts (step 5) and the scores of the final intervals, and return the Result."""
    pairs = list(zip(intervals, intervals[1:]))
    # Copy the settings and their lists, so that editing one Result cannot affect another.
    settings = settings.copy()
    if settings["missing_values"] is not None:
        settings["missing_values"] = settings["missing_values"].copy()
    if isinstance(settings["cuts"], list):
        cuts = settings["cuts"] = settings["cuts"].copy()
    elif settings["cuts"] == "midpoint":
        cuts = [_compute_midpoint(left.high, right.low) for left, right in pairs]
    else:
        cuts = [right.low for _, right in pairs]

    statistic = _resolve_statistic(settings["statistic"])
    trace = None
    if rounds is not None:
        trace = [Round(statistic.score_pair(round_pairs[0]), round_pairs) for round_pairs in rounds]
    settings["statistic"] = statistic.name  # functions are not serializable
    return Result(
        classes=frequencies.classes,
        intervals=intervals,
        cuts=cuts,
        chi2=[statistic.score_pair(pair) for pair in pairs],
        missing=frequencies.missing,
        unlabelled=frequencies.unlabelled,
        settings=settings,
        threshold=threshold,
        trace=trace,
    )


def _compute_threshold(settings: _Settings, totals: Counts) -> Number | None:
    """Return the highest score that triggers a merge, or None.  `totals` are the class totals."""
    if settings["alpha"] is not None:
        # A class with only missing values does not add a degree of freedom.
        df = len(totals) - totals.count(0) - 1
        return critical_value(float(settings["alpha"]), df) if df > 0 else 0.0
    if settings["threshold"] is not None:
        return Fraction(_convert_to_exact_value(settings["threshold"]))
    return None


def _compute_min_row_count(settings: _Settings, totals: Counts) -> int:
    """Return `min_samples` as a row count, for a column with the class totals `totals`."""
    min_samples = Fraction(_convert_to_exact_value(settings["min_samples"] or 0))
    return math.ceil(min_samples * sum(totals) if min_samples < 1 else min_samples)


def _compute_midpoint(low: Number, high: Number) -> Number:
    """Return the midpoint of `low` and `high`, or `high` if no float lies between them."""
    exact_low, exact_high = _convert_to_exact_value(low), _convert_to_exact_value(high)
    try:
        midpoint = (Fraction(exact_low) + Fraction(exact_high)) / 2
        is_integer = isinstance(low, int) and isinstance(high, int) and midpoint.denominator == 1
        cut = int(midpoint) if is_integer else float(midpoint)
    except OverflowError:  # an infinity, or an integer outside the float range
        return high
    return cut if exact_low < _convert_to_exact_value(cut) <= exact_high else high


# --- Merging ---

# This section merges a frequency table into intervals.  _compute_initial_offsets() defines the
# initial intervals, _build_pair_ordering() the order of pairs, and _merge_intervals() is the main
# loop.

_MERGES_PER_PROGRESS_UPDATE = 100  # reporting every merge would slow the loop


def _merge_intervals(
    frequencies: _FrequencyTable,
    offsets: Sequence[int],
    ordering: _PairOrdering,
    settings: _Settings,
    trace: bool,
    progress: _ProgressCallback | None,
) -> tuple[list[Interval], list[list[_IntervalPair]]]:
    """Run steps 2 to 4.  Return the final intervals and, if `trace`, the pairs of each round.

    Equivalent to the loop in textbook(), which rescores every pair in every round and is therefore
    quadratic.  A merge changes only the two adjacent pairs, so this function keeps the others in a
    priority queue, for O(n log n) in total.

    The intervals form a doubly linked list.  An interval is identified by its initial index, and a
    pair by the index of its right interval.

    The priority queue is equivalent to one heap of (sort key, pair).  Ties are common, so it is a
    bucket queue: pairs with equal keys share a bucket, which is a heap that yields the leftmost
    pair first (1.15x).  It uses lazy deletion: a rescored pair leaves a stale entry behind, and
    only the entry in current_bucket[pair] is valid.
    """
    compute_key, threshold_key = _cache_results(ordering.compute_key), ordering.threshold_key
    # An interval that was merged into its left neighbor has the counts ().
    counts = _sum_interval_counts(frequencies, offsets)
    end = len(counts)
    interval_count = len(counts)
    min_intervals = settings["min_intervals"]
    max_intervals = settings["max_intervals"] or interval_count
    is_policy_first = settings["policy"] == "first"
    previous_index = list(range(-1, end))  # the links of the doubly linked list
    next_index = list(range(1, end + 1))
    current_bucket: list[list[int] | None] = [None] * end
    buckets: dict[_SortKey, list[int]] = {}
    key_heap: list[_SortKey] = []  # a heap of the buckets' sort keys
    changed_pairs = list(range(end))
    rounds = []

    def build_interval(i: int) -> Interval:
        return _build_interval(frequencies.values, offsets[i], offsets[next_index[i]], counts[i])

    while interval_count > min_intervals:
        # Score and enqueue the pairs that changed.
        for pair in changed_pairs:
            if 0 < pair < end and counts[pair]:
                key = compute_key(counts[previous_index[pair]], counts[pair])
                bucket = buckets.get(key)
                if bucket:
                    heappush(bucket, pair)
                else:
                    bucket = buckets[key] = [pair]
                    heappush(key_heap, key)
                current_bucket[pair] = bucket

        # Dequeue the pairs with the lowest score, as many as the policy allows.
        remaining_merges = 1 if is_policy_first else interval_count - min_intervals
        selected_pairs: list[int] = []
        while True:
            lowest_key = key_heap[0]
            bucket = buckets[lowest_key]
            while bucket and remaining_merges:
                pair = heappop(bucket)
                if current_bucket[pair] is bucket:
                    current_bucket[pair] = None
                    selected_pairs.append(pair)
                    remaining_merges -= 1
            if not bucket:
                del buckets[heappop(key_heap)]
            if selected_pairs:  # otherwise the bucket held only stale entries
                break
        if interval_count <= max_intervals and threshold_key < lowest_key:
            break
        if trace:
            rounds.append(
                [
                    (build_interval(previous_index[pair]), build_interval(pair))
                    for pair in selected_pairs
                ]
            )
        if progress and interval_count % _MERGES_PER_PROGRESS_UPDATE == 0:
            progress(f"{interval_count:,} intervals remaining")

        # Merge each pair into its left interval.  Left-to-right order collapses a chain of tied
        # pairs into one interval.
        changed_pairs = []
        for pair in selected_pairs:
            left, right = previous_index[pair], next_index[pair]
            counts[left] = tuple(map(add, counts[left], counts[pair]))
            counts[pair] = ()
            next_index[left], previous_index[right] = right, left
            changed_pairs += (left, right)
            interval_count -= 1
    return [build_interval(i) for i in range(end) if counts[i]], rounds


class _SortKey(Protocol):
    """A value that orders and ties exactly as a score does.  Merging needs only this order."""

    def __lt__(self, other: _ExternalObject, /) -> bool: ...


class _PairOrdering(NamedTuple):
    """The sort key function for pairs, and the threshold expressed as a sort key."""

    compute_key: Callable[[Counts, Counts], _SortKey]
    threshold_key: _SortKey  # pairs up to this key merge even within max_intervals


def _build_pair_ordering(
    statistic: _Statistic, totals: Counts, threshold: Number | None
) -> _PairOrdering:
    """Return the ordering of pairs by score.

    Equivalent to comparing Fractions, but integers are much faster to create and compare (3.2x).
    The sort key of an exact score p/q is the integer floor(p/q * 2**shift).  This is lossless: two
    distinct fractions differ by at least 1/(q1*q2), so their keys differ if 2**shift >= q1*q2.  The
    denominator of the pair (totals, totals) is an upper bound for every q.
    """
    compute_ratio = statistic.ratio
    if compute_ratio is None:
        return _PairOrdering(statistic.score, -inf if threshold is None else threshold)
    exact_threshold = Fraction(-1 if threshold is None else threshold)
    _, max_denominator = compute_ratio(totals, totals)
    shift = 2 * max(max_denominator, exact_threshold.denominator).bit_length()

    def compute_key(left: Counts, right: Counts) -> int:
        numerator, denominator = compute_ratio(left, right)
        return (numerator << shift) // denominator

    return _PairOrdering(compute_key, math.floor(exact_threshold * 2**shift))


def _prioritize_undersized_pairs(ordering: _PairOrdering, min_row_count: int) -> _PairOrdering:
    """Return `ordering` modified for step 4.

    A pair that contains an interval with fewer than `min_row_count` rows sorts before all other
    pairs and before the threshold.
    """

    def compute_key(left: Counts, right: Counts) -> tuple[bool, _SortKey]:
        meets_minimum = min(sum(left), sum(right)) >= min_row_count
        return meets_minimum, ordering.compute_key(left, right)  # False sorts before True

    return _PairOrdering(compute_key, (True, ordering.threshold_key))


def _compute_initial_offsets(
    frequencies: _FrequencyTable, settings: _Settings, can_merge_runs: bool
) -> Sequence[int]:
    """Return the offsets of the initial intervals: number i is values[offsets[i]:offsets[i+1]]."""
    if not frequencies.values:
        return [0, 0]
    if settings["monotonic"]:
        return _pool_adjacent_violators(frequencies, settings["monotonic"])
    if can_merge_runs:
        return _merge_proportional_runs(
            frequencies.counts, settings["max_intervals"] or settings["min_intervals"]
        )
    return range(len(frequencies.values) + 1)


def _pool_adjacent_violators(
    frequencies: _FrequencyTable, direction: _MonotonicDirection
) -> list[int]:
    """Return the offsets of intervals in which the second class's proportion is strictly monotonic.

    The result of the pool adjacent violators algorithm is independent of the pooling order.  Later
    merges preserve monotonicity, because the proportion of a merged pair lies between the
    proportions of its two intervals.
    """
    is_rising = _has_increasing_trend(frequencies) if direction == "auto" else direction == "rising"
    blocks: list[tuple[int, int, int]] = []  # (start offset, first class count, second class count)
    for start, (a, b) in enumerate(frequencies.counts):
        while blocks:
            previous_start, previous_a, previous_b = blocks[-1]
            # The cross product has the sign of the change in b / (a + b).
            cross_product = b * previous_a - a * previous_b
            is_monotonic = cross_product > 0 if is_rising else cross_product < 0
            if is_monotonic:
                break
            blocks.pop()
            start, a, b = previous_start, a + previous_a, b + previous_b
        blocks.append((start, a, b))
    return [start for start, _, _ in blocks] + [len(frequencies.counts)]


def _has_increasing_trend(frequencies: _FrequencyTable) -> bool:
    """Return True if the mean rank of the second class is at least that of the first.

    That holds if the Mann-Whitney U of the second class is at least half the number of cross-class
    row pairs.  A tie contributes 1/2, so U is doubled to keep it an integer.
    """
    doubled_u = 0
    first_class_below = 0
    for a, b in frequencies.counts:
        doubled_u += b * (2 * first_class_below + a)
        first_class_below += a
    return doubled_u >= math.prod(frequencies.totals)


def _merge_proportional_runs(counts: list[Counts], reserved_count: int) -> list[int]:
    """Merge each run of values with proportional counts, and return the interval offsets.

    Equivalent to the first rounds of _merge_intervals() without the priority queue (1.5x), for
    statistics that score 0 if and only if two class distributions are equal.  Merging such
    intervals preserves their distribution, so _merge_intervals() would merge all of them first.

    The last `reserved_count` values stay unmerged.  It is the interval count at which merging may
    stop, so this shortcut never skips a stopping point.
    """

    @_cache_results
    def reduce_counts(counts: Counts) -> Counts:
        divisor = math.gcd(*counts)
        return counts if divisor == 1 else tuple([a // divisor for a in counts])

    distributions = list(map(reduce_counts, counts[:-reserved_count]))
    differs_from_previous = map(ne, distributions, [None, *distributions])
    run_offsets = compress(count(), differs_from_previous)
    return [*run_offsets, *range(len(distributions), len(counts) + 1)]


def _build_intervals_from_cuts(
    frequencies: _FrequencyTable, cuts: list[Number], fitted_intervals: Sequence[Interval]
) -> list[Interval]:
    """Return the intervals between fixed `cuts`.

    For the cuts of a saved result, `fitted_intervals` determine which float32 aliases apply.
    """
    values = frequencies.values
    # Index low-precision floats by their decimal value, which is what the bounds will hold.
    if values and _is_low_precision_float(values[0]):
        values = [_convert_to_number(value) for value in values]
    indices = _get_indexer(cuts, [], fitted_intervals).get_list_indices(values)
    # An alias stays below its cut if a higher value does: force the indices to be non-decreasing.
    indices = list(accumulate(reversed(indices), min))
    indices.reverse()
    offsets = [bisect_left(indices, index) for index in range(len(cuts) + 2)]
    interval_counts = _sum_interval_counts(frequencies, offsets)
    return [
        _build_interval(frequencies.values, start, stop, counts)
        for start, stop, counts in zip(offsets, offsets[1:], interval_counts)
    ]


def _sum_interval_counts(frequencies: _FrequencyTable, offsets: Sequence[int]) -> list[Counts]:
    """Return the class counts of each interval that `offsets` delimits."""
    counts = frequencies.counts
    class_getters = [itemgetter(j) for j in range(len(frequencies.classes))]

    def sum_counts(run: list[Counts]) -> Counts:
        return tuple([sum(map(get_count, run)) for get_count in class_getters])

    return [
        counts[start] if stop == start + 1 else sum_counts(counts[start:stop])
        for start, stop in zip(offsets, offsets[1:])
    ]


def _build_interval(values: list[_Value], start: int, stop: int, counts: Counts) -> Interval:
    """Return the Interval for values[start:stop]."""
    if start == stop:
        return Interval(None, None, counts)
    return Interval(_normalize_bound(values[start]), _normalize_bound(values[stop - 1]), counts)


def _normalize_bound(value: _Value) -> Number | None:
    """Return `value` as a builtin number, with -0.0 as 0.0 so that row order cannot affect it."""
    return _convert_to_number(abs(value) if value == 0 else value)


# --- Statistics ---

# This section computes the score of a pair from its counts, and the critical value for `alpha`.


def chi_square(
    left_counts: Iterable[int], right_counts: Iterable[int], statistic: Statistic = "pearson"
) -> Number:
    """Return the score of two adjacent intervals, given their counts per class.

    >>> chi_square([1, 0], [0, 2]), chi_square([1, 0], [0, 2], "kerber")
    (Fraction(3, 1), Fraction(23, 9))
    """
    if isinstance(left_counts, dict) or isinstance(right_counts, dict):
        raise TypeError(_MAPPING_ERROR_MESSAGE)
    left = tuple(_validate_integer(a, "each count") for a in left_counts)
    right = tuple(_validate_integer(b, "each count") for b in right_counts)
    if len(left) != len(right) or not any(left) or not any(right):
        raise ValueError(
            f"left_counts and right_counts must have equal lengths and nonzero totals, got {left} "
            f"and {right}"
        )
    return _resolve_statistic(_validate_statistic(statistic, "statistic")).score(left, right)


_IntegerRatio = tuple[int, int]  # (numerator, denominator)
_RatioFunction = Callable[[Counts, Counts], _IntegerRatio]


class _Statistic(NamedTuple):
    """A scoring function, and the properties of it that the engine's optimizations rely on."""

    name: str
    score: _ScoreFunction
    ratio: _RatioFunction | None = None  # the score as an integer ratio, for an exact statistic
    is_zero_if_proportional: bool = False  # the score is 0 for proportional counts, else positive

    def score_pair(self, pair: _IntervalPair) -> Number:
        """Return the score of `pair`, or 0 if either interval is empty, as fixed cuts allow."""
        left, right = pair
        if any(left.counts) and any(right.counts):
            return self.score(left.counts, right.counts)
        return Fraction(0)


def _resolve_statistic(statistic: str | _ScoreFunction) -> _Statistic:
    """Return the built-in statistic of this name, or wrap a user-supplied scoring function."""
    if isinstance(statistic, str):
        return _STATISTICS_BY_NAME[statistic]

    def compute_score(left: Counts, right: Counts) -> Number:
        score = _convert_to_number(statistic(left, right), "the return value of statistic")
        if score is None or score == -inf:
            raise ValueError(
                f"statistic must return a number other than NaN or -inf, got {score} for {left} "
                f"and {right}"
            )
        return score

    return _Statistic("custom", compute_score)


def _build_exact_statistic(
    name: str, ratio: _RatioFunction, is_zero_if_proportional: bool
) -> _Statistic:
    def compute_score(left: Counts, right: Counts) -> Fraction:
        return Fraction(*ratio(left, right))

    return _Statistic(name, compute_score, ratio, is_zero_if_proportional)


# In the formulas, a and b are the counts of one class in the left and right interval, and
# c = a + b.  The intervals' totals are r1 and r2, and n = r1 + r2.
#
# An exact statistic returns (numerator, denominator), because Fraction is too slow for the inner
# loop.  _build_pair_ordering() requires that the denominator never decreases as counts increase.


def _compute_pearson_ratio(left: Sequence[int], right: Sequence[int]) -> _IntegerRatio:
    """Return Pearson's chi-square as (numerator, denominator).

    Both cells of a class have |A - E| = |d| / n, where d = a*r2 - b*r1, and their values of 1/E sum
    to n*n / (c*r1*r2).  So chi-square is the sum of d*d / c, divided by r1*r2.
    """
    r1, r2 = sum(left), sum(right)
    numerator, denominator = 0, 1
    for a, b in zip(left, right):
        if a or b:
            c, d = a + b, a * r2 - b * r1
            numerator, denominator = numerator * c + d * d * denominator, denominator * c
    return numerator, denominator * r1 * r2


def _compute_kerber_ratio(left: Counts, right: Counts) -> _IntegerRatio:
    """Return Kerber's score as (numerator, denominator).

    It divides by max(E, 1/2), so the term of a cell is 2*d*d / (n * max(2*r*c, n)).
    """
    r1, r2 = sum(left), sum(right)
    n = r1 + r2
    numerator, denominator = 0, 1
    for a, b in zip(left, right):
        if a or b:
            c, d = a + b, a * r2 - b * r1
            e1, e2 = max(2 * r1 * c, n), max(2 * r2 * c, n)
            numerator = numerator * e1 * e2 + d * d * (e1 + e2) * denominator
            denominator = denominator * e1 * e2
    return 2 * numerator, n * denominator


def _compute_kantardzic_ratio(left: Counts, right: Counts) -> _IntegerRatio:
    """Return Kantardzic's score as (numerator, denominator).

    It replaces an E of 0 with 1/10, so each class absent from the pair adds 1/5.
    """
    numerator, denominator = _compute_pearson_ratio(left, right)
    absent_class_count = list(map(add, left, right)).count(0)
    return 5 * numerator + absent_class_count * denominator, 5 * denominator


def _compute_smoothed_ratio(left: Counts, right: Counts) -> _IntegerRatio:
    """Return the score of R's chiM, which adds 1/10000 to each count, as (numerator, denominator).

    Chi-square scales linearly with the counts, so they are multiplied by 10000 to stay integers.
    """
    numerator, denominator = _compute_pearson_ratio(
        [10000 * a + 1 for a in left], [10000 * b + 1 for b in right]
    )
    return numerator, 10000 * denominator


# The float statistics reproduce other programs bit for bit, so the order of operations must not
# change.  They use reduce(), because sum() uses compensated summation from Python 3.12 on.


def _compute_float_terms(left: Counts, right: Counts) -> tuple[list[float], list[float]]:
    """Return the terms (A - E)**2 / E of the left interval and of the right interval."""
    r1, r2 = sum(left), sum(right)
    n = r1 + r2
    left_terms, right_terms = [], []
    for a, b in zip(left, right):
        if a or b:
            e1, e2 = r1 * (a + b) / n, r2 * (a + b) / n
            left_terms.append((a - e1) * (a - e1) / e1)
            right_terms.append((b - e2) * (b - e2) / e2)
    return left_terms, right_terms


def _compute_float_score_by_row(left: Counts, right: Counts) -> float:
    left_terms, right_terms = _compute_float_terms(left, right)
    total: float = reduce(add, left_terms + right_terms)
    return total


def _compute_float_score_by_class(left: Counts, right: Counts) -> float:
    left_terms, right_terms = _compute_float_terms(left, right)
    total: float = reduce(add, map(add, left_terms, right_terms))
    return total


def _compute_weighted_float_score(left: Counts, right: Counts) -> float:
    return _compute_float_score_by_row(left, right) * (sum(left) + sum(right))


_STATISTICS_BY_NAME = {
    statistic.name: statistic
    for statistic in [
        _build_exact_statistic("pearson", _compute_pearson_ratio, is_zero_if_proportional=True),
        _build_exact_statistic("kerber", _compute_kerber_ratio, is_zero_if_proportional=True),
        _build_exact_statistic(
            "kantardzic", _compute_kantardzic_ratio, is_zero_if_proportional=False
        ),
        _build_exact_statistic("smoothed", _compute_smoothed_ratio, is_zero_if_proportional=False),
        _Statistic("float-rows", _compute_float_score_by_row),
        _Statistic("float-classes", _compute_float_score_by_class),
        _Statistic("float-weighted", _compute_weighted_float_score),
    ]
}

_MAX_DF = 100_000  # the search time is linear in df; a fit needs at most 999


def critical_value(alpha: float, df: int) -> float:
    """Return the chi-square value with upper-tail probability `alpha` at `df` degrees of freedom.

    >>> round(critical_value(0.1, 2), 6)
    4.60517
    """
    df = _validate_integer(df, "df", minimum=1)
    alpha = float(_validate_alpha(alpha, "alpha"))
    if df > _MAX_DF:
        raise ValueError(f"df must be at most {_MAX_DF:,}, got {df:,}")
    low, high = 0.0, float(df)
    while _compute_chi2_survival(high, df) > alpha:
        low, high = high, 2 * high
    while True:  # bisect until the bounds are adjacent floats
        middle = (low + high) / 2
        if not low < middle < high:
            return high
        if _compute_chi2_survival(middle, df) > alpha:
            low = middle
        else:
            high = middle


def _compute_chi2_survival(x: float, df: int) -> float:
    """Return P(chi-square > x) for `df` degrees of freedom, a finite series for an integer df."""
    half = x / 2
    powers = [df / 2 - i for i in range(1, df // 2 + 1)]
    terms = [math.exp(p * math.log(half) - half - math.lgamma(p + 1)) for p in powers]
    return math.fsum(terms) + (math.erfc(math.sqrt(half)) if df % 2 else 0)


# --- Counting ---

# This section converts rows to a frequency table: the sorted distinct values with their class
# counts.

_MAX_CLASSES = 1000
_MAX_FLOAT_CLASSES = 20  # more distinct floats indicate a continuous target
_CARDINALITY_SAMPLE_SIZE = 1000  # rows sampled to estimate a column's cardinality


class _FrequencyTable(NamedTuple):
    """The result of step 1: the distinct values of a column, with their class counts."""

    classes: list[_Label]
    values: list[_Value]  # distinct and increasing
    counts: list[Counts]  # parallel to `values`
    totals: Counts
    missing: Counts
    unlabelled: int


def _build_frequency_table(
    values: _ColumnData, labels: _EncodedLabels, sentinels: list[Number]
) -> _FrequencyTable:
    """Run step 1: count the rows of each class for each distinct value."""
    labels.check_length(len(values))
    if isinstance(values, list) or labels.weights is not None:
        distinct_values, packed_counts = _count_list_values(
            _convert_to_list(values), labels.packed_counts
        )
    else:
        distinct_values, packed_counts = _count_array_values(values, labels.class_row_indices)
    if not labels.packer:
        requirement = "both a label and a weight above zero" if labels.weights else "a label"
        raise ValueError(f"no data: no row has {requirement}")

    # Drop missing values, and values with only unlabelled rows, whose packed count is 0.
    missing_mask = _compute_missing_mask(distinct_values, sentinels)
    masked_counts = [
        0 if is_missing else packed_count
        for packed_count, is_missing in zip(packed_counts, missing_mask)
    ]
    kept_values = list(compress(_convert_to_list(distinct_values), masked_counts))
    kept_counts = list(filter(None, masked_counts))
    if isinstance(distinct_values, list):  # an array from numpy.unique() is already sorted
        kept_values, kept_counts = _sort_distinct_values(kept_values, kept_counts)

    unpack_counts = labels.packer.build_unpacker()
    labelled_total, kept_total = sum(packed_counts), sum(kept_counts)
    return _FrequencyTable(
        classes=labels.packer.get_classes(),
        values=kept_values,
        counts=list(map(unpack_counts, kept_counts)),
        totals=unpack_counts(kept_total),
        missing=unpack_counts(labelled_total - kept_total),
        unlabelled=labels.total_weight - sum(unpack_counts(labelled_total)),
    )


class _EncodedLabels:
    """The labels and weights of the rows, encoded once and reused for every column."""

    def __init__(self, labels: _ExternalObject, weights: _ExternalObject | None) -> None:
        # Keep a pandas column unconverted, because its factorize() is faster.
        self.labels: _ExternalObject = (
            labels if _has_type_attribute(labels, "factorize") else _convert_to_column(labels)
        )
        self.weights = None if weights is None else _validate_weights(weights)
        self.total_weight = len(self.labels) if self.weights is None else sum(self.weights)
        self.packer = _CountPacker(self.total_weight)

    def check_length(self, value_count: int) -> None:
        for name, items in ("labels", self.labels), ("weights", self.weights):
            if items is not None and len(items) != value_count:
                raise ValueError(
                    f"{name} must have one item per value, got {value_count} values and "
                    f"{len(items)} {name}"
                )

    @cached_property
    def packed_counts(self) -> list[int]:
        """The packed count that each row contributes to its value."""
        labels = _convert_to_list(_convert_to_column(self.labels))
        if self.weights and 0 in self.weights:  # a zero-weight row must not introduce its class
            labels = [label if weight else None for label, weight in zip(labels, self.weights)]
        try:
            packed_counts = list(map(self.packer.__getitem__, labels))
        except TypeError:  # a label is unhashable
            packed_counts = list(map(self.packer.__getitem__, _convert_to_hashable(labels)))
        return list(map(mul, packed_counts, self.weights)) if self.weights else packed_counts

    @cached_property
    def class_row_indices(self) -> list[tuple[int, _ExternalObject]]:
        """For each class, the packed count of one row and an array of the class's row indices."""
        numpy, packer = import_module("numpy"), self.packer
        if _has_type_attribute(self.labels, "factorize"):
            keys, distinct_labels = self.labels.factorize()
            labels = _convert_to_list(_convert_to_column(distinct_labels))
            unit_by_key = {key: packer[label] for key, label in enumerate(labels)}
        elif isinstance(self.labels, list):
            # A packed count can overflow int64, but its bit length also identifies the class.
            keys = numpy.fromiter(map(int.bit_length, self.packed_counts), int)
            unit_by_key = {
                packed_count.bit_length(): packed_count for packed_count in packer.values()
            }
        else:
            keys = self.labels
            # numpy.unique() is ten times slower without return_counts.
            distinct_labels, _ = numpy.unique(keys, return_counts=True)
            unit_by_key = {label: packer[label] for label in _convert_to_list(distinct_labels)}
        return [
            (packed_count, numpy.flatnonzero(keys == key))
            for key, packed_count in unit_by_key.items()
        ]


def _validate_weights(weights: _ExternalObject) -> list[int]:
    parameter_name = "each weight (scale and round fractional weights)"
    return [
        weight if type(weight) is int and weight >= 0 else _validate_integer(weight, parameter_name)
        for weight in _convert_to_list(_convert_to_column(weights))
    ]


def _convert_to_hashable(items: list[_ExternalObject]) -> list[_ExternalObject]:
    """Return `items` with NumPy's unhashable masked constant replaced by None.

    Raise TypeError for any other unhashable item.
    """
    keys = [None if type(item).__name__ == "MaskedConstant" else item for item in items]
    for key in keys:
        if key.__hash__ is None:
            raise TypeError(f"each item of an argument must be a string or number, got {key!r}")
    return keys


class _CountPacker(dict[_Label, int]):
    """Maps each label to the packed count of one row of its class.

    Bit packing stores all class counts of a value in one integer, so adding integers adds the
    counts.  By analogy, with three decimal digits per class, a is 1, b is 1000, and a total of 7002
    means 2 rows of a and 7 of b.  Equivalent to a list of counts per value, with far fewer
    allocations (1.6x).
    """

    def __init__(self, row_count: int) -> None:
        self.bits_per_count = row_count.bit_length()  # no class count can exceed the total

    def __missing__(self, label: _Label) -> int:
        """Assign the next free bit field to a new label.  A missing label contributes 0."""
        if _is_missing(label):
            return 0
        if len(self) >= _MAX_FLOAT_CLASSES and "float" in type(label).__name__:
            raise ValueError(
                f"labels appear continuous, with more than {_MAX_FLOAT_CLASSES} distinct floats; "
                "pass classes as integers or text"
            )
        if len(self) == _MAX_CLASSES:
            raise ValueError(
                f"labels have more than {_MAX_CLASSES:,} classes; check whether {label!r} is a "
                "measurement or an ID"
            )
        packed_count = 1 << (self.bits_per_count * len(self))
        self[label] = packed_count
        return packed_count

    def get_classes(self) -> list[_Label]:
        try:
            return sorted(self)
        except TypeError:
            example_by_type = {type(label): repr(label) for label in self}
            examples = " and ".join(example_by_type.values())
            raise TypeError(f"labels must be sortable, got {examples}") from None

    def build_unpacker(self) -> Callable[[int], Counts]:
        """Return a function that converts a packed count to a tuple of counts in class order."""
        shifts = [self[label].bit_length() - 1 for label in self.get_classes()]
        mask = (1 << self.bits_per_count) - 1

        @_cache_results
        def unpack_counts(packed: int) -> Counts:
            return tuple([(packed >> shift) & mask for shift in shifts])

        return unpack_counts


def _count_list_values(
    values: list[_ExternalObject], packed_counts: list[int]
) -> tuple[_ColumnData, list[int]]:
    """Return the distinct values, and the summed packed count of each."""
    # Before Python 3.10 all NaNs hash equally, which makes a dict of them quadratic.
    if sys.version_info < (3, 10):
        values = [None if _is_float(value) and value != value else value for value in values]
    try:
        totals = _sum_by_value(values, packed_counts)
    except TypeError:  # a value is unhashable
        totals = _sum_by_value(_convert_to_hashable(values), packed_counts)
    return list(totals), list(totals.values())


def _is_float(value: _ExternalObject) -> bool:
    return isinstance(value, float) or _is_low_precision_float(value)


def _sum_by_value(
    values: list[_ExternalObject], packed_counts: list[int]
) -> dict[_ExternalObject, int]:
    """Return the sum of `packed_counts` for each distinct value."""
    if len(set(values[:_CARDINALITY_SAMPLE_SIZE])) < _CARDINALITY_SAMPLE_SIZE / 2:
        # Equivalent to the loop below, with one dict lookup per row instead of two.  It allocates a
        # list per value, so it is faster only at low cardinality.
        groups = defaultdict(list)
        for value, packed_count in zip(values, packed_counts):
            groups[value].append(packed_count)
        return dict(zip(groups, map(sum, groups.values())))
    totals: dict[_ExternalObject, int] = {}
    for value, packed_count in zip(values, packed_counts):
        totals[value] = totals.get(value, 0) + packed_count
    return totals


def _count_array_values(
    array: _ExternalObject, class_row_indices: list[tuple[int, _ExternalObject]]
) -> tuple[_ColumnData, list[int]]:
    """Return the same counts as _count_list_values(), using NumPy to count within each class."""
    numpy = import_module("numpy")
    class_counts = [
        numpy.unique(array[row_indices], return_counts=True) for _, row_indices in class_row_indices
    ]
    distinct_values = numpy.unique(
        numpy.concatenate([array[:0], *(class_values for class_values, _ in class_counts)])
    )
    packed = numpy.zeros(len(distinct_values), object)  # Python integers, which cannot overflow
    for (packed_count, _), (class_values, row_counts) in zip(class_row_indices, class_counts):
        packed[distinct_values.searchsorted(class_values)] += (
            row_counts.astype(object) * packed_count
        )
    return distinct_values, packed.tolist()


def _sort_distinct_values(
    values: list[_ExternalObject], packed_counts: list[int]
) -> tuple[list[_Value], list[int]]:
    """Sort `values` with their packed counts, combining values that are the same decimal."""
    types = set(map(type, values))
    # Mixed types can hold one value twice, such as 4.9 and Decimal("4.9").
    if len(types) > 1 and not _are_float_comparable(values):
        numbers: list[_Value] = [_convert_to_number(value) for value in values]
        totals = _sum_by_value(
            [_convert_to_exact_value(number) for number in numbers], packed_counts
        )
        exact_values = sorted(totals)
        sorted_counts = [totals[value] for value in exact_values]
        return list(map(_normalize_number, exact_values)), sorted_counts
    order = sorted(range(len(values)), key=values.__getitem__)
    return [values[i] for i in order], [packed_counts[i] for i in order]


# --- Interval lookup ---

# This section maps each value to its interval index (step 5).
#
# Libraries upcast float32 freely: list(series) turns 5.1 into 5.099999904632568, which is below a
# cut at 5.1, and the type no longer shows its origin.  So a value equal to a cut's float32 alias
# gets the cut's interval, unless the interval below was fitted on values that reach the alias.
# Every other value below the cut gets the lower interval, however close it is.  A sentinel has an
# alias too.

# For an array of at least this many rows, one comparison pass per cut is faster than binary search,
# unless there are too many breakpoints (cuts, aliases and sentinels).
_LINEAR_SCAN_MIN_ROWS = 1500
_LINEAR_SCAN_MAX_BREAKPOINTS = 100


def _get_indexer(
    cuts: list[_Value], sentinels: list[_Value], fitted_intervals: Sequence[Interval]
) -> _IntervalIndexer:
    """Return a cached _IntervalIndexer.  Building one costs more than indexing 100 values."""
    fitted_maxima = [interval.high for interval in fitted_intervals]
    # 2**60 and 2.0**60 compare equal, but are different decimals.
    types = tuple(map(type, [*cuts, *sentinels]))
    return _build_cached_indexer(tuple(cuts), tuple(sentinels), tuple(fitted_maxima), types)


@_cache_results
def _build_cached_indexer(
    cuts: tuple[_Value, ...],
    sentinels: tuple[_Value, ...],
    fitted_maxima: tuple[_Value, ...],
    types: tuple[type, ...],
) -> _IntervalIndexer:
    """Build an _IntervalIndexer.  `types` is unused, except as part of the cache key."""
    return _IntervalIndexer(cuts, sentinels, fitted_maxima)


def _compute_missing_mask(column: _ColumnData, sentinels: list[_Value]) -> list[int]:
    """Return 1 for each value that is missing or a sentinel, and 0 for every other value."""
    # Without cuts, the interval index is 1 for a missing value and 0 otherwise.
    return _convert_to_list(_get_indexer([], sentinels, []).get_indices(column))


class _IntervalIndexer:
    """Maps values to interval indices.

    get_index() defines the mapping.  The list and array methods are faster equivalents.
    """

    def __init__(
        self, cuts: Sequence[_Value], sentinels: Sequence[_Value], fitted_maxima: Sequence[_Value]
    ) -> None:
        # A Result's cuts may have been edited, or replaced with another container.
        self.cuts = cuts = _validate_increasing_cuts(cuts, "cuts")
        self.sentinels = sentinels
        self.fitted_maxima = fitted_maxima
        self.missing = len(cuts) + 1
        self.exact_cuts = list(map(_convert_to_exact_value, cuts))
        self.is_float_comparable = _are_float_comparable([*cuts, *sentinels])
        self.array_indexers: dict[_ExternalObject, _ArrayIndexer] = {}  # keyed by dtype

        # The values whose index differs from the bisection result: aliases and sentinels.
        self.overrides: dict[_Value, int] = {}
        limit = _FLOAT32_EXACT_INTEGER_LIMIT
        for i, cut in enumerate(cuts):
            # For a larger cut, the alias could be another integer that the data really contains.
            alias = _compute_float32_alias(cut) if -limit < cut < limit else None
            if alias is not None and self.is_in_gap(alias, i):
                self.overrides[alias] = i + 1
        for sentinel in sentinels:
            self.overrides[sentinel] = self.missing
            alias = _compute_float32_alias(sentinel)
            if alias is not None:
                self.overrides[alias] = self.missing

    @cached_property
    def exact_overrides(self) -> dict[Number, int]:
        """The overrides by decimal value, which builtin floats and arrays rarely need."""
        return {_convert_to_exact_value(v): n for v, n in self.overrides.items()}

    def is_in_gap(self, value: _Value, cut_index: int) -> bool:
        """Return True if `value` is below a cut but above the previous cut and fitted values."""
        value, cut = _convert_to_exact_value(value), self.exact_cuts[cut_index]
        if cut_index > 0 and value <= self.exact_cuts[cut_index - 1]:
            return False
        fitted_maximum = (
            self.fitted_maxima[cut_index] if cut_index < len(self.fitted_maxima) else None
        )
        if fitted_maximum is not None and value <= _convert_to_exact_value(fitted_maximum) < cut:
            return False
        return bool(value < cut)

    def get_indices(self, column: _ColumnData) -> _ColumnData:
        """Return the interval index of each value, as a list or, where faster, an array."""
        if isinstance(column, list):
            return self.get_list_indices(column)
        if column.dtype.kind == "f":
            return self.get_array_indices(column)
        if self.is_float_comparable:  # converting an integer to a float cannot move it past a cut
            return self.get_array_indices(column.astype(float))
        return self.get_list_indices(column.tolist())

    def get_index(self, value: _ExternalObject) -> int:
        """Return the interval index of one value of any numeric type."""
        number = _convert_to_number(value)
        if number is None or self.is_rounded_sentinel(value):
            return self.missing
        exact_value = _convert_to_exact_value(number)
        if exact_value in self.exact_overrides:
            return self.exact_overrides[exact_value]
        index = bisect_right(self.exact_cuts, exact_value)
        # Aliases cover only float32, but a saved cut can also be an upcast float16: 5.80078125.
        if _is_low_precision_float(value) and index < len(self.cuts):
            equals_next_cut = _convert_to_exact_value(float(value)) == self.exact_cuts[index]
            if equals_next_cut and self.is_in_gap(number, index):
                return index + 1
        return index

    def is_rounded_sentinel(self, value: _ExternalObject) -> bool:
        """Return True if `value` is a float32 or float16 to which a sentinel rounds.

        As with NumPy's ==, 1e8 in float32 matches the sentinel 99999999.  Overflow to infinity and
        underflow to 0 are not matches.
        """
        if not self.sentinels or not _is_low_precision_float(value) or value in (0, inf, -inf):
            return False
        with import_module("numpy").errstate(all="ignore"):
            return any(type(value)(_convert_to_float(s)) == value for s in self.sentinels)

    def get_list_indices(self, values: list[_ExternalObject]) -> list[int]:
        """Return get_index() of each value, skipping the conversion of builtin ints and floats."""
        if not self.is_float_comparable:
            return [self.get_index(value) for value in values]
        breakpoints, indices = self.lookup_table
        builtin_types = (float, int)
        return [
            indices[bisect_right(breakpoints, value)]
            if type(value) in builtin_types and value == value
            else self.get_index(value)
            for value in values
        ]

    @cached_property
    def lookup_table(self) -> tuple[list[_Value], list[int]]:
        """The sorted breakpoints, and the interval index before the first and from each one on.

        An override spans from its value to the next float.  Bisecting a few extra breakpoints is
        faster than a dict lookup per value (1.3x on a list of floats).
        """
        override_ends = [math.nextafter(value, inf) for value in self.overrides]
        breakpoints = sorted({*self.cuts, *self.overrides, *override_ends})
        indices = [
            self.overrides.get(point, bisect_right(self.cuts, point)) for point in breakpoints
        ]
        return breakpoints, [0, *indices]

    def get_array_indices(self, array: _ExternalObject) -> _ExternalObject:
        """Return get_index() of each element of a float array, using vectorized comparisons."""
        if array.dtype not in self.array_indexers:
            self.array_indexers[array.dtype] = _ArrayIndexer(self, array.dtype)
        array_indexer = self.array_indexers[array.dtype]
        is_short = len(array) < _LINEAR_SCAN_MIN_ROWS
        if is_short or len(array_indexer.breakpoints) > _LINEAR_SCAN_MAX_BREAKPOINTS:
            return array_indexer.search_breakpoints(array)
        return array_indexer.scan_cuts(array)


class _ArrayIndexer:
    """The mapping of an _IntervalIndexer, specialized for one floating-point dtype.

    Each cut and override is rounded to the dtype to give a breakpoint.  Rounding is monotonic, so
    only a value equal to a breakpoint is ambiguous; its index comes from get_index().
    """

    def __init__(self, indexer: _IntervalIndexer, dtype: _ExternalObject) -> None:
        numpy = import_module("numpy")
        with numpy.errstate(all="ignore"):  # a cut may overflow or underflow in this dtype
            self.cuts = numpy.array(list(map(_convert_to_float, indexer.cuts)), dtype)
            overrides = numpy.array(list(map(_convert_to_float, indexer.overrides)), dtype)
        breakpoints = numpy.union1d(self.cuts, overrides)
        self.missing = indexer.missing
        self.overrides = []
        # Regions: below the first breakpoint, at it, above it, at the second, and so on.
        index_by_region = [0]
        for point, index_above in zip(breakpoints, self.cuts.searchsorted(breakpoints, "right")):
            index_at = indexer.get_index(point)
            index_by_region += [index_at, index_above]
            if index_at != index_above:
                self.overrides.append((point, index_at))
        # NumPy sorts NaN last.
        self.breakpoints = numpy.append(breakpoints, numpy.array([math.nan], dtype))
        self.index_by_region = numpy.array([*index_by_region, self.missing])

    def search_breakpoints(self, array: _ExternalObject) -> _ExternalObject:
        """Return the interval indices by binary search, for short arrays or many breakpoints."""
        left_positions = self.breakpoints.searchsorted(array, "left")
        right_positions = self.breakpoints.searchsorted(array, "right")
        return self.index_by_region[left_positions + right_positions]

    def scan_cuts(self, array: _ExternalObject) -> _ExternalObject:
        """Return the interval indices by one comparison pass per cut, for long arrays."""
        numpy = import_module("numpy")
        array = numpy.ascontiguousarray(array)
        indices = numpy.zeros(len(array), numpy.min_scalar_type(self.missing))
        for cut in self.cuts:
            indices += array >= cut
        for point, index in self.overrides:
            indices[array == point] = index
        indices[numpy.isnan(array)] = self.missing
        return indices


def _convert_to_float(number: _Value) -> float:
    """Return `number` as a float, or as an infinity if it overflows."""
    try:
        return float(number)
    except OverflowError:
        return inf if number > 0 else -inf


# --- Numbers ---

# A value is the decimal that it prints as.  Cuts coincide with values, so under any other
# definition the numeric type would determine the interval.

_FLOAT64_EXACT_INTEGER_LIMIT = 2**53  # above this, distinct integers can round to one float
_FLOAT32_EXACT_INTEGER_LIMIT = 2**24  # the same limit for float32
_FLOAT32_OVERFLOW_LIMIT = 2.0**128 - 2.0**103  # the smallest number that rounds to infinity
_FLOAT32_STRUCT = struct.Struct("<f")
_LONGDOUBLE_ERROR_MESSAGE = "longdouble is not supported: convert it with astype(float)"


def _convert_to_number(value: _ExternalObject, parameter_name: str = "each value") -> Number | None:
    """Return `value` as a standard-library number with the same decimal, or None if missing."""
    if type(value) is int or (type(value) is float and value == value):
        return value
    if _is_missing(value):
        return None
    if _is_numpy_number(value):
        value = _convert_numpy_scalar(value)
    if isinstance(value, int):
        return int(value)  # converts a bool to 0 or 1
    if isinstance(value, (float, Fraction, Decimal)):
        return value
    raise TypeError(f"{parameter_name} must be a number, got {value!r}")


def _is_missing(item: _ExternalObject) -> bool:
    """Return True for None, pandas' NA, NumPy's masked constant and NaN."""
    if item is None or type(item).__name__ in ("NAType", "MaskedConstant"):
        return True
    return bool(item != item)


def _is_numpy_number(item: _ExternalObject) -> bool:
    return hasattr(item, "itemsize") and item.dtype.kind in "biuf"  # excludes datetime64


def _convert_numpy_scalar(value: _ExternalObject) -> _Value:
    """Return a NumPy scalar as a builtin number.  str() would depend on NumPy's print options."""
    if value.dtype.kind != "f" or value.itemsize == 8:
        return value.item()
    if value.itemsize == 4:
        return _find_shortest_float32_value(value.item())
    if value.itemsize == 2:
        return float(import_module("numpy").format_float_scientific(value))
    raise TypeError(_LONGDOUBLE_ERROR_MESSAGE)


def _is_low_precision_float(item: _ExternalObject) -> bool:
    """Return True for NumPy's float32 and float16, in which 4.9 upcasts to another decimal."""
    return hasattr(item, "dtype") and item.dtype.kind == "f" and item.itemsize < 8


def _compute_float32_alias(number: Number) -> float | None:
    """Return the float32 alias of `number`, or None if it has none.

    >>> [_compute_float32_alias(x) for x in (5.1, 5.099999904632568, 5.5, 5.123456789)]
    [5.099999904632568, 5.1, None, None]
    """
    number = _normalize_number(Fraction(number) if isinstance(number, int) else number)
    if not isinstance(number, float) or abs(number) >= _FLOAT32_OVERFLOW_LIMIT:
        return None
    upcast = _round_to_float32(number)
    shortest = _find_shortest_float32_value(upcast)
    if shortest == upcast:
        return None
    if number == shortest:
        return upcast
    return shortest if number == upcast else None


def _round_to_float32(number: float) -> float:
    """Round `number` to the nearest float32, and return it upcast to a float."""
    return float(_FLOAT32_STRUCT.unpack(_FLOAT32_STRUCT.pack(number))[0])


def _find_shortest_float32_value(upcast: float) -> float:
    """Return the shortest decimal that rounds to the float32 `upcast`; 9 digits always suffice."""
    for digits in 6, 7, 8:  # the g format strips zeros, so 6 also covers shorter decimals
        shortest = float(f"{upcast:.{digits}g}")
        if abs(shortest) < _FLOAT32_OVERFLOW_LIMIT and _round_to_float32(shortest) == upcast:
            return shortest
    return float(f"{upcast:.9g}")


def _validate_integer(value: object, parameter_name: str, minimum: int = 0) -> int:
    """Return `value` as an int.  Raise ValueError unless it is an integer >= `minimum`."""
    number = _convert_to_number(value, parameter_name)
    if number is None or number < minimum or number == inf or number != int(number):
        raise ValueError(f"{parameter_name} must be an integer >= {minimum}, got {value!r}")
    return int(number)


def _convert_to_exact_value(number: Number) -> Number:
    """Return the exact decimal that `number` prints as: 4.6 is 23/5, not the nearest float."""
    return Decimal(float.__repr__(number)) if isinstance(number, float) else number


def _normalize_number(number: Number) -> Number:
    """Return a Decimal or Fraction as a float if a float prints as the same decimal."""
    with suppress(OverflowError):
        if (
            not isinstance(number, (int, float))
            and _convert_to_exact_value(float(number)) == number
        ):
            return float(number)
    return number


def _are_float_comparable(numbers: Iterable[_Value]) -> bool:
    """Return True if comparing `numbers` with any int or float agrees with their decimal order."""
    return all(type(n) in (int, float) and abs(n) < _FLOAT64_EXACT_INTEGER_LIMIT for n in numbers)


# Options and models also represent numbers losslessly as text: "88/15", "4.9" or "inf".

_MAX_DIGITS = 100_000  # including the exponent; 1e999999999 would exhaust memory
_MAX_INTEGER_DIGITS = 4300  # Python's default limit for converting between int and str
_FRACTION_PATTERN = re.compile(r"(?P<numerator>-?\d+)(/(?P<denominator>\d+))?")  # 88/15, or 3


def _format_exact_number(number: Number) -> str:
    """Format `number` without loss.  Decimal bypasses the digit limit of str() on integers."""
    if isinstance(number, Fraction):
        return f"{Decimal(number.numerator)}/{Decimal(number.denominator)}".removesuffix("/1")
    return str(number)


def _parse_exact_number(text: str) -> Number:
    """Parse the output of _format_exact_number().  Raise ValueError for any other text."""
    if text in ("inf", "-inf"):
        return float(text)
    with suppress(InvalidOperation, ZeroDivisionError):
        numerator, _, _ = text.partition("/")
        exponent = Decimal(numerator).adjusted()
        if max(len(text), abs(exponent)) > _MAX_DIGITS:
            raise OverflowError(f"the number {text[:20]} has more than {_MAX_DIGITS:,} digits")
        if match := _FRACTION_PATTERN.fullmatch(text):
            return Fraction(
                int(Decimal(match["numerator"])), int(Decimal(match["denominator"] or 1))
            )
        if not Decimal(text).is_nan():
            return Decimal(text)
    raise ValueError(f"{text!r} is not a number")


def _parse_integer(text: str) -> int:
    if len(text.lstrip("+-")) > _MAX_INTEGER_DIGITS:
        raise OverflowError(f"the number {text[:20]} has more than {_MAX_INTEGER_DIGITS:,} digits")
    return int(text)


def _parse_number_or_text(text: str) -> Number | str:
    """Return `text` parsed as the simplest exact number type, or stripped if it is not numeric."""
    text = text.strip()
    try:
        if text.lstrip("+-").isdigit():
            return _parse_integer(text)
        return _normalize_number(_parse_exact_number(text))
    except ValueError:
        return text


# --- Columns ---

# This section converts any column container.  A column with a numeric dtype becomes a NumPy array,
# so that per-row work is vectorized.  Any other column is converted with its own list method,
# because NumPy conversion can be lossy: it drops the nulls of a pyarrow dictionary array.

_ColumnData = Union[list[_ExternalObject], _ExternalObject]  # a list, or a numeric NumPy array
_MAPPING_ERROR_MESSAGE = "a mapping would be read by its keys: pass its values() in row order"

# The name of a numeric dtype in any library: float32, Float64, UInt8, double or int64[pyarrow].
_NUMERIC_DTYPE_PATTERN = re.compile(
    r"""
    (torch\.)?
    (
        (?P<floats> float(16|32|64)? | halffloat | double )
      | u?int(8|16|32|64) | bool(ean)?
    )
    (\[pyarrow\])?
    """,
    re.VERBOSE | re.IGNORECASE,
)


def _convert_to_column(items: _ExternalObject) -> _ColumnData:
    """Return an iterable, or a NumPy, pandas, polars or pyarrow column, as a list or array.

    The input is never modified.
    """
    if isinstance(items, list):
        return items
    _check_container_type(items)
    if not _has_type_attribute(items, "__array__"):
        return list(items)
    shape = getattr(items, "shape", ())
    if len(shape) > 1:
        if shape[1:] != (1,):
            raise ValueError(f"expected a single column, got shape {shape}")
        [items] = _split_into_columns(items)
    if not _is_ndarray(items):
        array = _convert_to_lossless_array(items)
        if array is not None:
            return array
        for method in "to_pylist", "tolist", "to_list":  # pandas 2.3 deprecates a to_list()
            if _has_type_attribute(items, method):
                return list(getattr(items, method)())
    return _convert_array_to_column(import_module("numpy").asanyarray(items))


def _is_ndarray(item: _ExternalObject) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(item, numpy.ndarray)


def _has_type_attribute(item: _ExternalObject, name: str) -> bool:
    """Return True if type(item) has the attribute; a pandas frame itself has one per column."""
    return hasattr(type(item), name)


def _check_container_type(container: _ExternalObject) -> None:
    """Raise TypeError for an unsupported container, naming the conversion to apply."""
    if _has_type_attribute(container, "nnz"):
        raise TypeError("sparse input is not supported: convert it with toarray()")
    if isinstance(container, Mapping):
        raise TypeError(_MAPPING_ERROR_MESSAGE)
    if _has_type_attribute(container, "getA1"):  # a column of numpy.matrix is still two-dimensional
        raise TypeError("numpy.matrix is not supported: convert it with numpy.asarray()")
    # A lazy frame of polars or Spark.
    if _has_type_attribute(container, "collect") and _has_type_attribute(container, "columns"):
        raise TypeError(
            f"a lazy {type(container).__name__} is not supported: convert it with collect()"
        )


def _split_into_columns(table: _ExternalObject) -> list[_ExternalObject]:
    """Return the columns of an array or frame.

    A frame is not converted to one array, because that would round its large integers.
    """
    if _has_type_attribute(table, "iloc"):  # a pandas frame
        return [column for _, column in table.items()]
    if _has_type_attribute(table, "columns"):  # a polars frame or a pyarrow table
        return list(table)
    return list(import_module("numpy").asanyarray(table).T)


def _convert_to_lossless_array(column: _ExternalObject) -> _ExternalObject | None:
    """Return a third-party column as a NumPy array, or None if the conversion could be lossy."""
    dtype = column.dtype if hasattr(column, "dtype") else getattr(column, "type", None)
    match = _NUMERIC_DTYPE_PATTERN.fullmatch(str(dtype))
    if not match:
        return None
    try:
        array = import_module("numpy").asarray(column)
    except ImportError:
        return None
    # Integers with nulls are converted to floats, which would round large values.
    expected_kinds = "f" if match["floats"] else "biu"  # NumPy's codes for dtype.kind
    return array if array.dtype.kind in expected_kinds else None


def _convert_array_to_column(array: _ExternalObject) -> _ColumnData:
    """Return a numeric array unchanged, with masked floats as NaN, and any other as a list."""
    kind = array.dtype.kind
    if kind in "mM":  # datetimes, which tolist() can convert to integers
        return list(array)
    if kind == "f" and array.itemsize > 8:
        raise TypeError(_LONGDOUBLE_ERROR_MESSAGE)
    if hasattr(array, "mask"):
        return array.filled(math.nan) if kind == "f" else array.tolist()
    return array if kind in "biuf" else array.tolist()


def _convert_to_list(column: _ColumnData) -> list[_ExternalObject]:
    """Return `column` as a list of builtin numbers, except that low-precision scalars are kept."""
    if isinstance(column, list):
        return column
    return list(column) if _is_low_precision_float(column) else column.tolist()


# --- Edited cuts ---

# Cuts can be edited in a model file or in a Result.  This section detects the stale counts that an
# edit leaves, so that they are never displayed or saved.


def _drop_stale_counts(result: Result) -> Result:
    """Return `result`, without its counts if an interval's bounds no longer map to its index."""
    # Edited cuts may be a tuple or an array, so convert them to a list.
    indexer = result._get_indexer()
    result = result._replace(cuts=indexer.cuts.copy())
    interval_count = len(result.intervals)
    bounds = [bound for low, high, _ in result.intervals for bound in (low, high)]
    # The bounds of an empty interval are None, which maps to the index `interval_count`.
    are_bounds_consistent = all(
        index in (i // 2, interval_count)
        for i, index in enumerate(indexer.get_list_indices(bounds))
    )
    if are_bounds_consistent and len(result.cuts) == len(result.chi2) == interval_count - 1:
        return result
    empty_table = _FrequencyTable(
        classes=[], values=[], counts=[], totals=(), missing=(), unlabelled=0
    )
    return _recount_intervals(empty_table, result)


def _recount_intervals(frequencies: _FrequencyTable, fitted_result: Result) -> Result:
    """Count `frequencies` between the cuts of `fitted_result`, and score with its statistic."""
    statistic = fitted_result.settings["statistic"]
    settings = _build_settings(cuts=[], statistic=None if statistic == "custom" else statistic)
    cuts = _validate_fitted_cuts(fitted_result.cuts)
    settings["cuts"] = cuts
    settings["missing_values"] = fitted_result.settings.get("missing_values")
    intervals = _build_intervals_from_cuts(frequencies, cuts, fitted_result.intervals)
    return _build_result(frequencies, settings, intervals)


def _validate_fitted_cuts(cuts: list[_Value]) -> list[Number]:
    """Return the cuts of a Result, normalized.

    Unlike the `cuts` option, they are never bin edges: dropping -inf would shift the indices.
    """
    return _validate_increasing_cuts(
        [_normalize_option_item(cut, "each cut") for cut in cuts], "cuts"
    )


# --- Table formatting ---

# This section formats a Result as text or HTML.  Column names and labels are untrusted, so they are
# escaped: by _escape_control_characters() for a terminal, and by _escape_html() for HTML and SVG.

_RANGE_COLUMN_INDEX = 1  # the only left-aligned column

# How each statistic differs from the sum of (A - E)**2 / E over the counts shown in a trace.
_STATISTIC_DESCRIPTIONS = {
    "kerber": "divides by 0.5 instead of any expected count below 0.5",
    "kantardzic": "replaces an expected count of 0 with 0.1, so each such cell adds 0.1",
    "smoothed": "adds 0.0001 to each count, and computes the expected counts from the sums",
    "float-rows": "adds the terms in floating point, interval by interval",
    "float-classes": "adds the terms in floating point, class by class",
    "float-weighted": "adds the terms in floating point, and multiplies by the pair's row count",
    "custom": "is a user-supplied function of the counts",
}


def _format_result_lines(result: Result) -> Iterator[str]:
    if result.trace:
        yield from _format_trace_lines(result, result.trace)
    yield f"Split points: {_format_list(result.cuts)}"
    yield from _format_table_lines(result)
    yield f"Stopped: {_format_stop_reason(result)}."


def _format_table_lines(result: Result) -> Iterator[str]:
    rows = _build_result_rows(result)
    widths = [max(map(_compute_display_width, column)) for column in zip(*rows)]
    for row in rows:
        paddings = [
            " " * (width - _compute_display_width(cell)) for cell, width in zip(row, widths)
        ]
        cells = [padding + cell for padding, cell in zip(paddings, row)]
        cells[_RANGE_COLUMN_INDEX] = row[_RANGE_COLUMN_INDEX] + paddings[_RANGE_COLUMN_INDEX]
        yield "  ".join(cells).rstrip()


def _render_result_html(result: Result) -> str:
    header, *body = _build_result_rows(result)
    rows = [_render_html_row(header, "th")] + [_render_html_row(row, "td") for row in body]
    caption = f"<caption>Split points: {_format_list(result.cuts)}</caption>"
    table = f"<table>{caption}{''.join(rows)}</table>"
    if result.settings.get("monotonic"):  # the table does not show the direction
        table += f"<p>Stopped: {_escape_html(_format_stop_reason(result))}.</p>"
    return table


def _escape_html(text: str) -> str:
    from html import escape  # imported on first use, to reduce the command's startup time

    return escape(text)


def _render_html_row(cells: list[str], tag: str) -> str:
    return "<tr>" + "".join(f"<{tag}>{_escape_html(cell)}</{tag}>" for cell in cells) + "</tr>"


def _build_result_rows(result: Result) -> list[list[str]]:
    """Return the table cells: a header, one row per interval, and a row for any missing values."""
    intervals = list(result.intervals)
    if any(result.missing):
        intervals.append(Interval(None, None, result.missing))
    # An empty interval shows its cuts instead of observed bounds.
    ranges = [
        name if interval.low is None else _format_interval_range(interval)
        for interval, name in zip(intervals, result.ranges)
    ]
    counts = [interval.counts for interval in intervals]

    columns: list[Sequence[object]] = [["interval", *range(len(ranges))], ["range", *ranges]]
    columns += zip(result.classes, *counts)  # one column per class: its label, then its counts
    if len(result.classes) == 2:
        columns.append(
            [f"proportion of {result.classes[1]}", *map(_format_second_class_proportion, counts)]
        )
    if result.classes:  # there are no classes if stale counts were dropped
        columns.append(["chi-square to next", *map(_format_score, result.chi2)])
    return [
        list(map(_escape_control_characters, row)) for row in zip_longest(*columns, fillvalue="")
    ]


def _format_second_class_proportion(counts: Counts) -> str:
    first, second = counts
    return f"{second / (first + second):.1%}" if first or second else ""


def _format_stop_reason(result: Result) -> str:
    reasons = _format_stopping_criteria(result)
    if result.settings.get("monotonic") and len(result.classes) == 2:
        reasons.append(_format_monotonic_trend(result))
    return "; ".join(reasons)


def _format_stopping_criteria(result: Result) -> list[str]:
    """Return a description of each stopping criterion that `result` satisfies."""
    interval_count, settings = len(result.intervals), result.settings
    if _has_fixed_cuts(settings):
        return ["the cuts are fixed"]
    if interval_count == 1:
        return ["only one interval remains"]
    if interval_count <= settings["min_intervals"]:
        return [
            f"{interval_count} intervals remain, and the minimum is {settings['min_intervals']}"
        ]
    reasons = []
    if settings["max_intervals"]:
        reasons.append(
            f"{interval_count} intervals remain, and the maximum is {settings['max_intervals']}"
        )
    if result.threshold is not None:
        lowest, threshold = _format_score(min(result.chi2)), _format_score(result.threshold)
        reasons.append(f"the lowest chi-square, {lowest}, is above the threshold, {threshold}")
    if settings["min_samples"]:
        reasons.append("every interval satisfies min_samples")
    return reasons


def _format_monotonic_trend(result: Result) -> str:
    """Describe the monotonic trend, with a hint if it left too few intervals."""
    settings, interval_count = result.settings, len(result.intervals)
    requested = settings["monotonic"]
    subject = f"the proportion of {_escape_control_characters(result.classes[1])}"
    if interval_count > 1:
        first_a, first_b = result.intervals[0].counts
        last_a, last_b = result.intervals[-1].counts
        direction = "rises" if first_b * last_a < first_a * last_b else "falls"
        trend = f"{subject} {direction}"
        if requested == "auto":
            trend += " (selected by auto)"
    elif requested == "auto":
        trend = f"no trend selected by auto remains in {subject}"
    else:
        trend = f"{subject} is constrained to be {requested}"

    is_below_minimum = interval_count < settings["min_intervals"]
    is_collapsed = interval_count == 1 and settings["max_intervals"] != 1
    if is_below_minimum:
        trend += ", which overrides the minimum"
    if (is_below_minimum or is_collapsed) and requested != "auto":
        trend += "; try falling" if requested == "rising" else "; try rising"
    return trend


def _format_trace_lines(result: Result, trace: list[Round]) -> Iterator[str]:
    """Yield the initial intervals, then the observed and expected counts of each merged pair."""
    yield "Before merging:"
    yield from _format_table_lines(_reconstruct_initial_result(result, trace))
    statistic = result.settings["statistic"]
    if statistic in _STATISTIC_DESCRIPTIONS:
        yield f"The statistic {statistic} {_STATISTIC_DESCRIPTIONS[statistic]}."
    for round_number, (score, pairs) in enumerate(trace, 1):
        heading = f"Round {round_number}: chi-square {_format_exact_number(score)}"
        if isinstance(score, Fraction) and score.denominator > 1:
            heading += f" = {_format_score(score)}"
        yield heading
        for left, right in pairs:
            totals = list(map(add, left.counts, right.counts))
            yield "    " + _format_observed_and_expected(left, totals)
            yield "  + " + _format_observed_and_expected(right, totals)


def _reconstruct_initial_result(result: Result, trace: list[Round]) -> Result:
    """Return the Result before any merge.

    For each lower bound, the first interval in the trace with that bound is the initial one.
    """
    traced_intervals = [
        interval for merge_round in trace for pair in merge_round.pairs for interval in pair
    ]
    interval_by_low: dict[_Value, Interval] = {}
    for interval in traced_intervals + result.intervals:
        interval_by_low.setdefault(interval.low, interval)
    intervals = sorted(interval_by_low.values())
    scores = []
    if result.settings["statistic"] in STATISTICS:  # a Result does not store a custom function
        statistic = _resolve_statistic(result.settings["statistic"])
        scores = [statistic.score_pair(pair) for pair in zip(intervals, intervals[1:])]
    cuts = [interval.low for interval in intervals[1:]]
    return result._replace(intervals=intervals, cuts=cuts, chi2=scores)


def _format_observed_and_expected(interval: Interval, totals: list[int]) -> str:
    proportion = Fraction(sum(interval.counts), sum(totals))
    expected = _format_list(_format_score(proportion * total) for total in totals)
    return f"{_format_interval_range(interval)}: {list(interval.counts)}, expected [{expected}]"


def _escape_control_characters(item: object) -> str:
    """Return str(item) with non-printable characters escaped, so a terminal cannot execute them."""
    text = str(item)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


@_cache_results
def _compute_display_width(text: str) -> int:
    """Return the terminal width of `text`: 2 per wide character, 0 per combining character."""
    characters = [character for character in text if not unicodedata.combining(character)]
    return sum(
        2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in characters
    )


def _format_score(score: Number) -> str:
    """Format `score` with four decimals, in integer arithmetic to ignore the decimal context."""
    if score == inf:
        return "inf"
    scaled = round(Fraction(score) * 10_000)
    integer_part, fraction_part = divmod(abs(scaled), 10_000)
    sign = "-" if scaled < 0 else ""
    return f"{sign}{Decimal(integer_part)}.{fraction_part:04}"


def _format_list(items: Iterable[object]) -> str:
    return ", ".join(map(_escape_control_characters, items)) or "none"


def _format_interval_range(interval: Interval) -> str:
    low, high, _ = interval
    return f"{low}" if low == high else f"{low} to {high}"


# --- SVG rendering ---

# This section renders results as SVG: one panel per column, and one stacked bar per interval.

_ResultsByColumn = Mapping[str, Result]  # keyed by column name

# Paul Tol's colorblind-safe "muted" palette, followed by gray.
_CLASS_COLORS = ["#328", "#dc7", "#c67", "#8ce", "#173", "#825", "#4a9", "#993", "#a49", "#bbb"]
_OVERFLOW_COLOR_INDEX = len(_CLASS_COLORS) - 1  # classes from this index on share the last color
_LINE_HEIGHT = 22  # this and the next five constants are in pixels
_BAR_X = 160
_BAR_WIDTH = 300
_PROPORTION_LABEL_X = 620
_LEGEND_X = 640
_PLOT_WIDTH = 860
_AXIS_TICK_PERCENTAGES = (0, 25, 50, 75, 100)
# Additional bars are compressed into this many lines, and only some are labelled.
_MAX_FULL_HEIGHT_BARS = 20
_TEXT_ANCHOR_END = 'text-anchor="end"'  # right-aligns text at its x coordinate
_MAX_SVG_TEXT_LENGTH = 30  # longer labels are truncated to fit


def _render_svg(results: _ResultsByColumn) -> str:
    panels, top = [], 0
    for name, result in results.items():
        panel = "".join(_render_svg_panel(name, result))
        panels.append(f'<g transform="translate(0 {top})">{panel}</g>\n')
        top += _compute_panel_height(result)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_PLOT_WIDTH}" height="{top}" '
        f'viewBox="0 0 {_PLOT_WIDTH} {top}" font-family="sans-serif" font-size="12">\n'
        f"{_render_svg_rect(0, 0, _PLOT_WIDTH, top, '#fff')}{''.join(panels)}</svg>\n"
    )


def _compute_panel_height(result: Result) -> int:
    bar_lines = min(len(result.intervals), _MAX_FULL_HEIGHT_BARS)
    if any(result.missing):
        bar_lines += 1
    legend_lines = min(len(result.classes), len(_CLASS_COLORS))
    return _LINE_HEIGHT * (3 + max(bar_lines, legend_lines))  # 3 lines for the title and the axis


def _render_svg_panel(name: str, result: Result) -> Iterator[str]:
    """Yield the SVG elements for one column: title, legend, bars with their cuts, and axis."""
    yield _render_svg_text(_BAR_X, _LINE_HEIGHT - 4, name, 'font-size="14" font-weight="bold"')
    top = 1.5 * _LINE_HEIGHT
    yield from _render_svg_legend(top, result.classes)
    bars_per_line = math.ceil(len(result.intervals) / _MAX_FULL_HEIGHT_BARS)
    height = _LINE_HEIGHT / bars_per_line
    for i, (interval, cut) in enumerate(zip(result.intervals, ["", *result.cuts])):
        yield from _render_svg_bar(top, height, interval.counts)
        if i % bars_per_line == 0:
            yield _render_svg_text(_BAR_X - 8, top, cut, _TEXT_ANCHOR_END)
            yield _render_svg_bar_labels(top, height, interval.counts)
        top += height
    if any(result.missing):  # the missing-value bar is offset by half a line
        yield _render_svg_text(_BAR_X - 8, top + _LINE_HEIGHT, "missing", _TEXT_ANCHOR_END)
        yield from _render_svg_bar(top + _LINE_HEIGHT / 2, _LINE_HEIGHT, result.missing)
        yield _render_svg_bar_labels(top + _LINE_HEIGHT / 2, _LINE_HEIGHT, result.missing)
        top += 1.5 * _LINE_HEIGHT
    if result.classes:  # there are no classes if stale counts were dropped
        yield from _render_svg_axis(1.5 * _LINE_HEIGHT, top)
    if len(result.classes) == 2:
        yield _render_svg_text(
            _PROPORTION_LABEL_X,
            _LINE_HEIGHT - 4,
            f"proportion of {result.classes[1]}",
            _TEXT_ANCHOR_END,
        )


def _render_svg_axis(top: float, bottom: float) -> Iterator[str]:
    """Yield the gridlines across the bars, and a percentage tick label below each."""
    for percent in _AXIS_TICK_PERCENTAGES:
        x = _BAR_X + _BAR_WIDTH * percent / 100
        yield f'<path d="M{x} {top} V{bottom:.1f}" stroke="#fff" stroke-opacity="0.6"/>\n'
        yield f'<path d="M{x} {bottom:.1f} v4" stroke="#000"/>\n'
        yield _render_svg_text(x, bottom + _LINE_HEIGHT / 2, f"{percent}%", 'text-anchor="middle"')


def _render_svg_legend(top: float, classes: list[_Label]) -> Iterator[str]:
    if len(classes) > len(_CLASS_COLORS):
        classes = [
            *classes[:_OVERFLOW_COLOR_INDEX],
            f"{len(classes) - _OVERFLOW_COLOR_INDEX} other classes",
        ]
    for i, (label, color) in enumerate(zip(classes, _CLASS_COLORS)):
        center_y = top + 10 + i * _LINE_HEIGHT
        yield _render_svg_rect(_LEGEND_X, center_y - 6, 12, 12, color)
        yield _render_svg_text(_LEGEND_X + 18, center_y, label)


def _render_svg_bar(top: float, height: float, counts: Counts) -> Iterator[str]:
    """Yield a horizontal stacked bar of the class proportions in `counts`."""
    left = float(_BAR_X)
    counts_by_color = [*counts[:_OVERFLOW_COLOR_INDEX], sum(counts[_OVERFLOW_COLOR_INDEX:])]
    for color, row_count in zip(_CLASS_COLORS, counts_by_color):
        if row_count:
            width = _BAR_WIDTH * row_count / sum(counts)
            yield _render_svg_rect(left, top, width, 0.9 * height, color)
            left += width


def _render_svg_bar_labels(top: float, height: float, counts: Counts) -> str:
    """Return a bar's labels: its row count and, for two classes, the second class's proportion."""
    if not counts:
        return ""
    row_count_text = "1 row" if sum(counts) == 1 else f"{sum(counts):,} rows"
    center_y = top + 0.45 * height
    text = _render_svg_text(_BAR_X + _BAR_WIDTH + 8, center_y, row_count_text)
    if len(counts) == 2:
        text += _render_svg_text(
            _PROPORTION_LABEL_X, center_y, _format_second_class_proportion(counts), _TEXT_ANCHOR_END
        )
    return text


def _render_svg_text(x: float, center_y: float, item: object, style: str = "") -> str:
    text = _escape_control_characters(item)
    if not text:
        return ""
    if len(text) > _MAX_SVG_TEXT_LENGTH:
        text = text[: _MAX_SVG_TEXT_LENGTH - 2] + "\N{HORIZONTAL ELLIPSIS}"
    return f'<text x="{x}" y="{center_y + 4:.1f}" {style}>{_escape_html(text)}</text>\n'


def _render_svg_rect(x: float, y: float, width: float, height: float, color: str) -> str:
    size = f'width="{width:.2f}" height="{height:.6g}"'
    return f'<rect x="{x:.2f}" y="{y:.2f}" {size} fill="{color}"/>\n'


# ---------------------------------------- cut here ----------------------------------------
# The code above this line is a complete library, and does not depend on the code below it.  If you
# need only the library, truncate your copy here.

# ruff: noqa: E402 (the interfaces have separate imports)
import argparse
import csv
import errno
import io
import os
import stat
import threading
import time
import warnings
from collections import deque
from collections.abc import Collection, Sized
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain, islice, product, repeat, takewhile
from typing import BinaryIO, NoReturn, TextIO

__all__ += ["ChiMerge", "Column", "Table", "load", "main", "plot", "read_table", "save"]


# === Estimator ===

# scikit-learn, NumPy, pandas and polars are imported lazily, when one of their objects is required.
# Some messages use the wording that scikit-learn's estimator checks require.


class ChiMerge:
    """A scikit-learn transformer that applies chimerge(), with the same options, to each column.

    >>> ChiMerge(max_intervals=2).fit([[1, 7], [2, 9], [8, 3]], ["a", "a", "b"]).bin_edges_
    [[-inf, 8, inf], [-inf, 7, inf]]

    After fit(), `results_` maps each feature name to its Result.  `n_bins_` (the interval counts)
    and `bin_edges_` (the cuts, between -inf and inf) are derived from it.  To set a column's cuts
    manually, replace its entry in `results_` and pass the same `missing_values`.  Refitting
    discards that entry, unless the estimator is wrapped in scikit-learn's FrozenEstimator.

    >>> model = ChiMerge(missing_values=[-9]).fit([[1], [2], [8]], ["a", "a", "b"])
    >>> options = {"cuts": [5], "missing_values": model.missing_values}
    >>> model.results_["x0"] = chimerge([1, 2, 8], ["a", "a", "b"], **options)
    >>> model.bin_edges_, model.results_["x0"].transform([-9])
    ([[-inf, 5, inf]], [2])
    """

    # Defaults for attributes that a pickle from an earlier version lacks.
    monotonic: _MonotonicDirection | None = None
    missing_values: _MissingValues = None
    _names: Sequence[_ExternalObject] = ()  # the column names of the fitted frame, of any type
    _fitted_on_array = True

    def __init__(
        self,
        max_intervals: int | None = None,
        *,
        min_intervals: int = 1,
        alpha: float | None = None,
        threshold: Number | None = None,
        min_samples: float | None = None,
        policy: _Policy = "first",
        statistic: Statistic = "pearson",
        cuts: _CutRule | Iterable[Number] = "lower",
        monotonic: _MonotonicDirection | None = None,
        missing_values: _MissingValues = None,
    ) -> None:
        self.max_intervals = max_intervals
        self.min_intervals = min_intervals
        self.alpha = alpha
        self.threshold = threshold
        self.min_samples = min_samples
        self.policy = policy
        self.statistic = statistic
        self.cuts = cuts
        self.monotonic = monotonic
        self.missing_values = missing_values

    def fit(
        self, X: _ExternalObject, y: _ExternalObject, sample_weight: _ExternalObject = None
    ) -> ChiMerge:
        """Fit the intervals of each column of X, which is a list of rows, an array or a frame."""
        settings = _build_settings(**_get_attributes(self, _DEFAULT_SETTINGS))
        if y is None:
            raise ValueError("ChiMerge requires y to be passed, but the target y is None")
        names, columns = _extract_feature_columns(X)
        if len(set(names)) < len(names):
            raise ValueError(f"the column names of X must be unique, got {names}")
        is_named = _are_valid_feature_names(names)
        keys = names if is_named else _build_default_feature_names(len(columns))

        labels = _EncodedLabels(y, sample_weight)
        results: dict[str, Result] = {}
        for key, column in zip(keys, columns):
            try:
                frequencies = _build_frequency_table(column, labels, _get_sentinels(settings))
                results[key] = _fit_column(frequencies, settings)
            except TypeError as error:
                raise TypeError(f"column {key!r}: {error}") from error

        self.results_ = results
        self.n_features_in_ = len(results)
        self._names = names
        self._fitted_on_array = _has_type_attribute(X, "__array__")
        if is_named:
            self.feature_names_in_ = _convert_to_array_if_numpy_imported(names, "object")
        elif hasattr(self, "feature_names_in_"):  # left by a previous fit
            del self.feature_names_in_
        return self

    def transform(self, X: _ExternalObject) -> _ExternalObject:
        """Return the interval indices: an array if NumPy is imported, otherwise a list of rows."""
        self._check_fitted()
        names, columns = _extract_feature_columns(X)
        _check_feature_names(names, getattr(self, "feature_names_in_", self._names))
        if _are_valid_feature_names(names) != hasattr(self, "feature_names_in_"):
            self._warn_about_feature_names()
        if len(columns) != self.n_features_in_:
            raise ValueError(
                f"X has {len(columns)} features, but ChiMerge is expecting "
                f"{self.n_features_in_} features as input"
            )
        indices = {}
        for (name, result), column in zip(self._get_ordered_results().items(), columns):
            try:
                indices[name] = result._get_indexer().get_indices(column)
            except TypeError as error:
                raise TypeError(f"column {name!r}: {error}") from error
        return self._convert_output(indices, X)

    def fit_transform(
        self, X: _ExternalObject, y: _ExternalObject, sample_weight: _ExternalObject = None
    ) -> _ExternalObject:
        """Fit to X and y, and return the interval indices of X."""
        rows = list(X) if isinstance(X, Iterator) else X
        return self.fit(rows, y, sample_weight).transform(rows)

    @property
    def bin_edges_(self) -> list[list[_Value]]:
        """Each column's cuts, between -inf and inf."""
        return [[-inf, *result.cuts, inf] for result in self._get_ordered_results().values()]

    @property
    def n_bins_(self) -> _ExternalObject:
        """The interval count of each column: an array if X was an array or a frame."""
        interval_counts = [len(result.cuts) + 1 for result in self._get_ordered_results().values()]
        if self._fitted_on_array:
            return _convert_to_array_if_numpy_imported(interval_counts, "int64")
        return interval_counts

    def get_feature_names_out(self, input_features: Iterable[str] | None = None) -> _ExternalObject:
        """Return the output feature names, which equal the input feature names."""
        self._check_fitted()
        names = list(self._get_ordered_results() if input_features is None else input_features)
        _check_feature_names(names, getattr(self, "feature_names_in_", []))
        if len(names) != self.n_features_in_:
            raise ValueError(f"input_features should have length equal to {self.n_features_in_}")
        return _convert_to_array_if_numpy_imported(names, "object")

    def get_params(self, deep: bool = True) -> dict[str, _ExternalObject]:
        """Return the constructor parameters, unvalidated."""
        defaults = _get_parameter_defaults(type(self))  # a subclass may not store every parameter
        return {name: getattr(self, name, default) for name, default in defaults.items()}

    def set_params(self, **params: _ExternalObject) -> ChiMerge:
        """Set parameters for the next fit, and return the estimator."""
        known = self.get_params()
        for name in params:
            if name not in known:
                raise ValueError(f"Invalid parameter {name!r}: choose from {', '.join(known)}")
        for name, value in params.items():
            setattr(self, name, value)
        return self

    def set_output(self, *, transform: str | None = None) -> ChiMerge:
        """Set the container that transform() returns: "pandas", "polars" or "default"."""
        if transform not in (None, "default", "pandas", "polars"):
            raise ValueError(
                f"transform must be 'default', 'pandas' or 'polars', got {transform!r}"
            )
        if transform:
            # Scikit-learn's clone() copies this attribute.
            self._sklearn_output_config = {"transform": transform}
        return self

    def set_fit_request(self, *, sample_weight: bool | str | None) -> ChiMerge:
        """Declare whether scikit-learn's metadata routing passes `sample_weight` to fit()."""
        # Scikit-learn's clone() copies this attribute.
        self._metadata_request = _build_metadata_request(sample_weight)
        return self

    def get_metadata_routing(self) -> _ExternalObject:
        """Return the metadata request.  Until one is set, routing weights raises an error."""
        return getattr(self, "_metadata_request", None) or _build_metadata_request(None)

    def __repr__(self) -> str:
        defaults = _get_parameter_defaults(type(self))
        changed = [
            f"{name}={value!r}"
            for name, value in self.get_params().items()
            if repr(value) != repr(defaults.get(name))
        ]
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_tags__(self) -> _ExternalObject:
        utils = import_module("sklearn.utils")
        return utils.Tags(
            estimator_type=None,
            target_tags=utils.TargetTags(required=True),
            transformer_tags=utils.TransformerTags(preserves_dtype=[]),
            input_tags=utils.InputTags(allow_nan=True),
        )

    def _check_fitted(self) -> None:
        if not hasattr(self, "results_"):
            # NotFittedError subclasses ValueError, which is the fallback without scikit-learn.
            exceptions = sys.modules.get("sklearn.exceptions")
            error = exceptions.NotFittedError if exceptions else ValueError
            raise error("this ChiMerge is not fitted yet: call fit() first")

    def _warn_about_feature_names(self) -> None:
        """Warn that only one of fit() and transform() got names, so the order cannot be checked."""
        name = type(self).__name__
        message = f"X has feature names, but {name} was fitted without feature names"
        if hasattr(self, "feature_names_in_"):
            message = (
                f"X does not have valid feature names, but {name} was fitted with feature names"
            )
        warnings.warn(message, UserWarning, stacklevel=3)

    def _get_ordered_results(self) -> dict[str, Result]:
        """Return `results_` in fitted column order, matched by name because it may be edited."""
        if hasattr(self, "feature_names_in_"):
            names = list(self.feature_names_in_)
        else:
            names = _build_default_feature_names(self.n_features_in_)
        if self.results_.keys() != set(names):
            mismatch = _format_name_mismatch(self.results_, names)
            raise ValueError(f"results_ must have one entry per fitted column name; {mismatch}")
        return {name: self.results_[name] for name in names}

    def _convert_output(
        self, indices: dict[str, _ColumnData], X: _ExternalObject
    ) -> _ExternalObject:
        """Return `indices` in the container set by set_output() or scikit-learn's configuration."""
        container = getattr(self, "_sklearn_output_config", {}).get("transform")
        if container is None and "sklearn" in sys.modules:
            container = sys.modules["sklearn"].get_config()["transform_output"]
        if container in ("pandas", "polars"):
            columns = {
                name: _convert_to_array_if_numpy_imported(column, "int64")
                for name, column in indices.items()
            }
            if container == "polars":
                return import_module("polars").DataFrame(columns)
            index = X.index if _has_type_attribute(X, "iloc") else None
            return import_module("pandas").DataFrame(columns, index=index)
        if sys.modules.get("numpy"):
            return _convert_to_array_if_numpy_imported(list(indices.values()), "int64").T
        return [list(row) for row in zip(*indices.values())]


def _get_attributes(source: object, names: Iterable[str]) -> dict[str, _ExternalObject]:
    """Return the attributes `names` of `source`, to pass as keyword arguments."""
    return {name: getattr(source, name) for name in names}


def _get_parameter_defaults(estimator: type[ChiMerge]) -> dict[str, _ExternalObject]:
    """Return the default of each constructor parameter, from the signature as scikit-learn does."""
    import inspect  # imported on first use, to reduce the command's startup time

    defaults: dict[str, _ExternalObject] = {}
    for name, parameter in inspect.signature(estimator).parameters.items():
        if parameter.kind == parameter.VAR_KEYWORD:  # a subclass that forwards **options
            defaults = _get_parameter_defaults(ChiMerge) | defaults
        elif parameter.kind != parameter.VAR_POSITIONAL:
            defaults[name] = parameter.default
    return defaults


def _extract_feature_columns(X: _ExternalObject) -> tuple[list[_ExternalObject], list[_ColumnData]]:
    """Return the column names of X (empty if it has none) and its columns."""
    _check_container_type(X)
    names = []
    if _has_type_attribute(X, "columns"):
        names = list(X.column_names if _has_type_attribute(X, "column_names") else X.columns)
        columns = list(map(_convert_to_column, _split_into_columns(X)))
    elif _has_type_attribute(X, "__array__"):
        if not _is_ndarray(X):
            X = import_module("numpy").asanyarray(X)
        if X.ndim != 2:
            raise ValueError(f"X has shape {X.shape}. Reshape your data to rows and columns.")
        if X.dtype.kind == "c":
            raise ValueError("Complex data not supported")
        columns = list(map(_convert_array_to_column, X.T))
    else:
        X = list(X)
        for row in X:
            is_row = isinstance(row, Sized) and not isinstance(row, (str, Mapping))
            if not is_row or len(row) != len(X[0]):
                raise ValueError(
                    f"X contains the row {row!r}. Reshape your data to rows of equal length."
                )
        columns = list(map(list, zip(*X)))
    if not columns:
        raise ValueError(
            f"X has 0 feature(s) (shape=({len(X)}, 0)) while a minimum of 1 is required."
        )
    return names, columns


def _build_default_feature_names(column_count: int) -> list[str]:
    return [f"x{i}" for i in range(column_count)]


def _are_valid_feature_names(names: list[_ExternalObject]) -> bool:
    """Return True if scikit-learn would keep `names`.  Otherwise the columns are x0, x1, ..."""
    return bool(names) and all(isinstance(name, str) for name in names)


def _check_feature_names(
    names: list[_ExternalObject], fitted_names: Iterable[_ExternalObject]
) -> None:
    """Raise ValueError if `names` and `fitted_names` are both non-empty and differ."""
    fitted_names = list(fitted_names)
    if not names or not fitted_names or names == fitted_names:
        return
    mismatch = _format_name_mismatch(names, fitted_names)
    if set(names) == set(fitted_names):
        mismatch = f"the fitted order is {_format_list(fitted_names)}"
    raise ValueError(f"the feature names must match those passed to fit(); {mismatch}")


def _format_name_mismatch(actual: Collection[object], expected: Collection[object]) -> str:
    """List the names that are only in `expected` (missing) or only in `actual` (unexpected)."""
    differing = set(actual).symmetric_difference(expected)
    missing = [name for name in expected if name in differing]
    unexpected = [name for name in actual if name in differing]
    return f"missing: {_format_list(missing)}; unexpected: {_format_list(unexpected)}"


def _build_metadata_request(alias: bool | str | None) -> _ExternalObject:
    request = import_module("sklearn.utils.metadata_routing").MetadataRequest("ChiMerge")
    request.fit.add_request(param="sample_weight", alias=alias)
    return request


def _convert_to_array_if_numpy_imported(items: _ColumnData, dtype: str) -> _ExternalObject:
    """Return `items` as an array if NumPy is already imported, and otherwise unchanged."""
    numpy = sys.modules.get("numpy")
    return numpy.array(items, dtype) if numpy else items


# === Reader ===

# The reader converts a file to a Table in a pipeline.  Each stage returns a complete value, and may
# reread the file:
#
#   _open_text_input()        a seekable text file
#   _detect_dialect()         the delimiter, the header and the column names, from the first rows;
#                             and whether quotes are padded, from the whole file
#   _resolve_column_roles()   the label, weight and feature columns
#   _count_fields()           the row count of each raw field, by raw label; it then skips the
#                             features that hold text, nothing or row numbers
#   _resolve_number_format()  the decimal separator; with weights, this precedes counting
#   _parse_table()            the numbers and classes, from the distinct fields of the whole file
#
# A model only supplies hints for resolving ambiguity.  Row iteration, counting and parsing never
# see it.  Three rules hold throughout:
#
# 1. Explicit options and declarations are never overridden.
# 2. Ambiguous input raises an error that names first the flag that resolves it.
# 3. No row is lost, so quoting is strict.

_Path = Union[str, os.PathLike[str]]
_ColumnKey = Union[str, int]  # a column name, or a 1-based column number
_LabelCase = Literal["keep", "fold"]
_Row = list[str]


def read_table(
    path: _Path,
    *,
    label: _ColumnKey | None = None,
    columns: Iterable[_ColumnKey] | None = None,
    exclude: Iterable[_ColumnKey] | None = None,
    weight: _ColumnKey | None = None,
    missing_values: _MissingValues = None,
    label_case: _LabelCase | None = None,
    names: Sequence[str] | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    skip_rows: int = 0,
    header: bool | None = None,
    keep_rows: bool = False,
    progress: _ProgressCallback | None = None,
) -> Table:
    """Read a delimited or ARFF file, and count the values of each numeric column by class.

    Each keyword except the last two corresponds to a command-line flag.  Memory is proportional to
    the number of distinct values, unless `keep_rows` also retains the rows.  `progress` is called
    periodically with a status message.  The path "-" is standard input.
    """
    options = _ReadOptions(
        label=label,
        columns=None if columns is None else _normalize_column_keys(columns),
        exclude=[] if exclude is None else _normalize_column_keys(exclude),
        weight=weight,
        missing_values=missing_values,
        label_case=label_case,
        names=names,
        delimiter=delimiter,
        decimal=decimal,
        encoding=encoding,
        skip_rows=skip_rows,
        header=header,
        format_option=_format_keyword_option,
    )
    with _open_text_input(path, options) as file:
        reader = _RowReader(file, _detect_dialect(file, options), options.format_option)
        roles = _resolve_column_roles(reader, options)
        table, _ = _build_table(reader, roles, options, progress=progress, keep_rows=keep_rows)
    return table


class Table(NamedTuple):
    """The counted columns and metadata that read_table() returns."""

    columns: dict[str, Column]
    label: str
    classes: dict[_Label, int]
    row_count: int
    skipped: dict[str, str]
    layout: str
    rows: list[tuple[list[_Value], _Label]]


Table.columns.__doc__ = "Each numeric Column, by name."
Table.label.__doc__ = "The name of the class column."
Table.classes.__doc__ = "The row count of each class, in sorted class order."
Table.row_count.__doc__ = "The number of data rows in the file."
Table.skipped.__doc__ = "The reason for skipping each remaining column, by name."
Table.layout.__doc__ = "A description of the delimiter and the header."
Table.rows.__doc__ = "Each row as (values, label) if keep_rows=True, and otherwise an empty list."


class Column(NamedTuple):
    """A counted column: weights[i] rows have values[i] and labels[i]."""

    values: list[_Value]
    labels: list[_Label]
    weights: list[int]


Column.values.__doc__ = "The numeric values; None is a missing value."
Column.labels.__doc__ = "The label of each value; None is a missing label."
Column.weights.__doc__ = "The row count of each combination of value and label."


class _ReadOptions(NamedTuple):
    """The user's reader options, from keywords or flags.  None requests detection."""

    label: _ColumnKey | None
    columns: Sequence[_ColumnKey] | None
    exclude: Sequence[_ColumnKey]
    weight: _ColumnKey | None
    missing_values: _MissingValues
    label_case: str | None
    names: Sequence[str] | None
    delimiter: str | None
    decimal: str | None
    encoding: str
    skip_rows: int
    header: bool | None
    format_option: _OptionFormatter


class _ModelHints(NamedTuple):
    """What a model records about the dialect of its training file."""

    results: _ResultsByColumn
    na_strings: Collection[str] = ()
    delimiter: str | None = None
    decimal: str | None = None


_NO_HINTS = _ModelHints(results={})


class _ModelColumns(NamedTuple):
    """A model's columns, matched to the 0-based column indices of the file being read."""

    results: dict[int, Result]
    label: int | None
    weight: int | None
    decimal: str | None
    has_same_delimiter: bool  # otherwise the file has another writer, and `decimal` is only a hint


def _normalize_column_keys(columns: Iterable[_ColumnKey] | _ColumnKey) -> list[_ColumnKey]:
    """Return `columns` as a list, wrapping a single name or number."""
    if isinstance(columns, str) or not isinstance(columns, Iterable):
        return [columns]
    return list(columns)


def _build_table(
    reader: _RowReader,
    roles: _ColumnRoles,
    options: _ReadOptions,
    model: _ModelColumns | None = None,
    progress: _ProgressCallback | None = None,
    keep_rows: bool = False,
) -> tuple[Table, _NumberFormat]:
    """Run the last three stages, and return the Table with its number format.

    Weights are parsed during counting, so with weights the number format is resolved first, from a
    scan of the file.
    """
    label, decimal = roles.label, options.decimal
    if roles.weight is None:
        counts = _count_fields(reader, roles, None, progress)
        fields = counts.fields
        number_format = _resolve_number_format(
            reader, fields, fields.items(), label, decimal, model
        )
    else:
        indices = [*_exclude_text_columns(reader, roles.features), roles.weight]
        scan = reader.iter_fields(indices)
        number_format = _resolve_number_format(reader, indices, scan, label, decimal, model)
        parse_weights = partial(_parse_weights, reader, roles.weight, number_format.decimal)
        counts = _count_fields(reader, roles, parse_weights, progress)
    table = _parse_table(reader, roles, counts, number_format, options.label_case, keep_rows)
    return table, number_format


# --- Opening the input ---

# This section opens a path or standard input as text that can be read more than once.

_EXAMPLE_ENCODINGS = "cp1252, gbk or utf-16"
_STDIN_FILENO, _STDOUT_FILENO = 0, 1


class _ContentError(ValueError):
    """The text of the file cannot be parsed, which a wrong encoding could explain."""


@contextmanager
def _open_text_input(path: _Path, options: _ReadOptions) -> Iterator[TextIO]:
    """Open `path` as seekable text.  If reading fails because of the encoding, say so."""
    encoding, flag = options.encoding, options.format_option("encoding")
    with _open_seekable_input(path) as source:
        try:
            file = io.TextIOWrapper(source, encoding, newline="")
        except LookupError:
            raise ValueError(f"{flag} must name a text encoding, got {encoding!r}") from None
        try:
            yield file
        except UnicodeDecodeError:
            # The file may also contain valid replacement characters, which "ignore" preserves.
            valid_counts = dict(_count_by_line(file, "\N{REPLACEMENT CHARACTER}", "ignore"))
            counts = _count_by_line(file, "\N{REPLACEMENT CHARACTER}", "replace")
            line_number = next(n for n, total in counts if total > valid_counts.get(n, 0))
            raise ValueError(
                f"line {line_number}: invalid {encoding} text; pass the file's {flag}, such as "
                f"{_EXAMPLE_ENCODINGS}, or export a spreadsheet or other binary file as CSV"
            ) from None
        except _ContentError as error:
            for line_number, _ in _count_by_line(file, "\0", "replace"):
                raise ValueError(
                    f"line {line_number} has a NUL character; pass the file's {flag}, such as "
                    f"utf-16-le, or remove it; reading the file as {encoding} failed: {error}"
                ) from None
            raise


def _count_by_line(
    file: io.TextIOWrapper, character: str, errors: str
) -> Iterator[tuple[int, int]]:
    """Yield (line number, count) for each line with `character`, decoding with `errors`."""
    file.seek(0)
    file.reconfigure(errors=errors)
    return ((n, line.count(character)) for n, line in enumerate(file, 1) if character in line)


@contextmanager
def _open_seekable_input(path: _Path) -> Iterator[BinaryIO]:
    """Open `path` as a seekable binary file, copying a pipe to a temporary file."""
    is_stdin = path == "-"
    with open(_STDIN_FILENO if is_stdin else path, "rb", closefd=not is_stdin) as source:
        if source.seekable() and not is_stdin:
            yield source
        else:
            import shutil  # imported on first use, to reduce the command's startup time
            import tempfile

            with tempfile.TemporaryFile() as temporary_file:
                shutil.copyfileobj(source, temporary_file)
                yield temporary_file


# --- Fields ---

# This section classifies and parses one field as a number, a missing value or text.

# The NA strings of spreadsheets, R, pandas, SAS, SPSS and databases.
_DEFAULT_NA_STRINGS = {"", "?", ".", "#N/A", "#NULL!", "<NA>", "\\N", "<null>"}
_DEFAULT_NA_STRINGS |= {"NA", "N/A", "n/a", "NaN", "nan", "-nan", "NULL", "null"}

# A number with any decimal separator and any thousands separators.  In all patterns, \u2212 is the
# Unicode minus sign, which spreadsheets write in Nordic locales.
_NUMBER_PATTERN = re.compile(
    r"""
    \s* [-+\u2212]?
    (
        ( \d+ ([.,'\u2019\s]\d{3})* ([.,]\d*)? | [.,]\d+ )  # 7, 1 234,5 or .5
        ( e[-+\u2212]?\d+ )? %?
      | inf | infinity
    )
    \s*
    """,
    re.VERBOSE | re.IGNORECASE,
)

# A number with one consistent thousands separator: 1,234.5, 12 345 or 1'234'567.
_GROUPED_NUMBER_PATTERN = re.compile(
    r"""
    [-+\u2212]? [1-9]\d{0,2}
    (?P<separator>[.,'\u2019\s]) \d{3} ((?P=separator)\d{3})*
    ( (?!(?P=separator)) [.,]\d* )? %?  # a fraction, after a different separator
    """,
    re.VERBOSE,
)


_MAX_MESSAGE_FIELD_LENGTH = 40
_ColumnType = Literal["numbers", "text", "empty"]
_Numbers = list[Union[float, None]]  # None is a missing value


class _NaValues(NamedTuple):
    """The NA strings and sentinels of a file."""

    for_labels: set[Number | str]  # case-sensitive, so that Na can be a class
    for_numbers: set[float | str]  # the NA values, lowercased and parsed as numbers

    def is_missing(self, field: str) -> bool:
        return field.strip().lower() in self.for_numbers

    def is_text(self, field: str) -> bool:
        return not _is_numeric_field(field) and not self.is_missing(field)


def _build_na_values(options: _ReadOptions, saved_strings: Collection[str]) -> _NaValues:
    """Combine the default NA strings with the model's and with the missing_values option."""
    items: set[Number | str] = {*_DEFAULT_NA_STRINGS, *saved_strings}
    if options.missing_values is not None:
        parameter_name = options.format_option("missing_values")
        items.update(_validate_missing_values(options.missing_values, parameter_name))
    return _NaValues(items, {_parse_field(str(item).lower(), ".") for item in items})


def _is_numeric_field(field: str) -> bool:
    """Return True if `field` has the syntax of a number under either decimal separator."""
    return _NUMBER_PATTERN.fullmatch(field) is not None


def _parse_field(field: str, decimal: str) -> float | str:
    """Return `field` as a number, or as stripped text if it is not one under `decimal`."""
    text = field.strip()
    number = _parse_ungrouped_number(text, decimal)
    if number is None:
        grouped = _GROUPED_NUMBER_PATTERN.fullmatch(text)
        if grouped and grouped["separator"] != decimal:
            number = _parse_ungrouped_number(text.replace(grouped["separator"], ""), decimal)
    return text if number is None else number


def _parse_ungrouped_number(text: str, decimal: str) -> float | None:
    if _has_forbidden_character(text, decimal):
        return None
    text = text.replace("\N{MINUS SIGN}", "-")
    try:
        number = float(text.replace(decimal, ".").replace("%", "e-2"))
        if abs(number) < _FLOAT64_EXACT_INTEGER_LIMIT:
            return number
        if text.lstrip("+-").isdigit():  # a float cannot represent 9007199254740993
            return int(text)
    except ValueError:
        return None
    return None if math.isnan(number) else number


def _has_forbidden_character(text: str, decimal: str) -> bool:
    """Return True for what float() would wrongly accept: 1_5, or 1.5 under a decimal comma."""
    return "_" in text or (decimal == "," and "." in text)


def _parse_ungrouped_column(fields: Sequence[str], decimal: str) -> _Numbers | None:
    """Return _parse_field() of each field, with None for a default NA string, in bulk.

    Return None instead if any field needs more than float(), and so _parse_field() itself.
    """
    if _has_forbidden_character("".join(fields), decimal):
        return None
    parse = float if decimal == "." else lambda field: float(field.replace(",", "."))
    try:
        numbers = [None if field in _DEFAULT_NA_STRINGS else parse(field) for field in fields]
    except ValueError:
        return None
    # The norm is at least the largest magnitude, and is not finite if any number is NaN or inf.
    return numbers if math.hypot(*filter(None, numbers)) < _FLOAT64_EXACT_INTEGER_LIMIT else None


def _detect_column_type(counters: Collection[Counter[str]], na_values: _NaValues) -> _ColumnType:
    """Return the type of a column, given the row count of each distinct field.

    A column is numeric if at least a quarter of its non-missing fields are.  An occasional
    "unknown" among ages is therefore reported as an error, instead of silently making the column
    text.
    """
    total_count = sum(sum(counter.values()) for counter in counters)
    numeric_count = text_count = 0
    for counter in counters:
        for field, row_count in counter.items():
            if _is_numeric_field(field):
                numeric_count += row_count
                if 4 * numeric_count > total_count:
                    return "numbers"  # the remaining fields cannot change the result
            elif not na_values.is_missing(field):
                text_count += row_count
    if text_count > 3 * numeric_count:
        return "text"
    return "numbers" if numeric_count else "empty"


def _detect_sample_type(rows: list[_Row], column_index: int, na_values: _NaValues) -> _ColumnType:
    return _detect_column_type([Counter(map(itemgetter(column_index), rows))], na_values)


def _format_field(field: object) -> str:
    """Return repr(field) for an error message, truncated if it is long."""
    if isinstance(field, str) and len(field) > _MAX_MESSAGE_FIELD_LENGTH:
        return f"{field[:_MAX_MESSAGE_FIELD_LENGTH]!r}..."
    return repr(field)


# --- Dialect ---

# This section detects how a file is split into named columns, from the read options, the model
# hints and a sample of the first rows.  Only the search for padding reads the whole file.

_SAMPLE_ROW_COUNT = 200


class _Dialect(NamedTuple):
    """The format of a file."""

    syntax: _Syntax
    header: _Header
    names: list[str]  # the column names, which are unique and non-empty
    # The names as the options or the header give them, or [] for a headerless file.
    raw_names: list[str]
    na_values: _NaValues

    def format_description(self) -> str:
        delimiter = _DELIMITER_NAMES.get(self.syntax.delimiter, repr(self.syntax.delimiter))
        if self.syntax.arff:
            return f"{delimiter}-separated, ARFF"
        if self.header.line_number:
            return f"{delimiter}-separated, header on line {self.header.line_number}"
        return f"{delimiter}-separated, no header"


def _detect_dialect(
    file: TextIO, options: _ReadOptions, model: _ModelHints = _NO_HINTS
) -> _Dialect:
    """Return the dialect of `file`.  Raise ValueError if it is ambiguous."""
    na_values = _build_na_values(options, model.na_strings)
    line_offset = _validate_integer(options.skip_rows, options.format_option("skip_rows"))
    arff, line_offset = _parse_arff_header(file, line_offset)
    syntax = _detect_syntax(file, line_offset, arff, options, model)
    detect_header = partial(_detect_header, file, syntax, model.results, na_values)
    header = _detect_header_after_comments(file, line_offset, options, detect_header)

    raw_names = [name.strip() for name in options.names or (arff.names if arff else header.fields)]
    names = [name or f"col{i}" for i, name in enumerate(raw_names or [""] * header.column_count, 1)]
    if not options.names and not arff:
        names[0] = names[0].removeprefix("# ")  # numpy.savetxt writes `# x,y,kind`
    # Results are keyed by name, so the second `x` of `x,x,kind` would overwrite the first.
    [(mode, occurrence_count)] = Counter(names).most_common(1)
    if occurrence_count > 1:
        raise ValueError(
            f"{occurrence_count} columns are named {_format_field(mode)}; pass unique names with "
            f"{options.format_option('names')}"
        )
    return _Dialect(syntax, header, names, raw_names, na_values)


_ItemT = TypeVar("_ItemT")


def _get_second_half(items: list[_ItemT]) -> list[_ItemT]:
    """Return the second half of a sample, which is assumed to contain no title rows."""
    return items[len(items) // 2 :]


# --- Dialect: the delimiter ---

# This section detects how a line is split into fields.

_SCAN_BLOCK_SIZE = 2**16  # characters per read when scanning the file
_DELIMITER_NAMES = {"\t": "tab", ";": "semicolon", "|": "pipe", ",": "comma", " ": "space"}
_QUOTE_PADDING = (' "', '" ')
_TRAILING_PADDING = (" \n", " \r", "\t\n", "\t\r")

_QUOTED_TEXT_PATTERN = re.compile(r'("[^"]*")+')  # "Smith, J" or "a ""b"" c"

# A number that contains a comma and is bounded by other delimiters: the 1,5 of `1,5;a`.
_COMMA_NUMBER_PATTERN = re.compile(
    r"""
    (?<![^\s;|])
    (
        [-+\u2212\d]+ ([.']\d{3})* , [-+\u2212\deE%]+     # decimal comma: 1.234,5
      | [-+\u2212]? [1-9]\d{0,2} (,\d{3})+ (\.\d*)? %?    # thousands comma: 36,328.53
    )
    (?![^\s;|])
    """,
    re.VERBOSE,
)


class _Syntax(NamedTuple):
    """How the lines of a file are split into fields."""

    delimiter: str
    is_padded: bool  # spaces around quotes or, if spaces delimit, at the end of a line
    has_tabs: bool  # tabs among space delimiters
    arff: _ArffHeader | None


def _detect_syntax(
    file: TextIO,
    line_offset: int,
    arff: _ArffHeader | None,
    options: _ReadOptions,
    model: _ModelHints,
) -> _Syntax:
    """Use the explicit delimiter, else one that ARFF allows, else the detected one."""
    lines = _iter_lines(file, line_offset, arff)
    sample = "".join(islice(filter(str.strip, lines), _SAMPLE_ROW_COUNT))
    sample = _QUOTED_TEXT_PATTERN.sub('"', sample)  # ignore delimiters inside quotes
    if options.delimiter is not None:
        delimiter = _validate_delimiter(options.delimiter, options.format_option("delimiter"))
    elif arff:
        delimiter = _detect_arff_delimiter(sample)
    elif model.delimiter and _detect_single_column(sample, model.delimiter, options.decimal, model):
        delimiter = model.delimiter
    else:
        delimiter = _detect_delimiter(sample, options, model)
    is_padded = _has_any_substring(file, _TRAILING_PADDING if delimiter == " " else _QUOTE_PADDING)
    return _Syntax(delimiter, is_padded, delimiter == " " and "\t" in sample, arff)


def _validate_delimiter(delimiter: str, parameter_name: str) -> str:
    """Return the character for `delimiter`, which may be a name such as "tab".

    Raise ValueError if it is invalid.
    """
    character_by_name = {name: character for character, name in _DELIMITER_NAMES.items()}
    character = "\t" if delimiter == "\\t" else character_by_name.get(delimiter, delimiter)
    if len(character) != 1 or character in '"\r\n':
        raise ValueError(f"{parameter_name} must be one character, tab or space, got {delimiter!r}")
    return character


def _detect_single_column(
    sample: str, delimiter: str, decimal: str | None, model: _ModelHints
) -> bool:
    """Return True if each line of `sample` is one number in the format of the model's file.

    Text lines such as a header are allowed, unless a candidate delimiter occurs both in them and in
    the data: under `pay,n`, the line `1200,5` has two fields.  `decimal` is the explicit separator.
    Raise ValueError if each line could be one field or two.
    """
    if not sample or delimiter in sample or "\t" in sample:  # a tab never separates thousands
        return False
    lines = [line.strip() for line in sample.splitlines()]
    # Under a known header, either decimal separator is accepted.
    has_header = _normalize_column_name(lines[0]) in map(_normalize_column_name, model.results)
    known_decimal = decimal or model.decimal
    if has_header:
        text_lines = [line for line in lines[1:] if not _is_numeric_field(line)]
    else:
        decimal = known_decimal or _get_default_decimal_separator(delimiter)
        text_lines = [line for line in lines if isinstance(_parse_field(line, decimal), str)]
    candidates = set(_DELIMITER_NAMES).intersection("".join(_get_second_half(lines)))
    if candidates.intersection("".join(text_lines)):
        return False

    # Without a header, `22,0` and `45 300` can each be two fields.
    may_be_pairs = not known_decimal and all("," in line for line in lines) and not has_header
    are_grouped = all(
        _GROUPED_NUMBER_PATTERN.fullmatch(line) and not _AMBIGUOUS_NUMBER_PATTERN.fullmatch(line)
        for line in lines
    )
    if candidates and are_grouped and not may_be_pairs:
        results = model.results.values()
        may_be_pairs = not any(
            _is_magnitude_plausible(result, has_thousands_separator=True) for result in results
        )
    if may_be_pairs:
        raise ValueError(
            f"ambiguous delimiter: {_format_field(lines[0])} could be one field or two; pass "
            f"--delimiter {min(candidates)!r} for two, or --delimiter ';' for one"
        )
    return True


def _detect_delimiter(sample: str, options: _ReadOptions, model: _ModelHints) -> str:
    """Return the delimiter that occurs in most lines and isolates a numeric or quoted field.

    In `Smith, J;1,5;a` both candidates occur, but only the semicolon isolates a number.  The space
    has the lowest priority, because it also isolates a number in `12 Main St`.
    """
    all_lines = list(filter(str.strip, sample.splitlines()))
    lines = [_COMMA_NUMBER_PATTERN.sub("0", line) for line in _get_second_half(all_lines)]

    def is_common(delimiter: str) -> bool:
        return sum(delimiter in line for line in lines) > len(lines) / 2

    def is_candidate(delimiter: str) -> bool:
        fields = (field for line in lines for field in line.split(delimiter))
        return delimiter != " " and any(f == '"' or _is_numeric_field(f) for f in fields)

    common = list(filter(is_common, _DELIMITER_NAMES))
    candidates = list(filter(is_candidate, common))
    if model.delimiter and model.delimiter in candidates:
        return model.delimiter
    if len(candidates) > 1:
        raise ValueError(
            f"ambiguous delimiter: both {candidates[0]!r} and {candidates[1]!r} split the rows; "
            f"pass {options.format_option('delimiter')}"
        )
    if common == [" "] and _is_comma_delimited(all_lines, is_saved=model.delimiter == ","):
        return ","
    if model.delimiter == " " and "\t" in common and _has_spaced_header(all_lines, model.results):
        return " "
    if common:
        return (candidates or common)[0]
    # A single column: choose a delimiter that does not split a decimal comma.
    return ";" if options.decimal == "," else ","


def _is_comma_delimited(lines: list[str], is_saved: bool) -> bool:
    """Return True if the commas of lines such as `Patient 5,155.5` are delimiters.

    Each line below any title must have the same number of commas, and either the first of them is
    a header that the commas split, or the model saved the comma and there is no title.
    """
    comma_count = lines[-1].count(",")
    *rows, first = takewhile(lambda line: line.count(",") == comma_count, reversed(lines))
    if not comma_count or 2 * len(rows) < len(lines) - 1:
        return False
    splits_header = "," in _COMMA_NUMBER_PATTERN.sub("0", first)
    return splits_header or (is_saved and len(rows) == len(lines) - 1)


def _has_spaced_header(lines: list[str], feature_names: Iterable[str]) -> bool:
    """Return True if a line above the first tab has all `feature_names` as separate words."""
    names = set(map(_normalize_column_name, feature_names))
    leading = takewhile(lambda line: "\t" not in line, lines)
    return any(names.issubset(line.casefold().split()) for line in leading)


def _has_any_substring(file: TextIO, substrings: Iterable[str]) -> bool:
    """Return True if `file`, followed by a newline, has any of the two-character `substrings`."""
    file.seek(0)
    text = ""
    for block in chain(iter(partial(file.read, _SCAN_BLOCK_SIZE), ""), ["\n"]):
        text = text[-1:] + block
        # Searching for one character is much faster, and usually rules the substring out.
        if any(item[0] in text and item[1] in text and item in text for item in substrings):
            return True
    return False


# --- Dialect: the header ---

# This section finds the first data line, below any comments, title rows and header.


class _Header(NamedTuple):
    """What precedes the data rows of a file."""

    column_count: int
    data_line_offset: int  # the number of lines before the first data row
    fields: Sequence[str] = ()  # empty if there is no header row
    line_number: int | None = None
    has_row_names: bool = False
    is_unique_text: bool = False  # the row could only be a header; see _is_unique_text_row()
    is_assumed_absent: bool = False  # no header was detected, and no option rules one out


def _detect_header_after_comments(
    file: TextIO,
    line_offset: int,
    options: _ReadOptions,
    detect_header: Callable[[int, _ReadOptions], _Header],
) -> _Header:
    """Return the header, skipping the leading lines that start with "# " if they are comments.

    If the last such line has the table's field count, it is the header itself, as numpy.savetxt
    writes it, unless the row below it could only be a header.  If there is no header at all, no
    line is skipped, because "# 12" can be data.
    """
    lines = enumerate(_iter_lines(file, line_offset), line_offset + 1)
    leading = takewhile(lambda item: item[1].startswith("# ") or item[1].isspace(), lines)
    last_comment = max((number for number, line in leading if line.strip()), default=None)
    if last_comment and options.header is not False:
        has_field_count = False
        with suppress(ValueError):  # raised if the line is too short or too long for a header
            detect_header(last_comment - 1, options._replace(header=True, names=None))
            has_field_count = True
        with suppress(ValueError):
            header = detect_header(last_comment, options._replace(header=None))
            if header.line_number and (header.is_unique_text or not has_field_count):
                return header
        header = detect_header(last_comment - 1, options)
        if header.line_number:
            return header
    return detect_header(line_offset, options)


def _detect_header(
    file: TextIO,
    syntax: _Syntax,
    feature_names: Iterable[str],
    na_values: _NaValues,
    line_offset: int,
    options: _ReadOptions,
) -> _Header:
    """Return the header below the first `line_offset` lines.  `feature_names` are the model's."""
    sample = dict(islice(_iter_numbered_rows(file, syntax, line_offset), _SAMPLE_ROW_COUNT))
    if not sample:
        raise ValueError("no data: the file has no data rows")
    field_count = _detect_field_count(list(sample.values()))
    column_count = len(options.names) if options.names else field_count
    if syntax.arff or options.header is False:
        return _Header(column_count, line_offset)

    line_number = min(sample) if options.header else _find_first_non_title_line(sample, field_count)
    first_row = sample[line_number]
    # A quoted name can span lines.
    last_line_number = line_number + len(_LINE_BREAK_PATTERN.findall(",".join(first_row)))
    validate_row = partial(_validate_row, syntax.delimiter, column_count, options.format_option)
    data_rows = [validate_row(*item) for item in sample.items() if item[0] > line_number]

    if syntax.delimiter == " " and first_row[0] == "#" and len(first_row) > 1:
        first_row = first_row[1:]  # numpy.savetxt writes `# x y kind`
    if len(first_row) == field_count - 1 and first_row[0].strip():
        data_lines = _iter_csv_lines(file, syntax, last_line_number)
        if _has_row_name_column(data_rows, next(filter(str.strip, data_lines), "")):
            first_row = ["", *first_row]  # R omits the header field of its row names
    if options.header and options.names:  # the names replace the header, whatever its length
        first_row = (first_row + [""] * column_count)[:column_count]
    skip_flag = options.format_option("skip_rows", last_line_number)
    first_row = validate_row(line_number, first_row, f"pass {skip_flag} if it is a title")

    is_data_like = _is_data_like(first_row, options.names or (), feature_names, na_values)
    name_indices = _find_header_like_columns(first_row, data_rows, is_data_like, na_values)
    is_unique_text = _is_unique_text_row(first_row, data_rows, na_values)
    if options.header or _is_unambiguous_header(first_row, data_rows, name_indices, is_unique_text):
        has_row_names = _has_unnamed_index(options.names or first_row, data_rows)
        return _Header(
            column_count, last_line_number, first_row, line_number, has_row_names, is_unique_text
        )
    _check_no_title_rows(sample, line_number, syntax.delimiter, options.format_option)
    _check_header_ambiguity(first_row, line_number, name_indices, options.format_option)
    return _Header(column_count, line_offset, is_assumed_absent=True)


def _detect_field_count(rows: list[_Row]) -> int:
    """Return the modal field count of `rows`, excluding fields added by trailing delimiters."""
    [(mode, _)] = Counter(map(len, _get_second_half(rows))).most_common(1)
    return min(mode, max(map(_get_trimmed_length, rows)))


def _find_first_non_title_line(sample: dict[int, _Row], field_count: int) -> int:
    """Return the first line that is not a title: text in the first field only, as in `Survey,,`."""
    for line_number, row in sample.items():
        if field_count == 1 or _get_trimmed_length(row) > 1 or _is_numeric_field(row[0]):
            return line_number
    return min(sample)


def _has_row_name_column(rows: list[_Row], first_line: str) -> bool:
    """Return True if the first column holds row names: unique text, or R's consecutive integers.

    Ages under a header that is missing a name are neither.  R quotes the row numbers of a subset,
    so a quote at the start of `first_line` counts as text.
    """
    fields = [row[0].strip() for row in rows]
    if _are_consecutive_integers(fields, start=0) or _are_consecutive_integers(fields, start=1):
        return True
    is_text = first_line.startswith('"') or not any(map(_is_numeric_field, fields))
    return is_text and _are_unique_identifiers(fields)


def _has_unnamed_index(names: Sequence[str], rows: list[_Row]) -> bool:
    """Return True if only the first column is unnamed, like pandas' index in `,x,y,kind`."""
    first, *others = [name.strip() for name in names]
    return not first and all(others) and _are_unique_identifiers([row[0] for row in rows])


def _are_unique_identifiers(fields: list[str]) -> bool:
    """Return True if `fields` are distinct, and each is text or an unsigned integer."""
    names = {
        field for field in map(str.strip, fields) if field.isdigit() or not _is_numeric_field(field)
    }
    return len(names) == len(fields)


def _are_consecutive_integers(fields: Sequence[str], start: int) -> bool:
    return all(field.strip() == str(number) for number, field in enumerate(fields, start))


def _is_data_like(
    row: _Row, explicit_names: Sequence[str], feature_names: Iterable[str], na_values: _NaValues
) -> bool:
    """Return True if `row` looks like data on its own.

    It does if it contains a number (`1,ok,a`), if names are known and it contains none of them
    (`,C5,good`), or if a feature of the model has a missing value instead of its name (`NA,spam`
    for the names x and spam).
    """
    features = set(map(_normalize_column_name, feature_names))
    known_names = features.union(map(_normalize_column_name, explicit_names))
    if known_names and known_names.isdisjoint(map(_normalize_column_name, row)):
        return True
    return any(map(_is_numeric_field, row)) or any(
        _normalize_column_name(name) in features and field != name and na_values.is_missing(field)
        for name, field in zip(explicit_names, row)
    )


def _find_header_like_columns(
    first_row: _Row, data_rows: list[_Row], is_data_like: bool, na_values: _NaValues
) -> list[int]:
    """Return the indices of the first two numeric columns whose field in `first_row` is text.

    Text above an empty column counts too, as in a header-only file, unless the row `is_data_like`.
    """
    accepted_types = ("numbers",) if is_data_like else ("numbers", "empty")
    indices = (
        i
        for i, field in enumerate(first_row)
        if na_values.is_text(field)
        and _detect_sample_type(data_rows, i, na_values) in accepted_types
    )
    return list(islice(indices, 2))  # two are conclusive


def _is_unambiguous_header(
    first_row: _Row, data_rows: list[_Row], name_indices: list[int], is_unique_text: bool
) -> bool:
    """Return True for two names above numbers, or one in a row with no data-like field."""
    if len(name_indices) > 1:
        return True
    index = [row[0] for row in data_rows]
    if first_row[:3] == ["", "0", "1"] and index and _are_consecutive_integers(index, start=0):
        return True  # pandas' default column names above its default index
    return bool(name_indices) and is_unique_text


def _is_unique_text_row(row: _Row, later_rows: list[_Row], na_values: _NaValues) -> bool:
    """Return True if `row` has no number, and no value that recurs in its column."""
    return not any(
        _is_numeric_field(field) or (field in column and not na_values.is_missing(field))
        for field, *column in zip(row, *later_rows)
    )


def _check_no_title_rows(
    sample: dict[int, _Row], first_line: int, delimiter: str, format_option: _OptionFormatter
) -> None:
    """Raise ValueError for a title without a header: it could be a row with missing values."""
    title_lines = [line_number for line_number in sample if line_number < first_line]
    if not title_lines:
        return
    title = sample[title_lines[-1]][0]
    skip_flag = format_option("skip_rows", first_line - 1)
    if delimiter == "\t" and len(title.split()) == len(sample[first_line]):
        raise _ContentError(
            f"line {title_lines[-1]}: {_format_field(title)} has spaces where the rows have tabs; "
            f"pass {format_option('delimiter', 'space')} if it names the columns, or {skip_flag}"
        )
    raise _ContentError(
        f"line {title_lines[-1]}: {_format_field(title)} looks like a title; pass {skip_flag}, or "
        f"{format_option('header', False)} if it is data"
    )


def _check_header_ambiguity(
    first_row: _Row, line_number: int, name_indices: list[int], format_option: _OptionFormatter
) -> None:
    """Raise ValueError if `first_row` could be either a header or data.

    The header `age,2019,kind` is indistinguishable from the typo `O.28,7,a`, and pandas' default
    header `0,1,2` from a data row.
    """
    hint = f"pass {format_option('header', True)} or {format_option('header', False)}"
    if name_indices:
        i = name_indices[0]
        raise _ContentError(
            f"line {line_number}, column {i + 1}: ambiguous header: "
            f"{_format_field(first_row[i].strip())} could be a column name or an invalid number; "
            f"{hint}"
        )
    if [field.strip() for field in first_row[:3]] == ["0", "1", "2"]:
        raise ValueError(
            f"line {line_number}: ambiguous header: 0, 1, 2 could be column names or data; {hint}"
        )


# --- ARFF ---

# ARFF, Weka's format, declares its columns before the data, and has its own quoting and comment
# syntax.  This section parses the declarations, and converts each data line to CSV syntax.

# These regexes are strings, which re compiles on first use, to keep them out of the startup time.

# A quoted token with backslash escapes: 'it\'s' or "a b".
_ARFF_QUOTED_REGEX = r"""(?<![^\s,{])(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")"""
_ARFF_ESCAPE_REGEX = r"\\(.)"
# @attribute 'petal width' real
_ARFF_ATTRIBUTE_REGEX = rf"(?i)@attribute\s+(?P<name>{_ARFF_QUOTED_REGEX}|[^\s{{]+)\s*(?P<type>.*)"
# @outputs kind (KEEL's declaration of the class column)
_ARFF_OUTPUT_REGEX = rf"(?i)@outputs?\s+(?P<name>{_ARFF_QUOTED_REGEX}|[^%]+)"
# Each value of {no,'not sure'}, or the trailing comment
_ARFF_NOMINAL_VALUE_REGEX = rf"({_ARFF_QUOTED_REGEX}|[^\s,{{}}%]+)|%.*"
# The syntax in a data line that csv would parse differently from Weka
_ARFF_NON_CSV_SYNTAX_REGEX = rf"""(?x)
      (?P<quoted> {_ARFF_QUOTED_REGEX} )
    | (?P<comma> (?<![ \t]) [ \t]+ , [ \t]* | , [ \t]+ )  # a comma with adjacent whitespace
    | (?P<unclosed> (?<![^\s,]) ['"] )                    # an opening quote that is never closed
    | (?P<missing> (?<![^\s,]) \? (?![^\s,%]) )           # an unquoted ?
    | (?P<brace> \{{ )                                    # a sparse row, or a weight: a {{5}}
    | %.*                                                 # a comment
"""


class _ArffHeader(NamedTuple):
    """The attribute declarations of an ARFF file."""

    names: list[str]
    types: list[str]  # the raw type of each column: real, string or {no,yes}
    label: str | None  # the name of the class column

    def is_numeric(self, column_index: int) -> bool:
        return self.types[column_index].lower().startswith(("numeric", "real", "integer"))

    def parse_classes(self, column_index: int) -> list[str]:
        """Return the declared values of a nominal attribute, or [] for any other type."""
        if not self.types[column_index].startswith("{"):
            return []
        tokens = re.findall(_ARFF_NOMINAL_VALUE_REGEX, self.types[column_index])
        return [_unquote_arff_token(token) for token in tokens if token]


def _parse_arff_header(file: TextIO, line_offset: int) -> tuple[_ArffHeader | None, int]:
    """Return the ARFF declarations, or None for another format, and the line offset after them."""
    lines = enumerate(map(str.strip, _iter_lines(file, line_offset)), line_offset + 1)
    first_line = next((line for _, line in lines if line and not line.startswith("%")), "")
    if not first_line.lower().startswith("@relation"):
        return None, line_offset
    names, types, label = [], [], None
    for line_number, line in lines:
        if match := re.match(_ARFF_ATTRIBUTE_REGEX, line):
            names.append(_unquote_arff_token(match["name"]))
            types.append(match["type"])
        elif match := re.match(_ARFF_OUTPUT_REGEX, line):
            label = _unquote_arff_token(match["name"].strip())
        elif line.lower().startswith("@data"):
            return _ArffHeader(names, types, label) if types else None, line_number
    raise ValueError("no data: the ARFF header has no @data line")


def _detect_arff_delimiter(sample: str) -> str:
    """Return a comma, space or tab.  In ARFF, pipes and semicolons are part of a value."""
    if "," in sample:
        return ","
    return " " if " " in sample else "\t"


def _unquote_arff_token(token: str) -> str:
    """Return `token` without its quotes, and with backslash escapes decoded."""
    if not token.startswith(("'", '"')):
        return token
    escapes = {"n": "\n", "r": "\r", "t": "\t"}
    return re.sub(_ARFF_ESCAPE_REGEX, lambda match: escapes.get(match[1], match[1]), token[1:-1])


def _convert_arff_lines(lines: Iterator[str], line_offset: int, arff: _ArffHeader) -> Iterator[str]:
    """Yield each ARFF data line with CSV quoting and without its comment."""
    # An unquoted ? is always missing, so it must stay distinct from a declared class '?'.
    has_question_class = any("?" in arff.parse_classes(i) for i in range(len(arff.names)))
    line_number = line_offset

    def convert_token(match: re.Match[str]) -> str:
        if match["quoted"]:
            return '"' + _unquote_arff_token(match["quoted"]).replace('"', '""') + '"'
        if match["comma"]:
            return ","
        if match["missing"]:
            return '""' if has_question_class else "?"
        if match["unclosed"]:
            raise ValueError(f"line {line_number}: unclosed quote; close or remove it")
        if match["brace"] and match.string[: match.start()].strip():
            raise ValueError(f"line {line_number}: instance weights are not supported; remove them")
        if match["brace"]:
            raise ValueError(f"line {line_number}: sparse ARFF is not supported; save it as dense")
        return ""

    pattern = re.compile(_ARFF_NON_CSV_SYNTAX_REGEX)
    for line in lines:
        line_number += 1
        yield pattern.sub(convert_token, line).strip()


# --- Rows ---

# This section iterates over the raw rows.  Each iteration rewinds the file.  Line numbers are not
# stored: an error rereads the file to find its line.

_FIELDS_PER_CHUNK = 2000  # small enough to fit in the CPU cache
_FIELD_SIZE_LIMIT = 2**24  # the maximum characters per field
_FIELD_SIZE_LIMIT_LOCK = threading.Lock()
_LINE_BREAK_PATTERN = re.compile(r"\r\n?|\n")


class _RowReader:
    """Reads the data rows of a file, each normalized to the column count of its dialect."""

    def __init__(self, file: TextIO, dialect: _Dialect, format_option: _OptionFormatter) -> None:
        self.file, self.dialect, self.format_option = file, dialect, format_option
        self.names, self.na_values = dialect.names, dialect.na_values
        self.syntax, self.line_offset = dialect.syntax, dialect.header.data_line_offset

    def iter_lines(self) -> Iterator[str]:
        """Return the data lines.  In a one-column file, a blank line becomes an empty field."""
        if len(self.names) > 1 or self.syntax.arff:
            return _iter_csv_lines(self.file, self.syntax, self.line_offset)
        # Start at the first line, because `line_offset` can fall inside a CR CR LF.
        lines = _fill_blank_lines(_iter_lines(self.file, 0))
        return _normalize_whitespace(islice(lines, self.line_offset, None), self.syntax)

    def iter_chunks(self) -> Iterator[list[_Row]]:
        """Yield the rows in chunks, without blank lines."""
        delimiter, column_count = self.syntax.delimiter, len(self.names)
        csv_reader = _build_csv_reader(self.iter_lines(), delimiter)
        chunk_size = _SAMPLE_ROW_COUNT + _FIELDS_PER_CHUNK // column_count
        try:
            while rows := _read_rows(csv_reader, chunk_size, delimiter):
                if set(map(len, rows)) != {column_count}:
                    rows = [_normalize_row(row, delimiter, column_count) for row in rows]
                    rows = list(filter(None, rows))
                yield rows
        except csv.Error as error:
            deque(self.iter_numbered_rows(), maxlen=0)  # raises the same error, with its line
            raise ValueError(error) from None

    def read_first_chunk(self) -> list[_Row]:
        """Return a sample of the rows: at least 200 if available, at any column count."""
        return next(self.iter_chunks(), [])

    def iter_fields(self, indices: Collection[int]) -> Iterator[tuple[int, set[str]]]:
        """Yield (column index, distinct fields) for each of `indices` in each chunk."""
        return ((i, set(map(itemgetter(i), rows))) for rows in self.iter_chunks() for i in indices)

    def iter_numbered_rows(self) -> Iterator[tuple[int, _Row]]:
        """Yield (line number, row) for each non-blank row.  Much slower than reading chunks."""
        validate = partial(
            _validate_row, self.syntax.delimiter, len(self.names), self.format_option
        )
        for line_number, row in _iter_numbered_rows(self.file, self.syntax, self.line_offset):
            yield line_number, validate(line_number, row)

    def find_field(self, column_index: int, fields: Iterable[str]) -> tuple[str, str]:
        """Return the location and text of the first occurrence of any of `fields` in a column."""
        name = self.names[column_index][:_MAX_MESSAGE_FIELD_LENGTH]
        column = f"column {column_index + 1} ({name})"
        targets = set(map(str.strip, fields))
        for line_number, row in self.iter_numbered_rows():
            if (field := row[column_index].strip()) in targets:
                return f"line {line_number}, {column}", field
        return column, ""  # the field is in a blank row, which has no line number

    def build_field_error(self, column_index: int, field: str, problem: str) -> ValueError:
        """Return an error that reports `problem` at the first occurrence of `field`."""
        location, _ = self.find_field(column_index, [field])
        return ValueError(f"{location}: {problem}")


class _CsvReader(Protocol):
    """The subset of the csv reader's interface that this module uses."""

    @property
    def line_num(self) -> int: ...

    def __iter__(self) -> Iterator[_Row]: ...


def _iter_numbered_rows(
    file: TextIO, syntax: _Syntax, line_offset: int
) -> Iterator[tuple[int, _Row]]:
    """Yield (line number, row) for each non-blank row, without normalizing its length."""
    csv_reader = _build_csv_reader(_iter_csv_lines(file, syntax, line_offset), syntax.delimiter)
    line_number = line_offset + 1
    try:
        while rows := _read_rows(csv_reader, 1, syntax.delimiter):
            [row] = rows
            if _get_trimmed_length(row):
                yield line_number, row
            line_number = line_offset + csv_reader.line_num + 1
    except csv.Error as error:
        raise _ContentError(f"line {line_number}: {error}") from None


def _build_csv_reader(lines: Iterator[str], delimiter: str) -> _CsvReader:
    """Return a strict csv reader; in lenient mode an unclosed quote would consume later rows."""
    # With skipinitialspace, a run of spaces is one delimiter.
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter == " ", strict=True)


def _read_rows(csv_reader: _CsvReader, row_count: int, delimiter: str) -> list[_Row]:
    """Read up to `row_count` rows, temporarily raising csv's process-wide field size limit."""
    start = csv_reader.line_num
    with _FIELD_SIZE_LIMIT_LOCK:
        previous_limit = csv.field_size_limit(_FIELD_SIZE_LIMIT)
        try:
            rows = list(islice(csv_reader, row_count))
        except csv.Error as error:
            raise csv.Error(f"unclosed quote, or a field that is too long ({error})") from None
        finally:
            csv.field_size_limit(previous_limit)
    if delimiter in "\t|" and csv_reader.line_num - start > len(rows):
        for row in rows:
            _check_quoted_line_breaks(row, delimiter)
    return rows


def _check_quoted_line_breaks(row: _Row, delimiter: str) -> None:
    """Raise csv.Error if `row` spans lines that each have as many fields as it does.

    Database exports do not quote their fields, so two unpaired quotes would consume the rows
    between them.
    """
    lines = list(filter(None, _LINE_BREAK_PATTERN.split(delimiter.join(row))))
    if len(lines) < 2 or len(row) < 2:
        return
    if all(line.count(delimiter) == len(row) - 1 for line in lines):
        raise csv.Error(
            f"ambiguous quotes: these {len(lines)} lines could be one row or {len(lines)}; remove "
            "the unpaired quotes, or export the file as comma-separated CSV"
        )


def _iter_csv_lines(file: TextIO, syntax: _Syntax, line_offset: int) -> Iterator[str]:
    """Return the lines after the first `line_offset`, in a syntax that csv can parse."""
    return _normalize_whitespace(_iter_lines(file, line_offset, syntax.arff), syntax)


def _normalize_whitespace(lines: Iterator[str], syntax: _Syntax) -> Iterator[str]:
    """Return `lines` without the tabs and padding that csv would parse as part of a field."""
    if syntax.has_tabs:
        lines = map(str.expandtabs, lines)
    return _strip_padding(lines, syntax.delimiter) if syntax.is_padded else lines


def _iter_lines(file: TextIO, line_offset: int, arff: _ArffHeader | None = None) -> Iterator[str]:
    """Rewind `file`, and return the lines after the first `line_offset`, converted from ARFF."""
    file.seek(0)
    if file.read(1) != "\N{BYTE ORDER MARK}":  # Excel prefixes UTF-8 with a BOM
        file.seek(0)
    lines = islice(file, line_offset, None)
    return _convert_arff_lines(lines, line_offset, arff) if arff else lines


def _strip_padding(lines: Iterator[str], delimiter: str) -> Iterator[str]:
    """Yield `lines` without the spaces around quoted fields, as in `1, "Smith, J" , a`.

    If spaces delimit, also strip trailing spaces, which csv would read as an empty last field.
    """
    escaped = re.escape(delimiter)
    quoted_field_pattern = re.compile(
        rf"""
        (?<![^{escaped}]) \ *            # leading spaces of a field
        (?P<field>
            " [^"]* (?:""[^"]*)*         # quoted text, in which a quote is doubled
            (?P<closing> "? )            # absent if the field continues on the next line
        )
        (?: \ + (?![^{escaped}\r\n]) )?  # trailing spaces of the field
        """,
        re.VERBOSE,
    )
    is_quote_open = False  # True if a quoted field continues from the previous line

    def strip_field(match: re.Match[str]) -> str:
        nonlocal is_quote_open
        is_quote_open = not match["closing"]
        return match["field"]

    for line in lines:
        if '"' in line:
            # If the field began on a previous line, prepend its opening quote.
            prefix = '"' if is_quote_open else ""
            line = quoted_field_pattern.sub(strip_field, prefix + line).removeprefix(prefix)
        if delimiter == " " and not is_quote_open:
            text = line.rstrip("\r\n")
            line = text.rstrip(" ") + line[len(text) :]
        yield line


def _fill_blank_lines(lines: Iterator[str]) -> Iterator[str]:
    """Yield `lines`, replacing each blank or all-space line with an empty quoted field.

    That is how polars, DuckDB and pyarrow write a null in a one-column file.  CR CR LF, which
    Python's csv module writes to a text-mode file on Windows, is a single line ending.
    """
    previous = ""
    for line in lines:
        is_blank = line.isspace() and not (line == "\r\n" and previous.endswith("\r"))
        yield '""\n' if is_blank else line
        previous = line


def _validate_row(
    delimiter: str,
    column_count: int,
    format_option: _OptionFormatter,
    line_number: int,
    row: _Row,
    hint: str = "",
) -> _Row:
    """Return `row` normalized to `column_count` fields, or raise ValueError with its line."""
    try:
        return _normalize_row(row, delimiter, column_count)
    except csv.Error as error:
        hint = hint or f"see {format_option('skip_rows')}"
        raise _ContentError(
            f"line {line_number}: {error}; correct the row, or {hint}; see also "
            f"{format_option('delimiter')} and {format_option('names')}"
        ) from None


def _normalize_row(row: _Row, delimiter: str, column_count: int) -> _Row:
    """Return `row` with `column_count` fields, or [] for a blank line.  Otherwise raise csv.Error.

    This removes the trailing delimiters that spreadsheets write, and repeated alignment tabs.  A
    short row is never padded: in `1,a` under `x,y,kind`, the absent column is unknown.
    """
    length = _get_trimmed_length(row)
    if length <= column_count <= len(row):
        return row[:column_count]
    if not length:
        return []
    if delimiter.isspace():
        fields = [part for field in row for part in field.split("\t") if part.strip()]
        if len(fields) == column_count:
            return fields
    raise csv.Error(f"expected {column_count} fields, got {len(row)} when split at {delimiter!r}")


def _get_trimmed_length(row: _Row) -> int:
    """Return the length of `row` without its trailing blank fields."""
    length = len(row)
    while length and not row[length - 1].strip():
        length -= 1
    return length


# --- Column roles ---

# This section assigns a role to each column, from the names, the read options and the model.

_MAX_MESSAGE_COLUMN_NAMES = 50
_LABEL_COLUMN_NAMES = ("class", "label", "target")
_ID_COLUMN_PATTERN = re.compile(r"(?i:\bid\b)|[a-z]I[Dd]$")  # `case id` or PassengerId, not acid


class _ColumnRoles(NamedTuple):
    """The 0-based indices of the label, weight, feature and skipped columns."""

    label: int
    is_label_defaulted: bool  # no option, model or @outputs selects the label column
    weight: int | None
    features: list[int]
    are_features_defaulted: bool  # if True, counting skips the non-numeric features
    skipped: dict[int, str]  # the skip reason, by column index


def _resolve_column_roles(
    reader: _RowReader, options: _ReadOptions, model: _ModelColumns | None = None
) -> _ColumnRoles:
    """Assign a role to each column.  An option overrides the model, which overrides the default."""
    names, format_option = reader.names, reader.format_option
    label = _resolve_column_index(options.label, names, model.label if model else None)
    saved_weight = model.weight if model and model.weight != label else None
    weight = _resolve_column_index(options.weight, names, saved_weight)
    if label is None:
        label = _find_declared_label(reader)
    is_label_defaulted = label is None
    if label is None:
        label = _find_default_label(reader, weight)

    selected = list(model.results) if model else _find_column_indices(options.columns or [], names)
    excluded = _find_column_indices(options.exclude, names)
    selector = "the model discretizes" if model else f"{format_option('columns')} selects"
    selections: dict[str, Collection[int | None]] = {
        f"{format_option('weight')} selects": [weight],
        selector: selected,
        f"{format_option('exclude')} selects": excluded,
    }
    for description, indices in selections.items():
        if label in indices:
            raise _LabelColumnError(
                f"{description} the class column, {_format_field(names[label])}; select another "
                f"class column with {format_option('label')}, or omit this one"
            )
    if weight in selected:
        raise ValueError(f"{selector} the weight column; omit it")

    skipped = {}
    are_features_defaulted = options.columns is None and not model
    if are_features_defaulted:
        selected = [i for i in range(len(names)) if i not in (label, weight)]
        skipped = {i: reason for i in selected if (reason := _get_skip_reason(reader.dialect, i))}
    skipped |= dict.fromkeys(excluded, "excluded")
    features = [i for i in selected if i not in skipped]
    return _ColumnRoles(
        label, is_label_defaulted, weight, features, are_features_defaulted, skipped
    )


def _resolve_column_index(
    key: _ColumnKey | None, names: Sequence[str], default: int | None = None
) -> int | None:
    """Return the index of the column `key`, or `default` if `key` is None."""
    return default if key is None else _find_column_indices([key], names)[0]


def _find_declared_label(reader: _RowReader) -> int | None:
    """Return the index of the column that ARFF's @outputs declares, or None."""
    arff = reader.syntax.arff
    try:
        return _resolve_column_index(arff.label if arff else None, reader.names)
    except ValueError as error:
        raise ValueError(
            f"invalid @outputs; correct it, or pass {reader.format_option('label')}: {error}"
        ) from None


def _find_default_label(reader: _RowReader, weight: int | None) -> int:
    """Return the index of the last non-weight column, unless another is named like a label."""
    candidates = [i for i in range(len(reader.names)) if i != weight]
    last = max(candidates, default=0)
    # In `target,age,foreign` the last column may also be binary, and would be accepted silently.
    named = [i for i in candidates if reader.names[i].lower() in _LABEL_COLUMN_NAMES]
    if named and last not in named:
        problem = f"defaults to the last, but another is named {reader.names[named[0]]!r}"
        raise _build_label_column_error(reader, last, problem)
    return last


def _get_skip_reason(dialect: _Dialect, column_index: int) -> str | None:
    """Return the reason for skipping a column based on the header alone, or None."""
    if dialect.syntax.arff and not dialect.syntax.arff.is_numeric(column_index):
        return "text"
    if column_index == 0 and dialect.header.has_row_names:
        return "row names"
    # An ID is numeric, but its cuts would only reflect the order of data entry.
    if _ID_COLUMN_PATTERN.search(dialect.names[column_index].replace("_", " ")):
        return "an ID"
    return None


def _find_column_indices(
    keys: Iterable[_ColumnKey], names: Sequence[str], by_number: bool = True
) -> list[int]:
    """Return the index of each key: an exact name, else a 1-based number or case-folded name."""
    index_by_name: dict[_ColumnKey, int] = {name: i for i, name in enumerate(names)}
    indices_by_alias = defaultdict(list)
    for i, name in enumerate(names):
        indices_by_alias[name.casefold()].append(i)
    if by_number:
        indices_by_alias.update({str(i + 1): [i] for i in range(len(names))})

    indices: dict[int, None] = {}  # used as an ordered set
    for key in dict.fromkeys(keys):
        matches = indices_by_alias[_normalize_column_name(key)]
        if key in index_by_name:
            matches = [index_by_name[key]]
        if not matches:
            raise ValueError(f"no column {key!r}; {_format_available_columns(names)}")
        if len(matches) > 1 or matches[0] in indices:
            raise ValueError(
                f"{key!r} does not identify a unique column; {_format_available_columns(names)}"
            )
        indices[matches[0]] = None
    return list(indices)


def _normalize_column_name(key: _ColumnKey) -> str:
    """Return `key` case-folded, and without the "# " prefix that a model may have saved."""
    return str(key).strip().casefold().removeprefix("# ")


def _format_available_columns(names: Sequence[str]) -> str:
    truncated_names = [
        name[:_MAX_MESSAGE_FIELD_LENGTH] for name in names[:_MAX_MESSAGE_COLUMN_NAMES]
    ]
    if len(names) > _MAX_MESSAGE_COLUMN_NAMES:
        truncated_names.append("...")
    return f"available columns: {', '.join(truncated_names)}"


# --- Field counts ---

# This section counts the raw fields of each feature column by raw label.  Memory is proportional to
# the number of distinct fields, and each is later parsed once per label.  A column is skipped on
# the counts of the whole file, so row order cannot affect that.

_MAX_RAW_LABELS = 2 * _MAX_CLASSES  # `a` and ` a` are two raw labels but one class
_ROW_NUMBER_DETECTION_MIN_ROWS = 20  # fewer rows can be consecutive by chance
_SMALL_MEASUREMENT_RANGE = range(2, 200)  # ages and heights can be distinct in a short table
_MAX_EXAMPLE_TEXT_LENGTH = 20  # characters of example text in a skip reason


_FieldCountsByLabel = dict[str, Counter[str]]  # one column's row counts, by raw label and field


class _FieldCounts(NamedTuple):
    """The counted fields of a file.  The dicts are keyed by column index."""

    columns: dict[int, _FieldCountsByLabel]  # weighted counts of the features that are not skipped
    fields: dict[int, list[str]]  # their distinct fields, once for each raw label
    labels: Counter[str]  # the unweighted row count of each raw label
    skipped: dict[int, str]  # the skip reason of every skipped column


def _count_fields(
    reader: _RowReader,
    roles: _ColumnRoles,
    parse_weights: Callable[[list[_Row]], list[int]] | None,
    progress: _ProgressCallback | None,
) -> _FieldCounts:
    """Count the fields of each feature, and skip the defaulted features that are not numeric."""
    is_text = reader.na_values.is_text
    placeholders = _select_text_placeholders(reader, roles.features)
    columns: dict[int, _FieldCountsByLabel] = {i: defaultdict(Counter) for i in roles.features}
    label_counts: Counter[str] = Counter()
    row_count = 0
    for chunk in reader.iter_chunks():
        for label, rows in _group_rows_by_label(chunk, roles.label).items():
            label_counts[label] += len(rows)
            weights = parse_weights(rows) if parse_weights else None
            for i, counts_by_label in columns.items():
                fields: Iterable[str] = map(itemgetter(i), rows)
                if i in placeholders:
                    fields = [placeholders[i] if is_text(field) else field for field in fields]
                if weights is None:
                    counts_by_label[label].update(fields)  # Counter.update() runs in C
                else:
                    _add_weighted_counts(counts_by_label[label], fields, weights)
        if len(label_counts) > _MAX_RAW_LABELS:
            problem = f"has more than {_MAX_CLASSES:,} classes"
            raise _build_label_column_error(reader, roles.label, problem)
        row_count += len(chunk)
        if progress:
            progress(f"read {row_count:,} rows")
    if not row_count:
        raise ValueError("no data: the file has no data rows")

    skipped = roles.skipped
    if roles.are_features_defaulted:
        skipped = skipped | _find_content_skip_reasons(columns, row_count, reader.na_values)
    columns = {i: columns[i] for i in columns if i not in skipped}
    if not columns:
        raise _build_no_numeric_column_error(reader, roles.label)
    distinct_fields = {i: _get_column_fields(columns[i]) for i in columns}
    return _FieldCounts(columns, distinct_fields, label_counts, skipped)


def _select_text_placeholders(reader: _RowReader, indices: list[int]) -> dict[int, str]:
    """Return a placeholder field for each column of high-cardinality text, such as IDs.

    Counting all text of such a column as the placeholder bounds the memory.
    """
    placeholders = {}
    # Inspect only the first chunk.
    for i, fields in islice(reader.iter_fields(indices), len(indices)):
        texts = list(filter(reader.na_values.is_text, fields))
        if len(texts) > _SAMPLE_ROW_COUNT / 2:
            placeholders[i] = min(texts)
    return placeholders


def _group_rows_by_label(rows: list[_Row], column_index: int) -> dict[str, list[_Row]]:
    """Group `rows` by raw label, so that one Counter.update() counts a column of a group."""
    groups = defaultdict(list)
    for row in rows:
        groups[row[column_index]].append(row)
    return groups


def _add_weighted_counts(counter: Counter[str], fields: Iterable[str], weights: list[int]) -> None:
    for field, weight in zip(fields, weights):
        counter[field] += weight


def _get_column_fields(counts_by_label: _FieldCountsByLabel) -> list[str]:
    """Return the distinct fields of a column, repeated for each label that they occur with."""
    return list(chain.from_iterable(counts_by_label.values()))


def _find_content_skip_reasons(
    columns: dict[int, _FieldCountsByLabel], row_count: int, na_values: _NaValues
) -> dict[int, str]:
    """Return a skip reason, by index, for each column of text, missing values or row numbers."""
    skipped = {}
    for i, counts_by_label in columns.items():
        column_type = _detect_column_type(counts_by_label.values(), na_values)
        if column_type == "empty":
            skipped[i] = "empty"
        elif column_type == "text":
            texts = filter(na_values.is_text, _get_column_fields(counts_by_label))
            example = min(map(str.strip, texts))
            skipped[i] = f"text such as {example[:_MAX_EXAMPLE_TEXT_LENGTH]!r}"
    # The only numeric column is a feature even if it holds 1, 2, 3.
    has_other_features = 0 in columns and len(columns) - len(skipped) > 1
    if has_other_features and _are_row_numbers(_get_column_fields(columns[0]), row_count):
        skipped[0] = "row numbers"  # row numbers would predict the class of a sorted file
    return skipped


def _are_row_numbers(fields: list[str], row_count: int) -> bool:
    """Return True if `fields` are row numbers: distinct digit strings, in any order, few gaps."""
    if row_count < _ROW_NUMBER_DETECTION_MIN_ROWS or len(fields) < row_count:
        return False
    integers = set()
    for field in fields:
        number = _parse_field(field, ".")
        if isinstance(number, str) or not field.strip().isdigit():
            return False
        integers.add(number)
    low, high = min(integers), max(integers)
    if low in _SMALL_MEASUREMENT_RANGE and high in _SMALL_MEASUREMENT_RANGE:
        return False
    return len(integers) == row_count and 2 * row_count > high - low + 1


def _build_no_numeric_column_error(reader: _RowReader, label: int) -> ValueError:
    """Return the error for a file without features, describing the dialect as a likely cause."""
    format_option = reader.format_option
    return _ContentError(
        f"no numeric column besides the class column, {_format_field(reader.names[label])} "
        f"({reader.dialect.format_description()}); see {format_option('label')}, "
        f"{format_option('columns')}, {format_option('delimiter')} and {format_option('encoding')}"
    )


# --- Number format ---

# This section resolves the decimal separator.  A number such as 1.200 is ambiguous, while 1,5 and
# 1,234.5 are evidence of the separator.

# A number whose only separator could mark decimals or thousands: 1.200 or 45,000.
_AMBIGUOUS_NUMBER_PATTERN = re.compile(
    r"[-+\u2212]?[1-9]\d{0,2}(?P<separator>[.,])\d\d(?P<last_digit>\d)%?"
)
# A line that is an integer without thousands separators: 950.
_UNGROUPED_INTEGER_PATTERN = re.compile(r"^ *[-+\u2212]?\d+%? *$", re.MULTILINE)
_CLOCK_TIME_PATTERN = re.compile(r"\s*([01]?\d|2[0-4])\.[0-5]\d\s*")  # 8.30, 08.30 or 24.00
_OPPOSITE_SEPARATOR = {".": ",", ",": "."}
# Maps a number to its digit pattern.  0 is preserved, because 0.200 is unambiguous.
_DIGIT_NORMALIZATION_TABLE = str.maketrans("23456789", "11111111")


class _NumberFormat(NamedTuple):
    """The decimal separator of a file."""

    decimal: str
    is_assumed: bool = False  # no number, option or model determines the separator


class _AmbiguousNumber(NamedTuple):
    """The properties of a number such as 1.200 that affect how it is read."""

    column_index: int
    separator: str
    ends_in_zero: bool


class _NumberSurvey(NamedTuple):
    """What the numbers of the parsed columns show about their decimal separator."""

    decimal_by_column: dict[int, str]  # the separator of each column that has evidence
    examples: dict[_AmbiguousNumber, str]  # a field of each kind, from the remaining columns
    integer_columns: set[int]  # the columns with an ungrouped integer


def _resolve_number_format(
    reader: _RowReader,
    indices: Collection[int],
    fields: Iterable[tuple[int, Collection[str]]],
    label: int | None,
    explicit_decimal: str | None,
    model: _ModelColumns | None,
) -> _NumberFormat:
    """Return the number format for the columns `indices`, or raise ValueError if it is ambiguous.

    `fields` yields (column index, fields of that column) until the file is exhausted.  In order of
    precedence, the decimal separator comes from the option, an unambiguous number in the same
    column, the other numeric columns, the model, and the delimiter's default.
    """
    if explicit_decimal:
        parameter_name = reader.format_option("decimal")
        return _NumberFormat(_validate_choice(explicit_decimal, (".", ","), parameter_name))
    if reader.syntax.arff:
        return _NumberFormat(".")
    delimiter = reader.syntax.delimiter
    results = model.results if model else {}
    saved_decimal = model.decimal if model and model.has_same_delimiter else None
    expected_decimal = saved_decimal or _get_default_decimal_separator(delimiter)

    # The first evidence of the expected separator is conclusive if the model saved it, or if no
    # other column can disagree.  A parsed column that disagrees is rejected by _parse_numbers().
    other_indices = _find_other_numeric_columns(reader, {label, *indices})
    conclusive_decimal = saved_decimal if other_indices else expected_decimal
    survey = _build_number_survey(
        fields, len(indices), conclusive_decimal, reader.na_values, results
    )
    if not survey.examples:
        decimal = next(iter(survey.decimal_by_column.values()), saved_decimal)
        return _NumberFormat(decimal or ".", is_assumed=not decimal)

    evidence = _scan_unambiguous_numbers(reader, [*survey.decimal_by_column, *other_indices])
    separators = set(evidence.values()).union(saved_decimal or ())
    decimal = min(separators, default=expected_decimal)
    is_saved = model is not None and model.decimal == decimal
    is_consistent = len(separators) <= 1 and (
        is_saved or not _is_weak_evidence(reader, evidence, decimal)
    )
    is_confirmed = bool(evidence) and decimal == expected_decimal
    for number, field in survey.examples.items():
        result = results.get(number.column_index)
        is_supported = bool(separators) or _is_default_safe(number, survey, delimiter, bool(model))
        is_plausible = not result or _is_magnitude_plausible(result, number.separator != decimal)
        if not (is_consistent and is_supported and (is_confirmed or is_plausible)):
            raise _build_ambiguous_decimal_error(reader, number, field)
    return _NumberFormat(decimal, is_assumed=not separators)


def _is_weak_evidence(
    reader: _RowReader, evidence: Collection[tuple[int, str]], decimal: str
) -> bool:
    """Return True if `evidence`, as (column index, number), may not consist of decimals at all.

    Between semicolons, 08.30 may be a clock time, unless those columns have another number with a
    point, such as 0.010.  Between commas, "1,2" may be a list, unless one is like "1.234,5".
    """
    if (reader.syntax.delimiter, decimal) == (";", "."):
        return all(
            _CLOCK_TIME_PATTERN.fullmatch(field)
            for _, fields in reader.iter_fields({i for i, _ in evidence})
            for field in fields
            if "." in field and _is_numeric_field(field)
        )
    return (reader.syntax.delimiter, decimal) == (",", ",") and not any(
        "," in number and _GROUPED_NUMBER_PATTERN.fullmatch(number) for _, number in evidence
    )


def _is_default_safe(
    number: _AmbiguousNumber, survey: _NumberSurvey, delimiter: str, has_model: bool
) -> bool:
    """Return True if `number` may be read with the delimiter's default, absent any evidence.

    Tabs and pipes have no convention.  Semicolons are also common with thousands commas, so their
    default needs a model to check the magnitudes.  An ungrouped integer such as 950 in the column
    suggests thousands between semicolons, and also if `number` ends in 0, because a writer that
    shortens 950.000 to 950 would also write 1.2.
    """
    if delimiter in "\t|" or number.separator != _get_default_decimal_separator(delimiter):
        return False
    has_integers = number.column_index in survey.integer_columns
    if delimiter == ";":
        return has_model and not has_integers
    return not (has_integers and number.ends_in_zero)


def _build_number_survey(
    columns: Iterable[tuple[int, Collection[str]]],
    column_count: int,
    conclusive_decimal: str | None,
    na_values: _NaValues,
    results: Mapping[int, Result],
) -> _NumberSurvey:
    """Inspect each column up to its first unambiguous number.

    Stop early once all `column_count` columns have one, or at evidence of `conclusive_decimal`.
    """
    decimal_by_column: dict[int, str] = {}
    examples: dict[_AmbiguousNumber, str] = {}
    integer_columns = set()
    for i, fields in columns:
        if i in decimal_by_column:
            continue
        text = "\n".join(fields)  # search all fields in one pass
        has_separator = "." in text or "," in text
        for field in filter(_is_numeric_field, map(str.strip, fields)) if has_separator else ():
            if match := _AMBIGUOUS_NUMBER_PATTERN.fullmatch(field):
                number = _AmbiguousNumber(i, match["separator"], match["last_digit"] == "0")
                examples.setdefault(number, field)
            elif decimal := _detect_field_decimal_separator(field):
                decimal_by_column[i] = decimal
                if decimal == conclusive_decimal or len(decimal_by_column) == column_count:
                    return _NumberSurvey(decimal_by_column, {}, set())
                break
        else:
            if i not in integer_columns and _has_ungrouped_integer(text, na_values, results.get(i)):
                integer_columns.add(i)
    undecided = {
        n: field for n, field in examples.items() if n.column_index not in decimal_by_column
    }
    return _NumberSurvey(decimal_by_column, undecided, integer_columns)


def _has_ungrouped_integer(text: str, na_values: _NaValues, result: Result | None) -> bool:
    """Return True if `text`, one field per line, has an ungrouped integer that is no sentinel."""
    sentinels = na_values.for_numbers.union(_get_sentinels(result.settings) if result else ())
    matches = _UNGROUPED_INTEGER_PATTERN.finditer(text)
    return any(_parse_field(match[0], ".") not in sentinels for match in matches)


def _find_other_numeric_columns(reader: _RowReader, ignored: Collection[int | None]) -> list[int]:
    """Return the columns outside `ignored` that can hold evidence: not IDs, row names or text."""
    indices = [
        i
        for i in range(len(reader.names))
        if i not in ignored and not _get_skip_reason(reader.dialect, i)
    ]
    return _exclude_text_columns(reader, indices)


def _scan_unambiguous_numbers(reader: _RowReader, indices: list[int]) -> dict[tuple[int, str], str]:
    """Map (column index, digit pattern) of each unambiguous number to its decimal separator."""
    # Counting 75.25 as 11.11 bounds the memory.
    patterns = {i: Counter[str]() for i in indices}
    for rows in reader.iter_chunks() if indices else ():
        for i, counter in patterns.items():
            text = "\0".join(map(itemgetter(i), rows))  # translate all fields in one pass
            counter.update(text.translate(_DIGIT_NORMALIZATION_TABLE).split("\0"))
    return {
        (i, number): separator
        for i, counter in patterns.items()
        if _detect_column_type([counter], reader.na_values) == "numbers"
        for number in filter(_is_numeric_field, map(str.strip, counter))
        if not _AMBIGUOUS_NUMBER_PATTERN.fullmatch(number)
        and (separator := _detect_field_decimal_separator(number))
    }


def _exclude_text_columns(reader: _RowReader, indices: list[int]) -> list[int]:
    """Return `indices` without the columns that are text in the first chunk of rows."""
    sample = reader.read_first_chunk() if indices else []
    return [i for i in indices if _detect_sample_type(sample, i, reader.na_values) != "text"]


def _detect_field_decimal_separator(number: str) -> str | None:
    """Return the decimal separator implied by `number`: its last separator, unless repeated."""
    separators = [character for character in number if character in ".,"]
    if not separators:
        return None
    last = separators[-1]
    # A repeated separator groups thousands: 1.234.567 implies a decimal comma.
    return _OPPOSITE_SEPARATOR[last] if separators.count(last) > 1 else last


def _get_default_decimal_separator(delimiter: str) -> str:
    return "," if delimiter == ";" else "."


def _is_magnitude_plausible(result: Result, has_thousands_separator: bool) -> bool:
    """Return True if reading 6.195 as 6195 (or else as a decimal) is plausible for `result`.

    Thousands are implausible in a column fitted below 1,000, and decimals are implausible in a
    column fitted on integers that reach 1,000.
    """
    bounds = [bound for low, high, _ in result.intervals for bound in (low, high)]
    bounds = [bound for bound in bounds if bound not in (None, inf, -inf)]
    reaches_1000 = any(abs(bound) >= 1000 for bound in bounds)
    if has_thousands_separator:
        return reaches_1000 or not bounds
    return not reaches_1000 or any(bound != int(bound) for bound in bounds)


def _build_ambiguous_decimal_error(
    reader: _RowReader, number: _AmbiguousNumber, field: str
) -> ValueError:
    as_decimal = reader.format_option("decimal", number.separator)
    as_thousands = reader.format_option("decimal", _OPPOSITE_SEPARATOR[number.separator])
    problem = (
        f"ambiguous decimal separator in {_format_field(field)}; pass {as_decimal} if it "
        f"separates decimals, or {as_thousands} if it separates thousands"
    )
    return reader.build_field_error(number.column_index, field, problem)


# --- Parsing: numbers ---

# This section builds the Table, converting each distinct field to a number.

_ClassByField = dict[str, Union[float, str, None]]


def _parse_table(
    reader: _RowReader,
    roles: _ColumnRoles,
    counts: _FieldCounts,
    number_format: _NumberFormat,
    label_case: str | None,
    keep_rows: bool,
) -> Table:
    """Parse the counted fields and labels, validate the classes, and return the Table."""
    names, decimal = reader.names, number_format.decimal
    numbers = {
        i: _downcast_integral_floats(_parse_numbers(reader, i, fields, decimal))
        for i, fields in counts.fields.items()
    }

    # Every feature column counts every weighted row, so any one gives the label totals.
    any_column = next(iter(counts.columns.values()))
    label_weights = Counter({label: sum(c.values()) for label, c in any_column.items()})
    class_by_field = _parse_labels(reader, roles.label, label_weights, number_format, label_case)
    classes = _count_rows_by_class(label_weights, class_by_field)
    # A defaulted column is trusted if ARFF declares it as nominal.
    arff = reader.syntax.arff
    is_trusted = not roles.is_label_defaulted or bool(arff and not arff.is_numeric(roles.label))
    _check_classes(reader, roles.label, classes, is_trusted)
    _check_singleton_classes(reader, roles.label, counts.labels, class_by_field, is_trusted)

    rows = []
    if keep_rows:
        lookups = {i: dict(zip(counts.fields[i], numbers[i])) for i in numbers}
        rows = [
            ([lookups[i][row[i]] for i in lookups], class_by_field[row[roles.label]])
            for row in chain.from_iterable(reader.iter_chunks())
        ]
    return Table(
        columns={
            names[i]: _build_column(counts.columns[i], numbers[i], class_by_field) for i in numbers
        },
        label=names[roles.label],
        classes=classes,
        row_count=sum(counts.labels.values()),
        skipped={names[i]: reason for i, reason in sorted(counts.skipped.items())},
        layout=reader.dialect.format_description(),
        rows=rows,
    )


def _build_column(
    counts_by_label: _FieldCountsByLabel, numbers: _Numbers, class_by_field: _ClassByField
) -> Column:
    """Return a Column.  `numbers` is parallel to _get_column_fields(counts_by_label)."""
    column = Column(numbers, labels=[], weights=[])
    for label, fields in counts_by_label.items():
        column.labels.extend(repeat(class_by_field[label], len(fields)))
        column.weights.extend(fields.values())
    return column


def _parse_numbers(
    reader: _RowReader, column_index: int, fields: Sequence[str], decimal: str
) -> _Numbers:
    """Return the number for each of `fields`, or None if missing.  Raise ValueError for text."""
    na_values = reader.na_values.for_numbers
    numbers = _parse_ungrouped_column(fields, decimal)
    has_default_na_values = reader.na_values.for_labels == _DEFAULT_NA_STRINGS
    if numbers and (has_default_na_values or na_values.isdisjoint(numbers)):  # no sentinel occurs
        return numbers
    number_by_field = {}
    invalid_fields = []
    for field in set(fields):
        number = _parse_field(field.lower(), decimal)
        if number in na_values:
            continue
        if isinstance(number, str):
            invalid_fields.append(field)
        else:
            number_by_field[field] = number
    if invalid_fields:
        raise _build_invalid_number_error(reader, column_index, invalid_fields, decimal)
    return list(map(number_by_field.get, fields))


def _parse_weights(
    reader: _RowReader, column_index: int, decimal: str, rows: list[_Row]
) -> list[int]:
    """Return the weight of each of `rows`.  Raise ValueError unless all are integers >= 0."""
    fields = [row[column_index] for row in rows]
    weights = {}
    distinct = list(dict.fromkeys(fields))
    for field, number in zip(distinct, _parse_numbers(reader, column_index, distinct, decimal)):
        if number is None:
            problem = "weight is missing; enter a count, or delete the row"
            raise reader.build_field_error(column_index, field, problem)
        if number < 0 or number % 1 != 0:
            problem = (
                f"weights must be non-negative integers, got {_format_field(field)}; scale and "
                "round the weights"
            )
            raise reader.build_field_error(column_index, field, problem)
        weights[field] = int(number)
    return [weights[field] for field in fields]


def _build_invalid_number_error(
    reader: _RowReader, column_index: int, invalid_fields: list[str], decimal: str
) -> ValueError:
    """Return the error for the first invalid field of a numeric column.

    Treating `#DIV/0!` or `<5` as missing would hide a data error.
    """
    format_option = reader.format_option
    location, field = reader.find_field(column_index, invalid_fields)
    problem = f"{location}: {_format_field(field)} is not a number"
    has_opposite_separator = not isinstance(_parse_field(field, _OPPOSITE_SEPARATOR[decimal]), str)
    if _is_numeric_field(field) and has_opposite_separator:
        return ValueError(
            f"{problem} with the decimal separator {decimal!r}; use one separator throughout the "
            f"file, or see {format_option('decimal')}"
        )
    (first_line, first_row), *numbered_rows = islice(reader.iter_numbered_rows(), _SAMPLE_ROW_COUNT)
    later_rows = [row for _, row in numbered_rows]
    may_be_units = (
        first_row[column_index].strip() == field
        and _is_unique_text_row(first_row, later_rows, reader.na_values)
        and _detect_sample_type(later_rows, column_index, reader.na_values) == "numbers"
    )
    if reader.dialect.header.line_number and may_be_units:
        # Treating a units row as missing values would turn its label into a class.
        return _ContentError(
            f"{problem}; if the row holds units, delete it, or pass "
            f"{format_option('skip_rows', first_line)} with {format_option('names')}; otherwise "
            f"correct it, or see {format_option('missing_values')} and {format_option('exclude')}"
        )
    return _ContentError(
        f"{problem}; correct or delete it, or see {format_option('missing_values')}, "
        f"{format_option('exclude')}, {format_option('skip_rows')} and {format_option('header')}"
    )


def _downcast_integral_floats(numbers: _Numbers) -> _Numbers:
    """Convert the numbers to int if all are integral, so that 2 and 2.0 give the same result."""
    floats = (number for number in numbers if isinstance(number, float))
    if all(number.is_integer() and abs(number) < _FLOAT64_EXACT_INTEGER_LIMIT for number in floats):
        return [None if number is None else int(number) for number in numbers]
    return numbers


# --- Parsing: labels ---

# This section parses the label column into classes.  Any column can be parsed as classes, so a
# wrong column would silently give a wrong result.  A defaulted column is therefore validated.

_LOW_CARDINALITY_LIMIT = 5  # up to this many classes may be any text or any integers
# More classes must lie in this range, which includes grades and digits but not ages.
_NUMERIC_LABEL_RANGE = range(-1, 21)
_YEAR_RANGE = range(1900, 2101)
_MAX_SUGGESTED_COLUMNS = 5  # candidate label columns per error message


class _LabelColumnError(ValueError):
    """The label column is absent or unusable."""


def _parse_labels(
    reader: _RowReader,
    column_index: int,
    label_counts: Counter[str],
    number_format: _NumberFormat,
    case: str | None,
) -> _ClassByField:
    """Map each raw label to its class, or to None if it is missing."""
    if case:
        _validate_choice(case, get_args(_LabelCase), reader.format_option("label_case"))
    arff = reader.syntax.arff
    declared = arff.parse_classes(column_index) if arff else []
    if declared and not case:
        case = "keep"
    # ARFF can declare NA as a class, such as a region code.
    missing = reader.na_values.for_labels.difference(declared)
    # Normalize Unicode, because composed and decomposed accents look identical.
    texts = {field: unicodedata.normalize("NFC", field.strip()) for field in label_counts}
    texts = {field: text for field, text in texts.items() if text not in missing}

    class_by_field: _ClassByField = dict.fromkeys(label_counts)
    numbers = _parse_numeric_labels(texts, declared, number_format.decimal, reader.na_values)
    # The labels may be the only evidence of a decimal comma.  Between commas, "1,10" is a list.
    if numbers is None and number_format.is_assumed and reader.syntax.delimiter != ",":
        decimal = _OPPOSITE_SEPARATOR[number_format.decimal]
        numbers = _parse_numeric_labels(texts, declared, decimal, reader.na_values)
    if numbers is None:
        class_by_field.update(_parse_text_labels(reader, column_index, texts, label_counts, case))
    else:
        class_by_field.update(numbers)
    return class_by_field


def _parse_numeric_labels(
    texts: dict[str, str], declared: list[str], decimal: str, na_values: _NaValues
) -> _ClassByField | None:
    """Map raw labels to numbers, or return None if any label is not a finite number.

    In a numeric column, 2 and 2.0 are one class.  In a column with V70, 250.1 and 250.10 are two.
    """
    if len({_parse_field(name, decimal) for name in declared}) < len(set(declared)):
        return None  # ARFF declares 1.1 and 1.10 as two classes
    numbers = {}
    for field, text in texts.items():
        if text in declared or not na_values.is_missing(text):
            number = _parse_field(text, decimal)
            if isinstance(number, str) or abs(number) == inf:
                return None
            numbers[field] = number
    return dict(zip(numbers, _downcast_integral_floats(list(numbers.values()))))


def _parse_text_labels(
    reader: _RowReader,
    column_index: int,
    texts: dict[str, str],
    label_counts: Counter[str],
    case: str | None,
) -> dict[str, str]:
    """Map each raw label to the most frequent form of its class.

    Raise ValueError if labels differ only in letter case and `case` is None.
    """
    canonical_by_key: dict[str, str] = {}
    class_by_field = {}
    for field in sorted(texts, key=lambda field: (-label_counts[field], field)):
        text = texts[field]
        canonical = canonical_by_key.setdefault(text if case == "keep" else text.casefold(), text)
        if canonical != text and not case:
            problem = (
                f"the labels {_format_field(canonical)} and {_format_field(text)} differ only in "
                f"letter case; pass {reader.format_option('label_case', 'fold')} to combine them, "
                f"or {reader.format_option('label_case', 'keep')}"
            )
            raise reader.build_field_error(column_index, field, problem)
        class_by_field[field] = canonical
    return class_by_field


def _count_rows_by_class(
    label_counts: Counter[str], class_by_field: _ClassByField
) -> dict[_Label, int]:
    """Return the row count of each class, sorted, omitting classes with a total weight of 0."""
    totals: Counter[_Label] = Counter()
    for field, row_count in label_counts.items():
        if class_by_field[field] is not None and row_count:
            totals[class_by_field[field]] += row_count
    return dict(sorted(totals.items()))


def _check_classes(
    reader: _RowReader, column_index: int, classes: dict[_Label, int], is_trusted: bool
) -> None:
    """Raise ValueError for fewer than two classes, or a non-categorical untrusted column."""
    if not classes:
        problem = "is empty"
    elif len(classes) == 1:
        problem = f"has only one class, {_format_field(min(classes))}"
    elif not is_trusted and not _is_categorical(classes):
        problem = f"looks like a measurement or an ID ({len(classes)} values)"
    else:
        return
    raise _build_label_column_error(reader, column_index, problem)


def _is_categorical(label_counts: Mapping[_Label, int]) -> bool:
    """Return True if the labels look like classes rather than IDs, measurements, years or ages."""
    class_count, row_count = len(label_counts), sum(label_counts.values())
    # Text labels must repeat, unlike names.
    if any(isinstance(label, str) for label in label_counts):
        return class_count <= max(_LOW_CARDINALITY_LIMIT, row_count / 2)
    are_integers = all(label % 1 == 0 for label in label_counts)
    # As in the last column of Palmer penguins.
    are_years = all(label in _YEAR_RANGE for label in label_counts)
    has_low_cardinality = class_count <= 2 * math.sqrt(row_count)
    are_few_or_small = class_count <= _LOW_CARDINALITY_LIMIT or all(
        label in _NUMERIC_LABEL_RANGE for label in label_counts
    )
    return are_integers and not are_years and has_low_cardinality and are_few_or_small


def _check_singleton_classes(
    reader: _RowReader,
    column_index: int,
    label_counts: Counter[str],
    class_by_field: _ClassByField,
    is_trusted: bool,
) -> None:
    """Raise ValueError if the first or last row is the only row of its class.

    It could be a header (`2019,2020,churn`) or a totals row (`9,9,Total`).
    """
    classes = _count_rows_by_class(label_counts, class_by_field)
    singletons = {field for field, label in class_by_field.items() if classes.get(label) == 1}
    # In a very short file most classes can be singletons, which is then not evidence.
    are_outliers = len(classes) > 2 and len(singletons) < sum(classes.values()) / 2
    if not singletons or not are_outliers:
        return
    rows = filter(_get_trimmed_length, chain.from_iterable(reader.iter_chunks()))
    labels = map(itemgetter(column_index), rows)
    format_option = reader.format_option
    first = next(labels)
    if first in singletons and reader.dialect.header.is_assumed_absent:
        problem = (
            f"the class {_format_field(first)} occurs only once, so the row could be a header; "
            f"pass {format_option('header', True)} or {format_option('header', False)}"
        )
        raise reader.build_field_error(column_index, first, problem)
    if is_trusted:
        return
    [last] = deque(labels, maxlen=1)  # consume the iterator, keeping the last item
    if last in singletons:
        key = _get_column_key(reader.names, column_index)
        problem = (
            f"the class {_format_field(last)} occurs only once, so the row could be a total; "
            f"delete it, or pass {format_option('label', key)} if it is data"
        )
        raise reader.build_field_error(column_index, last, problem)


def _build_label_column_error(reader: _RowReader, column_index: int, problem: str) -> ValueError:
    """Return the error for an unusable label column, suggesting the lowest-cardinality ones."""
    candidates = []
    for i, fields in enumerate(zip(*reader.read_first_chunk())):
        present = (field for field in fields if field.strip() not in _DEFAULT_NA_STRINGS)
        value_counts = Counter(_parse_field(field, ".") for field in present)
        if i != column_index and len(value_counts) > 1 and _is_categorical(value_counts):
            candidates.append((len(value_counts), i))
    column = _format_column_reference(reader.names, column_index)
    flag = reader.format_option("label")
    message = f"the class column, {column}, {problem}; select it with {flag}"
    if suggested := sorted(candidates)[:_MAX_SUGGESTED_COLUMNS]:
        references = [_format_column_reference(reader.names, i) for _, i in suggested]
        message += f"; likely columns: {', '.join(references)}"
    return _LabelColumnError(message)


def _get_column_key(names: list[str], column_index: int) -> _ColumnKey:
    """Return the key that selects a column: its number, or its name if the number is a name."""
    return names[column_index] if str(column_index + 1) in names else column_index + 1


def _format_column_reference(names: list[str], column_index: int) -> str:
    key, name = _get_column_key(names, column_index), names[column_index]
    name = name[:_MAX_MESSAGE_FIELD_LENGTH]
    return name if isinstance(key, str) else f"{key} ({name})"


# === Writer ===

# This section writes models, plots and CSV.  Every file write is atomic.

# File extensions that imply a format.  Each writer accepts only its own, because a file with any of
# the others probably holds data that the output would destroy.  Unlisted extensions are accepted.
_FORMAT_EXTENSIONS = """
    .csv .tsv .tab .arff .json .jsonl .ndjson .yaml .yml .toml
    .parquet .pq .feather .arrow .ipc .orc .avro .h5 .hdf .hdf5 .nc .npy .npz
    .pkl .pickle .joblib .mat .rds .rda .rdata .sav .dta .sas7bdat .xpt
    .db .sqlite .sqlite3 .duckdb .mdb .accdb
    .xls .xlsx .xlsm .xlsb .ods .numbers .doc .docx .odt .ppt .pptx .pdf
    .svg .svgz .png .jpg .jpeg .gif .bmp .tif .tiff .webp .eps
    .gz .bz2 .xz .zst .lz4 .zip .7z .rar .tar .tgz
    .py .ipynb .r .sql
"""


def save(results: _ResultsByColumn, path: _Path) -> None:
    """Save a mapping of column names to results as a JSON model, in the format of --json."""
    with _open_atomic_output(path, ".json") as file:
        file.write(_format_json(_encode_model(_validate_results(results))))


def load(path: _Path) -> dict[str, Result]:
    """Load a model written by save() or --json, and return its results by column name.

    If edited cuts made the counts stale, the Result has no classes and no counts.  Cuts that are
    not strictly increasing raise ValueError.
    """
    return _read_model(path).results


def plot(results: _ResultsByColumn, path: _Path) -> None:
    """Plot a mapping of column names to results as SVG, with one stacked bar per interval."""
    with _open_atomic_output(path, ".svg") as file:
        file.write(_render_svg(_validate_results(results)))


def _validate_results(results: _ResultsByColumn) -> _ResultsByColumn:
    """Return `results` without stale counts.  Raise TypeError unless it is a non-empty mapping."""
    if not isinstance(results, Mapping) or not results:
        raise TypeError(
            "results must be a non-empty mapping of column names to Results, got "
            f"{type(results).__name__}"
        )
    return {name: _drop_stale_counts(result) for name, result in results.items()}


@contextmanager
def _open_atomic_output(path: _Path, extension: str) -> Iterator[TextIO]:
    """Open a temporary file that atomically replaces `path` on success.

    `extension` is that of the format being written.  The extension of another format is rejected.
    """
    target = os.path.realpath(path)  # replace a symlink's target, not the symlink
    for name in os.fspath(path), target:
        _, actual = os.path.splitext(name)
        if actual.lower() != extension and actual.lower() in _FORMAT_EXTENSIONS.split():
            raise ValueError(
                f"cannot write to {path}: {actual} is the extension of another format; "
                f"use {extension}"
            )
    old_mode = os.stat(path).st_mode if os.path.exists(path) else None
    if old_mode is not None and not _is_writable_regular_file(path, old_mode):
        raise ValueError(f"cannot write to {path}: it is read-only or not a regular file")
    temporary_path = f"{target}.{os.urandom(4).hex()}.tmp"
    try:
        with open(temporary_path, "x", encoding="utf-8", newline="") as file:
            if old_mode is not None:
                # Preserve the permissions; on Windows, they are inherited from the directory.
                os.chmod(temporary_path, old_mode)
            yield file
        os.replace(temporary_path, target)
    except OSError as error:
        if error.filename == temporary_path:  # report the user's path, not the temporary one
            error.filename = os.fspath(path)
        raise
    finally:
        with suppress(OSError):
            os.remove(temporary_path)


def _is_writable_regular_file(path: _Path, mode: int) -> bool:
    """Return True if `path` is a regular file with write permission.

    os.replace() would also replace a device or a read-only file.  The mode bits are checked because
    os.access() always succeeds for root.
    """
    write_bits = mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH)
    return stat.S_ISREG(mode) and bool(write_bits) and os.access(path, os.W_OK)


# --- Models ---

# A model is strict JSON.  Numbers that JSON cannot represent are strings: "88/15", "inf", and the
# digits of a Decimal.  Format 2 is format 1 plus missing_values.  It has a separate version so that
# an older copy of this module rejects the model instead of ignoring its sentinels.

_Json = Any  # unvalidated JSON data, possibly edited by the user
_SUPPORTED_FORMAT_VERSIONS = (1, 2)


def _encode_model(results: _ResultsByColumn) -> _Json:
    """Return the model for `results`.  A column repeats the settings only if they differ."""
    first = next(iter(results.values()))
    columns = []
    for name, result in results.items():
        column = {"name": str(name), **result._asdict(), "stopped": _format_stop_reason(result)}
        column["classes"] = [_validate_json_label(label) for label in result.classes]
        if result.settings == first.settings:
            del column["settings"]
        if result.trace is None:
            del column["trace"]
        columns.append(column)
    has_missing_values = any(result.settings.get("missing_values") for result in results.values())
    return {
        "format": 2 if has_missing_values else 1,
        "settings": first.settings,
        "columns": columns,
    }


def _format_json(model: _Json) -> str:
    """Serialize `model` as strict JSON, without Python's non-standard Infinity and NaN."""
    import json  # imported on first use, to reduce the command's startup time

    return json.dumps(_encode_json_value(model), indent=1, allow_nan=False) + "\n"


def _encode_json_value(item: _Json) -> _Json:
    """Recursively convert records to dicts, and numbers that JSON cannot represent to strings."""
    if isinstance(item, (Interval, Round)):
        item = item._asdict()
    if isinstance(item, dict):
        return {key: _encode_json_value(value) for key, value in item.items()}
    if isinstance(item, (list, tuple)):
        return list(map(_encode_json_value, item))
    if isinstance(item, (Fraction, Decimal)) or item in (inf, -inf):
        return _format_exact_number(item)
    return item


def _decode_number(item: _Json) -> _Value:
    """Return the number or None that _encode_json_value() encoded as `item`."""
    if isinstance(item, str):
        return _parse_exact_number(item)
    if item != item:  # NaN, which Python's json module accepts as an extension
        raise ValueError(f"{item!r} is not a number")
    return _convert_to_number(item)


def _validate_json_label(label: _Label) -> str | float:
    """Return `label` as a JSON scalar.  Raise TypeError if it cannot round-trip, like a tuple."""
    scalar = label.item() if hasattr(label, "item") else label  # unwrap a NumPy scalar
    if not isinstance(scalar, (str, int, float)) or scalar in (inf, -inf):
        raise TypeError(f"saved labels must be strings or finite numbers, got {label!r}")
    return scalar


class _Model(NamedTuple):
    """The decoded contents of a model file."""

    results: dict[str, Result]
    # The name of the class column.  Only the command saves this and the following fields.
    label: str | None
    weight: str | None  # the name of the weight column
    column_count: int | None  # saved only for a headerless file
    delimiter: str | None
    decimal: str | None  # the decimal separator, unless it was assumed


def _read_model(path: _Path) -> _Model:
    """Read a model file.  Report any invalid content as a ValueError that names `path`."""
    import json

    try:
        with open(path, "rb") as file:
            return _decode_model(json.load(file, parse_int=_parse_integer))
    except KeyError as error:
        raise ValueError(f"invalid model {path}: missing key {error}") from None
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(f"invalid model {path}: {error}") from None


def _decode_model(model: _Json) -> _Model:
    """Validate and decode all of `model`, so that an invalid edit fails before any output."""
    if type(model["format"]) is not int or model["format"] not in _SUPPORTED_FORMAT_VERSIONS:
        raise ValueError(f"'format' must be 1 or 2, got {model['format']!r}")
    columns = _get_json_list(model, "columns")
    results = {
        column["name"]: _drop_stale_counts(_decode_result(column, model["settings"]))
        for column in columns
    }
    if not columns or sum(isinstance(name, str) for name in results) != len(columns):
        raise ValueError("'columns' must be non-empty, and each 'name' must be a unique string")
    table = model.get("table", {"label": None})
    label, weight, column_count = table["label"], table.get("weight"), table.get("width")
    delimiter, decimal = table.get("separator"), table.get("decimal")
    is_one_character = isinstance(delimiter, str) and len(delimiter) == 1
    if delimiter is not None and not is_one_character:
        raise ValueError(f"'separator' must be one character, got {_format_field(delimiter)}")
    if decimal is not None:
        _validate_choice(decimal, (".", ","), "'decimal'")
    return _Model(
        results=results,
        label=None if label is None else str(label),
        weight=None if weight is None else str(weight),
        column_count=None
        if column_count is None
        else _validate_integer(column_count, "'width'", minimum=1),
        delimiter=delimiter,
        decimal=decimal,
    )


def _get_json_list(item: _Json, key: str) -> list[_Json]:
    """Return item[key], which must be a list: the string "35" would iterate as the cuts 3 and 5."""
    value = item[key]
    if not isinstance(value, list):
        raise TypeError(f"{key!r} must be a list, got {_format_field(value)}")
    return value


def _decode_result(column: _Json, shared_settings: _Json) -> Result:
    """Return the Result for one column of a model."""
    classes = [_validate_json_label(label) for label in _get_json_list(column, "classes")]
    trace = None
    if "trace" in column:
        trace = [_decode_round(item, len(classes)) for item in _get_json_list(column, "trace")]
    return Result(
        classes=classes,
        intervals=[
            _decode_interval(item, len(classes)) for item in _get_json_list(column, "intervals")
        ],
        cuts=[_decode_number(cut) for cut in _get_json_list(column, "cuts")],
        chi2=[_decode_number(score) for score in _get_json_list(column, "chi2")],
        missing=_decode_counts(_get_json_list(column, "missing"), len(classes)),
        unlabelled=_validate_integer(column.get("unlabelled", 0), "each count"),
        settings=_decode_settings(column.get("settings", shared_settings)),
        threshold=_decode_number(column.get("threshold")),
        trace=trace,
    )


def _decode_round(item: _Json, class_count: int) -> Round:
    pairs = [
        (_decode_interval(left, class_count), _decode_interval(right, class_count))
        for left, right in item["pairs"]
    ]
    return Round(_decode_number(item["score"]), pairs)


def _decode_interval(item: _Json, class_count: int) -> Interval:
    counts = _decode_counts(_get_json_list(item, "counts"), class_count)
    return Interval(_decode_number(item["low"]), _decode_number(item["high"]), counts)


def _decode_counts(items: list[_Json], class_count: int) -> Counts:
    if len(items) != class_count:
        raise ValueError(f"expected {class_count} counts, one per class, got {len(items)}")
    return tuple(_validate_integer(item, "each count") for item in items)


def _decode_settings(encoded: _Json) -> _Settings:
    """Validate saved settings, preserving their cuts (even -inf) and missing_values unchanged."""
    has_fixed_cuts = isinstance(encoded.get("cuts"), list)
    is_custom = encoded.get("statistic") == "custom"  # the function itself is not saved
    settings = _build_settings(
        max_intervals=encoded.get("max_intervals"),
        min_intervals=encoded.get("min_intervals"),
        alpha=_decode_number(encoded.get("alpha")),
        threshold=_decode_number(encoded.get("threshold")),
        min_samples=_decode_number(encoded.get("min_samples")),
        policy=encoded.get("policy"),
        statistic=None if is_custom else encoded.get("statistic"),
        cuts=[] if has_fixed_cuts else encoded.get("cuts"),
        monotonic=encoded.get("monotonic"),
    )
    if is_custom:
        settings["statistic"] = "custom"
    if has_fixed_cuts:
        settings["cuts"] = _validate_fitted_cuts(encoded["cuts"])
    if encoded.get("missing_values") is not None:
        items = _get_json_list(encoded, "missing_values")
        settings["missing_values"] = [_parse_number_or_text(str(item)) for item in items]
    return settings


# --- CSV ---

# This section rereads the input and writes it as CSV, with interval indices in the discretized
# columns.


_MAX_CACHE_SIZE = 2**23  # in characters, across all columns
_CACHE_ENTRY_SIZE = 100  # the memory that an entry takes besides its field, in the same unit


def _write_csv(
    reader: _RowReader,
    decimal: str,
    results: _ResultsByColumn,
    file: TextIO,
    ranges: bool,
    progress: _ProgressCallback,
) -> None:
    """Write the input as CSV, with interval indices or ranges in the columns of `results`."""
    converters = [
        _build_column_converter(reader, i, decimal, results.get(name), ranges)
        for i, name in enumerate(reader.names)
    ]
    writer = csv.writer(file)
    if reader.dialect.raw_names:
        writer.writerow(map(_escape_csv_formula, reader.dialect.raw_names))
    row_count = 0
    for rows in reader.iter_chunks():
        columns = [convert(fields) for convert, fields in zip(converters, zip(*rows))]
        writer.writerows(zip(*columns))
        row_count += len(rows)
        progress(f"wrote {row_count:,} rows")


def _build_column_converter(
    reader: _RowReader, column_index: int, decimal: str, result: Result | None, ranges: bool
) -> Callable[[Sequence[str]], Iterable[str]]:
    """Return a function from a column's fields to its output.  Without `result`, it only escapes.

    Outputs are cached by field until the column's part of the cache is full.  Its fields then
    rarely recur, so converting all of them is faster than finding the new ones.
    """
    cache: dict[str, str] = {}
    free_size = _MAX_CACHE_SIZE // len(reader.names)
    if result:
        indexer = result._get_indexer()
        outputs = result.ranges if ranges else list(map(str, range(indexer.missing + 1)))

    def convert_fields(fields: Sequence[str]) -> Iterable[str]:
        if not result:
            return map(_escape_csv_formula, fields)
        numbers = _parse_numbers(reader, column_index, fields, decimal)
        return map(outputs.__getitem__, indexer.get_list_indices(numbers))

    def convert_with_cache(fields: Sequence[str]) -> Iterable[str]:
        nonlocal free_size
        if free_size > 0:
            with suppress(KeyError):
                return list(map(cache.__getitem__, fields))
            new_fields = list(set(fields).difference(cache))
            free_size -= len("".join(new_fields)) + _CACHE_ENTRY_SIZE * len(new_fields)
            if free_size > 0:
                cache.update(zip(new_fields, convert_fields(new_fields)))
                return map(cache.__getitem__, fields)
        return convert_fields(fields)

    return convert_with_cache


def _escape_csv_formula(field: str) -> str:
    """Prefix an apostrophe to a field that a spreadsheet would evaluate, such as =1+1."""
    text = field.strip()
    starts_as_formula = text.startswith(("=", "+", "-", "@")) and text not in ("+", "-")
    return f"'{field}" if starts_as_formula and not _is_numeric_field(text) else field


# === Command line ===

# This section implements the command.  An error is one line on standard error, never a traceback.

_EXIT_ERROR = 2
_EXIT_INTERRUPTED = 130  # 128 + SIGINT
_EXIT_BROKEN_PIPE = 141  # 128 + SIGPIPE, as after `| head`


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # the terminal's encoding may not cover a label
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        result = _run_command(_parse_arguments(argv))
        sys.stdout.write(result.stdout)
        sys.stdout.flush()
        _write_stderr(result.stderr)
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED
    except (ValueError, TypeError, OverflowError, OSError, MemoryError) as error:
        if _is_broken_pipe(error):
            _redirect_to_null_device(sys.stdout)
            return _EXIT_BROKEN_PIPE
        _write_stderr(f"chimerge: {_escape_control_characters(_format_error_message(error))}\n")
        return _EXIT_ERROR
    return 0


def _is_broken_pipe(error: Exception) -> bool:
    """Return True for a broken pipe, which Windows reports as EINVAL without a filename."""
    is_invalid = isinstance(error, OSError) and error.errno == errno.EINVAL and not error.filename
    return isinstance(error, BrokenPipeError) or (is_invalid and sys.platform == "win32")


def _format_error_message(error: Exception) -> str:
    """Return the message for `error`, supplying one for MemoryError and omitting `[Errno 2]`."""
    if isinstance(error, MemoryError):
        return "out of memory; try fewer --columns at a time"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)


class _CommandOptions(NamedTuple):
    """The parsed and validated command-line arguments."""

    file: str
    read_options: _ReadOptions
    settings: _Settings
    model: str | None
    output: str | None
    plot: str | None
    json: bool
    table: bool
    trace: bool
    compare: bool
    ranges: bool

    def should_print_report(self) -> bool:
        if "-" in (self.output, self.plot):  # CSV or SVG needs exclusive use of stdout
            return False
        return self.model is None or self.json or self.table

    def has_data_on_stdout(self) -> bool:
        return self.json or "-" in (self.output, self.plot)


class _CommandResult(NamedTuple):
    """The results for a file, the decimal separator needed to reread it, and the text to print."""

    results: _ResultsByColumn
    decimal: str
    stdout: str = ""
    stderr: str = ""


def _run_command(command: _CommandOptions) -> _CommandResult:
    """Write the requested output files, and return the result with the text to print."""
    options = command.read_options
    with ExitStack() as stack:
        progress = stack.enter_context(_open_progress_display(command.has_data_on_stdout()))
        # Open the outputs first, so that an unwritable path fails before any work.
        output = _open_output(command.output, ".csv", stack)
        plot_file = _open_output(command.plot, ".svg", stack)
        model = _read_model(command.model) if command.model else None
        file = stack.enter_context(_open_text_input(command.file, options))
        dialect = _detect_dialect(file, options, _build_model_hints(model) if model else _NO_HINTS)
        reader = _RowReader(file, dialect, _format_flag_option)
        if not model:
            result = _fit_file(reader, command, progress)
        elif command.json or command.table or command.plot:
            result = _recount_file(reader, model, command, progress)
        else:
            result = _prepare_model(reader, model, options)
        if plot_file:
            plot_file.write(_render_svg(result.results))
            plot_file.flush()  # detect a full disk before either file is replaced
        if output:
            _write_csv(reader, result.decimal, result.results, output, command.ranges, progress)
            output.flush()
    return result


def _fit_file(
    reader: _RowReader, command: _CommandOptions, progress: _ProgressCallback
) -> _CommandResult:
    """Fit the intervals of each numeric column."""
    options, settings = command.read_options, command.settings
    roles = _resolve_column_roles(reader, options)
    table, number_format = _build_table(reader, roles, options, progress=progress)
    results: dict[str, Result] = {}
    comparisons = {}

    def report_progress(status: str) -> None:
        progress(f"merging column {len(results) + 1} of {len(table.columns)}: {status}")

    for name, column in table.columns.items():
        report_progress("counting")
        frequencies = _build_column_frequency_table(column, settings)
        results[name] = _fit_column(
            frequencies,
            settings,
            trace=command.trace,
            progress=report_progress,
            format_option=_format_flag_option,
        )
        if command.compare:
            comparisons[name] = _compare_variants(frequencies, settings)
    source = _Input(table, reader.dialect, roles, number_format)
    return _build_command_result(source, results, comparisons, command)


def _build_command_result(
    source: _Input,
    results: _ResultsByColumn,
    comparisons: _VariantGroupsByColumn,
    command: _CommandOptions,
) -> _CommandResult:
    """Format the report.  If stdout carries data, the input summary goes to stderr instead."""
    report = notes = ""
    if command.should_print_report():
        report = _format_report(source, results, comparisons, command)
    if command.has_data_on_stdout() and source.has_inferences() and not _are_streams_merged():
        notes = "".join(f"{line}\n" for line in _format_input_summary(source, results))
    return _CommandResult(results, source.number_format.decimal, report, notes)


def _build_column_frequency_table(column: Column, settings: _Settings) -> _FrequencyTable:
    """Run step 1 on a Column, whose weights are the reader's row counts."""
    return _build_frequency_table(
        column.values, _EncodedLabels(column.labels, column.weights), _get_sentinels(settings)
    )


# --- Applying a model ---

# This section matches a model to the columns of a file.

_POSITIONAL_NAMES_HINT = (
    "pass --names, with col1 for the first column of the model's file, col2 for the second, "
    "and so on"
)


def _prepare_model(reader: _RowReader, model: _Model, options: _ReadOptions) -> _CommandResult:
    """Return what CSV output needs, without counting the file.  It may lack a label column."""
    names, columns = reader.names, _resolve_model_columns(reader, model, options)
    label = _resolve_column_index(options.label, names, columns.label)
    # Validate --weight, although CSV output ignores it.
    _resolve_column_index(options.weight, names)
    indices = columns.results.keys()
    scan = reader.iter_fields(indices)
    number_format = _resolve_number_format(reader, indices, scan, label, options.decimal, columns)
    results = {names[i]: result for i, result in columns.results.items()}
    return _CommandResult(results, number_format.decimal)


def _recount_file(
    reader: _RowReader, model: _Model, command: _CommandOptions, progress: _ProgressCallback
) -> _CommandResult:
    """Count the file's rows between the model's cuts, for a report or a plot."""
    options = command.read_options
    columns = _resolve_model_columns(reader, model, options)
    try:
        if options.label is None and columns.label is None and model.label is not None:
            raise _LabelColumnError(
                f"select the class column with --label, because the model's, {model.label!r}, is "
                f"not in the file; {_format_available_columns(reader.names)}"
            )
        roles = _resolve_column_roles(reader, options, columns)
        table, number_format = _build_table(reader, roles, options, columns, progress)
    except _LabelColumnError as error:
        hint = "to output only interval indices, omit --table, --json and --plot"
        raise ValueError(f"{error}; {hint}") from None
    results = {}
    for (name, column), saved in zip(table.columns.items(), columns.results.values()):
        progress(f"counting column {_escape_control_characters(name)}")
        frequencies = _build_column_frequency_table(column, saved.settings)
        results[name] = _recount_intervals(frequencies, saved)
    absent_weight = model.weight if roles.weight is None and columns.weight is None else None
    source = _Input(table, reader.dialect, roles, number_format, absent_weight)
    return _build_command_result(source, results, {}, command)


def _build_model_hints(model: _Model) -> _ModelHints:
    """Return the reader's hints.  NA strings apply to the whole file, sentinels per column."""
    na_strings = {
        item
        for result in model.results.values()
        for item in result.settings["missing_values"] or ()
        if isinstance(item, str)
    }
    return _ModelHints(model.results, na_strings, model.delimiter, model.decimal)


def _resolve_model_columns(
    reader: _RowReader, model: _Model, options: _ReadOptions
) -> _ModelColumns:
    """Find the model's columns in the file, keeping the results that the options select.

    A saved name is never a column number: a model's column "2" is not the file's second column.
    """
    names, saved_names = reader.names, list(model.results)
    if not reader.dialect.raw_names:
        _check_column_count(names, model, options)
        _check_label_position(reader, model)
    try:
        positions = _find_column_indices(
            options.columns or saved_names, saved_names, by_number=False
        )
    except ValueError as error:
        raise ValueError(
            f"with --model, --columns takes the model's column names: {error}"
        ) from None
    selected = [saved_names[position] for position in positions]
    try:
        indices = _find_column_indices(selected, names, by_number=False)
    except ValueError as error:
        raise ValueError(
            "the file is missing a column of the model (see --header, --names, --columns and "
            f"--delimiter): {error}"
        ) from None
    excluded = set(_find_column_indices(options.exclude, names))
    return _ModelColumns(
        results={i: model.results[name] for i, name in zip(indices, selected) if i not in excluded},
        label=_find_saved_column(model.label, names),
        weight=_find_saved_column(model.weight, names),
        decimal=model.decimal,
        has_same_delimiter=model.delimiter == reader.syntax.delimiter,
    )


def _find_saved_column(saved_name: str | None, names: list[str]) -> int | None:
    """Return the index of `saved_name`, or None if the model or the file has no such column."""
    if saved_name is not None:
        with suppress(ValueError):
            return _find_column_indices([saved_name], names, by_number=False)[0]
    return None


def _check_column_count(names: list[str], model: _Model, options: _ReadOptions) -> None:
    """Raise ValueError if the positional `names` of a headerless file may have shifted.

    New rows often omit the label and weight columns, which shifts only the columns after them.
    """
    if model.column_count is None or model.column_count == len(names):
        return
    unshifted_names = set(takewhile(lambda name: name not in (model.label, model.weight), names))
    selected_names = map(_normalize_column_name, options.columns or model.results)
    has_shifted = any(
        name in model.results and name not in unshifted_names for name in selected_names
    )
    if len(names) > model.column_count or has_shifted:
        raise ValueError(
            f"the file has no header, and has {len(names)} columns where the model expects "
            f"{model.column_count}; {_POSITIONAL_NAMES_HINT}"
        )


def _check_label_position(reader: _RowReader, model: _Model) -> None:
    """Raise ValueError if a headerless file has only unknown numbers in the model's label column.

    Adding an ID and dropping the label shifts every column, without changing the column count.
    """
    label = _find_saved_column(model.label, reader.names)
    classes = {str(name) for result in model.results.values() for name in result.classes}
    if label is None or not classes:
        return
    fields = {row[label] for row in reader.read_first_chunk()}
    fields = {field for field in fields if not reader.na_values.is_missing(field)}
    if not fields or not all(map(_is_numeric_field, fields)):
        return
    values = {_parse_field(field, decimal) for field in fields for decimal in ".,"}
    if values.isdisjoint(_parse_field(name, ".") for name in classes):
        raise ValueError(
            f"the file has no header, and column {label + 1} has numbers such as "
            f"{_format_field(min(fields))} where the model expects its classes; "
            f"{_POSITIONAL_NAMES_HINT}"
        )


# --- Report ---

# This section formats the report for standard output: text tables, or a JSON model.

_SMALL_INTERVAL_PROPORTION = Fraction(1, 100)  # a smaller interval probably fits noise
_SMALL_INTERVAL_HINT_MIN_ROWS = 1000  # with fewer rows, small intervals are normal


class _VariantGroup(TypedDict):
    """One list of cuts, and the variants that produce it, as policies by statistic."""

    cuts: list[_Value]
    variants: dict[str, list[_Policy]]


_VariantGroupsByColumn = Mapping[str, list[_VariantGroup]]  # keyed by column name


class _Input(NamedTuple):
    """What the reader's stages determined about the input file."""

    table: Table
    dialect: _Dialect
    roles: _ColumnRoles
    number_format: _NumberFormat
    absent_weight: str | None = None  # the model's weight column, if the file does not supply it

    def has_inferences(self) -> bool:
        """Return True if the reader made a choice that the user should check."""
        return bool(self.roles.is_label_defaulted or self.table.skipped or self.absent_weight)


def _format_report(
    source: _Input,
    results: _ResultsByColumn,
    comparisons: _VariantGroupsByColumn,
    command: _CommandOptions,
) -> str:
    if command.json:
        return _format_json_report(source, results, comparisons)
    lines = [
        *_format_input_summary(source, results),
        f"Options: {_format_effective_options(command)}",
    ]
    for name, result in results.items():
        lines += ["", _escape_control_characters(name)]
        if command.trace or not command.compare:
            lines += _format_result_lines(result)
        if command.compare:
            lines += _format_comparison_lines(comparisons[name])
    if any(map(_has_small_interval, results.values())):
        supports_monotonic = len(source.table.classes) == 2 and not command.settings["monotonic"]
        suggested_flags = "--min-samples or --monotonic" if supports_monotonic else "--min-samples"
        lines += ["", f"An interval contains under 1% of the rows; try {suggested_flags}."]
    return "\n".join(lines) + "\n"


def _format_json_report(
    source: _Input, results: _ResultsByColumn, comparisons: _VariantGroupsByColumn
) -> str:
    """Return the model as JSON, with the table metadata that --model needs to read new files."""
    table, dialect, roles, number_format, _ = source
    model = _encode_model(results)
    for column, groups in zip(model["columns"], comparisons.values()):
        column["compare"] = groups
    model["table"] = {
        "rows": table.row_count,
        "width": None if dialect.raw_names else len(dialect.names),
        "label": table.label,
        "weight": None if roles.weight is None else dialect.names[roles.weight],
        "skipped": table.skipped,
        "separator": dialect.syntax.delimiter,
        "decimal": None if number_format.is_assumed else number_format.decimal,
    }
    return _format_json(model)


def _format_input_summary(source: _Input, results: _ResultsByColumn) -> Iterator[str]:
    """Yield a summary of how the file was read, so that a wrong inference is visible."""
    table, roles = source.table, source.roles
    yield f"Read {table.row_count:,} rows: {table.layout}"
    classes = [f"{label} ({row_count:,})" for label, row_count in table.classes.items()]
    label_name = _escape_control_characters(table.label)
    if roles.is_label_defaulted:
        label_name += " (by default; see --label)"
    yield f"Class column: {label_name}, with {len(classes)} classes: {_format_list(classes)}"
    if roles.weight is not None:
        yield f"Weight column: {_escape_control_characters(source.dialect.names[roles.weight])}"
    if source.absent_weight:
        weight_name = _escape_control_characters(source.absent_weight)
        yield f"Weight column: the model's, {weight_name}, is absent, so each row counts once"
    skipped = [f"{name} ({reason})" for name, reason in table.skipped.items()]
    if skipped:
        yield f"Skipped: {_format_list(skipped)}"
    missing = [
        f"{name} ({sum(result.missing):,})"
        for name, result in results.items()
        if any(result.missing)
    ]
    if missing:
        yield f"Missing values: {_format_list(missing)}"
    unlabelled = next(iter(results.values())).unlabelled  # the same in every column
    if unlabelled:
        yield f"Rows excluded for a missing label: {unlabelled:,}"


def _format_effective_options(command: _CommandOptions) -> str:
    """Return the flags that reproduce the results, including defaults."""
    if command.model:
        return f"--model {_escape_control_characters(command.model)}"
    # --compare runs every policy and statistic, so the flags for them are omitted.
    omitted_options = ["policy", "statistic"] if command.compare else []
    if command.settings["min_intervals"] == 1:
        omitted_options.append("min_intervals")
    return " ".join(
        _format_flag_option(name, value)
        for name, value in command.settings.items()
        if value is not None and name not in omitted_options
    )


def _has_small_interval(result: Result) -> bool:
    """Return True if merging left an interval with under 1% of the rows.  Fixed cuts are exempt."""
    row_counts = [sum(interval.counts) for interval in result.intervals]
    if sum(row_counts) < _SMALL_INTERVAL_HINT_MIN_ROWS or _has_fixed_cuts(result.settings):
        return False
    return min(row_counts) < _SMALL_INTERVAL_PROPORTION * sum(row_counts)


def _compare_variants(frequencies: _FrequencyTable, settings: _Settings) -> list[_VariantGroup]:
    """Fit with every statistic and policy, and group the variants by their cuts."""
    groups: dict[tuple[_Value, ...], _VariantGroup] = {}
    for statistic, policy in product(STATISTICS, POLICIES):
        variant = settings.copy()
        variant["statistic"], variant["policy"] = statistic, policy
        cuts = _fit_column(frequencies, variant).cuts
        group = groups.setdefault(tuple(cuts), _VariantGroup(cuts=cuts, variants={}))
        group["variants"].setdefault(statistic, []).append(policy)
    return list(groups.values())


def _format_comparison_lines(groups: list[_VariantGroup]) -> Iterator[str]:
    for group in groups:
        cuts, variants = group["cuts"], group["variants"]
        yield f"{len(cuts) + 1} intervals, split at {_format_list(cuts)}"
        for policy in POLICIES:
            statistics = [name for name, policies in variants.items() if policy in policies]
            if statistics:
                yield f"  policy {policy}: {_format_list(statistics)}"


# --- Argument parsing ---

# This section parses the arguments into _CommandOptions.  Conflicting flags, and flags that would
# overwrite an input, are rejected before any work.

_HELP_DESCRIPTION = """\
Discretize (bin) each numeric column by its class labels, using ChiMerge.  FILE
is delimited text or ARFF, and - is standard input or output.  COL is a column
name or a 1-based column number."""

_HELP_EPILOG = """\
examples:
  chimerge iris.data                                    six intervals per column
  chimerge iris.data --alpha 0.1 --statistic kerber     Kerber's .90 level
  chimerge iris.data --columns 2 --trace                show every merge
  chimerge old.csv --monotonic auto --min-samples 0.01  for a scorecard
  chimerge old.csv --json > model.json                  save the cuts
  chimerge new.csv --model model.json --output out.csv  apply them
"""


def _parse_arguments(argv: Sequence[str] | None) -> _CommandOptions:
    """Parse and validate `argv`.  Each flag sets the record field of the same name.

    --model rejects the flags that only affect a fit, and defaults to CSV on standard output.
    """
    arguments = _build_argument_parser().parse_args(argv)
    arguments.cuts = _parse_cuts_argument(arguments.cuts)
    if arguments.model:
        for name in *_DEFAULT_SETTINGS, "trace", "compare":
            value = getattr(arguments, name)
            if value is not None and value is not False and name not in _ReadOptions._fields:
                raise ValueError(
                    f"{_format_flag_option(name)} does not apply to --model, which uses saved cuts"
                )
        if not (arguments.output or arguments.plot or arguments.json or arguments.table):
            arguments.output = "-"
    arguments.read_options = _ReadOptions(**_get_attributes(arguments, _ReadOptions._fields))
    arguments.settings = _build_settings(
        **_get_attributes(arguments, _DEFAULT_SETTINGS), format_option=_format_flag_option
    )
    command = _CommandOptions(**_get_attributes(arguments, _CommandOptions._fields))
    _check_output_options(command)
    _check_output_path_conflicts(command)
    return command


def _parse_cuts_argument(texts: list[str] | None) -> str | list[str] | None:
    """Combine repeated --cuts values: the last rule name wins, and lists of numbers accumulate."""
    if not texts:
        return None
    if all(text.isalpha() and text != "inf" for text in texts):
        return texts[-1]
    return [item for text in texts for item in _parse_comma_list(text)]


def _format_flag_option(name: str, value: object = None) -> str:
    """Format an option as a flag, such as --skip-rows 2, --no-header or --cuts=-1,5."""
    flag_name = name.replace("_", "-")
    if value is None or value is True:
        return f"--{flag_name}"
    if value is False:
        return f"--no-{flag_name}"
    if isinstance(value, list):  # use =, because the value may start with a minus sign
        return f"--{flag_name}={','.join(map(_escape_control_characters, value))}"
    return f"--{flag_name} {value}"


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Raise ValueError, so that main() prints one line instead of argparse's usage text."""
        if message.endswith("expected one argument"):
            message += "; if the value starts with a minus sign, attach it to the flag with ="
        raise ValueError(f"{message} (see --help)")

    def _get_values(self, action: argparse.Action, arg_strings: list[str]) -> object:
        """Keep the value of --flag=--, which older versions of argparse silently drop."""
        if action.option_strings and arg_strings == ["--"]:
            return self._get_value(action, "--")
        return super()._get_values(action, arg_strings)


def _build_argument_parser() -> _ArgumentParser:
    parser = _ArgumentParser(
        usage="chimerge FILE [options]",
        description=_HELP_DESCRIPTION,
        epilog=_HELP_EPILOG,
        add_help=False,
        # The help is preformatted, and a fixed width saves argparse from importing shutil.
        formatter_class=partial(argparse.RawTextHelpFormatter, max_help_position=26, width=80),
    )
    parser.add_argument("file", metavar="FILE", help=argparse.SUPPRESS)

    # An omitted flag is None, or False if it takes no value.  A repeated list flag accumulates.
    group = parser.add_argument_group("merging")
    _add_number_option(
        group, "--max-intervals", "maximum interval count (default: 6, if no threshold)"
    )
    _add_number_option(group, "--min-intervals", "minimum interval count (default: 1)")
    _add_number_option(group, "--alpha", "significance level that sets the threshold")
    _add_number_option(group, "--threshold", "merge while the lowest chi-square is at most N")
    _add_number_option(group, "--min-samples", "minimum rows per interval; a proportion if below 1")
    _add_string_option(
        group, "--monotonic", "DIRECTION", "rising, falling or auto trend in the second class"
    )
    _add_string_option(group, "--policy", "NAME", "first (default) or all: which tied pairs merge")
    _add_string_option(
        group,
        "--statistic",
        "NAME",
        "pearson (default), kerber, kantardzic, smoothed,\n"
        "float-rows, float-classes or float-weighted",
    )
    group.add_argument(
        "--cuts",
        metavar="CUTS",
        action="append",
        help="lower (default) or midpoint; or fixed cuts: 35,60",
    )

    group = parser.add_argument_group("columns")
    _add_string_option(group, "--label", "COL", "the class column (default: the last)")
    _add_list_option(
        group, "--columns", "COL,...", "columns to discretize (default: numeric, except IDs)"
    )
    _add_list_option(group, "--exclude", "COL,...", "columns not to discretize")
    _add_string_option(group, "--weight", "COL", "the column of integer frequency weights")
    _add_list_option(group, "--names", "A,...", "column names; they replace any header")
    _add_list_option(
        group, "--missing-values", "A,...", "sentinels and NA strings: --missing-values=-9,-"
    )
    _add_string_option(
        group, "--label-case", "MODE", "keep (a and A are two classes) or fold (one class)"
    )

    group = parser.add_argument_group("output")
    _add_boolean_option(group, "--json", "print JSON, which is also the saved model")
    _add_boolean_option(group, "--trace", "show every round of merging")
    _add_boolean_option(group, "--compare", "show the cuts of every statistic and policy")
    _add_string_option(group, "--model", "FILE", "apply saved cuts instead of fitting")
    _add_boolean_option(group, "--table", "with --model, count FILE between the saved cuts")
    _add_string_option(group, "--output", "FILE", "write CSV with interval indices")
    _add_boolean_option(group, "--ranges", "write ranges such as [5, 7) instead of indices")
    _add_string_option(group, "--plot", "FILE", "write an SVG plot")

    group = parser.add_argument_group("file format (detected by default, except the encoding)")
    _add_string_option(group, "--delimiter", "CHAR", "one character, tab or space")
    _add_string_option(group, "--decimal", "CHAR", "the decimal separator: a point or a comma")
    _add_string_option(
        group, "--encoding", "NAME", f"such as {_EXAMPLE_ENCODINGS} (default: utf-8)"
    )
    _add_number_option(group, "--skip-rows", "skip the first N lines")
    group.add_argument(
        "--header", action=argparse.BooleanOptionalAction, help="whether the first row is a header"
    )
    parser.set_defaults(
        encoding="utf-8", skip_rows=0, exclude=[], format_option=_format_flag_option
    )

    group = parser.add_argument_group("general options")
    group.add_argument("-h", "--help", action="help", help="show this help")
    group.add_argument(
        "--version", action="version", version=f"chimerge {__version__}", help="show the version"
    )
    return parser


def _add_number_option(group: argparse._ArgumentGroup, flag: str, help_text: str) -> None:
    group.add_argument(flag, metavar="N", type=_parse_number_or_text, help=help_text)


def _add_string_option(
    group: argparse._ArgumentGroup, flag: str, metavar: str, help_text: str
) -> None:
    group.add_argument(flag, metavar=metavar, help=help_text)


def _add_list_option(
    group: argparse._ArgumentGroup, flag: str, metavar: str, help_text: str
) -> None:
    group.add_argument(
        flag, metavar=metavar, type=_parse_comma_list, action="extend", help=help_text
    )


def _add_boolean_option(group: argparse._ArgumentGroup, flag: str, help_text: str) -> None:
    group.add_argument(flag, action="store_true", help=help_text)


def _parse_comma_list(text: str) -> list[str]:
    """Split `text` as a CSV row, so that an item containing a comma can be quoted."""
    items = next(csv.reader(text.splitlines(), skipinitialspace=True), [])
    return items or [""]


def _check_output_options(command: _CommandOptions) -> None:
    """Raise ValueError for an output option without effect, or two writers to standard output."""
    # An empty path typically comes from an unset shell variable.
    if "" in (command.model, command.output, command.plot):
        raise ValueError("--model, --output and --plot require a non-empty path")
    if command.ranges and not command.output:
        raise ValueError("--ranges requires --output")
    requests_report = command.json or command.table or command.trace or command.compare
    stdout_writers = [requests_report, command.output == "-", command.plot == "-"]
    if stdout_writers.count(True) > 1:
        raise ValueError(
            "--output - and --plot - require exclusive use of standard output; pass a file path"
        )


def _check_output_path_conflicts(command: _CommandOptions) -> None:
    """Raise ValueError if an output path refers to the input, the model or another output."""
    description_by_identity = {
        _get_file_identity(command.file, _STDIN_FILENO): "the input",
        _get_file_identity(command.model, _STDIN_FILENO): "the model",
    }
    # Standard output can be redirected to an output file: `--json --output model > model`.
    if command.should_print_report():
        description_by_identity[_get_file_identity("-", _STDOUT_FILENO)] = "standard output"
    for flag, path in ("--output", command.output), ("--plot", command.plot):
        identity = _get_file_identity(path, _STDOUT_FILENO)
        if identity is not None and identity in description_by_identity:
            raise ValueError(
                f"{flag} would overwrite {description_by_identity[identity]}; pass a different path"
            )
        description_by_identity[identity] = f"the target of {flag}"


def _get_file_identity(path: str | None, standard_stream: int) -> tuple[int, int] | str | None:
    """Return a key shared by all paths of one regular file, or None for any other file type.

    "-" can refer to a regular file too, as in `chimerge data.csv --output - >> data.csv`.
    """
    if not path:
        return None
    try:
        status = os.stat(standard_stream if path == "-" else path)
    except OSError:  # the file does not exist yet
        return os.path.realpath(path)
    if not stat.S_ISREG(status.st_mode):
        return None
    if status.st_ino:
        return status.st_dev, status.st_ino
    # Some Windows file systems report inode 0 for every file, so compare the paths instead.
    return None if path == "-" else os.path.normcase(os.path.realpath(path))


# --- Streams ---

# Results go to standard output, and messages to standard error.  If both have one destination, the
# input summary and the progress are omitted whenever they would corrupt JSON, CSV or SVG.

_PROGRESS_INTERVAL_SECONDS = 1  # the initial delay, and the delay between updates
_CLEAR_TO_END_OF_LINE = "\033[K"
# Raised by a stream that is None (2>&-), lacks a method, is closed, or cannot be written.
_STREAM_ERRORS = (AttributeError, ValueError, OSError)


@contextmanager
def _open_progress_display(has_data_on_stdout: bool) -> Iterator[_ProgressCallback]:
    """Yield a callback that displays progress on a terminal, after an initial delay."""
    next_update_time = inf
    with suppress(*_STREAM_ERRORS):
        if sys.stderr.isatty() and not (has_data_on_stdout and _are_streams_merged()):
            next_update_time = time.monotonic() + _PROGRESS_INTERVAL_SECONDS
    is_shown = False

    def print_status_if_due(status: str) -> None:
        nonlocal next_update_time, is_shown
        if time.monotonic() >= next_update_time:
            next_update_time = time.monotonic() + _PROGRESS_INTERVAL_SECONDS
            is_shown = True
            _write_stderr(f"\r{status}{_CLEAR_TO_END_OF_LINE}")

    try:
        yield print_status_if_due
    finally:
        if is_shown:
            _write_stderr(f"\r{_CLEAR_TO_END_OF_LINE}")


def _are_streams_merged() -> bool:
    """Return True if standard output and error are known to be one file, pipe or terminal."""
    # A notebook's streams are not files, and return descriptors that they do not write to.
    if isinstance(sys.stdout, io.TextIOWrapper):
        with suppress(*_STREAM_ERRORS):
            status = os.fstat(sys.stdout.fileno())
            if status.st_ino:  # on Windows, every pipe and console has inode 0
                return os.path.samestat(status, os.fstat(sys.stderr.fileno()))
    return sys.stdout is sys.stderr


def _write_stderr(text: str) -> None:
    """Write `text` to standard error.  A failure is ignored, so that it cannot fail the run."""
    with suppress(*_STREAM_ERRORS):
        try:
            sys.stderr.write(text)  # line-buffered, so a CR or LF flushes it
        except OSError:
            _redirect_to_null_device(sys.stderr)


def _redirect_to_null_device(stream: TextIO) -> None:
    """Discard the output of a failed `stream`, so that the flush at exit cannot fail again."""
    with open(os.devnull, "w") as null_device:
        os.dup2(null_device.fileno(), stream.fileno())


def _open_output(path: str | None, extension: str, stack: ExitStack) -> TextIO | None:
    """Open the target of --output or --plot as UTF-8, even if it is standard output."""
    if path is None:
        return None
    if path != "-":
        return stack.enter_context(_open_atomic_output(path, extension))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    return sys.stdout


if __name__ == "__main__":
    sys.exit(main())
