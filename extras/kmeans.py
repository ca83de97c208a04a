"""Cluster a data file by k-means, as SimpleKMeans in Weka 3.6 does.

The squared distance of two rows is the sum of their squared differences, each divided by
its column's range first, plus 1 where the class differs.  A centroid is the column means
and the most frequent class, the first in sorted order on a tie.  As in Weka, a missing
value counts as its column's mean, and a missing label as the most frequent class.
"""

from __future__ import annotations

import argparse
import math
import sys
from collections import Counter
from pathlib import Path
from statistics import fmean
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from chimerge import read_table  # noqa: E402

WEKA_STARTS = [64, 98, 142, 34]  # the iris rows that Weka's default seed selects
MAX_ROUNDS = 500
Row = tuple[list[Any], Any]  # the values, and the class


def compute_centroid(rows: list[Row]) -> Row:
    columns = zip(*(values for values, _ in rows))
    means = [fmean(value for value in column if value is not None) for column in columns]
    classes = Counter(label for _, label in rows if label is not None)
    return means, max(sorted(classes), key=classes.__getitem__)


def fill_missing(rows: list[Row]) -> list[Row]:
    means, mode = compute_centroid(rows)
    return [
        ([m if v is None else v for v, m in zip(values, means)], mode if label is None else label)
        for values, label in rows
    ]


def cluster_rows(rows: list[Row], starts: list[int]) -> tuple[list[list[Row]], float]:
    """Return the clusters and the sum of squared errors.  `starts` are 1-based row numbers."""
    for start in starts:
        if not 1 <= start <= len(rows):
            raise ValueError(f"--start must be from 1 to {len(rows)}, got {start}")
    rows = fill_missing(rows)
    ranges = [max(column) - min(column) for column in zip(*(values for values, _ in rows))]
    if not all(map(math.isfinite, ranges)):
        raise ValueError("k-means cannot use a column with an infinite value")

    def compute_distance(a: Row, b: Row) -> float:
        squares = [((x - y) / size) ** 2 for x, y, size in zip(a[0], b[0], ranges) if size]
        return math.fsum([*squares, a[1] != b[1]])

    centers = [rows[start - 1] for start in starts]
    for _ in range(MAX_ROUNDS):
        clusters: list[list[Row]] = [[] for _ in centers]
        for row in rows:
            distances = [compute_distance(row, center) for center in centers]
            clusters[distances.index(min(distances))].append(row)
        clusters = [cluster for cluster in clusters if cluster]  # Weka also drops empty clusters
        previous, centers = centers, list(map(compute_centroid, clusters))
        if centers == previous:
            break
    errors = [compute_distance(row, c) for cluster, c in zip(clusters, centers) for row in cluster]
    return clusters, math.fsum(errors)


def choose_starts(k: int, explicit_starts: list[int] | None, row_count: int) -> list[int]:
    if not 1 <= k <= len(explicit_starts or range(row_count)):
        raise ValueError(f"k must be from 1 to the number of starting rows, got {k}")
    if explicit_starts:
        return explicit_starts[:k]
    if row_count == 150 and k <= len(WEKA_STARTS):
        return WEKA_STARTS[:k]
    return [1 + i * row_count // k for i in range(k)]


def escape_control_characters(item: object) -> str:
    """Return str(item), or its repr if it has characters that a terminal could execute."""
    return str(item) if str(item).isprintable() else repr(str(item))


def parse_row_numbers(text: str) -> list[int]:
    return [int(number) for number in text.split(",")]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", default=ROOT / "iris.data", help="default: iris")
    parser.add_argument("-k", "--k", type=int, help="the number of clusters (default: 2, 3 and 4)")
    parser.add_argument(
        "--start",
        type=parse_row_numbers,
        metavar="ROW,...",
        help="starting rows, from 1 (default: Weka's for 150 rows, otherwise evenly spaced)",
    )
    parser.add_argument("--label", metavar="COL", help="the class column (default: the last)")
    parser.add_argument("--encoding", default="utf-8")
    args = parser.parse_args(argv)
    cluster_counts = (
        [args.k] if args.k is not None else [len(args.start)] if args.start else [2, 3, 4]
    )
    try:
        table = read_table(args.file, label=args.label, encoding=args.encoding, keep_rows=True)
        print(
            escape_control_characters(f"Columns: {', '.join(table.columns)}; class: {table.label}")
        )
        for k in cluster_counts:
            starts = choose_starts(k, args.start, len(table.rows))
            clusters, squared_error = cluster_rows(table.rows, starts)
            print(f"\nk = {k}, from rows {starts}: sum of squared errors {squared_error:.4f}")
            for cluster in clusters:
                means, label = compute_centroid(cluster)
                numbers = "  ".join(f"{mean:.6f}" for mean in means)
                print(f"{len(cluster):6} rows  {numbers}  {escape_control_characters(label)}")
    except (ValueError, OverflowError, OSError) as error:
        parser.exit(2, f"kmeans: {escape_control_characters(error)}\n")


if __name__ == "__main__":
    main()
