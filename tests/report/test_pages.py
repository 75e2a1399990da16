"""Each kind of run gets an honest page that needs nothing else."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import yaml

from autoctr_cli.evaluation.drift import Drift
from autoctr_cli.report.caveats import drift_caveat
from autoctr_cli.report.charts import front_chart

STORED = Path(__file__).parents[1] / "stored"
OF_SEARCH = {"Search progress", "Pareto front", "Leaderboard"}
OF_MODEL = {"Scores", "Column importance", "Calibration", "Architecture", "Data", "Reproduce"}
NAMES = ["<script>", "[red]", "${x}", "$a$", "=1+1"]


@pytest.fixture(scope="session")
def odd_fit(shared, small_search):
    """Fit a model on a weighted, down-sampled log with odd names, a leak and a constant."""
    rng = np.random.default_rng(0)
    folder = shared.folder / "<b>$a$ ${x}'"
    clicked = rng.integers(2, size=600)
    table = {name: np.char.add("v", rng.integers(4, size=600).astype(str)) for name in NAMES}
    table |= {"y": clicked, "paid": 5 * clicked, "same": "a", "w": rng.integers(1, 4, 600), "t": range(600)}
    table["score"] = clicked + rng.normal(size=600)
    folder.mkdir()
    pd.DataFrame(table).to_csv(folder / "log.csv", index=False)
    keys = {"path": str(folder / "log.csv"), "label": "y", "categorical": NAMES, "time": "t", "weight": "w"}
    (folder / "data.yaml").write_text(yaml.safe_dump(keys | {"negative_rate": 0.25}))
    data = f"dataset={folder / 'data.yaml'}"
    shared("baselines", data, "workers=1", "models=[logistic]", "out=odd-baselines")
    shared("fit", data, *small_search, "budget.trials=2", "ensemble=2", "baselines=odd-baselines", "out=odd")
    return shared.folder / "odd"


def test_fit_writes_a_whole_page_with_the_verdict_first(odd_fit, read_page):
    page = read_page(odd_fit / "report.html")
    metrics = json.loads((odd_fit / "metrics.json").read_text())
    assert metrics["verdict"]["result"] == "undecided"  # on 60 test rows
    assert page.of("h1") == ["Undecided against the best baseline, logistic regression."]
    assert set(page.of("h2")) == OF_MODEL | OF_SEARCH
    assert len(page.drawings) >= 4


def test_odd_names_stay_text_and_nothing_is_fetched(odd_fit, read_page):
    page = read_page(odd_fit / "report.html")
    assert set(NAMES) <= set(page.of("td"))
    assert page.of("title") == ["Model on <b>$a$ ${x}'/log.csv"]
    assert not {tag for tag, _ in page.elements} & {"script", "link", "a", "iframe", "object"}
    assert all(attributes.get("src", "data:").startswith("data:") for _, attributes in page.elements)


@pytest.mark.parametrize("inner", ["", "search"])
def test_a_page_says_what_qualifies_its_scores(odd_fit, report, inner):
    page = report(odd_fit / inner)
    for words in (
        "'paid' may leak",
        "25% of its non-clicks",
        "weighted by column 'w'",
        "latest by column 't'",
    ):
        assert words in " ".join(page.of("li"))
    assert any("same (" in text for text in page.of("dd"))


def test_the_command_of_a_page_repeats_the_run(odd_fit, read_page, autoctr):
    (command,) = read_page(odd_fit / "report.html").commands
    autoctr(*command, "out=again")
    then, now = (json.loads((f / "metrics.json").read_text()) for f in (odd_fit, autoctr.folder / "again"))
    assert now == then


def test_a_model_keeps_its_diagnostics_without_its_data_cache_and_search(odd_fit, report, tmp_path):
    moved = shutil.copytree(odd_fit, tmp_path / "moved", ignore=shutil.ignore_patterns("search"))
    config = yaml.safe_load((moved / "config.yaml").read_text())
    config["cache"] = config["dataset"]["path"] = str(tmp_path / "gone")
    (moved / "config.yaml").write_text(yaml.safe_dump(config))
    page = report(moved)
    assert set(page.of("h2")) == OF_MODEL | {"Search"}
    assert "search is gone" in page.text
    assert "may leak" in page.text
    assert set(NAMES) <= set(page.of("td"))


def test_a_final_fit_finds_its_search_from_another_folder(model, searched, report):
    page = report(model)
    assert set(page.of("h2")) == OF_MODEL | OF_SEARCH
    assert page.of("h1")[0].startswith("No verdict")
    assert "baselines were left out" in page.text
    assert [command[0] for command in page.commands] == ["final-fit", "search"]


def test_another_search_in_its_place_is_not_shown(model, odd_fit, report, tmp_path):
    config = shutil.copytree(model, tmp_path / "model") / "config.yaml"
    config.write_text(yaml.safe_dump(yaml.safe_load(config.read_text()) | {"run": str(odd_fit / "search")}))
    assert not OF_SEARCH & set(report("model").of("h2"))


def test_the_page_of_a_search_has_its_front_and_no_test_score(searched, report):
    page = report(searched)
    assert set(page.of("h2")) == OF_SEARCH | {"Architecture", "Data", "Reproduce"}
    assert {f"{loss:.5f}" for loss in pd.read_csv(searched / "pareto.csv")["valid_logloss"]} <= {
        *page.of("td")
    }
    assert not [cell for cell in page.of("th") + page.of("td") + page.of("small") if "test" in cell.lower()]


@pytest.mark.parametrize(
    "points",
    [[(40, 0.5)], [(0, 0.6), (40, 0.5)], [(40, 0.5), (40, 0.5)], [(1, 0.6), (10**8, 0.5), (90, 1e3)]],
    ids=["alone", "without work", "tied", "wild"],
)
def test_any_front_is_drawn(points):
    chart = front_chart({f"#{n}": point for n, point in enumerate(points[:2])}, points, "MACs", "loss")
    assert "The Pareto front" in ElementTree.fromstring(chart).itertext()


def test_unfinished_runs_say_so(odd_fit, report, tmp_path):
    run = shutil.copytree(odd_fit, tmp_path / "cut", ignore=shutil.ignore_patterns("m[eo]*.json", "pareto.*"))
    (run / "search/.unfinished").touch()
    page = report(run)
    assert "has no model" in page.text
    assert "resume=" in page.text
    assert set(page.of("h2")) >= OF_SEARCH
    for journal in (run / "search").glob("*.jsonl"):
        journal.unlink()
    assert "no finished trial" in report(run / "search").of("h1")[0]


@pytest.mark.parametrize("name", ["format-3", "format-3-kdd", "format-4", "format-5"])
def test_runs_of_earlier_releases_get_pages(name, report):
    assert "Not stored with this model" not in report(STORED / name / "model").text
    assert set(report(STORED / name / "search").of("h2")) >= OF_SEARCH


@pytest.mark.parametrize(("name", "text_columns"), [("format-4", [0, 3]), ("format-5", [0, 1, 3])])
def test_the_text_of_the_members_table_wraps_and_labels_add_no_columns(name, text_columns, report):
    page = report(STORED / name / "model")
    headings = page.of("th")
    start = headings.index("member")
    assert headings[start : start + 4] == ["member", "weight", "MACs", "architecture and features"]
    styles = [attributes.get("class") for tag, attributes in page.elements if tag == "th"][start : start + 4]
    assert [position for position, style in enumerate(styles) if style == "text"] == text_columns


def test_a_measured_latency_is_on_the_page(report, tmp_path):
    path = shutil.copytree(STORED / "format-4/model", tmp_path / "model") / "metrics.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"latency_ms": 1.25}))
    assert "took 1.25 ms" in report("model").text


@pytest.mark.parametrize(
    ("persistence", "words"), [(0.0, "not reliably carried over"), (0.4, "At least 40%")]
)
def test_drift_is_explained_with_its_rates(persistence, words):
    caveat = drift_caveat(Drift((0.1, 0.125), persistence, 0.0, True))
    assert "10.00%, 12.50%" in caveat
    assert words in caveat


def test_a_model_without_its_diagnostics_gets_a_page_that_says_so(report, tmp_path):
    fit = shutil.copytree(STORED / "release-0.1/fit", tmp_path / "fit")
    (fit / "diagnostics.json").unlink()
    assert "Not stored with this model" in report(fit).text


def test_a_stored_study_gets_a_page(report):
    stored = STORED / "format-5"
    study = report(stored / "study")
    for tau in pd.read_csv(stored / "study/global.csv")["tau"]:
        assert any(cell.startswith(f"{tau:.2f} (") for cell in study.of("td"))


def test_comparisons_transfers_and_baselines_get_pages(autoctr, report, searched, model, odd_fit, tmp_path):
    autoctr("compare", f"runs=[{searched},{model},{odd_fit}]", "out=compared")
    page = report("compared")
    assert {f"{x:.4f}" for x in pd.read_csv(tmp_path / "compared/models.csv")["test_logloss_mean"]} <= {
        *page.of("td")
    }
    assert "down-sampled" in page.text
    assert "<b>$a$ ${x}'/log.csv" in page.drawings[0].itertext()
    autoctr("transfer", f"runs=[{searched}]", "workers=1", "out=moved")
    assert f"{pd.read_csv(tmp_path / 'moved/transfer.csv')['test_logloss'][0]:.4f} / " in report("moved").text
    assert "logistic regression" in report(odd_fit.parent / "odd-baselines").of("h1")[0]


def test_the_page_goes_into_the_new_run_by_default(autoctr, searched, tmp_path):
    printed = autoctr("report", f"run={searched}").out.partition("Report: ")[2].strip()
    assert [tmp_path / printed] == list(tmp_path.glob("runs/report-*/report.html"))


def test_other_folders_damaged_runs_and_their_files_are_refused(autoctr, model, tmp_path):
    autoctr("draw", "architecture=dlrm", "out=drawn")
    copy = shutil.copytree(model, tmp_path / "copy")
    assert "run is not set" in autoctr.refusal("report")
    assert "not a run directory" in autoctr.refusal("report", "run=.")
    assert "autoctr draw" in autoctr.refusal("report", "run=drawn")
    for output in ("copy/model.json", "copy/trials.jsonl", "copy"):
        assert "output: " in autoctr.refusal("report", "run=copy", f"output={output}")
    for name in ("manifest.json", "config.yaml", "metrics.json", "diagnostics.json", "model.json"):
        (copy / name).write_text('{"command": "final-fit"}')
        assert "copy" in autoctr.refusal("report", "run=copy")
        shutil.copy(model / name, copy)
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize("step", ["judging.permutation_importance", "delivery.model_page"])
def test_a_failure_in_describing_a_model_does_not_lose_it(
    autoctr, searched, small_final_fit, monkeypatch, step
):
    monkeypatch.setattr(f"autoctr_cli.workflows.{step}", lambda *arguments: 1 / 0)
    result = autoctr("final-fit", f"run={searched}", *small_final_fit, "trial=0", "out=model")
    assert "The model is saved" in result.err
    autoctr("predict", "model=model", f"input={searched.parent / 'data/test.csv'}", "output=scores.csv")
    assert len(pd.read_csv(autoctr.folder / "scores.csv")) == 400
