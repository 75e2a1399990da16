"""Print the result of `update`."""

from rich.console import Console

from autoctr_cli.cli.display import print_table, show
from autoctr_cli.cli.terminal import say
from autoctr_cli.model.updating.update import Comparison
from autoctr_cli.report.page import Table
from autoctr_cli.report.wording import difference_text
from autoctr_cli.workflows.update import UpdateResult

_OUTCOMES = {
    "won": "the new model is better",
    "lost": "the old model is better",
    "tied": "the difference is not significant",
    "undecided": "undecided",
}


@show.register
def _show_update(result: UpdateResult, out: Console) -> None:
    say(out, f"Model: {result.folder}, updated with {result.rows:,} rows")
    if result.late_outcomes:
        say(out, f"Late outcomes: {result.late_outcomes:,} of them belong to impressions counted earlier")
    if result.repeated:
        say(out, f"Skipped: {result.repeated:,} more rows that the model had already counted")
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


def _print_comparison(out: Console, comparison: Comparison) -> None:
    """Print the scores of the old and the new model on the held-out newest rows, and the verdict."""
    rows = [
        (name, f"{scores.logloss:.5f}", f"{scores.auc:.4f}", f"{scores.calibration:.3f}")
        for name, scores in (("old model", comparison.old), ("new model", comparison.new))
    ]
    print_table(
        out, Table((f"on the newest {comparison.rows:,} rows", "logloss", "AUC", "calibration"), rows)
    )
    interval = comparison.interval
    say(out, f"Verdict: {_OUTCOMES[interval.result]}.", "bold")
    difference = difference_text(interval.difference)
    say(out, f"Logloss, new minus old: {difference}, with {interval.resampled} as independent samples.")
    if interval.doubt:
        say(out, interval.doubt, "yellow")
