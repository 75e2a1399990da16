"""Read each data set's original files as flat tables of training, validation and test rows.

Each data set has a function here, which takes the folder of its files. A data set that comes as one log is
joined to its side tables and split by time. The others come already split.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from peers.description import LIST_SEPARATOR, SPLITS, Description

Flat = tuple[Description, list[pd.DataFrame]]  # the description, and the rows of each of SPLITS

_SPLIT_STARTS = (0.8, 0.9)  # the shares of a log after which its validation rows and its test rows begin
_LIKED_RATING = 4  # the lowest MovieLens rating that counts as positive


def frappe(folder: Path) -> Flat:
    """Read Frappe, a log of app usage in which every column is categorical."""
    splits = [_read(folder, split) for split in SPLITS]
    return Description("label", _other_columns(splits[0], "label"), user="user", item="item"), splits


def criteo(folder: Path) -> Flat:
    """Read Criteo's display ads, whose files have 13 numeric and 26 categorical columns and no header."""
    numeric = [f"I{number}" for number in range(1, 14)]
    categorical = [f"C{number}" for number in range(1, 27)]
    splits = [_read(folder, split, sep="\t", names=["label", *numeric, *categorical]) for split in SPLITS]
    return Description("label", categorical, numeric, preset="criteo"), splits


def avazu(folder: Path) -> Flat:
    """Read Avazu's mobile ads, with every column but the row's id as categorical."""
    splits = [_read(folder, split) for split in SPLITS]
    return Description("click", _other_columns(splits[0], "click", "id"), preset="avazu"), splits


def kdd(folder: Path) -> Flat:
    """Read the search ads of KDD Cup 2012. A row counts clicks, and is positive if it has any."""
    names = ["Click", "Impression", "DisplayURL", "AdID", "AdvertiserID", "Depth", "Position", "QueryID"]
    names += ["KeywordID", "TitleID", "DescriptionID", "UserID"]
    splits = [_read(folder, split, sep="\t", names=names) for split in SPLITS]
    splits = [rows.assign(Click=rows["Click"].astype(int) > 0) for rows in splits]
    numeric = ["Impression", "Depth", "Position"]
    categorical = _other_columns(splits[0], "Click", *numeric)
    return Description("Click", categorical, numeric, user="UserID", item="AdID", preset="kdd"), splits


def kuairand(folder: Path) -> Flat:
    """Read KuaiRand's log of short videos, with its tables of users and videos."""
    label = "is_click"
    time = "time_ms"
    # The log's other columns are left out, since most are only known after the impression.
    log = _read(folder, "log")[[label, time, "user_id", "video_id", "duration_ms", "tab"]]
    log = _join(log, _read(folder, "users"), "user_id")
    log = _join(log, _read(folder, "videos"), "video_id")
    log[time] = pd.to_datetime(log[time].astype("int64"), unit="ms")
    log["tag"] = log["tag"].str.replace(",", LIST_SEPARATOR)
    numeric = ["duration_ms", "follow_user_num", "fans_user_num", "friend_user_num", "register_days"]
    numeric += ["video_duration", "server_width", "server_height"]
    categorical = _other_columns(log, label, time, "tag", *numeric)
    description = Description(
        label, categorical, numeric, lists=["tag"], time=time, user="user_id", item="video_id"
    )
    return description, _split_by_time(log, time)


def movielens(folder: Path) -> Flat:
    """Read the MovieLens ratings with their tables of users and movies. The label is a high rating."""
    label = "liked"
    time = "timestamp"
    log = _read(folder, "ratings")
    log = _join(log, _read(folder, "users"), "user_id")
    log = _join(log, _read(folder, "movies"), "movie_id")
    log[label] = log["rating"].astype(float) >= _LIKED_RATING
    log[time] = pd.to_datetime(log[time].astype("int64"), unit="s")
    categorical = ["user_id", "movie_id", "gender", "occupation", "zip"]
    description = Description(
        label, categorical, numeric=["age"], lists=["genres"], time=time, user="user_id", item="movie_id"
    )
    return description, _split_by_time(log, time)


def flights(folder: Path) -> Flat:
    """Read a log of flights, each with its plane and with the latest weather at its airport of origin."""
    label = "delayed"
    time = "time_hour"

    def read_in_time_order(stem: str) -> pd.DataFrame:
        rows = _read(folder, stem)
        rows[time] = pd.to_datetime(rows[time]).dt.tz_localize(None)
        return rows.sort_values(time, kind="stable")

    log = _join(read_in_time_order("flights"), _read(folder, "planes"), "tailnum")
    log = pd.merge_asof(log, read_in_time_order("weather"), on=time, by="origin")
    categorical = ["carrier", "flight", "tailnum", "origin", "dest"]
    categorical += ["type", "manufacturer", "model", "engine"]
    numeric = _other_columns(log, label, time, *categorical)
    return Description(label, categorical, numeric, time=time), _split_by_time(log, time)


def census(folder: Path) -> Flat:
    """Read the census income data, without its second label `never_married`."""
    label = "income_gt_50k"
    splits = [_read(folder, split) for split in SPLITS]
    numeric = ["age", "wage_per_hour", "capital_gains", "capital_losses", "dividends_from_stocks"]
    numeric += ["num_persons_worked_for_employer", "weeks_worked_in_year"]
    categorical = _other_columns(splits[0], label, "never_married", *numeric)
    return Description(label, categorical, numeric), splits


SOURCES: dict[str, Callable[[Path], Flat]] = {
    read.__name__: read for read in (frappe, criteo, avazu, kdd, kuairand, movielens, flights, census)
}


def original(folder: Path, stem: str) -> Path:
    """Return the only file in `folder` that is named `stem` with any suffix, or exit with a message."""
    paths = list(folder.glob(f"{stem}.*"))
    if len(paths) != 1:
        raise SystemExit(f"{folder} must hold one file named {stem}.*, and holds {len(paths)}.")
    return paths[0]


def _read(folder: Path, stem: str, **dialect: Any) -> pd.DataFrame:
    """Read a file with all its cells as text, since floats would round long ids. Only "" is missing."""
    return pd.read_csv(original(folder, stem), dtype=str, keep_default_na=False, na_values=[""], **dialect)


def _other_columns(rows: pd.DataFrame, *excluded: str) -> list[str]:
    return [name for name in rows.columns if name not in excluded]


def _join(log: pd.DataFrame, side: pd.DataFrame, key: str) -> pd.DataFrame:
    return log.merge(side, on=key, how="left", validate="many_to_one")


def _split_by_time(log: pd.DataFrame, time: str) -> list[pd.DataFrame]:
    """Split a log 80/10/10 in the order of its column `time`. Rows of one time all go to the later split."""
    log = log.sort_values(time, kind="stable")
    times = log[time]
    valid_start, test_start = (
        times.searchsorted(times.iloc[int(share * len(log))]) for share in _SPLIT_STARTS
    )
    return [log.iloc[:valid_start], log.iloc[valid_start:test_start], log.iloc[test_start:]]
