"""A synthetic shop's log with times and side tables, in which what happened lately predicts a click."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from autoctr_cli.core.files import write_file
from autoctr_cli.core.seeds import stream

CONFIG, NEW_ROWS = "shop.yaml", "new-rows.csv"
_START, _DAYS, _DAY = np.datetime64("2024-03-01T00:00:00"), 28, 86_400
_CATEGORIES = np.array(["books", "games", "garden", "kitchen", "music", "shoes", "sport", "toys"])
_VISIT_ROWS, _NEW_ROW_COUNT = 10, 200
_YAML = """\
# A synthetic log. Fit it with: autoctr fit dataset=THIS_FILE
path: log.csv
label: action
positive: [click, buy]
time: shown_at
timezone: UTC
user: user_id
item: item_id
refresh: 60s
joins:
  - {path: users.csv, key: user_id}
  - {path: items.csv, key: item_id}
  - {path: prices.csv, key: item_id, time: since}
"""


def write_demo_log(folder: Path, rows: int, seed: int) -> None:
    """A visit has a mood, a user has tastes, and an item's appeal and price change from day to day."""
    rng, total = stream(seed, "demo log"), rows + _NEW_ROW_COUNT
    users, items, visits = max(rows // 60, 20), max(rows // 200, 20), total // _VISIT_ROWS + 1
    age, category = rng.integers(18, 70, users), rng.integers(len(_CATEGORIES), size=items)
    tastes = rng.normal(0, 0.6, (users, len(_CATEGORIES))) + rng.normal(0, 0.4, (users, 1))
    days = np.arange(_DAYS + 1)
    appeal = 0.35 * rng.normal(size=(items, _DAYS + 1)) @ np.triu(0.9 ** (days - days[:, None]))  # it wanders
    discount = rng.choice([0, 0, 10, 30], (items, _DAYS // 7 + 1))
    price = (rng.lognormal(3, 0.6, (items, 1)) * (1 - discount / 100)).round(2)

    visit = rng.integers(visits, size=total)
    seconds = rng.integers(_DAYS * _DAY, size=visits)[visit] + rng.integers(1800, size=total)
    visit, seconds = visit[order := np.argsort(seconds, kind="stable")], seconds[order]
    user, item, day = (
        rng.integers(users, size=visits)[visit],
        rng.integers(items, size=total),
        seconds // _DAY,
    )
    position = rng.integers(1, 9, total)
    logits = tastes[user, category[item]] + appeal[item, day] + rng.normal(0, 0.8, visits)[visit] - 0.5
    logits += 0.03 * discount[item, day // 7] - 0.5 * np.log(position) + 0.01 * (40 - age[user])
    action = np.where(
        rng.random(total) < expit(logits), rng.choice(["click", "buy"], total, p=[0.9, 0.1]), "skip"
    )

    user_ids, item_ids = (
        np.char.add(kind, np.arange(n).astype(str)) for kind, n in (("u", users), ("i", items))
    )
    log = pd.DataFrame({"shown_at": _START + seconds, "user_id": user_ids[user], "item_id": item_ids[item]})
    log = log.assign(position=position, action=action)
    weeks = _START + 7 * _DAY * np.arange(discount.shape[1])
    prices = {"item_id": item_ids.repeat(len(weeks)), "since": np.tile(weeks, items)}
    tables = {
        "log.csv": log[:rows],
        NEW_ROWS: log[rows:].drop(columns="action"),
        "later.csv": log[rows:],  # the same with their outcomes, for `update`
        "users.csv": {
            "user_id": user_ids,
            "age": age,
            "country": rng.choice(["BR", "DE", "JP", "US"], users),
        },
        "items.csv": {"item_id": item_ids, "category": _CATEGORIES[category]},
        "prices.csv": prices | {"price": price.ravel(), "discount": discount.ravel()},
    }
    for name, table in tables.items():
        write_file(folder / name, pd.DataFrame(table).to_csv(index=False, lineterminator="\n"))
    write_file(folder / CONFIG, _YAML)
