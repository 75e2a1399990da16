"""The results of searches and models as tables and sentences, for the terminal and the page alike."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from autoctr_cli.config.recipe import GRID, Recipe
from autoctr_cli.core.checked import plain
from autoctr_cli.evaluation.baselines import Scores
from autoctr_cli.report.page import Table
from autoctr_cli.search.journal import Record
from autoctr_cli.search.leaderboard import ScoredCandidate

_MAIN_SETTINGS = ("lr", "epochs", "width")
_SCORES = (
    "valid logloss",
    "valid AUC",
    "test logloss",
    "test AUC",
    "test GAUC",
    "test NE",
    "test calibration",
)


def scores_table(baselines: Mapping[str, Scores], ours: Scores | None = None) -> Table:
    ranked = sorted(baselines.items(), key=lambda item: item[1].valid.logloss)
    lines = ([("autoctr", ours)] if ours else []) + ranked
    grouped = any(scores.test.gauc is not None for _, scores in lines)
    columns = [name for name in _SCORES if grouped or name != "test GAUC"]
    return Table(("", *columns, "MACs"), [_row(name, scores, columns) for name, scores in lines])


def score_text(number: float) -> str:
    return f"{number:.4f}" if number > 0.1 else f"{number:.5f}"


def leaders_table(leaders: Sequence[ScoredCandidate]) -> Table:
    """Of each recipe, the main settings and all in which the leaders differ."""
    keys = [k for k in GRID if k in _MAIN_SETTINGS or len({getattr(c.first.recipe, k) for c in leaders}) > 1]
    rows = [
        (
            c.first.architecture.describe(),
            f"{c.loss:.5f}",
            str(len(c.losses)),
            f"{c.macs:,}",
            recipe_text(c.first.recipe, keys),
        )
        for c in leaders
    ]
    return Table(("architecture", "valid logloss", "seeds", "MACs", "recipe"), rows)


def trial_counts(records: Sequence[Record]) -> str:
    stages = Counter(record.trial.stage for record in records)
    failed = sum(record.outcome.status == "failed" for record in records)
    stopped = sum(record.outcome.stopped for record in records)
    return (
        f"Trials: {stages['initial']} initial and {stages['search']} proposed architectures, "
        f"{stages['tune'] + stages['refine']} recipes, {stages['reseed']} fresh seeds; {failed} failed."
    ) + (f"\nHalving stopped {stopped} of them early." if stopped else "")


def recipe_text(recipe: Recipe, keys: Iterable[str] = GRID) -> str:
    values = {k: f"{v:g}" if isinstance(v, float) else v for k, v in plain(recipe).items()}
    return " ".join(f"{key}={values[key]}" for key in keys)


def _row(name: str, scores: Scores, columns: Sequence[str]) -> tuple[str, ...]:
    valid, test = scores.valid, scores.test
    numbers = (
        valid.logloss,
        valid.auc,
        test.logloss,
        test.auc,
        test.gauc,
        test.normalised_entropy,
        test.calibration,
    )
    cells = {column: score_text(x) for column, x in zip(_SCORES, numbers, strict=True) if x is not None}
    return (
        name,
        *(cells.get(column, "") for column in columns),
        "" if scores.macs is None else f"{scores.macs:,}",
    )
