"""The studies' findings as tables and sentences, for the terminal and the page alike."""

from collections.abc import Sequence

from autoctr_cli.report.page import Table
from autoctr_cli.studies.comparison import BaselineRow, ModelRow, Row, SearchRow
from autoctr_cli.studies.consistency import TRUSTED_SHARE, Findings
from autoctr_cli.studies.head_to_head import HeadToHead
from autoctr_cli.studies.transfer import TransferRow

_FLOPS_PER_MAC = 4  # as the paper's Table 2 counts them
# Under each heading: a row's field, its format and its scale.
_SEARCH_COLUMNS = {
    "architectures": ("trials", ".0f", 1.0),
    "best valid logloss": ("best_valid_logloss", ".5f", 1.0),
    "minutes": ("search_minutes", ".1f", 1.0),
}
_MODEL_COLUMNS = {
    "test logloss": ("test_logloss", ".4f", 1.0),
    "test AUC": ("test_auc", ".4f", 1.0),
    "params, M": ("params", ".2f", 1e-6),
    "MACs, M": ("macs", ".2f", 1e-6),
    "paper's FLOPs, M": ("macs", ".2f", 1e-6 * _FLOPS_PER_MAC),
    "search minutes": ("search_minutes", ".1f", 1.0),
}
_OUTCOMES = {
    "won": "{later} is better than {first}.",
    "tied": "{later} and {first} do not differ by more than chance.",
    "lost": "{later} is worse than {first}.",
    "undecided": "These rows cannot tell whether {later} is better than {first}.",
}


def fidelities_table(found: Findings) -> Table:
    ks = sorted({min(k, found.architectures) for k in (3, 10)})
    rows = []
    for name, each in (*((e.strategy, e) for e in found.fidelities), ("between seeds", found.ceiling)):
        overall = f"{each.tau:.2f} ({each.low:.2f} to {each.high:.2f})"
        local = " / ".join(f"{each.windows[at]:.2f}" for at in (0, len(each.windows) // 2, -1))
        top = " / ".join(f"{each.ndcg[k - 1]:.2f}" for k in ks)
        rows.append((name, f"{each.rows:,}", f"{each.seconds:.2f}", overall, local, top))
    windows, ndcg = f"best / middle / worst {found.window}", f"NDCG@{' / '.join(map(str, ks))}"
    return Table(("fidelity", "rows", "s a trial", "tau-b (95% interval)", windows, ndcg), rows)


def advice(found: Findings) -> str:
    best, ceiling = found.trusted, found.ceiling
    if best is None:
        return (
            "No fidelity can be trusted: on all the rows, the seeds do not clearly agree on a ranking "
            f"of these {found.architectures} architectures."
        )
    if best == ceiling:
        return (
            f"Cheapest fidelity to trust: fidelity=full. Nothing cheaper reaches {TRUSTED_SHARE:.0%} of the "
            f"tau-b between seeds, {ceiling.tau:.2f}, with an interval above 0."
        )
    hashing = "" if best.strategy == "subsample" else f" fidelity.hash_size={best.hash_size or 'null'}"
    keys = f"fidelity.rows={best.rows}{hashing}"
    if best.strategy == "halving":
        keys = f"fidelity.rows=null fidelity.rungs=[{min(best.rows / ceiling.rows, 0.99):.2g}]"
    return (
        f"Cheapest fidelity to trust: fidelity={best.strategy} {keys}. "
        f"Its tau-b is {best.tau:.2f} beside {ceiling.tau:.2f} between seeds, "
        f"in {best.seconds / ceiling.seconds:.0%} of the time."
    )


def comparison_tables(searches: Sequence[SearchRow], models: Sequence[ModelRow]) -> dict[str, list[Table]]:
    """For each data set, a table of its searches and one of its models and baselines, if it has such."""
    tables: dict[str, list[Table]] = {}
    ranked = sorted(models, key=lambda row: (row.data, row.test_logloss.mean))
    for kind, rows, columns in (("searches", searches, _SEARCH_COLUMNS), ("models", ranked, _MODEL_COLUMNS)):
        for data in dict.fromkeys(row.data for row in rows):
            cells = [
                (row_title(row), str(len(row.seeds)), *(_spread(row, *each) for each in columns.values()))
                for row in rows
                if row.data == data
            ]
            tables.setdefault(data, []).append(Table((f"{kind} on {data}", "seeds", *columns), cells))
    return tables


def row_title(row: SearchRow | ModelRow) -> str:
    """Return the row's name, followed by its runs' folders if the table lists them."""
    folders = f" ({row.runs})" * bool(row.runs)
    return "baseline " * isinstance(row, BaselineRow) + row.name.removesuffix(folders) + folders


def head_to_head_table(found: HeadToHead) -> Table:
    scores = {
        "logloss": "logloss",
        "AUC": "auc",
        "GAUC": "gauc",
        "NE": "normalised_entropy",
        "calibration": "calibration",
    }
    scores = {head: key for head, key in scores.items() if getattr(found.models[0].metrics, key) is not None}
    rows = [(e.model, *(f"{getattr(e.metrics, key):.5f}" for key in scores.values())) for e in found.models]
    return Table(("model", *scores), rows)


def head_to_head_rows(found: HeadToHead) -> str:
    weighted = f", weighted by {found.weight!r}" * bool(found.weight)
    grouped = f" GAUC is within {found.group!r}." * (found.models[0].metrics.gauc is not None)
    rate = f"The rate of {found.label!r} is {found.click_rate:.2%}."
    users = f" The intervals take each value of {found.user!r} for a user." * bool(found.user)
    return f"On {found.rows:,} rows of {found.input}{weighted}. {rate}{grouped}{users}"


def head_to_head_verdicts(found: HeadToHead) -> list[tuple[str, str]]:
    """For each later model, how it did against the first, and the figures behind that."""
    first, verdicts = found.models[0], []
    for later in found.models:
        if paired := later.against_first:
            gap, theirs = paired.difference, first.metrics.logloss
            detail = (
                f"The logloss of {later.model} is {later.metrics.logloss:.5f} against {theirs:.5f}: "
                f"{abs(gap.mean) / theirs:.2%} {'lower' if gap.mean < 0 else 'higher'}. "
            )
            ends = f"{gap.low:+.5f} to {gap.high:+.5f}"
            interval = f"The 95% interval of the difference, over {paired.resampled}, is {ends}."
            verdict = _OUTCOMES[paired.result].format(later=later.model, first=first.model)
            verdicts.append((verdict, detail + (paired.doubt or interval)))
    return verdicts


def transfer_table(rows: Sequence[TransferRow]) -> Table:
    """Test logloss / AUC."""
    targets, sources = [*dict.fromkeys(r.trained_on for r in rows)], {r.run: r.searched_on for r in rows}
    cells = {(r.run, r.trained_on): f"{r.test_logloss:.4f} / {r.test_auc:.4f}" for r in rows}
    lines = [(f"{on} ({s})", *(cells.get((s, t), "failed") for t in targets)) for s, on in sources.items()]
    return Table(("searched on", *(f"on {target}" for target in targets)), lines)


def _spread(row: Row, field: str, spec: str, scale: float) -> str:
    if (value := getattr(row, field)) is None:
        return ""
    return f"{scale * value.mean:{spec}}" + ("" if value.sd is None else f" ± {scale * value.sd:{spec}}")
