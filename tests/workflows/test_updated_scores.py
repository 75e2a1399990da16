"""An updated model's folder keeps the scores of its fit, and no command presents them as its own."""

import json

import pandas as pd
import pytest

from autoctr_cli.report.pages.model import model_page
from autoctr_cli.report.pages.run import Run


@pytest.fixture(scope="session")
def updated(shared, model):
    rows = pd.read_csv(shared.folder / "data/test.csv")
    rows.assign(price=rows.price + 0.0005).to_csv(shared.folder / "new-rows.csv", index=False)
    shared("update", f"model={model}", "input=new-rows.csv", "out=updated-once")
    return shared.folder / "updated-once"


def test_compare_lists_the_fit_and_leaves_its_update_out(autoctr, model, updated):
    result = autoctr("compare", f"runs=[{model},{updated}]", "out=both")
    autoctr("compare", f"runs=[{model}]", "out=alone")
    both, alone = (pd.read_csv(autoctr.folder / name / "models.csv") for name in ("both", "alone"))
    pd.testing.assert_frame_equal(both.drop(columns="runs"), alone.drop(columns="runs"))
    assert f"{updated} is an updated model" in result.err
    assert "compare models=" in autoctr.attempt("compare", f"runs=[{updated}]").err


def test_the_report_opens_with_the_scores_of_the_update(updated):
    page = model_page(Run.read(updated))
    measured = json.loads((updated / "update.json").read_text())["comparison"]["new"]
    figures = [float(figure) for figure in page.headline.figures.values()]
    assert figures == pytest.approx([measured["logloss"], measured["auc"]], abs=1e-4)
    assert "Original fit: Scores" in page.sections
    assert not {"Scores", "Calibration", "Column importance"} & set(page.sections)


def test_importance_does_not_repeat_what_the_fit_stored(autoctr, model, updated):
    autoctr("importance", f"model={model}", "out=fitted")
    autoctr("importance", f"model={updated}", "out=updated")
    tables = [pd.read_csv(autoctr.folder / name / "importance.csv") for name in ("fitted", "updated")]
    assert not tables[0].equals(tables[1])
