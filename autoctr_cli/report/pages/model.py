"""The pages of a model and of the baselines."""

import contextlib
from dataclasses import replace
from pathlib import Path

from autoctr_cli.core.checked import parse
from autoctr_cli.core.errors import UserError
from autoctr_cli.evaluation.baselines import BaselineScores, Scores
from autoctr_cli.evaluation.diagnostics import (
    Diagnostics,
    LabelDiagnostics,
    MemoryScore,
    PermutationImportance,
)
from autoctr_cli.evaluation.model_metrics import ModelMetrics, read_metrics
from autoctr_cli.model.model import Model
from autoctr_cli.report.caveats import drift_caveat, not_compared
from autoctr_cli.report.diagram import model_graphs
from autoctr_cli.report.diagram_svg import as_svg
from autoctr_cli.report.joint_tables import members_table, over_trees_sentence, own_features, weights_sentence
from autoctr_cli.report.label_tables import follows_sentences
from autoctr_cli.report.memory_tables import PROBE, derived_facts, memory_table
from autoctr_cli.report.page import Bars, Folded, Headline, Image, Page, Part, Sections, Table
from autoctr_cli.report.pages.run import Run
from autoctr_cli.report.pages.search import read_search, search_page, search_sections
from autoctr_cli.report.pages.update import lead_with_update
from autoctr_cli.report.run_charts import calibration_chart
from autoctr_cli.report.run_tables import recipe_text, score_text, scores_table
from autoctr_cli.report.segment_tables import segment_tables
from autoctr_cli.runs.directory import UPDATE_FILE, final_fit_line, is_run
from autoctr_cli.search.stored import Provenance
from autoctr_cli.store.cache import same_rows

_NAMES = {
    "logistic": "logistic regression",
    "lightgbm": "LightGBM",
    "catboost": "CatBoost",
    "base_rate": "the base rate",
}
_VERDICTS = {
    "won": ("The model beat", ", more than chance would explain"),
    "tied": ("The model tied with", ", which chance could explain"),
    "lost": ("The model lost to", ", more than chance would explain"),
    "undecided": ("Undecided against", ""),
}
_COLUMNS = 20  # bars before the fold
_NOT_STORED = "Not stored with this model. Run `autoctr final-fit` on it for a model that has this."


def model_page(run: Run, model: Model | None = None) -> Page:
    """`model` is the run's, if the caller holds it."""
    if not (metrics := read_metrics(run.folder)):
        return _page_without_model(run)
    model, rivals = model or Model.load(run.folder), BaselineScores.read(run.folder)
    found, caveats = Diagnostics.load(run.folder), metrics.warnings + not_compared(rivals.left_out)
    importance = _importance(found.importance, len(model.members)) if found else [_NOT_STORED]
    if metrics.labels:
        sections = _label_sections(model, metrics, rivals, found)
        sections["Column importance"] = [f"For the main label, {model.encoder.label_names[0]}.", *importance]
    else:
        sections = {"Scores": _scores(rivals, metrics.scores, metrics.best_possible_test_logloss)}
        sections |= {"Column importance": importance, **_diagnosed(metrics, found)}
        caveats += [drift_caveat(found.drift)] if found and found.drift and found.drift.notable else []
    headline = _headline(metrics, rivals)
    headline = replace(headline, detail=" ".join([headline.detail, *metrics.leak_sentences]))
    if metrics.labels:
        headline = replace(
            headline, verdict=f"{model.encoder.label_names[0]}, the main label: {headline.verdict}"
        )
    if (run.folder / UPDATE_FILE).exists():
        headline, sections = lead_with_update(run.folder, headline, sections)
        caveats = [f"Original fit: {caveat}" for caveat in caveats]
    if memory := _memory(model, found.memory if found else ()):
        sections["Joins and memory"] = memory
    sections["Architecture"] = _networks(model, metrics)
    run, searched = _with_search(replace(run, notices=found.notices if found else None), caveats)
    return run.data_page("Model", headline, caveats, sections | searched)


def _label_sections(
    model: Model, metrics: ModelMetrics, rivals: BaselineScores, found: Diagnostics | None
) -> Sections:
    """The verdicts side by side, and then all that is known of each label."""
    rows, sections = [], Sections()
    for label, (name, own) in enumerate(metrics.labels.items()):
        headline, diagnosed = _headline(own, rivals), found.labels[name] if found else None
        drift, verdict = diagnosed and diagnosed.drift, own.verdict
        rival = (_NAMES.get(verdict.baseline, verdict.baseline), verdict.result) if verdict else ("", "")
        rows.append((name, score_text(own.test.logloss), score_text(own.test.auc), *rival))
        sections[f"Label: {name}"] = [
            f"{headline.verdict} {headline.detail}",
            *follows_sentences(model.encoder.several, label, own.contradictions),
            *([drift_caveat(drift)] if drift and drift.notable else []),
            *_scores(rivals.of_label(name), own.scores),
            weights_sentence(model, label),
            *(Folded(title, parts) for title, parts in _diagnosed(own, diagnosed).items()),
        ]
    return {"Labels": [Table(("label", "test logloss", "test AUC", "rival", "verdict"), rows)], **sections}


def _diagnosed(metrics: ModelMetrics, found: Diagnostics | LabelDiagnostics | None) -> Sections:
    chart = found and Image(calibration_chart(found.calibration), "Observed against predicted click rate")
    sections: Sections = {
        "Calibration": [
            "The test rows, in groups of about equal size by their prediction. In all, the model predicts "
            f"{metrics.test.calibration:.3f} times the clicks that happened.",
            chart or _NOT_STORED,
        ],
    }
    if found and found.breakdowns:
        lead = "The test rows. A user or an item is known if training saw it often enough to learn of it."
        sections["Segments"] = [lead, *segment_tables(found.breakdowns)]
    return sections


def baselines_page(run: Run) -> Page:
    if not (rivals := BaselineScores.read(run.folder)).baselines:
        raise UserError(f"{run.folder} holds no trained baseline. Run `autoctr baselines` again.")
    name, best = min(rivals.baselines.items(), key=lambda item: item[1].valid.logloss)
    headline = Headline(
        f"The best baseline is {_NAMES.get(name, name)}.",
        f"It has the lowest validation logloss, and a test logloss of {score_text(best.test.logloss)}.",
    )
    sections: Sections = {f"Label: {label}": _scores(rivals.of_label(label)) for label in best.labels}
    if sections:
        headline = replace(headline, verdict=f"{next(iter(best.labels))}, the main label: {headline.verdict}")
    sections = sections or {"Scores": _scores(rivals)}
    return run.data_page("Baselines", headline, not_compared(rivals.left_out), sections)


def _page_without_model(run: Run) -> Page:
    if not is_run(folder := run.folder / "search"):
        raise UserError(f"{run.folder} has no metrics.json: its final fit did not end. Run it again.")
    cure = f"Make one with `{final_fit_line(folder)}`."
    page = search_page(Run.read(folder), f"This fit is unfinished, and has no model. {cure}")
    return run.page(page.title, page.headline, [*page.caveats], page.sections | {"Reproduce": []})


def _headline(metrics: ModelMetrics, rivals: BaselineScores) -> Headline:
    loss = score_text(metrics.test.logloss)
    figures = {
        "Test logloss": loss,
        "Test AUC": score_text(metrics.test.auc),
        **({} if metrics.test.gauc is None else {"Test GAUC": score_text(metrics.test.gauc)}),
        "Networks": str(metrics.networks),
        "Parameters": f"{metrics.params:,}",
        "MACs per example": f"{metrics.macs:,}",
    }
    if not (verdict := metrics.verdict):
        why = "Only the base rate was trained" if rivals.baselines else "The baselines were left out"
        detail = f"{why}, so it is not known whether a simpler model would do as well."
        return Headline("No verdict: the model was compared with no other.", detail, "", figures)
    gap, (title, chance) = verdict.difference, _VERDICTS[verdict.result]
    theirs = metrics.test.logloss - gap.mean
    return Headline(
        f"{title} the best baseline, {_NAMES.get(verdict.baseline, verdict.baseline)}.",
        f"{verdict.cause or ''} The model's test logloss is {loss} against {score_text(theirs)}: "
        f"{abs(gap.mean) / theirs:.2%} {'lower' if gap.mean < 0 else 'higher'}{chance}. The 95% interval of "
        f"the difference is {gap.low:+.5f} to {gap.high:+.5f}; it covers the choice of the test "
        f"{verdict.resampled}, not the seed. That baseline is the best on the validation rows."
        f" {over_trees_sentence(verdict.over_trees) if verdict.over_trees else ''}".strip(),
        verdict.result,
        figures,
    )


def _scores(rivals: BaselineScores, ours: Scores | None = None, best: float | None = None) -> list[Part]:
    notes = {name: scores.note for name, scores in rivals.baselines.items()}
    return [
        scores_table(rivals.baselines, ours),
        *(
            []
            if best is None
            else [f"The best possible test logloss on this synthetic data is {score_text(best)}."]
        ),
        "Lower logloss is better. NE is logloss over that of the click rate alone, and calibration is "
        "predicted over observed clicks. The validation rows made the choices, so trust the test scores.",
        *([Folded("How each baseline was tuned", [notes])] if notes else []),
    ]


def _importance(found: PermutationImportance | None, members: int) -> list[Part]:
    if not found:
        return ["Not measured: with so many columns and MACs, it would have overrun its share of the budget."]
    ranked = sorted(found.rises.items(), key=lambda item: -item[1].mean)
    names, rest = ("column", "rise in logloss, with its 95% interval"), dict(ranked[_COLUMNS:])
    some = f" To bound the cost, it is of the first {found.networks} of the {members} members."
    return [
        f"How much worse the model does on {found.rows:,} validation rows when one column is shuffled. "
        "A column that others can stand in for counts less." + some * (found.networks < members),
        Bars(names, dict(ranked[:_COLUMNS])),
        *([Folded(f"{len(rest)} more, on a scale of their own", [Bars(names, rest)])] if rest else []),
    ]


def _memory(model: Model, scores: tuple[MemoryScore, ...]) -> list[Part]:
    parts: list[Part] = [facts] if (facts := derived_facts(model.encoder)) else []
    if scores and not model.memory:
        parts.append(
            "The model has no memory, since the one that was asked for did not help on validation rows."
        )
    return [*parts, memory_table(scores), PROBE] if scores else parts


def _networks(model: Model, metrics: ModelMetrics) -> list[Part]:
    """Networks of one architecture share a drawing."""
    numbers: dict[str, list[int]] = {}
    candidates = [each.candidate for each in model.networks]
    for number, nodes in enumerate(model_graphs(model)):
        numbers.setdefault(as_svg(nodes), []).append(number)
    drawn = []
    for svg, group in numbers.items():
        drawing = Image(svg, candidates[group[0]].architecture.describe())
        recipes = Folded("Recipes", [{f"Network {n}": recipe_text(candidates[n].recipe) for n in group}])
        title = f"Network{'s' * (len(group) > 1)} {', '.join(map(str, group))}"
        drawn.append(Folded(title, [drawing, recipes]))
    lead: list[Part] = ["The model is one network."]
    if len(model.members) > 1:
        lead = [
            f"The model is a weighted mean of the logits of {len(model.members)} members.",
            members_table(model),
        ]
    if features := own_features(model):
        lead.append(
            Folded("The members' own features, each with the weight of those that have it", [features])
        )
    lead += [f"{drawn[0].title}:"] * (len(model.members) > 1)
    if metrics.left_out:
        lead.insert(0, f"The model does without these columns: {', '.join(metrics.left_out)}.")
    return [*lead, *drawn[0].parts, *drawn[1:]]


def _with_search(run: Run, caveats: list[str]) -> tuple[Run, Sections]:
    """The sections of the model's search, and the run with the place where that search is now."""
    source = run.config.get("run")
    if run.about.command == "fit":
        with contextlib.suppress(UserError):
            inner = Run.read(run.folder / "search")
            if (search := read_search(inner)).leaderboard.scored:
                return run, search_sections(inner, search)
            caveats.append("No trial finished in time, so the model is the starting network.")
            return run, {}
    elif not run.manifest.get("search"):
        architecture = run.config.get("architecture")
        start = f"the networks of {source}" if source else f"the architecture {architecture}"
        return run, {"Search": [f"No search is recorded for this model. It was trained from {start}."]}
    else:
        searched = parse(Provenance, run.manifest["search"], f"The manifest of {run.folder}")
        if not same_rows(searched.fingerprint, run.data.fingerprint):
            caveats.append("The search was on other data, so its scores cannot be compared with the model's.")
        # The two may have been moved together. Another search in its place has no trial of that very time.
        for place in (run.place(str(source)), run.folder.resolve().parent / Path(str(source)).name):
            with contextlib.suppress(UserError, OSError):
                inner = Run.read(place / "search" if is_run(place / "search") else place, run.format_command)
                search = read_search(inner, searched.seconds)
                if search.records and search.records[-1].elapsed == searched.seconds:
                    again: Sections = {"Reproduce": ["Its search:", *inner.command()]}
                    moved = replace(run, config=run.config | {"run": str(place)})
                    return moved, search_sections(inner, search) | again
    gone = "Its search is gone or unreadable, so the progress, Pareto front and leaderboard are missing."
    return run, {"Search": [gone]}
