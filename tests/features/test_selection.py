"""The selector finds the keys that were planted, and none in noise."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.config.features import FeatureSettings
from autoctr_cli.features.families.counts import KeyCounts
from autoctr_cli.features.families.rates import KeyRates
from autoctr_cli.features.memory.design import MemoryDesign
from autoctr_cli.features.sample import Sample
from autoctr_cli.features.selection import select_features
from autoctr_cli.model.validation import Validation
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.plugins import Feature, Reads
from autoctr_cli.store.variants import Variants

COLUMNS = [f"c{number:02d}" for number in range(14)]
CELLS = {}  # the raw cells of each store, by its folder


def columns(rng, rows, size=8):
    return pd.DataFrame(rng.integers(size, size=(rows, len(COLUMNS))), columns=COLUMNS)


def validation(folder, frame, logits, rng, folded=False, **keys):
    frame = frame.assign(label=(rng.random(len(frame)) < expit(logits)).astype(int))
    frame.to_csv(folder / "log.csv", index=False)
    spec = DatasetSpec(path=str(folder / "log.csv"), categorical=tuple(COLUMNS), **keys)
    variants = Variants(spec, FeatureSettings(), folder)
    store = variants.open(variants.requested_refresh)
    CELLS[store.folder] = variants.cells
    return Validation(TrainingData(store, {}), folded)


def sample_of(held, design):
    store = held.data.store
    return Sample.of_held_out(store.encoder, held.parts, design, CELLS[store.folder])


def select(held, logits, known=(), family=KeyCounts):
    sample = sample_of(held, held.data.store.encoder.derived.memory)
    return select_features(sample, logits, [family], known)


def keys(selection):
    return [feature.reads().key for feature in selection.features]


def level(held):
    return held.centred([np.zeros((len(rows), 1)) for _, rows in held.parts])[:, 0]


@pytest.mark.parametrize("folded", [False, True])
def test_a_planted_pair_and_a_triple_that_holds_it_are_found_among_hundreds(tmp_path, folded):
    frame = columns(rng := np.random.default_rng(0), 20_000)
    logits = rng.choice([-1, 1], (8, 8))[frame.c03, frame.c09] - 1.0
    logits += 0.8 * rng.choice([-1, 1], (8, 8, 8))[frame.c03, frame.c09, frame.c11]
    held = validation(tmp_path, frame, logits, rng, folded)
    found = select(held, level(held))
    assert found.tested > 100
    assert ("c03", "c09", "c11") in keys(found)[:2]
    assert all({"c03", "c09"} <= set(key) for key in keys(found))
    assert keys(found)[0] not in keys(select(held, level(held), found.features[:1]))


@pytest.mark.parametrize(("level_of_clicks", "folded"), [(-1.0, False), (-4.5, False), (-1.0, True)])
def test_no_key_is_taken_from_noise(tmp_path, level_of_clicks, folded):
    frame = columns(rng := np.random.default_rng(1), 8000, 30)
    held = validation(tmp_path, frame, np.full(len(frame), level_of_clicks), rng, folded)
    assert select(held, level(held)).found == ()


def test_a_column_of_noise_that_the_blend_overfitted_is_doubted_and_not_taken(tmp_path):
    frame = columns(rng := np.random.default_rng(3), 40_000, 400)
    held = validation(tmp_path, frame, np.full(len(frame), -1.0), rng)
    ((train, valid),), slot = held.parts, held.data.store.encoder.slot("c05")
    rates = pd.Series(train.clicks).groupby(train.take().ids[:, slot]).mean()
    learnt = logit(rates[valid.take().ids[:, slot]].to_numpy())
    truth = rng.normal(valid.clicks, 1)  # a calibrated logit, from what else a good blend knows
    found = select(held, held.centred([(truth + 2 * learnt)[:, None]])[:, 0])
    assert (found.found, found.doubted[0]) == ((), "c05")


def test_a_key_whose_clicks_use_up_later_ones_is_found(tmp_path):
    frame = columns(rng := np.random.default_rng(4), 20_000)
    frame["c07"] = np.arange(len(frame)) // 4
    held = validation(tmp_path, frame, np.where(np.arange(len(frame)) % 4, -20, 20), rng)
    assert keys(select(held, level(held)))[0] == ("c07",)


def test_what_the_blend_knows_is_not_found_again(tmp_path):
    frame = columns(rng := np.random.default_rng(2), 10_000)
    frame["truth"] = rng.choice([-1, 1], (8, 8))[frame.c00, frame.c01]
    held = validation(tmp_path, frame, frame.truth, rng, numeric=("truth",))
    truth = np.sign(held.parts[0][1].take().dense[:, 0])
    assert select(held, held.centred([truth[:, None]])[:, 0]).found == ()


def test_a_live_memory_finds_a_key_whose_rate_keeps_changing(tmp_path):
    frame = columns(rng := np.random.default_rng(3), 20_000, 4)
    frame["at"] = np.arange(len(frame))
    moods = rng.choice([-1.5, 1.5], (50, 4, 4))  # of each pair, for 400 rows at a time
    settings = {"time": "at", "refresh": "1s", "keys": (("c00",),)}
    held = validation(tmp_path, frame, moods[frame["at"] // 400, frame.c05, frame.c07], rng, **settings)
    found = select(held, level(held), family=KeyRates)
    assert keys(found)[0] == ("c05", "c07")


@dataclass(frozen=True)
class SameValue(Feature):
    source: str  # a user may give a field this name, so no method of `Feature` may have it
    target: str

    @classmethod
    def propose(cls, schema):
        return [cls("c00", name) for name in COLUMNS[1:]]

    def reads(self):
        return Reads(categories=[self.source, self.target])

    def transform(self, state, row):
        return [row[self.source] == row[self.target]]


def test_a_feature_that_compares_two_columns_is_judged_by_their_values(tmp_path):
    frame = columns(rng := np.random.default_rng(5), 10_000)
    held = validation(tmp_path, frame, 2.0 * (frame.c00 == frame.c06) - 1, rng)
    sample = sample_of(held, MemoryDesign((), (0.3,), 100))
    assert select_features(sample, level(held), [SameValue]).features == [SameValue("c00", "c06")]


def test_a_users_family_that_gives_nothing_is_named_with_how_near_it_came(tmp_path):
    frame = columns(rng := np.random.default_rng(6), 4000)
    held = validation(tmp_path, frame, np.full(len(frame), -1.0), rng)
    sample = sample_of(held, MemoryDesign((), (0.3,), 100))
    selection = select_features(sample, level(held), [KeyCounts, SameValue])
    built_in, rejected = selection.rejected
    assert built_in.family == "counts"
    assert built_in.best not in selection.describe()
    assert (rejected.family, rejected.tested) == (SameValue.family(), 13)
    assert 0 < rejected.evidence < 1
    assert f"The nearest was {rejected.best}" in selection.describe()


def test_no_raw_cell_is_read_of_a_number_that_takes_no_part_or_of_a_vector_that_nobody_asks_for(tmp_path):
    rng = np.random.default_rng(7)
    numbers = pd.DataFrame(rng.normal(size=(300, 100)).round(2)).add_prefix("n")
    vectors = [str(vector) for vector in rng.normal(size=(300, 3)).round(2).tolist()]
    frame = columns(rng, 300).join(numbers).assign(vector=vectors)
    sample = sample_of(validation(tmp_path, frame, np.zeros(300), rng), MemoryDesign((), (0.5,), 100))
    sample.from_memory(SameValue("c00", "c01"))
    read = set(sample.cells._latest[0].chunks[0].columns)
    assert read >= set(sample.schema.ranking)
    assert not read & {"n99", "vector"}
