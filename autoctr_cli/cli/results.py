"""The results of the commands that search and train."""

import shlex
from collections import Counter

from rich.console import Console

from autoctr_cli.baselines.result import Baselines
from autoctr_cli.cli.display import show, table
from autoctr_cli.cli.terminal import say
from autoctr_cli.metrics import Metrics
from autoctr_cli.report.diagram import as_text
from autoctr_cli.schema import plain
from autoctr_cli.training.recipe_space import GRID
from autoctr_cli.workflows.baselines import BaselinesRun
from autoctr_cli.workflows.final_fit import Delivered
from autoctr_cli.workflows.search import Searched

_SCORE_COLUMNS = (
    "",
    "valid logloss",
    "valid AUC",
    "test logloss",
    "test AUC",
    "test NE",
    "test calibration",
    "MACs",
)


@show.register
def _(result: Searched, out: Console) -> None:
    rows = (
        (c.architecture.describe(), f"{c.loss:.5f}", str(len(c.losses)), f"{c.macs:,}")
        for c in result.finalists[:5]
    )
    table(out, ("architecture", "valid logloss", "seeds", "MACs"), rows)
    say(out, as_text(result.drawing))
    table(
        out,
        ("Pareto front: trial", "valid logloss", "seeds", "MACs", "ms for one row", "µs a row in a batch"),
        (
            (
                row.trial,
                f"{row.valid_logloss:.5f}",
                str(row.seeds),
                f"{row.macs:,}",
                f"{row.latency_ms:.2f}",
                f"{row.batch_us_per_row:.2f}",
            )
            for row in result.front
        ),
    )
    stages = Counter(record.trial.stage for record in result.records)
    failed = sum(record.outcome.status == "failed" for record in result.records)
    say(
        out,
        f"Trials: {stages['initial']} initial and {stages['search']} proposed architectures, "
        f"{stages['tune'] + stages['refine']} recipes, {stages['reseed']} fresh seeds; {failed} failed.",
    )
    if stopped := sum(record.outcome.stopped for record in result.records):
        say(out, f"Halving stopped {stopped} of the architectures early.")
    recipe = plain(result.finalists[0].recipe)
    settings = (f"{k}={recipe[k]:g}" if isinstance(recipe[k], float) else f"{k}={recipe[k]}" for k in GRID)
    say(out, f"Best recipe: {' '.join(settings)}")
    if result.best_possible is not None:
        say(out, f"Best possible valid logloss on this synthetic data: {result.best_possible:.5f}")
    say(out, f"Next: autoctr final-fit run={shlex.quote(str(result.folder))}")
    say(out, "Add trial=NAME to it for one network from the Pareto front.")


@show.register
def _(result: BaselinesRun, out: Console) -> None:
    table(out, _SCORE_COLUMNS, _baseline_rows(result.baselines))
    _baseline_notes(out, result.baselines)
    say(out, f"Run: {result.folder}")


@show.register
def _(result: Delivered, out: Console) -> None:
    report = result.report
    for number, member in enumerate(result.model.members):
        say(out, f"Network {number}: {member.architecture.describe()}")
    if report.left_out:
        say(out, f"Columns that the model does without: {', '.join(report.left_out)}")
    say(out, f"Model: {result.folder} ({report.params:,} parameters)")
    ours = _score_row("autoctr", report.valid, report.test, report.macs)
    table(out, _SCORE_COLUMNS, [ours, *(_baseline_rows(result.baselines) if result.baselines else ())])
    if result.baselines:
        _baseline_notes(out, result.baselines)
    if report.negative_rate < 1:
        say(
            out,
            f"These are the scores of the sampled log. "
            f"Predictions allow for its keeping {report.negative_rate:.3g} of the non-clicks.",
        )
    if (best := report.best_possible_test_logloss) is not None:
        say(
            out,
            f"Test logloss {report.test.logloss:.5f}; best possible on this synthetic data {best:.5f}.",
        )
    if verdict := report.verdict:
        gap = verdict.difference
        verb = {"won": "won against", "tied": "tied with", "lost": "lost to"}[verdict.result]
        say(
            out,
            f"Verdict: the search {verb} the best baseline, {verdict.baseline}. Test logloss differs by "
            f"{gap.mean:+.5f} (95% interval {gap.low:+.5f} to {gap.high:+.5f}).",
            "bold",
        )
    elif result.baselines:
        say(out, "No verdict: only the base rate was trained.", "bold")


def _score_row(name: str, valid: Metrics, test: Metrics, macs: int | None) -> tuple[str, ...]:
    numbers = (valid.logloss, valid.auc, test.logloss, test.auc, test.normalised_entropy, test.calibration)
    return (
        name,
        *(f"{number:.4f}" if number > 0.1 else f"{number:.5f}" for number in numbers),
        "" if macs is None else f"{macs:,}",
    )


def _baseline_rows(baselines: Baselines) -> list[tuple[str, ...]]:
    ranked = sorted(
        ((name, b.scores) for name, b in baselines.trained.items()), key=lambda item: item[1].valid.logloss
    )
    return [_score_row(name, scores.valid, scores.test, scores.macs) for name, scores in ranked]


def _baseline_notes(out: Console, baselines: Baselines) -> None:
    for name, baseline in baselines.trained.items():
        say(out, f"{name}: {baseline.scores.note}", "dim")
    for reason in dict.fromkeys(baselines.left_out.values()):
        names = ", ".join(name for name, why in baselines.left_out.items() if why == reason)
        say(
            out,
            f"Not compared: {names} ({reason}). `autoctr baselines` trains them on a budget of their own.",
        )
