"""What a final fit starts from: a search's finalists, or one given architecture."""

from dataclasses import dataclass
from pathlib import Path

from autoctr_cli.delivery.pool import Design
from autoctr_cli.errors import UserError
from autoctr_cli.runs.directory import read_config, read_manifest
from autoctr_cli.runs.journal import read_records
from autoctr_cli.schema import parse
from autoctr_cli.search.leaders import Contender, varied_finalists
from autoctr_cli.space.architecture import Architecture
from autoctr_cli.space.named import NAMED
from autoctr_cli.space.plan import Limits, check_blocks
from autoctr_cli.training.recipe_space import RecipeSpace, carry_over
from autoctr_cli.training.trial import Trial
from autoctr_cli.training.workbench import Workbench
from autoctr_cli.workflows.settings import SearchSettings

_FINALISTS = 12
_MIN_SECONDS = 30.0
_SECONDS_WITHOUT_SEARCH = 600.0


@dataclass(frozen=True)
class Origin:
    designs: list[Design]
    retune: bool
    seconds: float  # the final fit's time, unless the user gives one
    fingerprint: str | None = None  # of the data that was searched


def from_run(folder: Path, bench: Workbench, recipes: RecipeSpace, limits: Limits) -> Origin:
    manifest, records = read_manifest(folder, "search"), read_records(folder)
    if not (finished := [record.trial for record in records if record.outcome.status == "ok"]):
        raise UserError(f"run: {folder} has no finished trial. Continue it: autoctr search resume={folder}")
    for trial in finished:
        check_blocks(trial.architecture, bench.types, str(folder))
    rows = manifest["data"]["splits"]["train"]["rows"]
    tuned_rows = min(rows, manifest["fidelity"]["rows"] or rows)

    def design(source: Trial | Contender) -> Design:
        return source.architecture, recipes.enforce(carry_over(source.recipe, tuned_rows, bench.train_rows))

    within = [record for record in records if limits.allow(bench.final_cost(*design(record.trial)))]
    # If nothing meets the limits, the final fit gets every trial, to say how small the smallest is.
    designs = [design(source) for source in varied_finalists(within, _FINALISTS) or finished]
    # A recipe suits newer rows of the same columns, but not another table or another trainer.
    tuned = parse(SearchSettings, read_config(folder, "search"), str(folder)).recipes().free
    same_columns = set(manifest["data"]["columns"]) == set(bench.store.encoder.columns)
    retune = not same_columns or not set(recipes.free) <= set(tuned)
    if retune:
        designs = [(architecture, recipes.portfolio(bench.train_rows)[0]) for architecture, _ in designs]
    seconds = max(0.47 * records[-1].elapsed, _MIN_SECONDS)  # half, less the start and the end
    return Origin(designs, retune, seconds, manifest["data"]["fingerprint"])


def from_architecture(name: str, bench: Workbench, recipes: RecipeSpace) -> Origin:
    path = Path(name).expanduser()
    if name not in NAMED and not path.is_file():
        raise UserError(f"architecture: {name} is neither a file nor one of {', '.join(NAMED)}.")
    architecture = NAMED[name] if name in NAMED else Architecture.load(path)
    check_blocks(architecture, bench.types, name)
    return Origin([(architecture, recipes.portfolio(bench.train_rows)[0])], True, _SECONDS_WITHOUT_SEARCH)
