"""`fit` ends with a short summary that keeps every warning."""

import io
import math
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from rich.console import Console

from autoctr_cli.cli import fit_result
from autoctr_cli.evaluation.baselines import Baseline, Baselines, BaselineScores
from autoctr_cli.evaluation.model_metrics import read_metrics
from autoctr_cli.model.model import Model
from autoctr_cli.report.pages.run import Run
from autoctr_cli.workflows.delivery import FitResult

STORED = Path(__file__).parents[1] / "stored"
WIDTH = 100


def stored_result(name):
    """Return what `final-fit` returned for a stored model, as if it had been written to `my model`."""
    folder = STORED / name / "model"
    summary = BaselineScores.read(folder)
    trained = {key: Baseline(scores, np.zeros(0)) for key, scores in summary.baselines.items()}
    baselines = Baselines(trained, summary.left_out)
    page = Path("my model/report.html")
    return FitResult(
        page.parent, Model.load(folder), read_metrics(folder), baselines, page, (), Run.read(folder).spec
    )


def summary_of(result):
    out = Console(file=io.StringIO(), width=WIDTH, markup=False)
    fit_result.show(result, out)
    return out.file.getvalue()


@pytest.mark.parametrize("name", ["format-3", "format-4", "format-5"])
def test_the_summary_is_short_and_ends_with_the_next_command(name):
    result = stored_result(name)
    lines = summary_of(result).splitlines()
    warnings = fit_result._warnings(result)
    assert sum(math.ceil(len(line) / WIDTH) for line in lines if line not in warnings) <= 16
    assert lines[0].startswith("Verdict: ")
    assert f"{result.metrics.test.logloss:.4f}" in "".join(lines[:4])
    assert lines[-2].endswith("Report: my model/report.html")
    assert shlex.split(lines[-1]) == ["Next:", "autoctr", "export", "model=my model", "format=bundle"]


@pytest.mark.parametrize("name", ["format-4", "format-5"])
def test_every_warning_is_printed(name):
    result = stored_result(name)

    def doubtful(metrics):
        return replace(
            metrics,
            test=replace(metrics.test, normalised_entropy=1.0),
            verdict=replace(metrics.verdict, result="undecided", cause="A baseline had no time."),
            labels={label: doubtful(scores) for label, scores in metrics.labels.items()},
        )

    metrics = replace(
        doubtful(result.metrics),
        suspected=("dwell",),
        suspected_but_used=("paid",),
        shortened=True,
        refit=1.0,
        negative_rate=0.25,
    )
    shown = summary_of(replace(result, metrics=metrics))
    assert shown.count("A baseline had no time.") == 1
    for words in ("'dwell'", "'paid'", "Do not rely on it", "was shortened", "before that", "25% of its"):
        assert words in shown


def test_a_long_list_of_ignored_columns_takes_one_line():
    result = stored_result("format-4")
    dataset = replace(result.dataset, drop=tuple(f"column_{number}" for number in range(50)))
    (line,) = [
        line for line in summary_of(replace(result, dataset=dataset)).splitlines() if "Ignored" in line
    ]
    assert len(line) <= WIDTH
    assert line.endswith(f"and {50 - line.count('column_')} more")
