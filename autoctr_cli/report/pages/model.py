"""The pages of a model and of the baselines."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from autoctr_cli.core.checked import parse
from autoctr_cli.core.errors import UserError
from autoctr_cli.evaluation.baselines import BaselineScores, Scores
from autoctr_cli.evaluation.diagnostics import (
    Diagnostics,
    LabelDiagnostics,
    PermutationImportance,
)
from autoctr_cli.evaluation.model_metrics import ModelMetrics, read_metrics
from autoctr_cli.features.position import PositionEffect
from autoctr_cli.model.model import Model
from autoctr_cli.report.caveats import drift_caveat, not_compared
from autoctr_cli.report.diagram import model_graphs
from autoctr_cli.report.diagram_svg import as_svg
from autoctr_cli.report.feature_tables import FEATURES_TITLE, findings_parts, other_features_parts
from autoctr_cli.report.headline import model_headline
from autoctr_cli.report.joint_tables import (
    member_features,
    members_table,
    weights_sentence,
)
from autoctr_cli.report.label_tables import follows_sentences, ranking_verdicts_table, verdicts_table
from autoctr_cli.report.memory_tables import MEMORY_TABLE_NOTE, derived_facts, memory_table
from autoctr_cli.report.page import Bars, Folded, Headline, Image, Page, Part, Sections
from autoctr_cli.report.pages.run import Run
from autoctr_cli.report.pages.search import read_search, search_page, search_sections
from autoctr_cli.report.pages.update import lead_with_update
from autoctr_cli.report.ranking import (
    RANKING_LEGEND,
    SEGMENT_RANKING_LEGEND,
    WITHOUT_POSITION,
    ranking_table,
)
from autoctr_cli.report.run_charts import calibration_chart, position_chart
from autoctr_cli.report.run_tables import ACROSS_LEGEND, ARCHITECTURE_LEGEND, recipe_text, scores_table
from autoctr_cli.report.segment_tables import segment_tables
from autoctr_cli.report.wording import (
    IMPORTANCE_CAVEAT,
    baseline_name,
    score_text,
)
from autoctr_cli.runs.directory import UPDATE_FILE, final_fit_command, is_run
from autoctr_cli.search.stored import Provenance
from autoctr_cli.store.cache import same_rows

_SHOWN_COLUMNS = 20  # of the column importance; the others are collapsed
_NOT_STORED = "Not stored with this model. Run `autoctr final-fit` on it for a model that has this."
_SCORES_LEGEND = (
    "Lower logloss is better. NE (normalised entropy) is the logloss divided by that of always predicting "
    "the click rate. Calibration is predicted clicks divided by observed clicks, so 1 is ideal. MACs are "
    "multiply-adds per row. Models were selected on the validation rows, so trust the test scores."
)


def model_page(run: Run, model: Model | None = None) -> Page:
    """Return the page of a `fit` or `final-fit`. A caller that holds the run's `model` saves loading it."""
    metrics = read_metrics(run.folder)
    if not metrics:
        return _page_without_model(run)
    model = model or Model.load(run.folder)
    baselines = BaselineScores.read(run.folder)
    diagnostics = Diagnostics.load(run.folder)
    caveats = metrics.warnings + not_compared(baselines.left_out)
    importance = _importance(diagnostics.importance, len(model.members)) if diagnostics else [_NOT_STORED]
    headline = model_headline(metrics, baselines)
    headline = replace(headline, detail=" ".join([headline.detail, *metrics.leak_sentences]))
    findings = findings_parts(diagnostics.features) if diagnostics and diagnostics.features else []
    features: Sections = {FEATURES_TITLE: findings} if findings else {}
    if metrics.labels:
        main_label = model.encoder.label_names[0]
        headline = replace(headline, verdict=f"{main_label}, the main label: {headline.verdict}")
        sections = _label_sections(model, metrics, baselines, diagnostics) | features
        sections["Column importance"] = [f"Measured for the main label, {main_label}.", *importance]
    else:
        sections = {"Scores": _scores(baselines, metrics.scores, metrics.best_possible_test_logloss)}
        sections |= features
        sections |= {"Column importance": importance, **_calibration_and_segments(metrics, diagnostics)}
        caveats += _drift_caveats(diagnostics)
    if (run.folder / UPDATE_FILE).exists():
        headline, sections = lead_with_update(run.folder, headline, sections)
        caveats = [f"Original fit: {caveat}" for caveat in caveats]
    if model.encoder.position:
        caveats.append(WITHOUT_POSITION)
        sections["Position"] = _position(model.encoder.position, model.encoder.label_names)
    derived = _derived_features(model, diagnostics)
    if derived:
        sections["Joined and derived features"] = derived
    sections["Architecture"] = [*_members(model, metrics), *_drawings(model)]
    run, searched = _with_search(replace(run, notices=diagnostics.notices if diagnostics else None), caveats)
    if features:  # the search's own section has the weights of its last blend, and no importance
        searched.pop(FEATURES_TITLE, None)
    return run.data_page("Model", headline, caveats, sections | searched)


def baselines_page(run: Run) -> Page:
    """Return the page of `autoctr baselines`."""
    baselines = BaselineScores.read(run.folder)
    if not baselines.baselines:
        raise UserError(f"{run.folder} holds no trained baseline. Run `autoctr baselines` again.")
    name, best = min(
        baselines.baselines.items(), key=lambda item: (item[1].ranks_only, item[1].valid.logloss)
    )
    headline = Headline(
        f"The best baseline is {baseline_name(name)}.",
        f"It has the lowest validation logloss, and a test logloss of {score_text(best.test.logloss)}.",
    )
    sections: Sections
    if best.labels:
        headline = replace(headline, verdict=f"{next(iter(best.labels))}, the main label: {headline.verdict}")
        sections = {f"Label: {label}": _scores(baselines.of_label(label)) for label in best.labels}
    else:
        sections = {"Scores": _scores(baselines)}
    return run.data_page("Baselines", headline, not_compared(baselines.left_out), sections)


def _page_without_model(run: Run) -> Page:
    """Return the page of an unfinished `fit`, which shows its search and how to finish it."""
    search_folder = run.folder / "search"
    if not is_run(search_folder):
        raise UserError(f"{run.folder} has no metrics.json: its final fit did not end. Run it again.")
    cure = f"Make one with `{final_fit_command(search_folder)}`."
    page = search_page(Run.read(search_folder), f"This fit is unfinished, and has no model. {cure}")
    return run.page(page.title, page.headline, [*page.caveats], page.sections | {"Reproduce": []})


def _label_sections(
    model: Model, metrics: ModelMetrics, baselines: BaselineScores, diagnostics: Diagnostics | None
) -> Sections:
    """Return a table of the labels' verdicts, and then a section with the details of each label."""
    sections: Sections = {
        "Labels": [verdicts_table(metrics), *filter(None, [ranking_verdicts_table(metrics)])]
    }
    for position, (name, label_metrics) in enumerate(metrics.labels.items()):
        headline = model_headline(label_metrics, baselines.of_label(name))
        label_diagnostics = diagnostics.labels[name] if diagnostics else None
        details = _calibration_and_segments(label_metrics, label_diagnostics)
        sections[f"Label: {name}"] = [
            f"{headline.verdict} {headline.detail}",
            *follows_sentences(model.encoder, position, label_metrics.contradictions),
            *_drift_caveats(label_diagnostics),
            *_scores(baselines.of_label(name), label_metrics.scores),
            weights_sentence(model, position),
            *(Folded(title, parts) for title, parts in details.items()),
        ]
    return sections


def _drift_caveats(diagnostics: Diagnostics | LabelDiagnostics | None) -> list[str]:
    drift = diagnostics.drift if diagnostics else None
    return [drift_caveat(drift)] if drift and drift.notable else []


def _calibration_and_segments(
    metrics: ModelMetrics, diagnostics: Diagnostics | LabelDiagnostics | None
) -> Sections:
    """Return one label's reliability diagram, and its test scores by segment if there are segments."""
    chart: Part = _NOT_STORED
    if diagnostics:
        chart = Image(calibration_chart(diagnostics.calibration), "Observed against predicted click rate")
    sections: Sections = {
        "Calibration": [
            "The test rows are sorted by prediction into bins of about equal size. Overall, the model "
            f"predicts {metrics.test.calibration:.3f} times as many clicks as were observed.",
            chart,
        ],
    }
    if diagnostics and diagnostics.breakdowns:
        lead = (
            "Scores on segments of the test rows. A user or an item counts as known if it appeared often "
            "enough in training to get its own embedding."
        )
        if metrics.test.ranked_requests:
            lead += f" {SEGMENT_RANKING_LEGEND}"
        sections["Segments"] = [lead, *segment_tables(diagnostics.breakdowns)]
    return sections


def _scores(
    baselines: BaselineScores, model: Scores | None = None, best_possible: float | None = None
) -> list[Part]:
    """Return the table of scores with its legend. `best_possible` is a synthetic log's true test logloss."""
    table = scores_table(baselines.baselines, model)
    parts: list[Part] = [table]
    if best_possible is not None:
        parts.append(f"The best possible test logloss on this synthetic data is {score_text(best_possible)}.")
    gauc_legend = " GAUC is the mean AUC within each user." if "test GAUC" in table.columns else ""
    parts.append(_SCORES_LEGEND + gauc_legend)
    parts += _ranking_scores(baselines, model)
    notes = {name: scores.note for name, scores in baselines.baselines.items()}
    if notes:
        parts.append(Folded("How each baseline was tuned", [notes]))
    return parts


def _ranking_scores(baselines: BaselineScores, model: Scores | None) -> list[Part]:
    """Return the table of ranking metrics with its legend, or nothing if the data has no requests."""
    table = ranking_table(baselines.baselines, model)
    if not table:
        return []
    references = [
        f"{name} is no rival in the verdict, because the clicks were made in its order and favour it."
        for name, scores in baselines.baselines.items()
        if scores.is_reference
    ]
    return [table, " ".join([RANKING_LEGEND, *references])]


def _position(effect: PositionEffect, labels: Sequence[str]) -> list[Part]:
    """Return the chart of what each position adds to a row's odds, with what it means."""
    lead = (
        f"How the slot in column {effect.column!r} changes the odds of a row, whatever is shown in it. The "
        "model learns this apart from relevance. Its predictions include it where a row has a position, "
        "whereas ranking and the ranking metrics leave it out. Rare positions share one point."
    )
    return [lead, Image(position_chart(effect, labels), "The effect of each position")]


def _importance(importance: PermutationImportance | None, members: int) -> list[Part]:
    """Return the bars of the columns' permutation importance, for a model with this many `members`."""
    if not importance:
        return ["Not measured: it would have taken too long for this model within the time budget."]
    lead = (
        f"Permutation importance: how much logloss rises on {importance.rows:,} validation rows when one "
        f"column is shuffled. {IMPORTANCE_CAVEAT}"
    )
    if importance.networks < members:
        lead += f" To save time, only the first {importance.networks} of the {members} members were scored."
    ranked = sorted(importance.rises.items(), key=lambda item: -item[1].mean)
    headings = ("column", "rise in logloss, with its 95% CI")
    parts: list[Part] = [lead, Bars(headings, dict(ranked[:_SHOWN_COLUMNS]))]
    rest = dict(ranked[_SHOWN_COLUMNS:])
    if rest:
        parts.append(Folded(f"{len(rest)} more, on a scale of their own", [Bars(headings, rest)]))
    return parts


def _derived_features(model: Model, diagnostics: Diagnostics | None) -> list[Part]:
    """Return the model's joined and derived features, and how much each kind of memory helped."""
    facts = derived_facts(model.encoder)
    parts: list[Part] = [facts] if facts else []
    if diagnostics and diagnostics.features:
        parts += other_features_parts(diagnostics.features)
    if diagnostics and diagnostics.memory:
        design = model.encoder.derived.memory
        if not (design and design.has_state):
            parts.append("The model has no memory, because it did not help on the validation rows.")
        parts += [memory_table(diagnostics.memory), MEMORY_TABLE_NOTE]
    return parts


def _members(model: Model, metrics: ModelMetrics) -> list[Part]:
    """Return what the model is made of, which columns and features it uses, and its measured latency."""
    parts: list[Part] = []
    if len(model.members) > 1:
        lead = f"The model is an ensemble: a weighted mean of the logits of {len(model.members)} members."
        parts += [lead, members_table(model)]
    else:
        parts.append(f"The model is one network: {model.architecture_of(model.networks[0]).describe()}")
    parts.append(ARCHITECTURE_LEGEND)
    if model.encoder.request:
        parts.append(ACROSS_LEGEND)
    if metrics.left_out:
        parts.append(f"Columns that no member uses: {', '.join(metrics.left_out)}.")
    if metrics.latency_ms:
        parts.append(
            f"Scoring one raw row in the serving runtime took {metrics.latency_ms:.2f} ms, on one thread of "
            "the machine that trained the model."
        )
    features = member_features(model)
    if features:
        parts.append(
            Folded("Derived features, with the total weight of the members that use each", [features])
        )
    return parts


def _drawings(model: Model) -> list[Part]:
    """Return a drawing of each distinct architecture, with its hyperparameters. Only the first is open."""
    networks_by_svg: dict[str, list[int]] = {}
    for number, nodes in enumerate(model_graphs(model)):
        networks_by_svg.setdefault(as_svg(nodes), []).append(number)
    candidates = [network.candidate for network in model.networks]
    drawings = []
    for svg, numbers in networks_by_svg.items():
        image = Image(svg, candidates[numbers[0]].architecture.describe())
        recipes = {f"Network {number}": recipe_text(candidates[number].recipe) for number in numbers}
        noun = "Networks" if len(numbers) > 1 else "Network"
        title = f"{noun} {', '.join(map(str, numbers))}"
        drawings.append(Folded(title, [image, Folded("Hyperparameters", [recipes])]))
    first, *others = drawings
    caption = [f"{first.title}:"] if len(model.members) > 1 else []
    return [*caption, *first.parts, *others]


def _with_search(run: Run, caveats: list[str]) -> tuple[Run, Sections]:
    """Return the run, with its config pointing to where its search is now, and that search's sections.

    What the search means for the model's scores is appended to `caveats`.
    """
    source = run.config.get("run")
    if run.about.command == "fit":
        with contextlib.suppress(UserError):
            search_run = Run.read(run.folder / "search")
            search = read_search(search_run)
            if search.leaderboard.scored:
                return run, search_sections(search_run, search)
            caveats.append("No trial finished in time, so the model is the starting network.")
            return run, {}
    elif not run.manifest.get("search"):
        architecture = run.config.get("architecture")
        start = f"the networks of {source}" if source else f"the architecture {architecture}"
        return run, {"Search": [f"No search is recorded for this model. It was trained from {start}."]}
    else:
        provenance = parse(Provenance, run.manifest["search"], f"The manifest of {run.folder}")
        if not same_rows(provenance.fingerprint, run.data.fingerprint):
            caveats.append("The search was on other data, so its scores cannot be compared with the model's.")
        # The model and its search may have been moved together.
        for place in (run.place(str(source)), run.folder.resolve().parent / Path(str(source)).name):
            with contextlib.suppress(UserError, OSError):
                search_folder = place / "search" if is_run(place / "search") else place
                search_run = Run.read(search_folder, run.format_command)
                search = read_search(search_run, provenance.seconds)
                # Another search in that place would have no trial that ended at exactly this time.
                if search.records and search.records[-1].elapsed == provenance.seconds:
                    reproduce: Sections = {"Reproduce": ["To repeat its search:", *search_run.command()]}
                    moved = replace(run, config=run.config | {"run": str(place)})
                    return moved, search_sections(search_run, search) | reproduce
    gone = "Its search is gone or unreadable, so the progress, Pareto front and leaderboard are missing."
    return run, {"Search": [gone]}
