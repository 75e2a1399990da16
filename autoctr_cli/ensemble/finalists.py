"""What a final fit starts from: a search's finalists, a model's networks, or one given architecture."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autoctr_cli.config.commands import FinalFitSettings
from autoctr_cli.config.recipe import AUTO
from autoctr_cli.core.errors import UserError
from autoctr_cli.ensemble.model import Model, is_model
from autoctr_cli.evaluation.cost_model import CostModel
from autoctr_cli.runs.directory import MODELS, is_run, read_config, read_manifest
from autoctr_cli.search.adaptation import ArchitectureAdapter, load_architecture, merged_with_base
from autoctr_cli.search.leaderboard import Leaderboard
from autoctr_cli.search.stored import Provenance, StoredSearch
from autoctr_cli.space.architecture import Architecture
from autoctr_cli.space.plan import Candidate, check_blocks
from autoctr_cli.training.data import TrainingData
from autoctr_cli.training.recipe_space import RecipeSpace, carry_over

MIN_FINAL_SECONDS = 30.0
_FINALISTS = 12
_SECONDS_WITHOUT_SEARCH = 600.0
_REFIT_PACE = 3.0  # leaves time for some more seeds, and for the baselines


@dataclass(frozen=True)
class Finalists:
    """The candidates that a final fit trains, the best first."""

    candidates: list[Candidate]
    retune: bool  # whether the recipes are only a guess for this data
    seconds: float  # the final fit's time, unless the user gives one
    search: Provenance | None = None


class FinalistFinder:
    """Fits candidates from elsewhere to this data, and merges them into the base."""

    def __init__(self, settings: FinalFitSettings, data: TrainingData, recipes: RecipeSpace) -> None:
        self._settings, self._data, self._recipes = settings, data, recipes
        self._first_recipe, self._adapter = (
            recipes.portfolio(data.train_rows)[0],
            ArchitectureAdapter(settings.dataset, data.store),
        )
        self._base = (
            load_architecture(settings.base, "base", settings.dataset, data) if settings.base else None
        )
        self._placed = functools.cache(self._place)

    def from_architecture(self, name: str) -> Finalists:
        given = load_architecture(name, "architecture", self._settings.dataset, self._data)
        return Finalists(
            [Candidate(self._with_base(given), self._first_recipe)], True, _SECONDS_WITHOUT_SEARCH
        )

    def from_run(self, folder: Path, cost_model: CostModel) -> Finalists:
        """A model stands for its networks. Only `trial`, or a `fit` that was cut short, needs its search."""
        manifest, trial = read_manifest(folder, "search", *MODELS), self._settings.trial
        if manifest["command"] == "search":
            return self._from_search(StoredSearch.read(folder))
        if (manifest["command"] == "fit" or is_run(folder / "search")) and (
            trial is not None or not is_model(folder)
        ):
            return self._from_search(StoredSearch.read(folder / "search"))
        if trial is not None:
            raise UserError(
                f"trial names a trial of a search, and {folder} is a model. Give its search as run."
            )
        found, rows = (
            [each.candidate for each in Model.load(folder).networks],
            manifest["data"]["splits"]["train"]["rows"],
        )
        moved = [self._moved(candidate, rows, folder) for candidate in found]
        moved, retune = self._retuned(
            moved, found[0], manifest, read_config(folder, *MODELS)["trainer"], folder
        )
        seconds = MIN_FINAL_SECONDS + _REFIT_PACE * sum(
            cost_model.seconds(self._data, each) for each in moved
        )
        return Finalists(moved, retune, max(seconds, _SECONDS_WITHOUT_SEARCH * retune))

    def _from_search(self, run: StoredSearch) -> Finalists:
        moved = functools.partial(self._moved, rows=run.train_rows, source=run.folder)
        if self._settings.trial is not None:
            found = [run.trial(str(self._settings.trial)).candidate]
        else:
            allowed = self._settings.limits.allow
            within = Leaderboard(
                r for r in run.records if allowed(self._data.final_cost(*moved(r.trial.candidate)))
            )
            scored = sorted(
                (r for r in run.records if r.outcome.status == "ok"),
                key=lambda r: r.outcome.valid_logloss or 0.0,
            )
            # Failing those, one that halving stopped may do, or the final fit says how small the smallest is.
            found = within.varied_finalists(_FINALISTS) or [record.trial.candidate for record in scored]
        trainer = {} if run.settings.fidelity.warm else run.settings.trainer
        candidates, retune = self._retuned(
            [*map(moved, found)], run.best.candidate, run.manifest, trainer, run.folder
        )
        elapsed = run.records[-1].elapsed
        seconds = max(0.47 * elapsed, MIN_FINAL_SECONDS)  # half, less the start and the end
        return Finalists(candidates, retune, seconds, Provenance(run.settings, run.fingerprint, elapsed))

    def _retuned(
        self,
        moved: list[Candidate],
        best: Candidate,
        manifest: dict[str, Any],
        trainer: dict[str, Any],
        source: Path,
    ) -> tuple[list[Candidate], bool]:
        """A recipe suits newer rows of the same columns, but not another table, trainer or base."""
        merged = len(self._placed(best.architecture, source).blocks) > len(best.architecture.blocks)
        same_columns = set(manifest["data"]["columns"]) == set(self._data.store.encoder.columns)
        if same_columns and not merged and all(trainer.get(name) == AUTO for name in self._recipes.free):
            return moved, False
        return [each._replace(recipe=self._first_recipe) for each in moved], True

    def _moved(self, candidate: Candidate, rows: int, source: Path) -> Candidate:
        """A candidate that was trained on so many `rows`, for all of these."""
        recipe = self._recipes.enforce(carry_over(candidate.recipe, rows, self._data.train_rows))
        return Candidate(self._placed(candidate.architecture, source), recipe)

    def _place(self, architecture: Architecture, source: Path) -> Architecture:
        check_blocks(architecture, self._data.types, str(source))
        return self._with_base(self._adapter.adapt(architecture))

    def _with_base(self, architecture: Architecture) -> Architecture:
        return merged_with_base(architecture, self._base, self._data.features(self._first_recipe).columns)
