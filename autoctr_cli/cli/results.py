"""The results of the commands that search and train."""

from rich.console import Console

from autoctr_cli.cli.display import show, table
from autoctr_cli.cli.terminal import say
from autoctr_cli.evaluation.baselines import Baselines, Scores
from autoctr_cli.report.caveats import not_compared
from autoctr_cli.report.diagram import as_text, search_graph
from autoctr_cli.report.run_tables import leaders_table, recipe_text, scores_table, trial_counts
from autoctr_cli.runs.directory import final_fit_line
from autoctr_cli.workflows.baselines import BaselinesResult
from autoctr_cli.workflows.final_fit import FitResult
from autoctr_cli.workflows.search import SearchResult


@show.register
def _(result: SearchResult, out: Console) -> None:
    table(out, *leaders_table(result.run.leaderboard.finalists()[:5]))
    say(out, as_text(search_graph(result.run)))
    front = (
        (
            r.trial,
            f"{r.valid_logloss:.5f}",
            str(r.seeds),
            f"{r.macs:,}",
            f"{r.latency_ms:.2f}",
            f"{r.batch_us_per_row:.2f}",
        )
        for r in result.front
    )
    heads = "Pareto front: trial", "valid logloss", "seeds", "MACs", "ms for one row", "µs a row in a batch"
    table(out, heads, front)
    say(out, trial_counts(result.run.records))
    say(out, f"Best recipe: {recipe_text(result.run.best.first.recipe)}")
    if result.best_possible is not None:
        say(out, f"Best possible valid logloss on this synthetic data: {result.best_possible:.5f}")
    say(out, f"Next: {final_fit_line(result.run.folder)}")
    say(out, "Add trial=NAME to it for one network from the Pareto front.")


@show.register
def _(result: BaselinesResult, out: Console) -> None:
    table(out, *scores_table(_scores(result.baselines)))
    _baseline_notes(out, result.baselines)
    say(out, f"Run: {result.folder}")


@show.register
def _(result: FitResult, out: Console) -> None:
    metrics = result.metrics
    for number, member in enumerate(result.model.networks):
        say(out, f"Network {number}: {member.candidate.architecture.describe()}")
    if metrics.left_out:
        say(out, f"Columns that the model does without: {', '.join(metrics.left_out)}")
    say(out, f"Model: {result.folder} ({metrics.params:,} parameters)")
    table(out, *scores_table(_scores(result.baselines), metrics.scores))
    if result.baselines:
        _baseline_notes(out, result.baselines)
    if metrics.negative_rate < 1:
        say(
            out,
            f"These are the scores of the sampled log. "
            f"Predictions allow for its keeping {metrics.negative_rate:.3g} of the non-clicks.",
        )
    if (best := metrics.best_possible_test_logloss) is not None:
        say(
            out,
            f"Test logloss {metrics.test.logloss:.5f}; best possible on this synthetic data {best:.5f}.",
        )
    if verdict := metrics.verdict:
        gap = verdict.difference
        verb = {"won": "won against", "tied": "tied with", "lost": "lost to"}[verdict.result]
        say(
            out,
            f"Verdict: the model {verb} {verdict.baseline}, the best baseline on the validation rows. "
            f"Test logloss differs by {gap.mean:+.5f} (95% interval {gap.low:+.5f} to {gap.high:+.5f}).",
            "bold",
        )
    elif result.baselines:
        say(out, "No verdict: only the base rate was trained.", "bold")
    for warning in metrics.warnings:
        say(out, warning, "yellow")
    if result.page:
        say(out, f"Report: {result.page}")


def _scores(baselines: Baselines | None) -> dict[str, Scores]:
    return {name: each.scores for name, each in baselines.trained.items()} if baselines else {}


def _baseline_notes(out: Console, baselines: Baselines) -> None:
    for name, baseline in baselines.trained.items():
        say(out, f"{name}: {baseline.scores.note}", "dim")
    for sentence in not_compared(baselines.left_out):
        say(out, sentence)
