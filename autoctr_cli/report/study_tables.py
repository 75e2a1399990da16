"""The studies' findings as tables and sentences, for the terminal and the page alike."""

from collections.abc import Sequence

from autoctr_cli.report.page import Table
from autoctr_cli.studies.comparison import ModelRow, SearchRow, Spread
from autoctr_cli.studies.consistency import TRUSTED_SHARE, Agreement, Findings
from autoctr_cli.studies.transfer import TransferRow

_FLOPS_PER_MAC = 4  # as the paper's Table 2 counts them


def fidelities_table(found: Findings) -> Table:
    ks = sorted({min(k, found.architectures) for k in (3, 10)})

    def row(name: str, each: Agreement) -> tuple[str, ...]:
        local = (each.windows[0], each.windows[len(each.windows) // 2], each.windows[-1])
        return (
            name,
            f"{each.rows:,}",
            f"{each.seconds:.2f}",
            f"{each.tau:.2f} ({each.low:.2f} to {each.high:.2f})",
            " / ".join(f"{tau:.2f}" for tau in local),
            " / ".join(f"{each.ndcg[k - 1]:.2f}" for k in ks),
        )

    windows, ndcg = f"best / middle / worst {found.window}", f"NDCG@{' / '.join(map(str, ks))}"
    rows = [*(row(each.strategy, each) for each in found.fidelities), row("between seeds", found.ceiling)]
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


def comparison_tables(data: str, searches: Sequence[SearchRow], models: Sequence[ModelRow]) -> list[Table]:
    """Of the rows that are on `data`."""
    searched = [
        (
            row.name,
            str(len(row.seeds)),
            _spread(row.trials, ".0f"),
            _spread(row.best_valid_logloss, ".5f"),
            _spread(row.search_minutes, ".1f"),
        )
        for row in searches
        if row.data == data
    ]
    trained = [
        (
            row.name,
            str(len(row.seeds)),
            _spread(row.test_logloss, ".4f"),
            _spread(row.test_auc, ".4f"),
            _spread(row.params, ".2f", 1e-6),
            _spread(row.macs, ".2f", 1e-6),
            _spread(row.macs, ".2f", 1e-6 * _FLOPS_PER_MAC),
            _spread(row.search_minutes, ".1f"),
        )
        for row in models
        if row.data == data
    ]
    sizes = ("params, M", "MACs, M", "paper's FLOPs, M")
    tables = (
        Table((f"searches on {data}", "seeds", "architectures", "best valid logloss", "minutes"), searched),
        Table((f"models on {data}", "seeds", "test logloss", "test AUC", *sizes, "search minutes"), trained),
    )
    return [table for table in tables if table.rows]


def transfer_table(rows: Sequence[TransferRow]) -> Table:
    """Test logloss / AUC."""
    targets, sources = [*dict.fromkeys(r.trained_on for r in rows)], {r.run: r.searched_on for r in rows}
    cells = {(r.run, r.trained_on): f"{r.test_logloss:.4f} / {r.test_auc:.4f}" for r in rows}
    lines = [
        (f"{data} ({s})", *(cells.get((s, t), "failed") for t in targets)) for s, data in sources.items()
    ]
    return Table(("searched on", *(f"on {target}" for target in targets)), lines)


def _spread(value: Spread | None, spec: str, scale: float = 1.0) -> str:
    if value is None:
        return ""
    return f"{scale * value.mean:{spec}}" + ("" if value.sd is None else f" ± {scale * value.sd:{spec}}")
