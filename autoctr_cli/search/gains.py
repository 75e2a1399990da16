"""What each trial added to a search's blend, and whether trials still add anything."""

import itertools
from collections.abc import Sequence

from autoctr_cli.search.trial import Record

CONVERGED = "The search stopped early, because its later trials no longer improved the ensemble."
_PATIENCE = 60  # the fewest trials without a gain that end a search
_LEAST_GAIN = 1e-4  # as a share of the logloss


def gains(records: Sequence[Record]) -> list[float]:
    """Return what each trial took off the blend's logloss. The first member has nothing to improve on.

    A gain can be a little below 0, since blends are chosen by their penalised loss and not by this one.
    """
    losses = [None, *(record.blend_logloss for record in records)]
    return [
        0.0 if before is None or after is None else before - after
        for before, after in itertools.pairwise(losses)
    ]


def has_converged(records: Sequence[Record]) -> bool:
    """Tell whether the later half of the trials, and at least 60, improved the blend by next to nothing."""
    latest = max(_PATIENCE, len(records) // 2)
    if len(records) <= latest:
        return False
    before = records[-1 - latest].blend_logloss
    now = records[-1].blend_logloss
    # A rise, as after a resume with a smaller `ensemble`, must not cancel what other trials have gained.
    gained = sum(max(gain, 0.0) for gain in gains(records[-1 - latest :]))
    return bool(before and now and gained < _LEAST_GAIN * now)
