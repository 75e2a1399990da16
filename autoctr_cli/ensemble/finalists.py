"""What a final fit starts from: a search's finalists, a model's networks, or one given architecture."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from autoctr_cli.config.commands import FinalFitSettings, SearchSettings
from autoctr_cli.core.errors import UserError
from autoctr_cli.ensemble.library import Design
from autoctr_cli.ensemble.model import Model, is_model
from autoctr_cli.evaluation.trial import Trial
from autoctr_cli.runs.directory import MODELS, is_run, read_config, read_manifest
from autoctr_cli.search.adaptation import ArchitectureAdapter, load_architecture
from autoctr_cli.search.leaderboard import ScoredCandidate, varied_finalists
from autoctr_cli.search.stored import StoredSearch
from autoctr_cli.space.architecture import MAX_BLOCKS, Architecture
from autoctr_cli.space.block import Block
from autoctr_cli.space.columns import Columns, grouping
from autoctr_cli.space.plan import check_blocks
from autoctr_cli.training.data import Workbench
from autoctr_cli.training.recipe_space import AUTO, RecipeSpace, carry_over

_FINALISTS = 12
_MIN_SECONDS = 30.0
_SECONDS_WITHOUT_SEARCH = 600.0
_REFIT_PACE = 3.0  # leaves time for some more seeds, and for the baselines

_Placer = Callable[[Architecture], Architecture]


@dataclass(frozen=True)
class Provenance:
    """What a model's manifest keeps of its search."""

    config: SearchSettings
    fingerprint: str  # of the data that was searched
    seconds: float


@dataclass(frozen=True)
class Origin:
    designs: list[Design]
    retune: bool
    seconds: float  # the final fit's time, unless the user gives one
    search: Provenance | None = None


def from_run(folder: Path, settings: FinalFitSettings, bench: Workbench, recipes: RecipeSpace) -> Origin:
    """A model stands for its networks. Only `trial`, or a `fit` that was cut short, needs its search."""
    manifest, placed = read_manifest(folder, "search", *MODELS), _placer(folder, settings, bench, recipes)
    has_search = manifest["command"] == "fit" or (manifest["command"] in MODELS and is_run(folder / "search"))
    if has_search and (settings.trial is not None or not is_model(folder)):
        folder = folder / "search"
    elif manifest["command"] in MODELS:
        if settings.trial is not None:
            raise UserError(
                f"trial names a trial of a search, and {folder} is a model. Give its search as run."
            )
        return _from_model(folder, manifest, placed, bench, recipes)
    run = StoredSearch.read(folder)

    def design(source: Trial | ScoredCandidate) -> Design:
        return placed(source.architecture), run.recipe_for(source.recipe, recipes, bench.train_rows)

    if settings.trial is not None:
        designs = [design(run.trial(str(settings.trial)))]
    else:
        within = [r for r in run.records if settings.limits.allow(bench.final_cost(*design(r.trial)))]
        scored = (record for record in run.records if record.outcome.status == "ok")
        finished = [record.trial for record in sorted(scored, key=lambda r: r.outcome.valid_logloss or 0.0)]
        # Failing those, one that halving stopped may do, or the final fit says how small the smallest is.
        designs = [design(source) for source in varied_finalists(within, _FINALISTS) or finished]
    # A recipe suits newer rows of the same columns, but not another table, trainer or base.
    tuned = () if run.settings.fidelity.warm else run.settings.recipes().free
    same_columns = set(run.manifest["data"]["columns"]) == set(bench.store.encoder.columns)
    merged = len(placed(run.best.architecture).blocks) > len(run.best.architecture.blocks)
    retune = merged or not same_columns or not set(recipes.free) <= set(tuned)
    if retune:
        designs = [(architecture, recipes.portfolio(bench.train_rows)[0]) for architecture, _ in designs]
    elapsed = run.records[-1].elapsed
    seconds = max(0.47 * elapsed, _MIN_SECONDS)  # half, less the start and the end
    return Origin(designs, retune, seconds, Provenance(run.settings, run.fingerprint, elapsed))


def _from_model(
    folder: Path, manifest: dict[str, Any], placed: _Placer, bench: Workbench, recipes: RecipeSpace
) -> Origin:
    designs, rows = (
        [(m.architecture, m.recipe) for m in Model.load(folder).members],
        manifest["data"]["splits"]["train"]["rows"],
    )
    moved = [(placed(a), recipes.enforce(carry_over(r, rows, bench.train_rows))) for a, r in designs]
    merged = len(moved[0][0].blocks) > len(designs[0][0].blocks)
    trainer = read_config(folder, *MODELS)["trainer"]
    tuned = all(trainer.get(name) == AUTO for name in recipes.free)
    if retune := merged or not tuned or set(manifest["data"]["columns"]) != set(bench.store.encoder.columns):
        moved = [(architecture, recipes.portfolio(bench.train_rows)[0]) for architecture, _ in moved]
    seconds = _MIN_SECONDS + _REFIT_PACE * sum(bench.nominal_seconds(*design) for design in moved)
    return Origin(list(dict.fromkeys(moved)), retune, max(seconds, _SECONDS_WITHOUT_SEARCH * retune))


def _placer(folder: Path, settings: FinalFitSettings, bench: Workbench, recipes: RecipeSpace) -> _Placer:
    """Fits a run's architectures to this data, and merges them into the base."""
    adapter, base = ArchitectureAdapter(settings.dataset, bench.store), _base(settings, bench)
    columns = bench.features(recipes.portfolio(bench.train_rows)[0]).columns

    @functools.cache
    def placed(found: Architecture) -> Architecture:
        check_blocks(found, bench.types, str(folder))
        return _merged(adapter.move(found), base, columns)

    return placed


def from_architecture(
    name: str, settings: FinalFitSettings, bench: Workbench, recipes: RecipeSpace
) -> Origin:
    recipe = recipes.portfolio(bench.train_rows)[0]
    given = load_architecture(name, "architecture", settings.dataset, bench)
    architecture = _merged(given, _base(settings, bench), bench.features(recipe).columns)
    return Origin([(architecture, recipe)], True, _SECONDS_WITHOUT_SEARCH)


def _base(settings: FinalFitSettings, bench: Workbench) -> Architecture | None:
    return load_architecture(settings.base, "base", settings.dataset, bench) if settings.base else None


def _merged(architecture: Architecture, base: Architecture | None, columns: Columns) -> Architecture:
    """A `cat` block keeps those links to the head that the architecture would lose beside the base."""
    if not base or architecture.holds(base):
        return architecture
    groups, blocks = grouping(dict(architecture.groups) | dict(base.groups)), architecture.blocks
    direct = set(columns.cover(architecture.kept_from_head(), groups))
    raw = tuple(sorted(direct - set(columns.cover(base.kept_from_head(), groups))))
    links = tuple(i for i in architecture.to_head() if any(i in block.links for block in blocks))
    carriers = (Block("cat", raw, links),) * bool(raw or links)
    whole = replace(architecture, blocks=blocks + carriers).merged_into(base)
    if len(whole.blocks) > MAX_BLOCKS:
        raise UserError(
            f"base: with it the network has {len(whole.blocks)} blocks, and {MAX_BLOCKS} is the most."
        )
    return whole
