"""Benchmark each chimerge interface against its peers, and print Markdown tables.

Requires Linux, and: pip install toad==0.1.7 optbinning
"""

from __future__ import annotations

import argparse
import platform
import random
import subprocess
import sys
import tempfile
import time
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from chimerge import POLICIES, STATISTICS, ChiMerge, chimerge  # noqa: E402
from quality import benchmark_quality  # noqa: E402

MILLION = 1_000_000
Job = Callable[[], object]
Rows = Iterator[list[str]]  # the header row first

TOAD_SCRIPT = """
import sys, pandas
from toad.merge import ChiMerge
frame = pandas.read_csv(sys.argv[1], header=None)
labels = pandas.factorize(frame.pop(frame.columns[-1]))[0]
for name in frame:
    print(ChiMerge(frame[name].to_numpy(), labels, n_bins=6, balance=False))
"""

PANDAS_APPLY_SCRIPT = """
import json, sys, numpy, pandas
table, model, output = sys.argv[1:]
frame = pandas.read_csv(table, header=None)
with open(model) as file:
    cut_lists = [column["cuts"] for column in json.load(file)["columns"]]
columns = {i: numpy.searchsorted(cuts, frame[i], "right") for i, cuts in enumerate(cut_lists)}
pandas.DataFrame({**columns, "label": frame.iloc[:, -1]}).to_csv(output, header=False, index=False)
"""


def generate_normal_data(
    rows: int, digits: int = 15, classes: int = 2
) -> tuple[list[float], list[int]]:
    """Return values and labels: unit-variance normal classes with means evenly spaced in [0, 1]."""
    labels = random.choices(range(classes), k=rows)
    return [round(random.gauss(label / (classes - 1), 1), digits) for label in labels], labels


def time_jobs(*jobs: Job) -> list[float]:
    """Return each job's minimum time over 3 to 25 interleaved runs, or fewer if it is very slow."""
    times: list[list[float]] = [[] for _ in jobs]
    for _ in range(25):
        for job, durations in zip(jobs, times):
            if sum(durations) < (20 if len(durations) < 3 else 6):
                start = time.perf_counter()
                job()
                durations.append(time.perf_counter() - start)
    return list(map(min, times))


def format_duration(duration: float) -> str:
    return f"{duration * 1000:.3g} ms" if duration < 0.9995 else f"{duration:.3g} s"


def format_speedup(chimerge_time: float, peer_time: float) -> str:
    return f"{format_duration(chimerge_time)} ({peer_time / chimerge_time:.2f}x)"


def build_toad_job(values: list[float], labels: list[int]) -> Job:
    array, merge = import_module("numpy").array, import_module("toad.merge").ChiMerge
    return partial(merge, array(values), array(labels), n_bins=6, balance=False)


def run_python(*argv: object) -> str:
    return subprocess.check_output([sys.executable, *map(str, argv)], text=True, cwd=ROOT)


def measure_peak_memory(*steps: str) -> list[int]:
    """Run statements in a fresh process, and return its peak resident memory after each."""
    code = "".join(f"{step}; print(open('/proc/self/status').read())\n" for step in steps)
    return [1024 * int(part.split()[0]) for part in run_python("-c", code).split("VmHWM:")[1:]]


def measure_fit_memory(rows: int, classes: int) -> int:
    """Return how much a fit adds to the peak memory of a fresh process."""
    imports = "import sys; sys.path += ['extras']; from benchmark import *"
    setup = f"{imports}; data = generate_normal_data({rows}, classes={classes})"
    before, after = measure_peak_memory(setup, "chimerge(*data)")
    return after - before


def benchmark_fits() -> Rows:
    yield ["Rows", "Distinct", "Classes", "toad", "`first`", "`all`"]
    all_distinct = [(rows, 15) for rows in (100, 300, 1000, 10_000, 100_000)]
    for rows, digits in *all_distinct, (MILLION, 1), (MILLION, 3):
        for classes in 2, 3:
            data = generate_normal_data(rows, digits, classes)
            chimerge_jobs = [partial(chimerge, *data, policy=policy) for policy in POLICIES]
            peer_time, *times = time_jobs(build_toad_job(*data), *chimerge_jobs)
            size = [f"{rows:,}", f"{len(set(data[0])):,}", str(classes)]
            yield [
                *size,
                format_duration(peer_time),
                *(format_speedup(t, peer_time) for t in times),
            ]


def benchmark_growth() -> Rows:
    yield ["Distinct values", "Classes", "Time", "Ratio to the row above", "Memory per value"]
    for series in [(100_000, 2), (MILLION, 2)], [(100_000, k) for k in (10, 100, 1000)]:
        times = time_jobs(
            *(partial(chimerge, *generate_normal_data(rows, classes=k)) for rows, k in series)
        )
        for i, (rows, k) in enumerate(series):
            ratio = f"{times[i] / times[i - 1]:.1f}x" if i else ""
            memory = f"{measure_fit_memory(rows, k) / rows:,.0f} bytes"
            yield [f"{rows:,}", f"{k:,}", format_duration(times[i]), ratio, memory]


def benchmark_shapes() -> Rows:
    yield ["100,000 distinct values", "`first`", "`all`"]
    size = 100_000
    values, labels = generate_normal_data(size)
    rank_by_value = {value: i for i, value in enumerate(sorted(values))}
    fit = partial(chimerge, values, labels)
    jobs: dict[str, Any] = {
        "alternating labels": partial(chimerge, values, [rank_by_value[v] % 2 for v in values]),
        "sorted classes": partial(chimerge, values, [v > 0.5 for v in values]),
        "one huge tie": partial(chimerge, values * 2, [0] * size + [1] * size),
        "1% minority class": partial(chimerge, values, [random.random() < 0.01 for _ in values]),
        "weights up to 10^9": partial(fit, weights=random.choices(range(1, 10**9), k=size)),
        "`min_samples=0.05`": partial(fit, min_samples=0.05),
        "`monotonic`": partial(fit, monotonic="auto"),
        "`missing_values`": partial(fit, missing_values=[-9, -8]),
        "fixed `cuts`": lambda policy: fit(cuts=[-1, 0, 0.5, 1, 2]),
        **{f"`{name}`": partial(fit, statistic=name) for name in STATISTICS[1:]},
    }
    for name, job in jobs.items():
        times = time_jobs(*(partial(j, policy=p) for p in POLICIES for j in (job, fit)))
        yield [name, *(f"{times[i] / times[i + 1]:.1f}x" for i in (0, 2))]


def benchmark_library() -> Rows:
    yield ["1,000,000 rows", "Peer", "Peer's time", "Ours"]
    numpy, pandas = import_module("numpy"), import_module("pandas")
    for classes in 2, 3:
        values, labels = generate_normal_data(MILLION, 1, classes)
        frame = pandas.DataFrame({"x": values})
        for name, X, y in [
            ("NumPy", numpy.array([values]).T, numpy.array(labels)),
            ("pandas", frame, pandas.Series(labels)),
            ("pandas, text labels", frame, pandas.Series(labels).astype(str)),
            (
                "pandas, category labels",
                frame,
                pandas.Series(labels).astype(str).astype("category"),
            ),
        ]:
            chimerge_time, peer_time = time_jobs(
                partial(ChiMerge().fit, X, y), build_toad_job(values, labels)
            )
            work = f"`ChiMerge.fit`, {name}, {classes} classes"
            yield [
                work,
                "toad",
                format_duration(peer_time),
                format_speedup(chimerge_time, peer_time),
            ]
    result = chimerge(values, labels)
    cuts = result.cuts
    chimerge_time, peer_time = time_jobs(
        partial(result.transform, values), lambda: [bisect_right(cuts, v) for v in values]
    )
    yield [
        "`Result.transform`, a list",
        "a `bisect` loop",
        format_duration(peer_time),
        format_speedup(chimerge_time, peer_time),
    ]


def benchmark_transform() -> Rows:
    yield ["Four columns", "`KBinsDiscretizer`", "`ChiMerge.transform`"]
    numpy, preprocessing = import_module("numpy"), import_module("sklearn.preprocessing")
    labels = numpy.array(random.choices([0, 1], k=MILLION))
    noise = numpy.random.default_rng(random.getrandbits(64)).normal(size=(MILLION, 4))
    table = (noise + labels[:, None]).round(1)
    for rows, dtype in [(n, "float64") for n in (1, 100, 10_000, MILLION)] + [(250, "float32")]:
        X = table.astype(dtype)
        fitted = (
            ChiMerge().fit(X, labels),
            preprocessing.KBinsDiscretizer(6, encode="ordinal").fit(X),
        )
        chimerge_time, peer_time = time_jobs(
            *(partial(model.transform, X[:rows]) for model in fitted)
        )
        yield [
            f"{rows:,} by 4, {dtype}",
            format_duration(peer_time),
            format_speedup(chimerge_time, peer_time),
        ]


def write_table(path: Path, rows: int, columns: int, digits: int) -> Path:
    """Write a CSV file of normal features with `digits` decimals, and a label column."""
    lines = [
        "".join(f"{random.gauss(label, 1):.{digits}f}," for _ in range(columns)) + f"class{label}\n"
        for label in random.choices([0, 1], k=min(rows, MILLION))
    ]
    with path.open("w") as file:
        for _ in range(rows // len(lines)):
            file.writelines(lines)
    return path


def benchmark_command() -> Rows:
    yield ["Whole process", "pandas and toad", "Our fit", "Its memory", "pandas", "Our `--model`"]
    # (row count, column count, decimals).  One decimal gives about 100 distinct values.
    shapes = [(0, 4, 1), (MILLION, 4, 1), (10 * MILLION, 4, 1), (100_000, 4, 6), (MILLION, 4, 6)]
    shapes += [(100, 2000, 1), (100, 20_000, 1)]
    with tempfile.TemporaryDirectory() as directory:
        table, model, output = (Path(directory, name) for name in ("table", "model", "output"))
        for rows, columns, digits in shapes:
            path = write_table(table, rows, columns, digits) if rows else ROOT / "iris.data"
            fit = partial(run_python, "chimerge.py", path)
            model.write_text(fit("--json", "--label", columns + 1))
            apply_time, pandas_time = time_jobs(
                partial(fit, "--model", model, "--output", output),
                partial(run_python, "-c", PANDAS_APPLY_SCRIPT, path, model, output),
            )
            if digits > 1 and rows >= MILLION:  # toad would take hours
                fit_cells = ["not run", format_duration(*time_jobs(fit))]
            else:
                fit_time, toad_time = time_jobs(fit, partial(run_python, "-c", TOAD_SCRIPT, path))
                fit_cells = [format_duration(toad_time), format_speedup(fit_time, toad_time)]
            [peak] = measure_peak_memory(f"import chimerge; chimerge.main([{str(path)!r}])")
            kind = "continuous columns" if digits > 1 else "columns"
            yield [
                f"{rows:,} rows, {columns:,} {kind}" if rows else "iris",
                *fit_cells,
                f"{peak / 1e6:.0f} MB",
                format_duration(pandas_time),
                format_speedup(apply_time, pandas_time),
            ]


def benchmark_optbinning() -> Rows:
    yield ["Distinct values", "`OptimalBinning`", "Ours, default", "Ours, `monotonic`"]
    array, binning = import_module("numpy").array, import_module("optbinning").OptimalBinning
    for rows in 100_000, MILLION:
        data = list(map(array, generate_normal_data(rows)))
        fit = partial(chimerge, *data)
        monotonic = partial(fit, monotonic="auto", min_samples=0.01)
        peer_time, *times = time_jobs(partial(binning(max_n_bins=6).fit, *data), fit, monotonic)
        yield [
            f"{rows:,}",
            format_duration(peer_time),
            *(format_speedup(chimerge_time, peer_time) for chimerge_time in times),
        ]


def main() -> None:
    tables = {
        "fits": benchmark_fits,
        "growth": benchmark_growth,
        "shapes": benchmark_shapes,
        "library": benchmark_library,
        "transform": benchmark_transform,
        "command": benchmark_command,
        "optbinning": benchmark_optbinning,
        "quality": benchmark_quality,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(tables)} (default: all)")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    for name in set(args.tables) - set(tables):
        parser.error(f"unknown table {name!r}")
    print(f"Python {platform.python_version()}, seed {args.seed}")
    for name in args.tables or tables:
        random.seed(f"{name} {args.seed}")
        print()
        for i, row in enumerate(tables[name]()):
            print("|", " | ".join(row), "|", flush=True)
            if i == 0:
                print("|---" * len(row) + "|")


if __name__ == "__main__":
    main()
