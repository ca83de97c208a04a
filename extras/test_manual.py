"""Tests of the manual's pages: their links, their tables of examples and the kit's example."""

import inspect
import json
import re
import sys
import types
from fractions import Fraction

import pytest

from chimerge import chimerge, main, textbook
from test_chimerge import ROOT, find_readme_block, import_or_skip

PAGES = [ROOT / "README.md", *sorted((ROOT / "extras").rglob("*.md"))]
FILES_PAGE, KIT_PAGE = ROOT / "extras" / "FILES.md", ROOT / "extras" / "kit" / "README.md"


def read_page(path):
    return path.read_text(encoding="utf-8")


def parse_table(path, first_heading):
    """Return the body of the Markdown table whose first column has `first_heading`."""
    table = re.search(rf"(?m)^\| {first_heading} \|.*\n(\|.*\n)+", read_page(path))[0]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()[2:]]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_point_to_existing_files_and_headings(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", read_page(page)):
        target = page.parent / path if path else page
        assert target.is_file(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", read_page(target))
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def format_rows(delimiter, *cells):
    """Return a table in which each field of each cell occurs in both classes."""
    columns = [re.findall("`(.*?)`", cell) for cell in cells if cell]
    rows = [[*"xy"[: len(columns)], "kind"]]
    for i in range(2):
        rows += [[*(column[i % len(column)] for column in columns), label] for label in "ab"]
    return "".join(delimiter.join(row) + "\n" for row in rows)


def check_first_number(capsys, arguments, expected):
    status = main([*arguments, "--json"])
    out, err = capsys.readouterr()
    if expected == "an error":
        assert (status, "ambiguous decimal separator" in err) == (2, True)
    else:
        intervals = json.loads(out)["columns"][0]["intervals"]
        assert float(expected) in [i[bound] for i in intervals for bound in ("low", "high")]


@pytest.mark.parametrize("row", parse_table(FILES_PAGE, "Delimiter"), ids=str)
def test_decimal_separator_examples(write_file, capsys, row):
    delimiter_name, column, other_column, expected, _ = row
    delimiter = {"comma": ",", "semicolon": ";", "tab": "\t"}[delimiter_name]
    check_first_number(capsys, [write_file(format_rows(delimiter, column, other_column))], expected)


@pytest.mark.parametrize("row", parse_table(FILES_PAGE, "Fitted on"), ids=str)
def test_decimal_separator_examples_under_a_model(write_file, run_cli, capsys, row):
    fitted, column, expected, _ = row
    model = write_file(run_cli(write_file(format_rows(";", fitted)), "--json"), "model.json")
    check_first_number(capsys, [write_file(format_rows(";", column)), "--model", model], expected)


@pytest.mark.parametrize("row", parse_table(ROOT / "README.md", "Number"), ids=str)
def test_float32_examples(row):
    number, role, *outcomes = row
    option = {"cut": "cuts", "sentinel": "missing_values"}[role]
    result = chimerge([0], "a", **{option: [float(number)]})
    column = import_or_skip("numpy").array([float(number)], "float32")
    matches = [result.transform(values) == [1] for values in (column, column.tolist())]
    assert matches == [outcome.startswith("yes") for outcome in outcomes]


@pytest.mark.parametrize(("term", "has_failures"), [("(A - E) ** 2", False), ("abs(A - E)", True)])
def test_direct_use_of_the_cases(monkeypatch, capsys, term, has_failures):
    # A floating-point version of the coursework program.
    source = inspect.getsource(textbook).replace("Fraction(R * C, N)", "R * (C / N)")
    source = source.replace("(A - E) ** 2", term)
    mine = types.ModuleType("mine")
    exec(
        find_readme_block("# textbook() goes here").replace("# textbook() goes here", source),
        vars(mine),
    )
    monkeypatch.setitem(sys.modules, "mine", mine)
    monkeypatch.chdir(ROOT)
    [program] = re.findall(
        r"(?s)## Using the cases directly.*?```python\n(.*?)```", read_page(KIT_PAGE)
    )
    exec(program, {})
    out = capsys.readouterr().out
    assert (out.count("\n") > 30, "FAILED" in out) == (True, has_failures)


def test_only_score_fractions_exceed_a_double():
    def parse_integer(text):
        assert abs(int(text)) < 2**53
        return int(text)

    text = (ROOT / "extras" / "cases" / "conformance.json").read_text()
    scores = [
        case["expected"]["chi2"] for case in json.loads(text, parse_int=parse_integer)["cases"]
    ]
    terms = [[term for s in each for term in Fraction(s).as_integer_ratio()] for each in scores]
    assert sum(max(each, default=0) > 2**64 for each in terms) == 5
