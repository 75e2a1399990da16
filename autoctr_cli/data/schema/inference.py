"""Guess a column's role from its name and a sample of its training cells.

Every `sample` here is an Arrow array of keys, as `cells.keys` returns them. The hard case is a column of
integers, which may be ids, counts, measurements, row numbers or times.
"""

import re
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.data.io import cells, durations
from autoctr_cli.data.io.layout import words
from autoctr_cli.data.schema import time_numbers, time_text

# Integers that could be ids or counts are `both`: the model gets them as a number and as a category.
Role = Literal["numeric", "categorical", "both", "multi_valued", "text", "timestamp", "row_id", "nested"]

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uid|code|hash|zip))$|[a-z](Id|ID)$")
_ATOMIC_NAME = re.compile(r"(.+):(token|token_seq|float)")  # as RecBole types its columns
_JOINED_ID = re.compile(r"[a-z]{3}(?<!pa)(?<!val)(?<!b)id$")  # as in placementid, but not in maxbid
_RATIO_NAME = re.compile(r"\b(per|by|on|of|for|since)\b|^(n|num) ")  # `clicks per user` names no user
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

_SAMPLE_ROWS = 100_000
_FEW_VALUES = 16  # up to this many distinct values look like the choices of a menu
_NEARLY_ALL = 0.98  # above this share, the few cells that are not like the rest are mistakes
_SOME_CELLS = 0.02  # from this share on, cells with a separator or a leading zero are no accident
_MAX_STRAY_WORDS = 3  # distinct words that may all stand for a missing value among numbers
_MIN_UNGROUPED_SHARE = 0.01  # of three-digit integers, which show that a column has no fixed decimals
_MAX_DISTINCT_ITEMS = 0.9  # of all the items, for cells to be lists that share their items
_LONG_ID = 1e15  # no count has sixteen digits

# Signs of row numbers.
_MIN_CELLS = 30  # fewer integers may be sorted, or all differ, by chance
_MIN_EXPECTED_REPEATS = 15  # so many repeats are not all absent by chance
_UNEVENNESS = 2  # times 1 / sqrt(count): Kolmogorov's bound, which 1 in 1,500 uniform samples exceeds

# Signs in the histogram of a column of integers.
_MIN_COUNT_VALUES = 5  # a small count takes at least this many consecutive values
_TAIL_RATIO = 10  # its commonest value is at least this many times as common as its largest
_SIGMAS = 3  # two frequencies differ for real if they are this many standard deviations apart
_MIN_PAIR_ROWS = 20  # two neighbouring values need this many rows between them to be compared
_MIN_PAIRS = 8  # and a histogram needs this many such pairs to be judged
_JUMP_RATIO = 1.5  # a pair jumps if one of its values is this many times as common as the other
_JUMP_SHARE = 0.4  # a histogram is rough if more than this share of its pairs jump

# Signs of times that are written as numbers.
_UNIX_1990 = 6.3e8
_UNIX_2001 = 1e9
_UNIX_2033 = 2e9
_SERIAL_2000 = 36_526  # in the days that a spreadsheet counts
_SERIAL_2040 = 51_136
_LONGEST_LOG_DAYS = 3660
_MIN_UNNAMED_SPAN_SECONDS = 3600  # Unix times without a telling name must span from an hour
_MAX_UNNAMED_SPAN_SECONDS = 1e8  # to about three years


def infer_role(name: str, sample: pa.Array, list_separator: str = "|") -> Role:
    """Return the role that a column's name and sampled keys suggest.

    >>> infer_role("price", pa.array(["1.5", "20", ""]))
    'numeric'
    >>> infer_role("user_id", pa.array(["1", "20", "300"]))
    'categorical'
    >>> infer_role("shown", pa.array(["2024-03-31 14:05:00", "2024-04-01 09:00:00"]))
    'timestamp'
    """
    text = cells.with_minus_signs(pc.ascii_lower(sample))
    text = text.filter(pc.invert(pc.is_in(text, pa.array(cells.MISSING_WORDS))))
    numeric = text.filter(pc.match_substring_regex(text, f"{cells.NUMBER}|{cells.DECIMAL_COMMA}"))
    if holds_lists(text, list_separator):
        return "multi_valued"
    if typed_name := _ATOMIC_NAME.fullmatch(name):
        name, stated_type = typed_name.groups()
        if stated_type == "token":
            return "categorical"
        if stated_type == "token_seq":
            return "multi_valued"
    if _ID_NAME.search(name):
        return "categorical"
    if len(numeric) <= _NEARLY_ALL * len(text):
        return _role_of_text(name, text)
    values = pc.replace_substring(numeric, ",", ".").cast(pa.float64()).to_numpy()
    if _counts_time(name, values):
        return "timestamp"
    if _TIME_NAME.search(words(name)) and (time_numbers.have_short_years(numeric) or _are_since_1990(values)):
        return "timestamp"
    if (values != np.floor(values)).any():
        return "numeric"
    return _role_of_integers(words(name), numeric, values, has_words=len(numeric) < len(text))


def _role_of_text(name: str, text: pa.Array) -> Role:
    """Return the role of non-missing cells that are not plain numbers."""
    if spells_times(name, text):
        return "timestamp"
    # Amounts such as $1,234 would be nearly useless as categories. As numbers they are refused when they are
    # read, with a message that says how to write them.
    amounts = text.filter(pc.match_substring_regex(text, _AMOUNT))
    are_amounts = len(amounts) > _NEARLY_ALL * len(text) and len(amounts.unique()) > _FEW_VALUES
    return "numeric" if are_amounts else "categorical"


def _role_of_integers(name: str, written: pa.Array, values: np.ndarray, has_words: bool) -> Role:
    """Return the role of integers that are not times.

    `name` is split into words, `written` holds the text of the `values`, and `has_words` says whether the
    column has a few other cells too.
    """
    distinct, counts = np.unique(values, return_counts=True)
    role = _obvious_role(name, values, distinct, counts)
    if role and not (role == "numeric" and has_words):  # a count may end in "5+", which is not a number
        return role
    if _MEASURE_NAME.search(name) and not has_words:
        # Timetables and catalogues favour some values, so a measure's histogram may be as rough as an id's.
        look_like_ids = len(distinct) <= 2
    else:
        are_zero_padded = _share(pc.match_substring_regex(written, r"^0\d")) > _SOME_CELLS
        look_like_ids = len(distinct) <= _FEW_VALUES or _is_rough(counts) or are_zero_padded
    if look_like_ids or np.abs(distinct).max() >= _LONG_ID:
        return "categorical"
    values_repeat = len(distinct) < len(values) / 2
    return "both" if values_repeat else "numeric"


def names_a_code(name: str) -> bool:
    """Return whether a name says that its column's numbers stand for things, and are no amounts.

    >>> [names_a_code(name) for name in ("shop_id", "Category", "rating", "clicks_per_user")]
    [True, True, False, False]
    """
    plain = words(name)
    names_an_entity = _ENTITY_NAME.search(plain) and not _RATIO_NAME.search(plain)
    return bool(_ID_NAME.search(name) or _JOINED_ID.search(plain) or names_an_entity)


def are_random_ids(name: str, sample: pa.Array) -> bool:
    """Return whether cells are integers that hardly repeat and are spread evenly, as a measure's are not.

    >>> are_random_ids("c1", pa.array([str(number * 7919 % 10007) for number in range(100)]))
    True
    >>> are_random_ids("c1", pa.array([str(number**3) for number in range(100)]))
    False
    """
    filled = time_text.without_missing(sample)
    if _COUNT_NAME.search(words(name)) or _MEASURE_NAME.search(words(name)):
        return False
    if len(filled) < _MIN_CELLS or pc.match_substring_regex(filled, r"^-?\d+$").false_count:
        return False
    distinct = np.unique(filled.cast(pa.float64()).to_numpy())
    if len(distinct) <= _NEARLY_ALL * len(filled):
        return False
    even_steps = np.linspace(distinct[0], distinct[-1], len(distinct))
    return bool(np.abs(distinct - even_steps).max() / np.ptp(distinct) < _UNEVENNESS / np.sqrt(len(distinct)))


def word_among_numbers(name: str, sample: pa.Array) -> str | None:
    """Return a stray word that makes a category of an otherwise numeric column, or None if there is none."""
    text = sample.filter(pc.invert(pc.is_in(pc.ascii_lower(sample), pa.array(cells.MISSING_WORDS))))
    numeric = pc.match_substring_regex(text, f"{cells.NUMBER}|{cells.DECIMAL_COMMA}", ignore_case=True)
    others = text.filter(pc.invert(numeric)).unique()
    if 0 < len(others) <= _MAX_STRAY_WORDS and _share(numeric) > 0.5:
        return others[0].as_py() if infer_role(name, text.filter(numeric)) == "numeric" else None
    return None


def may_group_thousands(sample: pa.Array) -> bool:
    """Return whether the points in these numbers may separate thousands, as in 980 beside 1.250.

    A writer of decimals would have given both numbers three places, or else written 1.25.
    """
    dotted = sample.filter(pc.match_substring(sample, "."))
    all_have_three_places = _share(pc.match_substring_regex(dotted, r"^-?[1-9]\d{0,2}\.\d{3}$")) == 1
    some_end_in_zero = pc.ends_with(dotted, "0").true_count > 0
    if not (all_have_three_places and some_end_in_zero):
        return False
    return _share(pc.match_substring_regex(sample, r"^-?\d{3}$")) > _MIN_UNGROUPED_SHARE


def holds_lists(text: pa.Array, separator: str) -> bool:
    """Return whether the cells are lists with this separator between their items.

    Different lists share items. A `|` in a title or an address gives pieces that are as rare as their cells.
    """
    if _share(pc.match_substring(text, separator)) < _SOME_CELLS:
        return False
    distinct = text.unique()
    items = pc.utf8_trim_whitespace(pc.list_flatten(pc.split_pattern(distinct, separator)))
    return len(items.unique()) <= _MAX_DISTINCT_ITEMS * len(items)


def are_calendar_times(sample: pa.Array) -> bool:
    """Return whether a known time column holds dates or Unix times, and not a mere counter."""
    return infer_role("time", sample) == "timestamp"


def spells_times(name: str, sample: pa.Array) -> bool:
    """Return whether nearly all filled cells are dates or times written as text, such as 2024-03-31.

    Plain digits do not count. Cells such as 1.2.10 count as version numbers, unless the name is that of a
    time.
    """
    text = pc.ascii_lower(time_text.without_missing(sample[:_SAMPLE_ROWS]))
    if _share(pc.ascii_is_decimal(text)) > _NEARLY_ALL or _share(time_text.are_spelt(text)) <= _NEARLY_ALL:
        return False
    return bool(_TIME_NAME.search(words(name))) or _share(pc.match_substring_regex(text, _VERSION)) < 0.5


def holds_durations(sample: pa.Array, is_numeric: bool = False) -> bool:
    """Return whether the filled cells are durations. Bare numbers among them, which lack a unit, are ignored.

    A few values such as `7 days` are a menu's choices and not amounts, unless `is_numeric` says that the
    config names the column as numeric.
    """
    filled = time_text.without_missing(sample)
    text = filled.filter(pc.invert(pc.match_substring_regex(filled, cells.NUMBER)))
    if not durations.are_durations(text):
        return False
    are_amounts = durations.are_measured(text) or len(text.unique()) > _FEW_VALUES
    return is_numeric or (are_amounts and len(text) > (1 - _NEARLY_ALL) * len(filled))


def _counts_time(name: str, values: np.ndarray) -> bool:
    """Return whether numbers are times: dates such as 20240331, a spreadsheet's days, or Unix times."""
    is_named = bool(_TIME_NAME.search(words(name)))
    if is_named and np.isfinite(time_numbers.written_in_digits(values)).sum() > _NEARLY_ALL * len(values):
        return True
    if is_named and len(values) and ((values > _SERIAL_2000) & (values < _SERIAL_2040)).all():
        return bool(np.ptp(values) < _LONGEST_LOG_DAYS)
    seconds = time_numbers.unix_seconds(values)
    recent = seconds[(seconds > _UNIX_2001) & (seconds < _UNIX_2033)]
    if len(recent) <= _NEARLY_ALL * len(values):
        return False
    if is_named:
        return True
    # Without a telling name, they must lie closer together than random ids, and further apart than a counter.
    min_span = max(_MIN_UNNAMED_SPAN_SECONDS, 2 * len(values))
    spans_a_log = min_span < np.ptp(recent) < _MAX_UNNAMED_SPAN_SECONDS
    return spans_a_log and len(np.unique(values)) > len(values) / 2 and not _ENTITY_NAME.search(words(name))


def _are_since_1990(values: np.ndarray) -> bool:
    """Return whether nearly all the numbers are Unix times between 1990 and 2033."""
    seconds = time_numbers.unix_seconds(values)
    return ((seconds > _UNIX_1990) & (seconds < _UNIX_2033)).sum() > _NEARLY_ALL * len(values)


def _obvious_role(name: str, values: np.ndarray, distinct: np.ndarray, counts: np.ndarray) -> Role | None:
    """Return the role of integers whose name or histogram leaves no doubt, and otherwise None.

    `name` is split into words. `distinct` holds the sorted distinct `values`, and `counts` their frequencies.
    """
    if _JOINED_ID.search(name):
        return "categorical"
    if _ENTITY_NAME.search(name) and not _RATIO_NAME.search(name):
        return None if _COUNT_NAME.search(name) else "categorical"
    if _COUNT_NAME.search(name):
        return "numeric" if len(distinct) > 2 else None
    if len(values) >= _MIN_CELLS and _numbers_the_rows(values, distinct):
        return "row_id"
    if _MIN_COUNT_VALUES <= len(distinct) <= _FEW_VALUES and _tails_off(distinct, counts):
        return "numeric"
    return None


def _numbers_the_rows(values: np.ndarray, distinct: np.ndarray) -> bool:
    """Return whether integers are row ids: they are sorted, or never repeat although they lie close."""
    steps = np.diff(values)
    if max((steps > 0).mean(), (steps < 0).mean()) > _NEARLY_ALL:
        return True
    if len(distinct) < len(values):
        return False
    # Random draws that lie this densely would repeat about so often, as in the birthday problem.
    expected_repeats = len(values) / (2 * np.median(np.diff(distinct)))
    return expected_repeats > _MIN_EXPECTED_REPEATS


def _tails_off(distinct: np.ndarray, counts: np.ndarray) -> bool:
    """Return whether a histogram is that of a small count: from 0 or 1 up to one peak, and then a tail."""
    last = _MIN_COUNT_VALUES - 1
    starts_like_a_count = distinct[0] in (0, 1) and distinct[last] == distinct[0] + last
    if not starts_like_a_count or _TAIL_RATIO * counts[-1] > counts.max():
        return False
    # Frequencies must rise before the peak and fall after it, except for Poisson noise.
    directions = np.where(np.arange(len(counts) - 1) < counts.argmax(), 1, -1)
    noise = np.sqrt(counts[:-1] + counts[1:])
    return bool((directions * np.diff(counts) > -_SIGMAS * noise).all())


def _is_rough(counts: np.ndarray) -> bool:
    """Return whether a histogram jumps from value to value, which is a sign of ids and not amounts."""
    is_comparable = counts[:-1] + counts[1:] >= _MIN_PAIR_ROWS
    left = counts[:-1][is_comparable]
    right = counts[1:][is_comparable]
    is_significant = np.abs(left - right) > _SIGMAS * np.sqrt(left + right)
    jumps = is_significant & (np.maximum(left, right) > _JUMP_RATIO * np.minimum(left, right))
    return len(jumps) >= _MIN_PAIRS and jumps.mean() > _JUMP_SHARE


def _share(mask: pa.Array) -> float:
    """Return the share of a mask that is true, or 0 if it is empty."""
    return mask.true_count / max(len(mask), 1)
