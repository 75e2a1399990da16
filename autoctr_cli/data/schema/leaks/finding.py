"""Weigh the signs of a leak against what would explain them, for all the columns of a sample."""

from collections.abc import Sequence

from autoctr_cli.data.schema.leaks.context import Context
from autoctr_cli.data.schema.leaks.events import accompanies, find_event, telling_alone
from autoctr_cli.data.schema.leaks.evidence import Column, Sign, Target
from autoctr_cli.data.schema.leaks.giveaways import Giveaways
from autoctr_cli.data.schema.leaks.names import named_among_outcomes, named_and_related


def find_leaks(columns: Sequence[Column], target: Target) -> dict[str, str]:
    """Return the reason for each column that is suspected of being an outcome of the label."""
    if target.clicked.all() or not target.clicked.any():
        return {}
    reasons: dict[str, str] = {}
    if target.mostly_clicks:
        reasons = _find_outcomes(columns, target.inverted(), reasons)
    return _find_outcomes(columns, target, reasons)


def _find_outcomes(columns: Sequence[Column], target: Target, known: dict[str, str]) -> dict[str, str]:
    """Return the `known` reasons, and those for the outcomes of what `target` counts as a click."""
    giveaways = Giveaways(target)
    events = {column: event for column in columns if (event := find_event(column, target))}
    signs = {
        column: giveaways.sign(column)
        or (telling_alone(events[column], target) if column in events else None)
        or named_and_related(column, target)
        for column in columns
    }
    # Outcomes determine each other, so a column that might be one cannot clear another.
    doubtful = {*known, *(column.name for column in columns if signs[column] or column in events)}
    context = Context([column for column in columns if column.name not in doubtful], target)
    reasons = dict(known)
    cleared: set[Column] = set()

    def is_open(column: Column) -> bool:
        return column.name not in reasons and column not in cleared

    def judge(column: Column, sign: Sign | None) -> None:
        if sign is None or not is_open(column):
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
    while outcomes := [column for column in events if column.name in reasons and column not in followed]:
        followed.update(outcomes)
        for outcome in outcomes:
            for column in filter(is_open, events):
                judge(column, accompanies(events[column], events[outcome], target))
    return reasons
