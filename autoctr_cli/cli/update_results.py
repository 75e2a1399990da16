"""The result of `autoctr update`."""

from rich.console import Console

from autoctr_cli.cli.display import show, table
from autoctr_cli.cli.terminal import say
from autoctr_cli.model.updating.update import Comparison
from autoctr_cli.workflows.update import UpdateResult

_OUTCOMES = {
    "won": "the new model is better",
    "lost": "the old model is better",
    "tied": "chance could explain the difference",
    "undecided": "undecided",
}


@show.register
def _(result: UpdateResult, out: Console) -> None:
    say(out, f"Model: {result.folder}, carried over {result.rows:,} rows")
    if result.late_outcomes:
        say(out, f"Late outcomes: {result.late_outcomes:,} of those add to an impression that it had counted")
    if result.repeated:
        say(out, f"Left out: {result.repeated:,} more rows, which it had counted already")
    for title, counts in (("New values", result.new_values), ("New side rows", result.new_side_rows)):
        if counts:
            say(out, f"{title}: {', '.join(f'{count:,} of {name}' for name, count in counts.items())}")
    if not (found := result.comparison):
        say(out, "Its weights are as they were.")
        return
    for label, each in (found.labels or {"": found}).items():
        if label:
            say(out, f"Label: {label}", "bold")
        _comparison(out, each)
    if result.refit:
        say(out, "The new model then learnt from those rows too. Its scores are from before that.")


def _comparison(out: Console, found: Comparison) -> None:
    scores = (("old", found.old), ("new", found.new))
    rows = [
        (name, f"{each.logloss:.5f}", f"{each.auc:.4f}", f"{each.calibration:.3f}") for name, each in scores
    ]
    table(out, (f"The newest {found.rows:,} rows", "logloss", "AUC", "calibration"), rows)
    gap, lower = found.interval.difference, "new" if found.new.logloss < found.old.logloss else "old"
    size = (
        f"{gap.mean:+.5f} (95% interval {gap.low:+.5f} to {gap.high:+.5f}, over {found.interval.resampled})"
    )
    say(
        out,
        f"Verdict: {_OUTCOMES[found.interval.result]}. The {lower} one has the lower logloss: {size}.",
        "bold",
    )
    if found.interval.doubt:
        say(out, found.interval.doubt, "yellow")
