"""Check that a fit's tables of events can tell what was known at the time of each row of its log."""

from autoctr_cli.data.schema.keys import NO_MOMENT, row_moments
from autoctr_cli.data.schema.splits import Log

_NO_TIME = (
    "gives no time, so dataset.events cannot tell which events came first. Fill it in, or remove the row."
)


def check_times_against_events(log: Log) -> list[str]:
    """Refuse a row without a time, and return a warning for each table that ends well before the log.

    A row without a time gets the aggregates of all the events. That is right for a new row, but in a fit
    it would show the row its own future.
    """
    tables = log.joins.event_tables
    if not tables:
        return []
    link = tables[0].link
    assert link.time
    warnings: dict[tuple[str, str], str] = {}
    for chunk, _ in log.whole_rows([link.time]):
        moments = row_moments(chunk, link.time, link.calendar, required=False)
        chunk.refuse_any(link.time, moments == NO_MOMENT, _NO_TIME)
        warnings |= log.joins.stale_notices(chunk)
    return list(warnings.values())
