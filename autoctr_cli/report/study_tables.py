"""The studies' findings as tables and sentences, for the terminal and the page alike."""

from collections.abc import Sequence

from autoctr_cli.report.page import Table
from autoctr_cli.report.ranking import RANKING_HEADINGS, ranking_remarks
from autoctr_cli.report.wording import interval_text, named_metrics, ranking_text, relative_change
from autoctr_cli.studies.comparison import BaselineRow, ModelRow, Row, SearchRow
from autoctr_cli.studies.consistency import TRUSTED_SHARE, Findings
from autoctr_cli.studies.head_to_head import HeadToHead
from autoctr_cli.studies.transfer import TransferRow

_FLOPS_PER_MAC = 4  # as the paper's Table 2 counts them
_NDCG_CUTOFFS = (3, 10)
_MAX_RUNG = 0.99  # `fidelity.rungs` must be below 1
# Under each heading: a row's field, its format and its scale.
_SEARCH_COLUMNS = {
    "architectures": ("trials", ".0f", 1.0),
    "best valid logloss": ("best_valid_logloss", ".5f", 1.0),
    "minutes": ("search_minutes", ".1f", 1.0),
}
_MODEL_COLUMNS = {
    "test logloss": ("test_logloss", ".4f", 1.0),
    "test AUC": ("test_auc", ".4f", 1.0),
    "request AUC": ("test_request_auc", ".4f", 1.0),
    "NDCG@10": ("test_ndcg", ".4f", 1.0),
    "MRR": ("test_mrr", ".4f", 1.0),
    "parameters (M)": ("params", ".2f", 1e-6),
    "MACs (M)": ("macs", ".2f", 1e-6),
    "FLOPs as in the paper (M)": ("macs", ".2f", 1e-6 * _FLOPS_PER_MAC),
    "search minutes": ("search_minutes", ".1f", 1.0),
}
_OUTCOMES = {
    "won": "{later} is better than {first}.",
    "tied": "{later} and {first} do not differ significantly.",
    "lost": "{later} is worse than {first}.",
    "undecided": "These rows cannot tell whether {later} is better than {first}.",
}
_RANKING_OUTCOMES = {
    "won": "{later} is better.",
    "tied": "they do not differ significantly.",
    "lost": "{later} is worse.",
    "mixed": "{later} is better by one metric and worse by the other.",
    "undecided": "these requests cannot tell.",
}


def fidelities_table(findings: Findings) -> Table:
    """Return a row for each fidelity, with its cost and how well it ranks the architectures."""
    cutoffs = sorted({min(k, findings.architectures) for k in _NDCG_CUTOFFS})
    named = [(fidelity.strategy, fidelity) for fidelity in findings.fidelities]
    rows = []
    for name, fidelity in (*named, ("between seeds", findings.ceiling)):
        overall = f"{fidelity.tau:.2f} ({fidelity.low:.2f} to {fidelity.high:.2f})"
        taus = fidelity.windows
        local = " / ".join(f"{tau:.2f}" for tau in (taus[0], taus[len(taus) // 2], taus[-1]))
        top = " / ".join(f"{fidelity.ndcg[k - 1]:.2f}" for k in cutoffs)
        rows.append((name, f"{fidelity.rows:,}", f"{fidelity.seconds:.2f}", overall, local, top))
    headings = (
        "fidelity",
        "training rows",
        "seconds per trial",
        "Kendall's tau-b (95% CI)",
        f"tau-b of the best / middle / worst {findings.window}",
        f"NDCG@{' / '.join(map(str, cutoffs))}",
    )
    return Table(headings, rows)


def fidelity_advice(findings: Findings) -> str:
    """Name the cheapest fidelity that ranks architectures well enough, with the overrides that select it."""
    best = findings.trusted
    ceiling = findings.ceiling
    if best is None:
        return (
            "No fidelity can be trusted: even on all the rows, different seeds do not clearly agree on a "
            f"ranking of these {findings.architectures} architectures."
        )
    if best == ceiling:
        return (
            f"Cheapest fidelity to trust: fidelity=full. Nothing cheaper reaches {TRUSTED_SHARE:.0%} of the "
            f"tau-b between seeds, {ceiling.tau:.2f}, with a 95% CI above 0."
        )
    hashing = "" if best.strategy == "subsample" else f" fidelity.hash_size={best.hash_size or 'null'}"
    keys = f"fidelity.rows={best.rows}{hashing}"
    if best.strategy == "halving":
        keys = f"fidelity.rows=null fidelity.rungs=[{min(best.rows / ceiling.rows, _MAX_RUNG):.2g}]"
    return (
        f"Cheapest fidelity to trust: fidelity={best.strategy} {keys}. "
        f"Its rank correlation (tau-b) is {best.tau:.2f} against {ceiling.tau:.2f} between seeds, "
        f"in {best.seconds / ceiling.seconds:.0%} of the time."
    )


def comparison_tables(searches: Sequence[SearchRow], models: Sequence[ModelRow]) -> dict[str, list[Table]]:
    """Return up to two tables for each data set: one of its searches, and one of its models and baselines."""
    tables: dict[str, list[Table]] = {}
    ranked = sorted(models, key=lambda row: (row.data, row.test_logloss.mean))
    for kind, rows, columns in (("searches", searches, _SEARCH_COLUMNS), ("models", ranked, _MODEL_COLUMNS)):
        for data in dict.fromkeys(row.data for row in rows):
            on_data = [row for row in rows if row.data == data]
            forms = {
                heading: form
                for heading, form in columns.items()
                if heading not in RANKING_HEADINGS or any(getattr(row, form[0]) for row in on_data)
            }
            cells = [
                (row_title(row), str(len(row.seeds)), *(_spread(row, *form) for form in forms.values()))
                for row in on_data
            ]
            tables.setdefault(data, []).append(Table((f"{kind} on {data}", "seeds", *forms), cells))
    return tables


def row_title(row: SearchRow | ModelRow) -> str:
    """Return the row's name, followed by its runs' folders if the table lists them."""
    title = row.name
    if row.runs:
        folders = f" ({row.runs})"
        title = title.removesuffix(folders) + folders
    return f"baseline {title}" if isinstance(row, BaselineRow) else title


def head_to_head_table(comparison: HeadToHead) -> Table:
    """Return a row of scores for each model that was compared on the same new rows."""
    headings = list(named_metrics(comparison.models[0].metrics))
    rows = []
    for entry in comparison.models:
        scores = named_metrics(entry.metrics)
        rows.append((entry.model, *(f"{scores[heading]:.5f}" for heading in headings)))
    return Table(("model", *headings), rows)


def head_to_head_setting(comparison: HeadToHead) -> str:
    """Say on which rows the models were compared, and how those were weighted and grouped."""
    weighted = f", weighted by {comparison.weight!r}" if comparison.weight else ""
    sentences = [
        f"Scored on {comparison.rows:,} rows of {comparison.input}{weighted}.",
        f"The positive rate of {comparison.label!r} is {comparison.click_rate:.2%}.",
    ]
    if comparison.models[0].metrics.gauc is not None:
        sentences.append(f"GAUC is the mean AUC within each {comparison.group!r}.")
    if comparison.user:
        sentences.append(f"The confidence intervals identify users by {comparison.user!r}.")
    return " ".join(sentences)


def head_to_head_verdicts(comparison: HeadToHead) -> list[tuple[str, str]]:
    """Return, for each model after the first, its verdict against the first and the figures behind it."""
    first = comparison.models[0]
    verdicts = []
    for later in comparison.models:
        paired = later.against_first
        if not paired:
            continue
        scores = (
            f"The logloss of {later.model} is {later.metrics.logloss:.5f} against "
            f"{first.metrics.logloss:.5f}: {relative_change(paired.difference, first.metrics.logloss)}."
        )
        interval = (
            f"The 95% confidence interval of the difference is {interval_text(paired.difference)}, "
            f"with {paired.resampled} as independent samples."
        )
        verdict = _OUTCOMES[paired.result].format(later=later.model, first=first.model)
        details = [scores, paired.doubt or interval]
        ranking = later.ranking
        if ranking:
            outcome = _RANKING_OUTCOMES[ranking.result].format(later=later.model)
            verdict = f"{verdict.removesuffix('.')} in logloss. In ranking, {outcome}"
            details.append(ranking.request_auc.doubt or f"It differs in {ranking_text(ranking)}.")
            details += ranking_remarks(ranking, later.disagreement)
        verdicts.append((verdict, " ".join(details)))
    return verdicts


def transfer_table(rows: Sequence[TransferRow]) -> Table:
    """Return the test logloss and AUC of each search's best architecture (rows) on each data set."""
    targets = list(dict.fromkeys(row.trained_on for row in rows))
    searches = {row.run: row.searched_on for row in rows}
    cells = {(row.run, row.trained_on): f"{row.test_logloss:.4f} / {row.test_auc:.4f}" for row in rows}
    lines = [
        (f"{source} ({run})", *(cells.get((run, target), "failed") for target in targets))
        for run, source in searches.items()
    ]
    return Table(("searched on", *(f"trained on {target}" for target in targets)), lines)


def _spread(row: Row, field: str, number_format: str, scale: float) -> str:
    """Return a field of the row, times `scale`, as `mean ± standard deviation`. One seed gives the mean."""
    spread = getattr(row, field)
    if spread is None:
        return ""
    mean = format(scale * spread.mean, number_format)
    return mean if spread.sd is None else f"{mean} ± {scale * spread.sd:{number_format}}"
