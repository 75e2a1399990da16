"""Print the result of `update`."""

from rich.console import Console

from autoctr_cli.cli.display import print_table, show
from autoctr_cli.cli.terminal import say
from autoctr_cli.evaluation.verdict import disagreement
from autoctr_cli.model.updating.comparison import Comparison
from autoctr_cli.report.page import Table
from autoctr_cli.report.pages.update import RANKING_HEADINGS
from autoctr_cli.report.wording import difference_text, named_metrics, ranking_text
from autoctr_cli.workflows.update import UpdateResult

_OUTCOMES = {
    "won": "the new model is better",
    "lost": "the old model is better",
    "tied": "the difference is not significant",
    "mixed": "the two metrics contradict each other",
    "undecided": "undecided",
}


@show.register
def _show_update(result: UpdateResult, out: Console) -> None:
    say(out, f"Model: {result.folder}, updated with {result.rows:,} rows")
    if result.late_outcomes:
        say(out, f"Late outcomes: {result.late_outcomes:,} of them belong to impressions counted earlier")
    if result.repeated:
        say(out, f"Skipped: {result.repeated:,} more rows that the model had already counted")
    _print_streams(out, result)
    additions = {"New categorical values": result.new_values, "New side-table rows": result.new_side_rows}
    for title, counts in additions.items():
        if counts:
            say(out, f"{title}: {', '.join(f'{count:,} of {name}' for name, count in counts.items())}")
    if not result.comparison:
        say(out, "The model was not retrained, so its weights are unchanged.")
        return
    for label, comparison in (result.comparison.labels or {"": result.comparison}).items():
        if label:
            say(out, f"Label: {label}", "bold")
        _print_comparison(out, comparison)
    if result.refit:
        say(
            out, "The new model was then trained on those held-out rows too. Its scores are from before that."
        )


def _print_streams(out: Console, result: UpdateResult) -> None:
    """Print what became of the impressions and the outcomes that did not meet in this input."""
    lines = {
        "Unresolved: {:,} of the rows were only counted, as their windows are open": result.unresolved,
        "Resolved: {:,} rows that an earlier update could only count": result.resolved,
        "Earlier impressions: {:,} have gained an outcome": result.earlier_outcomes,
        "Waiting: {:,} outcomes belong to no impression that the model knows": result.waiting_outcomes,
    }
    for line, count in lines.items():
        if count:
            say(out, line.format(count))


def _print_comparison(out: Console, comparison: Comparison) -> None:
    """Print the scores of the old and the new model on the held-out newest rows, and the verdict."""
    ranking = comparison.ranking
    ranking_names = RANKING_HEADINGS if ranking else ()
    rows = []
    for name, scores in (("old model", comparison.old), ("new model", comparison.new)):
        ranking_cells = (f"{named_metrics(scores)[metric]:.4f}" for metric in ranking_names)
        rows.append(
            (name, f"{scores.logloss:.5f}", f"{scores.auc:.4f}", *ranking_cells, f"{scores.calibration:.3f}")
        )
    headings = (f"on the newest {comparison.rows:,} rows", "logloss", "AUC", *ranking_names, "calibration")
    print_table(out, Table(headings, rows))
    interval = comparison.interval
    say(out, f"Verdict{' on logloss' if ranking else ''}: {_OUTCOMES[interval.result]}.", "bold")
    difference = difference_text(interval.difference)
    say(out, f"Logloss, new minus old: {difference}, with {interval.resampled} as independent samples.")
    if interval.doubt:
        say(out, interval.doubt, "yellow")
    if ranking:
        say(out, f"Verdict on ranking: {_OUTCOMES[ranking.result]}.", "bold")
        say(out, f"New minus old: {ranking_text(ranking)}.")
        if remark := ranking.request_auc.doubt or disagreement(interval.result, ranking.result):
            say(out, remark, "yellow")
