"""What a final fit starts from: a search's finalists, or one given architecture."""

from dataclasses import dataclass
from pathlib import Path

from autoctr_cli.delivery.pool import Design
from autoctr_cli.search.leaders import Contender, varied_finalists
from autoctr_cli.space.named import find_architecture
from autoctr_cli.space.plan import Limits, check_blocks
from autoctr_cli.training.recipe_space import RecipeSpace
from autoctr_cli.training.trial import Trial
from autoctr_cli.training.workbench import Workbench
from autoctr_cli.workflows.settings import SearchSettings
from autoctr_cli.workflows.stored_search import StoredSearch

_FINALISTS = 12
_MIN_SECONDS = 30.0
_SECONDS_WITHOUT_SEARCH = 600.0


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


def from_run(folder: Path, bench: Workbench, recipes: RecipeSpace, limits: Limits) -> Origin:
    run = StoredSearch.read(folder)
    finished = [record.trial for record in run.records if record.outcome.status == "ok"]
    for trial in finished:
        check_blocks(trial.architecture, bench.types, str(folder))

    def design(source: Trial | Contender) -> Design:
        return source.architecture, run.recipe_for(source.recipe, recipes, bench.train_rows)

    within = [record for record in run.records if limits.allow(bench.final_cost(*design(record.trial)))]
    # If nothing meets the limits, the final fit gets every trial, to say how small the smallest is.
    designs = [design(source) for source in varied_finalists(within, _FINALISTS) or finished]
    # A recipe suits newer rows of the same columns, but not another table or another trainer.
    tuned = () if run.settings.fidelity.warm else run.settings.recipes().free
    same_columns = set(run.manifest["data"]["columns"]) == set(bench.store.encoder.columns)
    retune = not same_columns or not set(recipes.free) <= set(tuned)
    if retune:
        designs = [(architecture, recipes.portfolio(bench.train_rows)[0]) for architecture, _ in designs]
    elapsed = run.records[-1].elapsed
    seconds = max(0.47 * elapsed, _MIN_SECONDS)  # half, less the start and the end
    return Origin(designs, retune, seconds, Provenance(run.settings, run.fingerprint, elapsed))


def from_architecture(name: str, bench: Workbench, recipes: RecipeSpace) -> Origin:
    architecture = find_architecture(name)
    check_blocks(architecture, bench.types, name)
    return Origin([(architecture, recipes.portfolio(bench.train_rows)[0])], True, _SECONDS_WITHOUT_SEARCH)
