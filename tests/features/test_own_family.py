"""The feature of docs/extending.md, as a user would save it: through a search, a bundle and an update."""

import importlib
import json
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import autoctr_cli
from autoctr_cli import runtime
from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.config.features import FeatureSettings
from autoctr_cli.core.errors import UserError
from autoctr_cli.features.encoding.respelling import Respeller
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.features.identity.labelled import LabelledReader
from autoctr_cli.features.identity.scheme import IdentityScheme
from autoctr_cli.features.memory.storage import MEMORY_FILE, load_memory
from autoctr_cli.features.visibility import Visibility
from autoctr_cli.store.variants import Variants

PAGE = (Path(__file__).parents[2] / "docs/extending.md").read_text("utf-8")
SOURCE = re.search(r"```python\n# my_features.py\n(.*?)```", PAGE, re.DOTALL)[1]
FAMILIES = "features.families=[all,my_features:GapToLowest]"
LOG = "dataset=file", "dataset.path=log.csv", "dataset.label=click", "dataset.categorical=[shop,site]"
LIVE = "dataset.time=time", "dataset.refresh=30s"


@pytest.fixture
def save_family(tmp_path, monkeypatch):
    """Saves the page's file, and returns a function that saves it again with some text replaced."""

    def save(*replacements):
        source = SOURCE
        for old, new in replacements:
            assert old in source
            source = source.replace(old, new)
        (tmp_path / "my_features.py").write_text(source)
        sys.modules.pop("my_features", None)
        importlib.invalidate_caches()

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    save()
    yield save
    sys.modules.pop("my_features", None)


@pytest.fixture
def log(tmp_path):
    """A bargain is clicked: a price near its shop's lowest. The last 1,000 rows are not saved.

    A shop's mean price says little of that, since some shops often ask far more.
    """
    rng = np.random.default_rng(0)
    shops = rng.integers(400, size=7000)
    markups = rng.uniform(0, 1, 7000) + (rng.random(7000) < 0.5) * rng.uniform(2, 8, 400)[shops]
    frame = pd.DataFrame(
        {
            "time": pd.date_range("2024-01-01", periods=7000, freq="10s").astype(str),
            "shop": [f"s{shop}" for shop in shops],
            "site": rng.choice(["a", "b", "c"], 7000),
            "price": (rng.uniform(20, 60, 400)[shops] + markups).round(2),
            "click": (rng.random(7000) < expit(2.5 - markups)).astype(int),
        }
    )
    frame.loc[::50, "price"] = np.nan
    frame[:6000].to_csv(tmp_path / "log.csv", index=False)
    return frame


def gaps(asked, seen, sees):
    """The feature by a loop, where `sees` is [asked, seen]."""
    peers = sees & (asked.shop.to_numpy()[:, None] == seen.shop.to_numpy()) & seen.price.notna().to_numpy()
    lowest = np.where(peers, seen.price.to_numpy(), np.inf).min(1)
    return asked.price.to_numpy() - np.where(peers.any(1), lowest, np.nan)


def standardised(values, design):
    return np.nan_to_num((values - design.means[-1]) / design.scales[-1])


def with_the_feature(variants):
    from my_features import GapToLowest

    wanted = FeatureSet(added=(GapToLowest("shop", "price"),))
    return variants.with_memory(
        variants.flat, wanted.widened(variants.design_of(variants.flat), variants.flat.encoder)
    )


def small_variants(log, tmp_path, **keys):
    for split, rows in {"train": log[:1500], "valid": log[1500:1800], "test": log[1800:2100]}.items():
        rows.drop(columns=[] if keys else ["time"]).to_csv(tmp_path / f"{split}.csv", index=False)
    paths = {"valid_path": str(tmp_path / "valid.csv"), "test_path": str(tmp_path / "test.csv")}
    spec = DatasetSpec(
        path=str(tmp_path / "train.csv"), label="click", categorical=("shop",), **paths, **keys
    )
    return Variants(spec, FeatureSettings(stale_share=0), tmp_path / "cache")


@pytest.mark.parametrize("refresh", ["30s", "never", None])
def test_each_row_sees_what_a_loop_would_show_it(save_family, log, tmp_path, refresh):
    keys = {"time": "time", "refresh": refresh} if refresh else {}
    variants = small_variants(log, tmp_path, **keys)
    store = with_the_feature(variants)
    rows = np.arange(1800)
    if refresh == "30s":
        sees = rows[:, None] >= rows + 3
    else:
        flat = variants.flat.rows("train")
        visibility = Visibility.earlier_periods(flat.times, 5) if refresh else Visibility.other_folds(flat)
        compare = np.greater if refresh else np.not_equal
        sees = np.tile(rows < 1500, (1800, 1))
        sees[:1500, :1500] = compare(visibility.groups[:, None], visibility.groups)
    stored = np.concatenate([store.rows(split).features.dense[:, -1] for split in ("train", "valid")])
    expected = standardised(gaps(log[:1800], log[:1800], sees), store.encoder.derived.memory)
    assert stored == pytest.approx(expected, abs=1e-4)


def test_an_edited_family_is_derived_again(save_family, log, tmp_path):
    before = with_the_feature(small_variants(log, tmp_path)).rows("valid").features.dense[:, -1]
    save_family(("row[self.number] - state[1]", "state[1] - row[self.number]"))
    after = with_the_feature(small_variants(log, tmp_path)).rows("valid").features.dense[:, -1]
    assert after == pytest.approx(-before, abs=1e-4)


@pytest.mark.filterwarnings("ignore:The model's memory", "ignore:The frame")
def test_it_goes_through_the_search_a_bundle_and_an_update(save_family, log, autoctr, quick, tmp_path):
    search = "budget.trials=2", "searcher.members=[network]", "searcher.moves=[key]"
    autoctr("search", *LOG, *LIVE, *quick, *search, FAMILIES, "out=search")
    autoctr("final-fit", "run=search", "baselines=none", "out=model")
    model = autoctr_cli.load(tmp_path / "model")
    added = json.loads((tmp_path / "model/encoder.json").read_text())["derived"]["memory"]["added"]
    assert added[0] == {"family": "my_features:GapToLowest", "options": {"key": "shop", "number": "price"}}
    assert json.loads((tmp_path / "model/metrics.json").read_text())["test"]["auc"] > 0.8

    # It knows its training rows, also when they come again with the memory's columns alone.
    asked = log[6910:].drop(columns="click")
    before = model.predict(asked)
    model.observe(log[5700:6000].drop(columns="site"))
    assert (model.predict(asked) == before).all()

    # The bundle scores as the model does, before and after both have observed the same rows.
    autoctr("export", "model=model", "format=bundle", "out=export")
    bundle = runtime.load(tmp_path / "export/bundle")
    fresh = log[6000:6900].assign(price=log.price - 5)
    assert bundle.predict(asked.to_dict("records")) == pytest.approx(before, abs=1e-4)
    model.observe(fresh)
    bundle.observe(fresh.to_dict("records"))
    assert model.predict(asked).mean() < before.mean() - 0.1  # the old prices are no bargains now
    assert bundle.predict(asked.to_dict("records")) == pytest.approx(model.predict(asked), abs=1e-4)

    # An update leaves the state that a loop over all the rows gives.
    fresh.to_csv(tmp_path / "fresh.csv", index=False)
    autoctr("update", "model=model", "input=fresh.csv", "out=updated")
    autoctr("export", "model=updated", "format=bundle", "out=again")
    updated = runtime.load(tmp_path / "again/bundle")
    events = updated.labelled.of_dicts(log[6910:].to_dict("records"), updated.memory, {}).events
    design = updated.memory.design
    position = [column.name for column in design.columns].index("GapToLowest(shop, price): gap")
    numbers = updated.memory.look_up(events.values, events.times).numbers[:, position]
    expected = gaps(asked, pd.concat([log[:6000], fresh]), sees=True)
    expected = np.nan_to_num((expected - design.means[position]) / design.scales[position])
    assert numbers == pytest.approx(expected, abs=1e-4)

    program = "from autoctr_cli import runtime; runtime.load('again/bundle')\n"
    program += "import sys; print('torch' in sys.modules)"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    printed = subprocess.check_output(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment, text=True
    )
    assert printed.strip() == "False"


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("@dataclass(frozen=True)\n", "", "must be decorated with @dataclass"),
        ("def transform", "def apply", "needs a method `transform`"),
        ("state_size = 2", "", "Set its `state_size`"),
        ('("gap",)', '("gap")', "`outputs` must list"),
        ('("gap",)', '("gap", "rows")', "`outputs` names 2 numbers, but it gave 1"),
        ("numbers=self.number", 'numbers="cost"', "reads 'cost' as a numeric column, which it is not"),
        ("isnan(row[self.number])", 'isnan(row["site"])', "'site' is not among the numbers or categories"),
        ("        return [row", "        state[0] += 1\n        return [row", "read-only"),
    ],
)
def test_a_faulty_family_is_refused_with_its_fault(save_family, log, autoctr, quick, old, new, problem):
    save_family((old, new))
    assert problem in " ".join(autoctr.refusal("search", *LOG, *quick, FAMILIES, "budget.trials=2").split())


def test_a_row_on_which_the_feature_fails_is_refused_and_changes_nothing(save_family, log, tmp_path):
    save_family(("min(state[1], row[self.number])", "min(state[1], math.log(row[self.number]))"))
    store = with_the_feature(small_variants(log, tmp_path, time="time", refresh="30s"))
    design = store.encoder.derived.memory
    memory = load_memory(store.folder / MEMORY_FILE, design)
    reader = LabelledReader(store.encoder, IdentityScheme.of(store.encoder, 100), Respeller(store.encoder))
    row = log.iloc[2101].to_dict()
    assert len(reader.of_dicts([row], memory, {}).events.times) == 1
    with pytest.raises(UserError, match=r"GapToLowest\(shop, price\).*math domain error"):
        reader.of_dicts([row | {"price": 0}], memory, {})


def test_without_a_memory_a_feature_that_has_a_state_is_left_out(save_family, log, tmp_path):
    spec = small_variants(log, tmp_path).spec
    variants = Variants(spec, FeatureSettings(memory=False), tmp_path / "cache")
    assert with_the_feature(variants) is variants.flat


def test_a_worker_that_derives_the_feature_keeps_the_users_for_gauc(save_family, log, tmp_path):
    variants = small_variants(log, tmp_path, time="time", user="shop")
    with_the_feature(pickle.loads(pickle.dumps(variants)))  # as a worker gets it, which fills the cache
    assert (with_the_feature(variants).rows("test").users == variants.flat.rows("test").users).all()


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("my_features.GapToLowest", "written as module:Class"),
        ("my_features:Gap", "has no attribute 'Gap'."),
        ("likenes", "Did you mean 'likeness'?"),
    ],
)
def test_inspect_refuses_a_family_that_cannot_be_found(save_family, log, autoctr, name, problem):
    message = " ".join(autoctr.refusal("inspect", *LOG, f"features.families=[{name}]").split())
    assert problem in message
    assert "PYTHONPATH" not in message
