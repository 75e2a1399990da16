"""Feature groups: those that are stated, and those that clustering finds."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.core.errors import UserError
from autoctr_cli.store.cache import prepare
from autoctr_cli.store.clustering import clustered_groups
from autoctr_cli.store.groups import stated_groups


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    """Three independent things, each described by three columns that lie apart in the file."""
    folder, rng = tmp_path_factory.mktemp("groups"), np.random.default_rng(0)
    user, ad, hour = (rng.integers(size, size=4000) for size in (300, 40, 24))
    text = {"user": user, "ad": ad, "hour": hour, "city": user % 11, "brand": ad % 7, "shift": hour // 8}
    table = {name: np.char.add("v", values.astype(str)) for name, values in text.items()}
    table |= {"age": rng.normal(size=300)[user], "price": rng.normal(size=40)[ad], "light": np.sin(hour / 8)}
    pd.DataFrame(table | {"label": rng.integers(2, size=4000)}).to_csv(folder / "log.csv", index=False)
    spec = DatasetSpec(path=str(folder / "log.csv"))
    return spec, prepare(spec, folder), folder


def test_columns_that_describe_one_thing_form_one_cluster(log):
    assert sorted(map(sorted, clustered_groups(log[1]).values())) == [
        ["ad", "brand", "price"],
        ["age", "city", "user"],
        ["hour", "light", "shift"],
    ]


def test_stated_groups_match_any_case_may_overlap_and_leave_the_rest_to_other(log):
    spec = replace(log[0], drop=("gone",), groups={"who": ("USER", " city", "gone"), "ids": ("user", "ad")})
    groups = stated_groups(spec, log[1], strict=True)
    assert (groups["who"], groups["ids"]) == (["user", "city"], ["user", "ad"])
    assert sorted(groups["other"]) == ["age", "brand", "hour", "light", "price", "shift"]


def test_a_misspelt_column_is_refused_or_else_skipped(log):
    spec = replace(log[0], groups={"who": ("user", "citty")})
    with pytest.raises(UserError, match=r"dataset\.groups\.who: 'citty'.*Did you mean 'city'"):
        stated_groups(spec, log[1], strict=True)
    assert stated_groups(spec, log[1], strict=False)["who"] == ["user"]


@pytest.mark.parametrize("group", ["dense", "a.b", "", "7"])
def test_a_group_name_that_could_be_mistaken_is_refused(group):
    with pytest.raises(UserError, match="cannot name a group"):
        DatasetSpec(groups={group: ("user",)})


def test_feature_groups_do_not_change_the_encoding(log):
    spec, store, cache = log
    assert prepare(replace(spec, groups={"who": ("user",)}), cache).folder == store.folder
