"""Tell from a column's name what kind of time it holds."""

import re

from autoctr_cli.data.io.layout import words

# The name of an event time has at least one of _TIME_WORDS, and no word outside those and _EVENT_WORDS.
_TIME_WORDS = frozenset(
    re.findall(r"\w+", "time timestamp tstamp ts datetime date dt ds day hour week epoch at on when")
)
_EVENT_WORDS = frozenset(
    re.findall(
        r"\w+",
        """
        event impression imp impr shown show displayed display exposure exposed served view viewed seen
        request requested req log logged recorded occurred sent send auction bid search query session visit
        click action interaction rating rated review transaction ad server client collector report partition
        stamp unix iso utc local s sec secs seconds ms millis us usec micros ns nanos
        """,
    )
)
_RUN_TOGETHER = re.compile(r"\b(event|log|request|click|unix)(time|timestamp|date|ts)\b")
_TYPE_SUFFIX = re.compile(r":(token|float)$")  # as RecBole types its columns
_KEY_SUFFIX = re.compile(r" (id|key|code)$")
_OTHER_TIME = re.compile(
    r"birth|\b(dob|born|sign ?up|signed|regist\w*|reg|join\w*|since|member|subscri\w*|install\w*|publish\w*"
    r"|upload\w*|releas\w*|launch\w*|listed|expir\w*|due|first|last|latest|prev\w*|next|start|end|until"
    r"|updated?|modified|export\w*|load\w*|ingest\w*|check ?(in|out)|user|account|customer|item|product)\b"
)
_STAMP = re.compile(r"(event )?(time ?stamp|ts|date ?time)|event time")


def names_the_event_time(name: str) -> bool:
    """Return whether a name is like `timestamp`, `date`, `shown_at` or `request_time_ms`."""
    parts = set(plain_name(name).split())
    return bool(parts & _TIME_WORDS) and parts <= _TIME_WORDS | _EVENT_WORDS


def names_a_time_or_its_key(name: str) -> bool:
    """Return whether a name is that of the event time, or of a key such as `time_id` that may hold it."""
    return names_the_event_time(_KEY_SUFFIX.sub("", plain_name(name)))


def names_another_time(name: str) -> bool:
    """Return whether a name is that of some other time, such as `birthday`, `signup_date` or `updated_at`."""
    return bool(_OTHER_TIME.search(plain_name(name)))


def names_a_stamp(name: str) -> bool:
    """Return whether a name can only mean an instant. `time` may be a duration, and `day` a weekday."""
    return bool(_STAMP.fullmatch(plain_name(name)))


def plain_name(name: str) -> str:
    """Return the name as lower-case words, so that `eventTime` and `EVENTTIME` are both `event time`."""
    return _RUN_TOGETHER.sub(r"\1 \2", words(_TYPE_SUFFIX.sub("", name)))
