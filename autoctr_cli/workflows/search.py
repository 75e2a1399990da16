"""`autoctr search`: look for the best recipe and architecture, or continue doing so."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from autoctr_cli.config.commands import ModelSettings, SearchSettings
from autoctr_cli.config.searchers import JointOptions
from autoctr_cli.core.checked import parse, plain
from autoctr_cli.core.errors import RunError, UserError
from autoctr_cli.executors.base import drive
from autoctr_cli.features.base import FAMILIES
from autoctr_cli.features.catalogue import allowed_families
from autoctr_cli.learners.cost_model import CostModel
from autoctr_cli.nn.training.data import Fidelity
from autoctr_cli.report.front import FrontRow, write_front
from autoctr_cli.search.adaptation import StoredSpace
from autoctr_cli.search.evaluator import Evaluator
from autoctr_cli.search.fidelity import choose_fidelity
from autoctr_cli.search.joint.loop import JointSearch
from autoctr_cli.search.joint.payoffs import NOTHING_LEFT, nothing_left
from autoctr_cli.search.joint.portfolio import load_portfolio
from autoctr_cli.search.joint.problem import JointProblem, choose_size
from autoctr_cli.search.loop import Search
from autoctr_cli.search.planner import Planner
from autoctr_cli.search.problem import SearchProblem
from autoctr_cli.search.searchers.base import read_searcher
from autoctr_cli.search.starts import find_start
from autoctr_cli.search.stored import StoredSearch
from autoctr_cli.workflows.resume import resumable_run, resumed_manifest, run_folder, with_searcher_defaults
from autoctr_cli.workflows.setup import Setup, training_setup, with_split
from autoctr_cli.workflows.tracking import tracked

log = logging.getLogger(__name__)

_SHOWN = 12  # columns of a group


class NothingFinished(RunError):
    """The time ran out during the first trials."""


@dataclass(frozen=True)
class SearchResult:
    """A finished search, with its Pareto front."""

    run: StoredSearch
    front: list[FrontRow]
    best_possible: float | None  # validation logloss, known for generated data


@dataclass(frozen=True)
class SearchBasis:
    """What a search works out at its start and keeps in its manifest, to resume to the same trials."""

    fidelity: Fidelity
    cost_model: CostModel
    space: StoredSpace = field(default_factory=StoredSpace)
    folded: bool = False  # whether a joint search scores its trials on folds too


def search(settings: SearchSettings) -> SearchResult:
    settings = with_split(with_searcher_defaults(settings))
    folder = run_folder(settings, "search")
    with tracked(settings.tracking, folder), training_setup(settings, settings.blocks.types) as setup:
        return search_in(folder, settings, setup)


def search_in(
    folder: Path, settings: SearchSettings, setup: Setup, size: int = ModelSettings.ensemble
) -> SearchResult:
    """`size` is the most networks of the model that a joint search blends for."""
    basis, workers = _resumed(folder, setup) if settings.resume else _new(settings, setup), setup.workers
    data, spec = replace(setup.data, fidelity=basis.fidelity), basis.space.spec(settings.blocks)
    start = (
        _joint(settings, setup, basis, size)
        if settings.is_joint
        else _of_architectures(settings, setup, basis)
    )
    with resumable_run(folder, "search", settings, setup, **vars(basis)):
        rows = (
            data.store.summary.splits["train"].log_rows if data.store.encoder.impressions else data.train_rows
        )
        log.info("Searching on %s training rows, in %s", f"{rows:,}", folder)
        for group, names in spec.groups:
            log.info("Group %s: %s%s", group, ", ".join(names[:_SHOWN]), ", ..." * (len(names) > _SHOWN))
        if data.fidelity.warm:
            log.info("The first trial waits for the pretrained embeddings, unless they are in the cache.")
        drive(workers.executor, work := start(folder))
        workers.executor.close()  # latency is measured with the workers gone
        if not (leaderboard := work.planner.history.leaderboard).best():
            raise _no_result(work)
        if isinstance(work, JointSearch):
            data = work.planner.proposals.data
            if nothing_left(work.planner.records):
                log.info(NOTHING_LEFT)
        front = write_front(folder, leaderboard, data)
    best_possible = (data.store.summary.best_logloss or {}).get("valid")
    return SearchResult(StoredSearch.read(folder), front, best_possible)


def _of_architectures(settings: SearchSettings, setup: Setup, basis: SearchBasis) -> Callable[[Path], Search]:
    (searcher, options), workers = read_searcher(settings.searcher), setup.workers
    data, spec = replace(setup.data, fidelity=basis.fidelity), basis.space.spec(settings.blocks)
    what = data, basis.cost_model, spec, lambda space: searcher(space, options), setup.recipes
    how = settings.limits, settings.budget, workers.count, settings.seed, workers.hardware.kind == "cpu"
    planner = Planner(SearchProblem(*what, *how))
    return lambda folder: Search(folder, planner, Evaluator(data, workers.hardware).evaluate)


def _joint(
    settings: SearchSettings, setup: Setup, basis: SearchBasis, size: int
) -> Callable[[Path], JointSearch]:
    data, spec = replace(setup.data, fidelity=basis.fidelity), basis.space.spec(settings.blocks)
    what = data, basis.folded, basis.cost_model, spec, setup.recipes, joint_options(settings)
    how = settings.limits, settings.budget, setup.workers.count, settings.seed
    families = allowed_families(settings.features)
    has_own_family = any(family.family() not in FAMILIES for family in families)
    design = setup.variants.design_of(data.store) if has_own_family else data.store.encoder.derived.memory
    features = settings.features.derive, bool(settings.dataset.keys)
    problem = JointProblem(*what, *how, *features, size, families, design)
    find_start(data, spec, setup.recipes, settings.limits)  # which refuses limits that nothing meets
    load_portfolio(problem.options.portfolio)
    return lambda folder: JointSearch(folder, problem, setup.workers.hardware, setup.widened)


def joint_options(settings: SearchSettings) -> JointOptions:
    return parse(JointOptions, {k: v for k, v in settings.searcher.items() if k != "kind"}, "searcher")


def _new(settings: SearchSettings, setup: Setup) -> SearchBasis:
    space = StoredSpace.find(settings.blocks, settings.base, settings.dataset, setup.data)
    cost_model, count = setup.workers.cost_model, setup.workers.count
    if settings.is_joint:
        fidelity, folded = choose_size(settings, setup.data, cost_model, setup.recipes, count)
        return SearchBasis(fidelity, cost_model, space, folded)
    if space.base and space.base.features and settings.fidelity.warm:
        raise UserError("base has features of its own, which pretrained embeddings lack. Use fidelity=hash.")
    return SearchBasis(
        choose_fidelity(settings, setup.data.store, cost_model, setup.recipes, count), cost_model, space
    )


def _resumed(folder: Path, setup: Setup) -> SearchBasis:
    """It plans as it did before. Only on another device, precision or thread count would that mislead."""
    manifest = resumed_manifest(folder, "search", setup)
    moved = not plain(setup.workers.hardware).items() <= manifest["hardware"].items()
    if moved or manifest["cost_model"] is None:
        manifest["cost_model"] = setup.workers.cost_model
    return parse(SearchBasis, manifest, str(folder))


def _no_result(work: Search | JointSearch) -> Exception:
    if errors := [record.outcome.error for record in work.planner.history.records if record.outcome.error]:
        return RunError(f"Every trial failed. The last: {errors[-1]}")
    if work.planner.exhausted:
        return UserError("No architecture with blocks.min_blocks blocks meets the limits and the time.")
    return NothingFinished("No trial finished in time. Raise budget.minutes, or lower fidelity.rows.")
