"""`autoctr search`: look for the best recipe and architecture, or continue doing so."""

import contextlib
import logging
from dataclasses import dataclass, replace
from pathlib import Path

from autoctr_cli.blocks.catalogue import block_types, buildable_types
from autoctr_cli.data.store import Store
from autoctr_cli.errors import RunError, UserError
from autoctr_cli.progress import Watcher, unwatched
from autoctr_cli.runs.journal import Record
from autoctr_cli.schema import parse, plain
from autoctr_cli.search.leaders import Contender, finalists
from autoctr_cli.search.loop import run_search
from autoctr_cli.search.planner import Brief, Planner
from autoctr_cli.search.starts import affordable_rows
from autoctr_cli.searchers.base import read_searcher
from autoctr_cli.space.named import product_network
from autoctr_cli.training.workbench import Fidelity, Workbench
from autoctr_cli.workflows.resume import resumed_manifest, run_folder, sitting
from autoctr_cli.workflows.settings import SearchSettings

log = logging.getLogger(__name__)


class NothingFinished(RunError):
    """The time ran out during the first trials."""


@dataclass(frozen=True)
class Searched:
    folder: Path
    records: list[Record]
    finalists: list[Contender]
    groups: tuple[str, ...]  # the raw groups of the best network
    best_possible: float | None  # validation logloss, known for generated data


def search(settings: SearchSettings, watch: Watcher = unwatched, store: Store | None = None) -> Searched:
    """`store` is the data of `settings`, if the caller has prepared it already."""
    folder = run_folder(settings, "search")
    searcher, options = read_searcher(settings.searcher)
    types, hardware = block_types(settings.blocks.types), settings.hardware()
    bench = Workbench(store or settings.store(), types, hardware)
    bench = replace(bench, fidelity=_fidelity(settings, bench, folder))
    executor = settings.new_executor()
    recipes = settings.recipes().fitted_to(bench.store.encoder)
    brief = Brief(
        bench,
        settings.blocks.slots,
        recipes,
        settings.limits,
        settings.budget,
        executor.workers,
        settings.seed,
        settings.blocks.min_blocks,
    )
    planner = Planner(brief, lambda space: searcher(space, options))
    facts = {"fidelity": plain(bench.fidelity)}
    with sitting(folder, "search", settings, bench.store, facts), contextlib.closing(executor):
        log.info("Searching on %s training rows, in %s", f"{bench.train_rows:,}", folder)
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
    groups = tuple(bench.features(leaders[0].recipe).groups)
    return Searched(folder, records, leaders, groups, (bench.store.summary.best_logloss or {}).get("valid"))


def _fidelity(settings: SearchSettings, bench: Workbench, folder: Path) -> Fidelity:
    if settings.resume:
        return parse(Fidelity, resumed_manifest(folder, "search", bench.store)["fidelity"], str(folder))
    rows, recipe = settings.fidelity.rows, settings.recipes().portfolio(bench.train_rows)[0]
    if rows == "auto":
        seconds = settings.budget.trial_seconds(settings.worker_count()) / 2
        rows = affordable_rows(
            replace(bench, types=buildable_types({})), product_network(128), recipe, seconds
        )
    return Fidelity(
        rows, settings.fidelity.hash_size, settings.seed, recipe if settings.fidelity.warm else None
    )
