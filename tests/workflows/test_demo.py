"""The log of requests that `autoctr demo` writes."""

import pandas as pd
import pytest


@pytest.mark.parametrize("rows", [1003, 20_000])
def test_it_has_whole_requests_of_items_that_come_and_go(autoctr, rows):
    autoctr("demo", f"rows={rows}", "out=shop")
    log, new, later, items = (
        pd.read_csv(autoctr.folder / f"shop/{name}.csv") for name in ("log", "new-rows", "later", "items")
    )
    assert len(log) == rows
    assert log.shown_at.is_monotonic_increasing
    assert (log.groupby("request_id")[["shown_at", "user_id"]].nunique() == 1).all(axis=None)
    assert not log.duplicated(["request_id", "item_id"]).any()
    assert log.item_id.tail(rows // 10).isin(log.item_id.head(rows // 10)).mean() < 0.3
    assert {*log.item_id, *later.item_id} <= set(items.item_id)
    assert not set(later.request_id) & set(log.request_id)
    assert later.groupby("request_id").position.agg(list).tolist() == [list(range(1, 9))] * 25
    assert new.equals(later.drop(columns="action"))
