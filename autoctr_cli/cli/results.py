"""Print the results of `search` and `baselines`."""

from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from autoctr_cli.cli.display import print_table, show
from autoctr_cli.cli.terminal import say
from autoctr_cli.report.caveats import not_compared
from autoctr_cli.report.diagram import as_text, search_graph
from autoctr_cli.report.front import FrontRow
from autoctr_cli.report.joint_tables import ensemble_summary, moves_table
from autoctr_cli.report.page import Table
from autoctr_cli.report.ranking import ranking_table
from autoctr_cli.report.run_tables import leaders_table, recipe_text, scores_table, trial_counts
from autoctr_cli.runs.directory import final_fit_command, read_manifest
from autoctr_cli.search.journal import read_records
from autoctr_cli.workflows.baselines import BaselinesResult
from autoctr_cli.workflows.search import SearchResult

_SHOWN_LEADERS = 5


@show.register
def _show_search(result: SearchResult, out: Console) -> None:
    run = result.run
    print_table(out, leaders_table(run.leaderboard.finalists()[:_SHOWN_LEADERS]))
    say(out, "The best network:")
    say(out, as_text(search_graph(run)))
    print_table(out, _front_table(result.front))
    say(out, trial_counts(run.records))
    _print_ensemble_gains(out, run.folder)
    say(out, f"Best hyperparameters: {recipe_text(run.best.first.recipe)}")
    if result.best_possible is not None:
        say(out, f"Best possible validation logloss on this synthetic data: {result.best_possible:.5f}")
    say(out, f"Next: {final_fit_command(run.folder)}")
    say(out, "Add trial=NAME to train only that network of the Pareto front.")


@show.register
def _show_baselines(result: BaselinesResult, out: Console) -> None:
    trained = result.baselines.trained
    labels = next(iter(trained.values())).scores.labels
    for label in labels or [None]:
        if label:
            say(out, f"\nLabel: {label}", "bold")
        scores = {name: baseline.scores.of_label(label) for name, baseline in trained.items()}
        print_table(out, scores_table(scores))
        if ranking := ranking_table(scores):
            print_table(out, ranking)
        for name, baseline_scores in scores.items():
            say(out, f"{name}: {baseline_scores.note}", "dim")
    for sentence in not_compared(result.baselines.left_out):
        say(out, sentence)
    say(out, f"Run: {result.folder}")


def _front_table(front: Sequence[FrontRow]) -> Table:
    headings = ("Pareto front: trial", "valid logloss", "seeds", "MACs", "ms, one row", "µs per row, batched")
    rows = [
        (
            point.trial,
            f"{point.valid_logloss:.5f}",
            str(point.seeds),
            f"{point.macs:,}",
            f"{point.latency_ms:.2f}",
            f"{point.batch_us_per_row:.2f}",
        )
        for point in front
    ]
    return Table(headings, rows)


def _print_ensemble_gains(out: Console, folder: Path) -> None:
    """Print what each kind of trial added to the ensemble, if the search in `folder` built one."""
    records = read_records(folder)
    if records and records[-1].blend:
        print_table(out, moves_table(records))
        say(out, ensemble_summary(records, bool(read_manifest(folder, "search").get("folded"))))
