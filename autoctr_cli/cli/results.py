"""The results of the commands that search and train."""

from pathlib import Path

from rich.console import Console

from autoctr_cli.cli.display import show, table
from autoctr_cli.cli.terminal import say
from autoctr_cli.evaluation.baselines import Baselines, Scores
from autoctr_cli.evaluation.model_metrics import ModelMetrics
from autoctr_cli.report.caveats import not_compared, split_sentence
from autoctr_cli.report.diagram import as_text, search_graph
from autoctr_cli.report.joint_tables import (
    blend_summary,
    moves_table,
    over_trees_sentence,
    own_features,
    weights_sentence,
)
from autoctr_cli.report.label_tables import follows_sentences
from autoctr_cli.report.memory_tables import PROBE, derived_facts, memory_table
from autoctr_cli.report.run_tables import leaders_table, recipe_text, scores_table, trial_counts
from autoctr_cli.runs.directory import final_fit_line, read_manifest
from autoctr_cli.search.joint_journal import read_joint_records
from autoctr_cli.workflows.baselines import BaselinesResult
from autoctr_cli.workflows.delivery import FitResult
from autoctr_cli.workflows.search import SearchResult

_OUTCOMES = {
    "won": "the model won against",
    "tied": "the model tied with",
    "lost": "the model lost to",
    "undecided": "undecided against",
}


@show.register
def _(result: SearchResult, out: Console) -> None:
    table(out, *leaders_table(result.run.leaderboard.finalists()[:5]))
    say(out, as_text(search_graph(result.run)))
    heads = "Pareto front: trial", "valid logloss", "seeds", "MACs", "ms for one row", "µs a row in a batch"
    front = []
    for r in result.front:
        times = f"{r.latency_ms:.2f}", f"{r.batch_us_per_row:.2f}"
        front.append((r.trial, f"{r.valid_logloss:.5f}", str(r.seeds), f"{r.macs:,}", *times))
    table(out, heads, front)
    say(out, trial_counts(result.run.records))
    _joint(out, result.run.folder)
    say(out, f"Best recipe: {recipe_text(result.run.best.first.recipe)}")
    if result.best_possible is not None:
        say(out, f"Best possible valid logloss on this synthetic data: {result.best_possible:.5f}")
    say(out, f"Next: {final_fit_line(result.run.folder)}")
    say(out, "With `final-fit`, trial=NAME takes one network from the Pareto front.")


@show.register
def _(result: BaselinesResult, out: Console) -> None:
    for name in next(iter(result.baselines.trained.values())).scores.labels or [None]:
        _scores(out, result.baselines, name)
    _not_compared(out, result.baselines)
    say(out, f"Run: {result.folder}")


@show.register
def _(result: FitResult, out: Console) -> None:
    metrics = result.metrics
    _joint(out, result.folder / "search")
    for number, member in enumerate(result.model.networks):
        say(out, f"Network {number}: {member.candidate.architecture.describe()}")
    if len(result.model.members) > 1 and not metrics.labels:
        say(out, weights_sentence(result.model))
    if counted := [part for part in own_features(result.model) if part.startswith(("count", "cross"))]:
        say(out, f"Derived inside the model: {'; '.join(counted)}")
    if metrics.left_out:
        say(out, f"Columns that the model does without: {', '.join(metrics.left_out)}")
    for name, text in derived_facts(result.model.encoder).items():
        say(out, f"{name}: {text}")
    if result.memory:
        table(out, *memory_table(result.memory))
        say(out, PROBE, "dim")
    say(out, f"Model: {result.folder} ({metrics.params:,} parameters)")
    say(out, split_sentence(result.dataset))
    for label, (name, own) in enumerate(metrics.labels.items()):
        _scores(out, result.baselines, name, own.scores)
        say(out, weights_sentence(result.model, label))
        for sentence in follows_sentences(result.model.encoder.several, label, own.contradictions):
            say(out, sentence)
        _verdict(out, own, result.baselines)
    if not metrics.labels:
        _scores(out, result.baselines, None, metrics.scores)
    _not_compared(out, result.baselines)
    if metrics.latency_ms:
        say(
            out,
            f"One raw row takes {metrics.latency_ms:.2f} ms in the runtime, on one thread of this machine.",
        )
    if metrics.negative_rate < 1:
        kept = f"{metrics.negative_rate:.3g} of the non-clicks"
        say(out, f"These are the scores of the sampled log. Predictions allow for its keeping {kept}.")
    if (best := metrics.best_possible_test_logloss) is not None:
        say(out, f"Test logloss {metrics.test.logloss:.5f}; best possible on this synthetic data {best:.5f}.")
    if not metrics.labels:
        _verdict(out, metrics, result.baselines)
    for warning in (*metrics.leak_sentences, *metrics.warnings):
        say(out, warning, "yellow")
    if result.page:
        say(out, f"Report: {result.page}")


def _verdict(out: Console, metrics: ModelMetrics, baselines: Baselines | None) -> None:
    if verdict := metrics.verdict:
        gap = verdict.difference
        rival = f"{verdict.baseline}, the best baseline on the validation rows"
        outcome = f"{_OUTCOMES[verdict.result]} {rival}"
        size = f"{gap.mean:+.5f} (95% interval {gap.low:+.5f} to {gap.high:+.5f}, over {verdict.resampled})"
        say(out, f"Verdict: {outcome}. Test logloss differs by {size}.", "bold")
        if verdict.cause:
            say(out, verdict.cause, "yellow")
        if verdict.over_trees:
            say(out, over_trees_sentence(verdict.over_trees))
    elif baselines:
        say(out, "No verdict: only the base rate was trained.", "bold")


def _joint(out: Console, search: Path) -> None:
    if (records := read_joint_records(search)) and records[-1].blend:
        table(out, *moves_table(records))
        say(out, blend_summary(records, bool(read_manifest(search, "search").get("folded"))))


def _scores(
    out: Console, baselines: Baselines | None, label: str | None, model: Scores | None = None
) -> None:
    if label:
        say(out, f"\nLabel: {label}", "bold")
    scores = (
        {name: each.scores.of_label(label) for name, each in baselines.trained.items()} if baselines else {}
    )
    table(out, *scores_table(scores, model))
    for name, each in scores.items():
        say(out, f"{name}: {each.note}", "dim")


def _not_compared(out: Console, baselines: Baselines | None) -> None:
    for sentence in not_compared(baselines.left_out) if baselines else ():
        say(out, sentence)
