"""Tests of kmeans.py.  The iris figures are those that Weka 3.6.14 prints."""

import re

import pytest

from kmeans import cluster_rows, compute_centroid, main


def test_iris_output_matches_weka(capsys):
    main([])
    out = capsys.readouterr().out
    assert re.findall(r"errors (\S+)", out) == ["62.1437", "7.8175", "6.6138"]
    assert out.splitlines()[-4:-2] == [
        "    24 rows  6.329167  2.979167  4.600000  1.462500  Iris-versicolor",
        "    26 rows  5.573077  2.576923  3.946154  1.200000  Iris-versicolor",
    ]


def test_file_with_a_missing_value_and_a_constant_column(tmp_path, capsys):
    (tmp_path / "f").write_text("x,same,c\n0,1,a\n2,1,a\n10,1,b\n?,1,b\n")
    main([str(tmp_path / "f"), "--start", "3,1"])
    assert capsys.readouterr().out.splitlines()[2:] == [
        "k = 2, from rows [3, 1]: sum of squared errors 0.2000",
        "     2 rows  7.000000  1.000000  b",
        "     2 rows  1.000000  1.000000  a",
    ]


def test_centroid_tie_selects_the_first_sorted_class():
    assert compute_centroid([([1], "b"), ([2], "a")]) == ([1.5], "a")


def test_empty_cluster_is_dropped():
    rows = [([1], "a"), ([1], "a")]
    assert cluster_rows(rows, [1, 2]) == ([rows], 0)


@pytest.mark.parametrize("flags", ["-k 0", "-k 151", "--start 0,1", "-k 3 --start 1,2", "absent"])
def test_invalid_arguments_are_rejected(capsys, flags):
    with pytest.raises(SystemExit, match="2"):
        main(flags.split())
    assert capsys.readouterr().err.count("\n") == 1
