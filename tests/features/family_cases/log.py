"""The synthetic log that all the cases share, as plain Python rows and as the files that a user would have.

A row has every cell, also those that the files keep in side tables. Times are Unix seconds, an empty cell is
None, and an empty list is [].

    The log      time, request, user, item, price, viewed (a sequence of items, the oldest first), query
    Outcomes     click, clicked_at, play_time (0 without a click, and sometimes empty)
    users.csv    region
    items.csv    category, tags (a list), title (a text), vector, published (a time)
"""

import bisect
import csv
import math
from collections import defaultdict
from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.config.log_forms import OutcomeFile
from autoctr_cli.config.side_tables import Join

START = 1_700_000_000
LAG = 60  # seconds, of the live memory
LONGEST_DELAY = 120  # seconds, of a click
REQUEST_SIZE = 4
DIMENSIONS = 6
OUTCOMES = ("click", "clicked_at", "play_time")

_GAPS = (0, 20, 60, 300)  # between two requests; some share their time, and some are exactly one lag apart
_CELLS = ("time", "request", "user", "item", "price", "viewed", "query")
_TIMES = ("time", "published", "clicked_at")
_WORDS = (  # noqa: SIM905
    "storm market league recipe senate garden rocket violin border harvest cinema vaccine island budget "
    "marathon castle engine forest winter museum trial river festival satellite bakery tunnel desert choir"
).split()


class Seen:
    """What one row may see of a log.

    Attributes:
        horizon: The latest time that it sees, at which ages are taken. It is None in a log without a time.
        log: The `Log`, whose `items` are known to every row.
        encoder: The encoder that was fitted to the log, or None while its labels are being drawn.
    """

    def __init__(self, log, horizon, is_visible=None, encoder=None):
        self.log = log
        self.horizon = horizon
        self.encoder = encoder
        self._is_visible = is_visible

    def rows(self, **key):
        """The visible rows with these cells, the oldest first. An empty cell matches nothing."""
        rows = self.log.rows_with(key)
        if self._is_visible:
            return [row for row in rows if self._is_visible(row)]
        return rows[: bisect.bisect_right(rows, self.horizon, key=lambda row: row.time)]

    def is_click(self, row):
        """Whether a visible row is known as a click. Until its click has come, it counts as a non-click."""
        return bool(row.click) and (self.horizon is None or row.clicked_at <= self.horizon)

    def clicks(self, **key):
        return [row for row in self.rows(**key) if self.is_click(row)]

    def until(self, horizon):
        """What was known at an earlier time."""
        return Seen(self.log, horizon, encoder=self.encoder)


class Log:
    """Requests of a few candidates each, in order of time. `logit(row, seen)` decides the clicks."""

    def __init__(self, requests, users, items, seed=0, logit=lambda row, seen: -0.7):
        rng = np.random.default_rng(seed)
        times = START + rng.choice(_GAPS, requests).cumsum()
        self.items = _draw_items(rng, items, int(times[-1]) - START)
        self.regions = {f"u{user}": f"region{rng.integers(4)}" for user in range(users)}
        self.rows = []
        self._indexes = {}
        for number, time in enumerate(times.tolist()):
            self.rows += self._draw_request(rng, f"r{number}", time)
        for row in self.rows:
            chance = 1 / (1 + math.exp(-logit(row, Seen(self, row.time - LAG))))
            draw_outcomes(rng, row, int(rng.random() < chance))
        ends = [REQUEST_SIZE * round(share * requests) for share in (0.5, 0.9)]
        self.splits = {"train": slice(ends[0]), "valid": slice(*ends), "test": slice(ends[1], None)}

    def rows_with(self, key):
        if None in key.values():
            return []
        names = tuple(key)
        if names not in self._indexes:
            self._indexes[names] = defaultdict(list)
            for row in self.rows:
                self._indexes[names][tuple(getattr(row, name) for name in names)].append(row)
        return self._indexes[names].get(tuple(key.values()), [])

    def cells_of_item(self, item):
        """An item's side columns. One item of the log has no side row."""
        no_row = {"category": None, "tags": [], "title": None, "vector": None, "published": None}
        return vars(self.items[item]) if item in self.items else no_row

    def write(self, folder, refresh, **keys):
        """Write the files, and return their `DatasetSpec`. With no `refresh`, the log has no time."""
        folder.mkdir(parents=True, exist_ok=True)
        for split, rows in self.splits.items():
            cells = [
                as_dict(row, refresh, "play_time", *([] if refresh else ["click"])) for row in self.rows[rows]
            ]
            _write(folder / f"{split}.csv", cells)
        _write(folder / "users.csv", [{"user": user, "region": name} for user, name in self.regions.items()])
        _write(
            folder / "items.csv",
            [{"item": item, **_as_texts(vars(cells))} for item, cells in self.items.items()],
        )
        if refresh:
            keys |= {"time": "time", "refresh": refresh, "outcomes": (self._write_clicks(folder),)}
        return DatasetSpec(
            path=str(folder / "train.csv"),
            valid_path=str(folder / "valid.csv"),
            test_path=str(folder / "test.csv"),
            joins=(Join(str(folder / "users.csv"), ("user",)), Join(str(folder / "items.csv"), ("item",))),
            label="click",
            user="user",
            item="item",
            sequences={"viewed": "item"},
            categorical=("user", "item", "category", "region"),
            multi_valued=("tags",),
            text=("title", "query"),
            **{"request": "request"} | keys,
        )

    def _write_clicks(self, folder):
        clicks = [row for row in self.rows if row.click]
        # The log gets one more request, so that the window of every row before it has closed.
        last = SimpleNamespace(**vars(clicks[-1]))
        last.request = "unresolved"
        last.time = last.clicked_at = self.rows[-1].time + LONGEST_DELAY + 1
        with (folder / "test.csv").open("a", newline="") as file:
            csv.writer(file).writerow(as_dict(last, True, "play_time").values())
        cells = [as_dict(row, True, "clicked_at") for row in (*clicks, last)]
        _write(
            folder / "clicks.csv",
            [{name: row[name] for name in ("request", "item", "clicked_at")} for row in cells],
        )
        return OutcomeFile(str(folder / "clicks.csv"), ("request", "item"), "clicked_at", f"{LONGEST_DELAY}s")

    def _draw_request(self, rng, request, time):
        user = None if rng.random() < 0.02 else f"u{rng.integers(len(self.regions))}"
        published = [item for item, cells in self.items.items() if cells.published <= time]
        published.append("unlisted")
        viewed = [published[place] for place in rng.integers(len(published), size=rng.integers(7))]
        shared = {"time": time, "request": request, "user": user, "region": self.regions.get(user)}
        shared["query"] = _query(request)
        rows = []
        for place in rng.permutation(len(published))[:REQUEST_SIZE]:
            item = published[place]
            price = None if rng.random() < 0.05 else round(float(rng.uniform(1, 9)), 2)
            rows.append(
                SimpleNamespace(**shared, viewed=viewed, item=item, price=price, **self.cells_of_item(item))
            )
        return rows


def _query(request):
    """A request's keywords, or None. They have their own random stream."""
    rng = np.random.default_rng(int(request[1:]))
    return " ".join(rng.permutation(_WORDS)[: rng.integers(5)]) or None


def draw_outcomes(rng, row, click):
    row.click = click
    delay = int(rng.integers(1, LONGEST_DELAY)) if rng.random() < 0.5 else 0
    row.clicked_at = row.time + delay if click else None
    patience = 1 + int((row.user or "u0")[1:]) % 5
    row.play_time = None if rng.random() < 0.05 else click * round(float(patience * rng.uniform(5, 15)), 1)


def without_outcomes(row):
    return SimpleNamespace(**{name: cell for name, cell in vars(row).items() if name not in OUTCOMES})


def as_dict(row, has_time, *outcomes):
    """A row as a program would send it, without the columns of side tables."""
    names = [name for name in (*_CELLS, *outcomes) if has_time or name not in ("time", "clicked_at")]
    return _as_texts({name: getattr(row, name) for name in names})


def _draw_items(rng, count, span):
    """A third of the items are there from the start, and the others appear in the course of the log."""
    items = {}
    for number in range(count):
        is_bare = number % 13 == 5
        items[f"i{number}"] = SimpleNamespace(
            category=None if is_bare else f"c{rng.integers(5)}",
            tags=[] if is_bare else [f"t{tag}" for tag in rng.permutation(9)[: rng.integers(1, 4)]],
            title=None if is_bare else " ".join(rng.permutation(_WORDS)[: rng.integers(5, 9)]).capitalize(),
            vector=None if is_bare else rng.normal(size=DIMENSIONS).round(3).tolist(),
            published=START + round(1.4 * span * (number / count - 1 / 3)),
        )
    return items


def _as_texts(cells):
    return {name: _as_text(name, cell) for name, cell in cells.items()}


def _as_text(name, cell):
    if cell is None or name == "vector":
        return cell and str(cell)
    if name in _TIMES:
        return datetime.fromtimestamp(cell, UTC).strftime("%Y-%m-%d %H:%M:%S")
    return "|".join(cell) if isinstance(cell, list) else cell


def _write(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
