"""Time zones by name, and conversions between instants and a zone's clock.

An instant is a Unix time. A clock reading is counted the same way, as if the clock stood in UTC. The rules
come from `zoneinfo`, which falls back on the `tzdata` package. Arrow's own conversions are avoided, because
they need a database on the system, which minimal images and Windows lack.
"""

import functools
import re
import zoneinfo
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta, timezone, tzinfo

import numpy as np

ANY_NAME = "*"  # in `dataset.zone_names`, it stands for every name that has no entry of its own

# Hours east of UTC. Abbreviations with several common meanings, such as CST, IST, BST and AST, are left out.
ABBREVIATIONS = {
    **dict.fromkeys(("z", "ut", "utc", "gmt", "wet"), 0.0),
    **{"west": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "msk": 3, "wat": 1, "cat": 2, "sast": 2},
    **{"eat": 3, "pkt": 5, "ict": 7, "wib": 7, "wita": 8, "wit": 9, "hkt": 8, "sgt": 8, "jst": 9, "kst": 9},
    **{"awst": 8, "acst": 9.5, "acdt": 10.5, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13},
    **{"hst": -10, "akst": -9, "akdt": -8, "pst": -8, "pdt": -7, "mst": -7, "mdt": -6, "cdt": -5},
    **{"est": -5, "edt": -4, "adt": -3, "nst": -3.5, "ndt": -2.5, "brt": -3},
}

_OFFSET = re.compile(r"([+-])([01]\d):?([0-5]\d)?")
_EPOCH = datetime(1970, 1, 1)
_STEP_SECONDS = 900  # zones change their offset on the quarter of an hour
_LIMITS = (-6.2e10, 2.53e11)  # a little inside the years 1 to 9999, which `datetime` holds
_WINTER_AND_SUMMER = (datetime(2024, 1, 15), datetime(2024, 7, 15))


@functools.lru_cache(maxsize=1024)
def find_zone(name: str) -> tzinfo | None:
    """Return the zone for a name such as Europe/Paris, in any letter case, or an offset such as +05:30."""
    if name.upper() == "UTC":
        return UTC
    if offset := _OFFSET.fullmatch(name):
        sign = -1 if offset[1] == "-" else 1
        return timezone(sign * timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0)))
    key = _zone_keys().get(name.lower())
    return zoneinfo.ZoneInfo(key) if key else None


def zone_in_cell(name: str, home: str | None, meanings: Mapping[str, str]) -> tzinfo | None:
    """Return the zone that a cell names, or None if the name is unknown or has several meanings.

    The user's `meanings` come first. An abbreviation that the `home` zone uses has its meaning there.
    """
    name = name.lower()
    given = {key.lower(): value for key, value in meanings.items()}
    if meant := given.get(name, given.get(ANY_NAME)):
        return _abbreviated_in(meant, name) or find_zone(meant)
    if "/" in name:
        return find_zone(name)
    if home and (zone := _abbreviated_in(home, name)):
        return zone
    return timezone(timedelta(hours=ABBREVIATIONS[name])) if name in ABBREVIATIONS else None


def to_clock(instants: np.ndarray, zone: tzinfo) -> np.ndarray:
    """Return what the zone's clock shows at each instant. Values that are not finite stay as they are."""
    return instants + offsets_at(instants, zone)


def offsets_at(instants: np.ndarray, zone: tzinfo) -> np.ndarray:
    """Return the seconds by which the zone's clock is ahead of UTC at each instant."""
    return _offsets(instants, zone, lambda moment: moment.replace(tzinfo=UTC).astimezone(zone))


def to_instants(clocks: np.ndarray, zone: tzinfo, late: bool = False) -> np.ndarray:
    """Return the instant at which the zone's clock shows each reading.

    When clocks go back, a reading occurs twice. It means the first instant, or with `late` the second. When
    they go forward, some readings never occur. Such a one is from a clock that was not yet put forward.
    """
    before = clocks - _offsets(clocks, zone, lambda clock: clock.replace(tzinfo=zone, fold=0))
    if not late:
        return before
    after = clocks - _offsets(clocks, zone, lambda clock: clock.replace(tzinfo=zone, fold=1))
    return np.maximum(before, after)


def _offsets(seconds: np.ndarray, zone: tzinfo, in_zone: Callable[[datetime], datetime]) -> np.ndarray:
    """Ask the zone once for each quarter of an hour that occurs."""
    if (fixed := zone.utcoffset(None)) is not None:
        return np.full(len(seconds), fixed.total_seconds())
    steps, positions = np.unique(np.nan_to_num(seconds).clip(*_LIMITS) // _STEP_SECONDS, return_inverse=True)
    moments = (_EPOCH + timedelta(seconds=step * _STEP_SECONDS) for step in steps.tolist())
    offsets = [(in_zone(moment).utcoffset() or timedelta()).total_seconds() for moment in moments]
    return np.array(offsets)[positions]


def _abbreviated_in(zone_name: str, abbreviation: str) -> tzinfo | None:
    """Return the fixed offset that the abbreviation stands for in that zone, if it is used there."""
    for day in _WINTER_AND_SUMMER:
        local = day.replace(tzinfo=find_zone(zone_name))
        if (local.tzname() or "").lower() == abbreviation:
            return timezone(local.utcoffset() or timedelta())
    return None


@functools.cache
def _zone_keys() -> dict[str, str]:
    """Map each zone's name in lower case to its key. `localtime` would differ from machine to machine."""
    return {key.lower(): key for key in zoneinfo.available_timezones() - {"localtime"}}
