"""`autoctr search`: look for the best recipe and architecture, or continue doing so."""

import contextlib
import logging
from dataclasses import dataclass, replace
from pathlib import Path

from autoctr_cli.blocks.catalogue import buildable_types
from autoctr_cli.config.commands import SearchSettings
from autoctr_cli.core.checked import parse, plain
from autoctr_cli.core.errors import RunError, UserError
from autoctr_cli.core.progress import Watcher, unwatched
from autoctr_cli.data.schema.leaks import leak_warnings
from autoctr_cli.data.store.arrays import Store
from autoctr_cli.report.diagram import Node, graph
from autoctr_cli.report.front import FrontRow, write_front
from autoctr_cli.runs.journal import Record
from autoctr_cli.search.adaptation import StoredSpace
from autoctr_cli.search.leaderboard import ScoredCandidate, finalists
from autoctr_cli.search.loop import run_search
from autoctr_cli.search.planner import Brief, Planner
from autoctr_cli.search.starts import affordable_rows, ample_seconds
from autoctr_cli.searchers.base import read_searcher
from autoctr_cli.space.named import product_network
from autoctr_cli.training.data import Fidelity, Workbench
from autoctr_cli.workflows.resume import resumable_run, resumed_manifest, run_folder

log = logging.getLogger(__name__)

_SHOWN = 12  # columns of a group


class NothingFinished(RunError):
    """The time ran out during the first trials."""


@dataclass(frozen=True)
class SearchResult:
    folder: Path
    records: list[Record]
    finalists: list[ScoredCandidate]
    front: list[FrontRow]
    drawing: list[Node]  # of the best network
    best_possible: float | None  # validation logloss, known for generated data


def search(settings: SearchSettings, watch: Watcher = unwatched, store: Store | None = None) -> SearchResult:
    """`store` is the data of `settings`, if the caller has prepared it already."""
    folder = run_folder(settings, "search")
    searcher, options = read_searcher(settings.searcher)
    hardware = settings.hardware()
    bench = Workbench(store or settings.store(), buildable_types(settings.blocks.types), hardware)
    if settings.resume:
        manifest = resumed_manifest(folder, "search", bench.store)
        fidelity = parse(Fidelity, manifest["fidelity"], str(folder))
        anchors = parse(StoredSpace, manifest.get("space", {}), str(folder))
    else:
        fidelity = _fidelity(settings, bench)
        anchors = StoredSpace.find(settings.blocks, settings.base, settings.dataset, bench)
    bench, outline = replace(bench, fidelity=fidelity), anchors.outline(settings.blocks)
    executor = settings.new_executor()
    recipes = settings.recipes().fitted_to(bench.store.encoder)
    brief = Brief(
        bench, outline, recipes, settings.limits, settings.budget, settings.worker_count(), settings.seed
    )
    planner = Planner(brief, lambda space: searcher(space, options))
    facts = {"fidelity": plain(fidelity), "space": plain(anchors)}
    with resumable_run(folder, "search", settings, bench.store, facts), contextlib.closing(executor):
        log.info("Searching on %s training rows, in %s", f"{bench.train_rows:,}", folder)
        for group, names in outline.groups:
            log.info("Group %s: %s%s", group, ", ".join(names[:_SHOWN]), ", ..." * (len(names) > _SHOWN))
        for warning in () if settings.resume else leak_warnings(bench.store).values():
            log.warning(warning)
        if bench.fidelity.warm:
            log.info("The first trial waits for the pretrained embeddings, unless they are in the cache.")
        records = run_search(folder, planner, bench.evaluate, executor, watch)
        if not (leaders := finalists(records)):
            if records:
                raise RunError(f"Every trial failed. The last: {records[-1].outcome.error}")
            if planner.exhausted:
                raise UserError(
                    "No architecture with blocks.min_blocks blocks meets the limits and the time."
                )
            raise NothingFinished("No trial finished in time. Raise budget.minutes, or lower fidelity.rows.")
        executor.close()  # latency is measured with the workers gone
        front = write_front(folder, records, bench)
    columns, best_logloss = bench.features(leaders[0].recipe).columns, bench.store.summary.best_logloss or {}
    nodes = graph(leaders[0].architecture, columns, bench.types)
    return SearchResult(folder, records, leaders, front, nodes, best_logloss.get("valid"))


def _fidelity(settings: SearchSettings, bench: Workbench) -> Fidelity:
    """The starting network takes half of a trial's time. Halving stretches that only as far as it needs."""
    asked, recipes, workers = settings.fidelity, settings.recipes(), settings.worker_count()
    portfolio = recipes.portfolio(bench.train_rows)
    recipe = portfolio[0]
    start = replace(bench, types=buildable_types({})), product_network(128)
    need = ample_seconds(*start, portfolio, None if asked.rows == "auto" else asked.rows or bench.train_rows)
    most = asked.stretch if asked.rungs and recipes.free else 1.0
    stretch = min(max(need / settings.budget.trial_seconds(workers), 1.0), most)
    seconds = settings.budget.trial_seconds(workers, stretch) / 2
    rows = affordable_rows(*start, recipe, seconds) if asked.rows == "auto" else asked.rows
    warm = recipe if asked.warm else None
    return Fidelity(rows, asked.hash_size, settings.seed, warm, asked.rungs, asked.keep, stretch)
