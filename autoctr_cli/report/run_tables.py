"""Tables and sentences about the scores of models and the trials of searches."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from autoctr_cli.config.recipe import GRID, Recipe
from autoctr_cli.core.checked import plain
from autoctr_cli.evaluation.baselines import Scores
from autoctr_cli.report.page import Table
from autoctr_cli.report.ranking import optional_score
from autoctr_cli.report.wording import named_metrics, score_text
from autoctr_cli.search.leaderboard import ScoredCandidate
from autoctr_cli.search.trial import Record

ARCHITECTURE_LEGEND = (
    "An architecture lists its blocks as position=type[size](inputs). The inputs are the numeric columns "
    "(dense), the embeddings (sparse) or the positions of earlier blocks. mlp is a dense layer, fm a "
    "factorization machine and dp the pairwise dot products of its inputs. Derived features follow "
    '"with": counts, crosses, keys and half_lives are the numbers of click-count features, feature crosses, '
    "memory tables and time decays, piecewise is the number of bins of a piecewise-linear numeric encoding, "
    "and added is the number of features of the other families, such as likeness."
)
ACROSS_LEGEND = (
    "A context block sets each candidate against the mean of its request, and request_attention lets the "
    "candidates attend to each other. They feed a request head, which corrects the logit that a row gets by "
    "itself. relative is how many numeric features also get their rank and share within the request, and the "
    "hyperparameter listwise is the weight of a softmax loss over each request beside the logloss."
)
_MAIN_HYPERPARAMETERS = ("lr", "epochs", "width")
_SPECIAL_HYPERPARAMETERS = ("listwise", "id_dropout")  # they need requests, and ids that turn over
_SCORE_HEADINGS = (
    "valid logloss",
    "valid AUC",
    "test logloss",
    "test AUC",
    "test GAUC",
    "test NE",
    "test calibration",
)


def scores_table(baselines: Mapping[str, Scores], model: Scores | None = None) -> Table:
    """Return a row of scores for the model, and then for each baseline in order of validation logloss."""
    ranked = _by_logloss(baselines, model)
    has_gauc = any(scores.test.gauc is not None for _, scores in ranked)
    headings = [heading for heading in _SCORE_HEADINGS if has_gauc or heading != "test GAUC"]
    return Table(
        ("model", *headings, "MACs"), [_scores_row(name, scores, headings) for name, scores in ranked]
    )


def scores_on_test_rows(baselines: Mapping[str, Scores], model: Scores) -> Table:
    """Return the rows of `scores_table` with all the test scores but NE, under headings that are short."""
    headings = [heading for heading in named_metrics(model.test) if heading != "NE"]
    rows = []
    for name, scores in _by_logloss(baselines, model):
        named = named_metrics(scores.test)
        rows.append((name, *(optional_score(named.get(heading)) for heading in headings)))
    return Table(("test scores", *headings), rows)


def leaders_table(leaders: Sequence[ScoredCandidate]) -> Table:
    """Return a row for each network, with the main hyperparameters and any in which the networks differ."""
    recipes = [leader.first.recipe for leader in leaders]
    differing = {key for key in GRID if len({getattr(recipe, key) for recipe in recipes}) > 1}
    shown = [key for key in GRID if key in _MAIN_HYPERPARAMETERS or key in differing]
    rows = [
        (
            leader.first.architecture.describe(),
            f"{leader.loss:.5f}",
            str(len(leader.losses)),
            f"{leader.macs:,}",
            recipe_text(leader.first.recipe, shown),
        )
        for leader in leaders
    ]
    return Table(("architecture", "valid logloss", "seeds", "MACs", "hyperparameters"), rows)


def trial_counts(records: Sequence[Record]) -> str:
    """Say how many network trials of each kind a search ran, and how many failed or were pruned."""
    stages = Counter(record.trial.stage for record in records)
    failed = sum(record.outcome.status == "failed" for record in records)
    pruned = sum(record.outcome.stopped for record in records)
    text = (
        f"Network trials: {stages['initial']} initial architectures, {stages['search']} proposed by the "
        f"searcher, {stages['tune'] + stages['refine']} of hyperparameters and {stages['reseed']} with a "
        f"new seed; {failed} failed."
    )
    if pruned:
        text += f"\nSuccessive halving stopped {pruned} of them early."
    return text


def recipe_text(recipe: Recipe, keys: Iterable[str] = GRID) -> str:
    """Return training hyperparameters as text, such as `lr=0.002 epochs=4`. By default all tunable ones.

    Those that mean nothing to most logs are named only where they are used.
    """
    values = {
        key: f"{value:g}" if isinstance(value, float) else value for key, value in plain(recipe).items()
    }
    return " ".join(
        f"{key}={values[key]}" for key in keys if key not in _SPECIAL_HYPERPARAMETERS or values[key]
    )


def _by_logloss(baselines: Mapping[str, Scores], model: Scores | None) -> list[tuple[str, Scores]]:
    """Return the named scores of the model, of its rivals in logloss from the best on, and of the others."""
    ranked = sorted(baselines.items(), key=lambda item: (item[1].ranks_only, item[1].valid.logloss))
    return [("autoctr", model), *ranked] if model else ranked


def _scores_row(name: str, scores: Scores, headings: Sequence[str]) -> tuple[str, ...]:
    """Return one model's cells under `headings`. A score that was not measured leaves its cell empty."""
    cells = {
        f"{split} {metric}": score_text(value)
        for split, metrics in (("valid", scores.valid), ("test", scores.test))
        for metric, value in named_metrics(metrics).items()
    }
    macs = "" if scores.macs is None else f"{scores.macs:,}"
    return name, *(cells.get(heading, "") for heading in headings), macs
