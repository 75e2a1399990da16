"""The encodings of one data set, which share their rows and differ in what they remember."""

import functools
import hashlib
import json
import logging
import shlex
from dataclasses import replace
from pathlib import Path

from autoctr_cli.config.dataset import NEVER, DatasetSpec, FeatureSettings
from autoctr_cli.core.checked import plain
from autoctr_cli.core.spill import Spill
from autoctr_cli.data.schema.splits import Log
from autoctr_cli.features.memory.design import MemoryDesign
from autoctr_cli.store.arrays import Store
from autoctr_cli.store.cache import build_once, cached_folder, prepare
from autoctr_cli.store.deriving import derive_store
from autoctr_cli.store.identity import RunData, Source
from autoctr_cli.store.key_suggestions import suggested_keys
from autoctr_cli.store.keys import encoded_log
from autoctr_cli.store.memory_design import chosen_design, empty_design
from autoctr_cli.store.snapshot import Snapshot

log = logging.getLogger(__name__)

_RULES = 2  # of deriving. Others would give other features, so they take a new number and a new key


class Variants:
    """Each is named by its `refresh`, or by None if it has no memory, and is encoded when first opened."""

    def __init__(
        self,
        spec: DatasetSpec,
        settings: FeatureSettings,
        cache: Path,
        threads: int = 1,
        earlier: RunData | None = None,
    ) -> None:
        """If this is the data of the `earlier` run, it is encoded with the rows and roles of that run."""
        self.spec, self._settings, self._cache = spec, settings, cache
        self._snapshot = Snapshot(spec, threads)
        self.run: RunData | None = None  # the earlier run, if this is its data
        if earlier and (files := earlier.find_files(spec, self._snapshot)) is not None:
            self._snapshot.files = files
            self.run = earlier
        self.flat = prepare(spec, cache, threads, self._snapshot, self.run)
        if self.run and self.run.splits != self.flat.summary.splits:
            log.warning("This release splits the files into other rows than the earlier run had.")
            self.run = None
            self.flat = prepare(spec, cache, threads, self._snapshot)
        wanted = settings.derive and settings.memory is not False and spec.wants_memory
        self.asked = (NEVER if spec.lag is None else spec.refresh) if wanted else None
        self.optional = settings.memory == "auto"  # whether validation may leave the memory out
        if settings.derive and spec.time and not spec.user:
            self._suggest_keys()

    def _suggest_keys(self) -> None:
        """Name columns for the keys that are not set, among the columns that no key has yet."""
        keys = suggested_keys(self.flat.encoder, self.spec.item)
        suggestions = [shlex.quote(f"dataset.{key}={name}") for key, name in keys.items()]
        if suggestions:
            log.warning(
                "This log has a time but no dataset.user. What each user and item did before often predicts "
                "most. Try %s, and dataset.refresh=60s if you can keep the counts that fresh.",
                " ".join(suggestions),
            )

    @property
    def log(self) -> Log:
        """The files, to be read again."""
        return encoded_log(self.spec, self._snapshot.files, self.flat)

    @property
    def source(self) -> Source:
        return Source.of(self._snapshot)

    def has_rows_of(self, other: RunData) -> bool:
        """Whether another run split the same files into the same rows, with the same weights."""
        same_splits = other.splits == self.flat.summary.splits and other.dataset.weight == self.spec.weight
        return same_splits and other.source.describes(self._snapshot.files, self._snapshot)

    def open(self, refresh: str | None) -> Store:
        if (fingerprint := self.fingerprint(refresh)) == self.flat.summary.fingerprint:
            return self.flat
        what = f"the memory, with refresh={refresh}" if refresh else "sequences and crosses"
        return self._derive(fingerprint, what, refresh)

    def design_of(self, store: Store) -> MemoryDesign:
        """Return the design of a variant's memory, or if it has none, an empty one for features to join."""
        return store.encoder.derived.memory or self._empty_design

    def with_memory(self, store: Store, design: MemoryDesign) -> Store:
        """Return a variant's rows with a memory of this design in the place of its own."""
        held = store.encoder.derived.memory
        if design.all_features == (held.all_features if held else ()):
            return store
        if not design.has_state:  # there is nothing that could be fed, or go stale
            design = replace(design, lag=None, stale_share=0.0)
        code = [feature.code_digest() for feature in design.added]
        fingerprint = f"{store.summary.fingerprint}-w{_digest([plain(design), code])}"
        return self._derive(fingerprint, "the features that the search has selected", None, design)

    @functools.cached_property
    def _empty_design(self) -> MemoryDesign:
        return empty_design(self.flat, self.log.cut_by_time(), self._settings)[0]

    def chosen_by_run(self) -> Store | None:
        """Return the variant that the earlier run trained on, unless this one derives other features."""
        if self.run is None:
            return None
        if _derivation(self.run.dataset, self.run.features, self.run.dataset.refresh) != _derivation(
            self.spec, self._settings, self.spec.refresh
        ):
            return None
        return self.open(self.asked if self.run.memory or not self.optional else None)

    def fingerprint(self, refresh: str | None) -> str:
        spec, flat = self.spec, self.flat.summary.fingerprint
        if not (self._settings.derive and (refresh or spec.crosses or spec.sequences)):
            return flat
        return f"{flat}-d{_digest(_derivation(spec, self._settings, refresh))}"

    def _derive(
        self, fingerprint: str, what: str, refresh: str | None, design: MemoryDesign | None = None
    ) -> Store:
        """Open or build a variant. With a `refresh`, its memory is designed here, and else it is `design`."""

        def build(draft: Path, spill: Spill) -> None:
            log.info("Deriving %s", what)
            spec = replace(self.spec, refresh=refresh or NEVER)
            source = encoded_log(spec, self._snapshot.files, self.flat).cut_by_time()
            memory = chosen_design(self.flat, source, self._settings) if refresh else design
            derive_store(self.flat, source, memory, fingerprint, draft, spill)

        build_once(folder := cached_folder(fingerprint, self._cache), build, self._snapshot)
        return Store(folder, self.spec.user)


def _derivation(spec: DatasetSpec, settings: FeatureSettings, refresh: str | None) -> list[object]:
    """Return all that decides the derived features of the variant with this `refresh`."""
    facts: list[object] = [_RULES, spec.crosses, spec.user]
    if refresh:
        facts += [replace(spec, refresh=refresh).lag, spec.item, spec.keys, spec.negative_rate]
        facts += [plain(replace(settings, memory=True, families=()))]
    return facts


def _digest(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:12]
