"""The results of the commands that start without the libraries for training."""

import shlex
from dataclasses import replace

from rich.console import Console

from autoctr_cli.cli.display import show, table
from autoctr_cli.cli.terminal import say
from autoctr_cli.data.schema.column_stats import MAX_DISTINCT
from autoctr_cli.data.schema.joins import Joins
from autoctr_cli.features.memory.notices import in_words
from autoctr_cli.report.caveats import split_sentence
from autoctr_cli.report.label_tables import label_counts
from autoctr_cli.report.memory_tables import derived_facts
from autoctr_cli.report.segment_tables import segment_tables
from autoctr_cli.store.arrays import Store
from autoctr_cli.store.inspection import ColumnSummary, role_name
from autoctr_cli.workflows.demo import DemoResult
from autoctr_cli.workflows.evaluate import EvaluateResult
from autoctr_cli.workflows.inspect import InspectResult
from autoctr_cli.workflows.predict import PredictResult
from autoctr_cli.workflows.preprocess import PreprocessResult

_EXAMPLE_WIDTH = 28


@show.register
def _(result: DemoResult, out: Console) -> None:
    say(out, f"Wrote a synthetic log and three side tables to {result.config.parent}")
    say(out, f"Next: autoctr fit dataset={shlex.quote(str(result.config))} budget.minutes=2")


@show.register
def _(result: PreprocessResult, out: Console) -> None:
    store = result.store
    splits = ((n, f"{s.log_rows:,}", f"{s.click_rate:.4g}") for n, s in store.summary.splits.items())
    if not store.summary.labels:
        table(out, ("split", "rows", "click rate"), splits)
    numeric = [(name, "numeric", "") for name in store.encoder.numbers]
    categorical = [(v.name, role_name(v), f"{len(v.values):,}") for v in store.encoder.categorical]
    table(out, ("column", "role", "values seen twice"), numeric + categorical)
    _derived(out, store)
    say(out, f"Cache: {store.folder}\nRun: {result.folder}")


@show.register
def _(result: InspectResult, out: Console) -> None:
    rows = map(_column_row, result.columns)
    table(out, ("column", "role", "distinct", "missing", "examples", "note"), rows)
    _derived(out, result.store)
    say(out, split_sentence(result.dataset))
    for warning in result.warnings:
        say(out, f"Warning: {warning}", "yellow")
    say(out, f"Edit {result.config} if a role is wrong.")
    say(out, f"Next: autoctr fit dataset={shlex.quote(str(result.config))}")


@show.register
def _(result: PredictResult, out: Console) -> None:
    say(out, f"Wrote {result.scored.rows:,} probabilities to {result.output}")
    if len(result.columns) > 1:
        say(out, f"Columns: {', '.join(result.columns)}")
    if staleness := result.scored.staleness:
        say(out, f"The memory is {in_words(staleness.seconds)} behind the latest row.")
    unseen = sorted(result.scored.unseen.items(), key=lambda item: -item[1])
    if shown := [f"{name} {share:.1%}" for name, share in unseen[:10] if share]:
        say(out, f"Values that were unseen or rare in training: {', '.join(shown)}")


@show.register
def _(result: EvaluateResult, out: Console) -> None:
    for label, each in result.scores.items():
        if result.several:
            say(out, f"Label: {label}", "bold")
        found = each.metrics
        scores = {
            "click rate": each.click_rate,
            "logloss": found.logloss,
            "AUC": found.auc,
            "GAUC": found.gauc,
        }
        scores |= {"NE": found.normalised_entropy, "calibration": found.calibration}
        shown = {name: f"{value:.5f}" for name, value in scores.items() if value is not None}
        table(out, ("rows", *shown), [(f"{each.rows:,}", *shown.values())])
        for segments in segment_tables(each.breakdowns):
            table(out, *segments)
    if unseen := sorted(result.scored.unseen.items(), key=lambda item: -item[1]):
        table(out, ("column", "unseen or rare in training"), ((n, f"{share:.1%}") for n, share in unseen))
    if staleness := result.scored.staleness:
        say(
            out,
            f"The memory began {in_words(staleness.seconds)} behind the first row, and the replay fed it.",
        )
    say(out, f"Run: {result.folder}")


def _derived(out: Console, store: Store) -> None:
    if store.summary.labels:
        table(out, *label_counts(store.summary.labels, list(store.summary.splits)))
    if matched := store.summary.matched:
        table(
            out, ("side table", "rows matched"), ((name, f"{share:.1%}") for name, share in matched.items())
        )
    for name, text in derived_facts(replace(store.encoder, joins=Joins())).items():
        say(out, f"{name}: {text}")


def _column_row(column: ColumnSummary) -> tuple[str, ...]:
    if column.missing is None:
        return column.name, column.role, "", "", "", column.note
    distinct = f"over {MAX_DISTINCT:,}" if column.distinct is None else f"{column.distinct:,}"
    examples = " ".join(", ".join(column.examples).split())
    if len(examples) > _EXAMPLE_WIDTH:
        examples = f"{examples[: _EXAMPLE_WIDTH - 1]}…"
    return column.name, column.role, distinct, f"{column.missing:.1%}", examples, column.note
