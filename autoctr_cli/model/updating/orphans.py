"""Credit the outcomes of an update that belong to none of its impressions, but maybe to earlier ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autoctr_cli.config.labels import label_position
from autoctr_cli.data.schema.outcome_rows import OutcomeRows
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.respelling import Remarks, Respeller
from autoctr_cli.features.identity.counting import count_outcomes, follow_counted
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
    ledger: Ledger, orphans: Sequence[OutcomeRows], encoder: Encoder, respeller: Respeller
) -> tuple[Ledger, Orphans]:
    """Offer the ledger the outcomes that an attribution has left over."""
    events = []
    credited = 0
    waiting = 0
    for rows in orphans:
        if not len(rows.moments):
            continue
        ledger, counted, unmatched = count_outcomes(ledger, *_as_lone(rows, ledger, encoder, respeller))
        waiting += unmatched
        if counted:
            events.append(counted.events)
            credited += int(np.count_nonzero(counted.gains.adds_anything))
    return ledger, Orphans(tuple(events), credited, waiting)


def follows_earlier(
    ledger: Ledger, encoder: Encoder, respeller: Respeller, rows: OutcomeRows, orphans: Sequence[OutcomeRows]
) -> np.ndarray:
    """Be the `FollowsEarlier` of a model. The click on the earlier impression may be among the `orphans`."""
    if not len(rows.moments):
        return np.zeros(0, bool)
    ledger, _ = credit_orphans(ledger, orphans, encoder, respeller)
    key, outcomes, marks = _as_lone(rows, ledger, encoder, respeller)
    _, followed, *_ = encoder.chains[outcomes.labels[0]]
    return follow_counted(ledger, key, outcomes, marks, followed)


def _as_lone(
    rows: OutcomeRows, ledger: Ledger, encoder: Encoder, respeller: Respeller
) -> tuple[int, LoneOutcomes, Marks]:
    """Return the position of some outcomes' key, the outcomes as a ledger takes them, and their marks."""
    scheme = ledger.scheme
    key = scheme.position_of_key(rows.entry.key)
    marks = Marks.join([Marks.of(scheme, respeller.respell(chunk, Remarks())) for chunk in rows.chunks])
    label = label_position(rows.entry.label, encoder.label_names, "outcomes")
    return key, LoneOutcomes.of(marks.keys[:, key], rows.moments, rows.window, label), marks
