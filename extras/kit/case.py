"""Load the frozen conformance cases, or build cases from a table."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypedDict

from chimerge import POLICIES, Result, chimerge, read_table

Options = dict[str, Any]  # keyword arguments of chimerge()


class Request(TypedDict):
    """The input of one run of the program."""

    values: list[float | None]
    labels: list[int]
    options: Options


class Expected(TypedDict):
    """The reference result of a case.  A frozen case also has intervals, scores and threshold."""

    cuts: list[float]


class CaseMetadata(TypedDict, total=False):
    """The optional keys of a case."""

    name: str  # the name of a frozen case
    requires_exact_arithmetic: bool  # rounding could change the expected cuts of a frozen case
    column: str  # the column name, if the case was built from rows
    statistic: str  # the statistic to assume if the options specify none


class Case(Request, CaseMetadata):
    """A request with its expected result."""

    expected: Expected


def load_cases() -> list[Case]:
    path = Path(__file__).parents[1] / "cases" / "conformance.json"
    cases: list[Case] = json.loads(path.read_bytes())["cases"]
    return cases


def build_table_cases(path: str, label: str | None, max_intervals: int) -> list[Case]:
    """Return a case for each policy and numeric column of a file, using its complete rows."""
    table = read_table(path, label=label, keep_rows=True)
    index_by_class = {name: i for i, name in enumerate(table.classes)}
    cases = []
    for i, name in enumerate(table.columns):
        rows = [(row[i], index_by_class[y]) for row, y in table.rows if None not in (row[i], y)]
        rows = [row for row in rows if abs(row[0]) < math.inf]  # JSON cannot represent infinities
        for policy in POLICIES if rows else ():
            cases.append(build_case(name, rows, {"policy": policy, "max_intervals": max_intervals}))
    return cases


def build_case(column: str, rows: Sequence[tuple[float, int]], options: Options) -> Case:
    values, labels = [value for value, _ in rows], [label for _, label in rows]
    expected = Expected(cuts=chimerge(values, labels, **options).cuts)
    return Case(column=column, values=[*values], labels=labels, options=options, expected=expected)


def override_statistic(case: Case, statistic: str) -> Case:
    """Return `case` with the expected cuts for a program that defaults to `statistic`."""
    case = case.copy()
    if get_effective_options(case)["statistic"] != case["options"].get("statistic", statistic):
        case.pop("requires_exact_arithmetic", None)  # another statistic has other ties
    case["statistic"] = statistic
    case["expected"] = Expected(cuts=fit_case(case).cuts)
    return case


def build_request(case: Request, options: Options | None = None) -> Request:
    """Return the part of `case` that is sent to the program, optionally with other `options`."""
    return Request(values=case["values"], labels=case["labels"], options=options or case["options"])


def get_assumed_statistic(case: Case) -> str:
    return case.get("statistic", "pearson")


def get_effective_options(case: Case) -> Options:
    return {"statistic": get_assumed_statistic(case), **case["options"]}


def fit_case(case: Case, **changes: Any) -> Result:
    return chimerge(case["values"], case["labels"], **get_effective_options(case) | changes)


def get_required_features(case: Case) -> set[str]:
    """Return the options that `case` uses, plus "missing" if it has a missing value."""
    return {*case["options"], *(["missing"] if None in case["values"] else [])}


def get_distinct_values(case: Request) -> list[float]:
    values = set(case["values"]).difference(case["options"].get("missing_values", ()))
    return sorted(value for value in values if value is not None)


def count_distinct_values(case: Request) -> int:
    return len(set(case["values"]))


def count_classes(case: Case) -> int:
    return len(set(case["labels"]))
