"""Identify the published variant, or else the known bug, that reproduces a program's responses.

The responses are in the reference cut format.  Simulations are exact and real programs use floats,
so a bug may mismatch a few responses in which a near tie decides.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice, product
from typing import NamedTuple

from chimerge import POLICIES, STATISTICS
from kit.case import Case, Request, count_distinct_values, fit_case, get_assumed_statistic
from kit.known_bugs import KNOWN_BUGS, TIE_BUGS, Simulation, simulate_bug

MAX_MISMATCH_PROPORTION = 1 / 4  # the proportion of responses that may differ at near ties


class Observation(NamedTuple):
    """A case, and the program's cuts in the reference format, or None if they are misplaced."""

    case: Case
    cuts: list[float] | None

    def is_failure(self) -> bool:
        return self.cuts != self.case["expected"]["cuts"]


class BugMatch(NamedTuple):
    """A known bug, the statistic under which it matches best, and its number of mismatches."""

    bug: str
    statistic: str
    mismatch_count: int


def find_matching_variants(observations: list[Observation]) -> list[str]:
    """Return the flags of each published variant that reproduces every observation."""
    for policy in [None, *POLICIES]:
        suffix = f" --policy {policy}" if policy else ""
        found = [s for s in STATISTICS if not any(iter_variant_mismatches(observations, s, policy))]
        if found:
            return [f"--statistic {statistic}{suffix}" for statistic in found]
    return []


def iter_variant_mismatches(
    observations: list[Observation], statistic: str, policy: str | None
) -> Iterator[Observation]:
    for observation in observations:
        case, cuts = observation
        options = dict(case["options"])
        if policy and not isinstance(options.get("cuts"), list):  # fixed cuts have no policy
            options["policy"] = policy
        # If a case specifies a statistic, the program may either use or ignore it.
        statistics = {options.pop("statistic", statistic), statistic}
        if all(fit_case(case, **options, statistic=name).cuts != cuts for name in statistics):
            yield observation


def find_matching_bugs(observations: list[Observation]) -> list[BugMatch]:
    """Return the best-matching known bugs, if they match better than every correct variant."""
    unexplained = observations
    for policy, variant in product([None, *POLICIES], STATISTICS):
        mismatches = iter_variant_mismatches(observations, variant, policy)
        unexplained = min(unexplained, list(islice(mismatches, len(unexplained))), key=len)
    if not unexplained:
        return []
    # Try the observations that eliminate candidates fastest first.
    observations = sorted(
        observations, key=lambda item: (item not in unexplained, count_distinct_values(item.case))
    )

    max_mismatches = min(int(MAX_MISMATCH_PROPORTION * len(observations)), len(unexplained) - 1)
    expected = get_assumed_statistic(observations[0].case)
    matches: dict[str, BugMatch] = {}
    for statistic, bug in product(dict.fromkeys([expected, *STATISTICS]), KNOWN_BUGS):
        count = count_bug_mismatches(observations, bug, statistic, max_mismatches)
        if count is not None and (bug not in matches or count < matches[bug].mismatch_count):
            matches[bug] = BugMatch(bug, statistic, count)
            max_mismatches = count
    return [match for match in matches.values() if match.mismatch_count == max_mismatches]


def count_bug_mismatches(
    observations: list[Observation], bug: str, statistic: str, max_mismatches: int
) -> int | None:
    """Count the observations that `bug` does not reproduce.

    Return None if there are more than `max_mismatches`, or if one is not at a near tie.
    """
    mismatches = 0
    for case, cuts in observations:
        simulation = simulate_case(case, bug, statistic)
        if simulation.cuts != cuts:
            mismatches += 1
            if mismatches > max_mismatches or not simulation.has_near_tie or bug in TIE_BUGS:
                return None
    return mismatches


def simulate_case(case: Request, bug: str | None, statistic: str) -> Simulation:
    """Run `case` with `bug`, using `statistic` unless the case specifies one."""
    options = {"statistic": statistic, **case["options"]}
    return simulate_bug(bug, case["values"], case["labels"], options)
