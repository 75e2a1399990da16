"""What a final fit starts from: a search's finalists, a model's networks, or one given architecture."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from autoctr_cli.config.commands import FinalFitSettings
from autoctr_cli.config.recipe import AUTO
from autoctr_cli.core.errors import UserError
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.learners.base import NETWORK
from autoctr_cli.learners.cost_model import CostModel
from autoctr_cli.learners.fitting.designs import OtherDesign
from autoctr_cli.model.model import Model, is_model
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.plan import Candidate, check_blocks
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.nn.training.recipe_space import RecipeSpace, carry_over
from autoctr_cli.runs.directory import MODELS, is_run, read_config, read_manifest
from autoctr_cli.search.adaptation import ArchitectureAdapter, load_architecture, merged_with_base
from autoctr_cli.search.joint_journal import PROMOTE, JointRecord, read_joint_records, read_widening
from autoctr_cli.search.journal import Record
from autoctr_cli.search.leaderboard import Leaderboard
from autoctr_cli.search.stored import Provenance, StoredSearch

MIN_FINAL_SECONDS = 30.0
_FINALISTS = 12
_SECONDS_WITHOUT_SEARCH = 600.0
_REFIT_PACE = 3.0  # leaves time for some more seeds, and for the baselines


@dataclass(frozen=True)
class Kept:
    """The members that a joint search has trained on this very data."""

    folder: Path  # of the search
    records: list[JointRecord]
    folded: bool
    sampled: bool  # whether its networks saw a subsample, unless they were promoted

    def is_whole(self, name: str) -> bool:
        return not self.sampled or name.startswith(PROMOTE)


@dataclass(frozen=True)
class Finalists:
    """The candidates that a final fit trains, the best first."""

    candidates: list[Candidate]
    retune: bool  # whether the recipes are only a guess for this data
    seconds: float  # the final fit's time, unless the user gives one
    search: Provenance | None = None
    others: Sequence[OtherDesign] = ()  # trees and linear models to fit beside them
    kept: Kept | None = None

    @property
    def widening(self) -> FeatureSet:
        """What the memory must hold for them."""
        if self.kept:
            return read_widening(self.kept.folder)
        sets = [
            *(each.architecture.features for each in self.candidates),
            *(each.features for each in self.others),
        ]
        return FeatureSet.memory_of_all(sets)


class FinalistFinder:
    """Fits the candidates of a `source` to this data, and merges them into the base."""

    def __init__(
        self, source: str, settings: FinalFitSettings, data: TrainingData, recipes: RecipeSpace
    ) -> None:
        self._source, self._settings, self._data, self._recipes = source, settings, data, recipes
        self._first_recipe = recipes.portfolio(data.train_rows)[0]
        self._adapter = ArchitectureAdapter(settings.dataset, data.store)
        self._base = settings.base and load_architecture(settings.base, "base", settings.dataset, data)
        self._placed = functools.cache(self._place)

    def from_architecture(self) -> Finalists:
        given = load_architecture(self._source, "architecture", self._settings.dataset, self._data)
        candidate = Candidate(self._with_base(given), self._first_recipe)
        return Finalists([candidate], True, _SECONDS_WITHOUT_SEARCH)

    def from_run(self, cost_model: CostModel) -> Finalists:
        """A model stands for its networks. Only `trial`, or a `fit` that was cut short, needs its search."""
        folder, trial = Path(self._source).expanduser(), self._settings.trial
        manifest = read_manifest(folder, "search", *MODELS)
        if manifest["command"] == "search":
            return self._from_search(StoredSearch.read(folder))
        has_search = manifest["command"] == "fit" or is_run(folder / "search")
        if has_search and (trial is not None or not is_model(folder)):
            return self._from_search(StoredSearch.read(folder / "search"))
        if trial is not None:
            cure = "Give its search as run."
            raise UserError(f"trial names a trial of a search, and {folder} is a model. {cure}")
        model = Model.load(folder)
        found = [each.candidate for each in model.networks]
        others = self._for_labels(OtherDesign.of(x) for x in model.members if x.core not in model.networks)
        retune = self._needs_tuning(found[0], manifest, read_config(folder, *MODELS)["trainer"])
        moved = [self._moved(each, manifest["data"]["splits"]["train"]["rows"], retune) for each in found]
        needs = [
            *(cost_model.seconds(self._data, each) for each in moved),
            *(each.seconds(self._data) for each in others),
        ]
        seconds = max(MIN_FINAL_SECONDS + _REFIT_PACE * sum(needs), _SECONDS_WITHOUT_SEARCH * retune)
        return Finalists(moved, retune, seconds, None, others)

    def _from_search(self, run: StoredSearch) -> Finalists:
        def allowed(record: Record) -> bool:
            moved = self._moved(record.trial.candidate, run.train_rows, retune=False)
            return self._settings.limits.allow(self._data.final_cost(*moved))

        if self._settings.trial is not None:
            found = [run.trial(str(self._settings.trial)).candidate]
        elif not (found := Leaderboard(filter(allowed, run.records)).varied_finalists(_FINALISTS)):
            # One that halving stopped may do, or the final fit says how small the smallest is.
            scored = (record for record in run.records if record.outcome.status == "ok")
            found = [r.trial.candidate for r in sorted(scored, key=lambda r: r.outcome.valid_logloss or 0.0)]
        trainer = {} if run.settings.fidelity.warm else run.settings.trainer
        retune = self._needs_tuning(run.best.candidate, run.manifest, trainer)
        moved = [self._moved(each, run.train_rows, retune) for each in found]
        elapsed = run.records[-1].elapsed
        seconds = max(0.47 * elapsed, MIN_FINAL_SECONDS)  # half, less the start and the end
        finalists = Finalists(moved, retune, seconds, Provenance(run.settings, run.fingerprint, elapsed))
        return (
            self._with_members(finalists, run)
            if run.settings.is_joint and self._settings.trial is None
            else finalists
        )

    def _with_members(self, finalists: Finalists, run: StoredSearch) -> Finalists:
        """Those of its last blend come first. They are not trained again, unless that would change them."""
        settings, records = self._settings, read_joint_records(run.folder)
        trials = {record.trial.name: record.trial for record in records}
        blend = [trials[name] for name in records[-1].blend if name in trials]
        whole = run.manifest["data"]["splits"]["train"]["rows"]
        rows = {trial.name: whole if trial.move == PROMOTE else run.train_rows for trial in blend}
        first = [self._moved(t.candidate, rows[t.name], finalists.retune) for t in blend if t.kind == NETWORK]
        others = self._for_labels(trial.design for trial in blend if trial.kind != NETWORK)
        finalists = replace(finalists, candidates=[*first, *finalists.candidates], others=others)
        same = (settings.seed, settings.trainer, settings.base) == (
            run.settings.seed,
            run.settings.trainer,
            None,
        )
        if not (same and run.fingerprint == self._data.store.summary.fingerprint):
            return finalists
        sampled = run.train_rows < self._data.train_rows
        return replace(finalists, kept=Kept(run.folder, records, run.manifest["folded"], sampled))

    def _for_labels(self, designs: Iterable[OtherDesign]) -> list[OtherDesign]:
        return [each for design in designs for each in design.on(self._data)]

    def _needs_tuning(self, best: Candidate, manifest: dict[str, Any], trainer: dict[str, Any]) -> bool:
        """A recipe suits newer rows of the same columns, but not another table, trainer or base."""
        merged = len(self._placed(best.architecture).blocks) > len(best.architecture.blocks)
        same_columns = set(manifest["data"]["columns"]) == set(self._data.store.encoder.columns)
        return merged or not same_columns or any(trainer.get(name) != AUTO for name in self._recipes.free)

    def _moved(self, candidate: Candidate, rows: int, retune: bool) -> Candidate:
        """A candidate that was trained on so many `rows`, for all of these."""
        recipe = self._recipes.enforce(carry_over(candidate.recipe, rows, self._data.train_rows))
        return Candidate(self._placed(candidate.architecture), self._first_recipe if retune else recipe)

    def _place(self, architecture: Architecture) -> Architecture:
        check_blocks(architecture, self._data.types, self._source)
        return self._with_base(self._adapter.adapt(architecture))

    def _with_base(self, architecture: Architecture) -> Architecture:
        columns = self._data.features(self._first_recipe).columns
        return merged_with_base(architecture, self._base, columns) if self._base else architecture
