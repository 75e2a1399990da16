"""A search run as later commands read it."""

import functools
import logging
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autoctr_cli.data.cache import cached_folder, prepare
from autoctr_cli.data.store import Store
from autoctr_cli.errors import UserError
from autoctr_cli.runs.directory import read_config, read_manifest
from autoctr_cli.runs.journal import Record, read_records
from autoctr_cli.schema import parse
from autoctr_cli.search.leaders import Contender, finalists
from autoctr_cli.space.architecture import DENSE, SPARSE
from autoctr_cli.training.recipe import Recipe
from autoctr_cli.training.recipe_space import RecipeSpace, carry_over
from autoctr_cli.workflows.settings import SearchSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StoredSearch:
    folder: Path
    manifest: dict[str, Any]
    settings: SearchSettings
    records: list[Record]  # at least one of them succeeded

    @classmethod
    def read(cls, folder: Path) -> "StoredSearch":
        manifest, records = read_manifest(folder, "search"), read_records(folder)
        if not any(record.outcome.status == "ok" for record in records):
            raise UserError(f"{folder} has no finished trial. Continue it: autoctr search resume={folder}")
        return cls(
            folder, manifest, parse(SearchSettings, read_config(folder, "search"), str(folder)), records
        )

    @property
    def fingerprint(self) -> str:
        return self.manifest["data"]["fingerprint"]

    def store(self, cache: str | None = None) -> Store:
        """The data that it searched: from the cache, or else encoded again from its files."""
        place = Path(cache or self.settings.cache)
        if (folder := cached_folder(self.fingerprint, place)).exists():
            return Store(folder)
        try:
            store = prepare(self.settings.dataset, place)
        except UserError as error:
            raise UserError(
                f"The data of {self.folder}: {error}\nIf it has moved, tell that run: "
                f"autoctr search resume={shlex.quote(str(self.folder))} dataset.path=FILE"
            ) from None
        if store.summary.fingerprint != self.fingerprint:
            log.warning("The data of %s has changed since its search.", self.folder)
        return store

    @functools.cached_property
    def best(self) -> Contender:
        return finalists(self.records)[0]

    @property
    def groups(self) -> tuple[str, ...]:
        """The raw groups that its best network had, known without opening the data."""
        numeric, categorical = (self.manifest["data"].get(role, 1) for role in ("numeric", "categorical"))
        return (DENSE,) * bool(numeric) + (SPARSE,) * bool(categorical or self.best.recipe.bins)

    def recipe_for(self, recipe: Recipe, recipes: RecipeSpace, rows: int) -> Recipe:
        """A trial's recipe, carried over from the search's subsample to `rows` training rows."""
        searched = self.manifest["data"]["splits"]["train"]["rows"]
        return recipes.enforce(
            carry_over(recipe, min(searched, self.manifest["fidelity"]["rows"] or searched), rows)
        )
