"""What every proposer does in the loop. The classes are discovered, so a new one must be run here."""

import inspect
import pickle
import shutil
from collections import defaultdict
from dataclasses import dataclass, replace

import pytest

from autoctr_cli.executors.base import Failure
from autoctr_cli.executors.in_process import InProcessExecutor
from autoctr_cli.executors.jobs import Job
from autoctr_cli.search import journal, loop
from autoctr_cli.search.proposers.base import Proposer
from autoctr_cli.search.proposers.catalogue import offered_moves, search_proposers
from autoctr_cli.search.proposers.searcher import SearcherMove
from autoctr_cli.search.state import SearchState
from autoctr_cli.workflows import fit, rank_consistency, search, transfer  # noqa: F401  they import them all


def concrete_subclasses(base):
    for subclass in base.__subclasses__():
        if not inspect.isabstract(subclass):
            yield subclass
        yield from concrete_subclasses(subclass)


@dataclass(frozen=True)
class Turn:
    """A proposal that the loop started."""

    proposer: Proposer
    state: object
    proposal: object
    task: object  # after a round trip through pickle
    earlier_trials: list


def searching(shared, *keys):
    """Run a search, and return its state."""
    states = []

    def spy(executor, state, proposers):
        states.append(state)
        loop.run_loop(executor, state, proposers)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "run_loop", spy)
        patch.setattr(search, "write_front", lambda *_: [])
        shared("search", *keys)
    states[0].journal = shared.folder / states[0].journal
    return states[0]


def one_turn(finished, folder, build, records, keeps_selections=True):
    """Restore the first `records` of a search, give a new proposer one turn, and return its proposal."""
    folder.mkdir()
    if (finished.journal / "members").exists():
        shutil.copytree(finished.journal / "members", folder / "members")
    for record in records:
        journal.append_record(folder, record)
    for selection in finished.selections[:1] if keeps_selections else ():
        journal.append_selection(folder, selection)
    problem = finished.problem
    phases = tuple(replace(phase, proposers=("tested",)) for phase in problem.schedule.phases)
    budget = replace(problem.budget, trials=100)
    problem = replace(problem, schedule=replace(problem.schedule, phases=phases), budget=budget)
    proposer = build(problem)
    ask = proposer.ask
    proposals = []

    def ask_once(state, rng):
        if proposals:
            return None
        proposals.append(ask(state, rng))
        return proposals[0]

    proposer.ask = ask_once
    loop.run_loop(InProcessExecutor(), SearchState(problem, folder), {"tested": proposer})
    return proposals[0]


def named(name):
    return lambda problem: search_proposers(problem)[name]


def move(name):
    return lambda problem: offered_moves(problem)[name]


@pytest.fixture(scope="session")
def situations(shared, planted, clicks, small_search):
    """For each proposer of a search: a search, its builder, and records after which it has a trial."""
    keys = ["fidelity.rows=1000", "trainer.max_epochs=1", "searcher.searchers=[random]", "budget.trials=2"]
    joint = searching(shared, *planted, *keys, "out=contract-joint")
    evo = searching(shared, *clicks, *small_search, "budget.trials=2", "out=contract-evo")
    members = [record for record in joint.records if record.trial.stage != "promote"]
    architectures = [record for record in evo.records if record.trial.stage not in ("refine", "reseed")]
    after_first = (
        "selected features",
        "portfolio",
        "required baselines",
        "promotion",
        "moves",
        "last resort",
    )
    return {
        "first network": (joint, named("first network"), [], False),
        "feature selection": (joint, named("feature selection"), members[:1], False),
        **{name: (joint, named(name), members[:1]) for name in after_first},
        **{f"move {name}": (joint, move(name), members) for name in ("portfolio", "seed", "block", "trees")},
        "searcher move": (joint, lambda problem: SearcherMove(problem, *problem.searchers), members),
        **{name: (evo, named(name), []) for name in ("tune", "searcher", "first architecture")},
        **{name: (evo, named(name), architectures) for name in ("refine", "reseed")},
    }


@pytest.fixture(scope="session")
def turns(situations, shared, clicks, quick, tmp_path_factory):
    """The turns of every class of proposer, and what each proposer of a search proposed."""
    by_class = defaultdict(list)
    start = loop._Loop._start

    def spy(self, proposer, proposal):
        earlier = [*(record.trial for record in self._state.records), *self._state.running]
        started, task = start(self, proposer, proposal)
        by_class[type(proposer)].append(
            Turn(proposer, self._state, proposal, pickle.loads(pickle.dumps(task)), earlier)
        )
        return started, task

    folder = tmp_path_factory.mktemp("turns")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loop._Loop, "_start", spy)
        patch.setattr("autoctr_cli.config.commands.BaselinesSettings.models", ("lightgbm", "logistic"))
        patch.setattr("autoctr_cli.learners.fitting.trees._MAX_FITS", 2)
        patch.setattr("autoctr_cli.search.schedule.MAX_TUNING_TRIALS", 2)
        patch.setattr("autoctr_cli.workflows.delivery.model_page", lambda *_: None)
        patch.setattr("autoctr_cli.workflows.delivery.write_page", lambda *_: None)
        patch.setattr(rank_consistency, "write_study", lambda *_: None)
        proposals = {name: one_turn(run, folder / name, *rest) for name, (run, *rest) in situations.items()}
        best = "architecture=contract-evo/best.json"
        shared("final-fit", *clicks, *quick, best, "ensemble=1", "refit=true", "out=contract-model")
        study = [
            "study.architectures=5",
            "study.repeats=2",
            "study.rows=[300]",
            "study.strategies=[subsample]",
        ]
        shared("rank-consistency", *clicks, *quick, *study, "trainer.max_epochs=1", "out=contract-study")
        shared("transfer", "runs=[contract-evo]", "workers=1", "out=contract-transfer")
    return by_class, proposals


@pytest.mark.parametrize(
    "proposer_class", dict.fromkeys(concrete_subclasses(Proposer)), ids=lambda cls: cls.__name__
)
def test_its_proposals_are_new_can_go_to_a_worker_and_are_recorded(turns, proposer_class):
    by_class, _ = turns
    assert by_class[proposer_class]
    for turn in by_class[proposer_class]:
        assert callable(turn.task)
        done, total = turn.proposer.progress(turn.state)
        assert 0 <= done <= total
        if isinstance(turn.proposal, Job):
            assert not turn.state.jobs
            continue
        assert turn.proposal not in turn.earlier_trials
        (record,) = [record for record in turn.state.records if record.trial == turn.proposal]
        assert record.outcome.status == "ok"
        if turn.state.journal:
            assert turn.proposal.name not in [trial.name for trial in turn.earlier_trials]
            assert journal.read_records(turn.state.journal)[-1].trial == turn.proposal


def test_each_turns_a_failure_into_a_failed_outcome(turns, monkeypatch):
    monkeypatch.setattr("autoctr_cli.studies.trials.append_line", lambda *_: None)
    by_class, _ = turns
    for turn, *_ in filter(None, by_class.values()):
        if not isinstance(turn.proposal, Job):
            outcome = turn.proposer.receive(turn.proposal, Failure("out of memory"), turn.state)
            assert (outcome.status, outcome.error) == ("failed", "out of memory")


def test_in_a_search_a_new_proposer_that_is_told_the_same_records_proposes_the_same(
    situations, turns, tmp_path
):
    _, proposals = turns
    for name, (run, *rest) in situations.items():
        if not isinstance(proposals[name], Job):
            assert one_turn(run, tmp_path / name, *rest) == proposals[name], name
