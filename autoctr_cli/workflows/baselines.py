"""`autoctr baselines`: train the reference models."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from autoctr_cli.config.commands import BaselinesSettings, TrainingSettings
from autoctr_cli.evaluation.baselines import Baselines, save_baselines
from autoctr_cli.features.catalogue import allowed_families
from autoctr_cli.features.families.relative import RelativeNumbers
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.runs.directory import choose_folder, new_run
from autoctr_cli.search.baselines import LIGHTGBM, BaselineSuite, default_baselines
from autoctr_cli.search.loop import run_loop
from autoctr_cli.search.proposers.baselines import LightGbmBaseline, OtherBaselines
from autoctr_cli.search.schedule import baselines_schedule
from autoctr_cli.search.state import RunState
from autoctr_cli.workflows.setup import Setup, record_run, record_schedule, training_setup, with_split

_NO_LIMIT_SECONDS = 1e9  # the baselines size themselves by their shares of the time, which must be finite


@dataclass(frozen=True)
class BaselinesResult:
    """The run's folder and its baselines."""

    folder: Path
    baselines: Baselines


def baselines(settings: BaselinesSettings) -> BaselinesResult:
    """Run the `baselines` command. Those that have finished are saved even if it is interrupted."""
    folder = choose_folder(settings.out, "baselines")
    settings = with_split(settings)
    with training_setup(settings, {}) as setup:
        store = setup.data.store
        workers = setup.workers
        seconds = min(settings.budget.seconds, _NO_LIMIT_SECONDS)
        names = settings.models
        if names == BaselinesSettings.models:
            names = default_baselines(names, setup.data)
        suite = new_suite(names, settings, setup, seconds)
        schedule = baselines_schedule(seconds, suite.weight(LIGHTGBM))
        proposers = {
            "lightgbm": LightGbmBaseline(suite),
            "baselines": OtherBaselines(suite, "baselines", skips_costly=False),
        }
        with new_run(folder):
            record_run(
                folder, "baselines", settings, setup.variants, store, workers, cost_model=workers.cost_model
            )
            record_schedule(folder, schedule)
            try:
                run_loop(workers.executor, RunState(schedule, settings.seed), proposers)
            finally:
                save_baselines(folder, suite.results, store)
    return BaselinesResult(folder, suite.results)


def new_suite(
    names: Sequence[str], settings: TrainingSettings, setup: Setup, seconds: float
) -> BaselineSuite:
    """Return the named baselines of a command of so many `seconds`. Those that need no training are done."""
    features = FeatureSet()
    if RelativeNumbers in allowed_families(settings.features):
        features = features.for_requests(setup.data.store.encoder)
    suite = BaselineSuite(names, setup.data, setup.recipes, setup.workers, seconds, features)
    suite.score_simple_rankers(setup.variants)
    return suite
