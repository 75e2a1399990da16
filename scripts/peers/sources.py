"""How each data set's own files become three flat tables."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from peers.description import LIST_SEPARATOR, SPLITS, Description

Flat = tuple[Description, list[pd.DataFrame]]


def frappe(folder: Path) -> Flat:
    splits = [_read(folder, split) for split in SPLITS]
    return Description("label", _others(splits[0], "label"), user="user", item="item"), splits


def criteo(folder: Path) -> Flat:
    numeric, categorical = [f"I{i}" for i in range(1, 14)], [f"C{i}" for i in range(1, 27)]
    splits = [_read(folder, split, sep="\t", names=["label", *numeric, *categorical]) for split in SPLITS]
    return Description("label", categorical, numeric, preset="criteo"), splits


def avazu(folder: Path) -> Flat:
    splits = [_read(folder, split) for split in SPLITS]
    return Description("click", _others(splits[0], "click", "id"), preset="avazu"), splits


def kdd(folder: Path) -> Flat:
    names = ["Click", "Impression", "DisplayURL", "AdID", "AdvertiserID", "Depth", "Position", "QueryID"]
    names += ["KeywordID", "TitleID", "DescriptionID", "UserID"]
    splits = [_read(folder, split, sep="\t", names=names) for split in SPLITS]
    splits = [rows.assign(Click=rows["Click"].astype(int) > 0) for rows in splits]
    numeric = ["Impression", "Depth", "Position"]
    categorical = _others(splits[0], "Click", *numeric)
    return Description("Click", categorical, numeric, user="UserID", item="AdID", preset="kdd"), splits


def kuairand(folder: Path) -> Flat:
    label, time = "is_click", "time_ms"
    log = _read(folder, "log")[[label, time, "user_id", "video_id", "duration_ms", "tab"]]
    log = _join(_join(log, _read(folder, "users"), "user_id"), _read(folder, "videos"), "video_id")
    log[time] = pd.to_datetime(log[time].astype("int64"), unit="ms")
    log["tag"] = log["tag"].str.replace(",", LIST_SEPARATOR)
    numeric = ["duration_ms", "follow_user_num", "fans_user_num", "friend_user_num", "register_days"]
    numeric += ["video_duration", "server_width", "server_height"]
    categorical = _others(log, label, time, "tag", *numeric)
    return Description(label, categorical, numeric, ["tag"], time, "user_id", "video_id"), _by_time(log, time)


def movielens(folder: Path) -> Flat:
    label, time = "liked", "timestamp"
    log = _join(
        _join(_read(folder, "ratings"), _read(folder, "users"), "user_id"),
        _read(folder, "movies"),
        "movie_id",
    )
    log[label] = log["rating"].astype(float) >= 4
    log[time] = pd.to_datetime(log[time].astype("int64"), unit="s")
    categorical = ["user_id", "movie_id", "gender", "occupation", "zip"]
    return Description(label, categorical, ["age"], ["genres"], time, "user_id", "movie_id"), _by_time(
        log, time
    )


def flights(folder: Path) -> Flat:
    label, time = "delayed", "time_hour"
    log, weather = (
        rows.assign(time_hour=pd.to_datetime(rows[time]).dt.tz_localize(None)).sort_values(
            time, kind="stable"
        )
        for rows in (_read(folder, "flights"), _read(folder, "weather"))
    )
    log = pd.merge_asof(_join(log, _read(folder, "planes"), "tailnum"), weather, on=time, by="origin")
    categorical = [
        "carrier",
        "flight",
        "tailnum",
        "origin",
        "dest",
        "type",
        "manufacturer",
        "model",
        "engine",
    ]
    return Description(label, categorical, _others(log, label, time, *categorical), time=time), _by_time(
        log, time
    )


def census(folder: Path) -> Flat:
    label, splits = "income_gt_50k", [_read(folder, split) for split in SPLITS]
    numeric = ["age", "wage_per_hour", "capital_gains", "capital_losses", "dividends_from_stocks"]
    numeric += ["num_persons_worked_for_employer", "weeks_worked_in_year"]
    return Description(label, _others(splits[0], label, "never_married", *numeric), numeric), splits


SOURCES: dict[str, Callable[[Path], Flat]] = {
    read.__name__: read for read in (frappe, criteo, avazu, kdd, kuairand, movielens, flights, census)
}


def original(folder: Path, stem: str) -> Path:
    found = list(folder.glob(f"{stem}.*"))
    if len(found) != 1:
        raise SystemExit(f"{folder} must hold one file named {stem}.*, and holds {len(found)}.")
    return found[0]


def _read(folder: Path, stem: str, **dialect: Any) -> pd.DataFrame:
    """As text, since long ids do not survive as floats. Only an empty cell is missing."""
    return pd.read_csv(original(folder, stem), dtype=str, keep_default_na=False, na_values=[""], **dialect)


def _others(rows: pd.DataFrame, *taken: str) -> list[str]:
    return [name for name in rows.columns if name not in taken]


def _join(log: pd.DataFrame, side: pd.DataFrame, key: str) -> pd.DataFrame:
    return log.merge(side, on=key, how="left", validate="many_to_one")


def _by_time(log: pd.DataFrame, time: str) -> list[pd.DataFrame]:
    """80/10/10. Rows of one time stay together, in the later split."""
    log = log.sort_values(time, kind="stable")
    valid, test = (log[time].searchsorted(log[time].iloc[int(share * len(log))]) for share in (0.8, 0.9))
    return [log.iloc[:valid], log.iloc[valid:test], log.iloc[test:]]
