"""The results of the commands that study searches."""

import shlex
from pathlib import Path

from rich.console import Console

from autoctr_cli.cli.display import show, table
from autoctr_cli.cli.terminal import say
from autoctr_cli.studies.comparison import Spread
from autoctr_cli.studies.consistency import TRUSTED_SHARE, Agreement, Findings
from autoctr_cli.workflows.compare import Compared
from autoctr_cli.workflows.draw import Drawn
from autoctr_cli.workflows.importance import Weighed
from autoctr_cli.workflows.rank_consistency import Studied
from autoctr_cli.workflows.transfer import Transferred

_FLOPS_PER_MAC = 4  # as the paper's Table 2 counts them
_FEW_TRIALS = 100


@show.register
def _(result: Studied, out: Console) -> None:
    found = result.findings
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
    table(out, ("fidelity", "rows", "s a trial", "tau-b (95% interval)", windows, ndcg), rows)
    if found.architectures < result.planned:
        say(
            out,
            f"Only {found.architectures} of {result.planned} architectures have all their runs. "
            f"For the rest: autoctr rank-consistency resume={shlex.quote(str(result.folder))}",
        )
    say(out, _advice(found), "bold")
    say(out, f"Tables and plots: {result.folder}")


def _advice(found: Findings) -> str:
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


@show.register
def _(result: Compared, out: Console) -> None:
    for data in dict.fromkeys(row.data for row in (*result.searches, *result.models)):
        searches = [
            (
                row.name,
                str(len(row.seeds)),
                _spread(row.trials, ".0f"),
                _spread(row.best_valid_logloss, ".5f"),
                _spread(row.search_minutes, ".1f"),
            )
            for row in result.searches
            if row.data == data
        ]
        if searches:
            table(
                out,
                (f"searches on {data}", "seeds", "architectures", "best valid logloss", "minutes"),
                searches,
            )
        models = [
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
            for row in result.models
            if row.data == data
        ]
        if models:
            sizes = ("params, M", "MACs, M", "paper's FLOPs, M")
            table(
                out,
                (f"models on {data}", "seeds", "test logloss", "test AUC", *sizes, "search minutes"),
                models,
            )
    say(out, f"Means ± standard deviations over seeds. Tables and plots: {result.folder}")


@show.register
def _(result: Transferred, out: Console) -> None:
    def cell(source: Path, target: str) -> str:
        scores = result.scores.get((source, target))
        return f"{scores.test_logloss:.4f} / {scores.test_auc:.4f}" if scores else "failed"

    rows = (
        (f"{data} ({source})", *(cell(source, target) for target in result.targets))
        for source, data in result.sources.items()
    )
    table(out, ("searched on", *(f"on {target}" for target in result.targets)), rows)
    say(out, f"Test logloss / AUC. Table: {result.folder / 'transfer.csv'}")


@show.register
def _(result: Drawn, out: Console) -> None:
    for name, text in result.texts.items():
        say(out, f"{text}\n{result.folder / name}.svg and .dot\n")


@show.register
def _(result: Weighed, out: Console) -> None:
    rows = (
        (f"{each.position}_{each.type}", f"{each.share:.1%}", str(each.trials), f"{each.logloss_gap:+.5f}")
        for each in result.top
    )
    table(
        out,
        ("position and type", "share of the gain", "trials with it", "their logloss beside the rest"),
        rows,
    )
    caveat = ", which are too few to rely on" if result.trials < _FEW_TRIALS else ""
    say(out, f"From {result.trials:,} architectures{caveat}. Table and plot: {result.folder}")


def _spread(value: Spread | None, spec: str, scale: float = 1.0) -> str:
    if value is None:
        return ""
    return f"{scale * value.mean:{spec}}" + ("" if value.sd is None else f" ± {scale * value.sd:{spec}}")
