"""What holds for every built-in family of the memory. `family_cases/` has each family's naive loop."""

import copy
import functools
import tempfile
from dataclasses import replace

import numpy as np
import pytest
from family_cases import all_cases
from family_cases.log import LAG, LONGEST_DELAY, Log, Seen, as_dict, draw_outcomes, without_outcomes
from family_cases.text_model import ENCODER

from autoctr_cli.config.features import FeatureSettings
from autoctr_cli.core.spill import Spill
from autoctr_cli.data.io.dicts import DictReader, as_chunk
from autoctr_cli.data.schema.keys import SECOND
from autoctr_cli.features.base import FAMILIES, dump_feature, find_family, load_feature
from autoctr_cli.features.encoding import intake
from autoctr_cli.features.encoding.encoder_storage import load_encoder, save_encoder
from autoctr_cli.features.encoding.respelling import Respeller
from autoctr_cli.features.feature import Feature
from autoctr_cli.features.identity.labelled import LabelledReader
from autoctr_cli.features.identity.ledger import Ledger
from autoctr_cli.features.identity.scheme import IdentityScheme
from autoctr_cli.features.layout import SlotColumn
from autoctr_cli.features.memory.design import kernels
from autoctr_cli.features.memory.events import MemoryValues
from autoctr_cli.features.memory.memory import Memory
from autoctr_cli.features.memory.storage import BEFORE_TEST_FILE, MEMORY_FILE, load_memory, save_memory
from autoctr_cli.features.visibility import Visibility, period_horizons
from autoctr_cli.serving.runtime.coder import Coder
from autoctr_cli.store.memory_design import frozen_periods
from autoctr_cli.store.remembering import remember
from autoctr_cli.store.variants import Variants

CASES = all_cases()
REFRESH = {"live": f"{LAG}s", "frozen": "never", "timeless": None}

every_case = pytest.mark.parametrize(
    ("kind", "case"),
    [
        pytest.param(kind, case, id=f"{kind}-{case.name}")
        for kind in REFRESH
        for case in CASES
        if REFRESH[kind] or not case.needs_time
    ],
)


class Trained:
    """A log's store with the features of all the cases, and what each other path gives for the same rows."""

    def __init__(self, kind, folder):
        self.kind = kind
        self.folder = folder
        self.refresh = REFRESH[kind]
        self.log = Log(requests=240, users=12, items=30)
        self.settings = FeatureSettings(stale_share=0, text_model=str(ENCODER.write(folder / "tiny")))
        self.variants = Variants(self.log.write(folder, self.refresh), self.settings, folder / "cache")
        base = self.variants.open(None)
        design = self.variants.design_of(base)
        cases = [case for case in CASES if self.refresh or not case.needs_time]
        self.features = {case.name: case.feature(design, base.encoder) for case in cases}
        self.store = self.variants.with_memory(base, design.holding([], list(self.features.values())))
        (folder / "encoder").mkdir()
        save_encoder(self.store.encoder.without_rare(1), folder / "encoder")
        self.encoder = load_encoder(folder / "encoder")
        self.design = self.encoder.derived.memory
        self.test_rows = self.log.rows[self.log.splits["test"]]
        # Rows that come after the whole log, of which some have a user or an item that is new.
        later = Log(requests=20, users=15, items=34, seed=1).rows
        self.later_rows = [self._after_the_log(row) for row in later]

    def of(self, case, values):
        """One case's columns among the memory's `values`."""
        columns = self.features[case.name].columns()
        if isinstance(columns[0], SlotColumn):
            return values.ids[:, self.design.layout.slot_positions(columns)]
        return values.numbers[:, self._number_positions(case)]

    def assert_naive(self, case, values, rows, seen):
        """Compare standardised `values` with the case's loop, which gives None for what it leaves open."""
        feature = self.features[case.name]
        pairs = zip(rows, seen, strict=True)
        naive = np.array([case.naive(feature, without_outcomes(row), sees) for row, sees in pairs], object)
        is_stated = np.not_equal(naive, None)
        expected = np.where(is_stated, naive, 0).astype(np.float32)
        assert (np.nanstd(np.where(is_stated, expected, np.nan), axis=0) > 0).any(), "the case shows nothing"
        found = self.of(case, values)
        if found.dtype.kind == "f":
            moments = np.float32([self.design.means, self.design.scales])[:, self._number_positions(case)]
            expected = kernels().standardised(expected, np.ascontiguousarray(moments)) * moments[1]
            found = found * moments[1]
        np.testing.assert_allclose(np.where(is_stated, found, expected), expected, 1e-5, case.tolerance)

    @functools.cached_property
    def stored(self):
        """The memory's columns of all the rows, as the members are trained and judged on them."""
        parts = [self.store.rows(split).features for split in self.log.splits]
        dense = np.concatenate([part.dense for part in parts])
        ids = np.concatenate([part.ids for part in parts])
        layout = self.encoder.layout
        own = self.design.layout
        return MemoryValues(
            dense[:, layout.number_positions(own.numbers)], ids[:, layout.slot_positions(own.slots)]
        )

    @functools.cached_property
    def seen(self):
        """What each row of the log may see."""
        log = self.log
        train = log.rows[log.splits["train"]]
        held_out = len(log.rows) - len(train)
        if self.kind == "timeless":
            groups = Visibility.other_folds(self.variants.flat.rows("train")).groups
            folds = {row.request: fold for row, fold in zip(train, groups.tolist(), strict=True)}
            return [
                Seen(log, None, lambda other, own=own: folds.get(other.request, own) != own, self.encoder)
                for own in [*groups.tolist(), *[None] * held_out]
            ]
        horizons = [row.time - LAG for row in log.rows]
        if self.kind == "frozen":
            times = np.array([row.time for row in train]) * SECOND
            periods = period_horizons(times, frozen_periods(self.variants.flat))
            horizons = [*(periods(times) / SECOND), *[train[-1].time] * held_out]
        return [Seen(log, horizon, encoder=self.encoder) for horizon in horizons]

    @functools.cached_property
    def with_the_unseen_changed(self):
        """One request's raw values, before and after all that it may not see is changed."""
        log = copy.deepcopy(self.log)
        train = log.rows[log.splits["train"]]
        place = 3 * len(train) // 4
        own = [number for number, row in enumerate(train) if row.request == train[place].request]
        sees = self.seen[place]
        visible = {(row.request, row.item): sees.is_click(row) for row in sees.rows()}
        rng = np.random.default_rng(0)
        for row in log.rows:
            if (row.request, row.item) not in visible:
                draw_outcomes(rng, row, 1 - row.click)
            elif not visible[row.request, row.item]:
                row.click = 0  # a click that was still to come
        # The other unseen requests swap their users and prices, which keeps the values of each column.
        others = [row for row in train if (row.request, row.item) not in visible]
        others = [row for row in others if row.request != train[place].request]
        for row, cells in zip(others, [(row.user, row.price) for row in reversed(others)], strict=True):
            row.user, row.price = cells
        folder = self.folder / "changed"
        changed = Variants(log.write(folder, self.refresh), self.settings, folder / "cache")
        return [self._raw_training_values(variants).take(own) for variants in (self.variants, changed)]

    def look_up(self, memory, rows, path, encoder=None):
        """The memory's columns of new rows, by one of the ways to read them."""
        encoder = encoder or self.encoder
        dicts = [as_dict(row, self.refresh) for row in rows]
        columns = DictReader(encoder.dialect, encoder.columns, []).columns(dicts, {})
        if path == "fast":
            _, values, times = self._coder.encode(columns, len(rows), {})
            return memory.look_up(values, times)
        # `Model.encode` and the runtime's slow path both read rows in this way.
        chunk = as_chunk(columns, len(rows), encoder.dialect)
        events = encoder.events(intake.respell_and_join(encoder, Respeller(encoder), chunk, {}), False)
        return memory.look_up(events.values, events.times)

    def observe(self, memory, ledger, rows):
        dicts = [as_dict(row, self.refresh, "click", "clicked_at", "play_time") for row in rows]
        memory, ledger, _ = self._reader.of_dicts(dicts, memory, {}).count_once(memory, ledger)
        return memory, ledger

    @functools.cached_property
    def served(self):
        """The test rows' columns by each path. A live memory is fed with each request once it is scored."""
        memory = self._memory(BEFORE_TEST_FILE if self.kind == "live" else MEMORY_FILE)
        if self.kind != "live":
            return {path: self.look_up(memory, self.test_rows, path) for path in ("fast", "slow")}
        ledger = self._empty_ledger
        answers = {"fast": [], "slow": []}
        for request in dict.fromkeys(row.request for row in self.test_rows):
            rows = self.log.rows_with({"request": request})
            for path, parts in answers.items():
                parts.append(self.look_up(memory, rows, path))
            memory, ledger = self.observe(memory, ledger, rows)
        return {
            path: MemoryValues(*map(np.concatenate, zip(*parts, strict=True)))
            for path, parts in answers.items()
        }

    @functools.cached_property
    def after_observing(self):
        """The later rows' columns from the store's memory, and from ones that were fed in other ways."""
        rows = self.log.rows
        shuffled = [rows[place] for place in np.random.default_rng(0).permutation(len(rows))]
        memories = {"trained": replace(self._memory(MEMORY_FILE), training_only=None)}
        for name, order, batches in (("at once", rows, 1), ("in order", rows, 7), ("shuffled", shuffled, 5)):
            memory = Memory.empty(self.design)
            ledger = self._empty_ledger
            for places in np.array_split(np.arange(len(rows)), batches):
                memory, ledger = self.observe(memory, ledger, [order[place] for place in places])
                save_memory(self.folder / "saved", memory.settle() if batches > 1 else memory)
                memory = load_memory(self.folder / "saved", self.design)
            memories[name] = memory
        return {name: self.look_up(memory, self.later_rows, "fast") for name, memory in memories.items()}

    def _after_the_log(self, row):
        vars(row).update(self.log.cells_of_item(row.item), region=self.log.regions.get(row.user))
        row.time = self.log.rows[-1].time + 5 * LAG
        return row

    def _number_positions(self, case):
        names = [column.name for column in self.design.layout.numbers]
        return [names.index(column.name) for column in self.features[case.name].columns()]

    def _raw_training_values(self, variants):
        design = replace(self.design, means=(), scales=())
        with tempfile.TemporaryFile() as file:
            remembered = remember(variants.open(None), variants.cut_log(), design, self.folder, Spill(file))
            answers, pieces = remembered.answers["train"]
            return MemoryValues(*map(np.concatenate, zip(*map(answers, pieces), strict=True)))

    def _memory(self, name):
        return load_memory(self.store.folder / name, self.design)

    @functools.cached_property
    def _coder(self):
        return Coder(self.encoder, Respeller(self.encoder))

    @functools.cached_property
    def _empty_ledger(self):
        return Ledger.empty(IdentityScheme.of(self.encoder, 10_000, item="item"), labels=1)

    @functools.cached_property
    def _reader(self):
        return LabelledReader(self.encoder, self._empty_ledger.scheme, Respeller(self.encoder))


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    return functools.cache(lambda kind: Trained(kind, tmp_path_factory.mktemp(kind)))


def test_every_built_in_class_of_the_memory_has_a_case(train):
    of_the_memory = {name for name in FAMILIES if issubclass(find_family(name, name), Feature)}
    assert {case.family for case in CASES} == of_the_memory
    features = train("live").features
    assert [features[case.name].family() for case in CASES] == [case.family for case in CASES]


def test_features_are_stored_as_they_are_and_have_words_of_their_own(train):
    features = list(train("live").features.values())
    assert [load_feature(dump_feature(feature)) for feature in features] == features
    assert len({feature.describe() for feature in features}) == len(features)


@pytest.mark.parametrize("kind", REFRESH)
def test_a_store_without_some_features_keeps_the_values_and_the_states_of_the_others(train, kind):
    trained = train(kind)
    kept = list(trained.features.values())[::2]
    store = trained.variants.with_only(trained.store, kept)
    design = store.encoder.derived.memory
    assert design.added == tuple(kept)
    numbers = trained.design.layout.number_positions(design.layout.numbers)
    stored = store.rows("test").features.dense[:, -len(numbers) :]
    assert (stored == trained.stored.numbers[trained.log.splits["test"], numbers]).all()
    memory = replace(load_memory(store.folder / MEMORY_FILE, design), training_only=None)
    looked_up = trained.look_up(memory, trained.later_rows, "slow", store.encoder).numbers
    assert (looked_up == trained.after_observing["trained"].numbers[:, numbers]).all()


@every_case
def test_the_training_store_has_what_a_naive_loop_gives(train, kind, case):
    trained = train(kind)
    places = np.arange(0, len(trained.log.rows), 5)
    rows = [trained.log.rows[place] for place in places]
    trained.assert_naive(case, trained.stored.take(places), rows, [trained.seen[place] for place in places])


@every_case
def test_nothing_that_a_row_may_not_see_changes_its_values(train, kind, case):
    trained = train(kind)
    before, after = trained.with_the_unseen_changed
    np.testing.assert_allclose(trained.of(case, after), trained.of(case, before), 1e-5, 1e-6)


@every_case
def test_the_runtime_gives_the_test_rows_what_the_store_has(train, kind, case):
    trained = train(kind)
    stored = trained.of(case, trained.stored)[trained.log.splits["test"]]
    for path, values in trained.served.items():
        np.testing.assert_allclose(trained.of(case, values), stored, atol=1e-4, err_msg=path)


@every_case
def test_rows_may_be_observed_in_any_batches_and_order_and_saved_in_between(train, kind, case):
    trained = train(kind)
    log = trained.log
    last_event = log.rows[-1].time + LONGEST_DELAY  # at which the last play times count
    horizon = {"live": trained.later_rows[0].time - LAG, "frozen": last_event, "timeless": None}[kind]
    seen = Seen(log, horizon, lambda row: True, trained.encoder)
    answers = trained.after_observing
    trained.assert_naive(case, answers["trained"], trained.later_rows, [seen] * len(trained.later_rows))
    expected = trained.of(case, answers["trained"])
    for name, values in answers.items():
        np.testing.assert_allclose(trained.of(case, values), expected, atol=1e-3, err_msg=name)
