"""Guess a column's role from its name and a sample of its training cells."""

import re
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.data.io import cells, durations
from autoctr_cli.data.io.layout import words
from autoctr_cli.data.schema import time_numbers, time_text

# Integers that could be ids or counts are `both`, and training weighs the two.
Role = Literal["numeric", "categorical", "both", "multi_valued", "timestamp", "row_id", "nested"]

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uid|code|hash|zip))$|[a-z](Id|ID)$")
_ATOMIC_NAME = re.compile(r"(.+):(token|token_seq|float)")  # as RecBole types its columns
_JOINED_ID = re.compile(r"[a-z]{3}(?<!pa)(?<!val)(?<!b)id$")  # as in placementid, but not in maxbid
_ENTITY_NAME = re.compile(
    r"\b(user|customer|item|product|sku|ad|advertiser|campaign|creative|publisher|site|app|shop|store|seller"
    r"|brand|category|segment|device|city|region|country|type)(id| no| number| key)?$"
)
_COUNT_NAME = re.compile(
    r"^(n|num|number of|total) |\b(counts?|cnt|clicks|views|visits|impressions|purchases|orders|sessions"
    r"|price|amount|quantity|age|duration|seconds|minutes|hours|days)\b"
)
_MEASURE_NAME = re.compile(
    r"\b(time|delay|latency|year|distance|dist|size|length|width|height|depth|weight|area|volume|capacity"
    r"|seats|rooms|speed|altitude|alt|angle|direction|dir|temp|temperature|pressure|level|rank|position|pos"
    r"|score|rating|cost|income|salary|balance|budget|bid|percent|pct|ms|sec|secs|km|miles|kg|px|bytes)\b"
    r"(?!.*\b(zone|type|class|group|kind|status|name|mode|source|unit|flag)$)"
)
_TIME_NAME = re.compile(
    r"(time|timestamp|(?<!candi)date|\b(ts|dt|ds|epoch|day|hour|at|when))( (s|ms|us|ns|utc))?$"
)
# Amounts as a spreadsheet shows them: 1,234.50 or 1 234,50 or $12 or 12 kg or 7%.
_AMOUNT = r"^[+-]?(?:[$€£¥]-?)?\pZ?\d+([\pZ,.']\d{3})*([.,]\d+)?(\pZ?[$€£¥%]|\pZ\pL{1,4})?$"
_VERSION = r"^\d+\.\d+\.\d\d?$"  # as like a version number as a date
_FEW_VALUES = 16
_NEARLY_ALL = 0.98  # above it, the few cells that are not like the rest are mistakes
_LIST_SHARE = 0.02
_MIN_CELLS = 30
_SAMPLE_ROWS = 100_000
_RECENT = 1e9, 2e9  # 2001 to 2033, in Unix time
_OLD = 6.3e8  # 1990
_SERIALS = 36_526, 51_136  # 2000 to 2040, in the days that a spreadsheet counts
_LONGEST_LOG_DAYS = 3660


def infer_role(name: str, sample: pa.Array, list_separator: str = "|") -> Role:
    text = cells.with_minus_signs(pc.ascii_lower(sample))
    text = text.filter(pc.invert(pc.is_in(text, pa.array(cells.NO_NUMBER))))
    numeric = text.filter(pc.match_substring_regex(text, f"{cells.NUMBER}|{cells.DECIMAL_COMMA}"))
    if holds_lists(text, list_separator):
        return "multi_valued"
    if atomic := _ATOMIC_NAME.fullmatch(name):
        if atomic[2] != "float":
            return "categorical" if atomic[2] == "token" else "multi_valued"
        name = atomic[1]
    if _ID_NAME.search(name):
        return "categorical"
    if len(numeric) <= _NEARLY_ALL * len(text):
        if spells_times(name, text):
            return "timestamp"
        # As categories, amounts would be nearly useless. As numbers, they are refused with the cure.
        amounts = text.filter(pc.match_substring_regex(text, _AMOUNT))
        formatted = len(amounts) > _NEARLY_ALL * len(text) and len(amounts.unique()) > _FEW_VALUES
        return "numeric" if formatted else "categorical"
    values = pc.replace_substring(numeric, ",", ".").cast(pa.float64()).to_numpy()
    if _counts_time(name, values):
        return "timestamp"
    if _TIME_NAME.search(words(name)) and (time_numbers.have_short_years(numeric) or _are_old(values)):
        return "timestamp"
    if (values != np.floor(values)).any():
        return "numeric"
    distinct, counts = np.unique(values, return_counts=True)
    role = _plainly(words(name), values, distinct, counts)
    if role and (role != "numeric" or len(numeric) == len(text)):  # a count may end in "5+"
        return role
    # Timetables and catalogues favour some values, which makes a measure as rough as an id.
    measure = _MEASURE_NAME.search(words(name)) and len(numeric) == len(text)
    like_ids = len(distinct) <= 2 if measure else len(distinct) <= _FEW_VALUES or _is_rough(counts)
    padded = not measure and _share(pc.match_substring_regex(numeric, r"^0\d")) > _LIST_SHARE
    if like_ids or padded or np.abs(distinct).max() >= 1e15:
        return "categorical"
    return "both" if len(distinct) < len(values) / 2 else "numeric"


def word_among_numbers(name: str, sample: pa.Array) -> str | None:
    """A cell that makes a category of what is otherwise a column of amounts."""
    text = sample.filter(pc.invert(pc.is_in(pc.ascii_lower(sample), pa.array(cells.NO_NUMBER))))
    numeric = pc.match_substring_regex(text, f"{cells.NUMBER}|{cells.DECIMAL_COMMA}", ignore_case=True)
    others = text.filter(pc.invert(numeric)).unique()
    if 0 < len(others) <= 3 and _share(numeric) > 0.5:
        return others[0].as_py() if infer_role(name, text.filter(numeric)) == "numeric" else None
    return None


def may_group_thousands(sample: pa.Array) -> bool:
    """As in 980 and 1.250: a writer of decimals would have given both three places, or 1.25 two."""
    dotted = sample.filter(pc.match_substring(sample, "."))
    grouped = _share(pc.match_substring_regex(dotted, r"^-?[1-9]\d{0,2}\.\d{3}$")) == 1
    padded = pc.ends_with(dotted, "0").true_count > 0
    return grouped and padded and _share(pc.match_substring_regex(sample, r"^-?\d{3}$")) > 0.01


def holds_lists(text: pa.Array, separator: str) -> bool:
    """Lists share their items. A bar in a title or an address makes pieces that are as rare as the cells."""
    if _share(pc.match_substring(text, separator)) < _LIST_SHARE:
        return False
    distinct = text.unique()
    items = pc.utf8_trim_whitespace(pc.list_flatten(pc.split_pattern(distinct, separator)))
    return len(items.unique()) <= 0.9 * len(items)


def are_calendar_times(sample: pa.Array) -> bool:
    """Tell whether a column that is known to be a time holds dates, and not just numbers that rise."""
    return infer_role("time", sample) == "timestamp"


def spells_times(name: str, sample: pa.Array) -> bool:
    """Tell whether nearly all filled cells are dates or times that are spelt out, and no numbers."""
    text = pc.ascii_lower(time_text.without_missing(sample[:_SAMPLE_ROWS]))
    if _share(pc.ascii_is_decimal(text)) > _NEARLY_ALL or _share(time_text.are_spelt(text)) <= _NEARLY_ALL:
        return False
    return bool(_TIME_NAME.search(words(name))) or _share(pc.match_substring_regex(text, _VERSION)) < 0.5


def holds_durations(sample: pa.Array, is_numeric: bool = False) -> bool:
    """Tell whether the filled cells are durations, but for bare numbers that have lost their unit.

    A few values such as `7 days` are a menu's choices and not amounts, unless the column `is_numeric`.
    """
    filled = time_text.without_missing(sample)
    text = filled.filter(pc.invert(pc.match_substring_regex(filled, cells.NUMBER)))
    if not durations.are_durations(text):
        return False
    are_amounts = durations.are_measured(text) or len(text.unique()) > _FEW_VALUES
    return is_numeric or (are_amounts and len(text) > (1 - _NEARLY_ALL) * len(filled))


def _counts_time(name: str, values: np.ndarray) -> bool:
    named = bool(_TIME_NAME.search(words(name)))
    if named and np.isfinite(time_numbers.written_in_digits(values)).sum() > _NEARLY_ALL * len(values):
        return True
    if named and len(values) and ((values > _SERIALS[0]) & (values < _SERIALS[1])).all():
        return bool(np.ptp(values) < _LONGEST_LOG_DAYS)
    seconds = time_numbers.unix_seconds(values)
    recent = seconds[(seconds > _RECENT[0]) & (seconds < _RECENT[1])]
    if len(recent) <= _NEARLY_ALL * len(values):
        return False
    # Without a telling name, they have to be as dense as events are, and sparser than a counter.
    dense = max(3600, 2 * len(values)) < np.ptp(recent) < 1e8 and len(np.unique(values)) > len(values) / 2
    return named or (dense and not _ENTITY_NAME.search(words(name)))


def _are_old(values: np.ndarray) -> bool:
    seconds = time_numbers.unix_seconds(values)
    return ((seconds > _OLD) & (seconds < _RECENT[1])).sum() > _NEARLY_ALL * len(values)


def _plainly(name: str, values: np.ndarray, distinct: np.ndarray, counts: np.ndarray) -> Role | None:
    """The role of integers whose name or shape leaves no doubt."""
    if _JOINED_ID.search(name):
        return "categorical"
    if _ENTITY_NAME.search(name) and not re.search(r"\b(per|by|on|of|for|since)\b|^(n|num) ", name):
        return None if _COUNT_NAME.search(name) else "categorical"
    if _COUNT_NAME.search(name):
        return "numeric" if len(distinct) > 2 else None
    if len(values) >= _MIN_CELLS and _numbers_the_rows(values, distinct):
        return "row_id"
    return "numeric" if 5 <= len(distinct) <= _FEW_VALUES and _tails_off(distinct, counts) else None


def _numbers_the_rows(values: np.ndarray, distinct: np.ndarray) -> bool:
    """They run in one direction, or never repeat although amounts as close together would have."""
    steps = np.diff(values)
    if max((steps > 0).mean(), (steps < 0).mean()) > _NEARLY_ALL:
        return True
    return len(distinct) == len(values) and len(values) / (2 * np.median(np.diff(distinct))) > 15


def _tails_off(distinct: np.ndarray, counts: np.ndarray) -> bool:
    """Small counts start at 0 or 1, rise to one peak and fall away."""
    if distinct[0] not in (0, 1) or distinct[4] != distinct[0] + 4 or 10 * counts[-1] > counts.max():
        return False
    downhill = np.where(np.arange(len(counts) - 1) < counts.argmax(), 1, -1) * np.diff(counts)
    return bool((downhill > -3 * np.sqrt(counts[:-1] + counts[1:])).all())


def _is_rough(counts: np.ndarray) -> bool:
    """Neighbouring amounts are about equally common. Neighbouring ids need not be."""
    left, right = counts[:-1], counts[1:]
    common = left + right >= 20
    left, right = left[common], right[common]
    significant = np.abs(left - right) > 3 * np.sqrt(left + right)
    jumps = significant & (np.maximum(left, right) > 1.5 * np.minimum(left, right))
    return len(jumps) >= 8 and jumps.mean() > 0.4


def _share(mask: pa.Array) -> float:
    return mask.true_count / max(len(mask), 1)
