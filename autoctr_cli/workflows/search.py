"""`autoctr search`: look for the best features, architectures and recipes, or continue doing so."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path

from autoctr_cli.config.commands import ModelSettings, SearchSettings
from autoctr_cli.config.searchers import JointOptions, options_of
from autoctr_cli.core.checked import parse, plain
from autoctr_cli.core.errors import RunError, UserError
from autoctr_cli.features.catalogue import allowed_families, proposes_for_memory
from autoctr_cli.features.families.rates import KeyRates
from autoctr_cli.learners.cost_model import CostModel
from autoctr_cli.nn.space.spec import SpaceSpec
from autoctr_cli.nn.training.data import Fidelity, TrainingData
from autoctr_cli.nn.training.recipe_space import RecipeSpace
from autoctr_cli.report.front import FrontRow, write_front
from autoctr_cli.search.adaptation import StoredSpace
from autoctr_cli.search.fidelity import (
    fidelity_of_architecture_search,
    fidelity_of_ensemble_search,
    is_reduced,
)
from autoctr_cli.search.gains import CONVERGED, has_converged
from autoctr_cli.search.loop import run_loop
from autoctr_cli.search.problem import FeatureSearch, SearchProblem, read_searchers
from autoctr_cli.search.proposers.catalogue import search_proposers
from autoctr_cli.search.schedule import (
    NO_RESERVES,
    Reserves,
    Schedule,
    architecture_search_schedule,
    ensemble_search_schedule,
)
from autoctr_cli.search.starts import find_start
from autoctr_cli.search.state import SearchState
from autoctr_cli.search.stored import StoredSearch
from autoctr_cli.workflows.resume import resumable_run, resumed_manifest, run_folder, with_searcher_defaults
from autoctr_cli.workflows.setup import Setup, record_schedule, training_setup, with_split
from autoctr_cli.workflows.tracking import tracked

log = logging.getLogger(__name__)

_SHOWN_COLUMNS = 12  # of a feature group
_TABLE_SETTINGS = ("width", "rare_below", "bins", "linear")  # of a recipe, which shape its embedding table


class NothingFinished(RunError):
    """The time ran out during the first trials."""


@dataclass(frozen=True)
class SearchResult:
    """A finished search, with its Pareto front."""

    run: StoredSearch
    front: list[FrontRow]
    best_possible: float | None  # the validation logloss of the true model, known for generated data
    schedule: Schedule


@dataclass(frozen=True)
class SearchBasis:
    """What a search works out at its start and keeps in its manifest, to resume to the same trials."""

    fidelity: Fidelity
    cost_model: CostModel
    space: StoredSpace = field(default_factory=StoredSpace)
    folded: bool = False  # whether the default search also scores its members on folds of the training rows


def search(settings: SearchSettings) -> SearchResult:
    """Run the `search` command."""
    settings = with_split(with_searcher_defaults(settings))
    folder = run_folder(settings, "search")
    with tracked(settings.tracking, folder), training_setup(settings, settings.blocks.types) as setup:
        return search_in(folder, settings, setup)


def search_in(
    folder: Path,
    settings: SearchSettings,
    setup: Setup,
    size: int = ModelSettings.ensemble,
    reserves: Reserves = NO_RESERVES,
) -> SearchResult:
    """Start or resume a search in `folder`.

    `size` is the most networks of the model that the default search blends for. `reserves` is the time that
    a `fit` has kept back for after the search.
    """
    basis = _resumed_basis(folder, setup) if settings.resume else _new_basis(settings, setup)
    problem = search_problem(settings, setup, basis, size, reserves)
    proposers = search_proposers(problem)  # before the run is made, since this refuses a bad portfolio
    with resumable_run(folder, "search", settings, setup, **vars(basis)):
        record_schedule(folder, problem.schedule)
        _announce(problem, folder)
        state = SearchState(problem, folder)
        run_loop(setup.workers.executor, state, proposers)
        setup.workers.executor.close()  # latency is measured with the workers gone
        if not state.history.leaderboard.best():
            raise _why_no_result(state)
        if has_converged(state.records):
            log.info(CONVERGED)
        front = write_front(folder, state.history.leaderboard, state.data)
    best_possible = (state.data.store.summary.best_logloss or {}).get("valid")
    return SearchResult(StoredSearch.read(folder), front, best_possible, problem.schedule)


def search_problem(
    settings: SearchSettings, setup: Setup, basis: SearchBasis, size: int, reserves: Reserves
) -> SearchProblem:
    """Return what a search with these settings is asked to do. Limits that nothing meets are refused."""
    data = replace(setup.data, fidelity=basis.fidelity)
    space = basis.space.spec(settings.blocks)
    workers = setup.workers
    recipes = _searched_recipes(settings, data, space, setup.recipes)
    # A recipe that suits pretrained embeddings would not suit the model, which starts from new ones.
    tunes = bool(recipes.free) and not basis.fidelity.warm
    if settings.is_joint:
        schedule = ensemble_search_schedule(settings.budget, workers.count, is_reduced(data), tunes, reserves)
    else:
        schedule = architecture_search_schedule(
            settings.budget, workers.count, basis.fidelity.stretch, tunes, reserves
        )
    return SearchProblem(
        data=data,
        cost_model=basis.cost_model,
        space=space,
        recipes=recipes,
        limits=settings.limits,
        budget=settings.budget,
        schedule=schedule,
        hardware=workers.hardware,
        workers=workers.count,
        seed=settings.seed,
        searchers=read_searchers(settings.searcher),
        ensemble=joint_options(settings),
        size=size,
        folded=basis.folded,
        features=_feature_search(settings, setup) if settings.is_joint else FeatureSearch(),
    )


def joint_options(settings: SearchSettings) -> JointOptions | None:
    """Return the options of the default search, or None under another searcher."""
    if not settings.is_joint:
        return None
    return parse(JointOptions, options_of(settings.searcher, JointOptions), "searcher")


def _new_basis(settings: SearchSettings, setup: Setup) -> SearchBasis:
    space = StoredSpace.find(settings.blocks, settings.base, settings.dataset, setup.data)
    if space.base and space.base.features.crosses and settings.fidelity.warm:
        raise UserError("base has crosses of its own, which pretrained embeddings lack. Use fidelity=hash.")
    cost_model = setup.workers.cost_model
    workers = setup.workers.count
    if settings.is_joint:
        fidelity, folded = fidelity_of_ensemble_search(
            settings, setup.data, cost_model, setup.recipes, workers
        )
        return SearchBasis(fidelity, cost_model, space, folded)
    fidelity = fidelity_of_architecture_search(settings, setup.data, cost_model, setup.recipes, workers)
    return SearchBasis(fidelity, cost_model, space)


def _resumed_basis(folder: Path, setup: Setup) -> SearchBasis:
    """Return the stored basis. Its cost model is replaced on another device, precision or thread count."""
    manifest = resumed_manifest(folder, "search", setup)
    has_same_hardware = plain(setup.workers.hardware).items() <= manifest["hardware"].items()
    if not has_same_hardware or manifest["cost_model"] is None:
        manifest["cost_model"] = setup.workers.cost_model
    return parse(SearchBasis, manifest, str(folder))


def _searched_recipes(
    settings: SearchSettings, data: TrainingData, space: SpaceSpec, recipes: RecipeSpace
) -> RecipeSpace:
    """Return the recipes of the trials. With pretrained embeddings, all share one shape of table.

    Every further shape would need a pretraining of its own.
    """
    start = find_start(data, space, recipes, settings.limits)  # which refuses limits that nothing meets
    if not (data.fidelity.warm and settings.is_joint):
        return recipes
    table = {name: getattr(start.recipes[0], name) for name in _TABLE_SETTINGS}
    free = tuple(name for name in recipes.free if name not in table)
    return replace(recipes, pinned={**recipes.pinned, **table}, free=free)


def _feature_search(settings: SearchSettings, setup: Setup) -> FeatureSearch:
    """Return what the default search may do about features."""
    families = allowed_families(settings.features)
    store = setup.data.store
    # Rates only ever join a memory that the data has already. Any other family may begin one.
    may_begin_memory = any(proposes_for_memory(family) and family is not KeyRates for family in families)
    return FeatureSearch(
        families,
        design=setup.variants.design_of(store) if may_begin_memory else store.encoder.derived.memory,
        cells=setup.variants.cells,
        has_stated_keys=bool(settings.dataset.keys),
        widen=setup.widen,
        widens_on_workers=not settings.executor.address,
    )


def _announce(problem: SearchProblem, folder: Path) -> None:
    data = problem.data
    rows = data.store.summary.splits["train"].log_rows if data.store.encoder.impressions else data.train_rows
    log.info("Searching on %s training rows, in %s", f"{rows:,}", folder)
    if problem.ensemble and problem.searchers:
        log.info(
            "Beside the built-in moves, blocks come from: %s",
            ", ".join(named.name for named in problem.searchers),
        )
    for group, names in problem.space.groups:
        more = ", ..." if len(names) > _SHOWN_COLUMNS else ""
        log.info("Group %s: %s%s", group, ", ".join(names[:_SHOWN_COLUMNS]), more)
    if data.fidelity.warm:
        log.info("The first trial waits for the pretrained embeddings, unless they are in the cache.")


def _why_no_result(state: SearchState) -> Exception:
    errors = [record.outcome.error for record in state.records if record.outcome.error]
    if errors:
        return RunError(f"Every trial failed. The last: {errors[-1]}")
    if state.is_exhausted:
        return UserError("No architecture with blocks.min_blocks blocks meets the limits and the time.")
    return NothingFinished("No trial finished in time. Raise budget.minutes, or lower fidelity.rows.")
