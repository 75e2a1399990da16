"""Weigh the signs of a leak against what would explain them, for all the columns of a sample."""

from collections.abc import Sequence

from autoctr_cli.core.requests import RequestGroups
from autoctr_cli.data.schema.leaks.context import Context
from autoctr_cli.data.schema.leaks.events import Event, accompanies, find_event, telling_alone
from autoctr_cli.data.schema.leaks.evidence import Column, Sign, Target
from autoctr_cli.data.schema.leaks.giveaways import Giveaways
from autoctr_cli.data.schema.leaks.names import named_among_outcomes, named_and_related
from autoctr_cli.data.schema.leaks.requests import describes_requests


def find_leaks(columns: Sequence[Column], target: Target) -> dict[str, str]:
    """Return the name of each column that is suspected of being an outcome of the label, with the reason.

    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> clicked = rng.random(2000) < 0.2
    >>> columns = [Column("price", rng.random(2000)), Column("seconds", np.where(clicked, 30.0, 0.0))]
    >>> list(find_leaks(columns, Target(clicked, weights=np.ones(2000))))
    ['seconds']
    """
    if target.clicked.all() or not target.clicked.any():
        return {}
    reasons: dict[str, str] = {}
    if target.mostly_clicks:  # the rare event, which outcomes follow, may then be the lack of a click
        reasons = _find_outcomes(columns, target.inverted(), reasons)
    return _find_outcomes(columns, target, reasons)


def _find_outcomes(columns: Sequence[Column], target: Target, known: dict[str, str]) -> dict[str, str]:
    """Return the `known` reasons, and those for the outcomes of what `target` counts as a click.

    Each column is first judged by itself, then by its name if the log has any outcome, and last by whether it
    comes with an outcome that was already found.
    """
    giveaways = Giveaways(target)
    events: dict[Column, Event] = {}
    signs: dict[Column, Sign | None] = {}
    requests = None if target.requests is None else RequestGroups(target.requests)
    for column in columns:
        if requests and describes_requests(column, requests, target.clicked):
            signs[column] = None
            continue
        sign = giveaways.sign(column)
        if event := find_event(column, target):
            events[column] = event
            sign = sign or telling_alone(event, target)
        signs[column] = sign or named_and_related(column, target)
    # Outcomes determine each other, so a column that might be one cannot clear another.
    doubtful = {*known, *(column.name for column in columns if signs[column] or column in events)}
    context = Context([column for column in columns if column.name not in doubtful], target)
    reasons = dict(known)
    cleared: set[Column] = set()

    def is_undecided(column: Column) -> bool:
        return column.name not in reasons and column not in cleared

    def judge(column: Column, sign: Sign | None) -> None:
        """Convict an undecided column that has a sign, or clear it for good if the context explains that."""
        if sign is None or not is_undecided(column):
            return
        if sign.marked is not None and context.explains(sign.marked):
            cleared.add(column)
        else:
            reasons[column.name] = sign.reason

    for column, sign in signs.items():
        judge(column, sign)
    if reasons:
        for column, event in events.items():
            judge(column, named_among_outcomes(event, target))
    # Each outcome that is found may expose further ones.
    followed: set[Column] = set()
    while True:
        outcomes = [column for column in events if column.name in reasons and column not in followed]
        if not outcomes:
            break
        followed.update(outcomes)
        for outcome in outcomes:
            for column in filter(is_undecided, events):
                judge(column, accompanies(events[column], events[outcome], target))
    return reasons
