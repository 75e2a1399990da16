"""How a command's minutes are spent. Every constant that divides them among steps and trials is here.

How one trial spends the seconds that it is given, such as on fitting and on scoring, is up to its learner.

A `Schedule` is one run of the loop: its phases in order, the proposers that each phase asks, what single
trials may take, and the time that is kept back for after the last trial. The functions here build one for
each use of the loop, and a run's manifest has those that it followed, under `schedules`.

`fit` follows these, one after another:

1. `lightgbm_schedule`, unless the search's own trees stand in for that baseline.
2. `early_baselines_schedule`, under the default search.
3. `ensemble_search_schedule`, or with another searcher `architecture_search_schedule`.
4. `final_fit_schedule`, which after the default search usually has nothing left to train.
5. `list_schedule`, for `refit=true`. A student's teachers have one of their own before it.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, astuple, dataclass
from typing import Any, Literal

from autoctr_cli.config.commands import ModelSettings
from autoctr_cli.config.search import Budget

# How far a run has come, as a share of its time, is read from one of three clocks.
# - "wall" is the real time.
# - "work" is the workers' time by the cost model. A seed then repeats a run, and a slow machine still gets
#   through the portfolio.
# - "steady" is the cost model's time while one CPU worker keeps up with it, and otherwise the real time. It
#   stands still while recipes are refined and leaders re-seeded, so a larger budget buys more architectures.
Clock = Literal["wall", "work", "steady"]
KEEPING_UP = 0.75  # a machine keeps up while the cost model accounts for this share of the real seconds,
KEEPING_UP_SLACK = 5.0  # less so many seconds for the workers' start

# A whole `fit`
START_UP_SECONDS = 8.0  # what Python and its imports take before and after the command's own clock
MIN_TRAINING_SECONDS = 5.0  # with less left after encoding the data, the budget is refused
UNTIMED_SECONDS = 600.0  # by which baselines and tuning plan where the user has set no time
_ENSEMBLE_SEARCH_SHARE = 0.85  # about what the default search gets, and the most that a resume is charged
_ARCHITECTURE_SEARCH_SHARE = 2 / 3  # any other search leaves the rest to a final fit that trains anew
_MIN_SEARCH_SHARE = 0.25  # that a search gets, however much the later steps want
_FINAL_FIT_PASSES = 2.5  # a final fit gets at least the time to train the starting network so many times
_EARLY_BASELINES_SHARE = 0.08  # for the baselines that the default search does not train itself
_DISTILLING_RESERVE = 0.25  # of a fit with `ensemble=1`, for the students
_DESCRIBED_SHARE = 0.5  # of the default search's time, which stands for a final fit's in sizing the report
_MEMORY_ROWS_PER_SECOND = 3000  # of the budget, up to which the report also tries the other kind of memory

# The default search
_PORTFOLIO_SHARE = 0.4  # in which the portfolio comes before all moves, since unlike members blend best
_PROMOTION_SHARE = 0.55  # in which networks of a cheaper fidelity are trained again in full
_ONE_PROMOTION_SHARE = 0.3  # the most for one of those, so that there is time for a second
_TRIALS_PER_WORKER = 14  # a trial's length is set so that each worker gets through about so many
_MAX_TRIAL_SHARE = 1 / 5  # of the clock, however many workers there are, so that moves build on each other
_REQUIRED_TREES_SHARE = 0.2  # for each set of trees that the verdict needs, lest they be a straw man
_WIDENING_SHARE = 0.08  # for deriving the memory again with selected features
MAX_WIDENINGS = 3
TRIAL_LENGTHS = {"trees": 2.0, "linear": 1.0}  # in usual trials; trees learn little if they are cut short
LONG_TRIAL = 1.5  # times a usual trial, for a mutant or a network with newly selected features
SAFETY_MARGIN = 1.15  # a network starts only if so many times its expected seconds are left
LAST_TRIAL_SHARE = 0.85  # of the time that is left, for a trial that is cut to fit into it
SELECTION_GROWTH = 5  # each round of feature selection follows about so many times the trials of the last
# How often each move is drawn, relative to the others. Adapting these to what each move had lately gained
# made no measurable difference.
MOVE_WEIGHTS = {
    "portfolio": 3.0,
    "key": 1.5,
    "recipe": 1.5,
    "trees": 1.5,
    "seed": 1.0,
    "block": 1.0,
    "embedding": 1.0,
    "sharing": 1.0,
    "cross": 0.5,
    "half_life": 0.5,
    "history": 0.5,
    "drop": 0.5,
    "linear": 0.5,
}
SEARCHER_WEIGHT = 3.0  # of each of `searcher.searchers`, which the user has asked for by name

# A search of architectures, whose phases' shares are the `budget` keys
_TUNE_SHARE = 0.3  # unless `budget.tune` is set; on these logs the recipe matters more than the blocks
_TUNED_TRIALS_PER_WORKER = 20
_MAX_TUNED_TRIAL_SHARE = 1 / 10  # of the clock; halving may stretch it up to `_MAX_TRIAL_SHARE`
STARTING_NETWORK_SHARE = 1 / 2  # of a trial's time, so that larger networks fit into one too
INITIAL_SHARE = 1 / 3  # of the architectures or of their time, at most, for the random initial sample
RESEEDING_RUNS = 2.4  # re-seeding begins early enough for so many times the leader's seconds
_MAX_PACED_TRIALS = 160  # tuning, refining and re-seeding each have their share of at most so many trials

# The baselines
LIGHTGBM_SHARE = 0.4  # at most, for its first two fits; it takes only what it needs to stop early
_LIGHTGBM_TUNING_SHARE = 0.08  # of a fit or a final fit, within which further fits of it start
_LIGHTGBM_OVERTIME = 0.25  # of its own time, for scoring the held-out rows
_BASELINES_COMMAND_SHARE = 0.8  # of that command's time is planned, since unequal jobs leave gaps
_FINAL_BASELINES_SHARE = 0.25  # of the workers' time in a final fit
BEFORE_DEADLINE = 0.9  # of the time up to a baseline's deadline; the rest is for scoring it
MIN_BASELINE_SECONDS = 0.1  # that a baseline gets, even past its deadline
ADOPTED_SHARE = 0.1  # of the budget, about, that a search's trial has had when it stands in for a baseline
_LAMBDAMART_SHARE = 0.04  # of a fit, which keeps that back for after its search
_MIN_REQUIRED_BASELINE_SECONDS = 2.0  # that LambdaMART and logistic regression get, even past their deadline
# The baselines share their time by these weights.
BASELINE_WEIGHTS = {"lightgbm": 5.0, "catboost": 8.0, "logistic": 1.0, "lambdamart": 3.0}
NETWORK_BASELINE_WEIGHT = 4.0

# Tuning the recipe of one given architecture
MAX_TUNING_TRIALS = 16
MIN_TUNING_TRIALS = 4  # a trial is sized to this part of the time
TUNING_SHARE_OF_BASELINE = 0.9  # of a baseline network's time, if its best trial is itself the result
SUBSAMPLE_TUNING_SHARE_OF_BASELINE = 0.4  # if that still has to be trained on all the rows

# A final fit
MIN_FINAL_SECONDS = 30.0
_FINAL_SHARE_OF_SEARCH = 0.47  # half of the search's time, less the start and the end
_RETRAINING_PACE = 3.0  # times what a model's members take, to leave time for more seeds and the baselines
_FINAL_TUNING_SHARE = 0.45
_TEACHING_SHARE = 0.6  # of the time after tuning, for the teachers; the students get the rest
OTHER_MEMBERS_SHARE = 0.7  # of the time, by which trees and linear models have to end
OTHER_MEMBER_EXPECTED_SHARE = 1 / 3  # the most that one of those is expected to take, as it can hurry
FIRST_NETWORK_SECONDS = 5.0  # that it gets even if no time is left, as when its worker was slow to start
_OVERTIME_SECONDS = 30.0  # on a busy machine, a late first network or LightGBM is better than none

# After the last trial
_SCORING_SECONDS = 3.0  # to write the model, beside the passes over the held-out rows
_SCORING_PASS = 0.6  # for each network to score those rows in fp32, against training on them once
_MAX_SCORING_SHARE = 1 / 3
_IMPORTANCE_SHARE = 1 / 15  # for the columns' permutation importance
_MIN_IMPORTANCE_SECONDS = 1.0
_MAX_IMPORTANCE_SECONDS = 60.0
_PAGE_SECONDS = 2.0  # to write the report
_MAX_DESCRIBING_SHARE = 1 / 4
_LATENCY_SECONDS = 40.0  # to export ever lighter blends and time them, under `limits.latency_ms`
_MAX_LATENCY_SHARE = 1 / 5
_REFIT_SHARE = 0.45  # under `refit=true`, in which each member is trained once more


@dataclass(frozen=True)
class Phase:
    """A span of a run's time, and whom the loop asks for trials in it.

    Attributes:
        name: What the span is for.
        proposers: The names of the proposers, in the order in which they are asked. If none has a trial, the
            loop goes on to the later phases without waiting for their time.
        share: Its part of the schedule's seconds.
        clock: The clock by which it begins, once the shares of the earlier phases have gone.
        may_borrow: The share by which it may begin sooner, if one of its trials could not finish otherwise.
    """

    name: str
    proposers: tuple[str, ...]
    share: float
    clock: Clock = "wall"
    may_borrow: float = 0.0


@dataclass(frozen=True)
class Allowances:
    """The most seconds for single pieces of work. Those that a schedule has no use for are infinite."""

    trial: float = math.inf  # a usual trial of a search
    required_trees: float = math.inf  # a set of trees that the verdict needs, for all the labels together
    promotion: float = math.inf  # a network that is trained again in full
    widening: float = math.inf  # all the derivations of a wider memory together
    lightgbm: float = math.inf  # the LightGBM baseline
    lightgbm_tuning: float = math.inf  # within which it may start further fits


@dataclass(frozen=True)
class Reserves:
    """The seconds that are kept back for after a schedule's last trial."""

    final_fit: float = 0.0  # to train a search's finalists, or its students
    scoring: float = 0.0  # to score the held-out rows and write the model
    latency: float = 0.0  # to measure the model's latency
    refit: float = 0.0  # to train its members again on all the rows
    describing: float = 0.0  # to measure the columns' importance and write the report

    @property
    def total(self) -> float:
        """The sum of the reserves."""
        return sum(astuple(self))


NO_RESERVES = Reserves()


@dataclass(frozen=True)
class Schedule:
    """How one run of the loop spends its time.

    Attributes:
        name: Its key among the `schedules` of a manifest.
        seconds: The time that the phases share, which may be infinite. Its end stops the running trials.
        phases: The phases, in the order of time. Their shares add up to 1.
        allowances: What single pieces of work may take.
        reserves: The time that follows `seconds`.
        baselines_share: The share of the workers' time that is divided among the baselines.
        overtime: The seconds that the loop waits past its end for a result that it cannot do without.

    >>> schedule = ensemble_search_schedule(Budget(minutes=7), workers=1, promotes=True)
    >>> [(phase.name, round(phase.share, 2)) for phase in schedule.phases]
    [('tuning', 0.0), ('portfolio', 0.4), ('moves', 0.05), ('promotion', 0.55)]
    >>> schedule.allowances.trial
    30.0
    """

    name: str
    seconds: float
    phases: tuple[Phase, ...]
    allowances: Allowances = Allowances()
    reserves: Reserves = NO_RESERVES
    baselines_share: float = 0.0
    overtime: float = 0.0

    def start_of(self, name: str) -> float:
        """Return the share of the time that comes before the named phase."""
        names = [phase.name for phase in self.phases]
        return math.fsum(phase.share for phase in self.phases[: names.index(name)])

    def phase(self, name: str) -> Phase:
        """Return the phase with this name."""
        return next(phase for phase in self.phases if phase.name == name)

    def open_phases(self, progress: Mapping[Clock, float], needs: Mapping[str, float]) -> tuple[Phase, ...]:
        """Return the latest phase that has begun, and all those after it.

        Args:
            progress: The share of the time that has gone, by each clock.
            needs: The seconds that a phase needs, by its name. Only those that may borrow time are looked up.
        """
        for position, phase in reversed(list(enumerate(self.phases))):
            start = self.start_of(phase.name)
            if phase.may_borrow:
                shortfall = needs[phase.name] / self.seconds - phase.share
                start -= min(max(shortfall, 0.0), phase.may_borrow)
            if progress[phase.clock] >= start:
                return self.phases[position:]
        return self.phases

    def to_json(self) -> dict[str, Any]:
        """Return the schedule as a manifest keeps it. JSON has no infinity, so no limit is None."""
        return asdict(self, dict_factory=lambda items: {key: _finite(value) for key, value in items})


def ensemble_search_schedule(
    budget: Budget, workers: int, promotes: bool, tunes: bool = True, reserves: Reserves = NO_RESERVES
) -> Schedule:
    """Return the schedule of the default search, which keeps its trials as the members of a blend.

    Args:
        budget: The search's own budget. It opens with a phase of tuning only if `budget.tune` asks for one.
        workers: How many trials run at once.
        promotes: Whether its networks train at a cheaper fidelity, so that the best must be trained again.
        tunes: Whether there are recipes to tune.
        reserves: What a `fit` keeps back for after the search.
    """
    tuning = (budget.tune or 0.0) if tunes else 0.0
    portfolio = _PORTFOLIO_SHARE * (1 - tuning)
    promotion = _PROMOTION_SHARE * (1 - tuning) if promotes else 0.0
    first = ("feature selection", "first network")
    rest = ("required baselines", "moves", "last resort")
    phases = [
        Phase("tuning", ("tune",), tuning),
        Phase("portfolio", (*first, "selected features", "portfolio", *rest), portfolio, "work"),
        Phase("moves", (*first, "selected features", *rest), 1 - tuning - portfolio - promotion, "work"),
    ]
    if promotes:
        phases.append(Phase("promotion", (*first, "promotion", "selected features", *rest), promotion))
    allowances = Allowances(
        trial=ensemble_trial_seconds(budget, workers),
        required_trees=required_trees_seconds(budget),
        promotion=_ONE_PROMOTION_SHARE * budget.seconds,
        widening=_WIDENING_SHARE * budget.seconds,
    )
    return Schedule("search", budget.seconds, tuple(phases), allowances, reserves)


def architecture_search_schedule(
    budget: Budget, workers: int, stretch: float = 1.0, tunes: bool = True, reserves: Reserves = NO_RESERVES
) -> Schedule:
    """Return the schedule of a search for one architecture, such as `searcher=evo`.

    Args:
        budget: The search's own budget, whose keys give the phases' shares.
        workers: How many trials run at once.
        stretch: How many times longer than usual halving makes a trial.
        tunes: Whether there are recipes to tune. If not, the architectures get the recipes' time.
        reserves: What a `fit` keeps back for after the search.
    """
    tuning = tuning_share(budget) if tunes else 0.0
    refining = budget.refine if tunes else 0.0
    reseeding = budget.reseed
    phases = (
        Phase("tuning", ("tune",), tuning),
        Phase("architectures", ("searcher",), 1 - tuning - refining - reseeding, "steady"),
        Phase("refining", ("first architecture", "refine"), refining, "steady"),
        Phase(
            "re-seeding", ("first architecture", "reseed"), reseeding, "wall", refining if reseeding else 0.0
        ),
    )
    allowances = Allowances(trial=tuned_trial_seconds(budget, workers, stretch))
    return Schedule("search", budget.seconds, phases, allowances, reserves)


def tuning_share(budget: Budget) -> float:
    """Return the share of the time that a search of architectures gives to tuning the recipe."""
    if budget.tune is not None:
        return budget.tune
    return min(_TUNE_SHARE, budget.MAX_SHARES - budget.refine - budget.reseed)


def ensemble_trial_seconds(budget: Budget, workers: int) -> float:
    """Return the seconds of a usual trial of the default search."""
    return budget.seconds * min(workers / _TRIALS_PER_WORKER, _MAX_TRIAL_SHARE)


def tuned_trial_seconds(budget: Budget, workers: int, stretch: float = 1.0) -> float:
    """Return the most seconds for a trial of a search of architectures, which halving may `stretch`."""
    share = min(workers / _TUNED_TRIALS_PER_WORKER, _MAX_TUNED_TRIAL_SHARE)
    return budget.seconds * min(stretch * share, _MAX_TRIAL_SHARE)


def required_trees_seconds(budget: Budget) -> float:
    """Return the most seconds that the default search gives to a set of trees that the verdict needs."""
    return _REQUIRED_TREES_SHARE * budget.seconds


def paced_trials(budget: Budget, phase: Phase) -> int:
    """Return the most trials for a phase beside the architectures. It keeps pace with a small budget."""
    return round(phase.share * min(2 * budget.trials, _MAX_PACED_TRIALS))


def search_reserves(
    settings: ModelSettings, seconds: float, keeps_members: bool, distils: bool, times: "NetworkTimes"
) -> Reserves:
    """Return what a `fit` keeps back for after its search, out of the `seconds` that it has left.

    A search that `keeps_members` leaves only what it takes to score, describe and distil its model. Any other
    leaves a third of the time, or more where the final fit needs that to get through the data.
    """
    latency, refit = _finishing_seconds(settings, seconds)
    seconds -= latency + refit
    if keeps_members:
        final_fit = _DISTILLING_RESERVE * seconds if distils else 0.0
        scoring = _scoring_seconds(settings, times)
        describing = _describing_seconds(_DESCRIBED_SHARE * seconds)
    else:
        usual = (1 - _ARCHITECTURE_SEARCH_SHARE) * seconds
        final_fit = max(usual, MIN_FINAL_SECONDS, _FINAL_FIT_PASSES * times.training)
        scoring = describing = 0.0  # the final fit takes these from its own time
    scale = min((1 - _MIN_SEARCH_SHARE) * seconds / (final_fit + scoring + describing), 1.0)
    return Reserves(scale * final_fit, scale * scoring, latency, refit, scale * describing)


def charged_search_seconds(spent: float, seconds: float, keeps_members: bool, reserves: Reserves) -> float:
    """Return how much of the time that an interrupted search has `spent` counts towards a fit's `seconds`.

    The later steps keep their `reserves` however long it ran, even those that only the resume has asked for.
    """
    if not keeps_members:
        return min(spent, seconds - reserves.total)
    optional_steps = reserves.final_fit + reserves.latency + reserves.refit
    return min(spent, _ENSEMBLE_SEARCH_SHARE * (seconds - optional_steps))


def planned_final_seconds(search_seconds: float, keeps_members: bool) -> float:
    """Return the length of the final fit that a fit's description of its model is sized for."""
    return _DESCRIBED_SHARE * search_seconds if keeps_members else search_seconds


def affords_other_memory(train_rows: int, seconds: float) -> bool:
    """Tell whether a command has the time to also measure the kind of memory that its model lacks."""
    return train_rows <= _MEMORY_ROWS_PER_SECOND * seconds


def lightgbm_schedule(command_seconds: float, is_timed: bool) -> Schedule:
    """Return the schedule on which a fit or a final fit trains LightGBM, before all else."""
    seconds = LIGHTGBM_SHARE * command_seconds
    if not is_timed:
        seconds = max(seconds, UNTIMED_SECONDS)
    allowances = Allowances(lightgbm=seconds, lightgbm_tuning=_LIGHTGBM_TUNING_SHARE * command_seconds)
    phase = Phase("lightgbm", ("lightgbm",), 1.0)
    return Schedule("lightgbm", seconds, (phase,), allowances, overtime=_lightgbm_overtime(seconds))


def early_baselines_schedule(command_seconds: float) -> Schedule:
    """Return the schedule of the baselines that a fit trains before the default search."""
    phase = Phase("baselines", ("baselines",), 1.0)
    return Schedule("baselines", _EARLY_BASELINES_SHARE * command_seconds, (phase,), baselines_share=1.0)


def required_baseline_seconds(name: str, command_seconds: float) -> float:
    """Return the time that a baseline gets however late it is, or 0 if a verdict can do without it."""
    if name == "lambdamart":
        return max(_LAMBDAMART_SHARE * command_seconds, _MIN_REQUIRED_BASELINE_SECONDS)
    return _MIN_REQUIRED_BASELINE_SECONDS if name == "logistic" else 0.0


def baselines_schedule(seconds: float, lightgbm_weight: float) -> Schedule:
    """Return the schedule of the `baselines` command. `lightgbm_weight` is that baseline's share of all."""
    tuning = _BASELINES_COMMAND_SHARE * lightgbm_weight * seconds
    lightgbm = max(LIGHTGBM_SHARE * seconds, tuning)
    return Schedule(
        "baselines",
        seconds,
        (Phase("baselines", ("lightgbm", "baselines"), 1.0),),
        Allowances(lightgbm=lightgbm, lightgbm_tuning=tuning),
        baselines_share=_BASELINES_COMMAND_SHARE,
        overtime=max(lightgbm + _lightgbm_overtime(lightgbm) - seconds, 0.0),
    )


@dataclass(frozen=True)
class NetworkTimes:
    """The cost model's seconds for a typical network of the model, by which the reserves are sized."""

    training: float  # in full
    held_out_pass: float  # to train once on as many rows as are held out


def final_fit_schedule(
    settings: ModelSettings,
    seconds: float,
    planned_seconds: float,
    times: NetworkTimes,
    *,
    is_timed: bool,
    workers: int,
    tunes: bool,
    distils: bool,
    has_baselines: bool,
) -> Schedule:
    """Return the schedule on which a final fit trains its finalists, the baselines and any students.

    Args:
        settings: The keys that decide what follows the training.
        seconds: The time that is left for the training and for all that follows it.
        planned_seconds: The final fit's whole time, by which the description of the model is sized.
        times: What the first finalist takes.
        is_timed: Whether the user has set a time. If not, the first network and the refit have no limit.
        workers: How many trials run at once.
        tunes: Whether a recipe has to be tuned first.
        distils: Whether the finalists teach one network.
        has_baselines: Whether baselines are trained too.
    """
    seconds = max(seconds, 0.0)
    describing = min(_describing_seconds(planned_seconds), _MAX_DESCRIBING_SHARE * seconds)
    latency, refit = _finishing_seconds(settings, seconds) if is_timed else (0.0, 0.0)
    training = seconds - describing - latency - refit
    scoring = min(_scoring_seconds(settings, times), _MAX_SCORING_SHARE * training)
    order = ["first finalist", "finalists"]
    if has_baselines:
        # The model comes first, unless its first network may take the only worker for as long as it likes.
        order.insert(1 if is_timed or workers > 1 else 0, "baselines")
    return Schedule(
        "final fit",
        training - scoring,
        tuple(_final_phases(tuple(order), tunes, distils)),
        reserves=Reserves(0.0, scoring, latency, refit, describing),
        baselines_share=_FINAL_BASELINES_SHARE if has_baselines else 0.0,
        overtime=_OVERTIME_SECONDS if is_timed else math.inf,
    )


def seconds_after_search(search_seconds: float) -> float:
    """Return the time of a final fit of a search, where the user has set none."""
    return max(_FINAL_SHARE_OF_SEARCH * search_seconds, MIN_FINAL_SECONDS)


def seconds_to_retrain(member_seconds: float, tunes: bool) -> float:
    """Return the time of a final fit of a model whose members take so long, where the user has set none."""
    seconds = MIN_FINAL_SECONDS + _RETRAINING_PACE * member_seconds
    return max(seconds, UNTIMED_SECONDS) if tunes else seconds


def importance_seconds(planned_seconds: float, seconds_left: float | None) -> float:
    """Return the time for the columns' importance. It gets half of its due even if the model was late.

    `planned_seconds` is the final fit's whole time. `seconds_left` is None where the user has set no time.
    """
    seconds = _describing_seconds(planned_seconds)
    if seconds_left is not None:
        seconds = max(seconds_left, seconds / 2)
    return min(max(seconds - _PAGE_SECONDS, _MIN_IMPORTANCE_SECONDS), _MAX_IMPORTANCE_SECONDS)


def list_schedule(name: str, seconds: float = math.inf) -> Schedule:
    """Return the schedule of one proposer with this `name`, such as the refit or a study."""
    return Schedule(name, seconds, (Phase(name, (name,), 1.0),))


def _final_phases(finalists: tuple[str, ...], tunes: bool, distils: bool) -> Iterator[Phase]:
    tuning = _FINAL_TUNING_SHARE if tunes else 0.0
    teaching = (1 - tuning) * (_TEACHING_SHARE if distils else 1.0)
    if tunes:
        yield Phase("tuning", ("tune",), tuning)
    yield Phase("finalists", finalists, teaching)
    if distils:
        yield Phase("distillation", ("first finalist", "students"), 1 - tuning - teaching)


def _finishing_seconds(settings: ModelSettings, seconds: float) -> tuple[float, float]:
    """Return what goes to measuring the model's latency and to refitting it, out of a run's `seconds`."""
    latency = min(_LATENCY_SECONDS, _MAX_LATENCY_SHARE * seconds) if settings.limits.latency_ms else 0.0
    refit = _REFIT_SHARE * seconds if settings.refit else 0.0
    return latency, refit


def _scoring_seconds(settings: ModelSettings, times: NetworkTimes) -> float:
    return _SCORING_SECONDS + _SCORING_PASS * settings.ensemble * times.held_out_pass


def _describing_seconds(final_fit_seconds: float) -> float:
    importance = max(_IMPORTANCE_SHARE * final_fit_seconds, _MIN_IMPORTANCE_SECONDS)
    return min(importance, _MAX_IMPORTANCE_SECONDS) + _PAGE_SECONDS


def _lightgbm_overtime(seconds: float) -> float:
    return _LIGHTGBM_OVERTIME * seconds + _OVERTIME_SECONDS


def _finite(value: Any) -> Any:
    return None if value == math.inf else value
