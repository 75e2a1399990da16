"""Tell from a column's name whether it holds a user, an item, a request or a position."""

import re

from autoctr_cli.data.io.layout import words

_ID = " ?(id|uid|uuid|guid|key|no|nr|num|number|hash|token)"
_OWNER = r"((ad|ads|rec|recs|bid|feed|page|search|ranking|server|x) )?"  # as in `bid_request_id`
_REQUEST = re.compile(rf"{_OWNER}(request|req|impression|impr|imp|slate|page ?view){_ID}")
# These are requests in most logs. In some, an auction is an item and a display is a screen.
_LIKELY_REQUEST = re.compile(
    rf"{_OWNER}(search|srch|serp|auction|display|pv|ranking|recommendation){_ID}|request|slate|qid"
)
# Data for learning to rank calls its requests so. Elsewhere a query, a list or a group is used many times.
_GROUP = re.compile(rf"(query|list|group){_ID}")
_USER = re.compile(r"\b(user|customer|visitor|member|account|client|device|cookie|session|uid)")
_PERSON = re.compile(rf"(user|customer|visitor|member|account|cookie)({_ID})?|uid")
_ITEM = re.compile(
    r"\b(item|product|ad|video|movie|sku|creative|article|song|track|app|offer|content)(id)?\b"
)
_OTHER_ENTITY = re.compile(r"\b(query|keyword|visit|campaign|ip|url|name|title|text)")
# `price_rank` is a feature, so only these words may stand before a position's name.
_SHOWN = r"((ad|item|list|feed|page|slot|slate|result|search|display|displayed|shown|served|impression) )?"
_POSITION = re.compile(rf"{_SHOWN}(position|pos|slot)( (index|idx|no|number|in (list|request|page|slate)))?")
_LIKELY_POSITION = re.compile(rf"{_SHOWN}(rank|order|place|index|idx)( in (list|request|page|slate))?")
_TYPE_SUFFIX = re.compile(r":(token|float)$")  # as RecBole types its columns


def names_a_request(name: str) -> bool:
    """Return whether a name can only be that of a request's id.

    >>> [names_a_request(name) for name in ("RequestID", "imp_id", "Impression", "session_id", "QueryID")]
    [True, True, False, False, False]
    """
    return bool(_REQUEST.fullmatch(_plain(name)))


def may_name_a_request(name: str) -> bool:
    """Return whether a name is usually that of a request's id, as `request_id` and `search_id` are."""
    return names_a_request(name) or bool(_LIKELY_REQUEST.fullmatch(_plain(name)))


def names_a_group(name: str) -> bool:
    """Return whether a name is like `query_id` or `group_id`, which is a request's if it never recurs."""
    return bool(_GROUP.fullmatch(_plain(name)))


def names_a_person(name: str) -> bool:
    """Return whether a name can only be that of the user's id."""
    return bool(_PERSON.fullmatch(_plain(name)))


def suggests_a_user(name: str) -> bool:
    """Return whether a name has a word such as user, device or session."""
    return bool(_USER.search(words(name)))


def suggests_an_item(name: str) -> bool:
    """Return whether a name has a word such as item, ad or video."""
    return bool(_ITEM.search(words(name)))


def names_an_entity(name: str) -> bool:
    """Return whether a name is that of something which outlives a request, such as a user or a query."""
    return suggests_a_user(name) or suggests_an_item(name) or bool(_OTHER_ENTITY.search(words(name)))


def names_a_position(name: str) -> bool:
    """Return whether a name is like `position` or `ad_slot`."""
    return bool(_POSITION.fullmatch(_plain(name)))


def may_name_a_position(name: str) -> bool:
    """Return whether a name is like `position`, or like `rank`, which may also be an item's own.

    >>> [may_name_a_position(name) for name in ("displayPosition", "rank", "price_rank")]
    [True, True, False]
    """
    return names_a_position(name) or bool(_LIKELY_POSITION.fullmatch(_plain(name)))


def _plain(name: str) -> str:
    return words(_TYPE_SUFFIX.sub("", name))
