"""Open a data set's stores, which all have the same rows and differ in their derived features."""

import functools
import hashlib
import json
import logging
import shlex
import time
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from autoctr_cli.config.dataset import NEVER, DatasetSpec
from autoctr_cli.config.features import FeatureSettings
from autoctr_cli.core.checked import plain
from autoctr_cli.core.spill import Spill
from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.schema.roles import stated_outcomes
from autoctr_cli.data.schema.splits import Log
from autoctr_cli.features.catalogue import check_own_families, permits
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.feature import Feature
from autoctr_cli.features.log_cells import LogCells
from autoctr_cli.features.memory.design import MemoryDesign
from autoctr_cli.features.text_model.model import TextModel
from autoctr_cli.features.text_model.sources import find_encoder
from autoctr_cli.store.arrays import Store
from autoctr_cli.store.cache import build_once, cached_folder, prepare
from autoctr_cli.store.deriving import derive_store
from autoctr_cli.store.identity import RunData, Source
from autoctr_cli.store.key_suggestions import suggested_keys
from autoctr_cli.store.keys import encoded_log
from autoctr_cli.store.memory_design import chosen_design, empty_design
from autoctr_cli.store.narrowing import narrow_store
from autoctr_cli.store.snapshot import Snapshot
from autoctr_cli.store.text_vectors import CachedEncoder

log = logging.getLogger(__name__)

# This is part of each derived store's fingerprint. Raise it when a change to the code gives other derived
# features for the same settings, so that cached stores are built again.
_DERIVATION_VERSION = 4
_DIGEST_CHARACTERS = 12


class Variants:
    """The entry point to a data set: it opens the data as a `Store`, with or without a memory.

    Creating it encodes the log's own columns as the `flat` store, unless the cache has that already. A
    *variant* has the same rows and splits, plus derived features. Each is built when it is first opened, and
    is cached too. Variants exist so that a run can compare them, to test whether a memory helps.

    A variant is named by the `refresh` of its memory:

    - None has no memory. It has only the config's crosses, sequences and text model, or else is `flat`.
    - "never" has a frozen memory, which does not learn from new rows as they are scored.
    - A duration such as "60s" has a live memory, in which each row sees the rows that are that much older.

    >>> from autoctr_cli.core.mapped import temporary_cache
    >>> spec = DatasetSpec(generate=1000, label="clicked", keys=(("ad",),))
    >>> with temporary_cache() as cache:
    ...     variants = Variants(spec, FeatureSettings(), Path(cache))
    ...     store = variants.open(variants.requested_refresh)
    >>> variants.requested_refresh, variants.open(None) is variants.flat
    ('never', True)
    >>> [feature.reads().key for feature in store.encoder.derived.memory.features]
    [('ad',)]

    Attributes:
        spec: The `dataset` config.
        flat: The store of the log's own columns, without derived features.
        requested_refresh: The `refresh` of the variant that the config asks for.
        memory_is_optional: Whether the memory may be left out if it does not help on the validation rows.
        run: The `earlier` run if this is that run's data, and otherwise None.
        text_model_seconds: How long it took to fetch `features.text_model` and to embed the texts.
    """

    def __init__(
        self,
        spec: DatasetSpec,
        settings: FeatureSettings,
        cache: Path,
        threads: int = 1,
        earlier: RunData | None = None,
    ) -> None:
        """Open or encode the flat store.

        Args:
            spec: The `dataset` config.
            settings: The `features` config.
            cache: The folder that holds all the stores.
            threads: How many threads may hash and parse the files, and embed the texts.
            earlier: A stored run that is being continued or built on. If `spec` describes its data, the store
                gets that run's order of files and column roles, so that its results stay valid.
        """
        check_own_families(settings)  # before the encoding, which takes long
        started = time.monotonic()
        self._sentence_encoder = _sentence_encoder(settings, cache)
        self.text_model_seconds = time.monotonic() - started
        self.spec = spec
        self._settings = settings
        self._cache = cache
        self._snapshot = Snapshot(spec, threads)
        self.run: RunData | None = None
        files_of_earlier = earlier.find_files(spec, self._snapshot) if earlier else None
        if files_of_earlier is not None:
            self._snapshot.files = files_of_earlier
            self.run = earlier
        self.flat = prepare(spec, cache, threads, self._snapshot, self.run)
        if self.run and self.run.splits != self.flat.summary.splits:
            log.warning(
                "This version of autoctr splits the files differently than the earlier run did, so they are "
                "treated as new data."
            )
            self.run = None
            self.flat = prepare(spec, cache, threads, self._snapshot)
        started = time.monotonic()
        self._text_model = self._fit_text_model(threads)
        self.text_model_seconds += time.monotonic() - started
        self.requested_refresh = _requested_refresh(spec, settings)
        self.memory_is_optional = settings.memory == "auto"
        if settings.derive and spec.time and not spec.user:
            self._suggest_keys()

    @property
    def log(self) -> Log:
        """The log that the stores were encoded from, for reading its raw cells again."""
        return encoded_log(self.spec, self._snapshot, self.flat)

    def cut_log(self) -> Log:
        """Return the `log`, cut into the splits that the stores have."""
        return self.log.cut_by_time()

    @property
    def cells(self) -> LogCells:
        """The raw cells behind the stores' rows, on which the selector tests features."""
        summary = self.flat.summary
        train_rows = summary.splits["train"].rows
        return LogCells(self.cut_log, train_rows, self.outcome_columns, summary.notices.unencoded_dates)

    @functools.cached_property
    def outcome_columns(self) -> tuple[str, ...]:
        """The stated outcomes and the suspected leaks whose earlier cells may be read.

        A side table's are not, since they may be totals over all time. A run that continues another has that
        one's suspects, which its own log or config may not allow.
        """
        suspects = self.flat.summary.notices.suspects_left_out
        if not (suspects or self.spec.outcome_columns):
            return ()
        source = self.log
        barred = set(map(fold_name, [*source.joins.columns, *self.spec.drop]))
        readable = set(map(fold_name, source.names)) - barred
        outcomes = dict.fromkeys([*stated_outcomes(source), *suspects])
        return tuple(name for name in outcomes if fold_name(name) in readable)

    @property
    def follows_pace(self) -> bool:
        """Whether the half-lives follow the items' turnover. An earlier run's members keep those they had."""
        return self.run is None or not self.run.memory or self.run.follows_pace

    @property
    def source(self) -> Source:
        """The identity of the files, which a run's manifest stores in order to recognise them later."""
        return Source.of(self._snapshot)

    def open(self, refresh: str | None) -> Store:
        """Return the variant with this `refresh`, and build it first if the cache lacks it.

        Even with a `refresh`, the store has no memory if feature selection finds no key worth counting.
        """
        fingerprint = self.fingerprint(refresh)
        if fingerprint == self.flat.summary.fingerprint:
            return self.flat
        if refresh:
            description = f"point-in-time click counts (refresh={refresh})"
        elif self.spec.crosses or self.spec.sequences:
            description = "sequences and feature crosses"
        else:
            description = "the rows for the text model"
        return self._derive(fingerprint, description, self._text_model, refresh)

    def fingerprint(self, refresh: str | None) -> str:
        """Return the fingerprint of the variant with this `refresh`, without building it."""
        spec = self.spec
        flat_fingerprint = self.flat.summary.fingerprint
        if not (self._settings.derive and (refresh or spec.crosses or spec.sequences or self._text_model)):
            return flat_fingerprint
        facts = [*_derivation_settings(spec, self._settings, refresh), self.follows_pace]
        if self._sentence_encoder and self._text_model:
            facts.append(self._sentence_encoder.digest)
        return f"{flat_fingerprint}-d{_digest(facts)}"

    def design_of(self, store: Store) -> MemoryDesign:
        """Return the design of a variant's memory. If it has none, return an empty one to add features to."""
        return store.encoder.derived.memory or self._empty_design

    def with_memory(
        self,
        store: Store,
        design: MemoryDesign,
        description: str = "the features that the search has selected",
    ) -> Store:
        """Return a store like the variant `store`, but with a memory of this design in place of its own.

        This is how the features that a search has selected are computed for all the rows. If the design has
        just the features that the variant has, the variant itself is returned. Added features that the
        settings rule out, as `features.memory=false` does those with a state, are left out. `description`
        tells the user what is being computed.
        """
        added = [feature for feature in design.added if permits(self._settings, type(feature))]
        design = design.holding(design.features, added)
        current = store.encoder.derived.memory
        if design.all_features == (current.all_features if current else ()):
            return store
        design = _without_needless_time(design, store.encoder)
        code_digests = [feature.code_digest() for feature in design.added]  # a user may edit their feature
        fingerprint = f"{store.summary.fingerprint}-w{_digest([plain(design), code_digests])}"
        return self._derive(fingerprint, description, store.encoder.text_model, None, design)

    def with_only(self, store: Store, added: Collection[Feature]) -> Store:
        """Return a store from `with_memory` without its added features other than these."""
        wide = store.encoder.derived.memory
        if not wide or set(wide.added) <= set(added):
            return store
        design = _without_needless_time(wide.with_only(added), store.encoder)
        fingerprint = f"{store.summary.fingerprint}-n{_digest(plain(design))}"
        kept = design if design.all_features else None
        folder = cached_folder(fingerprint, self._cache)
        build_once(folder, lambda draft, _: narrow_store(store, kept, fingerprint, draft), self._snapshot)
        return Store(folder, self.spec.user)

    def chosen_by_run(self) -> Store | None:
        """Return the variant that the earlier run chose, with a memory or without.

        The result is None if this is not that run's data, or if the config now derives other features.
        """
        run = self.run
        if run is None:
            return None
        settings_then = _derivation_settings(run.dataset, run.features, run.dataset.refresh)
        settings_now = _derivation_settings(self.spec, self._settings, self.spec.refresh)
        if settings_then != settings_now:
            return None
        left_memory_out = self.memory_is_optional and not run.memory
        return self.open(None if left_memory_out else self.requested_refresh)

    def has_rows_of(self, other: RunData) -> bool:
        """Return whether a stored run had the same files, splits of the same sizes, and the same weights."""
        same_splits = other.splits == self.flat.summary.splits and other.dataset.weight == self.spec.weight
        return same_splits and other.source.describes(self._snapshot.files, self._snapshot)

    @functools.cached_property
    def _empty_design(self) -> MemoryDesign:
        design, _ = empty_design(self.flat, self.cut_log(), self._settings)
        return design

    def _fit_text_model(self, threads: int) -> TextModel | None:
        """Return the text model of the variants, or None if there is no sentence encoder or no text."""
        if not self._sentence_encoder:
            return None
        if not self.flat.encoder.texts:
            log.warning(
                "features.text_model is not used, since no column is read as text. If one is a text, name it "
                "in dataset.text."
            )
            return None
        return self._sentence_encoder.fitted(self.spec, self.flat, self._snapshot, threads)

    def _suggest_keys(self) -> None:
        """Tell the user which columns might be `dataset.user` and `dataset.item`, if any look like them."""
        keys = suggested_keys(self.flat.encoder, self.spec)
        suggestions = [shlex.quote(f"dataset.{key}={name}") for key, name in keys.items()]
        if suggestions:
            log.warning(
                "This log has a time but no dataset.user. The past clicks of each user and item are often "
                "the strongest features. Try %s, and dataset.refresh=60s if you can send new clicks to the "
                "served model that quickly.",
                " ".join(suggestions),
            )

    def _derive(
        self,
        fingerprint: str,
        description: str,
        text_model: TextModel | None,
        refresh: str | None,
        design: MemoryDesign | None = None,
    ) -> Store:
        """Open the derived store with this fingerprint, and build it first if the cache lacks it.

        If `refresh` is given, the memory is designed here. Otherwise it is `design`, which may be None.
        `description` tells the user what is being computed.
        """

        def build(draft: Path, spill: Spill) -> None:
            log.info("Computing %s", description)
            # Tables of events keep the config's own `refresh`, with which the flat store was encoded.
            source = self.log
            source = replace(source, spec=source.spec.with_refresh(refresh or NEVER)).cut_by_time()
            memory = (
                chosen_design(self.flat, source, self._settings, self.follows_pace) if refresh else design
            )
            derive_store(self.flat.with_text_model(text_model), source, memory, fingerprint, draft, spill)

        folder = cached_folder(fingerprint, self._cache)
        build_once(folder, build, self._snapshot)
        return Store(folder, self.spec.user)


def _sentence_encoder(settings: FeatureSettings, cache: Path) -> CachedEncoder | None:
    """Find or download `features.text_model`, unless there is none or no feature could use it."""
    if not settings.text_model:
        return None
    if not settings.derive:
        log.warning("features.text_model is not used, since features.derive is false.")
        return None
    return CachedEncoder(find_encoder(settings.text_model), cache)


def _without_needless_time(design: MemoryDesign, encoder: Encoder) -> MemoryDesign:
    """Return a design that is live only if it has states, and that has a time only if that may be read."""
    if design.has_state:
        return design
    design = replace(design, lag=None, stale_share=0.0)
    timeless = replace(design, time=None)
    ignores_time = design.is_row_wise and all(feature.suits(encoder, timeless) for feature in design.added)
    return timeless if ignores_time else design


def _requested_refresh(spec: DatasetSpec, settings: FeatureSettings) -> str | None:
    """Return the `refresh` of the variant that the config asks for, which is None if it wants no memory."""
    if not settings.derive or settings.memory is False or not spec.wants_memory:
        return None
    return NEVER if spec.lag is None else spec.refresh


def _derivation_settings(spec: DatasetSpec, settings: FeatureSettings, refresh: str | None) -> list[object]:
    """Return the settings that decide the derived features of the variant with this `refresh`."""
    facts: list[object] = [_DERIVATION_VERSION, spec.crosses, spec.user]
    if refresh:
        spec = spec.with_refresh(refresh)
        facts += [spec.lag, spec.impression_lag, spec.item, spec.keys, spec.negative_rate]
        # `memory` and `families` only steer the choice among variants and the search, so they are masked.
        # A text model goes by its content, and not by its name.
        facts.append(plain(replace(settings, memory=True, families=(), text_model=None)))
    return facts


def _digest(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:_DIGEST_CHARACTERS]
