"""Identify the published variant, or else the known bug, that reproduces a program's responses.

The responses are in the reference cut format.  Simulations are exact and real programs use floats,
so a bug may mismatch a few responses in which a near tie decides.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice, product
from typing import NamedTuple

from chimerge import POLICIES, STATISTICS, chimerge
from kit.case import Case, Request, count_distinct_values, fit_case, get_assumed_statistic
from kit.known_bugs import KNOWN_BUGS, TIE_BUGS, Simulation, simulate_bug

MAX_SIMULATED_VALUES = 200  # a simulation takes quadratic time
MAX_MISMATCH_PROPORTION = 1 / 4  # the proportion of responses that may differ at near ties


class Observation(NamedTuple):
    """A case, and the program's cuts in the reference format, or None if they are misplaced."""

    case: Case
    cuts: list[float] | None

    def is_failure(self) -> bool:
        return self.cuts != self.case["expected"]["cuts"]


class Hypothesis(NamedTuple):
    """A description of the program: a known bug under a statistic, or else a published variant."""

    bug: str | None
    statistic: str
    policy: str | None = None  # for a variant that ignores the requested policy


def find_matching_variants(observations: list[Observation]) -> list[Hypothesis]:
    """Return each published variant that reproduces every observation."""
    for policy in [None, *POLICIES]:
        found = [s for s in STATISTICS if not any(iter_variant_mismatches(observations, s, policy))]
        if found:
            return [Hypothesis(None, statistic, policy) for statistic in found]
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


def find_matching_bugs(observations: list[Observation]) -> list[Hypothesis]:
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
    best_by_bug: dict[str, tuple[str, int]] = {}  # the statistic, and its number of mismatches
    for statistic, bug in product(dict.fromkeys([expected, *STATISTICS]), KNOWN_BUGS):
        count = count_bug_mismatches(observations, bug, statistic, max_mismatches)
        if count is not None and (bug not in best_by_bug or count < best_by_bug[bug][1]):
            best_by_bug[bug] = statistic, count
            max_mismatches = count
    return [
        Hypothesis(bug, statistic)
        for bug, (statistic, count) in best_by_bug.items()
        if count == max_mismatches
    ]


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


def predict_cuts(case: Request, hypothesis: Hypothesis) -> Simulation:
    """Return what the program of `hypothesis` returns for `case`."""
    bug, statistic, policy = hypothesis
    if bug or isinstance(case["options"].get("cuts"), list):
        return simulate_case(case, bug, statistic)
    options = {**case["options"], "statistic": statistic}
    if policy:
        options["policy"] = policy
    if count_distinct_values(case) <= MAX_SIMULATED_VALUES:
        return simulate_bug(None, case["values"], case["labels"], options)
    return Simulation(chimerge(case["values"], case["labels"], **options).cuts, has_near_tie=False)


def simulate_case(case: Request, bug: str | None, statistic: str) -> Simulation:
    """Run `case` with `bug`, using `statistic` unless the case specifies one."""
    options = {"statistic": statistic, **case["options"]}
    return simulate_bug(bug, case["values"], case["labels"], options)
