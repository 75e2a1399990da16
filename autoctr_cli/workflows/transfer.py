"""`autoctr transfer`: each search's best architecture on each search's data, as in the paper's Table 3."""

import contextlib
import functools
import logging
import math
from dataclasses import dataclass, replace
from pathlib import Path

from autoctr_cli.blocks.catalogue import buildable_types
from autoctr_cli.config.commands import TransferSettings
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.checked import plain
from autoctr_cli.core.errors import RunError
from autoctr_cli.core.progress import Watcher, unwatched
from autoctr_cli.core.seeds import derive_seed
from autoctr_cli.executors.base import Failure
from autoctr_cli.executors.jobs import Job, run_jobs
from autoctr_cli.report.tables import write_table
from autoctr_cli.runs.directory import choose_folder, describe, find_runs, new_run
from autoctr_cli.search.adaptation import ArchitectureAdapter
from autoctr_cli.search.stored import StoredSearch
from autoctr_cli.space.architecture import Architecture
from autoctr_cli.studies.variants import data_names
from autoctr_cli.training.data import Workbench
from autoctr_cli.training.loop import predict_logits, predict_rows

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scores:
    valid_logloss: float
    test_logloss: float
    test_auc: float
    macs: int
    params: int


@dataclass(frozen=True)
class TransferResult:
    folder: Path
    sources: dict[Path, str]  # each run, and the name of the data that it searched
    targets: list[str]
    scores: dict[tuple[Path, str], Scores]  # a training that failed is missing


def transfer(settings: TransferSettings, watch: Watcher = unwatched) -> TransferResult:
    """On one data set all architectures share a recipe and a seed, so that only they differ."""
    folder = choose_folder(settings.out, "transfer")
    runs = [StoredSearch.read(run) for run in find_runs(settings.runs, "search")]
    owners = {run.fingerprint: run for run in reversed(runs)}
    names = data_names({run.fingerprint: plain(owners[run.fingerprint].settings.dataset) for run in runs})
    types = buildable_types({k: v for run in runs for k, v in run.settings.blocks.types.items()})
    result = TransferResult(
        folder, {run.folder: names[run.fingerprint] for run in runs}, [*names.values()], {}
    )

    def finish(source: Path, target: str, scores: Scores | Failure) -> None:
        if isinstance(scores, Failure):
            log.warning("%s failed on %s: %s", source, target, scores.reason)
        else:
            result.scores[source, target] = scores
            _write(result)

    jobs = []
    for fingerprint, name in names.items():
        owner = owners[fingerprint]
        store = owner.store(settings.cache)
        precision = owner.settings.precision if settings.precision == "auto" else settings.precision
        bench = Workbench(store, types, replace(settings, precision=precision).hardware())
        recipes = owner.settings.recipes().fitted_to(store.encoder)
        recipe = owner.recipe_for(owner.best.recipe, recipes, bench.train_rows)
        adapter = ArchitectureAdapter(owner.settings.dataset, store)
        for run in runs:
            task = functools.partial(
                _score, bench, adapter.move(run.best.architecture), recipe, settings.seed
            )
            jobs.append(Job.of("Training", task, functools.partial(finish, run.folder, name)))
    with new_run(folder), contextlib.closing(settings.new_executor()) as executor:
        describe(folder, "transfer", plain(settings), {"data": {name: key for key, name in names.items()}})
        run_jobs(executor, jobs, lambda: math.inf, watch)
    if not result.scores:
        raise RunError("Every training failed.")
    return result


def _score(bench: Workbench, architecture: Architecture, recipe: Recipe, seed: int) -> Scores:
    trained = bench.train(architecture, recipe, derive_seed(seed, "transfer"))
    data = bench.data(recipe, architecture.drop)
    rows, cost = bench.store.rows("test"), trained.network.plan.cost
    predict = functools.partial(predict_logits, trained.network, data.view, bench.hardware)
    test = rows.score(predict_rows(predict, rows))
    return Scores(data.valid.logloss(trained.valid_logits), test.logloss, test.auc, cost.macs, cost.params)


def _write(result: TransferResult) -> None:
    rows = (
        {"run": str(source), "searched_on": origin, "trained_on": target, **plain(scores)}
        for source, origin in result.sources.items()
        for target in result.targets
        if (scores := result.scores.get((source, target)))
    )
    write_table(result.folder / "transfer.csv", rows)
