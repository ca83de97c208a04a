"""Measure the held-out log-loss of each discretization method, for benchmark.py."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator
from importlib import import_module
from statistics import fmean
from typing import Any

from chimerge import chimerge
from recipes import weights_of_evidence

# Each takes a column without missing values and its labels, and returns at most five cuts.
METHODS: dict[str, Callable[[Any, Any], Any]] = {
    "default": lambda x, y: chimerge(x, y).cuts,
    "`min_samples=0.05`": lambda x, y: chimerge(x, y, min_samples=0.05).cuts,
    "`monotonic`": lambda x, y: chimerge(x, y, monotonic="auto", min_samples=0.01).cuts,
    "quantiles": lambda x, y: import_module("numpy").quantile(x, [i / 6 for i in range(1, 6)]),
    "toad": lambda x, y: import_module("toad.merge").ChiMerge(x, y, n_bins=6),
    "optbinning": lambda x, y: (
        import_module("optbinning").OptimalBinning(max_n_bins=6).fit(x, y).splits
    ),
}

# The contribution of each of five standard normal columns to the second class's log-odds.
SIGNALS: dict[str, Callable[[Any], Any]] = {
    "weak": lambda x: 0.15 * x,
    "strong": lambda x: 0.9 * x,
    "U-shaped": lambda x: 0.5 * (x * x - 1),
}


def predict_held_out(method: str, X: Any, y: Any, held_out: Any) -> Any:
    """Fit a logistic regression on WoE-encoded columns, and return probabilities for `held_out`."""
    numpy = import_module("numpy")
    training_features, held_out_features = [], []
    for column, other in zip(X.T, held_out.T):
        known = ~numpy.isnan(column)
        cuts = sorted(set(METHODS[method](column[known], y[known])))
        result = chimerge(column, y, cuts=cuts)
        weights = numpy.array(weights_of_evidence(result))
        training_features.append(weights[result.transform(column)])
        held_out_features.append(weights[result.transform(other)])
    model = import_module("sklearn.linear_model").LogisticRegression(max_iter=1000)
    return model.fit(numpy.array(training_features).T, y).predict_proba(
        numpy.array(held_out_features).T
    )[:, 1]


def benchmark_quality() -> Iterator[list[str]]:
    yield ["Signal", *METHODS]
    numpy, log_loss = import_module("numpy"), import_module("sklearn.metrics").log_loss
    rng, training_row_count = numpy.random.default_rng(random.getrandbits(64)), 3000
    for name, signal in SIGNALS.items():
        losses: dict[str, list[float]] = {method: [] for method in METHODS}
        for _ in range(10):
            X = rng.normal(size=(training_row_count + 30_000, 5))
            y = (rng.logistic(size=len(X)) < signal(X).sum(axis=1) - 1.5).astype(int)
            for method in METHODS:
                probabilities = predict_held_out(
                    method, X[:training_row_count], y[:training_row_count], X[training_row_count:]
                )
                losses[method].append(log_loss(y[training_row_count:], probabilities))
        yield [name, *(f"{fmean(each):.3f}" for each in losses.values())]
