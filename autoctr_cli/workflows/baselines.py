"""`autoctr baselines`: train the reference models."""

import contextlib
import time
from dataclasses import dataclass
from pathlib import Path

from autoctr_cli.baselines.lineup import Lineup
from autoctr_cli.baselines.result import Baselines, save_baselines
from autoctr_cli.executors.jobs import run_jobs
from autoctr_cli.progress import Watcher, unwatched
from autoctr_cli.runs.directory import choose_folder, claimed
from autoctr_cli.workflows.record import record_run
from autoctr_cli.workflows.settings import BaselinesSettings

_NO_LIMIT = 1e9  # seconds


@dataclass(frozen=True)
class BaselinesRun:
    folder: Path
    baselines: Baselines


def baselines(settings: BaselinesSettings, watch: Watcher = unwatched) -> BaselinesRun:
    folder = choose_folder(settings.out, "baselines")
    bench = settings.workbench({})
    lineup = Lineup(bench, settings.recipes().fitted_to(bench.store.encoder), settings.seed, settings.models)
    seconds = 60 * settings.budget.minutes if settings.budget.minutes else _NO_LIMIT
    deadline = time.monotonic() + seconds
    with claimed(folder), contextlib.closing(settings.new_executor()) as executor:
        record_run(folder, "baselines", settings, bench.store, {})
        try:
            # Jobs of unequal length leave gaps, so they are planned for less than all the time.
            run_jobs(
                executor, lineup.jobs(0.8 * seconds * executor.workers, deadline), lambda: deadline, watch
            )
        finally:
            save_baselines(folder, lineup.results, bench.store)
    return BaselinesRun(folder, lineup.results)
