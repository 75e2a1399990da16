"""The page of a search, whose sections a model's page shows too."""

import math
import shlex

from autoctr_cli.config.commands import SearchSettings
from autoctr_cli.core.checked import parse
from autoctr_cli.nn.training.data import Fidelity
from autoctr_cli.report.diagram import search_graph
from autoctr_cli.report.diagram_svg import as_svg
from autoctr_cli.report.joint_tables import blend_summary, moves_table, screen_sentences
from autoctr_cli.report.page import Folded, Headline, Image, Page, Part, Sections, Table
from autoctr_cli.report.pages.run import Run
from autoctr_cli.report.run_charts import pareto_chart, trials_chart
from autoctr_cli.report.run_tables import leaders_table, recipe_text, score_text, trial_counts
from autoctr_cli.report.tables import read_table
from autoctr_cli.runs.directory import UNFINISHED
from autoctr_cli.search.joint.loop import read_screens
from autoctr_cli.search.joint.payoffs import NOTHING_LEFT, nothing_left
from autoctr_cli.search.joint_journal import read_joint_records
from autoctr_cli.search.journal import architecture_trials, read_records, trial_name
from autoctr_cli.search.stored import StoredSearch

_LEADERS = 10


def search_page(run: Run, *caveats: str) -> Page:
    search, name, notes = read_search(run), shlex.quote(str(run.folder)), list(caveats)
    if (run.folder / UNFINISHED).exists():
        notes.append(f"The search is unfinished. Continue it with `autoctr search resume={name}`.")
    if not search.leaderboard.scored:
        verdict = "The search has no finished trial, so no result yet."
        return run.data_page("Search", Headline(verdict, trial_counts(search.records)), notes, {})
    best, tried = search.best, len(architecture_trials(search.records))
    headline = Headline(
        f"The best network {'so far ' * bool(notes)}has a validation logloss of {score_text(best.loss)}.",
        "A search's best score is lucky by selection. Test scores, calibration, column importance and a "
        f"verdict against the baselines come with the model: `autoctr final-fit run={name}`.",
        figures={
            "Architectures tried": f"{tried:,}",
            "Minutes": f"{search.records[-1].elapsed / 60:.1f}",
            "Seeds behind the score": str(len(best.losses)),
            "MACs per example": f"{best.macs:,}",
        },
    )
    drawing = Image(as_svg(search_graph(search)), best.first.architecture.describe())
    network: list[Part] = [drawing, f"Recipe: {recipe_text(best.first.recipe)}"]
    return run.data_page("Search", headline, notes, {"Architecture": network} | search_sections(run, search))


def read_search(run: Run, until: float = math.inf) -> StoredSearch:
    """With the trials of its first `until` seconds, of which there may be none."""
    records = [record for record in read_records(run.folder) if record.elapsed <= until]
    return StoredSearch(run.folder, run.manifest, parse(SearchSettings, run.config, str(run.folder)), records)


def search_sections(run: Run, search: StoredSearch) -> Sections:
    records, leaderboard = search.records, search.leaderboard
    fidelity = parse(Fidelity, run.manifest.get("fidelity"), f"The manifest of {run.folder}")
    rows = run.data.splits["train"].rows
    kind, minutes = search.settings.searcher["kind"], records[-1].elapsed / 60
    used = f"{fidelity.rows:,} of the" if fidelity.rows and fidelity.rows < rows else "all"
    hashed = f", hashed to {fidelity.hash_size:,} values a column" if fidelity.hash_size else ""
    latencies = {row.get("trial"): row.get("latency_ms", "") for row in read_table(run.folder / "pareto.csv")}
    named = ((trial_name(each.first), each) for each in leaderboard.pareto_front())
    front = [(n, f"{c.loss:.5f}", str(len(c.losses)), f"{c.macs:,}", latencies.get(n, "-")) for n, c in named]
    return _joint_sections(run, search) | {
        "Search progress": [
            f"Searcher {kind} ran for {minutes:.1f} minutes, on {used} {rows:,} training rows{hashed}. "
            f"{trial_counts(records)} The worst may lie above the chart.",
            Image(trials_chart(records), "Each trial's validation logloss, and the best so far"),
        ],
        "Pareto front": [
            "No other trial is both cheaper and better than these. "
            "To train one, add trial=NAME to `autoctr final-fit`.",
            Image(pareto_chart(leaderboard), "Validation logloss against MACs"),
            Table(("trial", "valid logloss", "seeds", "MACs", "ms for one row"), front),
            *([] if latencies else ["This run did not store the latencies."]),
        ],
        "Leaderboard": [
            "By mean validation logloss. The first is the best that held up on a fresh seed, if any did. "
            "An architecture appears once for each of its two best recipes.",
            leaders_table(leaderboard.finalists()[:_LEADERS]),
        ],
    }


def _joint_sections(run: Run, search: StoredSearch) -> Sections:
    """Up to the first network that `search` lacks, which may have been resumed after its model was made."""
    later = min((each.elapsed for each in read_records(run.folder)[len(search.records) :]), default=math.inf)
    records = [each for each in read_joint_records(run.folder) if each.elapsed < later]
    if not (records and records[-1].blend):
        return {}
    found = screen_sentences([each for each in read_screens(run.folder) if each.after <= len(records)])
    parts: list[Part] = [
        f"{blend_summary(records, run.manifest['folded'])} These rows chose the blend, "
        "so the gains flatter it. A trial's gain is what it took off the blend of its time.",
        moves_table(records),
        *([Folded("Screened keys, each with the logloss that it promised", [*found])] if found else []),
        *[NOTHING_LEFT] * nothing_left(records),
    ]
    return {"What the search found": parts}
