"""Training hides the ids of columns whose values turn over."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from scipy.special import expit

from autoctr_cli.config.dialect import Dialect
from autoctr_cli.config.labels import Label
from autoctr_cli.config.recipe import AUTO_TRAINER, PAPER_TRAINER, Recipe
from autoctr_cli.data.schema.fields import MISSING, RESERVED, UNKNOWN
from autoctr_cli.features.encoding.columns import NumericColumn, Vocabulary
from autoctr_cli.features.encoding.derived import Derived
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.features.families.crosses import Cross
from autoctr_cli.features.turnover import Turnover, find_turnovers
from autoctr_cli.nn.blocks.catalogue import buildable_types
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.space.named import deepfm
from autoctr_cli.nn.space.plan import make_plan
from autoctr_cli.nn.training import loop
from autoctr_cli.nn.training.id_dropout import IdDropout
from autoctr_cli.nn.training.recipe_space import RecipeSpace
from autoctr_cli.nn.view import FeatureView

SIZES = {"site": 5, "title": 400, "user": 300, "item": 401}
SITE, TITLE, USER, ITEM = range(4)
ENCODER = Encoder(
    Dialect("click"),
    (Label("click"),),
    (NumericColumn("quality", "quantile", (), 0, 1),),
    tuple(
        Vocabulary(name, pa.array(map(str, range(size))), np.full(size, 9)) for name, size in SIZES.items()
    ),
)
TURNOVERS = (Turnover("item", 0.8, "item"), Turnover("title", 0.8, "item"), Turnover("user", 0.4, "user"))
RECIPE = Recipe(lr=0.02, schedule="one_cycle", batch_size=256, epochs=6, width=4, linear=2.0, id_dropout=0.75)


def news_log():
    """Return 6,000 training rows and 2,000 later ones. Items live briefly, and half of the users leave."""
    rng = np.random.default_rng(0)
    times = np.arange(8000.0)
    items = (times // 15 + rng.integers(0, 5, 8000)).astype(int)
    users = rng.integers(0, 200, 8000)
    users = np.where((users < 100) & (times >= 4000), users + 200, users)
    quality = rng.normal(size=600)[items]
    ids = np.column_stack([rng.integers(0, 5, 8000), items, users, items]) + RESERVED
    ids[np.ix_(items >= 400, [TITLE, ITEM])] = UNKNOWN
    features = Encoded(np.float32(quality)[:, None], np.ones((8000, 1), np.uint8), np.int32(ids))
    rows = Rows(features, np.uint8(rng.random(8000) < expit(1.5 * quality))[:, None], all_times=times)
    return rows.select(slice(6000)), rows.select(slice(6000, None))


def start(recipe, hardware):
    data = loop.TrainingSet(*news_log(), FeatureView(ENCODER, recipe), turnovers=TURNOVERS)
    plan = make_plan(deepfm(1, 16), buildable_types({}), data.view.features, recipe)
    return loop.new_state(plan, recipe, data, hardware, seed=0), data


def test_turnover_is_measured_for_each_column_and_a_title_goes_with_its_item():
    found = find_turnovers(ENCODER, *news_log())
    entities = {turnover.column: turnover.entity for turnover in found}
    assert entities == {"item": "item", "title": "item", "user": "user"}
    assert [turnover.share for turnover in found] == pytest.approx([1, 1, 0.5], abs=0.05)


def test_a_log_without_times_or_with_a_steady_long_tail_has_no_turnover():
    train, valid = news_log()
    assert not find_turnovers(ENCODER, replace(train, all_times=None), replace(valid, all_times=None))
    train.features.ids[:] = RESERVED + np.random.default_rng(0).zipf(1.2, (8000, 4)) % 100_000
    assert not find_turnovers(ENCODER, train, valid)


@pytest.mark.parametrize("drop", [(), ("site",), ("item",)])
def test_a_hidden_value_looks_like_a_new_one_in_all_its_rows_columns_and_crosses(drop):
    encoder = replace(ENCODER, derived=Derived(crosses=(Cross.sized("title", "user", 999, 4096),)))
    view = FeatureView(encoder, Recipe(bins=4), drop=drop)
    encoded = news_log()[0].take()
    encoded.ids[::10, USER] = MISSING
    torch.manual_seed(0)
    hidden = IdDropout(TURNOVERS, 0.5, view)(view.batch(encoded)).ids

    as_new = encoded.ids.copy()
    for name, columns, rate in (("title", [TITLE, ITEM], 0.4), ("user", [USER], 0.2)):
        is_hidden = view.category_lookups[name].own_ids(hidden).numpy() == UNKNOWN
        values = set(encoded.ids[is_hidden, columns[0]]) - {MISSING}
        assert len(values) / SIZES[name] == pytest.approx(rate, abs=0.07)
        as_new[np.ix_(np.isin(encoded.ids[:, columns[0]], list(values)), columns)] = UNKNOWN
    assert torch.equal(hidden, view.batch(encoded._replace(ids=as_new)).ids)


def test_hiding_ids_improves_the_predictions_for_new_items():
    hiding, plain = (loop.train(*start(replace(RECIPE, id_dropout=rate), Hardware())) for rate in (0.75, 0))
    assert hiding.best.loss < plain.best.loss - 0.01


def test_a_training_that_hides_ids_resumes_bit_for_bit():
    recipe = replace(RECIPE, epochs=2)
    whole = loop.train(*start(recipe, Hardware()))
    stopped, data = start(recipe, Hardware())
    assert loop.train(stopped, data, rungs=[loop.Rung(0.4, threshold=0.0)]).pruned
    resumed, _ = start(recipe, Hardware())
    resumed.restore(stopped.dump())
    assert np.array_equal(loop.train(resumed, data).best.valid_logits, whole.best.valid_logits)


@pytest.mark.parametrize(
    ("trainer", "turns_over", "is_on"),
    [(AUTO_TRAINER, True, True), (AUTO_TRAINER, False, False), (PAPER_TRAINER, True, False)],
)
def test_ids_are_hidden_by_default_only_where_they_turn_over(trainer, turns_over, is_on):
    space = RecipeSpace.from_settings(trainer, 2, ENCODER, turns_over)
    assert ("id_dropout" in space.free) == is_on
    assert all(bool(recipe.id_dropout) == is_on for recipe in space.portfolio(10_000))


def test_a_refit_on_all_rows_hides_the_ids_that_the_search_hid(autoctr, quick, monkeypatch):
    train, _ = news_log()
    log = {"time": 1_700_000_000 + 60 * train.times.astype(int), "click": train.clicks}
    log |= {"item": [f"n{item}" for item in train.ids(ITEM)], "quality": train.take().dense[:, 0]}
    pd.DataFrame(log).to_csv(autoctr.folder / "news.csv", index=False)
    hidden_by_row_count = {}

    def noting_train(state, data, *limits):
        columns = [turnover.column for turnover in data.turnovers]
        hidden_by_row_count[len(data.train)] = columns if state.recipe.id_dropout else []
        return loop.train(state, data, *limits)

    monkeypatch.setattr("autoctr_cli.learners.fitting.network.train", noting_train)
    data = "dataset.path=news.csv", "dataset.label=click", "dataset.time=time", "features=none"
    fit = "budget.trials=1", "searcher.members=[network]", "baselines=none", "refit=true", "out=model"
    autoctr("fit", "dataset=file", *data, *quick, *fit)
    assert hidden_by_row_count[4800] == hidden_by_row_count[6000] == ["item"]
