"""The studies' findings as tables and sentences, for the terminal and the page alike."""

import itertools
from collections.abc import Sequence

from autoctr_cli.report.page import Table
from autoctr_cli.studies.comparison import Row, SearchRow
from autoctr_cli.studies.consistency import TRUSTED_SHARE, Findings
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


def comparison_tables(rows: Sequence[Row]) -> dict[str, list[Table]]:
    """For each data set, a table of its searches and one of its models, if it has such."""
    tables: dict[str, list[Table]] = {}
    for (data, cls), group in itertools.groupby(rows, lambda row: (row.data, type(row))):
        kind, columns = ("searches", _SEARCH_COLUMNS) if cls is SearchRow else ("models", _MODEL_COLUMNS)
        cells = [(r.name, str(len(r.seeds)), *(_spread(r, *c) for c in columns.values())) for r in group]
        tables.setdefault(data, []).append(Table((f"{kind} on {data}", "seeds", *columns), cells))
    return tables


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
