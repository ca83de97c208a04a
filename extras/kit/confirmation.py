"""Confirm a known bug or a published variant on held-out cases.

The diagnosis tries about 300 hypotheses, so one can match a few responses by chance.  A match is
reported only if it also predicts the program's cuts on new cases.
"""

from __future__ import annotations

import random
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import cycle, islice
from typing import NamedTuple

from kit.case import (
    Case,
    Request,
    build_request,
    fit_case,
    get_assumed_statistic,
    get_distinct_values,
)
from kit.cut_format import CutFormat
from kit.diagnosis import MAX_MISMATCH_PROPORTION, Hypothesis, Observation, predict_cuts
from kit.known_bugs import Simulation
from kit.program import BudgetedRunner

HELD_OUT_COUNT = 8
MIN_MATCH_COUNT = 3  # matching responses, old and new, that differ from the correct cuts
MAX_RANDOM_ATTEMPTS = 300  # random cases to search for ones that the hypothesis affects
MAX_RANDOM_VALUES = 10  # distinct values of a random case; simulation takes quadratic time
MAX_RANDOM_ROWS = 60


class Diagnosis(NamedTuple):
    """A confirmed hypothesis, and the evidence for it."""

    hypothesis: Hypothesis
    reproduced_count: int  # the failures that the hypothesis reproduces
    failure_count: int
    confirmed_count: int  # the held-out cases that it predicts
    held_out_count: int


def verify_hypothesis(
    hypothesis: Hypothesis,
    observations: list[Observation],
    cut_format: CutFormat,
    runner: BudgetedRunner,
) -> Diagnosis | None:
    """Run the program on new cases that `hypothesis` affects.  Return None unless they agree."""
    # A bug is compared with the same statistic without it, and a variant with the expected one.
    assumed = get_assumed_statistic(observations[0].case)
    baseline = hypothesis.statistic if hypothesis.bug else assumed
    matching = [o for o in observations if predict_cuts(o.case, hypothesis).cuts == o.cuts]
    # Only the options of these cases are known to be supported, so they serve as templates.
    affected = [o.case for o in matching if predict_effect(o.case, hypothesis, baseline)]
    templates = affected or [o.case for o in matching if "statistic" not in o.case["options"]]
    confirmed_count = held_out_count = 0
    for case, simulation in select_held_out_cases(hypothesis, baseline, templates):
        cuts = runner.request_cuts(build_request(case))
        if cuts is None:
            continue
        held_out_count += 1
        if cut_format.normalize_cuts(case, cuts) == simulation.cuts:
            confirmed_count += 1
        elif not simulation.has_near_tie:
            return None
    if held_out_count - confirmed_count > MAX_MISMATCH_PROPORTION * held_out_count:
        return None
    if not confirmed_count or len(affected) + confirmed_count < MIN_MATCH_COUNT:
        return None
    return Diagnosis(
        hypothesis,
        reproduced_count=sum(map(Observation.is_failure, matching)),
        failure_count=sum(map(Observation.is_failure, observations)),
        confirmed_count=confirmed_count,
        held_out_count=held_out_count,
    )


def is_contradicted(
    variant: Hypothesis, runs: Iterable[tuple[Request, list[float]]], cut_format: CutFormat
) -> bool:
    """Return True if `variant` mispredicts one of the program's `runs`, except at a near tie."""
    for request, cuts in runs:
        if "statistic" not in request["options"]:  # the program may use or ignore that option
            expected, has_near_tie = predict_cuts(request, variant)
            if not has_near_tie and cut_format.normalize_cuts(request, cuts) != expected:
                return True
    return False


def predict_effect(case: Request, hypothesis: Hypothesis, baseline: str) -> Simulation | None:
    """Return the prediction for `case`, or None if the statistic `baseline` has the same cuts."""
    correct = Hypothesis(None, case["options"].get("statistic", baseline))
    simulation = predict_cuts(case, hypothesis)
    return simulation if simulation.cuts != predict_cuts(case, correct).cuts else None


def select_held_out_cases(
    hypothesis: Hypothesis, baseline: str, templates: list[Case]
) -> list[tuple[Request, Simulation]]:
    """Return up to 8 new cases that `hypothesis` affects, preferably without a near tie."""
    seen = {repr(build_request(template)) for template in templates}
    selected: list[tuple[Request, Simulation]] = []
    rng = random.Random(hypothesis.bug or hypothesis.statistic)
    for case in iter_candidates(templates, rng):
        if repr(case) not in seen and (simulation := predict_effect(case, hypothesis, baseline)):
            seen.add(repr(case))
            selected.append((case, simulation))
            if sum(not simulation.has_near_tie for _, simulation in selected) == HELD_OUT_COUNT:
                break
    return sorted(selected, key=lambda item: item[1].has_near_tie)[:HELD_OUT_COUNT]


def iter_candidates(templates: list[Case], rng: random.Random) -> Iterator[Request]:
    """Yield random cases, then permuted templates for effects that random data rarely has."""
    for template in islice(cycle(templates), MAX_RANDOM_ATTEMPTS):
        yield generate_case(template, rng)
    for template in islice(cycle(templates), 2 * HELD_OUT_COUNT):
        yield shuffle_case(template, rng)


def generate_case(template: Case, rng: random.Random) -> Request:
    """Return random rows with the classes, the option names and some values of `template`."""
    distinct = get_distinct_values(template)
    numbers = rng.sample(distinct, min(len(distinct), MAX_RANDOM_VALUES))
    missing = [value for value in dict.fromkeys(template["values"]) if value not in distinct]
    classes = sorted(set(template["labels"]))
    extra_count = rng.randint(len(numbers), MAX_RANDOM_ROWS // rng.choice([1, 3]))
    # Every class gets a row with a number, which keeps the degrees of freedom.
    values = [
        *rng.choices(numbers, k=len(classes)),
        *rng.choices([*numbers, *missing], k=extra_count),
    ]
    labels = classes + rng.choices(classes, k=extra_count)

    options = dict(template["options"])
    if "weights" in options:
        options["weights"] = rng.choices([w for w in options["weights"] if w], k=len(values))
    if "max_intervals" in options:
        minimum = options.get("min_intervals", 2)
        options["max_intervals"] = rng.randint(minimum, max(minimum, len(numbers) - 1))
    if "threshold" in options and rng.random() < 0.5:
        # Some bugs appear only at a score equal to the threshold.
        unmerged = fit_case(
            {**template, "values": values, "labels": labels, "options": options},
            min_intervals=len(values),
            max_intervals=None,
        )
        lowest = min(unmerged.chi2, default=0)
        if Fraction(str(float(lowest))) == lowest:
            options["threshold"] = float(lowest)
    return Request(values=values, labels=labels, options=options)


def shuffle_case(template: Case, rng: random.Random) -> Request:
    """Return `template` with shuffled rows, permuted classes and possibly reversed values."""
    distinct = get_distinct_values(template)
    new_value = dict(zip(distinct, distinct[:: rng.choice([1, -1])]))
    classes = sorted(set(template["labels"]))
    new_label = dict(zip(classes, rng.sample(classes, len(classes))))
    order = rng.sample(range(len(template["values"])), len(template["values"]))
    options = dict(template["options"])
    if "weights" in options:
        options["weights"] = [options["weights"][i] for i in order]
    values = [template["values"][i] for i in order]
    return Request(
        values=[None if value is None else new_value.get(value, value) for value in values],
        labels=[new_label[template["labels"][i]] for i in order],
        options=options,
    )
