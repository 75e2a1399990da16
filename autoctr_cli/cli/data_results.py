"""Print the results of `demo`, `preprocess`, `inspect`, `predict` and `evaluate`.

They are apart from the other results so that these commands start without the training libraries.
"""

import shlex
from collections.abc import Mapping
from dataclasses import replace

from rich.console import Console

from autoctr_cli.cli.display import print_table, show
from autoctr_cli.cli.terminal import say
from autoctr_cli.data.schema.column_stats import MAX_DISTINCT
from autoctr_cli.data.schema.joins import Joins
from autoctr_cli.features.memory.notices import in_words
from autoctr_cli.report.caveats import split_sentence
from autoctr_cli.report.label_tables import label_counts
from autoctr_cli.report.memory_tables import derived_facts
from autoctr_cli.report.page import Table
from autoctr_cli.report.ranking import RANKING_HEADINGS
from autoctr_cli.report.segment_tables import segment_tables
from autoctr_cli.report.wording import named_metrics
from autoctr_cli.store.arrays import Store
from autoctr_cli.store.inspection import ColumnSummary, describe_requests, role_name
from autoctr_cli.workflows.demo import DemoResult
from autoctr_cli.workflows.evaluate import EvaluateResult
from autoctr_cli.workflows.inspect import InspectResult
from autoctr_cli.workflows.predict import PredictResult
from autoctr_cli.workflows.preprocess import PreprocessResult

_EXAMPLE_WIDTH = 28  # in characters, for all the example values of one column
_SHOWN_UNSEEN_COLUMNS = 10


@show.register
def _show_demo(result: DemoResult, out: Console) -> None:
    say(out, f"Wrote a synthetic log and three side tables to {result.config.parent}")
    say(out, f"Next: autoctr fit dataset={shlex.quote(str(result.config))} budget.minutes=2")


@show.register
def _show_preprocess(result: PreprocessResult, out: Console) -> None:
    store = result.store
    if not store.summary.labels:
        splits = [
            (name, f"{split.log_rows:,}", f"{split.click_rate:.4g}")
            for name, split in store.summary.splits.items()
        ]
        print_table(out, Table(("split", "rows", "click rate"), splits))
    numeric = [(name, "numeric", "") for name in store.encoder.numbers]
    categorical = [
        (vocabulary.name, role_name(vocabulary), f"{len(vocabulary.values):,}")
        for vocabulary in store.encoder.categorical
    ]
    print_table(out, Table(("column", "role", "values seen at least twice"), numeric + categorical))
    _print_labels_and_features(out, store)
    say(out, f"Cache: {store.folder}\nRun: {result.folder}")


@show.register
def _show_inspect(result: InspectResult, out: Console) -> None:
    rows = [_column_row(column) for column in result.columns]
    print_table(out, Table(("column", "role", "distinct", "missing", "examples", "note"), rows))
    _print_labels_and_features(out, result.store)
    say(out, split_sentence(result.dataset))
    for warning in result.warnings:
        say(out, f"Warning: {warning}", "yellow")
    say(out, f"Edit {result.config} if a role is wrong.")
    say(out, f"Next: autoctr fit dataset={shlex.quote(str(result.config))}")


@show.register
def _show_predict(result: PredictResult, out: Console) -> None:
    scored = result.scored
    say(out, f"Wrote {scored.rows:,} probabilities to {result.output}")
    if len(result.columns) > 1:
        say(out, f"Columns: {', '.join(result.columns)}")
    if scored.staleness:
        age = in_words(scored.staleness.seconds)
        say(out, f"The model's memory (its counts of past clicks) is {age} behind the latest row.")
    unseen = _largest_first(scored.unseen)[:_SHOWN_UNSEEN_COLUMNS]
    shares = [f"{name} {share:.1%}" for name, share in unseen if share]
    if shares:
        say(out, f"Share of values that were unseen or rare in training: {', '.join(shares)}")


@show.register
def _show_evaluate(result: EvaluateResult, out: Console) -> None:
    for label, scores in result.scores.items():
        if result.is_multi_label:
            say(out, f"Label: {label}", "bold")
        figures = {"click rate": scores.click_rate, **named_metrics(scores.metrics)}
        ranking = {name: f"{figures.pop(name):.5f}" for name in RANKING_HEADINGS if name in figures}
        row = (f"{scores.rows:,}", *(f"{figure:.5f}" for figure in figures.values()))
        print_table(out, Table(("rows", *figures), [row]))
        if ranking:
            row = (f"{scores.metrics.ranked_requests:,}", *ranking.values())
            print_table(out, Table(("requests with both classes", *ranking), [row]))
        for segments in segment_tables(scores.breakdowns):
            print_table(out, segments)
    unseen = [(name, f"{share:.1%}") for name, share in _largest_first(result.scored.unseen)]
    if unseen:
        print_table(out, Table(("column", "values unseen or rare in training"), unseen))
    if result.scored.staleness:
        age = in_words(result.scored.staleness.seconds)
        say(
            out,
            f"The model's memory (its counts of past clicks) began {age} behind the first row. "
            "It was updated with these rows' outcomes as they were replayed in time order.",
        )
    say(out, f"Run: {result.folder}")


def _largest_first(shares: Mapping[str, float]) -> list[tuple[str, float]]:
    return sorted(shares.items(), key=lambda item: -item[1])


def _print_labels_and_features(out: Console, store: Store) -> None:
    """Print the rates of several labels, the requests, how the side tables match, and derived features."""
    summary = store.summary
    if summary.labels:
        print_table(out, label_counts(summary.labels, list(summary.splits)))
    request_rows = [
        (
            split,
            f"{requests.count:,}",
            f"{requests.median_size:,}",
            f"{requests.largest_size:,}",
            f"{requests.clicked_share:.1%}",
        )
        for split, requests in describe_requests(store).items()
    ]
    if request_rows:
        print_table(
            out, Table(("split", "requests", "median rows", "most rows", "with a click"), request_rows)
        )
    if summary.matched:
        matched = [(name, f"{share:.1%}") for name, share in summary.matched.items()]
        print_table(out, Table(("side table", "rows matched"), matched))
    without_joins = replace(store.encoder, joins=Joins())  # the table above has named them
    for name, text in derived_facts(without_joins).items():
        say(out, f"{name}: {text}")


def _column_row(column: ColumnSummary) -> tuple[str, ...]:
    """Return a column's line in the table of `inspect`. A column that was not measured has no figures."""
    if column.missing is None:
        return column.name, column.role, "", "", "", column.note
    distinct = f"over {MAX_DISTINCT:,}" if column.distinct is None else f"{column.distinct:,}"
    examples = " ".join(", ".join(column.examples).split())
    if len(examples) > _EXAMPLE_WIDTH:
        examples = f"{examples[: _EXAMPLE_WIDTH - 1]}…"
    return column.name, column.role, distinct, f"{column.missing:.1%}", examples, column.note
