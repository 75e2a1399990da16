"""A search's finished trials, indexed as they come so that no step reads them all again."""

import itertools
from collections import Counter
from collections.abc import Sequence

from autoctr_cli.search.halving import Halving
from autoctr_cli.search.journal import FILES, MEMBERS, Record
from autoctr_cli.search.leaderboard import Leaderboard
from autoctr_cli.search.trial import StageName, Trial


class History:
    """The records, with the leaderboard, the rungs and the ids that follow from them."""

    def __init__(self) -> None:
        self.records: list[Record] = []
        self.leaderboard, self.halving = Leaderboard(), Halving()
        self.ended: Counter[StageName] = Counter()
        self._ids, self._first_gap = set[tuple[str, int]](), Counter[str]()  # by journal file

    def add(self, record: Record) -> None:
        self.records.append(record)
        if FILES[record.trial.stage] != MEMBERS:
            self.leaderboard.add(record)
        self.ended[record.trial.stage] += 1
        self._ids.add((file := FILES[record.trial.stage], record.trial.id))
        while (file, self._first_gap[file]) in self._ids:
            self._first_gap[file] += 1

    def free_id(self, stage: StageName, running: Sequence[Trial]) -> int:
        """The lowest unused id, so that a resumed run takes up the ids of interrupted trials."""
        file, busy = FILES[stage], {(FILES[trial.stage], trial.id) for trial in running}
        keys = ((file, number) for number in itertools.count(self._first_gap[file]))
        return next(key for key in keys if key not in busy and key not in self._ids)[1]
