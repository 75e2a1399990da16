"""The joint search's loop: run its trials, screen, blend the members and journal each result."""

import functools
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from autoctr_cli import formats
from autoctr_cli.config.limits import Limits
from autoctr_cli.core.checked import parse, plain
from autoctr_cli.core.progress import Status
from autoctr_cli.executors.base import Failure, FailureStreak, Task
from autoctr_cli.features.feature import Feature
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.features.selection import Selection
from autoctr_cli.learners.base import LINEAR, NETWORK, TREES
from autoctr_cli.learners.fitting.network import fit_network
from autoctr_cli.learners.outcome import Outcome
from autoctr_cli.model.entries import LibraryEntry, fit_entry
from autoctr_cli.model.library import SEARCH_FOLDER, MemberLibrary
from autoctr_cli.model.student import TEACHERS
from autoctr_cli.model.validation import Validation
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.training.data import Fidelity
from autoctr_cli.runs.lines import append_line, read_lines, trim_torn_line
from autoctr_cli.search import joint_journal
from autoctr_cli.search.joint.mutations import FURTHER_HALF_LIVES
from autoctr_cli.search.joint.planner import RIVALS, JointPlanner
from autoctr_cli.search.joint.problem import JointProblem
from autoctr_cli.search.joint.screening import select_on_held_out_rows
from autoctr_cli.search.joint_journal import (
    PROMOTE,
    JointRecord,
    JointTrial,
    read_joint_records,
    read_widening,
)
from autoctr_cli.search.journal import FILES, append_record, trim_torn_lines
from autoctr_cli.search.loop import BEST
from autoctr_cli.store.arrays import Store

log = logging.getLogger(__name__)

Widen = Callable[[FeatureSet], Store]  # the data, with further keys and half-lives
RIVAL_SHARE = 0.2  # of the time, at most, for each of the trees that a verdict needs
_SCREENS = "screens.jsonl"
_SPARE_NETWORKS = 4  # that are kept beside the blend's, for a smaller model


class JointSearch:
    """An executor's work, which goes on from its journal. The caller holds the lock of `folder`."""

    def __init__(self, folder: Path, problem: JointProblem, hardware: Hardware, widen: Widen) -> None:
        self._folder, self._problem, self._hardware, self._widen = folder, problem, hardware, widen
        self.planner, self._failures = JointPlanner(problem), FailureStreak()
        self.library = MemberLibrary(Validation(problem.data, problem.folded), folder / SEARCH_FOLDER)
        self._proposals, self._activity = self.planner.proposals, "Starting"
        trim_torn_lines(folder)
        trim_torn_line(folder / _SCREENS)
        self._proposals.screens = read_screens(folder)
        self._use(read_widening(folder))
        for record in (records := read_joint_records(folder)):
            self.planner.tell(record)
        for name in set(FILES.values()):
            (folder / name).touch()
        self.library.adopt(self.library.folder, (record.trial.name for record in records))
        self.library.incumbent = records[-1].blend if records else ()
        self._tidy()
        # These still count in the blend, but no training can go on from their weights.
        self._outdated = {name for name in self.library.entries if not self.library.scores_as_stored(name)}
        self._began = time.monotonic() - (records[-1].elapsed if records else 0.0)

    def next(self, running: list[JointTrial]) -> tuple[JointTrial, Task] | None:
        if self.planner.wants_screen() and self._left >= self._problem.trial_seconds:
            self._screen()
        promotable = [name for name in self.library.entries if name not in self._outdated]
        trial = self.planner.ask(running, self._left, promotable)
        if trial and not trial.architecture.features.is_in(self._proposals.data.store.encoder.derived.memory):
            selected = (feature for selection in self._proposals.screens for feature in selection.features)
            wanted = FeatureSet(half_lives=FURTHER_HALF_LIVES)
            sets = [wanted.with_features([feature]) for feature in selected if isinstance(feature, Feature)]
            widening = FeatureSet.memory_of_all([wanted, trial.architecture.features, *sets])
            self._use(widening)
            formats.WIDENING.write(self._folder / joint_journal.WIDENING, plain(widening))
            trial = self.planner.ask(running, self._left, promotable)
        if not trial:
            return None
        self._activity = "Training on all the rows" if trial.move == PROMOTE else "Searching"
        return trial, self._task(trial)

    def done(self, trial: JointTrial, result: LibraryEntry | Failure) -> None:
        library, problem = self.library, self._problem
        if isinstance(result, Failure):
            cost = self._proposals.data.plan(*trial.candidate).cost
            sizes = (cost.macs, cost.params) if trial.kind == NETWORK else (0, 0)
            outcome = Outcome("failed", None, None, *sizes, error=result.reason)
            log.warning("Trial %d of %s failed: %s", trial.id, FILES[trial.stage], outcome.error)
        elif not (outcome := result.fitting.outcome).stopped:
            library.add(trial.name, result)
        # One network learns from the blend, which is then held to no limit.
        blend = library.blend(*((problem.size, problem.limits) if problem.size > 1 else (TEACHERS, Limits())))
        library.incumbent = weights = blend.weights if blend else {}
        scores = library.losses.get(trial.name), weights, blend.logloss if blend else None
        record = JointRecord(trial, outcome, time.monotonic() - self._began, *scores)
        append_record(self._folder, record)
        self.planner.tell(record)
        self._tidy()
        self._failures.note(outcome.error)

    def tick(self) -> float:
        records, budget = self.planner.records, self._problem.budget
        loss = records[-1].blend_logloss if records else None
        Status(self._activity, self.planner.architectures, budget.trials, loss, self._left).report()
        return self._began + budget.seconds

    @property
    def _left(self) -> float:
        return self._began + self._problem.budget.seconds - time.monotonic()

    def _task(self, trial: JointTrial) -> Task:
        problem, data, until, least = self._problem, self._proposals.data, time.time() + self._left, 0.0
        if trial.kind == NETWORK:
            start = self.library.whole(trial.parent or "").stored if trial.move == PROMOTE else None
            learner = functools.partial(fit_network, trial.candidate, bars=trial.bars, start=start)
        else:  # their seconds decide how many rows they take, so the clock has no say while it need not
            learner = trial.design.learner  # type: ignore[assignment]
            rival = trial.kind == TREES and len(self._proposals.of_label(TREES, trial.label)) < RIVALS[TREES]
            most = (
                RIVAL_SHARE * problem.budget.seconds / len(problem.labels)
                if rival
                else problem.other_seconds * (1 + (trial.kind == TREES))
            )
            until, least = 0.0, min(most, 0.85 * self._left)
        if trial.kind != NETWORK or trial.move == PROMOTE:
            data = replace(data, fidelity=Fidelity())
        return functools.partial(
            fit_entry, learner, data, problem.folded, self._hardware, trial.seed, until, least
        )

    def _screen(self) -> None:
        problem, screens, best = self._problem, self._proposals.screens, self._proposals.best(NETWORK)
        if not (best and (blend := self.library.blend(len(self.library.entries) + 1, Limits()))):
            return
        known = best.trial.architecture.features.known_features(
            self._proposals.data.store.encoder.derived.memory
        )
        logits = [stack.logits for stack in blend.stacks]
        families = problem.families_to_select(len(screens))
        selection = select_on_held_out_rows(self.library.validation, logits, families, problem.design, known)
        selection = replace(selection, after=len(self.planner.records))
        append_line(self._folder / _SCREENS, formats.SCREENS, plain(selection))
        screens.append(selection)
        if selection.tested:
            names = "; ".join(feature.describe() for feature in selection.features) or "none of them helps"
            log.info("Feature selection tested %d features, and selected: %s", selection.tested, names)

    def _use(self, widening: FeatureSet) -> None:
        self._proposals.data = replace(self._problem.data, store=self._widen(widening))

    def _tidy(self) -> None:
        """Keep the members that a final fit may want, and name the best architecture."""
        library, spare = self.library, _SPARE_NETWORKS + 2 * self._problem.size * self._problem.sampled
        best = [*library.ranked(NETWORK)[:spare], *library.leaders(TREES), *library.leaders(LINEAR)]
        library.keep({*library.incumbent, *best})
        if leader := self.planner.history.leaderboard.best():
            leader.first.architecture.save(self._folder / BEST)


def read_screens(folder: Path) -> list[Selection]:
    return [parse(Selection, *line) for line in read_lines(folder / _SCREENS, formats.SCREENS)]
