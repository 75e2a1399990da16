"""Look for signs in columns that are named like an outcome, which lowers the evidence that is needed."""

import numpy as np

from autoctr_cli.data.io.layout import words
from autoctr_cli.data.schema.leaks.events import Event, odds_ratio
from autoctr_cli.data.schema.leaks.evidence import Column, Sign, Target

_ODDS_RATIO = 3.0  # such a column is suspect if it multiplies or divides the odds of a click by this much
# Plurals such as `likes` are absent on purpose: they usually count what an item had before the impression.
_ACTIONS = frozenset(
    """
    click clicked tap tapped open opened view viewed watch watched play played dwell stay stayed enter entered
    scroll scrolled finish finished complete completed like liked dislike disliked hate hated hide hid skip
    skipped dismiss dismissed bounce bounced follow followed comment commented reply replied forward forwarded
    share shared retweet retweeted repost reposted save saved bookmark bookmarked collect collected cart buy
    bought purchase purchased ordered checkout convert converted conversion install installed download
    downloaded unsubscribe unsubscribed
    """.split()  # noqa: SIM905
)
# The words that may stand beside an action. Any other may make the column a fact about the past, as in
# `user_like_rate` or `purchased_before`.
_QUALIFIERS = frozenset(
    """
    is was did flag label add added to long short deep full profile page video time duration depth ms millis s
    sec secs seconds minutes
    """.split()  # noqa: SIM905
)


def is_outcome_name(name: str) -> bool:
    """Return whether a name says a user's action and no more, as `is_like` and `dwell_time_ms` do."""
    parts = set(words(name).split())
    return bool(parts & _ACTIONS) and parts <= _ACTIONS | _QUALIFIERS


def named_and_related(column: Column, target: Target) -> Sign | None:
    """Return a sign if a column is named like an outcome, and goes with either class.

    A like goes with clicks, for example, and a skip with non-clicks.
    """
    if not is_outcome_name(column.name):
        return None
    if column.is_numeric:
        amounts = np.nan_to_num(column.values)
        marked = amounts > np.median(amounts)
        if not marked.any():
            marked = amounts > amounts.min()
    else:
        marked = ~np.isin(column.values[:, 0], column.blank_ids)
    if 1 / _ODDS_RATIO < odds_ratio(marked, target) < _ODDS_RATIO:
        return None
    return Sign(f"it is named like an outcome, and is set or high {target.describe_shares(marked)}", marked)


def named_among_outcomes(event: Event, target: Target) -> Sign | None:
    """Return a sign if an event is named like an outcome. Call it only for a log known to record outcomes.

    The event need not go with the label at all. A dislike may be as common with a click as without one.
    """
    if not (event.rests_blank and is_outcome_name(event.column)):
        return None
    return Sign(
        "it is named like an outcome in a log that has others, and differs from its usual value "
        + target.describe_shares(event.happened),
        event.happened,
    )
