"""Find the impression that each outcome belongs to."""

from dataclasses import dataclass

import numpy as np

from autoctr_cli.data.schema.outcome_rows import OutcomeRows

# What is kept of an impression while outcomes are matched. `file` is the position of its file in the log.
IMPRESSION = np.dtype([("file", np.int32), ("row", np.int64), ("moment", np.int64), ("key", np.uint64)])
_NONE = -1  # in place of an impression's position


@dataclass(frozen=True)
class Matches:
    """What became of the outcomes of one entry of `dataset.outcomes`.

    Attributes:
        outcomes: The entry's rows.
        impressions: An IMPRESSION for each outcome that was attributed. One may occur several times.
        delays: The time from each of those impressions to its outcome, in the unit of moments.
        is_orphan: A mask [outcomes] of those that have no impression at or before their time, or whose
            impression is in an earlier input.
        early: How many of the orphans have an impression that is later than they are.
        late: How many outcomes came after the window of their latest impression.

    Example::

        matches = Matches.of(clicks, impressions, np.ones(len(impressions), bool))
        clicked_rows = np.unique(matches.impressions["row"])
    """

    outcomes: OutcomeRows
    impressions: np.ndarray
    delays: np.ndarray
    is_orphan: np.ndarray
    early: int
    late: int

    @classmethod
    def of(
        cls,
        outcomes: OutcomeRows,
        impressions: np.ndarray,
        is_preferred: np.ndarray,
        is_preferred_earlier: np.ndarray | None = None,
    ) -> "Matches":
        """Give each outcome to the latest impression with its key at or before it, if that is in the window.

        The impressions in the mask `is_preferred` go first, as the clicked ones do for a purchase. The mask
        `is_preferred_earlier` [outcomes] marks the outcomes that have such an impression in an earlier input.
        """
        latest = _latest(outcomes, impressions)
        chosen = _within_window(outcomes, impressions, latest)
        if is_preferred.any() and not is_preferred.all():
            preferred = impressions[is_preferred]
            among_preferred = _within_window(outcomes, preferred, _latest(outcomes, preferred))
            chosen = np.where(among_preferred == _NONE, chosen, np.flatnonzero(is_preferred)[among_preferred])
        is_orphan = latest == _NONE
        if is_preferred_earlier is not None:
            is_orphan |= is_preferred_earlier & ~np.append(is_preferred, False)[chosen]  # _NONE is the last
        is_attributed = (chosen != _NONE) & ~is_orphan
        attributed = impressions[chosen[is_attributed]]
        return cls(
            outcomes,
            attributed,
            delays=np.maximum(outcomes.moments[is_attributed] - attributed["moment"], 0),
            is_orphan=is_orphan,
            early=int(np.isin(outcomes.keys[latest == _NONE], impressions["key"]).sum()),
            late=int((~is_attributed & ~is_orphan).sum()),
        )

    def notice(self, with_orphans: bool) -> str | None:
        """Say how many outcomes were not attributed, and why. Return None if all of them were."""
        entry = self.outcomes.entry
        if not len(self.is_orphan):
            return f"{entry.path} has no outcomes, so it makes no impression a positive."
        counts = {f"came more than {entry.window} after their impression": self.late}
        if with_orphans:
            counts["came before their impression"] = self.early
            counts[f"match no impression on {', '.join(entry.key)}"] = int(self.is_orphan.sum()) - self.early
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in counts.items() if count)
        if not reasons:
            return None
        return (
            f"{sum(counts.values()):,} of the {len(self.is_orphan):,} outcomes in {entry.path} are not "
            f"attributed: {reasons}."
        )


def _latest(outcomes: OutcomeRows, impressions: np.ndarray) -> np.ndarray:
    """Return for each outcome the position of the latest impression with its key that is not after it.

    Of several impressions of one time, the first in the log is taken.
    """
    count = len(impressions)
    if not count:
        return np.full(len(outcomes.keys), _NONE)
    keys = np.concatenate([impressions["key"], outcomes.keys])
    moments = np.concatenate([impressions["moment"], outcomes.latest_moments])
    ties = np.concatenate([-np.arange(count), np.ones(len(outcomes.keys), int)])
    order = np.lexsort((ties, moments, keys))
    is_impression = order < count
    previous = order[np.maximum.accumulate(np.where(is_impression, np.arange(len(order)), 0))]
    is_match = (previous < count) & (keys[previous] == keys[order])
    latest = np.empty(len(order), int)
    latest[order] = np.where(is_match, previous, _NONE)
    return latest[count:]


def _within_window(outcomes: OutcomeRows, impressions: np.ndarray, latest: np.ndarray) -> np.ndarray:
    """Return the result of `_latest` without the impressions that are too old for their outcomes."""
    if not len(impressions):
        return latest
    return np.where(outcomes.moments - impressions["moment"][latest] <= outcomes.window, latest, _NONE)
