"""The page of a search, whose sections a model's page shows too."""

import math
import shlex

from autoctr_cli.config.commands import SearchSettings
from autoctr_cli.core.checked import parse
from autoctr_cli.nn.training.data import Fidelity
from autoctr_cli.report.diagram import search_graph
from autoctr_cli.report.diagram_svg import as_svg
from autoctr_cli.report.feature_tables import FEATURES_TITLE, findings_parts
from autoctr_cli.report.joint_tables import ensemble_summary, moves_table
from autoctr_cli.report.page import Headline, Image, Page, Part, Sections, Table
from autoctr_cli.report.pages.run import Run
from autoctr_cli.report.run_charts import pareto_chart, trials_chart
from autoctr_cli.report.run_tables import (
    ACROSS_LEGEND,
    ARCHITECTURE_LEGEND,
    leaders_table,
    recipe_text,
    trial_counts,
)
from autoctr_cli.report.tables import read_table
from autoctr_cli.report.wording import score_text
from autoctr_cli.runs.directory import UNFINISHED_FILE
from autoctr_cli.search.findings import search_findings
from autoctr_cli.search.gains import CONVERGED, has_converged
from autoctr_cli.search.journal import architecture_trials, read_records, read_selections, searched_networks
from autoctr_cli.search.stored import StoredSearch
from autoctr_cli.search.trial import Record

_SHOWN_LEADERS = 10


def search_page(run: Run, *caveats: str) -> Page:
    """Return the page of a search, finished or not. It shows no test score."""
    search = read_search(run)
    folder = shlex.quote(str(run.folder))
    notes = list(caveats)
    if (run.folder / UNFINISHED_FILE).exists():
        notes.append(f"The search is unfinished. Continue it with `autoctr search resume={folder}`.")
    if not search.leaderboard.scored:
        verdict = "The search has no finished trial, so no result yet."
        return run.data_page("Search", Headline(verdict, trial_counts(search.records)), notes, {})
    best = search.best
    subject = "The best network so far" if notes else "The best network"
    headline = Headline(
        f"{subject} has a validation logloss of {score_text(best.loss)}.",
        "That score is optimistic, because it is the best of many trials. Test scores, calibration, column "
        "importance and a verdict against the baselines come with the model: "
        f"`autoctr final-fit run={folder}`.",
        figures={
            "Architectures tried": f"{len(architecture_trials(search.records)):,}",
            "Minutes": f"{search.records[-1].elapsed / 60:.1f}",
            "Seeds averaged": str(len(best.losses)),
            "Multiply-adds (MACs) per row": f"{best.macs:,}",
        },
    )
    drawing = Image(as_svg(search_graph(search)), best.first.architecture.describe())
    network: list[Part] = [drawing, f"Hyperparameters: {recipe_text(best.first.recipe)}"]
    return run.data_page("Search", headline, notes, {"Architecture": network} | search_sections(run, search))


def read_search(run: Run, until: float = math.inf) -> StoredSearch:
    """Read a search with the trials that ended in its first `until` seconds. There may be none."""
    records = [record for record in searched_networks(read_records(run.folder)) if record.elapsed <= until]
    return StoredSearch(run.folder, run.manifest, parse(SearchSettings, run.config, str(run.folder)), records)


def search_sections(run: Run, search: StoredSearch) -> Sections:
    """Return the sections on a search that has at least one finished trial."""
    found = _findings_section(run, search) | _ensemble_sections(run, search)
    return found | {
        "Search progress": _progress(run, search),
        "Pareto front": _pareto_front(run, search),
        "Leaderboard": [
            "The best networks by validation logloss, averaged over seeds. The first is the best one that "
            "was confirmed with a new seed, if any was. An architecture appears at most twice, with its two "
            "best sets of hyperparameters.",
            leaders_table(search.leaderboard.finalists()[:_SHOWN_LEADERS]),
            ARCHITECTURE_LEGEND,
            *([ACROSS_LEGEND] if search.settings.dataset.request else []),
        ],
    }


def _progress(run: Run, search: StoredSearch) -> list[Part]:
    """Return how long the search ran and on how many rows, and the chart of its trials."""
    fidelity = parse(Fidelity, run.manifest.get("fidelity"), f"The manifest of {run.folder}")
    train_rows = run.data.splits["train"].rows
    used = f"{fidelity.rows:,} of the" if fidelity.rows and fidelity.rows < train_rows else "all"
    hashed = f", hashed to {fidelity.hash_size:,} values per column" if fidelity.hash_size else ""
    minutes = search.records[-1].elapsed / 60
    return [
        f"The search (searcher={search.settings.searcher['kind']}) ran for {minutes:.1f} minutes, on {used} "
        f"{train_rows:,} training rows{hashed}. {trial_counts(search.records)} "
        "The worst trials may lie above the top of the chart.",
        Image(trials_chart(search.records), "Each trial's validation logloss, and the best so far"),
    ]


def _pareto_front(run: Run, search: StoredSearch) -> list[Part]:
    """Return the chart and the table of the networks that no other beats in both cost and logloss."""
    latencies = {row.get("trial"): row.get("latency_ms", "") for row in read_table(run.folder / "pareto.csv")}
    rows = []
    for network in search.leaderboard.pareto_front():
        name = network.first.short_name
        figures = (f"{network.loss:.5f}", str(len(network.losses)), f"{network.macs:,}")
        rows.append((name, *figures, latencies.get(name, "-")))
    parts: list[Part] = [
        "No other network is both cheaper and better than these. "
        "To train one, add trial=NAME to `autoctr final-fit`.",
        Image(pareto_chart(search.leaderboard), "Validation logloss against MACs"),
        Table(("trial", "valid logloss", "seeds", "MACs", "ms for one row"), rows),
    ]
    if not latencies:
        parts.append("This run did not store the latencies.")
    return parts


def _findings_section(run: Run, search: StoredSearch) -> Sections:
    """Return the section on the features that the search found, if it looked for any."""
    records = _all_records(run, search)
    rounds = [selection for selection in read_selections(run.folder) if selection.after <= len(records)]
    parts = findings_parts(search_findings(records, rounds))
    return {FEATURES_TITLE: parts} if parts else {}


def _ensemble_sections(run: Run, search: StoredSearch) -> Sections:
    """Return the section on what each kind of trial added, if the search built an ensemble."""
    records = _all_records(run, search)
    if not (records and records[-1].blend):
        return {}
    parts: list[Part] = [
        f"{ensemble_summary(records, run.manifest['folded'])} The ensemble was chosen on the same rows, so "
        "these gains are optimistic. A trial's logloss reduction is how much it improved the ensemble when "
        "it finished.",
        moves_table(records),
    ]
    if has_converged(records):
        parts.append(CONVERGED)
    return {"What the search found": parts}


def _all_records(run: Run, search: StoredSearch) -> list[Record]:
    """Return the records of every kind of trial, up to the first network trial that `search` lacks.

    There is such a trial if the search was resumed after its model was made.
    """
    all_records = read_records(run.folder)
    later_records = searched_networks(all_records)[len(search.records) :]
    cutoff = min((record.elapsed for record in later_records), default=math.inf)
    return [record for record in all_records if record.elapsed < cutoff]
