"""Decide which move a joint search makes next."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from autoctr_cli.core.seeds import derive_seed, stream
from autoctr_cli.learners.base import LINEAR, NETWORK, TREES
from autoctr_cli.search.history import History
from autoctr_cli.search.joint.payoffs import Payoffs, gains, nothing_left
from autoctr_cli.search.joint.problem import JointProblem
from autoctr_cli.search.joint.proposals import Proposals
from autoctr_cli.search.joint_journal import PORTFOLIO, PROMOTE, SCREENED, SEED, JointRecord, JointTrial
from autoctr_cli.search.journal import FILES, TRIALS

RIVALS = {TREES: 2, LINEAR: 1}  # designs that a verdict needs, for each label
_OPENING_SHARE = 0.4  # of the time, in which the portfolio comes before all mutations
_PROMOTING_SHARE = 0.55
_SCREEN_GROWTH = 5  # times the trials between one screen and the next
_FEATURE_MOVES = ("key", "cross", "half_life")


class JointPlanner:
    """The portfolio opens, the bandit goes on, and networks of a subsample end on all the rows.

    It goes by the cost model, and by the clock only in what still fits and in when promotions begin.
    """

    def __init__(self, problem: JointProblem) -> None:
        self.problem, self.proposals, self.history = problem, Proposals(problem), History()
        self.records: list[JointRecord] = []
        self._payoffs, self._started = Payoffs(), Counter[str]()  # by stage, and by journal file
        self._seconds: dict[str, np.ndarray] = defaultdict(lambda: np.full(2, 1.0))  # by kind: planned, taken
        self.exhausted = False  # whether no network at all meets the limits
        self._last_screened = -1  # the number of records before the last trial of a screen's finds

    def tell(self, record: JointRecord) -> None:
        trial, outcome = record.trial, record.outcome
        self.records.append(record)
        self.history.add(record)
        self.proposals.tell(record)
        self._started.update((trial.stage, FILES[trial.stage]))
        self._last_screened = len(self.records) if trial.move == SCREENED else self._last_screened
        planned = self.problem.seconds(trial, self.proposals.data, outcome.rows_seen or None)
        self._seconds[trial.kind] += planned, outcome.seconds or planned
        if len(self.records) > 1 and trial.move not in (SCREENED, PROMOTE):
            self._payoffs.tell(trial.move, gains(self.records[-2:])[1], planned)

    @property
    def architectures(self) -> int:
        return self._started[TRIALS]

    def wants_screen(self) -> bool:
        problem, screens = self.problem, self.proposals.screens
        useful = set(problem.options.moves) & ({"drop", "key", "cross"} if problem.derives else {"drop"})
        due = len(self.records) >= (_SCREEN_GROWTH * screens[-1].after + 2 if screens else 1)
        return bool(useful and due and self.proposals.scored[NETWORK] and not self._is_over(()))

    def ask(self, running: Sequence[JointTrial], left: float, kept: Sequence[str]) -> JointTrial | None:
        """`left` is in seconds, and `kept` names the trials whose weights are at hand."""
        rng = stream(self.problem.seed, "move", len(self.records) + len(running))
        for trial in filter(None, self._trials(running, left, kept, rng)):
            first = not (self._promoted(running) if trial.move == PROMOTE else self.records or running)
            if self._has_room(trial, running) and (first or self._expected(trial) <= left):
                number = self.history.free_id(trial.stage, running)
                return replace(
                    trial, id=number, seed=derive_seed(self.problem.seed, FILES[trial.stage], number)
                )
        return None

    def _trials(
        self, running: Sequence[JointTrial], left: float, kept: Sequence[str], rng: np.random.Generator
    ) -> Iterator[JointTrial | None]:
        """In the order in which they are wanted."""
        problem, proposals, over = self.problem, self.proposals, self._is_over(running)
        budget, has_network = (
            problem.budget,
            any(each.kind == NETWORK for each in running) or proposals.best(NETWORK),
        )
        if not (has_network or over):
            yield next((each for each in proposals.designs(running) if each.kind == NETWORK), None)
            yield (other := proposals.fallback(running, rng))
            self.exhausted = other is None
        late = over or left <= _PROMOTING_SHARE * budget.seconds < math.inf
        if problem.sampled and late and self._promoted(running) < problem.size:
            yield proposals.promotion(running, kept, 0.85 * left / self._pace(NETWORK))
        if not over:
            if self._has_new_finds(running):
                yield proposals.propose(SCREENED, running, rng)
            if self._spent < _OPENING_SHARE * budget.seconds * problem.workers:
                yield proposals.propose(PORTFOLIO, running, rng)
        tried = Counter((each.kind, each.label) for each in (*running, *(r.trial for r in self.records)))
        rivals = (
            (kind, label) for kind in RIVALS if kind in problem.options.members for label in problem.labels
        )
        if any(tried[kind, label] < RIVALS[kind] for kind, label in rivals):
            yield from (
                x for x in proposals.designs(running) if tried[x.kind, x.label] < RIVALS.get(x.kind, 0)
            )
        if over:
            return
        moves: list[str] = [
            move for move in problem.options.moves if problem.derives or move not in _FEATURE_MOVES
        ]
        moves += ["sharing"] * ("block" in moves and len(problem.labels) > 1)
        for move in self._payoffs.order([PORTFOLIO, *[SEED] * bool(budget.reseed), *moves], rng):
            yield proposals.propose(move, running, rng)
        if (best := proposals.best(NETWORK)) and self._expected(best.trial) > left:
            briefer = proposals.within(best.trial, 0.85 * left / self._pace(NETWORK))
            bars = (None,) * len(briefer.bars)  # a mutant's were set for all its epochs
            yield replace(briefer, stage="refine", move="recipe", parent=best.trial.name, bars=bars)
        elif "block" in moves:
            yield proposals.fallback(running, rng)

    @property
    def _spent(self) -> float:
        """The workers' seconds: by the cost model, unless the machine is much slower than that says."""
        planned, taken = sum(self._seconds.values(), np.zeros(2))
        return float(max(planned, 0.75 * taken - 5))

    def _promoted(self, running: Sequence[JointTrial]) -> int:
        return self._started[PROMOTE] + sum(each.move == PROMOTE for each in running)

    def _is_over(self, running: Sequence[JointTrial]) -> bool:
        architectures = self.architectures + sum(FILES[each.stage] == TRIALS for each in running)
        return architectures >= self.problem.budget.trials or nothing_left(self.records)

    def _has_room(self, trial: JointTrial, running: Sequence[JointTrial]) -> bool:
        """No stage has more trials than there may be architectures."""
        started = self._started[trial.stage] + sum(each.stage == trial.stage for each in running)
        labels = 1 if trial.kind == NETWORK else len(self.problem.labels)
        return started < labels * max(self.problem.budget.trials, RIVALS.get(trial.kind, 0))

    def _has_new_finds(self, running: Sequence[JointTrial]) -> bool:
        screens, problem = self.proposals.screens, self.problem
        wanted = (
            problem.derives
            and "key" in problem.options.moves
            and not any(t.move == SCREENED for t in running)
        )
        return bool(wanted and screens and screens[-1].found and self._last_screened <= screens[-1].after)

    def _pace(self, kind: str) -> float:
        planned, taken = self._seconds[kind]
        return float(taken / planned)

    def _expected(self, trial: JointTrial) -> float:
        """Trees and the linear model make do with less than they need."""
        seconds = self._pace(trial.kind) * self.problem.seconds(trial, self.proposals.data)
        return 1.15 * seconds if trial.kind == NETWORK else min(seconds, self.problem.other_seconds)
