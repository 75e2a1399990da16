"""Write the demo log: a synthetic shop's requests, with side tables and the config that reads them."""

from pathlib import Path

import numpy as np
import pandas as pd

from autoctr_cli.core.files import write_file
from autoctr_cli.core.seeds import stream
from autoctr_cli.store.demo_shop import CATEGORIES, PAGE_SIZE, STYLES, THEMES, WEEK_SECONDS, Shop

CONFIG = "shop.yaml"
NEW_ROWS = "new-rows.csv"

_START = np.datetime64("2024-03-01T00:00:00")
_COUNTRIES = ("BR", "DE", "JP", "US")
_ADJECTIVES = ("Big", "Classic", "Handmade", "Little", "Original", "Simple")
_NOUNS = ("novel", "puzzle", "planter", "mug", "album", "slippers", "frisbee", "figure")  # of the CATEGORIES
_NEW_REQUESTS = 25  # that come after the log
_PURCHASE_SHARE = 0.1  # of the clicks

# The numbers of users and items grow with the log.
_ROWS_PER_USER = 150
_ROWS_PER_ITEM = 200
_MIN_USERS = 20
_MIN_ITEMS = 80

_YAML = """\
# A synthetic log. Fit it with: autoctr fit dataset=THIS_FILE
path: log.csv
label: action
positive: [click, buy]
time: shown_at
timezone: UTC
request: request_id
position: position
user: user_id
item: item_id
refresh: 60s
joins:
  - {path: users.csv, key: user_id}
  - {path: items.csv, key: item_id}
  - {path: prices.csv, key: item_id, time: since}
"""


def write_demo_log(folder: Path, rows: int, seed: int) -> None:
    """Write a log of `rows` rows into a folder, with its side tables and the config CONFIG that reads them.

    The requests that follow the log are written twice: as NEW_ROWS without their outcomes, for `predict`,
    and as `later.csv` with them, for `update`.
    """
    rng = stream(seed, "demo log")
    users = max(rows // _ROWS_PER_USER, _MIN_USERS)
    items = max(rows // _ROWS_PER_ITEM, _MIN_ITEMS)
    shop = Shop.draw(users, items, rng)
    user_ids = _ids("u", users)
    item_ids = _ids("i", items)

    requests = -(-rows // PAGE_SIZE) + _NEW_REQUESTS
    pages = shop.draw_pages(requests, rng)
    positive_actions = np.where(rng.random(pages.clicks.shape) < _PURCHASE_SHARE, "buy", "click")
    log = pd.DataFrame(
        {
            "request_id": _ids("r", requests).repeat(PAGE_SIZE),
            "shown_at": _START + pages.seconds.repeat(PAGE_SIZE),
            "user_id": user_ids[pages.users].repeat(PAGE_SIZE),
            "item_id": item_ids[pages.items].ravel(),
            "position": np.tile(np.arange(1, PAGE_SIZE + 1), requests),
            "action": np.where(pages.clicks, positive_actions, "skip").ravel(),
        }
    )
    later = log.tail(_NEW_REQUESTS * PAGE_SIZE)
    week_starts = _START + WEEK_SECONDS * np.arange(shop.price.shape[1])
    tables = {
        "log.csv": log[:rows],
        NEW_ROWS: later.drop(columns="action"),
        "later.csv": later,
        "users.csv": {
            "user_id": user_ids,
            "age": shop.age,
            "country": rng.choice(_COUNTRIES, users),
            **{f"likes_{name}": shop.liked_style[:, number] for number, name in enumerate(STYLES)},
        },
        "items.csv": {
            "item_id": item_ids,
            "title": _titles(shop, stream(seed, "demo titles")),
            "category": np.take(CATEGORIES, shop.category),
            **{name: shop.style[:, number] for number, name in enumerate(STYLES)},
        },
        "prices.csv": {
            "item_id": item_ids.repeat(len(week_starts)),
            "since": np.tile(week_starts, items),
            "price": shop.price.ravel(),
            "discount": shop.discount.ravel(),
        },
    }
    for name, table in tables.items():
        write_file(folder / name, pd.DataFrame(table).to_csv(index=False, lineterminator="\n"))
    write_file(folder / CONFIG, _YAML)


def _titles(shop: Shop, rng: np.random.Generator) -> list[str]:
    """Return each item's title, such as `Little pirate ship mug`."""
    adjectives = rng.choice(_ADJECTIVES, len(shop.theme))
    items = zip(adjectives, shop.theme, shop.category, strict=True)
    return [f"{adjective} {THEMES[theme]} {_NOUNS[category]}" for adjective, theme, category in items]


def _ids(prefix: str, count: int) -> np.ndarray:
    """Return so many ids, such as `u0` and `u1`."""
    return np.char.add(prefix, np.arange(count).astype(str))
