"""A search's folder, as later commands read it."""

import functools
import logging
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autoctr_cli.config.commands import SearchSettings
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.checked import parse
from autoctr_cli.core.errors import UserError
from autoctr_cli.nn.hardware import usable_cores
from autoctr_cli.nn.space.columns import InputColumns
from autoctr_cli.nn.training.data import Fidelity
from autoctr_cli.nn.view import columns_of
from autoctr_cli.runs.directory import read_config, read_manifest
from autoctr_cli.runs.run_data import read_run_data
from autoctr_cli.search.adaptation import StoredSpace
from autoctr_cli.search.journal import read_records, searched_networks
from autoctr_cli.search.leaderboard import Leaderboard, ScoredCandidate
from autoctr_cli.search.trial import Record, Trial
from autoctr_cli.store.arrays import Store
from autoctr_cli.store.cache import cached_folder
from autoctr_cli.store.variants import Variants

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Provenance:
    """What a model's manifest keeps of its search."""

    config: SearchSettings
    fingerprint: str  # of the data that was searched
    seconds: float


@dataclass(frozen=True)
class StoredSearch:
    """A search's folder, with its settings and the records of its networks.

    Example::

        run = StoredSearch.read(Path("runs/search"))
        architecture = run.best.first.architecture
    """

    folder: Path
    manifest: dict[str, Any]
    settings: SearchSettings
    records: list[Record]  # without trees, linear models and promotions

    @classmethod
    def read(cls, folder: Path) -> "StoredSearch":
        """Read a search, finished or not. One in which no network has succeeded raises a `UserError`."""
        manifest = read_manifest(folder, "search")
        records = searched_networks(read_records(folder))
        if not any(record.outcome.status == "ok" for record in records):
            raise UserError(f"{folder} has no finished trial. Continue it: autoctr search resume={folder}")
        settings = parse(SearchSettings, read_config(folder, "search"), str(folder))
        return cls(folder, manifest, settings, records)

    @property
    def fingerprint(self) -> str:
        """The fingerprint of the data that it searched."""
        return self.manifest["data"]["fingerprint"]

    def store(self, cache: str | None = None) -> Store:
        """Return the data that it searched: from the cache, or else encoded again from its files."""
        place = Path(cache or self.settings.cache)
        folder = cached_folder(self.fingerprint, place)
        if folder.exists():
            return Store(folder)
        try:
            variants = Variants(
                self.settings.dataset,
                self.settings.features,
                place,
                usable_cores(self.settings),
                read_run_data(self.folder),
            )
            store = variants.chosen_by_run() or variants.open(variants.requested_refresh)
        except UserError as error:
            raise UserError(
                f"The data of {self.folder}: {error}\nIf it has moved, tell that run: "
                f"autoctr search resume={shlex.quote(str(self.folder))} dataset.path=FILE"
            ) from None
        if variants.run is None:
            log.warning("The data of %s has changed since its search.", self.folder)
        return store

    @functools.cached_property
    def leaderboard(self) -> Leaderboard:
        """The ranking of its networks."""
        return Leaderboard(self.records)

    @functools.cached_property
    def best(self) -> ScoredCandidate:
        """The network whose architecture is in `best.json`."""
        return self.leaderboard.finalists()[0]

    @property
    def space(self) -> StoredSpace:
        """The feature groups and the base of its space."""
        return parse(StoredSpace, self.manifest["space"], str(self.folder))

    def columns(self, recipe: Recipe) -> InputColumns:
        """Return the columns that its networks read under `recipe`, without opening the data."""
        return columns_of(**self.manifest["data"]["features"], recipe=recipe)

    def trial(self, name: str) -> Trial:
        """Return the successful trial with this `Trial.short_name`, or raise a `UserError`."""
        named = {record.trial.short_name: record for record in self.records if record.trial.stage != "reseed"}
        if name not in named:
            raise UserError(
                f"trial: {self.folder} has no trial {name!r}. Give an id of its trials.jsonl, "
                "or a name from its pareto.csv."
            )
        if named[name].outcome.status != "ok":
            raise UserError(f"trial: {name} failed in the search: {named[name].outcome.error}")
        return named[name].trial

    @property
    def fidelity(self) -> Fidelity:
        """The fidelity of its networks, unless they were promoted."""
        return parse(Fidelity, self.manifest["fidelity"], str(self.folder))

    @property
    def train_rows(self) -> int:
        """The number of rows that its networks trained on, unless they were promoted."""
        rows = self.manifest["data"]["splits"]["train"]["rows"]
        return min(rows, self.fidelity.rows or rows)
