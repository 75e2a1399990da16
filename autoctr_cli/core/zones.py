"""Time zones by name, and conversions between instants and a zone's clock.

An *instant* is a Unix time in seconds. A *clock reading* is a local date and time without a zone, given as
the Unix time that it would be in UTC. So the reading is the instant plus the zone's offset at that instant.
Both are passed as arrays of shape [rows].

The rules come from `zoneinfo`, which falls back on the `tzdata` package. Arrow's own conversions are avoided,
because they need a time zone database on the system, which minimal images and Windows lack.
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

_OFFSET = re.compile(r"(?P<sign>[+-])(?P<hours>[01]\d):?(?P<minutes>[0-5]\d)?")
_EPOCH = datetime(1970, 1, 1)
_STEP_SECONDS = 900  # zones change their offset on the quarter of an hour
_DATETIME_RANGE = (-6.2e10, 2.53e11)  # Unix times a little inside the years 1 to 9999, which `datetime` holds
# Between them, these two days show a zone's standard time and its summer time, in either hemisphere.
_WINTER_AND_SUMMER = (datetime(2024, 1, 15), datetime(2024, 7, 15))


@functools.lru_cache(maxsize=1024)
def find_zone(name: str) -> tzinfo | None:
    """Return the zone for a name in any letter case, or for an offset from UTC. Return None if it is unknown.

    >>> str(find_zone("europe/paris")), str(find_zone("+05:30")), find_zone("Mars/Olympus")
    ('Europe/Paris', 'UTC+05:30', None)
    """
    if name.upper() == "UTC":
        return UTC
    if offset := _OFFSET.fullmatch(name):
        sign = -1 if offset["sign"] == "-" else 1
        return timezone(sign * timedelta(hours=int(offset["hours"]), minutes=int(offset["minutes"] or 0)))
    key = _zone_keys().get(name.lower())
    return zoneinfo.ZoneInfo(key) if key else None


def zone_in_cell(name: str, home: str | None, meanings: Mapping[str, str]) -> tzinfo | None:
    """Return the zone that is named in a timestamp's text, or None if the name is unknown or ambiguous.

    Args:
        name: The zone as the cell spells it, such as "CST" or "Europe/Paris".
        home: The name of the log's own zone, if it has one. An abbreviation that this zone uses has the
            meaning that it has there, and others are looked up in `ABBREVIATIONS`.
        meanings: The user's `dataset.zone_names`, which maps names in cells to zones and overrides all else.

    >>> str(zone_in_cell("CST", home="Asia/Shanghai", meanings={})), zone_in_cell("CST", None, {})
    ('UTC+08:00', None)
    """
    name = name.lower()
    user_zones = {key.lower(): value for key, value in meanings.items()}
    if user_zone := user_zones.get(name, user_zones.get(ANY_NAME)):
        return _offset_of_abbreviation(name, user_zone) or find_zone(user_zone)
    if "/" in name:
        return find_zone(name)
    offset_at_home = _offset_of_abbreviation(name, home) if home else None
    if offset_at_home:
        return offset_at_home
    return timezone(timedelta(hours=ABBREVIATIONS[name])) if name in ABBREVIATIONS else None


def to_clock(instants: np.ndarray, zone: tzinfo) -> np.ndarray:
    """Return what the zone's clock shows at each instant. Values that are not finite stay as they are."""
    return instants + offsets_at(instants, zone)


def offsets_at(instants: np.ndarray, zone: tzinfo) -> np.ndarray:
    """Return the seconds by which the zone's clock is ahead of UTC at each instant."""
    return _offsets(instants, zone, lambda moment: moment.replace(tzinfo=UTC).astimezone(zone))


def to_instants(clocks: np.ndarray, zone: tzinfo, late: bool = False) -> np.ndarray:
    """Return the instant at which the zone's clock shows each reading.

    When clocks go back, some readings occur twice. The first instant is returned, or the second if `late` is
    set. When clocks go forward, some readings never occur. These are taken to come from a clock that had not
    yet been put forward.
    """
    by_old_offset = clocks - _offsets(clocks, zone, lambda clock: clock.replace(tzinfo=zone, fold=0))
    if not late:
        return by_old_offset
    by_new_offset = clocks - _offsets(clocks, zone, lambda clock: clock.replace(tzinfo=zone, fold=1))
    return np.maximum(by_old_offset, by_new_offset)


def _offsets(seconds: np.ndarray, zone: tzinfo, in_zone: Callable[[datetime], datetime]) -> np.ndarray:
    """Return the zone's offset from UTC in seconds for each of `seconds`, which are instants or readings.

    `in_zone` says which they are: it turns one of them, given as a naive datetime, into a datetime in the
    zone. That is slow, so it is called only once for each distinct quarter of an hour.
    """
    fixed_offset = zone.utcoffset(None)
    if fixed_offset is not None:
        return np.full(len(seconds), fixed_offset.total_seconds())
    in_range = np.nan_to_num(seconds).clip(*_DATETIME_RANGE)
    steps, positions = np.unique(in_range // _STEP_SECONDS, return_inverse=True)
    moments = (_EPOCH + timedelta(seconds=step * _STEP_SECONDS) for step in steps.tolist())
    offsets = [(in_zone(moment).utcoffset() or timedelta()).total_seconds() for moment in moments]
    return np.array(offsets)[positions]


def _offset_of_abbreviation(abbreviation: str, zone_name: str) -> tzinfo | None:
    """Return the fixed offset that a lower-case abbreviation means in a zone, or None if it is not used."""
    for day in _WINTER_AND_SUMMER:
        local = day.replace(tzinfo=find_zone(zone_name))
        if (local.tzname() or "").lower() == abbreviation:
            return timezone(local.utcoffset() or timedelta())
    return None


@functools.cache
def _zone_keys() -> dict[str, str]:
    """Map each zone's name in lower case to its proper spelling.

    The zone `localtime` is left out, because its meaning differs from machine to machine.
    """
    return {key.lower(): key for key in zoneinfo.available_timezones() - {"localtime"}}
