"""Credit the outcomes of an update that belong to none of its impressions, but maybe to earlier ones."""

from typing import NamedTuple

import numpy as np

from autoctr_cli.config.dataset import Dialect
from autoctr_cli.config.labels import label_position
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.respelling import Remarks, Respeller
from autoctr_cli.features.identity.counting import count_outcomes
from autoctr_cli.features.identity.ledger import Ledger
from autoctr_cli.features.identity.logged import LoneOutcomes, Marks
from autoctr_cli.features.memory.events import Events


class Orphans(NamedTuple):
    """What became of the outcomes that have no impression in an update's input.

    Attributes:
        events: The late clicks for the memory, for each file of outcomes that has any.
        credited: How many impressions of earlier inputs have gained an outcome.
        waiting: How many outcomes have found no impression, and wait in the ledger for one.
    """

    events: tuple[Events, ...] = ()
    credited: int = 0
    waiting: int = 0


def credit_orphans(
    ledger: Ledger, dialect: Dialect, encoder: Encoder, respeller: Respeller
) -> tuple[Ledger, Orphans]:
    """Offer the ledger the outcomes that the dialect's attribution has left over, if it has one."""
    scheme = ledger.scheme
    events = []
    credited = 0
    waiting = 0
    for rows in dialect.attribution.orphans if dialect.attribution else ():
        if not len(rows.moments):
            continue
        key = scheme.position_of_key(rows.entry.key)
        marks = Marks.join([Marks.of(scheme, respeller.respell(chunk, Remarks())) for chunk in rows.chunks])
        label = label_position(rows.entry.label, encoder.label_names, "outcomes")
        outcomes = LoneOutcomes.of(marks.keys[:, key], rows.moments, rows.window, label)
        ledger, counted, unmatched = count_outcomes(ledger, key, outcomes, marks)
        waiting += unmatched
        if counted:
            events.append(counted.events)
            credited += int(np.count_nonzero(counted.gains.adds_anything))
    return ledger, Orphans(tuple(events), credited, waiting)
