"""The pages of a rank-consistency study, a comparison and a transfer."""

import math
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from autoctr_cli import formats
from autoctr_cli.config.commands import RankConsistencySettings
from autoctr_cli.config.search import MIN_ARCHITECTURES
from autoctr_cli.core.checked import parse
from autoctr_cli.core.errors import UserError
from autoctr_cli.report.caveats import SYNTHETIC
from autoctr_cli.report.charts import line_chart
from autoctr_cli.report.figures import consistency_panels
from autoctr_cli.report.page import Headline, Image, Page, Sections
from autoctr_cli.report.pages.run import Run
from autoctr_cli.report.study_tables import (
    comparison_tables,
    fidelities_table,
    fidelity_advice,
    head_to_head_setting,
    head_to_head_table,
    head_to_head_verdicts,
    row_title,
    transfer_table,
)
from autoctr_cli.report.tables import read_table
from autoctr_cli.studies import head_to_head
from autoctr_cli.studies.comparison import BaselineRow, ModelRow, SearchRow, Spread
from autoctr_cli.studies.consistency import analyse, complete
from autoctr_cli.studies.design import StudyDesign
from autoctr_cli.studies.transfer import TransferRow
from autoctr_cli.studies.trials import read_outcomes

T = TypeVar("T")
_Scored = list[tuple[SearchRow | ModelRow, Spread]]


def consistency_page(run: Run) -> Page:
    """Return the page of a rank-consistency study. It is built from the journal, so any study has one."""
    seed = parse(RankConsistencySettings, run.config, str(run.folder)).seed
    design = parse(StudyDesign, run.manifest.get("design"), f"The manifest of {run.folder}")
    outcomes, _ = read_outcomes(run.folder)
    done = len(complete(design, outcomes))
    planned = len(design.architectures)
    caveats = []
    if done < planned:
        caveats.append(
            f"Only {done} of {planned} architectures have all their runs. "
            f"Continue with `autoctr rank-consistency resume={shlex.quote(str(run.folder))}`."
        )
    if done < MIN_ARCHITECTURES:
        needs = f"A ranking needs {MIN_ARCHITECTURES} architectures."
        return run.data_page("Rank consistency", Headline("The study has no result yet.", needs), caveats, {})
    findings = analyse(design, outcomes, seed)
    verdict, _, detail = fidelity_advice(findings).partition(". ")
    question = f"The study asks whether cheap trials rank {done} random architectures as full training does."
    scale = (
        "A fidelity is a cheaper way to train a trial, such as on a subsample. Kendall's tau-b compares its "
        "ranking with that of full training: 1 is the same order and 0 is a random one. The agreement "
        "between seeds is about the most that a fidelity can reach."
    )
    panels = consistency_panels(findings).values()
    charts = [Image(line_chart([panel], legend_below=True), panel.title) for panel in panels]
    sections: Sections = {"Fidelities": [scale, fidelities_table(findings)], "Charts": charts}
    return run.data_page("Rank consistency", Headline(verdict, f"{detail} {question}"), caveats, sections)


def comparison_page(run: Run) -> Page:
    """Return the page of `autoctr compare`, for stored runs or for models on new rows."""
    if run.config.get("models"):
        return _head_to_head_page(run)
    searches = _rows(run.folder / "searches.csv", SearchRow)
    models = _rows(run.folder / "models.csv", ModelRow) + _rows(run.folder / "baselines.csv", BaselineRow)
    tables = comparison_tables(searches, models)
    if not tables:
        raise UserError(f"{run.folder} has neither searches.csv nor models.csv. Run `autoctr compare` again.")
    sections: Sections = {f"On {data}": parts for data, parts in tables.items()}
    chart = run.folder / "progress.svg"
    if chart.exists():
        curves = Image(chart.read_text("utf-8", "replace"), "The best validation logloss so far")
        legend = "Each curve is the mean over seeds, and ends where its shortest run ends."
        sections["Search progress"] = [legend, curves]
    verdicts, details = zip(*(_leader(data, searches, models) for data in tables), strict=True)
    caveats = [f"demo: {SYNTHETIC}"] if "demo" in tables and not run.about.caveats else []
    caveats += [sentence for data in tables if (sentence := _ranking_leader(data, models))]
    if searches:
        caveats.append(
            "A search's best score is optimistic, so compare close searchers by their test scores."
        )
    headline = Headline(" ".join(verdicts), " ".join((*details, "Tables give means ± standard deviations.")))
    return run.page("Comparison", headline, caveats, sections)


def transfer_page(run: Run) -> Page:
    """Return the page of `autoctr transfer`, which trained each search's result on each data set."""
    rows = _rows(run.folder / "transfer.csv", TransferRow)
    if not rows:
        raise UserError(f"{run.folder} has no transfer.csv. Run `autoctr transfer` again.")
    targets = list(dict.fromkeys(row.trained_on for row in rows))
    winners = [
        min((row for row in rows if row.trained_on == target), key=lambda row: row.test_logloss)
        for target in targets
    ]
    home_wins = sum(winner.searched_on == winner.trained_on for winner in winners)
    headline = Headline(
        f"On {home_wins} of {len(targets)} data sets, the best architecture is one that was searched there.",
        "Each search's best architecture was trained on each data set, as one network.",
    )
    caveats = [f"demo: {SYNTHETIC}"] if "demo" in targets else []
    caveats.append("Each score comes from one seed, so a small gap may be chance.")
    legend = "Cells are test logloss / AUC. Each search's own report describes its data."
    return run.page("Transfer", headline, caveats, {"Scores": [legend, transfer_table(rows)]})


def _head_to_head_page(run: Run) -> Page:
    """Return the page of models that were compared on the same new rows."""
    comparison = formats.HEAD_TO_HEAD.load(head_to_head.HeadToHead, run.folder / head_to_head.FILE)
    verdicts, details = zip(*head_to_head_verdicts(comparison), strict=True)
    results: set[str] = {entry.against_first.result for entry in comparison.models if entry.against_first}
    results |= {entry.ranking.result for entry in comparison.models if entry.ranking}
    headline = Headline(" ".join(verdicts), " ".join(details), results.pop() if len(results) == 1 else "")
    caveats = ["The confidence intervals cover sampling noise in these rows, not variation between seeds."]
    paths = {
        "models": [str(run.place(entry.model)) for entry in comparison.models],
        "input": str(run.place(comparison.input)),
    }
    sections: Sections = {"Scores": [head_to_head_setting(comparison), head_to_head_table(comparison)]}
    return replace(run, config=run.config | paths).page("Comparison of models", headline, caveats, sections)


def _leader(data: str, searches: list[SearchRow], models: list[ModelRow]) -> tuple[str, str]:
    """Return a sentence that names the best run on `data`, and one on whether its lead is clear.

    Models are ranked by test logloss. Searches are ranked instead if there are too few models to compare.
    """
    tested: _Scored = [(row, row.test_logloss) for row in models if row.data == data]
    searched: _Scored = [(row, row.best_valid_logloss) for row in searches if row.data == data]
    by_models = tested and len(tested) >= min(len(searched), 2)
    measure, ranked = ("test", tested) if by_models else ("validation", searched)
    (first, best), *others = sorted(ranked, key=lambda pair: pair[1].mean)
    if not others:
        detail = f"On {data} its {measure} logloss is {best.mean:.5f}."
        return f"On {data}, only {row_title(first)} was run.", detail
    second, next_best = others[0]
    verdict = f"On {data}, {row_title(first)} has the lowest {measure} logloss."
    gap = next_best.mean - best.mean
    clear = "but a single seed cannot show that this is more than chance"
    if best.sd is not None and next_best.sd is not None:
        error = math.sqrt(best.sd**2 / len(first.seeds) + next_best.sd**2 / len(second.seeds))
        more = "more" if gap > 2 * error else "no more"
        clear = f"which is {more} than twice the standard error over seeds"
    return verdict, f"On {data} it leads {row_title(second)} by {gap:.5f}, {clear}."


def _ranking_leader(data: str, models: list[ModelRow]) -> str | None:
    """Name the model that ranks best on `data`, if it is not the one with the lowest logloss."""
    # The clicks favour the logged order, so it is no rival.
    rivals = [row for row in models if row.data == data and not row.name.startswith("logged_order")]
    request_aucs = {row_title(row): row.test_request_auc.mean for row in rivals if row.test_request_auc}
    if not request_aucs:
        return None
    best = max(request_aucs, key=request_aucs.__getitem__)
    if best == row_title(min(rivals, key=lambda row: row.test_logloss.mean)):
        return None
    return f"On {data}, logloss and ranking disagree: {best} has the highest AUC within requests."


def _rows(path: Path, cls: type[T]) -> list[T]:
    """Read a CSV table as instances of `cls`, and restore the spreads and seeds that it had flattened."""
    rows = []
    for cells in read_table(path):
        row: dict[str, Any] = {"search_minutes": None, **cells, "seeds": cells.get("seeds", "").split()}
        for name in (key.removesuffix("_mean") for key in cells if key.endswith("_mean")):
            row[name] = {"mean": cells[f"{name}_mean"], "sd": cells.get(f"{name}_sd")}
        rows.append(parse(cls, row, str(path)))
    return rows
