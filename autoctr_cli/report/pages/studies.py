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
    advice,
    comparison_tables,
    fidelities_table,
    head_to_head_rows,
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
    """From the journal, which an unfinished study has too."""
    seed = parse(RankConsistencySettings, run.config, str(run.folder)).seed
    design = parse(StudyDesign, run.manifest.get("design"), f"The manifest of {run.folder}")
    outcomes, _ = read_outcomes(run.folder)
    done, planned = len(complete(design, outcomes)), len(design.architectures)
    caveats = [
        f"Only {done} of {planned} architectures have all their runs. "
        f"Go on with `autoctr rank-consistency resume={shlex.quote(str(run.folder))}`."
    ] * (done < planned)
    if done < MIN_ARCHITECTURES:
        needs = f"A ranking needs {MIN_ARCHITECTURES} architectures."
        return run.data_page("Rank consistency", Headline("The study has no result yet.", needs), caveats, {})
    found = analyse(design, outcomes, seed)
    verdict, _, detail = advice(found).partition(". ")
    question = f"The study asks whether cheap trials rank {done} random architectures as full training does."
    scale = (
        "Kendall's tau-b is 1 for the true order and 0 for a random one. The agreement between seeds is "
        "about the most that a fidelity can reach."
    )
    charts = [Image(line_chart([p], legend_below=True), p.title) for p in consistency_panels(found).values()]
    sections: Sections = {"Fidelities": [scale, fidelities_table(found)], "Charts": charts}
    return run.data_page("Rank consistency", Headline(verdict, f"{detail} {question}"), caveats, sections)


def comparison_page(run: Run) -> Page:
    if run.config.get("models"):
        return _head_to_head_page(run)
    searches = _rows(run.folder / "searches.csv", SearchRow)
    models = _rows(run.folder / "models.csv", ModelRow) + _rows(run.folder / "baselines.csv", BaselineRow)
    if not (tables := comparison_tables(searches, models)):
        raise UserError(f"{run.folder} has neither searches.csv nor models.csv. Run `autoctr compare` again.")
    sections: Sections = {f"On {data}": parts for data, parts in tables.items()}
    if (chart := run.folder / "progress.svg").exists():
        curves = Image(chart.read_text("utf-8", "replace"), "The best validation logloss so far")
        sections["Search progress"] = ["A curve is the mean over seeds, and ends with its shortest.", curves]
    verdicts, details = zip(*(_leader(data, searches, models) for data in tables), strict=True)
    caveats = [f"demo: {SYNTHETIC}"] * ("demo" in tables and not run.about.caveats)
    if searches:
        caveats.append("A search's best trial is lucky by selection: judge close searchers by their models.")
    headline = Headline(" ".join(verdicts), " ".join((*details, "Tables give means ± standard deviations.")))
    return run.page("Comparison", headline, caveats, sections)


def transfer_page(run: Run) -> Page:
    if not (rows := _rows(run.folder / "transfer.csv", TransferRow)):
        raise UserError(f"{run.folder} has no transfer.csv. Run `autoctr transfer` again.")
    targets = list(dict.fromkeys(row.trained_on for row in rows))
    winners = [min((r for r in rows if r.trained_on == t), key=lambda r: r.test_logloss) for t in targets]
    own = sum(winner.searched_on == winner.trained_on for winner in winners)
    headline = Headline(
        f"On {own} of {len(targets)} data sets, the best architecture is one that was searched there.",
        "Each search's best architecture was trained on each data set, as one network.",
    )
    caveats = [f"demo: {SYNTHETIC}"] * ("demo" in targets)
    caveats.append("Each score is of one seed, so a small gap may be chance.")
    legend = "Test logloss / AUC. Each search's own report describes its data."
    return run.page("Transfer", headline, caveats, {"Scores": [legend, transfer_table(rows)]})


def _head_to_head_page(run: Run) -> Page:
    found = formats.HEAD_TO_HEAD.load(head_to_head.HeadToHead, run.folder / head_to_head.FILE)
    verdicts, details = zip(*head_to_head_verdicts(found), strict=True)
    results = {each.against_first.result for each in found.models if each.against_first}
    headline = Headline(" ".join(verdicts), " ".join(details), results.pop() if len(results) == 1 else "")
    caveats = ["An interval covers the choice of rows, not the seed of training."]
    paths = {"models": [str(run.place(e.model)) for e in found.models], "input": str(run.place(found.input))}
    sections: Sections = {"Scores": [head_to_head_rows(found), head_to_head_table(found)]}
    return replace(run, config=run.config | paths).page("Comparison of models", headline, caveats, sections)


def _leader(data: str, searches: list[SearchRow], models: list[ModelRow]) -> tuple[str, str]:
    """The best row on `data`, and whether its lead is clear. Models count before searches."""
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
    gap, clear = next_best.mean - best.mean, "but a single seed cannot show that this is more than chance"
    if best.sd is not None and next_best.sd is not None:
        error = math.sqrt(best.sd**2 / len(first.seeds) + next_best.sd**2 / len(second.seeds))
        more = "more" if gap > 2 * error else "no more"
        clear = f"which is {more} than twice the standard error over seeds"
    return verdict, f"On {data} it leads {row_title(second)} by {gap:.5f}, {clear}."


def _rows(path: Path, cls: type[T]) -> list[T]:
    """A table's rows as they were before `write_table` flattened their spreads and seeds."""
    rows = []
    for cells in read_table(path):
        row: dict[str, Any] = {"search_minutes": None, **cells, "seeds": cells.get("seeds", "").split()}
        for name in (key.removesuffix("_mean") for key in cells if key.endswith("_mean")):
            row[name] = {"mean": cells[f"{name}_mean"], "sd": cells.get(f"{name}_sd")}
        rows.append(parse(cls, row, str(path)))
    return rows
