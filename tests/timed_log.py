"""A shop's log without requests, with times and side tables, in which recent events predict a click.

Each visit has a mood, each user has tastes, and an item's appeal drifts from day to day. None of these is a
column, so a model can learn them best from point-in-time counts. Prices change weekly, for an as-of join.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from autoctr_cli.core.files import write_file
from autoctr_cli.core.seeds import stream

CONFIG = "shop.yaml"
NEW_ROWS = "new-rows.csv"

_START = np.datetime64("2024-03-01T00:00:00")
_DAYS = 28
_DAY_SECONDS = 86_400
_WEEK_DAYS = 7
_VISIT_SECONDS = 1800
_CATEGORIES = np.array(["books", "games", "garden", "kitchen", "music", "shoes", "sport", "toys"])
_NEW_ROW_COUNT = 200  # the rows that come after the log

# The numbers of visits, users and items grow with the log.
_ROWS_PER_VISIT = 10
_ROWS_PER_USER = 60
_ROWS_PER_ITEM = 200
_MIN_COUNT = 20  # of the users, and of the items

_YAML = """\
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


@dataclass(frozen=True)
class _Shop:
    """The users and the items, with the hidden traits that decide the clicks."""

    age: np.ndarray  # [users]
    tastes: np.ndarray  # [users, categories], as logits
    category: np.ndarray  # [items]: positions in `_CATEGORIES`
    appeal: np.ndarray  # [items, days], as logits
    discount: np.ndarray  # [items, weeks], in percent
    price: np.ndarray  # [items, weeks]

    @property
    def user_ids(self) -> np.ndarray:
        return np.char.add("u", np.arange(len(self.age)).astype(str))

    @property
    def item_ids(self) -> np.ndarray:
        return np.char.add("i", np.arange(len(self.category)).astype(str))


def write_timed_log(folder: Path, rows: int, seed: int) -> None:
    """Write a log of `rows` rows into a folder, with its side tables and the config CONFIG that reads them.

    The rows that follow the log are written twice: as NEW_ROWS without their outcomes, for `predict`, and as
    `later.csv` with them, for `update`.
    """
    rng = stream(seed, "demo log")
    users = max(rows // _ROWS_PER_USER, _MIN_COUNT)
    items = max(rows // _ROWS_PER_ITEM, _MIN_COUNT)
    shop = _draw_shop(users, items, rng)
    log = _draw_log(shop, rows + _NEW_ROW_COUNT, rng)
    country = rng.choice(["BR", "DE", "JP", "US"], users)
    week_starts = _START + _WEEK_DAYS * _DAY_SECONDS * np.arange(shop.price.shape[1])
    tables = {
        "log.csv": log[:rows],
        NEW_ROWS: log[rows:].drop(columns="action"),
        "later.csv": log[rows:],
        "users.csv": {"user_id": shop.user_ids, "age": shop.age, "country": country},
        "items.csv": {"item_id": shop.item_ids, "category": _CATEGORIES[shop.category]},
        "prices.csv": {
            "item_id": shop.item_ids.repeat(len(week_starts)),
            "since": np.tile(week_starts, items),
            "price": shop.price.ravel(),
            "discount": shop.discount.ravel(),
        },
    }
    for name, table in tables.items():
        write_file(folder / name, pd.DataFrame(table).to_csv(index=False, lineterminator="\n"))
    write_file(folder / CONFIG, _YAML)


def _draw_shop(users: int, items: int, rng: np.random.Generator) -> _Shop:
    """Draw so many users and items."""
    age = rng.integers(18, 70, users)
    category = rng.integers(len(_CATEGORIES), size=items)
    tastes = rng.normal(0, 0.6, (users, len(_CATEGORIES))) + rng.normal(0, 0.4, (users, 1))
    # Appeal is an AR(1) process: each day adds a shock, which then fades by a tenth a day.
    days = np.arange(_DAYS + 1)  # the last visits run into one more day
    shocks = 0.35 * rng.normal(size=(items, len(days)))
    appeal = shocks @ np.triu(0.9 ** (days - days[:, None]))
    discount = rng.choice([0, 0, 10, 30], (items, _DAYS // _WEEK_DAYS + 1))
    price = (rng.lognormal(3, 0.6, (items, 1)) * (1 - discount / 100)).round(2)
    return _Shop(age, tastes, category, appeal, discount, price)


def _draw_log(shop: _Shop, rows: int, rng: np.random.Generator) -> pd.DataFrame:
    """Draw so many impressions in order of time, each with the action `click`, `buy` or `skip`."""
    visits = rows // _ROWS_PER_VISIT + 1
    visit = rng.integers(visits, size=rows)
    visit_starts = rng.integers(_DAYS * _DAY_SECONDS, size=visits)
    seconds = visit_starts[visit] + rng.integers(_VISIT_SECONDS, size=rows)
    order = np.argsort(seconds, kind="stable")
    visit = visit[order]
    seconds = seconds[order]
    day = seconds // _DAY_SECONDS

    user = rng.integers(len(shop.age), size=visits)[visit]
    item = rng.integers(len(shop.category), size=rows)
    position = rng.integers(1, 9, rows)
    mood = rng.normal(0, 0.8, visits)[visit]
    discount = shop.discount[item, day // _WEEK_DAYS]
    logits = shop.tastes[user, shop.category[item]] + shop.appeal[item, day] + mood - 0.5
    logits += 0.03 * discount - 0.5 * np.log(position) + 0.01 * (40 - shop.age[user])
    is_positive = rng.random(rows) < expit(logits)
    action = np.where(is_positive, rng.choice(["click", "buy"], rows, p=[0.9, 0.1]), "skip")
    return pd.DataFrame(
        {
            "shown_at": _START + seconds,
            "user_id": shop.user_ids[user],
            "item_id": shop.item_ids[item],
            "position": position,
            "action": action,
        }
    )
