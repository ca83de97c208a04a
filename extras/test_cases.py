"""Tests of chimerge.py that need the data files in extras/."""

import ast
import base64
import json
import pickle
from decimal import Decimal
from fractions import Fraction
from functools import partial
from pathlib import Path

import pytest

import chimerge as module
from chimerge import POLICIES, chimerge, load, main, save
from test_chimerge import IRIS, IRIS_Y, ROOT, get_counts, get_iris_column, import_or_skip, read_csv

CASES = ROOT / "extras" / "cases"


def load_cases(name):
    return json.loads((CASES / name).read_text(encoding="utf-8"))


def get_case_name(case):
    return case["name"]


def test_extras_import_public_names_only():
    imported = {
        alias.name
        for path in (ROOT / "extras").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.ImportFrom) and node.module == "chimerge"
        for alias in node.names
    }
    assert {"chimerge", "read_table"} <= imported <= set(module.__all__)


def iter_published_cases(field):
    """Yield (expected value, fit function) for each published case that has `field`."""
    for case in load_cases("published.json"):
        column = case.get("iris_column")
        data = (get_iris_column(column), IRIS_Y) if column else (case["values"], case["labels"])
        if field in case:
            yield case[field], partial(chimerge, *data, **case["options"])


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(("intervals", "fit"), list(iter_published_cases("intervals")))
def test_published_intervals(intervals, fit, policy):
    assert [[i.low, i.high] for i in fit(policy=policy).intervals] == intervals


@pytest.mark.parametrize(("cuts", "fit"), list(iter_published_cases("cuts")))
def test_published_cuts(cuts, fit):
    assert fit().cuts == cuts


@pytest.mark.parametrize(("counts", "fit"), list(iter_published_cases("counts")))
def test_published_counts(counts, fit):
    assert get_counts(fit()) == counts


@pytest.mark.parametrize(("scores", "fit"), list(iter_published_cases("chi2")))
def test_published_scores_to_one_decimal(scores, fit):
    gaps = [abs(actual - Fraction(str(printed))) for actual, printed in zip(fit().chi2, scores)]
    assert len(gaps) == len(scores)
    assert max(gaps) <= Fraction(1, 20)


@pytest.mark.parametrize("case", load_cases("pitfalls.json"), ids=get_case_name)
def test_pitfalls(case):
    result = chimerge(case["values"], case["labels"], **case["options"])
    assert (result.cuts, get_counts(result)) == (case["cuts"], case["counts"])
    cuts = case["cuts"]
    indices = [len(cuts) + 1 if v is None else sum(c <= v for c in cuts) for v in case["values"]]
    values, expected = case["values"] + case.get("apply", []), indices + case.get("applied", [])
    assert result.transform(values) == expected


@pytest.mark.parametrize("line", range(80))
def test_variants_reproduce_peer_cuts(line):
    case = json.loads((CASES / "peers.jsonl").read_text().splitlines()[line])
    actual = [
        chimerge(case["values"], case["labels"], **run["options"]).cuts for run in case["runs"]
    ]
    assert actual == [run["cuts"] for run in case["runs"]]


@pytest.mark.parametrize("case", load_cases("files.json"), ids=get_case_name)
def test_file_case_has_its_expected_outcome(write_file, run_cli, capsys, case):
    def extract_intervals(report):
        columns = json.loads(report)["columns"]
        return [(c["cuts"], c["intervals"], c["missing"]) for c in columns]

    flags = case.get("args", []) + (["--json"] if "like" in case else ["--output", "-"])
    if "model" in case:
        model = run_cli(write_file(case["model"]["text"]), "--json", *case["model"].get("args", []))
        flags += "--model", write_file(model, "model.json")
    status = main([write_file(case["text"]), *flags])
    out, err = capsys.readouterr()
    [outcome] = case.keys() & {"refused", "rows", "like"}
    assert status == (2 if outcome == "refused" else 0), err
    if outcome == "refused":
        assert case["refused"] in err
    elif outcome == "rows":
        trim = str.strip if case.get("trimmed") else str
        assert [list(map(trim, row)) for row in read_csv(write_file(out))] == case["rows"]
    else:
        assert extract_intervals(out) == extract_intervals(
            run_cli(write_file(case["like"]), "--json")
        )


def strip_descriptions(model):
    """Return the columns of `model` without the text under "stopped", which may be reworded."""
    return [{**column, "stopped": bool(column["stopped"])} for column in model["columns"]]


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("case", load_cases("released.json"), ids=get_case_name)
def test_released_models_and_pickles_keep_their_interval_indices(write_file, case):
    number = {"float": float, "Decimal": Decimal}.get(case["type"])
    number = number or getattr(import_or_skip("numpy"), case["type"])
    values = [number(f"{i / 20:.2f}") for i in range(165)]
    expected = [list(map(int, digits)) for digits in case["indices"]]
    if "pickle" in case:
        pickled = base64.b64decode(case["pickle"])
        if b"numpy._core" in pickled:  # NumPy 1.23 cannot load a NumPy 2 pickle
            import_or_skip("numpy._core")
        model = pickle.loads(pickled)
        assert list(map(list, zip(*model.transform([[v, v] for v in values])))) == expected
        assert repr(model).startswith("ChiMerge(")
        results = model.results_
    else:
        results = load(write_file(json.dumps(case["model"])))
    assert [result.transform(values) for result in results.values()] == expected
    if case["type"].startswith("float") and number is not float:
        many = import_or_skip("numpy").array(values * 10)
        assert [result.transform(many)[:165] for result in results.values()] == expected
    assert all("Iris-setosa" in str(result) for result in results.values())
    save(results, "again.json")
    if "model" in case:
        resaved = json.loads(Path("again.json").read_text())
        assert strip_descriptions(resaved) == strip_descriptions(case["model"])


def test_model_from_1_3_applies_its_saved_dialect(write_file, run_cli, run_failing_cli):
    [model] = [case["model"] for case in load_cases("released.json") if "separator" in case["name"]]
    flags = "--model", write_file(json.dumps(model), "model.json")
    numbers = [str(*result.transform([5.125])) for result in load("model.json").values()]
    assert run_cli(write_file("length;width\n5,125;5,125\n"), *flags).split()[1] == ",".join(
        numbers
    )
    assert "--decimal" in run_failing_cli(write_file("length;width\n5.125;5.125\n"), *flags)


def test_pickle_from_1_4_rejects_swapped_columns():
    [case] = [case for case in load_cases("released.json") if "integer column" in case["name"]]
    frame = partial(import_or_skip("pandas").DataFrame, [[5, 3]])
    model = pickle.loads(base64.b64decode(case["pickle"]))
    assert model.transform(frame(columns=[1, 0])).shape == (1, 2)
    with pytest.raises(ValueError, match="the fitted order is 1, 0"):
        model.transform(frame(columns=[0, 1]))


def test_readme_plot_matches_the_command(run_cli):
    assert run_cli(IRIS, "--plot", "-") == (ROOT / "extras" / "iris.svg").read_text()
