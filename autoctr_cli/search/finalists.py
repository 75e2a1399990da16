"""What a final fit starts from: a search's finalists, a model's members, or one given architecture."""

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
from autoctr_cli.model.model import Model, is_model
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.plan import Candidate, check_blocks
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.nn.training.recipe_space import RecipeSpace, rescale_recipe
from autoctr_cli.runs.directory import MODEL_COMMANDS, is_run, read_config, read_manifest
from autoctr_cli.search import schedule
from autoctr_cli.search.adaptation import ArchitectureAdapter, load_architecture, merged_with_base
from autoctr_cli.search.fidelity import is_reduced
from autoctr_cli.search.history import late_leaders
from autoctr_cli.search.journal import read_records, read_widening
from autoctr_cli.search.leaderboard import Leaderboard
from autoctr_cli.search.stored import Provenance, StoredSearch
from autoctr_cli.search.training import for_labels_of, learner_of, trial_of
from autoctr_cli.search.trial import PROMOTE, Record, Trial

_FINALISTS = 12  # that are taken from a search's leaderboard


@dataclass(frozen=True)
class SearchedMembers:
    """The members that the default search has trained on this very data, which need no second training."""

    folder: Path  # of the search
    records: list[Record]
    folded: bool  # whether they were also scored on folds of the training rows
    fully_trained: frozenset[str]  # the names of the trials at full fidelity
    late_leaders: int  # how many networks it left unpromoted although they beat promoted ones


@dataclass(frozen=True)
class Finalists:
    """What a final fit trains.

    Attributes:
        candidates: The networks, the best first.
        needs_tuning: Whether their recipes are only a guess for this data.
        seconds: The final fit's time, unless the user sets one.
        search: What the model's manifest keeps of the search that they come from, if any.
        others: The trees and linear models to fit beside the networks.
        searched: The members that the search has left, if they can be taken as they are.
        search_folder: The folder of the search that they come from, if any.

    Example::

        finalists = FinalistFinder("runs/search", settings, data, recipes).from_run(cost_model)
    """

    candidates: list[Candidate]
    needs_tuning: bool
    seconds: float
    search: Provenance | None = None
    others: Sequence[Trial] = ()
    searched: SearchedMembers | None = None
    search_folder: Path | None = None

    @property
    def widening(self) -> FeatureSet:
        """All that the memory must hold for them."""
        if self.searched:
            return read_widening(self.searched.folder, self.searched.records)
        of_networks = [candidate.architecture.features for candidate in self.candidates]
        return FeatureSet.memory_of_all([*of_networks, *(trial.features for trial in self.others)])


class FinalistFinder:
    """Reads the finalists of a `source`, fits them to this data, and merges them into any base.

    `source` is the folder of a run, or the file or the name of an architecture.
    """

    def __init__(
        self, source: str, settings: FinalFitSettings, data: TrainingData, recipes: RecipeSpace
    ) -> None:
        self._source = source
        self._settings = settings
        self._data = data
        self._recipes = recipes
        self._first_recipe = recipes.portfolio(data.train_rows)[0]
        self._adapter = ArchitectureAdapter(settings.dataset, data.store)
        self._base = (
            load_architecture(settings.base, "base", settings.dataset, data) if settings.base else None
        )
        self._placed = functools.cache(self._place)

    def from_architecture(self) -> Finalists:
        """Return the source's one architecture, for which a recipe has yet to be tuned."""
        given = load_architecture(self._source, "architecture", self._settings.dataset, self._data)
        return Finalists(
            [Candidate(self._with_base(given), self._first_recipe)], True, schedule.UNTIMED_SECONDS
        )

    def from_run(self, cost_model: CostModel) -> Finalists:
        """Return the finalists of a search, or the members of a model.

        A model's own search is read only for `trial`, or if the `fit` was interrupted before it had a model.
        """
        folder = Path(self._source).expanduser()
        names_a_trial = self._settings.trial is not None
        manifest = read_manifest(folder, "search", *MODEL_COMMANDS)
        if manifest["command"] == "search":
            return self._from_search(StoredSearch.read(folder))
        has_search = manifest["command"] == "fit" or is_run(folder / "search")
        if has_search and (names_a_trial or not is_model(folder)):
            return self._from_search(StoredSearch.read(folder / "search"))
        if names_a_trial:
            raise UserError(
                f"trial names a trial of a search, and {folder} is a model. Give its search as run."
            )
        return self._from_model(folder, manifest, cost_model)

    def _from_model(self, folder: Path, manifest: dict[str, Any], cost_model: CostModel) -> Finalists:
        trials = [trial_of(member, "final") for member in Model.load(folder).members]
        networks = [trial.candidate for trial in trials if trial.kind == NETWORK]
        others = self._others_among(trials)
        needs_tuning = self._needs_tuning(
            networks[0], manifest, read_config(folder, *MODEL_COMMANDS)["trainer"]
        )
        rows = manifest["data"]["splits"]["train"]["rows"]
        candidates = [self._moved(candidate, rows, needs_tuning) for candidate in networks]
        seconds = sum(cost_model.seconds(self._data, candidate) for candidate in candidates)
        seconds += sum(learner_of(trial).seconds(self._data, cost_model) for trial in others)
        return Finalists(
            candidates, needs_tuning, schedule.seconds_to_retrain(seconds, needs_tuning), None, others
        )

    def _from_search(self, run: StoredSearch) -> Finalists:
        # Recipes that were chosen on pretrained embeddings count as not tuned at all.
        trainer = {} if run.settings.fidelity.warm else run.settings.trainer
        needs_tuning = self._needs_tuning(run.best.candidate, run.manifest, trainer)
        candidates = [
            self._moved(candidate, run.train_rows, needs_tuning) for candidate in self._leaders(run)
        ]
        elapsed = run.records[-1].elapsed
        provenance = Provenance(run.settings, run.fingerprint, elapsed)
        seconds = schedule.seconds_after_search(elapsed)
        finalists = Finalists(candidates, needs_tuning, seconds, provenance, search_folder=run.folder)
        if run.settings.is_joint and self._settings.trial is None:
            return self._with_members(finalists, run)
        return finalists

    def _leaders(self, run: StoredSearch) -> list[Candidate]:
        """Return the trial that the user named, or else the search's best that meet the limits here."""
        if self._settings.trial is not None:
            return [run.trial(str(self._settings.trial)).candidate]

        def is_within_limits(record: Record) -> bool:
            moved = self._moved(record.trial.candidate, run.train_rows, needs_tuning=False)
            return self._settings.limits.allow(self._data.final_cost(*moved))

        leaders = Leaderboard(filter(is_within_limits, run.records)).varied_finalists(_FINALISTS)
        if leaders:
            return leaders
        # A pruned trial may meet the limits. If none does, the final fit says how small the smallest is.
        scored = [record for record in run.records if record.outcome.status == "ok"]
        scored.sort(key=lambda record: record.outcome.valid_logloss or 0.0)
        return [record.trial.candidate for record in scored]

    def _with_members(self, finalists: Finalists, run: StoredSearch) -> Finalists:
        """Put the search's last blend first, and offer its members unless training would change them.

        If they are offered, any networks that still deserve a promotion come before all other candidates.
        """
        records = read_records(run.folder)
        trials = {record.trial.name: record.trial for record in records}
        blend = [trials[name] for name in records[-1].blend if name in trials]
        all_rows = run.manifest["data"]["splits"]["train"]["rows"]
        networks = [
            self._moved(
                trial.candidate, all_rows if trial.move == PROMOTE else run.train_rows, finalists.needs_tuning
            )
            for trial in blend
            if trial.kind == NETWORK
        ]
        finalists = replace(
            finalists, candidates=[*networks, *finalists.candidates], others=self._others_among(blend)
        )
        settings = self._settings
        same_training = settings.seed == run.settings.seed and settings.trainer == run.settings.trainer
        if settings.base or not same_training or run.fingerprint != self._data.store.summary.fingerprint:
            return finalists
        fully_trained = frozenset(trials)
        if is_reduced(replace(self._data, fidelity=run.fidelity)):
            fully_trained = frozenset(name for name, trial in trials.items() if trial.move == PROMOTE)
        late = [
            self._moved(record.trial.candidate, run.train_rows, finalists.needs_tuning)
            for record in late_leaders(records, settings.ensemble)
        ]
        searched = SearchedMembers(run.folder, records, run.manifest["folded"], fully_trained, len(late))
        return replace(finalists, candidates=[*late, *finalists.candidates], searched=searched)

    def _others_among(self, trials: Iterable[Trial]) -> list[Trial]:
        """Return the trees and linear models among the trials, for the labels of this data."""
        others = (trial for trial in trials if trial.kind != NETWORK)
        return [moved for trial in others for moved in for_labels_of(self._data, trial)]

    def _needs_tuning(self, best: Candidate, manifest: dict[str, Any], trainer: dict[str, Any]) -> bool:
        """Tell whether a recipe is in doubt. It suits newer rows, but no other columns, trainer or base."""
        gains_a_base = len(self._placed(best.architecture).blocks) > len(best.architecture.blocks)
        has_other_columns = set(manifest["data"]["columns"]) != set(self._data.store.encoder.columns)
        frees_a_setting = any(trainer.get(name) != AUTO for name in self._recipes.free)
        return gains_a_base or has_other_columns or frees_a_setting

    def _moved(self, candidate: Candidate, rows: int, needs_tuning: bool) -> Candidate:
        """Return a candidate that was trained on so many `rows` of its own data, for all of this data."""
        recipe = self._recipes.enforce(rescale_recipe(candidate.recipe, rows, self._data.train_rows))
        return Candidate(self._placed(candidate.architecture), self._first_recipe if needs_tuning else recipe)

    def _place(self, architecture: Architecture) -> Architecture:
        check_blocks(architecture, self._data.types, self._source)
        return self._with_base(self._adapter.adapt(architecture))

    def _with_base(self, architecture: Architecture) -> Architecture:
        if not self._base:
            return architecture
        return merged_with_base(architecture, self._base, self._data.features(self._first_recipe).columns)
