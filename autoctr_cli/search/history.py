"""A run's finished trials, indexed as they come, so that no step has to read them all again."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from autoctr_cli.learners.base import NETWORK
from autoctr_cli.search.leaderboard import Leaderboard
from autoctr_cli.search.trial import Record, StageName, Trial


class History:
    """The records of a run, and what follows from them.

    Attributes:
        records: All of them, in the order in which their trials ended.
        leaderboard: The searched networks, ranked by validation logloss.
        ended: How many trials of each stage have ended.
        latest_round: The trials that have ended since the last new architecture. A search that is resumed
            with a larger budget tries further architectures, and then refines and re-seeds anew.
        identities: The `identity` of every trial.

    Example::

        history = History()
        history.add(record)
        best = history.leaderboard.best()
    """

    def __init__(self) -> None:
        self.records: list[Record] = []
        self.leaderboard = Leaderboard()
        self.ended: Counter[StageName] = Counter()
        self.latest_round: list[Trial] = []
        self.identities: set[Hashable] = set()
        self._members: dict[tuple[str, int | None], list[Record]] = defaultdict(list)
        self._used_ids: set[tuple[str, int]] = set()
        self._first_gap: Counter[str] = Counter()  # each series' lowest id that no finished trial has

    def add(self, record: Record) -> None:
        """Take in the record of the trial that has just ended."""
        trial = record.trial
        self.records.append(record)
        self.ended[trial.stage] += 1
        self.identities.add(identity(trial))
        if trial.is_searched_network:
            self.leaderboard.add(record)
        if trial.is_new_architecture:
            self.latest_round.clear()
        else:
            self.latest_round.append(trial)
        if record.held_out_logloss is not None and trial.stage != "promote":
            self._members[trial.kind, trial.label].append(record)
        self._used_ids.add((trial.series, trial.id))
        while (trial.series, self._first_gap[trial.series]) in self._used_ids:
            self._first_gap[trial.series] += 1

    def members(self, kind: str, label: int | None = None) -> Sequence[Record]:
        """Return the trials of one kind and label that could join the blend, without promotions."""
        return self._members[kind, label]

    def best_member(self, kind: str, label: int | None = None) -> Record | None:
        """Return that of the `members` with the lowest held-out logloss, if there is any."""
        return min(self.members(kind, label), key=lambda record: record.held_out_logloss or 0.0, default=None)

    def free_id(self, series: str, running: Sequence[Trial]) -> int:
        """Return the lowest unused id, so that a resumed run takes up the ids of interrupted trials."""
        busy = {trial.id for trial in running if trial.series == series}
        numbers = itertools.count(self._first_gap[series])
        return next(
            number for number in numbers if number not in busy and (series, number) not in self._used_ids
        )


def identity(trial: Trial) -> Hashable:
    """Return a value that is equal for two trials if they differ at most in their seed and their fidelity."""
    return trial.kind, trial.candidate, tuple(sorted(trial.options.items())), trial.label


def late_leaders(records: Sequence[Record], size: int) -> list[Record]:
    """Return up to `size` networks that came too late for a search's first promotions, but deserve one.

    They ended after the first promotion, have not been promoted, and beat one of the best `size` networks
    that were. The best comes first. A search that is resumed with a larger budget finds such networks.
    """
    losses: dict[str, float] = {}  # of each network at the search's own fidelity
    promoted: set[str] = set()
    late = []
    for record in records:
        trial = record.trial
        if trial.kind != NETWORK or record.held_out_logloss is None:
            continue
        if trial.stage == "promote":
            promoted.add(str(trial.parent))
            continue
        losses[trial.name] = record.held_out_logloss
        if promoted:
            late.append(record)
    best_promoted = sorted(loss for name, loss in losses.items() if name in promoted)[:size]
    to_beat = max(best_promoted, default=math.inf)
    waiting = (record for record in late if record.trial.name not in promoted)
    leaders = [record for record in waiting if losses[record.trial.name] < to_beat]
    return sorted(leaders, key=lambda record: losses[record.trial.name])[:size]
